//! A durable store that needs neither a disk nor another thread, so that a run with it replays exactly.
//!
//! Its "disk" is a map that outlasts the writers. Each shard's rows are also in a memory store, which
//! answers every read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use freshlake::store::MemoryStoreFactory;
use freshlake_store_api::{
    BatchStream, Durability, Offset, OffsetRange, RealtimeStore, SealedSegment, SegmentId, ShardId,
    ShardSpec, StoreError, StoreFactory, StoreResult, StoreView, StoredBatch, StoredShard, TableId,
    TailId, Usage,
};

/// The calls that a test can make fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreCall {
    Write,
    Seal,
    ReadForCommit,
    Reclaim,
}

impl StoreCall {
    pub const ALL: [Self; 4] = [Self::Write, Self::Seal, Self::ReadForCommit, Self::Reclaim];
}

/// Clones are the same store, as two processes would open the same folder.
#[derive(Clone, Default)]
pub struct KeptStore {
    disk: Arc<Mutex<Disk>>,
}

#[derive(Default)]
struct Disk {
    shards: BTreeMap<ShardId, Vec<StoredBatch>>,
    failing: Option<StoreCall>,
    failures: u64,
}

impl KeptStore {
    /// Makes every such call fail before it has any effect, or with `None`, no call.
    pub fn fail(&self, call: Option<StoreCall>) {
        self.disk.lock().unwrap().failing = call;
    }

    /// How many calls have failed.
    pub fn failures(&self) -> u64 {
        self.disk.lock().unwrap().failures
    }

    fn admit(&self, call: StoreCall) -> StoreResult<()> {
        let mut disk = self.disk.lock().unwrap();
        if disk.failing != Some(call) {
            return Ok(());
        }
        disk.failures += 1;
        Err(StoreError::io("the disk")(std::io::Error::other(format!("{call:?} has failed"))))
    }
}

#[async_trait]
impl StoreFactory for KeptStore {
    fn tail_id(&self) -> TailId {
        TailId::new(1)
    }

    fn durability(&self) -> Durability {
        Durability::Durable
    }

    async fn list_shards(&self, _table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let mut stored = Vec::new();
        for (shard, batches) in &self.disk.lock().unwrap().shards {
            let envelope = batches.iter().map(StoredBatch::envelope).reduce(OffsetRange::union);
            stored.extend(envelope.map(|envelope| StoredShard::new(shard.clone(), envelope)));
        }
        Ok(stored)
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let mut kept =
            self.disk.lock().unwrap().shards.get(&spec.shard).cloned().unwrap_or_default();
        kept.retain(|batch| batch.envelope().end() > spec.watermark);

        let shard = spec.shard.clone();
        let memory = MemoryStoreFactory::new().open_shard(spec).await?;
        for batch in kept {
            memory.write(batch).await?;
        }
        Ok(Arc::new(KeptShard { store: self.clone(), shard, memory }))
    }
}

struct KeptShard {
    store: KeptStore,
    shard: ShardId,
    memory: Arc<dyn RealtimeStore>,
}

impl KeptShard {
    fn change_disk(&self, change: impl FnOnce(&mut Vec<StoredBatch>)) {
        change(self.store.disk.lock().unwrap().shards.entry(self.shard.clone()).or_default());
    }
}

#[async_trait]
impl RealtimeStore for KeptShard {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.store.admit(StoreCall::Write)?;
        self.change_disk(|batches| batches.push(batch.clone()));
        self.memory.write(batch).await
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        self.store.admit(StoreCall::Seal)?;
        self.memory.seal_for_commit().await
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        self.store.admit(StoreCall::ReadForCommit)?;
        self.memory.create_commit_readers(segment).await
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        self.memory.acquire_read_view().await
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.store.admit(StoreCall::Reclaim)?;
        self.change_disk(|batches| batches.retain(|batch| batch.envelope().end() > watermark));
        self.memory.advance_committed_offset(watermark).await
    }

    fn usage(&self) -> Usage {
        self.memory.usage()
    }

    async fn close(&self) -> StoreResult<()> {
        self.memory.close().await
    }
}
