//! The files of the log, by name.

use std::collections::BTreeMap;

use futures::TryStreamExt;

use crate::base::storage::{Listed, Storage};
use crate::base::{Result, Version};

pub const LOG_FOLDER: &str = "_delta_log";
pub const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";

fn prefix(version: Version) -> String {
    format!("{LOG_FOLDER}/{:020}", version.get())
}

pub fn commit_path(version: Version) -> String {
    prefix(version) + ".json"
}

pub fn checkpoint_path(version: Version) -> String {
    prefix(version) + ".checkpoint.parquet"
}

/// The version in a log file's name, and the rest of the name.
pub fn split_name(path: &str) -> Option<(Version, &str)> {
    let (digits, rest) = path.strip_prefix(LOG_FOLDER)?.strip_prefix('/')?.split_at_checked(20)?;
    Some((Version::new(digits.parse().ok()?), rest))
}

#[derive(Debug, Default)]
pub struct Listing {
    pub commits: BTreeMap<Version, Listed>,
    /// The parts of each complete checkpoint.
    pub checkpoints: BTreeMap<Version, Vec<String>>,
    pub has_v2_checkpoint: bool,
}

impl Listing {
    /// The log's files from `from` on, or all of them.
    pub async fn read(storage: &Storage, from: Option<Version>) -> Result<Self> {
        let mut files = storage.list(LOG_FOLDER, from.map(prefix).as_deref())?;
        let (mut listing, mut parts) =
            (Self::default(), BTreeMap::<(Version, usize), Vec<String>>::new());
        while let Some(file) = files.try_next().await? {
            let Some((version, rest)) = split_name(&file.path) else { continue };
            match rest.split('.').collect::<Vec<_>>()[..] {
                ["", "json"] => drop(listing.commits.insert(version, file)),
                ["", "checkpoint", "parquet"] => {
                    parts.entry((version, 1)).or_default().push(file.path)
                }
                ["", "checkpoint", _, count, "parquet"] => {
                    parts.entry((version, count.parse().unwrap_or(0))).or_default().push(file.path)
                }
                ["", "checkpoint", _, "json" | "parquet"] => listing.has_v2_checkpoint = true,
                _ => {}
            }
        }
        let complete = parts.into_iter().filter(|((_, count), paths)| paths.len() == *count);
        listing.checkpoints = complete.map(|((version, _), paths)| (version, paths)).collect();
        Ok(listing)
    }

    pub fn latest(&self) -> Option<Version> {
        self.commits.keys().next_back().max(self.checkpoints.keys().next_back()).copied()
    }
}

/// The version that `_last_checkpoint` names. It is only a hint, so a damaged one is none.
pub async fn last_checkpoint(storage: &Storage) -> Result<Option<Version>> {
    let Some((bytes, _)) = storage.try_get(LAST_CHECKPOINT).await? else { return Ok(None) };
    Ok(serde_json::from_slice::<serde_json::Value>(&bytes)
        .ok()
        .and_then(|hint| hint["version"].as_u64())
        .map(Version::new))
}
