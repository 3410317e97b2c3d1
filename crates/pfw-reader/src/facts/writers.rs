//! Gives each split's threads their host and time unit, by replaying each file's declarations in order.

use dft_model::{Interner, Map, Set, Text};

use super::units::{scale, undeclared_unit};
use crate::decode::{Declared, HostRef, Notes};
use crate::fields::Key;
use crate::scan::Split;

/// The scope within which a pid names one process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Host {
    Named(Text),
    /// A hash that nothing defines.
    Hashed(Key),
    /// Without a host: the file, and which of the files that were joined to make it.
    File(u32, u32),
}

/// A stretch of one thread's records, with its context resolved.
pub(super) struct Writer {
    pub input: u32,
    /// Index into [`Writers::hosts`].
    pub host: u32,
    pub pid: Option<i64>,
    pub tid: Option<i64>,
    pub unit: i64,
    /// The first and last start of its events, in nanoseconds.
    pub starts: Option<(i64, i64)>,
    /// False if it has nothing but untimed metadata.
    pub timed: bool,
}

pub(super) struct Writers {
    pub hosts: Interner<Host>,
    pub of_split: Vec<Vec<Writer>>,
    /// Orders inputs by which copy of a record to keep: a process's own file before one that joins several.
    pub preference: Vec<(usize, u32)>,
}

/// What the lines so far have declared in one file.
#[derive(Default)]
struct Context {
    part: u32,
    host_names: Map<Key, Text>,
    host_of_pid: Map<Option<i64>, u32>,
    unit_of_pid: Map<Option<i64>, i64>,
    latest_unit: Option<i64>,
    /// Writers without a host so far, in case a later record of their pid has one.
    hostless: Map<Option<i64>, Vec<(usize, usize)>>,
}

impl Writers {
    pub fn resolve(splits: &[Split], notes: &[&Notes]) -> Self {
        let (mut names_anywhere, mut units_anywhere) = (Map::default(), Vec::new());
        for (_, declared) in notes.iter().flat_map(|notes| &notes.declarations) {
            match declared {
                Declared::Host { key, name, .. } => drop(names_anywhere.try_insert(*key, name)),
                Declared::Unit { nanoseconds, .. } if !units_anywhere.contains(nanoseconds) => {
                    units_anywhere.push(*nanoseconds);
                }
                _ => {}
            }
        }
        let mut all = Self { hosts: Interner::default(), of_split: Vec::new(), preference: Vec::new() };
        let mut context = Context::default();
        for (index, (split, notes)) in splits.iter().zip(notes).enumerate() {
            if split.range.start == 0 {
                context = Context::default();
            }
            all.of_split.push(Vec::new());
            let mut declarations = notes.declarations.iter().peekable();
            for local in 0..=notes.threads.len() {
                while let Some((_, declared)) = declarations.next_if(|(before, _)| *before <= local) {
                    context.declare(declared, &mut all.hosts);
                }
                let Some(thread) = notes.threads.get(local) else { break };
                let stated = match &thread.host {
                    HostRef::Name(name) => Some(Host::Named(name.clone())),
                    HostRef::Hash(key) => {
                        let name = context.host_names.get(key).or_else(|| names_anywhere.get(key).copied());
                        Some(name.map_or(Host::Hashed(*key), |name| Host::Named(name.clone())))
                    }
                    HostRef::Unknown => None,
                };
                let stated = stated.map(|host| all.hosts.intern(&host));
                if let Some(host) = stated {
                    context.host_of_pid.entry(thread.pid).or_insert(host);
                    for (split, local) in context.hostless.remove(&thread.pid).unwrap_or_default() {
                        all.of_split[split][local].host = host;
                    }
                }
                let host = stated.or(context.host_of_pid.get(&thread.pid).copied()).unwrap_or_else(|| {
                    context.hostless.entry(thread.pid).or_default().push((index, local));
                    all.hosts.intern(&Host::File(split.input, context.part))
                });
                let unit = context.unit_of_pid.get(&thread.pid).copied();
                let unit =
                    unit.unwrap_or_else(|| undeclared_unit(thread.first_ts, context.latest_unit, &units_anywhere));
                let (pid, tid, timed) = (thread.pid, thread.tid, thread.first_ts.is_some());
                if timed {
                    context.unit_of_pid.insert(pid, unit);
                }
                all.of_split[index].push(Writer { input: split.input, host, pid, tid, unit, starts: None, timed });
            }
            for page in &notes.id_pages {
                let writer = &mut all.of_split[index][page.thread as usize];
                let (first, last) = (scale(page.first_start, writer.unit), scale(page.last_start, writer.unit));
                writer.starts = Some(writer.starts.map_or((first, last), |(a, b)| (a.min(first), b.max(last))));
            }
        }
        all.preference = (0..splits.last().map_or(0, |split| split.input + 1)).map(|input| (0, input)).collect();
        let pids: Set<_> = all.iter().map(|writer| (writer.input, writer.host, writer.pid)).collect();
        pids.iter().for_each(|&(input, ..)| all.preference[input as usize].0 += 1);
        all
    }

    pub fn iter(&self) -> impl Iterator<Item = &Writer> {
        self.of_split.iter().flatten()
    }

    pub fn host_name(&self, host: u32) -> Option<&Text> {
        match &self.hosts[host as usize] {
            Host::Named(name) => Some(name),
            _ => None,
        }
    }
}

impl Context {
    fn declare(&mut self, declared: &Declared, hosts: &mut Interner<Host>) {
        match declared {
            Declared::NewFile => {
                *self =
                    Self { part: self.part + 1, host_names: std::mem::take(&mut self.host_names), ..Self::default() };
            }
            Declared::Host { pid, key, name } => {
                self.host_names.insert(*key, name.clone());
                let host = hosts.intern(&Host::Named(name.clone()));
                // A host record opens a process's trace, so an earlier process's unit no longer holds for the pid.
                if self.host_of_pid.insert(*pid, host).is_some() {
                    self.unit_of_pid.remove(pid);
                }
            }
            Declared::Unit { pid, nanoseconds } => {
                self.unit_of_pid.insert(*pid, *nanoseconds);
                self.latest_unit = Some(*nanoseconds);
            }
        }
    }
}
