//! What Darshan logs hold beyond the common tables: their raw records, and Darshan's own performance estimate.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{Schema, SchemaRef};
use dft_model::table::{RecordBatch, Row};
use dft_model::{Columns, Map, RawRecords, Result, Set, Text, table};
use dft_sql::{MemoryTable, Pieces, Table};

use crate::{Job, Trace};

table! {
    /// Darshan's own performance estimate for one module, as `darshan-parser --perf` gives it. It divides by time
    /// inside I/O calls, so it is not a bandwidth as defined elsewhere. Filters do not apply to it.
    pub struct Estimate in "darshan_estimate" {
        /// `POSIX`, `MPI-IO`, `STDIO`, `DFS` or `DAOS`.
        module: Text,
        /// Bytes read and written, in all logs of the job.
        total_bytes: i64,
        /// The slowest rank's time inside I/O calls, in seconds; of several logs, the slowest one's.
        agg_time_by_slowest: f64,
        /// The bytes over that time, in MiB/s.
        agg_perf_by_slowest: f64,
        /// Whether Darshan ran out of memory, so that the bytes are a lower bound.
        partial: bool,
    }
}

table! {
    /// One record of a Darshan module. `darshan_mpiio`, `_stdio`, `_h5f`, `_h5d`, `_pnetcdf_file`, `_pnetcdf_var`,
    /// `_dfs`, `_daos`, `_bgq` and `_lustre` are alike. After these columns come `record_id`, `record_name` and the
    /// counters, by their Darshan names in lower case, such as `posix_bytes_read`. Timers are in seconds, and a
    /// counter that was not monitored is null.
    pub struct RecordOwner in "darshan_posix" {
        /// The log file.
        source: Text,
        /// The process; null for a record that sums a file over all ranks.
        process: Option<i64>,
        /// Its rank; null likewise.
        rank: Option<i64>,
        /// The file.
        file: Option<Text>,
    }
}

fn source_names(job: &Job) -> Vec<Text> {
    job.sources.iter().map(|source| source.path.to_string_lossy().into()).collect()
}

/// Those of `rows` that are about the logs of the chosen run.
pub fn of_run<R: Clone>(job: &Job, rows: &[R], source: impl Fn(&R) -> &Text) -> Vec<R> {
    let names = if rows.is_empty() { return Vec::new() } else { source_names(job) };
    let chosen: Set<&Text> = job.members().map(|(_, process)| &names[process.source as usize]).collect();
    rows.iter().filter(|row| chosen.contains(source(row))).cloned().collect()
}

pub fn estimate(job: &Job) -> Vec<Estimate> {
    let (mut rows, mut index) = (Vec::<Estimate>::new(), Map::<Text, usize>::default());
    for module in of_run(job, &job.darshan.modules, |module| &module.source) {
        let Some(seconds) = module.agg_time_by_slowest else { continue };
        let at = *index.entry(module.module.clone()).or_insert_with_key(|name| {
            let module = name.clone();
            rows.push(Estimate {
                module,
                total_bytes: 0,
                agg_time_by_slowest: seconds,
                agg_perf_by_slowest: 0.0,
                partial: false,
            });
            rows.len() - 1
        });
        let row = &mut rows[at];
        row.total_bytes =
            [module.bytes_read, module.bytes_written].into_iter().flatten().fold(row.total_bytes, i64::saturating_add);
        row.agg_time_by_slowest = row.agg_time_by_slowest.max(seconds);
        row.partial |= module.partial;
        if row.agg_time_by_slowest != 0.0 {
            row.agg_perf_by_slowest = row.total_bytes as f64 / 1_048_576.0 / row.agg_time_by_slowest;
        }
    }
    rows
}

/// The records of one module.
#[derive(Clone, Copy)]
pub struct RawTable(&'static RawRecords);

impl RawTable {
    pub fn all() -> impl Iterator<Item = Self> {
        static EMPTY: LazyLock<Vec<RawRecords>> = LazyLock::new(dft_formats::darshan::empty_tables);
        EMPTY.iter().map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0.table
    }

    fn schema(self) -> SchemaRef {
        Arc::new(Schema::new([&RecordOwner::TABLE.schema().fields()[..], &self.0.batch.schema().fields()[..]].concat()))
    }

    pub fn rows(self, trace: &Trace) -> Result<RecordBatch> {
        if trace.cluster().is_some() {
            return Ok(crate::remote::table(trace, self.name(), &[], Columns::ALL)?.rows);
        }
        let job = trace.job_with(Columns::ALL)?;
        let (parts, sources) = (job.raw_records.iter().filter(|part| part.table == self.name()), source_names(&job));
        let owner = |&(thread, file): &(u32, Option<u32>)| RecordOwner {
            source: sources[job.process(thread).source as usize].clone(),
            process: job.process_number(thread),
            rank: job.rank(thread),
            file: file.map(|file| job.files.get(file).into()),
        };
        let owners: Vec<_> = parts.clone().flat_map(|part| &part.owners).map(owner).collect();
        let records = arrow::compute::concat_batches(self.0.batch.schema_ref(), parts.map(|part| &part.batch));
        let columns = [&RecordOwner::arrays(&owners), records.expect("a module has one schema").columns()].concat();
        Ok(RecordBatch::try_new(self.schema(), columns).expect("one owner for each record"))
    }
}

pub(crate) struct RawScan(pub RawTable, pub Arc<Trace>);

impl Table for RawScan {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn scan(&self, columns: &[usize]) -> Result<Pieces> {
        MemoryTable::from(self.0.rows(&self.1)?).scan(columns)
    }
}
