//! Everything that readers found in a set of inputs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{AccessCounters, Collective, DarshanFacts, GpuStream, Heatmap, Instant, Message, RawRecords};
use crate::{EventChunk, Interner, Kind, Layer, Problem, Strings, Text, wire};

/// A store holds this and the types within it by their field names, so a change to one is a change of its format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    pub sources: Vec<Source>,
    pub kinds: Interner<Kind>,
    /// Paths, as the program gave them.
    pub files: Strings,
    pub processes: Vec<Process>,
    /// Every record names its process through one of these, so processes can be renumbered cheaply.
    pub threads: Vec<Thread>,
    #[serde(skip)]
    pub events: Vec<EventChunk>,
    pub aggregates: Vec<Aggregate>,
    pub counters: Vec<FileCounters>,
    pub samples: Vec<Sample>,
    pub metadata: Vec<Metadata>,
    pub places: Vec<Place>,
    #[serde(with = "wire::rows")]
    pub problems: Vec<Problem>,
    pub messages: Vec<Message>,
    pub collectives: Vec<Collective>,
    pub instants: Vec<Instant>,
    pub gpu_streams: Vec<GpuStream>,
    /// Threads that left a region before one that they had entered within it.
    pub crossed_threads: Vec<u32>,
    pub heatmaps: Vec<Heatmap>,
    pub access: Vec<AccessCounters>,
    pub raw_records: Vec<RawRecords>,
    pub darshan: DarshanFacts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    #[serde(with = "wire::path")]
    pub path: PathBuf,
    #[serde(with = "wire::label")]
    pub format: wire::Label,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    /// Index into [`Recording::sources`]: the first file with its records.
    pub source: u32,
    pub host: Option<Text>,
    pub pid: Option<i64>,
    pub ppid: Option<i64>,
    /// The rank that the input states, and the value for the `rank_source` column. The analyzer infers the others.
    pub rank: Option<(i64, Text)>,
    pub command: Option<Text>,
    /// The analyzer widens these two to cover the process's events.
    pub start_ns: Option<i64>,
    pub end_ns: Option<i64>,
    /// Whether the tracer saw the process end; unknown where the format does not say.
    pub complete: Option<bool>,
    /// Tells runs apart: processes with different values are not summed unasked.
    pub run: Option<Text>,
    /// Not a real process: it owns what the input gives only as a sum over all ranks. It has no rank.
    pub shared: bool,
    /// Its I/O is all in [`Recording::counters`], its own or the shared ones; its events must not be added to totals.
    pub counted: bool,
    /// Of two events over the same interval, the earlier row encloses the later. Otherwise it is the other way round.
    pub outer_first: bool,
    /// A store was made without its records.
    pub left_out: bool,
    /// The moment from which the input counts time, where it names one.
    pub origin_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    /// Index into [`Recording::processes`].
    pub process: u32,
    pub tid: Option<i64>,
}

/// Calls that the tracer summed over an interval.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Aggregate {
    pub thread: u32,
    pub kind: u32,
    pub file: Option<u32>,
    pub start_ns: i64,
    pub calls: i64,
    pub dur_ns: Option<i64>,
    pub bytes: Option<i64>,
    /// The true bytes may be more.
    pub lower_bound: bool,
    /// A JSON object, with durations in nanoseconds. Read only with [`Columns::args`](crate::Columns::args).
    pub args: String,
}

/// Totals for one file that the input gives in place of calls.
///
/// A process can have several for one file and layer. See also [`Process::counted`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileCounters {
    pub thread: u32,
    pub file: Option<u32>,
    pub layer: Layer,
    pub opens: Option<i64>,
    pub reads: Option<i64>,
    pub writes: Option<i64>,
    /// Calls of every other kind.
    pub others: Option<i64>,
    pub bytes_read: Option<i64>,
    pub bytes_written: Option<i64>,
    pub read_ns: Option<i64>,
    pub write_ns: Option<i64>,
    pub meta_ns: Option<i64>,
}

/// One counter reading.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub thread: u32,
    pub time_ns: i64,
    pub cat: Text,
    pub name: Text,
    pub value: f64,
}

/// A fact that the tracer or the program wrote about a process.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Metadata {
    pub thread: u32,
    /// The kind of record, such as `PR`, `CM` or `thread_name`.
    pub record: Text,
    pub name: Option<Text>,
    /// Epoch markers hold their time here, in nanoseconds.
    pub value: Option<Text>,
    /// All arguments as a JSON object.
    pub args: String,
}

/// A line of the program at which regions of one kind were marked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub kind: u32,
    /// `file:line`.
    pub source: Text,
    /// Their summed time in the input's own unit: only for choosing among places.
    pub weight: i64,
}

impl Recording {
    /// Adds what another reader found.
    pub fn absorb(&mut self, mut other: Recording) {
        if self.sources.is_empty() && self.threads.is_empty() && self.files.is_empty() {
            other.problems.splice(0..0, self.problems.drain(..));
            *self = other;
            return;
        }
        let kinds: Vec<u32> = other.kinds.iter().map(|kind| self.kinds.intern(kind)).collect();
        let files: Vec<u32> = other.files.iter().map(|file| self.files.intern(file)).collect();
        let file = |file: Option<u32>| file.map(|file| files[file as usize]);
        let (sources, processes, threads) =
            (self.sources.len() as u32, self.processes.len() as u32, self.threads.len() as u32);
        for chunk in &mut other.events {
            chunk.thread.replace_each(|thread| thread + threads);
            chunk.kind.replace_each(|kind| kinds[kind as usize]);
            chunk.file.replace_each(file);
        }
        self.events.append(&mut other.events);
        self.sources.append(&mut other.sources);
        self.problems.append(&mut other.problems);
        self.processes.extend(other.processes.into_iter().map(|p| Process { source: p.source + sources, ..p }));
        self.threads.extend(other.threads.into_iter().map(|t| Thread { process: t.process + processes, ..t }));
        self.aggregates.extend(other.aggregates.into_iter().map(|a| Aggregate {
            thread: a.thread + threads,
            kind: kinds[a.kind as usize],
            file: file(a.file),
            ..a
        }));
        self.counters.extend(other.counters.into_iter().map(|c| FileCounters {
            thread: c.thread + threads,
            file: file(c.file),
            ..c
        }));
        self.samples.extend(other.samples.into_iter().map(|s| Sample { thread: s.thread + threads, ..s }));
        self.metadata.extend(other.metadata.into_iter().map(|m| Metadata { thread: m.thread + threads, ..m }));
        self.places.extend(other.places.into_iter().map(|p| Place { kind: kinds[p.kind as usize], ..p }));
        self.messages.extend(other.messages.into_iter().map(|m| Message {
            send_thread: m.send_thread + threads,
            recv_thread: m.recv_thread.map(|thread| thread + threads),
            ..m
        }));
        self.collectives.extend(other.collectives.into_iter().map(|c| Collective { thread: c.thread + threads, ..c }));
        self.instants.extend(other.instants.into_iter().map(|i| Instant { thread: i.thread + threads, ..i }));
        self.gpu_streams.extend(other.gpu_streams.into_iter().map(|s| GpuStream { thread: s.thread + threads, ..s }));
        self.crossed_threads.extend(other.crossed_threads.iter().map(|thread| thread + threads));
        self.heatmaps.extend(other.heatmaps.into_iter().map(|h| Heatmap { thread: h.thread + threads, ..h }));
        for AccessCounters { totals, .. } in &mut other.access {
            (totals.thread, totals.file) = (totals.thread + threads, file(totals.file));
        }
        self.access.append(&mut other.access);
        for owner in other.raw_records.iter_mut().flat_map(|records| &mut records.owners) {
            *owner = (owner.0 + threads, file(owner.1));
        }
        self.raw_records.append(&mut other.raw_records);
        self.darshan.logs.append(&mut other.darshan.logs);
        self.darshan.modules.append(&mut other.darshan.modules);
        self.darshan.mounts.append(&mut other.darshan.mounts);
    }

    /// The index of the process that a thread belongs to.
    #[inline]
    pub fn process_of(&self, thread: u32) -> usize {
        self.threads[thread as usize].process as usize
    }

    pub fn event_count(&self) -> usize {
        self.events.iter().map(EventChunk::len).sum()
    }
}
