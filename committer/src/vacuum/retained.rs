//! Reading from the log what a vacuum must keep.
//!
//! A version is *retained* if it was the latest at any time after the cutoff. The files of those
//! versions are the ones in the table now, and the ones that were removed after the cutoff.

use std::collections::HashSet;
use std::sync::Arc;

use freshlake_core::internal::data_file::decode_path;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::checkpoint;
use freshlake_core::internal::log::listing::Listing;
use freshlake_core::internal::log::removed::{FullState, files_of};
use freshlake_core::internal::log::replay::{read_commits, replay};
use freshlake_core::internal::state::{Mark, State};
use freshlake_core::internal::storage::Storage;
use freshlake_core::internal::tombstones::{self, Manifest};
use freshlake_core::internal::{generation, index};
use freshlake_core::{Result, TableConfig, Version};
use futures::TryStreamExt;

/// The data files, deletion vectors, tombstones and key sidecars of the retained versions.
pub struct RetainedFiles {
    names: HashSet<String>,
    /// The log does not tell which files of tombstones are needed.
    keeps_all_tombstones: bool,
    /// The chain of ended generations cannot be read to its end.
    keeps_all_generations: bool,
}

impl RetainedFiles {
    /// A checkpoint records removed files only for the table's own retention.
    /// `outlasts_checkpoints` says that this vacuum retains more, so the commits are read as well.
    pub async fn read(
        lake: &Lake,
        listing: &Listing,
        cutoff_ms: i64,
        outlasts_checkpoints: bool,
    ) -> Result<Self> {
        let storage = lake.storage();
        let full: FullState = replay(storage, None).await?;
        if full.state.config().id() != lake.current().config().id() {
            return Err(lake.replaced());
        }

        let mut paths: HashSet<String> = HashSet::new();
        for file in full.state.files() {
            // The action is made only to learn the paths of the file and its deletion vector.
            paths.extend(files_of(&file.to_remove(0, false))?);
            paths.insert(file.index_name.to_string());
        }
        for remove in full.removes_since(cutoff_ms.saturating_add(1)) {
            paths.extend(files_of(remove)?);
        }
        if outlasts_checkpoints && let Some(first) = first_commit_after(listing, cutoff_ms) {
            let mut commits = read_commits(storage, first, full.state.version());
            while let Some(commit) = commits.try_next().await? {
                for remove in &commit.actions.removes {
                    paths.extend(files_of(remove)?);
                }
            }
        }

        let tombstone_files = tombstone_files(lake, listing, cutoff_ms, &full.state).await;
        let keeps_all_tombstones = tombstone_files.is_none();
        paths.extend(tombstone_files.into_iter().flatten());

        let generation_files = generation_files(lake, full.state.config()).await;
        let keeps_all_generations = generation_files.is_err();
        paths.extend(generation_files.into_iter().flatten());

        let mut names = HashSet::new();
        for path in &paths {
            names.insert(name_of(path));
            names.insert(name_of(&index::sidecar_path(path)));
        }
        Ok(Self { names, keeps_all_tombstones, keeps_all_generations })
    }

    pub fn contains(&self, path: &str) -> bool {
        self.names.contains(&name_of(path))
            || (self.keeps_all_tombstones && path.starts_with(tombstones::FOLDER))
            || (self.keeps_all_generations && path.starts_with(generation::FOLDER))
    }
}

/// A store may bring back rows of any ended generation, however long ago it was last opened.
async fn generation_files(lake: &Lake, latest: &Arc<TableConfig>) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    let mut next = Some(latest.clone());
    while let Some(config) = next {
        paths.extend(config.internal.generation.previous_path());
        next = generation::previous(lake, &config).await?;
    }
    Ok(paths)
}

/// The old files of tombstones that retained versions have. `None` if that cannot be found out.
///
/// A file leaves the manifest for good, and is written just before the commit that adds it. So one
/// that is older than the cutoff is in the oldest retained version, or in the one after it. The latest
/// is read too, in case its commit took long.
async fn tombstone_files(
    lake: &Lake,
    listing: &Listing,
    cutoff_ms: i64,
    latest: &State,
) -> Option<Vec<String>> {
    let mut paths = Vec::new();
    if latest.mark(Mark::Tombstones).is_none() {
        return Some(paths);
    }

    let oldest = oldest_retained_version(listing, cutoff_ms)?;
    let mut states = vec![Arc::new(latest.clone())];
    for version in [oldest, oldest.next()] {
        if version < latest.version() {
            states.push(lake.state_at(version).await.ok()?);
        }
    }
    for state in states {
        let manifest = Manifest::load(lake, &state).await.ok()?;
        paths.extend(tombstones::manifest_path(&state));
        paths.extend(manifest.runs().flat_map(|run| &run.files).map(|add| decode_path(&add.path)));
    }
    Some(paths)
}

/// Files are matched by name alone. The log may write a folder differently from the listing,
/// through a link or in another case, and keeping too much is the safe mistake.
fn name_of(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.to_lowercase()
}

fn first_commit_after(listing: &Listing, cutoff_ms: i64) -> Option<Version> {
    let (version, _) = listing.commits.iter().find(|(_, file)| file.modified_ms > cutoff_ms)?;
    Some(*version)
}

/// The version that was the latest at the cutoff.
fn oldest_retained_version(listing: &Listing, cutoff_ms: i64) -> Option<Version> {
    let old_commits = listing.commits.iter().take_while(|(_, file)| file.modified_ms <= cutoff_ms);
    let (version, _) = old_commits.last()?;
    Some(*version)
}

/// The newest checkpoint at or before the oldest retained version. The log before it can go.
///
/// Returns `None` if there is none, or if it cannot be read, since the earlier log is then the only
/// way to the table's state.
pub async fn first_kept_checkpoint(
    storage: &Storage,
    listing: &Listing,
    cutoff_ms: i64,
) -> Option<Version> {
    let oldest_retained = oldest_retained_version(listing, cutoff_ms)?;
    let (version, parts) = listing.checkpoints.range(..=oldest_retained).next_back()?;
    let is_readable = checkpoint::read(storage, parts, false).await.is_ok();
    is_readable.then_some(*version)
}
