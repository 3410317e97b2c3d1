//! Checks a line against a shape, and reads its values.
//!
//! A template is a list of runs. Within a run every byte has a fixed place and a range of allowed values, so it is
//! checked a block at a time. Only the holes whose width varies need a search, and each of them ends a run.

use dft_model::escape_invalid_utf8;

use super::learn::{Class, FIXED_TEXT, MAX_HOLES, Outline};
use crate::fields::{Fields, Key, Role, parse_int};

const BLOCK: usize = 16;
/// Longer values are left to the general parser, which applies the limit on lines.
const MAX_VALUE_BYTES: usize = 1 << 20;
const ONES: u64 = u64::from_le_bytes([1; 8]);

/// Where each run starts in the line.
pub(crate) type Starts = [u32; MAX_HOLES + 1];

/// Allows `low[i]..=low[i] + span[i]` at each place.
#[derive(Clone, Copy)]
#[repr(align(16))]
struct Block {
    low: [u8; BLOCK],
    span: [u8; BLOCK],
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
    negative: bool,
    start: Place,
    end: Place,
}

pub(crate) struct Template {
    runs: Vec<Run>,
    roles: [Slot; Role::COUNT],
    args: Vec<(String, Slot)>,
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
                Class::Integer | Class::Digits => (b'0', b'9'),
            }));
        }
        runs.push(Run::of(&allowed, None));

        let slot = |range: &std::ops::Range<usize>| Slot {
            present: true,
            negative: outline.skeleton[range.start] == b'-',
            start: places[range.start],
            end: places[range.end],
        };
        let mut roles = [Slot::default(); Role::COUNT];
        outline.roles.iter().for_each(|(role, range)| roles[*role as usize] = slot(range));
        Self { runs, roles, args: outline.args.iter().map(|(before, range)| (before.clone(), slot(range))).collect() }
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
            at += match run.then {
                None => break,
                Some(Class::Text) => text_len(text, at)?,
                Some(class) => {
                    let len = digits_len(text, at)?;
                    let leading_zero = (text[at] == b'0') & (len > 1) & (class == Class::Integer);
                    if (len == 0) | leading_zero {
                        return None;
                    }
                    len
                }
            };
        }
        Some(at)
    }
}

impl Run {
    fn of(allowed: &[(u8, u8)], then: Option<Class>) -> Self {
        let block = |allowed: &[(u8, u8)]| {
            let mut block = Block { low: [0; BLOCK], span: [u8::MAX; BLOCK] };
            for (place, &(low, high)) in allowed.iter().enumerate() {
                (block.low[place], block.span[place]) = (low, high - low);
            }
            block
        };
        Self { blocks: allowed.chunks(BLOCK).map(block).collect(), len: allowed.len() as u32, then }
    }
}

impl Block {
    /// Sets the places of `wrong` where `bytes` is out of range or holds a backslash.
    #[inline(always)]
    #[cfg(target_arch = "x86_64")]
    fn add_faults(&self, bytes: &[u8; BLOCK], wrong: [u8; BLOCK]) -> [u8; BLOCK] {
        use std::arch::x86_64::*;
        use std::mem::transmute;
        // SAFETY: SSE2 is part of every x86-64 processor, and any 16 bytes are a valid vector and the reverse.
        unsafe {
            let [bytes, low, span, wrong] =
                [*bytes, self.low, self.span, wrong].map(|array| transmute::<[u8; BLOCK], __m128i>(array));
            let excess = _mm_subs_epu8(_mm_sub_epi8(bytes, low), span);
            let backslash = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
            transmute::<__m128i, [u8; BLOCK]>(_mm_or_si128(wrong, _mm_or_si128(excess, backslash)))
        }
    }

    #[inline(always)]
    #[cfg(not(target_arch = "x86_64"))]
    fn add_faults(&self, bytes: &[u8; BLOCK], wrong: [u8; BLOCK]) -> [u8; BLOCK] {
        std::array::from_fn(|place| {
            let excess = bytes[place].wrapping_sub(self.low[place]).saturating_sub(self.span[place]);
            wrong[place] | excess | u8::from(bytes[place] == b'\\')
        })
    }
}

#[inline(always)]
fn word(text: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*text.get(at..at + 8)?.first_chunk()?))
}

/// The offset from `at` of the first byte whose top bit `stops` sets. Bits above that first one may be wrong.
#[inline(always)]
fn len_until(text: &[u8], at: usize, stops: impl Fn(u64) -> u64) -> Option<usize> {
    let mut len = 0;
    while len < MAX_VALUE_BYTES {
        let found = stops(word(text, at + len)?) & (ONES * 0x80);
        if found != 0 {
            return Some(len + found.trailing_zeros() as usize / 8);
        }
        len += 8;
    }
    None
}

#[inline(always)]
fn digits_len(text: &[u8], at: usize) -> Option<usize> {
    len_until(text, at, |word| {
        let values = word ^ (ONES * u64::from(b'0'));
        values.wrapping_add(ONES * (0x80 - 10)) | values
    })
}

/// Stops at a quote, a backslash or a control character; only a quote will match the next run.
#[inline(always)]
pub(super) fn text_len(text: &[u8], at: usize) -> Option<usize> {
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    len_until(text, at, |word| equal(word, b'"') | equal(word, b'\\') | below(word, b' '))
}

/// The value of the first `len` (1 to 8) digits of `word`.
#[inline(always)]
fn digits_value(word: u64, len: usize) -> u64 {
    let digits = (word << (64 - 8 * len)) & (ONES * 0x0f);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    quads.wrapping_mul(10_000 << 32 | 1) >> 32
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
}

impl Fields for Matched<'_> {
    #[inline(always)]
    fn int(&self, role: Role) -> Option<i64> {
        let slot = self.template.roles[role as usize];
        let (start, end) = self.range(slot)?;
        let len = end - start;
        let digits = |at, len| Some(digits_value(word(self.text, at)?, len) as i64);
        match len {
            ..=8 if !slot.negative => digits(start, len),
            ..=16 if !slot.negative => Some(digits(start, len - 8)? * 100_000_000 + digits(end - 8, 8)?),
            ..=19 if !slot.negative => {
                let low = digits(end - 16, 8)? * 100_000_000 + digits(end - 8, 8)?;
                Some(digits(start, len - 16)?.wrapping_mul(10_i64.pow(16)).wrapping_add(low))
            }
            _ => parse_int(&self.text[start..end]),
        }
    }

    #[inline(always)]
    fn text(&self, role: Role) -> Option<&[u8]> {
        self.range(self.template.roles[role as usize]).map(|(start, end)| &self.text[start..end])
    }

    #[inline(always)]
    fn key(&self, role: Role) -> Option<Key> {
        let (start, end) = self.range(self.template.roles[role as usize])?;
        Some(match self.text[start..].first_chunk() {
            Some(window) if end - start <= Key::BYTES => Key::of_prefix(window, end - start),
            _ => Key::of(&self.text[start..end]),
        })
    }

    fn write_args(&self, out: &mut String) {
        out.push('{');
        for (before, slot) in &self.template.args {
            let (start, end) = self.range(*slot).unwrap_or_default();
            out.push_str(before);
            match &self.text[start..end] {
                // SAFETY: ASCII is UTF-8.
                value if value.is_ascii() => out.push_str(unsafe { std::str::from_utf8_unchecked(value) }),
                value => out.push_str(&escape_invalid_utf8(value, r"\\x")),
            }
        }
        out.push('}');
    }
}
