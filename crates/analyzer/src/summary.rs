//! The whole job in brief.

use std::cmp::Reverse;

use dft_model::table::{RecordBatch, Row};
use dft_model::{Layer, Set, Text, table, wire};
use serde::{Deserialize, Serialize};

use crate::calls::Profile;
use crate::darshan::{self, Estimate};
use crate::findings::{Evidence, Finding};
use crate::io::{
    Bandwidth, FileSum, FileSums, GroupBy, RequestSize, bandwidth_rows, counted_request_sizes, is_all_counted,
};
use crate::job::Job;
use crate::system::{Phase, System};
use crate::training::Epoch;
use crate::units::ratio;

/// How many operations, files and regions a summary keeps.
const TOP: usize = 10;

table! {
    /// The whole job, in one row. Bytes are job bytes.
    pub struct Headline in "summary" {
        /// Rows of `events`.
        events: i64,
        /// Calls that the tracer summed in `aggregates`.
        aggregated_calls: i64,
        /// Processes.
        processes: i64,
        /// Those that the tracer did not see end.
        incomplete_processes: i64,
        /// Distinct ranks.
        ranks: i64,
        /// Distinct hosts; null if none is named.
        hosts: Option<i64>,
        /// Distinct paths that I/O calls name; null if there are calls and none does.
        files: Option<i64>,
        /// Distinct epochs.
        epochs: i64,
        /// The job's first moment.
        start_ns: Option<i64>,
        /// From there to its last, on aligned clocks.
        wall_ns: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Bytes read a second of busy time.
        read_bandwidth: Option<f64>,
        /// Bytes written a second of busy time.
        write_bandwidth: Option<f64>,
        /// The share of the bytes read that needed no device; null without sampled counters.
        cached_share: Option<f64>,
    }
}

table! {
    /// The reads or the writes of one layer.
    pub struct LayerTraffic in "layers" {
        /// The layer.
        layer: Layer,
        /// `read` or `write`.
        op: &'static str,
        /// Bytes moved.
        bytes: Option<i64>,
        /// Calls.
        calls: Option<i64>,
        /// The length of the union of their intervals.
        busy_ns: Option<i64>,
        /// Bytes a second of busy time.
        bandwidth: Option<f64>,
        /// Bytes a second of wall time.
        sustained: Option<f64>,
    }
}

table! {
    /// The I/O calls of one name, the most time first.
    pub struct CallTotals in "operations" {
        /// The category.
        cat: Text,
        /// The name.
        name: Text,
        /// Calls.
        calls: Option<i64>,
        /// Those known to have failed.
        failed: i64,
        /// Their summed time.
        total_ns: Option<i64>,
        /// Their mean time.
        mean_ns: Option<i64>,
    }
}

table! {
    /// One of the files that took the most time.
    pub struct TopFile in "top_files" {
        /// The path.
        file: String,
        /// The summed time of all calls on it.
        io_ns: Option<i64>,
        /// Calls.
        calls: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    #[serde(with = "wire::row")]
    pub headline: Headline,
    #[serde(with = "wire::rows")]
    pub layers: Vec<LayerTraffic>,
    /// I/O calls, most time first.
    #[serde(with = "wire::rows")]
    pub operations: Vec<CallTotals>,
    #[serde(with = "wire::rows")]
    pub request_sizes: Vec<RequestSize>,
    #[serde(with = "wire::rows")]
    pub top_files: Vec<TopFile>,
    /// All other calls and regions, most time first.
    #[serde(with = "wire::rows")]
    pub top_regions: Vec<CallTotals>,
    /// Without `read_busy_ns`.
    #[serde(with = "wire::rows")]
    pub epochs: Vec<Epoch>,
    #[serde(with = "wire::rows")]
    pub darshan_estimate: Vec<Estimate>,
    #[serde(with = "wire::rows")]
    pub phases: Vec<Phase>,
    #[serde(with = "wire::rows")]
    pub findings: Vec<Finding>,
}

impl Summary {
    pub fn of(job: &Job) -> Self {
        Self::with_evidence(job).0
    }

    /// Also gives what the findings rest on, for callers that go on to other analyses.
    pub fn with_evidence(job: &Job) -> (Self, Evidence<'_>) {
        // One after another, each in parallel, so that they use the same memory in turn.
        let (layers, whole) = traffic(job);
        let evidence = Evidence::of(job);
        let (files, top_files) = files(job);
        let hosts: Set<&Text> = job.members().filter_map(|(_, process)| process.host.as_ref()).collect();
        let headline = Headline {
            events: job.event_count() as i64,
            aggregated_calls: job.aggregates.iter().map(|aggregate| aggregate.calls).sum(),
            processes: job.members().count() as i64,
            incomplete_processes: job.members().filter(|(_, process)| process.complete == Some(false)).count() as i64,
            ranks: job.ranks().len() as i64,
            hosts: (!hosts.is_empty()).then_some(hosts.len() as i64),
            files,
            epochs: evidence.epochs.len() as i64,
            start_ns: job.span.map(|(start, _)| start),
            wall_ns: job.wall_ns(),
            bytes_read: evidence.io.read.bytes.get(),
            bytes_written: evidence.io.write.bytes.get(),
            read_bandwidth: whole.as_ref().and_then(|whole| whole.read_bandwidth),
            write_bandwidth: whole.as_ref().and_then(|whole| whole.write_bandwidth),
            cached_share: evidence.system.as_ref().and_then(System::cached_share),
        };
        let summary = Self {
            headline,
            layers,
            operations: if is_all_counted(job) { counted_calls(job) } else { calls(job, &evidence, true) },
            request_sizes: counted_request_sizes(job).unwrap_or_else(|| evidence.breakdown.request_sizes()),
            darshan_estimate: darshan::estimate(job),
            top_files,
            top_regions: calls(job, &evidence, false),
            phases: evidence.system.as_ref().map(System::phases).unwrap_or_default(),
            findings: evidence.findings(),
            epochs: evidence.epochs.clone(),
        };
        (summary, evidence)
    }

    /// Everything but the headline, by name.
    pub fn tables(&self) -> Vec<(&'static str, RecordBatch)> {
        vec![
            ("layers", Row::batch(&self.layers)),
            ("operations", Row::batch(&self.operations)),
            ("request_sizes", Row::batch(&self.request_sizes)),
            ("top_files", Row::batch(&self.top_files)),
            ("top_regions", Row::batch(&self.top_regions)),
            ("darshan_estimate", Row::batch(&self.darshan_estimate)),
            ("phases", Row::batch(&self.phases)),
            ("findings", Row::batch(&self.findings)),
        ]
    }
}

/// Each layer's traffic, and the job's.
fn traffic(job: &Job) -> (Vec<LayerTraffic>, Option<Bandwidth>) {
    let rows: Vec<_> =
        bandwidth_rows(job, GroupBy::Layer).into_iter().map(|(layer, row)| (Layer::ALL[layer as usize], row)).collect();
    let whole = match rows.iter().filter(|(layer, _)| layer.counts_for_job()).collect::<Vec<_>>()[..] {
        [(_, only)] => Some(only.clone()),
        _ => bandwidth_rows(job, GroupBy::Job).pop().map(|(_, row)| row),
    };
    let both = |(layer, row): (Layer, Bandwidth)| {
        let read = ("read", row.bytes_read, row.read_calls, row.read_busy_ns, row.read_bandwidth, row.read_sustained);
        let write =
            ("write", row.bytes_written, row.write_calls, row.write_busy_ns, row.write_bandwidth, row.write_sustained);
        [read, write].map(|(op, bytes, calls, busy_ns, bandwidth, sustained)| LayerTraffic {
            layer,
            op,
            bytes,
            calls,
            busy_ns,
            bandwidth,
            sustained,
        })
    };
    (rows.into_iter().flat_map(both).filter(|row| row.calls.unwrap_or(0) > 0).collect(), whole)
}

fn calls(job: &Job, evidence: &Evidence, io: bool) -> Vec<CallTotals> {
    let kinds = job.kinds.iter().zip(&evidence.breakdown.kinds);
    let wanted =
        kinds.filter(|(kind, totals)| kind.io.is_some() == io && !kind.is_lifecycle() && !totals.all.is_empty());
    let mut rows: Vec<CallTotals> = wanted
        .map(|(kind, totals)| CallTotals {
            cat: kind.cat.clone(),
            name: kind.name.clone(),
            calls: totals.all.calls.get(),
            failed: totals.failed.calls.or_zero(),
            total_ns: totals.all.ns.get(),
            mean_ns: ratio(totals.all.ns.get(), totals.all.calls.get()).map(|mean| mean.round() as i64),
        })
        .collect();
    rows.sort_by(|a, b| (b.total_ns, &a.cat, &a.name).cmp(&(a.total_ns, &b.cat, &b.name)));
    rows.truncate(if io { usize::MAX } else { TOP });
    rows
}

/// Counters cover all calls, and the traced ones perhaps only some.
fn counted_calls(job: &Job) -> Vec<CallTotals> {
    let rows = Profile::of(job, false).flat().into_iter().map(|row| CallTotals {
        cat: row.cat,
        name: row.name,
        calls: row.calls,
        failed: 0,
        total_ns: row.inclusive_ns,
        mean_ns: ratio(row.inclusive_ns, row.calls).map(|mean| mean.round() as i64),
    });
    rows.collect()
}

/// The number of files, and those that took the most time.
fn files(job: &Job) -> (Option<i64>, Vec<TopFile>) {
    let rank = |sum: &FileSum| (Reverse(sum.io.all().ns.get()), sum.file.map(|file| job.files.get(file)));
    let slowest = |mut sums: Vec<FileSum>| {
        sums.retain(|sum| sum.file.is_some());
        if sums.len() > TOP {
            sums.select_nth_unstable_by_key(TOP, rank);
        }
        (sums.len(), sums[..TOP.min(sums.len())].to_vec())
    };
    let groups = FileSums::by_file(job, |calls| calls.counts_for_job(job).then_some(0));
    let groups = groups.map(|sums| (sums.is_empty(), slowest(sums)));
    let named: usize = groups.iter().map(|(_, (named, _))| named).sum();
    let count = (named > 0 || groups.iter().all(|(is_empty, _)| *is_empty)).then_some(named as i64);
    let (_, mut top) = slowest(groups.into_iter().flat_map(|(_, (_, top))| top).collect());
    top.sort_by_key(rank);
    let row = |FileSum { file, io, .. }| {
        Some(TopFile {
            file: job.files.get(file?).into(),
            io_ns: io.all().ns.get(),
            calls: io.all().calls.get(),
            bytes_read: io.read.bytes.get(),
            bytes_written: io.write.bytes.get(),
        })
    };
    (count, top.into_iter().filter_map(row).collect())
}
