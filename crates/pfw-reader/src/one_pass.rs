//! Streams events before the run's facts are known.
//!
//! Nearly always no record is repeated and a time's magnitude gives its unit. A query that needs no other facts
//! can run on that guess in constant memory, provided that its rows are held back until [`OnePass::confirm`].

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use dft_model::{EventChunk, Kind, Problem, Progress, Result};

use crate::decode::Notes;
use crate::facts::{self, guess_unit, to_nanoseconds};
use crate::scan::{Scan, ScratchPool, SplitReader};

pub struct OnePass {
    scan: Scan,
    progress: Arc<Progress>,
    scratch: ScratchPool,
    state: Mutex<State>,
    split_closed: Condvar,
}

struct State {
    notes: Vec<Option<Notes>>,
    open_splits: usize,
}

impl OnePass {
    pub fn new(scan: Scan, progress: Arc<Progress>) -> Arc<Self> {
        progress.begin(scan.bytes());
        let state = Mutex::new(State { notes: scan.splits.iter().map(|_| None).collect(), open_splits: 0 });
        Arc::new(Self { scan, progress, scratch: ScratchPool::default(), state, split_closed: Condvar::new() })
    }

    pub fn split_count(&self) -> usize {
        self.scan.splits.len()
    }

    pub fn open(self: &Arc<Self>, index: usize) -> Result<OnePassSplit> {
        let reader = Some(SplitReader::open(&self.scan, index, &self.scratch)?);
        self.state.lock().unwrap_or_else(PoisonError::into_inner).open_splits += 1;
        Ok(OnePassSplit { pass: Arc::clone(self), index, reader, units: Vec::new() })
    }

    /// The problems met, if the events given out so far were right. Waits until every open split is dropped.
    pub fn confirm(&self) -> Option<Vec<Problem>> {
        let mut state = self.split_closed.wait_while(self.state.lock().ok()?, |state| state.open_splits > 0).ok()?;
        let (scan, notes) = (&self.scan, std::mem::take(&mut state.notes));
        // A query with a limit reads only some splits; one whose predecessor is unread may have missed its unit.
        let follows_gap = |at: usize| notes[at].is_some() && notes[at - 1].is_none() && scan.splits[at].range.start > 0;
        if (1..notes.len()).any(follows_gap) {
            return None;
        }
        let notes: Vec<Notes> = notes.into_iter().map(Option::unwrap_or_default).collect();
        facts::confirm_guess(&scan.splits, &notes.iter().collect::<Vec<_>>())
    }
}

/// The events of one split. Their `kind` and `thread` ids are its own.
pub struct OnePassSplit {
    pass: Arc<OnePass>,
    index: usize,
    /// Taken only on drop.
    reader: Option<SplitReader>,
    units: Vec<i64>,
}

impl OnePassSplit {
    /// Moves to the next chunk, or returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        let more = reader.fill_chunk(&self.pass.progress)?;
        let (notes, chunk) = (&reader.builder.notes, &mut reader.builder.chunk);
        self.units.clear();
        self.units.extend(notes.threads.iter().map(|thread| guess_unit(thread.first_ts)));
        to_nanoseconds(chunk, notes.rows - chunk.len() as u64, &self.units, &notes.fractions);
        Ok(more)
    }

    fn reader(&self) -> &SplitReader {
        self.reader.as_ref().expect("taken only on drop")
    }

    pub fn chunk(&self) -> &EventChunk {
        &self.reader().builder.chunk
    }

    pub fn kinds(&self) -> &[Kind] {
        &self.reader().builder.notes.kinds
    }

    /// Each thread's pid and tid.
    pub fn threads(&self) -> impl Iterator<Item = (Option<i64>, Option<i64>)> {
        self.reader().builder.notes.threads.iter().map(|thread| (thread.pid, thread.tid))
    }
}

impl Drop for OnePassSplit {
    fn drop(&mut self) {
        let notes = self.reader.take().map(|reader| reader.close(&self.pass.scratch));
        // A query can scan twice; the notes that reach furthest cover both.
        let reach = |notes: &Option<Notes>| notes.as_ref().map(|notes| (notes.rows, notes.lines));
        let mut state = self.pass.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kept) = state.notes.get_mut(self.index).filter(|kept| reach(&notes) > reach(kept)) {
            *kept = notes;
        }
        state.open_splits -= 1;
        self.pass.split_closed.notify_all();
    }
}
