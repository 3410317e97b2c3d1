//! Ballista's executor, which pulls its tasks from the scheduler and serves their results.

use std::fmt;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::flight_service_server::FlightServiceServer;
use async_trait::async_trait;
use ballista_core::serde::protobuf::{ExecutorRegistration, ShuffleWritePartition};
use ballista_core::serde::scheduler::{ExecutorOperatingSystemSpecification, ExecutorSpecification};
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_core::{BALLISTA_PROTOCOL_VERSION, JobId};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor::Executor;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use ballista_executor::metrics::LoggingMetricsCollector;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion::prelude::SessionConfig;
use dft_model::{Error, Result};
use dft_sql::Worker;

use crate::codec::Codec;
use crate::failures::{check_first_attempt, packed};
use crate::steps::{Step, StepExec};
use crate::submission::connect;
use crate::{Log, MESSAGE_BYTES, PATIENCE, Secret, address, failure, for_cluster, listen, reachable_host, serve};

pub struct ExecutorOptions<'a> {
    pub scheduler: &'a str,
    /// Where to serve results.
    pub host: &'a str,
    pub port: u16,
    /// How many tasks to run at once.
    pub threads: usize,
}

/// Runs until a signal ends it, or the scheduler is gone.
pub fn executor(options: &ExecutorOptions, worker: Arc<dyn Worker>, log: Log) -> Result<()> {
    let (secret, scheduler) = (Secret::read_or_make()?, address(options.scheduler));
    let parent = dft_memory::spill_folder();
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("dft-analyze-shuffle-").permissions(private).tempdir_in(&parent);
    let folder = folder.map_err(Error::io(&parent))?;
    let work_dir = folder.path().to_str().ok_or_else(|| Error::input(&parent, "the name is not UTF-8"))?;
    serve(async {
        let (incoming, own_address) = listen(options.host, options.port).await?;
        let (host, port) = (reachable_host(own_address)?, own_address.port().into());
        let results = FlightServiceServer::new(BallistaFlightService::new(work_dir.into()))
            .max_encoding_message_size(MESSAGE_BYTES)
            .max_decoding_message_size(MESSAGE_BYTES);
        let mut server = pin!(secret.server()?.add_service(results).serve_with_incoming(incoming));
        let state = dft_sql::session(for_cluster(SessionConfig::new(), &secret), options.threads).map_err(failure)?;
        let codec: BallistaCodec =
            BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), Arc::new(Codec::new(Some(worker))));
        // A failed call to the scheduler can lose a task or its status, and the job would wait for it for ever. So the
        // executor then starts anew under another id, and the scheduler runs the old one's tasks again.
        loop {
            let client = connect(&scheduler, &secret, 4 * PATIENCE).await?;
            log("executor", &format!("{host}:{port} runs {} tasks at a time for {scheduler}", options.threads));
            let registration = ExecutorRegistration {
                id: ballista_core::ids::new_instance_id(),
                host: Some(host.clone()),
                port,
                grpc_port: port,
                specification: Some(ExecutorSpecification::default().with_vcores(options.threads as u32).into()),
                os_info: Some(ExecutorOperatingSystemSpecification::default().into()),
                ballista_protocol_version: BALLISTA_PROTOCOL_VERSION,
            };
            let (runtime, config) = (Arc::clone(state.runtime_env()), state.config().clone());
            let executor = Executor::new(
                registration,
                work_dir,
                Arc::new(move |_| Ok(Arc::clone(&runtime))),
                Arc::new(move || config.clone()),
                Arc::new((&state).into()),
                Arc::new(LoggingMetricsCollector::default()),
                options.threads,
                Arc::new(Engine(log)),
            );
            let health = ExecutorHealth::new();
            health.mark_heartbeat_ok();
            let mut polling =
                tokio::spawn(poll_loop(client, executor.into(), codec.clone(), None, None, health.clone()));
            tokio::select! {
                ended = &mut server => return ended.map_err(failure),
                ended = &mut polling => return ended.map_err(failure)?.map_err(failure),
                () = failed_call(health) => polling.abort(),
            }
        }
    })
}

/// Ballista waits 50 ms after a failed call, so none is missed.
async fn failed_call(health: ExecutorHealth) {
    while health.is_ready() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Ballista's engine, with compact shuffles and a line in the log for each task.
struct Engine(Log);

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        writer: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> datafusion::common::Result<Arc<dyn QueryStageExecutor>> {
        let name = format!("task {task} of stage {stage} of job {job}");
        let compacted = writer.children().into_iter().map(|rows| StepExec::plan(Step::Compact, Arc::clone(rows)));
        let writer = replace_children_if_necessary(Arc::clone(&writer), compacted.collect())?;
        let work = DefaultExecutionEngine::new()
            .create_query_stage_exec(job, stage, task, partitions, writer, work_dir, config)?;
        Ok(Arc::new(Task { name, work, log: self.0 }))
    }
}

#[derive(Debug)]
struct Task {
    name: String,
    work: Arc<dyn QueryStageExecutor>,
    log: Log,
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::common::Result<Vec<ShuffleWritePartition>> {
        check_first_attempt(&context)?;
        let began = Instant::now();
        let result = self.work.execute_query_stage(task, context).await;
        match &result {
            Ok(written) => {
                let bytes: u64 = written.iter().map(|partition| partition.num_bytes).sum();
                (self.log)("finished", &format!("{self} in {} ms, with {bytes} bytes", began.elapsed().as_millis()));
            }
            Err(cause) => (self.log)("failed", &format!("{self}: {cause}")),
        }
        result.map_err(packed)
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.work.collect_plan_metrics()
    }
}
