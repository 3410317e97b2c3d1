//! The `calls` table: the columns of `events`, and each event's place in its call stack.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arrow::array::{RecordBatchOptions, StringViewArray};
use arrow::datatypes::{Schema, SchemaRef};
use dft_model::table::{ArrayRef, RecordBatch, Row};
use dft_model::{Columns, NO_FILE, NULL, Result, Text, known, table};
use dft_sql::{Pieces, Reading, Table};

use super::Stacks;
use crate::query::{fetched, stored_files};
use crate::tables::events::{Event, EventColumns, JobEvents, chunk_pieces, integers, look_up};
use crate::{Job, Trace};

table! {
    /// An event in the call stack of its thread. The columns of `events` come first, and then these.
    pub struct Placement in "calls" {
        /// A number for the event, unique in this table.
        call_id: i64,
        /// The `call_id` of the innermost event that contains this one.
        parent: Option<i64>,
        /// That event's name.
        parent_name: Option<Text>,
        /// 0 for an outermost call.
        depth: i64,
        /// `dur_ns` less that of the direct children.
        self_ns: i64,
    }
}

pub struct CallsTable(pub Arc<Trace>);

/// Some columns of a job's `calls`.
pub(crate) struct Calls {
    events: JobEvents,
    columns: Vec<usize>,
    schema: SchemaRef,
    /// The id of each chunk's first event.
    firsts: Vec<usize>,
    /// For each chunk, and each column of [`Placement`] after the first that is wanted, its values. A kind stands for
    /// the parent's name.
    placements: Vec<[Vec<AtomicI64>; 4]>,
    names: StringViewArray,
}

/// A column's index in [`Placement`], if it is one of those.
fn own(column: usize) -> Option<usize> {
    column.checked_sub(Event::TABLE.columns.len())
}

fn of_events(columns: &[usize]) -> EventColumns {
    EventColumns::new(&columns.iter().copied().filter(|&column| own(column).is_none()).collect::<Vec<_>>())
}

impl Calls {
    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new([&Event::TABLE.schema().fields()[..], &Placement::TABLE.schema().fields()[..]].concat()))
    }

    /// What the readers must decode for these columns.
    pub fn needs(columns: &[usize]) -> Columns {
        of_events(columns).needs()
    }

    pub fn of(job: Arc<Job>, columns: &[usize]) -> Self {
        let mut count = 0;
        let firsts: Vec<usize> = job.events.iter().map(|chunk| (count, count += chunk.len()).0).collect();
        let wanted = [1, 2, 3, 4].map(|index| columns.iter().any(|&column| own(column) == Some(index)));
        let placements = job.map_chunks(|chunk| {
            let column = |wanted| (0..if wanted { chunk.len() } else { 0 }).map(|_| AtomicI64::new(NULL)).collect();
            dft_memory::bulk(|| wanted.map::<_, Vec<_>>(column))
        });
        if wanted.contains(&true) {
            Stacks::new(&job).map(|_, calls| {
                let id = |call: &super::Call| (firsts[call.chunk as usize] + call.row as usize) as i64;
                let mut depths: Vec<i64> = Vec::with_capacity(calls.len());
                for call in calls {
                    let depth = call.parent().map_or(0, |parent| depths[parent] + 1);
                    let parent = call.parent().map(|parent| &calls[parent]);
                    let (parent, kind) = parent.map_or((NULL, NULL), |parent| (id(parent), parent.kind.into()));
                    for (column, value) in
                        placements[call.chunk as usize].iter().zip([parent, kind, depth, call.self_ns])
                    {
                        column.get(call.row as usize).into_iter().for_each(|cell| cell.store(value, Relaxed));
                    }
                    depths.push(depth);
                }
            });
        }
        Self {
            names: StringViewArray::from_iter_values(job.kinds.iter().map(|kind| &kind.name)),
            events: JobEvents::new(of_events(columns), job),
            columns: columns.into(),
            schema: Arc::new(Self::schema().project(columns).expect("columns of the table")),
            firsts,
            placements,
        }
    }

    /// The chunks that have these values of `call_id`, each with its rows that do.
    pub fn chunks_of(&self, ids: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let from = self.firsts.partition_point(|&first| first <= ids.start).saturating_sub(1);
        let chunks = self.firsts.iter().zip(&self.events.job.events).enumerate().skip(from);
        chunks.take_while(move |(_, (first, _))| **first < ids.end).map(move |(index, (first, chunk))| {
            (index, ids.start.saturating_sub(*first)..chunk.len().min(ids.end - first))
        })
    }

    pub fn batch(&self, index: usize, rows: Range<usize>) -> RecordBatch {
        let events = self.events.batch(index, rows.clone());
        let mut of_events = events.columns().iter();
        let array = |&column: &usize| match own(column) {
            Some(column) => Some(self.array(column, index, rows.clone())),
            None => of_events.next().cloned(),
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let arrays = self.columns.iter().filter_map(array).collect();
        RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &options)
            .expect("columns follow the schema")
    }

    fn array(&self, column: usize, index: usize, rows: Range<usize>) -> ArrayRef {
        let values = || self.placements[index][column - 1][rows.clone()].iter().map(|cell| cell.load(Relaxed));
        match Placement::TABLE.columns[column].name {
            "call_id" => integers(rows.map(|row| (self.firsts[index] + row) as i64).collect::<Vec<_>>()),
            "parent_name" => {
                let kinds: Vec<u32> = values().map(|kind| known(kind).map_or(NO_FILE, |kind| kind as u32)).collect();
                look_up(&self.names, kinds)
            }
            _ => integers(values().collect::<Vec<_>>()),
        }
    }
}

impl Table for CallsTable {
    fn schema(&self) -> SchemaRef {
        Calls::schema()
    }

    fn scan(&self, columns: &[usize]) -> Result<Pieces> {
        let job = self.0.job_with(Calls::needs(columns))?;
        let calls = Calls::of(Arc::clone(&job), columns);
        Ok(chunk_pieces(job, move |index, rows| calls.batch(index, rows)))
    }

    fn reading(&self, columns: &[usize]) -> Result<Reading> {
        match stored_files(&self.0)? {
            Some(files) => Ok(files),
            None if self.0.cluster().is_some() => fetched(&self.0, columns),
            None => self.scan(columns).map(Reading::Pieces),
        }
    }
}
