//! Committing prepared values as one version.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::data_file::{DataFile, decode_path};
use freshlake_core::internal::index::HidingKeys;
use freshlake_core::internal::index::{KeyIndex, sidecar};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::state::State;
use freshlake_core::internal::{features, tasks};
use freshlake_core::{Error, Result, Version};
use freshlake_store_api::ShardId;
use freshlake_store_api::internal::Keys;
use roaring::RoaringBitmap;

use crate::edits::{Edits, check_present};
use crate::prepared::{HeldKeys, Prepared, Range};
use crate::publish::Races;
use crate::sequence::Admitted;

/// How a commit ended. Either way, every row that it was given is in the table once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitOutcome {
    /// It made this version.
    Committed(Version),
    /// There was nothing new: everything was in by this version.
    AlreadyIn(Version),
}

impl CommitOutcome {
    /// A version that holds the rows.
    pub fn version(self) -> Version {
        let (Self::Committed(version) | Self::AlreadyIn(version)) = self;
        version
    }
}

/// Every attempt finds the replaced rows again in the latest state, so no concurrent compaction,
/// delete or update can make it fail.
#[tracing::instrument(skip_all, fields(values = values.len()))]
pub async fn commit(lake: &Lake, values: &[Prepared]) -> Result<CommitOutcome> {
    let mut races = Races::default();
    loop {
        let base = lake.refresh().await?;
        let admitted = Admitted::check(&base, values)?;
        if admitted.is_empty() {
            return Ok(CommitOutcome::AlreadyIn(base.version()));
        }
        features::check_streamable(base.config())?;
        let edits = match plan(lake, &base, &admitted).await {
            // A vacuum can overtake an old state; that says nothing of these values.
            Err(Error::MissingFile { .. }) if lake.refresh().await?.version() > base.version() => {
                None
            }
            edits => Some(edits?),
        };
        let actions = Actions { txns: admitted.txns(), ..Actions::default() };
        if let Some(edits) = edits
            && let Some(state) =
                edits.publish(lake, &base, actions, Operation::Stream, Tags::new()).await?
        {
            return Ok(CommitOutcome::Committed(state.version()));
        }
        races.lost(lake, &base).await?;
    }
}

async fn plan(lake: &Lake, base: &State, admitted: &Admitted<'_>) -> Result<Edits> {
    let mut shards = BTreeMap::<&ShardId, Vec<&Range>>::new();
    admitted.ranges.iter().for_each(|(shard, range)| shards.entry(shard).or_default().push(range));
    let planner = Planner { lake, base, index: KeyIndex::for_commits(lake, base.config()) };
    let planned = tasks::try_all(
        shards.into_iter().map(|(shard, ranges)| planner.shard(shard, ranges)).collect(),
    )
    .await?;
    let mut edits = Edits::default();
    for ShardPlan { added, replaced } in planned {
        added.into_iter().for_each(|file| edits.add(file));
        replaced.iter().for_each(|(file, positions)| edits.delete(file, positions));
    }
    Ok(edits)
}

#[derive(Default)]
struct ShardPlan {
    added: Vec<Arc<DataFile>>,
    replaced: Vec<Found>,
}

/// A file, and some positions in it.
type Found = (Arc<DataFile>, Arc<RoaringBitmap>);

struct Planner<'a> {
    lake: &'a Lake,
    base: &'a State,
    index: KeyIndex,
}

impl Planner<'_> {
    /// Applies each range to the table's files and to those of the ranges before it.
    async fn shard(&self, shard: &ShardId, ranges: Vec<&Range>) -> Result<ShardPlan> {
        let config = self.base.config();
        let mut earlier =
            if config.internal.is_keyed() { self.base.files_of(shard) } else { Vec::new() };
        let mut plan = ShardPlan::default();
        for range in ranges {
            self.check_present(range).await?;
            let files = range
                .files
                .iter()
                .map(|add| DataFile::new(add.clone(), config).map(Arc::new))
                .collect::<Result<Vec<_>>>()?;
            if let Some(HeldKeys::All(runs)) = &range.held {
                plan.replaced.extend(locate(runs, &earlier, &self.index).await?);
            } else if config.internal.is_keyed() && !earlier.is_empty() {
                let mut keys = self.deleted_keys(range).await?;
                // A file at a time, which bounds the keys in memory.
                for file in &files {
                    let written = self.index.keys_of(file).await?;
                    keys.extend_from(&written, 0..written.len());
                    plan.replaced.extend(self.locate(std::mem::take(&mut keys), &earlier).await?);
                }
                plan.replaced.extend(self.locate(keys, &earlier).await?);
            }
            earlier.extend(files.iter().cloned());
            plan.added.extend(files);
        }
        Ok(plan)
    }

    async fn check_present(&self, range: &Range) -> Result<()> {
        let files = range.files.iter().map(|add| (decode_path(&add.path), Some(add.size)));
        for (path, size) in
            files.chain(range.deleted_keys.clone().map(|path| (path, None))).collect::<Vec<_>>()
        {
            check_present(self.lake, path, size).await?;
        }
        Ok(())
    }

    async fn deleted_keys(&self, range: &Range) -> Result<Keys> {
        let Some(path) = range.deleted_keys.clone() else {
            return Ok(if let Some(HeldKeys::Deleted(keys)) = &range.held {
                keys.clone()
            } else {
                Keys::default()
            });
        };
        let bytes = self.lake.storage().get(&path).await?;
        tasks::cpu(bytes.len(), move || sidecar::decode_keys(&bytes, &path, &path)).await
    }

    async fn locate(&self, keys: Keys, files: &[Arc<DataFile>]) -> Result<Vec<Found>> {
        let keys = tasks::cpu(keys.bytes(), move || Ok(keys.distinct())).await?;
        locate(&[Arc::new(HidingKeys::new(keys))], files, &self.index).await
    }
}

/// Where these files have any of the keys.
pub async fn locate(
    runs: &[Arc<HidingKeys>],
    files: &[Arc<DataFile>],
    index: &KeyIndex,
) -> Result<Vec<Found>> {
    let mut searches = Vec::new();
    for run in runs.iter().filter(|run| !run.keys.is_empty()) {
        for file in files {
            searches.push(async move { Ok((file.clone(), run.positions_in(file, index).await?)) });
        }
    }
    tasks::try_all(searches).await
}
