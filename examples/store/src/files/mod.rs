//! A durable store: each write is a synced Arrow IPC file.
//!
//! ```text
//! lock                           locked while a factory is open
//! tail                           the tail's id
//! table                          the table's id
//! day=1/bucket-0/watermark       the last watermark that the shard was told
//! day=1/bucket-0/1500.arrows     one write, named for the end of its envelope
//! ```
//!
//! This module has the factory, `shard` has one shard's files, and `disk` makes files durable.
//! Segments, views and recovery at the watermark are left to `FramedStore`.
//!
//! All file work runs inside `blocking`, `open_when_free` or a call from `FramedStore`, and so
//! never on an async thread.

mod disk;
mod shard;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshlake_store_api::framed::{Claim, FramedStore, open_when_free};
use freshlake_store_api::{
    Durability, RealtimeStore, ShardId, ShardSpec, StoreError, StoreFactory, StoreResult,
    StoredShard, TableId, TailId, async_trait, blocking,
};

use self::shard::ShardFiles;

/// Opens stores that keep each write as a file in one folder. It serves one writer.
pub struct FileStoreFactory {
    tail_id: TailId,
    folder: Claim<LockedFolder>,
}

impl FileStoreFactory {
    /// Opens and locks `folder`, creating it if need be.
    ///
    /// # Errors
    /// [`StoreError::InUse`] if another writer has it, or any failure to read or write it.
    pub async fn open(folder: impl Into<PathBuf>) -> StoreResult<Self> {
        let path: PathBuf = folder.into();
        let location = path.display().to_string();
        let folder = open_when_free(move || LockedFolder::open(&path)).await?;

        let tail_id = folder.tail_id;
        Ok(Self { tail_id, folder: Claim::new(location, folder) })
    }
}

#[async_trait]
impl StoreFactory for FileStoreFactory {
    fn tail_id(&self) -> TailId {
        self.tail_id
    }

    fn durability(&self) -> Durability {
        Durability::Durable
    }

    // A writer calls this before anything else, so a second writer or another table is refused here.
    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let folder = self.folder.take_first()?;
        let table = table.clone();
        blocking(move || {
            folder.bind(&table)?;
            folder.list_shards()
        })
        .await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let folder = self.folder.get()?;
        blocking(move || {
            let files = ShardFiles::open(&folder, &spec.shard)?;
            let frames = files.frames()?;
            let store: Arc<dyn RealtimeStore> = Arc::new(FramedStore::new(files, spec, frames)?);
            Ok(store)
        })
        .await
    }

    async fn close(&self) -> StoreResult<()> {
        self.folder.release().await
    }
}

/// The store's folder, locked until this is dropped or the process ends.
struct LockedFolder {
    path: PathBuf,
    tail_id: TailId,
    _lock_file: File,
}

impl LockedFolder {
    fn open(path: &Path) -> StoreResult<Self> {
        disk::create_folder(path)?;
        let lock_file = File::create(path.join("lock")).map_err(StoreError::io(path))?;
        lock_file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse { location: path.display().to_string() },
            TryLockError::Error(cause) => StoreError::io(path)(cause),
        })?;

        let tail_id = read_or_create_tail_id(path)?;
        Ok(Self { path: path.to_owned(), tail_id, _lock_file: lock_file })
    }

    /// Records that the folder belongs to this table, or fails if it belongs to another.
    fn bind(&self, table: &TableId) -> StoreResult<()> {
        let Some(saved) = disk::read_text(&self.path.join("table"))? else {
            return disk::write(&self.path, "table", table.as_str().as_bytes());
        };

        let found = TableId::new(saved);
        if found == *table {
            return Ok(());
        }
        let location = self.path.display().to_string();
        Err(StoreError::WrongTable { location, expected: table.clone(), found })
    }

    /// Walks the partitions' folders, and lists the shards that have uncommitted rows.
    fn list_shards(&self) -> StoreResult<Vec<StoredShard>> {
        let mut listed = Vec::new();
        let mut unvisited = vec![String::new()];
        while let Some(parent) = unvisited.pop() {
            for name in disk::names(&self.path.join(&parent))? {
                let relative = format!("{parent}{name}");
                let is_partition = name.contains('=');
                if is_partition {
                    unvisited.push(format!("{relative}/"));
                } else if let Some(id) = ShardId::parse(&relative)
                    && let Some(range) = shard::unreclaimed(&self.path.join(&relative))?
                {
                    listed.push(StoredShard::new(id, range));
                }
            }
        }
        Ok(listed)
    }
}

fn read_or_create_tail_id(folder: &Path) -> StoreResult<TailId> {
    if let Some(saved) = disk::read_number(&folder.join("tail"))? {
        return Ok(TailId::new(saved));
    }

    let tail_id = TailId::random();
    disk::write(folder, "tail", tail_id.get().to_string().as_bytes())?;
    Ok(tail_id)
}
