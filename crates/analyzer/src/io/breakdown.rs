//! Calls by name, and reads and writes by size: one pass that the summary, findings and diffs share.

use dft_model::{Op, table};
use rayon::prelude::*;

use super::{Tally, job_ops};
use crate::job::Job;

/// The smallest request of each size class. The first holds reads at the end of a file, and failures.
pub const SIZE_LIMITS: [i64; 9] = [0, 1, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];

table! {
    /// Reads and writes of one range of sizes. `request_sizes('mpiio')` gives one layer's, from Darshan's counters.
    pub struct RequestSize in "request_sizes" {
        /// The smallest request in the range.
        from_bytes: i64,
        /// The largest; null for the last range.
        to_bytes: Option<i64>,
        /// Read calls.
        reads: i64,
        /// Bytes read; null where the trace counts requests only.
        bytes_read: Option<i64>,
        /// Write calls.
        writes: i64,
        /// Bytes written.
        bytes_written: Option<i64>,
    }
}

#[derive(Clone, Copy, Default)]
pub struct KindTotals {
    pub all: Tally,
    pub failed: Tally,
}

pub struct Breakdown {
    /// For each kind, over events and aggregates.
    pub kinds: Vec<KindTotals>,
    /// For each of [`SIZE_LIMITS`], the job's reads and its writes. Only events have sizes of their own.
    pub sizes: [[Tally; 2]; SIZE_LIMITS.len()],
}

impl Breakdown {
    pub fn of(job: &Job) -> Self {
        let ops = job_ops(job);
        let class_of_bits: [usize; 65] = std::array::from_fn(|bits| {
            let smallest = bits.checked_sub(1).map_or(0, |log| 1_u64 << log);
            SIZE_LIMITS.iter().rposition(|&limit| limit as u64 <= smallest).unwrap_or(0)
        });
        let empty = || Self { kinds: vec![KindTotals::default(); job.kinds.len()], sizes: Default::default() };
        let folded = job.events.par_iter().fold(empty, |mut sums, chunk| {
            for (row, kind) in chunk.kind.iter().enumerate() {
                let (bytes, ns) = (chunk.bytes.at(row), Some(chunk.dur.at(row)));
                let totals = &mut sums.kinds[kind as usize];
                totals.all.add(Some(1), bytes, ns);
                if chunk.failed[row] == Some(true) {
                    totals.failed.add(Some(1), None, ns);
                }
                if let (Some(size), Some(op @ (Op::Read | Op::Write))) = (bytes, ops[kind as usize]) {
                    let class = class_of_bits[64 - size.leading_zeros() as usize];
                    sums.sizes[class][usize::from(op == Op::Write)].add(Some(1), bytes, ns);
                }
            }
            sums
        });
        let mut sums = folded.reduce(empty, |mut sums, other| {
            for (totals, other) in sums.kinds.iter_mut().zip(&other.kinds) {
                totals.all.merge(&other.all);
                totals.failed.merge(&other.failed);
            }
            sums.sizes.as_flattened_mut().iter_mut().zip(other.sizes.as_flattened()).for_each(|(a, b)| a.merge(b));
            sums
        });
        for aggregate in &job.aggregates {
            sums.kinds[aggregate.kind as usize].all.add(Some(aggregate.calls), aggregate.bytes, aggregate.dur_ns);
        }
        sums
    }

    /// The size classes that have requests.
    pub fn request_sizes(&self) -> Vec<RequestSize> {
        let row = |(class, [read, write]): (usize, &[Tally; 2])| RequestSize {
            from_bytes: SIZE_LIMITS[class],
            to_bytes: SIZE_LIMITS.get(class + 1).map(|next| next - 1),
            reads: read.calls.or_zero(),
            bytes_read: read.bytes.get(),
            writes: write.calls.or_zero(),
            bytes_written: write.bytes.get(),
        };
        self.sizes.iter().enumerate().map(row).filter(|row| row.reads + row.writes > 0).collect()
    }
}
