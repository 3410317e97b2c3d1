//! How much of the reading a least-recently-used cache of each size would serve.
//!
//! A byte's reuse distance is the number of distinct bytes read since it was last read, itself included. It is a
//! hit in exactly those caches that hold at least that many.

use std::collections::BTreeMap;

use dft_model::{Error, Result, table};
use rayon::prelude::*;

use super::access::{Extent, map_extents};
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

/// When one read began, its file, its place among the reads of all files, and its host.
type Turn = (i64, u32, u32, u32);

/// The reads of each file, and the order of them all.
struct Reads {
    of_files: Vec<Vec<Read>>,
    order: Vec<Turn>,
}

impl Reads {
    /// Reads of one moment are taken in order of their `path`.
    fn new<P: Ord>(of_files: Vec<Vec<Read>>, path: impl Fn(u32) -> P + Sync) -> Self {
        let mut order: Vec<Turn> = Vec::with_capacity(of_files.iter().map(Vec::len).sum());
        for (reads, file) in of_files.iter().zip(0..) {
            reads.iter().for_each(|read| order.push((read.time, file, order.len() as u32, read.host)));
        }
        order.par_sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| (path(a.1), a.2).cmp(&(path(b.1), b.2))));
        Self { of_files, order }
    }

    /// The distances in each of some caches, given the cache of each host. Files are looked at one by one first,
    /// which keeps each in the processor's own cache.
    fn distances(&self, caches: usize, cache_of: impl Fn(u32) -> usize + Sync) -> Vec<Distances> {
        // Reads are numbered by cache, and within each in order of time.
        let mut firsts = vec![0; caches + 1];
        self.order.iter().for_each(|&(.., host)| firsts[cache_of(host) + 1] += 1);
        (0..caches).for_each(|cache| firsts[cache + 1] += firsts[cache]);
        let (mut next, mut numbers) = (firsts.clone(), vec![0; self.order.len()]);
        for &(_, _, place, host) in &self.order {
            numbers[place as usize] = next[cache_of(host)];
            next[cache_of(host)] += 1;
        }
        let (mut lengths, mut rest) = (vec![0; numbers.len()], &numbers[..]);
        self.of_files
            .iter()
            .flatten()
            .zip(&numbers)
            .for_each(|(read, &now)| lengths[now as usize] = read.end - read.start);

        let of_files = self.of_files.iter().filter_map(|reads| Some((rest.split_off(..reads.len())?, reads)));
        let repeated: Vec<_> = of_files.filter(|(_, reads)| reads.len() > 1).collect();
        let of_file = |(numbers, reads): (&[u32], &Vec<Read>)| {
            let mut numbered: Vec<(u32, Read)> = numbers.iter().copied().zip(reads.iter().copied()).collect();
            numbered.sort_unstable_by_key(|&(now, _)| now);
            numbered.chunk_by(|a, b| cache_of(a.1.host) == cache_of(b.1.host)).flat_map(overlaps).collect::<Vec<_>>()
        };
        let mut all: Vec<Overlap> = repeated.into_par_iter().flat_map_iter(of_file).collect();
        all.par_sort_by_key(|overlap| overlap.now);
        let of_cache = |ends: &[u32]| {
            let [from, to] = [ends[0], ends[1]].map(|end| all.partition_point(|overlap| overlap.now < end));
            replay(ends[0], &lengths[ends[0] as usize..ends[1] as usize], &all[from..to])
        };
        firsts.par_windows(2).map(of_cache).collect()
    }
}

/// Goes through the reads of one cache, which have these lengths and are numbered from `first`.
fn replay(first: u32, lengths: &[i64], overlaps: &[Overlap]) -> Distances {
    let mut result = Distances { footprint: 0, reuses: dft_memory::bulk(|| Vec::with_capacity(overlaps.len())) };
    let (mut live, mut pending) = (Fenwick(vec![0; lengths.len()]), overlaps.iter().peekable());
    for (now, &length) in lengths.iter().enumerate() {
        let mut reused = 0;
        while let Some(&Overlap { then, bytes, adjustment, .. }) =
            pending.next_if(|it| (it.now - first) as usize == now)
        {
            let then = (then - first) as usize;
            result.reuses.push((result.footprint + adjustment - live.sum_before(then), bytes));
            live.add(then, -bytes);
            reused += bytes;
        }
        live.add(now, length);
        result.footprint += length - reused;
    }
    result
}

pub fn reuse(job: &Job) -> Result<Answer> {
    let (hosts, host_of_thread) = job.group_threads(|thread| job.process(thread).host.clone());
    let of_files = map_extents(job, |extents, _| {
        let read = |extent: &Extent| {
            let (start, host) = (extent.offset.filter(|_| !extent.write)?, host_of_thread[extent.thread as usize]);
            Some(Read { time: extent.time, host, start, end: start.saturating_add(extent.bytes) })
        };
        let mut reads = Vec::with_capacity(extents.iter().filter_map(read).count());
        reads.extend(extents.iter().filter_map(read));
        reads
    });
    let reads = Reads::new(of_files, |file| job.files.get(file));
    if reads.order.is_empty() {
        return Err(Error::Missing(
            "reuse needs single reads with their files and sizes, and this trace has none".into(),
        ));
    }
    let shared = reads.distances(1, |_| 0).remove(0);
    let local = (hosts.len() > 1).then(|| reads.distances(hosts.len(), |host| host as usize));
    let local = local.as_deref().unwrap_or(std::slice::from_ref(&shared));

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
    let placed: i64 = reads.of_files.iter().flatten().map(|read| read.end - read.start).sum();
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
                (random.usize(0..3), Read { time, host: random.u32(0..2), start, end: start + random.i64(1..20) })
            };
            let (reads, mut of_files): (Vec<_>, _) = ((0..30).map(&mut read).collect(), vec![Vec::new(); 3]);
            reads.iter().rev().for_each(|&(file, read)| of_files[file].push(read));
            let ordered = Reads::new(of_files, |file| file);
            for caches in [1, 2] {
                for (cache, found) in ordered.distances(caches, |host| host as usize % caches).iter().enumerate() {
                    let own = reads.iter().filter(|(_, read)| read.host as usize % caches == cache);
                    let (mut stack, mut expected) = (Vec::new(), Vec::new());
                    for byte in own.flat_map(|&(file, read)| (read.start..read.end).map(move |offset| (file, offset))) {
                        if let Some(place) = stack.iter().position(|&held| held == byte) {
                            expected.push((stack.len() - place) as i64);
                            stack.remove(place);
                        }
                        stack.push(byte);
                    }
                    let each_byte = found
                        .reuses
                        .iter()
                        .flat_map(|&(distance, bytes)| std::iter::repeat_n(distance, bytes as usize));
                    assert_eq!(each_byte.collect::<Vec<_>>(), expected);
                    assert_eq!(found.footprint, stack.len() as i64);
                }
            }
        }
    }
}
