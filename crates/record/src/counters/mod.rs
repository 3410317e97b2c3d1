//! Samples the host's and the traced processes' counters, on the clock of the tracer's events.
//!
//! A value that ends in `_pct` is a share of the interval since the last sample. `read_bytes` and the like are amounts
//! in that interval, so that they add up to totals. Memory is a level.

mod gpu;
mod host;
mod processes;

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::notes::{self, Notes};
use crate::run::Run;
use host::Host;
use processes::Processes;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// The most that is lost if `record` itself is killed.
const FLUSH_EVERY: Duration = Duration::from_secs(2);

/// Samples on a thread of its own until it is stopped.
pub struct Sampler {
    program: mpsc::Sender<u32>,
    thread: JoinHandle<Vec<&'static str>>,
}

impl Sampler {
    /// Takes the readings that the first samples are measured from.
    pub fn prepare(run: &Run, interval: Duration) -> Self {
        let interval = interval.max(SHORTEST_INTERVAL);
        let (program, started) = mpsc::channel();
        let (run, mut turn) = (run.clone(), Turn::new(run));
        let host = turn.take().then(Host::new);
        let thread = thread::spawn(move || {
            let Ok(pid) = started.recv() else { return Vec::new() };
            let Ok(notes) = Notes::create(&run, "system", pid) else { return Vec::new() };
            let processes = (pid != std::process::id()).then(|| Processes::new(pid));
            Session { notes, host, processes, turn }.run(interval, &started)
        });
        Self { program, thread }
    }

    /// The host's samples are written under `pid`, which must be a process of the trace.
    pub fn start(&self, pid: u32) {
        let _ = self.program.send(pid);
    }

    /// Takes a last sample. Returns the sources that this host lacks.
    pub fn stop(self) -> Vec<&'static str> {
        drop(self.program);
        self.thread.join().unwrap_or_default()
    }
}

struct Session {
    notes: Notes,
    host: Option<Host>,
    processes: Option<Processes>,
    turn: Turn,
}

impl Session {
    fn run(mut self, interval: Duration, stop: &mpsc::Receiver<u32>) -> Vec<&'static str> {
        let (mut due, mut flushed) = (Instant::now(), Instant::now());
        loop {
            due = (due + interval).max(Instant::now());
            let is_last =
                stop.recv_timeout(due.saturating_duration_since(Instant::now())) != Err(RecvTimeoutError::Timeout);
            let time = notes::now();
            self.host.iter_mut().for_each(|host| host.sample(&mut self.notes, time));
            self.processes.iter_mut().for_each(|processes| processes.sample(&mut self.notes, time, is_last));
            if is_last {
                break;
            }
            if flushed.elapsed() >= FLUSH_EVERY {
                flushed = Instant::now();
                if self.notes.flush().is_err() {
                    break;
                }
                if self.host.is_none() {
                    self.host = self.turn.take().then(Host::new);
                }
            }
        }
        let missing = self.host.map(|host| host.missing()).unwrap_or_default();
        missing.iter().for_each(|source| self.notes.metadata("CM", "missing_counters", source));
        let _ = self.notes.flush();
        missing
    }
}

/// The right to sample this host, which one of a launcher's ranks holds until it ends.
struct Turn {
    marker: Option<PathBuf>,
    is_held: bool,
}

impl Turn {
    fn new(run: &Run) -> Self {
        let marker = run.launch.as_ref().map(|_| run.ranks_folder().join(format!("sampler-{}", notes::host_name())));
        Self { marker, is_held: false }
    }

    fn take(&mut self) -> bool {
        self.is_held = self.marker.as_ref().is_none_or(|marker| File::create_new(marker).is_ok());
        self.is_held
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.marker.iter().filter(|_| self.is_held).for_each(|marker| _ = fs::remove_file(marker));
    }
}

/// The number after `key` on the line that starts with it.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// Rounded to a tenth, and unknown for an interval too short to measure.
fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| (1000.0 * part as f64 / whole as f64).round() / 10.0)
}
