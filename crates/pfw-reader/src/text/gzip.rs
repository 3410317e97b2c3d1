//! Finds and inflates gzip members.
//!
//! A member's header does not give its length, so members are found by their magic bytes and confirmed by
//! inflating a little. One that fits in memory goes to libdeflate, which is fastest but cannot stream.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};

use flate2::bufread::GzDecoder;
use libdeflate_sys as libdeflate;

use super::Buffer;

pub(crate) const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
/// The most text that is inflated in one go, which bounds each thread's memory.
const WHOLE_BYTES: u64 = 48 << 20;
const WINDOW_BYTES: u64 = 1 << 20;
/// Enough for a header with a long file name, and the first block's code tables.
const PROBE_BYTES: u64 = 8192;

/// The part of a compressed file that was read last.
pub(super) struct Window {
    file: Arc<File>,
    file_len: u64,
    offset: u64,
    buffer: Buffer,
}

impl Window {
    pub fn new(file: Arc<File>, file_len: u64) -> Self {
        Self { file, file_len, offset: 0, buffer: Buffer::default() }
    }

    /// Everything held from `range.start` on, which covers `range` as far as the file does.
    fn load(&mut self, range: Range<u64>) -> io::Result<&[u8]> {
        let end = range.end.min(self.file_len);
        if range.start < self.offset || end > self.offset + self.buffer.len as u64 {
            let len = end.max(range.start + WINDOW_BYTES).min(self.file_len) - range.start;
            self.offset = range.start;
            self.file.read_exact_at(self.buffer.reset(len as usize), range.start)?;
        }
        Ok(&self.buffer.text()[(range.start - self.offset) as usize..])
    }

    pub fn has_magic(&mut self, at: u64) -> io::Result<bool> {
        let bytes = self.load(at..at + 3)?;
        Ok(MAGIC.starts_with(&bytes[..bytes.len().min(3)]))
    }

    /// Compressed data holds the magic bytes by chance, but does not also inflate to text from there.
    pub fn is_member(&mut self, at: u64) -> io::Result<bool> {
        let mut text = Vec::new();
        let inflated = GzDecoder::new(self.load(at..at + PROBE_BYTES)?).take(128).read_to_end(&mut text);
        Ok(inflated.is_ok() && text.iter().all(|&byte| byte >= b' ' || byte == 0 || byte.is_ascii_whitespace()))
    }

    /// The first member that starts within `range`, or the end of the range.
    pub fn next_member(&mut self, range: Range<u64>) -> io::Result<u64> {
        let mut at = range.start;
        while at < range.end && at + 3 <= self.file_len {
            let held = self.load(at..at + 3)?;
            let held = &held[..held.len().min((range.end - at + 2) as usize)];
            match memchr::memmem::find(held, &MAGIC) {
                None => at += held.len() as u64 - 2,
                Some(found) if self.is_member(at + found as u64)? => return Ok(at + found as u64),
                Some(found) => at += found as u64 + 1,
            }
        }
        Ok(range.end)
    }

    /// Where a member's bytes end if zeros follow them, as a crash leaves them; zeros would inflate to nonsense.
    pub fn without_zero_padding(&mut self, range: Range<u64>) -> io::Result<u64> {
        // The trailer of an empty member ends in this many.
        const OWN_ZEROS: u64 = 9;
        let (mut end, mut step) = (range.end, 64);
        while end > range.start {
            let start = end.saturating_sub(step).max(range.start);
            let mut tail = vec![0; (end - start) as usize];
            self.file.read_exact_at(&mut tail, start)?;
            if let Some(last) = tail.iter().rposition(|&byte| byte != 0) {
                return Ok(range.end.min(start + last as u64 + 1 + OWN_ZEROS));
            }
            (end, step) = (start, WINDOW_BYTES);
        }
        Ok(range.end)
    }
}

pub(super) enum Whole {
    Done {
        consumed: u64,
    },
    /// Too large, or its stated size is wrong.
    Unsuited,
    Invalid,
}

pub(super) fn inflate_whole(window: &mut Window, member: Range<u64>, text: &mut Buffer) -> io::Result<Whole> {
    let len = member.end - member.start;
    if len > WHOLE_BYTES / 2 {
        return Ok(Whole::Unsuited);
    }
    let input = &window.load(member)?[..len as usize];
    let stated = input.last_chunk().map_or(0, |&size| u32::from_le_bytes(size));
    if u64::from(stated) > WHOLE_BYTES {
        return Ok(Whole::Unsuited);
    }
    let output = text.reset(stated as usize);
    let (mut consumed, mut produced) = (0, 0);
    // SAFETY: each pointer comes with the length of its own live slice, the decompressor is checked for null, and
    // it is freed once, after its only use.
    let result = unsafe {
        let decompressor = libdeflate::libdeflate_alloc_decompressor();
        if decompressor.is_null() {
            return Err(ErrorKind::OutOfMemory.into());
        }
        let result = libdeflate::libdeflate_gzip_decompress_ex(
            decompressor,
            input.as_ptr().cast(),
            input.len(),
            output.as_mut_ptr().cast(),
            output.len(),
            &mut consumed,
            &mut produced,
        );
        libdeflate::libdeflate_free_decompressor(decompressor);
        result
    };
    text.len = produced;
    Ok(match result {
        libdeflate::libdeflate_result_LIBDEFLATE_SUCCESS => Whole::Done { consumed: consumed as u64 },
        _ => Whole::Invalid,
    })
}

pub(super) enum Outcome {
    Complete { consumed: u64 },
    Truncated,
    Corrupt(String),
}

struct FileRange {
    file: Arc<File>,
    left: Range<u64>,
}

impl Read for FileRange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (buffer.len() as u64).min(self.left.end - self.left.start) as usize;
        let read = self.file.read_at(&mut buffer[..len], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}

/// One member, inflated piece by piece.
pub(super) struct Stream {
    decoder: GzDecoder<BufReader<FileRange>>,
    start: u64,
    piece_bytes: usize,
}

impl Stream {
    pub fn new(file: Arc<File>, member: Range<u64>, piece_bytes: usize) -> Self {
        let start = member.start;
        let input = BufReader::with_capacity(piece_bytes.max(4096), FileRange { file, left: member });
        Self { decoder: GzDecoder::new(input), start, piece_bytes }
    }

    fn consumed(&self) -> u64 {
        let input = self.decoder.get_ref();
        input.get_ref().left.start - input.buffer().len() as u64 - self.start
    }

    /// Fills `piece`, or says how the member ended.
    fn next(&mut self, piece: &mut Buffer) -> io::Result<Option<Outcome>> {
        Ok(match self.decoder.read(piece.reset(self.piece_bytes)) {
            Ok(0) => Some(Outcome::Complete { consumed: self.consumed() }),
            Ok(len) => {
                piece.len = len;
                None
            }
            Err(cause) if cause.raw_os_error().is_some() => return Err(cause),
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Some(Outcome::Truncated),
            Err(cause) => Some(Outcome::Corrupt(cause.to_string())),
        })
    }

    pub fn outcome(mut self, scratch: &mut Buffer) -> io::Result<Outcome> {
        loop {
            if let Some(outcome) = self.next(scratch)? {
                return Ok(outcome);
            }
        }
    }
}

type Inflated = (Buffer, u64, io::Result<Option<Outcome>>);

pub(super) enum Inflating {
    Here(Box<Stream>),
    /// Inflating is slower than decoding, so it gets a thread to itself. That ends when this is dropped.
    Ahead {
        inflated: Receiver<Inflated>,
        spent: Sender<Buffer>,
        consumed: u64,
    },
}

impl Inflating {
    pub fn on_own_thread(mut stream: Stream) -> io::Result<Self> {
        let (send, inflated) = sync_channel::<Inflated>(32);
        let (spent, reusable) = channel();
        std::thread::Builder::new().name("inflate".into()).spawn(move || {
            loop {
                let mut piece = reusable.try_recv().unwrap_or_default();
                let result = stream.next(&mut piece);
                let more = matches!(result, Ok(None));
                if send.send((piece, stream.consumed(), result)).is_err() || !more {
                    break;
                }
            }
        })?;
        Ok(Self::Ahead { inflated, spent, consumed: 0 })
    }

    pub fn consumed(&self) -> u64 {
        match self {
            Self::Here(stream) => stream.consumed(),
            Self::Ahead { consumed, .. } => *consumed,
        }
    }

    pub fn next(&mut self, piece: &mut Buffer) -> io::Result<Option<Outcome>> {
        match self {
            Self::Here(stream) => stream.next(piece),
            Self::Ahead { inflated, spent, consumed } => {
                let (next, position, result) = inflated.recv().map_err(io::Error::other)?;
                *consumed = position;
                // The thread is gone after its last piece, and then nobody needs the buffer.
                let _ = spent.send(std::mem::replace(piece, next));
                result
            }
        }
    }
}
