//! What processes sent each other.

/// One point-to-point message. A send that no receive matches has no receiving side.
#[derive(Clone, Copy, Debug, PartialEq)]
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
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Collective {
    pub thread: u32,
    /// In lower case, such as `allreduce`.
    pub op: &'static str,
    /// The communicator's id within its input.
    pub comm: u32,
    /// A world rank, for operations that have a root.
    pub root: Option<u32>,
    pub bytes_sent: Option<i64>,
    pub bytes_received: Option<i64>,
    pub start_ns: i64,
    pub end_ns: i64,
}
