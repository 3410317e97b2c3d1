//! Darshan's heatmaps as a source of bytes over time, where its traced calls are missing or incomplete.

use dft_model::{Heatmap, Layer, Map, Op};

use super::totals::is_stream;
use crate::intervals::Interval;
use crate::job::Job;

/// An input, and a layer.
type Scope = (u32, Layer);

/// Decides for each log and layer whether its heatmap or its traced calls stand for it; never both.
pub struct Heatmaps<'a> {
    job: &'a Job,
    /// The heatmaps in use, with the bytes that they hold and the bytes that they stand for: read, and written.
    chosen: Map<Scope, [[i64; 2]; 2]>,
}

impl<'a> Heatmaps<'a> {
    /// For job bytes.
    pub fn of(job: &'a Job) -> Self {
        Self::of_layers(job, Layer::counts_for_job)
    }

    pub fn of_layers(job: &'a Job, wanted: impl Fn(Layer) -> bool) -> Self {
        let mut chosen: Map<Scope, [[i64; 2]; 2]> = Map::default();
        for map in job.heatmaps.iter().filter(|map| wanted(map.layer)) {
            let sums = chosen.entry((job.process(map.thread).source, map.layer)).or_default();
            for (sums, bins) in sums.iter_mut().zip([&map.read, &map.written]) {
                *sums = [bins.iter().fold(sums[0], |sum, &bytes| sum.saturating_add(bytes)); 2];
            }
        }
        if chosen.is_empty() {
            return Self { job, chosen };
        }
        let source = |thread| job.process(thread).source;
        let mut counted = Map::<(Scope, bool), [i64; 2]>::default();
        for totals in &job.counters {
            let key = ((source(totals.thread), totals.layer), !is_stream(job, totals.file));
            for (sum, bytes) in
                counted.entry(key).or_default().iter_mut().zip([totals.bytes_read, totals.bytes_written])
            {
                *sum = sum.saturating_add(bytes.unwrap_or(0));
            }
        }
        for (&scope, sums) in &mut chosen {
            let [of_files, of_streams] =
                [true, false].map(|key| counted.get(&(scope, key)).copied().unwrap_or_default());
            for (([held, meant], files), streams) in sums.iter_mut().zip(of_files).zip(of_streams) {
                // A heatmap includes the standard streams, which are not job bytes, and it rounds. Where it differs
                // from the counters by more than that, they are partial or it is.
                let rest = (*held - streams).max(0);
                *meant = if rest.abs_diff(files) <= *held as u64 / 100 { files } else { rest };
            }
        }
        let mut traced = Map::<Scope, i64>::default();
        for chunk in &job.events {
            for (row, kind) in chunk.kind.iter().enumerate() {
                if let Some((layer, Op::Read | Op::Write)) = job.kinds[kind as usize].io {
                    let sum = traced.entry((source(chunk.thread.at(row)), layer)).or_default();
                    *sum = sum.saturating_add(chunk.bytes.at(row).unwrap_or(0));
                }
            }
        }
        chosen.retain(|scope, [read, written]| {
            traced.get(scope).copied().unwrap_or(0) < read[1].saturating_add(written[1])
        });
        Self { job, chosen }
    }

    pub fn is_empty(&self) -> bool {
        self.chosen.is_empty()
    }

    /// Whether a heatmap stands for this event, so that it must not be counted too.
    #[inline]
    pub fn replaces(&self, thread: u32, kind: u32) -> bool {
        let covers = |layer| self.chosen.contains_key(&(self.job.process(thread).source, layer));
        !self.is_empty() && self.job.kinds[kind as usize].layer().is_some_and(covers)
    }

    /// Visits each bin that has bytes. Returns the widest bin's width.
    pub fn for_each_bin(&self, mut visit: impl FnMut(&Heatmap, Interval, Op, i64)) -> Option<i64> {
        let (mut reached, mut widest) = (Map::<(Scope, Op), i64>::default(), None);
        for map in &self.job.heatmaps {
            let process = self.job.process(map.thread);
            let Some(&sums) = self.chosen.get(&(process.source, map.layer)) else { continue };
            widest = widest.max(Some(map.bin_ns));
            for ((op, bins), [held, meant]) in [(Op::Read, &map.read), (Op::Write, &map.written)].into_iter().zip(sums)
            {
                let reached = reached.entry(((process.source, map.layer), op)).or_default();
                // Scaling the running sum keeps the total exact.
                let scaled = |sum: i64| (i128::from(sum) * i128::from(meant) / i128::from(held)) as i64;
                for (index, &bytes) in (0..).zip(bins).filter(|&(_, &bytes)| bytes > 0) {
                    let start = map.start_ns + index * map.bin_ns;
                    let end = process.end_ns.filter(|&end| end > start).unwrap_or(i64::MAX).min(start + map.bin_ns);
                    let before = std::mem::replace(reached, reached.saturating_add(bytes));
                    visit(map, (start, end), op, scaled(*reached) - scaled(before));
                }
            }
        }
        widest
    }
}
