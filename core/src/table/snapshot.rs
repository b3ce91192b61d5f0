//! What callers see of one version.

use std::sync::Arc;

use freshlake_store_api::{Offset, ShardId, TailId};

use crate::base::Version;
use crate::table::TableConfig;
use crate::table::state::{Mark, SOURCE_PREFIX, State, WATERMARK_PREFIX, as_offset};

/// What a table holds at one version. It never changes, and clones are cheap.
#[derive(Clone)]
#[non_exhaustive]
pub struct Snapshot {
    #[doc(hidden)]
    pub internal: Arc<State>,
}

/// A data file of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its path under the table.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// Its rows, deleted ones included, if the log says.
    pub rows: Option<u64>,
    /// The rows that its deletion vector marks.
    pub deleted_rows: u64,
}

impl Snapshot {
    /// The version.
    pub fn version(&self) -> Version {
        self.internal.version()
    }

    /// The schema and settings.
    pub fn config(&self) -> &Arc<TableConfig> {
        self.internal.config()
    }

    /// One past a shard's last committed offset; zero if it has none.
    pub fn watermark(&self, shard: &ShardId) -> Offset {
        self.internal.watermark(shard)
    }

    /// The [id of the tail](freshlake_store_api::StoreFactory::tail_id) whose rows a shard's last
    /// commit came from, or `None` if it has had none.
    pub fn last_tail(&self, shard: &ShardId) -> Option<TailId> {
        self.internal.last_tail(shard)
    }

    /// The watermark of every shard that has a commit.
    pub fn watermarks(&self) -> impl Iterator<Item = (ShardId, Offset)> {
        self.internal
            .marks(WATERMARK_PREFIX)
            .filter_map(|(shard, offset)| Some((ShardId::parse(shard)?, as_offset(offset))))
    }

    /// The last committed position of a source: the place to resume from.
    pub fn source_position(&self, name: &str) -> Option<i64> {
        self.internal.mark(Mark::Source(name))
    }

    /// The last committed position of every source, by name.
    pub fn source_positions(&self) -> impl Iterator<Item = (&str, i64)> {
        self.internal.marks(SOURCE_PREFIX)
    }

    /// The data files.
    pub fn files(&self) -> impl Iterator<Item = FileInfo> {
        self.internal.files().map(|file| FileInfo {
            path: file.path.to_string(),
            bytes: file.add.size,
            rows: file.rows(),
            deleted_rows: file.deleted_rows(),
        })
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (version, files) = (self.version(), self.internal.file_count());
        f.debug_struct("Snapshot").field("version", &version).field("files", &files).finish()
    }
}

#[doc(hidden)]
impl From<Arc<State>> for Snapshot {
    fn from(internal: Arc<State>) -> Self {
        Self { internal }
    }
}
