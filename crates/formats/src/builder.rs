//! Fills a recording from a format that lists calls plainly.

use std::hash::Hash;
use std::path::Path;

use dft_model::{Columns, Kind, Map, Metadata, Process, Recording, Strings, Text, Thread};

use crate::inputs::{Tally, fingerprint, recording_of};
use crate::nesting::{Edge, Nesting, pair_edges};

/// `Lane` is whatever tells the threads of a process apart.
pub struct Builder<Lane> {
    pub out: Recording,
    pub tally: Tally,
    pub events: Nesting,
    pub edges: Vec<Edge>,
    pub columns: Columns,
    processes: Map<Option<i64>, u32>,
    threads: Map<(u32, Lane), u32>,
    words: Strings,
    last_cat: Option<u32>,
    kinds: Map<(u32, Option<u32>), u32>,
}

impl<Lane: Hash + Eq> Builder<Lane> {
    pub fn new(path: &Path, format: &'static str, columns: Columns) -> Self {
        let (tally, edges, processes, threads, words, last_cat, kinds) = Default::default();
        let (out, events) = (recording_of(path, format), Nesting::new(columns, 0));
        Self { out, tally, events, edges, columns, processes, threads, words, last_cat, kinds }
    }

    /// The process with this key, which `new` describes if it is the first.
    pub fn process(&mut self, key: Option<i64>, new: impl FnOnce() -> Process) -> u32 {
        *self.processes.entry(key).or_insert_with(|| {
            self.out.processes.push(Process { outer_first: true, ..new() });
            self.out.processes.len() as u32 - 1
        })
    }

    pub fn thread(&mut self, process: u32, lane: Lane, tid: Option<i64>) -> u32 {
        *self.threads.entry((process, lane)).or_insert_with(|| {
            self.out.threads.push(Thread { process, tid });
            self.out.threads.len() as u32 - 1
        })
    }

    pub fn kind(&mut self, name: &str, cat: &str) -> u32 {
        if self.last_cat.is_none_or(|last| self.words.get(last) != cat) {
            self.last_cat = Some(self.words.intern(cat));
        }
        let key = (self.words.intern(name), self.last_cat);
        *self
            .kinds
            .entry(key)
            .or_insert_with(|| self.out.kinds.intern(&Kind { name: name.into(), cat: cat.into(), io: None }))
    }

    /// Returns a fingerprint of the events, and the recording.
    pub fn finish(mut self) -> (u64, Recording) {
        self.events.finish(&mut self.out, &mut self.tally, "");
        pair_edges(self.edges, self.columns, &mut self.out, &mut self.tally);
        self.tally.report(&mut self.out);
        let events: Vec<_> =
            self.out.events.iter().map(|chunk| (chunk.start.all(), chunk.dur.all(), chunk.kind.all())).collect();
        let processes: Vec<_> = self.out.processes.iter().map(|process| (process.pid, &process.rank)).collect();
        (fingerprint((events, processes, &*self.out.kinds)), self.out)
    }
}

/// A process of which the input knows only the rank.
pub fn ranked(rank: i64, format: &str) -> Process {
    Process { rank: Some((rank, format.into())), origin_ns: Some(0), ..Process::default() }
}

pub fn thread_name(thread: u32, name: Text) -> Metadata {
    let args = serde_json::json!({ "name": name }).to_string();
    Metadata { thread, record: "thread_name".into(), name: Some(name), value: None, args }
}
