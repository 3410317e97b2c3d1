//! A row for each of many runs.

use dft_model::{Result, table};

use crate::darshan::estimate;
use crate::io::{GroupBy, bandwidth_rows, job_totals};
use crate::units::ratio;
use crate::{Job, Trace};

table! {
    /// One run: `compare('a/', 'b/')`. Scaling is measured against the first of the runs with the fewest ranks.
    pub struct Run in "compare" {
        /// The path, and the run's id if it holds several.
        run: String,
        /// Ranks.
        ranks: i64,
        /// Processes.
        processes: i64,
        /// Wall time.
        wall_ns: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Bytes read a second of busy time.
        read_bandwidth: Option<f64>,
        /// Bytes written a second of busy time.
        write_bandwidth: Option<f64>,
        /// Darshan's own estimate for POSIX, in MiB/s.
        agg_perf_by_slowest: Option<f64>,
        /// The baseline's wall time over this run's. With work that grows with the ranks, this is the efficiency.
        speedup: Option<f64>,
        /// Speedup over the growth in ranks: the efficiency if all runs do the same work.
        efficiency: Option<f64>,
        /// Bytes moved a second by each rank, over the baseline's: the efficiency however the work grows.
        io_efficiency: Option<f64>,
    }
}

/// A row for each run in a trace, without its scaling.
pub fn runs(name: &str, trace: &Trace) -> Result<Vec<Run>> {
    trace.map_runs(|id, job: &Job| {
        let (io, bandwidth) = (job_totals(job), bandwidth_rows(job, GroupBy::Job).pop().map(|(_, row)| row));
        Ok(Run {
            run: id.map_or_else(|| name.into(), |id| format!("{name} ({id})")),
            ranks: job.ranks().len() as i64,
            processes: job.members().count() as i64,
            wall_ns: job.wall_ns(),
            bytes_read: io.read.bytes.get(),
            bytes_written: io.write.bytes.get(),
            read_bandwidth: bandwidth.as_ref().and_then(|row| row.read_bandwidth),
            write_bandwidth: bandwidth.as_ref().and_then(|row| row.write_bandwidth),
            agg_perf_by_slowest: estimate(job)
                .iter()
                .find(|row| &*row.module == "POSIX")
                .map(|row| row.agg_perf_by_slowest),
            speedup: None,
            efficiency: None,
            io_efficiency: None,
        })
    })
}

pub fn with_scaling(mut runs: Vec<Run>) -> Vec<Run> {
    let Some(baseline) = runs.iter().min_by_key(|run| run.ranks).cloned() else { return runs };
    let moved = |run: &Run| Some(run.bytes_read? + run.bytes_written?);
    for run in &mut runs {
        run.speedup = ratio(baseline.wall_ns, run.wall_ns);
        run.efficiency =
            run.speedup.zip(ratio(Some(baseline.ranks), Some(run.ranks))).map(|(speedup, shrink)| speedup * shrink);
        run.io_efficiency =
            run.efficiency.zip(ratio(moved(run), moved(&baseline))).map(|(efficiency, work)| efficiency * work);
    }
    runs
}
