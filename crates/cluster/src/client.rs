//! A cluster as the analyzer uses it: through blocking calls that Ctrl-C can end.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::prelude::SessionConfig;
use dft_model::{Progress, Result};
use dft_sql::scan::{OnCluster, Origin, PieceSource, dealt};
use dft_sql::{Batches, Cluster, Messages};
use tokio::sync::oneshot;

use crate::shipping::Shipping;
use crate::steps::{MESSAGES, Step, StepExec, messages_in};
use crate::submission::{Submission, query_of};
use crate::{PARTITIONS, Secret, address, failure, for_cluster, runtime};

#[derive(Clone)]
pub struct Client {
    scheduler: String,
    secret: Secret,
}

impl Client {
    /// Reads the secret; the scheduler is not called until there is work.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { scheduler: address(url), secret: Secret::read()? })
    }

    /// Each job has a thread and a runtime of its own, since the caller may be inside another runtime or a fork.
    pub(crate) fn run(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
        progress: Arc<Progress>,
    ) -> Result<Batches> {
        let (query, Self { scheduler, secret }) = (query_of(plan, options)?, self.clone());
        let ((sender, batches), (wanted, abandoned)) = (sync_channel(2), oneshot::channel::<()>());
        let work = move || {
            let job = Submission { scheduler: &scheduler, secret: &secret };
            let deliver = |batch| sender.send(Some(Ok(batch))).is_ok();
            let ended = runtime(1).and_then(|runtime| runtime.block_on(job.run(query, abandoned, deliver)));
            let _ = sender.send(ended.err().map(Err));
        };
        let thread = Joined(Some(std::thread::Builder::new().spawn(work).map_err(failure)?));
        Ok(Box::new(Results { batches, _wanted: wanted, _thread: thread, progress }.fuse()))
    }
}

impl Cluster for Client {
    fn attach(&self, mut session: SessionStateBuilder, progress: Arc<Progress>) -> SessionStateBuilder {
        let config = for_cluster(session.config().take().unwrap_or_default(), &self.secret);
        let mut rules = PhysicalOptimizer::new().rules;
        rules.insert(0, Arc::new(Shipping { client: self.clone(), progress }));
        session.with_config(config.with_extension(Arc::new(OnCluster))).with_physical_optimizer_rules(rules)
    }

    fn gather(&self, parts: Vec<Bytes>, request: Bytes, progress: Arc<Progress>) -> Result<Messages<'static>> {
        let source = PieceSource::remote(Arc::clone(&MESSAGES), Origin::Parts(parts));
        let groups = dealt(0..source.pieces.count, source.partitions(PARTITIONS));
        let decoded = Arc::new(CoalescePartitionsExec::new(source.plan(groups, None)));
        let plan = StepExec::plan(Step::Conclude { request, worker: None }, decoded);
        Ok(messages_in(self.run(plan, for_cluster(SessionConfig::new(), &self.secret).options(), progress)?))
    }
}

/// Dropping the first two fields tells the thread to end the job, and the third waits until it has.
struct Results {
    /// None marks a good end, so that a thread that dies is not taken for one.
    batches: Receiver<Option<Result<RecordBatch>>>,
    _wanted: oneshot::Sender<()>,
    _thread: Joined,
    progress: Arc<Progress>,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Iterator for Results {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Err(cancelled) = self.progress.advance(0) {
                return Some(Err(cancelled));
            }
            match self.batches.recv_timeout(Duration::from_millis(50)) {
                Ok(batch) => return batch,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Some(Err(failure("the cluster's result is cut off"))),
            }
        }
    }
}
