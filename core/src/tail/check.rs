//! Validating a batch whole, before any store sees it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int8Array, Int64Array, RecordBatch};
use arrow::datatypes::Schema;
use freshlake_store_api::internal::{SYSTEM_COLUMNS, batch_bytes};
use freshlake_store_api::{Bucket, Offset, RowKind};

use super::write_batch::WriteBatch;
use crate::error::invalid_argument;
use crate::limits::MAX_ROW_BYTES;
use crate::merge::is_upsert;
use crate::schema::conform::{Source, batch_of, conform_batch};
use crate::{Error, Result, Routing, RowProblem, TableConfig};

/// Rows in the stored layout.
pub struct Checked {
    pub rows: RecordBatch,
    pub buckets: Option<Vec<Bucket>>,
}

pub fn check(
    batch: WriteBatch,
    config: &TableConfig,
    first_offset: Offset,
    skips_replayed: bool,
) -> Result<Checked> {
    let (count, stored_schema) = (batch.rows.num_rows(), &config.internal.stored_schema);
    check_arguments(&batch, config, skips_replayed)?;
    let table_columns = Arc::new(Schema::new(&stored_schema.fields()[SYSTEM_COLUMNS..]));
    let rows = conform_batch(&batch.rows, &table_columns, Source::Caller)?;
    let kinds: Vec<i8> = batch.kinds.map_or_else(
        || vec![RowKind::Insert as i8; count],
        |kinds| kinds.into_iter().map(|kind| kind as i8).collect(),
    );
    let offsets = batch.offsets.unwrap_or_else(|| {
        (0..count as i64).map(|row| first_offset.get().saturating_add(row)).collect()
    });

    let not_an_insert =
        kinds.iter().position(|&kind| !config.internal.is_keyed() && kind != RowKind::Insert as i8);
    let bad_offset = offsets.iter().position(|offset| !(0..i64::MAX).contains(offset));
    let buckets = batch.buckets.as_deref().unwrap_or_default();
    let bad_bucket = buckets.iter().position(|bucket| bucket.get() >= config.buckets());
    let problems = [
        not_an_insert.map(|row| (row, RowProblem::NotAnInsert)),
        bad_offset.map(|row| (row, RowProblem::InvalidOffset { offset: offsets[row] })),
        bad_bucket.map(|row| {
            (
                row,
                RowProblem::NoSuchBucket { bucket: buckets[row].get(), buckets: config.buckets() },
            )
        }),
        nulls(&rows, config, |row| is_upsert(kinds[row])).min_by_key(|(row, _)| *row),
        first_oversized(&rows)
            .map(|row| (row, RowProblem::TooLarge { limit_bytes: MAX_ROW_BYTES })),
    ];
    if let Some((row, problem)) = problems.into_iter().flatten().min_by_key(|(row, _)| *row) {
        return Err(Error::InvalidRow { row, problem });
    }

    let system: [ArrayRef; 2] =
        [Arc::new(Int8Array::from(kinds)), Arc::new(Int64Array::from(offsets))];
    Ok(Checked {
        rows: batch_of(stored_schema.clone(), [&system, rows.columns()].concat(), count)?,
        buckets: batch.buckets,
    })
}

fn check_arguments(batch: &WriteBatch, config: &TableConfig, skips_replayed: bool) -> Result<()> {
    let count = batch.rows.num_rows();
    let lengths = [
        ("kinds", batch.kinds.as_ref().map(Vec::len)),
        ("offsets", batch.offsets.as_ref().map(Vec::len)),
        ("buckets", batch.buckets.as_ref().map(Vec::len)),
    ];
    if let Some((name, Some(length))) =
        lengths.into_iter().find(|(_, length)| length.is_some_and(|length| length != count))
    {
        return Err(invalid_argument(format!(
            "the batch has {count} rows but {length} {name}; give one for each row"
        )));
    }
    crate::limits::check("the number of rows in one write", count, i32::MAX as usize)?;
    Err(invalid_argument(match (config.routing(), &batch.buckets) {
        _ if count == 0 => return Ok(()),
        (Routing::Hash, Some(_)) => {
            "the table routes by hash, so a write names no bucket; create it with caller routing to choose buckets"
        }
        (Routing::Caller, None) if config.buckets() > 1 => {
            "the table has caller routing, so each write must name its buckets"
        }
        _ if skips_replayed && batch.offsets.is_none() => {
            "`skip_replayed` knows rows by their offsets, so each write must give them"
        }
        _ => return Ok(()),
    }))
}

/// Each null in a key, and in a non-null column of a row that `stands`, column by column.
pub fn nulls<'a>(
    rows: &'a RecordBatch,
    config: &'a TableConfig,
    stands: impl Fn(usize) -> bool + Copy + 'a,
) -> impl Iterator<Item = (usize, RowProblem)> + 'a {
    let columns = config
        .schema()
        .fields()
        .iter()
        .zip(rows.columns())
        .filter(|(_, array)| array.null_count() > 0);
    columns.flat_map(move |(field, array)| {
        let is_key = config.key().contains(field.name());
        let checked = if field.is_nullable() && !is_key { 0 } else { array.len() };
        (0..checked).filter(move |&row| array.is_null(row) && (is_key || stands(row))).map(
            move |row| {
                let column = field.name().clone();
                (
                    row,
                    if is_key {
                        RowProblem::NullKey { column }
                    } else {
                        RowProblem::Null { column }
                    },
                )
            },
        )
    })
}

fn first_oversized(rows: &RecordBatch) -> Option<usize> {
    match rows.num_rows() {
        _ if batch_bytes(rows) <= MAX_ROW_BYTES => None,
        0 | 1 => Some(0),
        count => first_oversized(&rows.slice(0, count / 2)).or_else(|| {
            Some(count / 2 + first_oversized(&rows.slice(count / 2, count - count / 2))?)
        }),
    }
}
