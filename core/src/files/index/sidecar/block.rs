//! One block of a sidecar: consecutive keys of a run, and the position of each.
//!
//! The keys are sorted, so neighbours are alike, and each is stored as its difference from the one
//! before. A block has these parts:
//!
//! 1. The steps from each key's head to the next. The first head is in the directory.
//! 2. The positions, unless the data file is itself in key order.
//! 3. If any key has a rest: how many leading bytes each rest shares with the one before, how many
//!    bytes it adds, and the added bytes.

use std::iter::zip;

use freshlake_store_api::internal::{Key, Keys};

use super::packing::{pack, unpack};
use crate::base::bytes_reader::BytesReader;
use crate::base::cache::Cached;

/// How many keys a block has. Only the last block of a run may have fewer.
pub const BLOCK_KEYS: usize = 4096;

/// Caps what a block may expand to: each key is at most this much longer than its stored bytes.
const MAX_SHARED_BYTES: usize = 255;

/// Up to [`BLOCK_KEYS`] keys of a data file, and where their rows are.
pub struct Block {
    /// Sorted, and never empty.
    pub keys: Keys,
    pub(super) positions: Positions,
}

/// Where the rows of a block's keys are in the data file.
pub(super) enum Positions {
    /// The file is in key order, so the rows follow each other.
    Consecutive { first: u32 },
    /// One position for each key.
    Listed(Vec<u32>),
}

impl Cached for Block {
    fn bytes(&self) -> usize {
        let position_bytes = match &self.positions {
            Positions::Consecutive { .. } => 0,
            Positions::Listed(listed) => size_of::<u32>() * listed.capacity(),
        };
        size_of::<Self>() + self.keys.bytes() + position_bytes
    }
}

impl Block {
    /// The position in the data file of the key at `row` of this block.
    pub fn position(&self, row: usize) -> u32 {
        match &self.positions {
            Positions::Consecutive { first } => first + row as u32,
            Positions::Listed(listed) => listed[row],
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let head_steps = self.keys.heads().windows(2).map(|pair| pair[1] - pair[0]);
        pack(out, head_steps);

        if let Positions::Listed(listed) = &self.positions {
            pack(out, listed.iter().map(|&position| u64::from(position)));
        }
        if !self.keys.is_short() {
            encode_rests(&self.keys, out);
        }
    }

    /// Decodes a block of `count` keys, which must be at least one. `None` if it is malformed.
    ///
    /// `first_position` is given if the data file is in key order, and the block so stores none.
    pub(super) fn decode(
        bytes: &[u8],
        first_head: u64,
        count: usize,
        first_position: Option<u32>,
    ) -> Option<Self> {
        let mut reader = BytesReader::new(bytes);
        let heads = decode_heads(&mut reader, first_head, count)?;

        let positions = match first_position {
            Some(first) => Positions::Consecutive { first },
            None => {
                let listed = unpack(&mut reader, count)?;
                Positions::Listed(listed.iter().map(|&position| position as u32).collect())
            }
        };

        let keys = if reader.is_empty() {
            Keys::from_heads(heads)
        } else {
            decode_rests(&mut reader, heads)?
        };
        Some(Self { keys, positions })
    }
}

fn encode_rests(keys: &Keys, out: &mut Vec<u8>) {
    let rest = |row: usize| keys.get(row).rest;
    let shared_with_previous =
        |row: usize| if row == 0 { 0 } else { shared_prefix(rest(row - 1), rest(row)) };
    let shared: Vec<usize> = (0..keys.len()).map(shared_with_previous).collect();
    pack(out, shared.iter().map(|&length| length as u64));

    let added = shared.iter().enumerate().map(|(row, &length)| &rest(row)[length..]);
    pack(out, added.clone().map(|bytes| bytes.len() as u64));
    for bytes in added {
        out.extend_from_slice(bytes);
    }
}

/// How many leading bytes two rests share, up to [`MAX_SHARED_BYTES`].
fn shared_prefix(previous: &[u8], rest: &[u8]) -> usize {
    zip(previous, rest).take(MAX_SHARED_BYTES).take_while(|(a, b)| a == b).count()
}

fn decode_heads(reader: &mut BytesReader<'_>, first_head: u64, count: usize) -> Option<Vec<u64>> {
    let steps = unpack(reader, count - 1)?;

    let mut head = first_head;
    let later_heads = steps.into_iter().map(|step| {
        head = head.wrapping_add(step);
        head
    });

    let mut heads = Vec::with_capacity(count);
    heads.push(first_head);
    heads.extend(later_heads);
    Some(heads)
}

/// Reads the rest of each of `heads`, and returns the whole keys.
fn decode_rests(reader: &mut BytesReader<'_>, heads: Vec<u64>) -> Option<Keys> {
    let count = heads.len();
    let shared_lengths = unpack(reader, count)?;
    let added_lengths = unpack(reader, count)?;

    let mut keys = Keys::with_capacity(count);
    let mut rest = Vec::new();
    for (head, (shared, added)) in zip(heads, zip(shared_lengths, added_lengths)) {
        rest.truncate((shared as usize).min(MAX_SHARED_BYTES));
        rest.extend_from_slice(reader.take(added as usize)?);
        keys.push(Key { head, rest: &rest });
    }
    Some(keys)
}

#[cfg(test)]
mod tests {
    use super::super::packing::packed;
    use super::*;

    /// Checks the block's bytes, and that they decode to the same keys and positions.
    fn check(block: &Block, first_position: Option<u32>, expected_parts: &[Vec<u8>]) {
        let mut bytes = Vec::new();
        block.encode(&mut bytes);
        assert_eq!(bytes, expected_parts.concat());

        let first_head = block.keys.get(0).head;
        let count = block.keys.len();
        let decoded = Block::decode(&bytes, first_head, count, first_position).unwrap();
        for row in 0..count {
            assert_eq!(decoded.keys.get(row), block.keys.get(row));
            assert_eq!(decoded.position(row), block.position(row));
        }

        bytes.pop();
        assert!(Block::decode(&bytes, first_head, count, first_position).is_none());
    }

    #[test]
    fn short_keys_of_a_sorted_file_store_only_steps() {
        let keys = Keys::from_heads(vec![10, 12, 16]);
        let block = Block { keys, positions: Positions::Consecutive { first: 4096 } };
        let steps = packed(2, 1, &[0b10_01]);
        check(&block, Some(4096), &[steps]);
    }

    #[test]
    fn positions_follow_the_steps() {
        let keys = Keys::from_heads(vec![10, 12, 16]);
        let block = Block { keys, positions: Positions::Listed(vec![2, 0, 1]) };
        let steps = packed(2, 1, &[0b10_01]);
        let positions = packed(2, 0, &[0b01_00_10]);
        check(&block, None, &[steps, positions]);
    }

    #[test]
    fn a_rest_stores_what_it_adds_to_the_one_before() {
        let mut keys = Keys::default();
        keys.push(Key { head: 7, rest: b"ab" });
        keys.push(Key { head: 7, rest: b"ac" });
        let block = Block { keys, positions: Positions::Consecutive { first: 0 } };
        let steps = packed(0, 0, &[]);
        let shared = packed(1, 0, &[0b10]);
        let added = packed(2, 0, &[0b01_10]);
        check(&block, Some(0), &[steps, shared, added, b"abc".to_vec()]);
    }

    #[test]
    fn a_shared_prefix_is_capped() {
        assert_eq!(shared_prefix(&[1; 300], &[1; 300]), MAX_SHARED_BYTES);
    }
}
