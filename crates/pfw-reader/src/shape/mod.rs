//! The fast path: a trace has few line shapes, so most lines are checked against a template instead of parsed.
//!
//! A shape is learned from a line that the general parser accepted, and matches only lines that it would accept
//! with the same meaning. Which shapes are known affects speed alone.

mod learn;
mod template;
mod values;

use std::hash::BuildHasher;

use dft_model::Map;
use learn::{Looseness, Outline};
use template::{Matched, Starts, Template};
use values::text_len;

use crate::decode::Meaning;
use crate::json::Record;

const MAX_SHAPES: usize = 1 << 15;
/// Past this many, regions that differ only in name share a shape. Thousands would not stay in the cache.
const FEW_SHAPES: usize = 128;
const MAX_SHAPES_PER_LABEL: usize = 24;
/// Past this many, the types of a record's values evidently vary.
const FEW_SHAPES_PER_LABEL: usize = 8;
const ERRATIC: u8 = 16;
/// After this many lines from which nothing was learned, only one in so many is tried.
const PATIENCE: u32 = 61;
/// Holds the shapes whose name or category [`member`] does not find.
const UNLABELLED: u64 = 0;
const NAME: &[u8; 6] = b"\"name\"";
const CAT: &[u8; 5] = b"\"cat\"";

/// A record of a known shape.
pub(crate) struct Found<'a> {
    /// The shape's number.
    pub shape: usize,
    pub meaning: &'a Meaning,
    pub fields: Matched<'a>,
    pub len: usize,
}

struct Shape {
    template: Template,
    meaning: Meaning,
    outline: Outline,
    /// The shapes that came next most recently, which are tried first.
    followers: [u32; 2],
    /// How often those were wrong of late. In a time-ordered trace they mostly are, and only cost time.
    surprises: u8,
    second_came_last: bool,
}

impl Shape {
    #[inline(always)]
    fn was_followed_by(&mut self, index: u32) {
        let [first, second] = self.followers;
        // One exception, such as the close after many reads, does not change what is expected.
        if index != first && (index != second || self.second_came_last) {
            self.followers = if index == second { [second, first] } else { [first, index] };
        }
        self.second_came_last = index == self.followers[1];
        self.surprises = if index == first || index == second {
            self.surprises.saturating_sub(1)
        } else {
            (self.surprises + 4).min(4 * ERRATIC)
        };
    }
}

#[derive(Default)]
pub(crate) struct Shapes {
    shapes: Vec<Shape>,
    by_skeleton: Map<Vec<u8>, u32>,
    /// By their name or, if they take any name, by their category.
    by_label: Map<u64, Vec<u32>>,
    last: usize,
    is_full: bool,
    futile_lessons: u32,
}

impl Shapes {
    /// Makes room, if what was learned from earlier inputs has used it up.
    pub fn forget_if_full(&mut self) {
        if self.is_full {
            *self = Self::default();
        }
    }

    /// The record that starts `text`.
    #[inline(always)]
    pub fn find<'a>(&'a mut self, text: &'a [u8], starts: &'a mut Starts) -> Option<Found<'a>> {
        let last = self.shapes.get(self.last)?;
        let (mut candidates, mut round): (&[u32], _) =
            (if last.surprises < ERRATIC { &last.followers } else { &[] }, 0);
        let (index, len) = 'found: loop {
            for &index in candidates {
                if let Some(len) = self.shapes[index as usize].template.matches(text, starts) {
                    break 'found (index, len);
                }
            }
            (candidates, round) = (self.labelled_like(text, round)?, round + 1);
        };
        self.shapes[self.last].was_followed_by(index);
        self.last = index as usize;
        let Shape { template, meaning, .. } = &self.shapes[self.last];
        // SAFETY: this is the template that was tried last, and it matched.
        let fields = unsafe { Matched::new(template, text, starts) };
        Some(Found { shape: self.last, meaning, fields, len })
    }

    /// The shapes to try in each round of a search.
    #[inline(never)]
    fn labelled_like(&self, text: &[u8], round: u8) -> Option<&[u32]> {
        let label = match round {
            0 => member(text, NAME).map(digest),
            1 => member(text, CAT).map(digest),
            2 => Some(UNLABELLED),
            _ => return None,
        };
        Some(label.and_then(|label| self.by_label.get(&label)).map_or(&[], Vec::as_slice))
    }

    /// Remembers the shape of `line`. Its record was parsed from `json`: the same text, or a repaired copy.
    pub fn learn(&mut self, line: &[u8], json: &[u8], record: &Record, meaning: Meaning) {
        self.futile_lessons = self.futile_lessons.wrapping_add(1);
        if self.futile_lessons > PATIENCE && !self.futile_lessons.is_multiple_of(PATIENCE) {
            return;
        }
        let general = meaning.for_any_name().filter(|_| self.shapes.len() >= FEW_SHAPES);
        if general.is_some_and(|general| self.add(line, json, record, general)) || self.add(line, json, record, meaning)
        {
            self.futile_lessons = 0;
        }
    }

    /// Returns whether that made a new shape or widened a known one.
    fn add(&mut self, line: &[u8], json: &[u8], record: &Record, meaning: Meaning) -> bool {
        // The search reads whole words, so it is given room past the line.
        let (padded, any_name) = ([line, &[0; 8]].concat(), matches!(meaning, Meaning::Region { .. }));
        let (found, own) =
            if any_name { (member(&padded, CAT), &record.cat) } else { (member(&padded, NAME), &record.name) };
        let label = found.filter(|found| own.as_bytes().starts_with(found)).map_or(UNLABELLED, digest);
        let namesakes = self.by_label.get(&label).map_or(0, Vec::len);
        let outline = |any_values| Outline::of(line, json, record, Looseness { any_name, any_values });
        let loose = (namesakes >= FEW_SHAPES_PER_LABEL).then(|| outline(true)).flatten();
        let Some(outline) = loose.or_else(|| outline(false)) else { return false };
        if let Some(&index) = self.by_skeleton.get(&outline.skeleton) {
            let shape = &mut self.shapes[index as usize];
            let is_wider = shape.outline.widen(&outline);
            if is_wider {
                shape.template = Template::compile(&shape.outline);
            }
            return is_wider;
        }
        if namesakes >= MAX_SHAPES_PER_LABEL || self.shapes.len() >= MAX_SHAPES {
            self.is_full = true;
            return false;
        }
        let index = self.shapes.len() as u32;
        self.by_label.entry(label).or_default().push(index);
        self.by_skeleton.insert(outline.skeleton.clone(), index);
        let template = Template::compile(&outline);
        let (followers, surprises, second_came_last) = ([index; 2], 0, false);
        self.shapes.push(Shape { template, meaning, outline, followers, surprises, second_came_last });
        true
    }
}

fn digest(label: &[u8]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(label)
}

/// The string after the first `key` near the start of `text`, up to any escape.
#[inline]
fn member<'a, const LEN: usize>(text: &'a [u8], key: &[u8; LEN]) -> Option<&'a [u8]> {
    let after_key = text.array_windows().take(512).position(|window| window == key)? + LEN;
    let start = after_key + text[after_key..].iter().take(8).position(|&byte| byte == b'"')? + 1;
    text.get(start..start + text_len(text, start)?)
}
