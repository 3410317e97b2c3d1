//! How long the job's I/O calls took.

use dft_model::table;

use super::job_ops;
use crate::job::Job;

/// The shortest call of each class: 0, and then 1, 2 and 5 times each power of ten from a microsecond up.
pub const LATENCY_LIMITS: [i64; 26] = {
    let (mut limits, mut class) = ([0; 26], 1);
    while class < limits.len() {
        limits[class] = [1, 2, 5][(class - 1) % 3] * 10_i64.pow(3 + (class as u32 - 1) / 3);
        class += 1;
    }
    limits
};

table! {
    /// The job's I/O calls of one range of durations. Only calls that were traced one by one have a duration.
    pub struct Latency in "latencies" {
        /// The shortest call in the range.
        from_ns: i64,
        /// The longest; null for the last range.
        to_ns: Option<i64>,
        /// Read calls.
        reads: i64,
        /// Write calls.
        writes: i64,
        /// Other I/O calls.
        meta_calls: i64,
    }
}

/// The ranges that have calls.
pub fn latencies(job: &Job) -> Vec<Latency> {
    let ops = job_ops(job);
    // Each limit is at least twice the one before, so a power of two leaves only two classes to choose from.
    let least_class: [usize; 65] = std::array::from_fn(|bits| {
        LATENCY_LIMITS.iter().rposition(|&limit| limit as u128 <= (1_u128 << bits) / 2).unwrap_or(0)
    });
    let parts = job.map_chunks(|chunk| {
        let mut counts = [[0; 3]; LATENCY_LIMITS.len()];
        for (kind, dur) in chunk.kind.iter().zip(chunk.dur.iter()) {
            let Some(op) = ops[kind as usize] else { continue };
            let class = least_class[64 - dur.max(0).leading_zeros() as usize];
            let next = LATENCY_LIMITS.get(class + 1).is_some_and(|&limit| limit <= dur);
            counts[class + usize::from(next)][(op as usize).min(2)] += 1;
        }
        counts
    });
    let row = |(class, &from_ns): (usize, &i64)| {
        let [reads, writes, meta_calls] = [0, 1, 2].map(|op| parts.iter().map(|counts| counts[class][op]).sum());
        Latency { from_ns, to_ns: LATENCY_LIMITS.get(class + 1).map(|next| next - 1), reads, writes, meta_calls }
    };
    LATENCY_LIMITS.iter().enumerate().map(row).filter(|row| row.reads + row.writes + row.meta_calls > 0).collect()
}
