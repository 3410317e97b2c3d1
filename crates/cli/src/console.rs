//! What a command says beside its results: progress, notes and warnings, all on stderr.

use std::cell::Cell;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use dft_analyzer::{Answer, Cluster, Options, Remarks, Severity, Trace, problem_messages, units};
use dft_cluster::Client;
use dft_model::table::RecordBatch;
use dft_model::{Error, Progress, Result};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::args::{General, Source, Top};
use crate::print::{self, Format, printable};
use crate::{CHECK_FAILED, Failure};

/// How many rows a table for people shows, unless told otherwise.
const TABLE_ROWS: usize = 40;

pub type Out<'a> = &'a mut dyn Write;

pub fn say(label: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "{label}: {}", lines.join("\n"));
}

pub struct Console {
    pub format: Format,
    pub progress: Arc<Progress>,
    cluster: Option<Arc<dyn Cluster>>,
    strict: bool,
    check_failed: Cell<bool>,
    cancels: Cell<bool>,
}

impl Console {
    pub fn new(general: &General) -> Result<Self> {
        let cluster = general.cluster.as_deref().map(Client::new).transpose()?;
        Ok(Self {
            cluster: cluster.map(|client| Arc::new(client) as Arc<dyn Cluster>),
            format: general.format,
            progress: Arc::default(),
            strict: general.strict,
            check_failed: Cell::new(false),
            cancels: Cell::new(false),
        })
    }

    pub fn open(&self, source: &Source) -> Result<Arc<Trace>> {
        self.open_paths(&source.paths, source.selection.options())
    }

    pub fn open_paths(&self, paths: &[PathBuf], options: Options) -> Result<Arc<Trace>> {
        let trace = Arc::new(Trace::open(paths, options, Arc::clone(&self.progress))?.on_cluster(self.cluster.clone()));
        // The process ends with the command, and that frees a large trace faster than dropping it would.
        std::mem::forget(Arc::clone(&trace));
        Ok(trace)
    }

    /// Does some work on a trace with a progress bar, then reports what the trace's readers met.
    pub fn work<T>(&self, trace: &Trace, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = self.with_progress(work).and_then(|result| Error::check_spill().map(|()| result));
        let Remarks { problems, notes } = trace.remarks();
        for (severity, message) in problem_messages(&problems) {
            say(if severity == Severity::Note { "note" } else { "warning" }, &printable(&message));
        }
        notes.iter().for_each(|note| say("note", note));
        if self.strict && problems.iter().any(|problem| problem.severity == Severity::Damage) {
            self.fail_check();
        }
        result
    }

    /// Shows a bar if the work takes long and someone is watching.
    pub fn with_progress<T>(&self, work: impl FnOnce() -> T) -> T {
        if !io::stderr().is_terminal() {
            return work();
        }
        let (finished, wait) = channel::<()>();
        let progress = &*self.progress;
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let (mut bar, mut pause) = (None, Duration::from_millis(400));
                while wait.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    pause = Duration::from_millis(100);
                    let bar = bar.get_or_insert_with(|| ProgressBar::new(0));
                    let (done, total) = progress.position();
                    let template = if total > 0 {
                        "{spinner} {bar:40} {percent:>3}% {elapsed}"
                    } else {
                        "{spinner} analysing {elapsed}"
                    };
                    bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
                    bar.set_length(total);
                    bar.set_position(done);
                    bar.tick();
                }
                bar.iter().for_each(ProgressBar::finish_and_clear);
            });
            let _finished = finished;
            work()
        })
    }

    /// From now on these signals cancel the work in hand, so that it can clean up. A second one ends the process.
    pub fn cancel_on(&self, signals: &[i32]) -> io::Result<()> {
        let mut signals = signal_hook::iterator::Signals::new(signals)?;
        let progress = Arc::clone(&self.progress);
        std::thread::spawn(move || {
            for signal in signals.forever() {
                if progress.advance(0).is_err() {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                progress.set_cancelled(true);
            }
        });
        Ok(())
    }

    /// For commands that write a file or start a cluster's job, which must not be left half done.
    pub fn cancel_on_termination(&self) -> io::Result<()> {
        if self.cancels.replace(true) { Ok(()) } else { self.cancel_on(&[SIGINT, SIGTERM, SIGHUP]) }
    }

    pub fn fail_check(&self) {
        self.check_failed.set(true);
    }

    pub fn status(&self) -> u8 {
        if self.check_failed.get() { CHECK_FAILED } else { 0 }
    }

    pub fn print(&self, write: impl FnOnce(Out) -> Result<(), Failure>) -> Result<(), Failure> {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        write(&mut out)?;
        Ok(out.flush()?)
    }

    /// None if all rows are to be printed.
    pub fn most_rows(&self, top: &Top) -> Option<usize> {
        top.top.or((self.format == Format::Table).then_some(TABLE_ROWS)).filter(|&most| most > 0)
    }

    /// Prints an analysis: through `view` as a table for people, and otherwise with every column as it is.
    pub fn show(
        &self,
        answer: &Answer,
        top: Option<&Top>,
        view: impl FnOnce(&RecordBatch, Out) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let for_people = self.format == Format::Table;
        let all = answer.rows.num_rows() + answer.further_rows;
        let shown = top.and_then(|top| self.most_rows(top)).map_or(all, |most| all.min(most));
        let rows = answer.rows.slice(0, shown);
        let cut = (shown < all)
            .then(|| format!("{} not shown; --top 0 prints all", units::counted((all - shown) as i64, "more row")));
        let mut notes = cut.iter().chain(&answer.notes).peekable();
        self.print(|out| {
            if !for_people {
                notes.for_each(|note| say("note", note));
                return print::rows(self.format, &rows.schema(), [Ok(rows)].into_iter(), out);
            }
            view(&rows, out)?;
            if notes.peek().is_some() && shown > 0 {
                writeln!(out)?;
            }
            Ok(notes.try_for_each(|note| writeln!(out, "{}", printable(note)))?)
        })
    }
}
