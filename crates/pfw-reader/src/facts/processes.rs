//! Groups threads into processes: a host and a pid, until that pid ends and starts anew.

use std::path::Path;

use dft_model::{Interner, Map, NO_FILE, Process, Recording, Thread};

use super::units::scale;
use super::writers::{Writer, Writers};
use crate::decode::{Notes, Stage};

/// The global thread of a writer that belongs to no process, as it has only metadata.
pub(super) const NO_THREAD: u32 = u32::MAX;

type Identity = (u32, Option<i64>);

/// One use of a pid.
#[derive(Default)]
struct Life {
    /// Where it takes over from the life before.
    from: i64,
    process: Process,
    index: Option<u32>,
}

/// Fills in the processes and threads, and returns each split's global thread ids.
pub(super) fn identify(
    writers: &Writers,
    same_host: &Map<Identity, u32>,
    notes: &[&Notes],
    names: &[Vec<u32>],
    recording: &mut Recording,
) -> Vec<Vec<u32>> {
    let identity = |writer: &Writer| {
        let step = |&host: &u32| same_host.get(&(host, writer.pid)).copied();
        // A copy points at a more preferred input, so the chain is short; the bound guards against a cycle.
        let host = std::iter::successors(Some(writer.host), step).take(same_host.len() + 1).last();
        (host.unwrap_or(writer.host), writer.pid)
    };
    let mut stages: Map<Identity, Vec<_>> = Map::default();
    for writer in writers.iter().filter(|writer| writer.timed) {
        stages.entry(identity(writer)).or_default();
    }
    for ((notes, writers), names) in notes.iter().zip(&writers.of_split).zip(names) {
        for event in &notes.life {
            let writer = &writers[event.thread as usize];
            let moment = Moment { time: scale(event.ts, writer.unit), tid: writer.tid, stage: &event.stage, names };
            stages.entry(identity(writer)).or_default().push(moment);
        }
    }
    let mut lives: Map<Identity, Vec<Life>> =
        stages.into_iter().map(|(key, moments)| (key, lives_of(moments, recording))).collect();

    let all: Vec<&Writer> = writers.iter().collect();
    let identities: Vec<Identity> = all.iter().map(|writer| identity(writer)).collect();
    let mut threads = Interner::default();
    let mut ids = Vec::with_capacity(all.len());
    for ((writer, identity), time) in all.iter().zip(&identities).zip(times_within_life(&all, &identities)) {
        let Some(lives) = lives.get_mut(identity) else {
            ids.push(NO_THREAD);
            continue;
        };
        let at = lives.partition_point(|life| life.from <= time).saturating_sub(1);
        let life = &mut lives[at];
        let index = *life.index.get_or_insert_with(|| {
            let host = writers.host_name(identity.0).cloned();
            recording.processes.push(Process { source: writer.input, host, pid: writer.pid, ..life.process.clone() });
            recording.processes.len() as u32 - 1
        });
        let process = &mut recording.processes[index as usize];
        if writers.preference[writer.input as usize] < writers.preference[process.source as usize] {
            process.source = writer.input;
        }
        if process.rank.is_none() {
            process.rank =
                rank_in_name(&recording.sources[writer.input as usize].path).map(|rank| (rank, "file name".into()));
        }
        ids.push(threads.intern(&Thread { process: index, tid: writer.tid }));
    }
    recording.threads = threads.to_vec();
    let mut ids = ids.into_iter();
    writers.of_split.iter().map(|split| ids.by_ref().take(split.len()).collect()).collect()
}

struct Moment<'a> {
    time: i64,
    tid: Option<i64>,
    stage: &'a Stage,
    names: &'a [u32],
}

fn lives_of(mut moments: Vec<Moment>, recording: &Recording) -> Vec<Life> {
    let key = |moment: &Moment| {
        let order = match moment.stage {
            Stage::Start { .. } => 0,
            Stage::Exec => 1,
            Stage::End { .. } => 2,
        };
        (moment.time, order, moment.tid)
    };
    moments.sort_by_key(key);
    moments.dedup_by_key(|moment| key(moment));
    let mut lives = vec![Life { from: i64::MIN, ..Life::default() }];
    // Forked workers can share their parent's pid, so several starts may be open at once.
    let mut open: Vec<Option<i64>> = Vec::new();
    let (mut ended, mut executing) = (false, false);
    for moment in moments {
        if matches!(moment.stage, Stage::Start { .. }) && ended && open.is_empty() && !executing {
            lives.push(Life { from: moment.time, ..Life::default() });
        }
        let last = lives.len() - 1;
        let process = &mut lives[last].process;
        match *moment.stage {
            Stage::Start { ppid, command } => {
                let command = command.map(|name| moment.names[name as usize]).filter(|&name| name != NO_FILE);
                let command =
                    command.map(|name| recording.files.get(name).trim_end_matches(';').replace(';', " ").into());
                if open.is_empty() || open[0] == moment.tid {
                    process.ppid = process.ppid.or(ppid);
                    process.command = command.or(process.command.take());
                }
                if !open.contains(&moment.tid) {
                    open.push(moment.tid);
                }
                (process.complete, executing) = (Some(false), false);
            }
            Stage::Exec => executing = true,
            Stage::End { .. } => {
                // Another thread than the one that started may write the end.
                let closed = open.iter().position(|&tid| tid == moment.tid).unwrap_or(0);
                if closed == 0 {
                    open.clear();
                    (process.complete, ended) = (Some(true), true);
                } else {
                    open.remove(closed);
                }
            }
        }
    }
    lives
}

/// A time inside each writer's process. Metadata precedes a process's events, and aggregates follow them.
fn times_within_life(writers: &[&Writer], identities: &[Identity]) -> Vec<i64> {
    let mut times: Vec<Option<i64>> = writers.iter().map(|writer| writer.starts.map(|(_, last)| last)).collect();
    let mut fill = |order: &mut dyn Iterator<Item = usize>, timed: bool| {
        let mut seen = Map::default();
        for at in order {
            let key = (writers[at].input, identities[at]);
            match times[at] {
                Some(time) => drop(seen.insert(key, time)),
                None if writers[at].timed == timed => times[at] = seen.get(&key).copied(),
                None => {}
            }
        }
    };
    fill(&mut (0..writers.len()), true);
    fill(&mut (0..writers.len()).rev(), false);
    times.into_iter().map(|time| time.unwrap_or(i64::MAX)).collect()
}

/// The 3 of a name such as `trace-3-of-8.pfw`.
fn rank_in_name(path: &Path) -> Option<i64> {
    let name = path.file_name()?.to_string_lossy();
    let (before, after) = name.rsplit_once("-of-")?;
    let rank = before.rsplit(['-', '_', '.']).next()?.parse().ok()?;
    let ranks: i64 = after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    (rank < ranks).then_some(rank)
}
