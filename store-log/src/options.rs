//! How a log is written and kept.

use std::sync::Arc;
use std::time::Duration;

use crate::disk::{Disk, RealDisk};

/// The settings of a [`LogStoreFactory`](crate::LogStoreFactory). Sizes are for each shard.
#[derive(Clone)]
#[must_use]
pub struct LogOptions {
    pub(crate) syncs: bool,
    pub(crate) segment_bytes: u64,
    pub(crate) retain_bytes: u64,
    pub(crate) retain_for: Duration,
    pub(crate) cache_bytes: u64,
    pub(crate) index_interval_bytes: u64,
    pub(crate) disk: Arc<dyn Disk>,
}

impl LogOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            syncs: true,
            segment_bytes: 64 << 20,
            retain_bytes: 256 << 20,
            retain_for: Duration::from_secs(3600),
            cache_bytes: 256 << 10,
            index_interval_bytes: 16 << 10,
            disk: Arc::new(RealDisk),
        }
    }

    /// Whether a write returns only after fsync, as by default. Without it, rows outlive a crash
    /// of the process but not one of the machine.
    pub fn fsync(self, syncs: bool) -> Self {
        Self { syncs, ..self }
    }

    /// A segment file is closed once it has this many bytes: 64 MiB by default.
    pub fn segment_bytes(self, bytes: u64) -> Self {
        Self { segment_bytes: bytes, ..self }
    }

    /// At a commit, committed segments go while the log is larger than this: 256 MiB by default.
    pub fn retain_bytes(self, bytes: u64) -> Self {
        Self { retain_bytes: bytes, ..self }
    }

    /// At a commit, committed segments go if they are older than this: one hour by default.
    pub fn retain_for(self, age: Duration) -> Self {
        Self { retain_for: age, ..self }
    }

    /// How much of the newest frames is also held in memory: 256 KiB by default.
    pub fn cache_bytes(self, bytes: u64) -> Self {
        Self { cache_bytes: bytes, ..self }
    }

    /// The least distance between two frames of the sparse index: 16 KiB by default.
    pub fn index_interval_bytes(self, bytes: u64) -> Self {
        Self { index_interval_bytes: bytes, ..self }
    }

    #[doc(hidden)]
    pub fn with_disk(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk, ..self }
    }
}

impl Default for LogOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for LogOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LogOptions").field("fsync", &self.syncs).finish_non_exhaustive()
    }
}
