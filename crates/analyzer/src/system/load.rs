//! Puts sampled counters and the job's own activity into the same bins of time.

use std::collections::BTreeMap;

use dft_model::{Map, Op};

use crate::intervals::{Bins, Interval};
use crate::io::job_ops;
use crate::job::Job;
use crate::training::Role;
use crate::units::SECOND;

/// A GPU that is never this busy is not one of the job's.
const USED_GPU_PERCENT: f64 = 5.0;

/// One bin. Counters of hosts are means over the hosts, and None where nothing was sampled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub cpu_share: Option<f64>,
    pub disk_share: Option<f64>,
    pub disk_bandwidth: Option<f64>,
    pub network_bandwidth: Option<f64>,
    pub dirty_bytes: Option<f64>,
    pub io_pressure: Option<f64>,
    pub gpu_share: Option<f64>,
    pub cores_per_rank: Option<f64>,
    /// What the job's processes fetched from devices.
    pub device_read_bytes: Option<f64>,
    /// The same, with what they wrote.
    pub device_bytes: Option<f64>,
    pub bytes_read: i64,
    /// The rest are the shares of its time that a rank, with its workers, spent in such calls.
    pub reading: f64,
    pub writing: f64,
    pub other_io: f64,
    pub stalled: f64,
    pub communicating: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Measure {
    Cpu,
    DiskBusy,
    DiskTraffic,
    Network,
    Dirty,
    IoPressure,
    Gpu,
    ProcessCpu,
    ProcessRead,
    ProcessWritten,
}

impl Measure {
    fn of(name: &str) -> Option<Self> {
        let (group, key) = name.rsplit_once('.')?;
        Some(match (group.split_once('.').unwrap_or((group, "")), key) {
            (("cpu", ""), "user_pct" | "system_pct") => Self::Cpu,
            (("disk", _), "busy_pct") => Self::DiskBusy,
            (("disk", _), "read_bytes" | "write_bytes") => Self::DiskTraffic,
            (("net", interface), "received_bytes" | "sent_bytes") if interface != "lo" => Self::Network,
            (("memory", ""), "dirty_bytes" | "writeback_bytes") => Self::Dirty,
            (("pressure", "io"), "some_pct") => Self::IoPressure,
            (("gpu", _), "busy_pct") => Self::Gpu,
            (("process", ""), "cpu_pct") => Self::ProcessCpu,
            (("process", ""), "read_bytes") => Self::ProcessRead,
            (("process", ""), "write_bytes") => Self::ProcessWritten,
            _ => return None,
        })
    }

    fn is_of_process(self) -> bool {
        self >= Self::ProcessCpu
    }

    /// Whether a value is an amount in its interval, as opposed to a level that holds throughout it.
    fn is_amount(self) -> bool {
        matches!(self, Self::DiskTraffic | Self::Network | Self::ProcessRead | Self::ProcessWritten)
    }
}

/// A value for each bin, where one is known.
type Column = Vec<Option<f64>>;

/// A measure, the host, the process if it is a process's own, and the counter's name.
type SeriesKey<'a> = (Measure, Option<&'a str>, Option<usize>, &'a str);

pub fn loads(job: &Job, bins: Bins) -> Vec<Load> {
    let Some(span) = job.span else { return vec![Load::default(); bins.count] };
    let activity = activity(job, bins);
    let measures = measures(job, bins, span, &activity.iter().map(|bin| bin.bytes_read).collect::<Vec<_>>());
    let ranks = job.ranks().len().max(1) as f64;
    let load = |(index, activity): (usize, Activity)| {
        let length = (span.1 - bins.start_of(index)).clamp(1, bins.width) as f64;
        let value = |measure| measures.get(&measure).and_then(|column| column[index]);
        let (share, rate) =
            (|measure| Some(value(measure)? / 100.0), |measure| Some(value(measure)? * SECOND as f64 / length));
        let [reading, writing, other_io, stalled, communicating] = activity.ns.map(|ns| ns as f64 / length / ranks);
        Load {
            cpu_share: share(Measure::Cpu),
            disk_share: share(Measure::DiskBusy),
            disk_bandwidth: rate(Measure::DiskTraffic),
            network_bandwidth: rate(Measure::Network),
            dirty_bytes: value(Measure::Dirty),
            io_pressure: share(Measure::IoPressure),
            gpu_share: share(Measure::Gpu),
            cores_per_rank: share(Measure::ProcessCpu).map(|cores| cores / ranks),
            device_read_bytes: value(Measure::ProcessRead),
            device_bytes: value(Measure::ProcessRead).zip(value(Measure::ProcessWritten)).map(|(a, b)| a + b),
            bytes_read: activity.bytes_read,
            reading,
            writing,
            other_io,
            stalled,
            communicating,
        }
    };
    activity.into_iter().enumerate().map(load).collect()
}

fn measures(job: &Job, bins: Bins, span: Interval, bytes_read: &[i64]) -> BTreeMap<Measure, Column> {
    let mut series: Map<SeriesKey, Vec<(i64, f64)>> = Map::default();
    for sample in &job.samples {
        let Some(measure) = Measure::of(&sample.name) else { continue };
        let process = measure.is_of_process().then(|| job.process_of(sample.thread));
        let key = (measure, job.process(sample.thread).host.as_deref(), process, &*sample.name);
        let time = sample.time_ns.saturating_sub(job.clock_offsets[sample.thread as usize]);
        series.entry(key).or_default().push((time, sample.value));
    }
    let mut series: Vec<_> = series.into_iter().collect();
    series
        .retain(|((measure, ..), points)| *measure != Measure::Gpu || points.iter().any(|it| it.1 >= USED_GPU_PERCENT));
    series.sort_by_key(|(key, _)| *key);

    let mut by_host: BTreeMap<Measure, Vec<Column>> = BTreeMap::new();
    for of_host in series.chunk_by_mut(|(a, _), (b, _)| (a.0, a.1) == (b.0, b.1)) {
        let measure = of_host[0].0.0;
        let columns = of_host.iter_mut().map(|((.., process, _), points)| {
            let born = process.and_then(|process| job.processes[process].start_ns).unwrap_or(span.0);
            // What was fetched between two samples was fetched when the job read, if it did.
            let weights = if measure == Measure::ProcessRead { bytes_read } else { &[] };
            binned(points, measure.is_amount(), weights, bins, (born.max(span.0), span.1))
        });
        let column = match measure {
            Measure::DiskBusy => combined(columns, bins, f64::max),
            Measure::Gpu => mean(columns.collect(), bins),
            _ => combined(columns, bins, |a, b| a + b),
        };
        by_host.entry(measure).or_default().push(column);
    }
    let over_hosts = |(measure, hosts): (Measure, Vec<Column>)| match measure.is_of_process() {
        true => (measure, combined(hosts.into_iter(), bins, |a, b| a + b)),
        false => (measure, mean(hosts, bins)),
    };
    by_host.into_iter().map(over_hosts).collect()
}

/// Each sample stands for the time since the one before it, as far as that lies within `life`. An amount is shared
/// among its bins by their `weights`, or evenly where they have none.
fn binned(points: &mut [(i64, f64)], is_amount: bool, weights: &[i64], bins: Bins, life: Interval) -> Column {
    points.sort_by_key(|point| point.0);
    let usual_gap = points.get(1).map(|second| second.0.saturating_sub(points[0].0));
    let mut previous = usual_gap.map_or(life.0, |gap| points[0].0.saturating_sub(gap));
    let mut sums = vec![None; bins.count];
    for &(time, value) in &*points {
        let start = std::mem::replace(&mut previous, time).clamp(life.0, life.1.max(life.0));
        let end = time.min(life.1).max(start);
        let own = weights.get(bins.index(start)..=bins.index(start.max(end - 1))).unwrap_or_default();
        let weight: f64 = own.iter().map(|&weight| weight as f64).sum();
        bins.spread((start, end), value as i64, |bin, even_share, overlap| {
            let amount = if weight > 0.0 { value * weights[bin] as f64 / weight } else { even_share as f64 };
            let (sum, covered) = sums[bin].get_or_insert((0.0, 0));
            *sum += if is_amount { amount } else { value * overlap as f64 };
            *covered += overlap;
        });
    }
    let value =
        |(sum, covered): (f64, i64)| if is_amount { Some(sum) } else { (covered > 0).then(|| sum / covered as f64) };
    sums.into_iter().map(|sum| sum.and_then(value)).collect()
}

fn combined(columns: impl Iterator<Item = Column>, bins: Bins, combine: fn(f64, f64) -> f64) -> Column {
    columns.fold(vec![None; bins.count], |all, column| {
        all.into_iter().zip(column).map(|(a, b)| a.into_iter().chain(b).reduce(combine)).collect()
    })
}

fn mean(columns: Vec<Column>, bins: Bins) -> Column {
    let mean_at = |bin: usize| {
        let known = columns.iter().filter_map(|column| column[bin]);
        known.clone().reduce(|a, b| a + b).map(|sum| sum / known.count() as f64)
    };
    (0..bins.count).map(mean_at).collect()
}

#[derive(Clone, Copy, Default)]
struct Activity {
    /// In the order of the last fields of [`Load`].
    ns: [i64; 5],
    bytes_read: i64,
}

fn activity(job: &Job, bins: Bins) -> Vec<Activity> {
    const READING: usize = 0;
    let class = |(kind, op): (usize, &Option<Op>)| match (op, job.roles.get(kind as u32)) {
        (Some(Op::Read), _) => Some(READING),
        (Some(Op::Write), _) => Some(1),
        (Some(_), _) => Some(2),
        (None, Some(Role::Wait)) => Some(3),
        (None, Some(Role::Comm)) => Some(4),
        (None, _) => None,
    };
    let classes: Vec<_> = job_ops(job).iter().enumerate().map(class).collect();
    let empty = || vec![Activity::default(); bins.count];
    let parts = job.map_shares(|chunks| {
        let mut activity = empty();
        for (chunk, row) in chunks.iter().flat_map(|chunk| (0..chunk.len()).map(move |row| (chunk, row))) {
            let Some(class) = classes[chunk.kind.at(row) as usize] else { continue };
            let bytes = chunk.bytes.at(row).filter(|_| class == READING).unwrap_or(0);
            bins.spread(job.aligned(chunk, row), bytes, |bin, bytes, overlap| {
                activity[bin].ns[class] += overlap;
                activity[bin].bytes_read += bytes;
            });
        }
        activity
    });
    parts.into_iter().fold(empty(), |mut sums, part| {
        for (sum, bin) in sums.iter_mut().zip(part) {
            sum.ns = std::array::from_fn(|class| sum.ns[class] + bin.ns[class]);
            sum.bytes_read += bin.bytes_read;
        }
        sums
    })
}
