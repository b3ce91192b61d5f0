//! What each commit did, for people to read.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::log::commit::Commit;
use super::log::listing::Listing;
use super::{Lake, TableConfig};
use crate::base::storage::Listed;
use crate::base::{Result, Version, tasks};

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
}

/// The newest `limit` commits that the log still has, newest first.
pub async fn history(lake: &Lake, limit: usize) -> Result<Vec<CommitInfo>> {
    lake.refresh().await?;
    let listing = Listing::read(lake.storage(), None).await?;
    let newest = listing.commits.into_iter().rev().take(limit);

    // An entry that is cleaned up after it was listed is left out.
    let read = |(version, file): (Version, Listed)| async move {
        let commit = Commit::read(lake.storage(), version).await?;
        Ok(commit.map(|commit| summarise(&commit, file.modified_ms)))
    };
    stream::iter(newest)
        .map(read)
        .buffered(tasks::parallelism())
        .try_filter_map(|info| async { Ok(info) })
        .try_collect()
        .await
}

fn summarise(commit: &Commit, modified_ms: i64) -> CommitInfo {
    let actions = &commit.actions;
    let info_text = |key: &str| Some(actions.info.as_ref()?[key].as_str()?.to_owned());

    // A file that gets a new deletion vector is removed and added in the same commit.
    let removed: HashSet<_> = actions.removes.iter().map(|remove| &remove.path).collect();
    let changed = actions.adds.iter().filter(|add| removed.contains(&add.path)).count();

    CommitInfo {
        version: commit.version,
        timestamp_ms: commit.timestamp_ms().unwrap_or(modified_ms),
        operation: info_text("operation"),
        engine: info_text("engineInfo"),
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
