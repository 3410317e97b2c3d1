//! Bytes, busy time, bandwidth and latency of reads and writes, for the job or for each group in it.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use dft_model::table::{ArrayRef, Cell, RecordBatch, Row};
use dft_model::{Layer, Op, named_enum, table};
use rayon::prelude::*;

use super::totals::Totals;
use super::{FileGroups, FilesBy, IoCalls, Tally, for_each_untimed};
use crate::Answer;
use crate::busy::BusyTimes;
use crate::grouping::{Bucket, map_groups};
use crate::intervals::{Interval, Spans};
use crate::job::Job;
use crate::units::per_second;

named_enum! {
    pub enum GroupBy {
        Job = "job",
        Host = "host",
        Rank = "rank",
        Process = "process",
        File = "file",
        Dir = "dir",
        Pattern = "pattern",
        Epoch = "epoch",
        Layer = "layer",
    }
}

table! {
    /// The reads and writes of the whole job. `bandwidth('rank')` gives a row for each `host`, `rank`, `process`,
    /// `file`, `dir`, `pattern`, `epoch` or `layer`, in a first column of that name. A second argument names a layer.
    pub struct Bandwidth in "bandwidth" {
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Read calls.
        read_calls: Option<i64>,
        /// The length of the union of the reads' intervals.
        read_busy_ns: Option<i64>,
        /// Bytes a second of busy time.
        read_bandwidth: Option<f64>,
        /// Bytes a second of wall time: the host's, rank's, process's or epoch's own, and otherwise the job's.
        read_sustained: Option<f64>,
        /// The median time of a read. Percentiles are by nearest rank.
        read_p50_ns: Option<i64>,
        /// The 95th percentile.
        read_p95_ns: Option<i64>,
        /// The 99th percentile.
        read_p99_ns: Option<i64>,
        /// The slowest read.
        read_max_ns: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Write calls.
        write_calls: Option<i64>,
        /// As for reads.
        write_busy_ns: Option<i64>,
        /// As for reads.
        write_bandwidth: Option<f64>,
        /// As for reads.
        write_sustained: Option<f64>,
        /// As for reads.
        write_p50_ns: Option<i64>,
        /// As for reads.
        write_p95_ns: Option<i64>,
        /// As for reads.
        write_p99_ns: Option<i64>,
        /// As for reads.
        write_max_ns: Option<i64>,
        /// True where some calls have no times, so that busy time, bandwidth and latency describe only the rest.
        estimate: bool,
    }
}

/// How calls fall into groups.
enum Groups {
    Thread(Vec<u32>),
    File(FileGroups),
    Epoch,
    Layer,
}

impl Groups {
    /// The groups, and the key of each.
    fn of(job: &Job, by: GroupBy) -> (Self, ArrayRef) {
        fn column<T: Cell>(keys: &[T]) -> ArrayRef {
            T::array(keys.iter().map(Some))
        }
        fn by_thread<T: Cell>((keys, groups): (Vec<T>, Vec<u32>)) -> (Groups, ArrayRef) {
            (Groups::Thread(groups), column(&keys))
        }
        let by_file = |by| {
            let groups = FileGroups::of(job, by);
            let keys = Arc::new(
                (0..groups.count()).map(|group| groups.name(job, group)).collect::<arrow::array::StringViewArray>(),
            );
            (Self::File(groups), keys as ArrayRef)
        };
        match by {
            GroupBy::Job => (Self::Thread(job.per_thread(|_| 0)), column(&["job"])),
            GroupBy::Host => by_thread(job.group_threads(|thread| job.process(thread).host.clone())),
            GroupBy::Rank => by_thread(job.group_threads(|thread| job.rank(thread))),
            GroupBy::Process => by_thread(job.group_threads(|thread| job.process_number(thread))),
            GroupBy::File => by_file(FilesBy::File),
            GroupBy::Dir => by_file(FilesBy::Dir),
            GroupBy::Pattern => by_file(FilesBy::Pattern),
            GroupBy::Epoch => {
                let numbers: Vec<_> = (0..=job.epochs.outside()).map(|slot| job.epochs.number(slot)).collect();
                (Self::Epoch, column(&numbers))
            }
            GroupBy::Layer => (Self::Layer, column(Layer::ALL)),
        }
    }

    #[inline]
    fn group(&self, job: &Job, calls: &IoCalls, hint: &mut usize) -> u32 {
        match self {
            Self::Thread(groups) => groups[calls.thread as usize],
            Self::File(groups) => groups.group(calls.file),
            Self::Epoch => calls.event.map_or(job.epochs.outside(), |(chunk, row)| job.epochs.slot(chunk, row, hint)),
            Self::Layer => calls.layer as u32,
        }
    }
}

/// One group's reads, or its writes.
#[derive(Clone, Copy, Default)]
struct Direction {
    /// What counts towards the group's totals.
    total: Tally,
    /// The calls that have intervals, which the other figures describe.
    timed: Tally,
    busy_ns: i64,
    /// The 50th, 95th, 99th and 100th percentile.
    latencies: [Option<i64>; 4],
}

impl Direction {
    fn of(intervals: Vec<Interval>) -> Self {
        let mut durations: Vec<i64> = intervals.iter().map(|(start, end)| end - start).collect();
        let (count, mut ranked) = (durations.len(), 0);
        let latencies = [50, 95, 99, 100].map(|percent: usize| {
            let index = (count * percent).div_ceil(100).checked_sub(1)?;
            let latency = *durations[ranked..].select_nth_unstable(index - ranked).1;
            ranked = index;
            Some(latency)
        });
        drop(durations);
        Self { busy_ns: Spans::union(intervals).length(), latencies, ..Self::default() }
    }

    fn busy_ns(&self) -> Option<i64> {
        (!self.timed.is_empty() || self.total.is_empty()).then_some(self.busy_ns)
    }

    fn bandwidth(&self) -> Option<f64> {
        per_second(self.timed.bytes.get(), Some(self.busy_ns))
    }

    fn is_partial(&self) -> bool {
        !self.timed.is_empty() && self.timed.calls.or_zero() < self.total.calls.or_zero()
    }
}

/// For each group, its reads and then its writes.
fn directions(
    job: &Job,
    groups: usize,
    latencies: bool,
    group: impl Fn(&IoCalls, &mut usize) -> Option<u32> + Sync,
) -> Vec<Direction> {
    let slot = |calls: &IoCalls, hint: &mut usize| Some(2 * group(calls, hint)? + u32::from(calls.op == Op::Write));
    let io: Vec<_> = job.kinds.iter().map(|kind| kind.io.filter(|(_, op)| op.moves_data())).collect();
    let counted = job.per_thread(|thread| job.process(thread).counted);
    // Percentiles are of whole calls.
    let busy =
        if latencies { BusyTimes::uncut(2 * groups) } else { BusyTimes::new(job.span, job.event_count(), 2 * groups) };
    let scanned = job.map_chunks(|chunk| {
        let (mut intervals, mut hint) = (Bucket::with_capacity(chunk.len()), 0);
        let mut tallies = Totals::<_, Tally>::default();
        for (row, (kind, thread)) in chunk.kind.iter().zip(chunk.thread.iter()).enumerate() {
            let Some((layer, op)) = io[kind as usize] else { continue };
            let calls = IoCalls::of_event(chunk, row, layer, op);
            if let Some(slot) = slot(&calls, &mut hint) {
                busy.push(&mut intervals, slot, job.aligned(chunk, row));
                tallies.entry((slot, counted[thread as usize])).add(calls.calls, calls.bytes, calls.ns);
            }
        }
        (intervals.sealed(busy.cells()), tallies.rows)
    });
    let (intervals, tallies): (Vec<_>, Vec<_>) = scanned.into_iter().unzip();
    let mut directions = match latencies {
        true => map_groups(intervals, busy.cells(), |_, intervals| Direction::of(intervals)),
        false => {
            busy.lengths(intervals).into_iter().map(|busy_ns| Direction { busy_ns, ..Direction::default() }).collect()
        }
    };
    for ((slot, counted), tally) in tallies.iter().flatten() {
        let direction = &mut directions[*slot as usize];
        direction.timed.merge(tally);
        if !counted {
            direction.total.merge(tally);
        }
    }
    for_each_untimed(job, |calls| {
        if let Some(slot) = slot(calls, &mut 0) {
            directions[slot as usize].total.add(calls.calls, calls.bytes, calls.ns);
        }
    });
    directions
}

/// The rows of [`bandwidth`] without their latencies, which cost the most, each with the number of its group.
pub fn bandwidth_rows(job: &Job, by: GroupBy) -> Vec<(u32, Bandwidth)> {
    keyed_rows(job, by, None, false).1
}

/// The keys of all groups, and a row for each that read or wrote, with the index of its key.
///
/// Without a `layer`, rows hold job bytes, unless they are by layer.
fn keyed_rows(job: &Job, by: GroupBy, layer: Option<Layer>, latencies: bool) -> (ArrayRef, Vec<(u32, Bandwidth)>) {
    let (groups, keys) = Groups::of(job, by);
    let stacked_too = by == GroupBy::Layer || layer.is_some();
    let directions = directions(job, keys.len(), latencies, |calls, hint| {
        let counts = calls.counts_for_job(job) || stacked_too && !calls.layer.counts_for_job();
        let wanted = calls.op.moves_data() && counts && layer.is_none_or(|layer| layer == calls.layer);
        wanted.then(|| groups.group(job, calls, hint))
    });
    let directions: &[[Direction; 2]] = directions.as_chunks().0;
    let is_active = |group: &u32| directions[*group as usize].iter().any(|direction| !direction.total.is_empty());
    let mut active: Vec<u32> = (0..keys.len() as u32).filter(is_active).collect();
    if let Groups::File(groups) = &groups {
        let moved = |group: u32| {
            directions[group as usize].iter().map(|direction| direction.total.bytes.or_zero()).sum::<i64>()
        };
        active.par_sort_by_cached_key(|&group| (std::cmp::Reverse(moved(group)), groups.name(job, group)));
    }
    let walls = match (&groups, by) {
        (_, GroupBy::Epoch) => Some(epoch_walls(job)),
        (Groups::Thread(of_thread), GroupBy::Host | GroupBy::Rank | GroupBy::Process) => {
            Some(lifetimes(job, of_thread, keys.len()))
        }
        _ => None,
    };
    let row = |group: u32| {
        let wall = walls.as_ref().map_or(job.wall_ns(), |walls| walls.get(group as usize).copied());
        let [read, write] = &directions[group as usize];
        let row = Bandwidth {
            bytes_read: read.total.bytes.get(),
            read_calls: read.total.calls.get(),
            read_busy_ns: read.busy_ns(),
            read_bandwidth: read.bandwidth(),
            read_sustained: per_second(read.total.bytes.get(), wall),
            read_p50_ns: read.latencies[0],
            read_p95_ns: read.latencies[1],
            read_p99_ns: read.latencies[2],
            read_max_ns: read.latencies[3],
            bytes_written: write.total.bytes.get(),
            write_calls: write.total.calls.get(),
            write_busy_ns: write.busy_ns(),
            write_bandwidth: write.bandwidth(),
            write_sustained: per_second(write.total.bytes.get(), wall),
            write_p50_ns: write.latencies[0],
            write_p95_ns: write.latencies[1],
            write_p99_ns: write.latencies[2],
            write_max_ns: write.latencies[3],
            estimate: read.is_partial() || write.is_partial(),
        };
        (group, row)
    };
    (keys, active.into_par_iter().map(row).collect())
}

/// For each group of threads, the time from its first process's start to its last one's end. Unlike the job's wall
/// time, this does not depend on other hosts' clocks.
fn lifetimes(job: &Job, group_of_thread: &[u32], groups: usize) -> Vec<i64> {
    let Some((from, to)) = job.span else { return Vec::new() };
    let mut lives = vec![(to, from); groups];
    for (thread, (&group, offset)) in (0..).zip(group_of_thread.iter().zip(&job.clock_offsets)) {
        if job.is_selected(thread) {
            let (process, life) = (job.process(thread), &mut lives[group as usize]);
            life.0 = life.0.min(process.start_ns.map_or(from, |start| from.max(start - offset)));
            life.1 = life.1.max(process.end_ns.map_or(to, |end| to.min(end - offset)));
        }
    }
    lives.into_iter().map(|(start, end)| end - start).collect()
}

/// For each epoch slot, the longest time that one process spent in it.
fn epoch_walls(job: &Job) -> Vec<i64> {
    let mut walls = vec![0; job.epochs.numbers.len()];
    for owner in job.epochs.owners() {
        for same in job.epochs.own(owner).chunk_by(|a, b| a.slot == b.slot) {
            let wall = &mut walls[same[0].slot as usize];
            *wall = same.iter().map(|window| window.end - window.start).sum::<i64>().max(*wall);
        }
    }
    walls
}

pub fn bandwidth(job: &Job, by: GroupBy, layer: Option<Layer>) -> Answer {
    let (keys, rows) = keyed_rows(job, by, layer, true);
    let (groups, rows): (Vec<u32>, Vec<Bandwidth>) = rows.into_iter().unzip();
    let mut answer = Answer::of(&rows);
    if by != GroupBy::Job {
        let keys = arrow::compute::take(&keys, &arrow::array::UInt32Array::from(groups), None)
            .expect("groups index their keys");
        let key = Arc::new(Field::new(by.name(), keys.data_type().clone(), true));
        let schema = Schema::new([&[key], &Bandwidth::TABLE.schema().fields()[..]].concat());
        let columns = [&[keys], answer.rows.columns()].concat();
        answer.rows = RecordBatch::try_new(Arc::new(schema), columns).expect("one key for each row");
    }
    let untimed = rows.iter().any(|row| row.read_busy_ns.is_none() || row.write_busy_ns.is_none());
    let notes = [
        (rows.is_empty(), "the trace has no reads or writes"),
        (untimed, "busy time, bandwidth and latency need each call's times, and this trace has only sums"),
        (
            rows.iter().any(|row| row.estimate),
            "only some calls have times; busy time, bandwidth and latency describe those",
        ),
        (by == GroupBy::Epoch && job.epochs.numbers.is_empty(), "the trace marks no epochs"),
    ];
    answer.with_notes(notes.into_iter().filter(|&(applies, _)| applies).map(|(_, note)| note.into()))
}
