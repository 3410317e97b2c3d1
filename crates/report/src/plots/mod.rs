//! The charts of each analysis, for the page and for notebooks alike. Each is none if it would be empty.

pub mod calls;
pub mod comm;
pub mod counters;
pub mod io;
pub mod training;

use dft_analyzer::Job;
use dft_analyzer::intervals::Bins;

use crate::chart::{Axis, Chart, Scale, Series, Unit, columns};

/// How many bins a chart of time has at most.
pub const TIME_BINS: usize = 500;

fn origin(job: &Job) -> i64 {
    job.span.map_or(0, |(start, _)| start)
}

/// The axis of bins that start with the job.
fn job_time(bins: Bins) -> Axis {
    Axis::time(bins, bins.start)
}

/// Ends a chart of the whole job where the job ends, and marks its epochs.
fn over_job(job: &Job, mut chart: Chart) -> Chart {
    chart.x.range.1 = job.wall_ns().filter(|&wall| wall > 0).map_or(chart.x.range.1, |wall| wall as f64);
    chart.bands = training::epoch_bands(job);
    chart
}

/// "3", or "8–15".
fn rank_range(first: i64, last: i64) -> String {
    if first == last { first.to_string() } else { format!("{first}–{last}") }
}

/// One class of a [`histogram`] that has something in it.
struct Class<const N: usize> {
    from: i64,
    to: Option<i64>,
    counts: [i64; N],
}

/// Counts in the classes that begin at `edges`, which need not be evenly spaced.
fn histogram<const N: usize>(
    (title, unit): (&str, Unit),
    edges: &[i64],
    classes: &[Class<N>],
    counted: &str,
    series: [(&str, crate::chart::palette::Colour); N],
) -> Option<Chart> {
    let mut slots = vec![None; edges.len()];
    for class in classes {
        slots[edges.partition_point(|&edge| edge <= class.from).saturating_sub(1)] = Some(class);
    }
    let (count, symbol) = (dft_analyzer::units::count, if unit == Unit::Bytes { "B" } else { "ns" });
    let name = |slot: &Option<&Class<N>>| match slot {
        Some(Class { from, to: Some(to), .. }) if from == to => format!("{} {symbol}", count(*from)),
        Some(Class { from, to: Some(to), .. }) => format!("{} to {} {symbol}", count(*from), count(*to)),
        Some(Class { from, .. }) => format!("{} {symbol} or more", count(*from)),
        None => String::new(),
    };
    // Sizes are terse, so that each edge has room for its own.
    let terse = |edge: i64| unit.round(edge as f64).replace("iB", "").replace(" B", "");
    let text = |edge| if unit == Unit::Bytes { terse(edge).replace(' ', "") } else { unit.round(edge as f64) };
    let label = |(slot, &edge): (usize, &i64)| (slot as f64, text(edge));
    // Of 1, 2 and 5 times a power of ten, only the first gets a label.
    let is_major = |(_, edge): &(usize, &i64)| unit != Unit::Ns || **edge > 0 && **edge == 10_i64.pow(edge.ilog10());
    let scale = Scale::Labelled(edges.iter().enumerate().filter(is_major).map(label).collect());
    let x = Axis { title: title.into(), range: (0.0, edges.len() as f64), scale };
    let series = series.into_iter().enumerate().map(|(index, (name, colour))| {
        Series::whole(name, colour, slots.iter().map(|slot| Some(slot.map_or(0, |class| class.counts[index]))))
    });
    columns(x, slots.iter().map(name).collect(), (counted, Unit::Count), false, series)
}
