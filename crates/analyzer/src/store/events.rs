//! The files of a store's `events` table.
//!
//! Events are cut into blocks in their own order, which keeps a process and a stretch of time together. Within a
//! block they are grouped by name and rank, so that a row group's statistics tell a query whether to read it.
//! `call_id` gives the order back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use bytes::Bytes;
use dft_model::table::Row;
use dft_model::{CHUNK_ROWS, Columns, Event, EventChunk, Map, NO_FILE, NULL, Result, table};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::{Deserialize, Serialize};

use super::{checksum, damaged};
use crate::Job;
use crate::calls::Calls;
use crate::tables::events::integers;

pub(super) const BLOCK_ROWS: usize = 2 * CHUNK_ROWS;
/// Each row group costs a few kilobytes of metadata, so rarer names share one.
const LEAST_GROUP_ROWS: usize = 8192;

table! {
    /// What a store adds to each row of `calls`, to read it back.
    pub struct Keys in "keys" {
        /// An index into the job's threads.
        thread_id: i64,
        /// An index into its kinds.
        kind_id: i64,
        /// An index into its paths.
        file_id: Option<i64>,
        /// The `epoch` argument.
        epoch_tag: Option<i64>,
        /// The `step` argument.
        step_tag: Option<i64>,
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EventFile {
    /// The `call_id` at which it begins.
    pub first: usize,
    pub rows: usize,
    /// Of each block but the last.
    pub block_rows: usize,
    pub bytes: u64,
    pub crc32: u32,
}

/// A job's events as the rows of a store.
pub(super) struct StoredRows<'a> {
    job: &'a Job,
    calls: Calls,
    pub schema: SchemaRef,
}

impl<'a> StoredRows<'a> {
    pub fn of(job: &'a Arc<Job>) -> Self {
        let all: Vec<usize> = (0..Calls::schema().fields().len()).collect();
        let schema = Schema::new([&Calls::schema().fields()[..], &Keys::TABLE.schema().fields()[..]].concat());
        Self { job, calls: Calls::of(Arc::clone(job), &all), schema: Arc::new(schema) }
    }

    fn batch(&self, index: usize, rows: Range<usize>) -> RecordBatch {
        let chunk = &self.job.events[index];
        let ids = [chunk.thread.slice(rows.clone()), chunk.kind.slice(rows.clone()), chunk.file.slice(rows.clone())];
        let [threads, kinds, files] =
            ids.map(|ids| ids.iter().map(|&id| if id == NO_FILE { NULL } else { id.into() }).collect());
        let (mut epochs, mut steps) = (vec![NULL; rows.len()], vec![NULL; rows.len()]);
        for tags in chunk.tags.iter().filter(|tags| rows.contains(&(tags.row as usize))) {
            let row = tags.row as usize - rows.start;
            (epochs[row], steps[row]) = (tags.epoch.unwrap_or(NULL), tags.step.unwrap_or(NULL));
        }
        let keys = [threads, kinds, files, epochs, steps].map(integers);
        let columns = [self.calls.batch(index, rows).columns(), &keys].concat();
        RecordBatch::try_new(Arc::clone(&self.schema), columns).expect("columns follow the schema")
    }

    /// The row groups of the block that has these values of `call_id`.
    pub fn row_groups(&self, ids: Range<usize>) -> impl Iterator<Item = RecordBatch> {
        let (mut batches, mut places) = (Vec::new(), Map::<(u32, u32), u32>::default());
        let (mut lists, mut keys) = (Vec::<Vec<(usize, usize)>>::new(), BTreeMap::new());
        for (index, rows) in self.calls.chunks_of(ids) {
            let chunk = &self.job.events[index];
            for (place, row) in rows.clone().enumerate() {
                let list =
                    places.entry((chunk.kind.at(row), chunk.thread.at(row))).or_insert_with_key(|&(kind, thread)| {
                        let of_name: &mut BTreeMap<_, u32> =
                            keys.entry(&self.job.kinds[kind as usize].name).or_default();
                        *of_name
                            .entry(self.job.rank(thread))
                            .or_insert_with(|| (lists.len() as u32, lists.push(Vec::new())).0)
                    });
                lists[*list as usize].push((batches.len(), place));
            }
            batches.push(self.batch(index, rows));
        }
        let (mut groups, mut rare) = (Vec::<Vec<(usize, usize)>>::new(), Vec::new());
        for of_name in keys.values() {
            let is_common = of_name.values().map(|&list| lists[list as usize].len()).sum::<usize>() >= LEAST_GROUP_ROWS;
            let mut own = Vec::new();
            for &list in of_name.values() {
                let group = if is_common { &mut own } else { &mut rare };
                group.append(&mut lists[list as usize]);
                groups.extend((group.len() >= LEAST_GROUP_ROWS).then(|| std::mem::take(group)));
            }
            groups.push(own);
        }
        groups.into_iter().chain([rare]).filter(|rows| !rows.is_empty()).map(move |rows| {
            let batches: Vec<&RecordBatch> = batches.iter().collect();
            arrow::compute::interleave_record_batch(&batches, &rows).expect("rows of these batches")
        })
    }
}

impl EventFile {
    pub fn read(&self, path: &Path, columns: Columns) -> Result<Vec<EventChunk>> {
        let bytes = std::fs::read(path).map_err(|cause| damaged(path, cause))?;
        if checksum(&bytes) != self.crc32 {
            return Err(damaged(path, "its checksum has changed"));
        }
        let wanted = |name: &str| {
            ["call_id", "start_ns", "dur_ns", "id", "bytes", "failed", "file_offset"].contains(&name)
                || Keys::TABLE.columns.iter().any(|key| key.name == name)
                || name == "args" && columns.args
        };
        let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(bytes)).and_then(|file| {
            let indices = file.schema().fields().iter().enumerate().filter(|(_, field)| wanted(field.name()));
            let mask = ProjectionMask::roots(file.parquet_schema(), indices.map(|(index, _)| index));
            file.with_projection(mask).with_batch_size(self.block_rows).build()
        });
        let (mut chunks, mut chunk) = (Vec::new(), EventChunk::default());
        for (block, first) in reader.map_err(|cause| damaged(path, cause))?.zip((self.first..).step_by(self.block_rows))
        {
            let block = block.map_err(|cause| damaged(path, cause))?;
            restore(&block, first, columns, &mut chunk, &mut chunks)
                .ok_or_else(|| damaged(path, "rows are missing"))?;
        }
        Ok(chunks)
    }
}

/// Adds a block's events to `chunks` in their own order. `chunk` is for reusing memory.
fn restore(
    block: &RecordBatch,
    first: usize,
    columns: Columns,
    chunk: &mut EventChunk,
    chunks: &mut Vec<EventChunk>,
) -> Option<()> {
    let column = |name| block.column_by_name(name)?.as_primitive_opt::<Int64Type>();
    let mut order = vec![usize::MAX; block.num_rows()];
    for (row, &id) in column("call_id")?.values().iter().enumerate() {
        *order.get_mut((id as usize).checked_sub(first)?)? = row;
    }
    let [thread, kind, file, epoch, step] = ["thread_id", "kind_id", "file_id", "epoch_tag", "step_tag"].map(column);
    let [start, dur, id, bytes, offset] = ["start_ns", "dur_ns", "id", "bytes", "file_offset"].map(column);
    let [thread, kind, file, epoch, step, start, dur, id, bytes, offset] =
        [thread?, kind?, file?, epoch?, step?, start?, dur?, id?, bytes?, offset?];
    let failed = block.column_by_name("failed")?.as_boolean_opt()?;
    let args = block.column_by_name("args").and_then(|args| args.as_string_opt::<i32>());
    for rows in order.chunks(CHUNK_ROWS) {
        chunk.clear();
        for &row in rows {
            let known = |column: &Int64Array| column.is_valid(row).then(|| column.value(row));
            let event = Event {
                thread: *thread.values().get(row)? as u32,
                kind: kind.value(row) as u32,
                start_ns: start.value(row),
                dur_ns: dur.value(row),
                id: known(id),
                bytes: known(bytes),
                failed: failed.is_valid(row).then(|| failed.value(row)),
                file: known(file).map(|file| file as u32),
                offset: known(offset),
                epoch: known(epoch),
                step: known(step),
            };
            chunk.push(event, columns);
            args.into_iter().for_each(|args| chunk.args.push(args.value(row)));
        }
        chunks.push(chunk.compacted());
    }
    Some(())
}
