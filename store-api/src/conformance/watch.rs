//! Noting which calls a store is in, so that a hang or a panic can be blamed on one.
//!
//! [`Watched`] wraps a factory, and in turn every store, view and stream that comes from it. Each
//! call puts its name on a shared list, and takes it off when it returns. A call that hangs or
//! panics never returns, so afterwards the list names it. That is why the name is not removed by
//! a drop guard, which would also run while a panic unwinds.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    BatchStream, Durability, Offset, OffsetRange, ReadRequest, RealtimeStore, SealedSegment,
    SegmentId, ShardSpec, StoreFactory, StoreResult, StoreView, StoredBatch, StoredShard, TableId,
    TailId, Usage,
};

/// The calls that have begun and not returned. Clones share one list.
#[derive(Clone, Default)]
pub struct ActiveCalls {
    names: Arc<Mutex<Vec<&'static str>>>,
}

impl ActiveCalls {
    /// Where the store is, as the end of a sentence, such as "in `write`".
    pub fn describe(&self) -> String {
        let names = self.names.lock();
        if names.is_empty() {
            return "outside its calls".into();
        }
        format!("in `{}`", names.join("` or `"))
    }

    /// Lists `name` until the future has finished.
    pub async fn during<T>(&self, name: &'static str, call: impl Future<Output = T>) -> T {
        self.begin(name);
        let returned = call.await;
        self.end(name);
        returned
    }

    /// Lists `name` until the function has returned.
    fn during_sync<T>(&self, name: &'static str, call: impl FnOnce() -> T) -> T {
        self.begin(name);
        let returned = call();
        self.end(name);
        returned
    }

    fn begin(&self, name: &'static str) {
        self.names.lock().push(name);
    }

    /// Removes only one entry, since another task may be in a call of the same name.
    fn end(&self, name: &'static str) {
        let mut names = self.names.lock();
        if let Some(position) = names.iter().position(|listed| *listed == name) {
            names.remove(position);
        }
    }

    /// Wraps a factory, a store or a view, so that its calls are listed here.
    pub fn watch<T: ?Sized>(&self, inner: Arc<T>) -> Arc<Watched<T>> {
        Arc::new(Watched { inner, calls: self.clone() })
    }

    /// Wraps streams, so that waiting for a batch is listed as the call that made them.
    fn watch_readers(&self, name: &'static str, readers: Vec<BatchStream>) -> Vec<BatchStream> {
        readers.into_iter().map(|reader| self.watch_reader(name, reader)).collect()
    }

    fn watch_reader(&self, name: &'static str, reader: BatchStream) -> BatchStream {
        let next = move |(calls, mut reader): (Self, BatchStream)| async move {
            let batch = calls.during(name, reader.next()).await?;
            Some((batch, (calls, reader)))
        };
        stream::unfold((self.clone(), reader), next).boxed()
    }
}

/// A factory, a store or a view whose calls are noted.
pub struct Watched<T: ?Sized> {
    inner: Arc<T>,
    calls: ActiveCalls,
}

#[async_trait]
impl StoreFactory for Watched<dyn StoreFactory> {
    fn tail_id(&self) -> TailId {
        self.calls.during_sync("tail_id", || self.inner.tail_id())
    }

    fn serves_many_writers(&self) -> bool {
        self.calls.during_sync("serves_many_writers", || self.inner.serves_many_writers())
    }

    fn durability(&self) -> Durability {
        self.calls.during_sync("durability", || self.inner.durability())
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        self.calls.during("list_shards", self.inner.list_shards(table)).await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let store = self.calls.during("open_shard", self.inner.open_shard(spec)).await?;
        Ok(self.calls.watch(store))
    }

    async fn close(&self) -> StoreResult<()> {
        self.calls.during("close", self.inner.close()).await
    }
}

#[async_trait]
impl RealtimeStore for Watched<dyn RealtimeStore> {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.calls.during("write", self.inner.write(batch)).await
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        self.calls.during("seal_for_commit", self.inner.seal_for_commit()).await
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        const NAME: &str = "create_commit_readers";
        let readers = self.calls.during(NAME, self.inner.create_commit_readers(segment)).await?;
        Ok(self.calls.watch_readers(NAME, readers))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let view = self.calls.during("acquire_read_view", self.inner.acquire_read_view()).await?;
        Ok(self.calls.watch(view))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        let call = self.inner.advance_committed_offset(watermark);
        self.calls.during("advance_committed_offset", call).await
    }

    fn usage(&self) -> Usage {
        self.calls.during_sync("usage", || self.inner.usage())
    }

    async fn close(&self) -> StoreResult<()> {
        self.calls.during("close", self.inner.close()).await
    }
}

impl StoreView for Watched<dyn StoreView> {
    fn envelope(&self) -> Option<OffsetRange> {
        self.calls.during_sync("envelope", || self.inner.envelope())
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let readers = self.calls.during_sync("readers", || self.inner.readers(request))?;
        Ok(self.calls.watch_readers("readers", readers))
    }
}
