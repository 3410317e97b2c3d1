//! Charts of system and hardware counters.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dft_analyzer::Job;
use dft_analyzer::intervals::Bins;
use dft_analyzer::readings::{Reading, is_traffic};

use super::{job_time, over_job};
use crate::chart::palette::SERIES;
use crate::chart::{Chart, Series, Unit, lines};

/// The recorder's counters by the start of their names, the most telling first.
const FAMILIES: [(&str, &str); 7] = [
    ("cpu.", "CPU"),
    ("gpu.", "GPU"),
    ("disk.", "Disks"),
    ("memory.", "Memory"),
    ("pressure.", "Pressure"),
    ("net.", "Network"),
    ("process.", "A process"),
];

/// Counters that share a chart.
pub struct Family<'a> {
    pub title: String,
    unit: Unit,
    /// Each one's readings.
    pub counters: Vec<&'a [Reading]>,
}

fn unit_of(name: &str) -> (Unit, &'static str) {
    match name {
        _ if is_traffic(name) => (Unit::BytesPerSecond, "traffic"),
        _ if name.ends_with("_bytes") => (Unit::Bytes, "memory"),
        _ if name.ends_with("_pct") => (Unit::Percent, "time"),
        _ => (Unit::Plain, "reading"),
    }
}

/// Leaves out single cores, and counters that stay at 0 or are read in one bin only.
pub fn families(readings: &[Reading]) -> Vec<Family<'_>> {
    let mut families = BTreeMap::new();
    for counter in readings.chunk_by(|a, b| a.name == b.name) {
        let name = &*counter[0].name;
        let is_core = name.strip_prefix("cpu.").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        if is_core || counter.len() < 2 || counter.iter().all(|reading| reading.value == 0.0) {
            continue;
        }
        let (unit, quantity) = unit_of(name);
        let known = FAMILIES.iter().position(|(prefix, _)| name.starts_with(prefix));
        let title = known.map_or(name.into(), |index| match FAMILIES[index].1 {
            family @ ("CPU" | "Memory" | "Pressure") => family.into(),
            family => format!("{family}: {quantity}"),
        });
        let is_constant = known.is_none() && counter.iter().all(|reading| reading.value == counter[0].value);
        let key = (known.unwrap_or(usize::MAX), is_constant, title.clone(), quantity);
        families.entry(key).or_insert(Family { title, unit, counters: Vec::new() }).counters.push(counter);
    }
    let mut families: Vec<Family> = families.into_values().collect();
    for family in families.iter_mut().filter(|family| family.counters.len() > SERIES.len()) {
        family.counters.sort_by_cached_key(|counter| Reverse(counter.iter().map(|row| row.value).sum::<f64>() as i64));
        family.counters.truncate(SERIES.len());
    }
    families
}

pub fn chart(job: &Job, bins: Bins, family: &Family) -> Option<Chart> {
    let series = family.counters.iter().zip(SERIES).map(|(counter, colour)| {
        let mut values = vec![None; bins.count];
        for reading in *counter {
            values[bins.index(bins.start + reading.elapsed_ns)] = Some((1e3 * reading.value).round() / 1e3);
        }
        Series::new(&counter[0].name, colour, values)
    });
    let chart = lines(job_time(bins), unit_of(&family.counters[0][0].name).1, family.unit, series)?;
    Some(Chart { height: 120, ..over_job(job, chart) })
}
