//! HPCToolkit databases of format 4. `meta.db` stands for the database.
//!
//! A trace is a series of sampled call stacks. A call lasts from the first sample that has it to the first that does
//! not. Loops, lines and instructions belong to the function around them.

use std::path::{Path, PathBuf};

use dft_model::{Candidate, Error, Event, Format, Map, Process, Recording, Request, Result};

use crate::builder::Builder;
use crate::cursor::{Cursor, text};
use crate::inputs::{read_runs, read_up_to};

const NAME: &str = "hpctoolkit";

pub struct HpcToolkit;

impl Format for HpcToolkit {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        candidate.head.starts_with(b"HPCTOOLKITmeta")
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        read_runs(paths, request, |path| read_database(path, request))
    }
}

/// One file of a database. Its structures point to each other by offset.
struct File {
    path: PathBuf,
    bytes: Vec<u8>,
    /// The offset that was looked at last, to report where the file stopped making sense.
    last: std::cell::Cell<u64>,
}

impl File {
    fn open(path: PathBuf, tag: &[u8], most_bytes: u64) -> Result<Self> {
        let bytes = read_up_to(&path, most_bytes)?;
        match bytes.strip_prefix(b"HPCTOOLKIT").and_then(|rest| rest.strip_prefix(tag)) {
            Some([4, ..]) => Ok(Self { path, bytes, last: 0.into() }),
            _ => Err(Error::input(&path, "no header of an HPCToolkit database of format 4 at offset 0")),
        }
    }

    /// The two sections that say which thread each profile is. The metrics after them can take gigabytes.
    fn open_identities(path: PathBuf) -> Result<Self> {
        let header = Self::open(path, b"prof", 48)?;
        let end = |index: u64| header.section(index)?.checked_add(header.u64(16, 16 * index)?);
        let (infos, tuples) = end(0).zip(end(1)).ok_or_else(|| header.broken())?;
        Self::open(header.path, b"prof", infos.max(tuples))
    }

    fn at(&self, base: u64, field: u64) -> Option<Cursor<'_>> {
        self.last.set(base);
        Some(Cursor::new(self.bytes.get(usize::try_from(base.checked_add(field)?).ok()?..)?, false))
    }

    fn u64(&self, base: u64, field: u64) -> Option<u64> {
        self.at(base, field)?.u64()
    }

    fn section(&self, index: u64) -> Option<u64> {
        self.u64(24, 16 * index)
    }

    /// The string that a field points to; `None` for a null pointer too.
    fn string(&self, base: u64, field: u64) -> Option<std::borrow::Cow<'_, str>> {
        self.at(self.u64(base, field).filter(|&pointer| pointer > 0)?, 0)?.c_string().map(text)
    }

    fn broken(&self) -> Error {
        Error::input(&self.path, format!("cut off or inconsistent at offset {}", self.last.get()))
    }
}

/// A function at one place in the tree of calling contexts.
struct Frame {
    parent: Option<usize>,
    depth: usize,
    kind: u32,
}

#[derive(Default)]
struct Contexts {
    frames: Vec<Frame>,
    /// The frame that each context lies in.
    frame_of: Map<u32, usize>,
}

fn read_database(path: &Path, request: &Request) -> Result<(u64, Recording)> {
    let meta = File::open(path.into(), b"meta", u64::MAX)?;
    if !path.with_file_name("trace.db").exists() {
        return Err(Error::input(path, "the database has no trace.db; record with `hpcrun -t`"));
    }
    let profiles = File::open_identities(path.with_file_name("profile.db"))?;
    let trace = File::open(path.with_file_name("trace.db"), b"trce", u64::MAX)?;
    let mut builder = Builder::new(path, NAME, request.columns);
    let contexts = Contexts::read(&meta, &mut builder).ok_or_else(|| meta.broken())?;
    let header = (|| {
        let mut header = trace.at(trace.section(0)?, 0)?;
        let (entries, count, size, _padding) = (header.u64()?, header.u32()?, header.u8()?, header.take(3)?);
        let entries = trace.at(entries, 0)?.take_items(count, size.into()).filter(|_| size >= 24)?;
        Some((entries.rest.chunks(size.into()), time(header.u64()?), time(header.u64()?)))
    })();
    let (entries, origin_ns, end_ns) = header.ok_or_else(|| trace.broken())?;
    // Traces do not overlap, so that together they cannot be longer than the file.
    let mut budget = trace.bytes.len();
    for entry in entries {
        request.progress.advance(0)?;
        let field = |offset: usize| Cursor::new(&entry[offset..], false).u64().expect("an entry has 24 bytes");
        let (profile, start, end) = (field(0) as u32, field(8), field(16));
        let thread = add_thread(&meta, &profiles, profile, origin_ns, &mut builder).ok_or_else(|| profiles.broken())?;
        let stored = trace.at(start, 0).map_or(&[][..], |cursor| cursor.rest);
        let samples = &stored[..(end.saturating_sub(start) as usize).min(stored.len()).min(budget)];
        budget -= samples.len();
        let is_whole = end.checked_sub(start) == Some(samples.len() as u64);
        if !is_whole {
            let path = trace.path.display();
            builder.tally.damage("truncated", || format!("{path} lacks samples after offset {start}"));
        }
        contexts.replay(samples, thread, is_whole.then_some(end_ns), &mut builder);
    }
    Ok(builder.finish())
}

fn time(nanoseconds: u64) -> i64 {
    nanoseconds.min(1 << 62) as i64
}

fn add_thread(meta: &File, profiles: &File, index: u32, origin_ns: i64, builder: &mut Builder<u32>) -> Option<u32> {
    let mut header = profiles.at(profiles.section(0)?, 0)?;
    let (first, _count, size) = (header.u64()?, header.u32()?, header.u8()?);
    let tuple = profiles.u64(first, u64::from(index) * u64::from(size) + 32)?;
    let (kind_names, mut ids) = (meta.u64(meta.section(1)?, 0)?, profiles.at(tuple, 8)?);
    let (mut node, mut rank, mut tid) = (None, None, None);
    for _ in 0..profiles.at(tuple, 0)?.u16()? {
        let (kind, logical, physical) = (ids.u32()? as u8, ids.u32()?, ids.u64()?);
        match &*meta.string(kind_names, 8 * u64::from(kind))? {
            "NODE" => node = Some(physical),
            "RANK" => rank = Some(i64::from(logical)),
            "THREAD" | "GPUSTREAM" => tid = Some(i64::from(logical)),
            _ => {}
        }
    }
    let process = builder.process(rank.or(node.map(|node| !(node as i64))), || Process {
        host: node.map(|node| format!("{node:x}").into()),
        rank: rank.map(|rank| (rank, NAME.into())),
        origin_ns: Some(origin_ns),
        ..Process::default()
    });
    Some(builder.thread(process, index, tid))
}

impl Contexts {
    fn read(meta: &File, builder: &mut Builder<u32>) -> Option<Self> {
        let mut contexts = Self::default();
        let mut header = meta.at(meta.section(3)?, 0)?;
        let (entries, count, size) = (header.u64()?, header.u16()?, header.u8()?);
        // Contexts whose children are still to be read.
        let mut pending = Vec::new();
        for entry in (0..count).map(|index| entries.saturating_add(u64::from(index) * u64::from(size))) {
            let frame = contexts.add_frame(None, builder.kind(&meta.string(entry, 24)?, "entry"));
            contexts.frame_of.insert(meta.at(entry, 16)?.u32()?, frame);
            pending.push((entry, frame));
        }
        while let Some((context, parent)) = pending.pop() {
            let (size, mut child) = (meta.u64(context, 0)?, meta.u64(context, 8)?);
            let end = child.checked_add(size)?;
            while child < end {
                let mut fields = meta.at(child, 16)?;
                let (id, flags, _relation) = (fields.u32()?, fields.u8()?, fields.u8()?);
                let (is_function, words) = (fields.u8()? == 0, fields.u8()?);
                let mut frame = parent;
                if is_function {
                    let function = if flags & 1 == 1 { Some(meta.u64(child, 32)?) } else { None };
                    let name = function.and_then(|function| meta.string(function, 0));
                    let kind = builder.kind(name.as_deref().unwrap_or("<unknown function>"), "function");
                    frame = contexts.add_frame(Some(parent), kind);
                }
                // An id that comes twice would be a cycle.
                contexts.frame_of.try_insert(id, frame).ok()?;
                pending.push((child, frame));
                child += 32 + 8 * u64::from(words);
            }
        }
        Some(contexts)
    }

    fn add_frame(&mut self, parent: Option<usize>, kind: u32) -> usize {
        let depth = parent.map_or(0, |parent| self.frames[parent].depth + 1);
        self.frames.push(Frame { parent, depth, kind });
        self.frames.len() - 1
    }

    /// Calls that are open after the last sample end at `end_ns`, or without it at that sample.
    fn replay(&self, samples: &[u8], thread: u32, end_ns: Option<i64>, builder: &mut Builder<u32>) {
        let (mut samples, mut now) = (Cursor::new(samples, false), 0);
        let (mut stack, mut entered): (Vec<usize>, Vec<usize>) = Default::default();
        while let (Some(sampled), Some(context)) = (samples.u64(), samples.u32()) {
            now = time(sampled);
            let mut frame = self.frame_of.get(&context).copied();
            if frame.is_none() && context != 0 {
                builder.tally.damage("undefined_context", || format!("a sample names context {context}"));
            }
            while let Some(new) = frame.filter(|&frame| stack.get(self.frames[frame].depth) != Some(&frame)) {
                entered.push(new);
                frame = self.frames[new].parent;
            }
            for _ in stack.drain(frame.map_or(0, |common| self.frames[common].depth + 1)..) {
                builder.events.leave(None, now);
            }
            for frame in entered.drain(..).rev() {
                let event = Event { thread, kind: self.frames[frame].kind, start_ns: now, ..Event::default() };
                builder.events.enter(0, false, event, "{}");
                stack.push(frame);
            }
        }
        while builder.events.leave(None, end_ns.unwrap_or(now)) {}
    }
}
