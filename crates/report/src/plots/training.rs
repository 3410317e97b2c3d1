//! Charts of epochs.

use std::collections::BTreeMap;

use dft_analyzer::Job;
use dft_analyzer::tables::records;
use dft_analyzer::training::Epoch;

use super::origin;
use crate::chart::palette::{CHECKPOINT, COMM, COMPUTE, OTHER, STALL};
use crate::chart::{Axis, Chart, Range, Series, Unit, bars, columns};

/// More epochs than this cannot be told apart on a chart of time.
const MAX_BANDS: usize = 200;
/// More than this stand side by side.
const MAX_BARS: usize = 16;
/// More than this are averaged with their neighbours.
const MAX_COLUMNS: usize = 400;

/// Each epoch, from its first rank's start to its last rank's end or the next epoch's start.
pub(super) fn epoch_bands(job: &Job) -> Vec<(Range, String)> {
    if job.epochs.numbers.is_empty() || job.epochs.numbers.len() > MAX_BANDS {
        return Vec::new();
    }
    let (offsets, mut spans) = (records::clock_offsets(job), BTreeMap::<i64, (i64, i64)>::new());
    for owner in job.epochs.owners() {
        let zero = origin(job) + offsets[owner];
        for window in job.epochs.own(owner) {
            let span = spans.entry(window.number).or_insert((i64::MAX, i64::MIN));
            *span = (span.0.min(window.start - zero), span.1.max(window.end - zero));
        }
    }
    let word = if spans.len() > 8 { "" } else { "epoch " };
    let next_starts = spans.values().skip(1).map(|&(start, _)| start).chain([i64::MAX]);
    let band = |((number, &(start, end)), next): ((&i64, &(i64, i64)), i64)| {
        ((start as f64, if next > start { end.min(next) } else { end } as f64), format!("{word}{number}"))
    };
    spans.iter().zip(next_starts).map(band).collect()
}

type Time = fn(&Epoch) -> Option<i64>;

/// The part of an epoch's wall time that no role accounts for.
fn unmarked(epoch: &Epoch) -> Option<i64> {
    let marked = [epoch.compute_ns, epoch.stall_ns, epoch.checkpoint_ns, epoch.comm_ns].into_iter().flatten();
    Some(marked.fold(epoch.wall_ns?, i64::saturating_sub).max(0))
}

pub fn epochs(epochs: &[Epoch]) -> Option<Chart> {
    let groups: Vec<&[Epoch]> = epochs.chunks(epochs.len().div_ceil(MAX_COLUMNS).max(1)).collect();
    let parts: [(_, _, Time); 5] = [
        ("compute", COMPUTE, |epoch| epoch.compute_ns),
        ("stall", STALL, |epoch| epoch.stall_ns),
        ("checkpoint", CHECKPOINT, |epoch| epoch.checkpoint_ns),
        ("communication", COMM, |epoch| epoch.comm_ns),
        ("the rest", OTHER, unmarked),
    ];
    let series = parts.map(|(name, colour, time)| {
        let mean =
            |group: &&[Epoch]| Some(group.iter().filter_map(time).reduce(i64::saturating_add)? / group.len() as i64);
        Series::whole(name, colour, groups.iter().map(mean))
    });
    let number = |group: &&[Epoch]| Some(super::rank_range(group.first()?.epoch?, group.last()?.epoch?));
    let numbers: Vec<String> = groups.iter().map(|group| number(group).unwrap_or_default()).collect();
    let names: Vec<String> = numbers.iter().map(|number| format!("epoch {number}")).collect();
    if groups.len() <= MAX_BARS {
        bars(&names, ("time, mean of the ranks", Unit::Ns), true, series)
    } else {
        columns(Axis::slots("epoch", &numbers), names, ("time", Unit::Ns), true, series)
    }
}
