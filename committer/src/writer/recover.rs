//! Opening a tail, with whatever rows a durable store has kept.
//!
//! A store is opened at its shard's watermark, and drops what lies below. That is right if those
//! rows are the committed ones, as after a crash between a commit and its reclamation. The table
//! tells: it records which tail last moved each watermark. If another tail did, the stored rows
//! may be different rows with the same offsets, and opening fails rather than drop them.
//!
//! The rows above the watermark come back without their source positions, which no store keeps.
//! What becomes of them depends on the tail's *replayable* mark in the table:
//!
//! - If it is not set, the store has the only copy, and they are committed like any other rows.
//! - If it is set, their source will give them again from the table's position. The writer then
//!   opens with a commit that moves the watermarks past them and adds no file.
//!
//! [`mark`](super::mark) keeps that mark true of every row in the tail.
//!
//! Rows of an earlier generation come first. Their shards are opened under the definition that they
//! were written for, and are committed or dropped like those of a writer whose table has just been
//! altered. Only then are the present generation's shards opened.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::error::{conflict, invalid_definition, stale_tail, unsupported};
use freshlake_core::internal::generation;
use freshlake_core::internal::history::columns_at_creation;
use freshlake_core::internal::routing::children;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks::{self, Stream};

use freshlake_core::internal::merge::{Masks, Strategy, row_order};
use freshlake_core::internal::partition;
use freshlake_core::internal::plugin::{Factory, Store, View};
use freshlake_core::internal::stored::{self, Origin};
use freshlake_core::{Error, Result, TableConfig};
use freshlake_store_api::internal::batch_bytes;
use freshlake_store_api::{
    Durability, Offset, OffsetRange, ReadRequest, ShardId, ShardSpec, StoredShard,
};
use futures::TryStreamExt;

use super::ledger::{Recovered, Shard};
use super::pipeline::Pipeline;
use super::tail::Tail;
use crate::CommitOptions;

/// The shards in which a store has rows, by their generation.
pub struct Stored {
    by_generation: BTreeMap<u32, Vec<StoredShard>>,
}

impl Stored {
    pub async fn list(tail: &Tail) -> Result<Self> {
        let table = tail.lake().current().config().id().clone();
        let mut by_generation = BTreeMap::<u32, Vec<StoredShard>>::new();
        for StoredShard { shard, unreclaimed, .. } in tail.factory().list_shards(&table).await? {
            let (generation, shard) = shard.split_generation();
            by_generation.entry(generation).or_default().push(StoredShard::new(shard, unreclaimed));
        }
        Ok(Self { by_generation })
    }

    /// Opens the shards for a writer, after committing the rows of earlier generations.
    pub async fn recover(mut self, pipeline: &Pipeline, skips_replayed: bool) -> Result<()> {
        let tail = &pipeline.tail;
        let mut state = tail.lake().refresh().await?;
        let is_durable =
            !self.by_generation.is_empty() || tail.factory().durability == Durability::Durable;
        if is_durable && !tail.role().owns_shards() {
            let reason = "a shared writer keeps no watermark, and so could not tell which rows of a durable store are committed; use a memory store, or a writer that owns its shards";
            return Err(invalid_definition("store", reason));
        }

        while let Some((generation, shards)) = self.by_generation.pop_first() {
            if generation == state.config().internal.generation.number
                && self.by_generation.is_empty()
            {
                return open_shards(tail, &state, state.config(), &shards, skips_replayed).await;
            }
            let Some(config) = earlier_definition(tail, &state, generation, &shards).await? else {
                continue;
            };
            open_shards(tail, &state, &config, &shards, skips_replayed).await?;
            if tail.has_uncommitted() && state.is_replayable(tail.id()) {
                pipeline.drop_tail(&[], CommitOptions::new()).await?;
            } else if tail.has_uncommitted() {
                pipeline.commit().await?;
            }
            pipeline.switch_layout().await?;
            state = tail.lake().current();
        }
        tail.catch_up()?;
        Ok(())
    }

    /// Opens the shards for a view, which commits nothing.
    pub async fn open_for_reading(mut self, tail: &Tail) -> Result<()> {
        let state = tail.lake().refresh().await?;
        let present = self.by_generation.remove(&state.config().internal.generation.number);
        for (&generation, shards) in &self.by_generation {
            let Some(config) = earlier_definition(tail, &state, generation, shards).await? else {
                continue;
            };
            if shards.iter().any(|stored| {
                stored.unreclaimed.end() > least_watermark(&state, &config, &stored.shard)
            }) {
                return Err(outdated_rows(&state));
            }
        }
        open_shards(tail, &state, state.config(), &present.unwrap_or_default(), false).await
    }
}

/// The error for a view of rows that must be converted first.
pub fn outdated_rows(state: &State) -> Error {
    let reason = "the table was altered after its store's uncommitted rows were written, so a writer must commit those first";
    conflict(state.version(), reason)
}

/// The last definition of an earlier generation. `None` if its rows cannot follow, and need not.
async fn earlier_definition(
    tail: &Tail,
    state: &State,
    generation: u32,
    shards: &[StoredShard],
) -> Result<Option<Arc<TableConfig>>> {
    let present = &state.config().internal.generation;
    if (present.oldest_convertible..present.number).contains(&generation) {
        let mut config = state.config().clone();
        while let Some(previous) = generation::previous(tail.lake(), &config).await? {
            if previous.internal.generation.number == generation {
                return Ok(Some(previous));
            }
            config = previous;
        }
    }

    let is_committed = |stored: &StoredShard| {
        state.last_tail(&stored.shard) == Some(tail.id())
            && stored.unreclaimed.end() <= state.watermark(&stored.shard)
    };
    if state.is_replayable(tail.id()) || shards.iter().all(is_committed) {
        return Ok(None);
    }
    let reason = "the store holds rows from before the table was redefined or given a key; remove it, and replay its source";
    Err(unsupported("write", "schema change", reason))
}

/// The least watermark of the shards that now have the rows of one of `config`.
fn least_watermark(state: &State, config: &TableConfig, shard: &ShardId) -> Offset {
    let children = children(shard, config, state.config());
    children.iter().map(|child| state.watermark(child)).min().unwrap_or_default()
}

/// Opens shards that were written under `config`.
async fn open_shards(
    tail: &Tail,
    state: &Arc<State>,
    config: &Arc<TableConfig>,
    stored: &[StoredShard],
    skips_replayed: bool,
) -> Result<()> {
    // Opening a shard drops rows, so all are checked before any is opened.
    for StoredShard { shard, unreclaimed, .. } in stored {
        check_partition(shard, config)?;
        for child in children(shard, config, state.config()) {
            let watermark = state.watermark(&child);
            let is_ours = state.last_tail(&child) == Some(tail.id());
            let may_drop = is_ours || skips_replayed || state.is_replayable(tail.id());
            if unreclaimed.begin() < watermark && !may_drop {
                return Err(stale_tail(child, unreclaimed.begin(), watermark));
            }
        }
    }
    tail.expect_rows_of(config, state);
    if stored.is_empty() {
        return Ok(());
    }

    // Recovered rows may be of any age, but none has fewer columns than the table began with.
    let is_first_generation = config.internal.generation.number == 0;
    let min_columns =
        if is_first_generation { columns_at_creation(tail.lake()).await.unwrap_or(0) } else { 0 };
    for StoredShard { shard, .. } in stored {
        let origin = Origin { shard: shard.clone(), min_columns };
        tail.open_shard(origin, least_watermark(state, config, shard), config).await?;
    }
    Ok(())
}

/// Refuses a shard whose name does not fit the table's partition columns.
fn check_partition(shard: &ShardId, config: &TableConfig) -> Result<()> {
    let fields = config.internal.shard_partition_fields();
    let values = partition::values_of_folder(fields, shard.partition());
    if partition::folder_of_values(fields, &values).is_ok_and(|folder| folder == shard.partition())
    {
        return Ok(());
    }
    let reason = "the store holds rows for other partitions; remove it, and replay its source";
    Err(unsupported("write", "schema change", reason))
}

pub async fn open_shard(
    factory: &Factory,
    origin: &Origin,
    watermark: Offset,
    config: &Arc<TableConfig>,
) -> Result<Shard> {
    let id = origin.shard.in_generation(config.internal.generation.number);
    let spec = ShardSpec::new(config.id().clone(), id, row_order(config), watermark);
    let store = factory.open_shard(spec).await?;

    match take_stock(&store, origin, watermark, config).await {
        Ok(recovered) => Ok(Shard::new(store, recovered)),
        Err(error) => {
            store.close().await?;
            Err(error)
        }
    }
}

async fn take_stock(
    store: &Store,
    origin: &Origin,
    watermark: Offset,
    config: &Arc<TableConfig>,
) -> Result<Recovered> {
    store.advance_committed_offset(watermark).await?;
    let view = store.acquire_read_view().await?;
    let next = view.envelope()?.map_or(watermark, |envelope| envelope.end().max(watermark));
    let masks = match Strategy::of(config) {
        Strategy::Mask if next > watermark => {
            rebuild_masks(origin, &view, watermark, config).await?
        }
        Strategy::Mask | Strategy::KeepAll | Strategy::MergeOnRead | Strategy::Fold => {
            Masks::default()
        }
    };
    let offsets = OffsetRange::new(watermark, next);
    Ok(Recovered { offsets, min_columns: origin.min_columns, masks })
}

/// Masks live only in memory, so they are made again from the keys of the stored rows.
async fn rebuild_masks(
    origin: &Origin,
    view: &View,
    watermark: Offset,
    config: &Arc<TableConfig>,
) -> Result<Masks> {
    let key_columns = config.internal.key_columns.clone();
    let request = ReadRequest::new(OffsetRange::starting_at(watermark)).with_columns(key_columns);
    masks_of(stored::concat(stored::read(origin, view, &request, config)?), config).await
}

/// The masks of stored batches that come in the order of their writing.
pub async fn masks_of(
    mut batches: Stream<RecordBatch>,
    config: &Arc<TableConfig>,
) -> Result<Masks> {
    let mut masks = Masks::default();
    while let Some(batch) = batches.try_next().await? {
        let config = config.clone();
        let work_bytes = batch_bytes(&batch) + 8 * masks.merge_cost(batch.num_rows());
        masks = tasks::cpu(work_bytes, move || {
            let keys = config.internal.keys_of(&batch)?;
            masks.after_write(&Masks::default(), &keys, &batch)
        })
        .await?;
    }
    Ok(masks)
}
