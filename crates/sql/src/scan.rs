//! Presents [`Pieces`] to DataFusion as a file source, one file a piece.
//!
//! File sources get work stealing between partitions, and are the only scans that a cluster can divide.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStore;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use dft_model::Error;
use futures::{FutureExt, StreamExt};

use crate::errors::into_engine;
use crate::{Pieces, Recipes};

/// Enough for a task to take far longer than scheduling it does.
pub(crate) const PIECES_A_TASK: usize = 8;

/// The pieces of each partition.
pub type Groups = Vec<Vec<usize>>;

/// Marks the configuration of a session whose queries run on a cluster.
pub struct OnCluster;

/// How an executor gets the pieces of a scan.
#[derive(Clone)]
pub enum Origin {
    /// From [`Worker::pieces`](crate::Worker::pieces).
    Table(Recipes),
    /// From [`Worker::decode`](crate::Worker::decode), a row for each message.
    Parts(Vec<Bytes>),
    /// Each is a batch that the client had in memory.
    Batches(Vec<Bytes>),
}

impl Origin {
    pub fn each(&self) -> &[Bytes] {
        match self {
            Self::Table(Recipes { each, .. }) | Self::Parts(each) | Self::Batches(each) => each,
        }
    }
}

#[derive(Clone)]
pub struct PieceSource {
    schema: TableSchema,
    pub pieces: Pieces,
    /// None for pieces that only this process can make.
    pub origin: Option<Arc<Origin>>,
    metrics: ExecutionPlanMetricsSet,
}

/// Deals items out to at most this many hands, and at least one.
pub fn dealt<T>(items: impl IntoIterator<Item = T>, hands: usize) -> Vec<Vec<T>> {
    let mut dealt = vec![Vec::new()];
    for (index, item) in items.into_iter().enumerate() {
        dealt.resize_with(dealt.len().max(index % hands + 1), Vec::new);
        dealt[index % hands].push(item);
    }
    dealt
}

impl PieceSource {
    pub fn new(schema: SchemaRef, pieces: Pieces, origin: Option<Origin>) -> Self {
        Self { schema: schema.into(), pieces, origin: origin.map(Arc::new), metrics: ExecutionPlanMetricsSet::new() }
    }

    /// For a client or a scheduler, which only pass the scan on.
    pub fn remote(schema: SchemaRef, origin: Origin) -> Self {
        let open = Arc::new(|_| Err(Error::Query("this statement cannot run on a cluster".into())));
        Self::new(schema, Pieces { count: origin.each().len(), open }, Some(origin))
    }

    /// On a cluster each partition is a task, and there should be more of those than a machine has threads.
    pub fn partitions(&self, usual: usize) -> usize {
        if self.origin.is_some() { usual.max(self.pieces.count / PIECES_A_TASK) } else { usual }
    }

    pub fn plan(self, groups: Groups, limit: Option<usize>) -> Arc<dyn ExecutionPlan> {
        let file = |index: usize| PartitionedFile::new(index.to_string(), 1);
        let groups = groups.into_iter().map(|group| group.into_iter().map(file).collect()).collect();
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(self));
        DataSourceExec::from_data_source(config.with_file_groups(groups).with_limit(limit).build())
    }

    /// The reverse of [`plan`](Self::plan).
    pub fn of(plan: &dyn ExecutionPlan) -> Option<(&Self, Groups, Option<usize>)> {
        let (config, source) = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<Self>()?;
        let groups = config.file_groups.iter().map(|group| group.iter().flat_map(index_of).collect());
        Some((source, groups.collect(), config.limit))
    }
}

fn index_of(file: &PartitionedFile) -> Result<usize> {
    file.object_meta.location.as_ref().parse().map_err(|_| internal_datafusion_err!("not a piece: {file:?}"))
}

impl FileSource for PieceSource {
    fn create_file_opener(&self, _: Arc<dyn ObjectStore>, _: &FileScanConfig, _: usize) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "trace"
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl FileOpener for PieceSource {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (index, open) = (index_of(&file)?, Arc::clone(&self.pieces.open));
        Ok(async move {
            let batches = open(index).map_err(into_engine)?;
            Ok(futures::stream::iter(batches.map(|batch| batch.map_err(into_engine))).boxed())
        }
        .boxed())
    }
}
