//! Finds events that appear twice: repeated by a forked child, or in a copy of another input.
//!
//! A cheap test on ids and time ranges clears nearly every thread. Only the rest are compared event by event.

use std::collections::BTreeMap;
use std::ops::Range;

use dft_model::{Error, Interner, Map, NULL, Result, Source};
use rayon::prelude::*;

use super::Problems;
use super::units::{scale, to_nanoseconds};
use super::writers::Writers;
use crate::decode::{IdPage, Notes};
use crate::scan::Decoded;

/// One place that holds records of a thread. Sorts by which to keep.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Origin {
    preference: (usize, u32),
    host: u32,
}

impl Origin {
    fn input(self) -> u32 {
        self.preference.1
    }
}

/// Threads without a host name fall together here, and are told apart by their events.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ThreadName {
    host: Option<u32>,
    pid: Option<i64>,
    tid: Option<i64>,
}

pub(super) struct Suspects {
    threads: Interner<ThreadName>,
    /// Each thread's records in each origin: a trail.
    trails: Interner<(u32, Origin)>,
    trail_of: Vec<Vec<u32>>,
    suspected: Vec<bool>,
}

impl Suspects {
    pub fn of(writers: &Writers, notes: &[&Notes]) -> Self {
        let (mut threads, mut trails) = (Interner::default(), Interner::default());
        let mut trail_of = Vec::new();
        let mut spans: Map<u32, (i64, i64)> = Map::default();
        for split in &writers.of_split {
            let trails = split.iter().map(|writer| {
                let host = writers.host_name(writer.host).map(|_| writer.host);
                let thread = threads.intern(&ThreadName { host, pid: writer.pid, tid: writer.tid });
                let origin = Origin { preference: writers.preference[writer.input as usize], host: writer.host };
                let trail = trails.intern(&(thread, origin));
                if let Some((first, last)) = writer.starts {
                    let span = spans.entry(trail).or_insert((first, last));
                    *span = (span.0.min(first), span.1.max(last));
                }
                trail
            });
            trail_of.push(trails.collect::<Vec<u32>>());
        }
        let mut suspected = vec![false; threads.len()];

        // Across origins ids may have been renumbered, so any overlap in time is suspect.
        let mut spans: Vec<_> = spans.into_iter().map(|(trail, span)| (trails[trail as usize].0, span)).collect();
        spans.sort_unstable();
        for pair in spans.array_windows().filter(|[a, b]| a.0 == b.0 && b.1.0 <= a.1.1) {
            suspected[pair[0].0 as usize] = true;
        }

        // Within one, only an id that recurs at about the same time is.
        let mut pages = Vec::new();
        for ((notes, writers), trail_of) in notes.iter().zip(&writers.of_split).zip(&trail_of) {
            dft_memory::scattered();
            pages.extend(notes.id_pages.iter().filter(|page| page.number != IdPage::NO_ID).map(|page| {
                let unit = writers[page.thread as usize].unit;
                let (first_start, last_start) = (scale(page.first_start, unit), scale(page.last_start, unit));
                IdPage { thread: trail_of[page.thread as usize], first_start, last_start, ..*page }
            }));
        }
        pages.sort_by_key(|page| (page.thread, page.number, page.first_start));
        for same in pages.chunk_by(|a, b| (a.thread, a.number) == (b.thread, b.number)) {
            let (mut used, mut reach) = (0, i64::MIN);
            for page in same {
                used = if page.first_start > reach { 0 } else { used };
                suspected[trails[page.thread as usize].0 as usize] |= used & page.used != 0;
                (used, reach) = (used | page.used, reach.max(page.last_start));
            }
        }
        Self { threads, trails, trail_of, suspected }
    }

    pub fn is_empty(&self) -> bool {
        !self.suspected.contains(&true)
    }
}

/// What makes two events of one thread the same, ids aside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Content {
    start: i64,
    dur: i64,
    kind: u32,
    bytes: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    content: Content,
    id: i64,
    split: u32,
    row: u64,
}

struct Trail {
    origin: Origin,
    /// Sorted.
    rows: Vec<Row>,
}

#[derive(Default)]
pub(super) struct Repeats {
    /// For each split, the rows to drop.
    pub rows: Vec<Vec<Range<u64>>>,
    /// Unnamed hosts that turned out to be another, for one pid.
    pub same_host: Map<(u32, Option<i64>), u32>,
    /// Dropped rows by their input and the input that keeps them.
    counts: BTreeMap<(u32, u32), usize>,
}

impl Repeats {
    pub fn report(&self, problems: &mut Problems) {
        self.counts.iter().for_each(|(&(input, original), &count)| problems.add_repeats(input, original, count));
    }
}

pub(super) fn find(writers: &Writers, decoded: &[Decoded], kinds: &[Vec<u32>], sources: &[Source]) -> Result<Repeats> {
    let suspects = Suspects::of(writers, &decoded.iter().map(|decoded| &decoded.notes).collect::<Vec<_>>());
    let mut repeats = Repeats { rows: vec![Vec::new(); decoded.len()], ..Repeats::default() };
    if suspects.is_empty() {
        return Ok(repeats);
    }
    let rows_of = |split| suspected_rows(&suspects, writers, split, &decoded[split], &kinds[split]);
    let mut by_thread: BTreeMap<u32, BTreeMap<Origin, Vec<Vec<Row>>>> = BTreeMap::new();
    for (trail, rows) in (0..decoded.len()).into_par_iter().flat_map_iter(rows_of).collect::<Vec<_>>() {
        let (thread, origin) = suspects.trails[trail as usize];
        by_thread.entry(thread).or_default().entry(origin).or_default().push(rows);
    }
    let verdicts = by_thread.into_par_iter().map(|(thread, trails)| {
        let trails = trails.into_par_iter().map(|(origin, rows)| {
            let mut rows = rows.into_iter().reduce(|mut all, more| (all.extend(more), all).1).unwrap_or_default();
            rows.sort();
            Trail { origin, rows }
        });
        let thread = &suspects.threads[thread as usize];
        compare_trails(thread, trails.collect(), sources).map(|verdicts| (thread.pid, verdicts))
    });
    let mut dropped: Vec<Vec<bool>> = vec![Vec::new(); decoded.len()];
    for result in verdicts.collect::<Vec<_>>() {
        let (pid, verdicts) = result?;
        for Verdict { copy, original, rows } in verdicts {
            if copy.host != original.host {
                repeats.same_host.entry((copy.host, pid)).or_insert(original.host);
            }
            for (split, row) in rows {
                let flags = &mut dropped[split as usize];
                flags.resize(decoded[split as usize].notes.rows as usize, false);
                if !std::mem::replace(&mut flags[row as usize], true) {
                    *repeats.counts.entry((copy.input(), original.input())).or_default() += 1;
                }
            }
        }
    }
    for (flags, ranges) in dropped.iter().zip(&mut repeats.rows) {
        let mut start = 0;
        for run in flags.chunk_by(bool::eq) {
            ranges.extend(run[0].then_some(start..start + run.len() as u64));
            start += run.len() as u64;
        }
    }
    Ok(repeats)
}

/// The split's rows of suspected threads, by trail.
fn suspected_rows(
    suspects: &Suspects,
    writers: &Writers,
    split: usize,
    decoded: &Decoded,
    kinds: &[u32],
) -> impl Iterator<Item = (u32, Vec<Row>)> + use<> {
    let trails = suspects.trail_of[split].clone();
    let wanted: Vec<bool> =
        trails.iter().map(|&trail| suspects.suspected[suspects.trails[trail as usize].0 as usize]).collect();
    let units: Vec<i64> = writers.of_split[split].iter().map(|writer| writer.unit).collect();
    let mut rows = vec![Vec::new(); trails.len()];
    let (mut first, mut times) = (0, dft_model::EventChunk::default());
    for chunk in decoded.chunks.iter().filter(|_| wanted.contains(&true)) {
        times.thread.clone_from(&chunk.thread);
        times.start.clone_from(&chunk.start);
        times.dur.clone_from(&chunk.dur);
        to_nanoseconds(&mut times, first, &units, &decoded.notes.fractions);
        for (at, thread) in chunk.thread.iter().enumerate().filter(|&(_, thread)| wanted[thread as usize]) {
            let (kind, bytes) = (kinds[chunk.kind.at(at) as usize], chunk.bytes.at(at).unwrap_or(NULL));
            let content = Content { start: times.start.at(at), dur: times.dur.at(at), kind, bytes };
            rows[thread as usize].push(Row {
                content,
                id: chunk.id.get(at).unwrap_or(NULL),
                split: split as u32,
                row: first + at as u64,
            });
        }
        first += chunk.len() as u64;
    }
    trails.into_iter().zip(rows).filter(|(_, rows)| !rows.is_empty())
}

struct Verdict {
    copy: Origin,
    original: Origin,
    rows: Vec<(u32, u64)>,
}

fn compare_trails(thread: &ThreadName, mut trails: Vec<Trail>, sources: &[Source]) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for trail in &mut trails {
        // Without an id, equal records can be distinct calls within one clock tick.
        let mut rows = Vec::new();
        trail.rows.dedup_by(|later, first| {
            let same = later.id != NULL && (later.content, later.id) == (first.content, first.id);
            rows.extend(same.then_some((later.split, later.row)));
            same
        });
        verdicts.push(Verdict { copy: trail.origin, original: trail.origin, rows });
    }
    let span = |trail: &Trail| (trail.rows[0].content.start, trail.rows[trail.rows.len() - 1].content.start);
    trails.sort_by_key(span);
    for (index, first) in trails.iter().enumerate() {
        for second in trails[index + 1..].iter().take_while(|second| span(second).0 <= span(first).1) {
            let (original, copy) = if first.origin < second.origin { (first, second) } else { (second, first) };
            match relate(original, copy) {
                Relation::Separate => {}
                Relation::Copy(rows) => verdicts.push(Verdict { copy: copy.origin, original: original.origin, rows }),
                // Equal pids on unknown hosts, whose events partly coincide.
                Relation::Conflict(..) if thread.host.is_none() => {}
                // Without thread ids, forked children continue their parent's numbering side by side.
                Relation::Conflict(_, rows) if thread.tid.unwrap_or(0) == 0 => {
                    verdicts.push(Verdict { copy: copy.origin, original: original.origin, rows });
                }
                Relation::Conflict(id, _) => {
                    let [a, b] = [original, copy].map(|trail| sources[trail.origin.input() as usize].path.display());
                    return Err(Error::Input(format!(
                        "{a} and {b} both hold records of pid {}, and share some but disagree on event {id}; \
                         name only the one to be read",
                        thread.pid.unwrap_or_default()
                    )));
                }
            }
        }
    }
    Ok(verdicts)
}

/// Each case that shares events lists where the copy has them.
enum Relation {
    Separate,
    Copy(Vec<(u32, u64)>),
    /// Both have an event with this id that the other lacks.
    Conflict(i64, Vec<(u32, u64)>),
}

fn relate(original: &Trail, copy: &Trail) -> Relation {
    let (mut shared, mut proven) = (Vec::new(), false);
    let mut own_ids: [Vec<i64>; 2] = Default::default();
    let (mut a, mut b) = (&original.rows[..], &copy.rows[..]);
    // Events before the other trail begins, or after it ends, are not compared.
    let common_start = a[0].content.start.max(b[0].content.start);
    [a, b] = [a, b].map(|rows| &rows[rows.partition_point(|row| row.content.start < common_start)..]);
    while let ([first, a_rest @ ..], [second, b_rest @ ..]) = (a, b) {
        if first.content == second.content {
            // Two instant calls in one tick can land in different pieces of a trace; their ids then differ.
            proven |= first.id == second.id || first.content.dur > 0;
            shared.push((second.split, second.row));
            (a, b) = (a_rest, b_rest);
        } else if first.content < second.content {
            own_ids[0].push(first.id);
            a = a_rest;
        } else {
            own_ids[1].push(second.id);
            b = b_rest;
        }
    }
    if !proven {
        return Relation::Separate;
    }
    own_ids[0].extend(a.iter().map(|row| row.id));
    own_ids[1].extend(b.iter().map(|row| row.id));
    own_ids.sort_by_key(Vec::len);
    own_ids[0].sort_unstable();
    match own_ids[1].iter().find(|&id| *id != NULL && own_ids[0].binary_search(id).is_ok()) {
        Some(&id) => Relation::Conflict(id, shared),
        None => Relation::Copy(shared),
    }
}
