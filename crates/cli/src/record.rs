//! The `record` command: runs a program under the tracer, then presents its trace on stderr.

use std::io::{self, Write};
use std::time::Duration;

use dft_analyzer::{Options, units};
use dft_model::Error;
use dft_record::{Sampling, Trace};

use crate::console::{Console, say};
use crate::print::printable;
use crate::{FAILED, Failure, commands};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dft-analyze record -- python train.py
  dft-analyze record --only /p/lustre1/data -o traces -- ./solver input.cfg
  mpiexec -n 64 dft-analyze record -o traces -- ./solver
  dft-analyze record --system-only --duration 20s

The exit status is the program's.")]
pub struct Args {
    #[command(flatten)]
    recording: dft_record::Args,
    /// How often to sample the host's and the processes' counters; 0 for never
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_time)]
    sample_every: Duration,
    /// How long --system-only watches, such as 20s or 5min
    #[arg(long, value_name = "TIME", conflicts_with_all = ["command", "print_env"], value_parser = parse_time)]
    duration: Option<Duration>,
}

fn parse_time(text: &str) -> Result<Duration, Error> {
    let nanoseconds = u64::try_from(units::parse_duration(text)?);
    nanoseconds.map(Duration::from_nanos).map_err(|_| Error::Usage(format!("'{text}' is not a time of 0 or more")))
}

/// Returns the exit status.
pub fn run(console: &Console, args: &Args) -> u8 {
    let sampling = Sampling { interval: args.sample_every, duration: args.duration };
    let outcome = match dft_record::record(&args.recording, sampling) {
        Ok(outcome) => outcome,
        Err(error) => {
            say("error", &format!("{error:#}"));
            return FAILED;
        }
    };
    // Whatever goes wrong from here on, the status stays the program's.
    if let Some(Err(failure)) = outcome.trace.map(|trace| present(console, &args.recording, &trace)) {
        say("warning", &format!("cannot summarise the trace: {failure}"));
    }
    dft_record::exit_code(outcome.status)
}

fn present(console: &Console, args: &dft_record::Args, trace: &Trace) -> Result<(), Failure> {
    let (mut out, folder) = (Vec::from(b"\n"), trace.folder.to_string_lossy());
    commands::summary(console, &*console.open_paths(&trace.files, Options::default())?, &mut out)?;
    writeln!(out, "\nThe trace is in {} (run {}).", printable(&folder), trace.run_id)?;
    if args.has_default_scope() {
        writeln!(out, "It leaves out the system's and Python's own files; --include and --all-files widen that,")?;
        writeln!(out, "and --only and --exclude narrow it.")?;
    }
    if !trace.missing_counters.is_empty() {
        writeln!(out, "This host has no counters for: {}.", trace.missing_counters.join(", "))?;
    }
    Ok(io::stderr().write_all(&out)?)
}
