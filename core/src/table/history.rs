//! What each commit did, and which version a table had at a time.
//!
//! A commit has two times. One is what its writer says, by its own clock. The other is the one that
//! Delta's readers travel by, which rises with every version: the modification time of its log entry,
//! raised if need be to a millisecond past that of the entry before. In a table with *in-commit
//! timestamps*, a time that the entry holds takes its place, from the version that turned them on.

use std::collections::{BTreeMap, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::temporal_conversions::timestamp_ms_to_datetime;
use futures::{StreamExt, TryStreamExt, stream};

use super::data_file::decode_path;
use super::log::action::{Actions, DvDescriptor};
use super::log::commit::{Commit, Operation};
use super::log::listing::Listing;
use super::{Lake, TableConfig, file_stats};
use crate::base::error::version_unavailable;
use crate::base::{Error, Result, Version, tasks};

const IN_COMMIT_TIMES: &str = "delta.enableInCommitTimestamps";
const IN_COMMIT_TIMES_SINCE: &str = "delta.inCommitTimestampEnablementVersion";

/// One commit of a table's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommitInfo {
    /// The version that it made.
    pub version: Version,
    /// When it was made, in milliseconds since 1970. If its writer does not say, this is when its
    /// log entry was last modified.
    pub timestamp_ms: i64,
    /// Delta's name for what it did, such as `STREAMING UPDATE`, if its writer says.
    pub operation: Option<String>,
    /// The program that made it, if it says.
    pub engine: Option<String>,
    /// How many data files it added.
    pub files_added: u64,
    /// How many data files it took out of the table.
    pub files_removed: u64,
    /// How many data files it kept, with a new deletion vector.
    pub files_changed: u64,
    /// How many rows it added, if the log has the row counts of their files. A row that is replaced
    /// counts as removed and as added. One that is only moved, as by a compaction, does not count.
    pub rows_added: Option<u64>,
    /// How many rows it removed, counted in the same way.
    pub rows_removed: Option<u64>,
    /// The earliest time for which `Table::version_at` gives this version, in milliseconds since
    /// 1970. It is usually a moment after `timestamp_ms`.
    pub as_of_ms: i64,
}

/// A listed entry of the log.
#[derive(Clone, Copy)]
struct Entry {
    version: Version,
    modified_ms: i64,
    /// `modified_ms`, raised to be later than that of the entry before.
    rising_ms: i64,
    has_in_commit_time: bool,
}

impl Entry {
    /// The time that Delta's readers give its commit.
    fn as_of_ms(self, commit: &Commit) -> i64 {
        let info = commit.actions.info.as_ref().filter(|_| self.has_in_commit_time);
        info.and_then(|info| info["inCommitTimestamp"].as_i64()).unwrap_or(self.rising_ms)
    }

    async fn read_as_of_ms(self, lake: &Lake) -> Result<i64> {
        if !self.has_in_commit_time {
            return Ok(self.rising_ms);
        }
        let commit = Commit::read(lake.storage(), self.version).await?;
        Ok(commit.map_or(self.rising_ms, |commit| self.as_of_ms(&commit)))
    }
}

/// The entries that the log still has, oldest first.
async fn list_entries(lake: &Lake) -> Result<Vec<Entry>> {
    let latest = lake.refresh().await?;
    let in_commit_since = first_in_commit_time(latest.config().properties());
    let listing = Listing::read(lake.storage(), None).await?;

    let mut entries = Vec::with_capacity(listing.commits.len());
    let mut rising_ms = i64::MIN;
    for (version, file) in listing.commits {
        rising_ms = file.modified_ms.max(rising_ms.saturating_add(1));
        entries.push(Entry {
            version,
            modified_ms: file.modified_ms,
            rising_ms,
            has_in_commit_time: in_commit_since.is_some_and(|first| version >= first),
        });
    }
    Ok(entries)
}

/// The first version whose in-commit timestamp counts, if the table has them turned on.
fn first_in_commit_time(properties: &BTreeMap<String, String>) -> Option<Version> {
    if !properties.get(IN_COMMIT_TIMES)?.eq_ignore_ascii_case("true") {
        return None;
    }
    // A table that has had them from its start names no version.
    let since = properties.get(IN_COMMIT_TIMES_SINCE).and_then(|text| text.parse().ok());
    Some(Version::new(since.unwrap_or(0)))
}

/// The latest version that was committed at or before `time`.
pub async fn version_at(lake: &Lake, time: SystemTime) -> Result<Version> {
    let time_ms = milliseconds(time);
    let entries = list_entries(lake).await?;

    // The two kinds of times are searched apart. In a table that has been copied, the modification
    // times of old entries are later than the in-commit times of new ones.
    let boundary = entries.partition_point(|entry| !entry.has_in_commit_time);
    let (older, newer) = entries.split_at(boundary);
    for stretch in [newer, older] {
        if let Some(version) = latest_by(lake, stretch, time_ms).await? {
            return Ok(version);
        }
    }

    let Some(first) = entries.first() else {
        let reason = "the log has no entry that says when it was committed";
        return Err(version_unavailable(lake.current().version(), reason));
    };
    let reason = format!(
        "it is the first that the log has, and was committed at {}, which is after {}",
        time_text(first.read_as_of_ms(lake).await?),
        time_text(time_ms)
    );
    Err(version_unavailable(first.version, reason))
}

/// A binary search of entries whose times rise, for the last that is not after `time_ms`.
async fn latest_by(lake: &Lake, mut entries: &[Entry], time_ms: i64) -> Result<Option<Version>> {
    let mut found = None;
    while !entries.is_empty() {
        let middle = entries.len() / 2;
        if entries[middle].read_as_of_ms(lake).await? <= time_ms {
            found = Some(entries[middle].version);
            entries = &entries[middle + 1..];
        } else {
            entries = &entries[..middle];
        }
    }
    Ok(found)
}

/// Milliseconds since 1970, rounded down.
fn milliseconds(time: SystemTime) -> i64 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => i64::try_from(after.as_millis()).unwrap_or(i64::MAX),
        Err(before) => {
            let distance = before.duration().as_nanos().div_ceil(1_000_000);
            -i64::try_from(distance).unwrap_or(i64::MAX)
        }
    }
}

fn time_text(time_ms: i64) -> String {
    match timestamp_ms_to_datetime(time_ms) {
        Some(time) => format!("{}T{}Z", time.date(), time.time()),
        None => format!("{time_ms} ms from 1970"),
    }
}

/// The newest `limit` commits that the log still has, newest first.
pub async fn history(lake: &Lake, limit: usize) -> Result<Vec<CommitInfo>> {
    let newest = list_entries(lake).await?.into_iter().rev().take(limit);

    // An entry that is cleaned up after it was listed is left out.
    let read = |entry: Entry| async move {
        let commit = Commit::read(lake.storage(), entry.version).await?;
        Ok::<_, Error>(commit.map(|commit| Summary::of(&commit, entry)))
    };
    let mut summaries: Vec<Summary> = stream::iter(newest)
        .map(read)
        .buffered(tasks::parallelism())
        .try_filter_map(|summary| async { Ok(summary) })
        .try_collect()
        .await?;

    let file_rows = gather_file_rows(lake, &mut summaries).await?;
    Ok(summaries.into_iter().map(|summary| summary.finish(&file_rows)).collect())
}

/// Whether a commit after `version`, up to the current one, is a restore or is cleaned up. It reads those
/// entries by name, since a listing takes as long as the whole log is.
pub async fn may_be_restored_since(lake: &Lake, version: Version) -> Result<bool> {
    let later = version.next().get()..=lake.current().version().get();
    let read = |number| Commit::read(lake.storage(), Version::new(number));
    let mut commits = stream::iter(later).map(read).buffered(tasks::parallelism());
    while let Some(commit) = commits.try_next().await? {
        let Some(commit) = commit else { return Ok(true) };
        // Other engines name their restores alike, and have none of our tags.
        if commit.actions.info.is_some_and(|info| info["operation"] == Operation::Restore.name()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// How many rows each file holds, deleted ones included, by its decoded path.
type FileRows = HashMap<String, Option<u64>>;

/// Finds the row counts of the files that the commits removed. A `remove` need not have one, so
/// they come from the commits that added the files, or else from the table as it was before.
async fn gather_file_rows(lake: &Lake, summaries: &mut [Summary]) -> Result<FileRows> {
    let mut file_rows = FileRows::new();
    for summary in summaries.iter_mut() {
        file_rows.extend(std::mem::take(&mut summary.changes.added_files));
    }
    let Some(oldest) = summaries.last().map(|summary| summary.info.version) else {
        return Ok(file_rows);
    };
    if summaries.iter().all(|summary| summary.changes.knows_removed_files(&file_rows)) {
        return Ok(file_rows);
    }

    // A log that has been cleaned up cannot give the version before its oldest entry.
    for version in [oldest.previous(), Some(oldest)].into_iter().flatten() {
        match lake.state_at(version).await {
            Ok(state) => {
                file_rows.extend(state.files().map(|file| (file.path.to_string(), file.rows())));
                break;
            }
            Err(error @ Error::ObjectStore(_)) => return Err(error),
            // A version that cannot be read only leaves some counts unknown.
            Err(_) => {}
        }
    }
    Ok(file_rows)
}

/// A commit whose removed rows are still to be counted.
struct Summary {
    info: CommitInfo,
    changes: Changes,
}

impl Summary {
    fn of(commit: &Commit, entry: Entry) -> Self {
        let actions = &commit.actions;
        let info_text = |key: &str| Some(actions.info.as_ref()?[key].as_str()?.to_owned());
        let changes = Changes::of(actions);
        let info = CommitInfo {
            version: commit.version,
            timestamp_ms: commit.timestamp_ms().unwrap_or(entry.modified_ms),
            operation: info_text("operation"),
            engine: info_text("engineInfo"),
            files_added: actions.adds.len() as u64 - changes.files_changed,
            files_removed: changes.files_removed,
            files_changed: changes.files_changed,
            rows_added: changes.rows_added,
            rows_removed: None,
            as_of_ms: entry.as_of_ms(commit),
        };
        Self { info, changes }
    }

    fn finish(self, file_rows: &FileRows) -> CommitInfo {
        CommitInfo { rows_removed: self.changes.rows_removed(file_rows), ..self.info }
    }
}

/// What the `add` and `remove` actions of one commit amount to.
#[derive(Default)]
struct Changes {
    files_changed: u64,
    files_removed: u64,
    rows_added: Option<u64>,
    /// The rows that the deletion vectors of the files that it kept have gained.
    rows_marked: u64,
    added_files: FileRows,
    /// The files whose rows left the table with them, by their decoded paths, each with the number
    /// of rows that were deleted already.
    removed_files: HashMap<String, u64>,
}

impl Changes {
    fn of(actions: &Actions) -> Self {
        let mut removes: HashMap<_, _> =
            actions.removes.iter().map(|remove| (&remove.path, remove)).collect();
        let mut changes = Self { rows_added: Some(0), ..Self::default() };
        for add in &actions.adds {
            let rows = add.stats.as_deref().and_then(file_stats::rows);
            changes.added_files.insert(decode_path(&add.path), rows);

            // A file that gets a new deletion vector is removed and added in the same commit.
            let earlier = removes.remove(&add.path);
            changes.files_changed += u64::from(earlier.is_some());
            if add.data_change {
                // A new file is counted as if all of its rows had been deleted until now.
                let deleted_before = match earlier {
                    Some(remove) => Some(deleted_rows(remove.deletion_vector.as_ref())),
                    None => rows,
                };
                changes.count(deleted_before, deleted_rows(add.deletion_vector.as_ref()));
            }
        }

        changes.files_removed = removes.len() as u64;
        for remove in removes.into_values().filter(|remove| remove.data_change) {
            let deleted = deleted_rows(remove.deletion_vector.as_ref());
            changes.removed_files.insert(decode_path(&remove.path), deleted);
        }
        changes
    }

    /// Counts a file whose number of deleted rows goes from `before` to `after`.
    fn count(&mut self, before: Option<u64>, after: u64) {
        let Some(before) = before else {
            self.rows_added = None;
            return;
        };
        let added = before.saturating_sub(after);
        self.rows_added = self.rows_added.map(|rows| rows.saturating_add(added));
        self.rows_marked = self.rows_marked.saturating_add(after.saturating_sub(before));
    }

    fn knows_removed_files(&self, file_rows: &FileRows) -> bool {
        self.removed_files.keys().all(|path| file_rows.contains_key(path))
    }

    fn rows_removed(&self, file_rows: &FileRows) -> Option<u64> {
        let mut removed = self.rows_marked;
        for (path, &deleted) in &self.removed_files {
            let rows = file_rows.get(path).copied().flatten()?;
            removed = removed.saturating_add(rows.saturating_sub(deleted));
        }
        Some(removed)
    }
}

fn deleted_rows(vector: Option<&DvDescriptor>) -> u64 {
    vector.map_or(0, |vector| vector.cardinality)
}

/// How many columns the table began with, if its first log entry is still there.
pub async fn columns_at_creation(lake: &Lake) -> Option<usize> {
    let first = Commit::read(lake.storage(), Version::new(0)).await.ok()??;
    let config = TableConfig::parse(first.actions.protocol?, first.actions.metadata?).ok()?;
    Some(config.schema().fields().len())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    /// An `add` or a `remove` of a file of ten rows, of which some are deleted.
    fn action(kind: &str, path: &str, deleted: u64) -> String {
        let vector = json!({
            "storageType": "i", "pathOrInlineDv": "", "sizeInBytes": 0, "cardinality": deleted,
        });
        let body = json!({
            "path": path, "size": 1, "dataChange": true,
            "stats": "{\"numRecords\":10}", "deletionVector": vector,
        });
        json!({ kind: body }).to_string()
    }

    #[test]
    fn rows_are_counted_where_the_log_has_their_number() {
        let add = |path: &str, deleted| action("add", path, deleted);
        let remove = |path: &str, deleted| action("remove", path, deleted);
        let compaction = [remove("old", 0), add("new", 0)].concat().replace("true", "false");
        // The actions, and the rows that they add and remove.
        let cases = [
            (add("new", 2), Some(8), Some(0)),
            (remove("old", 3), Some(0), Some(7)),
            ([remove("old", 1), add("old", 4), add("new", 0)].concat(), Some(10), Some(3)),
            ([remove("old", 4), add("old", 1)].concat(), Some(3), Some(0)),
            (compaction, Some(0), Some(0)),
            (add("new", 0).replace("numRecords", "other"), None, Some(0)),
            (remove("unknown", 0), Some(0), None),
        ];

        let file_rows = FileRows::from([("old".to_owned(), Some(10))]);
        for (lines, added, removed) in cases {
            let mut actions = Actions::default();
            actions.read_json(lines.as_bytes()).unwrap();
            let changes = Changes::of(&actions);
            assert_eq!(changes.rows_added, added, "{lines}");
            assert_eq!(changes.rows_removed(&file_rows), removed, "{lines}");
        }
    }

    #[test]
    fn a_time_is_rounded_down_on_either_side_of_1970() {
        let distance = Duration::from_micros(1500);
        assert_eq!(milliseconds(UNIX_EPOCH + distance), 1);
        assert_eq!(milliseconds(UNIX_EPOCH - distance), -2);
    }
}
