//! Runs a program under the tracer: the work behind `dft-analyze record`.
#![warn(missing_docs)]

mod child;
mod counters;
mod launch;
mod notes;
mod procfs;
mod run;
mod tails;
mod variables;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use child::exit_code;
use counters::Sampler;
use notes::Notes;
use run::Run;

/// What to run and trace.
#[derive(clap::Args, Debug)]
#[group(skip)]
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

    /// Run nothing, and sample this host until --duration has passed or Ctrl+C is pressed
    #[arg(long, conflicts_with_all = ["command", "print_env"])]
    pub system_only: bool,

    /// Run nothing, and print the shell commands that trace whatever is started after them
    #[arg(long, conflicts_with = "command")]
    pub print_env: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required_unless_present_any = ["print_env", "system_only"])]
    pub command: Vec<OsString>,
}

impl Args {
    /// Whether a program is traced, and nothing says which of its files.
    pub fn has_default_scope(&self) -> bool {
        !self.system_only
            && variables::scope(self).is_ok_and(|variables| variables.is_empty())
            && std::env::var_os("DFTRACER_DATA_DIR").is_none()
    }
}

/// How counters are sampled.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// Zero for never.
    pub interval: Duration,
    /// How long to watch a host on which no program is run. `None` waits for a signal.
    pub duration: Option<Duration>,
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
    /// Its own files.
    pub files: Vec<PathBuf>,
    /// What tells it from other runs.
    pub run_id: String,
    /// The sources of counters that this host lacks.
    pub missing_counters: Vec<&'static str>,
}

impl Trace {
    fn of(run: Run, missing_counters: Vec<&'static str>) -> Self {
        let paths = run.file_names().filter(|name| name.starts_with("trace-")).map(|name| run.folder.join(name));
        let files = paths.filter(|path| run.owns(path)).collect();
        Self { folder: run.folder, files, run_id: run.id, missing_counters }
    }
}

/// Runs the program to its end, traced if at all possible. Notices go to stderr.
pub fn record(args: &Args, sampling: Sampling) -> Result<Outcome> {
    if args.system_only {
        return watch_host(args, sampling);
    }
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
            command.env_remove("DFTRACER_ENABLE").envs(variables);
            Some(run)
        }
        // A job that has waited in a queue should not be lost for want of its trace.
        Err(error) => {
            notice(format_args!("{error:#}. The program runs untraced."));
            None
        }
    };

    let start = notes::now();
    let sampler =
        run.as_ref().filter(|_| !sampling.interval.is_zero()).map(|run| Sampler::prepare(run, sampling.interval));
    let ended = child::run(command, |pid| sampler.iter().for_each(|sampler| sampler.start(pid)));
    let missing_counters = sampler.map(Sampler::stop).unwrap_or_default();
    let (pid, status) = match ended {
        Ok(ended) => ended,
        Err(error) => {
            notice(format_args!("cannot run {}: {error}", program.display()));
            run.inspect(Run::remove_if_unused);
            let shell_code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            return Ok(Outcome { status: ExitStatus::from_raw(shell_code << 8), trace: None });
        }
    };
    let trace = run.filter(|run| {
        tails::fold(run);
        if !run.has_trace_of(pid) && note_untraced(run, &args.command, pid, start).is_ok() {
            let reason = "a statically linked or setuid program does not load the tracer";
            notice(format_args!("{} could not be traced: {reason}.", program.display()));
        }
        run.end()
    });
    let trace = trace.inspect(tails::wait_for_stragglers).map(|run| Trace::of(run, missing_counters));
    Ok(Outcome { status, trace: trace.filter(|trace| !trace.files.is_empty()) })
}

/// Stands in for the trace of a program that did not load the tracer, so that every later summary says so too.
fn note_untraced(run: &Run, command: &[OsString], pid: u32, start: u64) -> io::Result<()> {
    let mut notes = Notes::create(run, "untraced", pid)?;
    notes.metadata("CM", "untraced", &command[0].to_string_lossy());
    notes.lifetime(command, start);
    notes.flush()
}

fn watch_host(args: &Args, sampling: Sampling) -> Result<Outcome> {
    ensure!(!sampling.interval.is_zero(), "--system-only with --sample-every 0 would record nothing");
    let (run, pid, start) = (Run::begin(args)?, std::process::id(), notes::now());
    let sampler = Sampler::prepare(&run, sampling.interval);
    sampler.start(pid);
    if sampling.duration != Some(Duration::ZERO) {
        child::wait(sampling.duration)?;
    }
    let missing_counters = sampler.stop();
    let written = Notes::create(&run, "watch", pid).and_then(|mut notes| {
        notes.lifetime(&["dft-analyze", "record", "--system-only"].map(OsString::from), start);
        notes.flush()
    });
    written.with_context(|| format!("cannot write a trace into {}", run.folder.display()))?;
    let trace = run.end().then(|| Trace::of(run, missing_counters));
    Ok(Outcome { status: ExitStatus::default(), trace })
}

/// Unlike `eprintln!`, this does not panic on a closed stderr, which would lose the program's status.
fn notice(message: std::fmt::Arguments) {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    let _ = writeln!(io::stderr(), "dft-analyze: {}", message.to_string().chars().map(shown).collect::<String>());
}
