//! A table as of one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use freshlake_store_api::internal::{Gather, Keys};
use freshlake_store_api::{Bucket, ShardId};

use super::counters::Counters;
use super::lookup;
use super::plan::Plan;
use super::shard_tail::ShardTail;
use crate::data_file::DataFile;
use crate::error::invalid_argument;
use crate::schema::conform::{Source, conform_batch};
use crate::snapshot::State;
use crate::{Error, Lake, Result, RowProblem, Scan, Snapshot};

/// One committed snapshot and, from a writer, the uncommitted rows on top of it.
///
/// A view never changes, whatever is written, committed or compacted later. It holds the tail's
/// rows until it is dropped. Clones are cheap.
#[derive(Clone)]
pub struct ReadView {
    lake: Lake,
    snapshot: Snapshot,
    tails: Arc<BTreeMap<ShardId, Arc<ShardTail>>>,
}

impl ReadView {
    pub(crate) fn new(
        lake: &Lake,
        state: Arc<State>,
        tails: BTreeMap<ShardId, Arc<ShardTail>>,
    ) -> Self {
        Self { lake: lake.clone(), snapshot: state.into(), tails: Arc::new(tails) }
    }

    /// The committed part.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The table's columns.
    pub fn schema(&self) -> &SchemaRef {
        self.snapshot.config().schema()
    }

    /// Starts a scan of every row and column.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// The rows that have these keys, in the order of the keys. A key that no row has yields none.
    /// `keys` holds the key's columns, by name; other columns are ignored.
    pub async fn get(&self, keys: &RecordBatch) -> Result<RecordBatch> {
        get(self, keys, Counters::default()).await
    }

    pub(crate) fn lake(&self) -> &Lake {
        &self.lake
    }

    pub(crate) fn state(&self) -> &State {
        &self.snapshot.internal
    }

    pub(crate) fn tail(&self, shard: &ShardId) -> Option<&Arc<ShardTail>> {
        self.tails.get(shard)
    }

    pub(crate) fn tails(&self) -> impl Iterator<Item = &Arc<ShardTail>> {
        self.tails.values()
    }

    /// The tails whose keys may replace rows of a file.
    pub(crate) fn tails_over(&self, file: &DataFile) -> Vec<Arc<ShardTail>> {
        if self.tails.is_empty() || !self.snapshot.config().internal.is_keyed() {
            return Vec::new();
        }
        let shard = |default| {
            ShardId::new(file.partition.clone(), file.bucket.unwrap_or(Bucket::new(default)))
        };
        self.tails.range(shard(0)..=shard(u32::MAX)).map(|(_, tail)| tail.clone()).collect()
    }
}

impl std::fmt::Debug for ReadView {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReadView")
            .field("version", &self.snapshot.version())
            .field("tails", &self.tails.len())
            .finish()
    }
}

/// A view of committed rows alone.
pub fn committed(lake: &Lake, state: Arc<State>) -> ReadView {
    ReadView::new(lake, state, BTreeMap::new())
}

pub async fn get(view: &ReadView, keys: &RecordBatch, counters: Counters) -> Result<RecordBatch> {
    let config = view.snapshot.config();
    let (wanted, plan) = (
        key_columns(keys, &config.internal.key_schema)?,
        Plan::new(&view.lake, config, None, None, counters)?,
    );
    let mut found = lookup::find(view, &plan, &wanted).await?;
    found.retain(|batch| batch.num_rows() > 0);
    if let [only] = &found[..]
        && wanted.num_rows() == 1
    {
        return Ok(only.clone());
    }

    let (mut found_keys, mut places) = (Keys::default(), Vec::new());
    for (batch, index) in found.iter().zip(0..) {
        found_keys.extend_from(&config.internal.keys_of(batch)?, 0..batch.num_rows());
        places.extend((0..batch.num_rows() as u32).map(|row| (index, row)));
    }
    let order = found_keys.sorted_rows();
    let (sorted, mut picks) = (found_keys.take(&order), Vec::new());
    for key in config.internal.keys_of(&wanted)?.iter() {
        picks.extend(
            (sorted.seek(0, key)..sorted.len())
                .take_while(|&row| sorted.get(row) == key)
                .map(|row| places[order[row] as usize]),
        );
    }
    Ok(Gather::new(found, picks, usize::MAX, usize::MAX)
        .next()
        .unwrap_or_else(|| Ok(RecordBatch::new_empty(plan.schema.clone())))?)
}

fn key_columns(keys: &RecordBatch, key_schema: &SchemaRef) -> Result<RecordBatch> {
    if key_schema.fields().is_empty() {
        return Err(invalid_argument(
            "an append table has no key to look up; scan it with a filter",
        ));
    }
    let position =
        |field: &arrow::datatypes::FieldRef| match keys.schema_ref().fields().find(field.name()) {
            None => Err(Error::SchemaMismatch {
                column: field.name().clone(),
                reason: "is part of the key, but is not among the columns given".into(),
            }),
            Some((index, _)) => match keys
                .column(index)
                .logical_nulls()
                .and_then(|nulls| nulls.iter().position(|is_valid| !is_valid))
            {
                Some(row) => Err(Error::InvalidRow {
                    row,
                    problem: RowProblem::NullKey { column: field.name().clone() },
                }),
                None => Ok(index),
            },
        };
    conform_batch(
        &keys.project(&key_schema.fields().iter().map(position).collect::<Result<Vec<_>>>()?)?,
        key_schema,
        Source::Caller,
    )
}
