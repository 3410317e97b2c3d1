//! How much of the reading a least-recently-used cache of each size would serve.
//!
//! A byte's reuse distance is the number of distinct bytes read since it was last read, itself included. It is a
//! hit in exactly those caches that hold at least that many.

use std::collections::BTreeMap;

use dft_model::{Error, Result, table};
use rayon::prelude::*;

use super::access::map_extents;
use super::job_totals;
use crate::job::Job;
use crate::{Answer, units};

table! {
    /// The share of the bytes read that a least-recently-used cache of one size would have served.
    pub struct CachePoint in "reuse" {
        /// The size of the cache.
        cache_bytes: i64,
        /// With a cache of this size on each host.
        hit_rate: f64,
        /// The bytes that those caches serve.
        hit_bytes: i64,
        /// With one cache of this size for the whole job.
        shared_hit_rate: f64,
        /// The most distinct bytes that one host reads.
        host_footprint_bytes: i64,
        /// The distinct bytes that the job reads.
        footprint_bytes: i64,
    }
}

#[derive(Clone, Copy)]
struct Read {
    time: i64,
    file: u32,
    host: u32,
    start: i64,
    end: i64,
}

/// Prefix sums under updates, over the bytes for which each read is still the latest.
struct Fenwick(Vec<i64>);

impl Fenwick {
    fn add(&mut self, mut index: usize, amount: i64) {
        while let Some(node) = self.0.get_mut(index) {
            *node += amount;
            index |= index + 1;
        }
    }

    fn sum_before(&self, mut end: usize) -> i64 {
        let mut sum = 0;
        while end > 0 {
            sum += self.0[end - 1];
            end &= end - 1;
        }
        sum
    }
}

#[derive(Default)]
struct Distances {
    footprint: i64,
    /// Each reuse distance, with the bytes that have it.
    reuses: Vec<(i64, i64)>,
}

/// How many segments to look through for the rest of an earlier read. Past that, all of it is counted.
const LOOK_AHEAD: usize = 256;

/// Bytes that one read shares with the read that last touched them. Reads are numbered in order of time.
#[derive(Clone, Copy)]
struct Overlap {
    now: u32,
    then: u32,
    bytes: i64,
    /// What the two reads themselves add to the distance: the new bytes before these in the later one, less the
    /// bytes still before them in the earlier.
    adjustment: i64,
}

/// `reads` are those of one file, each with its number, in order.
fn overlaps(reads: &[(u32, Read)]) -> Vec<Overlap> {
    // The segments read so far by their start: each one's end, and the read that last touched it.
    let mut segments: BTreeMap<i64, (i64, usize)> = BTreeMap::new();
    let (mut overlaps, mut touched) = (Vec::new(), Vec::new());
    for (index, &(now, read)) in reads.iter().enumerate() {
        let reaching = segments.range(..read.end).rev().take_while(|(_, (end, _))| *end > read.start);
        touched.extend(reaching.map(|(&start, &(end, earlier))| (start, end, earlier)));
        let mut reused = 0;
        for (start, end, earlier) in touched.drain(..).rev() {
            let (from, to) = (start.max(read.start), end.min(read.end));
            let (then, earlier_read) = reads[earlier];
            let before = segments.range(earlier_read.start..start).take(LOOK_AHEAD);
            let same_read = before.filter(|(_, (_, other))| *other == earlier);
            let older = from - start + same_read.map(|(start, (end, _))| end - start).sum::<i64>();
            overlaps.push(Overlap { now, then, bytes: to - from, adjustment: from - read.start - reused - older });
            reused += to - from;
            if start < from {
                segments.insert(start, (from, earlier));
            } else {
                segments.remove(&start);
            }
            if to < end {
                segments.insert(to, (end, earlier));
            }
        }
        segments.insert(read.start, (read.end, index));
    }
    overlaps
}

/// `reads` are in order of time. Files are looked at one by one first, which keeps each in the processor's cache.
fn distances(reads: &[Read]) -> Distances {
    let mut by_file: Vec<(u32, u32)> = reads.iter().zip(0..).map(|(read, now)| (read.file, now)).collect();
    by_file.par_sort_unstable();
    let numbered: Vec<(u32, Read)> = by_file.into_par_iter().map(|(_, now)| (now, reads[now as usize])).collect();
    let mut all: Vec<Overlap> = numbered.par_chunk_by(|a, b| a.1.file == b.1.file).flat_map_iter(overlaps).collect();
    drop(numbered);
    all.par_sort_by_key(|overlap| overlap.now);

    let mut result = Distances { footprint: 0, reuses: Vec::with_capacity(all.len()) };
    let mut live = Fenwick(vec![0; reads.len()]);
    let mut pending = all.iter().peekable();
    for (now, read) in reads.iter().enumerate() {
        let mut reused = 0;
        while let Some(&Overlap { then, bytes, adjustment, .. }) =
            pending.next_if(|overlap| overlap.now as usize == now)
        {
            result.reuses.push((result.footprint + adjustment - live.sum_before(then as usize), bytes));
            live.add(then as usize, -bytes);
            reused += bytes;
        }
        live.add(now, read.end - read.start);
        result.footprint += read.end - read.start - reused;
    }
    result
}

pub fn reuse(job: &Job) -> Result<Answer> {
    let (hosts, host_of_thread) = job.group_threads(|thread| job.process(thread).host.clone());
    let of_files = map_extents(job, |extents, _| extents);
    let mut reads: Vec<Read> = Vec::new();
    for (file, extents) in of_files.into_iter().enumerate() {
        reads.extend(extents.into_iter().filter(|extent| !extent.write).filter_map(|extent| {
            let (start, host) = (extent.offset?, host_of_thread[extent.thread as usize]);
            Some(Read { time: extent.time, file: file as u32, host, start, end: start.saturating_add(extent.bytes) })
        }));
    }
    if reads.is_empty() {
        return Err(Error::Missing(
            "reuse needs single reads with their files and sizes, and this trace has none".into(),
        ));
    }
    reads.par_sort_by(|a, b| a.time.cmp(&b.time).then_with(|| job.files.get(a.file).cmp(job.files.get(b.file))));
    let mut of_hosts = vec![Vec::new(); if hosts.len() > 1 { hosts.len() } else { 0 }];
    if !of_hosts.is_empty() {
        reads.iter().for_each(|read| of_hosts[read.host as usize].push(*read));
    }
    let (shared, local) = (distances(&reads), of_hosts.par_iter().map(|reads| distances(reads)).collect::<Vec<_>>());
    let local = if local.is_empty() { std::slice::from_ref(&shared) } else { &local };

    let host_footprint = local.iter().map(|host| host.footprint).max().unwrap_or(0);
    let doubling =
        (12..63).map(|power| 1_i64 << power).filter(|size| (shared.footprint >> 12..shared.footprint).contains(size));
    let mut sizes: Vec<i64> = doubling.chain([host_footprint, shared.footprint]).collect();
    sizes.sort_unstable();
    sizes.dedup();
    let hits = |caches: &[Distances]| {
        let mut hits = vec![0; sizes.len()];
        for &(distance, bytes) in caches.iter().flat_map(|cache| &cache.reuses) {
            hits[sizes.partition_point(|&size| size < distance).min(sizes.len() - 1)] += bytes;
        }
        (1..hits.len()).for_each(|index| hits[index] += hits[index - 1]);
        hits
    };
    let placed: i64 = reads.iter().map(|read| read.end - read.start).sum();
    let total = job_totals(job).read.bytes.or_zero().max(placed);
    let point = |((&cache_bytes, hit_bytes), shared_hits): ((&i64, i64), i64)| CachePoint {
        cache_bytes,
        hit_rate: hit_bytes as f64 / total as f64,
        hit_bytes,
        shared_hit_rate: shared_hits as f64 / total as f64,
        host_footprint_bytes: host_footprint,
        footprint_bytes: shared.footprint,
    };
    let points: Vec<_> = sizes.iter().zip(hits(local)).zip(hits(std::slice::from_ref(&shared))).map(point).collect();
    let unplaced =
        (placed < total).then(|| format!("{} read at unknown places count as misses", units::bytes(total - placed)));
    Ok(Answer::of(&points).with_notes(unplaced))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_equal_a_stack_of_single_bytes() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut read = |time| {
                let start = random.i64(0..40);
                Read { time, file: random.u32(0..3), host: 0, start, end: start + random.i64(1..20) }
            };
            let reads: Vec<Read> = (0..30).map(&mut read).collect();
            let (mut stack, mut expected) = (Vec::new(), Vec::new());
            for byte in reads.iter().flat_map(|read| (read.start..read.end).map(|offset| (read.file, offset))) {
                if let Some(place) = stack.iter().position(|&held| held == byte) {
                    expected.push((stack.len() - place) as i64);
                    stack.remove(place);
                }
                stack.push(byte);
            }
            let found = distances(&reads);
            let each_byte =
                found.reuses.iter().flat_map(|&(distance, bytes)| std::iter::repeat_n(distance, bytes as usize));
            assert_eq!(each_byte.collect::<Vec<_>>(), expected);
            assert_eq!(found.footprint, stack.len() as i64);
        }
    }
}
