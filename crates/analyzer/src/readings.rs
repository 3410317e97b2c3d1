//! Counters over time, on the job's clock.

use std::collections::BTreeMap;

use dft_model::{Map, Text, table};

use crate::intervals::Bins;
use crate::{Job, units};

table! {
    /// One counter in one bin of time, where it was read. `readings('1s')` sets the width.
    pub struct Reading in "readings" {
        /// As in `samples`.
        name: Text,
        /// When the bin begins, counted from the job's start.
        elapsed_ns: i64,
        /// Its width.
        dur_ns: i64,
        /// The mean over all hosts and processes. A counter of bytes moved since its last reading gives bytes a second.
        value: f64,
        /// The samples behind it.
        samples: i64,
    }
}

/// Whether a counter gives the bytes moved since its last reading.
pub fn is_traffic(name: &str) -> bool {
    [".read_bytes", ".write_bytes", ".received_bytes", ".sent_bytes"].iter().any(|suffix| name.ends_with(suffix))
}

/// Sorted by name and time.
pub fn readings(job: &Job, bins: Bins) -> Vec<Reading> {
    let mut series = Map::<(&Text, u32), Vec<(i64, f64)>>::default();
    for sample in job.samples.iter().filter(|sample| sample.value.is_finite()) {
        let time = sample.time_ns - job.clock_offsets[sample.thread as usize];
        series.entry((&sample.name, sample.thread)).or_default().push((time, sample.value));
    }
    let mut sums = BTreeMap::<&Text, BTreeMap<usize, (f64, i64)>>::new();
    // In a fixed order, so that the rounding is the same each time.
    for ((name, _), mut samples) in series.into_iter().collect::<BTreeMap<_, _>>() {
        samples.sort_by_key(|&(time, _)| time);
        if is_traffic(name) {
            let rate = |pair: &[(i64, f64)]| {
                Some((pair[1].0, pair[1].1 * units::per_second(Some(1), Some(pair[1].0 - pair[0].0))?))
            };
            samples = samples.windows(2).filter_map(rate).collect();
        }
        let sums = sums.entry(name).or_default();
        for same in samples.chunk_by(|a, b| bins.index(a.0) == bins.index(b.0)) {
            let (sum, count) = sums.entry(bins.index(same[0].0)).or_default();
            (*sum, *count) = (*sum + same.iter().map(|(_, value)| value).sum::<f64>(), *count + same.len() as i64);
        }
    }
    let mut rows = Vec::new();
    for (name, sums) in sums {
        rows.extend(sums.into_iter().map(|(bin, (sum, samples))| Reading {
            name: name.clone(),
            elapsed_ns: bins.start_of(bin) - bins.start,
            dur_ns: bins.width,
            value: sum / samples as f64,
            samples,
        }));
    }
    rows
}
