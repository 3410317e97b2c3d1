//! The `calls` table: the columns of `events`, and each event's place in its call stack.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arrow::array::{RecordBatchOptions, StringViewArray};
use arrow::datatypes::{Schema, SchemaRef};
use dft_model::table::{ArrayRef, RecordBatch, Row};
use dft_model::{NO_FILE, NULL, Result, Text, known, table};
use dft_sql::{BATCH_ROWS, Batches, Pieces, Table};

use super::Stacks;
use crate::tables::events::{Event, EventColumns, integers, look_up};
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

/// For each event, in the order of the chunks: its parent, its parent's kind, its depth and its self time.
struct Placements {
    /// The id of each chunk's first event.
    firsts: Vec<usize>,
    columns: [Vec<AtomicI64>; 4],
    names: StringViewArray,
}

impl Placements {
    /// Fills only the columns of [`Placement`] that are `wanted`.
    fn of(job: &Job, wanted: &[usize]) -> Self {
        let mut count = 0;
        let firsts: Vec<usize> = job.events.iter().map(|chunk| (count, count += chunk.len()).0).collect();
        let column =
            |index| (0..if wanted.contains(&index) { count } else { 0 }).map(|_| AtomicI64::new(NULL)).collect();
        let columns: [Vec<AtomicI64>; 4] = [1, 2, 3, 4].map(column);
        if columns.iter().any(|column| !column.is_empty()) {
            Stacks::new(job).map(|_, calls| {
                let id = |call: &super::Call| firsts[call.chunk as usize] + call.row as usize;
                let mut depths: Vec<i64> = Vec::with_capacity(calls.len());
                for call in calls {
                    let depth = call.parent().map_or(0, |parent| depths[parent] + 1);
                    let parent = call.parent().map(|parent| &calls[parent]);
                    let (parent, kind) = parent.map_or((NULL, NULL), |parent| (id(parent) as i64, parent.kind.into()));
                    for (column, value) in columns.iter().zip([parent, kind, depth, call.self_ns]) {
                        column.get(id(call)).into_iter().for_each(|cell| cell.store(value, Relaxed));
                    }
                    depths.push(depth);
                }
            });
        }
        Self { firsts, columns, names: StringViewArray::from_iter_values(job.kinds.iter().map(|kind| &kind.name)) }
    }

    fn array(&self, column: usize, ids: std::ops::Range<usize>) -> ArrayRef {
        let values = || self.columns[column - 1][ids.clone()].iter().map(|cell| cell.load(Relaxed));
        match Placement::TABLE.columns[column].name {
            "call_id" => integers(&ids.map(|id| id as i64).collect::<Vec<_>>()),
            "parent_name" => {
                let kinds: Vec<u32> = values().map(|kind| known(kind).map_or(NO_FILE, |kind| kind as u32)).collect();
                look_up(&self.names, &kinds)
            }
            _ => integers(&values().collect::<Vec<_>>()),
        }
    }
}

impl Table for CallsTable {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new([&Event::TABLE.schema().fields()[..], &Placement::TABLE.schema().fields()[..]].concat()))
    }

    fn scan(&self, columns: &[usize]) -> Result<Pieces> {
        let own = |column: usize| column.checked_sub(Event::TABLE.columns.len());
        let of_events: Vec<usize> = columns.iter().copied().filter(|&column| own(column).is_none()).collect();
        let of_events = EventColumns::new(&of_events);
        let job = self.0.job_with(of_events.needs())?;
        let placements = Placements::of(&job, &columns.iter().copied().filter_map(own).collect::<Vec<_>>());
        let schema = Arc::new(self.schema().project(columns).expect("columns of the table"));
        let (shared, events) = (Arc::new((placements, columns.to_vec(), schema)), of_events.of_job(job));
        let open = move |index: usize| {
            let shared = Arc::clone(&shared);
            let extend = move |(number, batch): (usize, Result<RecordBatch>)| {
                let ((placements, columns, schema), batch) = (&*shared, batch?);
                let (first, mut of_events) = (placements.firsts[index] + number * BATCH_ROWS, batch.columns().iter());
                let array = |&column: &usize| match own(column) {
                    Some(column) => Some(placements.array(column, first..first + batch.num_rows())),
                    None => of_events.next().cloned(),
                };
                let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                let arrays = columns.iter().filter_map(array).collect();
                Ok(RecordBatch::try_new_with_options(Arc::clone(schema), arrays, &options)
                    .expect("columns follow the schema"))
            };
            Ok(Box::new((events.open)(index)?.enumerate().map(extend)) as Batches)
        };
        Ok(Pieces { count: events.count, open: Arc::new(open) })
    }
}
