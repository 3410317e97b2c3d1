//! Messages: who sent how much to whom, in which sizes, and when.

use std::collections::BTreeMap;

use dft_model::{Error, Map, Message, Result, named_enum, table};

use crate::io::choose_bins;
use crate::{Answer, Job, units};

const DEFAULT_BINS: usize = 40;

named_enum! {
    pub enum CommView {
        Pair = "pair",
        Rank = "rank",
        Size = "size",
        Time = "time",
        Collective = "collective",
    }
}

table! {
    /// One point-to-point message.
    pub struct MessageRow in "messages" {
        /// The sender's world rank.
        sender: Option<i64>,
        /// The receiver's world rank; null if there are several.
        receiver: Option<i64>,
        /// The size.
        bytes: i64,
        /// The tag.
        tag: Option<i64>,
        /// The communicator's id within its input.
        comm: Option<i64>,
        /// When the send began.
        send_ns: i64,
        /// When the receive completed; null if the trace does not have it.
        recv_ns: Option<i64>,
    }
}

table! {
    /// One process's part in a collective operation.
    pub struct CollectiveRow in "collectives" {
        /// The process.
        process: Option<i64>,
        /// Its world rank.
        rank: Option<i64>,
        /// Such as `allreduce`.
        op: &'static str,
        /// The communicator's id within its input.
        comm: i64,
        /// The root's world rank, if the operation has one.
        root: Option<i64>,
        /// What this process sent.
        bytes_sent: Option<i64>,
        /// What this process received.
        bytes_received: Option<i64>,
        /// When it began here.
        start_ns: i64,
        /// How long it took here.
        dur_ns: i64,
    }
}

table! {
    /// The messages from one rank to another: a cell of the communication matrix.
    pub struct PairRow in "comm_matrix" {
        /// The sender's world rank.
        sender: Option<i64>,
        /// The receiver's world rank; null for messages to several.
        receiver: Option<i64>,
        /// The number of messages.
        messages: i64,
        /// Their bytes.
        bytes: i64,
    }
}

table! {
    /// The messages from and to one rank.
    pub struct RankRow in "comm_ranks" {
        /// The world rank.
        rank: i64,
        /// Messages that it sent.
        messages_sent: i64,
        /// Their bytes.
        bytes_sent: i64,
        /// Messages sent to it.
        messages_received: i64,
        /// Their bytes.
        bytes_received: i64,
    }
}

table! {
    /// The messages whose size lies between two powers of two.
    pub struct SizeRow in "comm_sizes" {
        /// The smallest size in the bin.
        min_bytes: i64,
        /// The largest size in the bin.
        max_bytes: i64,
        /// The number of messages.
        messages: i64,
        /// Their bytes.
        bytes: i64,
    }
}

table! {
    /// The messages sent in one bin of time. `comm_timeline('10ms')` sets the width.
    pub struct TimeRow in "comm_timeline" {
        /// The bin's start, from the start of the job.
        elapsed_ns: i64,
        /// The bin's width.
        dur_ns: i64,
        /// The number of messages.
        messages: i64,
        /// Their bytes.
        bytes: i64,
    }
}

table! {
    /// All collective operations of one kind, the most time first.
    pub struct CollectiveTotal in "comm_collectives" {
        /// Such as `allreduce`.
        op: &'static str,
        /// Calls, over all processes.
        calls: i64,
        /// The bytes that they sent.
        bytes_sent: Option<i64>,
        /// The bytes that they received.
        bytes_received: Option<i64>,
        /// The time in them, over all processes.
        dur_ns: i64,
    }
}

pub fn messages(job: &Job) -> Vec<MessageRow> {
    let row = |message: &Message| {
        let [sender, receiver, tag, comm] = [message.sender, message.receiver, message.tag, message.comm].map(wide);
        MessageRow {
            sender,
            receiver,
            bytes: message.bytes,
            tag,
            comm,
            send_ns: message.send_ns,
            recv_ns: message.recv_ns,
        }
    };
    job.messages.iter().map(row).collect()
}

pub fn collectives(job: &Job) -> Vec<CollectiveRow> {
    let rows = job.collectives.iter().map(|part| CollectiveRow {
        process: job.process_number(part.thread),
        rank: job.rank(part.thread),
        op: part.op,
        comm: part.comm.into(),
        root: wide(part.root),
        bytes_sent: part.bytes_sent,
        bytes_received: part.bytes_received,
        start_ns: part.start_ns,
        dur_ns: part.end_ns - part.start_ns,
    });
    rows.collect()
}

fn wide(number: Option<u32>) -> Option<i64> {
    number.map(i64::from)
}

/// `bin_ns` is for [`CommView::Time`], and is chosen if it is not given.
pub fn comm(job: &Job, view: CommView, bin_ns: Option<i64>) -> Result<Answer> {
    let missing = |what: &str| Err(Error::Missing(what.into()));
    let answer = match view {
        CommView::Collective if job.collectives.is_empty() => {
            return missing("the inputs have no collective operations");
        }
        CommView::Collective => return Ok(Answer::of(&collective_totals(job))),
        _ if job.messages.is_empty() && job.collectives.is_empty() => {
            return missing("the inputs have no messages; OTF2, Projections and `record` of an MPI program give them");
        }
        CommView::Pair => Answer::of(&matrix(job)),
        CommView::Rank => Answer::of(&by_rank(job)),
        CommView::Size => Answer::of(&by_size(job)),
        CommView::Time => Answer::of(&over_time(job, bin_ns)?),
    };
    let calls = units::counted(job.collectives.len() as i64, "collective call");
    let note = (!job.collectives.is_empty()).then(|| format!("not counted here: {calls}; see `comm --by collective`"));
    Ok(answer.with_notes(note))
}

/// The number and the bytes of the messages with each key, in order of the keys.
fn totals<K: Ord + std::hash::Hash>(job: &Job, key: impl Fn(&Message) -> Option<K>) -> BTreeMap<K, (i64, i64)> {
    let mut totals = Map::<K, (i64, i64)>::default();
    for (message, key) in job.messages.iter().filter_map(|message| Some((message, key(message)?))) {
        let (count, bytes) = totals.entry(key).or_default();
        (*count, *bytes) = (*count + 1, bytes.saturating_add(message.bytes));
    }
    totals.into_iter().collect()
}

pub fn matrix(job: &Job) -> Vec<PairRow> {
    let cells = totals(job, |message| Some((wide(message.sender), wide(message.receiver)))).into_iter();
    cells.map(|((sender, receiver), (messages, bytes))| PairRow { sender, receiver, messages, bytes }).collect()
}

pub fn by_rank(job: &Job) -> Vec<RankRow> {
    let (sent, received) = (totals(job, |message| wide(message.sender)), totals(job, |message| wide(message.receiver)));
    let ranks: std::collections::BTreeSet<i64> = job.ranks().into_iter().chain(received.keys().copied()).collect();
    let row = |rank| {
        let [(messages_sent, bytes_sent), (messages_received, bytes_received)] =
            [&sent, &received].map(|totals| totals.get(&rank).copied().unwrap_or_default());
        RankRow { rank, messages_sent, bytes_sent, messages_received, bytes_received }
    };
    ranks.into_iter().map(row).collect()
}

pub fn by_size(job: &Job) -> Vec<SizeRow> {
    let bins = totals(job, |message| Some(message.bytes.checked_ilog2().map_or(0, |power| 1i64 << power))).into_iter();
    bins.map(|(min_bytes, (messages, bytes))| SizeRow {
        min_bytes,
        max_bytes: min_bytes + (min_bytes - 1).max(0),
        messages,
        bytes,
    })
    .collect()
}

pub fn over_time(job: &Job, bin_ns: Option<i64>) -> Result<Vec<TimeRow>> {
    let bins = choose_bins(job, bin_ns, DEFAULT_BINS)?;
    let sent =
        totals(job, |message| Some(bins.index(message.send_ns - job.clock_offsets[message.send_thread as usize])));
    let row = |index| {
        let (messages, bytes) = sent.get(&index).copied().unwrap_or_default();
        TimeRow { elapsed_ns: bins.start_of(index) - bins.start, dur_ns: bins.width, messages, bytes }
    };
    Ok((0..bins.count).map(row).collect())
}

pub fn collective_totals(job: &Job) -> Vec<CollectiveTotal> {
    let mut totals = BTreeMap::new();
    for part in &job.collectives {
        let zero = CollectiveTotal { op: part.op, calls: 0, bytes_sent: Some(0), bytes_received: Some(0), dur_ns: 0 };
        let total = totals.entry(part.op).or_insert(zero);
        let add = |sum: Option<i64>, bytes: Option<i64>| sum?.checked_add(bytes?);
        (total.calls, total.dur_ns) = (total.calls + 1, total.dur_ns.saturating_add(part.end_ns - part.start_ns));
        (total.bytes_sent, total.bytes_received) =
            (add(total.bytes_sent, part.bytes_sent), add(total.bytes_received, part.bytes_received));
    }
    let mut rows: Vec<_> = totals.into_values().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.dur_ns));
    rows
}
