//! Sends, receives and collective operations, and the matching of sends with receives.

use std::collections::BTreeMap;

use dft_model::{COLLECTIVES, Channel, Collective, Endpoint, Inbox, Map, Message, Severity};
use rayon::prelude::*;

use super::encoding::size;
use super::local::table;
use super::location::LocationReader;
use crate::cursor::Cursor;
use crate::inputs::Tally;

/// What one location sent and received.
#[derive(Default)]
pub struct Traffic {
    sends: Vec<Endpoint>,
    receives: Vec<Endpoint>,
    posts: u32,
    /// When each open request was posted.
    requests: Map<u64, (i64, u32)>,
    /// Receives that a probe has matched, by message id, and then by request id.
    probed: Map<(bool, u64), Endpoint>,
    collective_start_ns: Option<i64>,
}

impl LocationReader<'_> {
    pub fn communicate(&mut self, id: u8, mut fields: Cursor) -> Option<()> {
        let now = self.now;
        let traffic = &mut self.data.traffic;
        traffic.posts = traffic.posts.wrapping_add(1);
        match id {
            14 | 15 | 18 | 19 | 89 => {
                let is_send = id <= 15;
                let channel = self.channel(&mut fields, is_send)?;
                let (last, traffic) = (fields.c64()?, &mut self.data.traffic);
                let posted = if id == 19 { traffic.requests.remove(&fields.c64()?) } else { None };
                let (posted_ns, posted_index) = posted.unwrap_or((now, traffic.posts));
                let bytes = size(last).unwrap_or(0);
                let endpoint = Endpoint { channel, posted_ns, posted_index, thread: 0, time_ns: now, bytes };
                match id {
                    89 if last == u64::MAX => {}
                    89 => _ = traffic.probed.insert((false, last), endpoint),
                    _ if is_send => traffic.sends.push(endpoint),
                    _ => traffic.receives.push(endpoint),
                }
            }
            17 | 85 => _ = traffic.requests.insert(fields.c64()?, (now, traffic.posts)),
            21 => _ = traffic.requests.remove(&fields.c64()?),
            22 => traffic.collective_start_ns = Some(now),
            23 | 86 => self.collective(id == 86, fields)?,
            90 | 92 => {
                let probed = traffic.probed.remove(&(id == 92, fields.c64()?));
                traffic.receives.extend(probed.map(|endpoint| Endpoint { time_ns: now, ..endpoint }));
            }
            91 => {
                let (probed, request) = (traffic.probed.remove(&(false, fields.c64()?)), fields.c64()?);
                traffic.probed.extend(probed.map(|endpoint| ((true, request), endpoint)));
            }
            _ => {}
        }
        Some(())
    }

    /// The global id of a local communicator, and the world rank of one of its members.
    fn peer(&mut self, local_comm: u32, rank: u32) -> (u32, Option<u32>) {
        let (comm, peers) = *self.peers.entry(local_comm).or_insert_with(|| {
            let comm = self.local.global(table::COMM, local_comm);
            (comm, self.topology.peers(comm, self.rank))
        });
        (comm, peers.world_rank(rank))
    }

    fn channel(&mut self, fields: &mut Cursor, is_send: bool) -> Option<Channel> {
        let (rank, comm, tag) = (fields.c32()?, fields.c32()?, fields.c32()?);
        let (comm, peer) = self.peer(comm, rank);
        if peer.is_none() {
            self.data.tally.warn("unknown_peer", || format!("rank {rank} of communicator {comm} is not defined"));
        }
        let (own, peer) = (self.rank.unwrap_or(Channel::UNKNOWN), peer.unwrap_or(Channel::UNKNOWN));
        let (sender, receiver) = if is_send { (own, peer) } else { (peer, own) };
        Some(Channel { receiver, sender, comm, tag })
    }

    fn collective(&mut self, has_request: bool, mut fields: Cursor) -> Option<()> {
        let op = COLLECTIVES.get(usize::from(fields.u8()?)).unwrap_or(&"other");
        let (comm, root) = self.peer(fields.c32()?, fields.c32()?);
        let (bytes_sent, bytes_received) = (size(fields.c64()?), size(fields.c64()?));
        let traffic = &mut self.data.traffic;
        let start_ns = match has_request {
            true => traffic.requests.remove(&fields.c64()?).map(|(time, _)| time),
            false => traffic.collective_start_ns.take(),
        };
        let (start_ns, end_ns) = (start_ns.unwrap_or(self.now), self.now);
        let collective = Collective { thread: 0, op, comm, root, bytes_sent, bytes_received, start_ns, end_ns };
        self.data.recording.collectives.push(collective);
        Some(())
    }
}

/// Pairs each send with its receive. `traffic` has an entry for each thread.
pub fn match_messages(traffic: Vec<Traffic>, tally: &mut Tally) -> Vec<Message> {
    let mut inboxes: BTreeMap<u32, Inbox> = BTreeMap::new();
    for (thread, traffic) in traffic.into_iter().enumerate() {
        for (is_send, mut endpoints) in [(true, traffic.sends), (false, traffic.receives)] {
            endpoints.iter_mut().for_each(|endpoint| endpoint.thread = thread as u32);
            // Fresh memory costs more than the matching, so a list that is all for one inbox is moved and not copied.
            let only = endpoints.first().map(|first| first.channel.receiver);
            let only = only.filter(|&receiver| endpoints.iter().all(|endpoint| endpoint.channel.receiver == receiver));
            match only.map(|receiver| side(&mut inboxes, receiver, is_send)) {
                Some(side) if side.is_empty() => *side = endpoints,
                _ => {
                    for run in endpoints.chunk_by(|a, b| a.channel.receiver == b.channel.receiver) {
                        side(&mut inboxes, run[0].channel.receiver, is_send).extend_from_slice(run);
                    }
                }
            }
        }
    }
    let receives: usize = inboxes.values().map(|inbox| inbox.receives.len()).sum();
    let mut messages = Vec::with_capacity(inboxes.values().map(|inbox| inbox.sends.len()).sum());
    // Each round uses the memory that the one before it freed.
    for round in inboxes.into_values().collect::<Vec<_>>().chunks_mut(rayon::current_num_threads()) {
        let matched: Vec<_> = round.par_iter_mut().map(|inbox| std::mem::take(inbox).into_messages()).collect();
        matched.iter().for_each(|part| messages.extend_from_slice(part));
    }
    for (kind, count, detail) in Inbox::leftovers(&messages, receives) {
        tally.add(kind, Severity::Warning, count, || detail.into());
    }
    messages
}

fn side(inboxes: &mut BTreeMap<u32, Inbox>, receiver: u32, is_send: bool) -> &mut Vec<Endpoint> {
    let inbox = inboxes.entry(receiver).or_default();
    if is_send { &mut inbox.sends } else { &mut inbox.receives }
}
