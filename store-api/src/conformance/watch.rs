//! Noting which calls a store is in, so that a hang or a panic can be blamed on one.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    BatchStream, Offset, OffsetRange, ReadRequest, RealtimeStore, SealedSegment, SegmentId,
    ShardSpec, StoreFactory, StoreResult, StoreView, StoredBatch, StoredShard, TableId, TailId,
    Usage,
};

/// The calls that have begun and not returned. One that panics stays listed.
#[derive(Clone, Default)]
pub struct OpenCalls(Arc<Mutex<Vec<&'static str>>>);

impl OpenCalls {
    /// Such as "in `write`".
    pub fn describe(&self) -> String {
        match &self.0.lock()[..] {
            [] => "outside its calls".into(),
            calls => format!("in `{}`", calls.join("` or `")),
        }
    }

    pub async fn during<T>(&self, name: &'static str, call: impl Future<Output = T>) -> T {
        self.0.lock().push(name);
        let returned = call.await;
        self.end(name);
        returned
    }

    fn during_sync<T>(&self, name: &'static str, call: impl FnOnce() -> T) -> T {
        self.0.lock().push(name);
        let returned = call();
        self.end(name);
        returned
    }

    fn end(&self, name: &'static str) {
        let mut calls = self.0.lock();
        if let Some(position) = calls.iter().position(|call| *call == name) {
            calls.remove(position);
        }
    }

    pub fn watch<T: ?Sized>(&self, inner: Arc<T>) -> Arc<Watched<T>> {
        Arc::new(Watched { inner, calls: self.clone() })
    }

    fn watch_readers(&self, name: &'static str, readers: Vec<BatchStream>) -> Vec<BatchStream> {
        let watch = |reader: BatchStream| {
            let next = move |(calls, mut reader): (Self, BatchStream)| async move {
                let batch = calls.during(name, reader.next()).await?;
                Some((batch, (calls, reader)))
            };
            stream::unfold((self.clone(), reader), next).boxed()
        };
        readers.into_iter().map(watch).collect()
    }
}

/// A factory, a store or a view whose calls are noted.
pub struct Watched<T: ?Sized> {
    inner: Arc<T>,
    calls: OpenCalls,
}

#[async_trait]
impl StoreFactory for Watched<dyn StoreFactory> {
    fn tail_id(&self) -> TailId {
        self.calls.during_sync("tail_id", || self.inner.tail_id())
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
