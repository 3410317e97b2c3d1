//! Runs a program under the tracer: the work behind `dft-analyze record`.
#![warn(missing_docs)]

mod child;
mod launch;
#[path = "../../tracer/preload/src/launchers.rs"]
mod launchers;
mod notes;
mod run;
mod tails;
mod variables;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::Result;

pub use child::exit_code;
use run::Run;

/// What to run and trace.
#[derive(clap::Args, Debug, Default)]
pub struct Args {
    /// The folder for the trace [default: a new one, here]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,

    /// Trace only the files under DIR [default: all but the system's and Python's own]
    #[arg(long, value_name = "DIR", visible_alias = "data-dir")]
    pub only: Vec<PathBuf>,

    /// Also trace the files under DIR
    #[arg(long, value_name = "DIR")]
    pub include: Vec<PathBuf>,

    /// Do not trace the files under DIR
    #[arg(long, value_name = "DIR")]
    pub exclude: Vec<PathBuf>,

    /// Trace the system's and Python's own files too
    #[arg(long, conflicts_with = "only")]
    pub all_files: bool,

    /// Name the run. Recordings with the same name are taken as one job [default: a new name]
    #[arg(long, value_name = "NAME", value_parser = run::parse_id)]
    pub run_id: Option<String>,

    /// Run nothing, and print the shell commands that trace whatever is started after them
    #[arg(long, conflicts_with = "command")]
    pub print_env: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required_unless_present = "print_env")]
    pub command: Vec<OsString>,
}

/// How a recording ended.
#[derive(Debug)]
pub struct Outcome {
    /// The program's own status.
    pub status: ExitStatus,
    /// The trace, if it is this process's turn to present it. Among a launcher's ranks, the last to end has the turn.
    pub trace: Option<Trace>,
}

/// A finished trace.
#[derive(Debug)]
pub struct Trace {
    /// Where its files are, perhaps beside those of other runs.
    pub folder: PathBuf,
    /// What tells it from those.
    pub run_id: String,
}

/// Runs the program to its end, traced if at all possible. Notices go to stderr.
pub fn record(args: &Args) -> Result<Outcome> {
    let scope = variables::scope(args)?;
    let traced = Run::begin(args).and_then(|run| Ok((variables::for_run(&run, scope)?, run)));
    let Some((program, arguments)) = args.command.split_first() else {
        io::stdout().write_all(&variables::as_shell_commands(&traced?.0))?;
        return Ok(Outcome { status: ExitStatus::default(), trace: None });
    };
    let mut command = Command::new(program);
    command.args(arguments);
    let run = match traced {
        Ok((variables, run)) => {
            command.envs(variables);
            Some(run)
        }
        // A job that has waited in a queue should not be lost for want of its trace.
        Err(error) => {
            notice(format_args!("{error:#}. The program runs untraced."));
            None
        }
    };

    let start = notes::now();
    let (pid, status) = match child::run(command) {
        Ok(ended) => ended,
        Err(error) => {
            notice(format_args!("cannot run {}: {error}", program.display()));
            run.inspect(Run::remove_if_unused);
            let shell_code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            return Ok(Outcome { status: ExitStatus::from_raw(shell_code << 8), trace: None });
        }
    };
    Ok(Outcome { status, trace: run.and_then(|run| finish(run, args, pid, start)) })
}

fn finish(run: Run, args: &Args, pid: u32, start: u64) -> Option<Trace> {
    tails::fold(&run);
    if !run.has_trace_of(pid) && notes::write_untraced(&run, &args.command, pid, start).is_ok() {
        notice(format_args!(
            "{} could not be traced: a statically linked or setuid program does not load the tracer.",
            args.command[0].display()
        ));
    }
    if !run.end() {
        return None;
    }
    tails::wait_for_stragglers(&run);
    Some(Trace { folder: run.folder, run_id: run.id })
}

/// Unlike `eprintln!`, this does not panic on a closed stderr, which would lose the program's status.
fn notice(message: std::fmt::Arguments) {
    let _ = writeln!(io::stderr(), "dft-analyze: {message}");
}
