//! The last step in planning a query: what reads events is sent to the cluster, and replaced by its result.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::analyze::AnalyzeExec;
use dft_model::{Progress, wire};
use dft_sql::Pieces;
use dft_sql::errors::into_engine;
use dft_sql::scan::{Origin, PieceSource, dealt};

use crate::Client;

pub(crate) struct Shipping {
    pub client: Client,
    pub progress: Arc<Progress>,
}

impl fmt::Debug for Shipping {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl PhysicalOptimizerRule for Shipping {
    fn name(&self) -> &str {
        "shipping"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let ship = |plan: Arc<dyn ExecutionPlan>| {
            // `copy` writes where the user is.
            if plan.is::<DataSinkExec>() || plan.is::<AnalyzeExec>() || !plan.exists(|node| Ok(is_remote(&**node)))? {
                return Ok(Transformed::no(plan));
            }
            let (schema, plan) = (plan.schema(), plan.transform_up(with_own_rows)?.data);
            let (client, progress, options) = (self.client.clone(), Arc::clone(&self.progress), options.clone());
            let open = move |_| client.run(Arc::clone(&plan), &options, Arc::clone(&progress));
            let result = PieceSource::new(schema, Pieces { count: 1, open: Arc::new(open) }, None);
            Ok(Transformed::new(result.plan(vec![vec![0]], None), true, TreeNodeRecursion::Jump))
        };
        Ok(plan.transform_down(ship)?.data)
    }
}

fn is_remote(plan: &dyn ExecutionPlan) -> bool {
    let parquet =
        plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.downcast_to_file_source::<ParquetSource>());
    parquet.is_some() || PieceSource::of(plan).is_some_and(|(source, ..)| source.origin.is_some())
}

/// Puts the rows of a table that only the client has into the plan.
fn with_own_rows(plan: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let Some((PieceSource { pieces, origin: None, .. }, groups, limit)) = PieceSource::of(&*plan) else {
        return Ok(Transformed::no(plan));
    };
    let mut batches = Vec::new();
    for piece in 0..pieces.count {
        for batch in (pieces.open)(piece).map_err(into_engine)? {
            batches.push(wire::batch::to_bytes(&batch.map_err(into_engine)?).into());
        }
    }
    // The operators above were planned for this many partitions.
    let mut hands = dealt(0..batches.len(), groups.len());
    hands.resize(groups.len(), Vec::new());
    Ok(Transformed::yes(PieceSource::remote(plan.schema(), Origin::Batches(batches)).plan(hands, limit)))
}
