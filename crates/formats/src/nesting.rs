//! Turns the entries into and exits from regions into events, in order of entry.

use std::collections::BTreeSet;

use dft_model::{
    CHUNK_ROWS, Columns, Event, EventChunk, Instant, InstantRole, NULL, Recording, Strings, Text, in_shares,
};
use rayon::prelude::*;

use crate::inputs::Tally;

/// How far down the stack an exit looks for its entry, so that a trace of stray records still takes linear time.
const SEARCH_DEPTH: usize = 1024;

/// An open region. Its event has a row already, with an unknown duration.
#[derive(Clone, Copy)]
pub struct Frame {
    chunk: u32,
    row: u32,
    name: u32,
    /// The row of an enclosing region that has ended before this one.
    outlasts: Option<(u32, u32)>,
    /// The reader's own mark.
    pub flag: bool,
}

/// The events of one thread at a time.
pub struct Nesting {
    columns: Columns,
    chunks: Vec<EventChunk>,
    stack: Vec<Frame>,
    /// The room to make in the next chunk.
    pub expected_rows: usize,
    stray_exits: Vec<(u32, i64, Text)>,
    /// The rows of regions that overlap without one enclosing the other.
    crossed: BTreeSet<(u32, u32)>,
}

impl Nesting {
    pub fn new(columns: Columns, expected_rows: usize) -> Self {
        let (chunks, stack, stray_exits, crossed) = Default::default();
        Self { columns, chunks, stack, expected_rows, stray_exits, crossed }
    }

    /// Adds a finished event. `args` is a JSON object.
    #[inline(always)]
    pub fn push(&mut self, event: Event, args: &str) {
        if self.chunks.last().is_none_or(|chunk| chunk.len() == CHUNK_ROWS) {
            self.chunks.push(EventChunk::with_capacity(self.expected_rows.min(CHUNK_ROWS), self.columns));
        }
        let chunk = self.chunks.last_mut().expect("one was just made");
        chunk.push(event, self.columns);
        if self.columns.args {
            chunk.args.push(args);
        }
    }

    /// Opens a region. Regions with the same `name` number can close each other.
    #[inline(always)]
    pub fn enter(&mut self, name: u32, flag: bool, event: Event, args: &str) {
        self.push(Event { dur_ns: NULL, ..event }, args);
        let chunk = self.chunks.len() - 1;
        self.stack.push(Frame {
            chunk: chunk as u32,
            row: self.chunks[chunk].len() as u32 - 1,
            name,
            outlasts: None,
            flag,
        });
    }

    /// Closes the nearest open region of that name, or of any name. Returns whether there was one.
    #[inline(always)]
    pub fn leave(&mut self, name: Option<u32>, time_ns: i64) -> bool {
        let matches = |frame: &Frame| name.is_none_or(|name| name == frame.name);
        let frame = match self.stack.pop_if(|frame| matches(frame)) {
            Some(frame) => frame,
            None => {
                let Some(depth) = self.stack.iter().rev().take(SEARCH_DEPTH).position(matches) else { return false };
                let index = self.stack.len() - 1 - depth;
                let frame = self.stack.remove(index);
                self.stack[index..].iter_mut().for_each(|inner| inner.outlasts = Some((frame.chunk, frame.row)));
                frame
            }
        };
        if let Some(outer) = frame.outlasts {
            self.crossed.extend([outer, (frame.chunk, frame.row)]);
        }
        let (chunk, row) = self.row(frame);
        chunk.dur.set(row, time_ns.saturating_sub(chunk.start.at(row)).max(0));
        true
    }

    /// Notes an exit that [`leave`](Self::leave) could not match.
    pub fn stray_exit(&mut self, thread: u32, time_ns: i64, name: Text) {
        self.stray_exits.push((thread, time_ns, name));
    }

    /// Gives up on the open regions, at the end of a thread or at a gap in its records.
    pub fn abandon(&mut self) {
        self.stack.clear();
    }

    pub fn innermost(&mut self) -> Option<&mut Frame> {
        self.stack.last_mut()
    }

    #[inline(always)]
    pub fn row(&mut self, frame: Frame) -> (&mut EventChunk, usize) {
        (&mut self.chunks[frame.chunk as usize], frame.row as usize)
    }

    /// Moves the events into `out`, whose kinds they use. Regions that never ended are problems, and not events.
    /// `place` opens the descriptions of those.
    pub fn finish(mut self, out: &mut Recording, tally: &mut Tally, place: &str) {
        for &(chunk, row) in &self.crossed {
            let (chunk, row) = (&self.chunks[chunk as usize], row as usize);
            let name = &out.kinds[chunk.kind.at(row) as usize].name;
            tally.warn("crossed_regions", || format!("{place}'{name}' ends before a region that began within it"));
            out.crossed_threads.push(chunk.thread.at(row));
        }
        out.crossed_threads.dedup();
        let mut unmatched = |role, (thread, time_ns, name): (u32, i64, Text), args: &str| {
            match role {
                InstantRole::UnmatchedEnter => {
                    tally.warn("unmatched_enter", || format!("{place}'{name}' never ends, and is left out"));
                }
                _ => tally.warn("unmatched_leave", || format!("{place}'{name}' ends without having begun")),
            }
            if self.columns.args {
                out.instants.push(Instant { thread, time_ns, role, name, args: args.into() });
            }
        };
        for chunk in self.chunks.iter_mut().filter(|chunk| chunk.dur.all().contains(&NULL)) {
            let ended: Vec<bool> = chunk.dur.iter().map(|dur| dur != NULL).collect();
            for row in (0..chunk.len()).filter(|&row| !ended[row]) {
                let name = out.kinds[chunk.kind.at(row) as usize].name.clone();
                let args = if self.columns.args { chunk.args.get(row) } else { "" };
                unmatched(InstantRole::UnmatchedEnter, (chunk.thread.at(row), chunk.start.at(row), name), args);
            }
            chunk.retain(&ended);
        }
        self.stray_exits.into_iter().for_each(|exit| unmatched(InstantRole::UnmatchedLeave, exit, "{}"));
        out.events.extend(self.chunks.into_iter().filter(|chunk| !chunk.is_empty()));
    }
}

/// An entry into a region or an exit from one. An exit without a name closes the innermost region.
pub struct Edge {
    is_entry: bool,
    pub thread: u32,
    pub kind: u32,
    pub time_ns: i64,
    /// Its tags and arguments. All edges of a trace are held at once, and most have none.
    more: Option<Box<(Event, String)>>,
}

impl Edge {
    #[inline]
    pub fn new(is_entry: bool, event: Event, args: String) -> Self {
        let has_more = args.len() > "{}".len() || event.id.or(event.epoch).or(event.step).is_some();
        let more = (is_entry && has_more).then(|| Box::new((event, args)));
        Self { is_entry, thread: event.thread, kind: event.kind, time_ns: event.start_ns, more }
    }
}

/// Makes events of the edges of any threads, in any order. Those of one moment keep their order.
pub fn pair_edges(edges: Vec<Edge>, columns: Columns, out: &mut Recording, tally: &mut Tally) {
    let mut counts = vec![0; out.threads.len()];
    edges.iter().for_each(|edge| counts[edge.thread as usize] += 1);
    let mut by_thread: Vec<Vec<Edge>> = counts.into_iter().map(Vec::with_capacity).collect();
    edges.into_iter().for_each(|edge| by_thread[edge.thread as usize].push(edge));
    let mut names = Strings::default();
    let name_ids: Vec<u32> = out.kinds.iter().map(|kind| names.intern(&kind.name)).collect();
    let nest = |threads: Vec<Vec<Edge>>| {
        let mut nesting = Nesting::new(columns, threads.iter().map(Vec::len).sum::<usize>() / 2);
        for mut edges in threads {
            // Each thread's own edges are mostly in order already, which makes sorting them cheap.
            edges.sort_by_key(|edge| edge.time_ns);
            for Edge { is_entry, thread, kind, time_ns, more } in edges {
                let (name, id) = (&out.kinds[kind as usize].name, name_ids[kind as usize]);
                if is_entry {
                    let (tags, args) = more.as_deref().map_or((Event::default(), "{}"), |(tags, args)| (*tags, args));
                    nesting.enter(id, false, Event { thread, kind, start_ns: time_ns, ..tags }, args);
                } else if !nesting.leave(Some(id).filter(|_| !name.is_empty()), time_ns) {
                    nesting.stray_exit(thread, time_ns, name.clone());
                }
            }
            nesting.abandon();
        }
        nesting
    };
    // Short threads go together, so that they share chunks.
    let shares = in_shares(by_thread, Vec::len, 2 * CHUNK_ROWS);
    let nested: Vec<Nesting> = shares.into_par_iter().map(nest).collect();
    nested.into_iter().for_each(|nesting| nesting.finish(out, tally, ""));
}
