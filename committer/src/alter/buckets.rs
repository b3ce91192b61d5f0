//! What new buckets inherit from their parents.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::Txn;
use freshlake_core::internal::routing::children;
use freshlake_core::internal::state::{Mark, State};
use freshlake_core::internal::tombstones::Manifest;
use freshlake_core::internal::written::Written;
use freshlake_core::{Result, Snapshot, TableConfig};
use freshlake_store_api::ShardId;

use crate::sequence::lasting_txn;

/// The marks that give each shard of `config` its parent's watermark, tail and tombstones.
pub async fn inherited_marks(
    lake: &Lake,
    base: &Arc<State>,
    config: &TableConfig,
    written: &Written,
) -> Result<Vec<Txn>> {
    let watermarks: Vec<_> = Snapshot::from(base.clone()).watermarks().collect();
    let mut marks = BTreeMap::new();
    // A name now stands for another shard, whose parent may have had no watermark.
    for (shard, _) in &watermarks {
        marks.insert(Mark::Watermark(shard).app_id(), 0);
    }
    for (parent, watermark) in &watermarks {
        for child in children(parent, base.config(), config) {
            marks.insert(Mark::Watermark(&child).app_id(), watermark.get());
            marks.extend(
                base.last_tail(parent).map(|tail| (Mark::Tail(&child).app_id(), tail.get())),
            );
        }
    }

    // Children share their parent's runs. The entries of a sibling's keys are never asked for.
    let before = Manifest::load(lake, base).await?;
    let mut after = Manifest::default();
    for (name, runs) in &before.shards {
        let Some(parent) = ShardId::parse(name) else { continue };
        for child in children(&parent, base.config(), config) {
            after.shards.insert(child.to_string(), runs.clone());
        }
    }
    if after != *before {
        marks.insert(Mark::Tombstones.app_id(), after.store(lake, written).await?);
    }
    Ok(marks.into_iter().map(|(app_id, version)| lasting_txn(app_id, version)).collect())
}
