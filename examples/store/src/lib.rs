//! A complete store plugin: each shard is a list of batches in memory.
//!
//! ```
//! // Hand this to `WriterOptions::store`.
//! let factory = freshlake_example_store::ListStoreFactory::new();
//! ```

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use freshlake_store_api::futures::{StreamExt, stream};
use freshlake_store_api::{
    BatchStream, Footprint, Offset, OffsetRange, ReadRequest, RealtimeStore, SealedSegment,
    SegmentId, ShardSpec, StoreError, StoreFactory, StoreResult, StoreView, StoredBatch,
    StoredShard, TableId, TailId, Usage, async_trait,
};

/// Opens stores that keep nothing across a restart.
pub struct ListStoreFactory(TailId);

impl ListStoreFactory {
    /// A factory with a new tail id, since its data starts here.
    pub fn new() -> Self {
        Self(TailId::random())
    }
}

impl Default for ListStoreFactory {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl StoreFactory for ListStoreFactory {
    fn tail_id(&self) -> TailId {
        self.0
    }

    fn serves_many_writers(&self) -> bool {
        true
    }

    async fn list_shards(&self, _table: &TableId) -> StoreResult<Vec<StoredShard>> {
        Ok(Vec::new())
    }

    async fn open_shard(&self, _spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        Ok(Arc::new(ListStore::default()))
    }
}

/// Batches in write order. They are immutable, so a copy of the list is a stable view.
#[derive(Clone, Default)]
struct Batches(Vec<StoredBatch>);

impl Batches {
    fn footprint(&self) -> Footprint {
        self.0
            .iter()
            .map(|batch| Footprint::in_memory(batch.rows().num_rows() as u64, batch.bytes()))
            .sum()
    }
}

impl StoreView for Batches {
    fn envelope(&self) -> Option<OffsetRange> {
        self.0.iter().map(StoredBatch::envelope).reduce(OffsetRange::union)
    }

    // Each batch arrived in order, so a stream for each satisfies both row orders.
    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let reader = |batch: &StoredBatch| {
            let (batch, request) = (batch.clone(), request.clone());
            stream::once(async move { Ok(request.apply(batch.rows())?) }).boxed()
        };
        Ok(self
            .0
            .iter()
            .filter(|batch| request.range().overlaps(batch.envelope()))
            .map(reader)
            .collect())
    }
}

#[derive(Default)]
struct ListStore(Mutex<Segments>);

#[derive(Default)]
struct Segments {
    sealed: Vec<(SealedSegment, Batches)>,
    building: Batches,
}

impl ListStore {
    fn segments(&self) -> MutexGuard<'_, Segments> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl RealtimeStore for ListStore {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.segments().building.0.push(batch);
        Ok(())
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let mut segments = self.segments();
        let batches = std::mem::take(&mut segments.building);
        let Some(envelope) = batches.envelope() else { return Ok(None) };
        // Offsets never repeat, so the first one makes a unique id.
        let sealed = SealedSegment::new(
            SegmentId::new(envelope.begin().get() as u64),
            envelope,
            batches.footprint().rows,
        );
        segments.sealed.push((sealed, batches));
        Ok(Some(sealed))
    }

    async fn create_commit_readers(&self, id: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let segments = self.segments();
        let (_, batches) = segments
            .sealed
            .iter()
            .find(|(sealed, _)| sealed.id == id)
            .ok_or(StoreError::UnknownSegment(id))?;
        batches.readers(&ReadRequest::new(OffsetRange::ALL))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let segments = self.segments();
        let all = segments.sealed.iter().map(|(_, batches)| batches).chain([&segments.building]);
        Ok(Arc::new(Batches(all.flat_map(|batches| batches.0.clone()).collect())))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.segments().sealed.retain(|(sealed, _)| sealed.envelope.end() > watermark);
        Ok(())
    }

    fn usage(&self) -> Usage {
        let segments = self.segments();
        Usage::new(
            segments.building.footprint(),
            segments.sealed.iter().map(|(_, batches)| batches.footprint()).sum(),
        )
    }

    async fn close(&self) -> StoreResult<()> {
        Ok(())
    }
}
