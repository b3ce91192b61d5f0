//! Another process's side of a log.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use freshlake_store_api::{
    RealtimeStore, ShardId, ShardSpec, StoreError, StoreFactory, StoreResult, StoredShard, TableId,
    TailId, async_trait, blocking,
};
use parking_lot::Mutex;

use crate::folder::{self, Identity};
use crate::{LogOptions, ShardLog};

/// A log opened only for reading, while a writer may be appending to it. It sees a prefix of each
/// shard, takes no lock and changes nothing.
///
/// `Table::view_with_tail` queries a table with it. Its own methods may block.
#[derive(Clone, Debug)]
pub struct LogReader {
    folder: PathBuf,
    identity: Identity,
}

impl LogReader {
    /// Opens the log in `folder`.
    ///
    /// # Errors
    /// If there is none, or it is damaged or of a newer format.
    pub fn open(folder: impl Into<PathBuf>) -> StoreResult<Self> {
        let folder = folder.into();
        let absent = || {
            StoreError::io(&folder)(std::io::Error::new(
                std::io::ErrorKind::NotFound,
                "it holds no Freshlake log",
            ))
        };
        Ok(Self { identity: Identity::read(&folder)?.ok_or_else(absent)?, folder })
    }

    /// The shards that the log has now.
    pub fn shards(&self) -> StoreResult<Vec<ShardId>> {
        folder::shards(&self.folder)
    }

    /// A shard's log as it is now. [`ShardLog::refresh`] takes in later frames.
    pub fn shard(&self, shard: &ShardId) -> StoreResult<ShardLog> {
        ShardLog::open(
            self.folder.join(shard.to_string()),
            LogOptions::new().index_interval_bytes,
            false,
        )
    }
}

/// A reader's log as the tail of one view.
pub struct ReadOnlyTail {
    reader: LogReader,
    /// The logs as they were listed, which is before the engine takes its snapshot.
    listed: Mutex<HashMap<ShardId, ShardLog>>,
}

impl ReadOnlyTail {
    /// It serves one view.
    pub fn new(reader: &LogReader) -> Self {
        Self { reader: reader.clone(), listed: Mutex::default() }
    }
}

#[async_trait]
impl StoreFactory for ReadOnlyTail {
    fn tail_id(&self) -> TailId {
        self.reader.identity.tail
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let reader = self.reader.clone();
        reader.identity.check(&reader.folder, table)?;
        let listed =
            blocking(move || folder::list_unreclaimed(&reader.folder, |shard| reader.shard(shard)))
                .await?;
        self.listed
            .lock()
            .extend(listed.iter().map(|(stored, log)| (stored.shard.clone(), log.clone())));
        Ok(listed.into_iter().map(|(stored, _)| stored).collect())
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let (reader, listed) = (self.reader.clone(), self.listed.lock().remove(&spec.shard));
        blocking(move || {
            crate::factory::store(
                listed.map_or_else(|| reader.shard(&spec.shard), Ok)?,
                LogOptions::new(),
                spec,
            )
        })
        .await
    }
}
