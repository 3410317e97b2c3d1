//! Reads and writes DFTracer traces: every dialect, plain or gzip, in parallel.
//!
//! Files are cut into [`Split`]s that decode on their own. What a split cannot know alone (time units, hosts,
//! hashes defined elsewhere, repeated records) is settled afterwards as [`RunFacts`] and applied to its columns.
//! [`OnePass`] skips that wait for queries that need none of it, and checks afterwards that this was sound.

mod calls;
mod decode;
mod facts;
mod fields;
mod json;
mod one_pass;
mod scan;
mod shape;
#[cfg(test)]
mod tests;
mod text;
mod writer;

use std::path::{Path, PathBuf};

pub use calls::classify;
pub use decode::notes::Notes;
use dft_model::{Candidate, Format, Recording, Request, Result};
pub use facts::RunFacts;
use memchr::memmem;
pub use one_pass::{OnePass, OnePassSplit};
pub use scan::{Decoded, Scan, ScratchPool, Split};
pub use writer::{SideLine, Writer};

pub const MAX_LINE_BYTES: usize = 64 << 20;
pub const MAX_DEPTH: usize = 128;
/// The arguments of an aggregate that are in the trace's time unit.
const DURATION_ARGS: [&str; 4] = ["dur", "dur_sum", "dur_min", "dur_max"];

/// Whether a `CM` record of this name holds a time as its value.
pub fn is_epoch_marker(name: &str) -> bool {
    matches!(name, "epoch.start" | "epoch.end")
}

/// Whether the file's name says that it is a DFTracer trace.
pub fn has_trace_name(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    name.strip_suffix(b".gz").unwrap_or(name).ends_with(b".pfw")
}

pub struct Pfw;

impl Format for Pfw {
    fn name(&self) -> &'static str {
        "pfw"
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        let head = candidate.head.strip_prefix(decode::BYTE_ORDER_MARK).unwrap_or(candidate.head);
        let holds = |text: &str| memmem::find(head, text.as_bytes()).is_some();
        let first = head.iter().position(|byte| !b"[], \t\r\n\0".contains(byte)).map(|at| &head[at..]);
        if has_trace_name(candidate.path) {
            // A killed process leaves an empty file, or one whose only record is cut off.
            return first.is_none_or(|text| text.starts_with(b"{\"") || text == b"{") || holds("\"ph\"");
        }
        first.is_some_and(|text| text[0] == b'{') && holds("\"ph\"") && holds("\"cat\"") && !holds("\"traceEvents\"")
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        Scan::plan(paths, request.columns)?.read(&request.progress).map(|(recording, _)| recording)
    }
}
