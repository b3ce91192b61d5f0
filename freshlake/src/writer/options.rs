//! How a writer behaves.

use std::sync::Arc;
use std::time::Duration;

use freshlake_core::internal::error::invalid_definition;

use crate::store::StoreFactory;
use crate::{CompactOptions, Result};

/// Where a [`Writer`](crate::Writer) holds its tail, and when it commits.
#[derive(Clone)]
#[must_use]
pub struct WriterOptions {
    pub(super) store: Option<Arc<dyn StoreFactory>>,
    pub(super) commit_rows: u64,
    pub(super) commit_bytes: u64,
    pub(super) commit_interval: Duration,
    pub(super) is_manual: bool,
    pub(super) compaction: Option<CompactOptions>,
    pub(super) memory_budget_bytes: u64,
    pub(super) max_wait: Duration,
    pub(super) skips_replayed: bool,
}

impl WriterOptions {
    /// A tail in memory, committed in the background.
    pub fn new() -> Self {
        Self {
            store: None,
            commit_rows: 1_000_000,
            commit_bytes: 64 << 20,
            commit_interval: Duration::from_secs(5),
            is_manual: false,
            compaction: Some(CompactOptions::incremental()),
            memory_budget_bytes: 256 << 20,
            max_wait: Duration::from_secs(120),
            skips_replayed: false,
        }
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
    pub fn commit_rows(self, rows: u64) -> Self {
        Self { commit_rows: rows, ..self }
    }

    /// Commits once this many bytes are waiting: 64 MiB by default.
    pub fn commit_bytes(self, bytes: u64) -> Self {
        Self { commit_bytes: bytes, ..self }
    }

    /// Commits, and looks for other writers' commits, at least this often: every 5 s by default.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { commit_interval: interval, ..self }
    }

    /// Does nothing in the background. The caller commits, or prepares for a coordinator.
    pub fn manual_commits(self) -> Self {
        Self { is_manual: true, ..self }
    }

    /// How the writer compacts its shards in the background, or `None` for not at all. The default
    /// is [`CompactOptions::incremental`].
    pub fn compaction(self, options: Option<CompactOptions>) -> Self {
        Self { compaction: options, ..self }
    }

    /// Writes wait while the tail holds this much memory: 256 MiB by default.
    pub fn memory_budget_bytes(self, bytes: u64) -> Self {
        Self { memory_budget_bytes: bytes, ..self }
    }

    /// How long a write waits for memory before it fails, having changed nothing: 120 s by default.
    pub fn max_wait(self, wait: Duration) -> Self {
        Self { max_wait: wait, ..self }
    }

    /// Says that offsets identify rows. Every write must then give offsets, and rows whose offset
    /// their shard has passed are dropped and counted, so a source can be replayed.
    pub fn skip_replayed(self) -> Self {
        Self { skips_replayed: true, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let zeros = [
            ("commit_rows", self.commit_rows == 0),
            ("commit_bytes", self.commit_bytes == 0),
            ("commit_interval", self.commit_interval.is_zero()),
            ("memory_budget_bytes", self.memory_budget_bytes == 0),
        ];
        zeros
            .into_iter()
            .find(|(_, is_zero)| *is_zero)
            .map_or(Ok(()), |(name, _)| Err(invalid_definition(name, "it must be more than zero")))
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
            .field("commit_rows", &self.commit_rows)
            .field("commit_bytes", &self.commit_bytes)
            .field("commit_interval", &self.commit_interval)
            .field("manual_commits", &self.is_manual)
            .field("compaction", &self.compaction)
            .field("memory_budget_bytes", &self.memory_budget_bytes)
            .field("max_wait", &self.max_wait)
            .field("skip_replayed", &self.skips_replayed)
            .finish_non_exhaustive()
    }
}
