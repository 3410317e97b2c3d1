//! Splits a parsed line into its literal text and the holes where values go.

use std::ops::Range;

use crate::fields::{Fields, Role, parse_int};
use crate::json::{Record, quoted, write_value};

/// Templates keep their positions in a fixed array.
pub(super) const MAX_HOLES: usize = 31;
const MAX_SKELETON_BYTES: usize = 4096;

/// What a hole accepts. The values stand for the holes in a skeleton, where no control character occurs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// Digits without a leading zero.
    Integer = 1,
    /// The digits of a fraction or an exponent.
    Digits = 2,
    /// A string's content without escapes.
    Text = 3,
}

pub(super) struct Hole {
    /// Where its class stands in the skeleton.
    pub at: usize,
    pub class: Class,
    /// The width that it has had in every line so far. Fixed widths are much cheaper to check.
    pub width: Option<usize>,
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
    /// None if a template could not tell which lines mean the same as this one.
    pub fn of(line: &[u8], record: &Record) -> Option<Self> {
        if line.iter().any(|&byte| byte == b'\\' || (byte < b' ' && byte != b'\t')) {
            return None;
        }
        let span = |json: &str| {
            let start = json.as_ptr().addr() - line.as_ptr().addr();
            start..start + json.len()
        };
        let top = record.top.0.iter().filter(|(key, _)| !matches!(&**key, "name" | "cat" | "ph" | "args"));
        let top = top.map(|(key, json)| (Role::of_top_level(key), *json));
        let mut holes = Vec::new();
        let mut roles = Vec::new();
        for (role, json) in top.chain(record.args.0.iter().map(|(key, json)| (Role::of_argument(key), *json))) {
            let Range { start, end } = span(json);
            let content = if json.starts_with('"') { start + 1..end - 1 } else { start..end };
            let role = role.filter(|&role| record.text(role).is_some());
            match role {
                Some(role) if role.is_integer() && parse_int(&line[content.clone()]).is_none() => {
                    // Text such as "train" stays literal, so that it cannot stand for a number in another line.
                    if record.int(role).is_some() {
                        return None;
                    }
                    continue;
                }
                Some(role) if role.is_integer() => number_holes(line, content.clone(), &mut holes),
                _ if json.starts_with('"') => holes.push((content.clone(), Class::Text)),
                _ => number_holes(line, content.clone(), &mut holes),
            }
            roles.extend(role.map(|role| (role, content)));
        }
        holes.sort_by_key(|(range, _)| range.start);

        let mut outline = Self { skeleton: Vec::new(), holes: Vec::new(), roles: Vec::new(), args: Vec::new() };
        let mut copied = 0;
        for (range, class) in &holes {
            let value = &line[range.clone()];
            if *class == Class::Integer && value.len() > 1 && value[0] == b'0' {
                return None;
            }
            outline.skeleton.extend(&line[copied..range.start]);
            let fixed = value.len() <= 64 && value.iter().all(|byte| FIXED_TEXT.contains(byte));
            outline.holes.push(Hole { at: outline.skeleton.len(), class: *class, width: fixed.then_some(value.len()) });
            outline.skeleton.push(*class as u8);
            copied = range.end;
        }
        outline.skeleton.extend(&line[copied..]);

        // An empty string's hole starts and ends at one offset: it lies after a start there, and before an end.
        let in_skeleton = |range: Range<usize>| {
            let shift = |offset: usize, before: &dyn Fn(&Range<usize>) -> bool| {
                holes.iter().filter(|(hole, _)| before(hole)).fold(offset, |offset, (hole, _)| offset + 1 - hole.len())
            };
            shift(range.start, &|hole| hole.start < range.start)..shift(range.end, &|hole| hole.end <= range.end)
        };
        outline.roles = roles.into_iter().map(|(role, range)| (role, in_skeleton(range))).collect();
        let mut normal = String::new();
        for (key, json) in record.args.kept() {
            normal.clear();
            write_value(json, &mut normal);
            if normal != json {
                return None;
            }
            let separator = if outline.args.is_empty() { "" } else { "," };
            outline.args.push((format!("{separator}{}:", quoted(key)), in_skeleton(span(json))));
        }
        (holes.len() <= MAX_HOLES && outline.skeleton.len() <= MAX_SKELETON_BYTES).then_some(outline)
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

/// The bytes that a fixed-width string may hold, the backslash aside.
pub(super) const FIXED_TEXT: std::ops::RangeInclusive<u8> = b'#'..=b'~';

/// Makes a hole of each run of digits in a value, outside the strings nested in it.
fn number_holes(line: &[u8], value: Range<usize>, holes: &mut Vec<(Range<usize>, Class)>) {
    let (mut at, mut in_string) = (value.start, false);
    while at < value.end {
        let digits = line[at..value.end].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if digits > 0 && !in_string {
            let after_point = matches!(line[..at], [.., b'.' | b'e' | b'E'] | [.., b'e' | b'E', b'+' | b'-']);
            holes.push((at..at + digits, if after_point { Class::Digits } else { Class::Integer }));
        }
        in_string ^= line[at] == b'"';
        at += digits.max(1);
    }
}
