//! The removed files that checkpoints and vacuum must still know of.
//!
//! A `remove` action is kept after its commit. Older versions still read the files that it names,
//! so vacuum spares them until the action is older than the retention.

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
    /// The last `domainMetadata` action of each domain.
    domains: BTreeMap<String, DomainMetadata>,
    /// The last remove that names each data file or deletion vector file. An earlier one tells
    /// vacuum nothing more, and keeping them all would add every touched file of every commit.
    pub(super) removes: BTreeMap<String, Arc<Remove>>,
}

impl FullState {
    /// Records the actions that a `State` drops.
    fn record(&mut self, domains: &[DomainMetadata], removes: &[Remove]) -> Result<()> {
        for domain in domains {
            self.domains.insert(domain.domain.clone(), domain.clone());
        }

        for remove in removes {
            let kept = Remove { data_change: false, tags: BTreeMap::new(), ..remove.clone() };
            let kept = Arc::new(kept);
            for file in files_of(&kept)? {
                let last = self.removes.entry(file).or_insert_with(|| kept.clone());
                if last.deletion_timestamp <= kept.deletion_timestamp {
                    *last = kept.clone();
                }
            }
        }
        Ok(())
    }

    /// The removes made at or after `cutoff_ms` that no later `add` has undone, each once.
    pub fn removes_since(&self, cutoff_ms: i64) -> impl Iterator<Item = &Remove> {
        // A remove is in the map twice if it names a data file and a deletion vector file.
        let mut seen = BTreeSet::new();
        self.removes.values().map(Arc::as_ref).filter(move |remove| {
            let is_recent = remove.deletion_timestamp.is_some_and(|made_ms| made_ms >= cutoff_ms);
            let dv = remove.deletion_vector.as_ref().map(|dv| (&dv.path_or_inline_dv, dv.offset));
            is_recent && !self.is_added_again(remove) && seen.insert((&remove.path, dv))
        })
    }

    /// Whether the table has the removed file again, with the same deletion vector.
    fn is_added_again(&self, remove: &Remove) -> bool {
        let file = self.state.file(&decode_path(&remove.path));
        file.is_some_and(|file| file.add.deletion_vector == remove.deletion_vector)
    }

    /// The actions of a checkpoint that is written at `now_ms`.
    pub(super) fn into_actions(self, now_ms: i64) -> Actions {
        let layout = &self.state.config().internal;
        let cutoff_ms = now_ms.saturating_sub_unsigned(layout.file_retention.as_millis() as u64);
        let adds = self.state.files().map(|file| Add { data_change: false, ..file.add.clone() });
        Actions {
            info: None,
            protocol: Some(layout.protocol.clone()),
            metadata: Some(layout.metadata.clone()),
            txns: self.state.txns().cloned().collect(),
            domains: self.domains.values().filter(|domain| !domain.removed).cloned().collect(),
            removes: self.removes_since(cutoff_ms).cloned().collect(),
            adds: adds.collect(),
        }
    }
}

/// The data file and the deletion vector file that a remove names.
pub fn files_of(remove: &Remove) -> Result<impl Iterator<Item = String> + use<>> {
    let dv_file = match &remove.deletion_vector {
        Some(dv) => dv_path::file_of(dv)?,
        None => None,
    };
    let data_file = decode_path(&remove.path);
    Ok([data_file].into_iter().chain(dv_file))
}

impl Replay for FullState {
    const NEEDS_REMOVES: bool = true;

    fn start(version: Version, mut actions: Actions, anchor: Anchor) -> Result<Self> {
        let domains = std::mem::take(&mut actions.domains);
        let removes = std::mem::take(&mut actions.removes);
        let state = State::new(version, actions, anchor)?;

        let mut full = Self { state, domains: BTreeMap::new(), removes: BTreeMap::new() };
        full.record(&domains, &removes)?;
        Ok(full)
    }

    fn apply(&mut self, mut commit: Commit) -> Result<()> {
        // A remove need not say when it was made. It then takes its commit's time, so that vacuum
        // does not mistake it for an old one.
        let made_ms = commit.timestamp_ms().or(commit.stamp.modified_ms);
        for remove in &mut commit.actions.removes {
            remove.deletion_timestamp = remove.deletion_timestamp.or(made_ms);
        }

        self.record(&commit.actions.domains, &commit.actions.removes)?;
        self.state.advance(commit)
    }

    fn file_count(&self) -> usize {
        self.state.file_count()
    }
}
