//! The commits that an operation has lost to, and what each did to a file.

use std::collections::HashMap;

use freshlake_core::internal::data_file::decode_path;
use freshlake_core::internal::error::conflict;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Add, Remove};
use freshlake_core::internal::log::commit::{Commit, Operation};
use freshlake_core::{Error, Result, Version};

use crate::composition::{self, Composition};

/// What a row edit or a compaction does when it meets the other in a file.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConflictRules {
    pub(crate) remaps_edits: bool,
    pub(crate) remaps_compactions: bool,
}

impl ConflictRules {
    /// Both directions are remapped.
    pub fn new() -> Self {
        Self { remaps_edits: true, remaps_compactions: true }
    }

    /// Whether a delete or update follows its rows into the output of a compaction that won.
    pub fn remap_edits(self, remaps: bool) -> Self {
        Self { remaps_edits: remaps, ..self }
    }

    /// Whether a compaction carries into its output the deletions of a commit that won.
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
    pub version: Version,
    removes: HashMap<String, Remove>,
    adds: HashMap<String, Add>,
    composition: Option<String>,
}

pub enum Touch<'a> {
    /// The file stays, with this deletion vector.
    Kept(&'a Add),
    /// All its rows are deleted, or written anew as changed rows.
    Deleted,
    /// Its rows have moved to other files, unchanged.
    Rewritten(&'a Remove),
}

impl Winner {
    pub async fn read(lake: &Lake, version: Version) -> Result<Self> {
        let commit = Commit::read(lake.storage(), version).await?;
        let actions =
            commit.ok_or_else(|| conflict(version, "its log entry is cleaned up"))?.actions;
        let is_pure = Operation::of(&actions) == Some(Operation::Compact)
            && !actions.adds.iter().any(|add| add.data_change);
        Ok(Self {
            version,
            composition: actions.tag(composition::TAG).filter(|_| is_pure).map(Into::into),
            removes: actions
                .removes
                .into_iter()
                .map(|remove| (decode_path(&remove.path), remove))
                .collect(),
            adds: actions.adds.into_iter().map(|add| (decode_path(&add.path), add)).collect(),
        })
    }

    pub fn touch(&self, path: &str) -> Option<Touch<'_>> {
        let removed = || {
            self.removes.get(path).map(|remove| {
                if remove.data_change { Touch::Deleted } else { Touch::Rewritten(remove) }
            })
        };
        self.adds.get(path).map(Touch::Kept).or_else(removed)
    }

    pub fn conflict(&self, reason: impl std::fmt::Display) -> Error {
        conflict(self.version, reason)
    }

    /// A conflict unless the commit is a pure compaction that says where every row went.
    pub async fn composition(&self, lake: &Lake) -> Result<Composition> {
        let path = self
            .composition
            .as_ref()
            .ok_or_else(|| self.conflict("it rewrote a file without saying where its rows went"))?;
        let composition = match lake
            .storage()
            .get(path)
            .await
            .and_then(|bytes| Composition::from_bytes(&bytes, path))
        {
            Err(error @ Error::ObjectStore(_)) => return Err(error),
            read => read.map_err(|error| {
                self.conflict(format!("its composition cannot be read ({error})"))
            })?,
        };
        let (removed, added): (Vec<_>, Vec<_>) =
            (self.removes.keys().cloned().collect(), self.adds.keys().cloned().collect());
        if composition.explains(&removed, &added) {
            Ok(composition)
        } else {
            Err(self.conflict("it did more than its composition explains"))
        }
    }
}

/// The versions after `read`, up to and including `latest`.
pub fn versions_between(read: Version, latest: Version) -> impl Iterator<Item = Version> {
    (read.get() + 1..=latest.get()).map(Version::new)
}
