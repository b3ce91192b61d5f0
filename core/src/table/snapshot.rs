//! What callers see of one version.

use std::fmt;
use std::sync::Arc;

use freshlake_store_api::{Offset, ShardId, TailId};

use super::TableConfig;
use super::state::{Mark, SOURCE_PREFIX, State, WATERMARK_PREFIX, as_offset};
use crate::base::Version;

/// What a table holds at one version. It never changes, and clones are cheap.
///
/// Its methods answer from memory, with no I/O. To read rows, use a [`ReadView`](crate::ReadView).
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
    /// Its path, relative to the table's location unless the log gives an absolute one.
    pub path: String,
    /// Its size in bytes.
    pub bytes: u64,
    /// How many rows it holds, deleted ones included, if the log says.
    pub rows: Option<u64>,
    /// How many of its rows its deletion vector marks as deleted.
    pub deleted_rows: u64,
}

impl Snapshot {
    /// The version of the table that this snapshot shows.
    pub fn version(&self) -> Version {
        self.internal.version()
    }

    /// The schema and settings as of this version.
    pub fn config(&self) -> &Arc<TableConfig> {
        self.internal.config()
    }

    /// One past a shard's last committed offset, or zero if nothing was committed to it.
    pub fn watermark(&self, shard: &ShardId) -> Offset {
        self.internal.watermark(shard)
    }

    /// The [id of the tail](freshlake_store_api::StoreFactory::tail_id) whose rows a shard's last
    /// commit came from, or `None` if it has had none.
    #[doc(hidden)]
    pub fn last_tail(&self, shard: &ShardId) -> Option<TailId> {
        self.internal.last_tail(shard)
    }

    /// The watermark of every shard that has a commit.
    pub fn watermarks(&self) -> impl Iterator<Item = (ShardId, Offset)> {
        let marks = self.internal.marks(WATERMARK_PREFIX);
        marks.filter_map(|(shard, offset)| Some((ShardId::parse(shard)?, as_offset(offset))))
    }

    /// The position to resume a source from: the last one that was given to
    /// [`WriteBatch::source_position`](crate::WriteBatch::source_position) and committed. It is
    /// `None` if none was.
    pub fn source_position(&self, name: &str) -> Option<i64> {
        self.internal.mark(Mark::Source(name))
    }

    /// Whether a writer that opens the durable store with this id will drop its uncommitted rows,
    /// because they came with [checked positions](crate::WriteBatch::move_position).
    #[doc(hidden)]
    pub fn is_replayable(&self, tail: TailId) -> bool {
        self.internal.is_replayable(tail)
    }

    /// The last epoch that an application has committed staged rows under, if it has.
    pub fn epoch(&self, application: &str) -> Option<i64> {
        self.internal.mark(Mark::Epoch(application))
    }

    /// The last committed position of every source, by name.
    pub fn source_positions(&self) -> impl Iterator<Item = (&str, i64)> {
        self.internal.marks(SOURCE_PREFIX)
    }

    /// How many additions to a [`Sum`](crate::Aggregate::Sum) have overflowed in all versions up to
    /// this one. Each left its sum at the bound of the column's type.
    pub fn sum_overflows(&self) -> u64 {
        self.internal.sum_overflows()
    }

    /// The data files that make up this version.
    pub fn files(&self) -> impl Iterator<Item = FileInfo> {
        self.internal.files().map(|file| FileInfo {
            path: file.path.to_string(),
            bytes: file.add.size,
            rows: file.rows(),
            deleted_rows: file.deleted_rows(),
        })
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("version", &self.version())
            .field("files", &self.internal.file_count())
            .finish()
    }
}

#[doc(hidden)]
impl From<Arc<State>> for Snapshot {
    fn from(internal: Arc<State>) -> Self {
        Self { internal }
    }
}
