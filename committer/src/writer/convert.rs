//! Turning rows that were stored under one definition of the table into those of a later one.
//!
//! Columns are matched by their ids, so a value never lands in another column of the same name. Keys
//! are encoded as before and offsets stay, so converted batches are still in their store's order.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Field;
use freshlake_core::internal::error::schema_mismatch;
use freshlake_core::internal::generation::positions_in;
use freshlake_core::internal::kernels::{batch_of, keep};
use freshlake_core::internal::marker;
use freshlake_core::internal::merge::is_upsert;
use freshlake_core::internal::routing::{bucket_of_key, bucket_of_offset, children};
use freshlake_core::internal::schema::conform::{Provenance, conform};
use freshlake_core::internal::schema::type_name;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::internal::{SYSTEM_COLUMNS, batch_bytes, kinds, offsets};
use freshlake_store_api::{Offset, OffsetRange, ShardId};
use futures::{StreamExt, TryStreamExt};

#[derive(Clone)]
pub struct Conversion {
    pub from: Arc<TableConfig>,
    pub to: Arc<TableConfig>,
    /// For recovered rows: a state whose watermarks they may be partly below. Those are left out.
    pub recovered_at: Option<Arc<State>>,
}

/// The rows of a segment that one of the new shards takes.
#[derive(Clone)]
pub struct Child {
    pub shard: ShardId,
    pub offsets: OffsetRange,
}

/// Whether rows that were stored under `from` can be committed under `to`.
pub fn is_convertible(from: &TableConfig, to: &TableConfig) -> bool {
    let now = &to.internal.generation;
    (now.oldest_convertible..now.number).contains(&from.internal.generation.number)
}

impl Conversion {
    pub fn children(&self, shard: &ShardId) -> Vec<ShardId> {
        children(shard, &self.from, &self.to)
    }

    /// The watermark that a child has while its parent's is this.
    pub fn watermark_of(&self, child: &ShardId, parent_watermark: Offset) -> Offset {
        self.recovered_at
            .as_ref()
            .map_or(parent_watermark, |state| state.watermark(child).max(parent_watermark))
    }

    /// Every child moves its watermark over a segment, even one that gets none of its rows.
    pub fn split(&self, shard: &ShardId, offsets: OffsetRange) -> Vec<Child> {
        let mut parts = Vec::new();
        for shard in self.children(shard) {
            let begin = self.watermark_of(&shard, offsets.begin());
            if begin < offsets.end() {
                parts.push(Child { shard, offsets: OffsetRange::new(begin, offsets.end()) });
            }
        }
        parts
    }

    /// A child's rows of some stored batches, in the new stored layout.
    pub fn convert(&self, batches: Stream<RecordBatch>, child: &Child) -> Stream<RecordBatch> {
        let conversion = self.clone();
        let child = child.clone();
        let convert = move |batch: RecordBatch| {
            let conversion = conversion.clone();
            let child = child.clone();
            tasks::cpu(batch_bytes(&batch), move || {
                conversion.with_new_columns(&conversion.rows_of(&child, &batch)?)
            })
        };
        batches
            .and_then(convert)
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .boxed()
    }

    fn rows_of(&self, child: &Child, batch: &RecordBatch) -> Result<RecordBatch> {
        let buckets = self.to.buckets();
        let offsets = offsets(batch)?;
        let keys = self.from.internal.keys_of(batch)?;
        let bucket_of = |row: usize| {
            if buckets == self.from.buckets() {
                child.shard.bucket().get()
            } else if self.to.internal.is_keyed() {
                bucket_of_key(keys.get(row), buckets)
            } else {
                bucket_of_offset(offsets[row], buckets)
            }
        };
        let is_childs = |row: usize| {
            offsets[row] >= child.offsets.begin().get()
                && bucket_of(row) == child.shard.bucket().get()
        };
        keep(batch, Some(BooleanBuffer::collect_bool(batch.num_rows(), is_childs)))
    }

    fn with_new_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let sources = positions_in(&self.to, &self.from);
        let mut columns = batch.columns()[..SYSTEM_COLUMNS].to_vec();
        for (field, source) in self.to.schema().fields().iter().zip(&sources) {
            let old_field = source.map(|position| self.from.schema().field(position));
            let old_column = old_field.and_then(|old| batch.column_by_name(old.name()));
            let column = match old_field.zip(old_column) {
                Some((old_field, old_column)) => convert_exactly(old_column, old_field, field)?,
                None => new_null_array(field.data_type(), rows),
            };
            check_nulls(&column, field, kinds(batch)?)?;
            columns.push(column);
        }

        if let Some(place) = self.to.internal.rules.marker_place {
            let markers = match marker::of(batch) {
                Some(markers) => marker::remap(markers, &sources)?,
                None => new_null_array(marker::field().data_type(), rows),
            };
            columns.insert(SYSTEM_COLUMNS + place, markers);
        }
        batch_of(self.to.internal.stored_schema.clone(), columns, rows)
    }
}

/// A restore can make a column narrower, and a value that it would change is refused.
fn convert_exactly(column: &ArrayRef, from: &Field, to: &Field) -> Result<ArrayRef> {
    if from.data_type() == to.data_type() || from.data_type().is_nested() {
        return conform(column, to, Provenance::Stored);
    }
    let is_exact = |converted: &ArrayRef| {
        conform(converted, from, Provenance::Stored).is_ok_and(|back| back == column.clone())
    };
    conform(column, to, Provenance::Stored).ok().filter(is_exact).ok_or_else(|| {
        let reason = format!(
            "has uncommitted values that the type {} cannot hold; widen it again",
            type_name(to)
        );
        schema_mismatch(to.name(), reason)
    })
}

fn check_nulls(column: &ArrayRef, field: &Field, kinds: &[i8]) -> Result<()> {
    let is_null_in_upsert = |(row, &kind): (usize, &i8)| column.is_null(row) && is_upsert(kind);
    if !field.is_nullable()
        && column.null_count() > 0
        && kinds.iter().enumerate().any(is_null_in_upsert)
    {
        return Err(schema_mismatch(
            field.name(),
            "is not null, but uncommitted rows have no value for it; allow nulls in it",
        ));
    }
    Ok(())
}
