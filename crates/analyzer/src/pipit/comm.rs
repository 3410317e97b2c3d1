//! Point-to-point messages between world ranks. Collectives are not counted.

use dft_model::{Error, Message, Result, named_enum};

use super::{Lanes, answer, column};
use crate::intervals::Interval;
use crate::{Answer, Job, comm};

named_enum! {
    pub enum Measure {
        Size = "size",
        Count = "count",
    }
}

impl Measure {
    pub fn of(self, bytes: i64, messages: i64) -> i64 {
        if self == Self::Size { bytes } else { messages }
    }
}

/// The number of ranks, and the cells that are not zero: `sender`, `receiver` and `value`.
pub fn comm_matrix(job: &Job, measure: Measure) -> (i64, Answer) {
    let cell = |row: &comm::PairRow| Some([row.sender?, row.receiver?, measure.of(row.bytes, row.messages)]);
    let cells: Vec<_> = comm::matrix(job).iter().filter_map(cell).collect();
    let last = job.ranks().into_iter().chain(cells.iter().map(|cell| cell[0].max(cell[1]))).max();
    let part = |(index, name): (usize, &str)| column(name, cells.iter().map(|cell| cell[index]));
    (last.map_or(0, |last| last + 1), answer(["sender", "receiver", "value"].into_iter().enumerate().map(part)))
}

pub fn comm_by_process(job: &Job, measure: Measure) -> Answer {
    let rows = comm::by_rank(job);
    answer([
        column("Process", rows.iter().map(|row| row.rank)),
        column("Sent", rows.iter().map(|row| measure.of(row.bytes_sent, row.messages_sent))),
        column("Received", rows.iter().map(|row| measure.of(row.bytes_received, row.messages_received))),
    ])
}

/// One column, `bytes`, for a histogram.
pub fn message_sizes(job: &Job) -> Answer {
    answer([column("bytes", job.messages.iter().map(|message| message.bytes))])
}

/// For a histogram: the trace's extent, and the `time` and `weight` of each send, or each receive.
pub fn message_times(job: &Job, measure: Measure, sends: bool) -> Result<(Interval, Answer)> {
    let lanes = Lanes::of(job);
    let extent = lanes.extent(job).ok_or_else(|| Error::Missing("the trace has no timed events".into()))?;
    let moment = |message: &Message| {
        let (thread, time) = match sends {
            true => (message.send_thread, message.send_ns),
            false => message.recv_thread.zip(message.recv_ns)?,
        };
        Some((lanes.timestamp(thread, time), measure.of(message.bytes, 1)))
    };
    let (times, weights): (Vec<i64>, Vec<i64>) = job.messages.iter().filter_map(moment).unzip();
    Ok((extent, answer([column("time", times), column("weight", weights)])))
}
