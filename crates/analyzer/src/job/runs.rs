//! Keeps runs that can be told apart from being summed unasked.

use std::fmt::Write;

use dft_model::{Error, Process, Recording, Result, Text};
use serde::{Deserialize, Serialize};

use super::filter::retain_records;
use crate::units;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RunChoice {
    /// Fail if the inputs hold several runs.
    #[default]
    Single,
    Named(String),
    /// Take all runs as one workflow.
    All,
}

impl From<&str> for RunChoice {
    fn from(text: &str) -> Self {
        if text == "all" { Self::All } else { Self::Named(text.into()) }
    }
}

/// The run ids, in order of their start.
pub(crate) fn runs_of(recording: &Recording) -> Vec<Text> {
    let mut runs: Vec<_> = recording
        .processes
        .iter()
        .filter(|process| !process.left_out)
        .filter_map(|process| Some((process.run.clone()?, process.start_ns)))
        .collect();
    runs.sort();
    runs.dedup_by(|later, first| later.0 == first.0);
    runs.sort_by_key(|&(_, start)| start);
    runs.into_iter().map(|(run, _)| run).collect()
}

/// Drops the records of other runs, and returns which processes remain.
pub(super) fn select(recording: &mut Recording, choice: &RunChoice) -> Result<Vec<bool>> {
    let runs = runs_of(recording);
    match choice {
        RunChoice::Single if runs.len() > 1 => Err(Error::Input(format!(
            "the inputs hold {} separate runs:\n{}\
             Choose one with --run ID, see them side by side with `dft-analyze compare`, \
             or take them as one workflow with --run all.",
            runs.len(),
            listing(recording, &runs)
        ))),
        RunChoice::Named(name) if runs.iter().any(|run| **run == **name) => {
            let selected: Vec<bool> = recording
                .processes
                .iter()
                .map(|process| !process.left_out && process.run.as_deref() == Some(name))
                .collect();
            let threads: Vec<bool> = recording.threads.iter().map(|thread| selected[thread.process as usize]).collect();
            retain_records(recording, |thread, _, _| threads[thread as usize]);
            Ok(selected)
        }
        RunChoice::Named(name) if runs.is_empty() => {
            Err(Error::Input(format!("there is no run {name}: the inputs hold one run, without an id")))
        }
        RunChoice::Named(name) => Err(Error::Input(format!(
            "there is no run {name}; the runs are:\n{}",
            listing(recording, &runs).trim_end()
        ))),
        RunChoice::Single | RunChoice::All => Ok(recording.processes.iter().map(|process| !process.left_out).collect()),
    }
}

fn listing(recording: &Recording, runs: &[Text]) -> String {
    const LISTED: usize = 20;
    let mut text = String::new();
    for run in runs.iter().take(LISTED) {
        let of_run = |process: &&Process| process.run.as_ref() == Some(run) && !process.shared;
        let members: Vec<&Process> = recording.processes.iter().filter(of_run).collect();
        let first = members.iter().min_by_key(|process| process.start_ns);
        let start = first.and_then(|process| process.start_ns).map(units::moment).unwrap_or_default();
        let command = first.and_then(|process| process.command.as_deref()).unwrap_or_default();
        let processes = units::counted(members.len() as i64, "process");
        let _ = writeln!(text, "  {run}  {start}  {processes}  {command:.60}");
    }
    if runs.len() > LISTED {
        let _ = writeln!(text, "  and {} more", runs.len() - LISTED);
    }
    text
}
