//! The files that differ between two versions: from one commit's actions, or from both file lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::{history_gone, unsupported};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Add, Remove};
use freshlake_core::internal::log::commit::{Commit, Operation};
use freshlake_core::internal::log::replay;
use freshlake_core::internal::state::State;
use freshlake_core::{Error, Result, TableConfig, Version};
use futures::TryStreamExt;

use crate::{FeedPath, FeedStats};

/// One file, as it stood before and after.
#[derive(Default)]
pub struct Touch {
    pub before: Option<Arc<DataFile>>,
    pub after: Option<Arc<DataFile>>,
}

/// By partition, then path.
#[derive(Default)]
pub struct Touched(pub BTreeMap<Arc<str>, BTreeMap<Arc<str>, Touch>>);

impl Touched {
    fn entry(&mut self, file: &DataFile) -> &mut Touch {
        self.0.entry(file.partition.clone()).or_default().entry(file.path.clone()).or_default()
    }

    /// `None` unless the commit is provably one of ours, whole.
    fn of_footprint(actions: &Actions, config: &TableConfig) -> Option<Self> {
        let changes_data = actions.adds.iter().any(|add| add.data_change)
            || actions.removes.iter().any(|remove| remove.data_change);
        match Operation::of(actions)? {
            Operation::Create | Operation::AddColumns | Operation::Compact => {
                return (!changes_data).then(Self::default);
            }
            Operation::Stream | Operation::Delete | Operation::Update => {}
        }
        let mut touched = Self::default();
        let ours = |add: Add| {
            let (values, columns) = (&add.partition_values, config.partition_by());
            let is_partitioned_as_now = values.len() == columns.len()
                && columns.iter().all(|name| values.contains_key(name));
            let file = DataFile::new(add, config).ok()?;
            (is_partitioned_as_now && file.is_ours()).then(|| Arc::new(file))
        };
        for remove in &actions.removes {
            let file = ours(as_added(remove)?)?;
            touched.entry(&file).before = Some(file.clone());
        }
        for add in &actions.adds {
            let file = ours(add.clone())?;
            touched.entry(&file).after = Some(file.clone());
        }
        Some(touched)
    }

    fn between(before: Option<&State>, after: &State, config: &TableConfig) -> Result<Self> {
        let differs = |file: &&Arc<DataFile>, other: Option<&State>| {
            other
                .and_then(|other| other.file(&file.path))
                .is_none_or(|same| !same.has_dv(file.add.deletion_vector.as_ref()))
        };
        let mut touched = Self::default();
        for (state, other, is_before) in before
            .map(|before| (before, Some(after), true))
            .into_iter()
            .chain([(after, before, false)])
        {
            if state.config().partition_by() != config.partition_by() && state.file_count() > 0 {
                return Err(unsupported(
                    "list the changes of",
                    "schema change",
                    "another writer has partitioned it anew since these versions",
                ));
            }
            for file in state.files().filter(|file| differs(file, other)) {
                let touch = touched.entry(file);
                *if is_before { &mut touch.before } else { &mut touch.after } = Some(file.clone());
            }
        }
        Ok(touched)
    }
}

fn as_added(remove: &Remove) -> Option<Add> {
    Some(Add {
        path: remove.path.clone(),
        partition_values: remove.partition_values.clone()?,
        size: remove.size?,
        tags: remove.tags.clone(),
        deletion_vector: remove.deletion_vector.clone(),
        ..Add::default()
    })
}

/// Finds what versions touched.
pub struct History {
    pub lake: Lake,
    pub is_exact: bool,
    /// The last state that the exact path built, which the next commit usually needs.
    pub last: Option<Arc<State>>,
}

impl History {
    /// What differs between the version before `first` and `last`.
    pub async fn touched(
        &mut self,
        first: Version,
        last: Version,
        config: &TableConfig,
        stats: &mut FeedStats,
    ) -> Result<Touched> {
        let commit = if first == last {
            Some(Commit::read(self.lake.storage(), first).await?.ok_or(history_gone(first))?)
        } else {
            None
        };
        if let Some(Commit { actions, .. }) = &commit {
            stats.log_entries_read += 1;
            stats.file_entries_compared += (actions.adds.len() + actions.removes.len()) as u64;
            if !self.is_exact
                && let Some(touched) = Touched::of_footprint(actions, config)
            {
                return Ok(touched);
            }
        }
        let before = match first.previous() {
            Some(version) if self.last.as_ref().is_none_or(|known| known.version() != version) => {
                Some(self.files_at(version).await?)
            }
            previous => previous.and(self.last.take()),
        };
        let after = match before.as_deref().zip(commit) {
            Some((before, commit)) => apply_files(before, commit).await?,
            None => self.files_at(last).await?,
        };
        stats.path = FeedPath::Exact;
        stats.file_entries_compared +=
            (before.as_deref().map_or(0, State::file_count) + after.file_count()) as u64;
        Touched::between(before.as_deref(), self.last.insert(after), config)
    }

    /// A state with a version's files. If another engine had given the table an invalid definition
    /// then, the state has the last valid one, so that the feed can pass.
    async fn files_at(&self, version: Version) -> Result<Arc<State>> {
        let mut valid = version;
        let mut state = loop {
            match (self.lake.state_at(valid).await, valid.previous()) {
                (Err(Error::InvalidDefinition { .. }), Some(previous)) => valid = previous,
                (state, _) => break state?,
            }
        };
        let mut commits = replay::read_commits(self.lake.storage(), valid.next(), version);
        while let Some(commit) = commits.try_next().await? {
            state = apply_files(&state, commit).await?;
        }
        Ok(state)
    }
}

/// Applies a commit, but not a definition of it that is invalid.
async fn apply_files(before: &State, mut commit: Commit) -> Result<Arc<State>> {
    let mut after = replay::apply(before.clone(), commit.clone()).await;
    if matches!(after, Err(Error::InvalidDefinition { .. })) {
        commit.actions.metadata = None;
        after = replay::apply(before.clone(), commit).await;
    }
    after.map(Arc::new)
}
