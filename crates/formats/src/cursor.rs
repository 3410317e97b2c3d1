//! Bounds-checked reading of binary records in either byte order. `None` means that the bytes ran out.

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub big_endian: bool,
}

macro_rules! numbers {
    ($($type:ident),+) => {$(
        #[inline(always)]
        pub fn $type(&mut self) -> Option<$type> {
            let (bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(if self.big_endian { $type::from_be_bytes(*bytes) } else { $type::from_le_bytes(*bytes) })
        }
    )+};
}

impl<'a> Cursor<'a> {
    pub fn new(rest: &'a [u8], big_endian: bool) -> Self {
        Self { rest, big_endian }
    }

    numbers!(u8, u16, u32, u64, i64, f32, f64);

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Splits off the next `length` bytes.
    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Option<Self> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(Self::new(taken, self.big_endian))
    }

    /// Splits off `count` items of `size` bytes, where the count comes from the file.
    pub fn take_items(&mut self, count: impl TryInto<usize>, size: usize) -> Option<Self> {
        self.take(count.try_into().ok()?.checked_mul(size)?)
    }

    /// The bytes before the next NUL, which is passed over.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.rest)?)?;
        self.take(1)?;
        Some(text.rest)
    }

    /// All remaining whole numbers.
    pub fn i64s(mut self) -> impl Iterator<Item = i64> {
        std::iter::from_fn(move || self.i64())
    }
}

/// Bytes as text; those that are not UTF-8 are spelled out.
pub fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    dft_model::escape_invalid_utf8(bytes, "\\x")
}

/// The text in a field that is padded with NULs.
pub fn padded_text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    text(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}
