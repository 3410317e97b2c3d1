//! The `profile`, `comm` and `export` commands.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use dft_analyzer::calls::ProfileView;
use dft_analyzer::comm::{self, CommView};
use dft_analyzer::export::{ExportFormat, export};
use dft_analyzer::units;
use dft_model::table::RecordBatch;

use crate::Failure;
use crate::args::{Source, Top, one_of};
use crate::commands::table;
use crate::console::{Console, say};
use crate::print::{Cells, Format, Grid, readable};
use crate::views::bar;

/// A larger matrix does not fit a screen, and is listed as pairs.
const MATRIX_RANKS: i64 = 10;
const NAME_CHARACTERS: usize = 80;

#[derive(Args)]
#[command(after_help = "Examples:
  dft-analyze profile traces/
  dft-analyze profile traces/ --by tree --rank 0
  dft-analyze profile pytorch-traces/ --by gpu")]
pub struct ProfileArgs {
    /// What each row stands for: a name, a name in one process, a call path, or a GPU
    #[arg(long, default_value = "name", value_parser = one_of(ProfileView::ALL, ProfileView::name))]
    by: ProfileView,
    /// The same as --by tree
    #[arg(long, conflicts_with = "by")]
    tree: bool,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    source: Source,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  dft-analyze comm scorep-run/\n  dft-analyze comm scorep-run/ --by time --bin 10ms"
)]
pub struct CommArgs {
    /// What each row stands for
    #[arg(long, default_value = "pair", value_parser = one_of(CommView::ALL, CommView::name))]
    by: CommView,
    /// The width of a bin of time; implies --by time [default: chosen to fit]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    bin: Option<i64>,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    source: Source,
}

#[derive(Args)]
#[command(after_help = "Examples:
  dft-analyze export traces/ --to parquet -o run.store
  dft-analyze export traces/ --to perfetto -o job.json.gz
  dft-analyze export traces/ --to flamegraph -o job.svg")]
// Here `--to` names the format.
#[command(mut_arg("to", |end| end.alias(None).long("until")))]
pub struct ExportArgs {
    /// What to write
    #[arg(long = "to", value_name = "FORMAT", value_parser = one_of(ExportFormat::ALL, ExportFormat::name))]
    pub target: ExportFormat,
    /// The store's folder, or the file: compressed if it ends in .gz, and for a flame graph drawn if it ends in .svg
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    #[command(flatten)]
    source: Source,
}

pub fn profile(console: &Console, args: &ProfileArgs) -> Result<(), Failure> {
    let by = if args.tree { ProfileView::Tree } else { args.by };
    let answer = table(console, &args.source, "profile", &[by.name()])?;
    match by {
        ProfileView::Gpu => console.show(&answer, Some(&args.top), gpus),
        ProfileView::Tree if console.format == Format::Table && args.top.top.is_none() => {
            console.show(&answer, None, |rows, out| calls(rows, true, out))
        }
        _ => console.show(&answer, Some(&args.top), |rows, out| calls(rows, false, out)),
    }
}

/// With `prune`, a tree leaves out the paths that take under a hundredth of the time.
fn calls(rows: &RecordBatch, prune: bool, out: &mut dyn Write) -> io::Result<()> {
    let (cells, all) = (Cells(rows), || 0..rows.num_rows());
    let mut columns = vec![
        ("process", "process"),
        ("rank", "rank"),
        ("self_ns", "self"),
        ("self_share", ""),
        ("inclusive_ns", "inclusive"),
        ("calls", "calls"),
        ("imbalance", "imbalance"),
        ("slowest_rank", "slowest"),
    ];
    let is_telling = |column| match column {
        "imbalance" => all().any(|row| cells.float(column, row) > Some(1.0)),
        _ => rows.column_by_name(column).is_some_and(|array| array.null_count() < array.len()),
    };
    columns.retain(|&(column, _)| is_telling(column));
    let header = columns.iter().map(|&(_, title)| (title, true)).chain([("cat", false), ("name", false)]);
    let mut grid = Grid::with_header(header.map(|(title, right)| (title.to_owned(), right)));
    let time = |row| cells.int("inclusive_ns", row).unwrap_or(0);
    let whole = all().filter(|&row| cells.int("depth", row) == Some(0)).map(time).fold(0, i64::saturating_add);
    let shown: Vec<usize> = all().filter(|&row| !prune || rows.num_rows() <= 40 || time(row) >= whole / 100).collect();
    for &row in &shown {
        let (indent, name) = (cells.int("depth", row).unwrap_or(0).min(40) as usize * 2, cells.shown("name", row));
        let name = format!(
            "{:indent$}{name:.NAME_CHARACTERS$}{}",
            "",
            if name.chars().count() > NAME_CHARACTERS { "…" } else { "" }
        );
        grid.push(columns.iter().map(|(column, _)| cells.shown(column, row)).chain([cells.shown("cat", row), name]));
    }
    grid.fit(columns.len() + 1);
    grid.write("", out)?;
    match rows.num_rows() - shown.len() {
        0 => Ok(()),
        hidden => writeln!(out, "\n{} under 1% not shown; --top 0 prints all", units::counted(hidden as i64, "path")),
    }
}

fn gpus(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let columns = [
        "rank",
        "device",
        "span_ns",
        "compute_ns",
        "comm_ns=communication",
        "overlap_ns=both",
        "copy_ns=copies",
        "idle_ns",
    ];
    readable(rows, &columns, out)
}

pub fn comm(console: &Console, args: &CommArgs) -> Result<(), Failure> {
    let (trace, by) = (console.open(&args.source)?, if args.bin.is_some() { CommView::Time } else { args.by });
    let answer = console.work(&trace, || comm::comm(&*trace.job()?, by, args.bin))?;
    let cells = Cells(&answer.rows);
    let is_near =
        |row| ["sender", "receiver"].iter().all(|end| cells.int(end, row).is_some_and(|rank| rank < MATRIX_RANKS));
    match by {
        CommView::Pair if args.top.top.is_none() && (0..answer.rows.num_rows()).all(is_near) => {
            console.show(&answer, None, matrix)
        }
        CommView::Size => {
            console.show(&answer, None, |rows, out| histogram(rows, &["min_bytes", "max_bytes"], "messages", out))
        }
        CommView::Time => console.show(&answer, None, |rows, out| histogram(rows, &["elapsed_ns"], "bytes", out)),
        _ => console.show(&answer, Some(&args.top), |rows, out| readable(rows, &[], out)),
    }
}

fn matrix(rows: &RecordBatch, out: &mut dyn Write) -> io::Result<()> {
    let cells = Cells(rows);
    let pair = |row| ["sender", "receiver"].map(|end| cells.int(end, row).unwrap_or(0));
    let Some(last) = (0..rows.num_rows()).flat_map(pair).max() else { return Ok(()) };
    let mut grid = Grid::with_header(
        [("from".into(), true)].into_iter().chain((0..=last).map(|rank| (format!("to {rank}"), true))),
    );
    for sender in 0..=last {
        let find = |receiver| (0..rows.num_rows()).find(|&row| pair(row) == [sender, receiver]);
        let bytes = (0..=last).map(|receiver| find(receiver).map_or("·".into(), |row| cells.shown("bytes", row)));
        grid.push([sender.to_string()].into_iter().chain(bytes));
    }
    grid.write("", out)?;
    let total = |column| (0..rows.num_rows()).filter_map(|row| cells.int(column, row)).fold(0, i64::saturating_add);
    writeln!(out, "\n{} in {}", units::bytes(total("bytes")), units::counted(total("messages"), "message"))
}

fn histogram(rows: &RecordBatch, keys: &[&str], drawn: &str, out: &mut dyn Write) -> io::Result<()> {
    let (cells, columns) = (Cells(rows), [keys, &["messages", "bytes"]].concat());
    let title = |column: &&str| (column.trim_end_matches("_ns").trim_end_matches("_bytes").to_owned(), true);
    let mut grid = Grid::with_header(columns.iter().map(title).chain([(String::new(), false)]));
    let height = |row| cells.int(drawn, row).unwrap_or(0) as f64;
    let peak = (0..rows.num_rows()).map(height).fold(1.0, f64::max);
    for row in 0..rows.num_rows() {
        grid.push(columns.iter().map(|column| cells.shown(column, row)).chain([bar(height(row) / peak, 40)]));
    }
    grid.write("", out)
}

pub fn export_job(console: &Console, args: &ExportArgs) -> Result<(), Failure> {
    let trace = console.open(&args.source)?;
    console.cancel_on_termination()?;
    let notes = console.work(&trace, || export(&trace, args.target, &args.output))?;
    notes.iter().for_each(|note| say("note", note));
    say("wrote", &args.output.to_string_lossy());
    Ok(())
}
