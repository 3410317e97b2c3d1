//! What counters tell about request sizes and access patterns, where the calls themselves were not traced.

use dft_model::{AccessCounters, SIZE_BINS};

use super::totals::is_job_io;
use super::{AccessStats, RequestSize};
use crate::job::Job;

/// The counters of the job's own I/O.
pub fn job_counters(job: &Job) -> impl Iterator<Item = &AccessCounters> + Clone {
    job.access.iter().filter(|access| is_job_io(job, access.totals.layer, access.totals.file))
}

/// Requests by size, for a job whose I/O is all in counters. Streams have no such counters.
pub fn counted_request_sizes(job: &Job) -> Option<Vec<RequestSize>> {
    is_all_counted(job).then(|| request_sizes_of(job_counters(job)))
}

pub(super) fn request_sizes_of<'a>(counters: impl Iterator<Item = &'a AccessCounters>) -> Vec<RequestSize> {
    let mut counts = [[0i64; SIZE_BINS.len()]; 2];
    for access in counters {
        for (counts, transfers) in counts.iter_mut().zip([&access.read, &access.write]) {
            let sizes = transfers.sizes.iter().flatten();
            counts.iter_mut().zip(sizes).for_each(|(count, &more)| *count = count.saturating_add(more));
        }
    }
    let row = |bin: usize| RequestSize {
        from_bytes: bin.checked_sub(1).map_or(0, |before| SIZE_BINS[before] + 1),
        to_bytes: Some(SIZE_BINS[bin]).filter(|&limit| limit < i64::MAX),
        reads: counts[0][bin],
        bytes_read: None,
        writes: counts[1][bin],
        bytes_written: None,
    };
    (0..SIZE_BINS.len()).map(row).filter(|row| row.reads > 0 || row.writes > 0).collect()
}

pub fn is_all_counted(job: &Job) -> bool {
    !job.access.is_empty() && job.members().all(|(_, process)| process.counted)
}

/// Takes a file's pattern from its counters, unless all its bytes were traced.
pub(super) fn complete_from_counters(job: &Job, stats: &mut [AccessStats], traced_bytes: &[i64]) {
    let mut counted = vec![(0i64, AccessStats::default()); if job.access.is_empty() { 0 } else { stats.len() }];
    for access in job_counters(job) {
        let (totals, Some(file)) = (&access.totals, access.totals.file) else { continue };
        let (bytes, stats) = &mut counted[file as usize];
        let directions =
            [(&access.read, totals.reads, totals.bytes_read), (&access.write, totals.writes, totals.bytes_written)];
        for (transfers, calls, moved) in directions {
            *bytes = bytes.saturating_add(moved.unwrap_or(0));
            stats.extent = stats.extent.max(transfers.extent.unwrap_or(0));
            if let (Some(calls), Some(consecutive), Some(sequential)) =
                (calls, transfers.consecutive, transfers.sequential)
            {
                // The first request after an open follows nothing, and so is counted as neither.
                let following = calls - totals.opens.unwrap_or(0).max(1).min(calls);
                let (jumps, backward) = ((following - consecutive).max(0), (following - sequential).max(0));
                stats.merge(&AccessStats { calls, jumps, backward, ..AccessStats::default() });
            }
        }
    }
    for ((stats, &traced), (bytes, counted)) in stats.iter_mut().zip(traced_bytes).zip(counted) {
        if traced < bytes {
            *stats = AccessStats { untraced: true, ..counted };
        }
    }
}
