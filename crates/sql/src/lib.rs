//! DataFusion behind a small interface.
//!
//! Code that names DataFusion's types compiles slowly, so the analyses name none.

mod arrows;
mod cluster;
mod engine;
pub mod errors;
mod ordering;
mod provider;
pub mod scan;
mod spill;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub use cluster::{Cluster, Messages, Recipes, Worker};
use dft_model::Result;
pub use engine::{Engine, Rows, Statement, session};

pub const BATCH_ROWS: usize = 8192;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub trait Table: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Prepares to read these columns of the schema, in this order.
    fn scan(&self, columns: &[usize]) -> Result<Pieces>;

    /// As [`scan`](Self::scan), for a query, which has more ways to read.
    fn reading(&self, columns: &[usize]) -> Result<Reading> {
        self.scan(columns).map(Reading::Pieces)
    }
}

pub enum Reading {
    Pieces(Pieces),
    /// Pieces that the executors of a cluster make.
    Remote(Recipes),
    /// Each file's absolute path and size. They hold at least the table's columns.
    Parquet(Vec<(PathBuf, u64)>),
}

/// Parts of a table that can be read independently, in any order and more than once.
#[derive(Clone)]
pub struct Pieces {
    pub count: usize,
    pub open: Arc<dyn Fn(usize) -> Result<Batches> + Send + Sync>,
}

/// A table that is computed from arguments. Each arrives as text.
pub type TableFunction = Arc<dyn Fn(&[String]) -> Result<Arc<dyn Table>> + Send + Sync>;

/// Rows that are already in memory.
pub struct MemoryTable {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl From<RecordBatch> for MemoryTable {
    fn from(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }
}

impl Table for MemoryTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn scan(&self, columns: &[usize]) -> Result<Pieces> {
        const PIECE_ROWS: usize = 8 * BATCH_ROWS;
        let mut pieces = Vec::new();
        for batch in &self.batches {
            let batch = batch.project(columns).map_err(errors::from_arrow)?;
            let starts = (0..batch.num_rows()).step_by(PIECE_ROWS);
            pieces.extend(starts.map(|start| batch.slice(start, PIECE_ROWS.min(batch.num_rows() - start))));
        }
        let count = pieces.len();
        Ok(Pieces { count, open: Arc::new(move |index| Ok(Box::new(std::iter::once(Ok(pieces[index].clone()))))) })
    }
}
