//! Runs work off the calling thread, which stays free to show progress and to notice Ctrl-C.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use dft_model::{Error, Progress, Result};
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(pydft_analyzer.errors, AnalysisError);
import_exception!(pydft_analyzer.errors, FileError);
import_exception!(pydft_analyzer.errors, InputError);
import_exception!(pydft_analyzer.errors, MissingDataError);
import_exception!(pydft_analyzer.errors, QueryError);
import_exception!(pydft_analyzer.errors, UsageError);

const POLL: Duration = Duration::from_millis(50);
/// As much as a main thread has, since planning a query recurses.
const STACK_BYTES: usize = 8 << 20;

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Io { .. } => FileError::new_err(message),
        Error::Input(_) => InputError::new_err(message),
        Error::Missing(_) => MissingDataError::new_err(message),
        Error::Usage(_) => UsageError::new_err(message),
        Error::Query(_) => QueryError::new_err(message),
        Error::Cancelled => AnalysisError::new_err(message),
    }
}

/// Gives freed memory back to the system. The allocator would do so only during later work, and a notebook may idle.
pub fn release_free_memory() {
    // SAFETY: this is the signature in mimalloc.h, and the command's crate links mimalloc as the global allocator.
    // The function may be called at any time, on any thread.
    unsafe extern "C" {
        safe fn mi_collect(force: bool);
    }
    mi_collect(true);
}

#[derive(Clone)]
pub struct Runner {
    /// 0 stands for one a core.
    pub threads: usize,
    pub progress: Arc<Progress>,
    /// Makes, for each call, an object with the methods `show(done, total)` and `close()`.
    pub watcher: Arc<Py<PyAny>>,
}

impl Runner {
    /// Each call has a pool of its own. A lasting one would have no threads in a forked child, and a worker that
    /// holds a trace's lock could steal another caller's work, which waits for that lock.
    pub fn run<T: Send>(&self, py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).stack_size(STACK_BYTES).build();
        let pool = pool.map_err(|cause| AnalysisError::new_err(format!("cannot start threads: {cause}")))?;
        let display = self.watcher.call0(py)?;
        let (mut result, mut interruption) = (None, None);
        py.detach(|| {
            pool.in_place_scope(|scope| {
                let ((finished, wait), result) = (channel::<()>(), &mut result);
                scope.spawn(move |_| {
                    *result = Some(work().and_then(|result| Error::check_spill().map(|()| result)));
                    drop(finished);
                });
                while interruption.is_none() && wait.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    let show = |py: Python| display.call_method1(py, "show", self.progress.position()).map(drop);
                    interruption = Python::attach(|py| py.check_signals().and_then(|()| show(py))).err();
                }
                if interruption.is_some() {
                    self.progress.set_cancelled(true);
                }
            });
        });
        if interruption.is_some() {
            self.progress.set_cancelled(false);
            self.progress.begin(0);
        }
        display.call_method0(py, "close")?;
        interruption.map_or_else(|| result.expect("the scope waits for its work").map_err(raise), Err)
    }
}
