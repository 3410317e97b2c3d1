//! Each name's exclusive time in equal bins of time.

use std::collections::BTreeMap;

use dft_model::{Error, Map, Result, Set};
use rayon::prelude::*;

use super::{Lanes, answer, column};
use crate::calls::{Call, Stacks};
use crate::{Answer, Job, units};

const MOST_CELLS: usize = 100_000_000;
/// Less than this is what rounding leaves behind.
const LEAST_NS: f64 = 0.01;

/// Times count from the first bin's start, so that floats hold them exactly.
struct Bins {
    width: f64,
    count: usize,
}

impl Bins {
    fn spread(&self, (start, end): (f64, f64), sign: f64, cells: &mut [f64]) {
        let index = |time: f64| ((time / self.width) as usize).min(self.count - 1);
        let (first, last) = (index(start), index(end));
        if first == last {
            return cells[first] += sign * (end - start);
        }
        for (bin, cell) in (first..=last).zip(&mut cells[first..]) {
            *cell += sign * (end.min((bin + 1) as f64 * self.width) - start.max(bin as f64 * self.width));
        }
    }

    /// For each kind of one thread's calls. `zero` is the first bin's start on that thread's clock.
    fn exclusive(&self, calls: &[Call], zero: i64) -> Map<u32, Vec<f64>> {
        let mut times = Map::<u32, Vec<f64>>::default();
        for call in calls {
            let interval = ((call.start - zero) as f64, (call.end() - zero) as f64);
            let parent = call.parent().map(|parent| (calls[parent].kind, -1.0));
            for (kind, sign) in [(call.kind, 1.0)].into_iter().chain(parent) {
                self.spread(interval, sign, times.entry(kind).or_insert_with(|| vec![0.0; self.count]));
            }
        }
        times
    }
}

/// Summed over processes. `idle_time` is what no call covers; `normalized` gives shares of all processes' time.
pub fn time_profile(job: &Job, count: usize, normalized: bool) -> Result<Answer> {
    let most = MOST_CELLS / job.kinds.len().max(1);
    if !(1..=most).contains(&count) {
        return Err(Error::Usage(format!("the number of bins must be from 1 to {}", units::count(most as i64))));
    }
    let lanes = Lanes::of(job);
    let extent = lanes.extent(job).filter(|(first, last)| first < last);
    let (first, last) = extent.ok_or_else(|| Error::Missing("a time profile needs timed calls".into()))?;
    let bins = Bins { width: (last - first) as f64 / count as f64, count };
    let stacks = Stacks::new(job);
    let of_thread = |calls: &mut Vec<Call>, &thread: &u32| {
        stacks.fill(thread, calls);
        (thread, bins.exclusive(calls, first - lanes.timestamp(thread, 0)))
    };
    // A few threads at a time, as each one's result can be as large as the whole.
    let threads = stacks.threads();
    let rounds = threads.chunks(4 * rayon::current_num_threads());
    let results = rounds.flat_map(|threads| threads.par_iter().map_init(Vec::new, of_thread).collect::<Vec<_>>());
    let (mut names, mut processes) = (BTreeMap::new(), Set::new());
    for (thread, times) in results {
        processes.insert(job.process_of(thread));
        let mut times: Vec<_> =
            times.into_iter().filter(|(kind, _)| !job.kinds[*kind as usize].is_lifecycle()).collect();
        times.sort_unstable_by_key(|&(kind, _)| kind);
        for (kind, cells) in times {
            let sums = names.entry(&job.kinds[kind as usize].name).or_insert_with(|| vec![0.0; count]);
            sums.iter_mut().zip(cells).for_each(|(sum, cell)| *sum += cell);
        }
    }
    let whole = bins.width * processes.len() as f64;
    let idle: Vec<f64> = (0..count).map(|bin| whole - names.values().map(|sums| sums[bin]).sum::<f64>()).collect();
    let shown = |name: &str, times: &[f64]| {
        let scale = if normalized { whole } else { 1.0 };
        column(name, times.iter().map(|&time| if time < LEAST_NS { 0.0 } else { time / scale }))
    };
    let edge = |bin: usize| if bin == count { last as f64 } else { first as f64 + bin as f64 * bins.width };
    let fixed = [
        column("bin_end", (1..=count).map(edge)),
        column("bin_start", (0..count).map(edge)),
        shown("idle_time", &idle),
    ];
    let partial = !(job.aggregates.is_empty() && job.counters.is_empty());
    let note = partial.then(|| "calls that are known only as totals are not in the time profile".into());
    Ok(answer(fixed.into_iter().chain(names.iter().map(|(name, times)| shown(name, times)))).with_notes(note))
}
