//! Charm++ Projections logs. The `.sts` file stands for the run; each processing element is a rank.

mod log;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dft_model::{Candidate, Error, Format, Map, Recording, Request, Result, Severity};
use log::{Log, MessageId};
use rayon::prelude::*;

use crate::cursor::text;
use crate::inputs::{Tally, fingerprint, has_suffix, read_all, read_runs, recording_of};

const NAME: &str = "projections";

pub struct Projections;

impl Format for Projections {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        let begins_line = |at: usize| matches!(candidate.head[..at], [.., b'\n' | b'\r']);
        let has = |keyword: &str| memchr::memmem::find_iter(candidate.head, keyword).any(begins_line);
        // `.sum.sts` describes summary files, which hold no events.
        let is_summary = has_suffix(candidate.path, &[".sum.sts"]);
        !is_summary && has("PROCESSORS ") && has("TOTAL_EPS ")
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
    is_whole: bool,
}

impl Symbols {
    fn parse(text: &str) -> Self {
        let lines = || text.split(['\n', '\r']);
        let mut symbols = Self { is_whole: lines().any(|line| line.trim() == "END"), ..Self::default() };
        let quoted = |rest: &str| Some(rest.strip_prefix('"')?.rsplit_once('"')?.0.to_string());
        let numbered = |rest: &str, trailing_numbers: usize| {
            let (id, rest) = rest.split_once(' ')?;
            let bare = || rest.rsplitn(trailing_numbers + 1, ' ').last().map(String::from);
            Some((id.parse::<i64>().ok()?, quoted(rest).or_else(bare)?))
        };
        for (keyword, rest) in lines().filter_map(|line| line.trim().split_once(' ')) {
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

fn read_run(path: &Path, request: &Request) -> Result<(u64, Recording)> {
    let symbols = Symbols::parse(&text(&read_all(path)?));
    let paths = find_logs(path)?;
    let read = |(&element, path): (&u32, &PathBuf)| log::read(path, element, &symbols, request);
    let logs: Vec<Log> = paths.par_iter().map(read).collect::<Result<_>>()?;
    let (mut out, mut prints, mut sent) = (recording_of(path, NAME), Vec::new(), Vec::new());
    let mut receivers = Map::<MessageId, _>::with_capacity(logs.iter().map(|log| log.received.len()).sum());
    for (&element, log) in paths.keys().zip(logs) {
        let thread = out.threads.len() as u32;
        for (id, time_ns) in log.received {
            receivers.entry(id).or_insert((thread, element, time_ns));
        }
        sent.extend(log.sent);
        prints.push(log.fingerprint);
        out.absorb(log.recording);
    }
    out.messages.par_iter_mut().zip(sent).for_each(|(message, id)| {
        if let Some(&(thread, element, time_ns)) = id.and_then(|id| receivers.get(&id)) {
            (message.recv_thread, message.receiver, message.recv_ns) = (Some(thread), Some(element), Some(time_ns));
        }
    });
    let mut tally = Tally::default();
    if !symbols.is_whole {
        tally.damage("truncated", || "the file has no END line, so names may be missing".into());
    }
    tally.add("logs_missing", Severity::Damage, symbols.processors.saturating_sub(paths.len()), || {
        format!("only {} of {} logs are there", paths.len(), symbols.processors)
    });
    tally.report(&mut out);
    Ok((fingerprint(prints), out))
}

fn without_extension<'a>(name: &'a str, extension: &str) -> Option<&'a str> {
    name.rsplit_once('.').filter(|(_, last)| last.eq_ignore_ascii_case(extension)).map(|(stem, _)| stem)
}

/// The log of each processing element: `NAME.N.log`, or failing that the same with `.gz`.
fn find_logs(sts: &Path) -> Result<BTreeMap<u32, PathBuf>> {
    let folder = sts.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let name = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        without_extension(&name, "gz").unwrap_or(&name).to_owned()
    };
    let stem = name(&Path::new(&name(sts)).with_extension(""));
    let log = |path: PathBuf| {
        let element = without_extension(&name(&path), "log")?.strip_prefix(&stem)?.strip_prefix('.')?.parse().ok()?;
        Some((element, path))
    };
    let mut logs: Vec<_> =
        folder.read_dir().map_err(Error::io(folder))?.filter_map(|entry| log(entry.ok()?.path())).collect();
    if logs.is_empty() {
        return Err(Error::input(sts, format!("no log such as {stem}.0.log lies beside it")));
    }
    logs.sort();
    logs.dedup_by_key(|(element, _)| *element);
    Ok(logs.into_iter().collect())
}
