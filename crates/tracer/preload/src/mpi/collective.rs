//! Collective calls, with the bytes that this process put in (`sent`) and got out (`received`).
//!
//! An argument that the standard calls insignificant in some rank may be garbage there, and is never examined.

use super::call::{Call, hooks};

/// This process's place in a collective call.
struct Member<'a> {
    call: &'a Call,
    size: usize,
    rank: usize,
    is_root: bool,
}

hooks! {
    Barrier | Ibarrier => |call| collective(call, None, 0, |_| (0, 0));
    Bcast | Ibcast => |call| collective(call, Some(3), 4, |it| {
        if it.is_root { (it.call.bytes(1), 0) } else { (0, it.call.bytes(1)) }
    });
    Reduce | Ireduce => |call| collective(call, Some(5), 6, |it| (it.call.bytes(2), it.at_root(|| it.call.bytes(2))));
    Allreduce | Iallreduce | Scan | Iscan | Exscan | Iexscan =>
        |call| collective(call, None, 5, |it| (it.call.bytes(2), it.call.bytes(2)));
    Reduce_scatter_block | Ireduce_scatter_block =>
        |call| collective(call, None, 5, |it| (it.each(2), it.call.bytes(2)));
    Reduce_scatter | Ireduce_scatter => |call| collective(call, None, 5, |it| (it.listed(2, 3), it.own(2, 3)));

    Gather | Igather => |call| collective(call, Some(6), 7, |it| {
        (it.call.bytes(if it.is_in_place(0) { 4 } else { 1 }), it.at_root(|| it.each(4)))
    });
    Gatherv | Igatherv => |call| collective(call, Some(7), 8, |it| {
        (if it.is_in_place(0) { it.own(4, 6) } else { it.call.bytes(1) }, it.at_root(|| it.listed(4, 6)))
    });
    Scatter | Iscatter => |call| collective(call, Some(6), 7, |it| {
        (it.at_root(|| it.each(1)), it.call.bytes(if it.is_in_place(3) { 1 } else { 4 }))
    });
    Scatterv | Iscatterv => |call| collective(call, Some(7), 8, |it| {
        (it.at_root(|| it.listed(1, 3)), if it.is_in_place(4) { it.own(1, 3) } else { it.call.bytes(5) })
    });
    Allgather | Iallgather => |call| collective(call, None, 6, |it| (it.call.bytes(4), it.each(4)));
    Allgatherv | Iallgatherv => |call| collective(call, None, 7, |it| (it.own(4, 6), it.listed(4, 6)));
    Alltoall | Ialltoall => |call| collective(call, None, 6, |it| (it.each(4), it.each(4)));
    Alltoallv | Ialltoallv => |call| collective(call, None, 8, |it| {
        (if it.is_in_place(0) { it.listed(5, 7) } else { it.listed(1, 3) }, it.listed(5, 7))
    });
    Alltoallw | Ialltoallw => |call| collective(call, None, 8, |it| {
        (if it.is_in_place(0) { it.typed(5, 7) } else { it.typed(1, 3) }, it.typed(5, 7))
    });
}

// The numbers that these functions take are the positions of the call's arguments.

fn collective(call: &mut Call, root: Option<usize>, communicator: usize, volume: fn(&Member) -> (i64, i64)) {
    if !call.succeeds() {
        return;
    }
    let (communicator, root) = (call.mpi.communicator(call.handle(communicator)), root.map(|root| call.int(root)));
    // Between two groups the arguments mean other things, so the sizes stay unknown.
    let volume = communicator
        .own_rank
        .map(|rank| volume(&Member { call, size: communicator.peers.len(), rank, is_root: root == Some(rank as i32) }));
    call.record(&[
        ("comm", Some(communicator.id)),
        ("root", root.and_then(|root| communicator.world_rank(root))),
        ("bytes", volume.map(|(sent, received)| sent.max(received))),
        ("sent", volume.map(|(sent, _)| sent)),
        ("received", volume.map(|(_, received)| received)),
    ]);
}

impl Member<'_> {
    fn is_in_place(&self, buffer: usize) -> bool {
        self.call.word(buffer) == self.call.mpi.family.in_place()
    }

    fn at_root(&self, bytes: impl FnOnce() -> i64) -> i64 {
        if self.is_root { bytes() } else { 0 }
    }

    /// The same count, of the datatype after it, for every member.
    fn each(&self, count: usize) -> i64 {
        self.call.bytes(count).saturating_mul(self.size as i64)
    }

    /// An array with a count for every member.
    fn listed(&self, counts: usize, datatype: usize) -> i64 {
        let total = (0..self.size).map(|rank| self.call.count_item(counts, rank)).sum();
        self.call.mpi.bytes(total, self.call.handle(datatype))
    }

    /// This member's own count in such an array.
    fn own(&self, counts: usize, datatype: usize) -> i64 {
        self.call.mpi.bytes(self.call.count_item(counts, self.rank), self.call.handle(datatype))
    }

    /// Arrays with a count and a datatype for every member.
    fn typed(&self, counts: usize, datatypes: usize) -> i64 {
        let bytes =
            |rank| self.call.mpi.bytes(self.call.count_item(counts, rank), self.call.handle_item(datatypes, rank));
        (0..self.size).map(bytes).sum()
    }
}
