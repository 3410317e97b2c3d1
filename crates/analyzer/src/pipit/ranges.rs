//! The ranges that a program marks, and the work that they put on GPUs.

use std::collections::BTreeMap;

use dft_model::{Error, EventChunk, Kind, Map, Result, Set, Text};

use super::select::{Coverage, keep_events};
use super::{Lanes, answer, column};
use crate::calls::{Call, GpuTime, Stacks, gpu_role, gpu_time};
use crate::{Answer, Job};

/// A process, and one of its threads' ids or of its launches' ids.
type Owned = (usize, Option<i64>);

/// A reader can split one thread into a lane for each library; they share this.
fn system_thread(job: &Job, thread: u32) -> Owned {
    (job.process_of(thread), job.threads[thread as usize].tid)
}

fn on_gpu(job: &Job) -> Vec<bool> {
    let streams: Set<u32> = job.gpu_streams.iter().map(|stream| stream.thread).collect();
    job.per_thread(|thread| streams.contains(&thread))
}

/// What a launch and its work share.
fn launch_id(job: &Job, chunk: &EventChunk, row: usize) -> Option<Owned> {
    Some((job.process_of(chunk.thread.at(row)), Some(chunk.id.get(row)?)))
}

fn rows(job: &Job) -> impl Iterator<Item = (&EventChunk, usize)> {
    job.events.iter().flat_map(|chunk| (0..chunk.len()).map(move |row| (chunk, row)))
}

/// For each thread, when it launched work, with the GPU time of all its launches up to that one.
fn launches(job: &Job, on_gpu: &[bool]) -> Map<Owned, Vec<(i64, i64)>> {
    let is_work: Vec<bool> = job.kinds.iter().map(|kind| gpu_role(kind).is_some()).collect();
    let (mut work, mut launches) = (Map::<Owned, i64>::default(), Map::<Owned, Vec<_>>::default());
    let side = |gpu: bool| rows(job).filter(move |&(chunk, row)| on_gpu[chunk.thread.at(row) as usize] == gpu);
    for (chunk, row) in side(true).filter(|&(chunk, row)| is_work[chunk.kind.at(row) as usize]) {
        launch_id(job, chunk, row).into_iter().for_each(|id| *work.entry(id).or_default() += chunk.dur.at(row));
    }
    for (chunk, row) in side(false).take(if work.is_empty() { 0 } else { usize::MAX }) {
        if let Some(dur) = launch_id(job, chunk, row).and_then(|id| work.remove(&id)) {
            launches.entry(system_thread(job, chunk.thread.at(row))).or_default().push((chunk.start.at(row), dur));
        }
    }
    for launches in launches.values_mut() {
        launches.sort_unstable();
        (1..launches.len()).for_each(|index| launches[index].1 += launches[index - 1].1);
    }
    launches
}

/// Each range's time plus that of the GPU work that it launched, by name; names that are not `kept` are `Other`.
///
/// Ranges are those of NVTX and PyTorch or, in a trace without any, all regions. `depth` selects those that lie
/// within so many others, and -1 those that hold none.
pub fn time_breakdown(job: &Job, kept: Option<&[String]>, depth: Option<i64>) -> Result<Answer> {
    if depth.is_some_and(|depth| depth < -1) {
        return Err(Error::Usage("the depth must be 0 or more, or -1 for the innermost ranges".into()));
    }
    let is_marked = |kind: &Kind| matches!(&*kind.cat, "nvtx" | "user_annotation");
    let has_marks = job.kinds.iter().any(is_marked);
    let is_range = |kind: &Kind| if has_marks { is_marked(kind) } else { kind.io.is_none() && !kind.is_lifecycle() };
    let (is_range, on_gpu) = (job.kinds.iter().map(is_range).collect::<Vec<_>>(), on_gpu(job));
    let launches = launches(job, &on_gpu);
    let of_thread = |thread: u32, calls: &[Call]| {
        let launches = launches.get(&system_thread(job, thread)).map_or(&[][..], Vec::as_slice);
        let before =
            |time: i64| launches[..launches.partition_point(|launch| launch.0 < time)].last().map_or(0, |l| l.1);
        let mut times = Map::<u32, i64>::default();
        for call in ranges_at(if on_gpu[thread as usize] { &[] } else { calls }, &is_range, depth) {
            *times.entry(call.kind).or_default() += call.dur + before(call.end()) - before(call.start);
        }
        times
    };
    let kept: Option<Set<&str>> = kept.map(|names| names.iter().map(String::as_str).collect());
    let mut names = BTreeMap::<Text, i64>::new();
    for (kind, time) in Stacks::new(job).map(of_thread).into_iter().flatten() {
        let name =
            Some(&job.kinds[kind as usize].name).filter(|name| kept.as_ref().is_none_or(|k| k.contains(&***name)));
        *names.entry(name.cloned().unwrap_or_else(|| "Other".into())).or_default() += time;
    }
    Ok(answer([column("Name", names.keys().cloned()), column("time.inc", names.values().copied())]))
}

fn ranges_at<'a>(calls: &'a [Call], is_range: &[bool], depth: Option<i64>) -> Vec<&'a Call> {
    let is_range = |call: &Call| is_range[call.kind as usize];
    let (mut depths, mut holds_range) = (vec![0; calls.len()], vec![false; calls.len()]);
    let children = || calls.iter().enumerate().filter_map(|(index, call)| Some((index, call.parent()?)));
    children().for_each(|(index, parent)| depths[index] = depths[parent] + i64::from(is_range(&calls[parent])));
    children().rev().for_each(|(index, parent)| holds_range[parent] |= holds_range[index] || is_range(&calls[index]));
    let is_chosen = |index: usize| depth.is_none_or(|depth| depth == depths[index] || depth < 0 && !holds_range[index]);
    calls.iter().enumerate().filter(|&(index, call)| is_range(call) && is_chosen(index)).map(|(_, call)| call).collect()
}

/// The events of this name, what their threads did within them, and the GPU work that those launched.
pub fn filter_by_label(job: &Job, label: &str) -> Result<Job> {
    let (named, on_gpu) = (job.kinds.iter().map(|kind| &*kind.name == label).collect::<Vec<_>>(), on_gpu(job));
    if !named.contains(&true) {
        return Err(Error::Missing(format!("the trace has no range named {label}")));
    }
    let (threads, lane_of) = job.group_threads(|thread| (system_thread(job, thread), on_gpu[thread as usize]));
    let lane = |chunk: &EventChunk, row: usize| lane_of[chunk.thread.at(row) as usize];
    let ranges =
        Coverage::of(job, threads.len(), |chunk, row| named[chunk.kind.at(row) as usize].then(|| lane(chunk, row)));
    let is_within =
        |chunk: &EventChunk, row: usize| ranges.holds(lane(chunk, row), (chunk.start.at(row), chunk.end(row)));
    let launching = rows(job).filter(|&(chunk, row)| !on_gpu[chunk.thread.at(row) as usize] && is_within(chunk, row));
    let launching = launching.take(if job.gpu_streams.is_empty() { 0 } else { usize::MAX });
    let launched: Set<Owned> = launching.filter_map(|(chunk, row)| launch_id(job, chunk, row)).collect();
    let is_launched = |chunk: &EventChunk, row: usize| {
        on_gpu[chunk.thread.at(row) as usize] && launch_id(job, chunk, row).is_some_and(|id| launched.contains(&id))
    };
    keep_events(job, |_, chunk| (0..chunk.len()).map(|row| is_within(chunk, row) || is_launched(chunk, row)).collect())
}

/// A row for each process, with the mean of its GPUs, and a last one with the mean of those rows.
pub fn comm_comp_breakdown(job: &Job) -> Result<Answer> {
    const PARTS: [&str; 4] = ["Compute Only", "Overlap", "Communication Only", "Other"];
    fn mean(rows: impl ExactSizeIterator<Item = [f64; 4]>) -> [f64; 4] {
        let count = rows.len() as f64;
        rows.fold([0.0; 4], |sums, row| std::array::from_fn(|part| sums[part] + row[part])).map(|sum| sum / count)
    }
    let parts =
        |gpu: &GpuTime| [gpu.compute_ns, gpu.overlap_ns, gpu.comm_ns, gpu.copy_ns + gpu.idle_ns].map(|ns| ns as f64);
    let (lanes, gpus) = (Lanes::of(job), gpu_time(job)?);
    let row = |own: &[GpuTime]| (lanes.of_process(own[0].process as usize), mean(own.iter().map(parts)));
    let mut rows: Vec<_> = gpus.chunk_by(|a, b| a.process == b.process).map(row).collect();
    rows.sort_by_key(|row| row.0);
    rows.push((None, mean(rows.iter().map(|row| row.1))));
    let labels =
        column("Process", rows.iter().map(|row| row.0.map_or("Average".into(), |process| process.to_string())));
    let times = PARTS.iter().enumerate().map(|(part, name)| column(name, rows.iter().map(|row| row.1[part])));
    Ok(answer([labels].into_iter().chain(times)))
}
