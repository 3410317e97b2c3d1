//! Cuts the inputs into splits, and reads them.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dft_model::{CHUNK_ROWS, Columns, Error, EventChunk, Progress, Recording, Result, wire};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::decode::{Builder, BuilderMemory, Decoder, Notes};
use crate::facts::{self, Numbering, RunFacts};
use crate::shape::Shapes;
use crate::text::{Buffer, GZIP_MAGIC, Records};

/// A byte range of one input. It owns the records, or gzip members, that start in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub(crate) input: u32,
    #[serde(with = "wire::path")]
    pub(crate) path: PathBuf,
    /// As planned, so that a file that is still growing is read consistently.
    pub(crate) file_len: u64,
    pub(crate) gzip: bool,
    /// Whether its file is the only input.
    pub(crate) alone: bool,
    pub(crate) range: Range<u64>,
}

/// How work is cut up. Results do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tuning {
    /// By default, enough splits to keep every thread busy.
    pub split_bytes: Option<u64>,
    pub piece_bytes: usize,
    pub chunk_rows: usize,
    pub shapes: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        // A piece stays in the L2 cache between being read and being decoded.
        Self { split_bytes: None, piece_bytes: 256 << 10, chunk_rows: CHUNK_ROWS, shapes: true }
    }
}

/// The plan for reading a set of traces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub(crate) splits: Vec<Split>,
    pub(crate) columns: Columns,
    pub(crate) tuning: Tuning,
}

/// What one split holds. Its ids are its own, and its times are in the trace's unit.
pub struct Decoded {
    pub chunks: Vec<EventChunk>,
    pub notes: Notes,
}

impl Scan {
    pub fn plan(paths: &[PathBuf], columns: Columns) -> Result<Self> {
        Self::tuned(paths, columns, Tuning::default())
    }

    pub(crate) fn tuned(paths: &[PathBuf], columns: Columns, tuning: Tuning) -> Result<Self> {
        let whole_file = |(input, path): (usize, &PathBuf)| {
            let probe = || {
                let file = File::open(path)?;
                let mut magic = Vec::new();
                (&file).take(2).read_to_end(&mut magic)?;
                Ok((file.metadata()?.len(), !magic.is_empty() && GZIP_MAGIC.starts_with(&magic)))
            };
            let (file_len, gzip) = probe().map_err(Error::io(path))?;
            Ok(Split {
                input: input as u32,
                path: path.clone(),
                file_len,
                gzip,
                alone: paths.len() == 1,
                range: 0..file_len,
            })
        };
        let files = paths.par_iter().enumerate().map(whole_file).collect::<Result<Vec<_>>>()?;

        const USUAL_RATIO: u64 = 16;
        let text_bytes = |file: &Split| file.file_len * if file.gzip { USUAL_RATIO } else { 1 };
        let share = files.iter().map(text_bytes).sum::<u64>() / (16 * rayon::current_num_threads() as u64);
        let split_text = share.clamp(1 << 20, 24 << 20);
        let cut = |file: &Split| {
            let count = match tuning.split_bytes {
                Some(bytes) => file.file_len.div_ceil(bytes),
                None => text_bytes(file).div_ceil(split_text),
            };
            let (file, step) = (file.clone(), file.file_len.div_ceil(count.max(1)).max(1));
            let starts = (0..file.file_len.max(1)).step_by(step as usize);
            starts.map(move |start| Split { range: start..file.file_len.min(start + step), ..file.clone() })
        };
        Ok(Self { splits: files.iter().flat_map(cut).collect(), columns, tuning })
    }

    pub fn splits(&self) -> &[Split] {
        &self.splits
    }

    /// The inputs' size on disk.
    pub fn bytes(&self) -> u64 {
        self.splits.iter().map(|split| split.range.end - split.range.start).sum()
    }

    /// A scan of one of the splits, for another process.
    pub fn only(&self, index: usize) -> Self {
        Self { splits: vec![self.splits[index].clone()], ..*self }
    }

    /// Reads everything, on the current rayon pool.
    pub fn read(&mut self, progress: &Progress) -> Result<(Recording, RunFacts)> {
        // Aggregates and commands name files whichever columns the events need.
        self.columns.file = true;
        progress.begin(self.bytes());
        let scratch = ScratchPool::default();
        let decoded: Vec<Mutex<Option<Decoded>>> = self.splits.iter().map(|_| Mutex::default()).collect();
        let numbering = Mutex::new(Numbering::default());
        // Splits are begun in order, so that numbering their names, which is serial, goes on beside the decoding.
        decoded.iter().enumerate().par_bridge().try_for_each(|(index, place)| {
            let split = self.decode(index, &scratch, progress)?;
            *locked(place) = Some(split);
            let Ok(mut numbering) = numbering.try_lock() else { return Ok(()) };
            for place in decoded[numbering.next_split()..].iter().take(2 * rayon::current_num_threads()) {
                let Some(split) = &mut *locked(place) else { break };
                numbering.take(&mut split.notes.names);
            }
            Ok::<_, Error>(())
        })?;
        drop(scratch);
        let decoded = decoded.iter().filter_map(|place| locked(place).take()).collect();
        let numbering = std::mem::take(&mut *locked(&numbering));
        self.settle_from(numbering, decoded, progress)
    }

    /// Whether [`settle`](Self::settle) finds the same facts if events are left out of the chunks.
    pub fn settles_by_notes(&self, decoded: &[Decoded]) -> bool {
        facts::follow_from_notes(&self.splits, &decoded.iter().map(|decoded| &decoded.notes).collect::<Vec<_>>())
    }

    /// Makes a recording of all the splits.
    pub fn settle(&mut self, decoded: Vec<Decoded>, progress: &Progress) -> Result<(Recording, RunFacts)> {
        self.settle_from(Numbering::default(), decoded, progress)
    }

    fn settle_from(
        &mut self,
        numbering: Numbering,
        mut decoded: Vec<Decoded>,
        progress: &Progress,
    ) -> Result<(Recording, RunFacts)> {
        let mixed = self.splits.iter().zip(&decoded).filter(|(split, decoded)| !split.gzip && decoded.notes.holds_gzip);
        let mixed: Vec<u32> = mixed.map(|(split, _)| split.input).collect();
        if !mixed.is_empty() {
            self.splits.iter_mut().for_each(|split| split.gzip |= mixed.contains(&split.input));
            return self.read(progress);
        }

        let (mut recording, facts) = facts::settle(&self.splits, &mut decoded, numbering)?;
        let splits = decoded.into_par_iter().enumerate();
        recording.events = splits.flat_map_iter(|(index, decoded)| facts.apply(index, decoded.chunks)).collect();
        Ok((recording, facts))
    }

    /// One split's final events, given the facts that [`read`](Self::read) found.
    pub fn read_split(&self, index: usize, facts: &RunFacts) -> Result<Vec<EventChunk>> {
        Ok(facts.apply(index, self.decode(index, &ScratchPool::default(), &Progress::default())?.chunks))
    }

    pub fn decode(&self, index: usize, scratch: &ScratchPool, progress: &Progress) -> Result<Decoded> {
        let mut reader = SplitReader::open(self, index, scratch)?;
        let mut chunks = Vec::new();
        while reader.fill_chunk(progress)? {
            // A copy is exactly as large as its rows, and the working chunk stays warm in the cache.
            chunks.push(reader.builder.chunk.compacted());
        }
        Ok(Decoded { chunks, notes: reader.close(scratch) })
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a thread reuses from one split to the next, as fresh memory and learning shapes are both costly.
#[derive(Default)]
struct Scratch {
    piece: Buffer,
    shapes: Shapes,
    memory: BuilderMemory,
}

#[derive(Default)]
pub struct ScratchPool(Mutex<Vec<Scratch>>);

pub(crate) struct SplitReader {
    /// None after the last record.
    records: Option<Records>,
    path: PathBuf,
    unreported_bytes: Range<u64>,
    tuning: Tuning,
    scratch: Scratch,
    pub builder: Builder,
}

impl SplitReader {
    pub fn open(scan: &Scan, index: usize, pool: &ScratchPool) -> Result<Self> {
        let (split, tuning) = (&scan.splits[index], scan.tuning);
        let mut scratch = locked(&pool.0).pop().unwrap_or_default();
        scratch.shapes.forget_if_full();
        Ok(Self {
            records: Some(Records::open(split, tuning.piece_bytes)?),
            path: split.path.clone(),
            unreported_bytes: split.range.clone(),
            tuning,
            builder: Builder::new(scan.columns, std::mem::take(&mut scratch.memory)),
            scratch,
        })
    }

    /// Replaces the builder's chunk with the next events. Returns false when there are no more.
    pub fn fill_chunk(&mut self, progress: &Progress) -> Result<bool> {
        self.builder.chunk.clear();
        while let Some(records) = &mut self.records
            && self.builder.chunk.len() < self.tuning.chunk_rows
        {
            let shapes = self.tuning.shapes.then_some(&mut self.scratch.shapes);
            let mut decoder = Decoder { path: &self.path, shapes, builder: &mut self.builder };
            let more = records.advance(&mut self.scratch.piece, &mut |text| decoder.decode(text))?;
            let unreported = &mut self.unreported_bytes;
            let reached = records.source.position().clamp(unreported.start, unreported.end);
            progress.advance(reached - std::mem::replace(&mut unreported.start, reached))?;
            self.builder.notes.damage.append(&mut records.source.damage);
            if !more {
                self.records = None;
            }
        }
        Ok(!self.builder.chunk.is_empty())
    }

    pub fn close(mut self, pool: &ScratchPool) -> Notes {
        let notes;
        (notes, self.scratch.memory) = self.builder.finish();
        locked(&pool.0).push(self.scratch);
        notes
    }
}
