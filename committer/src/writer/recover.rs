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

use std::sync::Arc;

use freshlake_core::internal::error::{invalid_definition, stale_tail, unsupported};
use freshlake_core::internal::history::columns_at_creation;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::{Masks, Strategy, row_order};
use freshlake_core::internal::plugin::{Factory, Store, View};
use freshlake_core::internal::stored::{self, Origin};
use freshlake_core::internal::{partition, tasks};
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::internal::batch_bytes;
use freshlake_store_api::{
    Durability, Offset, OffsetRange, ReadRequest, ShardId, ShardSpec, StoredShard,
};
use futures::TryStreamExt;

use super::Settings;
use super::ledger::{Recovered, Shard};
use super::tail::Tail;

pub async fn open(lake: &Lake, factory: Factory, settings: &Settings) -> Result<Arc<Tail>> {
    let config = lake.current().config().clone();
    let tail = Arc::new(Tail::new(lake, factory, settings.role));
    let stored = tail.factory().list_shards(config.id()).await?;
    if let Err(error) = reopen_shards(&tail, &stored, settings.skips_replayed).await {
        // The first error says more than a failure to close would.
        let _ = tail.close().await;
        return Err(error);
    }
    Ok(tail)
}

async fn reopen_shards(tail: &Tail, stored: &[StoredShard], skips_replayed: bool) -> Result<()> {
    let state = tail.lake().refresh().await?;
    tail.catch_up()?;
    let is_durable = !stored.is_empty() || tail.factory().durability == Durability::Durable;
    if is_durable && !tail.role().owns_shards() {
        let reason = "a shared writer keeps no watermark, and so could not tell which rows of a durable store are committed; use a memory store, or a writer that owns its shards";
        return Err(invalid_definition("store", reason));
    }
    if stored.is_empty() {
        return Ok(());
    }

    // Opening a shard drops rows, so all are checked before any is opened.
    for StoredShard { shard, unreclaimed, .. } in stored {
        check_partition(shard, state.config())?;
        let watermark = state.watermark(shard);
        let is_ours = state.last_tail(shard) == Some(tail.id());
        let may_drop = is_ours || skips_replayed || state.is_replayable(tail.id());
        if unreclaimed.begin() < watermark && !may_drop {
            return Err(stale_tail(shard.clone(), unreclaimed.begin(), watermark));
        }
    }

    // Recovered rows may be of any age, but none has fewer columns than the table began with.
    let min_columns = columns_at_creation(tail.lake()).await.unwrap_or(0);
    for StoredShard { shard, .. } in stored {
        let origin = Origin { shard: shard.clone(), min_columns };
        tail.open_shard(origin, state.watermark(shard), state.config()).await?;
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
    let id = origin.shard.clone();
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
    let mut batches = stored::concat(stored::read(origin, view, &request, config)?);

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
