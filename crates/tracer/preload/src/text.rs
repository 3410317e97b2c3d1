//! A byte string that lives on the stack while it is short, and never calls `malloc`.

use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;

use crate::sys::{self, Pages};

/// Small, because a signal handler's stack can be as little as 8 KiB.
const INLINE: usize = 256;

pub struct Text {
    inline: [MaybeUninit<u8>; INLINE],
    spill: Option<Pages>,
    capacity: usize,
    /// Always below `capacity`, with a NUL stored at this index.
    len: usize,
}

impl Text {
    #[inline]
    pub fn new() -> Self {
        let mut text = Self { inline: [MaybeUninit::uninit(); INLINE], spill: None, capacity: INLINE, len: 0 };
        text.set_len(0);
        text
    }

    pub fn from_parts(parts: &[&[u8]]) -> Self {
        let mut text = Self::new();
        text.extend(parts);
        text
    }

    #[inline]
    fn storage(&mut self) -> &mut [MaybeUninit<u8>] {
        match &self.spill {
            // SAFETY: the mapping is `capacity` bytes long and borrowed through `self`.
            Some(pages) => unsafe { core::slice::from_raw_parts_mut(pages.start().cast(), self.capacity) },
            None => &mut self.inline,
        }
    }

    #[inline]
    fn set_len(&mut self, len: usize) {
        self.len = len;
        self.storage()[len].write(0);
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> sys::Result<()> {
        let capacity = needed.next_power_of_two().max(8192);
        let mut pages = Pages::zeroed(capacity)?;
        pages.bytes()[..self.len].copy_from_slice(self);
        (self.spill, self.capacity) = (Some(pages), capacity);
        Ok(())
    }

    /// Appends `bytes`, unless memory has run out.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        let (start, end) = (self.len, self.len + bytes.len());
        if end < self.capacity || self.grow(end + 1).is_ok() {
            self.storage()[start..end].write_copy_of_slice(bytes);
            self.set_len(end);
        }
    }

    pub fn extend(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.push(part));
    }

    pub fn push_number(&mut self, number: impl itoa::Integer) {
        self.push(itoa::Buffer::new().format(number).as_bytes());
    }

    pub fn truncate(&mut self, len: usize) {
        self.set_len(len.min(self.len));
    }

    /// Replaces the text by a path that the kernel writes. `fill` returns the path's length.
    pub fn fill(&mut self, fill: impl Fn(&mut [MaybeUninit<u8>]) -> sys::Result<usize>) -> sys::Result<()> {
        self.set_len(0);
        let mut result = fill(self.storage());
        if result == Ok(self.capacity) || result == Err(sys::Errno(libc::ERANGE)) {
            self.grow(2 * self.capacity)?;
            result = fill(self.storage());
        }
        self.set_len(result.unwrap_or(0).min(self.capacity - 1));
        result.map(drop)
    }

    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: a NUL always follows the text.
        unsafe { CStr::from_ptr(self.start().cast()) }
    }

    #[inline]
    fn start(&self) -> *const u8 {
        self.spill.as_ref().map_or(self.inline.as_ptr().cast(), |pages| pages.start())
    }

    /// The items of a list in which a NUL ends each item.
    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        self.split(|&byte| byte == 0).filter(|item| !item.is_empty())
    }
}

impl core::ops::Deref for Text {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes have been written.
        unsafe { core::slice::from_raw_parts(self.start(), self.len) }
    }
}

/// A C string that the program passed in, valid for the length of its call, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct CText(*const c_char);

impl CText {
    pub const NULL: Self = Self(core::ptr::null());

    /// # Safety
    /// The pointer must be null, or a C string for as long as the result is in use.
    pub unsafe fn from_ptr(pointer: *const c_char) -> Self {
        Self(pointer)
    }

    #[inline]
    pub fn get(&self) -> Option<&[u8]> {
        // SAFETY: the type's contract.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.get().unwrap_or_default()
    }
}

pub fn parse_number(digits: &[u8]) -> Option<u64> {
    core::str::from_utf8(digits).ok()?.trim().parse().ok()
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window[0] == part[0] && window == part)
}

/// Splits at the first `separator`.
pub fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    text.iter().position(|&byte| byte == separator).map(|at| (&text[..at], &text[at + 1..]))
}

/// A hash that every process agrees on, and never 0.
#[inline]
pub fn hash(bytes: &[u8]) -> u64 {
    core::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), bytes).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_past_its_inline_space() {
        let (mut text, mut expected) = (Text::new(), Vec::new());
        for number in 0..5000 {
            text.push_number(number);
            expected.extend(number.to_string().bytes());
            assert_eq!(text.as_c_str().to_bytes(), expected);
        }
    }
}
