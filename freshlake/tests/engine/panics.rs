//! A plugin that panics or blocks in one call, for each call that it has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use freshlake::futures::StreamExt;
use freshlake::store::MemoryStoreFactory;
use freshlake::store::api::conformance::{Rule, Subject};
use freshlake::store::api::*;
use freshlake::{Error, ErrorKind, Mode, Table, WriterOptions};

use crate::assert_error;
use crate::support::fixture::*;

const CALLS: [&str; 15] = [
    "tail_id",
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

/// Springs once, in one call.
#[derive(Clone)]
struct Trap {
    call: &'static str,
    is_set: Arc<AtomicBool>,
    spring: fn(),
}

impl Trap {
    fn panicking(call: &'static str) -> Self {
        Self { call, is_set: Arc::new(true.into()), spring: || panic!("a bug") }
    }

    fn pass(&self, call: &str) {
        if call == self.call && self.is_set.swap(false, Ordering::Relaxed) {
            (self.spring)();
        }
    }

    fn around<T: ?Sized>(&self, inner: Arc<T>) -> Trapped<T> {
        Trapped { inner, trap: self.clone() }
    }

    fn factory(&self) -> Trapped<dyn StoreFactory> {
        self.around(Arc::new(MemoryStoreFactory::new()))
    }

    fn in_streams(&self, call: &'static str, readers: Vec<BatchStream>) -> Vec<BatchStream> {
        let trapped = |reader: BatchStream| {
            let trap = self.clone();
            reader.inspect(move |_| trap.pass(call)).boxed()
        };
        readers.into_iter().map(trapped).collect()
    }
}

struct Trapped<T: ?Sized> {
    inner: Arc<T>,
    trap: Trap,
}

impl<T: ?Sized> Drop for Trapped<T> {
    fn drop(&mut self) {
        self.trap.pass("drop");
    }
}

#[async_trait]
impl StoreFactory for Trapped<dyn StoreFactory> {
    fn tail_id(&self) -> TailId {
        self.trap.pass("tail_id");
        self.inner.tail_id()
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        self.trap.pass("list_shards");
        self.inner.list_shards(table).await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        self.trap.pass("open_shard");
        Ok(Arc::new(self.trap.around(self.inner.open_shard(spec).await?)))
    }

    async fn close(&self) -> StoreResult<()> {
        self.trap.pass("close of the factory");
        Ok(())
    }
}

#[async_trait]
impl RealtimeStore for Trapped<dyn RealtimeStore> {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.trap.pass("write");
        self.inner.write(batch).await
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        self.trap.pass("seal_for_commit");
        self.inner.seal_for_commit().await
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        self.trap.pass("create_commit_readers");
        let readers = self.inner.create_commit_readers(segment).await?;
        Ok(self.trap.in_streams("create_commit_readers, in a stream", readers))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        self.trap.pass("acquire_read_view");
        Ok(Arc::new(self.trap.around(self.inner.acquire_read_view().await?)))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.trap.pass("advance_committed_offset");
        self.inner.advance_committed_offset(watermark).await
    }

    fn usage(&self) -> Usage {
        self.trap.pass("usage");
        self.inner.usage()
    }

    async fn close(&self) -> StoreResult<()> {
        self.trap.pass("close");
        self.inner.close().await
    }
}

impl StoreView for Trapped<dyn StoreView> {
    fn envelope(&self) -> Option<OffsetRange> {
        self.trap.pass("envelope");
        self.inner.envelope()
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        self.trap.pass("readers");
        Ok(self.trap.in_streams("readers, in a stream", self.inner.readers(request)?))
    }
}

/// Makes every call of a plugin, and stops at the first error.
async fn use_once(table: &Table, options: WriterOptions) -> freshlake::Result<()> {
    let writer = table.writer(options).await?;
    for id in 0..2 {
        writer.write(rows([(id, 0)])).await?;
        writer.view().await?.scan().collect().await?;
    }
    writer.close().await.map(drop)
}

#[tokio::test]
async fn a_panic_in_any_call_is_an_error_that_names_the_call() {
    for mode in MODES {
        for call in CALLS {
            let options = manual().store(Trap::panicking(call).factory());
            let error = use_once(&table(mode).await, options).await.expect_err(call);
            assert_ne!(error.kind(), ErrorKind::Retry);
            assert_error!(
                Err::<(), _>(error),
                Error::Store(StoreError::Panicked { call: named, message, .. })
                    if call.starts_with(named) && message == "a bug"
            );
        }
        let trap = Trap::panicking("drop");
        use_once(&table(mode).await, manual().store(trap.factory())).await.unwrap();
        assert!(!trap.is_set.load(Ordering::Relaxed));
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_panic_in_the_background_commits_go_on_or_the_next_call_says_why() {
    let calls = [
        "seal_for_commit",
        "create_commit_readers",
        "create_commit_readers, in a stream",
        "advance_committed_offset",
        "usage",
    ];
    for call in calls {
        let table = table(Mode::PrimaryKey).await;
        let trap = Trap::panicking(call);
        trap.is_set.store(false, Ordering::Relaxed);
        let writer = table.writer(WriterOptions::new().store(trap.factory())).await.unwrap();
        writer.write(rows([(1, 1)])).await.unwrap();
        trap.is_set.store(true, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert!(!trap.is_set.load(Ordering::Relaxed), "{call}");

        let written = writer.write(rows([(2, 2)])).await;
        if call == "seal_for_commit" {
            assert_error!(written, Error::WriterStopped { cause, .. } if cause.contains(call));
        } else {
            written.unwrap();
            tokio::time::sleep(Duration::from_secs(20)).await;
            assert_eq!(committed(&table).await, [(1, 1), (2, 2)], "{call}");
        }
    }
}

#[tokio::test]
async fn one_factory_serves_one_writer_at_a_time() {
    let table = table(Mode::Append).await;
    let factory = Trap::panicking("no call").factory();
    let twin = factory.trap.around(factory.inner.clone());
    let options = manual().store(factory);
    let first = table.writer(options.clone()).await.unwrap();
    first.write(rows([(1, 1)])).await.unwrap();

    let other_table = crate::support::fixture::table(Mode::Append).await;
    let seconds = [
        table.writer(options.clone()).await,
        table.writer(manual().store(twin)).await,
        other_table.writer(options.clone()).await,
    ];
    for second in seconds {
        assert_error!(second, Error::Store(StoreError::InUse { .. }));
    }
    first.close().await.unwrap();
    drop(table.writer(options.clone()).await.unwrap());
    table.writer(options).await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1)]);
}

#[test]
fn the_kit_names_the_call_that_panics_or_blocks_its_thread() {
    let rule = Rule::all().iter().find(|rule| rule.name() == "views_are_stable").unwrap();
    let springs: [(&str, fn()); 2] =
        [("panicked", || panic!("a bug")), ("hangs", || std::thread::sleep(Duration::MAX))];
    for (outcome, spring) in springs {
        for call in ["write", "readers"] {
            let trap = Trap { spring, ..Trap::panicking(call) };
            let subject = Subject::new(move |_| std::future::ready(Ok(trap.factory())));
            let violation = rule.check(&subject.patience(Duration::from_secs(3))).unwrap_err();
            assert!(violation.evidence.contains(&format!("{outcome} in `{call}`")), "{violation}");
        }
    }
}
