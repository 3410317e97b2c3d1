//! Finds the repeating phase of a trace that has no marks, and measures each repeat.

mod loops;

use std::cmp::Reverse;

use dft_model::{Error, Op, Result, table};
use loops::{Call, Loop};
use rayon::prelude::*;

use crate::Answer;
use crate::intervals::Interval;
use crate::io::{job_ops, job_totals};
use crate::job::Job;
use crate::units::{counted, duration};

/// How many of the longest-lived threads are searched. A job's ranks are alike, so a few will do.
const SEARCHED_THREADS: usize = 4;

table! {
    /// One repeat of the job's outermost loop, found without marks. `iterations('NAME')` takes the loop that makes
    /// the call NAME once a repeat. I/O is that of all processes, by when it starts.
    pub struct Iteration in "iterations" {
        /// Its number, from 0.
        iteration: i64,
        /// When it begins, on the job's clock.
        start_ns: i64,
        /// Its length.
        wall_ns: i64,
        /// Job bytes read.
        bytes_read: Option<i64>,
        /// Job bytes written.
        bytes_written: Option<i64>,
        /// I/O calls of every kind.
        io_calls: i64,
        /// Their summed time.
        io_ns: i64,
        /// Whether its length is far from the median, given how much the others vary.
        outlier: bool,
    }
}

/// A loop, and the thread that runs it.
pub struct Repetition {
    pub thread: u32,
    /// Each repeat's time, on the job's clock.
    pub windows: Vec<Interval>,
    /// A kind of call that marks each repeat, unless only pauses do.
    anchor: Option<u32>,
    /// The kind and the count of a finer loop within it.
    inner: Option<(u32, usize)>,
}

/// The outermost loop, or the one in which the call named `marker` recurs. `process` limits the search.
pub fn find(job: &Job, marker: Option<&str>, process: Option<usize>) -> Result<Option<Repetition>> {
    let is_marker: Option<Vec<bool>> = marker.map(|name| job.kinds.iter().map(|kind| *kind.name == *name).collect());
    if let (Some(name), Some(false)) = (marker, is_marker.as_ref().map(|flags| flags.contains(&true))) {
        return Err(Error::Missing(format!("no call or region is named '{name}'")));
    }
    let threads = longest_threads(job, is_marker.as_deref(), process);
    let found: Vec<(u32, Loop)> = threads
        .into_par_iter()
        .flat_map_iter(|thread| {
            let (process, offset) = (job.process(thread), job.clock_offsets[thread as usize]);
            let life = process.start_ns.zip(process.end_ns).map(|(start, end)| (start - offset, end - offset));
            let calls = calls_of(job, thread);
            let loops = match &is_marker {
                Some(is_marker) => loops::marked(&calls, is_marker).into_iter().collect(),
                None => loops::search(&calls, life),
            };
            loops.into_iter().map(move |found| (thread, found))
        })
        .collect();
    let Some((thread, outer)) = loops::outermost(&found, 0) else { return Ok(None) };
    let own = found.chunk_by(|a, b| a.0 == b.0).find(|loops| loops[0].0 == *thread).unwrap_or_default();
    let inner = loops::outermost(own, 2 * outer.windows.len());
    let inner = inner.and_then(|(_, inner)| Some((inner.anchor?, inner.windows.len())));
    Ok(Some(Repetition { thread: *thread, windows: outer.windows.clone(), anchor: outer.anchor, inner }))
}

/// The thread in whose sequence an event counts. A child's start is its parent's deed, as when a shell runs a loop.
fn performer(job: &Job) -> impl Fn(u32, u32) -> Option<u32> + Sync {
    let mut first_threads = vec![None; job.processes.len()];
    for (index, thread) in job.threads.iter().enumerate() {
        let first = &mut first_threads[thread.process as usize];
        if first.is_none() || thread.tid == job.processes[thread.process as usize].pid {
            *first = Some(index as u32);
        }
    }
    let is_lifecycle: Vec<bool> = job.kinds.iter().map(|kind| kind.is_lifecycle()).collect();
    move |thread, kind| match is_lifecycle[kind as usize] {
        false => Some(thread),
        true if *job.kinds[kind as usize].name == *"start" => {
            first_threads[job.parents[job.process_of(thread)]? as usize]
        }
        true => None,
    }
}

fn longest_threads(job: &Job, is_marker: Option<&[bool]>, process: Option<usize>) -> Vec<u32> {
    let (performer, mut extents) = (performer(job), vec![(i64::MAX, i64::MIN); job.threads.len()]);
    for chunk in &job.events {
        for (row, kind) in chunk.kind.iter().enumerate() {
            if let Some(thread) =
                performer(chunk.thread.at(row), kind).filter(|_| is_marker.is_none_or(|it| it[kind as usize]))
            {
                let (first, last) = &mut extents[thread as usize];
                (*first, *last) = (chunk.start.at(row).min(*first), chunk.start.at(row).max(*last));
            }
        }
    }
    let is_wanted = |&thread: &u32| {
        let (first, last) = extents[thread as usize];
        first < last && process.is_none_or(|process| job.process_of(thread) == process)
    };
    let mut threads: Vec<u32> = (0..job.threads.len() as u32).filter(is_wanted).collect();
    threads.sort_by_key(|&thread| Reverse(extents[thread as usize].1.abs_diff(extents[thread as usize].0)));
    threads.truncate(SEARCHED_THREADS);
    threads.sort_unstable();
    threads
}

/// In order of their start, the enclosing first.
fn calls_of(job: &Job, thread: u32) -> Vec<Call> {
    let (performer, ops) = (performer(job), job_ops(job));
    let mut calls = Vec::new();
    for chunk in &job.events {
        for (row, kind) in
            chunk.kind.iter().enumerate().filter(|&(row, kind)| performer(chunk.thread.at(row), kind) == Some(thread))
        {
            let (start, end) = job.aligned(chunk, row);
            calls.push(Call {
                start,
                end,
                kind,
                opened: chunk.file.get(row).filter(|_| ops[kind as usize] == Some(Op::Open)),
            });
        }
    }
    calls.sort_by_key(|call| (call.start, Reverse(call.end)));
    calls
}

pub fn iterations(job: &Job, marker: Option<&str>) -> Result<Answer> {
    let Some(repetition) = find(job, marker, None)? else {
        return Ok(
            Answer::of::<Iteration>(&[]).with_notes(["no repetition: no sequence of calls recurs regularly".into()])
        );
    };
    let (rows, typical) = measure(job, &repetition.windows);
    let name = |kind: u32| &job.kinds[kind as usize].name;
    let marked_by = repetition.anchor.map_or("a pause".into(), |kind| name(kind).to_string());
    let (count, process) = (counted(rows.len() as i64, "iteration"), job.process_of(repetition.thread));
    let mut notes =
        vec![format!("{count} of typically {}, each with {marked_by}, in process {process}", duration(typical))];
    let mut outliers: Vec<&Iteration> = rows.iter().filter(|row| row.outlier).collect();
    outliers.sort_by_key(|row| Reverse(row.wall_ns.abs_diff(typical)));
    let listed: Vec<_> =
        outliers.iter().take(5).map(|row| format!("{} ({})", row.iteration, duration(row.wall_ns))).collect();
    if !listed.is_empty() {
        notes.push(format!(
            "{}, the furthest out first: {}",
            counted(outliers.len() as i64, "outlier"),
            listed.join(", ")
        ));
    }
    notes.extend(repetition.inner.map(|(kind, count)| {
        format!("a finer loop has {}; --each {} shows it", counted(count as i64, "repeat"), name(kind))
    }));
    Ok(Answer::of(&rows).with_notes(notes))
}

/// The rows, and their median length.
fn measure(job: &Job, windows: &[Interval]) -> (Vec<Iteration>, i64) {
    let lengths = || windows.iter().map(|(start, end)| end - start);
    let typical = loops::median(lengths());
    // For normal scatter, 7 median deviations are nearly 5 standard ones.
    let tolerance = (7 * loops::median(lengths().map(|length| (length - typical).abs()))).max(typical / 5);
    let totals = job_totals(job);
    let row = |(number, &(start, end)): (usize, &Interval)| Iteration {
        iteration: number as i64,
        start_ns: start,
        wall_ns: end - start,
        bytes_read: totals.read.bytes.get().map(|_| 0),
        bytes_written: totals.write.bytes.get().map(|_| 0),
        io_calls: 0,
        io_ns: 0,
        outlier: windows.len() > 2 && (end - start - typical).abs() > tolerance,
    };
    let (mut rows, ops): (Vec<_>, _) = (windows.iter().enumerate().map(row).collect(), job_ops(job));
    for chunk in &job.events {
        for (index, op) in chunk.kind.iter().enumerate().filter_map(|(index, kind)| Some((index, ops[kind as usize]?)))
        {
            let (start, _) = job.aligned(chunk, index);
            let after = windows.partition_point(|window| window.0 <= start);
            let Some(row) = after.checked_sub(1).filter(|&at| start <= windows[at].1).map(|at| &mut rows[at]) else {
                continue;
            };
            (row.io_calls, row.io_ns) = (row.io_calls + 1, row.io_ns.saturating_add(chunk.dur.at(index)));
            let bytes = match op {
                Op::Read => row.bytes_read.as_mut(),
                Op::Write => row.bytes_written.as_mut(),
                _ => None,
            };
            bytes.into_iter().for_each(|sum| *sum = sum.saturating_add(chunk.bytes.at(index).unwrap_or(0)));
        }
    }
    (rows, typical)
}
