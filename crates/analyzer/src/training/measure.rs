//! Measures where time and bytes went in each of many windows, such as one rank's epoch or step.

use dft_model::{EventChunk, Map, Op};
use rayon::prelude::*;

use super::Role;
use crate::busy::BusyTimes;
use crate::grouping::{Bucket, Item, map_groups};
use crate::intervals::{Interval, Spans};
use crate::io::{IoTotals, job_ops};
use crate::job::{Job, ancestors};

/// What happened in one window. A time is None if its rank has no region of that role at all.
#[derive(Clone, Default)]
pub(super) struct Measures {
    pub events: i64,
    pub io: IoTotals,
    pub io_ns: i64,
    pub exposed_io_ns: Option<i64>,
    pub compute_ns: Option<i64>,
    pub stall_ns: Option<i64>,
    pub checkpoint_ns: Option<i64>,
    pub exposed_checkpoint_ns: Option<i64>,
    pub comm_ns: Option<i64>,
    pub samples: Option<i64>,
    pub load_ns: i64,
    /// The threads that loaded samples, apart from any that waits for them.
    pub loaders: i64,
}

/// The windows to measure.
pub(super) struct Cells<'a, F> {
    /// The team of each cell, and of each thread: a rank with its workers.
    pub team_of_cell: &'a [u32],
    pub team_of_thread: &'a [u32],
    pub teams: usize,
    /// An event's cell, given a hint that carries over from the event before.
    pub cell: F,
}

#[derive(Clone, Copy)]
struct Region {
    cell: u32,
    role: Role,
    thread: u32,
    interval: Interval,
}

impl Item for Region {
    type Numbers = [i64; 5];

    #[inline]
    fn to_numbers(self) -> Self::Numbers {
        let [start, dur] = self.interval.to_numbers();
        [self.cell.into(), self.role as i64, self.thread.into(), start, dur]
    }

    #[inline]
    fn from_numbers([cell, role, thread, start, dur]: Self::Numbers) -> Self {
        let interval = Interval::from_numbers([start, dur]);
        Self { cell: cell as u32, role: Role::ALL[role as usize], thread: thread as u32, interval }
    }
}

#[derive(Clone, Default)]
struct Counts {
    events: i64,
    io: IoTotals,
}

const NO_CELL: u32 = u32::MAX;

pub(super) fn measure<F>(job: &Job, cells: &Cells<F>) -> Vec<Measures>
where
    F: Fn(&EventChunk, usize, &mut usize) -> Option<u32> + Sync,
{
    let ops = job_ops(job);
    let scanned = job.map_chunks(|chunk| {
        let (mut calls, mut regions) = (Bucket::with_capacity(chunk.len()), Bucket::default());
        let mut counts: Map<u32, Counts> = Map::new();
        let mut hint = 0;
        let of_rows: Vec<u32> =
            (0..chunk.len()).map(|row| (cells.cell)(chunk, row, &mut hint).unwrap_or(NO_CELL)).collect();
        let mut first = 0;
        for same in of_rows.chunk_by(u32::eq) {
            let (cell, rows) = (same[0], first..first + same.len());
            first = rows.end;
            let counts = counts.entry(cell).or_default();
            counts.events += same.len() as i64;
            for row in rows {
                let (kind, thread) = (chunk.kind.at(row), chunk.thread.at(row));
                if let Some(op) = ops[kind as usize].filter(|_| cell != NO_CELL) {
                    counts.io.add_event(op, chunk, row);
                    calls.push(cell, job.aligned(chunk, row));
                } else if let Some(role) = job.roles.get(kind) {
                    regions.push(
                        cells.team_of_thread[thread as usize],
                        Region { cell, role, thread, interval: job.aligned(chunk, row) },
                    );
                }
            }
        }
        (calls.sealed(cells.team_of_cell.len()), (regions.sealed(cells.teams), counts))
    });
    let (calls, (regions, counts)): (Vec<_>, (Vec<_>, Vec<_>)) = scanned.into_iter().unzip();
    let teams = map_groups(regions, cells.teams, |_, regions| Team::of(job, regions));
    let mut measures = map_groups(calls, cells.team_of_cell.len(), |cell, calls| {
        teams[cells.team_of_cell[cell] as usize].measure(cell as u32, Spans::union(calls))
    });
    for (cell, counts) in counts.into_iter().flatten().filter(|&(cell, _)| cell != NO_CELL) {
        measures[cell as usize].events += counts.events;
        measures[cell as usize].io.merge(&counts.io);
    }
    measures
}

/// A rank's regions.
struct Team {
    /// Sorted by cell and role.
    regions: Vec<Region>,
    roles: Vec<Role>,
    waiting_threads: Vec<u32>,
    /// What interrupts a loop body, if those stand in for compute.
    interruptions: Option<Spans>,
    compute: Option<Spans>,
}

impl Team {
    fn of(job: &Job, mut regions: Vec<Region>) -> Self {
        let mut waiting_threads: Vec<u32> = regions.iter().filter(|r| r.role == Role::Wait).map(|r| r.thread).collect();
        waiting_threads.sort_unstable();
        waiting_threads.dedup();
        // A worker that waits in a loop of its own does not hold up the rank.
        let waiting: Vec<usize> = waiting_threads.iter().map(|&thread| job.process_of(thread)).collect();
        let is_worker =
            |thread: u32| ancestors(&job.parents, job.process_of(thread)).any(|ancestor| waiting.contains(&ancestor));
        regions.retain(|region| !(matches!(region.role, Role::Wait | Role::Body) && is_worker(region.thread)));
        regions.par_sort_by_key(|region| (region.cell, region.role));
        let roles: Vec<Role> =
            Role::ALL.iter().copied().filter(|&role| regions.iter().any(|r| r.role == role)).collect();
        let all = |wanted: &[Role]| {
            Spans::union(regions.iter().filter(|r| wanted.contains(&r.role)).map(|r| r.interval).collect())
        };
        let (interruptions, compute) = if roles.contains(&Role::Compute) {
            (None, Some(all(&[Role::Compute])))
        } else if roles.contains(&Role::Body) {
            let interruptions = all(&[Role::Wait, Role::Checkpoint, Role::Comm]);
            let compute = all(&[Role::Body]).without(&interruptions);
            (Some(interruptions), Some(compute))
        } else {
            (None, None)
        };
        Self { regions, roles, waiting_threads, interruptions, compute }
    }

    fn regions(&self, cell: u32, role: Role) -> Option<&[Region]> {
        let from = self.regions.partition_point(|region| (region.cell, region.role) < (cell, role));
        let to = self.regions.partition_point(|region| (region.cell, region.role) <= (cell, role));
        self.roles.contains(&role).then(|| &self.regions[from..to])
    }

    fn measure(&self, cell: u32, io: Spans) -> Measures {
        let spans =
            |role| self.regions(cell, role).map(|regions| Spans::union(regions.iter().map(|r| r.interval).collect()));
        let length = |role| spans(role).map(|spans| spans.length());
        let samples = self.regions(cell, Role::Sample);
        let mut loaders: Vec<u32> = samples.unwrap_or_default().iter().map(|region| region.thread).collect();
        loaders.dedup();
        loaders.sort_unstable();
        loaders.dedup();
        loaders.retain(|thread| self.waiting_threads.binary_search(thread).is_err());
        Measures {
            io_ns: io.length(),
            exposed_io_ns: self.compute.as_ref().map(|compute| io.length_without(compute)),
            compute_ns: match &self.interruptions {
                Some(interruptions) => spans(Role::Body).map(|bodies| bodies.length_without(interruptions)),
                None => length(Role::Compute),
            },
            stall_ns: length(Role::Wait),
            checkpoint_ns: length(Role::Checkpoint),
            exposed_checkpoint_ns: spans(Role::Checkpoint)
                .map(|checkpoints| checkpoints.length_without(self.compute.as_ref().unwrap_or(&Spans::default()))),
            comm_ns: length(Role::Comm),
            samples: samples.map(|samples| samples.len() as i64),
            load_ns: samples.unwrap_or_default().iter().map(|region| region.interval.1 - region.interval.0).sum(),
            loaders: loaders.len() as i64,
            ..Measures::default()
        }
    }
}

/// The union of the job's reads in each epoch slot, across all ranks.
pub(super) fn read_busy_by_epoch(job: &Job) -> Vec<i64> {
    let (ops, busy) = (job_ops(job), BusyTimes::new(job.span, job.event_count(), job.epochs.outside() as usize + 1));
    let reads = job.map_chunks(|chunk| {
        let (mut bucket, mut hint) = (Bucket::default(), 0);
        for row in (0..chunk.len()).filter(|&row| ops[chunk.kind.at(row) as usize] == Some(Op::Read)) {
            busy.push(&mut bucket, job.epochs.slot(chunk, row, &mut hint), job.aligned(chunk, row));
        }
        bucket.sealed(busy.cells())
    });
    busy.lengths(reads)
}
