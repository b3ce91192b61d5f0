//! One shard's line in the ledger.

use freshlake_core::internal::merge::Masks;
use freshlake_core::internal::plugin::Store;
use freshlake_core::internal::stored::Origin;
use freshlake_store_api::internal::SYSTEM_COLUMNS;
use freshlake_store_api::{Offset, OffsetRange, SealedSegment, ShardId};

use super::epoch::SealedRange;
use crate::writer::route::{Part, ShardMasks};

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

/// The steps, which only the ledger takes.
impl<S: Clone> Shard<S> {
    pub(super) fn record(&mut self, part: Part) {
        if !self.has_uncommitted_rows() {
            self.min_columns = part.batch.rows().num_columns() - SYSTEM_COLUMNS;
        }
        self.next = part.batch.envelope().end();
        self.masks.building = part.masks;
    }

    pub(super) fn seal(&mut self, id: &ShardId, segment: SealedSegment) -> SealedRange<S> {
        let offsets = OffsetRange::new(self.sealed, self.next);
        self.sealed = self.next;
        let masks = std::mem::take(&mut self.masks.building);
        self.masks.sealed.extend(&masks);
        SealedRange { origin: self.origin(id), store: self.store.clone(), segment, offsets, masks }
    }

    pub(super) fn retire(&mut self, range: &SealedRange<S>) {
        self.watermark = range.offsets.end();
        self.masks.sealed.remove_oldest(&range.masks);
    }

    pub(super) fn is_reclaimable(&self) -> bool {
        self.reclaimed < self.watermark
    }

    pub(super) fn note_reclaimed(&mut self, watermark: Offset) {
        self.reclaimed = self.reclaimed.max(watermark);
    }

    #[cfg(test)]
    pub(super) fn offsets(&self) -> [Offset; 4] {
        [self.reclaimed, self.watermark, self.sealed, self.next]
    }
}
