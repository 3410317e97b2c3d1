//! What processes sent each other.

use serde::{Deserialize, Serialize};

use crate::wire;

/// One point-to-point message. A send that no receive matches has no receiving side.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub send_thread: u32,
    pub recv_thread: Option<u32>,
    /// World ranks.
    pub sender: Option<u32>,
    pub receiver: Option<u32>,
    /// The communicator's id within its input.
    pub comm: Option<u32>,
    pub tag: Option<u32>,
    pub bytes: i64,
    pub send_ns: i64,
    /// When the receive completed.
    pub recv_ns: Option<i64>,
}

/// One process's part in a collective operation. The n-th of each member of a communicator belong together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collective {
    pub thread: u32,
    /// In lower case, such as `allreduce`.
    #[serde(with = "wire::label")]
    pub op: wire::Label,
    /// The communicator's id within its input.
    pub comm: u32,
    /// A world rank, for operations that have a root.
    pub root: Option<u32>,
    pub bytes_sent: Option<i64>,
    pub bytes_received: Option<i64>,
    pub start_ns: i64,
    pub end_ns: i64,
}

/// The values of [`Collective::op`], in the order in which OTF2 numbers them.
#[rustfmt::skip]
pub const COLLECTIVES: [&str; 23] = [
    "barrier", "bcast", "gather", "gatherv", "scatter", "scatterv", "allgather", "allgatherv", "alltoall", "alltoallv",
    "alltoallw", "allreduce", "reduce", "reduce_scatter", "scan", "exscan", "reduce_scatter_block", "create_handle",
    "destroy_handle", "allocate", "deallocate", "create_handle_and_allocate", "destroy_handle_and_deallocate",
];

/// Messages of one channel arrive in the order in which they were sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel {
    pub receiver: u32,
    pub sender: u32,
    pub comm: u32,
    pub tag: u32,
}

impl Channel {
    pub const UNKNOWN: u32 = u32::MAX;
}

/// A send or a receive, before it is matched.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub channel: Channel,
    /// Receives are matched in the order in which they were posted, not that in which they completed.
    pub posted_ns: i64,
    /// Breaks ties of `posted_ns`.
    pub posted_index: u32,
    pub thread: u32,
    pub time_ns: i64,
    pub bytes: i64,
}

/// Both ends of the messages to one receiver.
#[derive(Default)]
pub struct Inbox {
    pub sends: Vec<Endpoint>,
    pub receives: Vec<Endpoint>,
}

impl Inbox {
    /// Pairs each send with its receive, in the order in which they were sent.
    pub fn into_messages(mut self) -> Vec<Message> {
        for endpoints in [&mut self.sends, &mut self.receives] {
            endpoints.sort_by_key(|endpoint| (endpoint.channel, endpoint.posted_ns, endpoint.posted_index));
        }
        let mut receives = self.receives.iter().peekable();
        let defined = |id| Some(id).filter(|&id| id != Channel::UNKNOWN);
        let pair = |send: &Endpoint| {
            while receives.next_if(|receive| receive.channel < send.channel).is_some() {}
            let receive = receives.next_if(|receive| receive.channel == send.channel);
            Message {
                send_thread: send.thread,
                recv_thread: receive.map(|receive| receive.thread),
                sender: defined(send.channel.sender),
                receiver: defined(send.channel.receiver),
                comm: defined(send.channel.comm),
                tag: defined(send.channel.tag),
                bytes: send.bytes,
                send_ns: send.time_ns,
                recv_ns: receive.map(|receive| receive.time_ns),
            }
        };
        let mut messages: Vec<_> = self.sends.iter().map(pair).collect();
        messages.sort_by_key(|message| message.send_ns);
        messages
    }

    /// The kind, count and detail of a problem for each sort of end that found no partner among `receives`.
    pub fn leftovers(
        messages: &[Message],
        receives: usize,
    ) -> impl Iterator<Item = (&'static str, usize, &'static str)> {
        let received = messages.iter().filter(|message| message.recv_ns.is_some()).count();
        let sends =
            ("unmatched_send", messages.len() - received, "sends without a receive in the trace have no recv_ns");
        let receives = ("unmatched_receive", receives - received, "receives without a send in the trace are left out");
        [sends, receives].into_iter().filter(|&(_, count, _)| count > 0)
    }
}
