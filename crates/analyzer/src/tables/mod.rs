//! Every table that SQL, the command line and Python offer. A new one is a line in [`TABLES`].

pub mod events;
mod loans;
pub mod records;

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use dft_model::table::{DataType, Row, TableDoc};
use dft_model::{Columns, DarshanLog, DarshanModule, DarshanMount, Error, Problem, Result};
use dft_sql::{MemoryTable, Pieces, Table};
use rayon::prelude::*;

use crate::calls::{self, ProfileView};
use crate::comm;
use crate::compare::{self, Change, Run};
use crate::darshan::{self, RawTable};
use crate::findings::{self, Evidence, Finding, Verdict};
use crate::intervals::Bins;
use crate::io::{self, Bandwidth, CachePoint, FileGroup, FileIo, TimeBin};
use crate::iterations::{Iteration, iterations};
use crate::readings::{Reading, readings};
use crate::summary::{CallTotals, Headline, LayerTraffic, Summary};
use crate::system::{Phase, phases};
use crate::training::{self, Epoch, RankEpoch, Step};
use crate::{Answer, Job, Trace, remote, units};

/// How many bins a timeline has at most, unless a width is given.
pub const DEFAULT_BINS: usize = 100;

/// About the rows of a piece of a table, and so of a file of a store.
pub(crate) const PIECE_ROWS: usize = 16 * dft_sql::BATCH_ROWS;

type Piecewise = fn(&Trace, Vec<usize>) -> Result<Pieces>;

/// A table that is computed from the job. `events` and `calls` are not, as they can be read without one.
pub struct Computed {
    /// Its columns when it is given no arguments.
    pub doc: &'static TableDoc,
    /// How many arguments it takes as a table function. It is a plain table too if it can do with none.
    pub arguments: std::ops::RangeInclusive<usize>,
    making: Making,
    /// What the readers must decode for all its columns.
    needs: Columns,
}

enum Making {
    Whole(fn(&Trace, &[String]) -> Result<Answer>),
    /// Some columns, piece by piece.
    Piecewise(Piecewise),
}

impl Computed {
    pub const fn new<R: Row>(
        arguments: std::ops::RangeInclusive<usize>,
        compute: fn(&Trace, &[String]) -> Result<Answer>,
    ) -> Self {
        Self { doc: R::TABLE, arguments, making: Making::Whole(compute), needs: Columns::ANALYSIS }
    }

    const fn piecewise<R: Row>(pieces: Piecewise, needs: Columns) -> Self {
        Self { doc: R::TABLE, arguments: 0..=0, making: Making::Piecewise(pieces), needs }
    }

    const fn listed<R: records::Listed>() -> Self {
        Self::piecewise::<R>(records::pieces::<R>, R::FOR_ARGS)
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.doc.columns.len()).collect()
    }

    pub(crate) fn scan(&self, trace: &Trace, columns: &[usize]) -> Result<Pieces> {
        match self.making {
            Making::Piecewise(pieces) if trace.cluster().is_none() => pieces(trace, columns.into()),
            _ => MemoryTable::from(self.answer(trace, &[])?.rows).scan(columns),
        }
    }

    fn joined(&self, pieces: &Pieces) -> Result<Answer> {
        let read = |index| (pieces.open)(index)?.collect::<Result<Vec<_>>>();
        let batches = (0..pieces.count).into_par_iter().map(read).collect::<Result<Vec<_>>>()?;
        let rows = arrow::compute::concat_batches(&self.doc.schema(), batches.iter().flatten());
        Ok(rows.expect("pieces of one table").into())
    }

    pub fn answer(&self, trace: &Trace, arguments: &[String]) -> Result<Answer> {
        if !self.arguments.contains(&arguments.len()) {
            return Err(Error::Usage(format!(
                "{} does not take {}",
                self.doc.name,
                units::counted(arguments.len() as i64, "argument")
            )));
        }
        // `diff` and `compare` read other traces than this one.
        let is_of_trace = ![Change::TABLE.name, Run::TABLE.name].contains(&self.doc.name);
        match trace.cluster().filter(|_| is_of_trace) {
            Some(_) => remote::table(trace, self.doc.name, arguments, self.needs),
            None => match self.making {
                Making::Whole(compute) => compute(trace, arguments),
                Making::Piecewise(pieces) => self.joined(&pieces(trace, self.all_columns())?),
            },
        }
    }
}

/// The rows that `rows` makes of the trace's job.
fn plain<R: Row + Sync>(trace: &Trace, rows: impl FnOnce(&Job) -> Vec<R>) -> Result<Answer> {
    Ok(Answer::of(&rows(&*trace.job()?)))
}

fn of_training<R: Row + Sync>(trace: &Trace, rows: fn(&Job) -> Vec<R>) -> Result<Answer> {
    Ok(plain(trace, rows)?.with_notes(training::notes(&*trace.job()?)))
}

/// An argument that names one of some choices.
fn choice<T: std::str::FromStr<Err = Error>>(arguments: &[String], index: usize) -> Result<Option<T>> {
    arguments.get(index).map(|text| text.parse()).transpose()
}

/// A first argument that is a length of time.
fn width(arguments: &[String]) -> Result<Option<i64>> {
    arguments.first().map(|text| units::parse_duration(text)).transpose()
}

/// Bins of the width that the first argument gives, or else of one that fits.
fn bins(job: &Job, arguments: &[String]) -> Result<Bins> {
    io::choose_bins(job, width(arguments)?, DEFAULT_BINS)
}

/// Bins of this width, or else at most `count` of a round one.
pub fn timeline(trace: &Trace, width_ns: Option<i64>, count: usize) -> Result<Answer> {
    if trace.cluster().is_some() {
        return remote::timeline(trace, width_ns, count);
    }
    let job = trace.job()?;
    io::timeline(&job, io::choose_bins(&job, width_ns, count)?)
}

/// An argument that counts something; 1 if it is left out.
fn count(arguments: &[String], index: usize) -> Result<usize> {
    let Some(text) = arguments.get(index) else { return Ok(1) };
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| Error::Usage(format!("'{text}' is not a whole number above 0")))
}

fn other_traces(trace: &Trace, paths: &[String]) -> Result<Vec<(String, Trace)>> {
    let open =
        |path: &String| Trace::open(&[PathBuf::from(path)], trace.options().clone(), Arc::clone(trace.progress()));
    paths.iter().map(|path| Ok((path.clone(), open(path)?))).collect()
}

pub static TABLES: &[Computed] = &[
    Computed::piecewise::<FileIo>(io::file_io_pieces, Columns::ANALYSIS),
    Computed::listed::<records::AggregateRow>(),
    Computed::new::<records::ProcessRow>(0..=0, |trace, _| plain(trace, records::processes)),
    Computed::listed::<records::SampleRow>(),
    Computed::listed::<records::MetadataRow>(),
    Computed::new::<Problem>(0..=0, |trace, _| plain(trace, |job| job.problems.clone())),
    Computed::new::<Headline>(0..=0, |trace, _| plain(trace, |job| vec![Summary::of(job).headline])),
    Computed::new::<Finding>(0..=0, |trace, _| plain(trace, findings::findings)),
    Computed::new::<Verdict>(0..=0, |trace, _| {
        let job = trace.job()?;
        let evidence = Evidence::of(&job);
        Ok(Answer::of(&[Verdict::of(&evidence, &evidence.findings())]))
    }),
    Computed::new::<Epoch>(0..=0, |trace, _| of_training(trace, training::epochs)),
    Computed::new::<RankEpoch>(0..=0, |trace, _| of_training(trace, training::rank_epochs)),
    Computed::new::<Step>(0..=0, |trace, _| of_training(trace, training::steps)),
    Computed::new::<Iteration>(0..=1, |trace, marker| iterations(&*trace.job()?, marker.first().map(String::as_str))),
    Computed::new::<Phase>(0..=0, |trace, _| phases(&*trace.job()?)),
    Computed::new::<Bandwidth>(0..=2, |trace, arguments| {
        let (by, layer) = (choice(arguments, 0)?.unwrap_or(io::GroupBy::Job), choice(arguments, 1)?);
        Ok(io::bandwidth(&*trace.job()?, by, layer))
    }),
    Computed::new::<TimeBin>(0..=1, |trace, arguments| timeline(trace, width(arguments)?, DEFAULT_BINS)),
    Computed::new::<io::HeatCell>(0..=3, |trace, arguments| {
        let (job, ranks_per_row, layer) = (trace.job()?, count(arguments, 1)?, choice(arguments, 2)?);
        Ok(Answer::of(&io::RankHeatmap::of(&job, bins(&job, arguments)?, ranks_per_row, layer)?.rows()))
    }),
    Computed::new::<io::OffsetCell>(1..=1, |trace, path| Ok(Answer::of(&io::offsets(&*trace.job()?, &path[0])?))),
    Computed::new::<io::RequestSize>(0..=1, |trace, arguments| match choice(arguments, 0)? {
        Some(layer) => plain(trace, |job| io::layer_request_sizes(job, layer)),
        None => plain(trace, |job| Summary::of(job).request_sizes),
    }),
    Computed::new::<io::Latency>(0..=0, |trace, _| plain(trace, io::latencies)),
    Computed::new::<CallTotals>(0..=0, |trace, _| plain(trace, |job| Summary::of(job).operations)),
    Computed::new::<LayerTraffic>(0..=0, |trace, _| plain(trace, |job| Summary::of(job).layers)),
    Computed::new::<io::LayerIo>(0..=0, |trace, _| plain(trace, |job| io::layer_io(job, &io::Breakdown::of(job)))),
    Computed::new::<calls::LaneCell>(0..=2, |trace, arguments| {
        let job = trace.job()?;
        let stacks = calls::Stacks::new(&job);
        let lanes = calls::lanes(&job, &stacks).into_iter().step_by(count(arguments, 1)?).collect();
        Ok(Answer::of(&calls::Timeline::of(&job, &stacks, lanes, bins(&job, arguments)?)?.rows(&job)))
    }),
    Computed::new::<Reading>(0..=1, |trace, arguments| {
        let job = trace.job()?;
        Ok(Answer::of(&readings(&job, bins(&job, arguments)?)))
    }),
    Computed::new::<FileGroup>(0..=2, |trace, arguments| {
        let by = choice(arguments, 0)?.unwrap_or(io::FilesBy::File);
        let most = if arguments.len() > 1 { count(arguments, 1)? } else { usize::MAX };
        Ok(io::files(&*trace.job()?, by, most))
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
        let width = width(arguments)?;
        Ok(Answer::of(&comm::over_time(&*trace.job()?, width)?))
    }),
    Computed::new::<comm::CollectiveTotal>(0..=0, |trace, _| plain(trace, comm::collective_totals)),
    Computed::new::<darshan::Estimate>(0..=0, |trace, _| plain(trace, darshan::estimate)),
    Computed {
        needs: Columns::ALL,
        ..Computed::new::<io::CommonSize>(0..=0, |trace, _| {
            Ok(Answer::of(&io::common_sizes(&*trace.job_with(Columns::ALL)?)))
        })
    },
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
        return Ok(raw.rows(trace)?.into());
    }
    let computed = TABLES.iter().find(|computed| computed.doc.name == table);
    computed.ok_or_else(|| Error::Usage(format!("there is no table named {table}")))?.answer(trace, arguments)
}

/// The schema and all the rows of the table of this name.
pub(crate) fn pieces(trace: &Trace, table: &str) -> Result<(SchemaRef, Pieces)> {
    if let Some(computed) = TABLES.iter().find(|computed| computed.doc.name == table) {
        return Ok((computed.doc.schema(), computed.scan(trace, &computed.all_columns())?));
    }
    let whole = MemoryTable::from(answer(trace, table, &[])?.rows);
    Ok((whole.schema(), whole.scan(&(0..whole.schema.fields().len()).collect::<Vec<_>>())?))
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
