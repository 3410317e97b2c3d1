//! Rows on their way to and from Python, through the Arrow C stream interface.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use dft_analyze::print::distinct_names;
use dft_model::{Error, Map, Progress, Result};
use dft_sql::{MemoryTable, Pieces};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rayon::prelude::*;

use crate::labels::{Draft, Labels, MOST_ROWS, SortedLabels};
use crate::work::raise;

const STREAM: &CStr = c"arrow_array_stream";
/// JSON is for parsing, not for grouping, so these columns stay plain text.
const JSON_COLUMNS: [&str; 2] = ["args", "Attributes"];
const SHORT_ROWS: usize = 2048;
const JOINED_ROWS: usize = 1 << 16;

/// A text column's labels, and its keys in parts.
pub type Encoded = (ArrayRef, Vec<ArrayRef>);

/// Rows whose text columns hold keys into `labels`.
///
/// Python joins the two, which Polars does three times as fast as it takes in Arrow's dictionaries.
#[pyclass(frozen, skip_from_py_object)]
#[derive(Clone)]
pub struct Frame {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// For each column of keys, its place, its name and a frame with one column of labels.
    #[pyo3(get)]
    labels: Vec<(usize, String, Frame)>,
    #[pyo3(get)]
    notes: Vec<String>,
}

#[pymethods]
impl Frame {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = RecordBatchIterator::new(self.coalesced(), Arc::clone(&self.schema));
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
    }
}

impl Frame {
    pub fn of_batches(schema: &SchemaRef, batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<Self> {
        let builder = Builder::new(schema);
        let drafts = builder.add_all(batches)?;
        builder.finish(drafts)
    }

    pub fn of_answer(answer: dft_analyzer::Answer) -> Result<Self> {
        Ok(Self { notes: answer.notes, ..Self::of_batches(&answer.rows.schema(), [Ok(answer.rows)])? })
    }

    /// The rows of some pieces, in order.
    pub fn of_pieces(schema: &SchemaRef, pieces: &Pieces, range: Range<usize>, progress: &Progress) -> Result<Self> {
        let builder = Builder::new(schema);
        let drafts = range.into_par_iter().map(|index| {
            progress.advance(0)?;
            builder.add_all((pieces.open)(index)?)
        });
        let drafts = drafts.collect::<Result<Vec<_>>>()?;
        builder.finish(drafts.into_iter().flatten().collect())
    }

    /// Inserts columns into a frame without labels: each one's place, in order, its name, its labels, and its keys in
    /// runs of whole batches.
    pub fn with_keys(self, columns: Vec<(usize, &str, Encoded)>) -> Self {
        let (mut fields, mut labels) = (self.schema.fields().to_vec(), Vec::new());
        let mut batches: Vec<Vec<ArrayRef>> = self.batches.iter().map(|batch| batch.columns().to_vec()).collect();
        for (index, name, (values, runs)) in columns {
            fields.insert(index, Arc::new(Field::new(name, runs[0].data_type().clone(), true)));
            let (mut run, mut start) = (0, 0);
            for arrays in &mut batches {
                if start == runs[run].len() {
                    (run, start) = (run + 1, 0);
                }
                let length = arrays[0].len();
                arrays.insert(index, runs[run].slice(start, length));
                start += length;
            }
            labels.push((index, name.into(), Self::of_labels(values)));
        }
        let schema = Arc::new(Schema::new(fields));
        let batch = |arrays| RecordBatch::try_new(Arc::clone(&schema), arrays).expect("columns follow the schema");
        Self { labels, ..Self::plain(batches.into_iter().map(batch).collect()) }
    }

    /// Joins short batches, as many small inputs give: Python's libraries pay for each one.
    fn coalesced(&self) -> Vec<Result<RecordBatch, ArrowError>> {
        let mut rows = 0;
        let is_joined = |last: &RecordBatch, next: &RecordBatch| {
            rows += last.num_rows();
            let is_joined = last.num_rows().max(next.num_rows()) < SHORT_ROWS && rows < JOINED_ROWS;
            if !is_joined {
                rows = 0;
            }
            is_joined
        };
        let join = |run: &[RecordBatch]| match run {
            [only] => Ok(only.clone()),
            _ => arrow::compute::concat_batches(&self.schema, run),
        };
        self.batches.chunk_by(is_joined).map(join).collect()
    }

    fn of_labels(values: ArrayRef) -> Self {
        Self::plain(vec![RecordBatch::try_from_iter([("label", values)]).expect("one column")])
    }

    fn plain(batches: Vec<RecordBatch>) -> Self {
        Self { schema: batches[0].schema(), batches, labels: Vec::new(), notes: Vec::new() }
    }
}

enum Column {
    Plain(ArrayRef),
    Text(Draft),
}

struct Builder<'a> {
    schema: &'a SchemaRef,
    /// For each column that is to have labels.
    labels: Vec<Option<Labels>>,
    /// Columns of one repeated integer. Most batches have one process, rank and epoch, and can share these.
    constants: Mutex<Map<Option<i64>, ArrayRef>>,
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => matches!(other, DataType::Utf8View | DataType::Utf8 | DataType::LargeUtf8),
    }
}

fn from_arrow(error: ArrowError) -> Error {
    Error::Query(error.to_string())
}

impl<'a> Builder<'a> {
    fn new(schema: &'a SchemaRef) -> Self {
        let has_labels = |field: &Field| is_text(field.data_type()) && !JSON_COLUMNS.contains(&field.name().as_str());
        let labels = schema.fields().iter().map(|field| has_labels(field).then(Labels::default)).collect();
        Self { schema, labels, constants: Mutex::default() }
    }

    fn add_all(&self, batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<Vec<Vec<Column>>> {
        let mut drafts = Vec::new();
        for batch in batches {
            let batch = batch?;
            for start in (0..batch.num_rows()).step_by(MOST_ROWS) {
                drafts.push(self.add(&batch.slice(start, MOST_ROWS.min(batch.num_rows() - start)))?);
            }
        }
        Ok(drafts)
    }

    fn add(&self, batch: &RecordBatch) -> Result<Vec<Column>> {
        let column = |(array, labels): (&ArrayRef, &Option<Labels>)| match labels {
            Some(labels) => {
                let texts = arrow::compute::cast(array, &DataType::Utf8View).map_err(from_arrow)?;
                Ok(Column::Text(labels.add(texts.as_string_view())))
            }
            None => Ok(Column::Plain(self.shared(array).unwrap_or_else(|| Arc::clone(array)))),
        };
        batch.columns().iter().zip(&self.labels).map(column).collect()
    }

    fn shared(&self, array: &ArrayRef) -> Option<ArrayRef> {
        let values = array.as_primitive_opt::<Int64Type>()?.values();
        let value = match array.null_count() {
            0 if values[1.min(values.len())..] == values[..values.len().saturating_sub(1)] => Some(*values.first()?),
            nulls if nulls > 0 && nulls == array.len() => None,
            _ => return None,
        };
        let mut constants = self.constants.lock().unwrap_or_else(PoisonError::into_inner);
        let longest = constants.entry(value).or_insert_with(|| Arc::clone(array));
        if longest.len() < array.len() {
            *longest = Arc::clone(array);
        }
        Some(longest.slice(0, array.len()))
    }

    fn finish(self, mut drafts: Vec<Vec<Column>>) -> Result<Frame> {
        if self.labels.is_empty() {
            return Ok(Frame::plain(vec![RecordBatch::new_empty(Arc::clone(self.schema))]));
        }
        if drafts.is_empty() {
            drafts.push(self.add(&RecordBatch::new_empty(Arc::clone(self.schema)))?);
        }
        let labels: Vec<_> = self.labels.into_iter().map(|labels| labels.map(Labels::sort)).collect();
        let arrays = |columns: Vec<Column>| -> Vec<ArrayRef> {
            let array = |(column, labels): (Column, &Option<SortedLabels>)| match column {
                Column::Plain(array) => array,
                Column::Text(draft) => labels.as_ref().expect("a draft has labels").keys(draft),
            };
            columns.into_iter().zip(&labels).map(array).collect()
        };
        let batches: Vec<_> = drafts.into_par_iter().map(arrays).collect();
        let names = distinct_names(self.schema);
        let field = |(name, array): (&String, &ArrayRef)| Field::new(name, array.data_type().clone(), true);
        let schema = Arc::new(Schema::new(names.iter().zip(&batches[0]).map(field).collect::<Vec<_>>()));
        let batches = batches.into_iter().map(|arrays| RecordBatch::try_new(Arc::clone(&schema), arrays));
        let batches = batches.collect::<Result<_, _>>().map_err(from_arrow)?;
        let labels = names.into_iter().zip(labels).enumerate();
        let labels = labels.filter_map(|(index, (name, labels))| Some((index, name, Frame::of_labels(labels?.values))));
        Ok(Frame { labels: labels.collect(), ..Frame::plain(batches) })
    }
}

/// Takes the rows of anything that has `__arrow_c_stream__`, without a copy.
pub fn import(source: &Bound<PyAny>) -> PyResult<MemoryTable> {
    let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?.cast().as_ptr();
    // SAFETY: a capsule of this name points to an ArrowArrayStream. `from_raw` moves it out, and leaves a released
    // one for the capsule's destructor.
    let reader = unsafe { ArrowArrayStreamReader::from_raw(stream) };
    let table = reader
        .and_then(|reader| Ok(MemoryTable { schema: reader.schema(), batches: reader.collect::<Result<_, _>>()? }));
    table.map_err(|error| raise(from_arrow(error)))
}
