//! Turns a split of a file into runs of whole records.
//!
//! A record boundary is a newline followed by blanks and `{`, so a record broken by a raw newline stays in one
//! piece. A split owns the records whose boundary newline lies in its text: it skips to its first boundary and
//! reads past its end up to the next. Splits therefore share no state.

mod gzip;
mod source;

use std::path::Path;

use dft_model::{Error, Result};
pub(crate) use gzip::MAGIC as GZIP_MAGIC;
use memchr::{memchr, memchr_iter, memrchr_iter};
pub(crate) use source::Damage;
use source::Source;

use crate::MAX_LINE_BYTES;
use crate::scan::Split;

/// Readable bytes that follow every [`Padded`] text, so that values can be loaded in whole words.
pub(crate) const PADDING: usize = 64;
/// Marks where a gzip stream broke off, which explains the unfinished record before it.
pub(crate) const CUT_MARK: u8 = 0x18;

/// `bytes[..len]` is the text; at least [`PADDING`] arbitrary bytes follow.
#[derive(Clone, Copy)]
pub(crate) struct Padded<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
}

/// A reusable buffer that is zeroed only when it grows.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    len: usize,
}

impl Buffer {
    /// Room for `len` bytes, whose old content is arbitrary.
    fn reset(&mut self, len: usize) -> &mut [u8] {
        if self.bytes.len() < len + PADDING {
            // Untouched pages cost nothing, and the margin spares the next, slightly longer, text a fresh buffer.
            self.bytes = vec![0; len + len / 8 + PADDING];
        }
        self.len = len;
        &mut self.bytes[..len]
    }

    fn text(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

fn starts_record(line: &[u8]) -> bool {
    line.iter().find(|byte| !matches!(byte, b' ' | b'\t')) == Some(&b'{')
}

/// The start of the first line that begins a record, the text's own first line aside.
pub(crate) fn first_boundary(text: &[u8]) -> Option<usize> {
    memchr_iter(b'\n', text).map(|newline| newline + 1).find(|&line| starts_record(&text[line..]))
}

fn last_boundary(text: &[u8]) -> Option<usize> {
    memrchr_iter(b'\n', text).map(|newline| newline + 1).find(|&line| starts_record(&text[line..]))
}

pub(crate) struct Records {
    pub source: Source,
    /// The text since the last boundary.
    carry: Vec<u8>,
    /// Whether the start of `carry` still belongs to the split before.
    skipping: bool,
}

impl Records {
    pub fn open(split: &Split, piece_bytes: usize) -> Result<Self> {
        Ok(Self { source: Source::open(split, piece_bytes)?, carry: Vec::new(), skipping: split.range.start > 0 })
    }

    /// Hands the next records to `decode`. Returns false after the split's last.
    pub fn advance(&mut self, piece: &mut Buffer, decode: &mut impl FnMut(Padded) -> Result<()>) -> Result<bool> {
        if !self.source.next(piece)? {
            self.finish_last_record(piece)?;
            self.flush(decode)?;
            return Ok(false);
        }
        let text = piece.text();
        let Some((first, last)) = first_boundary(text).zip(last_boundary(text)) else {
            return self.carry(text).map(|()| true);
        };
        self.carry(&text[..first])?;
        self.flush(decode)?;
        decode(Padded { bytes: &piece.bytes[first..], len: last - first })?;
        self.carry(&text[last..]).map(|()| true)
    }

    fn finish_last_record(&mut self, piece: &mut Buffer) -> Result<()> {
        if self.skipping && memchr(b'\n', &self.carry).is_none() {
            return Ok(());
        }
        self.source.read_past_end();
        let mut from = self.carry.len();
        while self.source.next(piece)? {
            self.carry(piece.text())?;
            // A boundary ends in a brace. Searching no text twice keeps a long line from costing quadratic time.
            if memchr(b'{', piece.text()).is_none() {
                continue;
            }
            if let Some(boundary) = first_boundary(&self.carry[from..]) {
                self.carry.truncate(from + boundary);
                break;
            }
            // One can begin in this piece and end in a later one.
            from = self.carry.trim_ascii_end().len();
        }
        Ok(())
    }

    fn carry(&mut self, text: &[u8]) -> Result<()> {
        self.carry.extend_from_slice(text);
        // This only bounds memory; the decoder applies the exact limit.
        if self.carry.len() > MAX_LINE_BYTES + (4 << 20) {
            return Err(line_too_long(self.source.path()));
        }
        Ok(())
    }

    fn flush(&mut self, decode: &mut impl FnMut(Padded) -> Result<()>) -> Result<()> {
        let end = self.carry.len();
        let start = if self.skipping { first_boundary(&self.carry).unwrap_or(end) } else { 0 };
        self.skipping = false;
        self.carry.resize(end + PADDING, 0);
        decode(Padded { bytes: &self.carry[start..], len: end - start })?;
        self.carry.clear();
        Ok(())
    }
}

pub(crate) fn line_too_long(path: &Path) -> Error {
    Error::input(path, format_args!("a line is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20))
}
