//! What a feed did, counted.

use serde::Serialize;

/// How the rows that may have changed were found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FeedPath {
    /// From each commit's own actions.
    #[default]
    Footprint,
    /// For at least one commit, by comparing the files of two versions.
    Exact,
}

/// A feed's counters since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedStats {
    /// Commits read for their changes.
    pub log_entries_read: u64,
    /// Actions of those, or on the exact path the files of both versions.
    pub file_entries_compared: u64,
    /// Added or removed rows that were looked at.
    pub candidate_rows_examined: u64,
    /// The most rows that one read asked of the data files.
    pub peak_scan_target_rows: u64,
    /// One for each change delivered.
    pub images_built: u64,
    /// The path taken.
    pub path: FeedPath,
}
