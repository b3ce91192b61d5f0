//! The files of the log, by name.

use std::collections::BTreeMap;

use futures::TryStreamExt;

use crate::base::storage::{Listed, Storage};
use crate::base::{Result, Version};
use crate::table::data_file::decode_path;

pub const LOG_FOLDER: &str = "_delta_log";
pub const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";

/// Versions are padded with zeros to this length, so that names sort as versions do.
const VERSION_DIGITS: usize = 20;

/// What the paths of all of a version's log files begin with.
fn prefix(version: Version) -> String {
    format!("{LOG_FOLDER}/{:0width$}", version.get(), width = VERSION_DIGITS)
}

pub fn commit_path(version: Version) -> String {
    prefix(version) + ".json"
}

/// The path of a checkpoint in one part, which is the only kind that we write.
pub fn checkpoint_path(version: Version) -> String {
    prefix(version) + ".checkpoint.parquet"
}

/// The path of a checkpoint's sidecar, which the checkpoint gives as a name or as a whole URI.
///
/// Sidecars are always in one folder of the table's own log, so only the name counts. That also
/// holds once the table has been moved.
pub fn sidecar_path(uri: &str) -> String {
    let path = decode_path(uri);
    let name = path.rsplit('/').next().unwrap_or_default();
    format!("{LOG_FOLDER}/_sidecars/{name}")
}

/// The version in a log file's name, and the rest of the name.
pub fn split_name(path: &str) -> Option<(Version, &str)> {
    let name = path.strip_prefix(LOG_FOLDER)?.strip_prefix('/')?;
    let (digits, suffix) = name.split_at_checked(VERSION_DIGITS)?;
    let version = Version::new(digits.parse().ok()?);
    Some((version, suffix))
}

/// What a file of the log holds.
#[derive(Debug, PartialEq)]
enum FileKind {
    Commit,
    /// One file of a checkpoint that has `part_count` of them.
    CheckpointPart {
        part_count: usize,
    },
    /// A whole checkpoint, of which a version may have several.
    UuidCheckpoint,
    Other,
}

impl FileKind {
    /// `suffix` is what follows the version in the file's name.
    fn of(suffix: &str) -> Self {
        let words: Vec<&str> = suffix.split('.').collect();
        match words[..] {
            ["", "json"] => Self::Commit,
            ["", "checkpoint", "parquet"] => Self::CheckpointPart { part_count: 1 },
            // A count that does not parse becomes 0, so that its checkpoint is never complete.
            ["", "checkpoint", _, count, "parquet"] => {
                Self::CheckpointPart { part_count: count.parse().unwrap_or(0) }
            }
            // A V2 checkpoint may have a UUID in its name. It is never in several parts.
            ["", "checkpoint", _, "json" | "parquet"] => Self::UuidCheckpoint,
            _ => Self::Other,
        }
    }
}

/// The commits and checkpoints that one listing of the log's folder found.
#[derive(Debug, Default)]
pub struct Listing {
    pub commits: BTreeMap<Version, Listed>,
    /// The parts of each complete checkpoint.
    pub checkpoints: BTreeMap<Version, Vec<String>>,
}

impl Listing {
    /// Lists the log's files from version `from` on, or all of them.
    pub async fn read(storage: &Storage, from: Option<Version>) -> Result<Self> {
        let mut files = storage.list(LOG_FOLDER, from.map(prefix).as_deref())?;
        let mut listing = Self::default();
        // Writers may have checkpointed one version in different numbers of parts.
        let mut parts = BTreeMap::<(Version, usize), Vec<String>>::new();
        while let Some(file) = files.try_next().await? {
            let Some((version, suffix)) = split_name(&file.path) else { continue };
            match FileKind::of(suffix) {
                FileKind::Commit => {
                    listing.commits.insert(version, file);
                }
                FileKind::CheckpointPart { part_count } => {
                    parts.entry((version, part_count)).or_default().push(file.path);
                }
                FileKind::UuidCheckpoint => {
                    listing.checkpoints.insert(version, vec![file.path]);
                }
                FileKind::Other => {}
            }
        }

        for ((version, part_count), paths) in parts {
            if paths.len() == part_count {
                listing.checkpoints.insert(version, paths);
            }
        }
        Ok(listing)
    }

    /// The greatest version that has a commit or a complete checkpoint.
    pub fn latest(&self) -> Option<Version> {
        let last_commit = self.commits.keys().next_back();
        let last_checkpoint = self.checkpoints.keys().next_back();
        last_commit.max(last_checkpoint).copied()
    }
}

/// The version that `_last_checkpoint` names. The file is only a hint, so a damaged one is treated
/// as missing.
pub async fn last_checkpoint(storage: &Storage) -> Result<Option<Version>> {
    let Some((bytes, _)) = storage.try_get(LAST_CHECKPOINT).await? else { return Ok(None) };
    let Ok(hint) = serde_json::from_slice::<serde_json::Value>(&bytes) else { return Ok(None) };
    Ok(hint["version"].as_u64().map(Version::new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_holds_its_version_in_twenty_digits() {
        let version = Version::new(12);
        assert_eq!(commit_path(version), "_delta_log/00000000000000000012.json");

        let cases = [
            ("_delta_log/00000000000000000012.json", Some((version, ".json"))),
            ("_delta_log/12.json", None),
            ("_delta_log/_last_checkpoint", None),
            ("elsewhere/00000000000000000012.json", None),
        ];
        for (path, parts) in cases {
            assert_eq!(split_name(path), parts, "{path}");
        }
    }

    #[test]
    fn a_sidecar_is_in_the_tables_own_log() {
        for uri in ["a%20b.parquet", "s3://old/t/_delta_log/_sidecars/a%20b.parquet"] {
            assert_eq!(sidecar_path(uri), "_delta_log/_sidecars/a b.parquet");
        }
    }

    #[test]
    fn the_suffix_gives_the_kind_of_file() {
        let part_of = |part_count| FileKind::CheckpointPart { part_count };
        let cases = [
            (".json", FileKind::Commit),
            (".checkpoint.parquet", part_of(1)),
            (".checkpoint.0000000001.0000000003.parquet", part_of(3)),
            (".checkpoint.1.many.parquet", part_of(0)),
            (".checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json", FileKind::UuidCheckpoint),
            (".00000000000000000014.compacted.json", FileKind::Other),
            (".crc", FileKind::Other),
        ];
        for (suffix, kind) in cases {
            assert_eq!(FileKind::of(suffix), kind, "{suffix}");
        }
    }
}
