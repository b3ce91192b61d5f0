//! One shard's store.

use std::sync::Arc;

use freshlake_store_api::{
    BatchStream, Offset, OffsetRange, ReadRequest, RealtimeStore, RowOrder, SealedSegment,
    SegmentId, StoreError, StoreResult, StoreView, StoredBatch, Usage, async_trait, blocking,
};
use parking_lot::Mutex;

use crate::run::{self, Run};
use crate::segment::{self, Rows, Segment};
use crate::spill::Spiller;

/// A merge of fewer rows takes less time than a hop to another thread and back.
const MAX_INLINE_MERGE_ROWS: u64 = 4096;

pub struct MemoryStore {
    order: RowOrder,
    spiller: Arc<Spiller>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sealed: Vec<Arc<Segment>>,
    building: Arc<Vec<Arc<Run>>>,
    seals: u64,
}

impl MemoryStore {
    pub fn new(order: RowOrder, spiller: Arc<Spiller>) -> Self {
        Self { order, spiller, state: Mutex::default() }
    }

    async fn merge(&self, runs: Vec<Arc<Run>>) -> StoreResult<Vec<Arc<Run>>> {
        let rows: u64 = runs.iter().map(|run| run.footprint().rows).sum();
        let (order, meter) = (self.order.clone(), self.spiller.memory.clone());
        let merge = move || run::merge(&runs, &order, &meter);
        if rows <= MAX_INLINE_MERGE_ROWS {
            return merge();
        }
        blocking(merge).await
    }
}

#[async_trait]
impl RealtimeStore for MemoryStore {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        // Only `write` and `seal_for_commit` change the building segment, and they never overlap.
        let mut runs = Vec::clone(&self.state.lock().building);
        runs.push(Run::new(batch, 0, &self.spiller.memory));
        while let Some(due) = run::due_for_merge(&runs) {
            let due = runs.split_off(runs.len() - due.len());
            runs.extend(self.merge(due).await?);
        }
        self.state.lock().building = Arc::new(runs);
        self.spiller.wake();
        Ok(())
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let mut state = self.state.lock();
        let Some(envelope) = segment::envelope(&state.building) else { return Ok(None) };
        let rows = Rows::Memory(std::mem::take(&mut state.building));
        let sealed =
            SealedSegment::new(SegmentId::new(state.seals), envelope, rows.footprint().rows);
        let segment =
            Arc::new(Segment { sealed, order: self.order.clone(), rows: Mutex::new(rows) });
        self.spiller.offer(&segment);
        state.sealed.push(segment);
        state.seals += 1;
        Ok(Some(sealed))
    }

    async fn create_commit_readers(&self, id: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let state = self.state.lock();
        let segment = state
            .sealed
            .iter()
            .find(|segment| segment.sealed.id == id)
            .ok_or(StoreError::UnknownSegment(id))?;
        Ok(segment.rows.lock().readers(&ReadRequest::new(OffsetRange::ALL)))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let state = self.state.lock();
        let sealed = state
            .sealed
            .iter()
            .map(|segment| (segment.sealed.envelope, segment.rows.lock().clone()));
        let building = segment::envelope(&state.building)
            .map(|envelope| (envelope, Rows::Memory(state.building.clone())));
        Ok(Arc::new(MemoryView(sealed.chain(building).collect())))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.state.lock().sealed.retain(|segment| segment.sealed.envelope.end() > watermark);
        Ok(())
    }

    fn usage(&self) -> Usage {
        let state = self.state.lock();
        let building = state.building.iter().map(|run| run.footprint()).sum();
        Usage::new(
            building,
            state.sealed.iter().map(|segment| segment.rows.lock().footprint()).sum(),
        )
    }

    async fn close(&self) -> StoreResult<()> {
        *self.state.lock() = State::default();
        Ok(())
    }
}

struct MemoryView(Vec<(OffsetRange, Rows)>);

impl StoreView for MemoryView {
    fn envelope(&self) -> Option<OffsetRange> {
        self.0.iter().map(|(envelope, _)| *envelope).reduce(OffsetRange::union)
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let wanted = self.0.iter().filter(|(envelope, _)| request.range().overlaps(*envelope));
        Ok(wanted.flat_map(|(_, rows)| rows.readers(request)).collect())
    }
}
