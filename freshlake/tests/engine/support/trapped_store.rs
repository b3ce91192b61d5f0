//! A wrapper around the memory store that panics or blocks in one chosen call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use freshlake::futures::StreamExt;
use freshlake::store::MemoryStoreFactory;
use freshlake::store::api::*;

/// The calls in which a trap can be set, apart from `drop`.
pub const CALLS: [&str; 17] = [
    "tail_id",
    "serves_many_writers",
    "durability",
    "list_shards",
    "open_shard",
    "close of the factory",
    "write",
    "seal_for_commit",
    "create_commit_readers",
    "create_commit_readers, in a stream",
    "acquire_read_view",
    "advance_committed_offset",
    "usage",
    "close",
    "envelope",
    "readers",
    "readers, in a stream",
];

/// Runs an action in one call of a store, the first time that the call is made while it is armed.
#[derive(Clone)]
pub struct Trap {
    call: &'static str,
    is_armed: Arc<AtomicBool>,
    action: fn(),
}

impl Trap {
    /// A trap that is armed.
    pub fn new(call: &'static str, action: fn()) -> Self {
        Self { call, is_armed: Arc::new(AtomicBool::new(true)), action }
    }

    pub fn panicking(call: &'static str) -> Self {
        Self::new(call, || panic!("a bug"))
    }

    /// A trap is disarmed once it has run its action.
    pub fn is_armed(&self) -> bool {
        self.is_armed.load(Ordering::Relaxed)
    }

    pub fn set_armed(&self, is_armed: bool) {
        self.is_armed.store(is_armed, Ordering::Relaxed);
    }

    fn enter(&self, call: &str) {
        if call == self.call && self.is_armed.swap(false, Ordering::Relaxed) {
            (self.action)();
        }
    }

    fn around<T: ?Sized>(&self, inner: Arc<T>) -> Trapped<T> {
        Trapped { inner, trap: self.clone() }
    }

    /// A new memory store with this trap in it.
    pub fn factory(&self) -> Trapped<dyn StoreFactory> {
        self.around(Arc::new(MemoryStoreFactory::new()))
    }

    fn in_streams(&self, call: &'static str, readers: Vec<BatchStream>) -> Vec<BatchStream> {
        let trapped = |reader: BatchStream| {
            let trap = self.clone();
            reader.inspect(move |_| trap.enter(call)).boxed()
        };
        readers.into_iter().map(trapped).collect()
    }
}

/// A factory, store or view with a trap in it.
pub struct Trapped<T: ?Sized> {
    inner: Arc<T>,
    trap: Trap,
}

impl<T: ?Sized> Trapped<T> {
    /// A second wrapper around the same inner value.
    pub fn twin(&self) -> Self {
        self.trap.around(self.inner.clone())
    }
}

impl<T: ?Sized> Drop for Trapped<T> {
    fn drop(&mut self) {
        self.trap.enter("drop");
    }
}

#[async_trait]
impl StoreFactory for Trapped<dyn StoreFactory> {
    fn tail_id(&self) -> TailId {
        self.trap.enter("tail_id");
        self.inner.tail_id()
    }

    fn serves_many_writers(&self) -> bool {
        self.trap.enter("serves_many_writers");
        false
    }

    fn durability(&self) -> Durability {
        self.trap.enter("durability");
        self.inner.durability()
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        self.trap.enter("list_shards");
        self.inner.list_shards(table).await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        self.trap.enter("open_shard");
        Ok(Arc::new(self.trap.around(self.inner.open_shard(spec).await?)))
    }

    async fn close(&self) -> StoreResult<()> {
        self.trap.enter("close of the factory");
        Ok(())
    }
}

#[async_trait]
impl RealtimeStore for Trapped<dyn RealtimeStore> {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.trap.enter("write");
        self.inner.write(batch).await
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        self.trap.enter("seal_for_commit");
        self.inner.seal_for_commit().await
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        self.trap.enter("create_commit_readers");
        let readers = self.inner.create_commit_readers(segment).await?;
        Ok(self.trap.in_streams("create_commit_readers, in a stream", readers))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        self.trap.enter("acquire_read_view");
        Ok(Arc::new(self.trap.around(self.inner.acquire_read_view().await?)))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.trap.enter("advance_committed_offset");
        self.inner.advance_committed_offset(watermark).await
    }

    fn usage(&self) -> Usage {
        self.trap.enter("usage");
        self.inner.usage()
    }

    async fn close(&self) -> StoreResult<()> {
        self.trap.enter("close");
        self.inner.close().await
    }
}

impl StoreView for Trapped<dyn StoreView> {
    fn envelope(&self) -> Option<OffsetRange> {
        self.trap.enter("envelope");
        self.inner.envelope()
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        self.trap.enter("readers");
        Ok(self.trap.in_streams("readers, in a stream", self.inner.readers(request)?))
    }
}
