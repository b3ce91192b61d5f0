//! A volatile store: each shard is a list of batches in memory.
//!
//! A plugin is three types. Here they are:
//!
//! - `ListStoreFactory`, which opens a store for each shard.
//! - `ListStore`, which holds one shard's building segment and its sealed ones.
//! - `BatchList`, which is a segment's rows and also serves as a view of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use freshlake_store_api::futures::{StreamExt, stream};
use freshlake_store_api::{
    BatchStream, Durability, Footprint, Offset, OffsetRange, ReadRequest, RealtimeStore,
    SealedSegment, SegmentId, ShardSpec, StoreError, StoreFactory, StoreResult, StoreView,
    StoredBatch, StoredShard, TableId, TailId, Usage, async_trait,
};

/// Opens stores that keep nothing across a restart.
pub struct ListStoreFactory {
    tail_id: TailId,
}

impl ListStoreFactory {
    /// A factory with a new tail id, since its data starts here.
    pub fn new() -> Self {
        Self { tail_id: TailId::random() }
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
        self.tail_id
    }

    fn durability(&self) -> Durability {
        Durability::Volatile
    }

    // Every call of `open_shard` makes a new, empty store, so two writers never share rows.
    fn serves_many_writers(&self) -> bool {
        true
    }

    // Nothing survives a restart, so there is never a shard to recover.
    async fn list_shards(&self, _table: &TableId) -> StoreResult<Vec<StoredShard>> {
        Ok(Vec::new())
    }

    async fn open_shard(&self, _spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        Ok(Arc::new(ListStore::default()))
    }
}

/// One shard's uncommitted rows.
#[derive(Default)]
struct ListStore {
    segments: Mutex<Segments>,
}

#[derive(Default)]
struct Segments {
    /// The sealed segments that are not committed yet, oldest first.
    sealed: Vec<Sealed>,
    building: BatchList,
}

struct Sealed {
    id: SegmentId,
    envelope: OffsetRange,
    list: BatchList,
}

impl ListStore {
    fn lock(&self) -> MutexGuard<'_, Segments> {
        self.segments.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl RealtimeStore for ListStore {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.lock().building.batches.push(batch);
        Ok(())
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let mut segments = self.lock();
        let list = std::mem::take(&mut segments.building);
        let Some(envelope) = list.envelope() else {
            return Ok(None);
        };

        // Offsets never repeat, so the first one makes a unique id.
        let id = SegmentId::new(envelope.begin().get() as u64);
        let rows = list.footprint().rows;

        segments.sealed.push(Sealed { id, envelope, list });
        Ok(Some(SealedSegment::new(id, envelope, rows)))
    }

    async fn create_commit_readers(&self, id: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let segments = self.lock();
        let Some(sealed) = segments.sealed.iter().find(|sealed| sealed.id == id) else {
            return Err(StoreError::UnknownSegment(id));
        };
        sealed.list.readers(&ReadRequest::new(OffsetRange::ALL))
    }

    // Cloning a batch shares its buffers, so this copies no rows.
    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let segments = self.lock();

        let mut batches = Vec::new();
        for sealed in &segments.sealed {
            batches.extend_from_slice(&sealed.list.batches);
        }
        batches.extend_from_slice(&segments.building.batches);

        Ok(Arc::new(BatchList { batches }))
    }

    // A view has its own clones of the batches, so their memory is freed with the last such view.
    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.lock().sealed.retain(|sealed| sealed.envelope.end() > watermark);
        Ok(())
    }

    fn usage(&self) -> Usage {
        let segments = self.lock();
        let building = segments.building.footprint();
        let sealed = segments.sealed.iter().map(|sealed| sealed.list.footprint()).sum();
        Usage::new(building, sealed)
    }

    // There are no files or locks to release.
    async fn close(&self) -> StoreResult<()> {
        Ok(())
    }
}

/// Batches in write order. They are immutable, so a copy of the list is a stable view.
#[derive(Default)]
struct BatchList {
    batches: Vec<StoredBatch>,
}

impl BatchList {
    fn footprint(&self) -> Footprint {
        let mut total = Footprint::default();
        for batch in &self.batches {
            let rows = batch.rows().num_rows() as u64;
            total = total + Footprint::in_memory(rows, batch.bytes());
        }
        total
    }
}

impl StoreView for BatchList {
    fn envelope(&self) -> Option<OffsetRange> {
        self.batches.iter().map(StoredBatch::envelope).reduce(OffsetRange::union)
    }

    // Each batch arrived sorted and the list is in write order, so one stream for each batch
    // satisfies both row orders.
    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let mut readers = Vec::new();
        for batch in &self.batches {
            if request.range().overlaps(batch.envelope()) {
                readers.push(reader(batch.clone(), request.clone()));
            }
        }
        Ok(readers)
    }
}

/// A stream of the rows and columns of one batch that the request asks for.
fn reader(batch: StoredBatch, request: ReadRequest) -> BatchStream {
    let rows = async move { request.apply(batch.rows()).map_err(StoreError::from) };
    stream::once(rows).boxed()
}
