//! Rules about the layers that are stacked on POSIX.

use dft_model::{Layer, Set};

use super::{Evidence, Finding, layers_of};
use crate::io::{FileSums, IoTotals, totals_by};
use crate::units::{bytes, duration};

/// Waiting for the slowest rank's POSIX calls is the storage's doing. What MPI-IO takes beyond that is its own.
pub(super) fn mpiio_overhead(&Evidence { job, .. }: &Evidence) -> Option<Finding> {
    layers_of(job).find(|&layer| layer == Layer::Mpiio)?;
    let by_file = FileSums::by_file(job, |calls| calls.file.and(Some(calls.layer as u32))).map(|sums| sums);
    let (mut above, mut below, mut files) = (IoTotals::default(), IoTotals::default(), Set::<u32>::new());
    for layers in by_file.iter().flat_map(|sums| sums.chunk_by(|a, b| a.file == b.file)) {
        let of = |layer: Layer| layers.iter().find(|sum| sum.part == layer as u32);
        if let (Some(mpiio), Some(posix)) = (of(Layer::Mpiio), of(Layer::Posix)) {
            above.merge(&mpiio.io);
            below.merge(&posix.io);
            files.extend(posix.file);
        }
    }
    let is_below = |layer, file: Option<u32>| layer == Layer::Posix && file.is_some_and(|file| files.contains(&file));
    let rank_of = job.per_thread(|thread| job.rank(thread));
    let by_rank = totals_by(job, |calls| is_below(calls.layer, calls.file).then(|| rank_of[calls.thread as usize]));

    let moved = below.data().bytes.get().filter(|&moved| moved > 0)?;
    let ranks = job.ranks().len().max(1) as i64;
    let own = by_rank.iter().filter_map(|(rank, totals)| rank.and(totals.all().ns.get())).max().unwrap_or(0);
    let shared = job.access.iter().filter(|access| is_below(access.totals.layer, access.totals.file));
    let slowest = shared.filter_map(|access| Some(access.extremes?[1].time_ns)).fold(own, i64::saturating_add);
    let slowest = slowest.max(below.all().ns.get()? / ranks);
    let mean = (above.all().ns.get()? / ranks).min(job.wall_ns()?);

    let asked = above.data().bytes.get().filter(|&asked| moved / 3 >= asked / 2);
    let grown = asked.map(|asked| format!("; {} through MPI-IO became {} in POSIX", bytes(asked), bytes(moved)));
    (mean / 2 >= slowest).then(|| Finding {
        rule: "mpiio_overhead",
        title: "MPI-IO takes far longer than the calls below it".into(),
        cost_ns: mean - slowest,
        cost_share: None,
        evidence: format!(
            "the average rank was in MPI-IO for {}, and none spent over {} in POSIX calls on those files{}",
            duration(mean),
            duration(slowest),
            grown.unwrap_or_default()
        ),
        advice: "Ranks wait for one another or exchange data: even out the work before each collective call, make \
                 fewer and more contiguous requests, and try the hints cb_nodes and cb_buffer_size."
            .into(),
        sql: "select layer, bytes_read, bytes_written, read_ns, write_ns, meta_ns from layer_io".into(),
    })
}
