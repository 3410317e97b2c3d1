//! What held the job up, ranked by what it cost.
//!
//! A rule looks at the [`Evidence`] and names a cost in wall time. Only costs that are a noticeable share of the
//! job are reported, so a job that does odd but cheap things is a healthy one.

mod balance;
mod counters;
mod layers;
mod requests;
mod system;
mod training;
mod verdict;

use dft_model::{Layer, table};
pub use verdict::{HeldUp, Verdict};

use crate::io::{AccessStats, Breakdown, IoTotals, access_stats, totals_by};
use crate::job::Job;
use crate::system::System;
use crate::training::{Epoch, RankEpoch, Role, epochs_of, rank_epochs};
use crate::units::ratio;

table! {
    /// One thing that held the job up, the costliest first. Costs can overlap, so they do not add up.
    pub struct Finding in "findings" {
        /// A fixed name for the rule, such as `small_requests`.
        rule: &'static str,
        /// What is wrong, in a line.
        title: String,
        /// An estimate of the wall time that it costs.
        cost_ns: i64,
        /// That cost over the job's wall time.
        cost_share: Option<f64>,
        /// The figures that show it.
        evidence: String,
        /// What to try.
        advice: String,
        /// A query that gives those figures.
        sql: String,
    }
}

type Rule = fn(&Evidence) -> Option<Finding>;

/// Each rule, with the least share of the job's wall time that it must cost. Equal costs keep this order.
const RULES: &[(Rule, f64)] = &[
    (training::input_bound, 0.05),
    (training::few_loader_workers, 0.05),
    (training::blocking_checkpoints, 0.05),
    (training::slow_first_epoch, 0.02),
    (system::idle_gpu, 0.05),
    (system::write_back_throttling, 0.05),
    (requests::small_requests, 0.05),
    (requests::metadata_storm, 0.05),
    (requests::failed_lookups, 0.01),
    (requests::rereads, 0.05),
    (requests::random_access, 0.05),
    (balance::single_rank_io, 0.05),
    (balance::stragglers, 0.05),
    (counters::small_requests, 0.05),
    (counters::misaligned_requests, 0.05),
    (counters::rereads, 0.05),
    (counters::bulk_stdio, 0.05),
    (counters::independent_mpiio, 0.05),
    (layers::mpiio_overhead, 0.05),
    (counters::shared_without_mpiio, 0.05),
    (counters::uneven_shared_files, 0.05),
    (counters::uneven_ranks, 0.05),
];

/// What the rules look at.
pub struct Evidence<'a> {
    pub job: &'a Job,
    /// Job bytes.
    pub io: IoTotals,
    /// The same by rank, in order.
    pub io_by_rank: Vec<(Option<i64>, IoTotals)>,
    pub breakdown: Breakdown,
    /// For each file.
    pub access: Vec<AccessStats>,
    pub rank_epochs: Vec<RankEpoch>,
    /// Without the row for what lies outside them.
    pub epochs: Vec<Epoch>,
    pub system: Option<System>,
}

impl<'a> Evidence<'a> {
    pub fn of(job: &'a Job) -> Self {
        let ranks = job.per_thread(|thread| job.rank(thread));
        let io_by_rank = totals_by(job, |calls| calls.counts_for_job(job).then(|| ranks[calls.thread as usize]));
        let (rank_epochs, access, breakdown) = (rank_epochs(job), access_stats(job), Breakdown::of(job));
        let mut io = IoTotals::default();
        io_by_rank.iter().for_each(|(_, totals)| io.merge(totals));
        let epochs = epochs_of(&rank_epochs).into_iter().filter(|epoch| epoch.epoch.is_some()).collect();
        Self { job, io, io_by_rank, breakdown, access, rank_epochs, epochs, system: System::of(job) }
    }

    /// Where the program spent most time in regions of a role, as ` at train.py:12`, if the trace says.
    fn place_of(&self, role: Role) -> String {
        let places = self.job.places.iter().filter(|place| self.job.roles.get(place.kind) == Some(role));
        places
            .max_by_key(|place| (place.weight, &place.source))
            .map(|place| format!(" at {}", place.source))
            .unwrap_or_default()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let costly = |&(rule, least_share): &(Rule, f64)| {
            let finding = rule(self)?;
            let share = ratio(Some(finding.cost_ns), self.job.wall_ns())?;
            (share >= least_share).then_some(Finding { cost_share: Some(share), ..finding })
        };
        let mut findings: Vec<Finding> = RULES.iter().filter_map(costly).collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.cost_ns));
        // Calls and counters can show the same thing.
        let mut seen = dft_model::Set::new();
        findings.retain(|finding| seen.insert(finding.rule));
        findings
    }

    /// The wall time that I/O calls with this summed duration cost a rank, on average.
    ///
    /// Calls overlap one another and compute, so they get their share of the I/O time that was really exposed.
    pub fn cost_of(&self, summed_ns: i64) -> i64 {
        let all_ns = self.io.all().ns.or_zero();
        let timed = self.job.aggregates.is_empty() && self.job.counters.is_empty();
        let exposed = self.rank_epochs.iter().filter_map(|row| row.exposed_io_ns.or(row.io_ns));
        let exposed_ns = if timed { exposed.sum() } else { all_ns };
        let share = ratio(Some(summed_ns), Some(all_ns)).unwrap_or(0.0).min(1.0);
        let cost = (share * exposed_ns as f64 / self.job.ranks().len().max(1) as f64) as i64;
        cost.min(self.job.wall_ns().unwrap_or(i64::MAX))
    }
}

pub fn findings(job: &Job) -> Vec<Finding> {
    Evidence::of(job).findings()
}

/// `part` of `whole`, or 0 if there is no whole.
fn share(part: i64, whole: i64) -> f64 {
    ratio(Some(part), Some(whole)).unwrap_or(0.0)
}

/// The layers that the job's calls and counters are in, each any number of times.
fn layers_of(job: &Job) -> impl Iterator<Item = Layer> {
    job.kinds.iter().filter_map(|kind| kind.layer()).chain(job.counters.iter().map(|sums| sums.layer))
}

/// The lower of the two middle values.
pub(crate) fn median(values: impl Iterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<i64> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}
