//! Adds up I/O from events, aggregates and counters alike, so that every total works on every format.

use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use dft_model::{EventChunk, Layer, Map, NULL, Op, known};
use rayon::prelude::*;

use crate::grouping::Item;
use crate::job::Job;

/// A sum of nothing is 0, and a sum of nothing but unknown values is unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sum(i64);

impl Default for Sum {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Sum {
    const EMPTY: Self = Self(NULL + 1);

    #[inline]
    pub fn add(&mut self, value: Option<i64>) {
        match value {
            Some(value) if self.0 > Self::EMPTY.0 => self.0 = self.0.saturating_add(value),
            Some(value) => self.0 = value,
            None if *self == Self::EMPTY => self.0 = NULL,
            None => {}
        }
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        if other != Self::EMPTY {
            self.add(known(other.0));
        }
    }

    pub fn get(self) -> Option<i64> {
        if self == Self::EMPTY { Some(0) } else { known(self.0) }
    }

    pub fn or_zero(self) -> i64 {
        self.get().unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub calls: Sum,
    pub bytes: Sum,
    pub ns: Sum,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, calls: Option<i64>, bytes: Option<i64>, ns: Option<i64>) {
        self.calls.add(calls);
        self.bytes.add(bytes);
        self.ns.add(ns);
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.calls.merge(other.calls);
        self.bytes.merge(other.bytes);
        self.ns.merge(other.ns);
    }

    pub fn is_empty(&self) -> bool {
        self.calls.get() == Some(0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IoTotals {
    pub read: Tally,
    pub write: Tally,
    /// Every other operation, opens included.
    pub meta: Tally,
    pub opens: Sum,
}

impl IoTotals {
    #[inline]
    fn add_op(&mut self, op: Op, calls: Option<i64>, bytes: Option<i64>, ns: Option<i64>) {
        let tally = match op {
            Op::Read => &mut self.read,
            Op::Write => &mut self.write,
            _ => &mut self.meta,
        };
        tally.add(calls, bytes, ns);
        if op == Op::Open {
            self.opens.add(calls);
        }
    }

    #[inline]
    pub fn add(&mut self, calls: &IoCalls) {
        self.add_op(calls.op, calls.calls, calls.bytes, calls.ns);
    }

    #[inline]
    pub fn add_event(&mut self, op: Op, chunk: &EventChunk, row: usize) {
        self.add_op(op, Some(1), chunk.bytes.at(row), Some(chunk.dur.at(row)));
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.read.merge(&other.read);
        self.write.merge(&other.write);
        self.meta.merge(&other.meta);
        self.opens.merge(other.opens);
    }

    pub fn of(&self, op: Op) -> &Tally {
        match op {
            Op::Read => &self.read,
            Op::Write => &self.write,
            _ => &self.meta,
        }
    }

    /// Whether it is known to have reads, and writes.
    pub fn directions(&self) -> [bool; 2] {
        [self.read, self.write].map(|tally| tally.calls.or_zero() > 0)
    }

    /// Reads and writes together.
    pub fn data(&self) -> Tally {
        let mut data = self.read;
        data.merge(&self.write);
        data
    }

    /// Every operation together; only reads and writes have bytes.
    pub fn all(&self) -> Tally {
        let mut all = self.data();
        all.merge(&Tally { bytes: Sum::EMPTY, ..self.meta });
        all
    }

    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.write.is_empty() && self.meta.is_empty()
    }
}

impl Item for IoTotals {
    type Numbers = [i64; 10];

    /// An empty sum is -1, where it takes no more room than its neighbours. Sums below that move down by one.
    #[inline]
    fn to_numbers(self) -> Self::Numbers {
        let Self { read, write, meta, opens } = self;
        let sums = [
            read.calls,
            read.bytes,
            read.ns,
            write.calls,
            write.bytes,
            write.ns,
            meta.calls,
            meta.bytes,
            meta.ns,
            opens,
        ];
        sums.map(|sum| if sum == Sum::EMPTY { -1 } else { sum.0.saturating_sub(i64::from(sum.0 < 0)) })
    }

    #[inline]
    fn from_numbers(numbers: Self::Numbers) -> Self {
        let sum = |number: i64| Sum(number + i64::from(number < 0 && number != NULL));
        let sums = numbers.map(|number| if number == -1 { Sum::EMPTY } else { sum(number) });
        let [read, write, meta] = [0, 3, 6].map(|at| Tally { calls: sums[at], bytes: sums[at + 1], ns: sums[at + 2] });
        Self { read, write, meta, opens: sums[9] }
    }
}

/// One I/O event, or the calls of one operation that an aggregate or a counter sums.
pub struct IoCalls<'a> {
    pub thread: u32,
    pub file: Option<u32>,
    pub layer: Layer,
    pub op: Op,
    pub calls: Option<i64>,
    pub bytes: Option<i64>,
    pub ns: Option<i64>,
    pub event: Option<(&'a EventChunk, usize)>,
}

impl<'a> IoCalls<'a> {
    #[inline(always)]
    pub fn of_event(chunk: &'a EventChunk, row: usize, layer: Layer, op: Op) -> Self {
        let (file, bytes, ns) = (chunk.file.get(row), chunk.bytes.at(row), Some(chunk.dur.at(row)));
        Self { thread: chunk.thread.at(row), file, layer, op, calls: Some(1), bytes, ns, event: Some((chunk, row)) }
    }

    /// Whether these are job bytes: not in a layer stacked on another, and not on a stream such as `<STDOUT>`.
    #[inline]
    pub fn counts_for_job(&self, job: &Job) -> bool {
        is_job_io(job, self.layer, self.file.filter(|_| self.event.is_none()))
    }
}

#[inline]
pub(super) fn is_job_io(job: &Job, layer: Layer, file: Option<u32>) -> bool {
    layer.counts_for_job() && !is_stream(job, file)
}

#[inline]
pub(super) fn is_stream(job: &Job, file: Option<u32>) -> bool {
    file.is_some_and(|file| matches!(job.files.get(file), "<STDIN>" | "<STDOUT>" | "<STDERR>"))
}

/// For each kind, its operation if it is I/O that counts for the job.
pub fn job_ops(job: &Job) -> Vec<Option<Op>> {
    job.kinds.iter().map(|kind| kind.io.filter(|(layer, _)| layer.counts_for_job()).map(|(_, op)| op)).collect()
}

/// Visits the I/O that has no exact times: aggregates and counters.
pub fn for_each_untimed(job: &Job, mut visit: impl FnMut(&IoCalls)) {
    for aggregate in &job.aggregates {
        if let Some((layer, op)) = job.kinds[aggregate.kind as usize].io {
            let (calls, bytes, ns) = (Some(aggregate.calls), aggregate.bytes, aggregate.dur_ns);
            visit(&IoCalls {
                thread: aggregate.thread,
                file: aggregate.file,
                layer,
                op,
                calls,
                bytes,
                ns,
                event: None,
            });
        }
    }
    for counters in &job.counters {
        let operations = [
            (Op::Read, counters.reads, counters.bytes_read, counters.read_ns),
            (Op::Write, counters.writes, counters.bytes_written, counters.write_ns),
            (Op::Open, counters.opens, None, None),
            (Op::Meta, counters.others, None, counters.meta_ns),
        ];
        for (op, calls, bytes, ns) in operations {
            let (thread, file, layer) = (counters.thread, counters.file, counters.layer);
            visit(&IoCalls { thread, file, layer, op, calls, bytes, ns, event: None });
        }
    }
}

/// Works on the totals for each value of `key`: those of each chunk of events, and last those without exact times.
pub(super) fn map_totals<K: Copy + Eq + Hash, R: Send>(
    job: &Job,
    key: impl Fn(&IoCalls) -> Option<K> + Sync,
    work: impl Fn(&[(K, IoTotals)]) -> R + Sync,
) -> Vec<R> {
    let io: Vec<_> = job.kinds.iter().map(|kind| kind.io).collect();
    let counted = job.per_thread(|thread| job.process(thread).counted);
    let mut results: Vec<R> = (job.events.par_iter())
        .map_init(Totals::<K, IoTotals>::default, |totals, chunk| {
            dft_memory::scattered();
            totals.clear();
            for (_, rows) in chunk.thread.runs().filter(|&(thread, _)| !counted[thread as usize]) {
                for row in rows {
                    let Some((layer, op)) = io[chunk.kind.at(row) as usize] else { continue };
                    let calls = IoCalls::of_event(chunk, row, layer, op);
                    if let Some(key) = key(&calls) {
                        totals.entry(key).add(&calls);
                    }
                }
            }
            work(&totals.rows)
        })
        .collect();
    let mut untimed = Totals::<K, IoTotals>::default();
    for_each_untimed(job, |calls| key(calls).into_iter().for_each(|key| untimed.entry(key).add(calls)));
    results.push(work(&untimed.rows));
    results
}

/// Totals for each value of `key`, sorted by it. For keys that are far fewer than a job's files can be.
pub fn totals_by<K>(job: &Job, key: impl Fn(&IoCalls) -> Option<K> + Sync) -> Vec<(K, IoTotals)>
where
    K: Copy + Ord + Hash + Send + Sync,
{
    let all = Mutex::new(Totals::<K, IoTotals>::default());
    map_totals(job, key, |totals| {
        let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
        totals.iter().for_each(|(key, io)| all.entry(*key).merge(io));
    });
    let mut rows = all.into_inner().unwrap_or_else(PoisonError::into_inner).rows;
    rows.sort_unstable_by_key(|&(key, _)| key);
    rows
}

pub fn job_totals(job: &Job) -> IoTotals {
    totals_by(job, |calls| calls.counts_for_job(job).then_some(())).pop().unwrap_or_default().1
}

/// Sums by key, for keys that mostly come in runs.
pub(crate) struct Totals<K, T> {
    pub rows: Vec<(K, T)>,
    index: Map<K, u32>,
    last: usize,
}

impl<K, T> Default for Totals<K, T> {
    fn default() -> Self {
        Self { rows: Vec::new(), index: Map::default(), last: 0 }
    }
}

impl<K: Copy + Eq + Hash, T: Default> Totals<K, T> {
    #[inline(always)]
    pub fn entry(&mut self, key: K) -> &mut T {
        if self.rows.get(self.last).is_none_or(|(last, _)| *last != key) {
            self.last = self.place(key);
        }
        &mut self.rows[self.last].1
    }

    fn clear(&mut self) {
        self.rows.clear();
        self.index.clear();
    }

    #[inline(always)]
    fn place(&mut self, key: K) -> usize {
        *self.index.entry(key).or_insert_with(|| {
            self.rows.push((key, T::default()));
            self.rows.len() as u32 - 1
        }) as usize
    }
}
