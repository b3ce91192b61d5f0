//! Reads the rows that `bench/workload.py` generates, and makes more of their kind.
//!
//! The data folder has the *base* rows that a table is loaded with, twenty files of *changes* to
//! commit one after another, and the rows that the table should hold in the end.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use freshlake::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use freshlake::arrow::compute::take_record_batch;
use freshlake::arrow::datatypes::Int64Type;
use freshlake::{Mode, RowKind, Table, TableDefinition, WriteBatch, Writer, WriterOptions};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

/// The size of the chunks that the peers get from pyarrow.
const BATCH_ROWS: usize = 128 << 10;
const CHANGE_FILES: usize = 20;
const LOOKUPS: usize = 50;
pub const SMALL_WRITE_ROWS: usize = 100;

pub fn read(path: &Path) -> Result<Vec<RecordBatch>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
    let reader = builder.with_batch_size(BATCH_ROWS).build()?;
    Ok(reader.collect::<Result<_, _>>()?)
}

pub fn base(data: &Path) -> Result<Vec<RecordBatch>> {
    read(&data.join("base.parquet"))
}

/// The batches of each commit that follows the load.
pub fn changes(data: &Path) -> Result<Vec<Vec<RecordBatch>>> {
    (0..CHANGE_FILES)
        .map(|number| read(&data.join(format!("changes-{number:02}.parquet"))))
        .collect()
}

pub fn row_count(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::num_rows).sum()
}

/// The values of a column of type `long`.
pub fn longs<'a>(batch: &'a RecordBatch, column: &str) -> &'a [i64] {
    batch[column].as_primitive::<Int64Type>().values()
}

/// The batch with other values in a column of type `long`. It takes only as many as it has rows.
pub fn with_longs(
    batch: &RecordBatch,
    column: &str,
    values: impl IntoIterator<Item = i64>,
) -> Result<RecordBatch> {
    let index = batch.schema().index_of(column)?;
    let values = Int64Array::from_iter_values(values.into_iter().take(batch.num_rows()));

    let mut columns = batch.columns().to_vec();
    columns[index] = Arc::new(values);
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

/// A table with the columns of these rows, keyed by `id`.
pub fn definition(rows: &RecordBatch, mode: Mode) -> TableDefinition {
    TableDefinition::new(rows.schema()).key(["id"]).mode(mode)
}

/// The rows as a write, with the kinds and offsets that their `op` and `offset` columns give.
pub fn write_batch(batch: &RecordBatch) -> WriteBatch {
    with_kinds(batch).offsets(longs(batch, "offset").iter().copied())
}

/// The rows as a write, with the kinds that their `op` column gives. The writer assigns offsets.
pub fn with_kinds(batch: &RecordBatch) -> WriteBatch {
    let ops = batch["op"].as_string::<i32>();
    let kinds =
        ops.iter().map(|op| if op == Some("D") { RowKind::Delete } else { RowKind::Insert });
    WriteBatch::new(batch.clone()).kinds(kinds)
}

pub async fn write_and_commit(writer: &Writer, batches: &[RecordBatch]) -> Result<()> {
    for batch in batches {
        writer.write(write_batch(batch)).await?;
    }
    writer.commit().await?;
    Ok(())
}

/// Reads one row by its key, through a new view of the writer.
pub async fn lookup(writer: &Writer, id: i64) -> Result<RecordBatch> {
    let view = writer.view().await?;
    Ok(view.get(&key(id)?).await?)
}

/// The batch that asks a view for the row with this id.
pub fn key(id: i64) -> Result<RecordBatch> {
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![id]));
    Ok(RecordBatch::try_from_iter([("id", ids)])?)
}

/// The ids of some random base rows, which are the same in every run.
pub fn choose_lookup_ids(base: &[RecordBatch]) -> Vec<i64> {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut id_columns = Vec::new();
    for _ in 0..LOOKUPS {
        let batch = &base[rng.usize(..base.len())];
        id_columns.push(longs(batch, "id"));
    }
    id_columns.iter().map(|ids| ids[rng.usize(..ids.len())]).collect()
}

/// What lookups of these ids should find among these rows, worked out without Freshlake.
pub fn rows_with_ids(rows: &[RecordBatch], ids: &[i64]) -> Vec<RecordBatch> {
    let mut rows_by_id = HashMap::new();
    for batch in rows {
        for (row, id) in longs(batch, "id").iter().enumerate() {
            if ids.contains(id) {
                rows_by_id.insert(*id, batch.slice(row, 1));
            }
        }
    }
    // An id may have been looked up twice, or deleted by the changes.
    ids.iter().filter_map(|id| rows_by_id.get(id).cloned()).collect()
}

/// Where [`loaded_table`] puts its table.
pub fn table_path(folder: &Path, mode: Mode) -> PathBuf {
    folder.join(mode.to_string())
}

/// A new table that holds the base rows, written as one commit.
pub async fn loaded_table(folder: &Path, base: &[RecordBatch], mode: Mode) -> Result<Table> {
    let table = Table::create(table_path(folder, mode), definition(&base[0], mode)).await?;
    let options = WriterOptions::new().manual_commits().memory_budget_bytes(u64::MAX);
    let writer = table.writer(options).await?;
    write_and_commit(&writer, base).await?;
    Ok(table)
}

/// Rows that replace base rows, chosen at random from one batch. The same `number` always gives the
/// same rows.
pub fn small_write(base: &[RecordBatch], number: usize) -> Result<RecordBatch> {
    let batch = &base[number % base.len()];
    let mut rng = fastrand::Rng::with_seed(number as u64);

    let chosen = (0..SMALL_WRITE_ROWS).map(|_| rng.u32(..batch.num_rows() as u32));
    let indices = UInt32Array::from_iter_values(chosen);
    Ok(take_record_batch(batch, &indices)?)
}
