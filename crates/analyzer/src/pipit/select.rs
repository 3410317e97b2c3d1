//! Narrows a job to the calls for which a SQL condition holds.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use dft_model::table::{ArrayRef, RecordBatch};
use dft_model::{Columns, Error, EventChunk, NULL, Result};
use dft_sql::{BATCH_ROWS, Batches, Engine, MemoryTable, Pieces, Statement, Table};
use rayon::prelude::*;

use super::{Lanes, TIMESTAMP, batch, column};
use crate::calls::CallsTable;
use crate::grouping::{Bucket, map_groups};
use crate::intervals::Interval;
use crate::tables::events::integers;
use crate::{Filter, Job, Trace};

/// Pipit's names for columns of `calls`.
const ALIASES: [(&str, &str); 4] =
    [("Name", "name"), ("time.inc", "dur_ns"), ("time.exc", "self_ns"), ("_depth", "depth")];
/// Pipit's columns that `calls` lacks.
const EXTRAS: [&str; 3] = ["Process", "Thread", TIMESTAMP];

/// `condition` is on the columns of `calls`, and on Pipit's. One that names only columns of a thread applies to
/// records of every kind. Any other selects events, and with them what happened during those.
pub fn filter(trace: &Arc<Trace>, condition: &str) -> Result<Job> {
    let job = trace.job_with(Columns::ALL)?;
    let lanes = Lanes::of(&job);
    let engine = Engine::new(rayon::current_num_threads(), Arc::clone(trace.progress()))?;
    engine.register("threads", Arc::new(MemoryTable::from(threads(&job, &lanes))))?;
    if let Ok(query) = engine.prepare(&format!("select thread_index from threads where (\n{condition}\n)")) {
        let mut narrowed = Job::clone(&job);
        narrowed.narrow(&Filter::default(), Some(&flags(&engine, query, job.threads.len())?))?;
        return Ok(narrowed);
    }
    engine.remove("threads")?;
    let calls = Calls { table: CallsTable(Arc::clone(trace)), facts: Arc::new((Arc::clone(&job), lanes)) };
    engine.register("calls", Arc::new(calls))?;
    let query = engine.prepare(&format!("select call_id from calls where (\n{condition}\n)"))?;
    let (kept, mut count) = (flags(&engine, query, job.event_count())?, 0);
    let firsts: Vec<usize> = job.events.iter().map(|chunk| (count, count += chunk.len()).0).collect();
    keep_events(&job, |index, chunk| kept[firsts[index]..][..chunk.len()].to_vec())
}

/// Which of `count` numbers a query returns.
fn flags(engine: &Engine, query: Statement, count: usize) -> Result<Vec<bool>> {
    let mut flags = vec![false; count];
    let not_a_condition = || Error::Query("the filter is not one condition".into());
    for batch in engine.run(query)? {
        for &number in batch?.column(0).as_primitive_opt::<Int64Type>().ok_or_else(not_a_condition)?.values() {
            *flags.get_mut(number as usize).ok_or_else(not_a_condition)? = true;
        }
    }
    Ok(flags)
}

fn threads(job: &Job, lanes: &Lanes) -> RecordBatch {
    batch([
        column("thread_index", job.per_thread(i64::from)),
        column("process", job.per_thread(|thread| job.process_number(thread))),
        column("host", job.per_thread(|thread| job.process(thread).host.clone())),
        column("pid", job.per_thread(|thread| job.process(thread).pid)),
        column("tid", job.threads.iter().map(|thread| thread.tid)),
        column("rank", job.per_thread(|thread| job.rank(thread))),
        column("Process", lanes.process.iter().copied()),
        column("Thread", lanes.thread.iter().copied()),
    ])
}

/// Keeps the flagged events of each chunk, and the messages, instants and samples that fall within those.
pub(super) fn keep_events(job: &Job, keep: impl Fn(usize, &EventChunk) -> Vec<bool> + Sync) -> Result<Job> {
    if !(job.aggregates.is_empty() && job.counters.is_empty()) {
        let choices = "process, host, pid, tid or rank, or with path=";
        return Err(Error::Missing(format!("some calls are known only as totals; filter those by {choices}")));
    }
    let mut narrowed = job.clone();
    narrowed.retain_events(keep);
    if !(job.messages.is_empty() && job.collectives.is_empty() && job.instants.is_empty() && job.samples.is_empty()) {
        let kept = Coverage::of(&narrowed, job.threads.len(), |chunk, row| Some(chunk.thread.at(row)));
        narrowed.retain_moments(|thread, time| kept.holds(thread, (time, time)));
    }
    Ok(narrowed)
}

/// For each lane, the intervals of some events that no other of them contains, in order.
pub(super) struct Coverage(Vec<Vec<Interval>>);

impl Coverage {
    /// `lane` gives the lane of each event that counts.
    pub fn of(job: &Job, lanes: usize, lane: impl Fn(&EventChunk, usize) -> Option<u32> + Sync) -> Self {
        let buckets = job.events.par_iter().map(|chunk| {
            let mut bucket = Bucket::default();
            for (row, lane) in (0..chunk.len()).filter_map(|row| Some((row, lane(chunk, row)?))) {
                bucket.push(lane, (chunk.start.at(row), chunk.end(row)));
            }
            bucket.sealed(lanes)
        });
        Self(map_groups(buckets.collect(), lanes, |_, mut intervals: Vec<Interval>| {
            intervals.sort_unstable_by_key(|&(start, end)| (start, std::cmp::Reverse(end)));
            intervals.dedup_by(|later, outer| later.1 <= outer.1);
            intervals
        }))
    }

    /// Whether one event contains the interval, ends included.
    pub fn holds(&self, lane: u32, (start, end): Interval) -> bool {
        let intervals = &self.0[lane as usize];
        intervals[..intervals.partition_point(|outer| outer.0 <= start)].last().is_some_and(|outer| end <= outer.1)
    }
}

/// `calls`, then [`ALIASES`], then [`EXTRAS`].
struct Calls {
    table: CallsTable,
    facts: Arc<(Arc<Job>, Lanes)>,
}

impl Table for Calls {
    fn schema(&self) -> SchemaRef {
        let own = self.table.schema();
        let alias = |(name, of): (&str, &str)| own.field_with_name(of).expect("a column").clone().with_name(name);
        let added = ALIASES.map(alias).into_iter().chain(EXTRAS.map(|name| Field::new(name, DataType::Int64, true)));
        Arc::new(Schema::new(own.fields().iter().cloned().chain(added.map(Arc::new)).collect::<Vec<_>>()))
    }

    fn scan(&self, columns: &[usize]) -> Result<Pieces> {
        let (own, schema) =
            (self.table.schema(), Arc::new(self.schema().project(columns).expect("columns of the table")));
        let source = |field: &Arc<Field>| {
            own.index_of(ALIASES.iter().find(|alias| alias.0 == field.name()).map_or(field.name(), |alias| alias.1))
                .ok()
        };
        let pieces = self.table.scan(&schema.fields().iter().filter_map(source).collect::<Vec<_>>())?;
        let facts = Arc::clone(&self.facts);
        let open = move |index: usize| {
            let (facts, schema) = (Arc::clone(&facts), Arc::clone(&schema));
            let extend = move |(number, batch): (usize, Result<RecordBatch>)| {
                let (batch, first) = (batch?, number * BATCH_ROWS);
                let (chunk, mut given) = (&facts.0.events[index], batch.columns().iter().cloned());
                let array = |field: &Arc<Field>| {
                    extra(field.name(), &facts.1, chunk, first..first + batch.num_rows()).or_else(|| given.next())
                };
                let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                let arrays = schema.fields().iter().filter_map(array).collect();
                Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options).expect("as in the schema"))
            };
            Ok(Box::new((pieces.open)(index)?.enumerate().map(extend)) as Batches)
        };
        Ok(Pieces { count: pieces.count, open: Arc::new(open) })
    }
}

fn extra(name: &str, lanes: &Lanes, chunk: &EventChunk, rows: std::ops::Range<usize>) -> Option<ArrayRef> {
    let threads = chunk.thread.slice(rows.clone());
    let threads = threads.iter();
    Some(integers(match name {
        "Process" => threads.map(|&thread| lanes.process[thread as usize].unwrap_or(NULL)).collect::<Vec<_>>(),
        "Thread" => threads.map(|&thread| lanes.thread[thread as usize]).collect(),
        TIMESTAMP => threads
            .zip(chunk.start.slice(rows).iter())
            .map(|(&thread, &start)| lanes.timestamp(thread, start))
            .collect(),
        _ => return None,
    }))
}
