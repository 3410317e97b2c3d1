//! The fast path: a trace has few line shapes, so most lines are checked against a template instead of parsed.
//!
//! A shape is learned from a line that the general parser accepted, and matches only lines that it would accept
//! with the same meaning. Which shapes are known affects speed alone.

mod learn;
mod template;

use std::hash::BuildHasher;

use dft_model::Map;
use learn::Outline;
use template::text_len;
pub(crate) use template::{Matched, Starts, Template};

use crate::decode::Meaning;
use crate::json::Record;

const MAX_SHAPES: usize = 1 << 15;
const MAX_SHAPES_PER_NAME: usize = 24;
const ERRATIC: u8 = 16;
/// Holds the shapes whose name [`name_key`] does not find.
const UNNAMED: u64 = 0;

pub(crate) struct Shape {
    pub template: Template,
    pub meaning: Meaning,
    outline: Outline,
    /// The shapes that came next most recently, which are tried first.
    followers: [u32; 2],
    /// How often those were wrong of late. In a time-ordered trace they mostly are, and only cost time.
    surprises: u8,
}

#[derive(Default)]
pub(crate) struct Shapes {
    shapes: Vec<Shape>,
    by_skeleton: Map<Vec<u8>, u32>,
    by_name: Map<u64, Vec<u32>>,
    last: usize,
}

impl Shapes {
    /// Makes room, if what was learned from earlier inputs has used it up.
    pub fn forget_if_full(&mut self) {
        if self.shapes.len() >= MAX_SHAPES || self.by_name.values().any(|shapes| shapes.len() >= MAX_SHAPES_PER_NAME) {
            *self = Self::default();
        }
    }

    /// The number and shape of the record that starts `text`, and its length.
    #[inline(always)]
    pub fn find(&mut self, text: &[u8], starts: &mut Starts) -> Option<(usize, &Shape, usize)> {
        let last = self.shapes.get(self.last)?;
        let expected = last.followers[0] as usize;
        let as_expected = (last.surprises < ERRATIC).then(|| self.shapes[expected].template.matches(text, starts));
        let (index, len) = match as_expected.flatten() {
            Some(len) => (expected, len),
            None => self.search(text, starts)?,
        };
        self.last = index;
        Some((index, &self.shapes[index], len))
    }

    #[inline(never)]
    fn search(&mut self, text: &[u8], starts: &mut Starts) -> Option<(usize, usize)> {
        let Shape { followers, surprises, .. } = self.shapes[self.last];
        let mut attempt = |index: u32| Some((index, self.shapes[index as usize].template.matches(text, starts)?));
        let second = if surprises < ERRATIC { attempt(followers[1]) } else { None };
        let mut among = |key| self.by_name.get(&key)?.iter().find_map(|&index| attempt(index));
        let (index, len) = second.or_else(|| among(name_key(text))).or_else(|| among(UNNAMED))?;
        let last = &mut self.shapes[self.last];
        last.surprises =
            if followers.contains(&index) { surprises.saturating_sub(1) } else { (surprises + 4).min(4 * ERRATIC) };
        last.followers = [index, followers[usize::from(index == followers[0])]];
        Some((index as usize, len))
    }

    /// Remembers the shape of a record, which `line` spells exactly.
    pub fn learn(&mut self, line: &[u8], record: &Record, meaning: &Meaning) {
        let Some(outline) = Outline::of(line, record) else { return };
        if let Some(&index) = self.by_skeleton.get(&outline.skeleton) {
            let shape = &mut self.shapes[index as usize];
            if shape.outline.widen(&outline) {
                shape.template = Template::compile(&shape.outline);
            }
            return;
        }
        // The search reads whole words, so it is given room past the line.
        let key = Some(name_key(&[line, &[0; 8]].concat()))
            .filter(|&key| key == digest(record.name.as_bytes()))
            .unwrap_or(UNNAMED);
        let namesakes = self.by_name.entry(key).or_default();
        if namesakes.len() >= MAX_SHAPES_PER_NAME || self.shapes.len() >= MAX_SHAPES {
            return;
        }
        let index = self.shapes.len() as u32;
        namesakes.push(index);
        self.by_skeleton.insert(outline.skeleton.clone(), index);
        let template = Template::compile(&outline);
        self.shapes.push(Shape { template, meaning: meaning.clone(), outline, followers: [index; 2], surprises: 0 });
    }
}

fn digest(name: &[u8]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(name)
}

/// A digest of the first `name` value near the start of `text`.
#[inline]
fn name_key(text: &[u8]) -> u64 {
    let name = || {
        let after_key = text.array_windows().take(512).position(|window| window == b"\"name\"")? + 6;
        let start = after_key + text[after_key..].iter().take(8).position(|&byte| byte == b'"')? + 1;
        text.get(start..start + text_len(text, start)?)
    };
    name().map_or(UNNAMED, digest)
}
