//! Finds each process's epochs, from whichever marking it has, and gives every event its epoch.

use std::collections::BTreeMap;

use dft_model::{EventChunk, Map, Recording};
use serde::{Deserialize, Serialize};

use super::Role;
use super::marks::{Mark, Marks};
use super::roles::split_number;
use super::windows::{self, Draft, Place, Window, add_uncovered, from_tags, locate, numbered};
use crate::intervals::Interval;
use crate::job::ancestors;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EpochWindows {
    /// The distinct epoch numbers, in order. An index into these is a slot; one more stands for "no epoch".
    pub numbers: Vec<i64>,
    /// Whether tags made the windows, for want of epoch regions.
    pub from_tags: bool,
    own: Vec<Vec<Window>>,
    /// For each thread, the process whose windows apply to it.
    owner_of_thread: Vec<u32>,
    is_region: Vec<bool>,
}

impl EpochWindows {
    pub(crate) fn find(recording: &Recording, marks: &Marks, parents: &[Option<u32>]) -> Self {
        let mut markers = marker_windows(recording);
        let processes = 0..recording.processes.len();
        let marked = |process| {
            let mut drafts = region_windows(recording, marks.with_role(process, Role::Epoch));
            add_uncovered(&mut drafts, markers.remove(&process).unwrap_or_default());
            for draft in drafts.iter_mut().filter(|draft| draft.tag.is_none()) {
                draft.tag = commonest_tag(marks.of(process), draft);
            }
            numbered(&drafts)
        };
        let mut own: Vec<Vec<Window>> = processes.map(marked).collect();
        let from_tags = own.iter().all(Vec::is_empty);
        if from_tags {
            own = tag_windows(marks, parents);
        }
        let mut numbers: Vec<i64> = own.iter().flatten().map(|window| window.number).collect();
        numbers.sort_unstable();
        numbers.dedup();
        for window in own.iter_mut().flatten() {
            window.slot = numbers.partition_point(|&number| number < window.number) as u32;
        }
        let is_region = recording.kinds.iter().map(|kind| kind.io.is_none()).collect();
        Self { numbers, from_tags, own, owner_of_thread: Vec::new(), is_region }
    }

    /// Gives processes without windows those of their nearest ancestor, or else of their rank.
    pub(crate) fn share(&mut self, recording: &Recording, parents: &[Option<u32>]) {
        let rank = |process: usize| recording.processes[process].rank.as_ref().map(|&(rank, _)| rank);
        let mut of_rank = Map::new();
        self.owners()
            .filter_map(|owner| Some((rank(owner)?, owner)))
            .for_each(|(rank, owner)| drop(of_rank.try_insert(rank, owner)));
        let owner = |process: usize| {
            let in_family =
                std::iter::once(process).chain(ancestors(parents, process)).find(|&kin| !self.own[kin].is_empty());
            in_family.or_else(|| of_rank.get(&rank(process)?).copied()).unwrap_or(process) as u32
        };
        self.owner_of_thread = recording.threads.iter().map(|thread| owner(thread.process as usize)).collect();
    }

    /// The processes that have windows of their own, in order.
    pub fn owners(&self) -> impl Iterator<Item = usize> {
        (0..self.own.len()).filter(|&process| !self.own[process].is_empty())
    }

    pub fn own(&self, process: usize) -> &[Window] {
        &self.own[process]
    }

    /// The slot of what lies outside every window.
    pub fn outside(&self) -> u32 {
        self.numbers.len() as u32
    }

    pub fn number(&self, slot: u32) -> Option<i64> {
        self.numbers.get(slot as usize).copied()
    }

    /// The slot of an event. `hint` carries over from the event before, and may start as anything.
    #[inline(always)]
    pub fn slot(&self, chunk: &EventChunk, row: usize, hint: &mut usize) -> u32 {
        let windows = &self.own[self.owner_of_thread[chunk.thread.at(row) as usize] as usize];
        match locate(windows, (chunk.start.at(row), chunk.end(row)), self.is_region[chunk.kind.at(row) as usize], hint)
        {
            Place::In(index) => windows[index].slot,
            Place::Outside | Place::Around => self.outside(),
        }
    }

    /// Cuts each process's windows to its bounds; a process without bounds loses them.
    pub(crate) fn clip(&mut self, bounds: &[Option<Interval>]) {
        self.own.iter_mut().zip(bounds).for_each(|(own, &bounds)| windows::clip(own, bounds));
    }
}

fn region_windows<'a>(recording: &Recording, regions: impl Iterator<Item = &'a Mark>) -> Vec<Draft> {
    // Loop bodies come first: they are the most exact of the ways to mark an epoch.
    let mut by_marking: BTreeMap<(bool, &str), Vec<Draft>> = BTreeMap::new();
    for region in regions {
        let (stem, number) = split_number(&recording.kinds[region.kind as usize].name);
        let is_body = stem.ends_with(".block") || stem.ends_with(".yield");
        let draft = Draft { start: region.start, end: region.end, tag: number.or(region.epoch) };
        by_marking.entry((!is_body, stem)).or_default().push(draft);
    }
    let mut windows = Vec::new();
    by_marking.into_values().for_each(|drafts| add_uncovered(&mut windows, drafts));
    windows
}

/// Windows between `epoch.start` and `epoch.end` records. A killed process's last one runs to its end.
fn marker_windows(recording: &Recording) -> Map<usize, Vec<Draft>> {
    let mut markers: Map<usize, Vec<(i64, bool)>> = Map::new();
    for record in &recording.metadata {
        if let Some(name) = record.name.as_deref().filter(|name| dft_pfw_reader::is_epoch_marker(name))
            && let Some(time) = record.value.as_ref().and_then(|value| value.parse().ok())
        {
            markers.entry(recording.process_of(record.thread)).or_default().push((time, name == "epoch.start"));
        }
    }
    let pair_up = |(process, mut markers): (usize, Vec<(i64, bool)>)| {
        markers.sort_unstable();
        let ends = markers.iter().skip(1).map(|&(time, _)| time).chain(recording.processes[process].end_ns);
        let starts = markers.iter().zip(ends).filter(|((_, is_start), _)| *is_start);
        (process, starts.map(|(&(start, _), end)| Draft { start, end, tag: None }).collect())
    };
    markers.into_iter().map(pair_up).collect()
}

fn commonest_tag(marks: &[Mark], window: &Draft) -> Option<i64> {
    let from = marks.partition_point(|mark| mark.start < window.start);
    let within = marks[from..].iter().take_while(|mark| mark.start < window.end).filter(|mark| mark.end <= window.end);
    let mut counts: BTreeMap<i64, usize> = BTreeMap::new();
    within.filter_map(|mark| mark.epoch).for_each(|tag| *counts.entry(tag).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(tag, _)| tag)
}

/// Loader workers tag their events too, so tags make windows only in the processes that train.
fn tag_windows(marks: &Marks, parents: &[Option<u32>]) -> Vec<Vec<Window>> {
    let tagged = |process: usize| marks.of(process).iter().filter_map(|mark| Some((mark, mark.epoch?)));
    let trains =
        |process: usize| tagged(process).any(|(mark, _)| matches!(mark.role, Some(Role::Compute | Role::Body)));
    let trainers: Vec<bool> = (0..parents.len()).map(trains).collect();
    let has_tags: Vec<bool> = (0..parents.len()).map(|process| tagged(process).next().is_some()).collect();
    let any_trainer = trainers.contains(&true);
    let owns = |process: usize| match any_trainer {
        true => trainers[process],
        false => !ancestors(parents, process).any(|ancestor| has_tags[ancestor]),
    };
    let windows = |process| {
        let drafts = if owns(process) { from_tags(tagged(process)) } else { Vec::new() };
        drafts
            .iter()
            .filter_map(|draft| Some(Window { start: draft.start, end: draft.end, number: draft.tag?, slot: 0 }))
            .collect()
    };
    (0..parents.len()).map(windows).collect()
}
