//! A scan's splits, as the partitions of a plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSource;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use freshlake::{Scan, Snapshot, Split};
use futures::{StreamExt, TryStreamExt, stream};

use crate::external;

/// The committed rows and their size on disk. The tail and any filter make them inexact.
pub fn estimate(snapshot: &Snapshot, schema: &Schema) -> Statistics {
    let rows = snapshot.files().try_fold(0u64, |sum, file| {
        Some(sum.saturating_add(file.rows?.saturating_sub(file.deleted_rows)))
    });
    let bytes = snapshot.files().fold(0u64, |sum, file| sum.saturating_add(file.bytes));
    Statistics::new_unknown(schema)
        .with_num_rows(rows.map_or(Precision::Absent, |rows| Precision::Inexact(rows as usize)))
        .with_total_byte_size(Precision::Inexact(bytes as usize))
}

pub struct Source {
    schema: SchemaRef,
    splits: Vec<Split>,
    partitions: usize,
    statistics: Statistics,
    filters: usize,
    limit: Option<usize>,
}

impl Source {
    /// The splits are dealt out to at most `most_partitions`, which bounds how many run at once.
    pub fn new(
        scan: Scan,
        statistics: Statistics,
        filters: usize,
        limit: Option<usize>,
        most_partitions: usize,
    ) -> freshlake::Result<Self> {
        let splits = scan.splits()?;
        Ok(Self {
            schema: scan.schema()?,
            partitions: splits.len().min(most_partitions).max(1),
            splits,
            statistics,
            filters,
            limit,
        })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> =
            self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            f,
            "Freshlake splits={}, columns=[{}], filters={}",
            self.splits.len(),
            columns.join(", "),
            self.filters
        )?;
        self.limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))
    }
}

impl DataSource for Source {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let splits: Vec<_> =
            self.splits.iter().skip(partition).step_by(self.partitions).cloned().collect();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            stream::iter(splits).flat_map(Split::stream).map_err(external),
        )))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(Arc::new(if partition.is_some() {
            Statistics::new_unknown(&self.schema)
        } else {
            self.statistics.clone()
        }))
    }

    // Each split keeps to the limit only by itself, so the plan's own limit must stay.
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
