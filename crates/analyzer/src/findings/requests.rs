//! Rules about the kind of requests that the job makes.

use dft_model::Op;

use super::{Evidence, Finding, share};
use crate::io::{AccessStats, KindTotals, SIZE_LIMITS, Tally, job_ops};
use crate::training::RankEpoch;
use crate::units::{bytes, count, duration, percent, ratio};

/// Fewer calls than this are not a pattern.
const MANY_CALLS: i64 = 200;
pub(super) const SMALL_REQUESTS_ADVICE: &str =
    "Move a megabyte or more at a time: use larger buffers or chunks, or pack small files together.";
const SMALL_BYTES: i64 = 64 << 10;

/// The totals of the job's calls of these operations.
fn of_ops(evidence: &Evidence, wanted: &[Op]) -> KindTotals {
    let mut sum = KindTotals::default();
    for (op, totals) in job_ops(evidence.job).into_iter().zip(&evidence.breakdown.kinds) {
        if op.is_some_and(|op| wanted.contains(&op)) {
            sum.all.merge(&totals.all);
            sum.failed.merge(&totals.failed);
        }
    }
    sum
}

pub(super) fn small_requests(evidence: &Evidence) -> Option<Finding> {
    let small_of = |(direction, op): (usize, Op)| {
        let (mut small, mut all) = (Tally::default(), Tally::default());
        for (&limit, tallies) in SIZE_LIMITS.iter().zip(&evidence.breakdown.sizes).skip(1) {
            all.merge(&tallies[direction]);
            if limit < SMALL_BYTES {
                small.merge(&tallies[direction]);
            }
        }
        let part = share(small.calls.or_zero(), all.calls.or_zero());
        (small.calls.or_zero() >= MANY_CALLS && part > 0.5).then_some((op, small, part))
    };
    let directions = [Op::Read, Op::Write].into_iter().enumerate().filter_map(small_of);
    let (op, small, part) = directions.max_by_key(|(_, small, _)| small.ns.or_zero())?;
    let (calls, op) = (small.calls.or_zero(), op.name());
    Some(Finding {
        rule: "small_requests",
        title: format!("Many small {op}s"),
        cost_ns: evidence.cost_of(small.ns.or_zero()),
        cost_share: None,
        evidence: format!(
            "{} {op}s ({}) are under {}, {} on average; together they took {}",
            count(calls),
            percent(part),
            bytes(SMALL_BYTES),
            bytes(small.bytes.or_zero() / calls),
            duration(small.ns.or_zero())
        ),
        advice: SMALL_REQUESTS_ADVICE.into(),
        sql: format!(
            "select count(*) as calls, avg(bytes) as mean_bytes, sum(dur_ns) as total_ns from events \
             where layer in ('posix', 'stdio') and op = '{op}' and bytes between 1 and {}",
            SMALL_BYTES - 1
        ),
    })
}

pub(super) fn metadata_storm(evidence: &Evidence) -> Option<Finding> {
    // Failed lookups have a rule of their own, and a sync waits for data.
    let (failed, syncs) = (of_ops(evidence, &[Op::Open, Op::Stat]).failed, of_ops(evidence, &[Op::Sync]).all);
    let calls = evidence.io.meta.calls.or_zero() - failed.calls.or_zero() - syncs.calls.or_zero();
    let ns = evidence.io.meta.ns.or_zero() - failed.ns.or_zero() - syncs.ns.or_zero();
    let part = share(ns, evidence.io.all().ns.or_zero());
    (calls >= MANY_CALLS && part >= 0.5).then(|| Finding {
        rule: "metadata_storm",
        title: "Metadata calls take most of the I/O time".into(),
        cost_ns: evidence.cost_of(ns),
        cost_share: None,
        evidence: format!(
            "{} opens, stats and the like took {}, {} of all I/O time",
            count(calls),
            duration(ns),
            percent(part)
        ),
        advice: "Keep files open, pack small files into a few large ones, and list or stat once and share the result."
            .into(),
        sql: "select sum(opens) as opens, sum(meta_ns) as meta_ns, sum(read_ns) as read_ns, sum(write_ns) as write_ns \
              from file_io where layer in ('posix', 'stdio')"
            .into(),
    })
}

pub(super) fn failed_lookups(evidence: &Evidence) -> Option<Finding> {
    let lookups = of_ops(evidence, &[Op::Open, Op::Stat]);
    let (calls, ns) = (lookups.failed.calls.or_zero(), lookups.failed.ns.or_zero());
    let part = share(calls, lookups.all.calls.or_zero());
    (calls >= MANY_CALLS && part >= 0.25).then(|| Finding {
        rule: "failed_lookups",
        title: "Many lookups fail".into(),
        cost_ns: evidence.cost_of(ns),
        cost_share: None,
        evidence: format!("{} opens and stats ({}) failed, and took {}", count(calls), percent(part), duration(ns)),
        advice: "Shorten search paths (PYTHONPATH, LD_LIBRARY_PATH), move the environment to local storage, or stop polling."
            .into(),
        sql: "select file, count(*) as calls, sum(dur_ns) as total_ns from events \
              where failed and op in ('open', 'stat') group by file order by total_ns desc"
            .into(),
    })
}

/// The I/O time for each byte read after the first epoch, over that in all epochs. A cache may serve them already.
fn later_slowness(evidence: &Evidence) -> Option<f64> {
    let first = evidence.epochs.first()?.epoch;
    let slowness = |after: Option<i64>| {
        let rows = || evidence.rank_epochs.iter().filter(move |row| row.epoch > after);
        let sum = |figure: fn(&RankEpoch) -> Option<i64>| rows().filter_map(figure).reduce(i64::saturating_add);
        ratio(sum(|row| row.io_ns), sum(|row| row.bytes_read))
    };
    Some((slowness(first)? / slowness(None)?).min(1.0))
}

pub(super) fn rereads(evidence: &Evidence) -> Option<Finding> {
    let reread: i64 = evidence.access.iter().map(|file| file.reread_on_host).sum();
    let part = share(reread, evidence.io.read.bytes.or_zero());
    let part_of_time = part * later_slowness(evidence).unwrap_or(1.0);
    (part >= 0.25).then(|| Finding {
        rule: "rereads",
        title: "The same data is read again".into(),
        cost_ns: evidence.cost_of((evidence.io.read.ns.or_zero() as f64 * part_of_time) as i64),
        cost_share: None,
        evidence: format!("{} ({} of all reading) had been read on the same host before", bytes(reread), percent(part)),
        advice: "Keep it in memory or in a node-local cache; `dft-analyze reuse` gives the size that this takes."
            .into(),
        sql: "select cache_bytes, hit_rate, hit_bytes from reuse".into(),
    })
}

pub(super) fn random_access(evidence: &Evidence) -> Option<Finding> {
    let (mut random, mut files) = (AccessStats::default(), 0);
    // A few jumps in a file are its format's index, not an access pattern.
    for file in evidence.access.iter().filter(|file| file.jumps >= 32 && file.label() == "random") {
        random.merge(file);
        files += 1;
    }
    let data = evidence.io.data();
    let part = share(random.jumps, data.calls.or_zero());
    (random.jumps >= MANY_CALLS && part >= 0.25).then(|| Finding {
        rule: "random_access",
        title: "Files are accessed at random".into(),
        cost_ns: evidence.cost_of((data.ns.or_zero() as f64 * part) as i64),
        cost_share: None,
        evidence: format!(
            "{} reads and writes ({}) jump to another place, in {}",
            count(random.jumps),
            percent(part),
            crate::units::counted(files, "file")
        ),
        advice: "Sort requests by offset, shuffle whole shards and then within a buffer, or stage the files on flash."
            .into(),
        sql: "select path, reads, writes, sequential_share, io_ns from files where access = 'random'".into(),
    })
}
