//! The summary as one screen of text.

use std::io::{self, Write};

use dft_analyzer::io::RequestSize;
use dft_analyzer::summary::{Headline, Summary};
use dft_analyzer::system::limit_shares;
use dft_analyzer::units::{self, counted};
use dft_model::table::Row;

use super::findings;
use crate::print::{Grid, readable_grid};

/// How many rows of each ranking fit the screen.
const SHOWN: usize = 5;

pub fn summary(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    headline(summary).write("", out)?;
    let layers = ["layer", "op=", "bytes", "calls", "busy_ns", "bandwidth", "sustained"];
    let calls = |title| [title, "cat", "calls", "failed", "total_ns=time", "mean_ns"];
    let files = ["file=top files", "io_ns=time", "calls", "bytes_read=read", "bytes_written=written"];
    let mut operations = calls("name=operations").to_vec();
    operations.retain(|&column| column != "failed" || summary.operations.iter().any(|row| row.failed > 0));
    let regions: Vec<&str> = calls("name=top regions").into_iter().filter(|&column| column != "failed").collect();
    let mut estimate = vec![
        "module=Darshan's estimate",
        "total_bytes=bytes",
        "agg_time_by_slowest=slowest rank, s",
        "agg_perf_by_slowest=MiB/s",
    ];
    estimate.extend(summary.darshan_estimate.iter().any(|row| row.partial).then_some("partial=lower bound"));
    let grids = [
        readable_grid(&Row::batch(&summary.layers), &layers),
        readable_grid(&Row::batch(&summary.darshan_estimate), &estimate),
        top(&summary.operations, SHOWN + 2, &operations),
        sizes(&summary.request_sizes),
        top(&summary.top_files, SHOWN, &files),
        top(&summary.top_regions, SHOWN, &regions),
    ];
    for mut grid in grids.into_iter().filter(|grid| !grid.is_empty()) {
        writeln!(out)?;
        grid.fit(0);
        grid.write("", out)?;
    }
    writeln!(out, "{}", if summary.findings.is_empty() { "" } else { "\nFindings" })?;
    findings(&Row::batch(&summary.findings), out)
}

fn top<R: Row>(rows: &[R], count: usize, columns: &[&str]) -> Grid {
    readable_grid(&R::batch(&rows[..rows.len().min(count)]), columns)
}

fn headline(summary: &Summary) -> Grid {
    let job: &Headline = &summary.headline;
    let mut who = counted(job.processes, "process");
    if job.incomplete_processes > 0 {
        who += &format!(" ({} without an end)", units::count(job.incomplete_processes));
    }
    who += &format!(", {}", counted(job.ranks, "rank"));
    who.extend(job.hosts.map(|hosts| format!(", {}", counted(hosts, "host"))));
    let mut what = counted(job.events, "event");
    what.extend((job.aggregated_calls > 0).then(|| format!(", {}", counted(job.aggregated_calls, "aggregated call"))));
    what.extend(job.files.map(|files| format!(", {}", counted(files, "file"))));
    what.extend((job.epochs > 0).then(|| format!(", {}", counted(job.epochs, "epoch"))));
    let mut wall = job.wall_ns.map_or("unknown".into(), units::duration);
    wall.extend(
        job.start_ns.map(units::moment).filter(|start| !start.starts_with('+')).map(|start| format!(", from {start}")),
    );
    let moved = |bytes: Option<i64>, bandwidth: Option<f64>| {
        let rate = bandwidth.filter(|_| bytes > Some(0)).map(|rate| format!(" at {} while busy", units::rate(rate)));
        bytes.map_or("unknown".into(), units::bytes) + &rate.unwrap_or_default()
    };
    let mut grid = Grid::default();
    grid.push(["Job".into(), who]);
    grid.push(["Trace".into(), what]);
    grid.push(["Wall time".into(), wall]);
    if !(summary.layers.is_empty() && summary.operations.is_empty()) {
        let cached = job.cached_share.map(|share| format!(", {} from the page cache", units::percent(share)));
        grid.push(["Read".into(), moved(job.bytes_read, job.read_bandwidth) + &cached.unwrap_or_default()]);
        grid.push(["Written".into(), moved(job.bytes_written, job.write_bandwidth)]);
    }
    let shares = limit_shares(&summary.phases).into_iter().take(SHOWN - 1);
    let limits: Vec<_> = shares.map(|(limit, share)| format!("{} {}", limit.name(), units::percent(share))).collect();
    if !limits.is_empty() {
        grid.push(["Limited by".into(), limits.join(", ")]);
    }
    grid
}

/// Size classes run across, to save lines.
fn sizes(sizes: &[RequestSize]) -> Grid {
    let round = |bytes: i64| units::bytes(bytes).replace(".00 ", " ").replace(".0 ", " ");
    let title = |size: &RequestSize| match size.to_bytes {
        Some(0) => "0 B".into(),
        Some(last) if (last + 1) % 1024 == 0 => format!("<{}", round(last + 1)),
        Some(last) => format!("≤{}", round(last)),
        None => format!("≥{}", round(size.from_bytes)),
    };
    let mut grid = Grid::with_header(
        [("request size".into(), false)].into_iter().chain(sizes.iter().map(|size| (title(size), true))),
    );
    let lines = [
        ("reads", sizes.iter().map(|size| size.reads).collect::<Vec<_>>()),
        ("writes", sizes.iter().map(|size| size.writes).collect()),
    ];
    for (name, counts) in lines.into_iter().filter(|(_, counts)| counts.iter().any(|&count| count > 0)) {
        grid.push([name.into()].into_iter().chain(counts.into_iter().map(units::count)));
    }
    grid
}
