//! The log's folder: its identity, its shards, and each one's committed offset.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use freshlake_store_api::internal::unreclaimed;
use freshlake_store_api::{Offset, ShardId, StoreError, StoreResult, StoredShard, TableId, TailId};

use crate::format::FORMAT_VERSION;
use crate::{ShardLog, disk};

const IDENTITY_FILE: &str = "identity";
const COMMITTED_FILE: &str = "committed";

#[derive(Clone, Debug)]
pub struct Identity {
    pub tail: TailId,
    pub table: Option<TableId>,
}

impl Identity {
    pub fn read(folder: &Path) -> StoreResult<Option<Self>> {
        let path = folder.join(IDENTITY_FILE);
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => String::from_utf8_lossy(&read.map_err(StoreError::io(&path))?).into_owned(),
        };
        let value = |name: &str| {
            text.split_inclusive('\n')
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.strip_suffix('\n'))
        };
        let location = path.display().to_string();
        match (
            value("freshlake-log").and_then(|version| version.parse().ok()),
            value("tail").and_then(|id| id.parse().ok()),
            value("table"),
        ) {
            (Some(found), ..) if found > FORMAT_VERSION => {
                Err(StoreError::NewerFormat { location, found })
            }
            (Some(_), Some(tail), Some(table)) => Ok(Some(Self {
                tail: TailId::new(tail),
                table: (!table.is_empty()).then(|| TableId::new(table)),
            })),
            _ => Err(StoreError::Corrupt { location, reason: "it is not a log's identity".into() }),
        }
    }

    pub fn write(&self, folder: &Path) -> StoreResult<()> {
        let (path, draft) = (folder.join(IDENTITY_FILE), folder.join("identity.new"));
        let write = || {
            let mut file = File::create(&draft)?;
            write!(
                file,
                "freshlake-log {FORMAT_VERSION}\ntail {}\ntable {}\n",
                self.tail.get(),
                self.table.as_ref().map_or("", TableId::as_str)
            )?;
            file.sync_all()
                .and_then(|()| std::fs::rename(&draft, &path))
                .and_then(|()| disk::sync_folder(folder))
        };
        write().map_err(StoreError::io(&path))
    }

    pub fn check(&self, folder: &Path, table: &TableId) -> StoreResult<()> {
        match self.table.clone().filter(|found| found != table) {
            Some(found) => Err(StoreError::WrongTable {
                location: folder.display().to_string(),
                expected: table.clone(),
                found,
            }),
            None => Ok(()),
        }
    }
}

/// A folder's entries in order; none if it does not exist.
pub fn entries(folder: &Path) -> StoreResult<Vec<PathBuf>> {
    let mut paths = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(StoreError::io(folder))?,
    };
    paths.sort();
    Ok(paths)
}

/// Each shard is in the folder that it displays as.
pub fn shards(folder: &Path) -> StoreResult<Vec<ShardId>> {
    let (mut shards, mut unvisited) = (Vec::new(), vec![String::new()]);
    while let Some(parent) = unvisited.pop() {
        for name in entries(&folder.join(&parent))?
            .iter()
            .filter(|path| path.is_dir() && !path.is_symlink())
            .filter_map(|path| path.file_name()?.to_str())
        {
            if name.contains('=') {
                unvisited.push(format!("{parent}{name}/"))
            } else {
                shards.extend(ShardId::parse(&format!("{parent}{name}")))
            }
        }
    }
    shards.sort();
    Ok(shards)
}

/// It is written in place and never synced: the table has the watermark too, and a lost or torn
/// note only lists some committed rows as unreclaimed.
pub fn note_committed(shard_folder: &Path, watermark: Offset) -> StoreResult<()> {
    let (path, digits) = (shard_folder.join(COMMITTED_FILE), format!("{:020}", watermark.get()));
    let note = format!("{digits} {:08x}\n", crc32fast::hash(digits.as_bytes()));
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path)
        .and_then(|mut file| file.write_all(note.as_bytes()))
        .map_err(StoreError::io(&path))
}

fn committed(shard_folder: &Path) -> Option<Offset> {
    let note = std::fs::read_to_string(shard_folder.join(COMMITTED_FILE)).ok()?;
    let (digits, _) = note.trim_end().split_once(' ').filter(|(digits, sum)| {
        u32::from_str_radix(sum, 16) == Ok(crc32fast::hash(digits.as_bytes()))
    })?;
    Offset::new(digits.parse().ok()?)
}

/// The shards with unreclaimed rows, each opened by `open`.
pub fn list_unreclaimed(
    folder: &Path,
    open: impl Fn(&ShardId) -> StoreResult<ShardLog>,
) -> StoreResult<Vec<(StoredShard, ShardLog)>> {
    let mut listed = Vec::new();
    for shard in shards(folder)? {
        let log = open(&shard)?;
        let committed = committed(&log.0.folder).unwrap_or_default();
        let range =
            unreclaimed(log.frames_from(committed)?.iter().map(|frame| frame.envelope), committed);
        listed.extend(range.map(|range| (StoredShard::new(shard, range), log)));
    }
    Ok(listed)
}
