//! Validating a batch whole, before any store sees it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use freshlake_core::internal::error::{
    invalid_argument, invalid_offset, invalid_row, no_such_bucket, too_large, unsupported,
};
use freshlake_core::internal::features;
use freshlake_core::internal::kernels::batch_of;
use freshlake_core::internal::limits::{self, MAX_ROW_BYTES};
use freshlake_core::internal::routing::by_partition;
use freshlake_core::internal::row_check::refused_rows;
use freshlake_core::internal::schema::conform::{Provenance, conform_batch};
use freshlake_core::internal::write_batch::BatchParts;
use freshlake_core::{Result, Routing, RowProblem, TableConfig};
use freshlake_store_api::internal::{SYSTEM_COLUMNS, batch_bytes};
use freshlake_store_api::{Bucket, KIND_COLUMN, OFFSET_COLUMN, Offset, RowKind};

use super::cells;

/// Rows in the stored layout: a kind, an offset, and then the table's columns.
pub struct Checked {
    pub rows: RecordBatch,
    pub buckets: Option<Vec<Bucket>>,
}

/// Fails unless rows may be written to the table at all.
pub fn check_table(config: &TableConfig) -> Result<()> {
    features::check_streamable(config)?;
    if config.internal.is_keyed() {
        features::check_deletable(config)?;
    }
    check_column_names(config)
}

/// A table made elsewhere may have a column that stored batches could not tell from their own.
pub fn check_column_names(config: &TableConfig) -> Result<()> {
    for name in [KIND_COLUMN, OFFSET_COLUMN] {
        if config.schema().fields().find(name).is_some() {
            return Err(unsupported("write", name, "the column's name is reserved"));
        }
    }
    Ok(())
}

/// Rows that have no offsets get them from `first_offset` on.
pub fn check(mut batch: BatchParts, config: &TableConfig, first_offset: Offset) -> Result<Checked> {
    check_lengths(&batch)?;
    check_arguments(&batch, config)?;
    cells::check_flags(&batch, config)?;

    let count = batch.rows.num_rows();
    let stored_schema = &config.internal.stored_schema;
    let rows = conform_batch(&batch.rows, &nullable_columns(config), Provenance::Caller)?;
    let kinds: Vec<i8> = (0..count).map(|row| batch.kind(row) as i8).collect();
    let offsets = batch.offsets.take().unwrap_or_else(|| {
        (0..count as i64).map(|row| first_offset.get().saturating_add(row)).collect()
    });

    let problems = [
        first_wrong_kind(&kinds, config),
        first_invalid_offset(&offsets),
        first_unknown_bucket(batch.buckets.as_deref().unwrap_or_default(), config),
        refused_rows(&batch, &rows, config).min_by_key(|&(row, _)| row),
        first_oversized(&rows).map(|row| (row, too_large(MAX_ROW_BYTES))),
    ];
    if let Some((row, problem)) = problems.into_iter().flatten().min_by_key(|&(row, _)| row) {
        return Err(invalid_row(row, problem));
    }

    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(Int8Array::from(kinds)), Arc::new(Int64Array::from(offsets))];
    columns.extend(cells::stored_columns(&batch, &rows, config)?);
    let rows = batch_of(stored_schema.clone(), columns, count)?;
    if config.internal.key_crosses_partitions {
        // Rows are not split by partition until their commit, which is too late to refuse one.
        by_partition(&rows, config)?;
    }
    Ok(Checked { rows, buckets: batch.buckets })
}

/// The table's columns as a store has them.
fn nullable_columns(config: &TableConfig) -> SchemaRef {
    let layout = &config.internal;
    let mut fields = layout.stored_schema.fields()[SYSTEM_COLUMNS..].to_vec();
    if let Some(place) = layout.rules.marker_place {
        fields.remove(place);
    }
    Arc::new(Schema::new(fields))
}

fn check_lengths(batch: &BatchParts) -> Result<()> {
    let count = batch.rows.num_rows();
    let lengths = [
        ("kinds", batch.kinds.as_ref().map(Vec::len)),
        ("offsets", batch.offsets.as_ref().map(Vec::len)),
        ("buckets", batch.buckets.as_ref().map(Vec::len)),
    ];
    for (name, length) in lengths {
        if let Some(length) = length
            && length != count
        {
            return Err(invalid_argument(format!(
                "the batch has {count} rows but {length} {name}; give one for each row"
            )));
        }
    }
    limits::check("the number of rows in one write", count, i32::MAX as usize)
}

fn check_arguments(batch: &BatchParts, config: &TableConfig) -> Result<()> {
    if batch.rows.num_rows() == 0 {
        return Ok(());
    }
    let names_buckets = batch.buckets.is_some();
    if config.routing() == Routing::Hash && names_buckets {
        return Err(invalid_argument(
            "the table routes by hash, so a write names no bucket; create it with caller routing to choose buckets",
        ));
    }
    if config.routing() == Routing::Caller && !names_buckets && config.buckets() > 1 {
        return Err(invalid_argument(
            "the table has caller routing, so each write must name its buckets",
        ));
    }
    if batch.skips_replayed && batch.offsets.is_none() {
        return Err(invalid_argument(
            "`skip_replayed` knows rows by their offsets, so each write must give them",
        ));
    }
    Ok(())
}

fn first_wrong_kind(kinds: &[i8], config: &TableConfig) -> Option<(usize, RowProblem)> {
    if config.internal.is_keyed() {
        return None;
    }
    let row = kinds.iter().position(|&kind| kind != RowKind::Insert as i8)?;
    Some((row, RowProblem::NotAnInsert))
}

fn first_invalid_offset(offsets: &[i64]) -> Option<(usize, RowProblem)> {
    let row = offsets.iter().position(|offset| !(0..i64::MAX).contains(offset))?;
    Some((row, invalid_offset(offsets[row])))
}

fn first_unknown_bucket(buckets: &[Bucket], config: &TableConfig) -> Option<(usize, RowProblem)> {
    let row = buckets.iter().position(|bucket| bucket.get() >= config.buckets())?;
    Some((row, no_such_bucket(buckets[row].get(), config.buckets())))
}

/// Measuring a batch is cheap and measuring each row is not, so it halves the batch.
fn first_oversized(rows: &RecordBatch) -> Option<usize> {
    if batch_bytes(rows) <= MAX_ROW_BYTES {
        return None;
    }
    if rows.num_rows() <= 1 {
        return Some(0);
    }
    let half = rows.num_rows() / 2;
    if let Some(row) = first_oversized(&rows.slice(0, half)) {
        return Some(row);
    }
    Some(half + first_oversized(&rows.slice(half, rows.num_rows() - half))?)
}
