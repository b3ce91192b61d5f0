//! The writer: it takes rows, shows them at once, and commits each exactly once.
//!
//! # The states of a row
//!
//! ```text
//!   write         seal          prepare          commit            reclaim
//! ───────► building ───► sealed ───────► issued ───────► committed ───────► freed
//!          └───────────── the tail ────────────┘
//! ```
//!
//! 1. **Write.** [`check`] validates a batch whole, [`route`] splits it by shard, and the
//!    [`tail`] hands each part to its shard's store. The rows are now *building*, and in views.
//! 2. **Seal.** All stores freeze their building segments between the same two writes.
//! 3. **Prepare.** [`prepare`] turns all sealed rows that are in no epoch yet into data files. On
//!    success they are *issued* as the next *epoch*, numbered from 1, whose rows never change. What
//!    names an epoch's files is its *value*. The table is unchanged so far.
//! 4. **Commit.** One log entry adds the files, moves each shard's watermark, and records the
//!    epoch's number under this writer's id. The [`pipeline`] does it, or a coordinator elsewhere.
//!    A *coordinator* is a process that commits the values of several writers as one version.
//! 5. **Reclaim.** Each call of the writer has the [`ledger`] catch up: it reads that number in the
//!    table, and moves its own watermarks. Only then are the stores told that they may free the rows.
//!
//! The [`background`] tasks run steps 2 to 5 for a writer that is not manual. After a restart,
//! [`recover`] makes the rows that a durable store has kept building again.
//!
//! # The states of a writer
//!
//! It is *open* until it is *fenced*, because another writer has moved one of its watermarks, or
//! *stopped*, because a store failed partway, the table's layout changed, or it was closed. Both are
//! final: every later write, view or commit gives the same error, and only abandoning or dropping it
//! releases its store. A failed prepare or commit is neither. If it ran in the background, the next
//! write or view reports it, once.
//!
//! # Invariants
//!
//! - A view and a seal fall between two writes, so each has all of a write or none of it.
//! - A view shows a shard's tail from the watermark of the view's own snapshot. A row is therefore
//!   in the snapshot or in the tail, never in both or neither.
//! - The log alone says what is committed. The ledger moves no watermark because a call returned
//!   `Ok`, so a lost reply, a cancelled call and a coordinator's commit are all the same case.
//! - A store keeps a sealed segment until it is reclaimed, so any lost value can be prepared again.
//!
//! # Locks
//!
//! They are taken in this order. The first four are async; the others are never held across an
//! `await`.
//!
//! | Lock | Guards | Held by |
//! |---|---|---|
//! | `Writer::calls` | That no write slips in after the last commit | Writes share it; closing takes it alone |
//! | `Pipeline::compacting` | That closing cuts off no compaction | A compaction; `close` |
//! | `Pipeline::values` | The order of epochs | A whole prepare or commit |
//! | `Tail::boundary` | The moment between two writes | A write, a seal, a view; closing shards |
//! | `Writer::held` | The background tasks and the lease | Starting and ending them |
//! | `Tail::ledger` | All bookkeeping of rows | One step of it |
//! | `Progress::state` | Counters, and what is due | One update |

mod background;
mod check;
mod lease;
mod ledger;
mod pipeline;
mod prepare;
mod progress;
mod recover;
mod route;
mod settings;
mod tail;

use std::sync::Arc;
use std::time::Duration;

use freshlake_core::internal::error::{budget_full, invalid_argument};
use freshlake_core::internal::features;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::plugin::Factory;
use freshlake_core::internal::write_batch::BatchParts;
use freshlake_core::{ReadView, Result, Version, WriteBatch, WriteReceipt};
use freshlake_store_api::{Offset, StoreFactory};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::background::Background;
use self::lease::Lease;
use self::pipeline::Pipeline;
pub use self::progress::Totals;
pub use self::settings::Settings;
pub use self::tail::TailUsage;
use crate::{CommitOutcome, Prepared};

/// How often a waiting write looks again: a spill frees memory without telling anyone.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How often a waiting write of a manual writer looks for its coordinator's commit.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// What `freshlake::Writer` wraps. Its docs say what each call promises.
pub struct Writer {
    settings: Settings,
    pipeline: Arc<Pipeline>,
    calls: tokio::sync::RwLock<()>,
    held: Mutex<Held>,
}

/// What a writer gives up when it is closed or dropped. The lease guards its store, not its shards.
struct Held {
    background: Option<Background>,
    lease: Option<Lease>,
}

impl Writer {
    pub async fn open(
        lake: &Lake,
        factory: Arc<dyn StoreFactory>,
        settings: Settings,
    ) -> Result<Self> {
        settings.check()?;
        let config = lake.current().config().clone();
        features::check_streamable(&config)?;
        if config.internal.is_keyed() {
            features::check_deletable(&config)?;
        }

        let factory = Factory::new(factory)?;
        let lease = Lease::take(&factory, lake)?;
        let tail = recover::open(lake, factory, settings.skips_replayed).await?;
        let pipeline = Arc::new(Pipeline::new(tail));
        let background =
            if settings.is_manual { None } else { Some(Background::start(&pipeline, &settings)?) };
        Ok(Self {
            settings,
            pipeline,
            calls: Default::default(),
            held: Mutex::new(Held { background, lease }),
        })
    }

    pub fn id(&self) -> &str {
        self.pipeline.tail.writer_id()
    }

    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn write(&self, batch: WriteBatch) -> Result<WriteReceipt> {
        let batch = BatchParts::of(batch);
        let bytes = batch.bytes() as u64;

        let _call = self.calls.read().await;
        self.check_health()?;
        self.wait_for_room(bytes).await?;
        let receipt = self.pipeline.tail.write(batch).await?;
        self.pipeline.progress.note_write(receipt, bytes, &self.settings);
        Ok(receipt)
    }

    pub async fn view(&self) -> Result<ReadView> {
        self.check_health()?;
        self.pipeline.tail.view().await
    }

    pub async fn commit(&self) -> Result<CommitOutcome> {
        let outcome = self.pipeline.commit().await;
        // This call has done, or failed at, the work that the background task failed at.
        self.pipeline.progress.clear_failure();
        outcome
    }

    pub async fn prepare(&self) -> Result<Option<Prepared>> {
        self.check_manual()?;
        self.pipeline.prepare().await
    }

    pub async fn prepare_again(&self) -> Result<Vec<Prepared>> {
        self.check_manual()?;
        self.pipeline.prepare_again().await
    }

    pub async fn refresh(&self) -> Result<Version> {
        self.pipeline.refresh().await
    }

    pub fn next_offset(&self) -> Offset {
        self.pipeline.tail.next_offset()
    }

    pub fn usage(&self) -> Result<TailUsage> {
        self.pipeline.tail.usage()
    }

    pub fn totals(&self) -> Totals {
        self.pipeline.progress.totals()
    }

    pub async fn close(&self) -> Result<Version> {
        let _call = self.calls.write().await;
        // A compaction that is cut off would leave its files to vacuum.
        let _compacting = self.pipeline.compacting.lock().await;
        let version = self.commit().await?.version();
        self.release().await?;
        Ok(version)
    }

    pub async fn abandon(&self) -> Result<()> {
        let _call = self.calls.write().await;
        self.release().await
    }

    async fn release(&self) -> Result<()> {
        self.held.lock().background = None;
        let closed = self.pipeline.tail.close().await;
        self.held.lock().lease = None;
        closed
    }

    /// Fails if the writer has ended or its last background commit failed. It also restarts the
    /// background tasks if their runtime has ended.
    fn check_health(&self) -> Result<()> {
        self.pipeline.tail.catch_up()?;
        if let Some(background) = &mut self.held.lock().background
            && background.has_ended()
        {
            *background = Background::start(&self.pipeline, &self.settings)?;
        }
        self.pipeline.progress.report_failure()
    }

    fn check_manual(&self) -> Result<()> {
        if self.settings.is_manual {
            return Ok(());
        }
        Err(invalid_argument(
            "this writer commits by itself; open it with `manual_commits` to prepare",
        ))
    }

    /// A batch larger than the budget goes in alone.
    fn has_room(&self, bytes: u64) -> Result<bool> {
        let held = self.usage()?.memory_bytes();
        Ok(held == 0 || held.saturating_add(bytes) <= self.settings.memory_budget_bytes)
    }

    async fn wait_for_room(&self, bytes: u64) -> Result<()> {
        if self.has_room(bytes)? {
            return Ok(());
        }
        background::require_timers()?;
        let progress = &self.pipeline.progress;
        progress.note_delayed_write();

        let started = Instant::now();
        let mut last_refresh: Option<Instant> = None;
        while !self.has_room(bytes)? {
            self.check_health()?;
            if started.elapsed() >= self.settings.max_wait {
                return Err(budget_full(self.settings.memory_budget_bytes));
            }
            // A store can spill only sealed rows.
            self.pipeline.tail.seal().await?;
            progress.commit_due.notify_one();

            let is_refresh_due = last_refresh.is_none_or(|at| at.elapsed() >= REFRESH_INTERVAL);
            if self.settings.is_manual && is_refresh_due {
                self.refresh().await?;
                last_refresh = Some(Instant::now());
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, progress.memory_freed.notified()).await;
        }
        Ok(())
    }
}

/// A view of the latest committed rows, and of the rows in a store that another process is writing.
pub async fn view_with_tail(lake: &Lake, factory: Arc<dyn StoreFactory>) -> Result<ReadView> {
    lake.refresh().await?;
    // The tail's own writer goes on committing. A handle that followed it would fence this tail.
    let tail = recover::open(&lake.detached(), Factory::new(factory)?, false).await?;
    let view = tail.view().await;
    tail.close().await.and(view)
}
