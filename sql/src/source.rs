//! Runs a Freshlake scan as a DataFusion data source.
//!
//! A scan is made of *splits*, which can be read independently. They are assigned to the plan's
//! partitions round-robin, and each partition reads its splits one after another.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSource;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use freshlake::{Scan, Split};
use futures::{StreamExt, TryStreamExt, stream};

use crate::to_datafusion_error;

/// What was pushed down into a scan. The scan already applies it, so this only serves `EXPLAIN`.
pub struct Pushdown {
    pub filter_count: usize,
    pub limit: Option<usize>,
}

pub struct ScanSource {
    schema: SchemaRef,
    splits: Vec<Split>,
    partition_count: usize,
    statistics: Statistics,
    pushdown: Pushdown,
}

impl ScanSource {
    /// `max_partitions` bounds how many splits are read at once.
    pub fn new(
        scan: Scan,
        statistics: Statistics,
        pushdown: Pushdown,
        max_partitions: usize,
    ) -> freshlake::Result<Self> {
        let splits = scan.splits()?;
        let schema = scan.schema()?;

        // A plan needs one partition even if there is nothing to read.
        let partition_count = splits.len().min(max_partitions).max(1);
        Ok(Self { schema, splits, partition_count, statistics, pushdown })
    }
}

impl fmt::Debug for ScanSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> =
            self.schema.fields().iter().map(|field| field.name().as_str()).collect();

        write!(f, "Freshlake splits={}", self.splits.len())?;
        write!(f, ", columns=[{}]", columns.join(", "))?;
        write!(f, ", filters={}", self.pushdown.filter_count)?;
        if let Some(limit) = self.pushdown.limit {
            write!(f, ", limit={limit}")?;
        }
        Ok(())
    }
}

impl DataSource for ScanSource {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let splits: Vec<_> =
            self.splits.iter().skip(partition).step_by(self.partition_count).cloned().collect();
        let batches = stream::iter(splits).flat_map(Split::stream).map_err(to_datafusion_error);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches)))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partition_count)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        // The estimate is of the whole table, and says nothing about one partition.
        let statistics = match partition {
            Some(_) => Statistics::new_unknown(&self.schema),
            None => self.statistics.clone(),
        };
        Ok(Arc::new(statistics))
    }

    // The scan's limit applies to each split separately, so together they can return more rows.
    // Declining the fetch makes DataFusion keep its own limit above this source.
    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
