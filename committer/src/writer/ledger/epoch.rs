//! What a seal freezes, and the seals that are committed together.

use freshlake_core::internal::merge::Masks;
use freshlake_core::internal::plugin::Store;
use freshlake_core::internal::stored::Origin;
use freshlake_store_api::{OffsetRange, SealedSegment};
use tokio::time::Instant;

use crate::positions::Positions;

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

/// What some consecutive writes have in common, beyond their rows.
#[derive(Clone)]
pub(super) struct Writes {
    pub first_at: Instant,
    pub last_number: u64,
    pub positions: Positions,
}

/// What one seal froze.
#[derive(Clone)]
pub(super) struct Seal<S> {
    pub ranges: Vec<SealedRange<S>>,
    pub writes: Writes,
}

/// The seals that one prepared value covers.
#[derive(Clone)]
pub struct Epoch<S = Store> {
    pub number: u64,
    pub(super) seals: Vec<Seal<S>>,
}

impl<S> Epoch<S> {
    pub fn is_empty(&self) -> bool {
        self.seals.is_empty()
    }

    /// Oldest first.
    pub fn ranges(&self) -> impl Iterator<Item = &SealedRange<S>> {
        self.seals.iter().flat_map(|seal| &seal.ranges)
    }

    pub fn positions(&self) -> Positions {
        let mut positions = Positions::default();
        for seal in &self.seals {
            positions.extend(&seal.writes.positions);
        }
        positions
    }
}
