//! Works out which bytes of its file each read and write touched.
//!
//! Most calls record no offset, so each thread's position in each file is followed through opens and seeks.

use dft_model::{EventChunk, NULL, Op, known};

use super::job_ops;
use crate::grouping::{Bucket, Item, Sealed, map_groups};
use crate::intervals::Spans;
use crate::job::Job;

/// Consecutive calls are taken as one while they start within one block of this size.
const BLOCK_BITS: u32 = 22;
/// The position after a seek that did not say where it went.
const LOST: i64 = -1;

/// Consecutive reads, or writes, of one thread.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// On the aligned clock.
    pub time: i64,
    /// None if the position is unknown.
    pub offset: Option<i64>,
    pub bytes: i64,
    pub thread: u32,
    pub write: bool,
}

/// What a thread did to a file, in order: perhaps open it, perhaps seek, perhaps transfer.
#[derive(Clone, Copy)]
struct Move {
    time: i64,
    /// Where it put the position first: [`NULL`] if it left it alone, or [`LOST`].
    position: i64,
    /// The offset that the calls themselves name, or [`NULL`].
    explicit: i64,
    bytes: i64,
    calls: u32,
    thread: u32,
    file: u32,
    write: bool,
    opened: bool,
}

impl Item for Move {
    type Numbers = [i64; 8];

    #[inline]
    fn to_numbers(self) -> Self::Numbers {
        let flags = i64::from(self.write) | i64::from(self.opened) << 1;
        let [calls, thread, file] = [self.calls, self.thread, self.file].map(i64::from);
        [self.time, self.position, self.explicit, self.bytes, calls, thread, file, flags]
    }

    #[inline]
    fn from_numbers([time, position, explicit, bytes, calls, thread, file, flags]: Self::Numbers) -> Self {
        let [calls, thread, file] = [calls, thread, file].map(|number| number as u32);
        Self { time, position, explicit, bytes, calls, thread, file, write: flags & 1 != 0, opened: flags & 2 != 0 }
    }
}

impl Move {
    fn start(&self) -> Option<i64> {
        known(self.explicit).or(Some(self.position).filter(|&position| position >= 0))
    }

    fn position_after(&self) -> i64 {
        if self.position >= 0 && self.explicit == NULL {
            self.position.saturating_add(self.bytes)
        } else {
            self.position
        }
    }
}

fn continues(start: i64, bytes: i64, next: i64, block_bits: u32) -> bool {
    start.saturating_add(bytes) == next && start >> block_bits == next >> block_bits
}

/// Folds a chunk's calls into moves, which only saves work: the extents come out the same however they fall.
fn moves_of(
    job: &Job,
    ops: &[Option<Op>],
    chunk: &EventChunk,
    wanted: impl Fn(u32) -> bool,
    block_bits: u32,
) -> Sealed<Move> {
    let mut bucket = Bucket::default();
    let mut latest = [usize::MAX; 256];
    for (row, (kind, thread)) in chunk.kind.iter().zip(chunk.thread.iter()).enumerate() {
        let Some(op @ (Op::Open | Op::Seek | Op::Read | Op::Write)) = ops[kind as usize] else { continue };
        let Some(file) = chunk.file.get(row).filter(|&file| wanted(file) && chunk.failed[row] != Some(true)) else {
            continue;
        };
        let (bytes, offset) = (chunk.bytes.at(row).unwrap_or(0), chunk.offset.get(row).unwrap_or(NULL));
        let latest = &mut latest[thread as usize % 256];
        let last =
            bucket.items_mut().get_mut(*latest).filter(|last: &&mut Move| (last.thread, last.file) == (thread, file));
        let (time, write) = (job.aligned(chunk, row).0, op == Op::Write);
        let position = last.as_ref().map_or(NULL, |last| last.position_after());
        let idle = Move { time, position, explicit: NULL, bytes: 0, calls: 0, thread, file, write, opened: false };
        let next = match op {
            Op::Open => Move { position: 0, opened: true, ..idle },
            Op::Seek if offset == position && offset != NULL => continue,
            Op::Seek => Move { position: offset.max(LOST), ..idle },
            _ if bytes <= 0 => continue,
            _ => Move { explicit: offset, bytes, calls: 1, ..idle },
        };
        match last {
            Some(last) if last.calls == 0 => *last = Move { opened: last.opened || next.opened, ..next },
            Some(last)
                if next.calls > 0
                    && (last.write, last.explicit == NULL) == (write, offset == NULL)
                    && last
                        .start()
                        .zip(next.start())
                        .is_some_and(|(start, next)| continues(start, last.bytes, next, block_bits)) =>
            {
                (last.bytes, last.calls) = (last.bytes.saturating_add(bytes), last.calls + 1);
            }
            _ => {
                *latest = bucket.items_mut().len();
                bucket.push(file, next);
            }
        }
    }
    bucket.sealed(job.files.len())
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AccessStats {
    /// Reads and writes that moved bytes at a known offset.
    pub calls: i64,
    /// Those that did not begin where the thread's previous one ended. The first after an open never counts.
    pub jumps: i64,
    /// Jumps to an earlier offset.
    pub backward: i64,
    /// One past the highest offset touched.
    pub extent: i64,
    /// Bytes that some process of the job had read before.
    pub reread: i64,
    /// Bytes that some process on the same host had read before.
    pub reread_on_host: i64,
    /// The figures are from counters, which do not tell what was read again.
    pub untraced: bool,
}

impl AccessStats {
    pub fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.jumps += other.jumps;
        self.backward += other.backward;
        self.extent += other.extent;
        self.untraced |= other.untraced;
        self.reread += other.reread;
        self.reread_on_host += other.reread_on_host;
    }
}

/// Works on each file's extents, which come by thread and time. The results are indexed by file.
pub(super) fn map_extents<R: Send>(job: &Job, work: impl Fn(Vec<Extent>, AccessStats) -> R + Sync) -> Vec<R> {
    map_extents_of(job, |_| true, BLOCK_BITS, work)
}

/// Each read and write of the `wanted` files as an extent of its own, indexed by file.
pub(super) fn single_calls(job: &Job, wanted: impl Fn(u32) -> bool + Sync) -> Vec<Vec<Extent>> {
    map_extents_of(job, wanted, 0, |extents, _| extents)
}

fn map_extents_of<R: Send>(
    job: &Job,
    wanted: impl Fn(u32) -> bool + Sync,
    block_bits: u32,
    work: impl Fn(Vec<Extent>, AccessStats) -> R + Sync,
) -> Vec<R> {
    let ops = job_ops(job);
    map_groups(
        job.map_chunks(|chunk| moves_of(job, &ops, chunk, &wanted, block_bits)),
        job.files.len(),
        |_, mut moves| {
            moves.sort_by_key(|step| (step.thread, step.time));
            let mut extents: Vec<Extent> = Vec::with_capacity(moves.len());
            let mut stats = AccessStats::default();
            for of_thread in moves.chunk_by(|a, b| a.thread == b.thread) {
                // A file that was opened before the trace began is taken to be at its start.
                let (mut position, mut previous_end) = (0, None);
                for step in of_thread {
                    let step = Move { position: known(step.position).unwrap_or(position), ..*step };
                    position = step.position_after();
                    previous_end = previous_end.filter(|_| !step.opened);
                    if step.calls == 0 {
                        continue;
                    }
                    let offset = step.start();
                    match (extents.last_mut(), offset) {
                        (Some(last), Some(next))
                            if previous_end.is_some()
                                && last.write == step.write
                                && last.offset.is_some_and(|start| continues(start, last.bytes, next, block_bits)) =>
                        {
                            last.bytes = last.bytes.saturating_add(step.bytes);
                        }
                        _ => extents.push(Extent {
                            time: step.time,
                            offset,
                            bytes: step.bytes,
                            thread: step.thread,
                            write: step.write,
                        }),
                    }
                    if let Some(offset) = offset {
                        stats.calls += i64::from(step.calls);
                        stats.jumps += i64::from(previous_end.is_some_and(|end| offset != end));
                        stats.backward += i64::from(previous_end.is_some_and(|end| offset < end));
                    }
                    previous_end = offset.map(|offset| offset.saturating_add(step.bytes));
                    stats.extent = stats.extent.max(previous_end.unwrap_or(0));
                }
            }
            work(extents, stats)
        },
    )
}

/// For each file.
pub fn access_stats(job: &Job) -> Vec<AccessStats> {
    let (_, hosts) = job.group_threads(|thread| job.process(thread).host.clone());
    let of_files = map_extents(job, |mut extents, stats| {
        let traced_bytes = extents.iter().map(|extent| extent.bytes).fold(0, i64::saturating_add);
        let reread = |reads: &[Extent]| {
            if reads.len() < 2 {
                return 0;
            }
            let ranges = reads.iter().filter_map(|read| Some((read.offset?, read.offset?.saturating_add(read.bytes))));
            reads.iter().map(|read| read.bytes).sum::<i64>() - Spans::union(ranges.collect()).length()
        };
        extents.retain(|extent| !extent.write && extent.offset.is_some());
        extents.sort_by_key(|read| hosts[read.thread as usize]);
        let of_hosts = extents.chunk_by(|a, b| hosts[a.thread as usize] == hosts[b.thread as usize]);
        (AccessStats { reread: reread(&extents), reread_on_host: of_hosts.map(reread).sum(), ..stats }, traced_bytes)
    });
    let (mut stats, traced_bytes): (Vec<_>, Vec<_>) = of_files.into_iter().unzip();
    super::counted::complete_from_counters(job, &mut stats, &traced_bytes);
    stats
}
