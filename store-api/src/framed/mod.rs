//! The bookkeeping that our durable stores share.
//!
//! A durable store keeps each write as one [`Frame`]. It implements [`Backing`], which says only
//! how frames are appended, read and released, and [`FramedStore`] does the rest:
//!
//! 1. **Open.** The backing's frames become the building segment, except for the rows below the
//!    watermark. Seals are not saved, so there are no sealed segments after a restart.
//! 2. **Write.** The backing makes the batch durable. Only then does its frame join the building
//!    segment, so a view never has rows that were not made durable.
//! 3. **Seal.** The building segment moves to the list of sealed ones. This needs no I/O.
//! 4. **Read.** A view clones the segments' lists of frames, which share their structure and so
//!    are cheap to clone. Its streams read the frames from the backing when they are polled.
//! 5. **Reclaim.** Sealed segments below the watermark are dropped, and then the backing is told.
//!
//! # Invariants
//!
//! - A shard's frames are in write order, and their envelopes do not overlap.
//! - A frame stays readable while a clone of its [`Backing::Place`] is held. That is what keeps a
//!   view stable through reclamation and after the store has closed.
//!
//! # Locks
//!
//! One mutex guards the segments. It is never held across an `await` or a call of the backing.

mod segment;
mod store;
mod view;

use arrow::array::RecordBatch;

pub use self::store::FramedStore;
use crate::{Offset, OffsetRange, ReadRequest, StoreResult, StoredBatch};

/// What is known of one stored write without reading it.
#[derive(Clone, Debug)]
pub struct Frame<P> {
    /// The envelope of its rows. Recovery narrows this if the watermark falls inside the frame.
    pub envelope: OffsetRange,
    /// How many of its rows lie in the envelope.
    pub rows: u64,
    /// Its size on disk.
    pub bytes: u64,
    /// Its number of columns. Columns are only ever added, so this tells a shard's schemas apart.
    pub columns: usize,
    /// Where the backing keeps it.
    pub place: P,
}

/// The storage of one shard's frames. Every method may block.
pub trait Backing: Send + Sync + 'static {
    /// Where a frame is kept. The frame must stay readable while this value is held.
    type Place: Clone + Send + Sync + 'static;

    /// Stores a batch as one frame, all or nothing, and returns once it is durable.
    fn append(&self, batch: &StoredBatch) -> StoreResult<Frame<Self::Place>>;

    /// Returns one batch for each frame, in the same order, with every row that was appended.
    fn read(&self, frames: &[Frame<Self::Place>]) -> StoreResult<Vec<RecordBatch>>;

    /// Whether these frames are small and in memory, so that an async thread may read them.
    fn is_at_hand(&self, _frames: &[Frame<Self::Place>]) -> bool {
        false
    }

    /// Records that the rows below `watermark` are committed, so that their frames may be removed.
    fn release(&self, watermark: Offset) -> StoreResult<()>;

    /// Releases files and locks, except for those that a held place still needs.
    fn close(&self) -> StoreResult<()> {
        Ok(())
    }
}

/// The envelope of the rows at or above `committed`, in frames with these envelopes.
///
/// Returns `None` if every row is committed.
pub fn unreclaimed(
    envelopes: impl IntoIterator<Item = OffsetRange>,
    committed: Offset,
) -> Option<OffsetRange> {
    let uncommitted = envelopes.into_iter().filter(|envelope| envelope.end() > committed);
    let union = uncommitted.reduce(OffsetRange::union)?;

    // The watermark can fall inside the first frame.
    let begin = union.begin().max(committed);
    Some(OffsetRange::new(begin, union.end()))
}

/// Reads one batch for each frame, cut down to the frame's envelope and to the request.
fn read_frames<B: Backing>(
    backing: &B,
    frames: &[Frame<B::Place>],
    request: &ReadRequest,
) -> StoreResult<Vec<RecordBatch>> {
    let stored = backing.read(frames)?;

    let mut batches = Vec::with_capacity(frames.len());
    for (mut batch, frame) in stored.into_iter().zip(frames) {
        // The backing still has the committed rows of a frame that recovery narrowed.
        let is_narrowed = batch.num_rows() as u64 != frame.rows;
        if is_narrowed {
            batch = ReadRequest::new(frame.envelope).apply(&batch)?;
        }
        batches.push(request.within(frame.envelope).apply(&batch)?);
    }
    Ok(batches)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::offset::tests::{offset, range};

    #[test]
    fn the_unreclaimed_range_starts_at_the_watermark_or_the_next_frame() {
        let envelopes = [range(10, 20), range(30, 40)];
        let cases = [
            (0, Some(range(10, 40))),
            (15, Some(range(15, 40))),
            (20, Some(range(30, 40))),
            (39, Some(range(39, 40))),
            (40, None),
        ];
        for (committed, expected) in cases {
            assert_eq!(unreclaimed(envelopes, offset(committed)), expected, "at {committed}");
        }
    }
}
