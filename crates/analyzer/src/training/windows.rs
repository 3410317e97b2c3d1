//! Numbered stretches of one process's time: what epochs and steps have in common.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::marks::Mark;
use crate::intervals::Interval;

/// A process's windows are sorted and disjoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub start: i64,
    pub end: i64,
    pub number: i64,
    /// Its epoch's index in [`EpochWindows::numbers`](super::EpochWindows::numbers).
    pub slot: u32,
}

/// A window before it has its final number.
#[derive(Clone, Copy)]
pub(super) struct Draft {
    pub start: i64,
    pub end: i64,
    pub tag: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// The index of the window in which an event starts.
    In(usize),
    Outside,
    /// A region that holds several windows belongs to none.
    Around,
}

/// `hint` is where the previous event fell, which is usually right again.
#[inline(always)]
pub(super) fn locate(windows: &[Window], (start, end): Interval, is_region: bool, hint: &mut usize) -> Place {
    if windows.get(*hint).is_none_or(|window| !(window.start..window.end).contains(&start)) {
        *hint = windows.partition_point(|window| window.end <= start);
    }
    let Some(window) = windows.get(*hint) else { return Place::Outside };
    if is_region && end >= window.end {
        let second_enclosed = *hint + if window.start >= start { 1 } else { 2 };
        if windows.get(second_enclosed).is_some_and(|second| second.end <= end) {
            return Place::Around;
        }
    }
    if window.start <= start { Place::In(*hint) } else { Place::Outside }
}

pub(super) fn clip(windows: &mut Vec<Window>, bounds: Option<Interval>) {
    windows.retain_mut(|window| {
        let Some((from, to)) = bounds else { return false };
        (window.start, window.end) = (window.start.max(from), window.end.min(to));
        window.start < window.end
    });
}

/// Adds the candidates that mark time which no window has yet, so that one epoch marked in two ways counts once.
pub(super) fn add_uncovered(windows: &mut Vec<Draft>, mut candidates: Vec<Draft>) {
    candidates.sort_by_key(|draft| (draft.start, std::cmp::Reverse(draft.end)));
    candidates.dedup_by_key(|draft| (draft.start, draft.end));
    let encloses_several = |index: usize| {
        let outer = candidates[index];
        let mut inner = candidates[index + 1..]
            .iter()
            .take_while(|inner| inner.start < outer.end)
            .filter(|inner| inner.end <= outer.end);
        inner.next().is_some_and(|first| inner.any(|other| other.start >= first.end))
    };
    let mut added: Vec<Draft> = Vec::new();
    for (_, &draft) in candidates.iter().enumerate().filter(|&(index, _)| !encloses_several(index)) {
        let overlap = |other: &Draft| (draft.end.min(other.end) - draft.start.max(other.start)).max(0);
        let same = |other: &Draft| 2 * overlap(other) > (draft.end - draft.start).min(other.end - other.start);
        let nearby = windows[windows.partition_point(|other| other.end <= draft.start)..].iter();
        if draft.start < draft.end && !nearby.take_while(|other| other.start < draft.end).chain(added.last()).any(same)
        {
            added.push(draft);
        }
    }
    windows.append(&mut added);
    windows.sort_by_key(|draft| draft.start);
    for index in 1..windows.len() {
        windows[index - 1].end = windows[index - 1].end.min(windows[index].start);
    }
}

/// One window for each value of a tag, from the first start to the last end of the events that have it.
///
/// Tags are sticky: a region that encloses earlier windows carries the last value set, and is left out.
pub(super) fn from_tags<'a>(marks: impl Iterator<Item = (&'a Mark, i64)>) -> Vec<Draft> {
    let mut by_tag: BTreeMap<i64, Vec<&Mark>> = BTreeMap::new();
    marks.for_each(|(mark, tag)| by_tag.entry(tag).or_default().push(mark));
    let first_done = |marks: &Vec<&'a Mark>| marks.iter().copied().min_by_key(|mark| mark.end);
    let mut drafts = Vec::new();
    let mut previous: Option<&Mark> = None;
    for (&tag, marks) in &by_tag {
        let own =
            marks.iter().filter(|mark| previous.is_none_or(|first| mark.start > first.start || mark.end < first.end));
        let hull = own.map(|mark| (mark.start, mark.end)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        drafts.extend(hull.map(|(start, end)| Draft { start, end, tag: Some(tag) }));
        previous = first_done(marks);
    }
    let mut windows = Vec::new();
    add_uncovered(&mut windows, drafts);
    windows
}

/// Numbers windows by their tags if those count upwards, and from 1 otherwise.
pub(super) fn numbered(drafts: &[Draft]) -> Vec<Window> {
    let first_tagged = drafts.iter().enumerate().find_map(|(index, draft)| Some(draft.tag? - index as i64));
    let mut next = first_tagged.filter(|&first| first >= 0).unwrap_or(1);
    let mut numbers: Vec<i64> = Vec::new();
    for draft in drafts {
        numbers.push(draft.tag.unwrap_or(next));
        next = numbers[numbers.len() - 1].saturating_add(1);
    }
    // Each number may stand for several windows, such as a training and a validation pass, but then for equally many.
    let repeats: Vec<usize> = numbers.chunk_by(i64::eq).map(<[i64]>::len).collect();
    let regular = repeats.iter().all(|&count| count == repeats[0]) && (repeats.len() > 1 || numbers.len() == 1);
    if !(numbers.is_sorted() && regular) {
        numbers = (1..=drafts.len() as i64).collect();
    }
    drafts
        .iter()
        .zip(numbers)
        .map(|(draft, number)| Window { start: draft.start, end: draft.end, number, slot: 0 })
        .collect()
}
