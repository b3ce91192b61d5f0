//! The writer's side of a log.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use freshlake_store_api::internal::{Claim, FramedStore, open_when_free};
use freshlake_store_api::{
    RealtimeStore, ShardId, ShardSpec, StoreError, StoreFactory, StoreResult, StoredShard, TableId,
    TailId, async_trait, blocking,
};
use parking_lot::Mutex;

use crate::append::Appender;
use crate::folder::{self, Identity};
use crate::{LogOptions, ShardLog, disk, shard};

/// Opens stores that append to logs in one folder. It and its clones serve one writer; open the
/// folder again for the next.
#[derive(Clone, Debug)]
pub struct LogStoreFactory {
    tail_id: TailId,
    folder: Arc<Claim<Folder>>,
}

#[derive(Debug)]
struct Folder {
    path: PathBuf,
    options: LogOptions,
    identity: Mutex<Identity>,
    open: Mutex<HashMap<ShardId, Weak<shard::Shared>>>,
    /// The logs that listing has scanned, kept until their stores are opened.
    listed: Mutex<HashMap<ShardId, ShardLog>>,
    lock: File,
}

impl LogStoreFactory {
    /// Opens the log in `folder` with the default options, creating it if need be.
    ///
    /// # Errors
    /// If another writer has it open, or it is damaged or of a newer format.
    pub async fn open(folder: impl Into<PathBuf>) -> StoreResult<Self> {
        Self::open_with(folder, LogOptions::new()).await
    }

    /// Like [`open`](Self::open), with options.
    pub async fn open_with(folder: impl Into<PathBuf>, options: LogOptions) -> StoreResult<Self> {
        let path = folder.into();
        let folder = open_when_free(move || Folder::lock(path.clone(), options.clone())).await?;
        let tail_id = folder.identity.lock().tail;
        Ok(Self {
            tail_id,
            folder: Arc::new(Claim::new(folder.path.display().to_string(), folder)),
        })
    }

    /// A shard's log as it is being written, with its newest frames in memory. It may block.
    pub fn shard(&self, shard: &ShardId) -> StoreResult<ShardLog> {
        self.folder.get()?.log(shard)
    }
}

impl Folder {
    fn lock(path: PathBuf, options: LogOptions) -> StoreResult<Self> {
        let lock = disk::create_folder(&path)
            .and_then(|()| File::create(path.join("lock")))
            .map_err(StoreError::io(&path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse { location: path.display().to_string() },
            TryLockError::Error(error) => StoreError::io(&path)(error),
        })?;
        let identity = match Identity::read(&path)? {
            Some(identity) => identity,
            None if folder::shards(&path)?.is_empty() => {
                let new = Identity { tail: TailId::random(), table: None };
                new.write(&path)?;
                new
            }
            None => {
                return Err(StoreError::Corrupt {
                    location: path.display().to_string(),
                    reason: "it has shards, but its `identity` file is missing".into(),
                });
            }
        };
        Ok(Self {
            path,
            options,
            identity: Mutex::new(identity),
            open: Mutex::default(),
            listed: Mutex::default(),
            lock,
        })
    }

    /// Makes the folder this table's, unless it is another's.
    fn bind(&self, table: &TableId) -> StoreResult<()> {
        let mut identity = self.identity.lock();
        if identity.table.is_some() {
            return identity.check(&self.path, table);
        }
        let bound = Identity { table: Some(table.clone()), ..*identity };
        bound.write(&self.path).map(|()| *identity = bound)
    }

    fn log(&self, shard: &ShardId) -> StoreResult<ShardLog> {
        let mut open = self.open.lock();
        if let Some(shared) = open.get(shard).and_then(Weak::upgrade) {
            return Ok(ShardLog(shared));
        }
        let log = ShardLog::open(
            self.path.join(shard.to_string()),
            self.options.index_interval_bytes,
            true,
        )?;
        if open.len() == open.capacity() {
            open.retain(|_, log| log.strong_count() > 0);
        }
        open.insert(shard.clone(), Arc::downgrade(&log.0));
        Ok(log)
    }
}

impl Drop for Folder {
    // Closing the file would not do: a child process that is being started shares it for a moment.
    fn drop(&mut self) {
        drop(self.lock.unlock());
    }
}

/// A store over a log, with the rows at or above the watermark.
pub fn store(
    log: ShardLog,
    options: LogOptions,
    spec: ShardSpec,
) -> StoreResult<Arc<dyn RealtimeStore>> {
    if log.first_offset() > spec.watermark {
        return Err(StoreError::Corrupt {
            location: log.0.folder.display().to_string(),
            reason: format!(
                "its rows from offset {} to {} are neither there nor committed",
                spec.watermark,
                log.first_offset()
            ),
        });
    }
    let frames = log.frames_from(spec.watermark)?;
    Ok(Arc::new(FramedStore::new(Appender::new(log, options, spec.watermark), spec, frames)?))
}

#[async_trait]
impl StoreFactory for LogStoreFactory {
    fn tail_id(&self) -> TailId {
        self.tail_id
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let (folder, table) = (self.folder.take_first()?, table.clone());
        blocking(move || {
            folder.bind(&table)?;
            let listed = folder::list_unreclaimed(&folder.path, |shard| folder.log(shard))?;
            folder
                .listed
                .lock()
                .extend(listed.iter().map(|(stored, log)| (stored.shard.clone(), log.clone())));
            Ok(listed.into_iter().map(|(stored, _)| stored).collect())
        })
        .await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let folder = self.folder.get()?;
        blocking(move || {
            folder.bind(&spec.table)?;
            let log = folder.log(&spec.shard)?;
            folder.listed.lock().remove(&spec.shard);
            store(log, folder.options.clone(), spec)
        })
        .await
    }

    async fn close(&self) -> StoreResult<()> {
        self.folder.release().await
    }
}
