//! Batches on their way out of a store: the trust boundary.
//!
//! The engine checks their schema, and that commit readers yield as many rows as were sealed.
//! Offsets, order and contents are the conformance kit's to check.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{FieldRef, SchemaRef};
use freshlake_store_api::internal::SYSTEM_COLUMNS;
use freshlake_store_api::{BatchStream, ReadRequest, SealedSegment, ShardId};
use futures::{StreamExt, TryStreamExt, stream};

use super::plugin::{Store, View};
use crate::base::kernels::batch_of;
use crate::base::tasks::Stream;
use crate::base::{Error, Result};
use crate::table::TableConfig;

/// The shard that some batches come from.
#[derive(Clone)]
pub struct Origin {
    pub shard: ShardId,
    /// Each batch was written with at least this many columns, besides its kind and offset.
    pub min_columns: usize,
}

/// A view's readers, with batches of exactly the system columns and the requested ones.
pub fn read(
    origin: &Origin,
    view: &View,
    request: &ReadRequest,
    config: &TableConfig,
) -> Result<Vec<Stream<RecordBatch>>> {
    let stored_schema = &config.internal.stored_schema;
    let schema = match request.columns() {
        None => stored_schema.clone(),
        Some(columns) => {
            let requested = columns.iter().map(|column| column + SYSTEM_COLUMNS);
            let positions: Vec<usize> = (0..SYSTEM_COLUMNS).chain(requested).collect();
            Arc::new(stored_schema.project(&positions)?)
        }
    };

    let readers = view.readers(request)?;
    Ok(readers.into_iter().map(|reader| checked(reader, origin, &schema, config)).collect())
}

/// Counts a segment's raw rows as they stream past, before any merge or mask.
pub struct RawCount {
    shard: ShardId,
    /// How many rows the store said that it sealed.
    sealed: u64,
    /// How many rows its readers have yielded so far.
    returned: Arc<AtomicU64>,
}

impl RawCount {
    /// Fails unless the readers yielded as many rows as were sealed. Call it once they have all
    /// ended.
    pub fn check(self) -> Result<()> {
        let returned = self.returned.load(Ordering::Relaxed);
        if returned != self.sealed {
            return Err(Error::RowCountMismatch {
                shard: self.shard,
                sealed: self.sealed,
                returned,
            });
        }
        Ok(())
    }
}

/// The readers of a sealed segment, and the count to check once they have ended.
pub async fn commit_readers(
    origin: &Origin,
    store: &Store,
    segment: SealedSegment,
    config: &TableConfig,
) -> Result<(Vec<Stream<RecordBatch>>, RawCount)> {
    let readers = store.create_commit_readers(segment.id).await?;
    let count =
        RawCount { shard: origin.shard.clone(), sealed: segment.rows, returned: Arc::default() };

    let mut counted_readers = Vec::new();
    for reader in readers {
        let returned = count.returned.clone();
        let count_rows = move |batch: &RecordBatch| {
            returned.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        };
        let reader = checked(reader, origin, &config.internal.stored_schema, config);
        counted_readers.push(reader.inspect_ok(count_rows).boxed());
    }
    Ok((counted_readers, count))
}

/// The batches of each stream in turn.
pub fn concat(streams: Vec<Stream<RecordBatch>>) -> Stream<RecordBatch> {
    stream::iter(streams).flatten().boxed()
}

/// The reader's non-empty batches, each brought to `schema`. One that does not fit is an error.
fn checked(
    reader: BatchStream,
    origin: &Origin,
    schema: &SchemaRef,
    config: &TableConfig,
) -> Stream<RecordBatch> {
    let Origin { shard, min_columns } = origin.clone();
    let schema = schema.clone();
    let table_schema = config.schema().clone();

    let stored_schema = config.internal.stored_schema.clone();
    // A batch can lack only a column that was added after it was written, which is nullable.
    let may_lack = move |field: &FieldRef| {
        let position = stored_schema.index_of(field.name());
        let is_required =
            table_schema.field_with_name(field.name()).is_ok_and(|field| !field.is_nullable());
        position.is_ok_and(|position| position >= SYSTEM_COLUMNS + min_columns) && !is_required
    };

    // Empty batches are dropped unchecked. One may be all that the requested range leaves of older
    // rows, which had fewer columns.
    reader
        .try_filter(|batch| ready(batch.num_rows() > 0))
        .map(move |batch| {
            pad(batch?, &schema, &may_lack)
                .map_err(|reason| Error::StoreSchema { shard: shard.clone(), reason })
        })
        .boxed()
}

/// Adds null columns for those that the table has gained since the batch was written. If the batch
/// differs from `schema` in any other way, the error says how.
fn pad(
    batch: RecordBatch,
    schema: &SchemaRef,
    may_lack: &impl Fn(&FieldRef) -> bool,
) -> Result<RecordBatch, String> {
    if batch.schema_ref() == schema {
        return Ok(batch);
    }

    let found_fields = batch.schema_ref().fields();
    let wanted_fields = schema.fields();
    for (found, wanted) in found_fields.iter().zip(wanted_fields) {
        if found.name() != wanted.name() || found.data_type() != wanted.data_type() {
            return Err(format!(
                "it has `{}` ({}) in place of `{}` ({})",
                found.name(),
                found.data_type(),
                wanted.name(),
                wanted.data_type()
            ));
        }
    }

    let found_count = found_fields.len();
    let lacking = match wanted_fields.get(found_count..) {
        Some(lacking) if lacking.iter().all(may_lack) => lacking,
        _ => return Err(format!("it has {found_count} columns, not {}", wanted_fields.len())),
    };

    let mut columns = Vec::with_capacity(wanted_fields.len());
    columns.extend_from_slice(batch.columns());
    for field in lacking {
        columns.push(new_null_array(field.data_type(), batch.num_rows()));
    }
    batch_of(schema.clone(), columns, batch.num_rows()).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::ddl::parse_schema;

    fn schema(columns: &str) -> SchemaRef {
        Arc::new(parse_schema(columns).unwrap())
    }

    #[test]
    fn pads_only_the_columns_that_were_added_later() {
        let cases = [
            ("a long, b long, added long", None),
            ("a long, b long", None),
            ("a long", Some("it has 1 columns, not 3")),
            ("a long, b long, added long, d long", Some("it has 4 columns, not 3")),
            ("b long, a long", Some("it has `b` (Int64) in place of `a` (Int64)")),
            ("a int, b long", Some("it has `a` (Int32) in place of `a` (Int64)")),
        ];
        let wanted = schema("a long, b long, added long");
        let may_lack = |field: &FieldRef| field.name() == "added";
        for (columns, error) in cases {
            let padded = pad(RecordBatch::new_empty(schema(columns)), &wanted, &may_lack);
            assert_eq!(padded.as_ref().err().map(String::as_str), error, "{columns}");
            if let Ok(batch) = padded {
                assert_eq!(batch.schema_ref(), &wanted);
            }
        }
    }
}
