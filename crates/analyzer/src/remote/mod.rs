//! Questions that a cluster answers.
//!
//! The executors decode the inputs part by part. One of them then gathers the events, in their compact form, and runs
//! the same function that runs without a cluster. SQL over `events` gathers only what settles the job's facts; with
//! those, each executor makes final rows of its own parts.

mod messages;
mod worker;

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use bytes::Bytes;
use dft_model::table::Row;
use dft_model::{Columns, Error, Result, wire};
use dft_pfw_reader::{Pfw, Scan};
use dft_sql::{MemoryTable, Recipes};
pub(crate) use messages::Facts;
use messages::{Outcome, Part, Question, Reply, Request, Task};
pub use worker::TraceWorker;

use crate::summary::Summary;
use crate::tables::events::Event;
use crate::{Answer, Inputs, Options, Trace};

/// What decodes on its own. Inputs of other formats are read by the executor that gathers.
fn parts(inputs: &Inputs, columns: Columns) -> Result<(Option<Scan>, Vec<Part>)> {
    if let Some(store) = inputs.sole_store()? {
        return Ok((None, store.event_files().map(|(path, file)| Part::Stored { path, file, columns }).collect()));
    }
    let scan = Scan::plan(&inputs.paths_of(&Pfw), columns)?;
    let parts: Vec<Part> = (0..scan.splits().len()).map(|index| Part::Split(scan.only(index), None)).collect();
    Ok(((!parts.is_empty()).then_some(scan), parts))
}

/// `outline` asks for only the events that the job's facts follow from.
fn ask(trace: &Trace, question: Question, columns: Columns, outline: bool) -> Result<(Outcome, Vec<RecordBatch>)> {
    let cluster = trace.cluster().expect("callers have checked");
    let (inputs, columns) = (trace.inputs().for_elsewhere()?, columns.union(Columns::ANALYSIS));
    let (scan, parts) = parts(&inputs, columns).map_err(|error| inputs.as_named(error))?;
    let task = |(index, part)| Bytes::from(wire::encode(&Task { index, part, outline }));
    let tasks: Vec<Bytes> = parts.into_iter().enumerate().map(task).collect();
    let request =
        Request { inputs, options: trace.options().clone(), columns, scan, parts: tasks.len(), outline, question };
    let mut rows = Vec::new();
    for reply in cluster.gather(tasks, wire::encode(&request).into(), trace.progress().clone())? {
        match wire::decode(&reply?)? {
            Reply::Rows(batch) => rows.push(batch),
            Reply::End(remarks, outcome) => {
                trace.set_remarks(remarks);
                return Ok((outcome.map_err(|error| request.inputs.as_named(error))?, rows));
            }
        }
    }
    Err(unexpected())
}

fn unexpected() -> Error {
    Error::Query("the cluster's answer does not fit the question".into())
}

fn answer_to(trace: &Trace, question: Question, columns: Columns) -> Result<Answer> {
    let (Outcome::Rows { notes, further_rows }, batches) = ask(trace, question, columns, false)? else {
        return Err(unexpected());
    };
    let rows = arrow::compute::concat_batches(batches.first().ok_or_else(unexpected)?.schema_ref(), &batches);
    Ok(Answer { rows: rows.map_err(|_| unexpected())?, notes, further_rows })
}

pub(crate) fn table(trace: &Trace, name: &str, arguments: &[String], columns: Columns) -> Result<Answer> {
    answer_to(trace, Question::Table { name: name.into(), arguments: arguments.into() }, columns)
}

pub(crate) fn timeline(trace: &Trace, width_ns: Option<i64>, count: usize) -> Result<Answer> {
    answer_to(trace, Question::Timeline { width_ns, count }, Columns::ANALYSIS)
}

pub(crate) fn summary(trace: &Trace) -> Result<Summary> {
    let (Outcome::Summary(summary), _) = ask(trace, Question::Summary, Columns::ANALYSIS, false)? else {
        return Err(unexpected());
    };
    Ok(*summary)
}

/// As [`store::write`](crate::store::write).
pub(crate) fn store(trace: &Trace, staging: &Path) -> Result<PathBuf> {
    let staging = std::path::absolute(staging).map_err(Error::io(staging))?;
    let (Outcome::Store(folder), _) = ask(trace, Question::Store(staging), Columns::ALL, false)? else {
        return Err(unexpected());
    };
    Ok(folder)
}

/// Some columns of `calls`, which include those of `events`, brought to the client.
pub(crate) fn calls(trace: &Trace, columns: &[usize], needs: Columns) -> Result<MemoryTable> {
    let (_, batches) = ask(trace, Question::Calls(columns.into()), needs, false)?;
    Ok(MemoryTable { schema: batches.first().ok_or_else(unexpected)?.schema(), batches })
}

/// What the executors need to make rows of `events` by themselves. None unless they can decode every input.
pub(crate) fn facts(trace: &Trace, needs: Columns) -> Result<Option<Facts>> {
    let is_pfw = trace.inputs().paths_of(&Pfw).len() == trace.inputs().files.len();
    if !is_pfw && trace.inputs().sole_store()?.is_none() {
        return Ok(None);
    }
    // Filters count what they leave out, and patterns can give any region a role.
    for outline in
        [true, false].into_iter().filter(|outline| !outline || is_pfw && *trace.options() == Options::default())
    {
        if let (Outcome::Facts(facts), _) = ask(trace, Question::Facts { files: needs.file }, needs, outline)? {
            return Ok(Some(*facts));
        }
    }
    Err(unexpected())
}

impl Facts {
    pub fn recipes(&self, columns: &[usize]) -> Recipes {
        // Every task gets a copy, and paths and steps can be many.
        let has = |name| columns.iter().any(|&column| Event::TABLE.columns[column].name == name);
        let job = self.job.without_records(has("file"), has("step"));
        let common = wire::encode(&(columns, job, &self.sieve)).into();
        Recipes { common, each: self.parts.iter().map(|part| wire::encode(part).into()).collect() }
    }
}
