//! Splitting a checked batch into one part for each shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use freshlake_core::internal::error::{backward_offset, invalid_row};
use freshlake_core::internal::merge::{Masks, Strategy};
use freshlake_core::internal::routing::{
    bucket_of_key, bucket_of_offset, by_bucket, by_shard_partition,
};
use freshlake_core::internal::tasks;
use freshlake_core::{Result, Routing, RowProblem, TableConfig};
use freshlake_store_api::internal::{Keys, offsets, sort_by_key};
use freshlake_store_api::{Offset, ShardId, StoredBatch};

use super::check::Checked;

/// A batch, and which of its rows each shard takes.
pub struct Routed {
    rows: RecordBatch,
    keys: Arc<Keys>,
    shares: Vec<Share>,
}

struct Share {
    shard: ShardId,
    /// Rows of the batch, in rising order.
    members: Vec<u32>,
}

/// One shard's share of a write, ready for its store.
pub struct Part {
    pub shard: ShardId,
    pub batch: StoredBatch,
    /// The masks of the shard's building segment, once this is written.
    pub masks: Masks,
}

/// A shard's masks before a write.
#[derive(Clone, Default)]
pub struct ShardMasks {
    pub sealed: Masks,
    pub building: Masks,
}

impl Routed {
    pub fn new(Checked { rows, buckets: chosen }: Checked, config: &TableConfig) -> Result<Self> {
        let keys = config.internal.keys_of(&rows)?;
        let offsets = offsets(&rows)?;
        let buckets = config.buckets();

        let mut shares = Vec::new();
        for (folder, members) in by_shard_partition(&rows, config)? {
            let groups = match &chosen {
                Some(chosen) if config.routing() == Routing::Caller => {
                    by_bucket(members, buckets, |row| chosen[row].get())
                }
                _ if config.internal.is_keyed() => {
                    by_bucket(members, buckets, |row| bucket_of_key(keys.get(row), buckets))
                }
                _ => by_bucket(members, buckets, |row| bucket_of_offset(offsets[row], buckets)),
            };
            let folder: Arc<str> = folder.into();
            for (bucket, members) in groups {
                shares.push(Share { shard: ShardId::new(folder.clone(), bucket), members });
            }
        }
        Ok(Self { rows, keys: Arc::new(keys), shares })
    }

    /// Drops the rows whose offset their shard has passed, and says how many there were. Unless
    /// `skips_replayed`, the first of them is an error.
    pub fn drop_replayed(
        &mut self,
        skips_replayed: bool,
        next_offset_of: impl Fn(&ShardId) -> Offset,
    ) -> Result<u64> {
        let offsets = offsets(&self.rows)?;
        let mut dropped = 0;
        let mut first_refused: Option<(u32, RowProblem)> = None;
        for Share { shard, members } in &mut self.shares {
            let mut next = next_offset_of(shard).get();
            members.retain(|&row| {
                let offset = offsets[row as usize];
                if offset >= next {
                    next = offset + 1;
                    return true;
                }
                dropped += 1;
                if !skips_replayed && first_refused.as_ref().is_none_or(|&(first, _)| row < first) {
                    let next = Offset::new(next).unwrap_or_default();
                    first_refused = Some((row, backward_offset(shard.clone(), offset, next)));
                }
                false
            });
        }
        self.shares.retain(|share| !share.members.is_empty());
        match first_refused {
            Some((row, problem)) => Err(invalid_row(row as usize, problem)),
            None => Ok(dropped),
        }
    }

    pub fn row_count(&self) -> u64 {
        self.shares.iter().map(|share| share.members.len() as u64).sum()
    }

    /// Each shard that gets a row, and one past the last offset that it gets.
    pub fn ends(&self) -> Result<Vec<(ShardId, Offset)>> {
        let offsets = offsets(&self.rows)?;
        let end = |share: &Share| {
            let last = offsets[*share.members.last()? as usize];
            Some((share.shard.clone(), Offset::new(last + 1)?))
        };
        Ok(self.shares.iter().filter_map(end).collect())
    }

    /// Consecutive writes as one, so that each store gets one batch. `None` if there are none.
    pub fn concat(mut writes: Vec<Self>) -> Result<Option<Self>> {
        if writes.len() <= 1 {
            return Ok(writes.pop());
        }
        let rows =
            concat_batches(writes[0].rows.schema_ref(), writes.iter().map(|write| &write.rows))?;
        let mut keys = Keys::default();
        let mut members_by_shard = BTreeMap::<ShardId, Vec<u32>>::new();
        let mut first_row = 0;
        for write in writes {
            keys.extend_from(&write.keys, 0..write.keys.len());
            for Share { shard, members } in write.shares {
                let shifted = members.into_iter().map(|row| first_row + row);
                members_by_shard.entry(shard).or_default().extend(shifted);
            }
            first_row += write.rows.num_rows() as u32;
        }
        let shares = members_by_shard.into_iter().map(|(shard, members)| Share { shard, members });
        Ok(Some(Self { rows, keys: Arc::new(keys), shares: shares.collect() }))
    }

    /// Copies out each shard's rows in the order that its store keeps, on all cores.
    pub async fn into_parts(
        self,
        strategy: Strategy,
        bytes: usize,
        masks_of: impl Fn(&ShardId) -> ShardMasks,
    ) -> Result<Vec<Part>> {
        let mut jobs = Vec::with_capacity(self.shares.len());
        for share in self.shares {
            let rows = self.rows.clone();
            let keys = self.keys.clone();
            let masks = masks_of(&share.shard);
            let copied_bytes = bytes / rows.num_rows() * share.members.len();
            let merged_keys = masks.building.merge_cost(share.members.len());
            jobs.push(tasks::cpu(copied_bytes + 8 * merged_keys, move || {
                share.into_part(rows, &keys, strategy, masks)
            }));
        }
        tasks::try_all(jobs).await
    }
}

impl Share {
    fn into_part(
        self,
        rows: RecordBatch,
        keys: &Keys,
        strategy: Strategy,
        masks: ShardMasks,
    ) -> Result<Part> {
        let Self { shard, members } = self;
        Ok(match strategy {
            Strategy::KeepAll => Part { shard, batch: take(rows, members)?, masks: masks.building },
            Strategy::MergeOnRead | Strategy::Fold => {
                let by_key = sort_by_key(&keys.take(&members), &members);
                Part { shard, batch: take(rows, by_key)?, masks: masks.building }
            }
            Strategy::Mask => {
                let keys = keys.take(&members);
                let batch = take(rows, members)?;
                let masks = masks.building.after_write(&masks.sealed, &keys, batch.rows())?;
                Part { shard, batch, masks }
            }
        })
    }
}

/// It copies nothing if the members are the whole batch, in order.
fn take(rows: RecordBatch, members: Vec<u32>) -> Result<StoredBatch> {
    let is_whole = members.len() == rows.num_rows() && members.is_sorted();
    let rows = if is_whole { rows } else { take_record_batch(&rows, &UInt32Array::from(members))? };
    Ok(StoredBatch::try_new(rows)?)
}
