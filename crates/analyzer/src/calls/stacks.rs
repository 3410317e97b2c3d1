//! Nests each thread's events by their intervals.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dft_model::{Layer, Set};
use rayon::prelude::*;

use crate::Job;
use crate::grouping::{Bucket, Item, map_groups};
use crate::sorting::sort_nearly_sorted;

const NO_PARENT: u32 = u32::MAX;

/// An event among those of its thread.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub start: i64,
    pub dur: i64,
    /// The duration less that of the direct children.
    pub self_ns: i64,
    /// Where the event is in [`Recording::events`](dft_model::Recording::events).
    pub chunk: u32,
    pub row: u32,
    pub kind: u32,
    parent: u32,
}

impl Call {
    pub fn end(&self) -> i64 {
        self.start.saturating_add(self.dur)
    }

    /// An index into the same list of calls; always an earlier one.
    pub fn parent(&self) -> Option<usize> {
        (self.parent != NO_PARENT).then_some(self.parent as usize)
    }
}

/// Consecutive rows of one chunk and one thread.
#[derive(Clone, Copy)]
struct Stretch {
    chunk: u32,
    first: u32,
    count: u32,
}

impl Item for Stretch {
    type Numbers = [i64; 3];

    #[inline]
    fn to_numbers(self) -> Self::Numbers {
        [self.chunk, self.first, self.count].map(i64::from)
    }

    #[inline]
    fn from_numbers(numbers: Self::Numbers) -> Self {
        let [chunk, first, count] = numbers.map(|number| number as u32);
        Self { chunk, first, count }
    }
}

/// Knows where each thread's events are, and nests them on demand.
pub struct Stacks<'a> {
    job: &'a Job,
    stretches: Vec<Vec<Stretch>>,
    crossed: Set<u32>,
}

impl<'a> Stacks<'a> {
    pub fn new(job: &'a Job) -> Self {
        let buckets = job.events.par_iter().enumerate().map(|(index, chunk)| {
            dft_memory::scattered();
            let mut bucket = Bucket::default();
            for (thread, rows) in chunk.thread.runs() {
                bucket
                    .push(thread, Stretch { chunk: index as u32, first: rows.start as u32, count: rows.len() as u32 });
            }
            bucket.sealed(job.threads.len())
        });
        let stretches = map_groups(buckets.collect(), job.threads.len(), |_, stretches| stretches);
        Self { job, stretches, crossed: job.crossed_threads.iter().copied().collect() }
    }

    /// The threads that have events.
    pub fn threads(&self) -> Vec<u32> {
        (0..self.stretches.len() as u32).filter(|&thread| !self.stretches[thread as usize].is_empty()).collect()
    }

    /// Works on each of [`threads`](Self::threads) in parallel, and returns the results in order.
    pub fn map<T: Send>(&self, work: impl Fn(u32, &[Call]) -> T + Sync) -> Vec<T> {
        let work = |calls: &mut Vec<Call>, thread| {
            self.fill(thread, calls);
            work(thread, calls)
        };
        self.threads().into_par_iter().map_init(Vec::new, work).collect()
    }

    /// Replaces `calls` by those of one thread, in order of entry.
    pub fn fill(&self, thread: u32, calls: &mut Vec<Call>) {
        let stretches = &self.stretches[thread as usize];
        calls.clear();
        calls.reserve(stretches.iter().map(|stretch| stretch.count as usize).sum());
        for &Stretch { chunk, first, count } in stretches {
            if calls.last().is_none_or(|last| last.chunk != chunk) {
                dft_memory::scattered();
            }
            let events = &self.job.events[chunk as usize];
            calls.extend((first..first + count).map(|row| {
                let at = row as usize;
                let (start, dur, kind) = (events.start.at(at), events.dur.at(at), events.kind.at(at));
                Call { start, dur, self_ns: dur, chunk, row, kind, parent: NO_PARENT }
            }));
        }
        if self.crossed.contains(&thread) {
            calls.sort_by_key(|call| call.start);
            return nest_as_entered(calls);
        }
        let process = self.job.process(thread);
        let in_order = |a: &Call, b: &Call| a.start < b.start || a.start == b.start && (a.dur >= b.dur || a.dur == 0);
        if !process.outer_first {
            sort_nearly_sorted(calls, |call| (call.start, Reverse((call.dur, call.chunk, call.row))));
        } else if !calls.is_sorted_by(in_order) {
            calls.par_sort_by_key(|call| (call.start, Reverse(call.dur)));
        }
        // Traced segments of all threads are mixed, so one system call can lie within another by chance.
        nest(calls, |call| process.counted && self.job.kinds[call.kind as usize].layer() == Some(Layer::Posix));
    }
}

/// The parent is the innermost open call that contains the whole child. One that the child outlasts is closed.
fn nest(calls: &mut [Call], is_leaf: impl Fn(&Call) -> bool) {
    let mut open = NO_PARENT;
    for index in 0..calls.len() {
        let (start, end, dur) = (calls[index].start, calls[index].end(), calls[index].dur);
        while let Some(outer) = calls.get_mut(open as usize) {
            if start < outer.end() && end <= outer.end() {
                // Children that overlap each other can add up to more than their parent.
                outer.self_ns = (outer.self_ns - dur).max(0);
                break;
            }
            open = outer.parent;
        }
        calls[index].parent = open;
        if !is_leaf(&calls[index]) {
            open = index as u32;
        }
    }
}

/// For a thread that left regions out of order: any exit pops the top of the stack, as in other tools for such traces.
/// Self times still add up to the time of the outermost calls, but that of a crossed region can be negative.
fn nest_as_entered(calls: &mut [Call]) {
    let (mut open, mut exits) = (NO_PARENT, BinaryHeap::new());
    for index in 0..calls.len() {
        let call = calls[index];
        while exits.peek().is_some_and(|&Reverse(exit)| exit <= call.start) {
            exits.pop();
            open = calls[open as usize].parent;
        }
        if let Some(outer) = calls.get_mut(open as usize) {
            outer.self_ns = outer.self_ns.saturating_sub(call.dur);
        }
        calls[index].parent = std::mem::replace(&mut open, index as u32);
        exits.push(Reverse(call.end()));
    }
}
