//! Reading a log without its lock, usually from another process than the writer's.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use freshlake_store_api::internal::absolute;
use freshlake_store_api::{
    RealtimeStore, ShardId, ShardSpec, StoreError, StoreFactory, StoreResult, StoredShard, TableId,
    TailId, async_trait, blocking,
};
use parking_lot::Mutex;

use crate::append::open_store;
use crate::factory::LOCK_FILE;
use crate::folder::{self, ListedShard};
use crate::identity::Identity;
use crate::shard::Role;
use crate::{LogOptions, ShardLog};

/// A log opened only for reading, while a writer may be appending to it. It sees a prefix of each
/// shard, holds no lock and changes nothing.
///
/// Pass it to `Table::view_with_tail` to query a table with its uncommitted rows. Its own methods
/// read files on the calling thread.
#[derive(Clone, Debug)]
pub struct LogReader {
    folder: PathBuf,
    identity: Identity,
}

impl LogReader {
    /// Opens the log in `folder`. No shard is read yet.
    ///
    /// # Errors
    /// - [`StoreError::Io`] if the folder holds no log, or cannot be read.
    /// - [`StoreError::Corrupt`] if its `identity` file is damaged.
    /// - [`StoreError::NewerFormat`] if a later release wrote it.
    pub fn open(folder: impl Into<PathBuf>) -> StoreResult<Self> {
        let folder = absolute(folder)?;
        let Some(identity) = Identity::read(&folder)? else {
            let cause = io::Error::new(ErrorKind::NotFound, "it holds no Freshlake log");
            return Err(StoreError::io(folder)(cause));
        };
        Ok(Self { folder, identity })
    }

    /// Lists the shards that the log has now, in order, including those that are wholly committed.
    ///
    /// # Errors
    /// If a folder cannot be read.
    pub fn shards(&self) -> StoreResult<Vec<ShardId>> {
        folder::shards(&self.folder)
    }

    /// Opens a shard's log as it is now, which reads and checks all of its frames.
    ///
    /// Call [`ShardLog::refresh`] to see later frames. A shard that has not been written to yet
    /// gives an empty log.
    ///
    /// # Errors
    /// If the shard's files are unreadable, damaged or of a newer format.
    pub fn shard(&self, shard: &ShardId) -> StoreResult<ShardLog> {
        let shard_folder = self.folder.join(shard.to_string());
        ShardLog::open(shard_folder, LogOptions::new().index_interval_bytes, Role::Reader)
    }
}

/// Presents a reader's log as a factory of stores that refuse writes, to be the tail of one view.
pub struct ReadOnlyTail {
    reader: LogReader,
    /// The logs as they were listed, which is before the engine takes its snapshot. Any segment that
    /// the writer removes after that stays readable through them.
    listed_logs: Mutex<HashMap<ShardId, ShardLog>>,
}

impl ReadOnlyTail {
    /// Creates the tail for one view. Make another for the next view.
    pub fn new(reader: &LogReader) -> Self {
        Self { reader: reader.clone(), listed_logs: Mutex::default() }
    }

    /// Whether the log is known to have no writer. It tries the lock for a moment, which a writer
    /// that is just opening waits out.
    pub async fn is_abandoned(&self) -> StoreResult<bool> {
        let path = self.reader.folder.join(LOCK_FILE);
        blocking(move || Ok(File::open(path).is_ok_and(|lock| lock.try_lock_shared().is_ok())))
            .await
    }
}

#[async_trait]
impl StoreFactory for ReadOnlyTail {
    fn tail_id(&self) -> TailId {
        self.reader.identity.tail
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let reader = self.reader.clone();
        reader.identity.check_table(&reader.folder, table)?;
        let list = move || folder::list_unreclaimed(&reader.folder, |shard| reader.shard(shard));
        let listed = blocking(list).await?;

        let mut listed_logs = self.listed_logs.lock();
        let mut shards = Vec::with_capacity(listed.len());
        for ListedShard { stored, log } in listed {
            listed_logs.insert(stored.shard.clone(), log);
            shards.push(stored);
        }
        Ok(shards)
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let reader = self.reader.clone();
        let listed_log = self.listed_logs.lock().remove(&spec.shard);
        blocking(move || {
            let log = match listed_log {
                Some(log) => log,
                None => reader.shard(&spec.shard)?,
            };
            open_store(log, LogOptions::new(), spec)
        })
        .await
    }
}
