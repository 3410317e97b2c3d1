//! Point-to-point calls.
//!
//! A send is recorded where it begins, with `to`. A receive is recorded where it completes, with `from` and how
//! long ago it was posted, which gives the order of matching. A call with several gets an `MPI_message` event of no
//! length for each after the first.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ffi::c_int;

use super::call::{Call, hooks};
use super::library::{Communicator, Handle, Mpi, Status};
use super::support::Mutex;
use crate::recorder::Span;

/// Receives that are under way, by request.
static RECEIVING: Mutex<BTreeMap<Handle, Receive>> = Mutex::new(BTreeMap::new());
/// Messages that a probe has matched, by their own handle.
static MATCHED: Mutex<BTreeMap<Handle, Receive>> = Mutex::new(BTreeMap::new());
/// What each persistent request does when it is started.
static PERSISTENT: Mutex<BTreeMap<Handle, Plan>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct Receive {
    communicator: Arc<Communicator>,
    posted: u64,
}

#[derive(Clone)]
enum Plan {
    Send(Option<End>),
    Receive(Arc<Communicator>),
}

/// One end of a message.
#[derive(Clone, Copy)]
struct End {
    comm: i64,
    peer: i64,
    tag: c_int,
    bytes: i64,
    /// Set for the receiving end.
    posted: Option<u64>,
}

/// Where a call that completes requests says which ones it completed.
#[derive(Clone, Copy)]
enum Which {
    /// Always all.
    All,
    /// All, if the flag in this argument is set.
    AllIf(usize),
    /// The one whose index is in this argument, which is negative for none.
    One(usize),
    /// As many as this argument says, with their indices in the next.
    Some(usize),
}

hooks! {
    Send | Bsend | Ssend | Rsend | Isend | Ibsend | Issend | Irsend => |call| if call.succeeds() {
        record(call, sent(call, 1, 3, 5));
    };
    Recv => |call| receive(call, 5, 6, |_| None);
    Sendrecv => |call| receive(call, 10, 11, |call| sent(call, 1, 3, 10));
    Sendrecv_replace => |call| receive(call, 7, 8, |call| sent(call, 1, 3, 7));
    Irecv => |call| if call.succeeds() {
        expect(&RECEIVING, call.handle_item(6, 0), posted(call, 5));
        call.record(&[]);
    };

    Send_init | Bsend_init | Ssend_init | Rsend_init => |call| plan(call, |call| Plan::Send(sent(call, 1, 3, 5)));
    Recv_init => |call| plan(call, |call| Plan::Receive(posted(call, 5).communicator));
    Start => |call| start(call, 0, 1);
    Startall => |call| start(call, 1, call.int(0));
    Request_free => |call| {
        let request = call.handle_item(0, 0);
        RECEIVING.with(|all| all.remove(&request));
        PERSISTENT.with(|all| all.remove(&request));
        call.run();
    };

    Probe | Finalize => |call| if call.succeeds() {
        call.record(&[]);
    };
    Mprobe => |call| if call.succeeds() {
        expect(&MATCHED, call.handle_item(3, 0), posted(call, 2));
        call.record(&[]);
    };
    Improbe => |call| if call.succeeds() && call.item::<c_int>(3, 0) != 0 {
        expect(&MATCHED, call.handle_item(4, 0), posted(call, 2));
        call.record(&[]);
    };
    Mrecv => |call| {
        let matched = MATCHED.with(|all| all.remove(&call.handle_item(3, 0)));
        call.want_statuses(4, 1);
        if call.succeeds() {
            record(call, matched.and_then(|receive| receive.end(&call.status(4, 0))));
        }
    };
    Imrecv => |call| {
        let matched = MATCHED.with(|all| all.remove(&call.handle_item(3, 0)));
        if call.succeeds() {
            matched.into_iter().for_each(|receive| expect(&RECEIVING, call.handle_item(4, 0), receive));
            call.record(&[]);
        }
    };

    Wait => |call| complete(call, 0, 1, Which::All, 1);
    Test => |call| complete(call, 0, 1, Which::AllIf(1), 2);
    Waitall => |call| complete(call, 1, call.int(0), Which::All, 2);
    Testall => |call| complete(call, 1, call.int(0), Which::AllIf(2), 3);
    Waitany => |call| complete(call, 1, call.int(0), Which::One(2), 3);
    Testany => |call| complete(call, 1, call.int(0), Which::One(2), 4);
    Waitsome | Testsome => |call| complete(call, 1, call.int(0), Which::Some(2), 4);

    Comm_free | Comm_disconnect => |call| {
        Mpi::forget_communicator(call.handle_item(0, 0));
        call.run();
    };
}

// The numbers that these functions take are the positions of the call's arguments.

/// `count` is followed by the datatype, and `to` by the tag.
fn sent(call: &Call, count: usize, to: usize, communicator: usize) -> Option<End> {
    let communicator = call.mpi.communicator(call.handle(communicator));
    let peer = communicator.world_rank(call.int(to))?;
    Some(End { comm: communicator.id, peer, tag: call.int(to + 1), bytes: call.bytes(count), posted: None })
}

fn posted(call: &Call, communicator: usize) -> Receive {
    Receive { communicator: call.mpi.communicator(call.handle(communicator)), posted: call.span.start }
}

fn expect(table: &'static Mutex<BTreeMap<Handle, Receive>>, handle: Handle, receive: Receive) {
    table.with(|all| all.insert(handle, receive));
}

impl Receive {
    fn end(&self, status: &Status) -> Option<End> {
        let peer = self.communicator.world_rank(status.source).filter(|_| !status.is_cancelled)?;
        Some(End { comm: self.communicator.id, peer, tag: status.tag, bytes: status.bytes, posted: Some(self.posted) })
    }
}

fn receive(call: &mut Call, communicator: usize, status: usize, also_sent: fn(&Call) -> Option<End>) {
    call.want_statuses(status, 1);
    if call.succeeds() {
        let received = posted(call, communicator).end(&call.status(status, 0));
        record(call, also_sent(call).into_iter().chain(received));
    }
}

fn plan(call: &mut Call, plan: fn(&Call) -> Plan) {
    if call.succeeds() {
        let plan = plan(call);
        PERSISTENT.with(|all| all.insert(call.handle_item(6, 0), plan));
    }
}

fn start(call: &mut Call, requests: usize, count: c_int) {
    let plans: Vec<_> = (0..count.max(0) as usize)
        .map(|item| PERSISTENT.with(|all| all.get(&call.handle_item(requests, item)).cloned()))
        .collect();
    if call.succeeds() {
        let sends = plans.into_iter().enumerate().filter_map(|(item, plan)| match plan? {
            Plan::Send(end) => end,
            Plan::Receive(communicator) => {
                // A nanosecond apart, so that their order is kept.
                let posted = call.span.start + item as u64;
                expect(&RECEIVING, call.handle_item(requests, item), Receive { communicator, posted });
                None
            }
        });
        record(call, sends);
    }
}

fn complete(call: &mut Call, requests: usize, count: c_int, which: Which, statuses: usize) {
    let count = count.max(0) as usize;
    // Afterwards the handles are gone, and another thread may already have been given them again.
    let pending: Vec<_> = RECEIVING.with(|all| {
        let handles = (0..count).map(|item| (item, call.handle_item(requests, item)));
        handles.filter_map(|(item, handle)| Some((item, handle, all.get(&handle)?.clone()))).collect()
    });
    if !pending.is_empty() {
        call.want_statuses(statuses, count);
    }
    if !call.succeeds() {
        return;
    }
    let number = |index, item| usize::try_from(call.item::<c_int>(index, item)).ok();
    let (done, indices) = match which {
        Which::All => (count, None),
        Which::AllIf(flag) => (if number(flag, 0) == Some(0) { 0 } else { count }, None),
        Which::One(index) => (number(index, 0).map_or(0, |_| 1), Some(index)),
        Which::Some(done) => (number(done, 0).unwrap_or(0), Some(done + 1)),
    };
    // A poll that finds nothing is not worth an event: programs make millions.
    if done == 0 {
        return;
    }
    let received = (0..done).filter_map(|place| {
        let item = indices.map_or(Some(place), |indices| number(indices, place))?;
        let (_, handle, receive) = &pending[pending.binary_search_by_key(&item, |entry| entry.0).ok()?];
        RECEIVING
            .with(|all| all.get(handle).is_some_and(|now| now.posted == receive.posted).then(|| all.remove(handle)));
        receive.end(&call.status(statuses, place))
    });
    record(call, received);
}

fn record(call: &Call, ends: impl IntoIterator<Item = End>) {
    let numbers = |end: End, event_start: u64| {
        let posted_ns_ago = end.posted.map(|posted| event_start as i64 - posted as i64).filter(|&ago| ago != 0);
        [
            (if end.posted.is_some() { "from" } else { "to" }, Some(end.peer)),
            ("tag", Some(end.tag.into())),
            ("comm", Some(end.comm)),
            ("bytes", Some(end.bytes)),
            ("posted_ns_ago", posted_ns_ago),
        ]
    };
    let mut ends = ends.into_iter();
    call.record(ends.next().map(|end| numbers(end, call.span.start)).as_ref().map_or(&[], |numbers| numbers));
    for end in ends {
        let time = if end.posted.is_some() { call.span.end } else { call.span.start };
        call.record_as("MPI_message", Span { start: time, end: time }, None, &numbers(end, time));
    }
}
