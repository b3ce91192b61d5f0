//! A *winner* is a commit made since an operation was planned. This reads what it did to each file.

use std::collections::HashMap;

use freshlake_core::internal::data_file::decode_path;
use freshlake_core::internal::error::conflict;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Add, Remove};
use freshlake_core::internal::log::commit::{Commit, Operation};
use freshlake_core::{Error, Result, Version};

use crate::composition::{self, Composition};

/// What happens when a compaction and a delete or an update touch the same file at the same time.
///
/// A compaction records where it puts each row. Whichever commits second can therefore *remap* the
/// deleted rows from the old file to the new ones, and both succeed. With remapping turned off, the
/// second one fails with [`Error::Conflict`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConflictRules {
    pub(crate) remaps_edits: bool,
    pub(crate) remaps_compactions: bool,
}

impl ConflictRules {
    /// Remaps in both directions.
    pub fn new() -> Self {
        Self { remaps_edits: true, remaps_compactions: true }
    }

    /// Sets whether a delete or an update follows its rows into the files of a compaction that
    /// committed first.
    pub fn remap_edits(self, remaps: bool) -> Self {
        Self { remaps_edits: remaps, ..self }
    }

    /// Sets whether a compaction deletes from its new files the rows that another commit has
    /// deleted or replaced meanwhile.
    pub fn remap_compactions(self, remaps: bool) -> Self {
        Self { remaps_compactions: remaps, ..self }
    }
}

impl Default for ConflictRules {
    fn default() -> Self {
        Self::new()
    }
}

pub struct Winner {
    version: Version,
    /// The commit's actions, by the decoded paths of their files.
    removes: HashMap<String, Remove>,
    adds: HashMap<String, Add>,
    /// It is set only for a compaction of ours that changed no rows.
    composition_path: Option<String>,
}

/// What a winner did to a file.
#[derive(Debug, PartialEq)]
pub enum FileChange<'a> {
    /// The file is in the table, with the deletion vector of this action.
    Kept(&'a Add),
    /// All its rows are deleted, or written again as changed rows.
    Deleted,
    /// Its rows have moved to other files, unchanged.
    Rewritten(&'a Remove),
}

impl Winner {
    pub async fn read(lake: &Lake, version: Version) -> Result<Self> {
        match Commit::read(lake.storage(), version).await? {
            Some(commit) => Ok(Self::new(version, commit.actions)),
            None => Err(conflict(version, "its log entry is cleaned up")),
        }
    }

    pub fn new(version: Version, actions: Actions) -> Self {
        let is_compaction = Operation::of(&actions) == Some(Operation::Compact);
        let changes_rows = actions.adds.iter().any(|add| add.data_change);
        let composition_path = if is_compaction && !changes_rows {
            actions.tag(composition::TAG).map(String::from)
        } else {
            None
        };

        let removes = actions.removes.into_iter().map(|remove| (decode_path(&remove.path), remove));
        let adds = actions.adds.into_iter().map(|add| (decode_path(&add.path), add));
        Self { version, removes: removes.collect(), adds: adds.collect(), composition_path }
    }

    /// Returns `None` if the commit does not name the file.
    pub fn change_to(&self, path: &str) -> Option<FileChange<'_>> {
        // To change a file's deletion vector, a commit both removes and adds it.
        if let Some(add) = self.adds.get(path) {
            return Some(FileChange::Kept(add));
        }
        let remove = self.removes.get(path)?;
        Some(if remove.data_change { FileChange::Deleted } else { FileChange::Rewritten(remove) })
    }

    /// The error for a conflict with this commit.
    pub fn conflict(&self, reason: impl std::fmt::Display) -> Error {
        conflict(self.version, reason)
    }

    /// Reads where the commit put the rows that it moved. It is a conflict unless the commit is a
    /// compaction whose composition accounts for all that it did.
    pub async fn composition(&self, lake: &Lake) -> Result<Composition> {
        let Some(path) = &self.composition_path else {
            return Err(self.conflict("it rewrote a file without saying where its rows went"));
        };

        let bytes = lake.storage().get(path).await;
        let composition = match bytes.and_then(|bytes| Composition::from_bytes(&bytes, path)) {
            Ok(composition) => composition,
            // A failure of storage says nothing about the composition, so it is no conflict.
            Err(error @ Error::ObjectStore(_)) => return Err(error),
            Err(error) => {
                return Err(self.conflict(format!("its composition cannot be read ({error})")));
            }
        };

        let removed: Vec<String> = self.removes.keys().cloned().collect();
        let added: Vec<String> = self.adds.keys().cloned().collect();
        if !composition.explains(&removed, &added) {
            return Err(self.conflict("it did more than its composition explains"));
        }
        Ok(composition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_actions_tell_what_happened_to_each_file() {
        let add = |path: &str| Add { path: path.into(), ..Add::default() };
        let remove = |path: &str, data_change| Remove {
            path: path.into(),
            data_change,
            ..Remove::default()
        };
        let kept = add("kept");
        let encoded = add("a%20b");
        let moved = remove("moved", false);
        let actions = Actions {
            adds: vec![kept.clone(), encoded.clone()],
            removes: vec![remove("kept", true), remove("deleted", true), moved.clone()],
            ..Actions::default()
        };
        let winner = Winner::new(Version::new(1), actions);

        let cases = [
            ("kept", Some(FileChange::Kept(&kept))),
            ("a b", Some(FileChange::Kept(&encoded))),
            ("deleted", Some(FileChange::Deleted)),
            ("moved", Some(FileChange::Rewritten(&moved))),
            ("other", None),
        ];
        for (path, expected) in cases {
            assert_eq!(winner.change_to(path), expected, "{path}");
        }
    }
}
