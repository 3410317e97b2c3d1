//! OTF2's integers, values and chunked files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use dft_model::{Error, Result};

use crate::cursor::Cursor;

pub const END_OF_CHUNK: u8 = 0;
pub const END_OF_FILE: u8 = 2;
/// All ones in a field's width mean that it is undefined.
pub const UNDEFINED: u32 = u32::MAX;
const CHUNK_HEADER_BYTES: usize = 18;

/// A value whose type the file states.
#[derive(Clone, Copy)]
pub enum Value {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    /// A local string id.
    String(u32),
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(super) fn c64(&mut self) -> Option<u64> {
        let size = usize::from(self.u8()?);
        if let (Some(word), false, ..8) = (self.rest.first_chunk(), self.big_endian, size) {
            self.rest = &self.rest[size..];
            return Some(u64::from_le_bytes(*word) & ((1 << (8 * size)) - 1));
        }
        self.sized_integer(size)
    }

    fn sized_integer(&mut self, size: usize) -> Option<u64> {
        if size > 8 {
            return (size == 0xff).then_some(u64::MAX);
        }
        let bytes = self.take(size)?.rest.iter();
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        Some(if self.big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) })
    }

    #[inline(always)]
    pub(super) fn c32(&mut self) -> Option<u32> {
        self.c64().filter(|&value| value <= UNDEFINED.into() || value == u64::MAX).map(|value| value as u32)
    }

    /// A record's fields, after its length.
    #[inline(always)]
    pub(super) fn body(&mut self) -> Option<Cursor<'a>> {
        let length = match self.u8()? {
            0xff => self.u64()?,
            short => short.into(),
        };
        self.take_items(length, 1)
    }

    /// A type and a value. References to definitions other than strings stay numbers.
    pub(super) fn value(&mut self) -> Option<Value> {
        Some(match self.u8()? {
            1 => Value::Unsigned(self.u8()?.into()),
            2 => Value::Unsigned(self.u16()?.into()),
            4 | 13 => Value::Unsigned(self.c64()?),
            5 => Value::Signed((self.u8()? as i8).into()),
            6 => Value::Signed((self.u16()? as i16).into()),
            7 => Value::Signed((self.c32()? as i32).into()),
            8 => Value::Signed(self.c64()? as i64),
            9 => Value::Float(self.f32()?.into()),
            10 => Value::Float(self.f64()?),
            11 => Value::String(self.c32()?),
            3 | 12 | 14..=25 => Value::Unsigned(self.c32()?.into()),
            _ => return None,
        })
    }
}

/// A byte count or an offset, if it is defined.
pub fn size(value: u64) -> Option<i64> {
    i64::try_from(value).ok()
}

/// Whether what follows the two opening bytes of an anchor or a chunk is big-endian.
pub fn byte_order(bytes: &[u8]) -> Option<bool> {
    match bytes {
        [3, 0x42, ..] => Some(false),
        [3, 0x23, ..] => Some(true),
        _ => None,
    }
}

/// How the records of a chunk ended.
#[derive(Clone, Copy, PartialEq)]
pub enum ChunkEnd {
    More,
    File,
    /// A record does not decode; this many bytes of the chunk were left before it.
    Broken(usize),
}

/// A file of chunks, each of which can be decoded without those before it.
pub struct ChunkedFile<'a> {
    path: &'a Path,
    file: File,
    chunk_bytes: u64,
    pub length: u64,
    offset: u64,
    /// Where records were lost, and whether that is because the file ends there.
    pub damage: Vec<(u64, bool)>,
    ended: bool,
}

impl<'a> ChunkedFile<'a> {
    pub fn open(path: &'a Path, chunk_bytes: u64) -> Result<Self> {
        let file = File::open(path).map_err(Error::io(path))?;
        let length = file.metadata().map_err(Error::io(path))?.len();
        Ok(Self { path, file, chunk_bytes, length, offset: 0, damage: Vec::new(), ended: false })
    }

    /// Hands the next chunk's records to `decode`. Returns how they ended, or `None` after the last chunk.
    pub fn next(&mut self, buffer: &mut Vec<u8>, decode: impl FnOnce(Cursor) -> ChunkEnd) -> Result<Option<ChunkEnd>> {
        if self.ended {
            return Ok(None);
        }
        buffer.clear();
        buffer.reserve(self.length.min(self.chunk_bytes) as usize);
        (&self.file).take(self.chunk_bytes).read_to_end(buffer).map_err(Error::io(self.path))?;
        let end = match byte_order(buffer).zip(buffer.get(CHUNK_HEADER_BYTES..)) {
            Some((big_endian, records)) => decode(Cursor::new(records, big_endian)),
            None => ChunkEnd::Broken(buffer.len()),
        };
        self.offset += buffer.len() as u64;
        let is_last = self.offset >= self.length || buffer.is_empty();
        let has_end_mark = buffer.ends_with(&[END_OF_FILE, 1]);
        match end {
            ChunkEnd::Broken(left) => self.damage.push((self.offset - left as u64, is_last && !has_end_mark)),
            ChunkEnd::More if is_last => self.damage.push((self.offset, !has_end_mark)),
            ChunkEnd::File if !is_last => self.damage.push((self.offset - buffer.len() as u64, false)),
            _ => {}
        }
        self.ended = is_last;
        Ok(Some(end))
    }

    /// The kind of problem and its description, for each place of damage.
    pub fn problems(&self) -> impl Iterator<Item = (&'static str, String)> {
        let path = self.path.display();
        self.damage.iter().map(move |&(offset, cut_off)| match cut_off {
            true => ("truncated", format!("{path} is cut off at offset {offset}")),
            false => ("corrupt", format!("{path} cannot be decoded at offset {offset}")),
        })
    }

    /// Decodes a whole file of definitions. `define` gets each record's id and fields.
    pub fn definitions(&mut self, mut define: impl FnMut(u8, Cursor) -> Option<()>) -> Result<()> {
        let mut buffer = Vec::new();
        let mut decode = |records: Cursor| each_record(records, |id, records| define(id, records.body()?));
        while self.next(&mut buffer, &mut decode)?.is_some() {}
        Ok(())
    }
}

/// Calls `record` with each record's id, to consume the record.
#[inline(always)]
pub fn each_record<'a>(mut records: Cursor<'a>, mut record: impl FnMut(u8, &mut Cursor<'a>) -> Option<()>) -> ChunkEnd {
    loop {
        let left = records.rest.len();
        match records.u8() {
            None => return ChunkEnd::More,
            // A stray zero would otherwise hide the rest of the chunk.
            Some(END_OF_CHUNK) if records.rest.iter().take(8).all(|&byte| byte == 0) => return ChunkEnd::More,
            Some(END_OF_FILE) if records.rest.len() <= 1 || records.rest[0] == 1 => return ChunkEnd::File,
            Some(id @ 5..) if record(id, &mut records).is_some() => {}
            Some(_) => return ChunkEnd::Broken(left),
        }
    }
}
