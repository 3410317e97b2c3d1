//! Finds hosts whose clocks provably differ.
//!
//! Ranks begin and end an epoch, and leave a barrier, together. When two hosts see those moments apart by one
//! consistent amount, that amount is the difference between their clocks.

use std::collections::BTreeMap;

use dft_model::{Map, Problem, Recording, Severity, Text};

use crate::training::{EpochWindows, Marks, Roles};
use crate::units;

pub(super) const PROBLEM: &str = "clock_offset";
/// Smaller differences are as likely to be real delays.
const LEAST_OFFSET_NS: i64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Moment {
    EpochStart(u32),
    EpochEnd(u32),
    /// Which barrier, of how many.
    BarrierEnd(usize, usize),
}

/// Returns each thread's clock offset, and adds a problem for each host that has one.
pub(super) fn align(recording: &mut Recording, epochs: &EpochWindows, marks: &Marks, roles: &Roles) -> Vec<i64> {
    let mut hosts: BTreeMap<&Text, Map<Moment, i64>> = BTreeMap::new();
    for (index, process) in recording.processes.iter().enumerate() {
        let Some(host) = &process.host else { continue };
        let windows = epochs.own(index).iter();
        let edges = windows.flat_map(|window| {
            [(Moment::EpochStart(window.slot), window.start), (Moment::EpochEnd(window.slot), window.end)]
        });
        let barriers: Vec<i64> =
            marks.of(index).iter().filter(|mark| roles.is_barrier(mark.kind)).map(|mark| mark.end).collect();
        let exits = barriers.iter().enumerate().map(|(nth, &end)| (Moment::BarrierEnd(nth, barriers.len()), end));
        for (moment, time) in edges.chain(exits) {
            hosts.entry(host).or_default().entry(moment).or_insert(time);
        }
    }
    let reference = hosts.values().rev().max_by_key(|moments| moments.len());
    let offset = |moments: &Map<Moment, i64>| {
        let differences = moments.iter().filter_map(|(moment, time)| Some(time - reference?.get(moment)?));
        consistent(differences.collect()).unwrap_or(0)
    };
    let offsets: BTreeMap<Text, i64> = hosts.iter().map(|(&host, moments)| (host.clone(), offset(moments))).collect();

    // The clock that most hosts share is the job's, even if the reference is the odd one out.
    let mut sorted: Vec<i64> = offsets.values().copied().collect();
    sorted.sort_unstable();
    let usual = if sorted.len() > 2 { sorted[sorted.len() / 2] } else { 0 };
    let offset =
        |host: &Text| offsets.get(host).map(|offset| offset - usual).filter(|offset| offset.abs() >= LEAST_OFFSET_NS);
    for (host, offset) in offsets.keys().filter_map(|host| Some((host, offset(host)?))) {
        let (amount, direction) = (units::duration(offset.abs()), if offset > 0 { "ahead" } else { "behind" });
        let detail = format!(
            "the clock of host {host} is {amount} {direction}; job-wide figures use aligned clocks, and events keep the raw times"
        );
        recording.problems.push(Problem { source: None, kind: PROBLEM, severity: Severity::Note, count: 1, detail });
    }
    let host = |thread: &dft_model::Thread| recording.processes[thread.process as usize].host.as_ref();
    recording.threads.iter().map(|thread| host(thread).and_then(offset).unwrap_or(0)).collect()
}

/// The median, if at least three quarters of the differences lie within a tenth of it.
fn consistent(mut differences: Vec<i64>) -> Option<i64> {
    differences.sort_unstable();
    let median = *differences.get(differences.len() / 2)?;
    let near =
        differences.iter().filter(|difference| difference.abs_diff(median) <= median.unsigned_abs() / 10).count();
    (near >= 2 && 4 * near >= 3 * differences.len()).then_some(median)
}
