//! The busy time of groups of calls: the length of the union of each group's intervals.
//!
//! Time is cut into slices, whose unions add up. So no list is as long as the job, and each is sorted within the cache.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::grouping::{Bucket, Sealed, map_groups};
use crate::intervals::{Interval, Spans};

const SLICE_EVENTS: usize = 64 << 10;
/// Groups that are many are small already.
const MOST_CELLS: usize = 32 << 10;

/// A cell is one group's calls within one slice. The first and last slice have no outer edge.
pub(crate) struct BusyTimes {
    origin: i64,
    /// Of a slice's width.
    bits: u32,
    slices: usize,
    groups: usize,
    /// For each cell, the slice up to which some one call covers it and those after it whole.
    covered_until: Vec<AtomicUsize>,
}

impl BusyTimes {
    pub fn new(span: Option<Interval>, events: usize, groups: usize) -> Self {
        Self::sliced(span.unwrap_or_default(), (events / SLICE_EVENTS).min(MOST_CELLS / groups.max(1)), groups)
    }

    /// With one cell for each group, which holds its intervals as they were given.
    pub fn uncut(groups: usize) -> Self {
        Self::sliced((0, 0), 1, groups)
    }

    fn sliced((origin, end): Interval, most: usize, groups: usize) -> Self {
        let length = end.saturating_sub(origin).max(1) as u64;
        let bits = length.div_ceil(most.max(1) as u64).next_power_of_two().ilog2();
        let slices = length.div_ceil(1 << bits) as usize;
        let covered_until = (0..if slices > 2 { slices * groups } else { 0 }).map(|_| AtomicUsize::new(0)).collect();
        Self { origin, bits, slices, groups, covered_until }
    }

    pub fn cells(&self) -> usize {
        self.slices * self.groups
    }

    #[inline]
    fn slice_at(&self, time: i64) -> usize {
        (time.saturating_sub(self.origin).max(0) as usize >> self.bits).min(self.slices - 1)
    }

    #[inline]
    pub fn push(&self, bucket: &mut Bucket<Interval>, group: u32, (start, end): Interval) {
        let cell = |slice: usize| (slice * self.groups) as u32 + group;
        let (first, last) = (self.slice_at(start), self.slice_at(end));
        if first >= last {
            return bucket.push(cell(first), (start, end));
        }
        let edge = |slice: usize| self.origin + ((slice as i64) << self.bits);
        bucket.push(cell(first), (start, edge(first + 1)));
        bucket.push(cell(last), (edge(last), end));
        if first + 1 < last {
            self.covered_until[cell(first + 1) as usize].fetch_max(last, Relaxed);
        }
    }

    /// For each group.
    pub fn lengths(&self, buckets: Vec<Sealed<Interval>>) -> Vec<i64> {
        let of_cells = map_groups(buckets, self.cells(), |_, intervals| Spans::union(intervals).length());
        let length = |group: usize| {
            let mut until = 0;
            let of_slice = |slice: usize| {
                let cell = slice * self.groups + group;
                until = self.covered_until.get(cell).map_or(0, |reach| reach.load(Relaxed).max(until));
                if slice < until { 1 << self.bits } else { of_cells[cell] }
            };
            (0..self.slices).map(of_slice).sum()
        };
        (0..self.groups).map(length).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_add_up_to_counting_every_tick() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..1000 {
            let busy = BusyTimes::sliced((random.i64(-20..50), random.i64(50..220)), random.usize(0..40), 3);
            let (mut ticks, mut buckets) = ([[false; 300]; 3], Vec::new());
            for _ in 0..3 {
                let mut bucket = Bucket::default();
                for _ in 0..random.usize(0..10) {
                    let (group, start, longest) = (random.usize(0..3), random.usize(0..200), random.usize(0..100));
                    let end = start + random.usize(0..=longest);
                    ticks[group][start..end].fill(true);
                    busy.push(&mut bucket, group as u32, (start as i64, end as i64));
                }
                buckets.push(bucket.sealed(busy.cells()));
            }
            assert_eq!(busy.lengths(buckets), ticks.map(|ticks| ticks.iter().filter(|&&busy| busy).count() as i64));
        }
    }
}
