//! The class behind `pydft_analyzer.Trace`.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use dft_analyzer::calls::CallsTable;
use dft_analyzer::tables::events::{Event, EventColumns};
use dft_analyzer::{Answer, Cluster, Filter, Job, Options, Remarks, RunChoice, comm, compare, export, tables, units};
use dft_model::table::Row;
use dft_model::{Columns, Error, Result};
use dft_sql::{Pieces, Table};
use pyo3::prelude::*;

use crate::events;
use crate::frame::{self, Frame};
use crate::session::LazySession;
use crate::work::{Runner, raise, release_free_memory};

#[pyclass(frozen)]
pub struct Trace {
    trace: Arc<dft_analyzer::Trace>,
    runner: Runner,
    session: LazySession,
    /// Last, so that it is dropped last.
    _release: Release,
}

struct Release;

impl Drop for Release {
    fn drop(&mut self) {
        release_free_memory();
    }
}

/// The command's filters, as it would be given them.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Filters {
    start: Option<String>,
    end: Option<String>,
    ranks: Vec<String>,
    hosts: Vec<String>,
    paths: Vec<String>,
}

/// How many threads to use, 0 for one a core, and a cluster's address.
#[derive(FromPyObject)]
pub struct Workers(usize, Option<String>);

impl Filters {
    fn parse(self) -> Result<Filter> {
        Ok(Filter {
            from_ns: duration(self.start)?,
            to_ns: duration(self.end)?,
            ranks: self.ranks.iter().map(|ranks| Filter::parse_ranks(ranks)).collect::<Result<_>>()?,
            hosts: self.hosts,
            paths: self.paths,
        })
    }
}

fn duration(text: Option<String>) -> Result<Option<i64>> {
    text.map(|text| units::parse_duration(&text)).transpose()
}

impl Trace {
    fn with(trace: dft_analyzer::Trace, runner: Runner) -> Self {
        Self { trace: Arc::new(trace), runner, session: LazySession::default(), _release: Release }
    }

    pub fn run<T: Send>(&self, py: Python, work: impl FnOnce(&dft_analyzer::Trace) -> Result<T> + Send) -> PyResult<T> {
        self.runner.run(py, || work(&self.trace))
    }

    pub fn answer(&self, py: Python, work: impl FnOnce(&Job) -> Result<Answer> + Send) -> PyResult<Frame> {
        self.run(py, |trace| Frame::of_answer(work(&*trace.job()?)?))
    }

    /// A trace that holds the job that `make` gives, which must have all columns.
    pub fn derive(
        &self,
        py: Python,
        make: impl FnOnce(&Arc<dft_analyzer::Trace>) -> Result<Job> + Send,
    ) -> PyResult<Self> {
        let trace = self.run(py, |trace| Ok(trace.derive(make(&self.trace)?)))?;
        Ok(Self::with(trace, self.runner.clone()))
    }

    /// Some columns, or all, of `events` or `calls`.
    fn pieces(&self, table: &str, columns: Option<Vec<String>>) -> Result<(SchemaRef, Pieces)> {
        let calls = (table == "calls").then(|| CallsTable(Arc::clone(&self.trace)));
        let schema = calls.as_ref().map_or_else(|| Event::TABLE.schema(), Table::schema);
        let index = |name: &String| {
            schema.index_of(name).map_err(|_| Error::Usage(format!("{table} has no column named {name}")))
        };
        let indices: Vec<usize> = match columns {
            Some(names) => names.iter().map(index).collect::<Result<_>>()?,
            None => (0..schema.fields().len()).collect(),
        };
        let pieces = match calls {
            Some(calls) => calls.scan(&indices)?,
            None => {
                let columns = EventColumns::new(&indices);
                let job = self.trace.job_with(columns.needs())?;
                columns.of_job(job)
            }
        };
        Ok((Arc::new(schema.project(&indices).expect("columns of the table")), pieces))
    }
}

#[pymethods]
impl Trace {
    /// Finds the inputs; nothing is read yet.
    #[new]
    fn open(
        py: Python,
        paths: Vec<PathBuf>,
        run: Option<String>,
        filters: Filters,
        regions: Vec<(String, String)>,
        workers: Workers,
        watcher: Py<PyAny>,
    ) -> PyResult<Self> {
        let Workers(threads, cluster) = workers;
        let runner = Runner { threads, progress: Arc::default(), watcher: Arc::new(watcher) };
        let trace = runner.run(py, || {
            let options = Options {
                run: run.as_deref().map(RunChoice::from).unwrap_or_default(),
                filter: filters.parse()?,
                roles: regions.into_iter().map(|(role, glob)| Ok((role.parse()?, glob))).collect::<Result<_>>()?,
            };
            let cluster = cluster.as_deref().map(dft_cluster::Client::new).transpose()?;
            let trace = dft_analyzer::Trace::open(&paths, options, Arc::clone(&runner.progress))?;
            Ok(trace.on_cluster(cluster.map(|client| Arc::new(client) as Arc<dyn Cluster>)))
        })?;
        Ok(Self::with(trace, runner))
    }

    /// Each file's path, format and size.
    fn inputs(&self) -> Vec<(PathBuf, &'static str, u64)> {
        self.trace.inputs().files.iter().map(|input| (input.path.clone(), input.format, input.bytes)).collect()
    }

    fn load(&self, py: Python) -> PyResult<()> {
        self.run(py, |trace| trace.job_with(Columns::ALL).map(drop))
    }

    /// What the readers have met so far, each with its severity.
    fn messages(&self, py: Python) -> Vec<(&'static str, String)> {
        // Another thread may be reading, and hold the trace's lock for long.
        py.detach(|| {
            let Remarks { problems, notes } = self.trace.remarks();
            let problems = dft_analyzer::problem_messages(&problems);
            let problems = problems.into_iter().map(|(severity, message)| (severity.name(), message));
            problems.chain(notes.into_iter().map(|note| ("note", note))).collect()
        })
    }

    fn table(&self, py: Python, name: &str, arguments: Vec<String>) -> PyResult<Frame> {
        self.run(py, |trace| match name {
            "events" if arguments.is_empty() => events::frame(&trace.job_with(Columns::ALL)?, trace.progress()),
            "calls" if arguments.is_empty() => {
                let (schema, pieces) = self.pieces(name, None)?;
                // Python is about to make the frame's categoricals, in memory of another allocator.
                Frame::of_pieces(&schema, &pieces, 0..pieces.count, trace.progress()).inspect(|_| release_free_memory())
            }
            _ => Frame::of_answer(tables::answer(trace, name, &arguments)?),
        })
    }

    /// `events` or `calls` with no rows. Nothing is read.
    fn empty(&self, py: Python, table: &str) -> PyResult<Frame> {
        let calls = CallsTable(Arc::clone(&self.trace));
        self.run(py, |_| Frame::of_batches(&if table == "calls" { calls.schema() } else { Event::TABLE.schema() }, []))
    }

    fn scan(&self, py: Python, table: &str, columns: Option<Vec<String>>) -> PyResult<Scan> {
        let (schema, pieces) = self.run(py, |_| self.pieces(table, columns))?;
        Ok(Scan { schema, pieces, runner: self.runner.clone() })
    }

    fn sql(&self, py: Python, query: &str, frames: Vec<(String, Bound<PyAny>)>) -> PyResult<Frame> {
        let frames = frames.into_iter().map(|(name, source)| Ok((name, Arc::new(frame::import(&source)?))));
        let frames = frames.collect::<PyResult<Vec<_>>>()?;
        self.run(py, |_| self.session.query(&self.trace, query, &frames))
    }

    fn summary_text(&self, py: Python) -> PyResult<String> {
        let mut text = Vec::new();
        dft_analyze::views::summary(&self.run(py, dft_analyzer::Trace::summary)?, &mut text)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    fn comm(&self, py: Python, by: &str, bin: Option<String>) -> PyResult<Frame> {
        self.answer(py, |job| comm::comm(job, by.parse()?, duration(bin)?))
    }

    fn narrow(&self, py: Python, filters: Filters) -> PyResult<Self> {
        let filter = filters.parse().map_err(raise)?;
        self.derive(py, |trace| {
            let mut job = Job::clone(&*trace.job_with(Columns::ALL)?);
            job.apply(&filter).map(|()| job)
        })
    }

    fn diff(&self, py: Python, new: &Self) -> PyResult<Frame> {
        let new = new.run(py, dft_analyzer::Trace::job)?;
        self.answer(py, |base| Ok(Answer::of(&compare::diff(base, &new))))
    }

    /// `runs` yields pairs of a name and a trace, so that each trace can be freed before the next is read.
    #[staticmethod]
    fn compare(py: Python, runs: Bound<PyAny>) -> PyResult<Frame> {
        let (mut rows, mut runner) = (Vec::new(), None);
        for run in runs.try_iter()? {
            let (name, trace): (String, PyRef<Self>) = run?.extract()?;
            rows.extend(trace.run(py, |trace| compare::runs(&name, trace))?);
            runner = Some(trace.runner.clone());
        }
        let runner = runner.ok_or_else(|| raise(Error::Usage("there are no runs to compare".into())))?;
        runner.run(py, || Frame::of_answer(Answer::of(&compare::with_scaling(rows))))
    }

    /// Returns what `.pfw` could not hold.
    fn merge(&self, py: Python, output: PathBuf) -> PyResult<Vec<String>> {
        self.run(py, |trace| Ok(dft_analyzer::merge(trace, &output)?.notes))
    }

    /// Returns what a reader of the output should know.
    fn export(&self, py: Python, format: &str, output: PathBuf) -> PyResult<Vec<String>> {
        self.run(py, |trace| export::export(trace, format.parse()?, &output))
    }
}

/// Some columns of a table, to be read a few pieces at a time.
#[pyclass(frozen)]
pub struct Scan {
    schema: SchemaRef,
    pieces: Pieces,
    runner: Runner,
}

#[pymethods]
impl Scan {
    fn __len__(&self) -> usize {
        self.pieces.count
    }

    fn read(&self, py: Python, first: usize, count: usize) -> PyResult<Frame> {
        let range = first..self.pieces.count.min(first + count);
        self.runner.run(py, || Frame::of_pieces(&self.schema, &self.pieces, range, &self.runner.progress))
    }
}
