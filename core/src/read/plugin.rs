//! The engine's only handles on a store plugin.
//!
//! Every call goes through them, and they turn a panic into [`StoreError::Panicked`]. A plugin can
//! therefore neither end a background task nor unwind into the caller, even when it is dropped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Poll;

use freshlake_store_api::{
    BatchStream, Durability, Offset, OffsetRange, ReadRequest, RealtimeStore, SealedSegment,
    SegmentId, ShardSpec, StoreError, StoreFactory, StoreResult, StoreView, StoredBatch,
    StoredShard, TableId, TailId, Usage,
};
use futures::{FutureExt, StreamExt, stream};

/// Runs a plugin's code. `name` is the method that the error blames if it panics.
fn call<T>(name: &'static str, run: impl FnOnce() -> T) -> StoreResult<T> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|panic| StoreError::panicked(name, &*panic))
}

/// Like [`call`], for an async method. It takes a closure and not a future, because a plugin can
/// also panic while it makes the future.
async fn call_async<T, Call: Future<Output = StoreResult<T>>>(
    name: &'static str,
    start: impl FnOnce() -> Call,
) -> StoreResult<T> {
    let future = call(name, start)?;
    match AssertUnwindSafe(future).catch_unwind().await {
        Ok(result) => result,
        Err(panic) => Err(StoreError::panicked(name, &*panic)),
    }
}

/// Holds a plugin's value, and catches a panic in its destructor.
#[derive(Clone)]
struct Owned<T> {
    /// `None` only while it is being dropped.
    value: Option<T>,
}

impl<T> Owned<T> {
    fn new(value: T) -> Self {
        Self { value: Some(value) }
    }

    fn get(&self) -> &T {
        self.value.as_ref().expect("only `drop` takes the value")
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Err(error) = call("drop", || drop(self.value.take())) {
            tracing::warn!(%error, "a store may not have released what it held");
        }
    }
}

/// A [`StoreFactory`] whose panics are caught.
pub struct Factory {
    plugin: Owned<Arc<dyn StoreFactory>>,
    pub tail_id: TailId,
    pub serves_many_writers: bool,
    pub durability: Durability,
}

impl Factory {
    pub fn new(plugin: Arc<dyn StoreFactory>) -> StoreResult<Self> {
        let plugin = Owned::new(plugin);
        let tail_id = call("tail_id", || plugin.get().tail_id())?;
        let serves_many_writers =
            call("serves_many_writers", || plugin.get().serves_many_writers())?;
        let durability = call("durability", || plugin.get().durability())?;
        Ok(Self { plugin, tail_id, serves_many_writers, durability })
    }

    /// The plugin's address in memory, which tells whether two handles are on the same plugin.
    pub fn address(&self) -> usize {
        Arc::as_ptr(self.plugin.get()).cast::<()>().addr()
    }

    pub async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        call_async("list_shards", || self.plugin.get().list_shards(table)).await
    }

    pub async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Store> {
        let store = call_async("open_shard", || self.plugin.get().open_shard(spec)).await?;
        Ok(Store { plugin: Owned::new(store) })
    }

    pub async fn close(&self) -> StoreResult<()> {
        call_async("close", || self.plugin.get().close()).await
    }
}

/// A [`RealtimeStore`] whose panics are caught.
#[derive(Clone)]
pub struct Store {
    plugin: Owned<Arc<dyn RealtimeStore>>,
}

impl Store {
    pub async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        call_async("write", || self.plugin.get().write(batch)).await
    }

    pub async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        call_async("seal_for_commit", || self.plugin.get().seal_for_commit()).await
    }

    pub async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        const NAME: &str = "create_commit_readers";
        let readers = call_async(NAME, || self.plugin.get().create_commit_readers(segment)).await?;
        Ok(readers.into_iter().map(|reader| guarded(NAME, reader)).collect())
    }

    pub async fn acquire_read_view(&self) -> StoreResult<View> {
        let view =
            call_async("acquire_read_view", || self.plugin.get().acquire_read_view()).await?;
        Ok(View { plugin: Owned::new(view) })
    }

    pub async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        let start = || self.plugin.get().advance_committed_offset(watermark);
        call_async("advance_committed_offset", start).await
    }

    pub fn usage(&self) -> StoreResult<Usage> {
        call("usage", || self.plugin.get().usage())
    }

    pub async fn close(&self) -> StoreResult<()> {
        call_async("close", || self.plugin.get().close()).await
    }
}

/// A [`StoreView`] whose panics are caught.
#[derive(Clone)]
pub struct View {
    plugin: Owned<Arc<dyn StoreView>>,
}

impl View {
    pub fn envelope(&self) -> StoreResult<Option<OffsetRange>> {
        call("envelope", || self.plugin.get().envelope())
    }

    pub fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let readers = call("readers", || self.plugin.get().readers(request))??;
        Ok(readers.into_iter().map(|reader| guarded("readers", reader)).collect())
    }
}

/// Wraps a plugin's stream so that a panic becomes its last item, an error.
fn guarded(name: &'static str, reader: BatchStream) -> BatchStream {
    let mut reader = Owned::new(reader);
    let mut has_panicked = false;
    stream::poll_fn(move |context| {
        let Some(reader) = reader.value.as_mut().filter(|_| !has_panicked) else {
            return Poll::Ready(None);
        };
        call(name, || reader.poll_next_unpin(context)).unwrap_or_else(|error| {
            has_panicked = true;
            Poll::Ready(Some(Err(error)))
        })
    })
    .boxed()
}
