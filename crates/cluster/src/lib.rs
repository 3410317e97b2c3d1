//! Apache Ballista with our scans and functions, behind mutual TLS.
//!
//! A [`Client`] plans a query itself and submits the physical plan. What the executors read, and how, is up to the
//! [`Worker`](dft_sql::Worker) that they are given.

mod client;
mod codec;
mod executor;
mod failures;
mod scheduler;
mod secret;
mod shipping;
mod steps;
mod submission;

use std::net::SocketAddr;
use std::time::Duration;

use ballista_core::config::BallistaConfig;
use ballista_core::extension::{SessionConfigExt, SessionConfigHelperExt};
pub use client::Client;
use datafusion::prelude::SessionConfig;
use dft_model::{Error, Result};
pub use executor::{ExecutorOptions, executor};
pub use scheduler::scheduler;
use secret::Secret;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::server::TcpIncoming;

pub const DEFAULT_PORT: u16 = 50050;
/// The most that protobuf allows.
const MESSAGE_BYTES: usize = i32::MAX as usize;
/// A process that has not been heard of for this long counts as lost. Executors call at least every 5 seconds.
const PATIENCE: Duration = Duration::from_secs(15);
/// How many parts a shuffle has, and a scan at least.
const PARTITIONS: usize = 16;

/// Says what a service is doing, as a label and a message.
pub type Log = fn(&str, &str);

/// Adds what a session needs in order to run on the cluster.
fn for_cluster(config: SessionConfig, secret: &Secret) -> SessionConfig {
    let secret = secret.clone();
    config
        .with_option_extension(BallistaConfig::default())
        .ballista_restricted_configuration()
        // Ballista turns string views off for want of compacting them, which our executors do.
        .set_bool("datafusion.execution.parquet.schema_force_view_types", true)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", true)
        // An executor that pulls its work counts one core for each task.
        .set_usize("ballista.scheduler.max_partitions_per_task", 1)
        .set_usize("ballista.client.io_retry_wait_time_ms", 200)
        .with_target_partitions(PARTITIONS)
        .with_ballista_grpc_client_max_message_size(MESSAGE_BYTES)
        .with_ballista_use_tls(true)
        .with_ballista_override_create_grpc_client_endpoint(std::sync::Arc::new(move |to| Ok(secret.secure(to)?)))
}

/// `host:port`, given that, a host, or a URL.
fn address(url: &str) -> String {
    let address = url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/');
    let has_port = address.rsplit(']').next().is_some_and(|end| end.contains(':'));
    if has_port { address.into() } else { format!("{address}:{DEFAULT_PORT}") }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Query(cause.to_string())
}

/// The innermost cause, which for a network error is the only one that says much.
fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

fn runtime(threads: usize) -> Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build().map_err(failure)
}

async fn listen(host: &str, port: u16) -> Result<(TcpIncoming, SocketAddr)> {
    let bound = tokio::net::TcpListener::bind((host, port)).await.and_then(|it| Ok((it.local_addr()?, it)));
    let (address, listener) = bound.map_err(|cause| failure(format!("cannot listen on {host}:{port}: {cause}")))?;
    Ok((TcpIncoming::from(listener).with_nodelay(Some(true)), address))
}

/// The name by which others reach an address of this machine.
fn reachable_host(address: SocketAddr) -> Result<String> {
    Ok(match address.ip() {
        ip if ip.is_unspecified() => {
            std::fs::read_to_string("/proc/sys/kernel/hostname").map_err(failure)?.trim().into()
        }
        ip if ip.is_ipv6() => format!("[{ip}]"),
        ip => ip.to_string(),
    })
}

/// Runs a service until it fails, or until a signal asks it to end.
fn serve(service: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = runtime(2)?;
    let result = runtime.block_on(async {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let mut signals = kinds.into_iter().map(signal).collect::<std::io::Result<Vec<_>>>().map_err(failure)?;
        tokio::select! {
            result = service => result,
            _ = futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))) => Ok(()),
        }
    });
    runtime.shutdown_background();
    result
}
