//! Trace records that `record` writes itself, about what no traced process can see.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::run::Run;

/// Nanoseconds since the Unix epoch: the clock of the tracer's events.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

pub fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the call writes no more than the length that it is given, which leaves the last NUL.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

fn hash(text: &str) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(text))
}

/// A trace file on behalf of one process.
pub struct Notes {
    file: File,
    pending: Vec<u8>,
    pid: u32,
    host_hash: String,
}

impl Notes {
    pub fn create(run: &Run, label: &str, pid: u32) -> io::Result<Self> {
        let host = host_name();
        let file = File::create_new(run.folder.join(format!("trace-{label}.{}-{host}-{pid}.pfw.gz", run.id)))?;
        let mut notes = Self { file, pending: Vec::new(), pid, host_hash: hash(&host) };
        notes.metadata("HH", &host, &hash(&host));
        notes.metadata("CM", "time_metric", "NS");
        notes.metadata("CM", "run_id", &run.id);
        Ok(notes)
    }

    /// Adds a record, which gets this file's host, and its process unless it names another.
    pub fn add(&mut self, mut record: Value) {
        record["args"]["hhash"] = self.host_hash.as_str().into();
        if record.get("pid").is_none() {
            record["pid"] = self.pid.into();
        }
        record["tid"] = record["pid"].clone();
        let _ = writeln!(self.pending, "{record}");
    }

    pub fn metadata(&mut self, kind: &str, name: &str, value: &str) {
        self.add(json!({"name": kind, "cat": "dftracer", "type": 1, "ph": 4, "args": {"name": name, "value": value}}));
    }

    /// Writes what has been added as one gzip member.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&std::mem::take(&mut self.pending))?;
        self.file.write_all(&encoder.finish()?)
    }
}

/// Stands in for the trace of a program that did not load the tracer, so that every later summary says so too.
pub fn write_untraced(run: &Run, command: &[OsString], pid: u32, start: u64) -> io::Result<()> {
    let mut notes = Notes::create(run, "untraced", pid)?;
    let line = command.join(";".as_ref()).to_string_lossy().into_owned();
    notes.metadata("SH", &line, &hash(&line));
    notes.metadata("CM", "untraced", &command[0].to_string_lossy());
    let first = json!({"ppid": std::process::id(), "cmd_hash": hash(&line)});
    for (id, name, time, args) in [(1, "start", start, first), (2, "end", now(), json!({}))] {
        notes.add(
            json!({"id": id, "name": name, "cat": "dftracer", "type": 1, "ts": time, "dur": 0, "ph": 1, "args": args}),
        );
    }
    notes.flush()
}
