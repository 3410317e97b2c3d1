//! Settles what no split can know alone, and applies it to the splits' columns.

mod names;
mod problems;
mod processes;
mod regions;
mod repeats;
mod side_records;
mod units;
mod writers;

use std::ops::Range;

use dft_model::{EventChunk, NO_FILE, Problem, Recording, Result, Set, Source, TextColumn};
pub(crate) use names::Numbering;
use problems::Problems;
use serde::{Deserialize, Serialize};
pub(crate) use units::{guess_unit, to_nanoseconds};
use writers::Writers;

use crate::decode::Notes;
use crate::json::{edit_args, quoted};
use crate::scan::{Decoded, Split};

/// Everything needed to turn any split of a [`Scan`](crate::Scan) into final events, without reading the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunFacts {
    splits: Vec<SplitFacts>,
}

/// Rows count from the start of the split. The first four are indexed by local id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SplitFacts {
    threads: Vec<u32>,
    units: Vec<i64>,
    kinds: Vec<u32>,
    files: Vec<u32>,
    fractions: Vec<(u64, i64, i64)>,
    repeated: Vec<Range<u64>>,
    resolved_args: Vec<ResolvedArg>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ResolvedArg {
    row: u64,
    written: String,
    key: String,
    json: String,
}

pub(crate) fn settle(splits: &[Split], decoded: &mut [Decoded], numbering: Numbering) -> Result<(Recording, RunFacts)> {
    let notes: Vec<&Notes> = decoded.iter().map(|decoded| &decoded.notes).collect();
    let mut recording = Recording::default();
    let first_splits = splits.iter().filter(|split| split.range.start == 0);
    recording.sources = first_splits.map(|split| Source { path: split.path.clone(), format: "pfw" }).collect();
    let mut problems = Problems::of_decoding(splits, &notes);

    let kinds = notes.iter().map(|notes| notes.kinds.iter().map(|kind| recording.kinds.intern(kind)).collect());
    let kinds: Vec<Vec<u32>> = kinds.collect();
    let (files, (writers, repeats)) = rayon::join(
        || names::resolve(splits, &notes, numbering, &mut recording.files),
        || {
            let writers = Writers::resolve(splits, &notes);
            let repeats = repeats::find(&writers, decoded, &kinds, &recording.sources);
            (writers, repeats)
        },
    );
    let repeats = repeats?;
    files.report(decoded, &mut problems);
    repeats.report(&mut problems);
    let threads = processes::identify(&writers, &repeats.same_host, &notes, &files.ids, &mut recording);

    let mut facts = RunFacts { splits: Vec::new() };
    for ((((index, kinds), files), threads), repeated) in
        kinds.into_iter().enumerate().zip(files.ids).zip(threads).zip(repeats.rows)
    {
        let resolved = notes[index].references.iter().filter(|&&(.., name)| files[name as usize] != NO_FILE);
        let resolved_args = resolved.map(|&(row, reference, name)| ResolvedArg {
            row,
            written: reference.written.into(),
            key: reference.resolved.into(),
            json: quoted(recording.files.get(files[name as usize])),
        });
        let resolved_args = resolved_args.collect();
        let units = writers.of_split[index].iter().map(|writer| writer.unit).collect();
        let fractions = notes[index].fractions.clone();
        facts.splits.push(SplitFacts { threads, units, kinds, files, fractions, repeated, resolved_args });
    }
    side_records::gather(splits, decoded, &facts, &writers, &mut recording, &mut problems);
    regions::gather_mpi(decoded, &facts, &mut recording, &mut problems);
    recording.places = regions::gather_places(decoded, &facts);
    recording.problems = problems.finish();
    Ok((recording, facts))
}

/// The problems of a run, if events read without its facts were right.
pub(crate) fn confirm_guess(splits: &[Split], notes: &[&Notes]) -> Option<Vec<Problem>> {
    let writers = Writers::resolve(splits, notes);
    let threads = notes.iter().flat_map(|notes| &notes.threads);
    let units_hold = threads.zip(writers.iter()).all(|(thread, writer)| guess_unit(thread.first_ts) == writer.unit);
    let metadata = notes.iter().flat_map(|notes| &notes.metadata);
    let runs: Set<_> =
        metadata.filter(|record| record.name.as_deref() == Some("run_id")).map(|run| &run.value).collect();
    let sound = units_hold && runs.len() <= 1 && read_once(splits, notes, &writers);
    sound.then(|| Problems::of_decoding(splits, notes).finish())
}

/// Whether the splits hold every event, and none twice.
fn read_once(splits: &[Split], notes: &[&Notes], writers: &Writers) -> bool {
    let all_text = !splits.iter().zip(notes).any(|(split, notes)| notes.holds_gzip && !split.gzip);
    all_text && repeats::Suspects::of(writers, notes).is_empty()
}

/// Repeats are found by comparing events, and fractions of a time unit are listed by row.
pub(crate) fn follow_from_notes(splits: &[Split], notes: &[&Notes]) -> bool {
    notes.iter().all(|notes| notes.fractions.is_empty()) && read_once(splits, notes, &Writers::resolve(splits, notes))
}

impl RunFacts {
    /// The facts for [`Scan::only`](crate::Scan::only). Without `files`, its events will name none.
    pub fn only(&self, index: usize, files: bool) -> Self {
        let facts = &self.splits[index];
        Self {
            splits: vec![SplitFacts { files: if files { facts.files.clone() } else { Vec::new() }, ..facts.clone() }],
        }
    }

    pub(crate) fn apply(&self, split: usize, mut chunks: Vec<EventChunk>) -> Vec<EventChunk> {
        let facts = &self.splits[split];
        let mut first = 0;
        for chunk in &mut chunks {
            let rows = first..first + chunk.len() as u64;
            first = rows.end;
            to_nanoseconds(chunk, rows.start, &facts.units, &facts.fractions);
            chunk.thread.replace_each(|thread| facts.threads[thread as usize]);
            chunk.kind.replace_each(|kind| facts.kinds[kind as usize]);
            chunk.file.replace_each(|file| facts.file(file?));
            facts.resolve_args(chunk, &rows);
            facts.drop_repeated(chunk, &rows);
        }
        chunks.retain(|chunk| !chunk.is_empty());
        chunks
    }
}

impl SplitFacts {
    #[inline]
    fn file(&self, local: u32) -> Option<u32> {
        self.files.get(local as usize).copied().filter(|&file| file != NO_FILE)
    }

    fn resolve_args(&self, chunk: &mut EventChunk, rows: &Range<u64>) {
        let from = self.resolved_args.partition_point(|arg| arg.row < rows.start);
        let mut pending = self.resolved_args[from..].iter().take_while(|arg| arg.row < rows.end).peekable();
        if chunk.args.is_empty() || pending.peek().is_none() {
            return;
        }
        let mut resolved = TextColumn::default();
        for (row, text) in rows.clone().zip(chunk.args.iter()) {
            if pending.peek().is_none_or(|arg| arg.row != row) {
                resolved.push(text);
                continue;
            }
            resolved.push(&edit_args(text, |args| {
                while let Some(arg) = pending.next_if(|arg| arg.row == row) {
                    args.remove(&arg.written);
                    args.insert(arg.key.clone(), arg.json.clone());
                }
            }));
        }
        chunk.args = resolved;
    }

    fn drop_repeated(&self, chunk: &mut EventChunk, rows: &Range<u64>) {
        let from = self.repeated.partition_point(|run| run.end <= rows.start);
        let mut keep = Vec::new();
        for run in self.repeated[from..].iter().take_while(|run| run.start < rows.end) {
            keep.resize(chunk.len(), true);
            let within = |row: u64| (row.clamp(rows.start, rows.end) - rows.start) as usize;
            keep[within(run.start)..within(run.end)].fill(false);
        }
        if !keep.is_empty() {
            chunk.retain(&keep);
        }
    }
}
