//! SQL over a trace.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::SchemaRef;
use dft_model::table::{RecordBatch, Row};
use dft_model::{Columns, Result};
use dft_pfw_reader::{OnePass, Pfw, Scan};
use dft_sql::{Engine, MemoryTable, Pieces, Reading, Statement, Table};

use crate::calls::{Calls, CallsTable, Placement};
use crate::darshan::{RawScan, RawTable};
use crate::remote::{self, Facts};
use crate::tables::events::{Event, EventColumns};
use crate::tables::{Computed, TABLES};
use crate::{Options, Remarks, Trace};

/// A streamed query's rows are held back until its guess is confirmed. One with more than this reads the facts first.
const HELD_BACK_BYTES: usize = 64 << 20;
/// Smaller inputs are read whole at once, which costs less than a wrong guess would.
const LEAST_STREAMED_BYTES: u64 = 2 << 20;

pub struct Session {
    engine: Engine,
    events: Arc<Events>,
    /// Whether a query may stream its input in place of keeping it for later queries.
    streams: bool,
    /// Queries take turns, as they share the `events` table's state.
    turn: Mutex<()>,
}

pub struct QueryRows {
    pub schema: SchemaRef,
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
}

impl Session {
    /// For one query, which reads only what it needs and keeps nothing.
    pub fn streaming(trace: Arc<Trace>) -> Result<Self> {
        Ok(Self { streams: true, ..Self::new(trace)? })
    }

    /// For several queries, which read the inputs once between them.
    pub fn new(trace: Arc<Trace>) -> Result<Self> {
        let engine = Engine::with_cluster(rayon::current_num_threads(), Arc::clone(trace.progress()), trace.cluster())?;
        let events = Arc::new(Events { trace: Arc::clone(&trace), passes: Mutex::default(), facts: Mutex::default() });
        engine.register(Event::TABLE.name, Arc::clone(&events) as Arc<dyn Table>)?;
        engine.register(Placement::TABLE.name, Arc::new(CallsTable(Arc::clone(&trace))))?;
        for raw in RawTable::all() {
            engine.register(raw.name(), Arc::new(RawScan(raw, Arc::clone(&trace))))?;
        }
        for computed in TABLES {
            let trace = Arc::clone(&trace);
            if computed.arguments.contains(&0) {
                engine.register(computed.doc.name, Arc::new(Whole { trace: Arc::clone(&trace), computed }))?;
            }
            let call = move |arguments: &[String]| {
                Ok(Arc::new(MemoryTable::from(computed.answer(&trace, arguments)?.rows)) as Arc<dyn Table>)
            };
            engine.register_function(computed.doc.name, Arc::new(call));
        }
        Ok(Self { engine, events, streams: false, turn: Mutex::default() })
    }

    /// For listing tables, and adding the caller's own.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn query(&self, sql: &str) -> Result<QueryRows> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let statement = self.engine.prepare(sql)?;
        if self.streams
            && statement.is_query()
            && let Some(rows) = self.try_streaming(statement.clone())?
        {
            return Ok(rows);
        }
        let rows = self.engine.run(statement)?;
        Ok(QueryRows { schema: rows.schema(), batches: Box::new(rows) })
    }

    /// Runs a query while its scans stream. None if their guess proves wrong, or there are too many rows to hold.
    fn try_streaming(&self, statement: Statement) -> Result<Option<QueryRows>> {
        self.events.swap_passes(Some(Vec::new()));
        let started = self.engine.run(statement);
        let passes = self.events.swap_passes(None).unwrap_or_default();
        let rows = started?;
        let schema = rows.schema();
        if passes.is_empty() {
            return Ok(Some(QueryRows { schema, batches: Box::new(rows) }));
        }
        let (mut held, mut bytes) = (Vec::new(), 0);
        for batch in rows {
            let batch = batch?;
            bytes += batch.num_rows() * batch.num_columns() * size_of::<u128>();
            held.push(Ok(batch));
            if bytes > HELD_BACK_BYTES {
                return Ok(None);
            }
        }
        let trace = &self.events.trace;
        trace.progress().begin(0);
        let Some(problems) = passes.iter().map(|pass| pass.confirm()).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let fullest = problems.into_iter().max_by_key(Vec::len).unwrap_or_default();
        trace.set_remarks(Remarks { problems: [trace.inputs().problems.clone(), fullest].concat(), notes: Vec::new() });
        Ok(Some(QueryRows { schema, batches: Box::new(held.into_iter()) }))
    }
}

struct Events {
    trace: Arc<Trace>,
    /// Some while scans may stream: those that do.
    passes: Mutex<Option<Vec<Arc<OnePass>>>>,
    /// What a cluster has found out, and for which columns that is enough.
    facts: Mutex<Option<(Columns, Facts)>>,
}

impl Events {
    fn swap_passes(&self, passes: Option<Vec<Arc<OnePass>>>) -> Option<Vec<Arc<OnePass>>> {
        std::mem::replace(&mut self.passes.lock().unwrap_or_else(PoisonError::into_inner), passes)
    }
}

impl Table for Events {
    fn schema(&self) -> SchemaRef {
        Event::TABLE.schema()
    }

    fn scan(&self, columns: &[usize]) -> Result<Pieces> {
        let (trace, columns) = (&self.trace, EventColumns::new(columns));
        let paths = trace.inputs().paths_of(&Pfw);
        if let Some(passes) = &mut *self.passes.lock().unwrap_or_else(PoisonError::into_inner)
            && columns.are_line_local()
            && paths.len() == trace.inputs().files.len()
            && trace.inputs().bytes() >= LEAST_STREAMED_BYTES
            && *trace.options() == Options::default()
            && trace.loaded().is_none()
        {
            let pass = OnePass::new(Scan::plan(&paths, columns.needs())?, Arc::clone(trace.progress()));
            passes.push(Arc::clone(&pass));
            return Ok(columns.of_one_pass(pass));
        }
        let job = trace.job_with(columns.needs())?;
        Ok(columns.of_job(job))
    }

    fn reading(&self, columns: &[usize]) -> Result<Reading> {
        if let Some(files) = stored_files(&self.trace)? {
            return Ok(files);
        }
        if self.trace.cluster().is_none() {
            return self.scan(columns).map(Reading::Pieces);
        }
        let (mut held, needs) = (self.facts.lock().unwrap_or_else(PoisonError::into_inner), Calls::needs(columns));
        if held.as_ref().is_none_or(|(enough, _)| enough.union(needs) != *enough) {
            *held = remote::facts(&self.trace, needs)?.map(|facts| (needs, facts));
        }
        held.as_ref()
            .map_or_else(|| fetched(&self.trace, columns), |(_, facts)| Ok(Reading::Remote(facts.recipes(columns))))
    }
}

/// A store's own files of `events` and `calls`, if they have the rows as the options want them.
pub(crate) fn stored_files(trace: &Trace) -> Result<Option<Reading>> {
    let is_as_stored =
        *trace.options() == Options::default() && (trace.cluster().is_some() || trace.loaded().is_none());
    let Some(store) = trace.inputs().sole_store()?.filter(|_| is_as_stored) else { return Ok(None) };
    let problems = [trace.inputs().problems.clone(), store.problems()?].concat();
    trace.set_remarks(Remarks { problems, notes: store.notes().into() });
    Ok(store.parquet()?.map(Reading::Parquet))
}

/// Columns that only an executor with the whole job can make.
pub(crate) fn fetched(trace: &Trace, columns: &[usize]) -> Result<Reading> {
    let rows = remote::calls(trace, columns, Calls::needs(columns))?;
    rows.scan(&(0..columns.len()).collect::<Vec<_>>()).map(Reading::Pieces)
}

/// A computed table, made when a query scans it.
struct Whole {
    trace: Arc<Trace>,
    computed: &'static Computed,
}

impl Table for Whole {
    fn schema(&self) -> SchemaRef {
        self.computed.doc.schema()
    }

    fn scan(&self, columns: &[usize]) -> Result<Pieces> {
        self.computed.scan(&self.trace, columns)
    }
}
