//! Runs each command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::CommandFactory;
use dft_analyzer::compare::{self, Limit};
use dft_analyzer::export::ExportFormat;
use dft_analyzer::{Answer, Error, Session, Trace, tables, units};

use crate::args::{Cli, Command, Selection, Source, Top};
use crate::console::{Console, Out, say};
use crate::print::{self, Format};
use crate::{Failure, calls, shell, views};

/// A timeline for people has a line for each bin, and should fit a screen.
const DRAWN_BINS: usize = 40;

pub fn run(cli: Cli) -> Result<u8, Failure> {
    if let Some(threads) = cli.general.threads {
        dft_analyzer::set_threads(threads.get())?;
    }
    dft_memory::set_limit(cli.general.memory_limit.unwrap_or_else(dft_memory::default_limit));
    // Passing a limit on the size of files is then an error like a full disk, and leaves nothing half written.
    if !matches!(cli.command, Command::Record(_)) {
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    }
    if cli.general.cluster.is_some() && !runs_on_cluster(&cli.command) {
        let advice = "this command does not run on a cluster; export a store there, and give it that";
        return Err(Error::Usage(advice.into()).into());
    }
    let console = Console::new(&cli.general)?;
    if cli.general.cluster.is_some() && !matches!(cli.command, Command::Shell(_)) {
        console.cancel_on_termination()?;
    }
    match cli.command {
        Command::Summary(source) => console.print(|out| summary(&console, &*console.open(&source)?, out)),
        Command::Sql { query, source } => {
            let trace = console.open(&source)?;
            let rows = console.work(&trace, || Session::streaming(Arc::clone(&trace))?.query(&query))?;
            console.print(|out| print::rows(console.format, &rows.schema, rows.batches, out))
        }
        Command::Shell(source) => shell::run(&console, console.open(&source)?),
        Command::Merge { output, source } => merge(&console, &source, &output),
        Command::Bandwidth { by, layer, top, source } => {
            let arguments: Vec<&str> = [by.name()].into_iter().chain(layer.map(|layer| layer.name())).collect();
            console.show(&table(&console, &source, "bandwidth", &arguments)?, Some(&top), views::bandwidth)
        }
        Command::Timeline { bin, source } => {
            let trace = console.open(&source)?;
            let count = if console.format == Format::Table { DRAWN_BINS } else { tables::DEFAULT_BINS };
            console.show(&console.work(&trace, || tables::timeline(&trace, bin, count))?, None, views::timeline)
        }
        Command::Epochs { by, top, source } => {
            let (name, top) = match &*by {
                "rank" => ("rank_epochs", Some(&top)),
                "step" => ("steps", Some(&top)),
                _ => ("epochs", Some(&top).filter(|top| top.top.is_some())),
            };
            console.show(&table(&console, &source, name, &[])?, top, views::epochs)
        }
        Command::Iterations { each, top, source } => {
            let answer = table(&console, &source, "iterations", each.as_deref().as_slice())?;
            console.show(&answer, Some(&top), views::iterations)
        }
        Command::Phases { top, source } => {
            console.show(&table(&console, &source, "phases", &[])?, Some(&top), views::phases)
        }
        Command::Files { by, top, source } => {
            let most = console.most_rows(&top).map(|most| most.to_string());
            let arguments: Vec<&str> = [by.name()].into_iter().chain(most.as_deref()).collect();
            console.show(&table(&console, &source, "files", &arguments)?, Some(&top), views::files)
        }
        Command::Reuse(source) => console.show(&table(&console, &source, "reuse", &[])?, None, views::reuse),
        Command::Findings(source) => console.show(&table(&console, &source, "findings", &[])?, None, views::findings),
        Command::Profile(args) => calls::profile(&console, &args),
        Command::Comm(args) => calls::comm(&console, &args),
        Command::Export(args) => calls::export_job(&console, &args),
        Command::Report { output, source } => crate::report::report(&console, &source, &output),
        Command::Diff { base, new, fail_on, output, top, selection } => {
            diff(&console, [base, new], &fail_on, output.as_deref(), &top, &selection)
        }
        Command::Compare { runs, selection } => compare(&console, runs, &selection),
        Command::Record(args) => return Ok(crate::record::run(&console, &args)),
        Command::Cluster(service) => Ok(crate::cluster::run(&service)?),
        Command::Tables => console.print(|out| Ok(out.write_all(tables::reference().as_bytes())?)),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "dft-analyze", &mut script);
            console.print(|out| Ok(out.write_all(&script)?))
        }
    }?;
    Ok(console.status())
}

/// The others need all of a job's events in this process.
fn runs_on_cluster(command: &Command) -> bool {
    use Command::{Cluster, Comm, Compare, Diff, Export, Merge, Record, Report};
    match command {
        Export(args) => args.target == ExportFormat::Parquet,
        _ => !matches!(
            command,
            Merge { .. } | Report { .. } | Diff { .. } | Compare { .. } | Comm(_) | Record(_) | Cluster(_)
        ),
    }
}

/// Computes one of the tables that SQL has too.
pub fn table(console: &Console, source: &Source, name: &str, arguments: &[&str]) -> dft_model::Result<Answer> {
    let trace = console.open(source)?;
    let arguments: Vec<String> = arguments.iter().map(|&argument| argument.into()).collect();
    console.work(&trace, || tables::answer(&trace, name, &arguments))
}

pub fn summary(console: &Console, trace: &Trace, out: Out) -> Result<(), Failure> {
    let summary = console.work(trace, || trace.summary())?;
    match console.format {
        Format::Table => Ok(views::summary(&summary, out)?),
        Format::Json => print::summary_json(&summary, &trace.remarks().problems, out),
        Format::Csv => {
            let headline = Answer::of(std::slice::from_ref(&summary.headline)).rows;
            print::rows(Format::Csv, &headline.schema(), [Ok(headline)].into_iter(), out)
        }
    }
}

fn merge(console: &Console, source: &Source, output: &Path) -> Result<(), Failure> {
    let trace = console.open(source)?;
    console.cancel_on_termination()?;
    let merged = console.work(&trace, || dft_analyzer::merge(&trace, output))?;
    merged.notes.iter().for_each(|note| say("note", note));
    let (events, processes) =
        (units::counted(merged.events as i64, "event"), units::counted(merged.processes as i64, "process"));
    say(
        "merged",
        &format!("{events} of {processes} into {} ({})", output.display(), units::bytes(merged.bytes as i64)),
    );
    Ok(())
}

fn diff(
    console: &Console,
    paths: [PathBuf; 2],
    limits: &[Limit],
    output: Option<&Path>,
    top: &Top,
    selection: &Selection,
) -> Result<(), Failure> {
    let [base, new] = paths.map(|path| console.open_paths(&[path], selection.options()));
    let traces = [base?, new?];
    let [base, new] = traces.each_ref().map(|trace| console.work(trace, || trace.job()));
    let (base, new) = (base?, new?);
    let changes = console.with_progress(|| compare::diff(&base, &new));
    if let Some(output) = output {
        crate::report::diff(console, [&traces[0], &traces[1]], &changes, output)?;
    }
    // A reader that closes the pipe early must not turn a broken limit into a pass.
    let shown = console.show(&Answer::of(&changes), Some(top), views::diff);
    for limit in limits {
        if let Some(breach) = limit.breach(&changes)? {
            say("failed", &breach);
            console.fail_check();
        }
    }
    if console.status() == 0 { shown } else { Ok(()) }
}

fn compare(console: &Console, mut paths: Vec<PathBuf>, selection: &Selection) -> Result<(), Failure> {
    if paths.is_empty() {
        paths.push(".".into());
    }
    let mut runs = Vec::new();
    for path in paths {
        // Each run is freed before the next is read.
        let trace = Trace::open(std::slice::from_ref(&path), selection.options(), Arc::clone(&console.progress))?;
        runs.extend(console.work(&trace, || compare::runs(&path.to_string_lossy(), &trace))?);
    }
    console.show(&Answer::of(&compare::with_scaling(runs)), None, |rows, out| print::readable(rows, &[], out))
}
