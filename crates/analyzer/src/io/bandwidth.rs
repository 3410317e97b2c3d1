//! Bytes, busy time, bandwidth and latency of reads and writes, for the job or for each group in it.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use dft_model::table::{ArrayRef, Cell, RecordBatch, Row};
use dft_model::{EventChunk, Layer, Op, known, named_enum, table};

use super::files::{FileGroups, FilesBy};
use super::{IoCalls, Sum, Tally, totals_by};
use crate::Answer;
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
        /// Bytes a second of the job's wall time, or of the epoch's.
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

/// What the intervals of one group's reads, or writes, show.
#[derive(Default)]
struct Timing {
    calls: i64,
    bytes: Option<i64>,
    busy_ns: i64,
    /// The 50th, 95th, 99th and 100th percentile.
    latencies: [Option<i64>; 4],
}

impl Timing {
    fn of(calls: Vec<(Interval, i64)>) -> Self {
        let mut bytes = Sum::default();
        calls.iter().for_each(|&(_, moved)| bytes.add(known(moved)));
        let mut durations: Vec<i64> = calls.iter().map(|((start, end), _)| end - start).collect();
        let (count, mut ranked) = (durations.len(), 0);
        let latencies = [50, 95, 99, 100].map(|percent: usize| {
            let index = (count * percent).div_ceil(100).checked_sub(1)?;
            let latency = *durations[ranked..].select_nth_unstable(index - ranked).1;
            ranked = index;
            Some(latency)
        });
        let busy_ns = Spans::union(calls.into_iter().map(|(interval, _)| interval).collect()).length();
        Self { calls: count as i64, bytes: bytes.get(), busy_ns, latencies }
    }
}

/// The keys of all groups, and a row for each that read or wrote, with the index of its key.
///
/// Without a `layer`, rows hold job bytes, unless they are by layer.
pub fn bandwidth_rows(job: &Job, by: GroupBy, layer: Option<Layer>) -> (ArrayRef, Vec<(u32, Bandwidth)>) {
    let (groups, keys) = Groups::of(job, by);
    let group = |calls: &IoCalls, hint: &mut usize| {
        let counts =
            calls.counts_for_job(job) || !calls.layer.counts_for_job() && (by == GroupBy::Layer || layer.is_some());
        let wanted = calls.op.moves_data() && counts && layer.is_none_or(|layer| layer == calls.layer);
        wanted.then(|| groups.group(job, calls, hint))
    };
    let io: Vec<_> = job.kinds.iter().map(|kind| kind.io.filter(|(_, op)| op.moves_data())).collect();
    let intervals = |chunk: &EventChunk| {
        let (mut bucket, mut hint) = (Bucket::with_capacity(chunk.len()), 0);
        for (row, (&kind, &thread)) in chunk.kind.iter().zip(&chunk.thread).enumerate() {
            let Some((layer, op)) = io[kind as usize] else { continue };
            let (file, event) = (chunk.file_at(row), Some((chunk, row)));
            if let Some(group) =
                group(&IoCalls { thread, file, layer, op, calls: None, bytes: None, ns: None, event }, &mut hint)
            {
                bucket.push(2 * group + u32::from(op == Op::Write), (job.aligned(chunk, row), chunk.bytes[row]));
            }
        }
        bucket
    };
    let timings = || map_groups(job.map_chunks(intervals), 2 * keys.len(), |_, calls| Timing::of(calls));
    let (totals, timings) = rayon::join(|| totals_by(job, group), timings);
    let walls = if by == GroupBy::Epoch { epoch_walls(job) } else { Vec::new() };

    let row = |(group, totals): (u32, super::IoTotals)| {
        let wall = if by == GroupBy::Epoch { walls.get(group as usize).copied() } else { job.wall_ns() };
        let [read, write] = [0, 1].map(|direction| &timings[2 * group as usize + direction]);
        let busy = |timing: &Timing, tally: &Tally| (timing.calls > 0 || tally.is_empty()).then_some(timing.busy_ns);
        let partial = |timing: &Timing, tally: &Tally| timing.calls > 0 && timing.calls < tally.calls.or_zero();
        let row = Bandwidth {
            bytes_read: totals.read.bytes.get(),
            read_calls: totals.read.calls.get(),
            read_busy_ns: busy(read, &totals.read),
            read_bandwidth: per_second(read.bytes, Some(read.busy_ns)),
            read_sustained: per_second(totals.read.bytes.get(), wall),
            read_p50_ns: read.latencies[0],
            read_p95_ns: read.latencies[1],
            read_p99_ns: read.latencies[2],
            read_max_ns: read.latencies[3],
            bytes_written: totals.write.bytes.get(),
            write_calls: totals.write.calls.get(),
            write_busy_ns: busy(write, &totals.write),
            write_bandwidth: per_second(write.bytes, Some(write.busy_ns)),
            write_sustained: per_second(totals.write.bytes.get(), wall),
            write_p50_ns: write.latencies[0],
            write_p95_ns: write.latencies[1],
            write_p99_ns: write.latencies[2],
            write_max_ns: write.latencies[3],
            estimate: partial(read, &totals.read) || partial(write, &totals.write),
        };
        (group, row)
    };
    let mut rows: Vec<_> = totals.into_iter().filter(|(_, totals)| !totals.data().is_empty()).map(row).collect();
    if let Groups::File(groups) = &groups {
        let moved = |row: &Bandwidth| std::cmp::Reverse(row.bytes_read.unwrap_or(0) + row.bytes_written.unwrap_or(0));
        rows.sort_by_cached_key(|(group, row)| (moved(row), groups.name(job, *group)));
    }
    (keys, rows)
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
    let (keys, rows) = bandwidth_rows(job, by, layer);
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
