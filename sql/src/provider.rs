//! The table provider, which plans scans and inserts.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, Statistics, not_impl_err, plan_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use freshlake::{ReadView, Table, Writer};

use crate::sink::InsertSink;
use crate::source::{Pushdown, ScanSource};
use crate::statistics::estimate;
use crate::{filter, to_datafusion_error};

/// A Freshlake table as a DataFusion [`TableProvider`].
///
/// The constructor decides which rows a query sees, and where an `INSERT INTO` goes. In a keyed
/// table, an inserted row replaces the row with the same key. `INSERT OVERWRITE` is not supported.
///
/// The provider keeps the columns that the table had when the provider was made. To see columns
/// that were added since, make and register a new one.
///
/// A query's projection and limit are pushed down into the scan. So are filters made of comparisons,
/// `IN`, `IS NULL`, `AND`, `OR` and `NOT`, unless they involve floats or nested types.
///
/// # Errors
///
/// When Freshlake fails during a query, DataFusion reports an `External` error that holds the
/// [`freshlake::Error`].
#[derive(Clone, Debug)]
pub struct FreshlakeProvider {
    handle: Handle,
    schema: SchemaRef,
    /// What every scan reads, in place of the handle's latest view.
    pinned: Option<ReadView>,
}

/// What a provider reads from and inserts into.
#[derive(Clone, Debug)]
pub enum Handle {
    View(ReadView),
    Table(Table),
    Writer(Arc<Writer>),
}

impl FreshlakeProvider {
    /// A provider whose queries all see exactly this view. An `INSERT` into it fails.
    pub fn from_view(view: ReadView) -> Self {
        let schema = view.schema().clone();
        Self { handle: Handle::View(view), schema, pinned: None }
    }

    /// A provider whose scans each see the table's latest committed version.
    ///
    /// Each `INSERT` stages its rows, and commits them as one version. It fences no writer.
    pub fn from_table(table: Table) -> Self {
        let schema = table.config().schema().clone();
        Self { handle: Handle::Table(table), schema, pinned: None }
    }

    /// A provider whose scans each see every row that the writer has accepted, committed or not.
    ///
    /// An `INSERT` goes to the writer a batch at a time, and is committed along with the writer's
    /// other rows. If it fails partway, the earlier batches stay written.
    pub fn from_writer(writer: Arc<Writer>) -> Self {
        let schema = writer.table().config().schema().clone();
        Self { handle: Handle::Writer(writer), schema, pinned: None }
    }

    /// A provider whose queries all see exactly this view of the table, and whose inserts go to the table.
    pub(crate) fn pinned(table: Table, view: ReadView) -> Self {
        let schema = view.schema().clone();
        Self { handle: Handle::Table(table), schema, pinned: Some(view) }
    }

    async fn view(&self) -> freshlake::Result<ReadView> {
        if let Some(view) = &self.pinned {
            return Ok(view.clone());
        }
        match &self.handle {
            Handle::View(view) => Ok(view.clone()),
            Handle::Table(table) => table.view().await,
            Handle::Writer(writer) => writer.view().await,
        }
    }
}

#[async_trait]
impl TableProvider for FreshlakeProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = filters.iter().map(|offered| match filter::convert(offered, &self.schema) {
            Some(_) => TableProviderFilterPushDown::Exact,
            None => TableProviderFilterPushDown::Unsupported,
        });
        Ok(support.collect())
    }

    fn statistics(&self) -> Option<Statistics> {
        // This call cannot wait for I/O, so it uses the newest snapshot that is already loaded.
        let statistics = match &self.handle {
            Handle::View(view) => estimate(view.snapshot(), &self.schema),
            Handle::Table(table) => estimate(&table.last_snapshot(), &self.schema),
            Handle::Writer(writer) => estimate(&writer.table().last_snapshot(), &self.schema),
        };
        Some(statistics)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(columns) => Arc::new(self.schema.project(columns)?),
            None => self.schema.clone(),
        };
        let view = self.view().await.map_err(to_datafusion_error)?;

        let mut scan = view.scan().columns(schema.fields().iter().map(|field| field.name()));
        for pushed in filters {
            let Some(converted) = filter::convert(pushed, &self.schema) else {
                return plan_err!("the filter {pushed} was not offered for pushdown");
            };
            scan = scan.filter(converted);
        }
        scan = scan.limit(limit.unwrap_or(usize::MAX));

        let statistics = estimate(view.snapshot(), &schema);
        let pushdown = Pushdown { filter_count: filters.len(), limit };
        let max_partitions = session.config().target_partitions();
        let source = ScanSource::new(scan, statistics, pushdown, max_partitions)
            .map_err(to_datafusion_error)?;
        Ok(DataSourceExec::from_data_source(source))
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation != InsertOp::Append {
            return not_impl_err!(
                "{operation} is not supported; in a keyed table, INSERT INTO replaces rows by their keys"
            );
        }

        let sink = InsertSink { handle: self.handle.clone(), schema: self.schema.clone() };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}
