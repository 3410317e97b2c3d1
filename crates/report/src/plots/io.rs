//! Charts of reads and writes.

use dft_analyzer::cells::Cells;
use dft_analyzer::intervals::Bins;
use dft_analyzer::io::{self, ByteGrid, LATENCY_LIMITS, Latency, LayerIo, OffsetMap, RankHeatmap, RequestSize};
use dft_analyzer::{Job, units};
use dft_model::table::RecordBatch;
use dft_model::{Layer, Result, SIZE_BINS};

use super::{Class, histogram, job_time, over_job, rank_range};
use crate::chart::palette::{self, METADATA, READ, WRITE};
use crate::chart::{Axis, Chart, Heat, Mark, Scale, Series, Spot, Unit, areas, bars, columns};

const HEATMAP_ROWS: usize = 64;
const HEATMAP_BINS: usize = 200;

/// Of the rows of `timeline`.
pub fn bandwidth(job: &Job, bins: Bins, rows: &RecordBatch) -> Option<Chart> {
    let rate = |column| (0..rows.num_rows()).map(move |row| Cells(rows).float(column, row).map(f64::round));
    let series =
        [Series::new("read", READ, rate("read_bandwidth")), Series::new("write", WRITE, rate("write_bandwidth"))];
    Some(over_job(job, areas(job_time(bins), "bandwidth", Unit::BytesPerSecond, series)?))
}

/// Likewise.
pub fn call_rate(job: &Job, bins: Bins, rows: &RecordBatch) -> Option<Chart> {
    let kinds =
        [("reads/s", READ, "reads"), ("writes/s", WRITE, "writes"), ("metadata calls/s", METADATA, "meta_calls")];
    let series = kinds.map(|(name, colour, column)| {
        let rate = |row| units::per_second(Cells(rows).int(column, row), Some(bins.width));
        Series::new(name, colour, (0..rows.num_rows()).map(rate))
    });
    Some(over_job(job, areas(job_time(bins), "calls a second", Unit::Plain, series)?))
}

/// A heatmap of a size that can be drawn, and how many ranks each row sums.
pub fn fitted_heatmap(job: &Job, bin_ns: Option<i64>, layer: Option<Layer>) -> Result<(RankHeatmap, usize)> {
    // The layers above the job's own can be several, so they are coarser.
    let bins = io::choose_bins(job, bin_ns, if layer.is_some() { HEATMAP_BINS / 2 } else { HEATMAP_BINS })?;
    let ranks_per_row = job.ranks().len().div_ceil(HEATMAP_ROWS).max(1);
    Ok((RankHeatmap::of(job, bins, ranks_per_row, layer)?, ranks_per_row))
}

fn reads_and_writes<'a>(cells: impl Iterator<Item = &'a [i64; 2]> + Clone) -> [Series; 2] {
    [("read", READ, 0), ("written", WRITE, 1)]
        .map(|(name, colour, side)| Series::whole(name, colour, cells.clone().map(|bytes| Some(bytes[side]))))
}

fn byte_heat(grid: &ByteGrid, y: Axis, height: u32, rows: Vec<String>) -> Heat {
    let x = Axis::time(grid.bins, grid.origin);
    Heat { x, y, height, rows, columns: Vec::new(), unit: Unit::Bytes, show: units::bytes }
}

fn rank_labels(map: &RankHeatmap) -> Vec<String> {
    map.ranks.iter().map(|row| row.map_or("none".into(), |(first, last)| rank_range(first, last))).collect()
}

/// The sums of a heatmap's rows, if it has several.
pub fn rank_totals(map: &RankHeatmap) -> Option<Chart> {
    let labels = Some(rank_labels(map)).filter(|labels| labels.len() > 1)?;
    let sum = |row: &[[i64; 2]]| [0, 1].map(|side| row.iter().map(|cell| cell[side]).fold(0, i64::saturating_add));
    let sums: Vec<_> = map.grid.cells.chunks(map.grid.bins.count).map(sum).collect();
    let names = labels.iter().map(|label| format!("rank {label}")).collect();
    columns(Axis::slots("rank", &labels), names, ("bytes", Unit::Bytes), true, reads_and_writes(sums.iter()))
}

pub fn heatmap(job: &Job, map: &RankHeatmap) -> Option<Chart> {
    let labels = rank_labels(map);
    let count = labels.len() as u32;
    let height = count * (256 / count).clamp(4, if count < 3 { 44 / count } else { 20 });
    let rows = labels.iter().map(|label| format!("rank {label}")).collect();
    let chart = byte_heat(&map.grid, Axis::rows("rank", &labels), height, rows);
    Some(over_job(job, chart.of(reads_and_writes(map.grid.cells.iter()))?))
}

pub fn offsets(map: &OffsetMap) -> Option<Chart> {
    let ranges = map.ranges;
    let y = Axis {
        title: "offset".into(),
        range: (0.0, ranges.start_of(ranges.count) as f64),
        scale: Scale::Of(Unit::Bytes),
    };
    let name = |row| {
        format!("offset {} to {}", units::count(ranges.start_of(row)), units::count(ranges.start_of(row + 1) - 1))
    };
    let from_top = map.grid.cells.chunks(map.grid.bins.count).rev().flatten();
    let mut chart =
        byte_heat(&map.grid, y, 150, (0..ranges.count).rev().map(name).collect()).of(reads_and_writes(from_top))?;
    // The shape is what matters here, and a faint cell would break it.
    for mark in &mut chart.marks {
        if let Mark::Block { opacity, .. } = mark {
            *opacity = 1.0;
        }
    }
    chart.shades = None;
    Some(chart)
}

pub fn request_sizes(sizes: &[RequestSize]) -> Option<Chart> {
    let darshan: Vec<i64> = [0].into_iter().chain(SIZE_BINS).filter(|&edge| edge < i64::MAX).collect();
    let edges = if sizes.iter().all(|size| size.bytes_read.is_none()) { &darshan[..] } else { &io::SIZE_LIMITS };
    let class =
        |size: &RequestSize| Class { from: size.from_bytes, to: size.to_bytes, counts: [size.reads, size.writes] };
    let classes: Vec<_> = sizes.iter().map(class).collect();
    histogram(
        ("request size in bytes (K = 1,024)", Unit::Bytes),
        edges,
        &classes,
        "calls",
        [("reads", READ), ("writes", WRITE)],
    )
}

pub fn latencies(rows: &[Latency]) -> Option<Chart> {
    let longest = rows.last()?.from_ns.max(units::SECOND);
    let edges = &LATENCY_LIMITS[..LATENCY_LIMITS.partition_point(|&limit| limit <= longest)];
    let class =
        |row: &Latency| Class { from: row.from_ns, to: row.to_ns, counts: [row.reads, row.writes, row.meta_calls] };
    let classes: Vec<_> = rows.iter().map(class).collect();
    let series = [("reads", READ), ("writes", WRITE), ("metadata calls", METADATA)];
    histogram(("time in the call", Unit::Ns), edges, &classes, "calls", series)
}

pub fn layer_times(layers: &[LayerIo], ranks: i64) -> Option<Chart> {
    let names: Vec<String> = layers.iter().map(|layer| layer.layer.name().into()).collect();
    let mean = |name, colour, time: fn(&LayerIo) -> Option<i64>| {
        Series::whole(name, colour, layers.iter().map(|layer| Some(time(layer)? / ranks)))
    };
    let series = [
        mean("read", READ, |layer| layer.read_ns),
        mean("write", WRITE, |layer| layer.write_ns),
        mean("metadata", METADATA, |layer| layer.meta_ns),
    ];
    bars(&names, ("time in calls, mean of the ranks", Unit::Ns), true, series)
}

/// Of the rows of `reuse`.
pub fn cache_curve(rows: &RecordBatch) -> Option<Chart> {
    let (cells, all) = (Cells(rows), || 0..rows.num_rows());
    let powers: Vec<f64> = all().filter_map(|row| Some((cells.int("cache_bytes", row)? as f64).log2())).collect();
    let curve = |column| all().map(|row| (powers[row], 100.0 * cells.float(column, row).unwrap_or(0.0))).collect();
    let (local, shared): (Vec<_>, Vec<_>) = (curve("hit_rate"), curve("shared_hit_rate"));
    if powers.len() < 2 || shared.iter().all(|&(_, hits)| hits < 0.5) {
        return None;
    }
    let range = (powers[0], powers[powers.len() - 1] + 0.25);
    let labels = (0..63).map(|power| (f64::from(power), Unit::Bytes.round(2_f64.powi(power)))).collect();
    let x = Axis { title: "cache size".into(), range, scale: Scale::Labelled(labels) };
    let y = Axis { title: "bytes served".into(), range: (0.0, 100.0), scale: Scale::Of(Unit::Percent) };
    let mut chart = Chart::new(x, y, 170);
    let mut curves = vec![("a cache on each host", READ, local), ("one cache for the job", palette::STALL, shared)];
    curves.dedup_by(|a, b| a.2 == b.2);
    for (name, colour, points) in curves {
        chart.legend.push((name.into(), colour));
        chart.marks.push(Mark::Line(points, colour));
    }
    for row in all() {
        let between = |other: usize| (powers[row] + powers.get(other).unwrap_or(&f64::MAX)) / 2.0;
        let [size, served] =
            ["cache_bytes", "hit_bytes"].map(|column| units::count(cells.int(column, row).unwrap_or(0)));
        let [short, local, shared] =
            ["cache_bytes", "hit_rate", "shared_hit_rate"].map(|column| cells.shown(column, row));
        let tip = format!("{short} ({size} B)\non each host: {local} ({served} B)\nfor the job: {shared}");
        let x = (between(row.saturating_sub(1)), between(row + 1).min(range.1));
        chart.spots.push(Spot { x, y: (0.0, 100.0), label: String::new(), tip });
    }
    Some(chart)
}
