//! A writer's bookkeeping: which offsets are building, sealed, issued or committed. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use freshlake_store_api::internal::SYSTEM_COLUMNS;
use freshlake_store_api::{Offset, OffsetRange, SealedSegment, ShardId};

use super::masks::{MaskRun, Masks};
use super::plugin::Store;
use super::route::Part;
use crate::state::State;
use crate::{Error, Result, TableConfig, Version};

/// In each shard, `reclaimed <= watermark <= sealed <= next`.
pub struct Shard {
    pub store: Store,
    /// How many columns the table had when the oldest uncommitted row was written.
    pub least_columns: usize,
    pub reclaimed: Offset,
    /// Where this writer's own commits have left the watermark.
    pub watermark: Offset,
    sealed: Offset,
    pub next: Offset,
    sealed_masks: Masks,
    pub building_masks: Masks,
}

impl Shard {
    pub fn new(store: Store, watermark: Offset, least_columns: usize) -> Self {
        Self {
            store,
            least_columns,
            reclaimed: watermark,
            watermark,
            sealed: watermark,
            next: watermark,
            sealed_masks: Vec::new(),
            building_masks: Vec::new(),
        }
    }

    pub fn is_building(&self) -> bool {
        self.sealed < self.next
    }

    pub fn has_rows(&self) -> bool {
        self.watermark < self.next
    }

    /// The sealed segments' masks, then the building segment's.
    pub fn masks(&self) -> (Masks, Masks) {
        (self.sealed_masks.clone(), self.building_masks.clone())
    }

    pub fn mask_bytes(&self) -> u64 {
        self.sealed_masks.iter().chain(&self.building_masks).map(|run| run.bytes() as u64).sum()
    }
}

/// One sealed segment of one shard.
#[derive(Clone)]
pub struct SealedRange {
    pub shard: ShardId,
    pub store: Store,
    pub least_columns: usize,
    pub segment: SealedSegment,
    /// From the watermark that it follows to the one that it makes. The engine's own count, so
    /// that no store's word moves a watermark.
    pub offsets: OffsetRange,
    /// The masks made by this segment's rows, and by no later one.
    pub masks: Vec<Arc<MaskRun>>,
}

/// What one seal froze.
#[derive(Clone)]
struct Seal {
    ranges: Vec<SealedRange>,
    positions: BTreeMap<String, i64>,
}

/// The seals that one prepared value covers.
#[derive(Clone)]
pub struct Epoch {
    pub number: u64,
    seals: Vec<Seal>,
}

impl Epoch {
    pub fn is_empty(&self) -> bool {
        self.seals.is_empty()
    }

    /// Oldest first.
    pub fn ranges(&self) -> impl Iterator<Item = &SealedRange> {
        self.seals.iter().flat_map(|seal| &seal.ranges)
    }

    pub fn positions(&self) -> BTreeMap<String, i64> {
        self.seals.iter().flat_map(|seal| seal.positions.clone()).collect()
    }
}

#[derive(Clone)]
enum Ending {
    Fenced { shard: ShardId, expected: Offset, found: Offset },
    Stopped(String),
}

#[derive(Default)]
pub struct Ledger {
    pub shards: BTreeMap<ShardId, Shard>,
    pub next_offset: Offset,
    building_positions: BTreeMap<String, i64>,
    unissued: Vec<Seal>,
    pub issued: VecDeque<Epoch>,
    last_number: u64,
    observed: Option<Version>,
    /// The table as the rows were routed for it.
    routed_for: Option<Arc<TableConfig>>,
    ending: Option<Ending>,
}

impl Ledger {
    pub fn insert(&mut self, id: ShardId, shard: Shard) {
        self.next_offset = self.next_offset.max(shard.next);
        self.shards.insert(id, shard);
        // Its watermark may have moved while it was being opened.
        self.observed = None;
    }

    pub fn stop(&mut self, cause: String) {
        self.ending.get_or_insert(Ending::Stopped(cause));
    }

    pub fn record(&mut self, parts: Vec<Part>, positions: Vec<(String, i64)>) {
        for part in parts {
            let Some(shard) = self.shards.get_mut(&part.shard) else { continue };
            if !shard.has_rows() {
                shard.least_columns = part.batch.rows().num_columns() - SYSTEM_COLUMNS;
            }
            shard.next = part.batch.envelope().end();
            shard.building_masks = part.masks;
            self.next_offset = self.next_offset.max(shard.next);
        }
        self.building_positions.extend(positions);
    }

    pub fn seal(&mut self, sealed: Vec<(ShardId, Option<SealedSegment>)>) -> Result<Epoch> {
        let mut ranges = Vec::new();
        for (id, segment) in sealed {
            let Some(shard) = self.shards.get_mut(&id) else { continue };
            let Some(segment) = segment else {
                self.stop(format!("the store of {id} sealed nothing though it had rows"));
                return self.check().map(|()| self.draft());
            };
            let offsets =
                OffsetRange::new(std::mem::replace(&mut shard.sealed, shard.next), shard.next);
            let masks = std::mem::take(&mut shard.building_masks);
            shard.sealed_masks.extend(masks.iter().cloned());
            ranges.push(SealedRange {
                shard: id,
                store: shard.store.clone(),
                least_columns: shard.least_columns,
                segment,
                offsets,
                masks,
            });
        }
        if !ranges.is_empty() || !self.building_positions.is_empty() {
            self.unissued
                .push(Seal { ranges, positions: std::mem::take(&mut self.building_positions) });
        }
        Ok(self.draft())
    }

    fn draft(&self) -> Epoch {
        Epoch { number: self.last_number + 1, seals: self.unissued.clone() }
    }

    pub fn issue(&mut self, epoch: &Epoch) {
        if epoch.number == self.last_number + 1 {
            self.unissued.drain(..epoch.seals.len());
            self.issued.push_back(epoch.clone());
            self.last_number = epoch.number;
        }
    }

    pub fn has_uncommitted(&self) -> bool {
        !self.issued.is_empty()
            || !self.unissued.is_empty()
            || !self.building_positions.is_empty()
            || self.shards.values().any(Shard::is_building)
    }

    /// Takes in the table's newest state. The writer's own values move its watermarks, whoever
    /// committed them; any other movement fences it.
    pub fn observe(&mut self, state: &State, writer_id: &str) -> Result<()> {
        if self.observed.replace(state.version()) != Some(state.version()) {
            let (then, now) =
                (self.routed_for.get_or_insert_with(|| state.config().clone()), state.config());
            if (then.partition_by(), then.key(), then.buckets(), then.mode())
                != (now.partition_by(), now.key(), now.buckets(), now.mode())
            {
                self.stop(
                    "another writer has changed the table's partitions, key or buckets".into(),
                );
            }
            let committed = state.committed_number(writer_id);
            while let Some(epoch) = self.issued.pop_front_if(|epoch| epoch.number <= committed) {
                for range in epoch.ranges() {
                    let Some(shard) = self.shards.get_mut(&range.shard) else { continue };
                    shard.watermark = range.offsets.end();
                    shard.sealed_masks.drain(..range.masks.len());
                }
            }
            let moved = self
                .shards
                .iter()
                .map(|(id, shard)| (id, shard.watermark, state.watermark(id)))
                .find(|(_, expected, found)| expected != found);
            if let Some((shard, expected, found)) = moved {
                self.ending.get_or_insert(Ending::Fenced { shard: shard.clone(), expected, found });
            }
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        match self.ending.clone() {
            None => Ok(()),
            Some(Ending::Fenced { shard, expected, found }) => {
                Err(Error::Fenced { shard, expected, found })
            }
            Some(Ending::Stopped(cause)) => Err(Error::WriterStopped { cause }),
        }
    }

    pub fn due_for_reclamation(&self) -> Vec<(ShardId, Store, Offset)> {
        let due = self.shards.iter().filter(|(_, shard)| shard.reclaimed < shard.watermark);
        due.map(|(id, shard)| (id.clone(), shard.store.clone(), shard.watermark)).collect()
    }
}
