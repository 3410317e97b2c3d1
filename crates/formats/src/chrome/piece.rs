//! Decodes a stretch of the event array that begins between two events.

use dft_model::{Columns, Event, EventChunk, Map, Severity};

use super::scanner::{Scan, Scanner, Stop, integer, write_arguments};
use crate::inputs::Tally;
use crate::nesting::Edge;

/// Two strings as the file spells them: a name and a category, or a pid and a tid.
pub type RawPair = (Box<[u8]>, Box<[u8]>);

/// A counter, an instant or metadata. The event's `thread` and `kind` are its lane and its name.
pub struct Mark {
    pub phase: u8,
    pub event: Event,
    /// Empty where they are not needed.
    pub args: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PieceEnd {
    #[default]
    BetweenEvents,
    /// An event begins at this offset, and goes on in the next piece.
    WithinEvent(usize),
    /// The array closes just before this offset.
    Closed(usize),
}

/// Events refer to the piece's own `lanes` and `kinds`.
#[derive(Default)]
pub struct Piece {
    pub complete: EventChunk,
    pub edges: Vec<Edge>,
    pub marks: Vec<Mark>,
    pub lanes: Vec<RawPair>,
    pub kinds: Vec<RawPair>,
    /// The lanes that have work on a GPU.
    pub gpu_lanes: Vec<bool>,
    pub tally: Tally,
    pub end: PieceEnd,
}

#[derive(Default)]
struct Fields<'a> {
    phase: &'a [u8],
    name: &'a [u8],
    cat: &'a [u8],
    pid: &'a [u8],
    tid: &'a [u8],
    ts: Option<i64>,
    dur: Option<i64>,
    args: &'a [u8],
}

/// Where an event ran, as far as its category tells.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// PyTorch's own operators, whose arguments hold nothing that a column needs.
    Operator,
    Launch,
    Gpu,
    Other,
}

fn origin(cat: &[u8]) -> Origin {
    match cat {
        b"cpu_op" | b"python_function" | b"Operator" => Origin::Operator,
        b"cuda_runtime" | b"cuda_driver" | b"xpu_runtime" | b"mtia_runtime" | b"Runtime" => Origin::Launch,
        b"kernel" | b"gpu_memcpy" | b"gpu_memset" | b"gpu_user_annotation" | b"cuda_sync" => Origin::Gpu,
        b"Kernel" | b"Memcpy" | b"Memset" => Origin::Gpu,
        _ => Origin::Other,
    }
}

type Borrowed<'a> = (&'a [u8], &'a [u8]);

struct Decoder<'a> {
    piece: Piece,
    columns: Columns,
    lanes: Map<Borrowed<'a>, u32>,
    kinds: Map<Borrowed<'a>, u32>,
}

/// `offset` is that of `bytes` in the whole text.
pub fn decode(bytes: &[u8], offset: u64, columns: Columns) -> Piece {
    let piece = Piece { complete: EventChunk::with_capacity(bytes.len() / 200, columns), ..Piece::default() };
    let mut decoder = Decoder { piece, columns, lanes: Map::default(), kinds: Map::default() };
    let mut scanner = Scanner::new(bytes);
    decoder.piece.end = loop {
        match scanner.peek() {
            Err(_) => break PieceEnd::BetweenEvents,
            Ok(b',') => scanner.at += 1,
            Ok(b']') => break PieceEnd::Closed(scanner.at + 1),
            Ok(_) => {
                let start = scanner.at;
                match fields(&mut scanner) {
                    Ok(fields) => decoder.add(&fields, offset + start as u64),
                    Err(Stop::Incomplete) => break PieceEnd::WithinEvent(start),
                    Err(Stop::Malformed) => {
                        let detail = || format!("the event at offset {} is not valid JSON", offset + start as u64);
                        decoder.piece.tally.damage("malformed", detail);
                        scanner.at = boundaries(&bytes[start..]).next().map_or(bytes.len(), |next| start + next);
                    }
                }
            }
        }
    };
    decoder.piece
}

/// The places where an object follows another in an array, and so where an event may begin.
pub fn boundaries(bytes: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    memchr::memchr_iter(b'{', bytes).filter(|&at| {
        bytes[..at].trim_ascii_end().strip_suffix(b",").is_some_and(|before| before.trim_ascii_end().ends_with(b"}"))
    })
}

#[inline(always)]
fn fields<'a>(scanner: &mut Scanner<'a>) -> Scan<Fields<'a>> {
    let mut fields = Fields::default();
    scanner.object(
        #[inline(always)]
        |scanner, key| {
            match key {
                b"ph" => fields.phase = scanner.scalar()?,
                b"name" => fields.name = scanner.label()?,
                b"cat" => fields.cat = scanner.label()?,
                b"pid" => fields.pid = scanner.label()?,
                b"tid" => fields.tid = scanner.label()?,
                b"ts" => fields.ts = scanner.microseconds()?,
                b"dur" => fields.dur = scanner.microseconds()?,
                b"args" => fields.args = scanner.value()?,
                _ => _ = scanner.value()?,
            }
            Ok(())
        },
    )?;
    Ok(fields)
}

#[inline(always)]
fn intern<'a>(ids: &mut Map<Borrowed<'a>, u32>, values: &mut Vec<RawPair>, key: Borrowed<'a>) -> u32 {
    *ids.entry(key).or_insert_with(|| {
        values.push((key.0.into(), key.1.into()));
        values.len() as u32 - 1
    })
}

impl<'a> Decoder<'a> {
    #[inline(always)]
    fn add(&mut self, fields: &Fields<'a>, offset: u64) {
        let Self { piece, columns, lanes, kinds } = self;
        let phase = match *fields.phase {
            [phase @ (b'X' | b'B' | b'E' | b'C' | b'M' | b'i')] => phase,
            [b'I' | b'R'] => b'i',
            // Flows repeat what the correlation ids say.
            [b's' | b't' | b'f'] => return,
            // Some writers close the array with an empty object.
            [] if fields.name.is_empty() => return,
            _ => {
                return piece.tally.add("events_skipped", Severity::Note, 1, || {
                    let phase = fields.phase.escape_ascii();
                    format!(
                        "events that lie on no call stack are left out, first of phase '{phase}' at offset {offset}"
                    )
                });
            }
        };
        let Some(start_ns) = fields.ts.or((phase == b'M').then_some(0)) else {
            return piece.tally.damage("no_timestamp", || format!("the event at offset {offset} has no usable ts"));
        };
        let thread = intern(lanes, &mut piece.lanes, (fields.pid, fields.tid));
        let kind = intern(kinds, &mut piece.kinds, (fields.name, fields.cat));
        let mut event = Event { thread, kind, start_ns, ..Event::default() };
        let origin = origin(fields.cat);
        if origin == Origin::Gpu {
            piece.gpu_lanes.resize(piece.lanes.len(), false);
            piece.gpu_lanes[thread as usize] = true;
        }
        if origin != Origin::Operator {
            read_tags(fields.args, origin, &mut event);
        }
        if phase != b'X' {
            let mut args = String::new();
            if columns.args || matches!(phase, b'C' | b'M') {
                write_arguments(fields.args, &mut args);
            }
            return match phase {
                b'B' | b'E' => piece.edges.push(Edge::new(phase == b'B', event, args)),
                _ => piece.marks.push(Mark { phase, event, args }),
            };
        }
        event.dur_ns = fields.dur.filter(|&dur| dur >= 0).unwrap_or_else(|| {
            piece.tally.warn("no_duration", || format!("the event at offset {offset} has no usable dur; taken as 0"));
            0
        });
        piece.complete.push(event, *columns);
        if columns.args {
            piece.complete.args.push_with(|text| write_arguments(fields.args, text));
        }
    }
}

/// Takes the id that ties a launch to its work on the GPU, or else the epoch and the step.
fn read_tags(args: &[u8], origin: Origin, event: &mut Event) {
    // Stopping early is no fault, and arguments that do not parse simply have no tags.
    let _ = Scanner::new(args).object(|scanner, key| {
        let value = scanner.value()?;
        match key {
            b"correlation" if origin != Origin::Other => {
                event.id = integer(value);
                return Err(Stop::Incomplete);
            }
            b"epoch" => event.epoch = integer(value),
            b"step" => event.step = integer(value),
            _ => {}
        }
        Ok(())
    });
}
