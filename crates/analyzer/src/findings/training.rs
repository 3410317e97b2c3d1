//! Rules about epochs.

use dft_model::{Map, Set};

use super::{Evidence, Finding, median, share};
use crate::training::{Epoch, RankEpoch, Role};
use crate::units::{bytes, counted, duration, percent};

fn total(epochs: &[Epoch], time: fn(&Epoch) -> Option<i64>) -> Option<i64> {
    epochs.iter().filter_map(time).reduce(i64::saturating_add)
}

/// The mean over ranks of a time, in and outside epochs.
fn rank_mean(evidence: &Evidence, time: fn(&RankEpoch) -> Option<i64>) -> Option<i64> {
    let sum = evidence.rank_epochs.iter().filter_map(time).reduce(i64::saturating_add)?;
    Some(sum / evidence.job.ranks().len().max(1) as i64)
}

/// The time spent training, and the part of it spent waiting for batches, if that is a tenth or more.
fn stalled(evidence: &Evidence) -> Option<(i64, i64)> {
    let wall = total(&evidence.epochs, |epoch| epoch.wall_ns).or(evidence.job.wall_ns())?;
    let stall = total(&evidence.epochs, |epoch| epoch.stall_ns).or_else(|| rank_mean(evidence, |row| row.stall_ns))?;
    (share(stall, wall) >= 0.1).then_some((wall, stall))
}

pub(super) fn input_bound(evidence: &Evidence) -> Option<Finding> {
    let exposed = rank_mean(evidence, |row| row.exposed_io_ns);
    let (cost_ns, evidence_text, on_storage) = match (stalled(evidence), rank_mean(evidence, |row| row.stall_ns)) {
        (Some((wall, stall)), _) => {
            let (waited, part, wall) = (duration(stall), percent(share(stall, wall)), duration(wall));
            let io =
                exposed.map(|ns| format!("; I/O that compute did not hide took {}", duration(ns))).unwrap_or_default();
            let place = evidence.place_of(Role::Wait);
            let text = format!("a rank waited {waited} for its next batch{place}, {part} of {wall} of training{io}");
            (stall, text, exposed.is_none_or(|exposed| 2 * exposed >= stall))
        }
        // Without marked waits, reading that compute does not hide is the nearest measure.
        (None, None) => {
            let reading =
                (exposed? as f64 * share(evidence.io.read.ns.or_zero(), evidence.io.all().ns.or_zero())) as i64;
            let part = Some(share(reading, evidence.job.wall_ns()?)).filter(|&part| part >= 0.1)?;
            (
                reading,
                format!("a rank read for {} without computing, {} of the job", duration(reading), percent(part)),
                true,
            )
        }
        (None, Some(_)) => return None,
    };
    let advice = match on_storage {
        true => "Prefetch more batches, pack samples into larger files, or stage the data on faster storage.",
        false => {
            "Most of the wait is not I/O: speed up decoding and augmentation, or keep workers alive between epochs."
        }
    };
    Some(Finding {
        rule: "input_bound",
        title: "Training waits for its input".into(),
        cost_ns,
        cost_share: None,
        evidence: evidence_text,
        advice: advice.into(),
        sql: "select epoch, wall_ns, compute_ns, stall_ns, exposed_io_ns from epochs".into(),
    })
}

/// How a rank loads its data.
struct Loading {
    /// Summed over its workers.
    ns: i64,
    workers: i64,
    sql: &'static str,
}

impl Loading {
    fn of_samples(evidence: &Evidence) -> Option<Self> {
        let workers = evidence.rank_epochs.iter().filter(|row| row.samples > Some(0)).filter_map(|row| row.workers);
        let sql = "select epoch, rank, workers, load_ns, compute_ns, stall_ns from rank_epochs";
        Some(Self { ns: rank_mean(evidence, |row| row.load_ns)?, workers: median(workers)?, sql })
    }

    /// From the regions that the tracer adds to PyTorch's loaders.
    fn of_batches(&Evidence { job, .. }: &Evidence) -> Option<Self> {
        let batch = job.kinds.iter().position(|kind| (&*kind.cat, &*kind.name) == ("data", "batch"))? as u32;
        let parts = job.map_chunks(|chunk| {
            let (mut times, mut waiting, mut hint) = (Map::<(u32, u32), i64>::default(), Set::new(), 0);
            for (row, (kind, thread)) in chunk.kind.iter().zip(chunk.thread.iter()).enumerate() {
                if kind == batch {
                    *times.entry((job.epochs.slot(chunk, row, &mut hint), thread)).or_default() += chunk.dur.at(row);
                } else if job.roles.get(kind) == Some(Role::Wait) {
                    waiting.insert(thread);
                }
            }
            (times, waiting)
        });
        let waiting: Set<u32> = parts.iter().flat_map(|(_, waiting)| waiting).copied().collect();
        let (mut ns, mut loaders) = (0, Map::<_, Set<u32>>::default());
        for (&(slot, thread), time) in parts.iter().flat_map(|(times, _)| times) {
            if slot != job.epochs.outside() {
                ns += time;
                let own = loaders.entry((slot, job.rank(thread))).or_default();
                own.extend(Some(thread).filter(|thread| !waiting.contains(thread)));
            }
        }
        let sql = "select epoch, rank, pid, count(*) as batches, sum(dur_ns) as load_ns from events \
                   where cat = 'data' and name = 'batch' group by all order by 1, 2, 3";
        let workers = median(loaders.values().map(|threads| threads.len() as i64))?;
        Some(Self { ns: ns / job.ranks().len().max(1) as i64, workers, sql })
    }
}

pub(super) fn few_loader_workers(evidence: &Evidence) -> Option<Finding> {
    let (wall, stall) = stalled(evidence)?;
    let Loading { ns: load, workers, sql } = Loading::of_samples(evidence).or_else(|| Loading::of_batches(evidence))?;
    // Workers that are often idle are not the limit.
    let busy = share(load, wall * workers.max(1));
    let compute = rank_mean(evidence, |row| row.compute_ns).unwrap_or(wall - stall).max(1);
    let needed = (load as f64 / compute as f64).ceil() as i64;
    if needed <= workers || (workers > 0 && busy < 0.6) || 2 * load < stall {
        return None;
    }
    let who = match workers {
        0 => "samples are loaded in the training thread".into(),
        _ => {
            format!("each rank has {}, busy {} of the time", counted(workers, "loader worker"), percent(busy.min(1.0)))
        }
    };
    Some(Finding {
        rule: "few_loader_workers",
        title: "Too few loader workers".into(),
        cost_ns: stall,
        cost_share: None,
        evidence: format!("{who}; loading takes {} for {} of compute", duration(load), duration(compute)),
        advice: format!("Use at least {} for each rank (num_workers in PyTorch).", counted(needed, "loader worker")),
        sql: sql.into(),
    })
}

pub(super) fn blocking_checkpoints(evidence: &Evidence) -> Option<Finding> {
    let mut by_rank = std::collections::BTreeMap::<_, (i64, i64)>::new();
    for row in &evidence.rank_epochs {
        let sums = by_rank.entry(row.rank).or_default();
        *sums = (sums.0 + row.exposed_checkpoint_ns.unwrap_or(0), sums.1 + row.bytes_written.unwrap_or(0));
    }
    // All ranks wait for the one that takes longest.
    let (blocked, written) = by_rank.into_values().max().filter(|&(blocked, _)| blocked > 0)?;
    Some(Finding {
        rule: "blocking_checkpoints",
        title: "Checkpoints block training".into(),
        cost_ns: blocked,
        cost_share: None,
        evidence: format!(
            "a rank spent {} in checkpoints{} without computing, and wrote {}",
            duration(blocked),
            evidence.place_of(Role::Checkpoint),
            bytes(written)
        ),
        advice: "Checkpoint less often, write in the background, or write to node-local storage and copy later.".into(),
        sql: "select rank, sum(exposed_checkpoint_ns) as blocked_ns, sum(bytes_written) as bytes_written \
              from rank_epochs group by rank order by blocked_ns desc"
            .into(),
    })
}

pub(super) fn slow_first_epoch(evidence: &Evidence) -> Option<Finding> {
    let (first, later) = evidence.epochs.split_first()?;
    // The last epoch of a job that was cut short is no measure of the others.
    let cut_short = evidence.job.epochs.owners().any(|owner| evidence.job.processes[owner].complete == Some(false));
    let later = if cut_short && later.len() > 1 { &later[..later.len() - 1] } else { later };
    let (wall, usual) = (first.wall_ns?, median(later.iter().filter_map(|epoch| epoch.wall_ns))?);
    if 4 * wall < 5 * usual {
        return None;
    }
    let extra_stall = first.stall_ns.zip(median(later.iter().filter_map(|epoch| epoch.stall_ns))).map(|(a, b)| a - b);
    let advice = match extra_stall {
        Some(extra) if 2 * extra < wall - usual => {
            "The extra time is not spent waiting for data: look at compilation and warm-up."
        }
        _ => "Later epochs probably find the data cached: stage or prefetch it before training starts.",
    };
    Some(Finding {
        rule: "slow_first_epoch",
        title: "The first epoch is slow".into(),
        cost_ns: wall - usual,
        cost_share: None,
        evidence: format!("it took {}, and later ones about {}", duration(wall), duration(usual)),
        advice: advice.into(),
        sql: "select epoch, wall_ns, compute_ns, stall_ns, read_busy_ns from epochs".into(),
    })
}
