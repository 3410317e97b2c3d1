//! Finds traces, and answers questions about them.
//!
//! A [`Trace`] names the inputs and reads them on demand into a [`Job`]. Each analysis is a function of a `Job`,
//! never of a format, and [`tables`] offers them all to SQL.

mod busy;
pub mod calls;
pub mod cells;
pub mod comm;
pub mod compare;
mod conversion;
pub mod darshan;
pub mod export;
pub mod findings;
mod grouping;
mod inputs;
pub mod intervals;
pub mod io;
pub mod iterations;
pub mod job;
mod merge;
pub mod output;
pub mod pipit;
mod query;
pub mod readings;
mod remote;
mod sorting;
mod store;
pub mod summary;
pub mod system;
pub mod tables;
mod trace;
pub mod training;
pub mod units;

use dft_model::table::{RecordBatch, Row};
pub use dft_model::{Error, Problem, Result, Severity};
pub use dft_sql::{Cluster, MemoryTable, Table};
pub use inputs::{Input, Inputs};
pub use job::{Filter, Job, Options, RunChoice};
pub use merge::{Merged, merge};
pub use query::{QueryRows, Session};
use rayon::prelude::*;
pub use remote::TraceWorker;
pub use trace::{Remarks, Trace, set_threads, threads};

/// The rows that an analysis gives, and what a reader must know to take them rightly.
#[derive(Clone, Debug)]
pub struct Answer {
    pub rows: RecordBatch,
    pub notes: Vec<String>,
    /// How many more rows follow these, where only the first were asked for.
    pub further_rows: usize,
}

impl From<RecordBatch> for Answer {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, notes: Vec::new(), further_rows: 0 }
    }
}

impl Answer {
    /// Each column is a pass over the rows, so they are taken as many at a time as stay in the cache.
    pub fn of<R: Row + Sync>(rows: &[R]) -> Self {
        const PART_ROWS: usize = 4096;
        let rows = if rows.len() <= PART_ROWS {
            R::batch(rows)
        } else {
            let parts: Vec<RecordBatch> = rows.par_chunks(PART_ROWS).map(R::batch).collect();
            arrow::compute::concat_batches(parts[0].schema_ref(), &parts).expect("parts of one table")
        };
        rows.into()
    }

    pub fn with_notes(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }
}

pub fn describe_problem(problem: &Problem) -> String {
    let source = problem.source.as_ref().map(|source| format!("{source}: ")).unwrap_or_default();
    let count = if problem.count > 1 { format!(" [{} times]", units::count(problem.count)) } else { String::new() };
    format!("{source}{}{count}", problem.detail)
}

/// One message for each kind of problem, the worst first, however many inputs have it.
pub fn problem_messages(problems: &[Problem]) -> Vec<(Severity, String)> {
    let mut sorted: Vec<&Problem> = problems.iter().collect();
    sorted.sort_by_key(|problem| (std::cmp::Reverse(problem.severity), problem.kind));
    let message = |same: &[&Problem]| {
        let mut text = describe_problem(same[0]);
        if same.len() > 1 {
            text += &format!(
                "; likewise in {} (see the problems table)",
                units::counted(same.len() as i64 - 1, "more input")
            );
        }
        (same[0].severity, text)
    };
    sorted.chunk_by(|a, b| (a.severity, a.kind) == (b.severity, b.kind)).map(message).collect()
}
