//! The `epochs`, `rank_epochs` and `steps` tables.

use dft_model::{Op, Text, table};

use super::measure::{Cells, Measures, measure, read_busy_by_epoch};
use super::{Place, Role};
use crate::intervals::Spans;
use crate::io::{IoTotals, for_each_untimed};
use crate::job::Job;
use crate::units::per_second;

table! {
    /// One epoch of the whole job. What lies outside every epoch forms a last row, whose `epoch` is null.
    pub struct Epoch in "epochs" {
        /// The program's own number, or else counted from 1.
        epoch: Option<i64>,
        /// The longest of its ranks' windows.
        wall_ns: Option<i64>,
        /// The ranks that ran it.
        ranks: i64,
        /// Time in compute regions: the mean over ranks.
        compute_ns: Option<i64>,
        /// Time waiting for the next batch: the mean over ranks.
        stall_ns: Option<i64>,
        /// Time in which a rank or its workers did I/O and the rank did not compute: the mean over ranks.
        exposed_io_ns: Option<i64>,
        /// Time in checkpoint regions: the mean over ranks.
        checkpoint_ns: Option<i64>,
        /// Time in communication regions: the mean over ranks.
        comm_ns: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Read calls.
        read_calls: Option<i64>,
        /// The time in which any process was reading.
        read_busy_ns: Option<i64>,
        /// Samples loaded.
        samples: Option<i64>,
        /// Samples over wall time.
        samples_per_s: Option<f64>,
        /// The rank with the most compute and stall time, which the others wait for; without those, the longest window.
        slowest_rank: Option<i64>,
        /// Events that belong to it.
        events: i64,
    }
}

table! {
    /// One epoch of one rank, with its workers. A null `epoch` holds what lies outside its windows.
    pub struct RankEpoch in "rank_epochs" {
        /// As in `epochs`.
        epoch: Option<i64>,
        /// The rank.
        rank: Option<i64>,
        /// The rank's host.
        host: Option<Text>,
        /// When its window begins, on its host's clock.
        start_ns: Option<i64>,
        /// The length of its window.
        wall_ns: Option<i64>,
        /// The union of its compute regions.
        compute_ns: Option<i64>,
        /// The union of its waits for the next batch.
        stall_ns: Option<i64>,
        /// The union of its I/O calls.
        io_ns: Option<i64>,
        /// The part of `io_ns` that no compute region covers.
        exposed_io_ns: Option<i64>,
        /// The union of its checkpoint regions.
        checkpoint_ns: Option<i64>,
        /// The part of that which no compute region covers.
        exposed_checkpoint_ns: Option<i64>,
        /// The union of its communication regions.
        comm_ns: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Read calls.
        read_calls: Option<i64>,
        /// Samples loaded.
        samples: Option<i64>,
        /// The time spent loading samples, summed over workers.
        load_ns: Option<i64>,
        /// Threads and processes that loaded samples, apart from the one that waits for them.
        workers: Option<i64>,
        /// Events that belong to it.
        events: i64,
    }
}

table! {
    /// One step of one rank. I/O counts where it starts, so a worker's is usually for a later batch.
    pub struct Step in "steps" {
        /// As in `epochs`.
        epoch: Option<i64>,
        /// The program's own number, or else counted from 1 in each epoch.
        step: i64,
        /// The rank.
        rank: Option<i64>,
        /// When it begins, on its host's clock.
        start_ns: i64,
        /// From the start of the wait for its batch to the end of the work on it.
        wall_ns: i64,
        /// The union of its compute regions.
        compute_ns: Option<i64>,
        /// The union of its waits for the batch.
        stall_ns: Option<i64>,
        /// The part of the rank's I/O that no compute region covers.
        exposed_io_ns: Option<i64>,
        /// The union of its checkpoint regions.
        checkpoint_ns: Option<i64>,
        /// The union of its communication regions.
        comm_ns: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
    }
}

/// Sorted by epoch and rank.
pub fn rank_epochs(job: &Job) -> Vec<RankEpoch> {
    let (ranks, team_of_thread) = job.group_threads(|thread| job.rank(thread));
    let (teams, outside) = (ranks.len(), job.epochs.outside());
    let team_of_cell: Vec<u32> = (0..(outside as usize + 1) * teams).map(|cell| (cell % teams) as u32).collect();
    let cell = |chunk: &dft_model::EventChunk, row: usize, hint: &mut usize| {
        Some(job.epochs.slot(chunk, row, hint) * teams as u32 + team_of_thread[chunk.thread.at(row) as usize])
    };
    let measures = measure(job, &Cells { team_of_cell: &team_of_cell, team_of_thread: &team_of_thread, teams, cell });

    // Sums over an interval or the whole run cannot be placed in an epoch.
    let mut untimed = vec![IoTotals::default(); teams];
    for_each_untimed(job, |calls| {
        if calls.counts_for_job(job) {
            untimed[team_of_thread[calls.thread as usize] as usize].add(calls);
        }
    });
    let mut windows = vec![Vec::new(); measures.len()];
    let mut hosts = vec![None; teams];
    for (index, process) in job.members() {
        let Ok(team) = ranks.binary_search(&process.rank.as_ref().map(|&(rank, _)| rank)) else { continue };
        hosts[team] = hosts[team].take().or(process.host.clone());
        job.epochs.own(index).iter().for_each(|w| windows[w.slot as usize * teams + team].push((w.start, w.end)));
    }
    let counted = job.processes.iter().any(|process| process.counted);
    let row = |(cell, (measures, windows)): (usize, (Measures, Vec<_>))| {
        let (slot, team) = ((cell / teams) as u32, cell % teams);
        let (windows, untimed) = (Spans::union(windows), &untimed[team]);
        let start_ns = windows.intervals().first().map(|&(start, _)| start);
        let mut io = measures.io;
        if slot == outside {
            io = if counted { IoTotals::default() } else { io };
            io.merge(untimed);
        }
        if start_ns.is_none() && measures.events == 0 && io.is_empty() {
            return None;
        }
        let unknown = |op| slot != outside && io.of(op).is_empty() && !untimed.of(op).is_empty();
        let timed = |ns: i64| (untimed.is_empty() || !measures.io.is_empty()).then_some(ns);
        Some(RankEpoch {
            epoch: job.epochs.number(slot),
            rank: ranks[team],
            host: hosts[team].clone(),
            start_ns,
            wall_ns: start_ns.map(|_| windows.length()),
            compute_ns: measures.compute_ns,
            stall_ns: measures.stall_ns,
            io_ns: timed(measures.io_ns),
            exposed_io_ns: measures.exposed_io_ns.and_then(timed),
            checkpoint_ns: measures.checkpoint_ns,
            exposed_checkpoint_ns: measures.exposed_checkpoint_ns,
            comm_ns: measures.comm_ns,
            bytes_read: io.read.bytes.get().filter(|_| !unknown(Op::Read)),
            bytes_written: io.write.bytes.get().filter(|_| !unknown(Op::Write)),
            read_calls: io.read.calls.get().filter(|_| !unknown(Op::Read)),
            samples: measures.samples,
            load_ns: measures.samples.map(|_| measures.load_ns),
            workers: measures.samples.map(|_| measures.loaders),
            events: measures.events,
        })
    };
    measures.into_iter().zip(windows).enumerate().filter_map(row).collect()
}

pub fn epochs(job: &Job) -> Vec<Epoch> {
    let (ranks, busy) = (rank_epochs(job), read_busy_by_epoch(job));
    let mut epochs = epochs_of(&ranks);
    for epoch in &mut epochs {
        let slot = job.epochs.numbers.partition_point(|&number| epoch.epoch.is_none_or(|epoch| number < epoch));
        let has_intervals = epoch
            .read_calls
            .is_some_and(|calls| calls == 0 || busy[slot] > 0 || job.aggregates.is_empty() && job.counters.is_empty());
        epoch.read_busy_ns = has_intervals.then_some(busy[slot]);
    }
    epochs
}

/// Sums ranks' epochs up to the job's. `read_busy_ns` is left unknown, as it takes another pass over the events.
pub fn epochs_of(rank_epochs: &[RankEpoch]) -> Vec<Epoch> {
    let epoch = |rows: &[RankEpoch]| {
        let ranks: Vec<&RankEpoch> =
            rows.iter().filter(|row| row.wall_ns.is_some() || row.epoch.is_none() && row.rank.is_some()).collect();
        // A rank without a region that others have spent no time in it.
        let mean = |time: fn(&RankEpoch) -> Option<i64>| {
            let sum = ranks.iter().filter_map(|row| time(row)).reduce(i64::saturating_add)?;
            Some((sum as f64 / ranks.len() as f64).round() as i64)
        };
        // One unknown part leaves the sum a lower bound; all of them leave it unknown.
        let sum = |amount: fn(&RankEpoch) -> Option<i64>| {
            let known = rows.iter().filter_map(amount).reduce(i64::saturating_add);
            known.filter(|&sum| sum > 0 || rows.iter().all(|row| amount(row).is_some()))
        };
        let own_time = |row: &&&RankEpoch| {
            (
                row.compute_ns.unwrap_or(0) + row.stall_ns.unwrap_or(0),
                row.wall_ns,
                row.io_ns,
                std::cmp::Reverse(row.rank),
            )
        };
        let (wall_ns, samples) = (
            ranks.iter().filter_map(|row| row.wall_ns).max(),
            rows.iter().filter_map(|row| row.samples).reduce(i64::saturating_add),
        );
        Epoch {
            epoch: rows[0].epoch,
            wall_ns,
            ranks: ranks.len() as i64,
            compute_ns: mean(|row| row.compute_ns),
            stall_ns: mean(|row| row.stall_ns),
            exposed_io_ns: mean(|row| row.exposed_io_ns),
            checkpoint_ns: mean(|row| row.checkpoint_ns),
            comm_ns: mean(|row| row.comm_ns),
            bytes_read: sum(|row| row.bytes_read),
            bytes_written: sum(|row| row.bytes_written),
            read_calls: sum(|row| row.read_calls),
            read_busy_ns: None,
            samples,
            samples_per_s: per_second(samples, wall_ns),
            slowest_rank: wall_ns.and(ranks.iter().max_by_key(own_time)).and_then(|row| row.rank),
            events: rows.iter().map(|row| row.events).sum(),
        }
    };
    rank_epochs.chunk_by(|a, b| a.epoch == b.epoch).map(epoch).collect()
}

/// Sorted by rank and time.
pub fn steps(job: &Job) -> Vec<Step> {
    let (ranks, team_of_thread) = job.group_threads(|thread| job.rank(thread));
    let windows = job.steps();
    let mut leaders: Vec<(usize, usize)> = Vec::new();
    for (index, process) in job.members().filter(|&(index, _)| !windows.own(index).is_empty()) {
        leaders.extend(ranks.binary_search(&process.rank.as_ref().map(|&(rank, _)| rank)).map(|team| (team, index)));
    }
    leaders.sort_unstable();
    let (mut first_cell, mut leader_of_team) = (vec![0; job.processes.len()], vec![None; ranks.len()]);
    let mut team_of_cell = Vec::new();
    for &(team, leader) in &leaders {
        leader_of_team[team].get_or_insert(leader);
        first_cell[leader] = team_of_cell.len() as u32;
        team_of_cell.extend(windows.own(leader).iter().map(|_| team as u32));
    }
    let leader_of_thread = job.per_thread(|thread| {
        let own = Some(job.process_of(thread)).filter(|&process| !windows.own(process).is_empty());
        own.or_else(|| *leader_of_team.get(team_of_thread[thread as usize] as usize)?)
    });
    let cell = |chunk: &dft_model::EventChunk, row: usize, hint: &mut usize| {
        let leader = leader_of_thread[chunk.thread.at(row) as usize]?;
        match windows.place(leader, chunk, row, job.kinds[chunk.kind.at(row) as usize].io.is_none(), hint) {
            Place::In(index) => Some(first_cell[leader] + index as u32),
            Place::Outside | Place::Around => None,
        }
    };
    let measures =
        measure(job, &Cells { team_of_cell: &team_of_cell, team_of_thread: &team_of_thread, teams: ranks.len(), cell });
    let all = leaders.iter().flat_map(|&(team, leader)| windows.own(leader).iter().map(move |window| (team, window)));
    let step = |((team, window), measures): ((usize, &super::Window), Measures)| Step {
        epoch: job.epochs.number(window.slot),
        step: window.number,
        rank: ranks[team],
        start_ns: window.start,
        wall_ns: window.end - window.start,
        compute_ns: measures.compute_ns,
        stall_ns: measures.stall_ns,
        exposed_io_ns: measures.exposed_io_ns,
        checkpoint_ns: measures.checkpoint_ns,
        comm_ns: measures.comm_ns,
        bytes_read: measures.io.read.bytes.get(),
        bytes_written: measures.io.write.bytes.get(),
    };
    all.zip(measures).map(step).collect()
}

/// Says which regions were taken for what, and what is missing.
pub fn notes(job: &Job) -> Vec<String> {
    let names = |role| {
        const LISTED: usize = 6;
        let names = job.roles.names(job, role);
        let more = if names.len() > LISTED { format!(" and {} more", names.len() - LISTED) } else { String::new() };
        (!names.is_empty()).then(|| names[..names.len().min(LISTED)].join(", ") + &more)
    };
    let has_markers = || job.metadata.iter().any(|record| record.name.as_deref() == Some("epoch.start"));
    let mut notes = vec![match names(Role::Epoch) {
        _ if job.epochs.numbers.is_empty() => {
            "no epochs: the trace has no epoch regions, markers or tags; name a region with --epoch-region, \
             or let `dft-analyze iterations` find the loop"
                .into()
        }
        _ if job.epochs.from_tags => "epochs: from epoch tags".into(),
        Some(names) if has_markers() => format!("epochs: {names}, and epoch.start markers"),
        Some(names) => format!("epochs: {names}"),
        None => "epochs: from epoch.start markers".into(),
    }];
    let bodies = || names(Role::Body).map(|names| format!("the loop bodies {names}"));
    let meanings = [
        ("compute", names(Role::Compute).or_else(bodies), "--compute"),
        ("stall", names(Role::Wait), "--wait"),
        ("checkpoint", names(Role::Checkpoint), "--checkpoint"),
        ("communication", names(Role::Comm), "--comm"),
        ("samples", names(Role::Sample), "--sample"),
    ];
    for (meaning, names, flag) in meanings.into_iter().filter(|_| !job.epochs.numbers.is_empty()) {
        notes
            .push(format!("{meaning}: {}", names.unwrap_or_else(|| format!("no such regions; name them with {flag}"))));
    }
    if !(job.epochs.numbers.is_empty() || job.aggregates.is_empty() && job.counters.is_empty()) {
        notes.push("calls that the tracer summed have no exact times, so they count outside every epoch".into());
    }
    notes
}
