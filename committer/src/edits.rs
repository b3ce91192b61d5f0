//! What one commit does to files: it adds some, drops some, and deletes rows of any.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::Result;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::deletion_vector::{self, DvFile};
use freshlake_core::internal::error::missing_file;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Add, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::parquet::footer::row_count;
use freshlake_core::internal::state::State;
use freshlake_core::internal::{features, file_stats, tasks};
use roaring::RoaringBitmap;

use crate::publish::publish;

#[derive(Default)]
pub struct Edits(BTreeMap<Arc<str>, Edit>);

struct Edit {
    file: Arc<DataFile>,
    fate: Fate,
    deleted: RoaringBitmap,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Added,
    Kept,
    Dropped,
}

impl Edits {
    pub fn add(&mut self, file: Arc<DataFile>) {
        self.0.insert(
            file.path.clone(),
            Edit { file, fate: Fate::Added, deleted: RoaringBitmap::new() },
        );
    }

    pub fn adding(files: &[Add], base: &State) -> Result<Self> {
        let mut edits = Self::default();
        for add in files {
            edits.add(Arc::new(DataFile::new(add.clone(), base.config())?));
        }
        Ok(edits)
    }

    /// Takes a file out of the table, as it stands there.
    pub fn drop_file(&mut self, file: &Arc<DataFile>) {
        self.0.insert(
            file.path.clone(),
            Edit { file: file.clone(), fate: Fate::Dropped, deleted: RoaringBitmap::new() },
        );
    }

    pub fn delete_added(&mut self, path: &str, positions: &RoaringBitmap) {
        self.0.get_mut(path).into_iter().for_each(|edit| edit.deleted |= positions);
    }

    /// A vacuum may have taken the new files of an operation that waited long.
    pub async fn check_added(&self, lake: &Lake) -> Result<()> {
        let added: Vec<_> = self
            .0
            .values()
            .filter(|edit| edit.fate == Fate::Added)
            .map(|edit| &edit.file)
            .collect();
        tasks::try_all(
            added
                .into_iter()
                .map(|file| check_present(lake, file.path.to_string(), Some(file.add.size)))
                .collect(),
        )
        .await
        .map(drop)
    }

    /// Deletes rows of a file of the table, or of one added here. Some may be deleted already.
    pub fn delete(&mut self, file: &Arc<DataFile>, positions: &RoaringBitmap) {
        if positions.is_empty() {
            return;
        }
        self.0
            .entry(file.path.clone())
            .or_insert_with(|| Edit {
                file: file.clone(),
                fate: Fate::Kept,
                deleted: RoaringBitmap::new(),
            })
            .deleted |= positions;
    }

    /// Publishes the edits with `actions`, as [`publish`] does.
    pub async fn publish(
        self,
        lake: &Lake,
        base: &State,
        actions: Actions,
        operation: Operation,
        tags: Tags,
    ) -> Result<Option<Arc<State>>> {
        let loaded =
            tasks::try_all(self.0.into_values().map(|edit| edit.load(lake)).collect()).await?;
        let work_bytes = loaded
            .iter()
            .map(|(edit, before, _)| before.serialized_size() + edit.deleted.serialized_size())
            .sum();
        let mut builder = Builder {
            actions,
            vectors: DvFile::new(lake.env().new_id()),
            now_ms: lake.env().now_ms(),
            data_change: operation != Operation::Compact,
        };
        let Builder { actions, vectors, data_change, .. } = tasks::cpu(work_bytes, move || {
            loaded.into_iter().for_each(|(edit, before, rows)| builder.push(edit, &before, rows));
            Ok(builder)
        })
        .await?;
        if data_change && !actions.removes.is_empty() {
            features::check_deletable(base.config())?
        } else {
            features::check_writable(base.config())?
        }
        let vector_file = vectors.write(lake).await?;
        let published = publish(lake, base, actions, operation, tags).await?;
        if published.is_none() {
            lake.storage().discard(Vec::from_iter(vector_file)).await;
        }
        Ok(published)
    }
}

pub async fn check_present(lake: &Lake, path: String, size: Option<u64>) -> Result<()> {
    let is_present = lake
        .storage()
        .stamp(&path)
        .await?
        .is_some_and(|stamp| size.is_none_or(|size| size == stamp.size()));
    if is_present { Ok(()) } else { Err(missing_file(path)) }
}

impl Edit {
    /// With the file's deletion vector so far, and its row count.
    async fn load(self, lake: &Lake) -> Result<(Self, Arc<RoaringBitmap>, u64)> {
        let (before, rows) = (
            deletion_vector::load(lake, self.file.add.deletion_vector.as_ref()).await?,
            row_count(lake, &self.file).await?,
        );
        Ok((self, before, rows))
    }
}

struct Builder {
    actions: Actions,
    vectors: DvFile,
    now_ms: i64,
    data_change: bool,
}

impl Builder {
    fn push(&mut self, Edit { file, fate, deleted }: Edit, before: &RoaringBitmap, rows: u64) {
        let after = deleted | before;
        match fate {
            Fate::Kept if after.len() == before.len() => return,
            Fate::Kept => self.actions.removes.push(file.to_remove(self.now_ms, self.data_change)),
            Fate::Dropped => {
                return self.actions.removes.push(file.to_remove(self.now_ms, self.data_change));
            }
            Fate::Added => {}
        }
        if after.len() >= rows {
            return;
        }
        let mut add = Add { data_change: self.data_change, ..file.add.clone() };
        if !after.is_empty() {
            add.stats = Some(file_stats::widened(add.stats.as_deref(), rows));
            add.deletion_vector = Some(self.vectors.push(after));
        }
        self.actions.adds.push(add);
    }
}
