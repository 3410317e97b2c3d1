//! What a reader implements.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Columns, Error, Recording, Result};

/// A file whose format is not known yet.
pub struct Candidate<'a> {
    pub path: &'a Path,
    /// The first few kilobytes, inflated if the file is gzip.
    pub head: &'a [u8],
}

pub trait Format: Sync {
    fn name(&self) -> &'static str;

    fn recognises(&self, candidate: &Candidate) -> bool;

    /// Whether the file is an export of this tool: a second copy of a trace, to be left out beside other inputs.
    fn is_export(&self, _candidate: &Candidate) -> bool {
        false
    }

    /// Reads all inputs of this format together, on the current rayon pool.
    ///
    /// Damage that leaves something intact goes into [`Recording::problems`] and is no error.
    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording>;
}

#[derive(Clone, Default)]
pub struct Request {
    pub columns: Columns,
    pub progress: Arc<Progress>,
}

/// How far the work is, and whether it should stop. Shared between the workers and whoever watches them.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// Begins a pass over `total` units of work; readers count bytes on disk.
    pub fn begin(&self, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// Counts finished work, and fails if the work was cancelled or has no more room to spill.
    pub fn advance(&self, units: u64) -> Result<()> {
        self.done.fetch_add(units, Relaxed);
        Error::check_spill()?;
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Units done, and units in all.
    pub fn position(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    /// Makes running work fail with [`Error::Cancelled`], or lets work run again.
    pub fn set_cancelled(&self, cancelled: bool) {
        self.cancelled.store(cancelled, Relaxed);
    }
}
