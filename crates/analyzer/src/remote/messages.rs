//! What client and executors send each other.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use dft_model::{Columns, EventChunk, Result, wire};
use dft_pfw_reader::{Notes, RunFacts, Scan};
use serde::{Deserialize, Serialize};

use crate::job::Sieve;
use crate::store::EventFile;
use crate::summary::Summary;
use crate::trace::Remarks;
use crate::{Inputs, Job, Options};

#[derive(Serialize, Deserialize)]
pub(super) enum Part {
    /// A scan of one split, and its facts once those are known.
    Split(Scan, Option<RunFacts>),
    Stored {
        #[serde(with = "wire::path")]
        path: PathBuf,
        file: EventFile,
        columns: Columns,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub index: usize,
    pub part: Part,
    pub outline: bool,
}

/// One of the messages that a task yields.
#[derive(Serialize, Deserialize)]
pub(super) struct Fragment {
    pub part: usize,
    pub place: usize,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Content {
    Events(Box<EventChunk>),
    /// A part's last message, with its notes if it is a split.
    End(Result<Option<Box<Notes>>>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub inputs: Inputs,
    pub options: Options,
    pub columns: Columns,
    /// Of the `.pfw` inputs, if there are any.
    pub scan: Option<Scan>,
    pub parts: usize,
    pub outline: bool,
    pub question: Question,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Table { name: String, arguments: Vec<String> },
    Timeline { width_ns: Option<i64>, count: usize },
    Summary,
    Store(#[serde(with = "wire::path")] PathBuf),
    Calls(Vec<usize>),
    Facts { files: bool },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Rows(#[serde(with = "wire::batch")] RecordBatch),
    End(Remarks, Result<Outcome>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Outcome {
    Rows {
        notes: Vec<String>,
        further_rows: usize,
    },
    Summary(Box<Summary>),
    Store(#[serde(with = "wire::path")] PathBuf),
    Facts(Box<Facts>),
    /// An outline does not settle these inputs.
    NeedsEveryEvent,
}

/// With these, any executor can turn any part into rows of `events`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Facts {
    /// Without records.
    pub(super) job: Job,
    pub(super) sieve: Sieve,
    pub(super) parts: Vec<Part>,
}
