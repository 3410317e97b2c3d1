//! Presents a [`Table`] to DataFusion.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::object_store::path::Path;
use datafusion::physical_plan::ExecutionPlan;

use crate::errors::into_engine;
use crate::scan::{OnCluster, Origin, PIECES_A_TASK, PieceSource, dealt};
use crate::{Reading, Table, TableFunction};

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
        // With a bare limit one partition reads from the start, so that the same rows come each time.
        let partitions = |usual| if limit.is_some() { 1 } else { usual };
        let (projected, threads) = (Arc::new(schema.project(&columns)?), state.config().target_partitions());
        let source = match self.0.reading(&columns).map_err(into_engine)? {
            Reading::Pieces(pieces) => PieceSource::new(projected, pieces, None),
            Reading::Remote(recipes) => PieceSource::remote(projected, Origin::Table(recipes)),
            Reading::Parquet(files) => {
                let tasks = threads.max(files.len() / PIECES_A_TASK);
                let on_cluster = state.config().get_extension::<OnCluster>().is_some();
                let partitions = partitions(if on_cluster { tasks } else { threads });
                return parquet(state, schema, columns, &files, partitions, limit).await;
            }
        };
        let groups = dealt(0..source.pieces.count, partitions(source.partitions(threads)));
        Ok(source.plan(groups, limit))
    }
}

async fn parquet(
    state: &dyn Session,
    schema: SchemaRef,
    columns: Vec<usize>,
    files: &[(PathBuf, u64)],
    partitions: usize,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let file = |(path, bytes): &(PathBuf, u64)| {
        let mut file = PartitionedFile::new("", *bytes);
        file.object_meta.location = Path::from_absolute_path(path)?;
        Ok(file)
    };
    let groups = dealt(files.iter().map(file).collect::<Result<Vec<_>>>()?, partitions);
    let format = ParquetFormat::new().with_options(state.default_table_options().parquet);
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), format.file_source(schema.into()))
        .with_file_groups(groups.into_iter().map(FileGroup::new).collect())
        .with_projection_indices(Some(columns))?
        .with_limit(limit);
    format.create_physical_plan(state, config.build()).await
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
