//! Narrows a job to a time window, some ranks or hosts, or files under some paths.

use std::ops::{Range, RangeInclusive};

use arrow::array::BooleanArray;
use dft_model::{Error, EventChunk, Kind, Process, Recording, Result};
use serde::{Deserialize, Serialize};

use super::{Job, retain_events};
use crate::units;

/// Empty lists and missing bounds keep everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    /// Keeps what starts in `from_ns..to_ns`, counted from the job's start.
    pub from_ns: Option<i64>,
    pub to_ns: Option<i64>,
    pub ranks: Vec<RangeInclusive<i64>>,
    pub hosts: Vec<String>,
    /// Keeps I/O on files whose path starts with one of these, and all that is not I/O.
    pub paths: Vec<String>,
}

impl Filter {
    /// Parses `3` or `0-7`.
    pub fn parse_ranks(text: &str) -> Result<RangeInclusive<i64>> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
        range
            .filter(|range| !range.is_empty())
            .ok_or_else(|| Error::Usage(format!("'{text}' is not a rank or a range such as 0-7")))
    }

    fn keeps(&self, process: &Process) -> bool {
        let rank = process.rank.as_ref().map(|(rank, _)| rank);
        (self.ranks.is_empty() || rank.is_some_and(|rank| self.ranks.iter().any(|ranks| ranks.contains(rank))))
            && (self.hosts.is_empty() || self.hosts.iter().any(|host| process.host.as_deref() == Some(host)))
    }
}

/// Whether a record is I/O and, if so, on which file.
#[derive(Clone, Copy)]
pub(super) enum Target {
    NotIo,
    Io(Option<u32>),
}

impl Target {
    fn of(kind: &Kind, file: Option<u32>) -> Self {
        if kind.io.is_some() { Self::Io(file) } else { Self::NotIo }
    }
}

/// A filter, in terms of one job's ids and clocks.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sieve {
    threads: Vec<bool>,
    /// On the aligned clock, with each thread's offset from that.
    window: Option<(Range<i64>, Vec<i64>)>,
    files: Option<Vec<bool>>,
}

impl Sieve {
    pub fn of_threads(threads: Vec<bool>) -> Self {
        Self { threads, window: None, files: None }
    }

    pub fn needs_files(&self) -> bool {
        self.files.is_some()
    }

    #[inline]
    fn keeps(&self, thread: u32, time: Option<i64>, target: Target) -> bool {
        let on_path = match (target, &self.files) {
            (Target::Io(file), Some(files)) => file.is_some_and(|file| files[file as usize]),
            _ => true,
        };
        let in_window = |(time, (window, offsets)): (i64, &(Range<i64>, Vec<i64>))| {
            window.contains(&(time - offsets[thread as usize]))
        };
        self.threads[thread as usize] && time.zip(self.window.as_ref()).is_none_or(in_window) && on_path
    }

    pub fn sift(&self, chunk: &mut EventChunk, kinds: &[Kind]) {
        chunk.retain(&flags(chunk, kinds, |thread, time, target| self.keeps(thread, time, target)));
    }
}

fn flags(chunk: &EventChunk, kinds: &[Kind], keep: impl Fn(u32, Option<i64>, Target) -> bool) -> Vec<bool> {
    let target = |row: usize| Target::of(&kinds[chunk.kind.at(row) as usize], chunk.file.get(row));
    (0..chunk.len()).map(|row| keep(chunk.thread.at(row), Some(chunk.start.at(row)), target(row))).collect()
}

impl Job {
    /// Applies a filter, and notes how much it left out. Ranks and epochs stay as the whole job has them.
    pub fn apply(&mut self, filter: &Filter) -> Result<()> {
        if *filter == Filter::default() { Ok(()) } else { self.narrow(filter, None) }
    }

    /// Keeps the records other than events whose thread and time `keep` accepts, and all that have no time.
    pub(crate) fn retain_moments(&mut self, keep: impl Fn(u32, i64) -> bool + Sync) {
        let events = std::mem::take(&mut self.recording.events);
        retain_records(&mut self.recording, |thread, time, _| time.is_none_or(|time| keep(thread, time)));
        self.recording.events = events;
    }

    /// As [`apply`](Self::apply), and keeps `only` the flagged threads.
    pub(crate) fn narrow(&mut self, filter: &Filter, only: Option<&[bool]>) -> Result<()> {
        let timed = filter.from_ns.is_some() || filter.to_ns.is_some();
        if timed && !self.counters.is_empty() {
            return Err(Error::Missing(
                "a time window needs timed calls, and these inputs have totals for the whole run".into(),
            ));
        }
        if filter.from_ns.zip(filter.to_ns).is_some_and(|(from, to)| from >= to) {
            return Err(Error::Usage("the time window ends before it starts".into()));
        }
        self.steps();
        let size = |job: &Job| (job.event_count() + job.aggregates.len() + job.counters.len()) as i64;
        let before = size(self);
        let origin = self.span.map_or(0, |(start, _)| start);
        let from = filter.from_ns.map_or(i64::MIN, |from| origin.saturating_add(from));
        let to = filter.to_ns.map_or(i64::MAX, |to| origin.saturating_add(to));

        let processes = &self.recording.processes;
        self.selected.iter_mut().zip(processes).for_each(|(selected, process)| *selected &= filter.keeps(process));
        let threads =
            self.per_thread(|thread| self.is_selected(thread) && only.is_none_or(|only| only[thread as usize]));
        if only.is_some() {
            self.selected.fill(false);
            for (thread, _) in self.recording.threads.iter().zip(&threads).filter(|(_, kept)| **kept) {
                self.selected[thread.process as usize] = true;
            }
        }
        let is_on_path = |file: &str| filter.paths.iter().any(|prefix| file.starts_with(prefix));
        let sieve = Sieve {
            threads,
            window: Some((from..to, self.clock_offsets.clone())),
            files: (!filter.paths.is_empty()).then(|| self.files.iter().map(is_on_path).collect()),
        };
        retain_records(&mut self.recording, |thread, time, target| sieve.keeps(thread, time, target));
        (self.sieve, self.whole) = (Some(sieve), false);

        if only.is_some() || !(filter.ranks.is_empty() && filter.hosts.is_empty()) {
            self.span = self.extent(&self.selected);
        }
        self.span = self.span.map(|(start, end)| (start.clamp(from, to), end.clamp(from, to)));
        let mut bounds = vec![None; self.processes.len()];
        for (thread, offset) in self.threads.iter().zip(&self.clock_offsets) {
            let kept = self.selected[thread.process as usize];
            bounds[thread.process as usize] =
                kept.then_some((from.saturating_add(*offset), to.saturating_add(*offset)));
        }
        self.epochs.clip(&bounds);
        self.steps.get_mut().into_iter().for_each(|steps| steps.clip(&bounds));
        self.notes.push(format!(
            "the filters keep {} of {}",
            units::count(size(self)),
            units::counted(before, "record")
        ));
        Ok(())
    }
}

/// Keeps the records that `keep` accepts, given their thread, their time if they have one, and their target.
pub(super) fn retain_records(recording: &mut Recording, keep: impl Fn(u32, Option<i64>, Target) -> bool + Sync) {
    let kinds = recording.kinds.to_vec();
    retain_events(recording, |_, chunk| flags(chunk, &kinds, &keep));
    recording.aggregates.retain(|a| keep(a.thread, Some(a.start_ns), Target::of(&kinds[a.kind as usize], a.file)));
    recording.counters.retain(|c| keep(c.thread, None, Target::Io(c.file)));
    recording.access.retain(|a| keep(a.totals.thread, None, Target::Io(a.totals.file)));
    recording.heatmaps.retain(|h| keep(h.thread, None, Target::Io(None)));
    recording.samples.retain(|s| keep(s.thread, Some(s.time_ns), Target::NotIo));
    recording.metadata.retain(|m| keep(m.thread, None, Target::NotIo));
    recording.messages.retain(|m| keep(m.send_thread, Some(m.send_ns), Target::NotIo));
    recording.collectives.retain(|c| keep(c.thread, Some(c.start_ns), Target::NotIo));
    recording.instants.retain(|i| keep(i.thread, Some(i.time_ns), Target::NotIo));
    for records in &mut recording.raw_records {
        let kept = |&(thread, file): &(u32, Option<u32>)| keep(thread, None, Target::Io(file));
        let flags = BooleanArray::from(records.owners.iter().map(kept).collect::<Vec<_>>());
        records.batch = arrow::compute::filter_record_batch(&records.batch, &flags).expect("one flag for each row");
        records.owners.retain(kept);
    }
}
