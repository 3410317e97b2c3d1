//! What each process was doing at each moment: its innermost call, as one of a few activities.

use dft_model::{Interner, Kind, Map, Op, Result, Set, Text, table};
use rayon::prelude::*;

use super::{Call, GpuRole, Stacks, gpu_role};
use crate::Job;
use crate::intervals::Bins;
use crate::training::Role;

/// A job with no more threads than this has a lane for each.
const THREAD_LANES: usize = 40;

table! {
    /// What one process mostly did in one bin of time, where it was in any call. A job of up to 40 threads has rows
    /// for each thread. `lanes('100ms', 8)` sets the width, and takes only every eighth process.
    pub struct LaneCell in "lanes" {
        /// As in `processes`.
        process: i64,
        /// The thread; null where the row sums all of them.
        tid: Option<i64>,
        /// The process's rank.
        rank: Option<i64>,
        /// When the bin begins, counted from the job's start.
        elapsed_ns: i64,
        /// Its width.
        dur_ns: i64,
        /// `read`, `write`, `metadata`, `compute`, `stall`, `checkpoint`, `communication`, or else the innermost region.
        activity: String,
        /// The time that it took.
        activity_ns: i64,
        /// The time in all activities.
        busy_ns: i64,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    Read,
    Write,
    Metadata,
    Compute,
    Stall,
    Checkpoint,
    Comm,
    Region(Text),
}

impl Activity {
    pub fn name(&self) -> &str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Metadata => "metadata",
            Self::Compute => "compute",
            Self::Stall => "stall",
            Self::Checkpoint => "checkpoint",
            Self::Comm => "communication",
            Self::Region(name) => name,
        }
    }

    fn of(job: &Job, kind: &Kind, role: Option<Role>, on_gpu: bool) -> Self {
        match (kind.op(), gpu_role(kind).filter(|_| on_gpu), role) {
            (Some(Op::Read), ..) => Self::Read,
            (Some(Op::Write), ..) => Self::Write,
            (Some(_), ..) => Self::Metadata,
            (_, Some(GpuRole::Copy), _) => Self::Region("GPU copy".into()),
            (_, Some(GpuRole::Comm), _) => Self::Comm,
            // Outside training, which call it is says more than that it communicates.
            (_, None, Some(Role::Comm)) if !job.epochs.numbers.is_empty() => Self::Comm,
            (_, Some(GpuRole::Compute), _) | (.., Some(Role::Compute)) => Self::Compute,
            (.., Some(Role::Body)) if !job.roles.has(Role::Compute) => Self::Compute,
            (.., Some(Role::Wait)) => Self::Stall,
            (.., Some(Role::Checkpoint)) => Self::Checkpoint,
            // These often have their number in their name.
            (.., Some(role @ (Role::Epoch | Role::Step))) => Self::Region(role.name().into()),
            _ => Self::Region(kind.name.clone()),
        }
    }
}

pub struct Lane {
    pub process: usize,
    pub threads: Vec<u32>,
}

/// One lane in one bin.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// An index into [`Timeline::activities`].
    pub activity: u32,
    pub activity_ns: i64,
    pub busy_ns: i64,
}

/// Whether events of this category only mark the time in which PyTorch's profiler was on.
pub fn is_profiler_span(cat: &str) -> bool {
    cat == "Trace"
}

/// A lane for each process that has events, or for each thread if there are few, in order of rank and start.
pub fn lanes(job: &Job, stacks: &Stacks) -> Vec<Lane> {
    let mut threads = stacks.threads();
    if job.kinds.iter().any(|kind| is_profiler_span(&kind.cat)) {
        let working = job.map_chunks(|chunk| {
            let rows = chunk.kind.iter().zip(chunk.thread.iter());
            let work = rows.filter(|&(kind, _)| !is_profiler_span(&job.kinds[kind as usize].cat));
            work.map(|(_, thread)| thread).collect::<Set<u32>>()
        });
        let working: Set<u32> = working.into_iter().flatten().collect();
        threads.retain(|thread| working.contains(thread));
    }
    threads.sort_by_key(|&thread| {
        let (process, tid) = (job.process(thread), job.threads[thread as usize].tid);
        let on_gpu = job.gpu_streams.iter().take(THREAD_LANES).any(|stream| stream.thread == thread);
        (job.rank(thread), process.start_ns, job.process_of(thread), on_gpu, tid != process.pid, tid)
    });
    let together = |a: &u32, b: &u32| threads.len() > THREAD_LANES && job.process_of(*a) == job.process_of(*b);
    threads.chunk_by(together).map(|same| Lane { process: job.process_of(same[0]), threads: same.to_vec() }).collect()
}

pub struct Timeline {
    pub bins: Bins,
    pub lanes: Vec<Lane>,
    pub activities: Interner<Activity>,
    /// Lane by lane, one for each bin.
    pub moments: Vec<Moment>,
}

impl Timeline {
    pub fn of(job: &Job, stacks: &Stacks, lanes: Vec<Lane>, bins: Bins) -> Result<Self> {
        bins.check_rows(lanes.len())?;
        let mut activities = Interner::default();
        let of_kind = [false, !job.gpu_streams.is_empty()].map(|on_gpu| {
            let activity = |(id, kind)| activities.intern(&Activity::of(job, kind, job.roles.get(id), on_gpu));
            (0..).zip(job.kinds.iter()).map(activity).collect::<Vec<u32>>()
        });
        let mut on_gpu = vec![false; job.threads.len()];
        job.gpu_streams.iter().for_each(|stream| on_gpu[stream.thread as usize] = true);

        let lane = |(calls, sums): &mut (Vec<Call>, Vec<i64>), lane: &Lane| {
            let mut tally = Tally { bins, bin: 0, bin_end: i64::MIN, sums, touched: Vec::new(), times: Map::default() };
            for &thread in &lane.threads {
                stacks.fill(thread, calls);
                let (of_kind, offset) =
                    (&of_kind[usize::from(on_gpu[thread as usize])], job.clock_offsets[thread as usize]);
                innermost(calls, of_kind, &activities, |from, to, doing| tally.add(from - offset, to - offset, doing));
                tally.flush();
            }
            let mut moments = vec![Moment::default(); bins.count];
            for ((bin, activity), ns) in tally.times {
                let moment = &mut moments[bin];
                moment.busy_ns = moment.busy_ns.saturating_add(ns);
                let name = |activity: u32| activities[activity as usize].name();
                if (ns, name(moment.activity)) > (moment.activity_ns, name(activity)) {
                    (moment.activity, moment.activity_ns) = (activity, ns);
                }
            }
            moments
        };
        let moments = lanes.par_iter().map_init(|| (Vec::new(), vec![0; activities.len()]), lane).flatten_iter();
        Ok(Self { bins, moments: moments.collect(), lanes, activities })
    }

    pub fn rows(&self, job: &Job) -> Vec<LaneCell> {
        let cell = |(index, moment): (usize, &Moment)| {
            let lane = &self.lanes[index / self.bins.count];
            LaneCell {
                process: lane.process as i64,
                tid: job.threads[lane.threads[0] as usize].tid.filter(|_| lane.threads.len() == 1),
                rank: job.rank(lane.threads[0]),
                elapsed_ns: self.bins.start_of(index % self.bins.count) - self.bins.start,
                dur_ns: self.bins.width,
                activity: self.activities[moment.activity as usize].name().into(),
                activity_ns: moment.activity_ns,
                busy_ns: moment.busy_ns,
            }
        };
        self.moments.iter().enumerate().filter(|(_, moment)| moment.busy_ns > 0).map(cell).collect()
    }
}

/// Visits, in order of time, each stretch in which one call is the innermost. A plain region within a stall, a
/// checkpoint or the like counts as that.
fn innermost(calls: &[Call], of_kind: &[u32], activities: &[Activity], mut visit: impl FnMut(i64, i64, u32)) {
    let is_plain = |activity: u32| matches!(activities[activity as usize], Activity::Region(_));
    let mut open: Vec<(usize, u32)> = Vec::new();
    let mut now = i64::MIN;
    for index in 0..=calls.len() {
        let (start, parent) = calls.get(index).map_or((i64::MAX, None), |call| (call.start, call.parent()));
        while let Some(&(outer, activity)) = open.last() {
            let end = calls[outer].end().min(start);
            if now < end {
                visit(std::mem::replace(&mut now, end), end, activity);
            }
            if Some(outer) == parent {
                break;
            }
            open.pop();
        }
        now = start;
        if let Some(call) = calls.get(index) {
            let own = of_kind[call.kind as usize];
            let inherited = open.last().map(|&(_, outer)| outer).filter(|&outer| is_plain(own) && !is_plain(outer));
            open.push((index, inherited.unwrap_or(own)));
        }
    }
}

/// Sums stretches that come in order of time. Most fall into the bin of the one before, and need no hashing.
struct Tally<'a> {
    bins: Bins,
    bin: usize,
    bin_end: i64,
    /// For each activity, its time in the present bin.
    sums: &'a mut [i64],
    touched: Vec<u32>,
    times: Map<(usize, u32), i64>,
}

impl Tally<'_> {
    #[inline]
    fn add(&mut self, from: i64, to: i64, activity: u32) {
        let (mut from, to) = (from.max(self.bins.start), to.min(self.bins.start_of(self.bins.count)));
        while from < to {
            if from >= self.bin_end {
                self.flush();
                self.bin = self.bins.index(from);
                self.bin_end = self.bins.start_of(self.bin + 1);
            }
            let (sum, until) = (&mut self.sums[activity as usize], to.min(self.bin_end));
            if *sum == 0 {
                self.touched.push(activity);
            }
            *sum += until - std::mem::replace(&mut from, until);
        }
    }

    fn flush(&mut self) {
        for activity in self.touched.drain(..) {
            *self.times.entry((self.bin, activity)).or_default() += std::mem::take(&mut self.sums[activity as usize]);
        }
        self.bin_end = i64::MIN;
    }
}
