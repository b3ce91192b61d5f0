//! The database and its keys. `docs/formats/rocksdb.md` specifies them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use freshlake_store_api::internal::{Frame, unreclaimed};
use freshlake_store_api::{
    Offset, OffsetRange, ShardId, StoreError, StoreResult, StoredShard, TableId, TailId,
};
use rocksdb::{DB, ErrorKind, LogLevel, Options, WriteBatch, WriteOptions};

const FORMAT_VERSION: u32 = 1;
const IDENTITY_KEY: &[u8] = b"identity";
const TABLE_KEY: &[u8] = b"table";
const FRAME_PREFIX: &[u8] = b"frame/";
pub const FRAME_HEADER_BYTES: usize = 32;
/// Deleted frames hold disk until a flush and a compaction, which are worth it after this much.
const COMPACT_AFTER_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub struct Database {
    db: DB,
    folder: PathBuf,
    pub tail_id: TailId,
    deleted_bytes: AtomicU64,
    /// By shard, so that one that is opened again does not delete them.
    pub held: parking_lot::Mutex<std::collections::HashMap<String, crate::shard::Held>>,
}

/// A shard's frames sort by their end offset.
pub fn frame_key(shard: &str, end: Offset) -> Vec<u8> {
    [FRAME_PREFIX, shard.as_bytes(), b"\0", &end.get().to_be_bytes()].concat()
}

fn committed_key(shard: &str) -> Vec<u8> {
    format!("committed/{shard}").into()
}

pub fn frame_header(frame: &Frame<()>) -> Vec<u8> {
    [
        frame.envelope.begin().get(),
        frame.envelope.end().get(),
        frame.rows as i64,
        frame.columns as i64,
    ]
    .map(i64::to_le_bytes)
    .concat()
}

fn parse_frame(key: &[u8], value: &[u8]) -> Option<(String, Frame<()>)> {
    let shard = str::from_utf8(key.get(FRAME_PREFIX.len()..key.len().checked_sub(9)?)?).ok()?;
    let [begin, end, rows, columns] =
        <[[u8; 8]; 4]>::try_from(value.get(..FRAME_HEADER_BYTES)?.as_chunks().0)
            .ok()?
            .map(i64::from_le_bytes);
    let envelope = OffsetRange::covering(begin, end.checked_sub(1)?)?;
    Some((
        shard.into(),
        Frame {
            envelope,
            rows: rows as u64,
            bytes: value.len() as u64,
            columns: columns as usize,
            place: (),
        },
    ))
}

impl Database {
    pub fn open(folder: PathBuf) -> StoreResult<Self> {
        std::fs::create_dir_all(&folder).map_err(StoreError::io(&folder))?;
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_size(32 << 20);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(2);
        // The default would silently drop every write after a damaged one.
        options.set_wal_recovery_mode(rocksdb::DBRecoveryMode::TolerateCorruptedTailRecords);
        let db = DB::open(&options, &folder)
            .map_err(|error| translate(error, folder.display().to_string()))?;
        let mut database = Self {
            db,
            folder,
            tail_id: TailId::random(),
            deleted_bytes: AtomicU64::new(0),
            held: Default::default(),
        };
        match database.get(IDENTITY_KEY)?.as_deref().map(|identity| identity.split_first_chunk()) {
            None if database.db.iterator(rocksdb::IteratorMode::Start).next().is_none() => {
                database.put_durably(
                    IDENTITY_KEY,
                    &[&FORMAT_VERSION.to_le_bytes()[..], &database.tail_id.get().to_le_bytes()]
                        .concat(),
                )?;
            }
            Some(Some((&version, _))) if u32::from_le_bytes(version) > FORMAT_VERSION => {
                return Err(StoreError::NewerFormat {
                    location: database.location(),
                    found: u32::from_le_bytes(version),
                });
            }
            Some(Some((_, id))) if let Ok(id) = id.try_into() => {
                database.tail_id = TailId::new(i64::from_le_bytes(id))
            }
            _ => return Err(database.corrupt("it is not a Freshlake tail")),
        }
        Ok(database)
    }

    pub fn location(&self) -> String {
        self.folder.display().to_string()
    }

    pub fn corrupt(&self, reason: impl std::fmt::Display) -> StoreError {
        StoreError::Corrupt { location: self.location(), reason: reason.to_string() }
    }

    pub fn get(&self, key: &[u8]) -> StoreResult<Option<Vec<u8>>> {
        self.db.get(key).map_err(|error| translate(error, self.location()))
    }

    pub fn put_durably(&self, key: &[u8], value: &[u8]) -> StoreResult<()> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.db.put_opt(key, value, &options).map_err(|error| translate(error, self.location()))
    }

    /// Makes the database this table's, unless it is another's.
    pub fn bind(&self, table: &TableId) -> StoreResult<()> {
        match self.get(TABLE_KEY)?.map(|found| TableId::new(String::from_utf8_lossy(&found))) {
            None => self.put_durably(TABLE_KEY, table.as_str().as_bytes()),
            Some(found) if found == *table => Ok(()),
            Some(found) => Err(StoreError::WrongTable {
                location: self.location(),
                expected: table.clone(),
                found,
            }),
        }
    }

    /// The frames of one shard or of all, in order.
    pub fn frames(&self, shard: Option<&str>) -> StoreResult<BTreeMap<String, Vec<Frame<()>>>> {
        let prefix = shard.map_or(FRAME_PREFIX.to_vec(), |shard| {
            [FRAME_PREFIX, shard.as_bytes(), b"\0"].concat()
        });
        let (mut entries, mut frames) = (self.db.raw_iterator(), BTreeMap::<_, Vec<_>>::new());
        entries.seek(&prefix);
        while let Some((key, value)) = entries.item().filter(|(key, _)| key.starts_with(&prefix)) {
            let (shard, frame) = parse_frame(key, value)
                .ok_or_else(|| self.corrupt("a frame has no valid header"))?;
            frames.entry(shard).or_default().push(frame);
            entries.next();
        }
        entries.status().map(|()| frames).map_err(|error| translate(error, self.location()))
    }

    fn committed(&self, shard: &str) -> StoreResult<Offset> {
        Ok(self
            .get(&committed_key(shard))?
            .and_then(|value| Offset::new(i64::from_le_bytes(value.try_into().ok()?)))
            .unwrap_or_default())
    }

    pub fn list_shards(&self) -> StoreResult<Vec<StoredShard>> {
        let mut listed = Vec::new();
        for (name, frames) in self.frames(None)? {
            let shard = ShardId::parse(&name)
                .ok_or_else(|| self.corrupt(format!("`{name}` is no shard")))?;
            listed.extend(
                unreclaimed(frames.iter().map(|frame| frame.envelope), self.committed(&name)?)
                    .map(|range| StoredShard::new(shard, range)),
            );
        }
        Ok(listed)
    }

    /// Notes a watermark and deletes frames, by their ends and sizes. It needs no sync: the table
    /// has the watermark too.
    pub fn reclaim(
        &self,
        shard: &str,
        watermark: Offset,
        frames: &[(Offset, u64)],
    ) -> StoreResult<()> {
        let mut batch = WriteBatch::default();
        batch.put(committed_key(shard), watermark.get().to_le_bytes());
        frames.iter().for_each(|(end, _)| batch.delete(frame_key(shard, *end)));
        self.db.write(batch).map_err(|error| translate(error, self.location()))?;
        let bytes: u64 = frames.iter().map(|(_, bytes)| bytes).sum();
        if self.deleted_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes >= COMPACT_AFTER_BYTES {
            self.deleted_bytes.store(0, Ordering::Relaxed);
            self.db.flush().map_err(|error| translate(error, self.location()))?;
            self.db.compact_range(
                Some(frame_key(shard, Offset::ZERO)),
                Some(frame_key(shard, watermark)),
            );
        }
        Ok(())
    }
}

fn translate(error: rocksdb::Error, location: String) -> StoreError {
    match error.kind() {
        ErrorKind::IOError if error.as_ref().contains("LOCK:") => StoreError::InUse { location },
        ErrorKind::Corruption => StoreError::Corrupt { location, reason: error.into_string() },
        _ => StoreError::other(format!("RocksDB in {location}: {error}")),
    }
}
