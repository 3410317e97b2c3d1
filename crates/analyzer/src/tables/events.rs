//! The `events` table: compact chunks turned into Arrow, one requested column at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, Int64Array, RecordBatchOptions, StringViewArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::SchemaRef;
use dft_model::table::{ArrayRef, Cell, RecordBatch, Row};
use dft_model::{Columns, EventChunk, Kind, Layer, NO_FILE, NULL, Op, Text, table};
use dft_pfw_reader::OnePass;
use dft_sql::{BATCH_ROWS, Batches, Pieces};

use super::loans;
use crate::job::Job;
use crate::training::Place;

table! {
    /// One timed call or region. The tracer's own `start` and `end` are included.
    pub struct Event in "events" {
        /// As in `processes`.
        process: Option<i64>,
        /// The host's name.
        host: Option<Text>,
        /// The pid as written, which is unique only within a host, and is sometimes the rank.
        pid: Option<i64>,
        /// The thread id as written.
        tid: Option<i64>,
        /// The process's rank.
        rank: Option<i64>,
        /// The call or region.
        name: Text,
        /// Its category, as written.
        cat: Text,
        /// When it began, on its host's clock.
        start_ns: i64,
        /// How long it took.
        dur_ns: i64,
        /// `posix`, `stdio`, `mpiio`, `hdf5` and so on; null if it is not I/O.
        layer: Option<Layer>,
        /// `read`, `write`, `open`, `close`, `seek`, `stat`, `sync` or `meta`.
        op: Option<Op>,
        /// The path as the program gave it. A byte that is not UTF-8 reads `\xNN`.
        file: Option<Text>,
        /// What a read or write really moved: 0 if it failed.
        bytes: Option<i64>,
        /// Where a read or write began, if recorded, or where a seek left the position.
        file_offset: Option<i64>,
        /// Whether an I/O call failed, if its result was recorded.
        failed: Option<bool>,
        /// The epoch in which it starts, by the windows of its process, nearest ancestor or rank.
        epoch: Option<i64>,
        /// The step of its own process in which it starts, or else its `step` tag.
        step: Option<i64>,
        /// The tracer's number for it, which restarts in each process.
        id: Option<i64>,
        /// All other arguments, as JSON: `args->>'count'`, `json_get_int(args, 'count')`.
        args: String,
    }
}

/// Columns that a line holds by itself, so that they need no facts about the run.
const LINE_LOCAL: [&str; 12] =
    ["pid", "tid", "name", "cat", "start_ns", "dur_ns", "layer", "op", "bytes", "file_offset", "failed", "id"];

/// Some columns of the table.
#[derive(Clone)]
pub struct EventColumns {
    schema: SchemaRef,
}

/// For each column whose values follow from an id, those values.
type Dictionaries = Vec<Option<ArrayRef>>;

impl EventColumns {
    /// `indices` are into [`Event`]'s columns.
    pub fn new(indices: &[usize]) -> Self {
        Self { schema: Arc::new(Event::TABLE.schema().project(indices).expect("columns of the table")) }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.schema.fields().iter().map(|field| field.name().as_str())
    }

    pub fn are_line_local(&self) -> bool {
        self.names().all(|name| LINE_LOCAL.contains(&name))
    }

    /// What the readers must decode.
    pub fn needs(&self) -> Columns {
        let has = |column| self.names().any(|name| name == column);
        Columns { file: has("file"), offset: has("file_offset"), args: has("args") }
    }

    /// One piece for each chunk of the job's events, in order.
    pub fn of_job(self, job: Arc<Job>) -> Pieces {
        let events = JobEvents::new(self, Arc::clone(&job));
        chunk_pieces(job, move |index, rows| events.batch(index, rows))
    }

    /// One piece for each split, decoded as it is read. The columns must be line-local.
    pub(crate) fn of_one_pass(self, pass: Arc<OnePass>) -> Pieces {
        let count = pass.split_count();
        let open = move |index: usize| {
            let (columns, mut split) = (self.clone(), pass.open(index)?);
            let (mut start, mut dictionaries) = (0, Dictionaries::new());
            let mut next = move || {
                if start >= split.chunk().len() {
                    if !split.advance()? {
                        return Ok(None);
                    }
                    let dictionary = |name| match name {
                        "pid" => Some(array(split.threads().map(|(pid, _)| pid))),
                        "tid" => Some(array(split.threads().map(|(_, tid)| tid))),
                        _ => kind_dictionary(name, split.kinds()),
                    };
                    (start, dictionaries) = (0, columns.names().map(dictionary).collect());
                }
                let rows = start..split.chunk().len().min(start + BATCH_ROWS);
                start = rows.end;
                Ok(Some(columns.batch(split.chunk(), rows, &dictionaries, None, None)))
            };
            Ok(Box::new(std::iter::from_fn(move || next().transpose())) as Batches)
        };
        Pieces { count, open: Arc::new(open) }
    }

    /// There is no `job` for a streamed chunk. `index` is the chunk's place in the job, if the job holds it.
    fn batch(
        &self,
        chunk: &EventChunk,
        rows: Range<usize>,
        dictionaries: &Dictionaries,
        job: Option<&Arc<Job>>,
        index: Option<usize>,
    ) -> RecordBatch {
        let column = |(name, dictionary): (&str, &Option<ArrayRef>)| -> ArrayRef {
            let rows = rows.clone();
            match (name, dictionary, job) {
                ("name" | "cat" | "layer" | "op", Some(values), _) => look_up(values, chunk.kind.slice(rows)),
                ("file", Some(values), _) => look_up(values, chunk.file.slice(rows)),
                (_, Some(values), _) => look_up(values, chunk.thread.slice(rows)),
                ("start_ns", ..) => Arc::new(Int64Array::from(chunk.start.slice(rows).into_owned())),
                ("dur_ns", ..) => Arc::new(Int64Array::from(chunk.dur.slice(rows).into_owned())),
                ("bytes", ..) => integers(chunk.bytes.slice(rows)),
                ("file_offset", ..) => integers(chunk.offset.slice(rows)),
                ("id", ..) => integers(chunk.id.slice(rows)),
                ("failed", ..) => Arc::new(chunk.failed[rows].iter().collect::<BooleanArray>()),
                ("args", ..) => match job.zip(index) {
                    Some((job, index)) => loans::args(job, index, rows),
                    None => Arc::new(StringViewArray::from_iter_values(rows.map(|row| chunk.args.get(row)))),
                },
                ("epoch", _, Some(job)) => {
                    let mut hint = 0;
                    let number = |row| job.epochs.number(job.epochs.slot(chunk, row, &mut hint)).unwrap_or(NULL);
                    integers(rows.map(number).collect::<Vec<_>>())
                }
                ("step", _, Some(job)) => integers(steps(job, chunk, rows)),
                _ => unreachable!("{name} is neither line-local nor given its facts"),
            }
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let columns = self.names().zip(dictionaries).map(column).collect();
        RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)
            .expect("columns follow the schema")
    }
}

/// Some columns of a job's events.
pub(crate) struct JobEvents {
    pub job: Arc<Job>,
    columns: EventColumns,
    dictionaries: Dictionaries,
}

impl JobEvents {
    pub fn new(columns: EventColumns, job: Arc<Job>) -> Self {
        let threads = || 0..job.threads.len() as u32;
        let dictionary = |name| match name {
            "process" => Some(array(threads().map(|thread| job.process_number(thread)))),
            "host" => Some(array(threads().map(|thread| job.process(thread).host.clone()))),
            "pid" => Some(array(threads().map(|thread| job.process(thread).pid))),
            "tid" => Some(array(job.threads.iter().map(|thread| thread.tid))),
            "rank" => Some(array(threads().map(|thread| job.rank(thread)))),
            "file" => Some(Arc::new(StringViewArray::from_iter_values(job.files.iter())) as ArrayRef),
            _ => kind_dictionary(name, &job.kinds),
        };
        let dictionaries = columns.names().map(dictionary).collect();
        if columns.names().any(|name| name == "step") {
            job.steps();
        }
        Self { job, columns, dictionaries }
    }

    /// Rows of the job's chunk with this index.
    pub fn batch(&self, index: usize, rows: Range<usize>) -> RecordBatch {
        self.columns.batch(&self.job.events[index], rows, &self.dictionaries, Some(&self.job), Some(index))
    }

    /// Rows of a chunk that belongs to the job and is kept elsewhere.
    pub fn batch_of(&self, chunk: &EventChunk, rows: Range<usize>) -> RecordBatch {
        self.columns.batch(chunk, rows, &self.dictionaries, Some(&self.job), None)
    }
}

pub(crate) fn in_batches(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(BATCH_ROWS).map(move |start| start..rows.min(start + BATCH_ROWS))
}

/// One piece for each chunk of the job's events. `batch` is given a chunk's index, and some of its rows.
pub(crate) fn chunk_pieces(
    job: Arc<Job>,
    batch: impl Fn(usize, Range<usize>) -> RecordBatch + Send + Sync + 'static,
) -> Pieces {
    let (count, batch) = (job.events.len(), Arc::new(batch));
    let open = move |index: usize| {
        let batch = Arc::clone(&batch);
        Ok(Box::new(in_batches(job.events[index].len()).map(move |rows| Ok(batch(index, rows)))) as Batches)
    };
    Pieces { count, open: Arc::new(open) }
}

fn steps(job: &Job, chunk: &EventChunk, rows: Range<usize>) -> Vec<i64> {
    let (steps, mut hint) = (job.steps(), 0);
    let mut tagged =
        chunk.tags[chunk.tags.partition_point(|tags| (tags.row as usize) < rows.start)..].iter().peekable();
    let step = |row: usize| {
        let tag = tagged.next_if(|tags| tags.row as usize == row).and_then(|tags| tags.step).filter(|&tag| tag >= 0);
        let process = job.process_of(chunk.thread.at(row));
        match steps.place(process, chunk, row, job.kinds[chunk.kind.at(row) as usize].io.is_none(), &mut hint) {
            Place::In(index) => steps.own(process)[index].number,
            Place::Outside => tag.unwrap_or(NULL),
            Place::Around => NULL,
        }
    };
    rows.map(step).collect()
}

pub(super) fn array<T: Cell>(values: impl Iterator<Item = T>) -> ArrayRef {
    T::array(values.collect::<Vec<T>>().iter().map(Some))
}

fn kind_dictionary(column: &str, kinds: &[Kind]) -> Option<ArrayRef> {
    Some(match column {
        "name" => Text::array(kinds.iter().map(|kind| Some(&kind.name))),
        "cat" => Text::array(kinds.iter().map(|kind| Some(&kind.cat))),
        "layer" => array(kinds.iter().map(Kind::layer)),
        "op" => array(kinds.iter().map(Kind::op)),
        _ => return None,
    })
}

fn nulls<T>(values: &[T], is_known: impl Fn(&T) -> bool) -> Option<NullBuffer> {
    let known = NullBuffer::new(BooleanBuffer::collect_bool(values.len(), |row| is_known(&values[row])));
    (known.null_count() > 0).then_some(known)
}

/// A column in which [`NULL`] stands for null.
pub fn integers(values: impl Into<Vec<i64>>) -> ArrayRef {
    let mut values = values.into();
    let nulls = nulls(&values, |&value| value != NULL);
    if nulls.is_some() {
        // Some kernels compute on the slots of nulls too, where the sentinel would overflow.
        values.iter_mut().for_each(|value| *value = if *value == NULL { 0 } else { *value });
    }
    Arc::new(Int64Array::new(values.into(), nulls))
}

/// The value of each id; [`NO_FILE`] gives null.
pub fn look_up(values: &dyn Array, ids: impl Into<Vec<u32>>) -> ArrayRef {
    let ids = ids.into();
    let nulls = nulls(&ids, |&id| id != NO_FILE);
    let ids = UInt32Array::new(ids.into(), nulls);
    arrow::compute::take(values, &ids, None).expect("ids index their dictionary")
}
