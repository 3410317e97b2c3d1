//! The first step in optimising a query: each largest part that reads events, and that the cluster can divide, is
//! replaced by its result from there. Mostly that is the whole query. The client runs what is left.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use dft_model::{Progress, wire};
use dft_sql::Pieces;
use dft_sql::errors::into_engine;
use dft_sql::scan::{Origin, PieceSource, dealt};

use crate::Client;

/// Joins on an equality are by sorting, as the session prefers; only `not in` is by hashing.
const DIVISIBLE: [&str; 11] = [
    "ProjectionExec",
    "FilterExec",
    "AggregateExec",
    "SortExec",
    "SortExec(TopK)",
    "GlobalLimitExec",
    "LocalLimitExec",
    "BoundedWindowAggExec",
    "WindowAggExec",
    "SortMergeJoinExec",
    "CrossJoinExec",
];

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
        let ship = |mut plan: Arc<dyn ExecutionPlan>| {
            if !plan.exists(|node| Ok(is_remote(&**node)))? || plan.exists(|node| Ok(!is_divisible(&**node)))? {
                return Ok(Transformed::no(plan));
            }
            let schema = plan.schema();
            for rule in PhysicalOptimizer::new().rules {
                plan = rule.optimize(plan, options)?;
            }
            let plan = plan.transform_up(with_own_rows)?.data;
            let (client, progress, options) = (self.client.clone(), Arc::clone(&self.progress), options.clone());
            let open = move |_| client.run(Arc::clone(&plan), &options, Arc::clone(&progress));
            let result = PieceSource::new(schema, Pieces { count: 1, open: Arc::new(open) }, None);
            Ok(Transformed::new(result.plan(vec![vec![0]], None), true, TreeNodeRecursion::Jump))
        };
        Ok(plan.transform_down(ship)?.data)
    }
}

fn is_parquet(plan: &dyn ExecutionPlan) -> bool {
    plan.downcast_ref::<DataSourceExec>().is_some_and(|scan| scan.downcast_to_file_source::<ParquetSource>().is_some())
}

fn is_remote(plan: &dyn ExecutionPlan) -> bool {
    is_parquet(plan) || PieceSource::of(plan).is_some_and(|(source, ..)| source.origin.is_some())
}

/// Whether Ballista is known to run this operator rightly in several tasks. Some others give wrong rows there: each
/// task of `not in`, or of an outer join without an equality, decides by itself what has no match, and `union` loses
/// rows that come from no table.
fn is_divisible(plan: &dyn ExecutionPlan) -> bool {
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        return *join.join_type() == JoinType::Inner;
    }
    match plan.name() {
        "DataSourceExec" => is_parquet(plan) || PieceSource::of(plan).is_some(),
        name => DIVISIBLE.contains(&name),
    }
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
