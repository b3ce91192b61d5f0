//! Runs `INSERT INTO`.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use freshlake::{CommitOptions, StageOptions, Staging, Table, Writer};
use futures::TryStreamExt;

use crate::provider::Handle;
use crate::to_datafusion_error;

#[derive(Debug)]
pub struct InsertSink {
    pub handle: Handle,
    pub schema: SchemaRef,
}

impl DisplayAs for InsertSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Freshlake")
    }
}

#[async_trait]
impl DataSink for InsertSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        batches: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> Result<u64> {
        match &self.handle {
            Handle::View(_) => {
                plan_err!("a fixed view takes no rows; register the table or a writer")
            }
            Handle::Table(table) => stage_and_commit(table, batches).await,
            Handle::Writer(writer) => write_batches(writer, batches).await,
        }
    }
}

/// Commits the rows as one version, or none of them. It moves no watermark, and so fences no writer.
async fn stage_and_commit(table: &Table, batches: SendableRecordBatchStream) -> Result<u64> {
    let mut staging = table.stage(StageOptions::new()).await.map_err(to_datafusion_error)?;
    if let Err(error) = stage_batches(&mut staging, batches).await {
        staging.abandon().await;
        return Err(error);
    }
    let staged = staging.finish().await.map_err(to_datafusion_error)?;
    let rows = staged.rows();
    table.commit_staged(&[staged], CommitOptions::new()).await.map_err(to_datafusion_error)?;
    Ok(rows)
}

async fn stage_batches(
    staging: &mut Staging,
    mut batches: SendableRecordBatchStream,
) -> Result<()> {
    while let Some(batch) = batches.try_next().await? {
        staging.write(batch).await.map_err(to_datafusion_error)?;
    }
    Ok(())
}

/// Returns the number of rows written.
async fn write_batches(writer: &Writer, mut batches: SendableRecordBatchStream) -> Result<u64> {
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        let receipt = writer.write(batch).await.map_err(to_datafusion_error)?;
        rows += receipt.rows;
    }
    Ok(rows)
}
