//! Finds loops in one thread's sequence of calls.
//!
//! An *anchor* is something that may happen once in each repeat: a kind of call, one kind right after another, the
//! opening of one file, or a long pause. Its occurrences cut the sequence into segments. It marks a loop if the
//! segments have much the same calls, and its surroundings come in the same order. The calls before the first
//! occurrence and after the last may make up one more repeat, and show where a repeat begins.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dft_model::Map;

use crate::intervals::Interval;

/// Anchors that occur equally often mostly belong to one loop, so a few of each frequency are enough.
const ANCHORS_PER_COUNT: usize = 4;
const MOST_ANCHORS: usize = 160;
const FIRST_FILES: usize = 4;
const SAMPLED_SEGMENTS: usize = 48;
/// How many changes of kind beside an anchor must recur.
const CONTEXT: usize = 6;
/// The least share that counts as "most": of two segments' calls, of all segments, of a last repeat.
const MOST: f64 = 0.6;
/// A pause is this many times the mean gap between calls.
const PAUSE_GAPS: i64 = 20;
/// A repeat that takes this many times the median holds something else too, such as the program's start.
const LONGEST_REPEAT: i64 = 10;
/// An order of calls that says less than this can be chance, unless this many repeats have one length.
const TELLING_BITS: f64 = 24.0;
const EXACT_REPEATS: usize = 6;
/// Such a loop must then have repeats that are this much alike, and about this many calls or else all that there are.
const NEARLY_ALL: f64 = 0.8;
const MANY_CALLS: usize = 50;

#[derive(Clone, Copy)]
pub struct Call {
    pub start: i64,
    pub end: i64,
    pub kind: u32,
    pub opened: Option<u32>,
}

pub struct Loop {
    /// The kind of call at the anchor, unless that is a pause.
    pub anchor: Option<u32>,
    pub windows: Vec<Interval>,
    /// The time that its repeats account for.
    length: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Anchor {
    Kind(u32),
    /// The first of several calls of one kind.
    Run(u32),
    Change(u32, u32),
    File(u32),
    Pause,
}

/// How many calls there are of each kind.
type Tally = Map<u32, usize>;

pub fn search(calls: &[Call], life: Option<Interval>) -> Vec<Loop> {
    let kinds = tally(calls).len();
    let found = anchors(calls).into_iter().filter_map(|(anchor, places)| {
        let body = regular_segment(calls, &places, kinds)?;
        let kind = (anchor != Anchor::Pause).then(|| calls[places[0]].kind);
        let found = Loop::new(kind, windows(calls, &places, body, life)?);
        (tally(body).len() > 1 || found.is_steady()).then_some(found)
    });
    found.collect()
}

/// The loop in which each of these calls begins a repeat, regular or not.
pub fn marked(calls: &[Call], is_marker: &[bool]) -> Option<Loop> {
    let places: Vec<usize> = (0..calls.len()).filter(|&at| is_marker[calls[at].kind as usize]).collect();
    let (&[.., before, last], mut windows) = (&places[..], Vec::new()) else { return None };
    windows.extend(places.windows(2).map(|pair| (calls[pair[0]].start, calls[pair[1]].start)));
    let len = fitting(calls[last..].iter(), &mut allowance(&calls[before..last]));
    windows.push((calls[last].start, latest_end(&calls[last..last + len])));
    Some(Loop::new(Some(calls[last].kind), windows))
}

/// Of the loops with at least `fewest` repeats that span most of the time which any does, one with the fewest.
pub fn outermost<T>(found: &[(T, Loop)], fewest: usize) -> Option<&(T, Loop)> {
    let longest = found.iter().map(|(_, found)| found.length).max()? as f64;
    // Two or three similar stretches can be chance, so they must account for nearly everything.
    // A finer loop leaves out what the outer one does between its runs.
    let least = if fewest > 0 { 0.25 } else { 0.7 };
    let spans_most = |it: &Loop| it.length as f64 >= longest * if it.windows.len() <= 3 { 0.9 } else { least };
    let wide = || found.iter().filter(|(_, found)| found.windows.len() >= fewest && spans_most(found));
    let count = wide().map(|(_, found)| found.windows.len()).min()?;
    // An anchor that falls between repeats sees one too few of the same loop.
    let same_level = wide().filter(|(_, found)| found.windows.len() as f64 * MOST <= count as f64);
    same_level.min_by_key(|(_, found)| Reverse((found.length, found.windows.len())))
}

pub fn median(values: impl Iterator<Item = i64>) -> i64 {
    crate::findings::median(values).unwrap_or(0)
}

impl Loop {
    fn new(anchor: Option<u32>, windows: Vec<Interval>) -> Self {
        let lengths = || windows.iter().map(|(start, end)| end - start);
        let longest = median(lengths()).saturating_mul(LONGEST_REPEAT);
        Self { anchor, length: lengths().map(|length| length.min(longest)).sum(), windows }
    }

    /// One call made again and again is a loop only if it keeps time.
    fn is_steady(&self) -> bool {
        let lengths = || self.windows.iter().map(|(start, end)| end - start);
        let typical = median(lengths());
        self.windows.len() > 2 && median(lengths().map(|length| (length - typical).abs())) <= typical / 4
    }
}

/// The anchors worth trying, each with the places where it occurs.
fn anchors(calls: &[Call]) -> Vec<(Anchor, Vec<usize>)> {
    let mut files: Vec<u32> = Vec::new();
    let gaps = || calls.windows(2).map(|pair| pair[1].start.saturating_sub(pair[0].end).max(0));
    let mean_gap = gaps().fold(0, i64::saturating_add) / calls.len().max(1) as i64;
    let mut places: Map<Anchor, Vec<usize>> = Map::default();
    for (at, (call, gap)) in calls.iter().zip([0].into_iter().chain(gaps())).enumerate() {
        files.extend(call.opened.filter(|file| files.len() < FIRST_FILES && !files.contains(file)));
        let change = calls[..at]
            .last()
            .filter(|before| before.kind != call.kind)
            .map(|before| Anchor::Change(before.kind, call.kind));
        let begins_run = (at == 0 || change.is_some()) && calls.get(at + 1).is_some_and(|next| next.kind == call.kind);
        let run = begins_run.then_some(Anchor::Run(call.kind));
        let file = call.opened.filter(|file| files.contains(file)).map(Anchor::File);
        let pause = (at == 0 || gap > mean_gap.saturating_mul(PAUSE_GAPS)).then_some(Anchor::Pause);
        for anchor in [Some(Anchor::Kind(call.kind)), run, change, file, pause].into_iter().flatten() {
            places.entry(anchor).or_default().push(at);
        }
    }
    let mut by_count: BTreeMap<usize, Vec<(Anchor, Vec<usize>)>> = BTreeMap::new();
    for (anchor, places) in places.into_iter().filter(|(_, places)| places.len() > 1) {
        by_count.entry(places.len()).or_default().push((anchor, places));
    }
    let widest_few = |mut same: Vec<(Anchor, Vec<usize>)>| {
        // Among anchors that span about as much, plain kinds come first, as a user can name them.
        let tenths = |places: &[usize]| 10 * (places[places.len() - 1] - places[0]) / calls.len();
        same.sort_by_key(|(anchor, places)| (Reverse(tenths(places)), *anchor));
        same.truncate(ANCHORS_PER_COUNT);
        same
    };
    let mut anchors: Vec<_> = by_count.into_values().flat_map(widest_few).collect();
    // The rarest and the commonest stay.
    if anchors.len() > MOST_ANCHORS {
        anchors.drain(MOST_ANCHORS / 2..anchors.len() - MOST_ANCHORS / 2);
    }
    anchors
}

fn tally(calls: &[Call]) -> Tally {
    let mut tally = Tally::default();
    calls.chunk_by(|a, b| a.kind == b.kind).for_each(|run| *tally.entry(run[0].kind).or_default() += run.len());
    tally
}

/// A segment of median length, if most of the others are like it. The thread makes so many `kinds` of call.
fn regular_segment<'a>(calls: &'a [Call], places: &[usize], kinds: usize) -> Option<&'a [Call]> {
    // A stride that is not a whole number does not fall into step with an outer loop.
    let (count, taken) = (places.len() - 1, (places.len() - 1).min(SAMPLED_SEGMENTS));
    let mut sampled: Vec<_> =
        (0..taken).map(|nth| (2 * nth + 1) * count / (2 * taken)).map(|nth| places[nth]..places[nth + 1]).collect();
    sampled.sort_by_key(|segment| segment.len());
    let typical = sampled[taken / 2].clone();

    let changes = calls[typical.clone()].chunk_by(|a, b| a.kind == b.kind).take(CONTEXT).count();
    let context =
        |at: usize| [kinds_in_turn(calls[at..].iter(), changes), kinds_in_turn(calls[..at].iter().rev(), changes)];
    let expected = context(typical.start);
    let others =
        || sampled.iter().map(|segment| if segment.start < typical.start { segment.start } else { segment.end });
    // At the loop's two ends only a part of the context lies on each side.
    let agreeing =
        |(found, expected): (&Vec<u32>, &Vec<u32>)| found.iter().zip(expected).take_while(|(a, b)| a == b).count();
    let recurs = |&at: &usize| context(at).iter().zip(&expected).map(agreeing).sum::<usize>() >= changes;
    let recurring = others().filter(recurs).count();
    if (recurring as f64) < MOST * taken as f64 {
        return None;
    }
    // The anchor fixes up to two kinds, and each further one could have been any but the one before it.
    let bits = (recurring * changes.saturating_sub(2)) as f64 * ((kinds.max(2) - 1) as f64).log2();
    let is_exact = places.len() >= EXACT_REPEATS && sampled[0].len() == sampled[taken - 1].len();
    let is_telling = is_exact || bits >= TELLING_BITS;
    if !is_telling && ((places.len() * typical.len()) as f64) < NEARLY_ALL * calls.len().min(MANY_CALLS) as f64 {
        return None;
    }
    let (least_overlap, least_alike) = if is_telling { (MOST, 0.7) } else { (NEARLY_ALL, NEARLY_ALL) };

    let usual = tally(&calls[typical.clone()]);
    let is_alike = |segment: &&std::ops::Range<usize>| {
        let is_close = |shared: usize| shared as f64 >= least_overlap * (segment.len() + typical.len() - shared) as f64;
        let shared = || {
            tally(&calls[(*segment).clone()])
                .iter()
                .map(|(kind, &count)| count.min(*usual.get(kind).unwrap_or(&0)))
                .sum()
        };
        is_close(segment.len().min(typical.len())) && is_close(shared())
    };
    let alike: Vec<usize> = sampled.iter().filter(is_alike).map(|segment| segment.len()).collect();
    let all_calls: usize = sampled.iter().map(|segment| segment.len()).sum();
    let is_regular = alike.len() as f64 >= least_alike * taken as f64
        && alike.iter().sum::<usize>() as f64 >= MOST * all_calls as f64;
    is_regular.then(|| &calls[typical])
}

/// The first `count` kinds, where a run of one kind counts once.
fn kinds_in_turn<'a>(calls: impl Iterator<Item = &'a Call>, count: usize) -> Vec<u32> {
    let mut last = None;
    calls.map(|call| call.kind).filter(|&kind| last.replace(kind) != Some(kind)).take(count).collect()
}

/// How many calls of each kind one more repeat like `body` may have.
fn allowance(body: &[Call]) -> Tally {
    tally(body).into_iter().map(|(kind, count)| (kind, count + count / 4)).collect()
}

/// How many of `calls` fit the allowance, which they use up. A few of other kinds may lie among them.
fn fitting<'a>(calls: impl Iterator<Item = &'a Call>, allowance: &mut Tally) -> usize {
    const STRAYS: usize = 3;
    let mut len = 0;
    for (at, call) in calls.enumerate() {
        match allowance.get_mut(&call.kind) {
            Some(left @ 1..) => (*left, len) = (*left - 1, at + 1),
            None if at - len < STRAYS => {}
            _ => break,
        }
    }
    len
}

fn latest_end(calls: &[Call]) -> i64 {
    calls.iter().map(|call| call.end).max().unwrap_or(i64::MIN)
}

/// The time of each repeat, if there are two or more.
fn windows(calls: &[Call], places: &[usize], body: &[Call], life: Option<Interval>) -> Option<Vec<Interval>> {
    let (first, last, mut left) = (places[0], places[places.len() - 1], allowance(body));
    let after = fitting(calls[last..].iter(), &mut left);
    let before = fitting(calls[..first].iter().rev(), &mut left);
    // With one segment, the ends are all that shows it to recur.
    let needed = if places.len() == 2 { 0.9 } else { MOST };
    let mut cuts = places.to_vec();
    if (before + after) as f64 >= needed * body.len() as f64 {
        // The nearer end of a repeat is the better measure, since repeats differ in length.
        let cut = |pair: &[usize]| {
            if before <= after { pair[1].saturating_sub(before) } else { pair[0] + after }.clamp(pair[0] + 1, pair[1])
        };
        cuts = [first - before].into_iter().chain(places.windows(2).map(cut)).chain([last + after]).collect();
    }
    let busy: Vec<Interval> =
        cuts.windows(2).map(|cut| (calls[cut[0]].start, latest_end(&calls[cut[0]..cut[1]]))).collect();
    (busy.len() > 1).then(|| with_idle_time(&busy, life))
}

/// Gives the time between repeats to the one before, or to the one after if the loop seems to begin by waiting.
fn with_idle_time(busy: &[Interval], life: Option<Interval>) -> Vec<Interval> {
    let (start, end) = (busy[0].0, busy[busy.len() - 1].1);
    let (born, died) = life.map_or((start, end), |(born, died)| (born.min(start), died.max(end)));
    let idle = median(busy.windows(2).map(|pair| (pair[1].0 - pair[0].1).max(0)));
    let period = median(busy.windows(2).map(|pair| pair[1].0 - pair[0].0));
    let edges: Vec<i64> = if idle > period / 10 && (start - born).min(idle) > (died - end).min(idle) {
        let ends = busy.windows(2).map(|pair| pair[0].1.min(pair[1].0));
        [born.max(start - idle)].into_iter().chain(ends).chain([end]).collect()
    } else {
        busy.iter().map(|busy| busy.0).chain([died.min(end.saturating_add(idle))]).collect()
    };
    edges.windows(2).map(|pair| (pair[0], pair[1])).collect()
}
