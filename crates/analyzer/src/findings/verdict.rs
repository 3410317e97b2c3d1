//! Whether I/O held the job up, in one sentence.

use dft_model::{Severity, named_enum, table};

use super::{Evidence, Finding, layers_of};
use crate::io::totals_by;
use crate::units::{duration, percent, ratio};

/// The shares of the wall time from which I/O has slowed a job, and from which it has held it up.
const SLOWED: f64 = 0.05;
const HELD_UP: f64 = 0.25;
const IN_CALLS: &str = "the average rank was in I/O calls for";

named_enum! {
    pub enum HeldUp {
        Yes = "yes",
        Partly = "partly",
        No = "no",
        Unknown = "unknown",
    }
}

table! {
    /// Whether I/O held the job up, in one row.
    pub struct Verdict in "verdict" {
        /// `yes` (it cost 25% of the wall time or more), `partly` (5% or more), `no` or `unknown`.
        held_up: HeldUp,
        /// The largest of: a rank's mean time in I/O that no compute hides, in any one layer, and the cost of waiting for input, for
        /// checkpoints, or for a rank that does all the I/O.
        cost_ns: Option<i64>,
        /// That cost over the job's wall time.
        cost_share: Option<f64>,
        /// The same in words.
        sentence: String,
    }
}

impl Verdict {
    pub fn of(evidence: &Evidence, findings: &[Finding]) -> Self {
        let unknown = |why: &str| Self {
            held_up: HeldUp::Unknown,
            cost_ns: None,
            cost_share: None,
            sentence: format!("This trace {why}: it cannot show whether I/O held the job up."),
        };
        let job = evidence.job;
        let hides = evidence.rank_epochs.iter().any(|row| row.exposed_io_ns.is_some());
        let in_calls = evidence.io.all().ns.get().filter(|_| !evidence.io.is_empty()).map(|ns| evidence.cost_of(ns));
        let in_calls = in_calls
            .map(|ns| (ns, "I/O", if hides { "the average rank did I/O without computing for" } else { IN_CALLS }));
        // In a collective call most ranks wait for a few, and the layers below show only those few.
        let stacked = (!hides && layers_of(job).any(|layer| !layer.counts_for_job()))
            .then(|| totals_by(job, |calls| (!calls.layer.counts_for_job()).then_some(calls.layer)));
        let in_libraries = stacked.into_iter().flatten().filter_map(|(_, totals)| {
            let mean = totals.all().ns.get()? / job.ranks().len().max(1) as i64;
            Some((mean.min(job.wall_ns()?), "I/O", IN_CALLS))
        });
        let waits = findings.iter().filter_map(|finding| match finding.rule {
            "input_bound" => Some((finding.cost_ns, "Loading input", "the average rank waited for data for")),
            "blocking_checkpoints" => Some((finding.cost_ns, "Checkpointing", "training stood still for")),
            "single_rank_io" => Some((finding.cost_ns, "I/O", "leaving it all to one rank cost about")),
            _ => None,
        });
        let Some((cost, subject, measure)) =
            in_calls.into_iter().chain(in_libraries).chain(waits).max_by_key(|&(cost, ..)| cost)
        else {
            return unknown(if evidence.io.is_empty() { "records no file I/O" } else { "has no times for its I/O" });
        };
        let Some((wall, share)) = job.wall_ns().zip(ratio(Some(cost), job.wall_ns())) else {
            return unknown("has no wall time");
        };
        let (held_up, claim) = match share {
            HELD_UP.. => (HeldUp::Yes, "held this job up"),
            SLOWED.. => (HeldUp::Partly, "slowed this job a little"),
            _ => (HeldUp::No, "did not hold this job up"),
        };
        let is_partial = job.problems.iter().any(|problem| problem.severity > Severity::Note);
        let caveat = if is_partial && held_up != HeldUp::Yes { ", as far as the trace shows" } else { "" };
        let part = if share < 0.0005 { "under 0.1%".into() } else { percent(share) };
        let sentence =
            format!("{subject} {claim}{caveat}: {measure} {} of {} ({part}).", duration(cost), duration(wall));
        Self { held_up, cost_ns: Some(cost), cost_share: Some(share), sentence }
    }
}
