//! Chrome trace JSON, as the PyTorch profiler writes it.

mod piece;
mod scanner;
mod stream;
mod trace;

use std::path::{Path, PathBuf};

use dft_model::{Candidate, Format, Recording, Request, Result};
use scanner::Scanner;

use crate::inputs::{Tally, has_suffix, open, read_parts};

const NAME: &str = "chrome";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const TELLING_KEYS: [&str; 7] = [
    "traceEvents",
    "baseTimeNanoseconds",
    "deviceProperties",
    "displayTimeUnit",
    "distributedInfo",
    "stackFrames",
    "systemTraceEvents",
];

/// How a trace begins that this tool exported.
pub const EXPORT_OPENING: &str = r#"{"otherData":{"exportedBy":"dft-analyze""#;

pub struct Chrome;

impl Format for Chrome {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        let head = candidate.head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(candidate.head).trim_ascii_start();
        let has = |text: &str| memchr::memmem::find(head, text.as_bytes()).is_some();
        // DFTracer's lines are Chrome events too, but need their own reader.
        let pfw_marks = [r#""cat":"dftracer""#, r#""cat": "dftracer""#, r#""cat":"POSIX""#, r#""cat":"STDIO""#];
        if has_suffix(candidate.path, &[".pfw"]) || pfw_marks.into_iter().any(has) {
            return self.is_export(candidate);
        }
        let mut scanner = Scanner::new(head);
        if scanner.accept(b'[') == Ok(true) {
            let lacks_commas = scanner.value().is_ok() && scanner.peek() == Ok(b'{');
            return !lacks_commas && has(r#""ph""#) && (has(r#""ts""#) || has(r#""pid""#));
        }
        // The events can begin beyond the head, after members that only such traces have.
        let mut found = false;
        let _ = scanner.object(|scanner, key| {
            found |= TELLING_KEYS.iter().any(|telling| telling.as_bytes() == key);
            scanner.value().map(drop)
        });
        found
    }

    fn is_export(&self, candidate: &Candidate) -> bool {
        candidate.head.starts_with(EXPORT_OPENING.as_bytes())
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        read_parts(paths, request, |path| read_in_blocks(path, 1 << 20, request))
    }
}

/// Reads one file, and returns a fingerprint with it. The result is the same for any size of block.
pub fn read_in_blocks(path: &Path, block_bytes: usize, request: &Request) -> Result<(u64, Recording)> {
    let (mut trace, mut tally) = (trace::Trace::new(path), Tally::default());
    let facts = stream::read(path, (open(path)?, block_bytes), request, &mut tally, |piece| trace.add(piece))?;
    Ok(trace.finish(facts, request.columns, tally))
}
