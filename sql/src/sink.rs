//! Runs `INSERT INTO`.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use freshlake::{CommitOptions, StageOptions, Table, Writer};
use futures::TryStreamExt;

use crate::provider::Handle;
use crate::write::stage;
use crate::{Error, to_datafusion_error};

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
    let staged = match stage(table, StageOptions::new(), batches.err_into()).await {
        Ok(staged) => staged,
        Err(Error::DataFusion(error)) => return Err(error),
        Err(Error::Table(error)) => return Err(to_datafusion_error(error)),
        Err(other) => return Err(DataFusionError::External(Box::new(other))),
    };
    let rows = staged.rows();
    table.commit_staged(&[staged], CommitOptions::new()).await.map_err(to_datafusion_error)?;
    Ok(rows)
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
