//! The RocksDB database that all of a table's shards share.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use freshlake_store_api::framed::{Frame, unreclaimed_range};
use freshlake_store_api::{Offset, ShardId, StoreError, StoreResult, StoredShard, TableId, TailId};
use parking_lot::Mutex;
use rocksdb::{
    DB, DBRecoveryMode, ErrorKind, IteratorMode, LogLevel, Options, WriteBatch, WriteOptions,
};

use crate::format::{self, FRAME_PREFIX, IDENTITY_KEY, Identity, TABLE_KEY, frame_key};
use crate::shard::{PinnedFrames, StoredFrame};

/// Deleted frames take up disk until a flush and a compaction. Those are run once this much is due.
const COMPACT_AFTER_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub struct Database {
    db: DB,
    folder: PathBuf,
    pub tail_id: TailId,
    /// The bytes of the frames that have been deleted since the last compaction.
    deleted_bytes: AtomicU64,
    /// For each closed shard, the frames that views still hold. If the shard is opened again, it
    /// takes these over, so that it does not delete a frame from under a view.
    pub pins_of_closed_shards: Mutex<HashMap<String, PinnedFrames>>,
}

impl Database {
    pub fn open(folder: PathBuf) -> StoreResult<Self> {
        std::fs::create_dir_all(&folder).map_err(StoreError::io(&folder))?;
        let db = DB::open(&database_options(), &folder)
            .map_err(|error| to_store_error(error, folder.display().to_string()))?;

        let mut database = Self {
            db,
            folder,
            tail_id: TailId::random(),
            deleted_bytes: AtomicU64::new(0),
            pins_of_closed_shards: Mutex::default(),
        };
        database.load_or_store_identity()?;
        Ok(database)
    }

    /// Adopts the stored tail id, or stores the random one if the database is new.
    fn load_or_store_identity(&mut self) -> StoreResult<()> {
        let stored = self.get(IDENTITY_KEY)?;
        if stored.is_none() && self.is_empty() {
            return self.put_durably(IDENTITY_KEY, &format::encode_identity(self.tail_id));
        }

        match stored.as_deref().map(format::decode_identity) {
            Some(Identity::Tail(tail_id)) => {
                self.tail_id = tail_id;
                Ok(())
            }
            Some(Identity::NewerFormat(found)) => {
                Err(StoreError::NewerFormat { location: self.location(), found })
            }
            Some(Identity::Malformed) | None => Err(self.corrupt("it is not a Freshlake tail")),
        }
    }

    fn is_empty(&self) -> bool {
        self.db.iterator(IteratorMode::Start).next().is_none()
    }

    pub fn location(&self) -> String {
        self.folder.display().to_string()
    }

    pub fn corrupt(&self, reason: impl std::fmt::Display) -> StoreError {
        StoreError::Corrupt { location: self.location(), reason: reason.to_string() }
    }

    fn error(&self, error: rocksdb::Error) -> StoreError {
        to_store_error(error, self.location())
    }

    pub fn get(&self, key: &[u8]) -> StoreResult<Option<Vec<u8>>> {
        self.db.get(key).map_err(|error| self.error(error))
    }

    /// Returns once RocksDB has synced its write-ahead log.
    pub fn put_durably(&self, key: &[u8], value: &[u8]) -> StoreResult<()> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.db.put_opt(key, value, &options).map_err(|error| self.error(error))
    }

    /// Records that the database belongs to this table, or fails if it belongs to another.
    pub fn bind(&self, table: &TableId) -> StoreResult<()> {
        let Some(stored) = self.get(TABLE_KEY)? else {
            return self.put_durably(TABLE_KEY, table.as_str().as_bytes());
        };

        let found = TableId::new(String::from_utf8_lossy(&stored));
        if found == *table {
            return Ok(());
        }
        Err(StoreError::WrongTable { location: self.location(), expected: table.clone(), found })
    }

    /// Lists one shard's frames, oldest first.
    pub fn frames_of(&self, shard: &str) -> StoreResult<Vec<Frame<()>>> {
        let by_shard = self.frames_by_shard(&format::shard_prefix(shard))?;
        Ok(by_shard.into_values().flatten().collect())
    }

    /// Lists the frames whose keys start with `prefix`, oldest first within each shard.
    fn frames_by_shard(&self, prefix: &[u8]) -> StoreResult<BTreeMap<String, Vec<Frame<()>>>> {
        let mut by_shard = BTreeMap::<String, Vec<_>>::new();
        let mut entries = self.db.raw_iterator();
        entries.seek(prefix);
        while let Some((key, value)) = entries.item()
            && key.starts_with(prefix)
        {
            let invalid = || self.corrupt("a frame has no valid header");
            let shard = format::shard_of_frame_key(key).ok_or_else(invalid)?;
            let frame = format::decode_frame(value).ok_or_else(invalid)?;
            by_shard.entry(shard.to_owned()).or_default().push(frame);
            entries.next();
        }

        // An iterator that fails simply ends, and only its status tells the difference.
        entries.status().map_err(|error| self.error(error))?;
        Ok(by_shard)
    }

    /// Returns the last watermark that was noted for a shard, or zero if none can be found.
    fn committed(&self, shard: &str) -> StoreResult<Offset> {
        let value = self.get(&format::committed_key(shard))?;
        let watermark = value.as_deref().and_then(format::decode_watermark);
        Ok(watermark.unwrap_or_default())
    }

    /// Lists the shards that have rows above their noted watermark.
    pub fn list_shards(&self) -> StoreResult<Vec<StoredShard>> {
        let mut listed = Vec::new();
        for (name, frames) in self.frames_by_shard(FRAME_PREFIX)? {
            let Some(shard) = ShardId::parse(&name) else {
                return Err(self.corrupt(format!("`{name}` is no shard")));
            };

            let committed = self.committed(&name)?;
            let envelopes = frames.iter().map(|frame| frame.envelope);
            if let Some(range) = unreclaimed_range(envelopes, committed) {
                listed.push(StoredShard::new(shard, range));
            }
        }
        Ok(listed)
    }

    /// Notes a shard's watermark and deletes these frames, in one atomic write.
    ///
    /// The write is not synced. The table has the watermark too, so if a crash undoes the write,
    /// the next open still ignores the frames.
    pub fn reclaim(
        &self,
        shard: &str,
        watermark: Offset,
        frames: &[StoredFrame],
    ) -> StoreResult<()> {
        let mut batch = WriteBatch::default();
        batch.put(format::committed_key(shard), watermark.get().to_le_bytes());
        for frame in frames {
            batch.delete(frame_key(shard, frame.end));
        }
        self.db.write(batch).map_err(|error| self.error(error))?;

        let bytes: u64 = frames.iter().map(|frame| frame.bytes).sum();
        let deleted_before = self.deleted_bytes.fetch_add(bytes, Ordering::Relaxed);
        if deleted_before + bytes >= COMPACT_AFTER_BYTES {
            self.deleted_bytes.store(0, Ordering::Relaxed);
            self.compact(shard, watermark)?;
        }
        Ok(())
    }

    /// Frees the disk space of a shard's deleted frames.
    fn compact(&self, shard: &str, watermark: Offset) -> StoreResult<()> {
        self.db.flush().map_err(|error| self.error(error))?;

        let first_key = frame_key(shard, Offset::ZERO);
        let last_key = frame_key(shard, watermark);
        self.db.compact_range(Some(first_key), Some(last_key));
        Ok(())
    }
}

fn database_options() -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_write_buffer_size(32 << 20);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    // The default would silently drop every write after a damaged one.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options
}

fn to_store_error(error: rocksdb::Error, location: String) -> StoreError {
    match error.kind() {
        // RocksDB has no error kind for a locked database, but its message names the lock file.
        ErrorKind::IOError if error.as_ref().contains("LOCK:") => StoreError::InUse { location },
        ErrorKind::Corruption => StoreError::Corrupt { location, reason: error.into_string() },
        _ => StoreError::other(format!("RocksDB in {location}: {error}")),
    }
}
