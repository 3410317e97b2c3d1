//! Checks a line against a shape, and reads its values.
//!
//! A template is a list of runs. Within a run every byte has a fixed place and a range of allowed values, so it is
//! checked a block at a time. Only the holes whose width varies need a search, and each of them ends a run.

use dft_model::escape_invalid_utf8;

use super::learn::{Class, FIXED_TEXT, MAX_HOLES, MAX_SKELETON_BYTES, Outline};
use super::values::{MAX_VALUE_BYTES, digits_value, value_len};
use crate::fields::{Fields, Key, Role, split_time, whole_number};
use crate::json::{MAX_REPAIRED_BYTES, nests_too_deep, write_value};

const BLOCK: usize = 16;
/// UTF-8 never has this byte.
const NO_BYTE: u8 = 0xff;
const _: () = assert!(MAX_SKELETON_BYTES + MAX_HOLES * MAX_VALUE_BYTES <= MAX_REPAIRED_BYTES);

/// Where each run starts in the line.
pub(crate) type Starts = [u32; MAX_HOLES + 1];

/// Allows `low[i]..=low[i] + span[i]` at each place, but for `barred[i]`.
#[derive(Clone, Copy)]
#[repr(align(16))]
struct Block {
    low: [u8; BLOCK],
    span: [u8; BLOCK],
    barred: [u8; BLOCK],
}

struct Run {
    blocks: Box<[Block]>,
    len: u32,
    then: Option<Class>,
}

/// A position in a line, relative to the start of a run.
#[derive(Clone, Copy, Default)]
struct Place {
    run: u8,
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
    runs: Vec<Run>,
    roles: [Slot; Role::COUNT],
    args: Vec<(String, Slot)>,
    /// Whether it lets through escapes or nested values, whose meaning depends on the line as a whole.
    is_open: bool,
}

impl Template {
    pub(super) fn compile(outline: &Outline) -> Self {
        let mut runs = Vec::new();
        let mut allowed: Vec<(u8, u8)> = Vec::new();
        let mut places = Vec::new();
        let mut holes = outline.holes.iter().peekable();
        for (at, &byte) in outline.skeleton.iter().enumerate() {
            places.push(Place { run: runs.len() as u8, offset: allowed.len() as u16 });
            let Some(hole) = holes.next_if(|hole| hole.at == at) else {
                allowed.push((byte, byte));
                continue;
            };
            let Some(width) = hole.width else {
                runs.push(Run::of(&std::mem::take(&mut allowed), Some(hole.class)));
                continue;
            };
            allowed.extend((0..width).map(|index| match hole.class {
                Class::Text => (*FIXED_TEXT.start(), *FIXED_TEXT.end()),
                Class::Integer if index == 0 && width > 1 => (b'1', b'9'),
                _ => (b'0', b'9'),
            }));
        }
        runs.push(Run::of(&allowed, None));

        let slot = |range: &std::ops::Range<usize>| Slot {
            present: true,
            class: outline.holes.iter().find(|hole| *range == (hole.at..hole.at + 1)).map(|hole| hole.class),
            start: places[range.start],
            end: places[range.end],
        };
        let mut roles = [Slot::default(); Role::COUNT];
        outline.roles.iter().for_each(|(role, range)| roles[*role as usize] = slot(range));
        let args = outline.args.iter().map(|(before, range)| (before.clone(), slot(range))).collect();
        let is_open = outline.skeleton.contains(&b'\\') || outline.holes.iter().any(|hole| hole.class.is_open());
        Self { runs, roles, args, is_open }
    }

    /// The length of the record that starts `text`, if it has this shape.
    #[inline(always)]
    pub(super) fn matches(&self, text: &[u8], starts: &mut Starts) -> Option<usize> {
        let mut at = 0;
        for (run, start) in self.runs.iter().zip(starts) {
            *start = at as u32;
            let (window, _) = text.get(at..at + run.blocks.len() * BLOCK)?.as_chunks::<BLOCK>();
            let mut wrong = [0; BLOCK];
            for (bytes, block) in window.iter().zip(&run.blocks) {
                wrong = block.add_faults(bytes, wrong);
            }
            if u128::from_ne_bytes(wrong) != 0 {
                return None;
            }
            at += run.len as usize;
            let Some(class) = run.then else { break };
            at += value_len(class, text, at)?;
        }
        (!self.is_open || needs_no_care(&text[..at])).then_some(at)
    }
}

/// Whether the general parser would take this JSON as one line, without repairing or refusing it.
#[inline(never)]
fn needs_no_care(line: &[u8]) -> bool {
    (line.is_ascii() || str::from_utf8(line).is_ok()) && memchr::memchr(b'\n', line).is_none() && !nests_too_deep(line)
}

impl Run {
    fn of(allowed: &[(u8, u8)], then: Option<Class>) -> Self {
        let block = |allowed: &[(u8, u8)]| {
            let mut block = Block { low: [0; BLOCK], span: [u8::MAX; BLOCK], barred: [NO_BYTE; BLOCK] };
            for (place, &(low, high)) in allowed.iter().enumerate() {
                (block.low[place], block.span[place]) = (low, high - low);
                if low < high {
                    block.barred[place] = b'\\';
                }
            }
            block
        };
        Self { blocks: allowed.chunks(BLOCK).map(block).collect(), len: allowed.len() as u32, then }
    }
}

impl Block {
    /// Sets the places of `wrong` where `bytes` is not allowed.
    #[inline(always)]
    #[cfg(target_arch = "x86_64")]
    fn add_faults(&self, bytes: &[u8; BLOCK], wrong: [u8; BLOCK]) -> [u8; BLOCK] {
        use std::arch::x86_64::*;
        use std::mem::transmute;
        // SAFETY: SSE2 is part of every x86-64 processor, and any 16 bytes are a valid vector and the reverse.
        unsafe {
            let [bytes, low, span, barred, wrong] =
                [*bytes, self.low, self.span, self.barred, wrong].map(|array| transmute::<[u8; BLOCK], __m128i>(array));
            let excess = _mm_subs_epu8(_mm_sub_epi8(bytes, low), span);
            transmute::<__m128i, [u8; BLOCK]>(_mm_or_si128(wrong, _mm_or_si128(excess, _mm_cmpeq_epi8(bytes, barred))))
        }
    }

    #[inline(always)]
    #[cfg(not(target_arch = "x86_64"))]
    fn add_faults(&self, bytes: &[u8; BLOCK], wrong: [u8; BLOCK]) -> [u8; BLOCK] {
        std::array::from_fn(|place| {
            let excess = bytes[place].wrapping_sub(self.low[place]).saturating_sub(self.span[place]);
            wrong[place] | excess | u8::from(bytes[place] == self.barred[place])
        })
    }
}

/// A line that matched. `text` starts at it and runs on into the padding.
pub(crate) struct Matched<'a> {
    pub template: &'a Template,
    pub text: &'a [u8],
    pub starts: &'a Starts,
}

impl Matched<'_> {
    #[inline(always)]
    fn range(&self, slot: Slot) -> Option<(usize, usize)> {
        let at = |place: Place| self.starts[place.run as usize % self.starts.len()] as usize + place.offset as usize;
        slot.present.then(|| (at(slot.start), at(slot.end)))
    }

    /// A role's value: from `of_digits` if it is plain digits, and otherwise from `of_text`.
    #[inline(always)]
    fn number<T>(&self, role: Role, of_digits: fn(i64) -> T, of_text: fn(&[u8]) -> Option<T>) -> Option<T> {
        let slot = self.template.roles[role as usize];
        let (start, end) = self.range(slot)?;
        if slot.class == Some(Class::Integer)
            && let Some(value) = digits_value(self.text, start, end)
        {
            return Some(of_digits(value));
        }
        of_text(&self.text[start..end])
    }

    #[inline(always)]
    fn content(&self, slot: Slot) -> Option<&[u8]> {
        self.range(slot).map(|(start, end)| &self.text[start..end])
    }
}

impl Fields for Matched<'_> {
    #[inline(always)]
    fn int(&self, role: Role) -> Option<i64> {
        self.number(role, |value| value, whole_number)
    }

    #[inline(always)]
    fn time(&self, role: Role) -> Option<(i64, i64)> {
        self.number(role, |whole| (whole, 0), split_time)
    }

    #[inline(always)]
    fn text(&self, role: Role) -> Option<&[u8]> {
        self.content(self.template.roles[role as usize])
    }

    #[inline(always)]
    fn key(&self, role: Role) -> Option<Key> {
        let (start, end) = self.range(self.template.roles[role as usize])?;
        Some(match self.text[start..].first_chunk() {
            Some(window) if end - start <= Key::BYTES => Key::of_prefix(window, end - start),
            _ => Key::of(&self.text[start..end]),
        })
    }

    fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.template.args.iter().filter_map(|(_, slot)| self.content(*slot))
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
