//! A writer's bookkeeping: which offsets are building, sealed, issued or committed. No I/O.
//!
//! Four offsets cut each shard's rows into their states:
//!
//! ```text
//!    freed  │  committed, still in the store  │  sealed or issued  │  building  │
//!       reclaimed                         watermark             sealed         next
//! ```
//!
//! - [`record`](Ledger::record) moves `next`, once every store has taken its part of a write.
//! - [`seal`](Ledger::seal) moves `sealed` up to `next`, and queues what it froze as *unissued*.
//! - [`issue`](Ledger::issue) gives some unissued seals their epoch number for good. It comes only
//!   after their files are written, so a failed prepare uses up no number, and the next one covers
//!   the same seals and any newer ones.
//! - [`catch_up`](Ledger::catch_up) moves `watermark` past each issued epoch whose number the table
//!   records. After that, a watermark that differs from the table's was moved by another writer,
//!   and this one is *fenced*.
//! - [`note_reclaimed`](Ledger::note_reclaimed) moves `reclaimed`, once the store has been told.
//!
//! Apart from recovered rows, the ledger takes every offset from the engine's own count of what it
//! wrote, so that nothing a store says can move a watermark. It only carries the handles on stores,
//! and is generic over them so that its tests need none. It also carries each shard's *masks*, by
//! which a deduplicate table knows the rows that later writes have replaced.
//!
//! A shard is removed only when it is idle or the writer has ended, so a step that names a shard
//! which is gone has nothing left to do.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use freshlake_core::internal::error::{fenced, writer_stopped};
use freshlake_core::internal::merge::Masks;
use freshlake_core::internal::plugin::Store;
use freshlake_core::internal::state::State;
use freshlake_core::internal::stored::Origin;
use freshlake_core::{Result, TableConfig, Version};
use freshlake_store_api::internal::SYSTEM_COLUMNS;
use freshlake_store_api::{Offset, OffsetRange, SealedSegment, ShardId};

use super::route::{Part, ShardMasks};

/// An open shard. Always `reclaimed <= watermark <= sealed <= next`.
pub struct Shard<S = Store> {
    pub store: S,
    /// How many columns the table had when the oldest uncommitted row was written.
    min_columns: usize,
    reclaimed: Offset,
    watermark: Offset,
    sealed: Offset,
    next: Offset,
    masks: ShardMasks,
}

/// What a store holds when it is opened. All of it is building.
pub struct Recovered {
    pub offsets: OffsetRange,
    pub min_columns: usize,
    pub masks: Masks,
}

impl<S> Shard<S> {
    pub fn new(store: S, recovered: Recovered) -> Self {
        let watermark = recovered.offsets.begin();
        Self {
            store,
            min_columns: recovered.min_columns,
            reclaimed: watermark,
            watermark,
            sealed: watermark,
            next: recovered.offsets.end(),
            masks: ShardMasks { sealed: Masks::default(), building: recovered.masks },
        }
    }

    pub fn is_building(&self) -> bool {
        self.sealed < self.next
    }

    pub fn has_uncommitted_rows(&self) -> bool {
        self.watermark < self.next
    }

    /// Whether the store has been told that it may free every row.
    pub fn is_idle(&self) -> bool {
        self.reclaimed == self.next
    }

    pub fn watermark(&self) -> Offset {
        self.watermark
    }

    pub fn next(&self) -> Offset {
        self.next
    }

    pub fn masks(&self) -> &ShardMasks {
        &self.masks
    }

    pub fn origin(&self, id: &ShardId) -> Origin {
        Origin { shard: id.clone(), min_columns: self.min_columns }
    }
}

/// One sealed segment of one shard.
#[derive(Clone)]
pub struct SealedRange<S = Store> {
    pub origin: Origin,
    pub store: S,
    pub segment: SealedSegment,
    /// From the watermark that it follows to the one that it makes.
    pub offsets: OffsetRange,
    /// The masks made by this segment's rows, and by no later one.
    pub masks: Masks,
}

/// What one seal froze: rows, and the source positions that were written with them.
#[derive(Clone)]
struct Seal<S> {
    ranges: Vec<SealedRange<S>>,
    positions: BTreeMap<String, i64>,
}

/// The seals that one prepared value covers.
#[derive(Clone)]
pub struct Epoch<S = Store> {
    pub number: u64,
    seals: Vec<Seal<S>>,
}

impl<S> Epoch<S> {
    pub fn is_empty(&self) -> bool {
        self.seals.is_empty()
    }

    /// Oldest first.
    pub fn ranges(&self) -> impl Iterator<Item = &SealedRange<S>> {
        self.seals.iter().flat_map(|seal| &seal.ranges)
    }

    /// The last position of each source.
    pub fn positions(&self) -> BTreeMap<String, i64> {
        self.seals.iter().flat_map(|seal| seal.positions.clone()).collect()
    }
}

/// A store that may free its rows below a watermark.
pub struct Reclaimable<S = Store> {
    pub shard: ShardId,
    pub store: S,
    pub watermark: Offset,
}

/// Why a writer takes no more calls.
enum Ending {
    Fenced { shard: ShardId, expected: Offset, found: Offset },
    Stopped { cause: String },
}

pub struct Ledger<S = Store> {
    shards: BTreeMap<ShardId, Shard<S>>,
    /// Above every offset that any shard has had, also one that is closed by now.
    next_offset: Offset,
    building_positions: BTreeMap<String, i64>,
    unissued: Vec<Seal<S>>,
    /// The issued epochs that the table has not been seen to have, oldest first.
    issued: VecDeque<Epoch<S>>,
    last_issued_number: u64,
    /// The version that `catch_up` last took in.
    seen_version: Option<Version>,
    /// The table's layout, by which all rows here were routed.
    routed_for: Option<Arc<TableConfig>>,
    ending: Option<Ending>,
}

impl<S: Clone> Ledger<S> {
    pub fn new() -> Self {
        Self {
            shards: BTreeMap::new(),
            next_offset: Offset::ZERO,
            building_positions: BTreeMap::new(),
            unissued: Vec::new(),
            issued: VecDeque::new(),
            last_issued_number: 0,
            seen_version: None,
            routed_for: None,
            ending: None,
        }
    }

    pub fn shards(&self) -> &BTreeMap<ShardId, Shard<S>> {
        &self.shards
    }

    pub fn next_offset(&self) -> Offset {
        self.next_offset
    }

    pub fn issued(&self) -> impl Iterator<Item = &Epoch<S>> {
        self.issued.iter()
    }

    /// Whether a commit would have anything to publish.
    pub fn has_uncommitted(&self) -> bool {
        !self.issued.is_empty()
            || !self.unissued.is_empty()
            || !self.building_positions.is_empty()
            || self.shards.values().any(Shard::is_building)
    }

    pub fn add_shard(&mut self, id: ShardId, shard: Shard<S>) {
        self.next_offset = self.next_offset.max(shard.next);
        self.shards.insert(id, shard);
        // Its watermark may have moved while it was being opened, so look at the table again.
        self.seen_version = None;
    }

    /// Forgets some shards, and returns their stores for closing.
    pub fn remove_shards(&mut self, is_removed: impl Fn(&Shard<S>) -> bool) -> Vec<S> {
        let removed = self.shards.extract_if(.., |_, shard| is_removed(shard));
        removed.map(|(_, shard)| shard.store).collect()
    }

    /// Takes in a write that the stores have accepted.
    pub fn record(&mut self, parts: Vec<Part>, positions: Vec<(String, i64)>) {
        for part in parts {
            let Some(shard) = self.shards.get_mut(&part.shard) else { continue };
            if !shard.has_uncommitted_rows() {
                shard.min_columns = part.batch.rows().num_columns() - SYSTEM_COLUMNS;
            }
            shard.next = part.batch.envelope().end();
            shard.masks.building = part.masks;
            self.next_offset = self.next_offset.max(shard.next);
        }
        self.building_positions.extend(positions);
    }

    /// Takes in the segments that the building shards have sealed, with no write between them.
    pub fn seal(&mut self, segments: Vec<(ShardId, SealedSegment)>) {
        let mut ranges = Vec::new();
        for (id, segment) in segments {
            let Some(shard) = self.shards.get_mut(&id) else { continue };
            let offsets = OffsetRange::new(shard.sealed, shard.next);
            shard.sealed = shard.next;
            let masks = std::mem::take(&mut shard.masks.building);
            shard.masks.sealed.extend(&masks);
            let store = shard.store.clone();
            ranges.push(SealedRange { origin: shard.origin(&id), store, segment, offsets, masks });
        }
        let positions = std::mem::take(&mut self.building_positions);
        if !ranges.is_empty() || !positions.is_empty() {
            self.unissued.push(Seal { ranges, positions });
        }
    }

    /// The epoch that would be issued now. It changes nothing.
    pub fn next_epoch(&self) -> Epoch<S> {
        Epoch { number: self.last_issued_number + 1, seals: self.unissued.clone() }
    }

    /// Fixes what an epoch's number stands for. Seals made since `next_epoch` stay unissued.
    pub fn issue(&mut self, epoch: &Epoch<S>) {
        if epoch.number == self.last_issued_number + 1 {
            self.unissued.drain(..epoch.seals.len());
            self.issued.push_back(epoch.clone());
            self.last_issued_number = epoch.number;
        }
    }

    /// Takes in the table's newest state, and fails if the writer has ended.
    pub fn catch_up(&mut self, state: &State, writer_id: &str) -> Result<()> {
        if self.seen_version != Some(state.version()) {
            self.seen_version = Some(state.version());
            self.check_layout(state.config());
            self.retire_epochs(state.committed_number(writer_id));
            self.check_watermarks(|shard| state.watermark(shard));
        }
        self.check_open()
    }

    fn check_layout(&mut self, now: &Arc<TableConfig>) {
        let then = self.routed_for.get_or_insert_with(|| now.clone());
        let routes_alike = then.partition_by() == now.partition_by()
            && then.key() == now.key()
            && then.buckets() == now.buckets()
            && then.mode() == now.mode();
        if !routes_alike {
            self.stop("another writer has changed the table's partitions, key or buckets".into());
        }
    }

    /// Moves the watermarks past the epochs that the table has, whoever committed them.
    fn retire_epochs(&mut self, committed_number: u64) {
        while let Some(epoch) = self.issued.pop_front_if(|epoch| epoch.number <= committed_number) {
            for range in epoch.ranges() {
                let Some(shard) = self.shards.get_mut(&range.origin.shard) else { continue };
                shard.watermark = range.offsets.end();
                shard.masks.sealed.remove_oldest(&range.masks);
            }
        }
    }

    fn check_watermarks(&mut self, watermark_in_table: impl Fn(&ShardId) -> Offset) {
        for (id, shard) in &self.shards {
            let found = watermark_in_table(id);
            if found != shard.watermark {
                let fence = Ending::Fenced { shard: id.clone(), expected: shard.watermark, found };
                self.ending.get_or_insert(fence);
                return;
            }
        }
    }

    /// Ends the writer. The first reason stands.
    pub fn stop(&mut self, cause: String) {
        self.ending.get_or_insert(Ending::Stopped { cause });
    }

    pub fn check_open(&self) -> Result<()> {
        match &self.ending {
            None => Ok(()),
            Some(Ending::Fenced { shard, expected, found }) => {
                Err(fenced(shard.clone(), *expected, *found))
            }
            Some(Ending::Stopped { cause }) => Err(writer_stopped(cause)),
        }
    }

    pub fn reclaimable(&self) -> Vec<Reclaimable<S>> {
        let behind = self.shards.iter().filter(|(_, shard)| shard.reclaimed < shard.watermark);
        let reclaimable = |(id, shard): (&ShardId, &Shard<S>)| Reclaimable {
            shard: id.clone(),
            store: shard.store.clone(),
            watermark: shard.watermark,
        };
        behind.map(reclaimable).collect()
    }

    pub fn note_reclaimed(&mut self, id: &ShardId, watermark: Offset) {
        if let Some(shard) = self.shards.get_mut(id) {
            shard.reclaimed = shard.reclaimed.max(watermark);
        }
    }
}

#[cfg(test)]
mod tests;
