//! Charm++ Projections logs. The `.sts` file stands for the run; each processing element is a rank.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use dft_model::{
    Candidate, Error, Event, Format, Instant, InstantRole, Map, Message, Recording, Request, Result, Severity,
};
use rayon::prelude::*;

use crate::builder::{Builder, ranked};
use crate::cursor::text;
use crate::inputs::{fingerprint, open, read_all, read_runs, recording_of};

const NAME: &str = "projections";
/// Longer lines are cut into several, which then do not parse.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct Projections;

impl Format for Projections {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        let has = |keyword: &str| memchr::memmem::find(candidate.head, keyword.as_bytes()).is_some();
        // `.sum.sts` describes summary files, which hold no events.
        let is_summary = crate::inputs::has_suffix(candidate.path, &[".sum.sts"]);
        !is_summary && has("\nPROCESSORS ") && has("\nTOTAL_EPS ")
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        read_runs(paths, request, |path| read_run(path, request))
    }
}

#[derive(Default)]
struct Symbols {
    processors: usize,
    command: Option<String>,
    entries: Map<i64, String>,
    user_events: Map<i64, String>,
}

impl Symbols {
    fn parse(text: &str) -> Self {
        let mut symbols = Self::default();
        let quoted = |rest: &str| Some(rest.strip_prefix('"')?.rsplit_once('"')?.0.to_string());
        let numbered = |rest: &str, trailing_numbers: usize| {
            let (id, rest) = rest.split_once(' ')?;
            let bare = || rest.rsplitn(trailing_numbers + 1, ' ').last().map(String::from);
            Some((id.parse::<i64>().ok()?, quoted(rest).or_else(bare)?))
        };
        for (keyword, rest) in text.lines().filter_map(|line| line.trim_end().split_once(' ')) {
            match keyword {
                "PROCESSORS" => symbols.processors = rest.parse().unwrap_or(0),
                "COMMANDLINE" => symbols.command = quoted(rest),
                "ENTRY" => symbols.entries.extend(rest.split_once(' ').and_then(|(_, rest)| numbered(rest, 2))),
                "EVENT" => symbols.user_events.extend(numbered(rest, 0)),
                _ => {}
            }
        }
        symbols
    }
}

/// A message is known by its sender and the number that the sender gave it.
type MessageId = (i64, i64);

struct LogReader<'a> {
    symbols: &'a Symbols,
    element: u32,
    builder: Builder<()>,
    /// For each of the recording's messages, its id if it has one receiver.
    sent: Vec<Option<MessageId>>,
    received: Vec<(MessageId, i64)>,
    /// The first halves of user events that are logged as pairs.
    halves: Map<(i64, i64), i64>,
}

fn read_run(path: &Path, request: &Request) -> Result<(u64, Recording)> {
    let sts = read_all(path)?;
    let symbols = Symbols::parse(&text(&sts));
    let logs = find_logs(path)?;
    let read = |(&element, log): (&u32, &PathBuf)| {
        let mut builder = Builder::new(log, NAME, request.columns);
        let command = symbols.command.as_deref().map(Into::into);
        let process = builder.process(None, || dft_model::Process { command, ..ranked(element.into(), NAME) });
        builder.thread(process, (), None);
        let (sent, received, halves) = Default::default();
        let mut reader = LogReader { symbols: &symbols, element, builder, sent, received, halves };
        reader.read(log, request)?;
        Ok((reader.builder.finish(), reader.sent, reader.received))
    };
    let parts: Vec<_> = logs.par_iter().map(read).collect::<Result<_>>()?;
    let (mut out, mut prints) = (recording_of(path, NAME), Vec::new());
    let (mut sent, mut receivers) = (Vec::new(), Map::<MessageId, _>::default());
    for (&element, ((print, recording), ids, received)) in logs.keys().zip(parts) {
        let thread = out.threads.len() as u32;
        for (id, time_ns) in received {
            receivers.entry(id).or_insert((thread, element, time_ns));
        }
        sent.extend(ids);
        prints.push(print);
        out.absorb(recording);
    }
    for (message, id) in out.messages.iter_mut().zip(sent) {
        if let Some(&(thread, element, time_ns)) = id.and_then(|id| receivers.get(&id)) {
            (message.recv_thread, message.receiver, message.recv_ns) = (Some(thread), Some(element), Some(time_ns));
        }
    }
    if logs.len() < symbols.processors {
        let detail = format!("only {} of {} logs are there", logs.len(), symbols.processors);
        let missing = symbols.processors - logs.len();
        out.problems.push(dft_model::Problem::new(path, "logs_missing", Severity::Damage, missing, detail));
    }
    Ok((fingerprint(prints), out))
}

/// The log of each processing element: `NAME.N.log`, or that with `.gz`.
fn find_logs(sts: &Path) -> Result<std::collections::BTreeMap<u32, PathBuf>> {
    let folder = sts.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let stem = sts.file_stem().unwrap_or_default().to_string_lossy();
    let log = |path: PathBuf| {
        let name = path.file_name()?.to_string_lossy();
        let element = name.trim_end_matches(".gz").strip_suffix(".log")?.strip_prefix(&*stem)?.strip_prefix('.')?;
        Some((element.parse().ok()?, path.clone()))
    };
    let entries = folder.read_dir().map_err(Error::io(folder))?.filter_map(|entry| log(entry.ok()?.path()));
    let logs: std::collections::BTreeMap<_, _> = entries.collect();
    if logs.is_empty() {
        Err(Error::input(sts, format!("no log such as {stem}.0.log lies beside it")))
    } else {
        Ok(logs)
    }
}

impl LogReader<'_> {
    fn read(&mut self, path: &Path, request: &Request) -> Result<()> {
        let (mut input, mut line, mut fields) = (BufReader::new(open(path)?), Vec::new(), Vec::new());
        for number in 1u64.. {
            line.clear();
            let read = (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            if number % 4096 == 0 {
                request.progress.advance(0)?;
            }
            fields.clear();
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).take(7);
            fields.extend(words.map_while(|word| std::str::from_utf8(word).ok()?.parse::<i64>().ok()));
            match read {
                Ok(0) => break,
                // The last line can lack its newline only if it ends the computation.
                Ok(_) if line.ends_with(b"\n") || fields.first() == Some(&7) => {}
                _ => {
                    self.builder.tally.damage("truncated", || format!("the log is cut off at line {number}"));
                    break;
                }
            }
            if number > 1 && !line.trim_ascii().is_empty() && self.record(&fields).is_none() {
                self.builder.tally.damage("malformed", || format!("line {number} is no record"));
            }
        }
        Ok(())
    }

    fn record(&mut self, fields: &[i64]) -> Option<()> {
        let ns = |microseconds: i64| microseconds.checked_mul(1000).filter(|time| (0..1 << 62).contains(time));
        let symbols = self.symbols;
        let named = |names: &'_ Map<i64, String>, id: i64| names.get(&id).cloned().unwrap_or_else(|| format!("#{id}"));
        match *fields {
            [kind @ (1 | 20 | 21), _, entry, time, number, sender, bytes] => {
                let (sender_rank, send_ns) = (Some(self.element), ns(time)?);
                self.sent.push((kind == 1).then_some((sender, number)));
                self.builder.out.messages.push(Message {
                    send_thread: 0,
                    recv_thread: None,
                    sender: sender_rank,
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
                let (unknown, time_ns) = (format_args!("#{entry}"), ns(time)?);
                let name =
                    symbols.entries.get(&entry).map_or_else(|| unknown.to_string().into(), std::borrow::Cow::from);
                let args = if self.builder.columns.args { format!(r#"{{"entry_id":{entry}}}"#) } else { String::new() };
                self.edge(kind == 2, (&name, "entry"), time_ns, &args);
                self.received.extend((kind == 2).then_some(((sender, number), time_ns)));
            }
            [kind @ (6 | 7 | 14..=19), time, ..] => {
                let name = match kind {
                    6 | 7 => "Computation",
                    14 | 15 => "Idle",
                    16 | 17 => "Pack",
                    _ => "Unpack",
                };
                self.edge(kind % 2 == 0, (name, "runtime"), ns(time)?, "{}");
            }
            [13, id, time, ..] => self.instant(&named(&symbols.user_events, id), ns(time)?, || "{}".into()),
            [kind @ (98 | 99), id, time, ..] => {
                self.edge(kind == 98, (&named(&symbols.user_events, id), "user"), ns(time)?, "{}");
            }
            [100, id, time, number, ..] => match self.halves.remove(&(id, number)) {
                None => _ = self.halves.insert((id, number), ns(time)?),
                Some(start_ns) => {
                    let (kind, dur_ns) =
                        (self.builder.kind(&named(&symbols.user_events, id), "user"), ns(time)? - start_ns);
                    self.builder.events.push(Event { kind, start_ns, dur_ns: dur_ns.max(0), ..Event::default() }, "{}");
                }
            },
            [] | [1..=3 | 6 | 7 | 13..=21 | 98..=100, ..] => return None,
            _ => {}
        }
        Some(())
    }

    fn edge(&mut self, is_entry: bool, (name, cat): (&str, &str), start_ns: i64, args: &str) {
        let kind = self.builder.kind(name, cat);
        if is_entry {
            self.builder.events.enter(kind, false, Event { kind, start_ns, ..Event::default() }, args);
        } else if !self.builder.events.leave(Some(kind), start_ns) {
            self.builder.events.stray_exit(0, start_ns, name.into());
        }
    }

    fn instant(&mut self, name: &str, time_ns: i64, args: impl FnOnce() -> String) {
        if self.builder.columns.args {
            let (role, name) = (InstantRole::Point, name.into());
            self.builder.out.instants.push(Instant { thread: 0, time_ns, role, name, args: args() });
        }
    }
}
