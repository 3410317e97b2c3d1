//! The operators that we add to a plan.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, LargeBinaryArray, RecordBatch};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use dft_model::{Error, wire};
use dft_sql::errors::into_engine;
use dft_sql::{Batches, Messages, Worker};
use futures::{StreamExt, TryStreamExt};

/// Of a table that has a row for each message.
pub(crate) static MESSAGES: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("message", DataType::LargeBinary, false)])));

pub(crate) fn row_of(message: Bytes) -> RecordBatch {
    let column = LargeBinaryArray::new(OffsetBuffer::from_lengths([message.len()]), Buffer::from(message), None);
    RecordBatch::try_new(Arc::clone(&MESSAGES), vec![Arc::new(column)]).expect("the one column")
}

pub(crate) fn messages_in<'a>(
    batches: impl Iterator<Item = dft_model::Result<RecordBatch>> + Send + 'a,
) -> Messages<'a> {
    Box::new(batches.flat_map(|batch| match batch {
        Ok(batch) => {
            let column = batch.column(0).as_binary::<i64>();
            (0..column.len()).map(|row| Ok(Bytes::copy_from_slice(column.value(row)))).collect()
        }
        Err(error) => vec![Err(error)],
    }))
}

pub(crate) fn rows_of(messages: Messages<'static>) -> Batches {
    Box::new(messages.map(|message| message.map(row_of)))
}

#[derive(Clone)]
pub(crate) enum Step {
    /// Gives each batch its own text, before a shuffle writes it.
    Compact,
    /// Turns all the messages of its one input partition into a worker's replies. Only an executor has a worker.
    Conclude { request: Bytes, worker: Option<Arc<dyn Worker>> },
}

/// Both steps keep their input's schema and partitions.
pub(crate) struct StepExec {
    pub step: Step,
    input: Arc<dyn ExecutionPlan>,
}

impl StepExec {
    pub fn plan(step: Step, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { step, input })
    }
}

impl fmt::Debug for StepExec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        match self.step {
            Step::Compact => "CompactExec",
            Step::Conclude { .. } => "ConcludeExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::plan(self.step.clone(), children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.execute(partition, context)?;
        Ok(match self.step.clone() {
            Step::Compact => {
                let compacted = input.map_ok(|batch| wire::batch::with_own_text(&batch));
                Box::pin(RecordBatchStreamAdapter::new(self.schema(), compacted))
            }
            Step::Conclude { request, worker } => conclude(request, worker.expect("only executors execute"), input),
        })
    }
}

fn conclude(
    request: Bytes,
    worker: Arc<dyn Worker>,
    mut input: SendableRecordBatchStream,
) -> SendableRecordBatchStream {
    let mut replies = RecordBatchReceiverStream::builder(Arc::clone(&MESSAGES), 2);
    let (sender, runtime) = (replies.tx(), tokio::runtime::Handle::current());
    replies.spawn_blocking(move || {
        // The scheduler must see the input's own error, which tells it which lost tasks to run again.
        let mut lost = None;
        let mut next = || runtime.block_on(input.next());
        let batches =
            std::iter::from_fn(|| Some(next()?.map_err(|error| (lost.get_or_insert(error), Error::Cancelled).1)));
        let mut reply = |message| sender.blocking_send(Ok(row_of(message))).map_err(|_| Error::Cancelled);
        let concluded = worker.conclude(&request, messages_in(batches), &mut reply);
        lost.map_or(concluded.map_err(into_engine), Err)
    });
    replies.build()
}
