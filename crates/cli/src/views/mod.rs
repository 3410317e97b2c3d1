//! How each analysis looks in a terminal.

mod summary;

use std::io::{self, Write};

use dft_analyzer::units;
use dft_model::table::RecordBatch;
use dft_report::columns;
pub use summary::summary;

use crate::print::{Cells, Grid, printable, readable, terminal_width};

/// `share` of `width` cells, to an eighth of a cell.
pub fn bar(share: f64, width: usize) -> String {
    let eighths = (share.clamp(0.0, 1.0) * 8.0 * width as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Reads above writes, as side by side they would not fit a screen.
pub fn bandwidth(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let cells = Cells(rows);
    let key = rows.schema_ref().field(0).name();
    let key = Some(key.as_str()).filter(|&key| key != "bytes_read");
    let titles = ["bytes", "calls", "busy", "bandwidth", "sustained", "p50", "p95", "p99", "max"];
    let header = [("", false)].into_iter().chain(key.map(|key| (key, false))).chain(titles.map(|title| (title, true)));
    let mut grid = Grid::with_header(header.map(|(title, right)| (title.to_owned(), right)));
    for (op, bytes) in [("read", "bytes_read"), ("write", "bytes_written")] {
        let figures = ["calls", "busy_ns", "bandwidth", "sustained", "p50_ns", "p95_ns", "p99_ns", "max_ns"];
        let figures = figures.map(|figure| format!("{op}_{figure}"));
        for row in (0..rows.num_rows()).filter(|&row| cells.int(&figures[0], row) != Some(0)) {
            let columns = key.into_iter().chain([bytes]).chain(figures.iter().map(String::as_str));
            grid.push([op.to_owned()].into_iter().chain(columns.map(|column| cells.shown(column, row))));
        }
    }
    grid.fit(0);
    if grid.is_empty() { Ok(()) } else { grid.write("", out) }
}

pub fn timeline(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let (cells, all) = (Cells(rows), || 0..rows.num_rows());
    let peak = |column| all().filter_map(|row| cells.float(column, row)).fold(0.0, f64::max);
    let mut charts = vec![("read", "read_bandwidth"), ("write", "write_bandwidth")];
    charts.retain(|&(_, column)| peak(column) > 0.0);
    let mut figures = vec![("ops/s", "ops_per_s"), ("meta/s", "meta_per_s"), ("in flight", "concurrency")];
    if charts.is_empty() {
        charts.extend(figures.drain(..2));
    }
    figures.retain(|&(_, column)| cells.float(column, 0).is_some());
    let sampled = [("CPU", "cpu_share"), ("disk", "disk_share"), ("GPU", "gpu_share"), ("limit", "limited_by")];
    let is_known = |column| rows.column_by_name(column).is_some_and(|array| array.null_count() < array.len());
    let sampled: Vec<_> = sampled.into_iter().filter(|&(_, column)| is_known(column)).collect();
    let fixed_width = 44 + 9 * sampled.len();
    figures.extend(sampled);
    let width =
        (terminal_width().unwrap_or(100).saturating_sub(fixed_width + 14 * charts.len()) / charts.len()).clamp(8, 50);
    let mut header = vec![("time", true)];
    header.extend(charts.iter().flat_map(|&(title, _)| [(title, true), ("", false)]));
    header.extend(figures.iter().map(|&(title, _)| (title, true)));
    let mut grid = Grid::with_header(header.into_iter().map(|(title, right)| (title.to_owned(), right)));

    let bin = cells.int("dur_ns", 0).unwrap_or(1);
    let units = [(units::SECOND, "s"), (1_000_000, "ms"), (1_000, "µs"), (1, "ns")];
    let length = bin.saturating_mul(rows.num_rows() as i64);
    let (unit, unit_name) = units.into_iter().find(|&(unit, _)| length >= unit).unwrap_or(units[3]);
    let decimals = (0..9)
        .find(|&decimals| (i128::from(bin) * 10_i128.pow(decimals)) % i128::from(unit) == 0)
        .unwrap_or(9) as usize;
    let peaks: Vec<f64> = charts.iter().map(|&(_, column)| peak(column)).collect();
    for row in all() {
        let mut line =
            vec![format!("{:.decimals$} {unit_name}", cells.int("elapsed_ns", row).unwrap_or(0) as f64 / unit as f64)];
        for (&(_, column), peak) in charts.iter().zip(&peaks) {
            let value = cells.float(column, row).filter(|&value| value > 0.0);
            line.extend(
                value.map_or_else(Default::default, |value| [cells.shown(column, row), bar(value / peak, width)]),
            );
        }
        grid.push(line.into_iter().chain(figures.iter().map(|&(_, column)| cells.shown(column, row))));
    }
    grid.write("", out)?;
    writeln!(out, "\nbins of {}, from {}", units::duration(bin), cells.shown("start_ns", 0))
}

/// Serves epochs, ranks' epochs and steps.
pub fn epochs(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    readable(rows, columns::EPOCHS, out)?;
    let outside = (0..rows.num_rows()).any(|row| Cells(rows).int("epoch", row).is_none());
    if outside { writeln!(out, "(epoch - is what lies outside every epoch)") } else { Ok(()) }
}

pub fn iterations(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let columns = [
        "iteration",
        "wall_ns",
        "bytes_read=read",
        "bytes_written=written",
        "io_calls=I/O calls",
        "io_ns=I/O time",
        "outlier",
    ];
    readable(rows, &columns, out)
}

pub fn phases(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    readable(rows, columns::PHASES, out)
}

pub fn files(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let several = (0..rows.num_rows()).any(|row| Cells(rows).int("files", row) > Some(1));
    readable(rows, &columns::files("path", several), out)
}

pub fn reuse(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let cells = Cells(rows);
    let (job, host) = (cells.shown("footprint_bytes", 0), cells.shown("host_footprint_bytes", 0));
    writeln!(out, "The job reads {job} of distinct data, and one host at most {host}.\n")?;
    let header = [("cache size", true), ("hits, a cache per host", true), ("", false), ("hits, one cache", true)];
    let mut grid = Grid::with_header(header.map(|(title, right)| (title.to_owned(), right)));
    for row in 0..rows.num_rows() {
        let curve = format!("{:30}", bar(cells.float("hit_rate", row).unwrap_or(0.0), 30));
        grid.push([
            cells.shown("cache_bytes", row),
            cells.shown("hit_rate", row),
            curve,
            cells.shown("shared_hit_rate", row),
        ]);
    }
    grid.write("", out)
}

pub fn findings(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let cells = Cells(rows);
    if rows.num_rows() == 0 {
        return writeln!(out, "No findings.");
    }
    for row in 0..rows.num_rows() {
        let text = |column| printable(cells.text(column, row).unwrap_or_default());
        let (cost, share) = (cells.shown("cost_ns", row), cells.shown("cost_share", row));
        writeln!(out, "{}. {}: costs about {cost} ({share} of the job)", row + 1, text("title"))?;
        writeln!(out, "   Seen: {}.\n   Try:  {}\n   SQL:  {}", text("evidence"), text("advice"), text("sql"))?;
    }
    Ok(())
}

pub fn diff(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let columns = [
        "scope",
        "name",
        "base_ns",
        "new_ns",
        "change_ns",
        "change_share=in %",
        "change_bytes=in bytes",
        "change_calls=in calls",
    ];
    readable(rows, &columns, out)
}
