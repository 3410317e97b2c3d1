//! The section on I/O calls: their sizes, times, names and layers.

use dft_analyzer::io;
use dft_model::Result;

use super::{Block, Facts};
use crate::plots;

pub(super) fn requests(Facts { job, evidence, summary }: &Facts) -> Result<Vec<Block>> {
    let sizes =
        Block::chart("Request sizes", plots::io::request_sizes(&summary.request_sizes), "select * from request_sizes");
    let latency = Block::chart("Latency", plots::io::latencies(&io::latencies(job)), "select * from latencies");
    let partly_traced = !(job.aggregates.is_empty() && job.counters.is_empty());
    let caveat = |applies: bool| applies.then_some("only of calls that were traced one by one");
    let mut blocks =
        vec![sizes.notes(caveat(!job.aggregates.is_empty())).narrow(), latency.notes(caveat(partly_traced)).narrow()];

    let layers = io::layer_io(job, &evidence.breakdown);
    for layer in layers.iter().map(|row| row.layer).filter(|layer| !layer.counts_for_job()) {
        let (chart, name) = (plots::io::request_sizes(&io::layer_request_sizes(job, layer)), layer.name());
        let sql = format!("select * from request_sizes('{name}')");
        blocks.push(Block::chart(format!("Request sizes, through {name}"), chart, sql).narrow());
    }
    let columns = ["module", "request_bytes=size", "requests=requests*"];
    blocks.push(Block::table("Commonest sizes", &io::common_sizes(job), &columns, "darshan_common_sizes").narrow());

    let ranks = summary.headline.ranks.max(1);
    let sql = format!(
        "select layer, read_ns / {ranks} as read_ns, write_ns / {ranks} as write_ns, meta_ns / {ranks} as meta_ns from layer_io"
    );
    let stacked = layers.iter().any(|row| !row.layer.counts_for_job());
    let stacked = stacked.then_some("a layer's time includes that of the layers below it");
    blocks.push(Block::chart("Time in I/O calls", plots::io::layer_times(&layers, ranks), sql).notes(stacked).narrow());

    let columns = ["layer", "op", "bytes", "calls", "busy_ns", "bandwidth=while busy", "sustained"];
    blocks.push(Block::table("Bandwidth by layer", &summary.layers, &columns, "layers").narrow());
    let columns = ["module", "total_bytes=bytes", "agg_time_by_slowest=slowest rank, s", "agg_perf_by_slowest=MiB/s"];
    blocks
        .push(Block::table("Darshan's own estimate", &summary.darshan_estimate, &columns, "darshan_estimate").narrow());
    let mut columns = vec!["name", "cat=category", "calls", "failed", "total_ns=time*", "mean_ns"];
    columns.retain(|&column| column != "failed" || summary.operations.iter().any(|row| row.failed > 0));
    blocks.push(Block::table("Calls by name", &summary.operations, &columns, "operations").narrow());

    let columns = [
        "layer",
        "opens",
        "stats",
        "seeks",
        "syncs",
        "reads",
        "sequential_reads=sequential",
        "consecutive_reads=consecutive",
        "collective_reads=collective",
        "writes",
        "sequential_writes=sequential",
        "consecutive_writes=consecutive",
        "collective_writes=collective",
    ];
    // Traced calls are all in the table above, by name.
    if !job.counters.is_empty() {
        blocks.push(Block::table("Calls by layer", &layers, &columns, "layer_io"));
        let columns = [
            "layer",
            "files",
            "read_only_files=only read",
            "write_only_files=only written",
            "read_write_files=both",
            "mean_file_bytes=mean size",
            "max_file_bytes=largest",
            "bytes_read=read",
            "bytes_written=written",
        ];
        blocks.push(Block::table("Files by layer", &layers, &columns, "layer_io"));
    }
    Ok(blocks)
}
