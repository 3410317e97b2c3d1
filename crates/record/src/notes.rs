//! Trace records that `record` writes itself, about what no traced process can see.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Seek, Write};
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

pub type Values<'a> = &'a [(&'a str, Option<f64>)];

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
        let file = File::create_new(run.folder.join(format!(
            "trace-{label}.{}-{host}-{}.pfw.gz",
            run.id,
            std::process::id()
        )))?;
        let mut notes = Self { file, pending: Vec::new(), pid, host_hash: hash(&host) };
        notes.metadata("HH", &host, &hash(&host));
        notes.metadata("CM", "time_metric", "NS");
        notes.metadata("CM", "run_id", &run.id);
        Ok(notes)
    }

    /// Adds a record, which gets this file's host and process.
    fn add(&mut self, mut record: Value) {
        record["args"]["hhash"] = self.host_hash.as_str().into();
        (record["pid"], record["tid"]) = (self.pid.into(), self.pid.into());
        let _ = writeln!(self.pending, "{record}");
    }

    /// Adds the known values of a group of counters, for another process if `pid` is given.
    pub fn counters(&mut self, cat: &str, name: &str, pid: Option<u32>, time: u64, values: Values) {
        let mut known = values.iter().filter_map(|(key, value)| Some((key, (*value)?))).peekable();
        if known.peek().is_some() {
            let (name, pid, host) = (Value::from(name), pid.unwrap_or(self.pid), &self.host_hash);
            let _ = write!(self.pending, r#"{{"name":{name},"cat":"{cat}","type":7,"pid":{pid},"tid":{pid},"#);
            let _ = write!(self.pending, r#""ts":{time},"ph":2,"args":{{"hhash":"{host}""#);
            known.for_each(|(key, value)| _ = write!(self.pending, r#","{key}":{value}"#));
            self.pending.extend(b"}}\n");
        }
    }

    /// Adds the `start` and `end` of a process that has not written its own.
    pub fn lifetime(&mut self, command: &[OsString], start: u64) {
        let line = command.join(";".as_ref()).to_string_lossy().into_owned();
        self.metadata("SH", &line, &hash(&line));
        for (id, name, time, args) in
            [(1, "start", start, json!({"cmd_hash": hash(&line)})), (2, "end", now(), json!({}))]
        {
            self.add(json!({
                "id": id, "name": name, "cat": "dftracer", "type": 1, "ts": time, "dur": 0, "ph": 1, "args": args
            }));
        }
    }

    pub fn metadata(&mut self, kind: &str, name: &str, value: &str) {
        self.add(json!({"name": kind, "cat": "dftracer", "type": 1, "ph": 4, "args": {"name": name, "value": value}}));
    }

    /// Writes what has been added as one gzip member.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&std::mem::take(&mut self.pending))?;
        // Half a member, left by a full disk, would read as damage.
        let whole_len = self.file.stream_position()?;
        self.file.write_all(&encoder.finish()?).or_else(|error| self.file.set_len(whole_len).and(Err(error)))
    }
}
