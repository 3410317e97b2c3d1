//! Tables that show a job's records as they are.

use std::sync::Arc;

use arrow::array::{RecordBatchOptions, StringViewArray};
use dft_model::table::{ArrayRef, RecordBatch, Row};
use dft_model::{Columns, Layer, Op, Result, Text, table};
use dft_sql::{BATCH_ROWS, Batches, Pieces};

use super::PIECE_ROWS;
use super::events::array;
use crate::Trace;
use crate::job::Job;

table! {
    /// One process: a host and a pid, until that pid ends and starts anew.
    pub struct ProcessRow in "processes" {
        /// Its number in this job, in order of host and pid.
        process: i64,
        /// The number of its parent, if that was traced too.
        parent: Option<i64>,
        /// The host's name.
        host: Option<Text>,
        /// The pid as written.
        pid: Option<i64>,
        /// Its parent's pid.
        ppid: Option<i64>,
        /// Its rank; a worker has its nearest ancestor's.
        rank: Option<i64>,
        /// Where the rank comes from: `record`, `file name`, `epoch owner`, `root process` or `ancestor`.
        rank_source: Option<Text>,
        /// The command line.
        command: Option<Text>,
        /// Its first recorded moment, on its host's clock.
        start_ns: Option<i64>,
        /// Its last.
        end_ns: Option<i64>,
        /// Whether the tracer saw it end; null where the format does not say.
        complete: Option<bool>,
        /// How far its host's clock is provably ahead of the job's.
        clock_offset_ns: i64,
        /// The id of its run, if the trace has one.
        run: Option<Text>,
        /// The input that holds it.
        source: String,
    }
}

table! {
    /// Calls that the tracer summed over an interval. They count in totals, and are never in `events`.
    pub struct AggregateRow in "aggregates" {
        /// As in `processes`.
        process: Option<i64>,
        /// The thread id as written.
        tid: Option<i64>,
        /// The process's rank.
        rank: Option<i64>,
        /// The call or region.
        name: Text,
        /// Its category.
        cat: Text,
        /// As in `events`.
        layer: Option<Layer>,
        /// As in `events`.
        op: Option<Op>,
        /// The file, if the tracer kept files apart.
        file: Option<String>,
        /// The start of the interval.
        start_ns: i64,
        /// The number of calls.
        calls: i64,
        /// Their summed time.
        dur_ns: Option<i64>,
        /// The bytes that they moved.
        bytes: Option<i64>,
        /// Whether the true bytes may be more, because the tracer's sum includes failures.
        lower_bound: bool,
        /// All arguments as JSON, with durations in nanoseconds.
        args: String,
    }
}

table! {
    /// One counter reading.
    pub struct SampleRow in "samples" {
        /// When it was taken, on its host's clock.
        time_ns: i64,
        /// The host's name.
        host: Option<Text>,
        /// The process that wrote it.
        process: Option<i64>,
        /// Its category, such as `sys`.
        cat: Text,
        /// The counter, such as `cpu.user_pct`.
        name: Text,
        /// The reading.
        value: f64,
    }
}

table! {
    /// One fact that the tracer or the program wrote about a process.
    pub struct MetadataRow in "metadata" {
        /// As in `processes`.
        process: Option<i64>,
        /// The thread id as written.
        tid: Option<i64>,
        /// The kind of record, such as `CM` or `thread_name`.
        record: Text,
        /// The key.
        name: Option<Text>,
        /// The value. An epoch marker's is a time in nanoseconds.
        value: Option<Text>,
        /// All arguments as JSON.
        args: String,
    }
}

/// For each process, how far its host's clock is ahead of the job's.
pub fn clock_offsets(job: &Job) -> Vec<i64> {
    let mut offsets = vec![0; job.processes.len()];
    job.threads.iter().zip(&job.clock_offsets).for_each(|(thread, &offset)| offsets[thread.process as usize] = offset);
    offsets
}

pub fn processes(job: &Job) -> Vec<ProcessRow> {
    let offsets = clock_offsets(job);
    let row = |(index, process): (usize, &dft_model::Process)| ProcessRow {
        process: index as i64,
        parent: job.parents[index].map(Into::into),
        host: process.host.clone(),
        pid: process.pid,
        ppid: process.ppid,
        rank: process.rank.as_ref().map(|&(rank, _)| rank),
        rank_source: process.rank.as_ref().map(|(_, source)| source.clone()),
        command: process.command.clone(),
        start_ns: process.start_ns,
        end_ns: process.end_ns,
        complete: process.complete,
        clock_offset_ns: offsets[index],
        run: process.run.clone(),
        source: job.sources[process.source as usize].path.to_string_lossy().into(),
    };
    job.members().map(row).collect()
}

/// A table with a row for each of a job's records, which a query can therefore make a batch at a time.
pub trait Listed: Row {
    type Record: Sync;
    /// What the readers must decode for its `args` column.
    const FOR_ARGS: Columns = Columns::ANALYSIS;

    fn records(job: &Job) -> &[Self::Record];

    /// The column of this name. Whole rows would clone shared texts, which all threads then contend for.
    fn column(job: &Job, records: &[Self::Record], name: &str) -> ArrayRef;
}

pub(super) fn pieces<R: Listed>(trace: &Trace, columns: Vec<usize>) -> Result<Pieces> {
    let schema = Arc::new(R::TABLE.schema().project(&columns).expect("columns of the table"));
    let job = trace.job_with(if schema.index_of("args").is_ok() { R::FOR_ARGS } else { Columns::ANALYSIS })?;
    let length = R::records(&job).len();
    let open = move |index: usize| {
        let (job, schema) = (Arc::clone(&job), Arc::clone(&schema));
        let batch = move |first: usize| {
            let records = &R::records(&job)[first..length.min(first + BATCH_ROWS)];
            let arrays = schema.fields().iter().map(|field| R::column(&job, records, field.name())).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(records.len()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options).expect("as in the schema"))
        };
        let firsts = (index * PIECE_ROWS..length.min((index + 1) * PIECE_ROWS)).step_by(BATCH_ROWS);
        Ok(Box::new(firsts.map(batch)) as Batches)
    };
    Ok(Pieces { count: length.div_ceil(PIECE_ROWS), open: Arc::new(open) })
}

fn texts<'a>(texts: impl Iterator<Item = impl Into<Option<&'a str>>>) -> ArrayRef {
    Arc::new(texts.map(Into::into).collect::<StringViewArray>())
}

/// A column that follows from each record's thread.
fn of_threads(job: &Job, threads: impl Iterator<Item = u32>, name: &str) -> ArrayRef {
    match name {
        "process" => array(threads.map(|thread| job.process_number(thread))),
        "tid" => array(threads.map(|thread| job.threads[thread as usize].tid)),
        "rank" => array(threads.map(|thread| job.rank(thread))),
        "host" => texts(threads.map(|thread| job.process(thread).host.as_deref())),
        _ => unreachable!("{name} is no column of a thread"),
    }
}

impl Listed for AggregateRow {
    type Record = dft_model::Aggregate;
    const FOR_ARGS: Columns = Columns::ALL;

    fn records(job: &Job) -> &[Self::Record] {
        &job.aggregates
    }

    fn column(job: &Job, aggregates: &[Self::Record], name: &str) -> ArrayRef {
        let (each, kinds) = (aggregates.iter(), aggregates.iter().map(|it| &job.kinds[it.kind as usize]));
        match name {
            "name" => texts(kinds.map(|kind| &*kind.name)),
            "cat" => texts(kinds.map(|kind| &*kind.cat)),
            "layer" => array(kinds.map(|kind| kind.layer())),
            "op" => array(kinds.map(|kind| kind.op())),
            "file" => texts(each.map(|it| it.file.map(|file| job.files.get(file)))),
            "start_ns" => array(each.map(|it| it.start_ns)),
            "calls" => array(each.map(|it| it.calls)),
            "dur_ns" => array(each.map(|it| it.dur_ns)),
            "bytes" => array(each.map(|it| it.bytes)),
            "lower_bound" => array(each.map(|it| it.lower_bound)),
            "args" => texts(each.map(|it| &*it.args)),
            _ => of_threads(job, each.map(|it| it.thread), name),
        }
    }
}

impl Listed for SampleRow {
    type Record = dft_model::Sample;

    fn records(job: &Job) -> &[Self::Record] {
        &job.samples
    }

    fn column(job: &Job, samples: &[Self::Record], name: &str) -> ArrayRef {
        let each = samples.iter();
        match name {
            "time_ns" => array(each.map(|it| it.time_ns)),
            "cat" => texts(each.map(|it| &*it.cat)),
            "name" => texts(each.map(|it| &*it.name)),
            "value" => array(each.map(|it| it.value)),
            _ => of_threads(job, each.map(|it| it.thread), name),
        }
    }
}

impl Listed for MetadataRow {
    type Record = dft_model::Metadata;

    fn records(job: &Job) -> &[Self::Record] {
        &job.metadata
    }

    fn column(job: &Job, metadata: &[Self::Record], name: &str) -> ArrayRef {
        let each = metadata.iter();
        match name {
            "record" => texts(each.map(|it| &*it.record)),
            "name" => texts(each.map(|it| it.name.as_deref())),
            "value" => texts(each.map(|it| it.value.as_deref())),
            "args" => texts(each.map(|it| &*it.args)),
            _ => of_threads(job, each.map(|it| it.thread), name),
        }
    }
}
