//! Spells a recording as lines of one trace that this reader reads back to the same tables.
//!
//! The lines are of dialect F without its brackets, which every DFTracer tool reads.

use std::fmt::Write;
use std::hash::BuildHasher;

use dft_model::{EventChunk, Map, Process, Recording, Set};
use rayon::prelude::*;

use crate::json::{edit_args, quoted};

/// A line that is not an event, and the time at which it belongs among them.
pub struct SideLine {
    pub time_ns: i64,
    pub text: String,
}

pub struct Writer<'a> {
    recording: &'a Recording,
    unit: i64,
    /// For each kind, from its name to its category.
    kinds: Vec<String>,
    /// For each thread, its pid and tid.
    threads: Vec<String>,
    /// For each process, the start of its `args`.
    hosts: Vec<String>,
    host_hashes: Vec<u64>,
    /// A file's hash is this plus its id, which compresses far better than a digest of its path.
    first_file_hash: u64,
}

/// Hashes that follow from the text, so that merged traces can be joined in turn, and that never collide.
#[derive(Default)]
struct UniqueHashes(Set<u64>);

impl UniqueHashes {
    fn next(&mut self, value: impl std::hash::Hash) -> u64 {
        let mut hash = foldhash::quality::FixedState::default().hash_one(value);
        while !self.0.insert(hash) {
            hash = hash.wrapping_add(1);
        }
        hash
    }
}

impl<'a> Writer<'a> {
    /// The events must have been read with all columns.
    pub fn new(recording: &'a Recording) -> Self {
        let mut hashes = UniqueHashes::default();
        // A hash that no record defines keeps a process without a host apart from others with its pid.
        let mut of_host = Map::new();
        let host_hash = |process: &Process| match &process.host {
            Some(host) => *of_host.entry(host.clone()).or_insert_with(|| hashes.next(host)),
            None => hashes.next((&recording.sources[process.source as usize].path, process.pid)),
        };
        let host_hashes: Vec<u64> = recording.processes.iter().map(host_hash).collect();
        let number =
            |key: &str, value: Option<i64>| value.map(|value| format!(r#","{key}":{value}"#)).unwrap_or_default();
        let threads = recording
            .threads
            .iter()
            .map(|thread| number("pid", recording.processes[thread.process as usize].pid) + &number("tid", thread.tid));
        let kinds =
            recording.kinds.iter().map(|kind| format!(r#""name":{},"cat":{}"#, quoted(&kind.name), quoted(&kind.cat)));
        Self {
            recording,
            unit: if is_whole_microseconds(recording) { 1000 } else { 1 },
            kinds: kinds.collect(),
            threads: threads.collect(),
            hosts: host_hashes.iter().map(|hash| format!(r#","args":{{"hhash":"{hash:016x}""#)).collect(),
            host_hashes,
            first_file_hash: hashes.next(recording.files.iter().collect::<Vec<_>>()) << 32,
        }
    }

    /// The lines that define hosts, the time unit and files. They come first.
    pub fn header(&self) -> String {
        let mut out = String::new();
        let mut first_threads = vec![None; self.recording.processes.len()];
        for (index, thread) in self.recording.threads.iter().enumerate() {
            first_threads[thread.process as usize].get_or_insert(index as u32);
        }
        for (index, (process, thread)) in self.recording.processes.iter().zip(&first_threads).enumerate() {
            let Some(thread) = *thread else { continue };
            if let Some(host) = &process.host {
                self.definition("HH", thread, host, &format!("{:016x}", self.host_hashes[index]), &mut out);
            }
            self.definition("CM", thread, "time_metric", if self.unit == 1 { "NS" } else { "US" }, &mut out);
        }
        // The dictionary also holds commands, and paths that filters left without a record.
        let mut used = vec![false; self.recording.files.len()];
        let of_events = self
            .recording
            .events
            .iter()
            .inspect(|_| dft_memory::scattered())
            .flat_map(|chunk| chunk.file.iter().flatten());
        of_events
            .chain(self.recording.aggregates.iter().filter_map(|a| a.file))
            .for_each(|file| used[file as usize] = true);
        for (file, path) in (0..).zip(self.recording.files.iter()).filter(|&(file, _)| used[file as usize]) {
            self.definition("FH", 0, path, &format!("{:016x}", self.first_file_hash + file), &mut out);
        }
        out
    }

    fn definition(&self, record: &str, thread: u32, name: &str, value: &str, out: &mut String) {
        self.metadata(record, thread, &format!(r#"{{"name":{},"value":"{value}"}}"#, quoted(name)), out);
    }

    fn metadata(&self, record: &str, thread: u32, args: &str, out: &mut String) {
        let _ =
            write!(out, r#"{{"name":{},"cat":"dftracer"{},"ph":"M""#, quoted(record), self.threads[thread as usize]);
        self.finish(thread, None, args, out);
    }

    /// Ranks, other metadata, aggregates and samples, in order of time.
    pub fn side_lines(&self) -> Vec<SideLine> {
        let recording = self.recording;
        let mut lines = Vec::new();
        let mut add = |time_ns, write: &dyn Fn(&mut String)| {
            let mut text = String::new();
            write(&mut text);
            lines.push(SideLine { time_ns, text });
        };
        let birth = |thread| recording.processes[recording.process_of(thread)].start_ns.unwrap_or(i64::MIN);
        let mut ranked = Set::new();
        for (thread, process) in recording.threads.iter().map(|thread| thread.process).enumerate() {
            if let Some((rank, source)) =
                recording.processes[process as usize].rank.as_ref().filter(|_| ranked.insert(process))
            {
                let args = format!(r#"{{"name":"rank","value":"{rank}","source":{}}}"#, quoted(source));
                add(birth(thread as u32), &|out| self.metadata("PR", thread as u32, &args, out));
            }
        }
        for metadata in &recording.metadata {
            let args = match marker_time(metadata) {
                Some(time) => edit_args(&metadata.args, |args| {
                    drop(args.insert("value".into(), format!(r#""{}""#, time / self.unit)))
                }),
                None => metadata.args.clone(),
            };
            add(birth(metadata.thread), &|out| self.metadata(&metadata.record, metadata.thread, &args, out));
        }
        for aggregate in &recording.aggregates {
            let args = edit_args(&aggregate.args, |args| {
                args.insert("dft_cnt".into(), aggregate.calls.to_string());
                for (_, json) in args.iter_mut().filter(|(key, _)| crate::DURATION_ARGS.contains(&key.as_str())) {
                    *json = json.parse().map_or(json.clone(), |time: i64| (time / self.unit).to_string());
                }
            });
            add(aggregate.start_ns, &|out| {
                self.counter(&self.kinds[aggregate.kind as usize], aggregate.thread, aggregate.start_ns, out);
                self.finish(aggregate.thread, aggregate.file, &args, out);
            });
        }
        for sample in &recording.samples {
            add(sample.time_ns, &|out| {
                let kind = format!(r#""name":{},"cat":{}"#, quoted(&sample.name), quoted(&sample.cat));
                self.counter(&kind, sample.thread, sample.time_ns, out);
                self.finish(sample.thread, None, &format!(r#"{{"value":{:?}}}"#, sample.value), out);
            });
        }
        lines.sort_by_key(|line| line.time_ns);
        lines
    }

    fn counter(&self, kind: &str, thread: u32, time_ns: i64, out: &mut String) {
        let _ = write!(out, r#"{{{kind}{},"ts":{},"ph":"C""#, self.threads[thread as usize], time_ns / self.unit);
    }

    pub fn event(&self, chunk: &EventChunk, row: usize, out: &mut String) {
        let mut digits = itoa::Buffer::new();
        let in_unit = |time: i64| if self.unit == 1 { time } else { time / 1000 };
        out.push('{');
        if let Some(id) = chunk.id.get(row) {
            out.extend([r#""id":"#, digits.format(id), ","]);
        }
        out.extend([&*self.kinds[chunk.kind.at(row) as usize], &self.threads[chunk.thread.at(row) as usize]]);
        out.extend([r#","ts":"#, digits.format(in_unit(chunk.start.at(row)))]);
        out.extend([r#","dur":"#, digits.format(in_unit(chunk.dur.at(row))), r#","ph":"X""#]);
        self.finish(chunk.thread.at(row), chunk.file.get(row), chunk.args.get(row), out);
    }

    /// Appends the arguments and ends the line.
    #[inline]
    fn finish(&self, thread: u32, file: Option<u32>, args: &str, out: &mut String) {
        out.push_str(&self.hosts[self.recording.process_of(thread)]);
        if args.len() > 2 {
            out.extend([",", &args[1..args.len() - 1]]);
        }
        if let Some(hash) = file.map(|file| self.first_file_hash + u64::from(file)) {
            let hex: [u8; 16] = std::array::from_fn(|at| b"0123456789abcdef"[(hash >> (60 - 4 * at)) as usize & 15]);
            out.extend([r#","fhash":""#, std::str::from_utf8(&hex).unwrap_or_default(), "\""]);
        }
        out.push_str("}}\n");
    }
}

fn marker_time(metadata: &dft_model::Metadata) -> Option<i64> {
    metadata.value.as_ref().filter(|_| metadata.name.as_deref().is_some_and(crate::is_epoch_marker))?.parse().ok()
}

/// Older tools know only microseconds, so those are written whenever they are exact.
fn is_whole_microseconds(recording: &Recording) -> bool {
    let whole = |time: &i64| time % 1000 == 0;
    let durations_whole = |args: &str| {
        let args: serde_json::Value = serde_json::from_str(args).unwrap_or_default();
        crate::DURATION_ARGS.iter().all(|key| args[key].as_i64().as_ref().is_none_or(whole))
    };
    recording
        .events
        .par_iter()
        .inspect(|_| dft_memory::scattered())
        .all(|chunk| chunk.start.iter().chain(chunk.dur.iter()).all(|time| whole(&time)))
        && recording.aggregates.iter().all(|aggregate| whole(&aggregate.start_ns) && durations_whole(&aggregate.args))
        && recording.samples.iter().all(|sample| whole(&sample.time_ns))
        && recording.metadata.iter().filter_map(marker_time).all(|time| whole(&time))
}
