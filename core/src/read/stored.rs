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
    /// Each was written with at least this many of the table's columns.
    pub least_columns: usize,
}

/// A view's readers, with batches of exactly the requested columns.
pub fn read(
    origin: &Origin,
    view: &View,
    request: &ReadRequest,
    config: &TableConfig,
) -> Result<Vec<Stream<RecordBatch>>> {
    let whole = &config.internal.stored_schema;
    let schema = match request.columns() {
        None => whole.clone(),
        Some(columns) => Arc::new(
            whole.project(
                &(0..SYSTEM_COLUMNS)
                    .chain(columns.iter().map(|column| column + SYSTEM_COLUMNS))
                    .collect::<Vec<_>>(),
            )?,
        ),
    };
    Ok(view
        .readers(request)?
        .into_iter()
        .map(|reader| agreed(reader, origin, &schema, config))
        .collect())
}

/// Counts a segment's raw rows as they stream past, before any merge or mask.
pub struct RawCount {
    shard: ShardId,
    sealed: u64,
    returned: Arc<AtomicU64>,
}

impl RawCount {
    /// Call it once every reader has ended.
    pub fn settle(self) -> Result<()> {
        let (Self { shard, sealed, .. }, returned) = (&self, self.returned.load(Ordering::Relaxed));
        if returned == *sealed {
            Ok(())
        } else {
            Err(Error::RowCountMismatch { shard: shard.clone(), sealed: *sealed, returned })
        }
    }
}

/// The readers of a sealed segment, and the count to settle once they have ended.
pub async fn commit_readers(
    origin: &Origin,
    store: &Store,
    segment: SealedSegment,
    config: &TableConfig,
) -> Result<(Vec<Stream<RecordBatch>>, RawCount)> {
    let count =
        RawCount { shard: origin.shard.clone(), sealed: segment.rows, returned: Arc::default() };
    let counted = |reader| {
        let returned = count.returned.clone();
        let tally = move |batch: &RecordBatch| {
            returned.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        };
        agreed(reader, origin, &config.internal.stored_schema, config).inspect_ok(tally).boxed()
    };
    let readers = store.create_commit_readers(segment.id).await?;
    Ok((readers.into_iter().map(counted).collect(), count))
}

pub fn concat(streams: Vec<Stream<RecordBatch>>) -> Stream<RecordBatch> {
    stream::iter(streams).flatten().boxed()
}

fn agreed(
    reader: BatchStream,
    origin: &Origin,
    schema: &SchemaRef,
    config: &TableConfig,
) -> Stream<RecordBatch> {
    let Origin { shard, least_columns } = origin.clone();
    let schema = schema.clone();
    let table = config.schema().clone();
    // A batch can lack only a column that was added after it was written, which is nullable.
    let may_lack = move |field: &FieldRef| {
        let found = table.fields().find(field.name());
        found.is_some_and(|(position, field)| position >= least_columns && field.is_nullable())
    };
    // An empty batch may be what a range has left of older, narrower rows.
    reader
        .try_filter(|batch| ready(batch.num_rows() > 0))
        .map(move |batch| {
            pad(batch?, &schema, &may_lack)
                .map_err(|reason| Error::StoreSchema { shard: shard.clone(), reason })
        })
        .boxed()
}

/// Adds null columns for those that the table has gained since the batch was written.
fn pad(
    batch: RecordBatch,
    schema: &SchemaRef,
    may_lack: &impl Fn(&FieldRef) -> bool,
) -> Result<RecordBatch, String> {
    if batch.schema_ref() == schema {
        return Ok(batch);
    }
    let (found, wanted) = (batch.schema_ref().fields(), schema.fields());
    if let Some((found, wanted)) = found
        .iter()
        .zip(wanted)
        .find(|(a, b)| a.name() != b.name() || a.data_type() != b.data_type())
    {
        return Err(format!(
            "it has `{}` ({}) in place of `{}` ({})",
            found.name(),
            found.data_type(),
            wanted.name(),
            wanted.data_type()
        ));
    }
    let added = wanted.get(found.len()..).filter(|added| added.iter().all(may_lack));
    let added =
        added.ok_or_else(|| format!("it has {} columns, not {}", found.len(), wanted.len()))?;
    let nulls = added.iter().map(|field| new_null_array(field.data_type(), batch.num_rows()));
    batch_of(
        schema.clone(),
        batch.columns().iter().cloned().chain(nulls).collect(),
        batch.num_rows(),
    )
    .map_err(|error| error.to_string())
}
