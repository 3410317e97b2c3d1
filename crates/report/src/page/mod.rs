//! What the page about one job holds.

mod files;
mod inputs;
mod processes;
mod requests;
mod time;
mod top;

use dft_analyzer::findings::Evidence;
use dft_analyzer::summary::Summary;
use dft_analyzer::{Job, Trace, units};
use dft_model::table::Row;
use dft_model::{Columns, Error, Result};
use rayon::prelude::*;
use serde::{Serialize, Serializer};
pub use top::Top;

use crate::chart::Chart;
use crate::table::{self, Table};

#[derive(Serialize)]
pub struct Page {
    pub top: Top,
    pub sections: Vec<Section>,
}

#[derive(Serialize)]
pub struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

/// A chart or a table, with the query behind it.
#[derive(Default, Serialize)]
pub struct Block {
    pub title: String,
    /// How to read it, and what one must know to take it rightly.
    caption: Vec<String>,
    sql: String,
    #[serde(serialize_with = "drawn")]
    pub chart: Option<Chart>,
    table: Option<Table>,
    /// It may stand beside another.
    narrow: bool,
}

fn drawn<S: Serializer>(chart: &Option<Chart>, serializer: S) -> Result<S::Ok, S::Error> {
    chart.as_ref().map(Chart::draw).serialize(serializer)
}

impl Block {
    pub fn chart(title: impl Into<String>, chart: Option<Chart>, sql: impl Into<String>) -> Self {
        Self { title: title.into(), chart, sql: sql.into(), ..Self::default() }
    }

    /// These `columns` of a table that SQL has too, as `from`.
    pub fn table<R: Row>(title: &str, rows: &[R], columns: &[&str], from: &str) -> Self {
        Self::first_rows(title, rows, rows.len(), columns, from)
    }

    /// As [`table`](Self::table), given only the first of `all` rows.
    fn first_rows<R: Row>(title: &str, rows: &[R], all: usize, columns: &[&str], from: &str) -> Self {
        let table = Table::of(rows, all, columns);
        Self { title: title.into(), table, sql: table::select::<R>(columns, from), ..Self::default() }
    }

    pub fn says(mut self, text: impl Into<String>) -> Self {
        self.caption.push(text.into());
        self
    }

    /// Adds an analysis's notes.
    fn notes(self, notes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        notes.into_iter().fold(self, |block, note| block.says(sentence(note.as_ref())))
    }

    fn narrow(self) -> Self {
        Self { narrow: true, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.chart.is_none() && self.table.is_none()
    }
}

/// With a capital and a full stop.
fn sentence(text: &str) -> String {
    let mut characters = text.trim_end_matches('.').chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).chain(['.']).collect()
}

/// A width of bins as an argument of a table.
fn bin_argument(width_ns: i64) -> String {
    let names = [(units::SECOND, "s"), (1_000_000, "ms"), (1_000, "us")];
    let (size, name) = names.into_iter().find(|(size, _)| width_ns % size == 0).unwrap_or((1, "ns"));
    format!("'{}{name}'", width_ns / size)
}

/// What several sections need, computed once.
struct Facts<'a> {
    job: &'a Job,
    evidence: Evidence<'a>,
    summary: Summary,
}

/// A section is left out where the trace lacks its data.
type Blocks = fn(&Facts) -> Result<Vec<Block>>;

const SECTIONS: [(&str, Blocks); 10] = [
    ("I/O over time", time::io_over_time),
    ("Epochs", time::epochs),
    ("Processes", processes::processes),
    ("Requests", requests::requests),
    ("Files", files::files),
    ("Caching", files::caching),
    ("Regions", processes::regions),
    ("Communication", time::communication),
    ("Counters", time::counters),
    ("Inputs", inputs::inputs),
];

/// The trace's job, with the columns that a page needs.
fn job_of(trace: &Trace) -> Result<std::sync::Arc<Job>> {
    // Darshan's raw records come only with all columns, which cost other formats dearly.
    let only_darshan = trace.inputs().files.iter().all(|input| input.format == "darshan");
    trace.job_with(if only_darshan { Columns::ALL } else { Columns::ANALYSIS })
}

impl Page {
    pub fn of(trace: &Trace, name: &str) -> Result<Self> {
        let job = &*job_of(trace)?;
        let (summary, evidence) = Summary::with_evidence(job);
        let facts = Facts { job, summary, evidence };
        let section = |&(title, blocks): &(&'static str, Blocks)| {
            trace.progress().advance(0)?;
            let mut blocks = match blocks(&facts) {
                Err(Error::Missing(_)) => Vec::new(),
                blocks => blocks?,
            };
            blocks.retain(|block| !block.is_empty());
            Ok(Section { title, blocks })
        };
        // Two at a time fill each other's serial stretches; more would mostly take memory.
        let sections = SECTIONS.par_iter().with_min_len(SECTIONS.len() / 2).map(section);
        let mut sections: Vec<Section> = sections.collect::<Result<_>>()?;
        sections.retain(|section| !section.blocks.is_empty());
        Ok(Self { top: Top::of(&facts, name), sections })
    }

    /// Takes the block of this title out, if it has a chart, and leaves its table behind.
    pub fn take_chart(&mut self, title: &str) -> Option<Block> {
        let mut blocks = self.sections.iter_mut().flat_map(|section| &mut section.blocks);
        let block = std::mem::take(blocks.find(|block| block.title == title && block.chart.is_some())?);
        Some(Block { table: None, caption: Vec::new(), ..block })
    }
}
