//! The log's folder: which shards it has, and how far each one is committed.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use freshlake_store_api::framed::unreclaimed_range;
use freshlake_store_api::{Offset, ShardId, StoreError, StoreResult, StoredShard};

use crate::ShardLog;

const COMMITTED_FILE: &str = "committed";

/// Lists a folder's entries in order. A folder that does not exist has none.
pub fn entries(folder: &Path) -> StoreResult<Vec<PathBuf>> {
    let listing = match std::fs::read_dir(folder) {
        Ok(listing) => listing,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(StoreError::io(folder)(error)),
    };

    let mut paths = Vec::new();
    for entry in listing {
        let entry = entry.map_err(StoreError::io(folder))?;
        paths.push(entry.path());
    }
    paths.sort();
    Ok(paths)
}

/// Lists the shards in order. A shard's relative path is its id as text, such as `day=1/bucket-0`.
pub fn shards(folder: &Path) -> StoreResult<Vec<ShardId>> {
    let mut shards = Vec::new();
    let mut unvisited = vec![String::new()];
    while let Some(parent) = unvisited.pop() {
        for path in entries(&folder.join(&parent))? {
            if !path.is_dir() || path.is_symlink() {
                continue;
            }
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };

            let is_partition = name.contains('=');
            if is_partition {
                unvisited.push(format!("{parent}{name}/"));
            } else if let Some(shard) = ShardId::parse(&format!("{parent}{name}")) {
                shards.push(shard);
            }
        }
    }
    shards.sort();
    Ok(shards)
}

/// A shard that has unreclaimed rows, and the log that was opened to find them.
pub struct ListedShard {
    pub stored: StoredShard,
    pub log: ShardLog,
}

/// Opens every shard with `open`, and returns those that have rows above their noted watermark.
pub fn list_unreclaimed(
    folder: &Path,
    open: impl Fn(&ShardId) -> StoreResult<ShardLog>,
) -> StoreResult<Vec<ListedShard>> {
    let mut listed = Vec::new();
    for shard in shards(folder)? {
        let log = open(&shard)?;
        let committed = read_committed(log.folder()).unwrap_or_default();
        let frames = log.frames_from(committed)?;

        let envelopes = frames.iter().map(|frame| frame.envelope);
        if let Some(range) = unreclaimed_range(envelopes, committed) {
            listed.push(ListedShard { stored: StoredShard::new(shard, range), log });
        }
    }
    Ok(listed)
}

/// Notes a shard's watermark in its folder.
///
/// The note is written in place and never synced. The table has the watermark too, so a lost or
/// torn note only causes some committed rows to be listed as unreclaimed.
pub fn note_committed(shard_folder: &Path, watermark: Offset) -> StoreResult<()> {
    let path = shard_folder.join(COMMITTED_FILE);
    let opened = File::options().write(true).create(true).truncate(false).open(&path);
    let mut file = opened.map_err(StoreError::io(&path))?;
    file.write_all(format_note(watermark).as_bytes()).map_err(StoreError::io(&path))
}

/// Returns `None` if the note is missing, unreadable or torn.
fn read_committed(shard_folder: &Path) -> Option<Offset> {
    let note = std::fs::read_to_string(shard_folder.join(COMMITTED_FILE)).ok()?;
    parse_note(&note)
}

/// Every note has the same length, so a new one overwrites all of the old.
fn format_note(watermark: Offset) -> String {
    let digits = format!("{:020}", watermark.get());
    let checksum = crc32fast::hash(digits.as_bytes());
    format!("{digits} {checksum:08x}\n")
}

fn parse_note(note: &str) -> Option<Offset> {
    let (digits, checksum) = note.trim_end().split_once(' ')?;
    let checksum = u32::from_str_radix(checksum, 16).ok()?;
    if checksum != crc32fast::hash(digits.as_bytes()) {
        return None;
    }
    Offset::new(digits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_have_one_length_and_parse_back() {
        for watermark in [Offset::ZERO, Offset::new(42).unwrap(), Offset::MAX] {
            let note = format_note(watermark);
            assert_eq!(note.len(), 30);
            assert_eq!(parse_note(&note), Some(watermark));
        }
    }

    #[test]
    fn a_torn_note_is_ignored() {
        let note = format_note(Offset::new(42).unwrap());
        let changed = note.replacen("42", "43", 1);
        for torn in ["", &note[..20], &note[..21], changed.as_str()] {
            assert_eq!(parse_note(torn), None, "{torn:?}");
        }
    }
}
