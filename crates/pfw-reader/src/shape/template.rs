//! Checks a line against a shape, and reads its values.
//!
//! A template is a list of steps. Within a step every byte has a fixed place and a range of allowed values, so it is
//! checked all at once. Only the holes whose width varies need a search, and each of them ends a step.

use std::ops::{Range, RangeInclusive};

use dft_model::escape_invalid_utf8;

use super::learn::{Class, FIXED_TEXT, MAX_FIXED_WIDTH, MAX_HOLES, MAX_SKELETON_BYTES, Outline};
use super::values::{MAX_VALUE_BYTES, digits_value, value_len};
use crate::fields::{Fields, Key, Role, split_time, whole_number};
use crate::json::{MAX_REPAIRED_BYTES, nests_too_deep, write_value};

const STEP_BYTES: usize = crate::text::PADDING;
const MAX_STEPS: usize = 512;
/// UTF-8 never has this byte.
const NO_BYTE: u8 = 0xff;
const _: () = assert!(MAX_SKELETON_BYTES + MAX_HOLES * MAX_VALUE_BYTES <= MAX_REPAIRED_BYTES);
const _: () = assert!(MAX_HOLES + (MAX_SKELETON_BYTES + MAX_HOLES * MAX_FIXED_WIDTH) / STEP_BYTES < MAX_STEPS);

/// Where each step starts in the line.
pub(crate) type Starts = [u32; MAX_STEPS];

/// Allows `low[i]..=low[i] + span[i]` at each place, but for `barred[i]`. Places from `len` on allow anything.
#[repr(C, align(32))]
struct Step {
    low: [u8; STEP_BYTES],
    span: [u8; STEP_BYTES],
    barred: [u8; STEP_BYTES],
    len: usize,
    then: Option<Class>,
}

/// A position in a line, relative to the start of a step.
#[derive(Clone, Copy, Default)]
struct Place {
    step: u16,
    offset: u16,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    present: bool,
    /// The class of the hole, if the slot is exactly one.
    class: Option<Class>,
    start: Place,
    end: Place,
}

pub(crate) struct Template {
    steps: Vec<Step>,
    roles: [Slot; Role::COUNT],
    args: Vec<(String, Slot)>,
    /// Whether it lets through escapes or nested values, whose meaning depends on the line as a whole.
    is_open: bool,
}

impl Template {
    pub(super) fn compile(outline: &Outline) -> Self {
        let (mut steps, mut places) = (vec![Step::EMPTY], Vec::new());
        let mut holes = outline.holes.iter().peekable();
        for (at, &byte) in outline.skeleton.iter().enumerate() {
            let last = steps.len() - 1;
            places.push(Place { step: last as u16, offset: steps[last].len as u16 });
            match holes.next_if(|hole| hole.at == at).map(|hole| (hole.class, hole.width)) {
                None => allow(&mut steps, byte..=byte),
                Some((class, None)) => {
                    steps[last].then = Some(class);
                    steps.push(Step::EMPTY);
                }
                Some((Class::Text, Some(width))) => (0..width).for_each(|_| allow(&mut steps, FIXED_TEXT)),
                Some((_, Some(width))) => {
                    allow(&mut steps, if width > 1 { b'1'..=b'9' } else { b'0'..=b'9' });
                    (1..width).for_each(|_| allow(&mut steps, b'0'..=b'9'));
                }
            }
        }

        let slot = |range: &Range<usize>| Slot {
            present: true,
            class: outline.holes.iter().find(|hole| *range == (hole.at..hole.at + 1)).map(|hole| hole.class),
            start: places[range.start],
            end: places[range.end],
        };
        let mut roles = [Slot::default(); Role::COUNT];
        outline.roles.iter().for_each(|(role, range)| roles[*role as usize] = slot(range));
        let args = outline.args.iter().map(|(before, range)| (before.clone(), slot(range))).collect();
        let is_open = outline.skeleton.contains(&b'\\') || outline.holes.iter().any(|hole| hole.class.is_open());
        Self { steps, roles, args, is_open }
    }

    /// The length of the record that starts `text`, if it has this shape.
    #[inline(always)]
    pub(super) fn matches(&self, text: &[u8], starts: &mut Starts) -> Option<usize> {
        let mut at = 0;
        for (number, step) in self.steps.iter().enumerate() {
            starts[number % MAX_STEPS] = at as u32;
            if !step.allows(text.get(at..at + STEP_BYTES)?.first_chunk()?) {
                return None;
            }
            at += step.len;
            if let Some(class) = step.then {
                at += value_len(class, text, at)?;
            }
        }
        (at + Key::BYTES <= text.len() && (!self.is_open || needs_no_care(&text[..at]))).then_some(at)
    }
}

/// Whether the general parser would take this JSON as one line, without repairing or refusing it.
#[inline(never)]
fn needs_no_care(line: &[u8]) -> bool {
    (line.is_ascii() || str::from_utf8(line).is_ok()) && memchr::memchr(b'\n', line).is_none() && !nests_too_deep(line)
}

/// Adds one place.
fn allow(steps: &mut Vec<Step>, bytes: RangeInclusive<u8>) {
    if steps.last().is_none_or(|step| step.len == STEP_BYTES) {
        steps.push(Step::EMPTY);
    }
    let (step, (low, high)) = (steps.last_mut().expect("one was just made"), bytes.into_inner());
    (step.low[step.len], step.span[step.len]) = (low, high - low);
    step.barred[step.len] = if low < high { b'\\' } else { NO_BYTE };
    step.len += 1;
}

impl Step {
    const EMPTY: Self =
        Self { low: [0; STEP_BYTES], span: [u8::MAX; STEP_BYTES], barred: [NO_BYTE; STEP_BYTES], len: 0, then: None };

    /// Without a branch for each place, this compiles to a few vector instructions.
    #[inline(always)]
    fn allows(&self, bytes: &[u8; STEP_BYTES]) -> bool {
        let mut faults = 0;
        for (place, byte) in bytes.iter().enumerate() {
            let excess = byte.wrapping_sub(self.low[place]).saturating_sub(self.span[place]);
            faults |= excess | if *byte == self.barred[place] { u8::MAX } else { 0 };
        }
        faults == 0
    }
}

/// A line that matched.
pub(crate) struct Matched<'a> {
    template: &'a Template,
    /// Starts at the line, and runs on for at least [`Key::BYTES`] past its end.
    text: &'a [u8],
    starts: &'a Starts,
}

impl<'a> Matched<'a> {
    /// # Safety
    ///
    /// `template` must have matched `text`, and set `starts` in doing so.
    #[inline(always)]
    pub(super) unsafe fn new(template: &'a Template, text: &'a [u8], starts: &'a Starts) -> Self {
        Self { template, text, starts }
    }

    #[inline(always)]
    fn range(&self, slot: &Slot) -> Option<Range<usize>> {
        let at = |place: &Place| self.starts[usize::from(place.step) % MAX_STEPS] as usize + usize::from(place.offset);
        if slot.present { Some(at(&slot.start)..at(&slot.end)) } else { None }
    }

    /// The bytes from a position within the line.
    #[inline(always)]
    fn window(&self, at: usize) -> &[u8; Key::BYTES] {
        debug_assert!(at + Key::BYTES <= self.text.len());
        // SAFETY: positions come from the template's slots, which lie within the line that it matched, and it matches
        // only where this many bytes follow the line.
        unsafe { &*self.text.as_ptr().add(at).cast() }
    }

    #[inline(always)]
    fn digits(&self, role: Role) -> Option<i64> {
        let slot = &self.template.roles[role as usize];
        if slot.class != Some(Class::Integer) {
            return None;
        }
        let range = self.range(slot)?;
        digits_value(self.window(range.start), range.end - range.start)
    }

    #[inline(always)]
    fn content(&self, slot: &Slot) -> Option<&[u8]> {
        Some(&self.text[self.range(slot)?])
    }
}

impl Fields for Matched<'_> {
    #[inline(always)]
    fn has(&self, role: Role) -> bool {
        self.template.roles[role as usize].present
    }

    #[inline(always)]
    fn int(&self, role: Role) -> Option<i64> {
        if !self.has(role) {
            return None;
        }
        match self.digits(role) {
            Some(value) => Some(value),
            None => whole_number(self.text(role)?),
        }
    }

    #[inline(always)]
    fn time(&self, role: Role) -> Option<(i64, i64)> {
        if let Some(whole) = self.digits(role) {
            return Some((whole, 0));
        }
        let (whole, fraction) = split_time(self.text(role)?)?;
        Some((whole, fraction))
    }

    #[inline(always)]
    fn text(&self, role: Role) -> Option<&[u8]> {
        self.content(&self.template.roles[role as usize])
    }

    #[inline(always)]
    fn key(&self, role: Role) -> Option<Key> {
        let range = self.range(&self.template.roles[role as usize])?;
        Some(match range.end - range.start {
            len @ ..=Key::BYTES => Key::of_prefix(self.window(range.start), len),
            _ => Key::of(&self.text[range]),
        })
    }

    fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.template.args.iter().filter_map(|(_, slot)| self.content(slot))
    }

    fn write_args(&self, out: &mut String) {
        out.push('{');
        for ((before, slot), value) in self.template.args.iter().zip(self.arguments()) {
            out.push_str(before);
            if slot.class.is_some_and(Class::is_open) {
                write_value(&String::from_utf8_lossy(value), out);
            } else if value.is_ascii() {
                // SAFETY: ASCII is UTF-8.
                out.push_str(unsafe { str::from_utf8_unchecked(value) });
            } else {
                out.push_str(&escape_invalid_utf8(value, r"\\x"));
            }
        }
        out.push('}');
    }
}
