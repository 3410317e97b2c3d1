//! The `dft-analyze` command: arguments, progress and printing. What it shows is computed in `dft-analyzer`.

mod args;
mod calls;
mod cluster;
mod commands;
mod console;
pub mod print;
mod record;
mod report;
mod shell;
pub mod views;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};

use clap::Parser;
use dft_memory::Limited;
use dft_model::Error;
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Limited<MiMalloc> = Limited(MiMalloc);

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const CHECK_FAILED: u8 = 3;
const INTERRUPTED: u8 = 130;

/// Why a command stopped.
#[derive(Debug)]
pub enum Failure {
    Analysis(Error),
    Output(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Analysis(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Analysis(error) => error.fmt(formatter),
            Self::Output(error) => write!(formatter, "cannot write the output: {error}"),
        }
    }
}

/// Runs a command line, whose first word is the program, and returns the exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    let cli = match args::Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        // The message quotes an argument, which may be a file's name from a glob.
        Err(error)
            if error.use_stderr()
                && arguments.iter().any(|it| it.to_string_lossy().contains(dft_report::is_unprintable)) =>
        {
            let _ = error.to_string().lines().try_for_each(|line| writeln!(io::stderr(), "{}", print::printable(line)));
            return USAGE;
        }
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { USAGE } else { 0 };
        }
    };
    match commands::run(cli) {
        Ok(status) => status,
        Err(Failure::Output(error)) if error.kind() == ErrorKind::BrokenPipe => 0,
        Err(Failure::Analysis(Error::Cancelled)) => INTERRUPTED,
        Err(failure) => {
            console::say("error", &failure.to_string());
            if matches!(failure, Failure::Analysis(Error::Usage(_))) { USAGE } else { FAILED }
        }
    }
}
