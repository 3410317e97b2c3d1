//! What each GPU spent its time on.

use std::collections::BTreeMap;

use dft_model::{Error, Kind, Result, table};

use crate::Job;
use crate::intervals::{Interval, Spans};

table! {
    /// One GPU of one process. The five parts add up to `span_ns`.
    pub struct GpuTime in "gpu_time" {
        /// The process that used the GPU.
        process: i64,
        /// Its rank.
        rank: Option<i64>,
        /// The GPU's number.
        device: Option<i64>,
        /// From the start of its first work to the end of its last.
        span_ns: i64,
        /// Kernels ran, and no communication.
        compute_ns: i64,
        /// Communication ran, and no other kernel: the part that is not hidden.
        comm_ns: i64,
        /// Both ran.
        overlap_ns: i64,
        /// Only copies and fills of memory ran.
        copy_ns: i64,
        /// Nothing ran.
        idle_ns: i64,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuRole {
    Compute,
    Comm,
    Copy,
}

/// What an event on a GPU stream does; `None` for annotations and waits, which are no work.
pub fn gpu_role(kind: &Kind) -> Option<GpuRole> {
    let (cat, name) = (kind.cat.to_lowercase(), kind.name.to_lowercase());
    let is_copy =
        |text: &str| ["memcpy", "memset"].iter().any(|word| text.trim_start_matches("gpu_").starts_with(word));
    let function = name.trim_start_matches("void ");
    match &*cat {
        "gpu_user_annotation" | "cuda_sync" | "user" | "measurement" => None,
        _ if is_copy(&cat) || is_copy(&name) => Some(GpuRole::Copy),
        _ if ["nccl", "rccl", "msccl"].iter().any(|library| function.starts_with(library)) => Some(GpuRole::Comm),
        _ => Some(GpuRole::Compute),
    }
}

pub fn gpu_time(job: &Job) -> Result<Vec<GpuTime>> {
    let mut device_of = vec![None; job.threads.len()];
    for stream in &job.gpu_streams {
        device_of[stream.thread as usize] = Some((job.process_of(stream.thread), stream.device));
    }
    let roles: Vec<_> = job.kinds.iter().map(gpu_role).collect();
    let mut devices = BTreeMap::<_, [Vec<Interval>; 3]>::new();
    for chunk in job.events.iter().filter(|_| !job.gpu_streams.is_empty()) {
        for (row, (thread, kind)) in chunk.thread.iter().zip(chunk.kind.iter()).enumerate() {
            if let (Some(device), Some(role)) = (device_of[thread as usize], roles[kind as usize]) {
                devices.entry(device).or_default()[role as usize].push((chunk.start.at(row), chunk.end(row)));
            }
        }
    }
    if devices.is_empty() {
        return Err(Error::Missing("the inputs have no work on a GPU".into()));
    }
    let row = |((process, device), work): ((usize, _), [Vec<Interval>; 3])| {
        let all = || work.iter().flatten();
        let span_ns =
            all().map(|interval| interval.1).max().unwrap_or(0) - all().map(|interval| interval.0).min().unwrap_or(0);
        let [compute, comm, copies] = work.map(Spans::union);
        let (compute_ns, comm_ns) = (compute.length_without(&comm), comm.length_without(&compute));
        let (overlap_ns, copy_ns) = (compute.length() - compute_ns, copies.without(&compute).length_without(&comm));
        let idle_ns = span_ns - compute_ns - comm_ns - overlap_ns - copy_ns;
        let rank = job.processes[process].rank.as_ref().map(|&(rank, _)| rank);
        GpuTime { process: process as i64, rank, device, span_ns, compute_ns, comm_ns, overlap_ns, copy_ns, idle_ns }
    };
    Ok(devices.into_iter().map(row).collect())
}
