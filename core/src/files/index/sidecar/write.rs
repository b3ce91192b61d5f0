//! From a file's keys, in the order of its rows, to its sidecar or to a plain list.

use std::ops::Range;

use bytes::Bytes;
use freshlake_store_api::internal::Keys;

use super::block::{Block, MAX_BLOCK_KEYS, copy_exactly};
use super::encoder::{RunEncoder, Shape, Sidecar};
use super::{Format, decode_keys, start_directory, with_header};
use crate::base::bytes_reader::put_sized;

/// How much of a new file's run is kept decoded for the index cache. The rest is read when needed.
const MAX_KEPT_BYTES: usize = 16 << 20;

/// Takes the keys of a file that is being written. While they come in order, they are encoded at
/// once. Otherwise all of them wait to be sorted.
#[derive(Default)]
pub struct SidecarBuilder {
    /// The first keys, if they and those that wait are in order.
    encoded: Option<RunEncoder>,
    waiting: Keys,
    is_unsorted: bool,
}

impl SidecarBuilder {
    /// Adds the keys of the next rows.
    pub fn push(&mut self, keys: &Keys) {
        if !self.is_unsorted && !self.stays_sorted_with(keys) {
            self.take_back_encoded();
        }
        self.waiting.extend_from(keys, 0..keys.len());
        if !self.is_unsorted && self.waiting.len() > MAX_BLOCK_KEYS {
            self.encode_whole_blocks();
        }
    }

    /// About how much memory the keys would take if all were decoded.
    pub fn decoded_bytes(&self) -> usize {
        self.waiting.bytes() + self.encoded.as_ref().map_or(0, |encoder| encoder.decoded_bytes)
    }

    /// The sidecar of the file `owner`.
    pub fn finish(mut self, owner: &str) -> Sidecar {
        if self.encoded.is_some() {
            self.encode_whole_blocks();
        }
        let Some(mut encoder) = self.encoded else {
            return SortedKeys::sort(self.waiting).encode(owner, MAX_KEPT_BYTES);
        };
        if !self.waiting.is_empty() {
            encoder.push(block_in_order(&self.waiting, 0..self.waiting.len(), encoder.rows));
        }
        encoder.finish(owner, true)
    }

    fn stays_sorted_with(&self, keys: &Keys) -> bool {
        let last = self.waiting.last().or_else(|| self.encoded.as_ref()?.last_key());
        let follows = keys.iter().next().is_none_or(|first| last <= Some(first));
        follows && keys.is_sorted()
    }

    fn encode_whole_blocks(&mut self) {
        let waiting = std::mem::take(&mut self.waiting);
        let encoder = self.encoded.get_or_insert_with(|| {
            let shape = Shape::of(&block_in_order(&waiting, 0..MAX_BLOCK_KEYS, 0));
            RunEncoder::new(shape, MAX_KEPT_BYTES)
        });

        let block_keys = encoder.shape.block_keys;
        let whole = waiting.len() - waiting.len() % block_keys;
        for start in (0..whole).step_by(block_keys) {
            encoder.push(block_in_order(&waiting, start..start + block_keys, encoder.rows));
        }
        self.waiting.extend_from(&waiting, whole..waiting.len());
    }

    fn take_back_encoded(&mut self) {
        self.is_unsorted = true;
        let Some(encoder) = self.encoded.take() else { return };

        let bytes = Bytes::from(encoder.finish("", true).bytes);
        let mut keys = decode_keys(&bytes, "", "").expect("they were just encoded");
        keys.extend_from(&self.waiting, 0..self.waiting.len());
        self.waiting = keys;
    }
}

/// All of a file's keys, and their order.
pub struct SortedKeys {
    /// In the order of the file's rows.
    keys: Keys,
    /// The position of the key of each rank. `None` if the rows were already in key order.
    positions: Option<Vec<u32>>,
}

impl SortedKeys {
    /// Sorts keys that are in the order of their file's rows.
    pub fn sort(keys: Keys) -> Self {
        let positions = if keys.is_sorted() { None } else { Some(keys.sorted_rows()) };
        Self { keys, positions }
    }

    /// Encodes the keys as the sidecar of the file `owner`, which comes with all its blocks.
    pub fn into_sidecar(self, owner: &str) -> Sidecar {
        self.encode(owner, usize::MAX)
    }

    fn encode(self, owner: &str, max_kept_bytes: usize) -> Sidecar {
        let shape = if self.keys.len() > MAX_BLOCK_KEYS {
            Shape::of(&self.block(0..MAX_BLOCK_KEYS))
        } else {
            Shape::ONE_BLOCK
        };

        let mut encoder = RunEncoder::new(shape, max_kept_bytes);
        for block in self.blocks(shape.block_keys) {
            encoder.push(block);
        }
        encoder.finish(owner, self.positions.is_none())
    }

    /// Encodes the keys in format 1, for a file that is only ever read whole. Such a file would gain
    /// nothing from format 2, and release 0.1.0 could not commit the value that names it.
    pub fn into_list(self, owner: &str) -> Bytes {
        let mut directory = start_directory(owner, self.keys.len(), self.positions.is_none());
        let mut block_bytes = Vec::new();
        for block in self.blocks(MAX_BLOCK_KEYS) {
            let start = block_bytes.len();
            block.encode(&mut block_bytes);

            let encoded = &block_bytes[start..];
            directory.extend((encoded.len() as u32).to_le_bytes());
            directory.extend(crc32fast::hash(encoded).to_le_bytes());
            for key in [block.first_key(), block.last_key()] {
                directory.extend(key.head.to_le_bytes());
                put_sized(&mut directory, key.rest);
            }
        }
        [with_header(Format::One, &directory), block_bytes].concat().into()
    }

    fn blocks(&self, block_keys: usize) -> impl Iterator<Item = Block> {
        let rows = self.keys.len();
        let block_at = move |start: usize| self.block(start..rows.min(start + block_keys));
        (0..rows).step_by(block_keys).map(block_at)
    }

    fn block(&self, ranks: Range<usize>) -> Block {
        let first_rank = ranks.start;
        let Some(positions) = &self.positions else {
            return block_in_order(&self.keys, ranks, first_rank);
        };

        let positions = positions[ranks].to_vec();
        let keys = copy_exactly(&self.keys, positions.iter().map(|&position| position as usize));
        Block { keys, first_rank, positions: Some(positions) }
    }
}

/// Some rows of `keys` as a block of a file that is in key order.
fn block_in_order(keys: &Keys, rows: Range<usize>, first_rank: usize) -> Block {
    let keys = if keys.is_short() {
        Keys::from_heads(keys.heads()[rows].to_vec())
    } else {
        copy_exactly(keys, rows)
    };
    Block { keys, first_rank, positions: None }
}
