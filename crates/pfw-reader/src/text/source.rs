//! The text of a split, piece by piece, whether it is plain or gzip.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use dft_model::{Error, Result};

use super::gzip::{self, Inflating, Outcome, Stream, Whole, Window};
use super::{Buffer, CUT_MARK};
use crate::scan::Split;

/// Past its end, a split needs only the rest of one record.
const LOOKAHEAD_BYTES: usize = 4096;
/// A smaller member is not worth a thread.
const PIPELINED_BYTES: u64 = 256 << 10;

/// A gzip member that could not be read whole, by its offset in the file.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) enum Damage {
    Truncated(u64),
    Corrupt(u64, String),
}

enum Stretch {
    /// `at` is the start of a member or of plain text.
    Between,
    Plain {
        end: u64,
    },
    Member {
        inflating: Inflating,
        end: u64,
    },
}

pub(crate) struct Source {
    split: Split,
    file: Arc<File>,
    window: Window,
    piece_bytes: usize,
    at: u64,
    /// No stretch that starts here or later is read.
    limit: u64,
    past_end: bool,
    owns_member: bool,
    stretch: Stretch,
    pub damage: Vec<Damage>,
}

impl Source {
    pub fn open(split: &Split, piece_bytes: usize) -> Result<Self> {
        let file = Arc::new(File::open(&split.path).map_err(Error::io(&split.path))?);
        let mut window = Window::new(Arc::clone(&file), split.file_len);
        let (mut at, limit) = (split.range.start, split.range.end);
        if split.gzip && at > 0 {
            at = window.next_member(at..limit).map_err(Error::io(&split.path))?;
        }
        let (owns_member, stretch, damage) = (split.gzip && at < limit, Stretch::Between, Vec::new());
        Ok(Self {
            split: split.clone(),
            file,
            window,
            piece_bytes,
            at,
            limit,
            past_end: false,
            owns_member,
            stretch,
            damage,
        })
    }

    pub fn path(&self) -> &Path {
        &self.split.path
    }

    /// How far into the file the text has come.
    pub fn position(&self) -> u64 {
        let ahead = match &self.stretch {
            Stretch::Member { inflating, .. } => inflating.consumed(),
            _ => 0,
        };
        self.at + ahead
    }

    /// Goes on into the next split's text.
    pub fn read_past_end(&mut self) {
        self.limit = self.split.file_len;
        self.past_end = true;
        self.piece_bytes = self.piece_bytes.min(LOOKAHEAD_BYTES);
    }

    /// Fills `piece` with more text, or returns false at the end.
    pub fn next(&mut self, piece: &mut Buffer) -> Result<bool> {
        self.fill(piece).map_err(|cause| Error::Io { path: self.split.path.clone(), cause })
    }

    fn fill(&mut self, piece: &mut Buffer) -> io::Result<bool> {
        loop {
            match &mut self.stretch {
                Stretch::Between => {
                    if self.at >= self.limit && !self.in_own_trailer()? {
                        return Ok(false);
                    } else if !self.split.gzip {
                        self.stretch = Stretch::Plain { end: self.limit };
                    } else if self.begin_stretch(piece)? {
                        return Ok(true);
                    }
                }
                Stretch::Plain { end } if self.at < *end => {
                    let len = (*end - self.at).min(self.piece_bytes as u64);
                    self.file.read_exact_at(piece.reset(len as usize), self.at)?;
                    self.at += len;
                    return Ok(true);
                }
                Stretch::Plain { .. } => self.stretch = Stretch::Between,
                Stretch::Member { inflating, end } => {
                    let end = *end;
                    let Some(outcome) = inflating.next(piece)? else { return Ok(true) };
                    self.stretch = Stretch::Between;
                    match outcome {
                        Outcome::Complete { consumed } => self.at += consumed,
                        Outcome::Truncated => return Ok(self.damaged(Damage::Truncated(self.at), end, piece)),
                        // Its text has been used already, and only the checksum could have vouched for it.
                        Outcome::Corrupt(cause) if !self.past_end => {
                            return Err(io::Error::other(format!(
                                "corrupt gzip data after offset {}: {cause}",
                                self.at
                            )));
                        }
                        Outcome::Corrupt(cause) => {
                            return Ok(self.damaged(Damage::Corrupt(self.at, cause), end, piece));
                        }
                    }
                }
            }
        }
    }

    /// Whatever lies between a member and the next belongs to the split that owns the first.
    fn in_own_trailer(&mut self) -> io::Result<bool> {
        Ok(self.owns_member && self.at < self.split.file_len && !self.window.is_member(self.at)?)
    }

    /// Returns true if that already gave a piece.
    fn begin_stretch(&mut self, piece: &mut Buffer) -> io::Result<bool> {
        let start = self.at;
        let end = self.window.next_member(start + 1..self.split.file_len)?;
        if !self.window.has_magic(start)? {
            self.stretch = Stretch::Plain { end };
            return Ok(false);
        }
        let member = start..self.window.without_zero_padding(start..end)?;
        let stream = |piece_bytes| Stream::new(Arc::clone(&self.file), member.clone(), piece_bytes);
        let inflating = if self.past_end {
            Inflating::Here(Box::new(stream(self.piece_bytes)))
        } else if self.split.alone && member == (0..self.split.file_len) && member.end > PIPELINED_BYTES {
            // With nothing else to do, a second thread gains more than the faster library would.
            Inflating::on_own_thread(stream(self.piece_bytes))?
        } else {
            match gzip::inflate_whole(&mut self.window, member.clone(), piece)? {
                Whole::Done { consumed } => {
                    self.at += consumed;
                    return Ok(true);
                }
                Whole::Unsuited => {}
                Whole::Invalid => {
                    if let Outcome::Corrupt(cause) = stream(1 << 16).outcome(piece)? {
                        return Ok(self.damaged(Damage::Corrupt(start, cause), end, piece));
                    }
                }
            }
            Inflating::on_own_thread(stream(self.piece_bytes))?
        };
        self.stretch = Stretch::Member { inflating, end };
        Ok(false)
    }

    fn damaged(&mut self, damage: Damage, resume: u64, piece: &mut Buffer) -> bool {
        if !self.past_end {
            self.damage.push(damage);
        }
        self.at = resume;
        piece.reset(2).copy_from_slice(&[CUT_MARK, b'\n']);
        true
    }
}
