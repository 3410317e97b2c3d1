//! Bytes over time and one more dimension: the rank, or the offset in one file.

use dft_model::{Error, Layer, Op, Result, table};
use rayon::prelude::*;

use super::Heatmaps;
use super::access::single_calls;
use super::timeline::aggregate_intervals;
use crate::intervals::{Bins, Interval};
use crate::job::Job;

/// The size of a file's grid.
const OFFSET_BINS: usize = 200;
const OFFSET_ROWS: u64 = 48;

table! {
    /// The job bytes of one rank in one bin of time, where there are any. `heatmap('100ms', 8, 'mpiio')` sets the
    /// width, the ranks that a row sums, and a layer to count instead.
    pub struct HeatCell in "heatmap" {
        /// The lowest rank in the row.
        rank: Option<i64>,
        /// The highest.
        last_rank: Option<i64>,
        /// When the bin begins, counted from the job's start.
        elapsed_ns: i64,
        /// Its width.
        dur_ns: i64,
        /// As in `timeline`.
        bytes_read: i64,
        /// Likewise.
        bytes_written: i64,
    }
}

table! {
    /// The bytes moved in one range of a file and one bin of time, where there are any: `offsets('/data/file')`.
    /// A call counts in the bin in which it starts.
    pub struct OffsetCell in "offsets" {
        /// Where the range begins.
        offset_bytes: i64,
        /// Its length.
        range_bytes: i64,
        /// When the bin begins, counted from the job's start.
        elapsed_ns: i64,
        /// Its width.
        dur_ns: i64,
        /// Bytes read.
        bytes_read: i64,
        /// Bytes written.
        bytes_written: i64,
    }
}

pub struct ByteGrid {
    pub bins: Bins,
    /// The job's start.
    pub origin: i64,
    /// Row by row: the bytes read, and written.
    pub cells: Vec<[i64; 2]>,
}

impl ByteGrid {
    fn new(job: &Job, bins: Bins, rows: usize) -> Self {
        Self { bins, origin: job.span.map_or(0, |(start, _)| start), cells: vec![[0; 2]; rows * bins.count] }
    }

    #[inline]
    fn add(&mut self, row: usize, bin: usize, write: bool, bytes: i64) {
        let cell = &mut self.cells[row * self.bins.count + bin][usize::from(write)];
        *cell = cell.saturating_add(bytes);
    }

    #[inline]
    fn spread(&mut self, row: u32, interval: Interval, op: Op, bytes: i64) {
        let bins = self.bins;
        bins.spread(interval, bytes, |bin, share, _| self.add(row as usize, bin, op == Op::Write, share));
    }

    /// The cells that have bytes, each with its row and its elapsed time.
    fn filled(&self) -> impl Iterator<Item = (usize, i64, [i64; 2])> {
        let filled = self.cells.iter().enumerate().filter(|(_, bytes)| **bytes != [0; 2]);
        let count = self.bins.count;
        filled.map(move |(cell, &bytes)| (cell / count, self.bins.start_of(cell % count) - self.origin, bytes))
    }
}

pub struct RankHeatmap {
    pub grid: ByteGrid,
    /// Each row's lowest and highest rank. Processes without one form the first row.
    pub ranks: Vec<Option<(i64, i64)>>,
}

impl RankHeatmap {
    /// Of job bytes, unless a `layer` is given.
    pub fn of(job: &Job, bins: Bins, ranks_per_row: usize, layer: Option<Layer>) -> Result<Self> {
        let unranked = job.members().any(|(_, process)| process.rank.is_none());
        let mut ranks: Vec<_> = unranked.then_some(None).into_iter().collect();
        ranks.extend(job.ranks().chunks(ranks_per_row).map(|same| Some((same[0], same[same.len() - 1]))));
        ranks.resize(ranks.len().max(1), None);
        bins.check_rows(ranks.len())?;
        let row_of = |rank| ranks.partition_point(|row| row.map(|(_, last)| last) < rank).min(ranks.len() - 1);
        let rows = job.per_thread(|thread| row_of(job.rank(thread)) as u32);
        let wanted = |of: Layer| layer.map_or(of.counts_for_job(), |layer| layer == of);
        let op = |io: Option<(Layer, Op)>| io.filter(|&(layer, op)| wanted(layer) && op.moves_data()).map(|io| io.1);
        let ops: Vec<_> = job.kinds.iter().map(|kind| op(kind.io)).collect();
        let recorded = Heatmaps::of_layers(job, wanted);

        let empty = || ByteGrid::new(job, bins, ranks.len());

        let parts = job.map_shares(|chunks| {
            let mut grid = empty();
            for chunk in chunks {
                for (row, (kind, thread)) in chunk.kind.iter().zip(chunk.thread.iter()).enumerate() {
                    if let Some((op, bytes)) = ops[kind as usize].zip(chunk.bytes.at(row))
                        && !recorded.replaces(thread, kind)
                    {
                        grid.spread(rows[thread as usize], job.aligned(chunk, row), op, bytes);
                    }
                }
            }
            grid
        });
        let sum = |mut sum: ByteGrid, part: ByteGrid| {
            let pairs = sum.cells.as_flattened_mut().iter_mut().zip(part.cells.as_flattened());
            pairs.for_each(|(sum, &bytes)| *sum = sum.saturating_add(bytes));
            sum
        };
        let mut grid = parts.into_iter().reduce(sum).unwrap_or_else(empty);
        for (aggregate, interval) in aggregate_intervals(job).1 {
            if let Some((op, bytes)) = ops[aggregate.kind as usize].zip(aggregate.bytes) {
                grid.spread(rows[aggregate.thread as usize], interval, op, bytes);
            }
        }
        recorded.for_each_bin(|map, interval, op, bytes| grid.spread(rows[map.thread as usize], interval, op, bytes));
        Ok(Self { grid, ranks })
    }

    pub fn rows(&self) -> Vec<HeatCell> {
        let cell = |(row, elapsed_ns, [bytes_read, bytes_written]): (usize, i64, [i64; 2])| {
            let ((rank, last_rank), dur_ns) = (self.ranks[row].unzip(), self.grid.bins.width);
            HeatCell { rank, last_rank, elapsed_ns, dur_ns, bytes_read, bytes_written }
        };
        self.grid.filled().map(cell).collect()
    }
}

/// Where and when one file was read and written. Its bins cover only the time in which that happened.
pub struct OffsetMap {
    pub grid: ByteGrid,
    /// The rows, as bins of offsets.
    pub ranges: Bins,
}

impl OffsetMap {
    /// For each path; none where no single call has a known offset.
    pub fn of(job: &Job, paths: &[&str]) -> Vec<Option<Self>> {
        let ids: Vec<_> = paths.iter().map(|path| job.files.iter().position(|file| file == *path)).collect();
        let calls = single_calls(job, |file| ids.contains(&Some(file as usize)));
        let map = |id: &Option<usize>| {
            let placed = calls[(*id)?].iter().filter_map(|call| Some((call, call.offset.filter(|&at| at >= 0)?)));
            let placed = placed.map(|(call, offset)| (call, (offset, offset.saturating_add(call.bytes))));
            let times = placed.clone().map(|(call, _)| call.time);
            let (first, last, origin) = (times.clone().min()?, times.max()?, job.span?.0);
            let width = Bins::round_width(last - first + 1, OFFSET_BINS);
            let bins = Bins::covering((first - (first - origin).rem_euclid(width), last + 1), width);
            let size = placed.clone().map(|(_, (_, end))| end).max()?;
            let ranges = Bins::covering((0, size), (size as u64).div_ceil(OFFSET_ROWS).next_power_of_two() as i64);
            let mut grid = ByteGrid::new(job, bins, ranges.count);
            for (call, range) in placed {
                let bin = bins.index(call.time);
                ranges.spread(range, call.bytes, |row, bytes, _| grid.add(row, bin, call.write, bytes));
            }
            Some(Self { grid, ranges })
        };
        ids.par_iter().map(map).collect()
    }

    pub fn rows(&self) -> Vec<OffsetCell> {
        let (range_bytes, dur_ns) = (self.ranges.width, self.grid.bins.width);
        let cell = |(row, elapsed_ns, [bytes_read, bytes_written]): (usize, i64, [i64; 2])| {
            let offset_bytes = self.ranges.start_of(row);
            OffsetCell { offset_bytes, range_bytes, elapsed_ns, dur_ns, bytes_read, bytes_written }
        };
        self.grid.filled().map(cell).collect()
    }
}

pub fn offsets(job: &Job, path: &str) -> Result<Vec<OffsetCell>> {
    let missing = || Error::Missing(format!("the trace has no single read or write of '{path}' with a known offset"));
    Ok(OffsetMap::of(job, &[path]).remove(0).ok_or_else(missing)?.rows())
}
