//! Writes our scans and operators into the plans that client, scheduler and executors send each other.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use bytes::Bytes;
use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use dft_model::{Error, wire};
use dft_sql::errors::into_engine;
use dft_sql::scan::{Origin, PieceSource};
use dft_sql::{Batches, Pieces, Recipes, Worker};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Borrowed;

use crate::failure;
use crate::steps::{Step, StepExec, rows_of};

/// Begins each node of ours. No protobuf message begins with a zero, and messages can differ between releases.
const MARK: &str = concat!("\0", env!("CARGO_PKG_VERSION"), "\0");

#[derive(Serialize, Deserialize)]
enum Node<'a> {
    Scan {
        /// No rows, for the schema.
        #[serde(with = "wire::batch")]
        empty: RecordBatch,
        kind: Kind<'a>,
        /// Only the pieces that the scan still has: the scheduler leaves a task those of its own partition.
        #[serde(borrow)]
        groups: Vec<Vec<&'a Borrowed>>,
        limit: Option<usize>,
    },
    Conclude(&'a Borrowed),
}

#[derive(Serialize, Deserialize)]
enum Kind<'a> {
    Table(#[serde(borrow)] &'a Borrowed),
    Parts,
    Batches,
}

pub(crate) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    worker: Option<Arc<dyn Worker>>,
}

impl Codec {
    pub fn new(worker: Option<Arc<dyn Worker>>) -> Self {
        Self { ballista: BallistaPhysicalExtensionCodec::default(), worker }
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("trace codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = if let Some((PieceSource { origin: Some(origin), .. }, groups, limit)) = PieceSource::of(&*plan) {
            let kind = match &**origin {
                Origin::Table(recipes) => Kind::Table(Borrowed::new(&recipes.common)),
                Origin::Parts(_) => Kind::Parts,
                Origin::Batches(_) => Kind::Batches,
            };
            let group = |pieces: Vec<usize>| pieces.iter().map(|&piece| Borrowed::new(&origin.each()[piece])).collect();
            let empty = RecordBatch::new_empty(plan.schema());
            Node::Scan { empty, kind, groups: groups.into_iter().map(group).collect(), limit }
        } else if let Some(StepExec { step: Step::Conclude { request, .. }, .. }) = plan.downcast_ref() {
            Node::Conclude(Borrowed::new(request))
        } else {
            return self.ballista.try_encode(plan, out, converter);
        };
        out.extend([MARK.as_bytes(), &wire::encode(&node)].concat());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let node = match bytes.strip_prefix(MARK.as_bytes()) {
            Some(node) => wire::decode(node).map_err(into_engine)?,
            None if bytes.starts_with(&[0]) => {
                return exec_err!("the client, the scheduler and the executors are not all of one release");
            }
            None => return self.ballista.try_decode(bytes, inputs, context, converter),
        };
        let owned = |bytes: &Borrowed| Bytes::copy_from_slice(bytes);
        match (node, inputs) {
            (Node::Conclude(request), [input]) => {
                let step = Step::Conclude { request: owned(request), worker: self.worker.clone() };
                Ok(StepExec::plan(step, Arc::clone(input)))
            }
            (Node::Scan { empty, kind, groups, limit }, []) => {
                let each = groups.iter().flatten().copied().map(owned).collect();
                let origin = match kind {
                    Kind::Table(common) => Origin::Table(Recipes { common: owned(common), each }),
                    Kind::Parts => Origin::Parts(each),
                    Kind::Batches => Origin::Batches(each),
                };
                let source = match &self.worker {
                    Some(worker) => PieceSource::new(empty.schema(), pieces(origin, Arc::clone(worker)), None),
                    None => PieceSource::remote(empty.schema(), origin),
                };
                let mut indices = 0..;
                let groups = groups.iter().map(|group| indices.by_ref().take(group.len()).collect());
                Ok(source.plan(groups.collect(), limit))
            }
            _ => exec_err!("an operator has the wrong number of inputs"),
        }
    }
}

/// Nothing is done until a piece is opened, as plans are decoded in the loop that keeps in touch with the scheduler.
fn pieces(origin: Origin, worker: Arc<dyn Worker>) -> Pieces {
    let (count, table) = (origin.each().len(), OnceLock::new());
    let open = move |index: usize| match &origin {
        Origin::Table(recipes) => {
            let table = table.get_or_init(|| worker.pieces(recipes.clone()));
            (table.as_ref().map_err(Error::duplicate)?.open)(index)
        }
        Origin::Parts(parts) => Ok(rows_of(worker.decode(&parts[index]))),
        Origin::Batches(batches) => {
            Ok(Box::new(std::iter::once(wire::batch::from_bytes(&batches[index]).map_err(failure))) as Batches)
        }
    };
    Pieces { count, open: Arc::new(open) }
}
