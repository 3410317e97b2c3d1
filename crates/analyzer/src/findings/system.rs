//! Rules that need sampled counters.

use super::{Evidence, Finding, share};
use crate::system::Limit;
use crate::training::Role;
use crate::units::{bytes, duration, percent, rate};

pub(super) fn write_back_throttling(evidence: &Evidence) -> Option<Finding> {
    let system = evidence.system.as_ref()?;
    let throttled: Vec<_> = system.timed().filter(|(load, _)| load.limit() == Some(Limit::WriteBack)).collect();
    // The part of a write that is not spent copying is spent waiting.
    let waiting = |writing: f64, cores: f64| writing.min(1.0) * (1.0 - cores / writing).max(0.0);
    let waits =
        throttled.iter().map(|(load, ns)| waiting(load.writing, load.cores_per_rank.unwrap_or(0.0)) * *ns as f64);
    let cost_ns = waits.sum::<f64>() as i64;
    let dirty = throttled.iter().filter_map(|(load, _)| load.dirty_bytes).reduce(f64::max)?;
    let drains: Vec<f64> = throttled.iter().filter_map(|(load, _)| load.disk_bandwidth).collect();
    let drain = (!drains.is_empty()).then(|| rate(drains.iter().sum::<f64>() / drains.len() as f64));
    let drain = drain.map(|rate| format!(", which took {rate}")).unwrap_or_default();
    Some(Finding {
        rule: "write_back_throttling",
        title: "The kernel holds writes back".into(),
        cost_ns,
        cost_share: None,
        evidence: format!(
            "writes waited {} behind up to {} on its way to the disk{drain}",
            duration(cost_ns),
            bytes(dirty as i64)
        ),
        advice:
            "The job writes faster than the disk can take: write less, spread the writes out, or use faster storage."
                .into(),
        sql: "select * from phases where limited_by = 'write-back'".into(),
    })
}

pub(super) fn idle_gpu(evidence: &Evidence) -> Option<Finding> {
    let sampled = evidence.system.as_ref()?.timed().filter_map(|(load, ns)| {
        let (stalled, idle) = (load.stalled.min(1.0), 1.0 - load.gpu_share?);
        Some(((stalled * ns as f64) as i64, (stalled.min(idle) * ns as f64) as i64))
    });
    let (stall_ns, idle_ns) = sampled.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    // A GPU that works through its queue while the loop waits loses little.
    let part = Some(share(idle_ns, stall_ns)).filter(|&part| part >= 0.5)?;
    let (stall, part, place) = (duration(stall_ns), percent(part), evidence.place_of(Role::Wait));
    Some(Finding {
        rule: "idle_gpu",
        title: "The GPU is idle while training waits".into(),
        cost_ns: idle_ns,
        cost_share: None,
        evidence: format!("a rank waited {stall} for batches{place}, and the GPU was idle for {part} of that"),
        advice: "Keep batches ready ahead of the GPU: add loader workers, prefetch more, and pin their memory.".into(),
        sql: "select elapsed_ns, dur_ns, limited_by, gpu_share from phases".into(),
    })
}
