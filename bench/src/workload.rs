//! The rows that `workload.py` generates, and more of their kind.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use freshlake::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use freshlake::arrow::compute::take_record_batch;
use freshlake::arrow::datatypes::Int64Type;
use freshlake::{Mode, RowKind, Table, TableDefinition, WriteBatch, Writer};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

pub fn read(path: &Path) -> Result<Vec<RecordBatch>> {
    // The chunks that the peers get from pyarrow.
    Ok(ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?
        .with_batch_size(128 << 10)
        .build()?
        .collect::<Result<_, _>>()?)
}

pub fn base(data: &Path) -> Result<Vec<RecordBatch>> {
    read(&data.join("base.parquet"))
}

pub fn changes(data: &Path) -> Result<Vec<Vec<RecordBatch>>> {
    (0..20).map(|number| read(&data.join(format!("changes-{number:02}.parquet")))).collect()
}

pub fn count(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::num_rows).sum()
}

pub fn longs<'a>(batch: &'a RecordBatch, column: &str) -> &'a [i64] {
    batch[column].as_primitive::<Int64Type>().values()
}

/// The batch with other values in a column of longs.
pub fn with(
    batch: &RecordBatch,
    column: &str,
    values: impl IntoIterator<Item = i64>,
) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    columns[batch.schema().index_of(column)?] =
        Arc::new(Int64Array::from_iter_values(values.into_iter().take(batch.num_rows())));
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

pub fn key(id: i64) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef)])?)
}

pub fn definition(rows: &RecordBatch, mode: Mode) -> TableDefinition {
    TableDefinition::new(rows.schema()).key(["id"]).mode(mode)
}

/// The rows with the kinds and offsets that their columns give.
pub fn write_batch(batch: &RecordBatch) -> WriteBatch {
    let kinds = batch["op"]
        .as_string::<i32>()
        .iter()
        .map(|op| if op == Some("D") { RowKind::Delete } else { RowKind::Insert });
    WriteBatch::new(batch.clone()).kinds(kinds).offsets(longs(batch, "offset").iter().copied())
}

pub async fn commit(writer: &Writer, batches: &[RecordBatch]) -> Result<()> {
    for batch in batches {
        writer.write(write_batch(batch)).await?;
    }
    writer.commit().await?;
    Ok(())
}

/// A new table that holds the base rows.
pub async fn loaded(folder: &Path, base: &[RecordBatch], mode: Mode) -> Result<Table> {
    let table = Table::create(folder.join(mode.to_string()), definition(&base[0], mode)).await?;
    let writer = table
        .writer(freshlake::WriterOptions::new().manual_commits().memory_budget_bytes(u64::MAX))
        .await?;
    commit(&writer, base).await?;
    Ok(table)
}

/// The `number`-th write of 100 rows that replace base rows, chosen at random from one batch.
pub fn small_write(base: &[RecordBatch], number: usize) -> Result<RecordBatch> {
    let (batch, mut rng) = (&base[number % base.len()], fastrand::Rng::with_seed(number as u64));
    Ok(take_record_batch(
        batch,
        &UInt32Array::from_iter_values((0..100).map(|_| rng.u32(..batch.num_rows() as u32))),
    )?)
}
