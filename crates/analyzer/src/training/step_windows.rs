//! Finds each training process's steps.

use dft_model::EventChunk;
use serde::{Deserialize, Serialize};

use super::Role;
use super::marks::{Mark, Marks};
use super::roles::split_number;
use super::windows::{self, Draft, Place, Window, add_uncovered, from_tags, locate, numbered};
use crate::intervals::Interval;
use crate::job::{Job, ancestors};

/// For each process, its own steps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepWindows(Vec<Vec<Window>>);

impl StepWindows {
    pub(crate) fn find(job: &Job, marks: &Marks) -> Self {
        let mut steps: Vec<Vec<Window>> =
            (0..job.processes.len()).map(|process| of_process(job, marks, process)).collect();
        // A loader worker's own loop and tags count batches that it prepares, not steps of the job.
        let found: Vec<bool> = steps.iter().map(|steps| !steps.is_empty()).collect();
        for (process, steps) in steps.iter_mut().enumerate() {
            let trains =
                !job.epochs.own(process).is_empty() || marks.with_role(process, Role::Compute).next().is_some();
            if !trains && ancestors(&job.parents, process).any(|ancestor| found[ancestor]) {
                steps.clear();
            }
        }
        Self(steps)
    }

    pub fn own(&self, process: usize) -> &[Window] {
        &self.0[process]
    }

    /// Where an event lies among the steps of `process`.
    #[inline]
    pub fn place(&self, process: usize, chunk: &EventChunk, row: usize, is_region: bool, hint: &mut usize) -> Place {
        locate(&self.0[process], (chunk.start.at(row), chunk.end(row)), is_region, hint)
    }

    pub(crate) fn clip(&mut self, bounds: &[Option<Interval>]) {
        self.0.iter_mut().zip(bounds).for_each(|(own, &bounds)| windows::clip(own, bounds));
    }
}

fn of_process(job: &Job, marks: &Marks, process: usize) -> Vec<Window> {
    let epochs = job.epochs.own(process);
    let mut hint = 0;
    let mut placed: Vec<(Place, &Mark)> =
        marks.of(process).iter().map(|mark| (locate(epochs, (mark.start, mark.end), true, &mut hint), mark)).collect();
    placed.retain(|&(place, mark)| place != Place::Around && mark.role != Some(Role::Epoch));
    let by_tags = !marks.of(process).iter().any(|mark| matches!(mark.role, Some(Role::Step | Role::Wait)));
    let mut steps: Vec<Window> = Vec::new();
    for same in placed.chunk_by(|a, b| a.0 == b.0) {
        let slot = match same[0].0 {
            Place::In(index) => epochs[index].slot,
            _ => job.epochs.outside(),
        };
        let marks: Vec<&Mark> = same.iter().map(|&(_, mark)| mark).collect();
        for step in numbered(&within_epoch(job, &marks, by_tags && (epochs.is_empty() || slot != job.epochs.outside())))
        {
            if let Some(before) = steps.last_mut() {
                before.end = before.end.min(step.start);
            }
            steps.push(Window { slot, ..step });
        }
    }
    steps
}

/// By step regions, or else from each wait for a batch through the work on it. Tags serve where neither exists.
fn within_epoch(job: &Job, marks: &[&Mark], by_tags: bool) -> Vec<Draft> {
    if by_tags {
        return from_tags(marks.iter().filter_map(|&mark| Some((mark, mark.step?))));
    }
    let region = |mark: &&Mark| {
        let number = split_number(&job.kinds[mark.kind as usize].name).1;
        Draft { start: mark.start, end: mark.end, tag: number.or(mark.step) }
    };
    let mut drafts = Vec::new();
    add_uncovered(&mut drafts, marks.iter().filter(|mark| mark.role == Some(Role::Step)).map(region).collect());
    if !drafts.is_empty() {
        return drafts;
    }
    let (mut worked, mut body_end) = (true, None);
    let has_work = marks.iter().any(|mark| matches!(mark.role, Some(Role::Compute | Role::Body)));
    for mark in marks {
        match (mark.role, drafts.last_mut()) {
            // Several waits in a row, or one inside another, are for one batch.
            (Some(Role::Wait), Some(step)) if mark.start < step.end || (has_work && !worked) => {
                step.end = step.end.max(mark.end)
            }
            (Some(Role::Wait), _) => {
                drafts.push(Draft { start: mark.start, end: mark.end, tag: mark.step });
                (worked, body_end) = (false, None);
            }
            // A loop that is left by `break` records neither the wait for its last batch nor that body.
            (Some(Role::Compute), _) if let Some(start) = body_end.take_if(|end| *end <= mark.start) => {
                drafts.push(Draft { start, end: mark.end, tag: None });
            }
            (Some(Role::Compute | Role::Body), Some(step)) => {
                body_end = if mark.role == Some(Role::Body) { Some(mark.end) } else { body_end };
                (step.end, step.tag, worked) = (step.end.max(mark.end), step.tag.or(mark.step), true);
            }
            _ => {}
        }
    }
    // The last wait only learns that there is no batch left.
    if has_work && !worked {
        drafts.pop();
    }
    drafts
}
