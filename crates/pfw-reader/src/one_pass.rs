//! Streams events before the run's facts are known.
//!
//! Nearly always no record is repeated and a time's magnitude gives its unit. A query that needs no other facts
//! can run on that guess in constant memory, provided that its rows are held back until [`OnePass::confirm`].

use std::sync::{Arc, Mutex};

use dft_model::{EventChunk, Kind, Problem, Progress, Result};

use crate::decode::Notes;
use crate::facts::{self, guess_unit, to_nanoseconds};
use crate::scan::{Scan, ScratchPool, SplitReader};

pub struct OnePass {
    scan: Scan,
    progress: Arc<Progress>,
    scratch: ScratchPool,
    notes: Vec<Mutex<Option<Notes>>>,
}

impl OnePass {
    pub fn new(scan: Scan, progress: Arc<Progress>) -> Arc<Self> {
        progress.begin(scan.bytes());
        let notes = scan.splits.iter().map(|_| Mutex::default()).collect();
        Arc::new(Self { scan, progress, scratch: ScratchPool::default(), notes })
    }

    pub fn split_count(&self) -> usize {
        self.notes.len()
    }

    pub fn open(self: &Arc<Self>, index: usize) -> Result<OnePassSplit> {
        let reader = Some(SplitReader::open(&self.scan, index, &self.scratch)?);
        Ok(OnePassSplit { pass: Arc::clone(self), index, reader, units: Vec::new() })
    }

    /// The problems met, if the events given out so far were right. Every split must have been dropped.
    pub fn confirm(self: Arc<Self>) -> Option<Vec<Problem>> {
        let Self { scan, notes, .. } = Arc::into_inner(self)?;
        let notes: Vec<Option<Notes>> = notes.into_iter().map(|notes| notes.into_inner().ok().flatten()).collect();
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
        if let Ok(mut kept) = self.pass.notes[self.index].lock()
            && reach(&notes) > reach(&kept)
        {
            *kept = notes;
        }
    }
}
