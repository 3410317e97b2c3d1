//! The chain of calls that the job's end waited for.

use std::cmp::Reverse;

use dft_model::{Error, Map, Result};
use rayon::prelude::*;

use super::{Lanes, TIMESTAMP, answer, column};
use crate::calls::{Call, Stacks};
use crate::{Answer, Job};

/// A moment at which a thread needed another. Times are timestamps.
#[derive(Clone, Copy)]
struct Meeting {
    time: i64,
    /// The other thread, and when it sent the message or was the last to join the collective.
    cause: (u32, i64),
    is_collective: bool,
}

/// One thread, with its times as timestamps. The walk uses up `exits` and `meetings` from their ends.
struct Lane {
    calls: Vec<Call>,
    /// Indexes into `calls`, in order of exit.
    exits: Vec<u32>,
    meetings: Vec<Meeting>,
}

impl Lane {
    fn new(mut calls: Vec<Call>, zero: i64, mut meetings: Vec<Meeting>) -> Self {
        calls.iter_mut().for_each(|call| call.start -= zero);
        let mut exits: Vec<u32> = (0..calls.len() as u32).collect();
        exits.sort_by_key(|&index| (calls[index as usize].end(), Reverse(index)));
        meetings.sort_by_key(|meeting| (meeting.time, meeting.cause.1));
        let mut lane = Self { calls, exits, meetings: Vec::new() };
        // A message that was sent before its receive began held nothing up. Of those that one call, such as
        // MPI_Waitall, waited for, only the last to be sent counts.
        let mut last_call = None;
        for meeting in meetings {
            let call = lane.innermost(meeting.time).filter(|_| !meeting.is_collective);
            if call.is_some_and(|call| meeting.cause.1 <= lane.calls[call].start) {
                continue;
            }
            match lane.meetings.last_mut().filter(|_| call.is_some() && call == last_call) {
                Some(last) if last.cause.1 < meeting.cause.1 => *last = meeting,
                Some(_) => {}
                None => lane.meetings.push(meeting),
            }
            last_call = call;
        }
        lane
    }

    /// Where one call ends just as the next begins, a moment belongs to the earlier.
    fn innermost(&self, time: i64) -> Option<usize> {
        let latest = self.calls.partition_point(|call| call.start < time).checked_sub(1);
        std::iter::successors(latest, |&call| self.calls[call].parent()).find(|&call| self.calls[call].end() >= time)
    }
}

fn meetings(job: &Job, numbers: &Lanes) -> Vec<Vec<Meeting>> {
    let mut meetings = vec![Vec::new(); job.threads.len()];
    for message in &job.messages {
        if let Some((thread, time)) = message.recv_thread.zip(message.recv_ns) {
            let cause = (message.send_thread, numbers.timestamp(message.send_thread, message.send_ns));
            let time = numbers.timestamp(thread, time);
            meetings[thread as usize].push(Meeting { time, cause, is_collective: false });
        }
    }
    let mut parts: Vec<_> = job.collectives.iter().collect();
    parts.sort_by_key(|part| numbers.timestamp(part.thread, part.start_ns));
    let (mut counts, mut operations) = (Map::<_, u32>::default(), Map::<_, Vec<_>>::default());
    for part in parts {
        let count = counts.entry((part.comm, job.process_of(part.thread))).or_default();
        let [start, end] = [part.start_ns, part.end_ns].map(|time| numbers.timestamp(part.thread, time));
        operations.entry((part.comm, *count)).or_default().push((part.thread, start, end));
        *count += 1;
    }
    for members in operations.values() {
        for &(thread, start, end) in members {
            // A member that left before another came, as the root of a broadcast can, did not wait for it.
            let came = members[..members.partition_point(|other| other.1 <= end)].last();
            let cause = came.map_or((thread, start), |&(last, start, _)| (last, start));
            meetings[thread as usize].push(Meeting { time: end, cause, is_collective: true });
        }
    }
    meetings
}

/// The exits on the path, from the last backwards, and the number of rows in each segment. A collective ends one.
///
/// The walk begins at the last `MPI_Finalize`, or else the last exit. It goes over to the sender of a message that
/// the thread waited for, and to the last thread to join a collective.
pub fn critical_path(job: &Job) -> Result<(Answer, Vec<usize>)> {
    let (numbers, stacks) = (Lanes::of(job), Stacks::new(job));
    let lane = |(thread, meetings): (usize, Vec<Meeting>)| {
        let mut calls = Vec::new();
        stacks.fill(thread as u32, &mut calls);
        Lane::new(calls, -numbers.timestamp(thread as u32, 0), meetings)
    };
    let mut lanes: Vec<Lane> = meetings(job, &numbers).into_par_iter().enumerate().map(lane).collect();
    let is_final: Vec<bool> = job.kinds.iter().map(|kind| &*kind.name == "MPI_Finalize").collect();
    let last = lanes.par_iter().enumerate().filter_map(|(thread, lane)| {
        lane.calls.iter().map(|call| (is_final[call.kind as usize], call.end(), thread)).max()
    });
    let (_, mut now, mut thread) =
        last.max().ok_or_else(|| Error::Missing("a critical path needs timed calls".into()))?;

    let (mut path, mut ends, mut latest_exit) = (Vec::new(), Vec::new(), now);
    loop {
        let Lane { calls, exits, meetings } = &mut lanes[thread];
        let end = |exit: &u32| calls[*exit as usize].end();
        exits.truncate(exits.partition_point(|exit| end(exit) <= latest_exit));
        meetings.truncate(meetings.partition_point(|meeting| meeting.time <= now));
        let meeting = meetings.pop();
        while let Some(exit) = exits.pop_if(|exit| meeting.is_none_or(|meeting| end(exit) >= meeting.time)) {
            path.push((thread, calls[exit as usize]));
        }
        let Some(Meeting { cause, is_collective, .. }) = meeting else { break };
        (thread, now) = (cause.0 as usize, cause.1);
        latest_exit = now;
        if is_collective {
            ends.push(path.len());
        } else {
            // The call that sent the message is on the path, though it ends later.
            let sending = lanes[thread].innermost(now.saturating_add(1)).map(|call| &lanes[thread].calls[call]);
            latest_exit = sending.map_or(now, Call::end);
        }
    }
    ends.push(path.len());
    let lengths = ends.iter().scan(0, |start, &end| Some(end - std::mem::replace(start, end)));
    let rows = answer([
        column(TIMESTAMP, path.iter().map(|(_, call)| call.end())),
        column("Event Type", path.iter().map(|_| "Leave")),
        column("Name", path.iter().map(|(_, call)| job.kinds[call.kind as usize].name.clone())),
        column("Process", path.iter().map(|&(thread, _)| numbers.process[thread])),
        column("Thread", path.iter().map(|&(thread, _)| numbers.thread[thread])),
        column("_matching_timestamp", path.iter().map(|(_, call)| call.start)),
    ]);
    Ok((rows, lengths.filter(|&length| length > 0).collect()))
}
