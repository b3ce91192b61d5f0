//! Finding the rows that a commit's ranges replace or delete.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::data_file::{DataFile, decode_path};
use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::index::{HidingKeys, KeyIndex, sidecar};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks;
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::ShardId;
use freshlake_store_api::internal::Keys;
use roaring::RoaringBitmap;

use crate::edits::{Edits, check_present};
use crate::local_value::HeldKeys;
use crate::prepared::Range;
use crate::sequence::{Admitted, AdmittedRange};

/// What a commit on `base` does to files. `config` is what the table will have after it.
pub async fn plan(
    lake: &Lake,
    base: &State,
    config: &Arc<TableConfig>,
    admitted: &Admitted<'_>,
) -> Result<Edits> {
    let mut ranges_by_shard = BTreeMap::<&ShardId, Vec<&AdmittedRange<'_>>>::new();
    for range in &admitted.ranges {
        ranges_by_shard.entry(&range.shard).or_default().push(range);
    }
    let planner = Planner {
        lake,
        config,
        base,
        overwrites: admitted.overwrites,
        index: KeyIndex::for_commits(lake, config),
    };
    let mut jobs = Vec::with_capacity(ranges_by_shard.len());
    for (shard, ranges) in ranges_by_shard {
        jobs.push(planner.shard(shard, ranges));
    }

    let mut edits = Edits::default();
    if admitted.overwrites {
        for file in base.files() {
            edits.drop_file(file);
        }
    }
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
    config: &'a TableConfig,
    base: &'a State,
    overwrites: bool,
    index: KeyIndex,
}

impl Planner<'_> {
    /// Applies each range to the table's files and to those of the ranges before it.
    async fn shard(&self, shard: &ShardId, ranges: Vec<&AdmittedRange<'_>>) -> Result<ShardPlan> {
        let config = self.config;
        let is_keyed = config.internal.is_keyed();
        let replaces_old_rows = is_keyed && !self.overwrites;
        let mut earlier = if replaces_old_rows { self.base.files_of(shard) } else { Vec::new() };
        let mut plan = ShardPlan::default();
        for AdmittedRange { range, keys, .. } in ranges {
            self.check_present(range).await?;
            let mut files = Vec::with_capacity(range.files.len());
            for add in &range.files {
                let file = DataFile::new(add.clone(), config)?;
                if self.base.file(&file.path).is_some() {
                    return Err(invalid_argument(
                        "these rows are committed already; give the commit an epoch if it may be repeated",
                    ));
                }
                files.push(Arc::new(file));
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
