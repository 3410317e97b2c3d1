//! What an executor does.

use std::sync::Arc;

use bytes::Bytes;
use dft_model::{Error, EventChunk, Kind, Map, Progress, Result, wire};
use dft_pfw_reader::{Decoded, Notes, ScratchPool};
use dft_sql::{BATCH_ROWS, Batches, Messages, Pieces, Recipes, Table, Worker};
use rayon::prelude::*;

use super::messages::{Content, Facts, Fragment, Outcome, Part, Question, Reply, Request, Task};
use super::{parts, unexpected};
use crate::calls::{Calls, CallsTable};
use crate::inputs::Ready;
use crate::job::Sieve;
use crate::tables::events::{EventColumns, JobEvents, in_batches};
use crate::trace::Remarks;
use crate::training::may_mark;
use crate::{Answer, Job, Trace, store, tables};

type Sender<'a> = &'a mut dyn FnMut(Reply) -> Result<()>;

#[derive(Default)]
pub struct TraceWorker(ScratchPool);

impl Worker for TraceWorker {
    fn pieces(&self, recipes: Recipes) -> Result<Pieces> {
        let (columns, job, sieve): (Vec<usize>, Job, Sieve) = wire::decode(&recipes.common)?;
        let events = Arc::new(JobEvents::new(EventColumns::new(&columns), Arc::new(job)));
        let count = recipes.each.len();
        let open = move |index: usize| {
            let mut chunks = match wire::decode(&recipes.each[index])? {
                Part::Split(scan, facts) => scan.read_split(0, &facts.ok_or_else(unexpected)?)?,
                Part::Stored { path, file, columns } => file.read(&path, columns)?,
            };
            chunks.iter_mut().for_each(|chunk| sieve.sift(chunk, &events.job.kinds));
            let events = Arc::clone(&events);
            let batches = chunks.into_iter().flat_map(move |chunk| {
                let events = Arc::clone(&events);
                in_batches(chunk.len()).map(move |rows| Ok(events.batch_of(&chunk, rows)))
            });
            Ok(Box::new(batches) as Batches)
        };
        Ok(Pieces { count, open: Arc::new(open) })
    }

    fn decode(&self, task: &[u8]) -> Messages<'static> {
        let Task { index, part, outline } = match wire::decode(task) {
            Ok(task) => task,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let decoded = match part {
            Part::Split(scan, _) => scan.decode(0, &self.0, &Progress::default()).map(|mut decoded| {
                if outline {
                    decoded.chunks.iter_mut().for_each(|chunk| cut_to_outline(chunk, decoded.notes.kinds()));
                }
                (decoded.chunks, Some(Box::new(decoded.notes)))
            }),
            Part::Stored { path, file, columns } => file.read(&path, columns).map(|chunks| (chunks, None)),
        };
        // Bad input travels as a message, so that it is reported as it is without a cluster.
        let (chunks, end) =
            decoded.map_or_else(|error| (Vec::new(), Err(error)), |(chunks, notes)| (chunks, Ok(notes)));
        let contents = chunks.into_iter().map(|chunk| Content::Events(chunk.into())).chain([Content::End(end)]);
        let message = move |(place, content)| Ok(wire::encode(&Fragment { part: index, place, content }).into());
        Box::new(contents.enumerate().map(message))
    }

    fn conclude(&self, request: &[u8], decoded: Messages, reply: &mut dyn FnMut(Bytes) -> Result<()>) -> Result<()> {
        let request: Request = wire::decode(request)?;
        let fragments = decoded.par_bridge().map(|message| dft_memory::bulk(|| wire::decode(&message?)));
        let fragments = fragments.collect::<Result<_>>()?;
        let mut send = |message: Reply| reply(wire::encode(&message).into());
        let mut remarks = Remarks::default();
        let outcome =
            assemble(fragments, request.parts).and_then(|parts| answer(request, parts, &mut remarks, &mut send));
        send(Reply::End(remarks, outcome))
    }
}

/// Keeps the events that may mark an epoch, a step or a barrier, and each thread's first and last.
fn cut_to_outline(chunk: &mut EventChunk, kinds: &[Kind]) {
    let marks: Vec<bool> = kinds.iter().map(may_mark).collect();
    let mut keep: Vec<bool> = chunk.kind.iter().map(|kind| marks[kind as usize]).collect();
    let mut ends: Map<u32, (usize, usize)> = Map::default();
    for (row, thread) in chunk.thread.iter().enumerate() {
        let (first, last) = ends.entry(thread).or_insert((row, row));
        *first = if chunk.start.at(row) < chunk.start.at(*first) { row } else { *first };
        *last = if chunk.end(row) > chunk.end(*last) { row } else { *last };
    }
    let tagged = chunk.tags.iter().map(|tags| tags.row as usize);
    ends.into_values().flat_map(<[usize; 2]>::from).chain(tagged).for_each(|row| keep[row] = true);
    chunk.args.clear();
    chunk.retain(&keep);
}

type DecodedPart = (Vec<EventChunk>, Option<Box<Notes>>);

/// Fails unless each part came whole and once, whatever tasks were lost and run again.
fn assemble(mut fragments: Vec<Fragment>, count: usize) -> Result<Vec<DecodedPart>> {
    fragments.sort_unstable_by_key(|fragment| (fragment.part, fragment.place));
    let incomplete = || Error::Query("the executors' parts do not add up to the inputs; run again".into());
    let (mut parts, mut chunks) = (Vec::new(), Vec::new());
    for Fragment { part, place, content } in fragments {
        match content {
            _ if (part, place) != (parts.len(), chunks.len()) => return Err(incomplete()),
            Content::Events(chunk) => chunks.push(*chunk),
            Content::End(notes) => parts.push((std::mem::take(&mut chunks), notes?)),
        }
    }
    if parts.len() == count { Ok(parts) } else { Err(incomplete()) }
}

fn answer(request: Request, decoded: Vec<DecodedPart>, remarks: &mut Remarks, send: Sender) -> Result<Outcome> {
    let Request { inputs, options, columns, scan, outline, question, .. } = request;
    let (ready, settled) = match scan {
        Some(mut scan) => {
            let split = |(chunks, notes): DecodedPart| Some(Decoded { chunks, notes: *notes? });
            let splits: Vec<Decoded> = decoded.into_iter().map(split).collect::<Option<_>>().ok_or_else(unexpected)?;
            if outline && !scan.settles_by_notes(&splits) {
                return Ok(Outcome::NeedsEveryEvent);
            }
            let (recording, facts) = scan.settle(splits, &Progress::default())?;
            (Ready::Pfw(Box::new(recording)), Some((scan, facts)))
        }
        None => (Ready::Stored(decoded.into_iter().flat_map(|(chunks, _)| chunks).collect()), None),
    };
    let trace = Arc::new(Trace::of(inputs, options, Arc::default()));
    let job = trace.job_from(columns, ready)?;
    *remarks = trace.remarks();
    let mut rows = |answer: Answer| {
        let count = answer.rows.num_rows();
        let mut slices =
            (0..count.max(1)).step_by(8 * BATCH_ROWS).map(|first| (first, (count - first).min(8 * BATCH_ROWS)));
        slices.try_for_each(|(first, length)| send(Reply::Rows(answer.rows.slice(first, length))))?;
        Ok(Outcome::Rows { notes: answer.notes, further_rows: answer.further_rows })
    };
    match question {
        Question::Table { name, arguments } => rows(tables::answer(&trace, &name, &arguments)?),
        Question::Timeline { width_ns, count } => rows(tables::timeline(&trace, width_ns, count)?),
        Question::Summary => Ok(Outcome::Summary(trace.summary()?.into())),
        Question::Store(staging) => store::write(&trace, &staging).map(Outcome::Store),
        Question::Calls(columns) => {
            let schema = Calls::schema().project(&columns).map_err(|_| unexpected())?;
            send(Reply::Rows(arrow::array::RecordBatch::new_empty(schema.into())))?;
            let pieces = CallsTable(trace).scan(&columns)?;
            for index in 0..pieces.count {
                (pieces.open)(index)?.try_for_each(|batch| send(Reply::Rows(batch?)))?;
            }
            Ok(Outcome::Rows { notes: Vec::new(), further_rows: 0 })
        }
        Question::Facts { files } => {
            let sieve = job.sieve();
            let parts = match settled {
                Some((scan, facts)) => {
                    let files = files || sieve.needs_files();
                    let split = |index| Part::Split(scan.only(index), Some(facts.only(index, files)));
                    (0..scan.splits().len()).map(split).collect()
                }
                None => parts(trace.inputs(), columns)?.1,
            };
            Ok(Outcome::Facts(Box::new(Facts { job: job.without_records(files, true), sieve, parts })))
        }
    }
}
