//! The bytes of a key sidecar: a data file's keys in order, with their positions.
//! `docs/formats/key-sidecar.md` specifies them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::internal::{Key, Keys};

use super::packing::{pack, unpack};
use crate::base::bytes_reader::{BytesReader, put_sized};
use crate::base::cache::Cached;
use crate::base::error::corrupt;
use crate::base::{Error, Result};

const MAGIC: &[u8; 4] = b"FLKX";
const FORMAT_VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 16;
pub const BLOCK_KEYS: usize = 4096;
/// Caps what a block may expand to: its keys are at most this much longer than their stored bytes.
const MAX_SHARED_BYTES: usize = 255;

/// Keys in order, and the position of each.
pub struct SortedKeys {
    keys: Keys,
    positions: Option<Vec<u32>>,
}

/// A whole sidecar, encoded and decoded.
#[derive(Clone)]
pub struct Sidecar {
    pub bytes: Bytes,
    pub directory: Arc<Directory>,
    pub blocks: Vec<Arc<Block>>,
}

/// The front of a sidecar: which keys each block holds, and where it lies.
pub struct Directory {
    pub rows: usize,
    /// Whether the data file is itself in key order, so that positions need no storing.
    pub is_file_sorted: bool,
    firsts: Keys,
    lasts: Keys,
    places: Vec<(Range<u64>, u32)>,
}

pub struct Block {
    pub keys: Keys,
    positions: Positions,
}

enum Positions {
    From(u32),
    Listed(Vec<u32>),
}

impl Cached for Directory {
    fn bytes(&self) -> usize {
        self.firsts.bytes() + self.lasts.bytes() + size_of_val(&self.places[..]) + size_of::<Self>()
    }

    fn parts(&self) -> u64 {
        self.blocks() as u64
    }
}

impl Cached for Block {
    fn bytes(&self) -> usize {
        self.keys.bytes()
            + size_of::<Self>()
            + if let Positions::Listed(listed) = &self.positions {
                4 * listed.capacity()
            } else {
                0
            }
    }
}

impl SortedKeys {
    /// From a file's keys in the order of its rows.
    pub fn sort(keys: Keys) -> Self {
        if keys.is_sorted() {
            return Self { keys, positions: None };
        }
        let positions = keys.sorted_rows();
        Self { keys: keys.take(&positions), positions: Some(positions) }
    }

    /// `owner` names what the keys are of, so that no sidecar passes for another's.
    pub fn into_sidecar(self, owner: &str) -> Sidecar {
        let blocks: Vec<_> = (0..self.keys.len())
            .step_by(BLOCK_KEYS)
            .map(|start| Arc::new(self.block(start..self.keys.len().min(start + BLOCK_KEYS))))
            .collect();
        let (mut front, mut body) = (Vec::new(), Vec::new());
        put_sized(&mut front, owner.as_bytes());
        front.extend((self.keys.len() as u32).to_le_bytes());
        front.push(self.positions.is_none().into());
        for block in &blocks {
            let start = body.len();
            block.encode(&mut body);
            front.extend(((body.len() - start) as u32).to_le_bytes());
            front.extend(crc32fast::hash(&body[start..]).to_le_bytes());
            for key in [block.keys.get(0), block.keys.get(block.keys.len() - 1)] {
                front.extend(key.head.to_le_bytes());
                put_sized(&mut front, key.rest);
            }
        }
        let header = [
            *MAGIC,
            FORMAT_VERSION.to_le_bytes(),
            (front.len() as u32).to_le_bytes(),
            crc32fast::hash(&front).to_le_bytes(),
        ];
        let directory = Directory::parse(&front, owner).expect("it was just encoded");
        Sidecar {
            bytes: [header.as_flattened(), &front, &body].concat().into(),
            directory: Arc::new(directory),
            blocks,
        }
    }

    fn block(&self, rows: Range<usize>) -> Block {
        let mut keys = Keys::with_capacity(rows.len());
        keys.extend_from(&self.keys, rows.clone());
        Block {
            keys,
            positions: self.positions.as_ref().map_or(Positions::From(rows.start as u32), |all| {
                Positions::Listed(all[rows].to_vec())
            }),
        }
    }
}

/// How many bytes at the start of a sidecar hold its header and its directory.
pub fn front_bytes(start: &[u8], path: &str) -> Result<usize> {
    let mut reader = BytesReader::new(start);
    match (reader.array(), reader.u32(), reader.u32()) {
        (Some(magic), Some(FORMAT_VERSION), Some(length)) if magic == *MAGIC => {
            Ok(HEADER_BYTES + length as usize)
        }
        (Some(magic), Some(found), _) if magic == *MAGIC && found > FORMAT_VERSION => {
            Err(Error::NewerFormat { what: path.into(), found })
        }
        _ => Err(corrupt(path, "it is not a key file")),
    }
}

/// Every key of a whole sidecar.
pub fn decode_keys(bytes: &[u8], path: &str, owner: &str) -> Result<Keys> {
    let (directory, mut keys) = (Directory::decode(bytes, path, owner)?, Keys::default());
    for index in 0..directory.blocks() {
        let place = directory.place(index);
        let block = directory.decode_block(
            index,
            bytes.get(place.start as usize..place.end as usize).unwrap_or_default(),
            path,
        )?;
        keys.extend_from(&block.keys, 0..block.keys.len());
    }
    Ok(keys)
}

impl Directory {
    pub fn decode(start: &[u8], path: &str, owner: &str) -> Result<Self> {
        let front = start
            .get(HEADER_BYTES..front_bytes(start, path)?)
            .filter(|front| crc32fast::hash(front).to_le_bytes() == start[12..HEADER_BYTES]);
        front
            .and_then(|front| Self::parse(front, owner))
            .ok_or_else(|| corrupt(path, "its directory fails its checksum"))
    }

    fn parse(front: &[u8], owner: &str) -> Option<Self> {
        let mut reader = BytesReader::new(front);
        if reader.sized()? != owner.as_bytes() {
            return None;
        }
        let mut directory = Self {
            rows: reader.u32()? as usize,
            is_file_sorted: reader.u8()? == 1,
            firsts: Keys::default(),
            lasts: Keys::default(),
            places: Vec::new(),
        };
        let mut start = (HEADER_BYTES + front.len()) as u64;
        for _ in 0..directory.rows.div_ceil(BLOCK_KEYS) {
            let end = start + u64::from(reader.u32()?);
            directory.places.push((std::mem::replace(&mut start, end)..end, reader.u32()?));
            directory.firsts.push(Key { head: reader.u64()?, rest: reader.sized()? });
            directory.lasts.push(Key { head: reader.u64()?, rest: reader.sized()? });
        }
        Some(directory)
    }

    pub fn blocks(&self) -> usize {
        self.places.len()
    }

    pub fn place(&self, block: usize) -> Range<u64> {
        self.places[block].0.clone()
    }

    /// The first block that may hold `key` or a greater one.
    pub fn first_block_for(&self, key: Key<'_>) -> usize {
        self.lasts.seek(0, key)
    }

    /// Each block that may hold some of the sorted, distinct `keys`, and which of them.
    pub fn blocks_for(&self, keys: &Keys) -> Vec<(usize, Range<usize>)> {
        let (mut wanted, mut block, mut from) = (Vec::new(), 0, 0);
        while from < keys.len() {
            block = self.lasts.seek(block, keys.get(from));
            if block == self.blocks() {
                break;
            }
            from = keys.seek(from, self.firsts.get(block));
            // A key that another writer left twice may go on in the next block.
            let last = keys.seek(from, self.lasts.get(block));
            let end =
                last + usize::from(last < keys.len() && keys.get(last) == self.lasts.get(block));
            wanted.extend((from < end).then_some((block, from..end)));
            (block, from) = (block + 1, last);
        }
        wanted
    }

    pub fn decode_block(&self, index: usize, bytes: &[u8], path: &str) -> Result<Block> {
        let first = index * BLOCK_KEYS;
        let decode = || {
            Block::decode(
                bytes,
                self.firsts.get(index).head,
                BLOCK_KEYS.min(self.rows - first),
                self.is_file_sorted.then_some(first as u32),
            )
        };
        (crc32fast::hash(bytes) == self.places[index].1)
            .then(decode)
            .flatten()
            .ok_or_else(|| corrupt(path, format!("block {index} fails its checksum")))
    }
}

impl Block {
    pub fn position(&self, row: usize) -> u32 {
        match &self.positions {
            Positions::From(first) => first + row as u32,
            Positions::Listed(listed) => listed[row],
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        pack(out, self.keys.heads().windows(2).map(|pair| pair[1] - pair[0]));
        if let Positions::Listed(listed) = &self.positions {
            pack(out, listed.iter().map(|&position| position.into()));
        }
        if self.keys.is_short() {
            return;
        }
        let rest = |row: usize| self.keys.get(row).rest;
        let in_common = |row: usize| {
            row.checked_sub(1).map_or(0, |before| {
                rest(before)
                    .iter()
                    .zip(rest(row))
                    .take(MAX_SHARED_BYTES)
                    .take_while(|(a, b)| a == b)
                    .count()
            })
        };
        let shared: Vec<usize> = (0..self.keys.len()).map(in_common).collect();
        pack(out, shared.iter().map(|&shared| shared as u64));
        pack(out, shared.iter().enumerate().map(|(row, shared)| (rest(row).len() - shared) as u64));
        shared
            .iter()
            .enumerate()
            .for_each(|(row, &shared)| out.extend_from_slice(&rest(row)[shared..]));
    }

    fn decode(
        bytes: &[u8],
        first_head: u64,
        count: usize,
        first_position: Option<u32>,
    ) -> Option<Self> {
        let mut reader = BytesReader::new(bytes);
        let (mut heads, mut head) = (Vec::with_capacity(count), first_head);
        heads.push(head);
        heads.extend(unpack(&mut reader, count - 1)?.into_iter().map(|step| {
            head = head.wrapping_add(step);
            head
        }));
        let positions = match first_position {
            Some(first) => Positions::From(first),
            None => Positions::Listed(
                unpack(&mut reader, count)?.iter().map(|&position| position as u32).collect(),
            ),
        };
        if reader.is_empty() {
            return Some(Self { keys: Keys::from_heads(heads), positions });
        }
        let (shared, added) = (unpack(&mut reader, count)?, unpack(&mut reader, count)?);
        let (mut keys, mut rest) = (Keys::with_capacity(count), Vec::new());
        for ((head, shared), added) in heads.into_iter().zip(shared).zip(added) {
            rest.truncate((shared as usize).min(MAX_SHARED_BYTES));
            rest.extend_from_slice(reader.take(added as usize)?);
            keys.push(Key { head, rest: &rest });
        }
        Some(Self { keys, positions })
    }
}
