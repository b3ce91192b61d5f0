//! Making joins stoppable.
//!
//! A task can be stopped only where it yields, and DataFusion's plans yield where they read input. A join can
//! do a great deal with one batch of input, in two ways. It may give very many rows, so it is made to yield
//! between its batches. Or it may compare very many pairs and give none, so its condition looks at a flag.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;

#[derive(Debug)]
pub struct YieldAfterJoins;

impl PhysicalOptimizerRule for YieldAfterJoins {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wrapped = plan.transform_up(|node| {
            if !node.name().ends_with("JoinExec") {
                return Ok(Transformed::no(node));
            }
            Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as Arc<dyn ExecutionPlan>))
        })?;
        Ok(wrapped.data)
    }

    fn name(&self) -> &str {
        "yield_after_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Makes the condition of each join fail once `is_cancelled` is set.
pub fn check_in_joins(plan: LogicalPlan, is_cancelled: &Arc<AtomicBool>) -> Result<LogicalPlan> {
    let is_cancelled = is_cancelled.clone();
    let pass_on = move |args: &[ColumnarValue]| match args {
        [condition] if !is_cancelled.load(Ordering::Relaxed) => Ok(condition.clone()),
        _ => exec_err!("the statement was cancelled"),
    };
    let unless_cancelled = create_udf(
        "unless_cancelled",
        vec![DataType::Boolean],
        DataType::Boolean,
        Volatility::Stable,
        Arc::new(pass_on),
    );

    let checked = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join) if join.filter.is_some() => {
            join.filter = join.filter.map(|filter| unless_cancelled.call(vec![filter]));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(checked.data)
}
