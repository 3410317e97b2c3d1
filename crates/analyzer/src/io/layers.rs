//! The I/O of each layer: its files, its calls by operation, and its commonest requests.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use dft_model::{AccessCounters, Layer, Map, Op, table};

use super::counted::request_sizes_of;
use super::totals::{Totals, is_stream};
use super::{Breakdown, FileSum, FileSums, IoCalls, IoTotals, RequestSize};
use crate::job::Job;

/// As many as Darshan keeps for one record.
const COMMON_SIZES: usize = 4;

table! {
    /// All I/O through one layer, but for that on streams such as `<STDOUT>`.
    pub struct LayerIo in "layer_io" {
        /// The layer.
        layer: Layer,
        /// Distinct paths that its calls name.
        files: Option<i64>,
        /// Those that were read and not written.
        read_only_files: Option<i64>,
        /// Those that were written and not read.
        write_only_files: Option<i64>,
        /// Those that were both.
        read_write_files: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Read calls.
        reads: Option<i64>,
        /// Write calls.
        writes: Option<i64>,
        /// Calls that open a file.
        opens: Option<i64>,
        /// Calls that ask for a file's status.
        stats: Option<i64>,
        /// Calls that set the position.
        seeks: Option<i64>,
        /// Calls that flush or sync.
        syncs: Option<i64>,
        /// The summed time of the reads.
        read_ns: Option<i64>,
        /// The summed time of the writes.
        write_ns: Option<i64>,
        /// The summed time of all other calls.
        meta_ns: Option<i64>,
        /// The mean, over its files, of the highest offset touched. This and the rest are from Darshan's counters.
        mean_file_bytes: Option<i64>,
        /// The highest of all.
        max_file_bytes: Option<i64>,
        /// Reads that began past the end of the one before.
        sequential_reads: Option<i64>,
        /// Those that began just there.
        consecutive_reads: Option<i64>,
        /// Collective reads.
        collective_reads: Option<i64>,
        /// As for reads.
        sequential_writes: Option<i64>,
        /// As for reads.
        consecutive_writes: Option<i64>,
        /// As for reads.
        collective_writes: Option<i64>,
    }
}

table! {
    /// One of the four commonest request sizes of a Darshan module. Darshan keeps four for each record, so the
    /// counts are lower bounds.
    pub struct CommonSize in "darshan_common_sizes" {
        /// The module, as in the name of its table.
        module: &'static str,
        /// The size.
        request_bytes: i64,
        /// Reads and writes of that size.
        requests: i64,
    }
}

fn layer_counters(job: &Job, layer: Layer) -> impl Iterator<Item = &AccessCounters> + Clone {
    job.access.iter().filter(move |access| access.totals.layer == layer && !is_stream(job, access.totals.file))
}

/// One layer's requests by size, from Darshan's counters.
pub fn layer_request_sizes(job: &Job, layer: Layer) -> Vec<RequestSize> {
    request_sizes_of(layer_counters(job, layer))
}

pub fn layer_io(job: &Job, breakdown: &Breakdown) -> Vec<LayerIo> {
    let layer =
        |calls: &IoCalls| (calls.counts_for_job(job) || !calls.layer.counts_for_job()).then_some(calls.layer as u32);
    // For each layer: its I/O, and how many of its files had no data moved, were only read, only written, and both.
    let mut layers = BTreeMap::<u32, (IoTotals, [i64; 4])>::new();
    let of_groups = FileSums::by_file(job, layer).map(|sums| {
        let mut layers = Totals::<u32, (IoTotals, [i64; 4])>::default();
        for FileSum { file, part, io } in sums {
            let [was_read, was_written] = io.directions().map(usize::from);
            let (all, files) = layers.entry(part);
            all.merge(&io);
            files[was_read + 2 * was_written] += i64::from(file.is_some());
        }
        layers.rows
    });
    for (layer, (io, counts)) in of_groups.into_iter().flatten() {
        let (all, files) = layers.entry(layer).or_default();
        all.merge(&io);
        *files = std::array::from_fn(|usage| files[usage] + counts[usage]);
    }
    let row = |(layer, (io, files)): (u32, (IoTotals, [i64; 4]))| {
        let layer = Layer::ALL[layer as usize];
        let all = Some(files.iter().sum()).filter(|&count: &i64| count > 0);
        let counters = || layer_counters(job, layer);
        let mut sizes = Map::<Option<u32>, i64>::default();
        for access in counters() {
            if let Some(extent) = access.read.extent.max(access.write.extent) {
                sizes.entry(access.totals.file).and_modify(|size| *size = extent.max(*size)).or_insert(extent);
            }
        }
        let counted =
            |count: fn(&AccessCounters) -> Option<i64>| counters().filter_map(count).reduce(i64::saturating_add);
        let calls = |op: Op, count| {
            let of_op = job.kinds.iter().zip(&breakdown.kinds).filter(|(kind, _)| kind.io == Some((layer, op)));
            let traced: i64 = of_op.map(|(_, totals)| totals.all.calls.or_zero()).sum();
            if job.counters.is_empty() { Some(traced) } else { counted(count).map(|counted| counted + traced) }
        };
        LayerIo {
            layer,
            files: all,
            read_only_files: all.and(Some(files[1])),
            write_only_files: all.and(Some(files[2])),
            read_write_files: all.and(Some(files[3])),
            bytes_read: io.read.bytes.get(),
            bytes_written: io.write.bytes.get(),
            reads: io.read.calls.get(),
            writes: io.write.calls.get(),
            opens: io.opens.get(),
            stats: calls(Op::Stat, |access| access.stats),
            seeks: calls(Op::Seek, |access| access.seeks),
            syncs: calls(Op::Sync, |access| access.syncs),
            read_ns: io.read.ns.get(),
            write_ns: io.write.ns.get(),
            meta_ns: io.meta.ns.get(),
            mean_file_bytes: sizes.values().copied().reduce(i64::saturating_add).map(|sum| sum / sizes.len() as i64),
            max_file_bytes: sizes.values().copied().max(),
            sequential_reads: counted(|access| access.read.sequential),
            consecutive_reads: counted(|access| access.read.consecutive),
            collective_reads: counted(|access| access.read.collective),
            sequential_writes: counted(|access| access.write.sequential),
            consecutive_writes: counted(|access| access.write.consecutive),
            collective_writes: counted(|access| access.write.collective),
        }
    };
    layers.into_iter().map(row).collect()
}

/// The job must have been read with all columns.
pub fn common_sizes(job: &Job) -> Vec<CommonSize> {
    let mut counts = Map::<(&str, i64), i64>::default();
    for records in &job.raw_records {
        let module = records.table.trim_start_matches("darshan_");
        for place in 1..=COMMON_SIZES {
            let column = |what: &str| {
                records.batch.column_by_name(&format!("{module}_access{place}_{what}"))?.as_primitive_opt::<Int64Type>()
            };
            let Some((sizes, requests)) = column("access").zip(column("count")) else { continue };
            for (size, count) in sizes.iter().zip(requests).filter_map(|(size, count)| size.zip(count)) {
                let sum = counts.entry((module, size)).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
    let row = |((module, request_bytes), requests)| CommonSize { module, request_bytes, requests };
    let mut rows: Vec<_> = counts.into_iter().map(row).filter(|row| row.requests > 0).collect();
    rows.sort_by_key(|row| (Reverse((row.module, row.requests)), row.request_bytes));
    rows.chunk_by(|a, b| a.module == b.module).flat_map(|same| same.iter().take(COMMON_SIZES)).cloned().collect()
}
