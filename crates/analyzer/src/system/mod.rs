//! What the machines were doing while the job ran, from sampled counters.

mod load;

use dft_model::{named_enum, table};
pub use load::{Load, loads};

use crate::intervals::Bins;
use crate::job::Job;
use crate::units::{SECOND, ratio};
use crate::{Answer, Error, Result};

/// Phases are found on this many bins, unless that would make them finer than the usual sampling.
const PHASE_BINS: usize = 200;
const FINEST_BIN_NS: i64 = SECOND / 10;

/// A resource that is in use for this share of the time is taken to be the limit.
const SATURATED: f64 = 0.7;
/// A job that spends this share of its time on one thing is mostly doing that.
const MOSTLY: f64 = 0.5;
const CROWDED: f64 = 0.85;
const PRESSED: f64 = 0.25;
/// Less dirty data than this does not make the kernel hold writers back.
const THROTTLING_DIRTY_BYTES: f64 = (32 << 20) as f64;
/// Less reading than this cannot be told from the libraries that a process pages in at the same time.
const TELLING_READ_BYTES: i64 = 4 << 20;
const NOTABLE_NETWORK_BANDWIDTH: f64 = (10 << 20) as f64;

named_enum! {
    /// What held the job back at some time.
    pub enum Limit {
        Gpu = "GPU",
        Cpu = "CPU",
        /// I/O calls that spend their time on the CPU, copying to or from memory.
        PageCache = "page cache",
        Disk = "disk",
        /// Buffered writes that wait until earlier ones have reached the disk.
        WriteBack = "write-back",
        Network = "network",
        /// I/O calls that wait while no local resource is busy, as for a remote file system's servers.
        FileSystem = "file system",
        Communication = "communication",
        /// No resource is busy: the job sleeps or waits for something unseen.
        Waiting = "waiting",
    }
}

impl Load {
    /// None without counters for this time.
    pub fn limit(&self) -> Option<Limit> {
        let host_cpu = self.cpu_share?;
        let exceeds = |value: Option<f64>, least: f64| value.is_some_and(|value| value >= least);
        let (io, cores) = (self.reading + self.writing + self.other_io, self.cores_per_rank);
        let is_disk_busy = exceeds(self.disk_share, MOSTLY) || exceeds(self.io_pressure, PRESSED);
        let is_network_busy = exceeds(self.network_bandwidth, NOTABLE_NETWORK_BANDWIDTH);
        let is_throttled = self.writing > self.reading && exceeds(self.dirty_bytes, THROTTLING_DIRTY_BYTES);
        Some(match io >= MOSTLY {
            _ if exceeds(self.gpu_share, SATURATED) => Limit::Gpu,
            true if exceeds(cores, SATURATED * io) => Limit::PageCache,
            true if is_disk_busy && is_throttled => Limit::WriteBack,
            true if is_disk_busy => Limit::Disk,
            // Calls that were ready to run, but had to wait for a core.
            true if host_cpu >= CROWDED => Limit::Cpu,
            true if is_network_busy => Limit::Network,
            true => Limit::FileSystem,
            // MPI spins while it waits, so this comes before the CPU.
            false if self.communicating >= MOSTLY => Limit::Communication,
            false if exceeds(cores, SATURATED) || (host_cpu >= CROWDED && cores.is_none_or(|cores| cores >= 0.1)) => {
                Limit::Cpu
            }
            false if exceeds(self.disk_share, SATURATED) && self.device_bytes != Some(0.0) => Limit::Disk,
            false if is_network_busy => Limit::Network,
            false => Limit::Waiting,
        })
    }
}

table! {
    /// A stretch of time with one limit, from sampled counters. Figures are means over the stretch and over hosts.
    pub struct Phase in "phases" {
        /// When it begins, on the job's clock.
        start_ns: i64,
        /// The same, counted from the job's start.
        elapsed_ns: i64,
        /// Its length.
        dur_ns: i64,
        /// `GPU`, `CPU`, `page cache`, `disk`, `write-back`, `network`, `file system`, `communication` or `waiting`.
        limited_by: Limit,
        /// The share of its time that a rank spent in I/O calls; above 1 if they overlap.
        io_share: f64,
        /// The cores that a rank and its workers kept busy.
        cores: Option<f64>,
        /// How busy a host's cores were, with any work.
        cpu_share: Option<f64>,
        /// How busy a host's busiest disk was.
        disk_share: Option<f64>,
        /// Bytes a second that a host's disks read and wrote.
        disk_bandwidth: Option<f64>,
        /// Bytes a second that a host sent and received, without loopback.
        network_bandwidth: Option<f64>,
        /// Written data that a host had yet to put on its disks.
        dirty_bytes: Option<i64>,
        /// How busy the GPUs in use were.
        gpu_share: Option<f64>,
    }
}

/// The job's load over its whole life.
pub struct System {
    pub bins: Bins,
    pub loads: Vec<Load>,
    end_ns: i64,
}

impl System {
    /// None without samples.
    pub fn of(job: &Job) -> Option<Self> {
        let (start, end) = job.span.filter(|_| !job.samples.is_empty())?;
        let bins = Bins::covering((start, end), Bins::round_width(end - start, PHASE_BINS).max(FINEST_BIN_NS));
        Some(Self { bins, loads: loads(job, bins), end_ns: end })
    }

    /// Each bin's load, with the time of the job that lies in it.
    pub fn timed(&self) -> impl Iterator<Item = (&Load, i64)> {
        let length = |index| (self.end_ns - self.bins.start_of(index)).min(self.bins.width);
        self.loads.iter().enumerate().map(move |(index, load)| (load, length(index)))
    }

    pub fn phases(&self) -> Vec<Phase> {
        let bins: Vec<_> = self.timed().enumerate().collect();
        let phase = |run: &[(usize, (&Load, i64))]| {
            let mean = |value: fn(&Load) -> Option<f64>| {
                let known = run.iter().filter_map(|&(_, (load, ns))| Some((value(load)? * ns as f64, ns as f64)));
                known.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).filter(|(_, ns)| *ns > 0.0).map(|(sum, ns)| sum / ns)
            };
            let (first, (load, _)) = run[0];
            Some(Phase {
                start_ns: self.bins.start_of(first),
                elapsed_ns: self.bins.start_of(first) - self.bins.start,
                dur_ns: run.iter().map(|(_, (_, ns))| ns).sum(),
                limited_by: load.limit()?,
                io_share: mean(|load| Some(load.reading + load.writing + load.other_io))?,
                cores: mean(|load| load.cores_per_rank),
                cpu_share: mean(|load| load.cpu_share),
                disk_share: mean(|load| load.disk_share),
                disk_bandwidth: mean(|load| load.disk_bandwidth),
                network_bandwidth: mean(|load| load.network_bandwidth),
                dirty_bytes: mean(|load| load.dirty_bytes).map(|bytes| bytes as i64),
                gpu_share: mean(|load| load.gpu_share),
            })
        };
        bins.chunk_by(|(_, (a, _)), (_, (b, _))| a.limit() == b.limit()).filter_map(phase).collect()
    }

    /// The share of the job's reading that needed no device. What its processes fetched while they read no data, such
    /// as libraries, is not held against it.
    pub fn cached_share(&self) -> Option<f64> {
        let reading = self.loads.iter().filter(|load| load.bytes_read > 0);
        let known = reading.filter_map(|load| Some((load.device_read_bytes? as i64, load.bytes_read)));
        let (fetched, read) = known.reduce(|a, b| (a.0 + b.0, a.1.saturating_add(b.1)))?;
        ratio(Some(read - fetched.min(read)), Some(read)).filter(|_| fetched == 0 || read >= TELLING_READ_BYTES)
    }
}

/// Each limit's share of the time that has one, largest first.
pub fn limit_shares(phases: &[Phase]) -> Vec<(Limit, f64)> {
    let time = |limit: Option<Limit>| -> i64 {
        phases
            .iter()
            .filter(|phase| limit.is_none_or(|limit| phase.limited_by == limit))
            .map(|phase| phase.dur_ns)
            .sum()
    };
    let share =
        |&limit: &Limit| Some((limit, ratio(Some(time(Some(limit))), Some(time(None))).filter(|it| *it > 0.0)?));
    let mut shares: Vec<_> = Limit::ALL.iter().filter_map(share).collect();
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares
}

pub fn phases(job: &Job) -> Result<Answer> {
    let missing = || Error::Missing("phases need system counters, which `dft-analyze record` samples".into());
    Ok(Answer::of(&System::of(job).ok_or_else(missing)?.phases()))
}
