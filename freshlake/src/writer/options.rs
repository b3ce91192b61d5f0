//! How a writer behaves.

use std::sync::Arc;
use std::time::Duration;

use freshlake_committer::internal::Settings;

use crate::CompactOptions;
use crate::store::StoreFactory;

/// Where a [`Writer`](crate::Writer) holds its tail, and when it commits.
#[derive(Clone)]
#[must_use]
pub struct WriterOptions {
    pub(super) store: Option<Arc<dyn StoreFactory>>,
    pub(super) settings: Settings,
}

impl WriterOptions {
    /// A tail in memory, committed in the background.
    pub fn new() -> Self {
        Self { store: None, settings: Settings::default() }
    }

    /// The store for the tail, in place of memory. A factory serves one writer at a time, even if
    /// these options are cloned, unless it [says otherwise](StoreFactory::serves_many_writers).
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

    /// Does nothing in the background. The caller commits, or prepares for a coordinator.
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

    /// Writes wait while the tail holds this much memory: 256 MiB by default.
    pub fn memory_budget_bytes(mut self, bytes: u64) -> Self {
        self.settings.memory_budget_bytes = bytes;
        self
    }

    /// How long a write waits for memory before it fails, having changed nothing: 120 s by default.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.settings.max_wait = wait;
        self
    }

    /// Says that offsets identify rows. Every write must then give offsets, and rows whose offset
    /// their shard has passed are dropped and counted, so a source can be replayed.
    pub fn skip_replayed(mut self) -> Self {
        self.settings.skips_replayed = true;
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
            .finish_non_exhaustive()
    }
}
