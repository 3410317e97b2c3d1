//! Writes one JSON record into a buffer.

use core::fmt::Write;

const HEX: &[u8; 16] = b"0123456789abcdef";

/// A record under construction. The opening brace is left to the caller, who stores it last to publish the record.
pub struct Line<'a> {
    buffer: &'a mut [u8],
    /// Goes on counting when the buffer is full.
    len: usize,
}

impl<'a> Line<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 1 }
    }

    /// The record's length, which is more than the buffer's if it did not fit.
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn raw(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        if let Some(place) = self.buffer.get_mut(self.len..self.len + bytes.len()) {
            copy(place, bytes);
        }
        self.len += bytes.len();
        self
    }

    #[inline(always)]
    pub fn key(&mut self, key: &str) -> &mut Self {
        self.raw(",\"").raw(key).raw("\":")
    }

    #[inline(always)]
    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    pub fn float(&mut self, number: f64) -> &mut Self {
        let _ = if number.is_finite() { write!(self, "{number:?}") } else { write!(self, "null") };
        self
    }

    #[inline(always)]
    pub fn hash(&mut self, hash: u64) -> &mut Self {
        self.raw("\"").raw(hash_digits(hash)).raw("\"")
    }

    /// A string in which each byte that is not UTF-8 reads `\xNN`.
    pub fn string(&mut self, bytes: &[u8]) -> &mut Self {
        self.raw("\"");
        for chunk in bytes.utf8_chunks() {
            let mut rest = chunk.valid().as_bytes();
            while let Some(at) = rest.iter().position(|&byte| byte < b' ' || byte == b'"' || byte == b'\\') {
                match rest[at] {
                    control @ ..b' ' => self.raw(&rest[..at]).raw(r"\u00").hex(&[control]),
                    mark => self.raw(&rest[..at]).raw([b'\\', mark]),
                };
                rest = &rest[at + 1..];
            }
            self.raw(rest);
            for &byte in chunk.invalid() {
                self.raw(r"\\x").hex(&[byte]);
            }
        }
        self.raw("\"")
    }

    pub fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        bytes.iter().fold(self, |line, &byte| line.raw([HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]))
    }
}

impl Write for Line<'_> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.raw(text);
        Ok(())
    }
}

/// Most pieces are a few bytes long, and a call to `memcpy` would cost more than two overlapping moves.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }
    match from.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => both_ends::<2>(to, from),
        4..8 => both_ends::<4>(to, from),
        8..16 => both_ends::<8>(to, from),
        16..=32 => both_ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Spreads each half's digits over the bytes of a word and converts them all at once.
#[inline(always)]
pub fn hash_digits(hash: u64) -> [u8; 16] {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let [high, low] = [hash >> 32, hash & 0xffff_ffff].map(|half| {
        let pairs = (half | half << 16) & 0x0000_ffff_0000_ffff;
        let bytes = (pairs | pairs << 8) & 0x00ff_00ff_00ff_00ff;
        let digits = (bytes | bytes << 4) & (15 * ONES);
        let is_letter = (digits + 6 * ONES) >> 4 & ONES;
        digits + u64::from(b'0') * ONES + is_letter * u64::from(b'a' - b'0' - 10)
    });
    (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_json_forbids() {
        let mut buffer = [b'{'; 64];
        let len = Line::new(&mut buffer).string(b"a\"b\\c\nd\xff\xc3\xa9").len();
        assert_eq!(std::str::from_utf8(&buffer[1..len]), Ok(r#""a\"b\\c\u000ad\\xffé""#));
    }

    #[test]
    fn hashes_read_as_hexadecimal() {
        for hash in [0, 0x0123_4567_89ab_cdef, 0xfedc_ba98_7654_3210, u64::MAX] {
            assert_eq!(hash_digits(hash), format!("{hash:016x}").as_bytes());
        }
    }

    #[test]
    fn counts_past_a_full_buffer() {
        assert_eq!(Line::new(&mut [0; 4]).key("ret").number(-12).len(), 11);
    }
}
