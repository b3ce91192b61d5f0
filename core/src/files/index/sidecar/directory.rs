//! A sidecar's directory, which tells a search the blocks that it must read.

use std::ops::Range;

use freshlake_store_api::internal::{Key, Keys};

use super::block::{BLOCK_KEYS, Block};
use super::{DIRECTORY_CHECKSUM_OFFSET, HEADER_BYTES, directory_end};
use crate::base::Result;
use crate::base::bytes_reader::BytesReader;
use crate::base::cache::Cached;
use crate::base::error::corrupt;

/// Which keys each block of a sidecar holds, and where the block lies.
pub struct Directory {
    /// How many keys the blocks have in all, which is how many rows the data file has.
    pub rows: usize,
    /// Whether the data file is itself in key order, so that positions need no storing.
    pub is_file_sorted: bool,
    /// The least key of each block.
    first_keys: Keys,
    /// The greatest key of each block.
    last_keys: Keys,
    stored_blocks: Vec<StoredBlock>,
}

struct StoredBlock {
    /// Counted from the start of the sidecar.
    byte_range: Range<u64>,
    checksum: u32,
}

impl Cached for Directory {
    fn bytes(&self) -> usize {
        let key_bytes = self.first_keys.bytes() + self.last_keys.bytes();
        size_of::<Self>() + key_bytes + size_of_val(&self.stored_blocks[..])
    }

    fn parts(&self) -> u64 {
        self.blocks() as u64
    }
}

impl Directory {
    /// Decodes the directory from the `start` of a sidecar, which must reach at least to the
    /// directory's end. `path` names the sidecar in messages.
    ///
    /// # Errors
    /// If the bytes are cut short, damaged or of a later format, or if they are not `owner`'s.
    pub fn decode(start: &[u8], path: &str, owner: &str) -> Result<Self> {
        let damaged = || corrupt(path, "its directory fails its checksum");
        let end = directory_end(start, path)?;
        let bytes = start.get(HEADER_BYTES..end).ok_or_else(damaged)?;

        let checksum = crc32fast::hash(bytes).to_le_bytes();
        if checksum != start[DIRECTORY_CHECKSUM_OFFSET..HEADER_BYTES] {
            return Err(damaged());
        }
        Self::parse(bytes, owner).ok_or_else(damaged)
    }

    /// Parses the directory's own bytes. `None` if they are malformed, or have another owner.
    pub(super) fn parse(bytes: &[u8], owner: &str) -> Option<Self> {
        let mut reader = BytesReader::new(bytes);
        if reader.sized()? != owner.as_bytes() {
            return None;
        }
        let rows = reader.u32()? as usize;
        let is_file_sorted = reader.u8()? == 1;

        let mut first_keys = Keys::default();
        let mut last_keys = Keys::default();
        let mut stored_blocks = Vec::new();
        // The blocks lie back to back after the directory.
        let mut start = (HEADER_BYTES + bytes.len()) as u64;
        for _ in 0..rows.div_ceil(BLOCK_KEYS) {
            let end = start + u64::from(reader.u32()?);
            let checksum = reader.u32()?;
            stored_blocks.push(StoredBlock { byte_range: start..end, checksum });
            first_keys.push(read_key(&mut reader)?);
            last_keys.push(read_key(&mut reader)?);
            start = end;
        }
        Some(Self { rows, is_file_sorted, first_keys, last_keys, stored_blocks })
    }

    /// How many blocks there are.
    pub fn blocks(&self) -> usize {
        self.stored_blocks.len()
    }

    /// The range of the sidecar's bytes that holds a block.
    pub fn place(&self, block: usize) -> Range<u64> {
        self.stored_blocks[block].byte_range.clone()
    }

    /// The first block that may hold `key` or a greater one, or the number of blocks if none may.
    pub fn first_block_for(&self, key: Key<'_>) -> usize {
        self.last_keys.seek(0, key)
    }

    /// The number of each block that may hold some of the sorted, distinct `keys`, with the range
    /// of `keys` that lie within its bounds.
    pub fn blocks_for(&self, keys: &Keys) -> Vec<(usize, Range<usize>)> {
        let mut searches = Vec::new();
        let mut block = 0;
        let mut next_key = 0;
        while next_key < keys.len() {
            // Skip the blocks that end before the next key, then the keys before that block.
            block = self.last_keys.seek(block, keys.get(next_key));
            if block == self.blocks() {
                break;
            }
            let begin = keys.seek(next_key, self.first_keys.get(block));

            // Another writer may have left a key twice. So the block's last key may go on in the
            // next block, and is sought in both.
            let last_in_block = self.last_keys.get(block);
            next_key = keys.seek(begin, last_in_block);
            let is_last_sought = next_key < keys.len() && keys.get(next_key) == last_in_block;
            let end = next_key + usize::from(is_last_sought);

            if begin < end {
                searches.push((block, begin..end));
            }
            block += 1;
        }
        searches
    }

    /// Decodes a block from the bytes at its [`place`](Self::place) in the sidecar at `path`.
    ///
    /// # Errors
    /// If the bytes fail their checksum or are malformed.
    pub fn decode_block(&self, number: usize, bytes: &[u8], path: &str) -> Result<Block> {
        let damaged = || corrupt(path, format!("block {number} fails its checksum"));
        if crc32fast::hash(bytes) != self.stored_blocks[number].checksum {
            return Err(damaged());
        }

        let keys_before = number * BLOCK_KEYS;
        let count = BLOCK_KEYS.min(self.rows - keys_before);
        let first_head = self.first_keys.get(number).head;
        let first_position = self.is_file_sorted.then_some(keys_before as u32);
        Block::decode(bytes, first_head, count, first_position).ok_or_else(damaged)
    }
}

fn read_key<'a>(reader: &mut BytesReader<'a>) -> Option<Key<'a>> {
    let head = reader.u64()?;
    let rest = reader.sized()?;
    Some(Key { head, rest })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::SortedKeys;
    use super::*;

    fn directory_of(heads: Vec<u64>) -> Arc<Directory> {
        SortedKeys::sort(Keys::from_heads(heads)).into_sidecar("owner").directory
    }

    #[test]
    fn keys_are_sought_in_the_blocks_whose_bounds_hold_them() {
        // The blocks hold the even numbers 0 to 8190, 8192 to 16382, and 16384.
        let directory = directory_of((0..=16_384).step_by(2).collect());
        let cases = [
            (vec![], Vec::<(usize, Range<usize>)>::new()),
            (vec![0], vec![(0, 0..1)]),
            (vec![8191], vec![]),
            (vec![5, 8190, 8192], vec![(0, 0..2), (1, 2..3)]),
            (vec![16_384, 20_000], vec![(2, 0..1)]),
        ];
        for (heads, expected) in cases {
            let keys = Keys::from_heads(heads);
            assert_eq!(directory.blocks_for(&keys), expected, "{keys:?}");
        }
    }

    #[test]
    fn a_repeated_key_is_sought_in_each_of_its_blocks() {
        let directory = directory_of(vec![7; BLOCK_KEYS + 1]);
        assert_eq!(directory.blocks_for(&Keys::from_heads(vec![7])), [(0, 0..1), (1, 0..1)]);
    }
}
