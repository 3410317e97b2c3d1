//! The log of one processing element.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;

use dft_model::{Event, Instant, InstantRole, Map, Message, Process, Recording, Request, Result};

use super::{NAME, Symbols};
use crate::builder::{Builder, ranked};
use crate::decimal::digits;
use crate::inputs::open;

/// Longer lines are taken as the end of what can be read.
const MAX_LINE_BYTES: usize = 1 << 20;
/// No record needs more of its fields than these.
const FIELDS: usize = 7;
const END_OF_COMPUTATION: i64 = 7;

/// A message is known by its sender and the number that the sender gave it.
pub type MessageId = (i64, i64);

pub struct Log {
    pub fingerprint: u64,
    pub recording: Recording,
    /// For each of the recording's messages, its id if it has one receiver.
    pub sent: Vec<Option<MessageId>>,
    pub received: Vec<(MessageId, i64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region {
    Entry(i64),
    User(i64),
    /// By the kind of record that begins it.
    Runtime(i64),
}

struct LogReader<'a> {
    symbols: &'a Symbols,
    element: u32,
    builder: Builder<()>,
    kinds: Map<Region, u32>,
    sent: Vec<Option<MessageId>>,
    received: Vec<(MessageId, i64)>,
    /// The first halves of user events that are logged as pairs.
    halves: Map<(i64, i64), i64>,
}

pub fn read(path: &Path, element: u32, symbols: &Symbols, request: &Request) -> Result<Log> {
    let mut builder = Builder::new(path, NAME, request.columns);
    let command = symbols.command.as_deref().map(Into::into);
    let process = builder.process(None, || Process { command, ..ranked(element.into(), NAME) });
    builder.thread(process, (), None);
    let (kinds, sent, received, halves) = Default::default();
    let mut reader = LogReader { symbols, element, builder, kinds, sent, received, halves };
    match open(path) {
        Ok(input) => reader.read(BufReader::with_capacity(64 << 10, input), request)?,
        Err(error) => reader.builder.tally.damage("unreadable", || error.to_string()),
    }
    let (fingerprint, recording) = reader.builder.finish();
    Ok(Log { fingerprint, recording, sent: reader.sent, received: reader.received })
}

/// Replaces a line by the next, with its end: LF, or CR, which an LF may follow.
fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> std::io::Result<()> {
    let follows_cr = line.ends_with(b"\r");
    line.clear();
    if follows_cr && input.fill_buf()?.starts_with(b"\n") {
        input.consume(1);
    }
    loop {
        let text = input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', text);
        let taken = end.map_or(text.len(), |end| end + 1);
        line.extend_from_slice(&text[..taken]);
        input.consume(taken);
        if end.is_some() || taken == 0 || line.len() >= MAX_LINE_BYTES {
            return Ok(());
        }
    }
}

fn integer(word: &[u8]) -> Option<i64> {
    word.strip_prefix(b"-").map_or_else(|| digits(word), |magnitude| Some(-digits(magnitude)?))
}

impl LogReader<'_> {
    fn read(&mut self, mut input: impl BufRead, request: &Request) -> Result<()> {
        let (mut line, mut fields, mut has_ended) = (Vec::new(), Vec::new(), false);
        for number in 1u64.. {
            let read = next_line(&mut input, &mut line);
            if number % 4096 == 0 {
                request.progress.advance(0)?;
            }
            fields.clear();
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            fields.extend(words.take(FIELDS).map_while(integer));
            let ends = fields.first() == Some(&END_OF_COMPUTATION);
            let error = match read {
                Err(error) => Some(error),
                Ok(_) if matches!(line[..], [.., b'\n' | b'\r']) || ends => None,
                Ok(_) if has_ended && fields.is_empty() => break,
                Ok(_) => Some(ErrorKind::UnexpectedEof.into()),
            };
            if let Some(error) = error {
                self.builder.tally.read_failed(&error, format_args!("line {number}"));
                break;
            }
            has_ended |= ends;
            let is_filler = || line.trim_ascii().is_empty() || memchr::memmem::find(&line, b"PROJECTIONS").is_some();
            if self.record(&fields).is_none() && !is_filler() {
                self.builder.tally.damage("malformed", || format!("line {number} is no record"));
            }
        }
        Ok(())
    }

    fn record(&mut self, fields: &[i64]) -> Option<()> {
        let ns = |microseconds: i64| microseconds.checked_mul(1000).filter(|time| (0..1 << 62).contains(time));
        match *fields {
            [kind @ (1 | 20 | 21), _, entry, time, number, sender, bytes] => {
                let send_ns = ns(time)?;
                self.sent.push((kind == 1).then_some((sender, number)));
                self.builder.out.messages.push(Message {
                    send_thread: 0,
                    recv_thread: None,
                    sender: Some(self.element),
                    receiver: None,
                    comm: None,
                    tag: entry.try_into().ok(),
                    bytes: bytes.max(0),
                    send_ns,
                    recv_ns: None,
                });
                let name = if kind == 1 { "Create" } else { "Create (several receivers)" };
                self.instant(name, send_ns, || format!(r#"{{"entry_id":{entry},"msg_length":{bytes}}}"#));
            }
            [kind @ (2 | 3), _, entry, time, number, sender, _] => {
                let time_ns = ns(time)?;
                let args = if self.builder.columns.args { format!(r#"{{"entry_id":{entry}}}"#) } else { String::new() };
                self.edge(kind == 2, Region::Entry(entry), time_ns, &args);
                self.received.extend((kind == 2).then_some(((sender, number), time_ns)));
            }
            [kind @ (6 | 7 | 14..=19), time, ..] => {
                self.edge(kind % 2 == 0, Region::Runtime(kind & !1), ns(time)?, "{}")
            }
            [13, id, time, ..] => self.instant(&self.describe(Region::User(id)).0, ns(time)?, || "{}".into()),
            [kind @ (98 | 99), id, time, ..] => self.edge(kind == 98, Region::User(id), ns(time)?, "{}"),
            [100, id, time, number, ..] => match self.halves.remove(&(id, number)) {
                None => _ = self.halves.insert((id, number), ns(time)?),
                Some(start_ns) => {
                    let (kind, dur_ns) = (self.kind(Region::User(id)), (ns(time)? - start_ns).max(0));
                    self.builder.events.push(Event { kind, start_ns, dur_ns, ..Event::default() }, "{}");
                }
            },
            [] | [1..=3 | 6 | 7 | 13..=21 | 98..=100, ..] => return None,
            _ => {}
        }
        Some(())
    }

    /// A region's name and category.
    fn describe(&self, region: Region) -> (String, &'static str) {
        let named = |names: &Map<i64, String>, id| names.get(&id).cloned().unwrap_or_else(|| format!("#{id}"));
        match region {
            Region::Entry(id) => (named(&self.symbols.entries, id), "entry"),
            Region::User(id) => (named(&self.symbols.user_events, id), "user"),
            Region::Runtime(6) => ("Computation".into(), "runtime"),
            Region::Runtime(14) => ("Idle".into(), "runtime"),
            Region::Runtime(16) => ("Pack".into(), "runtime"),
            Region::Runtime(_) => ("Unpack".into(), "runtime"),
        }
    }

    fn kind(&mut self, region: Region) -> u32 {
        if let Some(&kind) = self.kinds.get(&region) {
            return kind;
        }
        let (name, cat) = self.describe(region);
        *self.kinds.entry(region).or_insert(self.builder.kind(&name, cat))
    }

    fn edge(&mut self, is_entry: bool, region: Region, start_ns: i64, args: &str) {
        let kind = self.kind(region);
        if is_entry {
            self.builder.events.enter(kind, false, Event { kind, start_ns, ..Event::default() }, args);
        } else if !self.builder.events.leave(Some(kind), start_ns) {
            self.builder.events.stray_exit(0, start_ns, self.builder.out.kinds[kind as usize].name.clone());
        }
    }

    fn instant(&mut self, name: &str, time_ns: i64, args: impl FnOnce() -> String) {
        if self.builder.columns.args {
            let (role, name) = (InstantRole::Point, name.into());
            self.builder.out.instants.push(Instant { thread: 0, time_ns, role, name, args: args() });
        }
    }
}
