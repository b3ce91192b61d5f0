//! The removed files that checkpoints and vacuum must still know of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::action::{Actions, Add, DomainMetadata, Remove};
use super::commit::Commit;
use super::dv_path;
use super::replay::Replay;
use crate::base::{Result, Version};
use crate::table::data_file::decode_path;
use crate::table::state::{Anchor, State};

/// A table's state, with the removed files that vacuum must still know of. Snapshots leave those
/// out, since a stream makes far more of them than there are live files.
pub struct FullState {
    pub state: State,
    domains: BTreeMap<String, DomainMetadata>,
    /// The last remove that names each data file or deletion vector file. An earlier one tells
    /// vacuum nothing more, and keeping them all would add every touched file of every commit.
    pub(super) tombstones: BTreeMap<String, Arc<Remove>>,
}

impl FullState {
    fn note(&mut self, actions: &Actions) -> Result<()> {
        self.domains
            .extend(actions.domains.iter().map(|domain| (domain.domain.clone(), domain.clone())));
        for remove in &actions.removes {
            let remove =
                Arc::new(Remove { data_change: false, tags: BTreeMap::new(), ..remove.clone() });
            for file in files_of(&remove)? {
                let last = self.tombstones.entry(file).or_insert_with(|| remove.clone());
                if last.deletion_timestamp <= remove.deletion_timestamp {
                    *last = remove.clone();
                }
            }
        }
        Ok(())
    }

    /// Removes made at or after `cutoff_ms`, each once.
    pub fn tombstones_since(&self, cutoff_ms: i64) -> impl Iterator<Item = &Remove> {
        let mut seen = BTreeSet::new();
        self.tombstones.values().map(Arc::as_ref).filter(move |remove| {
            let is_live_again = self
                .state
                .file(&decode_path(&remove.path))
                .is_some_and(|file| file.add.deletion_vector == remove.deletion_vector);
            let identity = (
                &remove.path,
                remove.deletion_vector.as_ref().map(|dv| (&dv.path_or_inline_dv, dv.offset)),
            );
            remove.deletion_timestamp.is_some_and(|at| at >= cutoff_ms)
                && !is_live_again
                && seen.insert(identity)
        })
    }

    pub(super) fn into_actions(self, now_ms: i64) -> Actions {
        let layout = &self.state.config().internal;
        Actions {
            info: None,
            protocol: Some(layout.protocol.clone()),
            metadata: Some(layout.metadata.clone()),
            txns: self.state.txns().cloned().collect(),
            domains: self.domains.values().filter(|domain| !domain.removed).cloned().collect(),
            removes: self
                .tombstones_since(
                    now_ms.saturating_sub_unsigned(layout.file_retention.as_millis() as u64),
                )
                .cloned()
                .collect(),
            adds: self
                .state
                .files()
                .map(|file| Add { data_change: false, ..file.add.clone() })
                .collect(),
        }
    }
}

/// The data file and the deletion vector file that a remove names.
pub fn files_of(remove: &Remove) -> Result<impl Iterator<Item = String> + use<>> {
    let dv = remove.deletion_vector.as_ref().map(dv_path::file_of).transpose()?.flatten();
    Ok([decode_path(&remove.path)].into_iter().chain(dv))
}

impl Replay for FullState {
    const TOMBSTONES: bool = true;

    fn start(version: Version, mut actions: Actions, anchor: Anchor) -> Result<Self> {
        let noted = Actions {
            removes: std::mem::take(&mut actions.removes),
            domains: std::mem::take(&mut actions.domains),
            ..Actions::default()
        };
        let mut full = Self {
            state: State::new(version, actions, anchor)?,
            domains: BTreeMap::new(),
            tombstones: BTreeMap::new(),
        };
        full.note(&noted).map(|()| full)
    }

    fn apply(&mut self, mut commit: Commit) -> Result<()> {
        // A remove need not say when it was made, and must not pass for an old one.
        let made_ms = commit.timestamp_ms().or(commit.stamp.modified_ms);
        for remove in &mut commit.actions.removes {
            remove.deletion_timestamp = remove.deletion_timestamp.or(made_ms);
        }
        self.note(&commit.actions)?;
        self.state.advance(commit)
    }

    fn file_count(&self) -> usize {
        self.state.file_count()
    }
}
