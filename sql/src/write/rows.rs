//! Putting a stream of rows into a table, all or none.
//!
//! Rows are held back until their stream has ended, and then go to the table's writer as one write. If there
//! are too many for that, or there is no writer, they are staged in files and end as one commit.

use std::pin::pin;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use freshlake::{CommitOptions, StageOptions, Staged, Table, TableDefinition};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use crate::catalog::Entry;
use crate::{Catalog, Error, Result, TableName};

/// The most that goes to a writer as one write.
const MAX_HELD_BYTES: usize = 16 << 20;

impl Catalog {
    /// Adds all rows of a stream to a table or, if the stream fails, none. In a keyed table they replace rows by
    /// their keys. Returns their number. The batches must have one schema.
    ///
    /// If the table has a [writer](Self::add_writer), up to 16 MiB go to it as one write, which is as durable as
    /// its store. Otherwise the rows are committed, after all that the writer has.
    ///
    /// # Errors
    /// [`Error::NoTable`], the stream's own error, or [`Error::Table`] with that of the write.
    pub async fn insert(
        &self,
        name: &TableName,
        batches: impl Stream<Item = Result<RecordBatch>>,
    ) -> Result<u64> {
        insert(&self.entry(name).await?, batches).await
    }

    /// Replaces all rows of a table with those of a stream, in one commit, and returns their number. With a
    /// `definition`, it replaces the table's columns, key and settings too.
    ///
    /// # Errors
    /// As for [`insert`](Self::insert).
    pub async fn overwrite(
        &self,
        name: &TableName,
        definition: Option<TableDefinition>,
        batches: impl Stream<Item = Result<RecordBatch>>,
    ) -> Result<u64> {
        let entry = self.entry(name).await?;
        let mut stage_options = StageOptions::new();
        let mut commit_options = CommitOptions::new().overwrite();
        if let Some(definition) = definition {
            stage_options = stage_options.definition(definition.clone());
            commit_options = commit_options.redefine(definition);
        }

        let staged = stage(&entry.table, stage_options, batches).await?;
        let rows = staged.rows();
        if let Some(writer) = entry.writer() {
            writer.commit().await?;
        }
        entry.table.commit_staged(&[staged], commit_options).await?;
        Ok(rows)
    }
}

pub async fn insert(
    entry: &Entry,
    batches: impl Stream<Item = Result<RecordBatch>>,
) -> Result<u64> {
    let mut batches = pin!(batches.fuse());
    let mut held = Vec::new();
    let mut held_bytes = 0;
    while held_bytes <= MAX_HELD_BYTES
        && let Some(batch) = batches.try_next().await?
    {
        if batch.num_rows() > 0 {
            held_bytes += size_of_rows(&batch)?;
            held.push(batch);
        }
    }
    let Some(first) = held.first() else { return Ok(0) };

    if held_bytes <= MAX_HELD_BYTES
        && let Some(writer) = entry.writer()
    {
        let whole = concat_batches(first.schema_ref(), &held)?;
        drop(held);
        return Ok(writer.write(whole).await?.rows);
    }

    let all = stream::iter(held).map(Ok::<_, Error>).chain(batches);
    let staged = stage(&entry.table, StageOptions::new(), all).await?;
    let rows = staged.rows();
    match entry.writer() {
        Some(writer) => writer.commit_staged(&[staged], CommitOptions::new()).await?,
        None => entry.table.commit_staged(&[staged], CommitOptions::new()).await?,
    };
    Ok(rows)
}

/// Writes a stream to files, and removes them if it fails.
pub async fn stage(
    table: &Table,
    options: StageOptions,
    batches: impl Stream<Item = Result<RecordBatch>>,
) -> Result<Staged> {
    let mut batches = pin!(batches);
    let mut staging = table.stage(options).await?;
    let written = async {
        while let Some(batch) = batches.try_next().await? {
            staging.write(batch).await?;
        }
        Ok(())
    };
    if let Err(error) = written.await {
        staging.abandon().await;
        return Err(error);
    }
    Ok(staging.finish().await?)
}

/// The columns of a decoded message share one buffer, so each is measured by its own part. A small batch takes
/// more in bookkeeping than in values.
fn size_of_rows(batch: &RecordBatch) -> Result<usize> {
    const BYTES_PER_COLUMN: usize = 128;

    let mut bytes = 0;
    for column in batch.columns() {
        bytes += BYTES_PER_COLUMN + column.to_data().get_slice_memory_size()?;
    }
    Ok(bytes)
}
