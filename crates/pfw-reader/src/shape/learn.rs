//! Splits a parsed line into its literal text and the holes where values go.

use std::ops::Range;

use crate::fields::{Fields, Key, Role};
use crate::json::{Phase, Record, quoted};

/// Templates keep their positions in a fixed array.
pub(super) const MAX_HOLES: usize = 127;
pub(super) const MAX_SKELETON_BYTES: usize = 8000;
pub(super) const MAX_FIXED_WIDTH: usize = 64;
/// The bytes that a fixed-width string may hold, the backslash aside.
pub(super) const FIXED_TEXT: std::ops::RangeInclusive<u8> = b'#'..=b'~';

/// What a hole accepts. The values stand for the holes in a skeleton, where no control character occurs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// Digits without a leading zero.
    Integer = 1,
    /// A string's content without escapes.
    Text = 2,
    Number = 3,
    /// An array or an object.
    Compound = 4,
    /// Any JSON.
    Value = 5,
}

impl Class {
    /// Whether it takes JSON that has to be parsed in earnest.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Compound | Self::Value)
    }
}

pub(super) struct Hole {
    /// Where its class stands in the skeleton.
    pub at: usize,
    pub class: Class,
    /// The width that it has had in every line so far. Fixed widths are much cheaper to check.
    pub width: Option<usize>,
}

/// A looser outline fits more lines, and is slower to check.
#[derive(Clone, Copy)]
pub(super) struct Looseness {
    pub any_name: bool,
    /// In the members that have no role.
    pub any_values: bool,
}

pub(super) struct Outline {
    pub skeleton: Vec<u8>,
    pub holes: Vec<Hole>,
    /// Where each role's content lies in the skeleton.
    pub roles: Vec<(Role, Range<usize>)>,
    /// For the `args` column: the text before each value, and where the value lies in the skeleton.
    pub args: Vec<(String, Range<usize>)>,
}

impl Outline {
    /// `record` was parsed from `json`, which is `line` but for stray commas.
    /// None if a template could not tell which lines mean the same as this one.
    pub fn of(line: &[u8], json: &[u8], record: &Record, loose: Looseness) -> Option<Self> {
        let same_or_blanked = |(&written, &parsed): (&u8, &u8)| written == parsed || (written, parsed) == (b',', b' ');
        let has_control = line.iter().any(|&byte| byte < b' ' && byte != b'\t');
        if has_control || line.len() != json.len() || !line.iter().zip(json).all(same_or_blanked) {
            return None;
        }
        let span = |part: &str| {
            let start = part.as_ptr().addr() - json.as_ptr().addr();
            start..start + part.len()
        };
        let top = record.top.0.iter().filter_map(|(key, value)| match &**key {
            "name" if loose.any_name => Some((Some(Role::Region), *value)),
            "name" | "cat" | "ph" | "args" => None,
            key => Some((Role::of_top_level(key), *value)),
        });
        let is_used = |role: &Role| record.phase == Phase::Metadata || !matches!(role, Role::Name | Role::Value);
        let args = record.args.0.iter().map(|(key, value)| (Role::of_argument(key).filter(is_used), *value));
        let (mut holes, mut roles) = (Vec::new(), Vec::<(Role, Range<usize>)>::new());
        for (role, value) in top.chain(args) {
            let has_escapes = value.starts_with('"') && value.contains('\\');
            let hole = match role {
                Some(_) if has_escapes => return None,
                None if has_escapes || loose.any_values => Some((value, Class::Value)),
                _ => tight_hole(value, role.is_some_and(Role::is_integer)),
            };
            holes.extend(hole.map(|(part, class)| (span(part), class)));
            let role = role.filter(|&role| role == Role::Region || record.has(role));
            roles.extend(role.map(|role| (role, span(unquoted(value)))));
        }
        let range_of = |wanted| roles.iter().find(|(role, _)| *role == wanted).map(|(_, range)| range.clone());
        let both = range_of(Role::Pid).zip(range_of(Role::Tid));
        let both = both.map(|(pid, tid)| pid.start.min(tid.start)..pid.end.max(tid.end));
        roles.extend(both.filter(|both| both.len() <= Key::BYTES).map(|both| (Role::PidAndTid, both)));
        // The repair that a stray comma calls for has its own idea of where an escaped string ends.
        if holes.len() > MAX_HOLES || (line != json && holes.iter().any(|(_, class)| class.is_open())) {
            return None;
        }
        holes.sort_by_key(|(range, _)| range.start);

        let mut outline = Self::around(line, &holes);
        // An empty string's hole starts and ends at one offset: it lies after a start there, and before an end.
        let in_skeleton = |range: Range<usize>| {
            let shift = |offset: usize, before: &dyn Fn(&Range<usize>) -> bool| {
                holes.iter().filter(|(hole, _)| before(hole)).fold(offset, |offset, (hole, _)| offset + 1 - hole.len())
            };
            shift(range.start, &|hole| hole.start < range.start)..shift(range.end, &|hole| hole.end <= range.end)
        };
        outline.roles = roles.into_iter().map(|(role, range)| (role, in_skeleton(range))).collect();
        for (key, value) in record.args.kept() {
            let separator = if outline.args.is_empty() { "" } else { "," };
            outline.args.push((format!("{separator}{}:", quoted(key)), in_skeleton(span(value))));
        }
        (outline.skeleton.len() <= MAX_SKELETON_BYTES).then_some(outline)
    }

    fn around(line: &[u8], holes: &[(Range<usize>, Class)]) -> Self {
        let mut outline = Self { skeleton: Vec::new(), holes: Vec::new(), roles: Vec::new(), args: Vec::new() };
        let mut copied = 0;
        for &(ref range, class) in holes {
            let value = &line[range.clone()];
            let fixed = matches!(class, Class::Integer | Class::Text)
                && value.len() <= MAX_FIXED_WIDTH
                && value.iter().all(|byte| FIXED_TEXT.contains(byte));
            outline.skeleton.extend(&line[copied..range.start]);
            outline.holes.push(Hole { at: outline.skeleton.len(), class, width: fixed.then_some(value.len()) });
            outline.skeleton.push(class as u8);
            copied = range.end;
        }
        outline.skeleton.extend(&line[copied..]);
        outline
    }

    /// Lets each hole also take the width that it has in `other`. Returns whether any changed.
    pub fn widen(&mut self, other: &Self) -> bool {
        let mut changed = false;
        for (hole, other) in self.holes.iter_mut().zip(&other.holes) {
            if hole.width.is_some() && hole.width != other.width {
                (hole.width, changed) = (None, true);
            }
        }
        changed
    }
}

fn unquoted(json: &str) -> &str {
    if json.starts_with('"') { &json[1..json.len() - 1] } else { json }
}

/// The part of a value that may differ in other lines, and the cheapest class that covers it.
fn tight_hole(json: &str, wants_integer: bool) -> Option<(&str, Class)> {
    let is_integer = |text: &str| match text.as_bytes() {
        [b'1'..=b'9', rest @ ..] => rest.iter().all(u8::is_ascii_digit),
        other => other == b"0",
    };
    let (content, magnitude) = (unquoted(json), json.trim_start_matches('-'));
    Some(match json.as_bytes()[0] {
        b'"' if wants_integer && is_integer(content) => (content, Class::Integer),
        b'"' => (content, Class::Text),
        b'[' | b'{' => (json, Class::Compound),
        b'-' | b'0'..=b'9' if is_integer(magnitude) => (magnitude, Class::Integer),
        b'-' | b'0'..=b'9' => (json, Class::Number),
        _ => return None,
    })
}
