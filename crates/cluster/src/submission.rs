//! One job's life, as its client sees it. Ballista's own client neither cancels a job nor removes its results.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use ballista_core::client::BallistaClient;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, KeyValuePair, PartitionLocation,
    execute_query_result, job_status,
};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use dft_model::{Error, Result};
use futures::TryStreamExt;
use tokio::sync::oneshot;
use tonic::transport::{Channel, Endpoint};

use crate::codec::Codec;
use crate::failures::{START_OVER, unpacked};
use crate::{MESSAGE_BYTES, PATIENCE, Secret, failure, for_cluster, root_cause};

const POLL: Duration = Duration::from_millis(10);
const ATTEMPTS: usize = 4;

type Scheduler = SchedulerGrpcClient<Channel>;

/// Waits this long for a scheduler that does not listen yet.
pub(crate) async fn connect(address: &str, secret: &Secret, wait: Duration) -> Result<Scheduler> {
    let endpoint = Endpoint::from_shared(format!("https://{address}"))
        .map_err(|_| Error::Usage(format!("'{address}' is not a cluster's address, such as node1:50050")))?;
    let (endpoint, began) = (secret.secure(endpoint).map_err(failure)?, Instant::now());
    loop {
        let error = match endpoint.connect().await {
            Ok(channel) => {
                let client = SchedulerGrpcClient::new(channel);
                return Ok(client.max_encoding_message_size(MESSAGE_BYTES).max_decoding_message_size(MESSAGE_BYTES));
            }
            Err(error) => error,
        };
        let cause = root_cause(&error);
        match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::ConnectionRefused) if began.elapsed() < wait => tokio::time::sleep(10 * POLL).await,
            Some(ErrorKind::InvalidData) => {
                let path = secret.path.display();
                return Err(failure(format!("refused: {address} is no scheduler with the secret in {path} ({cause})")));
            }
            _ => return Err(failure(format!("cannot reach the scheduler at {address}: {cause}"))),
        }
    }
}

pub(crate) fn query_of(plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<ExecuteQueryParams> {
    let plan = physical_plan_to_bytes_with_extension_codec(plan, &Codec::new(None))
        .map_err(|cause| failure(format!("this statement cannot run on a cluster: {:.200}", cause.message())))?;
    let setting = |entry: datafusion::config::ConfigEntry| KeyValuePair { key: entry.key, value: entry.value };
    Ok(ExecuteQueryParams {
        query: Some(Query::PhysicalPlan(plan.into())),
        settings: options.entries().into_iter().map(setting).collect(),
        session_id: ballista_core::ids::new_instance_id(),
        operation_id: ballista_core::ids::new_instance_id(),
    })
}

pub(crate) struct Submission<'a> {
    pub scheduler: &'a str,
    pub secret: &'a Secret,
}

/// Why one attempt at a job ended without its rows.
enum Setback {
    /// An executor was lost, and the others can do the job from its start.
    Loss(String),
    Failure(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

impl Submission<'_> {
    /// `deliver` returns whether more rows are wanted.
    pub async fn run(
        &self,
        query: ExecuteQueryParams,
        mut abandoned: oneshot::Receiver<()>,
        mut deliver: impl FnMut(RecordBatch) -> bool,
    ) -> Result<()> {
        let mut scheduler = tokio::select! {
            scheduler = connect(self.scheduler, self.secret, PATIENCE / 5) => scheduler?,
            _ = &mut abandoned => return Err(Error::Cancelled),
        };
        let (mut attempts, mut has_delivered) = (1.., false);
        loop {
            let deliver = |batch| (has_delivered = true, deliver(batch)).1;
            match self.attempt(&mut scheduler, query.clone(), &mut abandoned, deliver).await {
                Ok(()) => return Ok(()),
                Err(Setback::Failure(error)) => return Err(error),
                Err(Setback::Loss(_)) if !has_delivered && attempts.next() < Some(ATTEMPTS) => {}
                Err(Setback::Loss(cause)) => return Err(failure(format!("an executor was lost ({cause}); run again"))),
            }
        }
    }

    async fn attempt(
        &self,
        scheduler: &mut Scheduler,
        query: ExecuteQueryParams,
        abandoned: &mut oneshot::Receiver<()>,
        deliver: impl FnMut(RecordBatch) -> bool,
    ) -> Result<(), Setback> {
        let mut request = tonic::Request::new(query);
        ballista_core::version::insert_version_header(request.metadata_mut());
        let job_id =
            match scheduler.execute_query(request).await.map_err(|cause| self.lost(&cause))?.into_inner().result {
                Some(execute_query_result::Result::Success(accepted)) => accepted.job_id,
                refusal => return Err(failure(format!("the scheduler refused the job: {refusal:?}")).into()),
            };
        let mut is_running = true;
        let work = async {
            let results = self.wait(scheduler, &job_id).await;
            is_running = false;
            self.fetch(results?, deliver).await
        };
        let result = tokio::select! {
            result = work => result,
            _ = abandoned => Err(Error::Cancelled.into()),
        };
        let tidy = async {
            if is_running {
                scheduler.cancel_job(CancelJobParams { job_id: job_id.clone() }).await?;
            }
            scheduler.clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() }).await
        };
        let _ = tokio::time::timeout(PATIENCE / 5, tidy).await;
        result
    }

    fn lost(&self, status: &tonic::Status) -> Error {
        failure(format!("the scheduler at {} is lost: {}", self.scheduler, status.message()))
    }

    async fn wait(&self, scheduler: &mut Scheduler, job_id: &str) -> Result<Vec<PartitionLocation>, Setback> {
        let account = loop {
            let reply = scheduler.get_job_status(GetJobStatusParams { job_id: job_id.into() }).await;
            match reply.map_err(|cause| self.lost(&cause))?.into_inner().status.and_then(|status| status.status) {
                Some(job_status::Status::Successful(job)) => return Ok(job.partition_location),
                Some(job_status::Status::Failed(job)) => break job.error,
                _ => tokio::time::sleep(POLL).await,
            }
        };
        Err(match &*account {
            // Only this client and the scheduler cancel jobs.
            "Cancelled" => failure(format!("the scheduler at {} has no executor", self.scheduler)).into(),
            _ if account.contains(START_OVER) => Setback::Loss("its shuffled data could not be fetched".into()),
            _ => unpacked(&account).into(),
        })
    }

    async fn fetch(
        &self,
        results: Vec<PartitionLocation>,
        mut deliver: impl FnMut(RecordBatch) -> bool,
    ) -> Result<(), Setback> {
        let secure = for_cluster(SessionConfig::new(), self.secret).ballista_override_create_grpc_client_endpoint();
        for location in results {
            let layout = location.layout();
            let (Some(holder), Some(partition)) = (location.executor_meta, location.partition_id) else {
                return Err(failure("the scheduler does not say where a result is").into());
            };
            let (host, port) = (&holder.host, holder.port as u16);
            let fetch = async {
                let mut client =
                    BallistaClient::try_new(host, port, MESSAGE_BYTES, true, secure.clone(), 1, 0, 0, 0).await?;
                let mut rows =
                    client.fetch_partition(&holder.id, &partition.into(), location.file_id, layout, true).await?;
                while let Some(batch) = rows.try_next().await? {
                    if !deliver(batch) {
                        return Ok(false);
                    }
                }
                Ok::<_, ballista_core::error::BallistaError>(true)
            };
            let lost = |cause| Setback::Loss(format!("{host}:{port}: {cause}"));
            if !fetch.await.map_err(lost)? {
                return Err(Error::Cancelled.into());
            }
        }
        Ok(())
    }
}
