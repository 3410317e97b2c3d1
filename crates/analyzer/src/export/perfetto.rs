//! The job as Chrome trace JSON, laid out for Perfetto.
//!
//! Perfetto has one space of pids and one of tids, so both are numbered anew and the real ones go into the names.
//! Times count from the job's start, which keeps nanoseconds exact in a double.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Write;
use std::path::Path;

use dft_formats::chrome::EXPORT_OPENING;
use dft_model::{Error, Map, Progress, Result};
use rayon::prelude::*;
use serde_json::json;

use crate::Job;
use crate::calls::{Call, Stacks};

const BLOCK_CALLS: usize = 4096;
const NESTING_LANES: usize = 8;

/// Nanoseconds, shown as microseconds.
struct Micros(i64);

impl Micros {
    fn push_to(&self, out: &mut String) {
        let (ns, mut digits) = (self.0.max(0), itoa::Buffer::new());
        out.extend([digits.format(ns / 1000), "."]);
        out.push_str(&digits.format(1000 + ns % 1000)[1..]);
    }
}

struct Exporter<'a> {
    job: &'a Job,
    origin_ns: i64,
    /// For each kind, its name and category as JSON members.
    kinds: Vec<String>,
    files: Vec<String>,
}

pub(super) fn write(job: &Job, progress: &Progress, output: &Path, out: &mut dyn Write) -> Result<Vec<String>> {
    if job.event_count() == 0 && job.samples.is_empty() {
        return Err(Error::Missing("a timeline for Perfetto needs timed calls, and the inputs have none".into()));
    }
    let sampled = job.samples.iter().map(|sample| sample.time_ns - job.clock_offsets[sample.thread as usize]);
    let origin_ns = sampled.chain(job.span.map(|(start, _)| start)).min().unwrap_or(0);
    let kinds = job.kinds.iter().map(|kind| format!(r#""name":{},"cat":{}"#, json!(kind.name), json!(kind.cat)));
    let files = job.files.iter().map(|file| json!(file).to_string()).collect();
    let exporter = Exporter { job, origin_ns, kinds: kinds.collect(), files };
    let mut put = |text: &str| out.write_all(text.as_bytes()).map_err(Error::io(output));
    put(&format!("{EXPORT_OPENING},\"originNs\":\"{origin_ns}\"}},\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"))?;
    let processes: Vec<String> = job.members().map(|(index, _)| exporter.process_name(index)).collect();
    put(&processes.join(",\n"))?;

    let names = job.metadata.iter().filter(|metadata| &*metadata.record == "thread_name");
    let names: Map<u32, &str> =
        names.filter_map(|metadata| Some((metadata.thread, metadata.name.as_deref()?))).collect();
    let (stacks, mut calls) = (Stacks::new(job), Vec::new());
    let mut spare_tid = exporter.tid(job.threads.len() as u32);
    progress.begin(job.event_count() as u64);
    for thread in stacks.threads() {
        stacks.fill(thread, &mut calls);
        let (lanes, lane_count) = assign_lanes(&calls);
        let tids: Vec<usize> =
            [exporter.tid(thread)].into_iter().chain(spare_tid..spare_tid + lane_count - 1).collect();
        spare_tid += lane_count - 1;
        let tid = job.threads[thread as usize].tid.map(|tid| format!("thread {tid}"));
        let name = names.get(&thread).copied().or(tid.as_deref()).unwrap_or("calls");
        for (lane, tid) in tids.iter().enumerate() {
            let name = if lane == 0 { name.into() } else { format!("{name} (overlapping)") };
            let record = json!({"ph": "M", "name": "thread_name", "pid": exporter.pid(thread), "tid": tid, "args": {"name": name}});
            put(&format!(",\n{record}"))?;
        }
        let batch = BLOCK_CALLS * 4 * rayon::current_num_threads();
        for (calls, lanes) in calls.chunks(batch).zip(lanes.chunks(batch)) {
            let blocks = calls.par_chunks(BLOCK_CALLS).zip(lanes.par_chunks(BLOCK_CALLS)).map(|(calls, lanes)| {
                let mut text = String::new();
                calls
                    .iter()
                    .zip(lanes)
                    .for_each(|(call, &lane)| exporter.call(call, thread, tids[lane as usize], &mut text));
                text
            });
            blocks.collect::<Vec<_>>().iter().try_for_each(|text| put(text))?;
            progress.advance(calls.len() as u64)?;
        }
    }
    exporter.others().try_for_each(|text| put(&text))?;
    put("\n]}\n")?;
    progress.begin(0);
    let has_totals = !(job.aggregates.is_empty() && job.counters.is_empty());
    Ok(has_totals
        .then(|| "calls that the inputs give only as totals are not in the export".into())
        .into_iter()
        .collect())
}

/// Perfetto drops a slice that partly overlaps another, so each goes on the first lane where it nests.
fn assign_lanes(calls: &[Call]) -> (Vec<u32>, usize) {
    // Further lanes hold one call at a time, so that finding a free one needs no search.
    let (mut nesting, mut further) = (<[Vec<i64>; NESTING_LANES]>::default(), BinaryHeap::new());
    let place = |call: &Call| {
        let fits = |ends: &mut Vec<i64>| {
            while ends.pop_if(|end| *end <= call.start).is_some() {}
            ends.last().is_none_or(|&end| call.end() <= end)
        };
        if let Some(lane) = nesting.iter_mut().position(fits) {
            nesting[lane].push(call.end());
            return lane as u32;
        }
        let is_free = further.peek().is_some_and(|&(Reverse(end), _)| end <= call.start);
        let reused = if is_free { further.pop() } else { None };
        let lane = reused.map_or((NESTING_LANES + further.len()) as u32, |(_, lane)| lane);
        further.push((Reverse(call.end()), lane));
        lane
    };
    let lanes: Vec<u32> = calls.iter().map(place).collect();
    let count = lanes.iter().max().map_or(1, |&last| last as usize + 1);
    (lanes, count)
}

impl Exporter<'_> {
    fn pid(&self, thread: u32) -> usize {
        self.job.process_of(thread) + 1
    }

    fn tid(&self, thread: u32) -> usize {
        self.job.processes.len() + 1 + thread as usize
    }

    /// Adds the members that say where and when something happens.
    fn place(&self, thread: u32, tid: usize, time_ns: i64, out: &mut String) {
        let mut digits = itoa::Buffer::new();
        out.extend([r#""pid":"#, digits.format(self.pid(thread))]);
        out.extend([r#","tid":"#, digits.format(tid), r#","ts":"#]);
        Micros(time_ns - self.job.clock_offsets[thread as usize] - self.origin_ns).push_to(out);
    }

    fn process_name(&self, index: usize) -> String {
        let process = &self.job.processes[index];
        let program = process.command.as_deref().and_then(|command| command.split(' ').next()?.rsplit('/').next());
        let parts = [
            process.host.as_deref().map(String::from),
            process.rank.as_ref().map(|(rank, _)| format!("rank {rank}")),
            program.map(String::from),
            process.pid.map(|pid| format!("(pid {pid})")),
        ];
        let name = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        json!({"ph": "M", "name": "process_name", "pid": index + 1, "args": {"name": name}}).to_string()
    }

    fn call(&self, call: &Call, thread: u32, tid: usize, out: &mut String) {
        let (chunk, row) = (&self.job.events[call.chunk as usize], call.row as usize);
        let (args, mut digits) = (chunk.args.get(row), itoa::Buffer::new());
        out.extend([",\n{\"ph\":\"X\",", &self.kinds[call.kind as usize], ","]);
        self.place(thread, tid, call.start, out);
        out.push_str(",\"dur\":");
        Micros(call.dur).push_to(out);
        out.extend([",\"args\":", &args[..args.len() - 1]]);
        let mut add = |key: &str, value: &str| {
            if !args.contains(key) {
                out.extend([if out.ends_with('{') { "" } else { "," }, key, value]);
            }
        };
        chunk.file.get(row).into_iter().for_each(|file| add(r#""file":"#, &self.files[file as usize]));
        chunk.bytes.at(row).into_iter().for_each(|bytes| add(r#""bytes":"#, digits.format(bytes)));
        chunk.offset.get(row).into_iter().for_each(|offset| add(r#""offset":"#, digits.format(offset)));
        out.push_str("}}");
    }

    /// Counters, and an arrow for each message.
    fn others(&self) -> impl Iterator<Item = String> {
        let place = |thread, time_ns| {
            let mut members = String::new();
            self.place(thread, self.tid(thread), time_ns, &mut members);
            members
        };
        let samples = self.job.samples.iter().filter(|sample| sample.value.is_finite()).map(move |sample| {
            let (name, place) = (json!(sample.name), place(sample.thread, sample.time_ns));
            format!(",\n{{\"ph\":\"C\",\"name\":{name},{place},\"args\":{{\"value\":{:?}}}}}", sample.value)
        });
        let arrows = self.job.messages.iter().enumerate().filter_map(move |(id, message)| {
            let receiver = message.recv_thread.filter(|&thread| self.job.is_selected(thread))?;
            let (from, to) = (place(message.send_thread, message.send_ns), place(receiver, message.recv_ns?));
            let flow = format!(r#""name":"message","cat":"message","id":{id}"#);
            Some(format!(",\n{{\"ph\":\"s\",{flow},{from}}},\n{{\"ph\":\"f\",\"bp\":\"e\",{flow},{to}}}"))
        });
        samples.chain(arrows)
    }
}
