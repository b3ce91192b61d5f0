//! Finding the rows that a shard's ranges replace or delete.

use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::aborted;
use freshlake_core::internal::index::{HidingKeys, KeyIndex};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::BaseFile;
use freshlake_core::internal::tasks;
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::internal::Keys;
use roaring::RoaringBitmap;

use crate::local_value::Held;
use crate::prepared::Range;
use crate::side_files::read_deleted_keys;

/// Each search passes over every file, so the keys of small files are sought together up to this size.
const SEARCH_BYTES: usize = 16 << 20;

/// A shard's files, as ranges are applied to them one after another.
pub struct Stack<'a> {
    lake: &'a Lake,
    config: &'a TableConfig,
    index: KeyIndex,
    /// Those that the table has, and then those of each range.
    pub files: Vec<BaseFile>,
    /// How many of them the table has.
    pub committed_files: usize,
}

impl<'a> Stack<'a> {
    pub fn new(
        lake: &'a Lake,
        config: &'a Arc<TableConfig>,
        committed: Vec<Arc<DataFile>>,
    ) -> Self {
        Self {
            lake,
            config,
            index: KeyIndex::for_commits(lake, config),
            committed_files: committed.len(),
            files: committed.into_iter().map(BaseFile::from).collect(),
        }
    }

    /// Adds a range's files, and marks the earlier rows of the keys that it upserts or deletes. The
    /// range must have no unfolded writes.
    pub async fn apply(&mut self, range: &Range, held: &Held) -> Result<()> {
        let mut added = Vec::with_capacity(range.files.len());
        for add in &range.files {
            added.push(Arc::new(DataFile::new(add.clone(), self.config)?));
        }
        if self.config.internal.is_keyed() && !self.files.is_empty() {
            self.replace_keys_of(range, held, &added).await?;
        }
        self.files.extend(added.into_iter().map(BaseFile::from));
        Ok(())
    }

    async fn replace_keys_of(
        &mut self,
        range: &Range,
        held: &Held,
        added: &[Arc<DataFile>],
    ) -> Result<()> {
        let mut keys = match held {
            Held::AllKeys(runs) => return self.replace(runs).await,
            Held::DeletedKeys(keys) => keys.clone(),
            Held::Writes(_) => {
                return Err(aborted("unfolded writes have reached the table's files"));
            }
            Held::Nothing => read_deleted_keys(self.lake, range.deleted_keys.clone()).await?,
        };

        // The keys are sought a share at a time, which bounds those in memory.
        for file in added {
            let upserted = self.index.keys_of(file).await?;
            if keys.is_empty() {
                keys = upserted;
            } else {
                keys.extend_from(&upserted, 0..upserted.len());
            }
            if keys.bytes() >= SEARCH_BYTES {
                self.replace_unsorted(std::mem::take(&mut keys)).await?;
            }
        }
        self.replace_unsorted(keys).await
    }

    async fn replace_unsorted(&mut self, keys: Keys) -> Result<()> {
        let keys = tasks::cpu(keys.bytes(), move || {
            let is_one_run = keys.iter().is_sorted_by(|key, next| key < next);
            Ok(if is_one_run { keys } else { keys.distinct() })
        })
        .await?;
        self.replace(&[Arc::new(HidingKeys::new(keys))]).await
    }

    async fn replace(&mut self, runs: &[Arc<HidingKeys>]) -> Result<()> {
        let files: Vec<_> = self.files.iter().map(|stacked| stacked.file.clone()).collect();
        for Found { file, positions } in locate(runs, &files, &self.index).await? {
            self.files[file].replaced |= &*positions;
        }
        Ok(())
    }
}

/// The rows of a file that have some keys.
pub struct Found {
    /// An index into the files that were searched.
    file: usize,
    positions: Arc<RoaringBitmap>,
}

/// Where these files have any of the keys.
pub async fn locate(
    runs: &[Arc<HidingKeys>],
    files: &[Arc<DataFile>],
    index: &KeyIndex,
) -> Result<Vec<Found>> {
    let mut searches = Vec::new();
    for run in runs.iter().filter(|run| !run.keys.is_empty()) {
        for (number, file) in files.iter().enumerate() {
            searches.push(async move {
                let positions = run.positions_in(file, index).await?;
                Ok(Found { file: number, positions })
            });
        }
    }
    tasks::try_all(searches).await
}

/// Does a commit's search while its last file is being synced. The keys remember what it finds. If it
/// fails, so will the commit's own, which reports it.
pub async fn search_ahead(
    lake: &Lake,
    config: &Arc<TableConfig>,
    held: &Held,
    files: impl FnOnce() -> Vec<Arc<DataFile>>,
) {
    if let Held::AllKeys(runs) = held {
        let _ = locate(runs, &files(), &KeyIndex::for_commits(lake, config)).await;
    }
}
