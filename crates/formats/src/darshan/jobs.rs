//! Which logs belong to one job, and what their processes are.

use dft_model::{Map, Problem, Set, Severity, Text, Thread};

use super::log::{Log, process_of_rank};

/// Ranks that left no record still get a process, while all logs together claim no more than this many.
const MAX_CLAIMED_RANKS: i64 = 1 << 20;

/// Sets each process's run, pid and rank.
pub fn assemble(logs: &mut [Log]) {
    let jobs = group(logs);
    let claimed = logs.iter().map(|log| log.job.nprocs).fold(0, i64::saturating_add);
    let mut repeats = Map::<i64, usize>::default();
    for job in &jobs {
        let id = logs[job[0]].job.id;
        let repeat = *repeats.entry(id).and_modify(|repeat| *repeat += 1).or_insert(1);
        let label = if repeat == 1 { id.to_string() } else { format!("{id}-{repeat}") };
        let run = (jobs.len() > 1).then(|| Text::from(label));
        for &index in job {
            let log = &mut logs[index];
            if claimed <= MAX_CLAIMED_RANKS || log.job.nprocs == 1 {
                add_idle_ranks(log);
            } else {
                let detail = "the logs have over a million ranks; only those with records are listed".into();
                let path = &log.recording.sources[0].path;
                log.recording.problems.push(Problem::new(path, "ranks_not_listed", Severity::Note, 1, detail));
            }
            // Without MPI every process calls itself rank 0, which tells nothing.
            let is_mpi = log.job.nprocs > 1 || log.recording.processes.iter().any(|process| process.shared);
            for process in &mut log.recording.processes {
                process.run.clone_from(&run);
                if matches!(process.rank, Some((0, _))) && (log.job.end_ns.is_some() || log.job.nprocs == 1) {
                    (process.pid, process.ppid) = (log.pid, log.job.fork_parent);
                }
                if !is_mpi && job.len() > 1 {
                    process.rank = None;
                }
            }
        }
    }
}

fn add_idle_ranks(log: &mut Log) {
    // An unfinished job leaves a log for each rank, and each of those states the size of the whole job.
    if log.job.end_ns.is_none() && log.job.nprocs > 1 {
        return;
    }
    let recording = &mut log.recording;
    let listed: Set<i64> = recording.processes.iter().filter_map(|process| Some(process.rank.as_ref()?.0)).collect();
    for rank in (0..log.job.nprocs).filter(|rank| !listed.contains(rank)) {
        recording.threads.push(Thread { process: recording.processes.len() as u32, tid: None });
        recording.processes.push(process_of_rank(&log.template, rank));
    }
}

/// The indices of each job's logs. Jobs, and the logs of each, are in order of their start.
///
/// A scheduler's id makes a job. Without a scheduler the id is a pid: a process's own, or that of the ancestor that
/// forked it. Then a job is the logs of one user that overlap in time, and their forked descendants.
fn group(logs: &[Log]) -> Vec<Vec<usize>> {
    let key = |log: &Log| (log.job.uid, log.job.id);
    let names_a_pid = |log: &&Log| log.pid == Some(log.job.id) || log.job.fork_parent == Some(log.job.id);
    let pids: Set<_> = logs.iter().filter(names_a_pid).map(key).collect();
    let mut order: Vec<usize> = (0..logs.len()).collect();
    order.sort_by_key(|&index| (logs[index].job.start_ns, std::cmp::Reverse(logs[index].job.end_ns)));
    let mut jobs: Vec<Vec<usize>> = Vec::new();
    let mut by_id: Map<(i64, i64), usize> = Map::default();
    // Each user's latest job without a scheduler, and its end.
    let mut running: Map<i64, (usize, i64)> = Map::default();
    for index in order {
        let log = &logs[index];
        let (start, end) = (log.job.start_ns, log.job.end_ns.unwrap_or(log.job.start_ns));
        let unscheduled = pids.contains(&key(log));
        let inherited = by_id.get(&key(log)).copied().filter(|_| log.pid != Some(log.job.id) || !unscheduled);
        let current = running.get(&log.job.uid).copied().filter(|_| unscheduled);
        let overlapped = current.filter(|&(_, until)| start < until || end <= until).map(|(job, _)| job);
        let job = inherited.or(overlapped).unwrap_or(jobs.len());
        if job == jobs.len() {
            jobs.push(Vec::new());
        }
        jobs[job].push(index);
        by_id.insert(key(log), job);
        if unscheduled && current.is_none_or(|(_, until)| end > until) {
            running.insert(log.job.uid, (job, end));
        }
    }
    jobs
}
