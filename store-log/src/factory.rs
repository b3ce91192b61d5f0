//! The writer's side of a log.
//!
//! A lock on the `lock` file keeps other writers out of the folder. Within the process, each shard
//! has at most one open log, which its store and all raw readers share. Opening a second would run
//! recovery, and cut off a frame that is still being written.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use freshlake_store_api::framed::{Claim, open_when_free};
use freshlake_store_api::internal::absolute;
use freshlake_store_api::{
    Durability, RealtimeStore, ShardId, ShardSpec, StoreError, StoreFactory, StoreResult,
    StoredShard, TableId, TailId, async_trait, blocking,
};
use parking_lot::Mutex;

use crate::append::open_store;
use crate::folder::{self, ListedShard};
use crate::identity::Identity;
use crate::shard::{Role, Shared};
use crate::{LogOptions, ShardLog, disk};

pub(crate) const LOCK_FILE: &str = "lock";

/// Opens stores that append to logs in one folder.
///
/// A factory and its clones serve one writer. Open the folder again for the next writer.
#[derive(Clone, Debug)]
pub struct LogStoreFactory {
    tail_id: TailId,
    folder: Arc<Claim<LockedFolder>>,
}

impl LogStoreFactory {
    /// Opens and locks the log in `folder` with the default options, creating it if need be.
    ///
    /// # Errors
    /// - [`StoreError::InUse`] if another writer still has it open after two seconds.
    /// - [`StoreError::Corrupt`] if its `identity` file is damaged or has been lost. Damage to a
    ///   shard is found later, when that is listed or opened.
    /// - [`StoreError::NewerFormat`] if a later release wrote it.
    /// - [`StoreError::Io`] if the folder cannot be created, read or written.
    pub async fn open(folder: impl Into<PathBuf>) -> StoreResult<Self> {
        Self::open_with(folder, LogOptions::new()).await
    }

    /// Opens and locks the log in `folder` with these options, creating it if need be.
    ///
    /// # Errors
    /// The same as for [`open`](Self::open).
    pub async fn open_with(folder: impl Into<PathBuf>, options: LogOptions) -> StoreResult<Self> {
        let path = absolute(folder)?;
        let folder =
            open_when_free(move || LockedFolder::open(path.clone(), options.clone())).await?;

        let tail_id = folder.identity.lock().tail;
        let location = folder.path.display().to_string();
        Ok(Self { tail_id, folder: Arc::new(Claim::new(location, folder)) })
    }

    /// Returns a shard's log as it is being written, with its newest frames in memory.
    ///
    /// The log sees each write without a refresh. This call blocks if it has to open the shard.
    ///
    /// # Errors
    /// If the factory is closed, or the shard's files are unreadable, damaged or of a newer format.
    pub fn shard(&self, shard: &ShardId) -> StoreResult<ShardLog> {
        self.folder.get()?.log(shard)
    }
}

#[async_trait]
impl StoreFactory for LogStoreFactory {
    fn durability(&self) -> Durability {
        Durability::Durable
    }

    fn tail_id(&self) -> TailId {
        self.tail_id
    }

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
            folder.bind(&spec.table)?;
            let log = folder.log(&spec.shard)?;
            folder.listed_logs.lock().remove(&spec.shard);
            open_store(log, folder.options.clone(), spec)
        })
        .await
    }

    async fn close(&self) -> StoreResult<()> {
        self.folder.release().await
    }
}

/// A log's folder, locked until this is dropped. Its mutexes are never held together.
#[derive(Debug)]
struct LockedFolder {
    path: PathBuf,
    options: LogOptions,
    identity: Mutex<Identity>,
    open_logs: Mutex<HashMap<ShardId, Weak<Shared>>>,
    /// The logs that listing has scanned. Keeping them until their stores open saves a second scan.
    listed_logs: Mutex<HashMap<ShardId, ShardLog>>,
    lock_file: File,
}

impl LockedFolder {
    fn open(path: PathBuf, options: LogOptions) -> StoreResult<Self> {
        let lock_file = lock(&path)?;
        let identity = read_or_create_identity(&path)?;
        Ok(Self {
            path,
            options,
            identity: Mutex::new(identity),
            open_logs: Mutex::default(),
            listed_logs: Mutex::default(),
            lock_file,
        })
    }

    /// Records that the folder belongs to this table, or fails if it belongs to another.
    fn bind(&self, table: &TableId) -> StoreResult<()> {
        let mut identity = self.identity.lock();
        if identity.table.is_some() {
            return identity.check_table(&self.path, table);
        }

        let bound = Identity { tail: identity.tail, table: Some(table.clone()) };
        bound.write(&self.path)?;
        *identity = bound;
        Ok(())
    }

    fn list_shards(&self) -> StoreResult<Vec<StoredShard>> {
        let listed = folder::list_unreclaimed(&self.path, |shard| self.log(shard))?;

        let mut listed_logs = self.listed_logs.lock();
        let mut shards = Vec::with_capacity(listed.len());
        for ListedShard { stored, log } in listed {
            listed_logs.insert(stored.shard.clone(), log);
            shards.push(stored);
        }
        Ok(shards)
    }

    /// Returns a shard's one open log, and opens it if nothing holds it now.
    fn log(&self, shard: &ShardId) -> StoreResult<ShardLog> {
        let mut open_logs = self.open_logs.lock();
        if let Some(shared) = open_logs.get(shard).and_then(Weak::upgrade) {
            return Ok(ShardLog(shared));
        }

        let shard_folder = self.path.join(shard.to_string());
        let log = ShardLog::open(shard_folder, self.options.index_interval_bytes, Role::Writer)?;

        // Dropped logs are swept out only when the map would grow, which spreads the cost.
        if open_logs.len() == open_logs.capacity() {
            open_logs.retain(|_, log| log.strong_count() > 0);
        }
        open_logs.insert(shard.clone(), log.downgrade());
        Ok(log)
    }
}

impl Drop for LockedFolder {
    fn drop(&mut self) {
        // Closing the file is not enough to release the lock, because a child process that is being
        // started shares the file for a moment.
        drop(self.lock_file.unlock());
    }
}

/// Creates the folder if need be, and returns its lock file, locked.
fn lock(folder: &Path) -> StoreResult<File> {
    disk::create_folder(folder).map_err(StoreError::io(folder))?;
    let file = File::create(folder.join(LOCK_FILE)).map_err(StoreError::io(folder))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(StoreError::InUse { location: folder.display().to_string() })
        }
        Err(TryLockError::Error(error)) => Err(StoreError::io(folder)(error)),
    }
}

fn read_or_create_identity(path: &Path) -> StoreResult<Identity> {
    if let Some(identity) = Identity::read(path)? {
        return Ok(identity);
    }

    // Without the identity, nothing says which table these shards' rows belong to.
    if !folder::shards(path)?.is_empty() {
        return Err(StoreError::Corrupt {
            location: path.display().to_string(),
            reason: "it has shards, but its `identity` file is missing".into(),
        });
    }

    let identity = Identity { tail: TailId::random(), table: None };
    identity.write(path)?;
    Ok(identity)
}
