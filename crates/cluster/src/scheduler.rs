//! Ballista's scheduler, behind a server of ours.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use dft_model::Result;

use crate::codec::Codec;
use crate::{Log, MESSAGE_BYTES, PATIENCE, Secret, failure, for_cluster, listen, reachable_host, serve};

type Scheduler = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// Runs until a signal ends it. `ready` is given the address for executors and clients.
pub fn scheduler(host: &str, port: u16, ready: impl FnOnce(&str), log: Log) -> Result<()> {
    let secret = Secret::read_or_make()?;
    serve(async {
        let (incoming, address) = listen(host, port).await?;
        let (for_sessions, for_executors) = (secret.clone(), secret.clone());
        let config = SchedulerConfig {
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            executor_timeout_seconds: PATIENCE.as_secs(),
            expire_dead_executor_interval_seconds: 1,
            // Clients remove their results, so this is for those that were killed. A slow reader needs the time.
            finished_job_data_clean_up_interval_seconds: 3600,
            finished_job_state_clean_up_interval_seconds: 60,
            override_physical_codec: Some(Arc::new(Codec::new(None))),
            override_create_grpc_client_endpoint: Some(Arc::new(move |to| Ok(for_executors.secure(to)?))),
            use_tls: true,
            ..SchedulerConfig::default()
        };
        let cluster = BallistaCluster::new_memory(
            config.scheduler_endpoint(),
            Arc::new(|config| dft_sql::session(config, 1)),
            Arc::new(move || for_cluster(SessionConfig::new(), &for_sessions)),
        );
        let scheduler: Scheduler = create_scheduler(cluster, Arc::new(config)).await.map_err(failure)?;
        tokio::spawn(cancel_stranded_jobs(scheduler.clone(), log));
        let service = SchedulerGrpcServer::new(scheduler)
            .max_encoding_message_size(MESSAGE_BYTES)
            .max_decoding_message_size(MESSAGE_BYTES);
        let server = secret.server()?.add_service(service);
        ready(&format!("{}:{}", reachable_host(address)?, address.port()));
        server.serve_with_incoming(incoming).await.map_err(failure)
    })
}

/// Ballista would keep a job waiting for ever if no executor is there when it arrives.
async fn cancel_stranded_jobs(scheduler: Scheduler, log: Log) {
    let mut stranded_since = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let jobs = scheduler.state.task_manager.get_running_job_cache();
        if jobs.is_empty() || scheduler.is_ready() {
            stranded_since = Instant::now();
        } else if stranded_since.elapsed() > PATIENCE {
            for job in jobs.keys() {
                log("cancelled", &format!("job {job}, as there is no executor"));
                let _ = scheduler.cancel_job(job.clone()).await;
            }
        }
    }
}
