//! Rules for inputs that give counters for each file, as Darshan does. They follow Drishti's list of insights.
//!
//! Counters time all of a file's reads together, so some of them are given their share of that time by number.

use dft_model::{AccessCounters, Layer, Transfers};

use super::{Evidence, Finding, median, share};
use crate::io::job_counters;
use crate::units::{bytes, count, counted, duration, percent};

/// Fewer calls than this are not a pattern.
const MANY_CALLS: i64 = 1000;
/// The size bins up to 100 KiB.
const SMALL_BINS: usize = 4;

/// The reads or the writes of one record.
#[derive(Clone, Copy)]
struct Direction<'a> {
    transfers: &'a Transfers,
    calls: i64,
    bytes: i64,
    ns: i64,
}

fn directions(access: &AccessCounters) -> [Direction<'_>; 2] {
    let totals = &access.totals;
    let read = (&access.read, [totals.reads, totals.bytes_read, totals.read_ns]);
    [read, (&access.write, [totals.writes, totals.bytes_written, totals.write_ns])].map(|(transfers, figures)| {
        let [calls, bytes, ns] = figures.map(Option::unwrap_or_default);
        Direction { transfers, calls, bytes, ns }
    })
}

/// A part of some whole, and the time that falls to it.
#[derive(Clone, Copy, Default)]
struct Portion {
    part: i64,
    whole: i64,
    ns: i64,
}

impl Portion {
    /// Sums triples of a part, its whole, and the whole's time.
    fn of(triples: impl Iterator<Item = (i64, i64, i64)>) -> Self {
        triples.fold(Self::default(), |sum, (part, whole, ns)| Self {
            part: sum.part.saturating_add(part),
            whole: sum.whole.saturating_add(whole),
            ns: sum.ns.saturating_add((share(part, whole).min(1.0) * ns as f64) as i64),
        })
    }

    fn share(self) -> f64 {
        share(self.part, self.whole)
    }
}

/// A record's reads and writes together: calls, bytes and time.
fn data(access: &AccessCounters) -> (i64, i64, i64) {
    let [read, write] = directions(access);
    (read.calls.saturating_add(write.calls), read.bytes.saturating_add(write.bytes), read.ns.saturating_add(write.ns))
}

fn of_layer<'a>(evidence: &Evidence<'a>, layer: Layer) -> impl Iterator<Item = &'a AccessCounters> + use<'a> {
    evidence.job.access.iter().filter(move |access| access.totals.layer == layer)
}

fn finding(
    rule: &'static str,
    title: impl Into<String>,
    cost_ns: i64,
    evidence: String,
    advice: &str,
    sql: impl Into<String>,
) -> Finding {
    Finding { rule, title: title.into(), cost_ns, cost_share: None, evidence, advice: advice.into(), sql: sql.into() }
}

pub(super) fn small_requests(evidence: &Evidence) -> Option<Finding> {
    let small_of = |(index, op): (usize, &'static str)| {
        let small = Portion::of(of_layer(evidence, Layer::Posix).filter_map(|access| {
            let Direction { transfers, calls, ns, bytes } = directions(access)[index];
            let small = transfers.sizes?[..SMALL_BINS].iter().copied().fold(0, i64::saturating_add);
            // Where a few large requests move most of the bytes, the time is theirs.
            let by_bytes = share(small.saturating_mul(dft_model::SIZE_BINS[SMALL_BINS - 1]), bytes);
            Some((small, calls, if bytes > 0 { (ns as f64 * by_bytes.min(1.0)) as i64 } else { ns }))
        }));
        (small.part >= MANY_CALLS && small.share() > 0.5).then_some((op, small))
    };
    let (op, small) =
        ["read", "write"].into_iter().enumerate().filter_map(small_of).max_by_key(|(_, small)| small.ns)?;
    let bins = ["0_100", "100_1k", "1k_10k", "10k_100k"].map(|bin| format!("posix_size_{op}_{bin}")).join(" + ");
    Some(finding(
        "small_requests",
        format!("Many small {op}s"),
        evidence.cost_of(small.ns),
        format!("{} {op}s ({}) are of 100 KiB or less", count(small.part), percent(small.share())),
        super::requests::SMALL_REQUESTS_ADVICE,
        format!(
            "select sum({bins}) as small, sum(posix_{op}s) as calls, sum(posix_f_{op}_time) as seconds from darshan_posix"
        ),
    ))
}

pub(super) fn misaligned_requests(evidence: &Evidence) -> Option<Finding> {
    // Small requests cannot all be aligned, and have a rule of their own.
    let large = of_layer(evidence, Layer::Posix).map(|access| (access, data(access)));
    let large = large.filter(|(_, (calls, bytes, _))| bytes / calls.max(&1) > dft_model::SIZE_BINS[SMALL_BINS - 1]);
    let misaligned = Portion::of(large.filter_map(|(access, (calls, _, ns))| Some((access.misaligned?, calls, ns))));
    (misaligned.part >= MANY_CALLS && misaligned.share() > 0.1).then(|| {
        finding(
            "misaligned_requests",
            "Large requests straddle file system blocks",
            evidence.cost_of(misaligned.ns),
            format!("{} requests to files with large requests ({}) are not aligned", count(misaligned.part), percent(misaligned.share())),
            "Begin requests on multiples of the stripe size: pad headers, or set H5Pset_alignment or the striping_unit hint.",
            "select sum(posix_file_not_aligned) as misaligned, sum(posix_mem_not_aligned) as misaligned_in_memory, \
             sum(posix_reads + posix_writes) as calls from darshan_posix \
             where (posix_bytes_read + posix_bytes_written) / greatest(posix_reads + posix_writes, 1) > 102400",
        )
    })
}

pub(super) fn rereads(evidence: &Evidence) -> Option<Finding> {
    // Ranks that share a record need not share a host, so only what one process read again is sure to be cacheable.
    let again = Portion::of(of_layer(evidence, Layer::Posix).map(|access| {
        let read = directions(access)[0];
        let extent = read.transfers.extent.filter(|_| !evidence.job.process(access.totals.thread).shared);
        (extent.map_or(0, |extent| (read.bytes - extent).max(0)), read.bytes, read.ns)
    }));
    (again.share() >= 0.25).then(|| {
        finding(
            "rereads",
            "The same data is read again",
            evidence.cost_of(again.ns),
            format!(
                "at least {} ({} of all reading) had been read by the same process before",
                bytes(again.part),
                percent(again.share())
            ),
            "Keep it in memory or in a node-local cache.",
            "select sum(greatest(posix_bytes_read - posix_max_byte_read - 1, 0)) as bytes_read_again \
             from darshan_posix where process is not null",
        )
    })
}

pub(super) fn bulk_stdio(evidence: &Evidence) -> Option<Finding> {
    let streamed = Portion::of(job_counters(evidence.job).map(|access| {
        let (_, bytes, ns) = data(access);
        (if access.totals.layer == Layer::Stdio { bytes } else { 0 }, bytes, ns)
    }));
    (streamed.share() > 0.1 && streamed.part >= 100 << 20).then(|| {
        finding(
            "bulk_stdio",
            "Bulk data goes through stdio",
            evidence.cost_of(streamed.ns),
            format!("{} ({} of the job's bytes) went through streams", bytes(streamed.part), percent(streamed.share())),
            "Use POSIX or MPI-IO for bulk data, or give the streams a buffer of megabytes with setvbuf.",
            "select layer, sum(bytes_read + bytes_written) as bytes, sum(read_ns + write_ns) as total_ns \
             from file_io where file not like '<STD%>' group by layer",
        )
    })
}

pub(super) fn independent_mpiio(evidence: &Evidence) -> Option<Finding> {
    let shared = || of_layer(evidence, Layer::Mpiio).filter(|access| access.extremes.is_some());
    let independent_of = |(index, op): (usize, &'static str)| {
        let independent = Portion::of(shared().filter_map(|access| {
            let Direction { transfers, calls, ns, .. } = directions(access)[index];
            Some((calls - transfers.collective?, calls, ns))
        }));
        (independent.part >= MANY_CALLS && independent.share() > 0.9).then_some((op, independent))
    };
    let directions = ["read", "write"].into_iter().enumerate().filter_map(independent_of);
    let (op, independent) =
        directions.max_by_key(|(_, independent)| independent.ns).filter(|_| evidence.job.ranks().len() > 1)?;
    Some(finding(
        "independent_mpiio",
        format!("Ranks {op} shared files independently"),
        independent.ns / evidence.job.ranks().len() as i64,
        format!(
            "{} MPI-IO {op}s on shared files ({}) are not collective",
            count(independent.part),
            percent(independent.share())
        ),
        "Use the collective calls (MPI_File_read_all, H5FD_MPIO_COLLECTIVE), and the non-blocking ones where work can overlap.",
        format!(
            "select sum(mpiio_indep_{op}s) as independent, sum(mpiio_nb_{op}s) as nonblocking, \
             sum(mpiio_coll_{op}s) as collective from darshan_mpiio where process is null"
        ),
    ))
}

pub(super) fn shared_without_mpiio(evidence: &Evidence) -> Option<Finding> {
    let shared = of_layer(evidence, Layer::Posix).filter(|access| access.extremes.is_some());
    let writes =
        Portion::of(shared.map(|access| directions(access)[1]).map(|write| (write.calls, write.calls, write.ns)));
    let ranks = evidence.job.ranks().len() as i64;
    (writes.part >= MANY_CALLS && ranks > 1 && of_layer(evidence, Layer::Mpiio).next().is_none()).then(|| {
        finding(
            "shared_without_mpiio",
            "All ranks write to one file without MPI-IO",
            evidence.cost_of(writes.ns),
            format!("{} POSIX writes went to files that all {} have open", count(writes.part), counted(ranks, "rank")),
            "Write collectively through MPI-IO, HDF5 or PnetCDF, so that ranks do not contend for the file's locks.",
            "select file, posix_writes, posix_f_write_time from darshan_posix where process is null and posix_writes > 0",
        )
    })
}

pub(super) fn uneven_shared_files(evidence: &Evidence) -> Option<Finding> {
    let ranks = evidence.job.ranks().len().max(1) as i64;
    // Under collective I/O a few aggregators do the POSIX calls by design, so the MPI-IO record is the one to judge.
    let through_mpiio: dft_model::Set<_> = of_layer(evidence, Layer::Mpiio).map(|access| access.totals.file).collect();
    let direct = of_layer(evidence, Layer::Posix).filter(|access| !through_mpiio.contains(&access.totals.file));
    let excess = |access: &'_ AccessCounters| {
        let ([fastest, slowest], totals) = (access.extremes?, &access.totals);
        let mean = data(access).2.saturating_add(totals.meta_ns?) / ranks;
        (slowest.time_ns / 5 > mean / 4).then_some((
            slowest.time_ns - mean,
            totals.file?,
            totals.layer,
            fastest,
            slowest,
        ))
    };
    let uneven: Vec<_> = direct.chain(of_layer(evidence, Layer::Mpiio)).filter_map(excess).collect();
    let &(_, file, layer, fastest, slowest) = uneven.iter().max_by_key(|uneven| uneven.0)?;
    let describe = |rank: dft_model::RankShare| {
        format!("rank {} took {} for {}", rank.rank, duration(rank.time_ns), bytes(rank.bytes))
    };
    let (cost_ns, layer) = (uneven.iter().map(|uneven| uneven.0).fold(0, i64::saturating_add), layer.name());
    Some(finding(
        "uneven_shared_files",
        "Ranks spend unequal time on shared files",
        cost_ns.min(evidence.job.wall_ns()?),
        format!("on {}, {}, and {}", evidence.job.files.get(file), describe(slowest), describe(fastest)),
        "If the bytes differ, divide the data evenly; if only the times do, stripe the file wider or use collective I/O.",
        format!(
            "select file, {layer}_slowest_rank, {layer}_slowest_rank_bytes, {layer}_f_slowest_rank_time, \
             {layer}_fastest_rank_bytes, {layer}_f_fastest_rank_time from darshan_{layer} where process is null"
        ),
    ))
}

pub(super) fn uneven_ranks(evidence: &Evidence) -> Option<Finding> {
    // Ranks that the logs do not state are only a numbering of unlike processes.
    let stated = |(_, process): (usize, &dft_model::Process)| {
        process.rank.as_ref().is_some_and(|(_, source)| &**source == "darshan")
    };
    if !evidence.job.members().all(stated) || super::balance::sole_io_rank(evidence).is_some() {
        return None;
    }
    let times = evidence.io_by_rank.iter().filter_map(|(rank, totals)| Some((totals.all().ns.get()?, (*rank)?)));
    let busy = times.filter(|&(time, _)| time > 0);
    let ((slowest, rank), usual) = (busy.clone().max()?, median(busy.map(|(time, _)| time))?);
    (slowest / 5 >= usual / 4 && slowest > usual).then(|| {
        finding(
            "stragglers",
            format!("Rank {rank} is a straggler"),
            (slowest - usual).min(evidence.job.wall_ns().unwrap_or(i64::MAX)),
            format!(
                "rank {rank} spent {} on its own files, and the median rank with any {}",
                duration(slowest),
                duration(usual)
            ),
            "Compare its data and files with another rank's, and even out the work.",
            "select rank, sum(read_ns) as read_ns, sum(write_ns) as write_ns, sum(meta_ns) as meta_ns from file_io \
             where layer in ('posix', 'stdio') and rank is not null group by rank order by rank",
        )
    })
}
