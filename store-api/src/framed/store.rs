//! A shard's store on top of a [`Backing`].

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::segment::Segment;
use super::view::FramedView;
use super::{Backing, Frame, read_frames};
use crate::{
    BatchStream, Offset, OffsetRange, ReadRequest, RealtimeStore, RowOrder, SealedSegment,
    SegmentId, ShardSpec, StoreError, StoreResult, StoreView, StoredBatch, Usage, blocking,
};

/// One shard's store, which keeps each write as one frame of a [`Backing`].
///
/// Return it from [`StoreFactory::open_shard`](crate::StoreFactory::open_shard). It keeps the
/// segments, views and usage, and gives each reader the order, range and columns that it needs.
pub struct FramedStore<B: Backing> {
    storage: Arc<B>,
    order: RowOrder,
    state: Mutex<State<B::Handle>>,
}

struct State<H: Clone> {
    /// The sealed segments that are not reclaimed, oldest first.
    sealed: Vec<Sealed<H>>,
    building: Segment<H>,
    next_segment_id: u64,
    /// The highest watermark that the storage has accepted since the store was opened.
    committed: Option<Offset>,
}

struct Sealed<H: Clone> {
    id: SegmentId,
    segment: Segment<H>,
}

impl<H: Clone> State<H> {
    fn new(building: Segment<H>) -> Self {
        Self { sealed: Vec::new(), building, next_segment_id: 0, committed: None }
    }

    /// A state with no rows, in which every watermark counts as a repeat and is ignored.
    fn closed() -> Self {
        Self { committed: Some(Offset::MAX), ..Self::new(Segment::default()) }
    }

    fn sealed_segment(&self, id: SegmentId) -> StoreResult<Segment<H>> {
        match self.sealed.iter().find(|sealed| sealed.id == id) {
            Some(sealed) => Ok(sealed.segment.clone()),
            None => Err(StoreError::UnknownSegment(id)),
        }
    }

    /// Drops the sealed segments whose rows are all below the watermark.
    fn drop_committed(&mut self, watermark: Offset) {
        self.sealed.retain(|sealed| {
            sealed.segment.envelope().is_some_and(|envelope| envelope.end() > watermark)
        });
    }
}

impl<B: Backing> FramedStore<B> {
    /// Opens a store whose building segment has the rows of `frames` from the watermark on.
    ///
    /// `frames` are those that the storage has kept for the shard, in any order. Committed ones
    /// may be left out. The call may read a frame, so make it inside `blocking`.
    ///
    /// # Errors
    /// If the watermark falls inside a frame, and that frame cannot be read.
    pub fn new(
        storage: B,
        spec: ShardSpec,
        frames: impl IntoIterator<Item = Frame<B::Handle>>,
    ) -> StoreResult<Self> {
        let mut frames: Vec<_> = frames.into_iter().collect();
        frames.sort_by_key(|frame| frame.envelope.begin());

        let mut building = Segment::default();
        for frame in frames {
            if let Some(frame) = uncommitted_part(&storage, frame, spec.watermark)? {
                building.push(frame);
            }
        }

        let state = Mutex::new(State::new(building));
        Ok(Self { storage: Arc::new(storage), order: spec.order, state })
    }

    /// Calls the storage on a blocking thread.
    async fn with_storage<T: Send + 'static>(
        &self,
        work: impl FnOnce(&B) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let storage = self.storage.clone();
        blocking(move || work(&storage)).await
    }

    fn view(&self, segments: Vec<Segment<B::Handle>>) -> FramedView<B> {
        FramedView { storage: self.storage.clone(), order: self.order.clone(), segments }
    }
}

/// Narrows a frame to its rows at or above the watermark. Returns `None` if it has none.
fn uncommitted_part<B: Backing>(
    storage: &B,
    mut frame: Frame<B::Handle>,
    watermark: Offset,
) -> StoreResult<Option<Frame<B::Handle>>> {
    if frame.envelope.end() <= watermark {
        return Ok(None);
    }
    if frame.envelope.begin() >= watermark {
        return Ok(Some(frame));
    }

    // Offsets have gaps, so only the rows themselves tell how many are left and where they begin.
    let from_watermark = ReadRequest::new(OffsetRange::starting_at(watermark));
    let mut batches = read_frames(storage, std::slice::from_ref(&frame), &from_watermark)?;
    let Some(uncommitted) = batches.pop() else {
        return Ok(None);
    };

    let uncommitted = StoredBatch::try_new(uncommitted)?;
    frame.envelope = uncommitted.envelope();
    frame.rows = uncommitted.rows().num_rows() as u64;
    Ok(Some(frame))
}

#[async_trait]
impl<B: Backing> RealtimeStore for FramedStore<B> {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        let frame = self.with_storage(move |storage| storage.append(&batch)).await?;
        self.state.lock().building.push(frame);
        Ok(())
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let mut state = self.state.lock();
        let Some(envelope) = state.building.envelope() else {
            return Ok(None);
        };

        let id = SegmentId::new(state.next_segment_id);
        state.next_segment_id += 1;

        let segment = std::mem::take(&mut state.building);
        let rows = segment.footprint().rows;
        state.sealed.push(Sealed { id, segment });
        Ok(Some(SealedSegment::new(id, envelope, rows)))
    }

    async fn create_commit_readers(&self, id: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let segment = self.state.lock().sealed_segment(id)?;
        let view = self.view(vec![segment]);
        view.readers(&ReadRequest::new(OffsetRange::ALL))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let state = self.state.lock();
        let sealed = state.sealed.iter().map(|sealed| &sealed.segment);
        let segments = sealed.chain([&state.building]).cloned().collect();
        Ok(Arc::new(self.view(segments)))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        let committed = self.state.lock().committed;
        if committed >= Some(watermark) {
            return Ok(());
        }

        // Drop our own frames first, since the storage must keep any whose handle is still held.
        self.state.lock().drop_committed(watermark);
        self.with_storage(move |storage| storage.reclaim(watermark)).await?;

        // The watermark is recorded last, so that a failed call can be tried again. Another
        // call may have recorded a higher one in the meantime.
        let mut state = self.state.lock();
        state.committed = state.committed.max(Some(watermark));
        Ok(())
    }

    fn usage(&self) -> Usage {
        let state = self.state.lock();
        let sealed = state.sealed.iter().map(|sealed| sealed.segment.footprint()).sum();
        Usage::new(state.building.footprint(), sealed)
    }

    async fn close(&self) -> StoreResult<()> {
        // Drop our own frames first, so that the only handles still held are those of readers.
        *self.state.lock() = State::closed();
        self.with_storage(B::close).await
    }
}
