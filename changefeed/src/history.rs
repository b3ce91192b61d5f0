//! Reads the Delta log to find the files that differ between two versions.
//!
//! There are two paths, which give the same files:
//!
//! - The *footprint* path reads one log entry. It serves a single commit that Freshlake made,
//!   because such an entry fully describes every file that it touched.
//! - The *exact* path builds the file lists of both versions and compares them. It serves other
//!   engines' commits, and ranges of several commits.

use std::sync::Arc;

use freshlake_core::internal::error::history_gone;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::commit::Commit;
use freshlake_core::internal::log::replay;
use freshlake_core::internal::state::State;
use freshlake_core::{Error, Result, TableConfig, Version};
use futures::TryStreamExt;

use crate::touched::TouchedFiles;
use crate::{FeedPath, FeedStats};

/// One feed's reader of the log.
pub struct History {
    pub lake: Lake,
    /// Whether to take the exact path even where the footprint path would do.
    is_always_exact: bool,
    /// The state at which the exact path last ended. The next difference usually starts there.
    cached_state: Option<Arc<State>>,
}

impl History {
    pub fn new(lake: Lake, is_always_exact: bool) -> Self {
        Self { lake, is_always_exact, cached_state: None }
    }

    /// The files that differ between the version before `first` and the version `last`.
    pub async fn touched_files(
        &mut self,
        first: Version,
        last: Version,
        config: &Arc<TableConfig>,
        stats: &mut FeedStats,
    ) -> Result<TouchedFiles> {
        let only_commit = if first == last {
            let commit = Commit::read(self.lake.storage(), first).await?;
            Some(commit.ok_or(history_gone(first))?)
        } else {
            None
        };

        if let Some(Commit { actions, .. }) = &only_commit {
            stats.log_entries_read += 1;
            stats.file_entries_compared += (actions.adds.len() + actions.removes.len()) as u64;
            // An entry does not say which names its files have for their columns.
            let has_latest_names = first.get() > config.internal.generation.since;
            if !self.is_always_exact
                && let Some(touched) = TouchedFiles::from_footprint(actions, config)
                && (has_latest_names || touched.is_empty())
            {
                return Ok(touched);
            }
        }

        let before = match first.previous() {
            Some(version) => Some(self.take_or_load_state(version).await?),
            None => None,
        };
        let after = match before.as_deref().zip(only_commit) {
            Some((before, commit)) => apply_commit(before, commit).await?,
            None => self.load_state(last).await?,
        };

        let files_before = before.as_deref().map_or(0, State::file_count);
        stats.file_entries_compared += (files_before + after.file_count()) as u64;
        stats.path = FeedPath::Exact;

        let touched = TouchedFiles::between(before.as_deref(), &after, config);
        self.cached_state = Some(after);
        touched
    }

    async fn take_or_load_state(&mut self, version: Version) -> Result<Arc<State>> {
        let cached = self.cached_state.take_if(|state| state.version() == version);
        match cached {
            Some(state) => Ok(state),
            None => self.load_state(version).await,
        }
    }

    /// A state with the files of `version`.
    ///
    /// Another engine may have given the table an invalid definition for a while. The feed must be
    /// able to pass those versions, so their states keep the last valid definition.
    async fn load_state(&self, version: Version) -> Result<Arc<State>> {
        let mut valid_version = version;
        let mut state = loop {
            let loaded = self.lake.state_at(valid_version).await;
            match (loaded, valid_version.previous()) {
                (Err(Error::InvalidDefinition { .. }), Some(previous)) => valid_version = previous,
                (loaded, _) => break loaded?,
            }
        };

        let mut commits = replay::read_commits(self.lake.storage(), valid_version.next(), version);
        while let Some(commit) = commits.try_next().await? {
            state = apply_commit(&state, commit).await?;
        }
        Ok(state)
    }
}

/// Applies a commit to a state. If the commit sets an invalid definition, that part is left out.
async fn apply_commit(before: &State, mut commit: Commit) -> Result<Arc<State>> {
    let mut after = replay::apply(before.clone(), commit.clone()).await;
    if matches!(after, Err(Error::InvalidDefinition { .. })) {
        commit.actions.metadata = None;
        after = replay::apply(before.clone(), commit).await;
    }
    after.map(Arc::new)
}
