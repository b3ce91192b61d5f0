//! The bytes of a key sidecar: a data file's keys in order, with their positions.
//!
//! A sidecar is a header, a [`Directory`], and then each [`Block`] of keys. The header has the
//! directory's checksum and the directory has each block's, so a search can read and check only the
//! blocks that it needs. `docs/formats/key-sidecar.md` specifies the bytes.
//!
//! A sidecar names its *owner*, which is the file that its keys are of. It is refused if it is read
//! for any other.

mod block;
mod directory;
mod packing;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::internal::{Key, Keys};

use self::block::Positions;
pub use self::block::{BLOCK_KEYS, Block};
pub use self::directory::Directory;
use crate::base::bytes_reader::{BytesReader, put_sized};
use crate::base::error::corrupt;
use crate::base::{Error, Result};

const MAGIC: [u8; 4] = *b"FLKX";
const FORMAT_VERSION: u32 = 1;

/// The header is the magic, the version, the directory's length and the directory's checksum.
const HEADER_BYTES: usize = 16;
const DIRECTORY_CHECKSUM_OFFSET: usize = 12;

/// A whole sidecar, both encoded and decoded.
#[derive(Clone)]
pub struct Sidecar {
    /// What is stored.
    pub bytes: Bytes,
    pub directory: Arc<Directory>,
    pub blocks: Vec<Arc<Block>>,
}

/// A file's keys in order, and the position of each.
pub struct SortedKeys {
    keys: Keys,
    /// `None` if the file's rows were already in key order.
    positions: Option<Vec<u32>>,
}

impl SortedKeys {
    /// Sorts keys that are in the order of their file's rows.
    pub fn sort(keys: Keys) -> Self {
        if keys.is_sorted() {
            return Self { keys, positions: None };
        }
        let positions = keys.sorted_rows();
        Self { keys: keys.take(&positions), positions: Some(positions) }
    }

    /// Encodes the keys as the sidecar of the file `owner`.
    pub fn into_sidecar(self, owner: &str) -> Sidecar {
        let rows = self.keys.len();
        let block_at = |start: usize| Arc::new(self.block(start..rows.min(start + BLOCK_KEYS)));
        let blocks: Vec<_> = (0..rows).step_by(BLOCK_KEYS).map(block_at).collect();

        let is_file_sorted = self.positions.is_none();
        let mut directory_bytes = Vec::new();
        put_sized(&mut directory_bytes, owner.as_bytes());
        directory_bytes.extend((rows as u32).to_le_bytes());
        directory_bytes.push(u8::from(is_file_sorted));

        let mut block_bytes = Vec::new();
        for block in &blocks {
            let start = block_bytes.len();
            block.encode(&mut block_bytes);
            put_directory_entry(&mut directory_bytes, &block.keys, &block_bytes[start..]);
        }

        let header = [
            MAGIC,
            FORMAT_VERSION.to_le_bytes(),
            (directory_bytes.len() as u32).to_le_bytes(),
            crc32fast::hash(&directory_bytes).to_le_bytes(),
        ];
        let bytes = [header.as_flattened(), &directory_bytes, &block_bytes].concat();
        let directory = Directory::parse(&directory_bytes, owner).expect("it was just encoded");
        Sidecar { bytes: bytes.into(), directory: Arc::new(directory), blocks }
    }

    fn block(&self, rows: Range<usize>) -> Block {
        let mut keys = Keys::with_capacity(rows.len());
        keys.extend_from(&self.keys, rows.clone());
        let positions = match &self.positions {
            Some(positions) => Positions::Listed(positions[rows].to_vec()),
            None => Positions::Consecutive { first: rows.start as u32 },
        };
        Block { keys, positions }
    }
}

/// Appends what the directory says of the block that has these keys and these bytes.
fn put_directory_entry(out: &mut Vec<u8>, keys: &Keys, block_bytes: &[u8]) {
    out.extend((block_bytes.len() as u32).to_le_bytes());
    out.extend(crc32fast::hash(block_bytes).to_le_bytes());
    put_key(out, keys.get(0));
    put_key(out, keys.get(keys.len() - 1));
}

fn put_key(out: &mut Vec<u8>, key: Key<'_>) {
    out.extend(key.head.to_le_bytes());
    put_sized(out, key.rest);
}

/// How many bytes hold a sidecar's header and its directory, as the header at `start` says.
///
/// # Errors
/// If the bytes are not the start of a sidecar, or are of a later format.
pub fn directory_end(start: &[u8], path: &str) -> Result<usize> {
    let not_a_sidecar = || corrupt(path, "it is not a key file");
    let mut reader = BytesReader::new(start);
    if reader.array::<4>() != Some(MAGIC) {
        return Err(not_a_sidecar());
    }

    let version = reader.u32().ok_or_else(not_a_sidecar)?;
    if version > FORMAT_VERSION {
        return Err(Error::NewerFormat { what: path.into(), found: version });
    }
    if version != FORMAT_VERSION {
        return Err(not_a_sidecar());
    }

    let directory_length = reader.u32().ok_or_else(not_a_sidecar)?;
    Ok(HEADER_BYTES + directory_length as usize)
}

/// Every key of a whole sidecar, in order. `path` names the sidecar in messages.
///
/// # Errors
/// If the bytes are cut short, damaged or of a later format, or if they are not `owner`'s.
pub fn decode_keys(bytes: &[u8], path: &str, owner: &str) -> Result<Keys> {
    let directory = Directory::decode(bytes, path, owner)?;

    let mut keys = Keys::default();
    for number in 0..directory.blocks() {
        let range = directory.place(number);
        // A block that runs past the end is read as empty, and so is refused as damaged.
        let block_bytes = bytes.get(range.start as usize..range.end as usize).unwrap_or_default();
        let block = directory.decode_block(number, block_bytes, path)?;
        keys.extend_from(&block.keys, 0..block.keys.len());
    }
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sidecar() -> Sidecar {
        SortedKeys::sort(Keys::from_heads(vec![12, 16, 10])).into_sidecar("owner")
    }

    #[test]
    fn keys_are_sorted_and_keep_their_positions() {
        let sidecar = sidecar();
        let keys = decode_keys(&sidecar.bytes, "path", "owner").unwrap();
        assert_eq!(keys.heads(), [10, 12, 16]);
        assert_eq!([0, 1, 2].map(|row| sidecar.blocks[0].position(row)), [2, 0, 1]);
        assert!(!sidecar.directory.is_file_sorted);
    }

    #[test]
    fn a_sidecar_is_refused_for_another_owner() {
        assert!(decode_keys(&sidecar().bytes, "path", "other").is_err());
    }

    #[test]
    fn damage_to_any_byte_is_found() {
        let bytes = sidecar().bytes.to_vec();
        for offset in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[offset] ^= 1;
            assert!(decode_keys(&damaged, "path", "owner").is_err(), "flipped at {offset}");
            assert!(decode_keys(&bytes[..offset], "path", "owner").is_err(), "cut at {offset}");
        }
    }

    #[test]
    fn a_later_version_is_told_from_damage() {
        let error = directory_end(b"FLKX\x02\0\0\0", "path").unwrap_err();
        assert!(matches!(error, Error::NewerFormat { found: 2, .. }));
    }
}
