//! Turns the notes on MPI calls into messages and collectives, and those on regions into places.

use std::collections::BTreeMap;

use dft_model::{COLLECTIVES, Channel, Collective, Endpoint, Inbox, Map, Place, Recording, Severity, Text};
use rayon::prelude::*;

use super::units::scale;
use super::{Problems, RunFacts};
use crate::decode::Part;
use crate::scan::Decoded;

/// Needs the processes' ranks and runs.
pub(super) fn gather_mpi(
    decoded: &mut [Decoded],
    facts: &RunFacts,
    recording: &mut Recording,
    problems: &mut Problems,
) {
    let ops: Vec<&str> = recording.kinds.iter().map(|kind| collective_op(&kind.name)).collect();
    let mut inboxes: BTreeMap<(Option<&Text>, u32), Inbox> = BTreeMap::new();
    for (Decoded { notes, .. }, facts) in decoded.iter_mut().zip(&facts.splits) {
        let is_repeated = |row: u64| {
            facts
                .repeated
                .get(facts.repeated.partition_point(|run| run.end <= row))
                .is_some_and(|run| run.contains(&row))
        };
        for note in std::mem::take(&mut notes.mpi).into_iter().filter(|note| !is_repeated(note.row)) {
            let (thread, unit) = (facts.threads[note.thread as usize], facts.units[note.thread as usize]);
            let process = &recording.processes[recording.threads[thread as usize].process as usize];
            let rank =
                process.rank.as_ref().and_then(|(rank, _)| u32::try_from(*rank).ok()).unwrap_or(Channel::UNKNOWN);
            let (start_ns, comm) = (scale(note.start, unit), note.comm);
            let end_ns = start_ns.saturating_add(scale(note.dur, unit));
            let mut deliver = |channel: Channel, posted_ns, time_ns, bytes, is_send| {
                let inbox = inboxes.entry((process.run.as_ref(), channel.receiver)).or_default();
                let endpoints = if is_send { &mut inbox.sends } else { &mut inbox.receives };
                endpoints.push(Endpoint { channel, posted_ns, posted_index: 0, thread, time_ns, bytes });
            };
            match note.part {
                Part::Send { to, tag, bytes } => {
                    deliver(Channel { receiver: to, sender: rank, comm, tag }, start_ns, start_ns, bytes, true);
                }
                Part::Receive { from, tag, bytes, posted_ns_ago } => {
                    let posted_ns = start_ns.saturating_sub(posted_ns_ago);
                    deliver(Channel { receiver: rank, sender: from, comm, tag }, posted_ns, end_ns, bytes, false);
                }
                Part::Collective { root, sent: bytes_sent, received: bytes_received } => {
                    let op = ops[facts.kinds[note.kind as usize] as usize];
                    let collective =
                        Collective { thread, op, comm, root, bytes_sent, bytes_received, start_ns, end_ns };
                    recording.collectives.push(collective);
                }
            }
        }
    }
    recording.collectives.sort_by_key(|collective| (collective.thread, collective.start_ns));
    let receives: usize = inboxes.values().map(|inbox| inbox.receives.len()).sum();
    recording.messages = inboxes.into_par_iter().flat_map_iter(|(_, inbox)| inbox.into_messages()).collect();
    for (kind, count, detail) in Inbox::leftovers(&recording.messages, receives) {
        problems.add(0, kind, Severity::Warning, count, || detail.into());
    }
}

/// `allreduce` for `MPI_Allreduce` and for `MPI_Iallreduce`.
fn collective_op(name: &str) -> &'static str {
    let name = name.trim_start_matches("MPI_").trim_start_matches('I');
    COLLECTIVES.into_iter().find(|op| op.eq_ignore_ascii_case(name)).unwrap_or("other")
}

pub(super) fn gather_places(decoded: &mut [Decoded], facts: &RunFacts) -> Vec<Place> {
    let mut times: Map<(u32, Text), i64> = Map::default();
    for (Decoded { notes, .. }, facts) in decoded.iter_mut().zip(&facts.splits) {
        for ((kind, _), (source, time)) in notes.places.drain() {
            let total = times.entry((facts.kinds[kind as usize], source)).or_default();
            *total = total.saturating_add(time);
        }
    }
    times.into_iter().map(|((kind, source), weight)| Place { kind, source, weight }).collect()
}
