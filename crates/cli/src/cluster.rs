//! The `cluster` commands.

use std::io::Write;
use std::sync::Arc;

use clap::Subcommand;
use dft_analyzer::TraceWorker;
use dft_cluster::{DEFAULT_PORT, ExecutorOptions};
use dft_model::Result;

use crate::console::say;

const LOOPBACK: &str = "127.0.0.1";

#[derive(Subcommand)]
#[command(after_help = "Examples:
  dft-analyze cluster scheduler --bind 0.0.0.0
  dft-analyze cluster executor --scheduler node1:50050 --bind 0.0.0.0
  dft-analyze summary traces/ --cluster node1:50050

Only processes that can read your secret are served. It is made on first use, in
~/.config/dft-analyze/cluster-secret.pem or where DFT_CLUSTER_SECRET says.")]
pub enum Service {
    /// Hand out the work of queries; prints its address once it listens
    Scheduler {
        /// The address to listen on; 0.0.0.0 for all of this machine's
        #[arg(long, value_name = "HOST", default_value = LOOPBACK)]
        bind: String,
        /// The port to listen on; 0 for any free one
        #[arg(long, default_value_t = DEFAULT_PORT)]
        port: u16,
    },
    /// Read, decode and compute for a scheduler, within --threads and --memory-limit
    Executor {
        /// The scheduler's address; the port is 50050 unless given
        #[arg(long, value_name = "URL", default_value = LOOPBACK)]
        scheduler: String,
        /// The address to serve results on; 0.0.0.0 for all of this machine's
        #[arg(long, value_name = "HOST", default_value = LOOPBACK)]
        bind: String,
        /// The port to serve them on; 0 for any free one
        #[arg(long, default_value_t = 0)]
        port: u16,
    },
}

pub fn run(service: &Service) -> Result<()> {
    match service {
        Service::Scheduler { bind, port } => {
            dft_cluster::scheduler(bind, *port, |address| _ = writeln!(std::io::stdout(), "{address}"), say)
        }
        Service::Executor { scheduler, bind, port } => {
            let options = ExecutorOptions { scheduler, host: bind, port: *port, threads: dft_analyzer::threads() };
            dft_cluster::executor(&options, Arc::new(TraceWorker::default()), say)
        }
    }
}
