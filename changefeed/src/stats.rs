//! Counts of the work that a feed has done.

use serde::Serialize;

/// How a feed found the files that its commits touched. The changes are the same either way, but
/// the cost is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FeedPath {
    /// Each commit's own log entry was enough, whatever the size of the table. This is the path for
    /// the commits that Freshlake makes.
    #[default]
    Footprint,
    /// At least once, the file lists of two versions were compared. Other engines' commits need
    /// this, and so does a net difference over several versions.
    Exact,
}

/// Counts of the work that a feed has done since it was opened, from
/// [`ChangeFeed::stats`](crate::ChangeFeed::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedStats {
    /// How many log entries were read for their own changes. Entries that were replayed only to
    /// list a version's files are not counted.
    pub log_entries_read: u64,
    /// The `add` and `remove` actions of those entries, plus the files of both versions wherever
    /// the exact path was taken.
    pub file_entries_compared: u64,
    /// How many added or removed rows were looked at, including those that proved unchanged.
    pub candidate_rows_examined: u64,
    /// The most rows that one read asked of the data files.
    pub peak_scan_target_rows: u64,
    /// How many changes were built into pages. An update counts once, although it has two images.
    pub images_built: u64,
    /// The costlier of the paths that the feed has taken.
    pub path: FeedPath,
}
