//! A SQL session with a blocking interface.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use dft_model::{Error, Progress, Result};
use futures::StreamExt;
use tokio::runtime::Runtime;

use crate::errors::from_engine;
use crate::provider::{Function, Provider};
use crate::{BATCH_ROWS, Cluster, Table, TableFunction, arrows, ordering};

#[derive(Clone)]
pub struct Engine {
    context: SessionContext,
    runtime: Arc<Runtime>,
    progress: Arc<Progress>,
}

/// A parsed and checked statement.
#[derive(Clone)]
pub struct Statement(LogicalPlan);

impl Statement {
    /// Whether it only returns rows, so that running it twice does no harm.
    pub fn is_query(&self) -> bool {
        use LogicalPlan::{Analyze, Copy, Ddl, Dml, Statement};
        !matches!(self.0, Ddl(_) | Dml(_) | Copy(_) | Statement(_) | Analyze(_))
    }
}

/// The settings and functions that queries have, here and on a cluster.
pub fn session(mut config: SessionConfig, threads: usize) -> Result<SessionState, DataFusionError> {
    let options = config.options_mut();
    options.catalog.information_schema = true;
    // Our scans already have a partition for each thread.
    options.optimizer.enable_round_robin_repartition = false;
    // This dialect has `order by all` and `* exclude (...)`.
    options.sql_parser.dialect = datafusion::config::Dialect::DuckDB;
    let builder = SessionStateBuilder::new()
        .with_config(config.with_batch_size(BATCH_ROWS))
        .with_runtime_env(crate::spill::runtime(threads)?);
    let mut state = builder.with_default_features().build();
    datafusion_functions_json::register_all(&mut state)?;
    Ok(state)
}

impl Engine {
    /// Queries stop once `progress` is cancelled.
    pub fn new(threads: usize, progress: Arc<Progress>) -> Result<Self> {
        Self::with_cluster(threads, progress, None)
    }

    pub fn with_cluster(threads: usize, progress: Arc<Progress>, cluster: Option<&dyn Cluster>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_time().build();
        let runtime = runtime.map_err(|cause| Error::Query(format!("cannot start threads: {cause}")))?;
        let state = session(SessionConfig::new().with_target_partitions(threads), threads);
        let mut state = state.map_err(|error| from_engine(&error, &[]))?;
        if let Some(cluster) = cluster {
            state = cluster.attach(state.into(), Arc::clone(&progress)).build();
        }
        Ok(Self { context: SessionContext::new_with_state(state), runtime: Arc::new(runtime), progress })
    }

    fn error(&self, error: &DataFusionError) -> Error {
        from_engine(error, &self.table_names())
    }

    /// Adds a table, in place of any that has its name.
    pub fn register(&self, name: &str, table: Arc<dyn Table>) -> Result<()> {
        self.remove(name)?;
        self.context.register_table(name, Arc::new(Provider(table))).map(drop).map_err(|error| self.error(&error))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.context.deregister_table(name).map(drop).map_err(|error| self.error(&error))
    }

    pub fn register_function(&self, name: &str, function: TableFunction) {
        self.context.register_udtf(name, Arc::new(Function(function)));
    }

    /// Every table and view, sorted.
    pub fn table_names(&self) -> Vec<String> {
        let schema = self.context.catalog("datafusion").and_then(|catalog| catalog.schema("public"));
        let mut names = schema.map(|schema| schema.table_names()).unwrap_or_default();
        names.sort();
        names
    }

    pub fn schema(&self, table: &str) -> Result<SchemaRef> {
        let plan = self.prepare(&format!("select * from \"{}\"", table.replace('"', "\"\"")))?;
        Ok(Arc::clone(plan.0.schema().inner()))
    }

    pub fn prepare(&self, sql: &str) -> Result<Statement> {
        let state = self.context.state();
        let plan = async {
            let dialect = state.config_options().sql_parser.dialect;
            let mut statement = state.sql_to_statement(&arrows::parenthesise(sql), &dialect)?;
            ordering::spell_out(&mut statement);
            state.statement_to_plan(statement).await
        };
        self.runtime.block_on(plan).map(Statement).map_err(|error| self.error(&error))
    }

    pub fn run(&self, statement: Statement) -> Result<Rows> {
        let start = async {
            let frame = self.context.execute_logical_plan(statement.0).await?;
            let task = Arc::new(frame.task_ctx());
            execute_stream(frame.create_physical_plan().await?.transform_up(interruptible)?.data, task)
        };
        let stream = self.runtime.block_on(start).map_err(|error| self.error(&error))?;
        Ok(Rows { stream, engine: self.clone() })
    }
}

/// Only scans yield to the runtime, so a join that makes billions of rows of one batch could not be cancelled.
fn interruptible(plan: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>, DataFusionError> {
    Ok(match plan.name().contains("Join") {
        true => Transformed::yes(Arc::new(CooperativeExec::new(plan))),
        false => Transformed::no(plan),
    })
}

/// A running query.
pub struct Rows {
    stream: SendableRecordBatchStream,
    engine: Engine,
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Err(cancelled) = self.engine.progress.advance(0) {
                return Some(Err(cancelled));
            }
            let wait = async { tokio::time::timeout(Duration::from_millis(100), self.stream.next()).await };
            if let Ok(batch) = self.engine.runtime.block_on(wait) {
                return batch.map(|batch| batch.map_err(|error| self.engine.error(&error)));
            }
        }
    }
}
