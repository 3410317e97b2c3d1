//! The `calls` table: the columns of `events`, and each event's place in its call stack.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatchOptions, StringViewArray};
use arrow::datatypes::{Schema, SchemaRef};
use dft_model::table::{ArrayRef, RecordBatch, Row};
use dft_model::{Column, Columns, NO_FILE, NULL, Result, Text, known, table};
use dft_sql::{Pieces, Reading, Table};

use super::{Call, Stacks};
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
    /// For each chunk.
    placements: Vec<Placements>,
    names: StringViewArray,
}

/// Each column of [`Placement`] after the first, if it is wanted. A kind stands for the parent's name.
type Placements = [Column<Option<i64>>; 4];

/// A chunk's columns are made when the first of its threads comes by, and packed after the last.
fn place(job: &Job, firsts: &[usize], wanted: [bool; 4]) -> Vec<Placements> {
    let chunks: Vec<Mutex<(Placements, usize)>> = job.events.iter().map(|_| Mutex::default()).collect();
    Stacks::new(job).map(|_, calls| {
        let id = |call: &Call| (firsts[call.chunk as usize] + call.row as usize) as i64;
        let mut depths: Vec<u32> = Vec::with_capacity(calls.len());
        for same in calls.chunk_by(|a, b| a.chunk == b.chunk) {
            dft_memory::scattered();
            let rows = job.events[same[0].chunk as usize].len();
            let (columns, placed) = &mut *chunks[same[0].chunk as usize].lock().unwrap_or_else(PoisonError::into_inner);
            let mut lists = columns.each_mut().map(Column::all_mut);
            lists.iter_mut().zip(wanted).filter(|(_, wanted)| *wanted).for_each(|(list, _)| list.resize(rows, NULL));
            for call in same {
                let depth = call.parent().map_or(0, |parent| depths[parent] + 1);
                let parent = call.parent().map(|parent| &calls[parent]);
                let (parent, kind) = parent.map_or((NULL, NULL), |parent| (id(parent), parent.kind.into()));
                for (list, value) in lists.iter_mut().zip([parent, kind, depth.into(), call.self_ns]) {
                    list.get_mut(call.row as usize).into_iter().for_each(|cell| *cell = value);
                }
                depths.push(depth);
            }
            *placed += same.len();
            if *placed == rows {
                *columns = dft_memory::bulk(|| columns.each_ref().map(Column::packed));
            }
        }
    });
    chunks.into_iter().map(|chunk| chunk.into_inner().unwrap_or_else(PoisonError::into_inner).0).collect()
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
        let placements = if wanted.contains(&true) { place(&job, &firsts, wanted) } else { Vec::new() };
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
        let values = || self.placements[index][column - 1].slice(rows.clone());
        match Placement::TABLE.columns[column].name {
            "call_id" => integers(rows.map(|row| (self.firsts[index] + row) as i64).collect::<Vec<_>>()),
            "parent_name" => {
                let kinds: Vec<u32> =
                    values().iter().map(|&kind| known(kind).map_or(NO_FILE, |kind| kind as u32)).collect();
                look_up(&self.names, kinds)
            }
            _ => integers(values()),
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
