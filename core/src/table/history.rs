//! What each commit did, for people to read.

use futures::{StreamExt, TryStreamExt};

use crate::base::{Result, Version, tasks};
use crate::table::log::commit::Commit;
use crate::table::log::listing::Listing;
use crate::table::{Lake, TableConfig};

/// One commit of a table's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommitInfo {
    /// The version that it made.
    pub version: Version,
    /// When it was made, in milliseconds since 1970.
    pub timestamp_ms: i64,
    /// Delta's name for what it did, such as `STREAMING UPDATE`, if its writer says.
    pub operation: Option<String>,
    /// The program that made it, if it says.
    pub engine: Option<String>,
    /// New data files.
    pub files_added: u64,
    /// Data files that left the table.
    pub files_removed: u64,
    /// Data files that stayed, with a new deletion vector.
    pub files_changed: u64,
}

/// The newest `limit` commits that the log still has, newest first.
pub async fn history(lake: &Lake, limit: usize) -> Result<Vec<CommitInfo>> {
    lake.refresh().await?;
    let listed = Listing::read(lake.storage(), None).await?.commits.into_iter().rev().take(limit);
    let read = |(version, file): (Version, crate::base::storage::Listed)| async move {
        Ok(Commit::read(lake.storage(), version)
            .await?
            .map(|commit| summarise(&commit, file.modified_ms)))
    };
    futures::stream::iter(listed)
        .map(read)
        .buffered(tasks::parallelism())
        .try_filter_map(|info| async { Ok(info) })
        .try_collect()
        .await
}

fn summarise(commit: &Commit, modified_ms: i64) -> CommitInfo {
    let actions = &commit.actions;
    let text = |key: &str| Some(actions.info.as_ref()?[key].as_str()?.to_owned());
    let removed: std::collections::HashSet<_> =
        actions.removes.iter().map(|remove| &remove.path).collect();
    let changed = actions.adds.iter().filter(|add| removed.contains(&add.path)).count();
    CommitInfo {
        version: commit.version,
        timestamp_ms: commit.timestamp_ms().unwrap_or(modified_ms),
        operation: text("operation"),
        engine: text("engineInfo"),
        files_added: (actions.adds.len() - changed) as u64,
        files_removed: removed.len().saturating_sub(changed) as u64,
        files_changed: changed as u64,
    }
}

/// How many columns the table began with, if its first log entry is still there.
pub async fn columns_at_creation(lake: &Lake) -> Option<usize> {
    let first = Commit::read(lake.storage(), Version::new(0)).await.ok()??;
    let config = TableConfig::parse(first.actions.protocol?, first.actions.metadata?).ok()?;
    Some(config.schema().fields().len())
}
