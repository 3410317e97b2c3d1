//! Every table that SQL, the command line and Python offer. A new one is a line in [`TABLES`].

pub mod events;
pub mod records;

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use dft_model::table::{DataType, Row, TableDoc};
use dft_model::{DarshanLog, DarshanModule, DarshanMount, Error, Problem, Result};

use crate::calls::{self, ProfileView};
use crate::comm;
use crate::compare::{self, Change, Run};
use crate::darshan::{self, RawTable};
use crate::findings::{self, Finding};
use crate::io::{self, Bandwidth, CachePoint, FileGroup, FileIo, TimeBin};
use crate::iterations::{Iteration, iterations};
use crate::summary::{Headline, Summary};
use crate::system::{Phase, phases};
use crate::training::{self, Epoch, RankEpoch, Step};
use crate::{Answer, Job, Trace, units};

/// How many bins a timeline has at most, unless a width is given.
pub const DEFAULT_BINS: usize = 100;

/// A table that is computed whole. `events` is not one of these, as it is read piece by piece.
pub struct Computed {
    /// Its columns when it is given no arguments.
    pub doc: &'static TableDoc,
    /// How many arguments it takes as a table function. It is a plain table too if it can do with none.
    pub arguments: std::ops::RangeInclusive<usize>,
    compute: fn(&Trace, &[String]) -> Result<Answer>,
}

impl Computed {
    pub const fn new<R: Row>(
        arguments: std::ops::RangeInclusive<usize>,
        compute: fn(&Trace, &[String]) -> Result<Answer>,
    ) -> Self {
        Self { doc: R::TABLE, arguments, compute }
    }

    pub fn answer(&self, trace: &Trace, arguments: &[String]) -> Result<Answer> {
        if !self.arguments.contains(&arguments.len()) {
            return Err(Error::Usage(format!(
                "{} does not take {}",
                self.doc.name,
                units::counted(arguments.len() as i64, "argument")
            )));
        }
        (self.compute)(trace, arguments)
    }
}

/// The rows that `rows` makes of the trace's job.
fn plain<R: Row>(trace: &Trace, rows: impl FnOnce(&Job) -> Vec<R>) -> Result<Answer> {
    Ok(Answer::of(&rows(&*trace.job()?)))
}

fn of_training<R: Row>(trace: &Trace, rows: fn(&Job) -> Vec<R>) -> Result<Answer> {
    Ok(plain(trace, rows)?.with_notes(training::notes(&*trace.job()?)))
}

/// An argument that names one of some choices.
fn choice<T: std::str::FromStr<Err = Error>>(arguments: &[String], index: usize) -> Result<Option<T>> {
    arguments.get(index).map(|text| text.parse()).transpose()
}

fn other_traces(trace: &Trace, paths: &[String]) -> Result<Vec<(String, Trace)>> {
    let open =
        |path: &String| Trace::open(&[PathBuf::from(path)], trace.options().clone(), Arc::clone(trace.progress()));
    paths.iter().map(|path| Ok((path.clone(), open(path)?))).collect()
}

pub static TABLES: &[Computed] = &[
    Computed::new::<FileIo>(0..=0, |trace, _| plain(trace, io::file_io)),
    Computed::new::<records::AggregateRow>(0..=0, |trace, _| plain(trace, records::aggregates)),
    Computed::new::<records::ProcessRow>(0..=0, |trace, _| plain(trace, records::processes)),
    Computed::new::<records::SampleRow>(0..=0, |trace, _| plain(trace, records::samples)),
    Computed::new::<records::MetadataRow>(0..=0, |trace, _| plain(trace, records::metadata)),
    Computed::new::<Problem>(0..=0, |trace, _| plain(trace, |job| job.problems.clone())),
    Computed::new::<Headline>(0..=0, |trace, _| plain(trace, |job| vec![Summary::of(job).headline])),
    Computed::new::<Finding>(0..=0, |trace, _| plain(trace, findings::findings)),
    Computed::new::<Epoch>(0..=0, |trace, _| of_training(trace, training::epochs)),
    Computed::new::<RankEpoch>(0..=0, |trace, _| of_training(trace, training::rank_epochs)),
    Computed::new::<Step>(0..=0, |trace, _| of_training(trace, training::steps)),
    Computed::new::<Iteration>(0..=1, |trace, marker| iterations(&*trace.job()?, marker.first().map(String::as_str))),
    Computed::new::<Phase>(0..=0, |trace, _| phases(&*trace.job()?)),
    Computed::new::<Bandwidth>(0..=2, |trace, arguments| {
        let (by, layer) = (choice(arguments, 0)?.unwrap_or(io::GroupBy::Job), choice(arguments, 1)?);
        Ok(io::bandwidth(&*trace.job()?, by, layer))
    }),
    Computed::new::<TimeBin>(0..=1, |trace, arguments| {
        let width = arguments.first().map(|text| units::parse_duration(text)).transpose()?;
        let job = trace.job()?;
        io::timeline(&job, io::choose_bins(&job, width, DEFAULT_BINS)?)
    }),
    Computed::new::<FileGroup>(0..=1, |trace, arguments| {
        let by = choice(arguments, 0)?.unwrap_or(io::FilesBy::File);
        plain(trace, |job| io::files(job, by))
    }),
    Computed::new::<CachePoint>(0..=0, |trace, _| io::reuse(&*trace.job()?)),
    Computed::new::<calls::ProfileRow>(0..=1, |trace, arguments| {
        calls::profile(&*trace.job()?, choice(arguments, 0)?.unwrap_or(ProfileView::Flat))
    }),
    Computed::new::<calls::ProcessProfileRow>(0..=0, |trace, _| calls::profile(&*trace.job()?, ProfileView::Process)),
    Computed::new::<calls::TreeRow>(0..=0, |trace, _| calls::profile(&*trace.job()?, ProfileView::Tree)),
    Computed::new::<calls::GpuTime>(0..=0, |trace, _| calls::profile(&*trace.job()?, ProfileView::Gpu)),
    Computed::new::<comm::MessageRow>(0..=0, |trace, _| plain(trace, comm::messages)),
    Computed::new::<comm::CollectiveRow>(0..=0, |trace, _| plain(trace, comm::collectives)),
    Computed::new::<comm::PairRow>(0..=0, |trace, _| plain(trace, comm::matrix)),
    Computed::new::<comm::RankRow>(0..=0, |trace, _| plain(trace, comm::by_rank)),
    Computed::new::<comm::SizeRow>(0..=0, |trace, _| plain(trace, comm::by_size)),
    Computed::new::<comm::TimeRow>(0..=1, |trace, arguments| {
        let width = arguments.first().map(|text| units::parse_duration(text)).transpose()?;
        Ok(Answer::of(&comm::over_time(&*trace.job()?, width)?))
    }),
    Computed::new::<comm::CollectiveTotal>(0..=0, |trace, _| plain(trace, comm::collective_totals)),
    Computed::new::<darshan::Estimate>(0..=0, |trace, _| plain(trace, darshan::estimate)),
    Computed::new::<DarshanLog>(0..=0, |trace, _| {
        plain(trace, |job| darshan::of_run(job, &job.darshan.logs, |log| &log.source))
    }),
    Computed::new::<DarshanModule>(0..=0, |trace, _| {
        plain(trace, |job| darshan::of_run(job, &job.darshan.modules, |module| &module.source))
    }),
    Computed::new::<DarshanMount>(0..=0, |trace, _| {
        plain(trace, |job| darshan::of_run(job, &job.darshan.mounts, |mount| &mount.source))
    }),
    Computed::new::<Change>(2..=2, |trace, paths| {
        let traces = other_traces(trace, paths)?;
        Ok(Answer::of(&compare::diff(&*traces[0].1.job()?, &*traces[1].1.job()?)))
    }),
    Computed::new::<Run>(1..=usize::MAX, |trace, paths| {
        let mut runs = Vec::new();
        for (name, trace) in other_traces(trace, paths)? {
            runs.extend(compare::runs(&name, &trace)?);
        }
        Ok(Answer::of(&compare::with_scaling(runs)))
    }),
];

/// Computes the table of this name.
pub fn answer(trace: &Trace, table: &str, arguments: &[String]) -> Result<Answer> {
    if let Some(raw) = RawTable::all().find(|raw| raw.name() == table) {
        return Ok(Answer { rows: raw.rows(trace)?, notes: Vec::new() });
    }
    let computed = TABLES.iter().find(|computed| computed.doc.name == table);
    computed.ok_or_else(|| Error::Usage(format!("there is no table named {table}")))?.answer(trace, arguments)
}

pub fn docs() -> impl Iterator<Item = &'static TableDoc> {
    let computed = TABLES.iter().map(|computed| computed.doc);
    [events::Event::TABLE, calls::Placement::TABLE].into_iter().chain(computed).chain([darshan::RecordOwner::TABLE])
}

pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Int64 => "integer".into(),
        DataType::Float64 => "float".into(),
        DataType::Utf8View | DataType::Utf8 => "text".into(),
        other => other.to_string().to_lowercase(),
    }
}

/// The manual's page on tables.
pub fn reference() -> String {
    let mut page = String::from(
        "# Tables\n\nTimes are integer nanoseconds, since the Unix epoch where the format allows. Sizes are bytes.\n\
         Unknown is null, never 0. This page is the output of `dft-analyze tables`.\n",
    );
    for table in docs() {
        let _ = write!(page, "\n## {}\n\n{}\n\n| Column | Type | Meaning |\n|---|---|---|\n", table.name, table.doc);
        for column in table.columns {
            let _ = writeln!(page, "| `{}` | {} | {} |", column.name, type_name(&column.data_type), column.doc);
        }
    }
    page
}
