//! Runs `INSERT INTO`.
//!
//! The rows of an insert have no offsets, so the writer assigns them. That must not be mixed with
//! `freshlake ingest --offset-column`, which would take the assigned offsets for rows that it had
//! already written, and skip its own. Two source positions, which `docs/formats/table.md` specifies,
//! keep them apart: an insert that commits for itself checks for the ingest's mark, and leaves a
//! mark for the ingest to check.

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
use freshlake::{Snapshot, Table, WriteBatch, Writer, WriterOptions};
use futures::TryStreamExt;

use crate::provider::Handle;
use crate::to_datafusion_error;

/// One statement is one commit, so the rows beyond this size wait on disk.
const SPILL_PAST_BYTES: u64 = 64 << 20;

/// With a column's name appended, the source position that marks a table as fed by that column.
const OFFSET_COLUMN_MARK: &str = "ingest/1/offset-column/";
/// The source position that holds one past the last offset that was assigned to a row.
const ASSIGNED_OFFSETS_MARK: &str = "ingest/1/next-offset/-";

#[derive(Debug)]
pub struct InsertSink {
    pub handle: Handle,
    pub schema: SchemaRef,
}

impl InsertSink {
    /// Writes the rows through a new writer, and commits them as one version.
    async fn write_and_commit(
        &self,
        table: &Table,
        batches: SendableRecordBatchStream,
    ) -> Result<u64> {
        let snapshot = table.snapshot().await.map_err(to_datafusion_error)?;
        if let Some(column) = offset_column(&snapshot) {
            return exec_err!(
                "the table is fed with --offset-column {column}; inserted rows would use up that source's next offsets, and its rows would be skipped"
            );
        }

        let store = MemoryStoreFactory::new().spill_past(SPILL_PAST_BYTES, std::env::temp_dir());
        let options = WriterOptions::new().manual_commits().store(store);
        let writer = table.writer(options).await.map_err(to_datafusion_error)?;

        let rows = write_batches(&writer, batches).await?;
        if rows > 0 {
            let no_rows = WriteBatch::new(RecordBatch::new_empty(self.schema.clone()));
            let mark = no_rows.source_position(ASSIGNED_OFFSETS_MARK, writer.next_offset().get());
            writer.write(mark).await.map_err(to_datafusion_error)?;
        }

        writer.close().await.map_err(to_datafusion_error)?;
        Ok(rows)
    }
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
            Handle::Table(table) => self.write_and_commit(table, batches).await,
            Handle::Writer(writer) => write_batches(writer, batches).await,
        }
    }
}

/// The column that `freshlake ingest` takes this table's offsets from, if there is one.
fn offset_column(snapshot: &Snapshot) -> Option<&str> {
    snapshot.source_positions().find_map(|(name, _)| name.strip_prefix(OFFSET_COLUMN_MARK))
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
