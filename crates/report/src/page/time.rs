//! The sections that follow the job through time.

use dft_analyzer::pipit::Measure;
use dft_analyzer::{comm, io, readings, training, units};
use dft_model::{Error, Layer, Result};

use super::{Block, Facts, bin_argument};
use crate::chart::{Unit, shortened};
use crate::columns;
use crate::plots::{self, TIME_BINS};

const MAX_COUNTER_CHARTS: usize = 12;
const COUNTER_BINS: usize = 250;

pub(super) fn io_over_time(&Facts { job, .. }: &Facts) -> Result<Vec<Block>> {
    let bins = io::choose_bins(job, None, TIME_BINS)?;
    let mut blocks = Vec::new();
    match io::timeline(job, bins) {
        Ok(timeline) => {
            let from = format!("timeline({})", bin_argument(bins.width));
            let sql = format!("select elapsed_ns, read_bandwidth, write_bandwidth from {from}");
            let bandwidth = Block::chart("Bandwidth", plots::io::bandwidth(job, bins, &timeline.rows), sql);
            let width = Unit::Ns.round(bins.width as f64);
            blocks.push(bandwidth.says(format!("All processes together, in bins of {width}.")).notes(&timeline.notes));
            let sql = format!("select elapsed_ns, dur_ns, reads, writes, meta_calls from {from}");
            blocks.push(Block::chart("Operation rate", plots::io::call_rate(job, bins, &timeline.rows), sql));
        }
        Err(Error::Missing(_)) => {}
        Err(error) => return Err(error),
    }
    let traced = job.kinds.iter().filter_map(|kind| kind.layer()).chain(job.heatmaps.iter().map(|map| map.layer));
    let stacked: std::collections::BTreeSet<Layer> = traced.filter(|layer| !layer.counts_for_job()).collect();
    let mut totals = Vec::new();
    for layer in [None].into_iter().chain(stacked.into_iter().map(Some)) {
        let (map, ranks_per_row) = plots::io::fitted_heatmap(job, None, layer)?;
        let through = layer.map(|layer| format!(", through {}", layer.name())).unwrap_or_default();
        let layer = layer.map(|layer| format!(", '{}'", layer.name())).unwrap_or_default();
        let from = format!("heatmap({}, {ranks_per_row}{layer})", bin_argument(map.grid.bins.width));
        let sql = format!("select * from {from}");
        let row = if ranks_per_row > 1 { format!("{ranks_per_row} ranks") } else { "a rank".into() };
        let width = Unit::Ns.round(map.grid.bins.width as f64);
        let block = Block::chart(format!("Bytes by rank{through}"), plots::io::heatmap(job, &map), sql);
        blocks.push(block.says(format!("A cell is {row} for {width}, in the colour of what moved more.")));
        let sql = format!("select rank, sum(bytes_read), sum(bytes_written) from {from} group by rank order by rank");
        totals.push(Block::chart(format!("Each rank's total{through}"), plots::io::rank_totals(&map), sql).narrow());
    }
    blocks.extend(totals);
    Ok(blocks)
}

pub(super) fn epochs(Facts { job, summary, .. }: &Facts) -> Result<Vec<Block>> {
    let mut block =
        Block::table("Where each epoch went", &summary.epochs, columns::EPOCHS, "epochs where epoch is not null");
    block.chart = plots::training::epochs(&summary.epochs);
    let mut roles = training::notes(job);
    roles.retain(|note| !note.contains("no such regions"));
    let caption = "A stall is a wait for the next batch, and exposed I/O is I/O that no compute hides. \
                   Parts that overlap can add up to more than the wall time.";
    Ok(vec![block.says(caption).says(format!("Regions used: {}.", shortened(&roles.join("; "), 900)))])
}

pub(super) fn communication(&Facts { job, .. }: &Facts) -> Result<Vec<Block>> {
    let columns = ["op", "calls", "bytes_sent=sent", "bytes_received=received", "dur_ns=time*"];
    let collectives = Block::table("Collectives", &comm::collective_totals(job), &columns, "comm_collectives");
    if job.messages.is_empty() {
        return Ok(vec![collectives]);
    }
    let width = io::choose_bins(job, None, TIME_BINS)?.width;
    let over_time = plots::comm::over_time(job, &comm::over_time(job, Some(width))?, Measure::Size);
    let matrix = plots::comm::matrix(job, &comm::matrix(job), Measure::Size);
    let mut by_rank = plots::comm::by_rank(&comm::by_rank(job), Measure::Size);
    by_rank.iter_mut().zip(&matrix).for_each(|(chart, beside)| chart.height = beside.height);
    Ok(vec![
        Block::chart("Messages over time", over_time, format!("select * from comm_timeline({})", bin_argument(width))),
        Block::chart("Who sent to whom", matrix, "select * from comm_matrix").narrow(),
        Block::chart("Messages by rank", by_rank, "select * from comm_ranks").narrow(),
        Block::chart("Message sizes", plots::comm::sizes(&comm::by_size(job)), "select * from comm_sizes").narrow(),
        collectives.narrow(),
    ])
}

pub(super) fn counters(Facts { job, summary, .. }: &Facts) -> Result<Vec<Block>> {
    let bins = io::choose_bins(job, None, COUNTER_BINS)?;
    let readings = readings::readings(job, bins);
    let families = plots::counters::families(&readings);
    let block = |family: &plots::counters::Family| {
        let names: Vec<String> = family.counters.iter().map(|counter| units::sql_string(&counter[0].name)).collect();
        let sql = format!("select * from readings({}) where name in ({})", bin_argument(bins.width), names.join(", "));
        Block::chart(shortened(&family.title, 80), plots::counters::chart(job, bins, family), sql).narrow()
    };
    let mut blocks: Vec<Block> = families.iter().take(MAX_COUNTER_CHARTS).map(block).collect();
    let more = (families.len() > blocks.len())
        .then(|| format!("{} more are in the readings table", families.len() - blocks.len()));
    if let Some(last) = blocks.pop() {
        blocks.push(last.says("Each line is the mean over hosts or processes.").notes(more));
    }
    blocks.insert(0, Block::table("What limited each phase", &summary.phases, columns::PHASES, "phases"));
    Ok(blocks)
}
