//! A wrapper around the memory store whose writes can be held, as a slow fsync would hold them.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use freshlake::store::api::{
    BatchStream, Durability, RealtimeStore, SealedSegment, SegmentId, ShardSpec, StoreFactory,
    StoreResult, StoreView, StoredBatch, StoredShard, Usage,
};
use freshlake::store::{MemoryStoreFactory, TailId};
use freshlake::{Bucket, Offset, ShardId, TableId};
use tokio::sync::watch;

/// While it is closed, no write of its stores returns. Clones are the same gate.
///
/// Bucket 0 waits before it takes its rows, and the other buckets after. A held write to several
/// buckets is therefore partly stored.
#[derive(Clone, Default)]
pub struct Gate {
    is_closed: Arc<watch::Sender<bool>>,
    batch_rows: Arc<Mutex<Vec<usize>>>,
}

impl Gate {
    /// A new memory store behind this gate.
    pub fn factory(&self) -> GatedFactory {
        GatedFactory { inner: MemoryStoreFactory::new(), gate: self.clone() }
    }

    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    pub fn open(&self) {
        self.is_closed.send_replace(false);
    }

    /// The number of rows in each batch that has reached a store since it was last asked.
    pub fn take_batch_rows(&self) -> Vec<usize> {
        std::mem::take(&mut *self.batch_rows.lock().unwrap())
    }

    async fn pass(&self) {
        let mut is_closed = self.is_closed.subscribe();
        is_closed.wait_for(|is_closed| !is_closed).await.unwrap();
    }
}

pub struct GatedFactory {
    inner: MemoryStoreFactory,
    gate: Gate,
}

#[async_trait]
impl StoreFactory for GatedFactory {
    fn tail_id(&self) -> TailId {
        self.inner.tail_id()
    }

    fn durability(&self) -> Durability {
        self.inner.durability()
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        self.inner.list_shards(table).await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let waits_first = spec.shard == ShardId::new("", Bucket::new(0));
        let inner = self.inner.open_shard(spec).await?;
        Ok(Arc::new(GatedStore { inner, gate: self.gate.clone(), waits_first }))
    }
}

struct GatedStore {
    inner: Arc<dyn RealtimeStore>,
    gate: Gate,
    waits_first: bool,
}

#[async_trait]
impl RealtimeStore for GatedStore {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.gate.batch_rows.lock().unwrap().push(batch.rows().num_rows());
        if self.waits_first {
            self.gate.pass().await;
        }
        self.inner.write(batch).await?;
        self.gate.pass().await;
        Ok(())
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        self.inner.seal_for_commit().await
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        self.inner.create_commit_readers(segment).await
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        self.inner.acquire_read_view().await
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.inner.advance_committed_offset(watermark).await
    }

    fn usage(&self) -> Usage {
        self.inner.usage()
    }

    async fn close(&self) -> StoreResult<()> {
        self.inner.close().await
    }
}
