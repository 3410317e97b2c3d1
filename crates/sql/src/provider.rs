//! Presents a [`Table`] to DataFusion as a file source, one file a piece.
//!
//! File sources get work stealing between partitions, and are the only scans that a cluster can divide.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::object_store::ObjectStore;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::{FutureExt, StreamExt};

use crate::errors::into_engine;
use crate::{Pieces, Table, TableFunction};

pub(crate) struct Provider(pub Arc<dyn Table>);

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("trace table")
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let pieces = self.0.scan(&columns).map_err(into_engine)?;
        // With a bare limit one partition reads from the start, so that the same rows come each time.
        let partitions = if limit.is_some() { 1 } else { state.config().target_partitions() };
        let partitions = partitions.clamp(1, pieces.count.max(1));
        let group = |first| {
            let files =
                (first..pieces.count).step_by(partitions).map(|index| PartitionedFile::new(index.to_string(), 1));
            FileGroup::new(files.collect())
        };
        let groups = (0..partitions).map(group).collect();
        let schema = TableSchema::from(Arc::new(schema.project(&columns)?));
        let source = Arc::new(PieceSource { schema, pieces, metrics: ExecutionPlanMetricsSet::new() });
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source);
        Ok(DataSourceExec::from_data_source(config.with_file_groups(groups).with_limit(limit).build()))
    }
}

#[derive(Clone)]
struct PieceSource {
    schema: TableSchema,
    pieces: Pieces,
    metrics: ExecutionPlanMetricsSet,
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
        let Ok(index) = file.object_meta.location.as_ref().parse() else { return plan_err!("not a piece: {file:?}") };
        let open = Arc::clone(&self.pieces.open);
        Ok(async move {
            let batches = open(index).map_err(into_engine)?;
            Ok(futures::stream::iter(batches.map(|batch| batch.map_err(into_engine))).boxed())
        }
        .boxed())
    }
}

pub(crate) struct Function(pub TableFunction);

impl fmt::Debug for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("trace table function")
    }
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let text = |argument: &Expr| match argument {
            Expr::Literal(value, _) => Ok(value.to_string()),
            Expr::Column(bare_word) => Ok(bare_word.name.clone()),
            other => plan_err!("a table function takes constants, not {other}"),
        };
        let arguments = args.exprs().iter().map(text).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Provider(self.0(&arguments).map_err(into_engine)?)))
    }
}
