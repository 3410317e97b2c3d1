//! Orders processes, and finds their parents and ranks.

use dft_model::{Map, Process, Recording, Text};
use rayon::prelude::*;

use super::ancestors;
use crate::intervals::Interval;
use crate::training::EpochWindows;

/// The values of `rank_source` for ranks that no input states: of an epoch's owner, a root, and a descendant.
pub(super) const INFERRED: [&str; 3] = ["epoch owner", "root process", "ancestor"];

/// For each process, from the first to the last moment that the input states or its events have.
pub(crate) fn lifetimes(recording: &Recording) -> Vec<Option<Interval>> {
    let stated = |process: &Process| process.start_ns.map(|start| (start, process.end_ns.unwrap_or(start)));
    let mut lives: Vec<_> = recording.processes.iter().map(stated).collect();
    for (thread, (start, end)) in extents(recording) {
        let life = &mut lives[recording.process_of(thread)];
        *life = Some(life.map_or((start, end), |life| (life.0.min(start), life.1.max(end))));
    }
    lives
}

/// Of each thread in each chunk.
fn extents(recording: &Recording) -> Vec<(u32, Interval)> {
    let extents = recording.events.par_iter().flat_map_iter(|chunk| {
        dft_memory::scattered();
        let mut extents: Map<u32, (i64, i64)> = Map::default();
        for (thread, rows) in chunk.thread.runs() {
            let extent = extents.entry(thread).or_insert((i64::MAX, i64::MIN));
            *extent = rows.fold(*extent, |(start, end), row| (start.min(chunk.start.at(row)), end.max(chunk.end(row))));
        }
        extents
    });
    extents.collect()
}

/// Widens each process to cover its records, and sorts the processes. Returns which have times of their own;
/// the others have only counter samples or aggregates, whose times say little about the job.
pub(super) fn measure_and_sort(recording: &mut Recording) -> Vec<bool> {
    fn widen(process: &mut Process, start: i64, end: i64) {
        process.start_ns = Some(process.start_ns.map_or(start, |known| known.min(start)));
        process.end_ns = process.end_ns.max(Some(end));
    }
    let extents = extents(recording);
    let Recording { processes, threads, aggregates, samples, .. } = recording;
    for (thread, (start, end)) in extents {
        widen(&mut processes[threads[thread as usize].process as usize], start, end);
    }
    let timed: Vec<bool> = processes.iter().map(|process| process.start_ns.is_some()).collect();
    let moments =
        aggregates.iter().map(|a| (a.thread, a.start_ns)).chain(samples.iter().map(|s| (s.thread, s.time_ns)));
    for (thread, time) in moments {
        let index = threads[thread as usize].process as usize;
        if !timed[index] {
            widen(&mut processes[index], time, time);
        }
    }

    let mut order: Vec<usize> = (0..processes.len()).collect();
    order.sort_by_key(|&index| {
        let process = &processes[index];
        let rank_without_pid = process.rank.as_ref().filter(|_| process.pid.is_none()).map(|&(rank, _)| rank);
        (process.shared, rank_without_pid, &process.host, process.pid, process.start_ns, process.end_ns)
    });
    let mut new_index = vec![0; order.len()];
    order.iter().enumerate().for_each(|(new, &old)| new_index[old] = new as u32);
    threads.iter_mut().for_each(|thread| thread.process = new_index[thread.process as usize]);
    *processes = order.iter().map(|&old| std::mem::take(&mut processes[old])).collect();
    order.iter().map(|&old| timed[old]).collect()
}

pub(super) fn parents(recording: &Recording, selected: &[bool]) -> Vec<Option<u32>> {
    type Owners<'a> = Map<(&'a Option<Text>, i64), Vec<u32>>;
    let (mut by_pid, mut by_tid) = (Owners::default(), Owners::default());
    for (index, process) in recording.processes.iter().enumerate().filter(|&(index, _)| selected[index]) {
        if let Some(pid) = process.pid {
            by_pid.entry((&process.host, pid)).or_default().push(index as u32);
        }
    }
    // A program can pass its rank as the pid. Its main thread's id is then the pid that its children name.
    for thread in recording.threads.iter().filter(|thread| selected[thread.process as usize]) {
        if let Some(tid) = thread.tid {
            by_tid.entry((&recording.processes[thread.process as usize].host, tid)).or_default().push(thread.process);
        }
    }
    let mut parents = vec![None; recording.processes.len()];
    for (index, process) in recording.processes.iter().enumerate() {
        let Some(key) = process.ppid.filter(|&ppid| ppid > 0).map(|ppid| (&process.host, ppid)) else { continue };
        let Some(candidates) = by_pid.get(&key).or_else(|| by_tid.get(&key)) else { continue };
        // A pid can be used again: the parent is the last to start before the child.
        let start = |other: u32| recording.processes[other as usize].start_ns;
        let parent = candidates
            .iter()
            .copied()
            .filter(|&other| start(other) <= process.start_ns)
            .max_by_key(|&other| start(other));
        let is_descendant =
            |other: usize| other == index || ancestors(&parents, other).any(|ancestor| ancestor == index);
        parents[index] = parent.or(candidates.first().copied()).filter(|&other| !is_descendant(other as usize));
    }
    parents
}

pub(super) fn assign_ranks(
    recording: &mut Recording,
    selected: &[bool],
    parents: &[Option<u32>],
    epochs: &EpochWindows,
) {
    let processes = &mut recording.processes;
    let members: Vec<usize> =
        (0..processes.len()).filter(|&index| selected[index] && !processes[index].shared).collect();
    if members.iter().all(|&index| processes[index].rank.is_none()) {
        let owners: Vec<usize> = epochs.owners().collect();
        let (leaders, source) = match owners.is_empty() {
            false => (owners, INFERRED[0]),
            true => (members.iter().copied().filter(|&index| parents[index].is_none()).collect(), INFERRED[1]),
        };
        let source = Text::from(source);
        leaders.into_iter().zip(0..).for_each(|(index, rank)| processes[index].rank = Some((rank, source.clone())));
    }
    let source = Text::from(INFERRED[2]);
    for index in members {
        if processes[index].rank.is_none() {
            let rank = ancestors(parents, index).find_map(|ancestor| processes[ancestor].rank.as_ref());
            processes[index].rank = rank.map(|&(rank, _)| (rank, source.clone()));
        }
    }
}
