//! The sections on processes and on the regions of their code.

use dft_analyzer::calls::{self, Profile, Stacks};
use dft_analyzer::io::{IoTotals, totals_by};
use dft_analyzer::{Job, units};
use dft_model::{Map, Result, Text, table};

use super::inputs::without_secrets;
use super::{Block, Facts, bin_argument};
use crate::chart::Unit;
use crate::plots;
use crate::table::{MAX_ROWS, Table};

const MAX_GPUS: usize = 32;
const MAX_INDENT: usize = 12;

table! {
    /// A row of `processes` under its parent, with its bytes.
    pub struct Branch in "process_tree" {
        /// Its pid, indented.
        name: String,
        /// Its rank.
        rank: Option<i64>,
        /// Its host.
        host: Option<Text>,
        /// When it began, counted from the job's start.
        elapsed_ns: Option<i64>,
        /// How long it ran.
        life_ns: Option<i64>,
        /// Job bytes read.
        bytes_read: Option<i64>,
        /// Job bytes written.
        bytes_written: Option<i64>,
        /// Whether the tracer saw it end.
        complete: Option<bool>,
        /// Its command line.
        command: Option<String>,
    }
}

pub(super) fn processes(&Facts { job, .. }: &Facts) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    if job.span.is_some() {
        let (timeline, stride) = plots::calls::fitted_timeline(job, &Stacks::new(job), None)?;
        let width = timeline.bins.width;
        let sql = format!("select * from lanes({}, {stride})", bin_argument(width));
        let caption = format!(
            "What each one mostly did in each {}; paler where it was in a traced call for less than half of that.",
            Unit::Ns.round(width as f64)
        );
        let sampled =
            (stride > 1).then(|| format!("one process in {stride} is shown; choose others with --rank or --host"));
        blocks.push(Block::chart("Timeline", plots::calls::timeline(job, &timeline), sql).says(caption).notes(sampled));
    }
    let mut columns = vec![
        "name=process",
        "rank",
        "host",
        "elapsed_ns=began",
        "life_ns=ran for",
        "bytes_read=read",
        "bytes_written=written",
        "complete=seen to end",
        "command",
    ];
    let rows = tree(job);
    // The top of the page has it.
    if rows.iter().all(|row| row.command == rows[0].command) {
        columns.pop();
    }
    let sql = "select process, parent, pid, rank, host, start_ns, end_ns, bytes_read, bytes_written, complete, command \
               from processes left join bandwidth('process') using (process) order by rank, start_ns";
    let table = Table::of(&rows, job.members().count(), &columns);
    blocks.push(Block { table, ..Block::chart("Process tree", None, sql) });
    Ok(blocks)
}

/// The first rows of the tree, each process before its children.
fn tree(job: &Job) -> Vec<Branch> {
    let owner = job.per_thread(|thread| job.process_of(thread));
    let by_process = totals_by(job, |calls| calls.counts_for_job(job).then(|| owner[calls.thread as usize]));
    // What Darshan summed over all ranks cannot be given to any one of them.
    let has_bytes = !by_process.is_empty() && by_process.iter().all(|&(index, _)| !job.processes[index].shared);
    let totals: Map<usize, IoTotals> = by_process.into_iter().collect();
    let members: Map<usize, _> = job.members().collect();
    let mut children = Map::<Option<usize>, Vec<usize>>::default();
    let mut order: Vec<_> = job.members().collect();
    order.sort_by_key(|&(index, process)| (process.rank.as_ref().map(|rank| rank.0), process.start_ns, index));
    for (index, _) in order.into_iter().rev() {
        let parent = job.parents[index].map(|parent| parent as usize).filter(|parent| members.contains_key(parent));
        children.entry(parent).or_default().push(index);
    }
    let offsets = dft_analyzer::tables::records::clock_offsets(job);
    let mut pending: Vec<(usize, usize)> = children.remove(&None).into_iter().flatten().map(|root| (root, 0)).collect();
    let mut rows = Vec::new();
    while let Some((index, depth)) = pending.pop().filter(|_| rows.len() < MAX_ROWS) {
        let (process, io) = (members[&index], has_bytes.then(|| totals.get(&index).copied().unwrap_or_default()));
        let indent = depth.checked_sub(1).map(|above| "\u{2003}".repeat(above.min(MAX_INDENT)) + "└ ");
        rows.push(Branch {
            name: indent.unwrap_or_default() + &process.pid.map_or(format!("#{index}"), |pid| format!("pid {pid}")),
            rank: process.rank.as_ref().map(|&(rank, _)| rank),
            host: process.host.clone(),
            elapsed_ns: process.start_ns.zip(job.span).map(|(start, (origin, _))| start - offsets[index] - origin),
            life_ns: process.start_ns.zip(process.end_ns).map(|(start, end)| end - start),
            bytes_read: io.and_then(|io| io.read.bytes.get()),
            bytes_written: io.and_then(|io| io.write.bytes.get()),
            complete: process.complete,
            command: process.command.as_deref().map(without_secrets),
        });
        pending.extend(children.remove(&Some(index)).into_iter().flatten().map(|child| (child, depth + 1)));
    }
    rows
}

pub(super) fn regions(Facts { job, summary, .. }: &Facts) -> Result<Vec<Block>> {
    if summary.top_regions.is_empty() {
        return Ok(Vec::new());
    }
    let mut profile = Profile::of(job, true);
    let flame = Block::chart("Flame graph", plots::calls::flame_graph(&profile.tree()), "select * from call_tree");
    profile.flatten();
    let columns = [
        "name",
        "cat=category",
        "calls",
        "inclusive_ns=total",
        "self_ns=self*",
        "self_share=share",
        "max_ns=longest",
        "imbalance",
    ];
    let caption = "Self time leaves out the calls within. Imbalance is the slowest process's self time over the mean.";
    let top = Block::table("Top regions", &profile.flat(), &columns, "profile").says(caption).notes(profile.notes());
    let gpus = calls::gpu_time(job).unwrap_or_default();
    let more = (gpus.len() > MAX_GPUS).then(|| format!("the first {MAX_GPUS} of {}", units::count(gpus.len() as i64)));
    let gpus = plots::calls::gpu_time(&gpus[..gpus.len().min(MAX_GPUS)]);
    Ok(vec![
        Block::chart("GPU time", gpus, "select * from gpu_time").notes(more),
        top,
        flame.says("Each call lies below its caller. Colours are categories."),
    ])
}
