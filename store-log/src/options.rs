//! How a log is written and kept.

use std::sync::Arc;
use std::time::Duration;

use crate::disk::{Disk, RealDisk};

/// The settings of a [`LogStoreFactory`](crate::LogStoreFactory). Sizes are for each shard.
#[derive(Clone)]
#[must_use]
pub struct LogOptions {
    pub(crate) fsync: bool,
    pub(crate) segment_bytes: u64,
    pub(crate) retain_bytes: u64,
    pub(crate) retain_for: Duration,
    pub(crate) cache_bytes: u64,
    pub(crate) index_interval_bytes: u64,
    pub(crate) disk: Arc<dyn Disk>,
}

impl LogOptions {
    /// Creates the default options. Each setter states its default.
    pub fn new() -> Self {
        Self {
            fsync: true,
            segment_bytes: 64 << 20,
            retain_bytes: 256 << 20,
            retain_for: Duration::from_secs(3600),
            cache_bytes: 256 << 10,
            index_interval_bytes: 16 << 10,
            disk: Arc::new(RealDisk),
        }
    }

    /// Sets whether a write returns only after fsync, which it does by default.
    ///
    /// Without fsync, rows survive a crash of the process, but not a crash of the machine.
    pub fn fsync(self, enabled: bool) -> Self {
        Self { fsync: enabled, ..self }
    }

    /// Sets the size at which a new segment file starts. The default is 64 MiB.
    ///
    /// A frame is never split, so a file may exceed this size by its last frame.
    pub fn segment_bytes(self, bytes: u64) -> Self {
        Self { segment_bytes: bytes, ..self }
    }

    /// Sets the size above which a commit removes the oldest segments. The default is 256 MiB.
    ///
    /// The newest segment, and any that has uncommitted rows, stays whatever the size.
    pub fn retain_bytes(self, bytes: u64) -> Self {
        Self { retain_bytes: bytes, ..self }
    }

    /// Sets the age at which a commit removes a segment. The default is one hour.
    ///
    /// The age counts from the segment's last write. The newest segment, and any that has
    /// uncommitted rows, stays whatever its age.
    pub fn retain_for(self, age: Duration) -> Self {
        Self { retain_for: age, ..self }
    }

    /// Sets how many bytes of the newest frames are also held in memory. The default is 256 KiB.
    pub fn cache_bytes(self, bytes: u64) -> Self {
        Self { cache_bytes: bytes, ..self }
    }

    /// Sets the least distance between two entries of the index of offsets. The default is 16 KiB.
    ///
    /// The index is held in memory. With a smaller interval it is larger, and a read has fewer
    /// frame headers to step through.
    pub fn index_interval_bytes(self, bytes: u64) -> Self {
        Self { index_interval_bytes: bytes, ..self }
    }

    /// Replaces the file operations, so that a test can make them fail.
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
        f.debug_struct("LogOptions").field("fsync", &self.fsync).finish_non_exhaustive()
    }
}
