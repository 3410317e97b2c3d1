//! The whole `events` table. Its text is already held as ids, so making labels of it needs no hashing of rows.

use std::borrow::Cow;
use std::sync::Arc;

use dft_analyzer::Job;
use dft_analyzer::tables::events::{Event, EventColumns};
use dft_model::table::Row;
use dft_model::{EventChunk, Layer, Op, Progress, Result};
use rayon::prelude::*;

use crate::frame::{Encoded, Frame};
use crate::labels::SortedLabels;

/// Where a chunk has a text column's ids, and the text of each id.
type Source<'a> = (fn(&EventChunk) -> Cow<'_, [u32]>, Vec<Option<&'a str>>);

fn source<'a>(job: &'a Job, column: &str) -> Option<Source<'a>> {
    let of_kind = |text: fn(&'a dft_model::Kind) -> Option<&'a str>| -> Source<'a> {
        (|chunk| chunk.kind.all(), job.kinds.iter().map(text).collect())
    };
    Some(match column {
        "name" => of_kind(|kind| Some(&kind.name)),
        "cat" => of_kind(|kind| Some(&kind.cat)),
        "layer" => of_kind(|kind| kind.layer().map(Layer::name)),
        "op" => of_kind(|kind| kind.op().map(Op::name)),
        "host" => (|chunk| chunk.thread.all(), job.per_thread(|thread| job.process(thread).host.as_deref())),
        "file" => (|chunk| chunk.file.all(), job.files.iter().map(Some).collect()),
        _ => return None,
    })
}

/// The labels that occur, and each chunk's keys.
fn encode(job: &Job, (ids, mut texts): Source) -> Encoded {
    // Ids past the end, which stand for no file, share the last flag.
    let mut occurs = vec![false; texts.len() + 1];
    for chunk in &job.events {
        ids(chunk).iter().for_each(|&id| occurs[texts.len().min(id as usize)] = true);
    }
    texts.iter_mut().zip(occurs).for_each(|(text, occurs)| *text = text.filter(|_| occurs));
    let labels = SortedLabels::new(texts.into_iter());
    let keys = job.map_chunks(|chunk| labels.keys_of_ids(&ids(chunk)));
    (labels.values, keys.into_iter().filter(|keys| !keys.is_empty()).collect())
}

/// The job must have all its columns.
pub fn frame(job: &Arc<Job>, progress: &Progress) -> Result<Frame> {
    if job.event_count() == 0 {
        return Frame::of_batches(&Event::TABLE.schema(), []);
    }
    let names = Event::TABLE.columns.iter().map(|column| column.name);
    let (texts, others): (Vec<_>, Vec<_>) =
        names.enumerate().map(|(index, name)| (index, name, source(job, name))).partition(|column| column.2.is_some());
    let others: Vec<usize> = others.iter().map(|column| column.0).collect();
    let schema = Arc::new(Event::TABLE.schema().project(&others).expect("columns of the table"));
    let (texts, frame): (Vec<_>, _) = rayon::join(
        || {
            texts
                .into_par_iter()
                .filter_map(|(index, name, source)| Some((index, name, encode(job, source?))))
                .collect()
        },
        || {
            let pieces = EventColumns::new(&others).of_job(Arc::clone(job));
            Frame::of_pieces(&schema, &pieces, 0..pieces.count, progress)
        },
    );
    Ok(frame?.with_keys(texts))
}
