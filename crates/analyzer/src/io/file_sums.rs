//! Adds up I/O by file. A job can have millions, so each chunk's sums are sorted into groups that fit the cache.

use std::ops::Range;

use dft_model::{NULL, in_shares};
use rayon::prelude::*;

use super::totals::map_totals;
use super::{IoCalls, IoTotals};
use crate::grouping::{Bucket, Item, Sealed, bands, count_in, gather, map_groups};
use crate::job::Job;

/// A group of files is those whose ids agree in all but this many of their lowest bits.
const GROUP_BITS: u32 = 11;

/// The I/O on one file that falls into one part, such as a rank or a layer.
#[derive(Clone, Copy)]
pub(crate) struct FileSum {
    pub file: Option<u32>,
    pub part: u32,
    pub io: IoTotals,
}

impl Item for FileSum {
    type Numbers = [i64; 12];

    #[inline]
    fn to_numbers(self) -> Self::Numbers {
        let [a, b, c, d, e, f, g, h, i, j] = self.io.to_numbers();
        [self.file.map_or(NULL, i64::from), self.part.into(), a, b, c, d, e, f, g, h, i, j]
    }

    #[inline]
    fn from_numbers([file, part, io @ ..]: Self::Numbers) -> Self {
        Self { file: file.try_into().ok(), part: part as u32, io: IoTotals::from_numbers(io) }
    }
}

/// Sums that are still to be added up, group by group.
pub(crate) struct FileSums {
    buckets: Vec<Sealed<FileSum>>,
    groups: usize,
}

impl FileSums {
    /// `place` gives the group and the part of the calls that count.
    pub fn of(job: &Job, groups: usize, place: impl Fn(&IoCalls) -> Option<(u32, u32)> + Sync) -> Self {
        let key = |calls: &IoCalls| place(calls).map(|(group, part)| (group, calls.file, part));
        let buckets = map_totals(job, key, |totals| {
            let mut bucket = Bucket::with_capacity(totals.len());
            totals.iter().for_each(|&((group, file, part), io)| bucket.push(group, FileSum { file, part, io }));
            bucket.sealed(groups)
        });
        Self { buckets, groups }
    }

    /// All of a file's sums are in one group, and the groups are in order of their files.
    pub fn by_file(job: &Job, part: impl Fn(&IoCalls) -> Option<u32> + Sync) -> Self {
        let group = |calls: &IoCalls| calls.file.unwrap_or(0) >> GROUP_BITS;
        Self::of(job, (job.files.len() >> GROUP_BITS) + 1, |calls| Some((group(calls), part(calls)?)))
    }

    /// Works on each group's sums, which are in order of file and part.
    pub fn map<R: Send>(self, work: impl Fn(Vec<FileSum>) -> R + Sync) -> Vec<R> {
        map_groups(self.buckets, self.groups, |_, sums| work(added_up(&sums)))
    }

    /// Cuts the groups into runs that each have about this many sums or more, for [`read`](Self::read).
    pub fn runs(&self, least_sums: usize) -> Vec<Vec<Range<usize>>> {
        in_shares(bands(self.groups), |band| count_in(&self.buckets, band), least_sums)
    }

    /// Each group of a run, with its sums.
    pub fn read(&self, run: &[Range<usize>]) -> Vec<(usize, Vec<FileSum>)> {
        let groups: Vec<_> = run.iter().flat_map(|band| band.clone().zip(gather(&self.buckets, band))).collect();
        groups.into_par_iter().map(|(group, sums)| (group, added_up(&sums))).collect()
    }
}

fn added_up(sums: &[FileSum]) -> Vec<FileSum> {
    let key = |sum: &FileSum| sum.file.map_or(0, |file| u64::from(file) + 1) << 32 | u64::from(sum.part);
    let mut order: Vec<(u64, &FileSum)> = sums.iter().map(|sum| (key(sum), sum)).collect();
    order.sort_unstable_by_key(|&(key, _)| key);
    let add = |same: &[(u64, &FileSum)]| {
        let mut sum = *same[0].1;
        same[1..].iter().for_each(|(_, other)| sum.io.merge(&other.io));
        sum
    };
    let runs = || order.chunk_by(|a, b| a.0 == b.0);
    let mut added = Vec::with_capacity(runs().count());
    added.extend(runs().map(add));
    added
}
