//! Committing prepared values as one version.
//!
//! Each attempt starts from the latest state. It [admits](crate::sequence) the values, searches the
//! key index for the rows that they replace or delete, and publishes the new files, the deletion
//! vectors and the marks as one log entry. If another commit takes the version, it starts over.
//! Nothing that one attempt found is assumed by the next, so no concurrent compaction, delete or
//! update can make the commit fail.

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
use crate::local_value::{HeldKeys, LocalValue};
use crate::prepared::{Prepared, Range};
use crate::publish::Races;
use crate::sequence::{Admitted, AdmittedRange};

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

pub async fn commit(lake: &Lake, values: &[Prepared]) -> Result<CommitOutcome> {
    let values: Vec<LocalValue> = values.iter().map(LocalValue::from).collect();
    commit_values(lake, &values).await
}

#[tracing::instrument(name = "commit", skip_all, fields(values = values.len()))]
pub async fn commit_values(lake: &Lake, values: &[LocalValue]) -> Result<CommitOutcome> {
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
    let mut ranges_by_shard = BTreeMap::<&ShardId, Vec<&AdmittedRange<'_>>>::new();
    for range in &admitted.ranges {
        ranges_by_shard.entry(&range.shard).or_default().push(range);
    }
    let planner = Planner { lake, base, index: KeyIndex::for_commits(lake, base.config()) };
    let mut jobs = Vec::with_capacity(ranges_by_shard.len());
    for (shard, ranges) in ranges_by_shard {
        jobs.push(planner.shard(shard, ranges));
    }

    let mut edits = Edits::default();
    for ShardPlan { added, replaced } in tasks::try_all(jobs).await? {
        for file in added {
            edits.add(file);
        }
        for Found { file, positions } in replaced {
            edits.delete(&file, &positions);
        }
    }
    Ok(edits)
}

#[derive(Default)]
struct ShardPlan {
    added: Vec<Arc<DataFile>>,
    replaced: Vec<Found>,
}

/// The rows of a file that have some keys.
pub struct Found {
    file: Arc<DataFile>,
    positions: Arc<RoaringBitmap>,
}

struct Planner<'a> {
    lake: &'a Lake,
    base: &'a State,
    index: KeyIndex,
}

impl Planner<'_> {
    /// Applies each range to the table's files and to those of the ranges before it.
    async fn shard(&self, shard: &ShardId, ranges: Vec<&AdmittedRange<'_>>) -> Result<ShardPlan> {
        let config = self.base.config();
        let is_keyed = config.internal.is_keyed();
        let mut earlier = if is_keyed { self.base.files_of(shard) } else { Vec::new() };
        let mut plan = ShardPlan::default();
        for AdmittedRange { range, keys, .. } in ranges {
            self.check_present(range).await?;
            let mut files = Vec::with_capacity(range.files.len());
            for add in &range.files {
                files.push(Arc::new(DataFile::new(add.clone(), config)?));
            }
            if is_keyed && !earlier.is_empty() {
                plan.replaced.extend(self.replaced_by(range, keys, &files, &earlier).await?);
            }
            earlier.extend(files.iter().cloned());
            plan.added.extend(files);
        }
        Ok(plan)
    }

    async fn check_present(&self, range: &Range) -> Result<()> {
        for add in &range.files {
            check_present(self.lake, decode_path(&add.path), Some(add.size)).await?;
        }
        if let Some(path) = &range.deleted_keys {
            check_present(self.lake, path.clone(), None).await?;
        }
        Ok(())
    }

    /// The rows of `earlier` whose keys a range upserts in its `files`, or deletes.
    async fn replaced_by(
        &self,
        range: &Range,
        held: &HeldKeys,
        files: &[Arc<DataFile>],
        earlier: &[Arc<DataFile>],
    ) -> Result<Vec<Found>> {
        let mut keys = match held {
            HeldKeys::All(runs) => return locate(runs, earlier, &self.index).await,
            HeldKeys::Deleted(keys) => keys.clone(),
            HeldKeys::Nothing => self.read_deleted_keys(range).await?,
        };
        let mut found = Vec::new();
        // A file at a time, which bounds the keys in memory. The deleted ones go with the first.
        for file in files {
            let upserted = self.index.keys_of(file).await?;
            keys.extend_from(&upserted, 0..upserted.len());
            found.extend(self.locate(std::mem::take(&mut keys), earlier).await?);
        }
        found.extend(self.locate(keys, earlier).await?);
        Ok(found)
    }

    async fn read_deleted_keys(&self, range: &Range) -> Result<Keys> {
        let Some(path) = range.deleted_keys.clone() else { return Ok(Keys::default()) };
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
            searches.push(async move {
                let positions = run.positions_in(file, index).await?;
                Ok(Found { file: file.clone(), positions })
            });
        }
    }
    tasks::try_all(searches).await
}
