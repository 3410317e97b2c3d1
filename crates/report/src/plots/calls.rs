//! Charts of calls and regions.

use std::cmp::Reverse;

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use dft_analyzer::calls::{self, GpuTime, Lane, ProfileRow, Stacks, Timeline, TreeRow};
use dft_analyzer::{Job, io, pipit, units};
use dft_model::Result;
use dft_model::table::RecordBatch;

use super::{TIME_BINS, job_time, origin, over_job};
use crate::chart::palette::{self, Colour, FLAME, OTHER, SERIES};
use crate::chart::{Axis, Chart, Probe, Readings, Scale, Series, Spot, Unit, bars, columns, shortened};

const MAX_LANES: usize = 96;
const MAX_LANE_CELLS: usize = 20_000;
const MAX_FLAME_DEPTH: i64 = 24;
const MAX_FLAME_NODES: usize = 500;

/// A timeline of a size that can be drawn, and how far apart the processes are that it takes.
pub fn fitted_timeline(job: &Job, stacks: &Stacks, bin_ns: Option<i64>) -> Result<(Timeline, usize)> {
    let all = calls::lanes(job, stacks);
    // An odd stride does not fall in step with the usual numbers of ranks and workers.
    let stride = all.len().div_ceil(MAX_LANES) | 1;
    let lanes: Vec<Lane> = all.into_iter().step_by(stride).collect();
    let bins = io::choose_bins(job, bin_ns, (MAX_LANE_CELLS / lanes.len().max(1)).min(2 * TIME_BINS))?;
    Ok((Timeline::of(job, stacks, lanes, bins)?, stride))
}

/// A lane's label, and its full name.
fn lane_names(job: &Job, lane: &Lane, has_sibling: bool) -> (String, String) {
    let (thread, process) = (lane.threads[0], &job.processes[lane.process]);
    let rank = job.rank(thread).map(|rank| format!("rank {rank}"));
    let (pid, tid) = (process.pid.map(|pid| format!("pid {pid}")), job.threads[thread as usize].tid);
    let stream = job.gpu_streams.iter().find(|stream| stream.thread == thread).filter(|_| lane.threads.len() == 1);
    let kind = if stream.is_some() { "stream" } else { "thread" };
    let tid = tid.filter(|_| lane.threads.len() == 1 && tid != process.pid).map(|tid| format!("{kind} {tid}"));
    let is_worker = job.parents[lane.process].is_some_and(|parent| job.processes[parent as usize].rank.is_some());
    let label = match () {
        _ if has_sibling => tid.clone(),
        _ if is_worker => pid.clone(),
        _ => rank.clone().or(pid.clone()),
    };
    let device = stream.and_then(|stream| stream.device).map(|device| format!("GPU {device}"));
    let host = process.host.as_ref().map(|host| shortened(host, 60));
    let name: Vec<String> = [rank, host, pid, device, tid].into_iter().flatten().collect();
    (shortened(&label.unwrap_or_else(|| format!("process {}", lane.process)), 13), name.join(", "))
}

/// The colour of each activity, and the legend. Regions get the colours that are left, the most time first.
fn activity_colours(timeline: &Timeline) -> (Vec<Colour>, Vec<(String, Colour)>) {
    let mut times = vec![0_i64; timeline.activities.len()];
    for moment in &timeline.moments {
        times[moment.activity as usize] = times[moment.activity as usize].saturating_add(moment.activity_ns);
    }
    let mut shown: Vec<usize> = (0..times.len()).filter(|&activity| times[activity] > 0).collect();
    shown.sort_by_key(|&activity| (Reverse(times[activity]), timeline.activities[activity].name()));
    let own = |activity: usize| palette::of_activity(&timeline.activities[activity]);
    let mut spare = SERIES.into_iter().filter(|&colour| !shown.iter().any(|&activity| own(activity) == Some(colour)));
    let (mut colours, mut legend) = (vec![OTHER; times.len()], Vec::new());
    for &activity in &shown {
        // Time directly within an epoch or a step is time that nothing marks.
        let is_frame = matches!(timeline.activities[activity].name(), "epoch" | "step");
        if let Some(colour) = own(activity).or_else(|| if is_frame { None } else { spare.next() }) {
            colours[activity] = colour;
            legend.push((shortened(timeline.activities[activity].name(), 40), colour));
        }
    }
    legend.extend((legend.len() < shown.len()).then(|| ("other regions".into(), OTHER)));
    (colours, legend)
}

pub fn timeline(job: &Job, timeline: &Timeline) -> Option<Chart> {
    let (bins, lanes, moments) = (timeline.bins, &timeline.lanes, &timeline.moments);
    let (colours, legend) = activity_colours(timeline);
    legend.first()?;
    let has_sibling = |row: usize| row > 0 && lanes[row - 1].process == lanes[row].process;
    let (labels, rows): (Vec<_>, Vec<_>) =
        (0..lanes.len()).map(|row| lane_names(job, &lanes[row], has_sibling(row))).unzip();
    let height = lanes.len() as u32 * (480 / lanes.len() as u32).clamp(6, 22);
    let mut chart = Chart { legend, ..Chart::new(job_time(bins), Axis::rows("", &labels), height) };

    let edge = |bin: usize| (bins.start_of(bin) - origin(job)) as f64;
    let (mut names, mut name_of) = (Vec::new(), vec![None; colours.len()]);
    let mut named = vec![0; moments.len()];
    for (cell, moment) in moments.iter().enumerate().filter(|(_, moment)| moment.busy_ns > 0) {
        let (row, bin, activity) = ((cell / bins.count) as f64, cell % bins.count, moment.activity as usize);
        let opacity = match moment.busy_ns as f64 / bins.width as f64 {
            0.5.. => 1.0,
            0.1.. => 0.7,
            _ => 0.45,
        };
        chart.block((edge(bin), edge(bin + 1)), (row + 0.1, row + 0.9), colours[activity], opacity);
        named[cell] = *name_of[activity].get_or_insert_with(|| {
            names.push(timeline.activities[activity].name());
            names.len() - 1
        });
    }
    // Where every call has a name of its own, the names would outweigh the rest of the page.
    let room = (200_000 / names.len()).clamp(8, 120);
    let times = moments.iter().map(|moment| Some(moment.activity_ns as f64));
    let names = names.into_iter().map(|name| shortened(name, room)).collect();
    let readings = vec![Readings { names, named, ..Readings::new("", Unit::Ns, times) }];
    chart.probe = Some(Probe { start: 0.0, width: bins.width as f64, columns: Vec::new(), rows, readings });
    Some(over_job(job, chart))
}

pub fn flat_profile(rows: &[ProfileRow]) -> Option<Chart> {
    let names: Vec<String> = rows.iter().map(|row| row.name.to_string()).collect();
    let series = [Series::whole("self time", SERIES[1], rows.iter().map(|row| row.self_ns))];
    bars(&names, ("self time, summed over processes", Unit::Ns), true, series)
}

/// Of the rows of Pipit's `time_profile`, whose columns are the bins' edges, the idle time, and then the names.
pub fn time_profile(job: &Job, rows: &RecordBatch) -> Option<Chart> {
    const FIRST_NAME: usize = 3;
    let column = |index: usize| &rows.column(index).as_primitive::<Float64Type>().values()[..];
    let names = rows.schema_ref().fields().iter().enumerate().skip(FIRST_NAME);
    let mut names: Vec<_> = names.map(|(index, field)| (field.name(), column(index))).collect();
    names.sort_by_cached_key(|(_, times)| Reverse(times.iter().sum::<f64>() as i64));
    let (top, rest) = names.split_at(names.len().min(SERIES.len()));
    let named = top.iter().zip(SERIES);
    let named = named.map(|((name, times), colour)| Series::new(name, colour, times.iter().copied().map(Some)));
    let others = (0..rows.num_rows()).map(|bin| Some(rest.iter().map(|(_, times)| times[bin]).sum()));
    let zero = (pipit::Lanes::of(job).origin_ns - origin(job)) as f64;
    let x = Axis::elapsed((zero + column(1).first()?, zero + column(0).last()?));
    let series = named.chain([Series::new("others", OTHER, others)]);
    Some(Chart { height: 260, ..columns(x, Vec::new(), ("self time in a bin", Unit::Ns), true, series)? })
}

/// The outermost calls are at the top.
pub fn flame_graph(tree: &[TreeRow]) -> Option<Chart> {
    let time =
        |row: &TreeRow| row.inclusive_ns.filter(|_| !calls::is_profiler_span(&row.cat)).unwrap_or(0).max(0) as f64;
    // Where each node's next child begins and where it must end; the last is for the outermost calls.
    let mut free = vec![(0.0, f64::MAX); tree.len() + 1];
    let mut placed: Vec<(&TreeRow, f64, f64)> = Vec::new();
    for row in tree {
        let room = &mut free[row.parent.map_or(tree.len(), |parent| parent as usize)];
        let (start, end) = (room.0, room.1.min(room.0 + time(row)));
        room.0 = end;
        free[row.node as usize] = (start, end);
        placed.push((row, start, end));
    }
    let total = free[tree.len()].0;
    placed.retain(|(row, start, end)| row.depth < MAX_FLAME_DEPTH && end - start > total / 1000.0);
    placed.sort_by(|a, b| (b.2 - b.1).total_cmp(&(a.2 - a.1)));
    placed.truncate(MAX_FLAME_NODES);
    let levels = placed.iter().map(|(row, ..)| row.depth).max().filter(|&deepest| deepest > 0)? + 1;

    let x = Axis { title: "time, summed over all threads".into(), range: (0.0, total), scale: Scale::Of(Unit::Ns) };
    let y = Axis { title: String::new(), range: (levels as f64, 0.0), scale: Scale::Labelled(Vec::new()) };
    let mut chart = Chart::new(x, y, 22 * levels as u32);
    for (row, start, end) in placed {
        let cat = shortened(&row.cat, 32);
        let colour = chart.legend.iter().find(|(name, _)| *name == cat).map(|key| key.1).unwrap_or_else(|| {
            let is_free = |colour: &Colour| chart.legend.iter().all(|key| key.1 != *colour);
            let colour = palette::of_category(&cat).filter(is_free).or_else(|| FLAME.into_iter().find(is_free));
            chart.legend.extend(colour.map(|colour| (cat.clone(), colour)));
            colour.unwrap_or(OTHER)
        });
        let y = (row.depth as f64, row.depth as f64 + 0.94);
        chart.block((start, end - total / 1500.0), y, colour, 0.5);
        let exact = |ns: Option<i64>| {
            ns.map_or("unknown".into(), |ns| format!("{} ({} ns)", units::duration(ns), units::count(ns)))
        };
        let (name, calls) = (shortened(&row.name, 120), units::counted(row.calls.unwrap_or(0), "call"));
        let tip = format!("{name}\n{cat}, {calls}\ntotal: {}\nself: {}", exact(row.inclusive_ns), exact(row.self_ns));
        let label = if end - start > total / 40.0 { name } else { String::new() };
        chart.spots.push(Spot { x: (start, end), y, label, tip });
    }
    Some(chart)
}

pub fn gpu_time(rows: &[GpuTime]) -> Option<Chart> {
    let name = |row: &GpuTime| {
        let owner = row.rank.map_or(format!("process {}", row.process), |rank| format!("rank {rank}"));
        owner + &row.device.map(|device| format!(", GPU {device}")).unwrap_or_default()
    };
    let part =
        |name, colour, time: fn(&GpuTime) -> i64| Series::whole(name, colour, rows.iter().map(|row| Some(time(row))));
    let series = [
        part("compute", palette::COMPUTE, |row| row.compute_ns),
        part("compute and communication", palette::READ, |row| row.overlap_ns),
        part("communication", palette::COMM, |row| row.comm_ns),
        part("copies", palette::METADATA, |row| row.copy_ns),
        part("idle", OTHER, |row| row.idle_ns),
    ];
    bars(&rows.iter().map(name).collect::<Vec<_>>(), ("time", Unit::Ns), true, series)
}
