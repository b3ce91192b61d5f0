//! How a writer behaves.

use std::sync::Arc;
use std::time::Duration;

use freshlake_committer::internal::{Role, Settings};

use crate::CompactOptions;
use crate::store::StoreFactory;

/// Where a [`Writer`](crate::Writer) holds its tail, and when it commits.
///
/// The *tail* is the rows that are written but not committed. A background commit starts as soon as
/// any of its three limits is reached: [rows](Self::commit_rows), [bytes](Self::commit_bytes) or
/// [time](Self::commit_interval). Those and the [memory budget](Self::memory_budget_bytes) must be
/// more than zero, which [`Table::writer`](crate::Table::writer) checks.
///
/// ```
/// use std::time::Duration;
///
/// use freshlake::WriterOptions;
///
/// let options = WriterOptions::new().commit_rows(100_000).commit_interval(Duration::from_secs(1));
/// ```
#[derive(Clone)]
#[must_use]
pub struct WriterOptions {
    pub(super) store: Option<Arc<dyn StoreFactory>>,
    pub(super) settings: Settings,
}

impl WriterOptions {
    /// Holds the tail in memory, where a crash loses it, and commits and compacts in the
    /// background.
    pub fn new() -> Self {
        Self { store: None, settings: Settings::default() }
    }

    /// Holds the tail in this store, in place of memory.
    ///
    /// A factory serves one writer at a time, even if these options are cloned, unless it
    /// [says otherwise](StoreFactory::serves_many_writers).
    pub fn store(self, factory: impl StoreFactory) -> Self {
        self.shared_store(Arc::new(factory))
    }

    /// Like [`store`](Self::store), for a factory that is chosen at run time.
    pub fn shared_store(self, factory: Arc<dyn StoreFactory>) -> Self {
        Self { store: Some(factory), ..self }
    }

    /// Commits once this many rows are waiting: 1,000,000 by default.
    pub fn commit_rows(mut self, rows: u64) -> Self {
        self.settings.commit_rows = rows;
        self
    }

    /// Commits once this many bytes are waiting: 64 MiB by default.
    pub fn commit_bytes(mut self, bytes: u64) -> Self {
        self.settings.commit_bytes = bytes;
        self
    }

    /// Commits, and looks for other writers' commits, at least this often: every 5 s by default.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.settings.commit_interval = interval;
        self
    }

    /// Turns off all background work, compaction included. The caller must
    /// [commit](crate::Writer::commit), or [prepare](crate::Writer::prepare) for a coordinator,
    /// before the memory budget is full.
    pub fn manual_commits(mut self) -> Self {
        self.settings.is_manual = true;
        self
    }

    /// How the writer compacts its shards in the background, or `None` for not at all. The default
    /// is [`CompactOptions::incremental`].
    pub fn compaction(mut self, options: Option<CompactOptions>) -> Self {
        self.settings.compaction = options;
        self
    }

    /// Makes a write wait if the tail would then hold more memory than this: 256 MiB by default. A
    /// batch that is larger than the whole budget is taken once the tail holds no memory.
    pub fn memory_budget_bytes(mut self, bytes: u64) -> Self {
        self.settings.memory_budget_bytes = bytes;
        self
    }

    /// Sets how long a write waits for memory: 120 s by default. It then fails with
    /// [`BudgetFull`](crate::Error::BudgetFull), having changed nothing.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.settings.max_wait = wait;
        self
    }

    /// Declares that offsets identify rows, so that a source can be replayed safely.
    ///
    /// Every write must then give offsets. A row whose offset is below its shard's next one is
    /// dropped and [counted](crate::WriterMetrics::rows_skipped), where it would otherwise fail the
    /// write.
    pub fn skip_replayed(mut self) -> Self {
        self.settings.skips_replayed = true;
        self
    }

    /// Makes a writer that owns no shard. Any number of them, and one owner, can write the same
    /// shards at once, and none fences another. For a key, the later commit wins.
    ///
    /// It assigns its own offsets, and needs a store that is not durable. To resume a source exactly
    /// once, give its writes [checked positions](crate::WriteBatch::move_position). It is also
    /// [`anonymous`](Self::anonymous).
    pub fn shared(mut self) -> Self {
        self.settings.role = Role::Shared;
        self
    }

    /// Leaves no record of the writer in the table. By default each one leaves a small one for good,
    /// which adds up where writers are many and short-lived.
    ///
    /// Such a writer cannot [prepare](crate::Writer::prepare). If the reply to a commit is lost, it
    /// reads the log entry to learn the outcome, and its views stay below that version until it has.
    /// If the log is cleaned up before that, it stops with
    /// [`CommitUnknown`](crate::Error::CommitUnknown).
    pub fn anonymous(mut self) -> Self {
        if self.settings.role == Role::Owner {
            self.settings.role = Role::AnonymousOwner;
        }
        self
    }
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for WriterOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WriterOptions")
            .field("commit_rows", &self.settings.commit_rows)
            .field("commit_bytes", &self.settings.commit_bytes)
            .field("commit_interval", &self.settings.commit_interval)
            .field("manual_commits", &self.settings.is_manual)
            .field("compaction", &self.settings.compaction)
            .field("memory_budget_bytes", &self.settings.memory_budget_bytes)
            .field("max_wait", &self.settings.max_wait)
            .field("skip_replayed", &self.settings.skips_replayed)
            .field("role", &self.settings.role)
            .finish_non_exhaustive()
    }
}
