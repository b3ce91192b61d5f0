//! The writer: it takes rows, shows them at once, and commits them.

mod background;
mod metrics;
mod options;
mod pipeline;

use std::sync::Arc;
use std::time::Duration;

use freshlake_core::internal::error::{budget_full, invalid_argument};
use freshlake_core::internal::features;
use freshlake_core::internal::tail::Tail;
use freshlake_core::internal::tail::lease::Lease;
use freshlake_core::internal::tail::plugin::Factory;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::background::{Background, Signals};
pub use self::metrics::WriterMetrics;
pub use self::options::WriterOptions;
use self::pipeline::Pipeline;
use crate::store::MemoryStoreFactory;
use crate::{
    CommitOutcome, EditReport, Expr, Offset, Prepared, ReadView, Result, Table, Version,
    WriteBatch, WriteReceipt,
};

/// How often a waiting write looks again: a spill frees memory without telling anyone.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How often a waiting write of a manual writer looks for its coordinator's commit.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// Takes rows for a table, makes them queryable at once, and commits each exactly once.
///
/// All methods take `&self`, so tasks can share a writer in an `Arc`. One writer owns a shard at a
/// time: if another commits to it, this one is [fenced](crate::Error::Fenced).
///
/// Call [`close`](Self::close). Dropping a writer commits nothing, just as a crash does not.
pub struct Writer {
    table: Table,
    options: WriterOptions,
    pipeline: Arc<Pipeline>,
    signals: Arc<Signals>,
    background: Mutex<Option<Background>>,
    lease: Mutex<Option<Lease>>,
    /// Writes share it, and `close` takes it alone, so no write slips in after the last commit.
    calls: tokio::sync::RwLock<()>,
}

impl Writer {
    pub(crate) async fn open(table: Table, mut options: WriterOptions) -> Result<Self> {
        options.check()?;
        let config = table.config();
        features::check_streamable(&config)?;
        if config.internal.is_keyed() {
            features::check_deletable(&config)?;
        }
        let factory = options.store.take().unwrap_or_else(|| Arc::new(MemoryStoreFactory::new()));
        let factory = Factory::new(factory)?;
        let lease = Lease::take(&factory, &table.lake)?;
        let pipeline = Arc::new(Pipeline::new(
            Tail::open(&table.lake, factory, options.skips_replayed).await?,
        ));
        let signals = Arc::new(Signals::default());
        let background = (!options.is_manual)
            .then(|| Background::start(&pipeline, &signals, &options))
            .transpose()?;
        Ok(Self {
            table,
            options,
            pipeline,
            signals,
            background: Mutex::new(background),
            lease: Mutex::new(lease),
            calls: Default::default(),
        })
    }

    /// The table.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Takes a batch, whole or not at all. When it returns, every later [`view`](Self::view) has
    /// the rows, and a durable store has synced them. It waits while the memory budget is full.
    ///
    /// If a store fails partway, the writer is [stopped](crate::Error::WriterStopped). A write that the
    /// caller stops waiting for may still take effect, whole.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn write(&self, batch: impl Into<WriteBatch>) -> Result<WriteReceipt> {
        let batch = batch.into();
        let (bytes, _call) = (batch.bytes() as u64, self.calls.read().await);
        self.check()?;
        self.wait_for_room(bytes).await?;
        let receipt = self.pipeline.tail.write(batch).await?;
        let (mut metrics, mut waiting) =
            (self.pipeline.metrics.lock(), self.pipeline.waiting.lock());
        metrics.rows_written += receipt.rows;
        metrics.rows_skipped += receipt.skipped;
        *waiting = (
            waiting.0 + receipt.rows,
            waiting.1 + bytes * receipt.rows / (receipt.rows + receipt.skipped).max(1),
        );
        if waiting.0 >= self.options.commit_rows || waiting.1 >= self.options.commit_bytes {
            self.signals.due.notify_one();
        }
        Ok(receipt)
    }

    /// The table with every write acknowledged so far, committed or not.
    ///
    /// It does not ask storage for other processes' commits. Those show after the next commit,
    /// background tick or [`refresh`](Self::refresh).
    pub async fn view(&self) -> Result<ReadView> {
        self.check()?;
        self.pipeline.tail.view().await
    }

    /// Commits every write acknowledged so far. After an error the rows are kept, and it is safe
    /// to call again.
    pub async fn commit(&self) -> Result<CommitOutcome> {
        let outcome = self.pipeline.commit().await;
        // This call has done, or failed at, the same work.
        self.signals.commit_failure.clear();
        outcome
    }

    /// Seals every write acknowledged so far and writes its files, for [`Table::commit`] in any
    /// process. Returns `None` if nothing is new. Writes go on meanwhile. After an error, the next
    /// call covers the same rows.
    ///
    /// It needs [`WriterOptions::manual_commits`]. After a failed [`commit`](Self::commit) it is
    /// refused, until that or [`prepare_again`](Self::prepare_again) succeeds.
    pub async fn prepare(&self) -> Result<Option<Prepared>> {
        self.check_manual()?;
        self.pipeline.prepare().await
    }

    /// Prepares anew every value that is not yet committed, for when one or its files were lost.
    /// Each keeps its number and its rows, so it does not matter which copy is committed.
    pub async fn prepare_again(&self) -> Result<Vec<Prepared>> {
        self.check_manual()?;
        self.pipeline.prepare_again().await
    }

    /// Commits the tail, then deletes the rows for which `filter` is true, as [`Table::delete`] does.
    pub async fn delete(&self, filter: Expr) -> Result<EditReport> {
        self.commit().await?;
        self.table.delete(filter).await
    }

    /// Commits the tail, then updates rows, as [`Table::update`] does.
    pub async fn update(
        &self,
        set: impl IntoIterator<Item = (impl Into<String>, Expr)>,
        filter: Expr,
    ) -> Result<EditReport> {
        self.commit().await?;
        self.table.update(set, filter).await
    }

    /// Takes in the latest version, and frees the rows that a coordinator has committed.
    pub async fn refresh(&self) -> Result<Version> {
        self.pipeline.refresh().await
    }

    /// The offset that the writer would assign next: above every offset in the table and the tail.
    pub fn next_offset(&self) -> Offset {
        self.pipeline.tail.next_offset()
    }

    /// What the writer holds and has done.
    pub fn metrics(&self) -> WriterMetrics {
        // A store that cannot tell its usage fails the next write, which can say why.
        let (tail, mask_bytes) = self.pipeline.tail.usage().unwrap_or_default();
        WriterMetrics {
            tail,
            mask_bytes,
            index_bytes: self.table.lake.index_cache().bytes(),
            ..*self.pipeline.metrics.lock()
        }
    }

    /// Commits what is left, and releases the store. Returns a version that holds every row. If
    /// the commit fails the writer stays open with its rows, and `close` can be called again. Once
    /// closed, it gives [`WriterStopped`](crate::Error::WriterStopped).
    ///
    /// It commits under [`WriterOptions::manual_commits`] too, so a coordinator's worker ends with
    /// [`abandon`](Self::abandon).
    pub async fn close(&self) -> Result<Version> {
        let _call = self.calls.write().await;
        // A compaction that is cut off would leave its files to vacuum.
        let _compacting = self.signals.compacting.lock().await;
        let version = self.commit().await?.version();
        self.release().await.map(|()| version)
    }

    /// Releases the store without committing. A durable store keeps its rows for the next writer,
    /// and values already prepared can still be committed.
    pub async fn abandon(&self) -> Result<()> {
        let _call = self.calls.write().await;
        self.release().await
    }

    async fn release(&self) -> Result<()> {
        drop(self.background.lock().take());
        let closed = self.pipeline.tail.close().await;
        drop(self.lease.lock().take());
        closed
    }

    fn check(&self) -> Result<()> {
        self.pipeline.tail.checked_state()?;
        if let Some(background) = self.background.lock().as_mut().filter(|tasks| tasks.has_ended())
        {
            *background = Background::start(&self.pipeline, &self.signals, &self.options)?;
        }
        self.signals.commit_failure.report()
    }

    fn check_manual(&self) -> Result<()> {
        if self.options.is_manual {
            Ok(())
        } else {
            Err(invalid_argument(
                "this writer commits by itself; open it with `manual_commits` to prepare",
            ))
        }
    }

    /// A batch larger than the budget goes in alone.
    fn has_room(&self, bytes: u64) -> Result<bool> {
        let (usage, mask_bytes) = self.pipeline.tail.usage()?;
        let held = usage.total().memory_bytes.saturating_add(mask_bytes);
        Ok(held == 0 || held.saturating_add(bytes) <= self.options.memory_budget_bytes)
    }

    async fn wait_for_room(&self, bytes: u64) -> Result<()> {
        if self.has_room(bytes)? {
            return Ok(());
        }
        background::require_timers()?;
        self.pipeline.metrics.lock().writes_delayed += 1;
        let (started, mut refreshed) = (Instant::now(), None::<Instant>);
        while !self.has_room(bytes)? {
            self.check()?;
            if started.elapsed() >= self.options.max_wait {
                return Err(budget_full(self.options.memory_budget_bytes));
            }
            // Only sealed rows can be spilled.
            self.pipeline.tail.seal().await?;
            self.signals.due.notify_one();
            if self.options.is_manual && refreshed.is_none_or(|at| at.elapsed() >= REFRESH_INTERVAL)
            {
                refreshed = self.refresh().await.map(|_| Some(Instant::now()))?;
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, self.pipeline.freed.notified()).await;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Writer")
            .field("table", &self.table)
            .field("id", &self.pipeline.tail.writer_id())
            .finish()
    }
}
