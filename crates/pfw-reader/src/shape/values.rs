//! Finds where a value ends, and what digits are worth, eight bytes at a time.

use serde::de::IgnoredAny;

use super::learn::Class;

/// Longer values are left to the general parser, which applies the limits on lines.
pub(super) const MAX_VALUE_BYTES: usize = 8000;
const ONES: u64 = u64::from_le_bytes([1; 8]);

/// The length of the value of this class that starts at `at`.
#[inline(always)]
pub(super) fn value_len(class: Class, text: &[u8], at: usize) -> Option<usize> {
    match class {
        Class::Integer => integer_len(text, at),
        Class::Text => text_len(text, at),
        _ => rare_len(class, text, at),
    }
}

#[inline(never)]
fn rare_len(class: Class, text: &[u8], at: usize) -> Option<usize> {
    match (class, *text.get(at)?) {
        (Class::Number | Class::Value, b'-' | b'0'..=b'9') => number_len(text, at),
        (Class::Compound, b'[' | b'{') | (Class::Value, b'!'..) => {
            let window = &text[at..text.len().min(at + MAX_VALUE_BYTES)];
            let mut values = serde_json::Deserializer::from_slice(window).into_iter::<IgnoredAny>();
            values.next()?.ok().map(|_| values.byte_offset())
        }
        _ => None,
    }
}

fn number_len(text: &[u8], start: usize) -> Option<usize> {
    let some_digits = |at| digits_len(text, at).filter(|&len| len > 0);
    let mut at = start + usize::from(text[start] == b'-');
    at += integer_len(text, at)?;
    if text[at] == b'.' {
        at += 1 + some_digits(at + 1)?;
    }
    if matches!(text[at], b'e' | b'E') {
        at += 1 + usize::from(matches!(text.get(at + 1)?, b'+' | b'-'));
        at += some_digits(at)?;
    }
    Some(at - start).filter(|&len| len <= MAX_VALUE_BYTES)
}

#[inline(always)]
fn integer_len(text: &[u8], at: usize) -> Option<usize> {
    let first = word(text, at)?;
    let len = match not_digits(first) & (ONES * 0x80) {
        0 => digits_len(text, at)?,
        found => found.trailing_zeros() as usize / 8,
    };
    let is_valid = (len == 1) | (len > 1) & (first as u8 != b'0');
    is_valid.then_some(len)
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
    len_until(text, at, not_digits)
}

#[inline(always)]
fn not_digits(word: u64) -> u64 {
    let values = word ^ (ONES * u64::from(b'0'));
    values.wrapping_add(ONES * (0x80 - 10)) | values
}

/// Stops at a quote, a backslash or a control character; only a quote will match what follows the hole.
#[inline(always)]
pub(super) fn text_len(text: &[u8], at: usize) -> Option<usize> {
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    len_until(text, at, |word| equal(word, b'"') | equal(word, b'\\') | below(word, b' '))
}

/// The value of the first `len` bytes, which are digits, if they are at most 19. It wraps past `i64::MAX`.
#[inline(always)]
pub(super) fn digits_value(window: &[u8; 32], len: usize) -> Option<i64> {
    match len {
        ..=8 => Some(up_to_eight(window, 0, len)),
        9..=16 => Some(up_to_eight(window, 0, len - 8) * 100_000_000 + up_to_eight(window, len - 8, 8)),
        17..=19 => {
            let low = up_to_eight(window, len - 16, 8) * 100_000_000 + up_to_eight(window, len - 8, 8);
            Some(up_to_eight(window, 0, len - 16).wrapping_mul(10_i64.pow(16)).wrapping_add(low))
        }
        _ => None,
    }
}

#[inline(always)]
fn up_to_eight(window: &[u8; 32], at: usize, len: usize) -> i64 {
    let digits = (word(window, at).unwrap_or(0) << (64 - 8 * len)) & (ONES * 0x0f);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (quads.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
}
