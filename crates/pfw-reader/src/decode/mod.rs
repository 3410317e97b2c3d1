//! Turns the records of one split into event columns, and notes everything that only the whole run can settle.
//!
//! Ids in the columns are local to the split, and times are still in the trace's own unit.

mod events;
pub(crate) mod notes;
mod others;
mod regions;

use std::path::Path;

use dft_model::{Error, Kind, Result, Severity, Text};
pub(crate) use events::{Builder, BuilderMemory};
use memchr::{memchr, memchr_iter, memmem};
pub(crate) use notes::*;
pub(crate) use regions::{MpiNote, Part};

use crate::calls::{Returns, classify, layer_of};
use crate::json::{Phase, Record, nests_too_deep, repair};
use crate::shape::{Found, Shapes};
use crate::text::{CUT_MARK, GZIP_MAGIC, Padded, first_boundary, line_too_long};
use crate::{MAX_DEPTH, MAX_LINE_BYTES};

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What the records of one shape are. Rarer records always go through the general parser.
#[derive(Clone)]
pub(crate) enum Meaning {
    Event {
        kind: Kind,
        returns: Returns,
    },
    /// An event that is not I/O, of whatever name the line has.
    Region {
        cat: Text,
    },
    FileName,
    Aggregate {
        kind: Kind,
        returns: Returns,
    },
    /// With the name of the sample that each argument gives.
    Counter {
        cat: Text,
        names: Box<[Text]>,
    },
}

impl Meaning {
    fn of(record: &Record) -> Option<Self> {
        let kind = || {
            let io = classify(&record.cat, &record.name);
            (Kind { name: (*record.name).into(), cat: (*record.cat).into(), io }, Returns::of(&record.name, io))
        };
        let sample_name = |(key, _)| match key {
            "value" => (*record.name).into(),
            _ => format!("{}.{key}", record.name).into(),
        };
        Some(match record.phase {
            Phase::Complete => {
                let (kind, returns) = kind();
                Self::Event { kind, returns }
            }
            Phase::Aggregate => {
                let (kind, returns) = kind();
                Self::Aggregate { kind, returns }
            }
            Phase::Counter => {
                Self::Counter { cat: (*record.cat).into(), names: record.args.kept().map(sample_name).collect() }
            }
            Phase::Metadata if record.name == "FH" => Self::FileName,
            Phase::Metadata | Phase::Unknown => return None,
        })
    }

    /// What such records mean under any name, if the name makes no difference in their category.
    pub fn for_any_name(&self) -> Option<Self> {
        let Self::Event { kind, .. } = self else { return None };
        (layer_of(&kind.cat).is_none() && !kind.is_lifecycle()).then(|| Self::Region { cat: kind.cat.clone() })
    }
}

pub(crate) struct Decoder<'a> {
    pub path: &'a Path,
    /// None turns the fast path off.
    pub shapes: Option<&'a mut Shapes>,
    pub builder: &'a mut Builder,
}

impl Decoder<'_> {
    pub fn decode(&mut self, text: Padded) -> Result<()> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the processor has just been found to have the features that this is compiled for.
            return unsafe { self.decode_with_avx2(text) };
        }
        self.decode_lines(text)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn decode_with_avx2(&mut self, text: Padded) -> Result<()> {
        self.decode_lines(text)
    }

    #[inline(always)]
    fn decode_lines(&mut self, text: Padded) -> Result<()> {
        let mut starts = [0; _];
        let (mut at, mut entry_end) = (0, 0);
        while at < text.len {
            let rest = &text.bytes[at..];
            if let Some(shapes) = &mut self.shapes
                && rest[0] == b'{'
                && let Some(Found { shape, meaning, fields, len }) = shapes.find(rest, &mut starts)
                && at + len <= text.len
            {
                self.builder.common_record(meaning, Some(shape), &fields);
                let newline = rest[len] == b'\n' && at + len < text.len;
                self.builder.notes.lines += u64::from(newline);
                at += len + usize::from(newline);
            } else if let Some(len) = self.frame(&rest[..text.len - at]) {
                at += len;
            } else {
                if entry_end <= at {
                    entry_end = first_boundary(&rest[..text.len - at]).map_or(text.len, |boundary| at + boundary);
                }
                let used = self.general(&rest[..entry_end - at])?;
                self.builder.notes.lines += memchr_iter(b'\n', &rest[..used]).count() as u64;
                at += used;
            }
        }
        Ok(())
    }

    /// Passes over what may stand between records, and returns its length.
    fn frame(&mut self, text: &[u8]) -> Option<usize> {
        match text {
            [b'\n', ..] => self.builder.notes.lines += 1,
            [b'[', b'[', ..] => return None,
            [b'[', ..] => self.builder.declare(Declared::NewFile),
            [b' ' | b'\t' | b'\r' | b',' | b']' | 0x1a | CUT_MARK, ..] => {}
            // A line that a killed tracer had not yet published lacks its first byte.
            [0, b'"', ..] => return Some(memchr(b'\n', text).unwrap_or(text.len())),
            [0, ..] => {}
            _ => return text.starts_with(BYTE_ORDER_MARK).then_some(BYTE_ORDER_MARK.len()),
        }
        Some(1)
    }

    /// Takes one record, or one stretch of damage, from the start of `entry`, and returns its length.
    #[inline(never)]
    fn general(&mut self, entry: &[u8]) -> Result<usize> {
        if entry.len() > MAX_LINE_BYTES && memchr(b'\n', &entry[..=MAX_LINE_BYTES]).is_none() {
            return Err(line_too_long(self.path));
        }
        if matches!(entry[0], b'{' | b'[') && nests_too_deep(entry) {
            return Err(Error::input(self.path, format_args!("JSON is nested deeper than the limit of {MAX_DEPTH}")));
        }
        if entry[0] != b'{' {
            return Ok(self.unreadable(entry));
        }
        if let Some((record, len)) = Record::parse(entry) {
            self.take(&entry[..len], &entry[..len], &record);
            return Ok(len);
        }
        if let Some((json, len)) = repair(entry)
            && !nests_too_deep(json.as_bytes())
            && let Some((record, _)) = Record::parse(json.as_bytes())
        {
            self.take(&entry[..len], json.as_bytes(), &record);
            return Ok(len);
        }
        Ok(self.unreadable(entry))
    }

    fn take(&mut self, line: &[u8], json: &[u8], record: &Record) {
        if let Some(meaning) = self.builder.any_record(record)
            && let Some(shapes) = &mut self.shapes
        {
            shapes.learn(line, json, record, meaning);
        }
    }

    /// Notes damage, and returns how far it reaches: to the end of the line, or to a record glued onto it.
    fn unreadable(&mut self, entry: &[u8]) -> usize {
        let line = &entry[..memchr(b'\n', entry).unwrap_or(entry.len())];
        // The number of tries is bounded so that a long line of junk costs linear time.
        let mut starts = memmem::find_iter(&line[1..], b"{\"").map(|at| at + 1).take(MAX_DEPTH);
        let glued = starts.find(|&at| Record::parse(&line[at..]).is_some());
        let notes = &mut self.builder.notes;
        notes.holds_gzip |= memmem::find(line, &GZIP_MAGIC).is_some();
        if line.last() == Some(&CUT_MARK) {
            // Reported with the gzip stream.
        } else if glued.is_none() && line.len() == entry.len() && line[0] == b'{' {
            notes.doubt("truncated", Severity::Damage, "the last record is cut off; everything before it was read");
        } else {
            notes.doubt("bad_record", Severity::Damage, "text that is not a record was skipped");
        }
        glued.unwrap_or(line.len())
    }
}
