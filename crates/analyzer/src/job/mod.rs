//! A recording with the facts that hold across its processes: ancestry, ranks, epochs and clocks.

mod clocks;
mod family;
mod filter;
mod runs;
mod stored;

use std::sync::OnceLock;

use dft_model::{EventChunk, Process, Recording, Result};
pub(crate) use family::lifetimes;
pub use filter::Filter;
pub(crate) use filter::Sieve;
use rayon::prelude::*;
pub use runs::RunChoice;
pub(crate) use runs::runs_of;
use serde::{Deserialize, Serialize};

use crate::intervals::Interval;
use crate::training::{EpochWindows, Marks, RolePatterns, Roles, StepWindows};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub run: RunChoice,
    pub filter: Filter,
    pub roles: RolePatterns,
}

/// Dereferences to its [`Recording`], whose processes are sorted by host and pid and have their ranks filled in.
///
/// A store holds this and the types within it by their field names, so a change to one is a change of its format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    recording: Recording,
    /// For each process, whether the chosen run and the filters include it.
    selected: Vec<bool>,
    /// For each process, whether it has times of its own, and not only those of samples and aggregates.
    timed: Vec<bool>,
    /// For each process.
    pub parents: Vec<Option<u32>>,
    /// For each thread, how far its host's clock is ahead of the job's.
    pub clock_offsets: Vec<i64>,
    /// On the aligned clock. None without any times.
    pub span: Option<Interval>,
    /// Where the span began before any filter; 0 without one.
    pub first_ns: i64,
    pub roles: Roles,
    pub epochs: EpochWindows,
    #[serde(with = "stored::once")]
    steps: OnceLock<StepWindows>,
    /// Whether a filter has left nothing out.
    whole: bool,
    /// Of the latest filter.
    #[serde(skip)]
    sieve: Option<Sieve>,
    /// What was left out or adjusted, to be shown with every result.
    pub notes: Vec<String>,
}

impl std::ops::Deref for Job {
    type Target = Recording;

    fn deref(&self) -> &Recording {
        &self.recording
    }
}

impl Job {
    pub fn new(mut recording: Recording, options: &Options) -> Result<Self> {
        let timed = family::measure_and_sort(&mut recording);
        let selected = runs::select(&mut recording, &options.run)?;
        let parents = family::parents(&recording, &selected);
        let roles = Roles::of(&recording, &options.roles)?;
        let marks = Marks::gather(&recording, &roles);
        let mut epochs = EpochWindows::find(&recording, &marks, &parents);
        family::assign_ranks(&mut recording, &selected, &parents, &epochs);
        epochs.share(&recording, &parents);
        let clock_offsets = clocks::align(&mut recording, &epochs, &marks, &roles);
        let mut job = Self {
            recording,
            selected,
            timed,
            parents,
            clock_offsets,
            span: None,
            first_ns: 0,
            roles,
            epochs,
            steps: OnceLock::new(),
            whole: true,
            sieve: None,
            notes: Vec::new(),
        };
        job.span = job.extent(&job.timed).or_else(|| job.extent(&job.selected));
        job.first_ns = job.span.map_or(0, |(start, _)| start);
        job.apply(&options.filter)?;
        Ok(job)
    }

    /// From the first start to the last end of some processes, on the aligned clock.
    fn extent(&self, among: &[bool]) -> Option<Interval> {
        let life = |(thread, offset): (&dft_model::Thread, &i64)| {
            let index = thread.process as usize;
            let process = Some(&self.processes[index]).filter(|_| among[index] && self.selected[index])?;
            Some((process.start_ns? - offset, process.end_ns.or(process.start_ns)? - offset))
        };
        self.threads.iter().zip(&self.clock_offsets).filter_map(life).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub fn wall_ns(&self) -> Option<i64> {
        self.span.map(|(start, end)| end - start)
    }

    /// The real processes that the job includes, with their numbers.
    pub fn members(&self) -> impl Iterator<Item = (usize, &Process)> {
        self.processes.iter().enumerate().filter(|&(index, process)| self.selected[index] && !process.shared)
    }

    /// Whether the chosen run and the filters include a thread.
    pub fn is_selected(&self, thread: u32) -> bool {
        self.selected[self.process_of(thread)]
    }

    pub fn process(&self, thread: u32) -> &Process {
        &self.processes[self.process_of(thread)]
    }

    /// The value of the `process` column: null for what an input gives only as a sum over all ranks.
    pub fn process_number(&self, thread: u32) -> Option<i64> {
        (!self.process(thread).shared).then(|| self.process_of(thread) as i64)
    }

    pub fn rank(&self, thread: u32) -> Option<i64> {
        self.process(thread).rank.as_ref().map(|&(rank, _)| rank)
    }

    /// The distinct ranks, in order.
    pub fn ranks(&self) -> Vec<i64> {
        let mut ranks: Vec<i64> = self.members().filter_map(|(_, process)| Some(process.rank.as_ref()?.0)).collect();
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    /// A property of each thread, for loops over events to look up.
    pub fn per_thread<T>(&self, property: impl FnMut(u32) -> T) -> Vec<T> {
        (0..self.threads.len() as u32).map(property).collect()
    }

    /// Numbers the distinct values of a property in sorted order. Returns them, and each thread's number.
    pub fn group_threads<K: Ord + Clone>(&self, property: impl FnMut(u32) -> K) -> (Vec<K>, Vec<u32>) {
        let values = self.per_thread(property);
        let included = values.iter().zip(&self.threads).filter(|(_, thread)| self.selected[thread.process as usize]);
        let mut distinct: Vec<K> = included.map(|(value, _)| value.clone()).collect();
        distinct.sort();
        distinct.dedup();
        let numbers = values.iter().map(|value| distinct.binary_search(value).unwrap_or(0) as u32).collect();
        (distinct, numbers)
    }

    /// Works on every chunk of events in parallel, and returns the results in order.
    pub fn map_chunks<T: Send>(&self, work: impl Fn(&EventChunk) -> T + Sync + Send) -> Vec<T> {
        self.events.par_iter().inspect(|_| dft_memory::scattered()).map(work).collect()
    }

    /// As [`map_chunks`](Self::map_chunks), for results too large to have one a chunk: each thread takes its share.
    pub fn map_shares<T: Send>(&self, work: impl Fn(&[EventChunk]) -> T + Sync + Send) -> Vec<T> {
        self.events.par_chunks(self.events.len().div_ceil(rayon::current_num_threads()).max(1)).map(work).collect()
    }

    /// When an event ran, on the aligned clock.
    #[inline(always)]
    pub fn aligned(&self, chunk: &EventChunk, row: usize) -> Interval {
        let offset = self.clock_offsets[chunk.thread.at(row) as usize];
        (chunk.start.at(row) - offset, chunk.end(row) - offset)
    }

    pub fn steps(&self) -> &StepWindows {
        self.steps.get_or_init(|| StepWindows::find(self, &Marks::gather(self, &self.roles)))
    }

    /// Keeps the events for which `keep`, given a chunk and its index, sets the flag. Ranks and epochs stay.
    pub fn retain_events(&mut self, keep: impl Fn(usize, &EventChunk) -> Vec<bool> + Sync) {
        self.steps();
        self.whole = false;
        retain_events(&mut self.recording, keep);
    }

    /// For changes that keep threads, processes and kinds as they are, such as cutting events to a window.
    pub fn recording_mut(&mut self) -> &mut Recording {
        &mut self.recording
    }
}

fn retain_events(recording: &mut Recording, keep: impl Fn(usize, &EventChunk) -> Vec<bool> + Sync) {
    recording.events.par_iter_mut().enumerate().for_each(|(index, chunk)| chunk.retain(&keep(index, chunk)));
    recording.events.retain(|chunk| !chunk.is_empty());
}

/// A process's parent, its parent's parent, and so on.
pub(crate) fn ancestors(parents: &[Option<u32>], process: usize) -> impl Iterator<Item = usize> {
    let parent = |&process: &usize| parents[process].map(|parent| parent as usize);
    std::iter::successors(parent(&process), parent)
}
