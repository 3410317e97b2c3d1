//! Rules about how work is shared between ranks.

use std::collections::BTreeMap;

use dft_model::Text;

use super::{Evidence, Finding, median, share};
use crate::units::{bytes, counted, duration, percent};

/// The rank that moves nine tenths of the bytes, with its bytes and the summed time of its calls.
pub(super) fn sole_io_rank(evidence: &Evidence) -> Option<(i64, i64, i64)> {
    let (rank, totals) = evidence.io_by_rank.iter().max_by_key(|(_, totals)| totals.data().bytes.or_zero())?;
    let moved = totals.data().bytes.or_zero();
    let alone = evidence.job.ranks().len() > 1 && share(moved, evidence.io.data().bytes.or_zero()) >= 0.9;
    alone.then_some(((*rank)?, moved, totals.all().ns.or_zero()))
}

pub(super) fn single_rank_io(evidence: &Evidence) -> Option<Finding> {
    let (rank, moved, summed_ns) = sole_io_rank(evidence)?;
    let rows = evidence.rank_epochs.iter().filter(|row| row.rank == Some(rank));
    let ns = rows.filter_map(|row| row.exposed_io_ns.or(row.io_ns)).reduce(i64::saturating_add).unwrap_or(summed_ns);
    let ranks = evidence.job.ranks().len() as i64;
    let part = percent(share(moved, evidence.io.data().bytes.or_zero()));
    Some(Finding {
        rule: "single_rank_io",
        title: "One rank does all the I/O".into(),
        cost_ns: ns - ns / ranks,
        cost_share: None,
        evidence: format!("rank {rank} of {ranks} moved {} ({part}) in {}", bytes(moved), duration(ns)),
        advice: "Let each rank read or write its own part, or use collective I/O with several aggregators.".into(),
        sql: "select rank, bytes_read, bytes_written, read_busy_ns, write_busy_ns from bandwidth('rank')".into(),
    })
}

pub(super) fn stragglers(evidence: &Evidence) -> Option<Finding> {
    // Time in communication is left out: that is where the other ranks wait for the straggler.
    let trains = evidence.rank_epochs.iter().any(|row| row.compute_ns.or(row.stall_ns).is_some());
    // Two processes that make very different numbers of calls have different jobs, and neither waits for the other.
    let unlike = matches!(&evidence.io_by_rank[..], [(_, a), (_, b)] if {
        let [a, b] = [a, b].map(|totals| totals.all().calls.or_zero());
        a.max(b) > 4 * a.min(b)
    });
    if !trains && (unlike || sole_io_rank(evidence).is_some()) {
        return None;
    }
    let mut ranks: BTreeMap<i64, (i64, Option<Text>)> = BTreeMap::new();
    for row in &evidence.rank_epochs {
        let own = row.compute_ns.unwrap_or(0) + row.stall_ns.or(row.exposed_io_ns).or(row.io_ns).unwrap_or(0);
        if let Some(rank) = row.rank {
            ranks.entry(rank).or_insert((0, row.host.clone())).0 += own;
        }
    }
    ranks.retain(|_, (time, _)| *time > 0);
    let usual = median(ranks.values().map(|&(time, _)| time))?;
    let is_slow = |time: i64| 4 * time >= 5 * usual;
    let (&rank, (slowest, host)) =
        ranks.iter().max_by_key(|(_, (time, _))| *time).filter(|(_, (time, _))| is_slow(*time))?;
    let neighbours: Vec<i64> = ranks.values().filter(|(_, other)| other == host).map(|&(time, _)| time).collect();
    let slow = ranks.values().filter(|(time, _)| is_slow(*time)).count();
    let (title, advice) = match host {
        Some(host) if neighbours.len() > 1 && neighbours.iter().all(|&time| is_slow(time)) => (
            format!("Host {host} is a straggler"),
            "All its ranks are slow: check the host's load, network and mounts, or run without it.",
        ),
        _ => (
            format!("Rank {rank} is a straggler"),
            "Compare its data, files and devices with another rank's, and even out the work.",
        ),
    };
    let (work, column) =
        if trains { ("computing and waiting for data", "compute_ns, stall_ns") } else { ("in I/O", "io_ns") };
    let sums: Vec<String> = column.split(", ").map(|column| format!("sum({column}) as {column}")).collect();
    Some(Finding {
        rule: "stragglers",
        title,
        cost_ns: slowest - usual,
        cost_share: None,
        evidence: format!(
            "rank {rank} spent {} {work}, and the median rank {}; {} of {} took a quarter longer or more",
            duration(*slowest),
            duration(usual),
            slow,
            counted(ranks.len() as i64, "rank")
        ),
        advice: advice.into(),
        sql: format!("select rank, host, {} from rank_epochs group by rank, host order by rank", sums.join(", ")),
    })
}
