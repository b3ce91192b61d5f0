//! Encoding a run in format 2, a block at a time.
//!
//! Whole keys can take more memory than their data file. So each block is encoded as soon as it is
//! complete, and only the first few are also kept decoded.

use std::iter::zip;
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::internal::{Key, Keys};
use object_store::{PutPayload, PutPayloadMut};

use super::block::{Block, MAX_BLOCK_KEYS, MIN_BLOCK_KEYS};
use super::directory::Directory;
use super::filter::Filter;
use super::{Format, start_directory, with_header};
use crate::base::cache::Cached;

/// A block is about this large or smaller, unless [`MIN_BLOCK_KEYS`] keys take more.
const TARGET_BLOCK_BYTES: usize = 8 << 10;
/// Filters are stored only if the blocks are at least this many times as large.
const MIN_BLOCK_TO_FILTER_RATIO: usize = 4;
/// The blocks' bytes are gathered in pieces of this size, so that none is copied to grow.
const PIECE_BYTES: usize = 256 << 10;

/// An encoded sidecar, with what of it is at hand decoded.
pub struct Sidecar {
    /// What is stored.
    pub bytes: PutPayload,
    pub directory: Arc<Directory>,
    /// The first blocks, or all of them.
    pub blocks: Vec<Arc<Block>>,
}

/// How a run is cut into blocks.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub block_keys: usize,
    has_filters: bool,
}

impl Shape {
    /// For a run of up to [`MAX_BLOCK_KEYS`] keys.
    pub const ONE_BLOCK: Self = Self { block_keys: MAX_BLOCK_KEYS, has_filters: false };

    /// For a longer run, whose first [`MAX_BLOCK_KEYS`] keys are `start`. It depends on nothing else,
    /// so a rebuilt sidecar has the same bytes as the lost one.
    pub fn of(start: &Block) -> Self {
        let mut stored = Vec::new();
        start.encode(&mut stored);

        let fitting = TARGET_BLOCK_BYTES * MAX_BLOCK_KEYS / stored.len();
        let filter_bytes = Filter::stored_bytes(MAX_BLOCK_KEYS);
        Self {
            block_keys: 1 << fitting.clamp(MIN_BLOCK_KEYS, MAX_BLOCK_KEYS).ilog2(),
            has_filters: stored.len() >= MIN_BLOCK_TO_FILTER_RATIO * filter_bytes,
        }
    }
}

/// Takes a run's blocks in order.
pub(super) struct RunEncoder {
    pub shape: Shape,
    pub rows: usize,
    block_bytes: PutPayloadMut,
    /// The length and the checksum of each block, as the directory has them.
    entries: Vec<u8>,
    filters: Vec<u8>,
    /// The least key, and a separator between each block and the next.
    bounds: Keys,
    last_block: Option<Arc<Block>>,
    kept: Vec<Arc<Block>>,
    /// The size of all blocks so far, were they kept.
    pub decoded_bytes: usize,
    max_kept_bytes: usize,
}

impl RunEncoder {
    pub fn new(shape: Shape, max_kept_bytes: usize) -> Self {
        Self {
            shape,
            rows: 0,
            block_bytes: PutPayloadMut::new().with_block_size(PIECE_BYTES),
            entries: Vec::new(),
            filters: Vec::new(),
            bounds: Keys::default(),
            last_block: None,
            kept: Vec::new(),
            decoded_bytes: 0,
            max_kept_bytes,
        }
    }

    pub fn last_key(&self) -> Option<Key<'_>> {
        self.last_block.as_deref().map(Block::last_key)
    }

    /// Only the last block may have fewer keys than the shape says.
    pub fn push(&mut self, block: Block) {
        let mut stored = Vec::new();
        block.encode_with_head(&mut stored);
        let checksum = crc32fast::hash(&stored);
        self.block_bytes.extend_from_slice(&stored);
        self.entries.extend((stored.len() as u32).to_le_bytes());
        self.entries.extend(checksum.to_le_bytes());
        if self.shape.has_filters {
            Filter::encode(&block.keys, self.shape.block_keys, checksum, &mut self.filters);
        }

        self.bounds.push(match &self.last_block {
            Some(previous) => separator(previous.last_key(), block.first_key()),
            None => block.first_key(),
        });
        self.rows += block.keys.len();
        self.decoded_bytes += block.bytes();

        let block = Arc::new(block);
        if self.decoded_bytes <= self.max_kept_bytes {
            self.kept.push(block.clone());
        }
        self.last_block = Some(block);
    }

    /// The sidecar of the file `owner`.
    pub fn finish(mut self, owner: &str, is_file_sorted: bool) -> Sidecar {
        let mut directory = start_directory(owner, self.rows, is_file_sorted);
        directory.extend((self.shape.block_keys as u32).to_le_bytes());
        directory.push(u8::from(self.shape.has_filters));
        directory.extend(self.entries);
        if let Some(last) = &self.last_block {
            self.bounds.push(last.last_key());
            let bounds = Block { keys: self.bounds, first_rank: 0, positions: None };
            bounds.encode_with_head(&mut directory);
        }

        let mut pieces = vec![Bytes::from(with_header(Format::Two, &directory))];
        if self.shape.has_filters {
            pieces.push(self.filters.into());
        }
        pieces.extend(self.block_bytes.freeze());

        let directory =
            Directory::parse(&directory, Format::Two, owner).expect("it was just encoded");
        Sidecar {
            bytes: pieces.into_iter().collect(),
            directory: Arc::new(directory),
            blocks: self.kept,
        }
    }
}

/// The shortest start of `above` that is greater than `below`, or all of it if they are equal.
fn separator<'a>(below: Key<'_>, above: Key<'a>) -> Key<'a> {
    if below.head != above.head {
        return Key { head: above.head, rest: &[] };
    }
    let shared = zip(below.rest, above.rest).take_while(|(a, b)| a == b).count();
    Key { head: above.head, rest: &above.rest[..above.rest.len().min(shared + 1)] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_separator_is_as_short_as_it_can_be() {
        let key = |head: u64, rest: &'static str| Key { head, rest: rest.as_bytes() };
        let cases = [
            (key(1, "zz"), key(2, "abc"), key(2, "")),
            (key(1, "abc"), key(1, "adef"), key(1, "ad")),
            (key(1, "ab"), key(1, "abcd"), key(1, "abc")),
            (key(1, "ab"), key(1, "ab"), key(1, "ab")),
            (key(1, ""), key(1, ""), key(1, "")),
        ];
        for (below, above, expected) in cases {
            assert_eq!(separator(below, above), expected);
        }
    }
}
