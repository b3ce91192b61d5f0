//! The engine's only handles on a store plugin.
//!
//! Every call goes through them, and they turn a panic into [`StoreError::Panicked`]. A plugin can
//! therefore neither end a background task nor unwind into the caller, even when it is dropped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Poll;

use freshlake_store_api::{
    BatchStream, Offset, OffsetRange, ReadRequest, RealtimeStore, SealedSegment, SegmentId,
    ShardSpec, StoreError, StoreFactory, StoreResult, StoreView, StoredBatch, StoredShard, TableId,
    TailId, Usage,
};
use futures::{FutureExt, StreamExt, stream};

fn call<T>(name: &'static str, call: impl FnOnce() -> T) -> StoreResult<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| StoreError::panicked(name, &*panic))
}

/// The closure covers a plugin that panics before it has made its future.
async fn call_async<T, Call: Future<Output = StoreResult<T>>>(
    name: &'static str,
    start: impl FnOnce() -> Call,
) -> StoreResult<T> {
    let ended = AssertUnwindSafe(call(name, start)?).catch_unwind().await;
    ended.map_err(|panic| StoreError::panicked(name, &*panic))?
}

/// A plugin's value, whose destructor may panic too.
#[derive(Clone)]
struct Owned<T>(Option<T>);

impl<T> Owned<T> {
    fn new(value: T) -> Self {
        Self(Some(value))
    }

    fn get(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the value")
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Err(error) = call("drop", || drop(self.0.take())) {
            tracing::warn!(%error, "a store may not have released what it held");
        }
    }
}

/// A [`StoreFactory`].
pub struct Factory {
    plugin: Owned<Arc<dyn StoreFactory>>,
    pub tail_id: TailId,
    pub serves_many_writers: bool,
}

impl Factory {
    pub fn new(plugin: Arc<dyn StoreFactory>) -> StoreResult<Self> {
        let plugin = Owned::new(plugin);
        Ok(Self {
            tail_id: call("tail_id", || plugin.get().tail_id())?,
            serves_many_writers: call("serves_many_writers", || {
                plugin.get().serves_many_writers()
            })?,
            plugin,
        })
    }

    /// The same for two handles on one plugin.
    pub fn address(&self) -> usize {
        Arc::as_ptr(self.plugin.get()).cast::<()>().addr()
    }

    pub async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        call_async("list_shards", || self.plugin.get().list_shards(table)).await
    }

    pub async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Store> {
        let store = call_async("open_shard", || self.plugin.get().open_shard(spec)).await?;
        Ok(Store(Owned::new(store)))
    }

    pub async fn close(&self) -> StoreResult<()> {
        call_async("close", || self.plugin.get().close()).await
    }
}

/// A [`RealtimeStore`].
#[derive(Clone)]
pub struct Store(Owned<Arc<dyn RealtimeStore>>);

impl Store {
    pub async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        call_async("write", || self.0.get().write(batch)).await
    }

    pub async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        call_async("seal_for_commit", || self.0.get().seal_for_commit()).await
    }

    pub async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        const NAME: &str = "create_commit_readers";
        let readers = call_async(NAME, || self.0.get().create_commit_readers(segment)).await?;
        Ok(readers.into_iter().map(|reader| guarded(NAME, reader)).collect())
    }

    pub async fn acquire_read_view(&self) -> StoreResult<View> {
        let view = call_async("acquire_read_view", || self.0.get().acquire_read_view()).await?;
        Ok(View(Owned::new(view)))
    }

    pub async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        let start = || self.0.get().advance_committed_offset(watermark);
        call_async("advance_committed_offset", start).await
    }

    pub fn usage(&self) -> StoreResult<Usage> {
        call("usage", || self.0.get().usage())
    }

    pub async fn close(&self) -> StoreResult<()> {
        call_async("close", || self.0.get().close()).await
    }
}

/// A [`StoreView`].
#[derive(Clone)]
pub struct View(Owned<Arc<dyn StoreView>>);

impl View {
    pub fn envelope(&self) -> StoreResult<Option<OffsetRange>> {
        call("envelope", || self.0.get().envelope())
    }

    pub fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let readers = call("readers", || self.0.get().readers(request))??;
        Ok(readers.into_iter().map(|reader| guarded("readers", reader)).collect())
    }
}

/// The stream, which gives an error and ends if it panics.
fn guarded(name: &'static str, reader: BatchStream) -> BatchStream {
    let mut reader = Owned::new(reader);
    let mut has_panicked = false;
    stream::poll_fn(move |context| {
        let Some(reader) = reader.0.as_mut().filter(|_| !has_panicked) else {
            return Poll::Ready(None);
        };
        call(name, || reader.poll_next_unpin(context)).unwrap_or_else(|error| {
            has_panicked = true;
            Poll::Ready(Some(Err(error)))
        })
    })
    .boxed()
}
