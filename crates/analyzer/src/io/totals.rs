//! Adds up I/O from events, aggregates and counters alike, so that every total works on every format.

use dft_model::{EventChunk, Layer, Map, NULL, Op, known};
use rayon::prelude::*;

use crate::grouping::map_runs;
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
        self.add_op(op, Some(1), known(chunk.bytes[row]), Some(chunk.dur[row]));
    }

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
    #[inline]
    pub fn of_event(chunk: &'a EventChunk, row: usize, layer: Layer, op: Op) -> Self {
        let (file, bytes, ns) = (chunk.file_at(row), known(chunk.bytes[row]), Some(chunk.dur[row]));
        Self { thread: chunk.thread[row], file, layer, op, calls: Some(1), bytes, ns, event: Some((chunk, row)) }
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

/// Totals for each value of `key`, sorted by it. `key` also gets a hint that carries over between events.
pub fn totals_by<K>(job: &Job, key: impl Fn(&IoCalls, &mut usize) -> Option<K> + Sync) -> Vec<(K, IoTotals)>
where
    K: Copy + Ord + std::hash::Hash + Send + Sync,
{
    let io: Vec<_> = job.kinds.iter().map(|kind| kind.io).collect();
    let counted = job.per_thread(|thread| job.process(thread).counted);
    let parts = job.map_shares(|chunks| {
        let (mut all, mut totals, mut hint) = (Totals::<K, IoTotals>::default(), Totals::<K, IoTotals>::default(), 0);
        for chunk in chunks {
            for (row, (&kind, &thread)) in chunk.kind.iter().zip(&chunk.thread).enumerate() {
                let Some((layer, op)) = io[kind as usize].filter(|_| !counted[thread as usize]) else { continue };
                let calls = IoCalls::of_event(chunk, row, layer, op);
                if let Some(key) = key(&calls, &mut hint) {
                    totals.entry(key).add(&calls);
                }
            }
            // In loops of their own, the cache misses of many keys overlap.
            let places: Vec<usize> = totals.rows.iter().map(|&(key, _)| all.place(key)).collect();
            // A plain write first, since spilled pages that are read first are slow to change.
            places.iter().zip(&totals.rows).for_each(|(&place, &(key, _))| all.rows[place].0 = key);
            places.into_iter().zip(totals.rows.drain(..)).for_each(|(place, (_, sum))| all.rows[place].1.merge(&sum));
            totals.index.clear();
        }
        all.rows
    });
    let mut untimed = Totals::<K, IoTotals>::default();
    for_each_untimed(job, |calls| key(calls, &mut 0).into_iter().for_each(|key| untimed.entry(key).add(calls)));

    let mut order: Vec<(K, &IoTotals)> =
        parts.iter().flatten().chain(&untimed.rows).map(|(key, totals)| (*key, totals)).collect();
    order.par_sort_unstable_by_key(|&(key, _)| key);
    let sum = |same: &[(K, &IoTotals)]| {
        let mut sum = *same[0].1;
        same[1..].iter().for_each(|(_, totals)| sum.merge(totals));
        (same[0].0, sum)
    };
    map_runs(&order, |a, b| a.0 == b.0, sum)
}

pub fn job_totals(job: &Job) -> IoTotals {
    totals_by(job, |calls, _| calls.counts_for_job(job).then_some(())).pop().unwrap_or_default().1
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

impl<K: Copy + Eq + std::hash::Hash, T: Default> Totals<K, T> {
    #[inline(always)]
    pub fn entry(&mut self, key: K) -> &mut T {
        if self.rows.get(self.last).is_none_or(|(last, _)| *last != key) {
            self.last = self.place(key);
        }
        &mut self.rows[self.last].1
    }

    #[inline(always)]
    fn place(&mut self, key: K) -> usize {
        *self.index.entry(key).or_insert_with(|| {
            self.rows.push((key, T::default()));
            self.rows.len() as u32 - 1
        }) as usize
    }
}
