//! Axes, their units, and labels that do not collide at any width.

use dft_analyzer::intervals::Bins;
use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;
use serde::Serialize;

/// A generous mean width of a label's characters, in pixels.
pub const CHARACTER: f64 = 6.8;
/// The least width of a plot at each level of detail; the style sheet hides labels by the same figures.
const WIDTHS: [f64; 3] = [200.0, 380.0, 720.0];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Nanoseconds since the job's start. Charts with this on their x axis zoom together.
    Elapsed,
    Ns,
    Bytes,
    BytesPerSecond,
    Count,
    Percent,
    Plain,
}

impl Unit {
    /// The largest multiple whose size `suits`, and its symbol.
    fn multiple(self, suits: impl Fn(f64) -> bool) -> (f64, String) {
        let binary = |suffix: &str| {
            let names = (0..).zip(["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
            names.map(|(power, name)| (1024_f64.powi(power), format!(" {name}{suffix}"))).collect()
        };
        let listed = |all: &[(f64, &str)]| all.iter().map(|&(size, symbol)| (size, symbol.into())).collect();
        let mut multiples: Vec<(f64, String)> = match self {
            Self::Elapsed | Self::Ns => {
                listed(&[(1.0, " ns"), (1e3, " µs"), (1e6, " ms"), (1e9, " s"), (6e10, " min"), (3.6e12, " h")])
            }
            Self::Bytes => binary(""),
            Self::BytesPerSecond => binary("/s"),
            Self::Count | Self::Plain => listed(&[(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T")]),
            Self::Percent => listed(&[(1.0, "%")]),
        };
        multiples.swap_remove(multiples.iter().rposition(|&(size, _)| suits(size)).unwrap_or(0))
    }

    /// A round value, without the zeros that a measured one has.
    pub fn round(self, value: f64) -> String {
        let (size, symbol) = self.multiple(|size| size <= value && value % size == 0.0);
        format!("{}{symbol}", trimmed(value / size))
    }
}

fn trimmed(value: f64) -> String {
    format!("{:.6}", value + 0.0).trim_end_matches('0').trim_end_matches('.').into()
}

#[derive(Clone)]
pub enum Scale {
    Of(Unit),
    Labelled(Vec<(f64, String)>),
}

#[derive(Clone)]
pub struct Axis {
    pub title: String,
    /// From the left or the bottom; never empty.
    pub range: (f64, f64),
    pub scale: Scale,
}

#[derive(Serialize)]
pub struct Tick {
    /// In percent of the axis.
    pub at: f64,
    pub text: String,
    /// The first of [`WIDTHS`] at which it has room.
    pub detail: usize,
}

impl Axis {
    /// Covers 0 and all `values`, with a little room above.
    pub fn covering(title: &str, unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        let (low, high) = values.into_iter().fold((0.0, 0.0), |(low, high), value| (value.min(low), value.max(high)));
        Self { title: title.into(), range: (low, if high > 0.0 { 1.05 * high } else { 1.0 }), scale: Scale::Of(unit) }
    }

    /// The time that `bins` cover, in a job that starts at `origin`.
    pub fn time(bins: Bins, origin: i64) -> Self {
        Self::elapsed(((bins.start - origin) as f64, (bins.start_of(bins.count) - origin) as f64))
    }

    pub fn elapsed(range: (f64, f64)) -> Self {
        Self { title: "time since the job's start".into(), range, scale: Scale::Of(Unit::Elapsed) }
    }

    /// A slot of length 1 for each name, from the left.
    pub fn slots(title: &str, names: &[String]) -> Self {
        let labels = names.iter().enumerate().map(|(index, name)| (index as f64 + 0.5, name.clone())).collect();
        Self { title: title.into(), range: (0.0, names.len().max(1) as f64), scale: Scale::Labelled(labels) }
    }

    /// The same from the top.
    pub fn rows(title: &str, names: &[String]) -> Self {
        let slots = Self::slots(title, names);
        Self { range: (slots.range.1, 0.0), ..slots }
    }

    pub fn unit(&self) -> Option<Unit> {
        if let Scale::Of(unit) = self.scale { Some(unit) } else { None }
    }

    pub fn percent(&self, value: f64) -> f64 {
        (1e5 * (value - self.range.0) / (self.range.1 - self.range.0)).round() / 1e3 + 0.0
    }

    /// Widens both axes to one range, if they measure the same thing.
    pub fn share_range(&mut self, other: &mut Self) {
        if self.unit().is_some() && self.unit() == other.unit() {
            self.range = (self.range.0.min(other.range.0), self.range.1.max(other.range.1));
            other.range = self.range;
        }
    }

    /// About `count` round values at most, or all labels that are in range.
    fn labels(&self, count: usize) -> Vec<(f64, String)> {
        let labels = match &self.scale {
            Scale::Labelled(labels) => labels.clone(),
            Scale::Of(unit) => {
                let (low, high) = self.range;
                // Tenths of a minute or an hour read badly.
                let least = |size: f64| {
                    if matches!(unit, Unit::Elapsed | Unit::Ns) && size > 1e9 { 3.0 * size } else { 1.2 * size }
                };
                let (size, symbol) = unit.multiple(|size| least(size) <= high.max(-low));
                let points = RangedCoordf64::from(low / size..high / size).key_points(count).into_iter();
                let whole = !matches!(unit, Unit::Plain | Unit::Percent | Unit::BytesPerSecond) && size == 1.0;
                let label = |point: f64| if point == 0.0 { "0".into() } else { trimmed(point) + &symbol };
                let points = points.filter(|point| !whole || point.fract() == 0.0);
                points.map(|point| (point * size, label(point))).collect()
            }
        };
        let placed = labels.into_iter().map(|(value, text)| (self.percent(value), text));
        placed.filter(|(at, _)| (0.0..=100.0).contains(at)).collect()
    }

    pub fn ticks_across(&self) -> Vec<Tick> {
        spaced_across(self.labels(10))
    }

    pub fn ticks_down(&self, height: u32) -> Vec<Tick> {
        spaced(self.labels(height as usize / 28 + 2), &[height.into()], |_| 13.0)
    }
}

pub fn spaced_across(labels: Vec<(f64, String)>) -> Vec<Tick> {
    spaced(labels, &WIDTHS, |text| text.chars().count() as f64 * CHARACTER + 8.0)
}

/// Keeps as many labels as fit each of `lengths` in turn, given the `room` that one needs. They must be in order.
fn spaced(labels: Vec<(f64, String)>, lengths: &[f64], room: impl Fn(&str) -> f64) -> Vec<Tick> {
    let mut details: Vec<Option<usize>> = vec![None; labels.len()];
    // Slots have equal room, so that those which are kept lie evenly.
    let needed = labels.iter().map(|(_, text)| room(text)).fold(0.0, f64::max);
    for (detail, length) in lengths.iter().enumerate() {
        let apart = |a: usize, b: usize| (labels[a].0 - labels[b].0).abs() * length / 100.0 >= needed;
        let mut kept: Vec<usize> = (0..labels.len()).filter(|&index| details[index].is_some()).collect();
        for (index, shown) in details.iter_mut().enumerate() {
            if shown.is_none() && kept.iter().all(|&other| apart(index, other)) {
                *shown = Some(detail);
                kept.push(index);
            }
        }
    }
    labels
        .into_iter()
        .zip(details)
        .filter_map(|((at, text), detail)| Some(Tick { at, text, detail: detail? }))
        .collect()
}
