//! A JSON scanner that finds the extent of values without decoding them.
//!
//! It is lenient about bare words, since profilers write `nan` and `inf`, and strict about structure, so that damage
//! is noticed close to where it is.

use std::borrow::Cow;

const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The bytes ran out.
    Incomplete,
    Malformed,
}

pub type Scan<T> = Result<T, Stop>;

pub struct Scanner<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

/// Sets the high bit of the first byte of `word` that equals `byte`, and perhaps of later ones.
#[inline(always)]
fn find_byte(word: u64, byte: u8) -> u64 {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let difference = word ^ (ONES * u64::from(byte));
    difference.wrapping_sub(ONES) & !difference & (ONES << 7)
}

static ENDS_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = matches!(byte as u8, 0..=b' ' | b',' | b':' | b'"' | b'{' | b'}' | b'[' | b']');
        byte += 1;
    }
    table
};

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// Moves to the next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Scan<u8> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::Incomplete)? {
                ..=b' ' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    pub fn accept(&mut self, byte: u8) -> Scan<bool> {
        let found = self.peek()? == byte;
        if found {
            self.at += 1;
        }
        Ok(found)
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Scan<()> {
        if self.accept(byte)? { Ok(()) } else { Err(Stop::Malformed) }
    }

    /// The text between the quotes, still escaped.
    #[inline(always)]
    pub fn string(&mut self) -> Scan<&'a [u8]> {
        self.expect(b'"')?;
        let start = self.at;
        loop {
            while let Some(word) = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk) {
                let word = u64::from_le_bytes(*word);
                let found = find_byte(word, b'"') | find_byte(word, b'\\') | find_byte(word, b'\n');
                if found != 0 {
                    self.at += found.trailing_zeros() as usize / 8;
                    break;
                }
                self.at += 8;
            }
            match *self.bytes.get(self.at).ok_or(Stop::Incomplete)? {
                b'"' => break,
                b'\n' => return Err(Stop::Malformed),
                b'\\' => self.at += 2,
                _ => self.at += 1,
            }
        }
        self.at += 1;
        Ok(&self.bytes[start..self.at - 1])
    }

    /// A number or another bare word, or the text of a string.
    #[inline(always)]
    pub fn scalar(&mut self) -> Scan<&'a [u8]> {
        if self.peek()? == b'"' {
            return self.string();
        }
        let rest = &self.bytes[self.at..];
        let length = rest.iter().position(|&byte| ENDS_WORD[usize::from(byte)]).ok_or(Stop::Incomplete)?;
        self.at += length;
        if length == 0 { Err(Stop::Malformed) } else { Ok(&rest[..length]) }
    }

    /// A scalar that names something; `null` names nothing.
    #[inline(always)]
    pub fn label(&mut self) -> Scan<&'a [u8]> {
        let is_bare = self.peek()? != b'"';
        self.scalar().map(|text| if is_bare && text == b"null" { &[] } else { text })
    }

    /// Calls `member` with each key of an object, to consume the value.
    #[inline(always)]
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &'a [u8]) -> Scan<()>) -> Scan<()> {
        self.expect(b'{')?;
        while !self.accept(b'}')? {
            let key = self.string()?;
            self.expect(b':')?;
            member(self, key)?;
            if !self.accept(b',')? {
                return self.expect(b'}');
            }
        }
        Ok(())
    }

    /// The whole text of any value.
    #[inline]
    pub fn value(&mut self) -> Scan<&'a [u8]> {
        self.peek()?;
        let start = self.at;
        if !self.skip_flat_object() {
            self.skip(MAX_DEPTH)?;
        }
        Ok(&self.bytes[start..self.at])
    }

    /// Passes over an object that has no objects or escapes in it, which most arguments are, by counting quotes.
    #[inline(always)]
    fn skip_flat_object(&mut self) -> bool {
        let [b'{', rest @ ..] = &self.bytes[self.at..] else { return false };
        let Some(end) = memchr::memchr3(b'}', b'{', b'\\', rest).filter(|&end| rest[end] == b'}') else { return false };
        let in_string = rest[..end].iter().fold(0, |odd, &byte| odd ^ u8::from(byte == b'"')) == 1;
        if !in_string {
            self.at += end + 2;
        }
        !in_string
    }

    fn skip(&mut self, depth: usize) -> Scan<()> {
        let depth = depth.checked_sub(1).ok_or(Stop::Malformed)?;
        match self.peek()? {
            b'{' => self.object(|scanner, _| scanner.skip(depth)),
            b'[' => {
                self.at += 1;
                while !self.accept(b']')? {
                    self.skip(depth)?;
                    if !self.accept(b',')? {
                        return self.expect(b']');
                    }
                }
                Ok(())
            }
            _ => self.scalar().map(drop),
        }
    }

    /// A time in microseconds, as nanoseconds. `None` if the value is no such number.
    #[inline(always)]
    pub fn microseconds(&mut self) -> Scan<Option<i64>> {
        self.peek()?;
        let start = self.at;
        let (mut nanoseconds, whole_digits) = self.digits();
        let mut decimals = 0;
        if self.bytes.get(self.at) == Some(&b'.') {
            self.at += 1;
            let fraction;
            (fraction, decimals) = self.digits();
            nanoseconds = nanoseconds.wrapping_mul([1, 10, 100, 1000][decimals.min(3)]).wrapping_add(fraction);
        }
        let ended = self.bytes.get(self.at).is_some_and(|&byte| ENDS_WORD[usize::from(byte)]);
        if ended && (1..=16).contains(&whole_digits) && decimals <= 3 {
            return Ok(Some(nanoseconds * [1000, 100, 10, 1][decimals]).filter(|&ns| ns < 1 << 62).map(|ns| ns as i64));
        }
        self.at = start;
        Ok(crate::decimal::nanoseconds(self.scalar()?, 3))
    }

    /// The value and the number of the digits that follow.
    #[inline(always)]
    fn digits(&mut self) -> (u64, usize) {
        let (start, mut value) = (self.at, 0u64);
        while let Some(digit) = self.bytes.get(self.at).map(|byte| byte.wrapping_sub(b'0')).filter(|&digit| digit < 10)
        {
            value = value.wrapping_mul(10).wrapping_add(digit.into());
            self.at += 1;
        }
        (value, self.at - start)
    }
}

/// A whole number, bare or in quotes.
pub fn integer(text: &[u8]) -> Option<i64> {
    let ([b'"', number @ .., b'"'] | number) = text;
    crate::decimal::whole(number)
}

/// Decodes the text of a string. Profilers write names unescaped at times; those stay as they are.
pub fn unescape(raw: &[u8]) -> Cow<'_, str> {
    let text = crate::cursor::text(raw);
    if !raw.contains(&b'\\') {
        return text;
    }
    serde_json::from_str::<String>(&format!("\"{text}\"")).map_or(text, Cow::Owned)
}

/// Appends arguments as a valid JSON object without white space. Words that JSON lacks become strings.
pub fn write_arguments(raw: &[u8], out: &mut String) {
    let (start, text) = (out.len(), String::from_utf8_lossy(raw));
    if raw.is_empty() || raw == b"null" {
        return out.push_str("{}");
    }
    let mut scanner = Scanner::new(text.as_bytes());
    while let Ok(byte) = scanner.peek() {
        let from = scanner.at;
        if byte != b'"' && ENDS_WORD[usize::from(byte)] {
            scanner.at += 1;
        } else if scanner.scalar().is_err() {
            break;
        }
        match &text[from..scanner.at] {
            word @ ("nan" | "-nan" | "NaN" | "inf" | "-inf" | "Infinity" | "-Infinity") => {
                out.extend(["\"", word, "\""])
            }
            token => out.push_str(token),
        }
    }
    if !raw.starts_with(b"{") || serde_json::from_str::<serde::de::IgnoredAny>(&out[start..]).is_err() {
        out.truncate(start);
        out.push_str(&serde_json::json!({ "unparsed": text }).to_string());
    }
}
