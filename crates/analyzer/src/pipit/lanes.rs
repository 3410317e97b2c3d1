//! How Pipit numbers processes, threads and time.

use dft_model::Set;

use crate::Job;
use crate::intervals::Interval;

/// Filtering or slicing a job changes none of these numbers.
pub struct Lanes {
    /// For each process, its `Process`: its rank where each has one of its own, and otherwise its number.
    of_process: Vec<Option<i64>>,
    /// For each thread, its `Process`, and its `Thread`, which counts from 0 within that.
    pub process: Vec<Option<i64>>,
    pub thread: Vec<i64>,
    /// Timestamps count from here: where the input's own do, or else from the job's start.
    pub origin_ns: i64,
    zeros: Vec<i64>,
}

impl Lanes {
    pub fn of(job: &Job) -> Self {
        let runs: Set<_> = job.members().map(|(_, process)| &process.run).collect();
        let peers = || job.processes.iter().filter(|process| !process.shared && runs.contains(&process.run));
        let mut ranks = Set::new();
        let by_rank = peers().all(|process| process.rank.as_ref().is_some_and(|&(rank, _)| ranks.insert(rank)));
        let label = |(process, number): (&dft_model::Process, i64)| match by_rank {
            true => process.rank.as_ref().map(|&(rank, _)| rank),
            false => (!process.shared).then_some(number),
        };
        let of_process: Vec<_> = job.processes.iter().zip(0..).map(label).collect();

        let on_gpu: Set<u32> = job.gpu_streams.iter().map(|stream| stream.thread).collect();
        let mut order = job.per_thread(|thread| {
            let tid = job.threads[thread as usize].tid;
            (job.process_of(thread), on_gpu.contains(&thread), tid.is_none(), tid, thread)
        });
        order.sort_unstable();
        let mut thread = vec![0; order.len()];
        for siblings in order.chunk_by(|a, b| a.0 == b.0) {
            siblings.iter().zip(0..).for_each(|(sibling, number)| thread[sibling.4 as usize] = number);
        }

        let start = job.first_ns;
        let origin_ns = peers().map(|process| process.origin_ns.unwrap_or(start)).min().unwrap_or(start);
        Self {
            process: job.per_thread(|thread| of_process[job.process_of(thread)]),
            of_process,
            thread,
            origin_ns,
            zeros: job.clock_offsets.iter().map(|offset| origin_ns + offset).collect(),
        }
    }

    pub fn of_process(&self, process: usize) -> Option<i64> {
        self.of_process[process]
    }

    /// The `Process` of each member of the job, in order.
    pub fn processes(&self, job: &Job) -> Vec<i64> {
        let mut processes: Vec<i64> = job.members().filter_map(|(index, _)| self.of_process[index]).collect();
        processes.sort_unstable();
        processes
    }

    /// A time on a thread's own clock as a timestamp.
    #[inline]
    pub fn timestamp(&self, thread: u32, time_ns: i64) -> i64 {
        time_ns.saturating_sub(self.zeros[thread as usize])
    }

    /// The first and last timestamps of any event or instant.
    pub fn extent(&self, job: &Job) -> Option<Interval> {
        let widest = |a: Interval, b: Interval| (a.0.min(b.0), a.1.max(b.1));
        let events = job.map_chunks(|chunk| (0..chunk.len()).map(|row| job.aligned(chunk, row)).reduce(widest));
        let events = events.into_iter().flatten().map(|(start, end)| (start - self.origin_ns, end - self.origin_ns));
        let instants = job.instants.iter().map(|instant| self.timestamp(instant.thread, instant.time_ns));
        events.chain(instants.map(|time| (time, time))).reduce(widest)
    }
}
