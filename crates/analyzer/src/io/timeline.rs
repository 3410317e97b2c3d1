//! The job's I/O over time.

use dft_model::{Aggregate, Error, Op, Result, table};

use super::{Heatmaps, job_ops, job_totals};
use crate::Answer;
use crate::intervals::{Bins, Interval};
use crate::job::Job;
use crate::system::{Limit, loads};
use crate::units::{self, SECOND, per_second};

const MAX_BINS: usize = 1_000_000;

table! {
    /// The job's I/O in one bin of time. `timeline('100ms')` sets the width. The bins add up to the job's totals.
    pub struct TimeBin in "timeline" {
        /// When the bin begins, on the job's clock.
        start_ns: i64,
        /// The same, counted from the job's start.
        elapsed_ns: i64,
        /// Its width.
        dur_ns: i64,
        /// Each read's bytes, in proportion to its overlap with the bin.
        bytes_read: Option<i64>,
        /// Likewise for writes.
        bytes_written: Option<i64>,
        /// `bytes_read` a second.
        read_bandwidth: Option<f64>,
        /// `bytes_written` a second.
        write_bandwidth: Option<f64>,
        /// Reads that start in it.
        reads: Option<i64>,
        /// Writes that start in it.
        writes: Option<i64>,
        /// Other I/O calls that start in it.
        meta_calls: Option<i64>,
        /// Reads and writes a second.
        ops_per_s: Option<f64>,
        /// Other I/O calls a second.
        meta_per_s: Option<f64>,
        /// The mean number of I/O calls in progress.
        concurrency: Option<f64>,
        /// How busy a host's cores were. This and the rest are null without sampled counters.
        cpu_share: Option<f64>,
        /// How busy a host's busiest disk was.
        disk_share: Option<f64>,
        /// How busy the GPUs in use were.
        gpu_share: Option<f64>,
        /// As in `phases`.
        limited_by: Option<Limit>,
    }
}

/// Reads, writes and other calls, in that order.
#[derive(Clone, Copy, Default)]
struct Activity {
    bytes: [i64; 3],
    calls: [i64; 3],
    busy_ns: i64,
}

fn class(op: Op) -> usize {
    (op as usize).min(2)
}

/// Bins over the whole job: of `width_ns`, or else of a round width that makes at most `count` of them.
pub fn choose_bins(job: &Job, width_ns: Option<i64>, count: usize) -> Result<Bins> {
    let span = job.span.ok_or_else(|| Error::Missing("the trace has no times".into()))?;
    let width = width_ns.unwrap_or_else(|| Bins::round_width(span.1 - span.0, count));
    if width <= 0 {
        return Err(Error::Usage("a bin must be longer than 0".into()));
    }
    let bins = Bins::covering(span, width);
    if bins.count > MAX_BINS {
        let (width, count, limit) =
            (units::duration(width), units::count(bins.count as i64), units::count(MAX_BINS as i64));
        return Err(Error::Usage(format!("bins of {width} would make {count} rows; the limit is {limit}")));
    }
    Ok(bins)
}

pub fn timeline(job: &Job, bins: Bins) -> Result<Answer> {
    let ops = job_ops(job);
    let totals = job_totals(job);
    let heatmaps = Heatmaps::of(job);
    let empty = || vec![Activity::default(); bins.count];
    let parts = job.map_shares(|chunks| {
        let mut activity = empty();
        for chunk in chunks {
            for (row, kind) in chunk.kind.iter().enumerate() {
                let Some(class) = ops[kind as usize].map(class) else { continue };
                if heatmaps.replaces(chunk.thread.at(row), kind) {
                    continue;
                }
                let mut starts_here = 1;
                bins.spread(job.aligned(chunk, row), chunk.bytes.at(row).unwrap_or(0), |bin, bytes, overlap| {
                    let bin = &mut activity[bin];
                    bin.bytes[class] += bytes;
                    bin.calls[class] += std::mem::take(&mut starts_here);
                    bin.busy_ns += overlap;
                });
            }
        }
        activity
    });
    let mut activity = parts.into_iter().fold(empty(), |mut sums, part| {
        for (sum, bin) in sums.iter_mut().zip(part) {
            sum.bytes = std::array::from_fn(|class| sum.bytes[class] + bin.bytes[class]);
            sum.calls = std::array::from_fn(|class| sum.calls[class] + bin.calls[class]);
            sum.busy_ns += bin.busy_ns;
        }
        sums
    });
    let mut notes = Vec::new();
    notes.extend(add_aggregates(job, bins, &mut activity));
    let widest = heatmaps.for_each_bin(|_, interval, op, bytes| {
        bins.spread(interval, bytes, |bin, bytes, _| activity[bin].bytes[class(op)] += bytes);
    });
    notes.extend(widest.map(|width| {
        format!(
            "bytes are from Darshan's heatmap, spread evenly over its bins of up to {}; it counts no calls",
            units::duration(width)
        )
    }));
    let shown: i64 = activity.iter().map(|bin| bin.bytes[0] + bin.bytes[1]).sum();
    let untimed = Some(totals.data().bytes.or_zero() - shown).filter(|&bytes| bytes > 0 && !job.counters.is_empty());
    notes.extend(untimed.map(|bytes| format!("{} are known only as totals, and are in no bin", units::bytes(bytes))));
    if heatmaps.is_empty() && job.samples.is_empty() && activity.iter().all(|bin| bin.calls == [0; 3]) {
        let cause = if totals.is_empty() { "has no I/O calls" } else { "has only totals for the whole run" };
        return Err(Error::Missing(format!("a timeline needs I/O calls with their times, and this trace {cause}")));
    }

    let loads = if job.samples.is_empty() { Vec::new() } else { loads(job, bins) };
    let row = |(index, bin): (usize, Activity)| {
        let load = loads.get(index).copied().unwrap_or_default();
        let (bytes_read, bytes_written) =
            (totals.read.bytes.get().and(Some(bin.bytes[0])), totals.write.bytes.get().and(Some(bin.bytes[1])));
        let rate = |amount| per_second(amount, Some(bins.width));
        // Darshan traces no calls but reads and writes.
        let calls = heatmaps.is_empty().then_some(bin.calls);
        let meta_calls = calls.filter(|_| job.counters.is_empty()).map(|calls| calls[2]);
        TimeBin {
            start_ns: bins.start_of(index),
            elapsed_ns: bins.start_of(index) - bins.start,
            dur_ns: bins.width,
            bytes_read,
            bytes_written,
            read_bandwidth: rate(bytes_read),
            write_bandwidth: rate(bytes_written),
            reads: calls.map(|calls| calls[0]),
            writes: calls.map(|calls| calls[1]),
            meta_calls,
            ops_per_s: rate(calls.map(|calls| calls[0] + calls[1])),
            meta_per_s: rate(meta_calls),
            concurrency: calls.map(|_| bin.busy_ns as f64 / bins.width as f64),
            cpu_share: load.cpu_share,
            disk_share: load.disk_share,
            gpu_share: load.gpu_share,
            limited_by: load.limit(),
        }
    };
    Ok(Answer::of(&activity.into_iter().enumerate().map(row).collect::<Vec<_>>()).with_notes(notes))
}

/// The length of the tracer's intervals, and each aggregate with its own, on the aligned clock.
pub(super) fn aggregate_intervals(job: &Job) -> (i64, impl Iterator<Item = (&Aggregate, Interval)>) {
    fn gcd(a: i64, b: i64) -> i64 {
        if b == 0 { a.abs() } else { gcd(b, a % b) }
    }
    // The records do not state their interval, but each starts on a multiple of it.
    let step =
        job.aggregates.iter().fold(0, |step, aggregate| gcd(step, aggregate.start_ns - job.aggregates[0].start_ns));
    let length = if step > 0 { step } else { SECOND };
    let intervals = job.aggregates.iter().map(move |aggregate| {
        let (process, offset) = (job.process(aggregate.thread), job.clock_offsets[aggregate.thread as usize]);
        let start = process.start_ns.unwrap_or(i64::MIN).max(aggregate.start_ns);
        let end = process
            .end_ns
            .filter(|&end| end > start)
            .unwrap_or(i64::MAX)
            .min(aggregate.start_ns.saturating_add(length));
        (aggregate, (start - offset, end.max(start) - offset))
    });
    (length, intervals)
}

/// Spreads each aggregate evenly over its interval, and says so if there are any.
fn add_aggregates(job: &Job, bins: Bins, activity: &mut [Activity]) -> Option<String> {
    job.aggregates.first()?;
    let (ops, (length, intervals)) = (job_ops(job), aggregate_intervals(job));
    for (aggregate, interval) in intervals {
        let Some(class) = ops[aggregate.kind as usize].map(class) else { continue };
        bins.spread(interval, aggregate.bytes.unwrap_or(0), |bin, bytes, _| activity[bin].bytes[class] += bytes);
        bins.spread(interval, aggregate.calls, |bin, calls, _| activity[bin].calls[class] += calls);
        bins.spread(interval, aggregate.dur_ns.unwrap_or(0), |bin, ns, _| activity[bin].busy_ns += ns);
    }
    Some(format!("calls that the tracer summed are spread evenly over intervals of {}", units::duration(length)))
}
