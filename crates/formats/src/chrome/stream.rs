//! Reads the text block by block, and decodes the blocks in parallel.
//!
//! A block ends where an event seems to begin. Decoding the block before it shows whether that is so; if not, the two
//! are decoded again as one.

use std::io::ErrorKind::UnexpectedEof;
use std::io::Read;
use std::path::Path;

use dft_model::{Error, Request, Result, Text};
use rayon::prelude::*;

use super::piece::{self, Piece, PieceEnd};
use super::scanner::{Scan, Scanner, Stop, integer, unescape};
use crate::inputs::Tally;

/// The most that one event, or the text before or after all events, may take.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// The top-level members that are used. The others can hold a job's environment, and are never kept.
#[derive(Default, Hash)]
pub struct Facts {
    pub rank: Option<i64>,
    pub base_ns: Option<i64>,
    pub host: Option<Text>,
}

struct Blocks<R> {
    input: R,
    block_bytes: usize,
    /// Read, and not yet in a block.
    carry: Vec<u8>,
    spare: Vec<Vec<u8>>,
    ended: bool,
    error: Option<std::io::Error>,
}

impl<R: Read> Blocks<R> {
    fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) {
        let read = (&mut self.input).take(length as u64).read_to_end(buffer);
        self.ended = !matches!(read, Ok(read) if read == length);
        self.error = read.err();
    }

    fn batch(&mut self, count: usize) -> Vec<Vec<u8>> {
        let mut blocks = Vec::new();
        while blocks.len() < count && !(self.ended && self.carry.is_empty()) {
            let mut block = self.spare.pop().unwrap_or_default();
            block.clear();
            block.append(&mut self.carry);
            if !self.ended {
                block.reserve(self.block_bytes);
                self.fill(&mut block, self.block_bytes);
            }
            let boundary = piece::boundaries(&block).next_back().filter(|_| !self.ended);
            self.carry.extend(block.drain(boundary.unwrap_or(block.len())..));
            blocks.push(block);
        }
        blocks
    }
}

/// Hands the pieces of the event array to `take`, in order.
pub fn read(
    path: &Path,
    (input, block_bytes): (impl Read + Send, usize),
    request: &Request,
    tally: &mut Tally,
    mut take: impl FnMut(Piece),
) -> Result<Facts> {
    let mut blocks = Blocks { input, block_bytes, carry: Vec::new(), spare: Vec::new(), ended: false, error: None };
    let mut facts = Facts::default();
    let (mut offset, in_object) = read_opening(path, &mut blocks, &mut facts)?;
    let batch_size = (4 * rayon::current_num_threads()).min(32);
    // An unfinished event, or once the array is closed, what follows it.
    let (mut rest, mut closed) = (Vec::new(), false);
    let mut batch = blocks.batch(batch_size);
    while !batch.is_empty() {
        request.progress.advance(0)?;
        let mut placed = Vec::new();
        for block in &batch {
            placed.push((block, offset));
            offset += block.len() as u64;
        }
        let decode = |&(block, start): &(&Vec<u8>, u64)| piece::decode(block, start, request.columns);
        let (next, pieces): (_, Vec<_>) =
            rayon::join(|| blocks.batch(batch_size), || placed.par_iter().map(decode).collect());
        for ((block, start), mut piece) in placed.into_iter().zip(pieces) {
            let carried = rest.len();
            if closed {
                rest.extend_from_slice(if carried < MAX_VALUE_BYTES { block } else { &[] });
                continue;
            }
            if carried > MAX_VALUE_BYTES {
                let start = start - carried as u64;
                return Err(Error::input(path, format!("the event at offset {start} is longer than 64 MiB")));
            }
            if carried > 0 {
                rest.extend_from_slice(block);
                piece = piece::decode(&rest, start - carried as u64, request.columns);
            }
            let text = if carried > 0 { &rest } else { block };
            (rest, closed) = match piece.end {
                PieceEnd::BetweenEvents => (Vec::new(), false),
                PieceEnd::WithinEvent(at) => (text[at..].to_vec(), false),
                PieceEnd::Closed(at) => (text[at..].to_vec(), true),
            };
            tally.merge(std::mem::take(&mut piece.tally));
            take(piece);
        }
        blocks.spare.append(&mut batch);
        batch = next;
    }
    let mut closing = Scanner::new(&rest);
    let ending = match (closed, in_object) {
        (true, true) => {
            members(&mut closing, &mut facts).and_then(|more| if more { Err(Stop::Malformed) } else { Ok(()) })
        }
        (true, false) => Ok(()),
        // The format lets a bare array stay open.
        (false, _) if !in_object && rest.is_empty() => Ok(()),
        (false, _) => Err(Stop::Incomplete),
    };
    let stopped_at = offset - rest.len().saturating_sub(closing.at) as u64;
    match (blocks.error, ending) {
        (Some(error), _) => tally.read_failed(&error, format_args!("offset {offset}")),
        _ if rest.len() >= MAX_VALUE_BYTES => {
            tally.warn("long_ending", || "over 64 MiB of text after the events are passed over".into());
        }
        (_, Err(Stop::Incomplete)) => tally.read_failed(&UnexpectedEof.into(), format_args!("offset {offset}")),
        _ if ending.is_err() || closing.peek().is_ok() => {
            tally.damage("malformed", || format!("the text from offset {stopped_at} on is not understood"));
        }
        _ => {}
    }
    Ok(facts)
}

/// Reads up to the first event. Returns its offset, and whether the events are a member of an object.
fn read_opening(path: &Path, blocks: &mut Blocks<impl Read>, facts: &mut Facts) -> Result<(u64, bool)> {
    let mut text = Vec::new();
    loop {
        let length = text.len().max(blocks.block_bytes.min(16 << 10));
        blocks.fill(&mut text, length);
        let mut scanner = Scanner { bytes: &text, at: if text.starts_with(super::BYTE_ORDER_MARK) { 3 } else { 0 } };
        let mut open = || match scanner.accept(b'[')? {
            true => Ok(Some(false)),
            false => scanner.expect(b'{').and_then(|()| Ok(members(&mut scanner, facts)?.then_some(true))),
        };
        let cause = match open() {
            Ok(Some(in_object)) => {
                blocks.carry = text[scanner.at..].to_vec();
                return Ok((scanner.at as u64, in_object));
            }
            Ok(None) => "the JSON object has no traceEvents".into(),
            Err(Stop::Malformed) => format!("not valid JSON at offset {}", scanner.at),
            Err(_) if blocks.ended => format!("the text ends at offset {}, before any event", text.len()),
            Err(_) if text.len() >= MAX_VALUE_BYTES => "no traceEvents within the first 64 MiB".into(),
            Err(_) => continue,
        };
        return Err(Error::input(path, cause));
    }
}

/// Reads top-level members up to the opening of the events, and returns true, or else to the end of the object.
fn members(scanner: &mut Scanner, facts: &mut Facts) -> Scan<bool> {
    loop {
        scanner.accept(b',')?;
        if scanner.accept(b'}')? {
            return Ok(false);
        }
        let key = scanner.string()?;
        scanner.expect(b':')?;
        match key {
            b"traceEvents" => return scanner.expect(b'[').map(|()| true),
            b"baseTimeNanoseconds" => facts.base_ns = integer(scanner.value()?),
            b"host_name" if scanner.peek()? == b'"' => facts.host = Some(unescape(scanner.string()?).into()),
            b"distributedInfo" if scanner.peek()? == b'{' => scanner.object(|scanner, key| {
                let value = scanner.value()?;
                if key == b"rank" {
                    facts.rank = integer(value).filter(|&rank| rank >= 0);
                }
                Ok(())
            })?,
            _ => _ = scanner.value()?,
        }
    }
}
