//! Exact arithmetic on intervals of time. Each is half-open: a start, and the first moment after it.

use dft_model::{Error, Result};
use rayon::prelude::*;

pub type Interval = (i64, i64);

/// A union of intervals, kept sorted and disjoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spans(Vec<Interval>);

impl Spans {
    pub fn union(mut intervals: Vec<Interval>) -> Self {
        // Each thread's calls are nearly in order already, which merge sorts exploit.
        if intervals.len() > 1 << 18 {
            intervals.par_sort_by_key(|&(start, _)| start);
        } else {
            intervals.sort_by_key(|&(start, _)| start);
        }
        intervals.retain(|(start, end)| start < end);
        intervals.dedup_by(|next, open| {
            let joins = next.0 <= open.1;
            open.1 = if joins { open.1.max(next.1) } else { open.1 };
            joins
        });
        Self(intervals)
    }

    pub fn intervals(&self) -> &[Interval] {
        &self.0
    }

    pub fn length(&self) -> i64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    /// Calls `visit` with each part of these spans that `other` does not cover.
    fn uncovered(&self, other: &Self, mut visit: impl FnMut(Interval)) {
        let first = self.0.first().map_or(0, |&(start, _)| other.0.partition_point(|&(_, end)| end <= start));
        let mut covers = &other.0[first..];
        for &(mut start, end) in &self.0 {
            while let [(cover_start, cover_end), rest @ ..] = covers
                && *cover_start < end
            {
                if start < *cover_start {
                    visit((start, *cover_start));
                }
                start = start.max(*cover_end);
                if *cover_end > end {
                    break;
                }
                covers = rest;
            }
            if start < end {
                visit((start, end));
            }
        }
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut parts = Vec::new();
        self.uncovered(other, |part| parts.push(part));
        Self(parts)
    }

    pub fn length_without(&self, other: &Self) -> i64 {
        let mut length = 0;
        self.uncovered(other, |(start, end)| length += end - start);
        length
    }
}

/// Equal bins of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bins {
    pub start: i64,
    pub width: i64,
    pub count: usize,
}

impl Bins {
    /// As many bins of `width` as it takes to cover the interval; at least one.
    pub fn covering((start, end): Interval, width: i64) -> Self {
        Self { start, width, count: (end.abs_diff(start).div_ceil(width as u64) as usize).max(1) }
    }

    /// A round width (1, 2 or 5 times a power of ten) that covers `length` in at most `count` bins.
    pub fn round_width(length: i64, count: usize) -> i64 {
        let least = (length.max(1) as u64).div_ceil(count as u64) as i64;
        let widths = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_i64.pow(power)));
        widths.into_iter().find(|&width| width >= least).unwrap_or(least)
    }

    /// Refuses a grid of these bins that would be too large to hold.
    pub fn check_rows(&self, rows: usize) -> Result<()> {
        match rows.saturating_mul(self.count) {
            ..=4_000_000 => Ok(()),
            _ => Err(Error::Usage(format!("{rows} rows of {} bins are more than 4 million cells", self.count))),
        }
    }

    /// The bin of a moment; the first or last for one outside them all.
    #[inline]
    pub fn index(&self, time: i64) -> usize {
        ((time.saturating_sub(self.start).max(0) as u64 / self.width as u64) as usize).min(self.count - 1)
    }

    pub fn start_of(&self, index: usize) -> i64 {
        self.start + index as i64 * self.width
    }

    /// Gives each bin that the interval overlaps its share of `amount` and the length of the overlap.
    /// The shares are whole numbers that add up to `amount` exactly.
    #[inline]
    pub fn spread(&self, (start, end): Interval, amount: i64, mut add: impl FnMut(usize, i64, i64)) {
        let mut index = self.index(start);
        let (mut reached, mut given) = (start, 0);
        while index + 1 < self.count && self.start_of(index + 1) < end {
            let edge = self.start_of(index + 1);
            let due = (i128::from(amount) * i128::from(edge - start) / i128::from(end - start)) as i64;
            add(index, due - given, edge - reached);
            (index, reached, given) = (index + 1, edge, due);
        }
        add(index, amount - given, end - reached);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HORIZON: i64 = 200;

    fn random_intervals(random: &mut fastrand::Rng) -> Vec<Interval> {
        let interval = |random: &mut fastrand::Rng| {
            let (start, longest) = (random.i64(0..HORIZON), random.choice([1, 5, 60]).unwrap());
            (start, HORIZON.min(start + random.i64(0..=longest)))
        };
        (0..random.usize(0..25)).map(|_| interval(random)).collect()
    }

    fn covers(intervals: &[Interval], time: i64) -> bool {
        intervals.iter().any(|&(start, end)| (start..end).contains(&time))
    }

    #[test]
    fn union_and_difference_equal_counting_every_tick() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (a, b) = (random_intervals(&mut random), random_intervals(&mut random));
            let (spans, other) = (Spans::union(a.clone()), Spans::union(b.clone()));
            assert_eq!(spans.length(), (0..HORIZON).filter(|&time| covers(&a, time)).count() as i64);
            let only_a: Vec<i64> = (0..HORIZON).filter(|&time| covers(&a, time) && !covers(&b, time)).collect();
            assert_eq!(spans.length_without(&other), only_a.len() as i64);
            let ticks: Vec<i64> =
                spans.without(&other).intervals().iter().flat_map(|&(start, end)| start..end).collect();
            assert_eq!(ticks, only_a);
        }
    }

    #[test]
    fn shares_are_proportional_and_add_up() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let bins = Bins::covering((0, HORIZON), random.i64(1..70));
            for (start, end) in random_intervals(&mut random) {
                let amount = random.i64(0..1 << 40);
                let mut given = vec![(0, 0); bins.count];
                bins.spread((start, end), amount, |bin, share, overlap| given[bin] = (share, overlap));
                assert_eq!(given.iter().map(|(share, _)| share).sum::<i64>(), amount);
                for (bin, &(share, overlap)) in given.iter().enumerate() {
                    assert_eq!(overlap, (start..end).filter(|time| (time / bins.width) as usize == bin).count() as i64);
                    if start < end {
                        assert!((share as f64 - amount as f64 * overlap as f64 / (end - start) as f64).abs() <= 1.001);
                    }
                }
            }
        }
    }
}
