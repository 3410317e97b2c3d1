//! Joins the pieces of one file into a recording.

use std::path::Path;

use dft_model::{
    Columns, Event, GpuStream, Instant, InstantRole, Interner, Kind, Map, Metadata, Process, Recording, Sample, Set,
    Text, Thread,
};
use rayon::prelude::*;
use serde_json::Value;

use super::piece::{Mark, Piece, RawPair};
use super::scanner::{integer, unescape};
use super::stream::Facts;
use crate::builder::thread_name;
use crate::inputs::{Tally, fingerprint, recording_of};
use crate::nesting::{Edge, pair_edges};

/// Until [`finish`](Self::finish), an event's `thread` is its lane: a pid and a tid as the file spells them.
pub struct Trace {
    out: Recording,
    lanes: Interner<RawPair>,
    gpu_lanes: Set<u32>,
    kinds: Map<RawPair, u32>,
    edges: Vec<Edge>,
    marks: Vec<Mark>,
}

impl Trace {
    pub fn new(path: &Path) -> Self {
        let (lanes, gpu_lanes, kinds, edges, marks) = Default::default();
        Self { out: recording_of(path, super::NAME), lanes, gpu_lanes, kinds, edges, marks }
    }

    pub fn add(&mut self, mut piece: Piece) {
        let lanes: Vec<u32> = piece.lanes.iter().map(|lane| self.lanes.intern(lane)).collect();
        self.gpu_lanes.extend(lanes.iter().zip(&piece.gpu_lanes).filter(|(_, gpu)| **gpu).map(|(lane, _)| lane));
        let kind = |raw: RawPair| {
            *self.kinds.entry(raw).or_insert_with_key(|(name, cat)| {
                self.out.kinds.intern(&Kind { name: unescape(name).into(), cat: unescape(cat).into(), io: None })
            })
        };
        let kinds: Vec<u32> = piece.kinds.into_iter().map(kind).collect();
        piece.complete.thread.replace_each(|lane| lanes[lane as usize]);
        piece.complete.kind.replace_each(|kind| kinds[kind as usize]);
        for Mark { event, .. } in &mut piece.marks {
            (event.thread, event.kind) = (lanes[event.thread as usize], kinds[event.kind as usize]);
        }
        for edge in &mut piece.edges {
            (edge.thread, edge.kind) = (lanes[edge.thread as usize], kinds[edge.kind as usize]);
        }
        self.edges.append(&mut piece.edges);
        self.marks.append(&mut piece.marks);
        if !piece.complete.is_empty() {
            self.out.events.push(piece.complete);
        }
    }

    /// Returns a fingerprint of the events, and the recording.
    pub fn finish(mut self, facts: Facts, columns: Columns, mut tally: Tally) -> (u64, Recording) {
        let mut activity = vec![0; self.lanes.len()];
        let marked = self.marks.iter().filter(|mark| mark.phase != b'M').map(|mark| &mark.event.thread);
        let marked = marked.chain(self.edges.iter().map(|edge| &edge.thread));
        for lane in self.out.events.iter().flat_map(|chunk| chunk.thread.iter()).chain(marked.copied()) {
            activity[lane as usize] += 1;
        }
        let threads = self.assign_threads(&activity, &facts);
        // Times are relative to the base, unless they are since the Unix epoch already.
        let base_ns = facts.base_ns.filter(|base| (0..1 << 62).contains(base)).unwrap_or(0);
        let absolute = |time_ns: i64| if time_ns < base_ns { time_ns + base_ns } else { time_ns };
        self.out.events.par_iter_mut().for_each(|chunk| {
            chunk.thread.replace_each(|lane| threads[lane as usize].expect("the lane has events"));
            chunk.start.replace_each(absolute);
        });
        for edge in &mut self.edges {
            edge.thread = threads[edge.thread as usize].expect("the lane has events");
            edge.time_ns = absolute(edge.time_ns);
        }
        let main_threads = self.first_thread_of_pids(&threads);
        for mut mark in std::mem::take(&mut self.marks) {
            let lane = mark.event.thread as usize;
            let is_process_name = &*self.out.kinds[mark.event.kind as usize].name == "process_name";
            let named = main_threads.get(&self.lanes[lane].0).copied();
            let Some(thread) = (if is_process_name { named } else { threads[lane] }) else { continue };
            (mark.event.thread, mark.event.start_ns) = (thread, absolute(mark.event.start_ns));
            self.add_mark(mark, columns);
        }
        pair_edges(std::mem::take(&mut self.edges), columns, &mut self.out, &mut tally);
        let print = self.fingerprint(&facts);
        tally.report(&mut self.out);
        (print, self.out)
    }

    /// The same for the same events, however they are spelled and wherever the blocks ended.
    fn fingerprint(&self, facts: &Facts) -> u64 {
        let events = self.out.events.par_iter().map(|chunk| {
            let rows =
                (0..chunk.len()).map(|row| fingerprint((chunk.start.at(row), chunk.dur.at(row), chunk.kind.at(row))));
            rows.fold(0, u64::wrapping_add)
        });
        let samples = self.out.samples.iter().map(|sample| (sample.time_ns, sample.value.to_bits()));
        let sums = (events.reduce(|| 0, u64::wrapping_add), samples.map(fingerprint).fold(0, u64::wrapping_add));
        fingerprint((facts, &*self.lanes, &*self.out.kinds, sums))
    }

    /// Makes a process of each pid and a thread of each lane that is in use.
    ///
    /// The PyTorch profiler gives GPUs and its own bookkeeping a pid too. These become threads of the profiled process.
    fn assign_threads(&mut self, activity: &[usize], facts: &Facts) -> Vec<Option<u32>> {
        let lanes = &self.lanes;
        let gpus: Set<&[u8]> = self.gpu_lanes.iter().map(|&lane| &*lanes[lane as usize].0).collect();
        // By lane, since in a container the process's own pid can equal the number of a GPU.
        let is_gpu = |lane: usize| self.gpu_lanes.contains(&(lane as u32));
        let is_pseudo = |lane: usize| is_gpu(lane) || matches!(&*lanes[lane].0, b"Spans" | b"Traces" | b"" | b"-1");
        let mut used: Vec<usize> = (0..lanes.len()).filter(|&lane| activity[lane] > 0).collect();
        used.sort_by_key(|&lane| (is_pseudo(lane), integer(&lanes[lane].1).is_none()));
        let main = used.iter().copied().filter(|&lane| !is_pseudo(lane)).max_by_key(|&lane| activity[lane]);
        let mut processes: Map<&[u8], u32> = Map::default();
        let (mut threads, mut taken) = (vec![None; lanes.len()], Set::new());
        let mut spare_tids = (2..).map(|number: i64| Some(-number));
        for lane in used {
            let (own_pid, tid) = &lanes[lane];
            let on_device = is_pseudo(lane) || gpus.contains(&**own_pid) && main.is_some();
            let pid: &[u8] = if on_device { main.map_or(b"", |main| &lanes[main].0) } else { own_pid };
            let process = *processes.entry(pid).or_insert_with(|| {
                self.out.processes.push(Process {
                    host: facts.host.clone().filter(|host| !host.is_empty()),
                    pid: integer(pid),
                    rank: facts.rank.map(|rank| (rank, "distributedInfo".into())),
                    command: (integer(pid).is_none() && !pid.is_empty()).then(|| unescape(pid).into()),
                    outer_first: true,
                    ..Process::default()
                });
                self.out.processes.len() as u32 - 1
            });
            // Lanes must stay apart, so one whose tid is taken gets a negative number.
            let own_tid = integer(tid.strip_prefix(b"stream ").unwrap_or(tid));
            let free = [own_tid].into_iter().chain(&mut spare_tids).find(|&tid| taken.insert((process, tid)));
            let thread = self.out.threads.len() as u32;
            self.out.threads.push(Thread { process, tid: free.flatten() });
            threads[lane] = Some(thread);
            if is_gpu(lane) {
                self.out.gpu_streams.push(GpuStream { thread, device: integer(own_pid) });
            }
            if integer(tid).is_none() && !tid.is_empty() {
                self.out.metadata.push(thread_name(thread, unescape(tid).into()));
            }
        }
        threads
    }

    /// A thread for each pid that became a process of its own.
    fn first_thread_of_pids(&self, threads: &[Option<u32>]) -> Map<Box<[u8]>, u32> {
        let lanes = self.lanes.iter().zip(threads).filter_map(|((pid, _), thread)| Some((pid, (*thread)?)));
        let own = lanes.filter(|(pid, thread)| self.out.processes[self.out.process_of(*thread)].pid == integer(pid));
        own.map(|(pid, thread)| (pid.clone(), thread)).collect()
    }

    fn add_mark(&mut self, Mark { phase, event, args }: Mark, columns: Columns) {
        let Event { thread, start_ns: time_ns, .. } = event;
        let Kind { name, cat, .. } = self.out.kinds[event.kind as usize].clone();
        let values = || serde_json::from_str::<serde_json::Map<String, Value>>(&args).unwrap_or_default();
        match (phase, &*name) {
            (b'C', _) => {
                for (series, value) in values() {
                    let Some(value) = value.as_f64().or_else(|| value.as_str()?.parse().ok()) else { continue };
                    let is_only = series.is_empty() || series == "value" || series == *name;
                    let name = if is_only { name.clone() } else { format!("{name}.{series}").into() };
                    self.out.samples.push(Sample { thread, time_ns, cat: cat.clone(), name, value });
                }
            }
            (b'M', "process_name" | "thread_name") => {
                let label = values().get("name").and_then(Value::as_str).map(|label| Text::from(label.trim()));
                if &*name == "process_name" {
                    let process = self.out.process_of(thread);
                    self.out.processes[process].command = label;
                } else {
                    self.out.metadata.push(Metadata { thread, record: name, name: label, value: None, args });
                }
            }
            (b'i', _) if columns.args => {
                self.out.instants.push(Instant { thread, time_ns, role: InstantRole::Point, name, args });
            }
            _ => {}
        }
    }
}
