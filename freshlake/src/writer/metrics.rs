//! What a writer holds and has done.

use std::time::Duration;

use freshlake_committer::internal::{TailUsage, Totals};

use crate::store::Usage;

/// A writer's usage now, and its totals since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriterMetrics {
    /// What the stores hold now.
    pub tail: Usage,
    /// The memory in which a deduplicate table notes the uncommitted rows that later writes have
    /// replaced. It counts against the writer's budget.
    pub mask_bytes: u64,
    /// The memory of the table's key index, which has its own budget.
    pub index_bytes: u64,
    /// Rows that writes have added to the tail.
    pub rows_written: u64,
    /// Rows that were dropped under [`skip_replayed`](crate::WriterOptions::skip_replayed).
    pub rows_skipped: u64,
    /// Writes that had to wait for memory.
    pub writes_delayed: u64,
    /// Versions that this writer committed.
    pub commits: u64,
    /// Commits that failed, whether or not a later one took their rows.
    pub failed_commits: u64,
    /// Files that background compaction has rewritten.
    pub files_compacted: u64,
    /// Background compactions that failed. They fail no write, and are tried again.
    pub failed_compactions: u64,
    /// The time spent preparing and committing.
    pub commit_time: Duration,
    /// The time that the last commit took, including the writing of its files.
    pub last_commit_time: Duration,
}

impl WriterMetrics {
    pub(super) fn new(usage: TailUsage, index_bytes: u64, totals: Totals) -> Self {
        Self {
            tail: usage.stores,
            mask_bytes: usage.mask_bytes,
            index_bytes,
            rows_written: totals.rows_written,
            rows_skipped: totals.rows_skipped,
            writes_delayed: totals.writes_delayed,
            commits: totals.commits,
            failed_commits: totals.failed_commits,
            files_compacted: totals.files_compacted,
            failed_compactions: totals.failed_compactions,
            commit_time: totals.commit_time,
            last_commit_time: totals.last_commit_time,
        }
    }
}
