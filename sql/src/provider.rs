//! A table for DataFusion.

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

use crate::sink::Sink;
use crate::source::{Source, estimate};
use crate::{external, filter};

/// A Freshlake table as a DataFusion [`TableProvider`], with the columns that it had when this was made.
///
/// A scan's splits become partitions, and its projection, filters and limit are pushed down.
#[derive(Clone, Debug)]
pub struct FreshlakeProvider {
    rows: Rows,
    schema: SchemaRef,
}

#[derive(Clone, Debug)]
pub enum Rows {
    Fixed(ReadView),
    Committed(Table),
    Fresh(Arc<Writer>),
}

impl FreshlakeProvider {
    /// Every query sees this view. It takes no `INSERT`.
    pub fn from_view(view: ReadView) -> Self {
        Self { schema: view.schema().clone(), rows: Rows::Fixed(view) }
    }

    /// Each scan sees the latest version. An `INSERT` is one commit, by a writer of its own.
    pub fn from_table(table: Table) -> Self {
        Self { schema: table.config().schema().clone(), rows: Rows::Committed(table) }
    }

    /// Each scan sees every row that the writer has taken. An `INSERT` goes to the writer a batch at
    /// a time, and is committed as its other rows are.
    pub fn from_writer(writer: Arc<Writer>) -> Self {
        Self { schema: writer.table().config().schema().clone(), rows: Rows::Fresh(writer) }
    }

    async fn view(&self) -> freshlake::Result<ReadView> {
        match &self.rows {
            Rows::Fixed(view) => Ok(view.clone()),
            Rows::Committed(table) => table.view().await,
            Rows::Fresh(writer) => writer.view().await,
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
        let support = |filter| {
            filter::convert(filter, &self.schema)
                .map_or(TableProviderFilterPushDown::Unsupported, |_| {
                    TableProviderFilterPushDown::Exact
                })
        };
        Ok(filters.iter().copied().map(support).collect())
    }

    fn statistics(&self) -> Option<Statistics> {
        let table = match &self.rows {
            Rows::Fixed(view) => return Some(estimate(view.snapshot(), &self.schema)),
            Rows::Committed(table) => table,
            Rows::Fresh(writer) => writer.table(),
        };
        Some(estimate(&freshlake::internal::lake_of(table).current().into(), &self.schema))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = projection.map_or_else(
            || Ok(self.schema.clone()),
            |columns| self.schema.project(columns).map(Arc::new),
        )?;
        let view = self.view().await.map_err(external)?;
        let mut scan = view.scan().columns(schema.fields().iter().map(|field| field.name()));
        for pushed in filters {
            let Some(filter) = filter::convert(pushed, &self.schema) else {
                return plan_err!("the filter {pushed} was not offered for pushdown");
            };
            scan = scan.filter(filter);
        }
        let source = Source::new(
            scan.limit(limit.unwrap_or(usize::MAX)),
            estimate(view.snapshot(), &schema),
            filters.len(),
            limit,
            session.config().target_partitions(),
        );
        Ok(DataSourceExec::from_data_source(source.map_err(external)?))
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
        Ok(Arc::new(DataSinkExec::new(
            input,
            Arc::new(Sink { rows: self.rows.clone(), schema: self.schema.clone() }),
            None,
        )))
    }
}
