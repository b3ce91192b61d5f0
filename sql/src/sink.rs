//! `INSERT INTO`.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use freshlake::store::MemoryStoreFactory;
use freshlake::{WriteBatch, Writer, WriterOptions};
use futures::TryStreamExt;

use crate::external;
use crate::provider::Rows;

/// One statement is one commit, so what does not fit in memory waits on disk.
const SPILL_PAST_BYTES: u64 = 64 << 20;

/// Source positions that keep rows with and without offsets of their own from being mixed.
/// `docs/formats/table.md` specifies them.
const OFFSET_COLUMN_MARK: &str = "ingest/1/offset-column/";
const ASSIGNED_OFFSETS_MARK: &str = "ingest/1/next-offset/-";

#[derive(Debug)]
pub struct Sink {
    pub rows: Rows,
    pub schema: SchemaRef,
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Freshlake")
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        batches: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> Result<u64> {
        match &self.rows {
            Rows::Fixed(_) => {
                plan_err!("a fixed view takes no rows; register the table or a writer")
            }
            Rows::Fresh(writer) => write(writer, batches).await,
            Rows::Committed(table) => {
                let snapshot = table.snapshot().await.map_err(external)?;
                if let Some(column) = snapshot
                    .source_positions()
                    .find_map(|(name, _)| name.strip_prefix(OFFSET_COLUMN_MARK))
                {
                    return exec_err!(
                        "the table is fed with --offset-column {column}; inserted rows would use up that source's next offsets, and its rows would be skipped"
                    );
                }
                let store =
                    MemoryStoreFactory::new().spill_past(SPILL_PAST_BYTES, std::env::temp_dir());
                let writer = table
                    .writer(WriterOptions::new().manual_commits().store(store))
                    .await
                    .map_err(external)?;
                let rows = write(&writer, batches).await?;
                if rows > 0 {
                    let no_rows = WriteBatch::new(RecordBatch::new_empty(self.schema.clone()));
                    let mark =
                        no_rows.source_position(ASSIGNED_OFFSETS_MARK, writer.next_offset().get());
                    writer.write(mark).await.map_err(external)?;
                }
                writer.close().await.map(|_| rows).map_err(external)
            }
        }
    }
}

async fn write(writer: &Writer, batches: SendableRecordBatchStream) -> Result<u64> {
    batches
        .try_fold(0, |rows, batch| async move {
            Ok(rows + writer.write(batch).await.map_err(external)?.rows)
        })
        .await
}
