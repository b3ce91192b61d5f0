//! Merges the candidate rows of a keyed partition into key order.
//!
//! The key index has a sorted run of keys for every file. It comes from the file's sidecar, or the
//! index sorts the file's keys itself. A [`CandidateWalk`] goes through one run a block at a time,
//! and yields only the candidate's rows. [`KeyOrder`] merges the walks with a heap that holds the
//! next row of each, so it keeps one block of keys per candidate in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use freshlake_core::Result;
use freshlake_core::internal::index::KeyRun;
use freshlake_core::internal::index::sidecar::{BLOCK_KEYS, Block};
use freshlake_core::internal::tasks;
use freshlake_store_api::internal::Key;
use roaring::RoaringBitmap;

use crate::candidates::{Candidate, RowId};

/// An owned copy of an encoded [`Key`], which sorts in the same order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnedKey {
    pub head: u64,
    pub rest: Vec<u8>,
}

/// A row with its key. Among rows of one key the removed ones sort first, as their candidates do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KeyedRow {
    key: OwnedKey,
    row: RowId,
}

/// The candidate rows of one partition, a key at a time.
pub struct KeyOrder {
    /// One walk for each candidate, at the same index.
    walks: Vec<CandidateWalk>,
    /// The next row of each walk that has not ended, least first.
    heap: BinaryHeap<Reverse<KeyedRow>>,
}

impl KeyOrder {
    /// Starts at the first key that is not below `from`.
    pub async fn new(
        candidates: &[Candidate],
        from: Option<Key<'_>>,
        rows_examined: &mut u64,
    ) -> Result<Self> {
        let mut jobs = Vec::with_capacity(candidates.len());
        for candidate in candidates {
            jobs.push(CandidateWalk::start(candidate, from));
        }
        let walks = tasks::try_all(jobs).await?;

        let mut order = Self { walks, heap: BinaryHeap::new() };
        for candidate in 0..candidates.len() {
            order.push_next_row(candidate, rows_examined).await?;
        }
        Ok(order)
    }

    pub fn is_done(&self) -> bool {
        self.heap.is_empty()
    }

    /// Returns the next key, and appends all of its rows to `rows`, the removed ones first.
    pub async fn next(
        &mut self,
        rows: &mut Vec<RowId>,
        rows_examined: &mut u64,
    ) -> Result<Option<OwnedKey>> {
        let Some(Reverse(least)) = self.heap.peek() else {
            return Ok(None);
        };
        let key = least.key.clone();

        while let Some(row) = self.pop_row_of(&key) {
            rows.push(row);
            self.push_next_row(row.candidate, rows_examined).await?;
        }
        Ok(Some(key))
    }

    /// Takes the least row off the heap, if it has this key.
    fn pop_row_of(&mut self, key: &OwnedKey) -> Option<RowId> {
        let Reverse(least) = self.heap.peek()?;
        if least.key != *key {
            return None;
        }
        self.heap.pop().map(|Reverse(least)| least.row)
    }

    /// Puts a candidate's next row on the heap, if it has one.
    async fn push_next_row(&mut self, candidate: usize, rows_examined: &mut u64) -> Result<()> {
        if let Some((key, position)) = self.walks[candidate].next().await? {
            *rows_examined += 1;
            self.heap.push(Reverse(KeyedRow { key, row: RowId { candidate, position } }));
        }
        Ok(())
    }
}

/// Goes through one file's keys in order, and stops at the rows of one candidate.
///
/// An *entry* is an index into a block of the sorted run. A *position* is a row's place in the file.
struct CandidateWalk {
    run: KeyRun,
    /// For each position in the file, whether the row is one of the candidate's.
    is_wanted: BooleanBuffer,
    /// How many of the candidate's rows are not yet yielded. At zero no more blocks are read.
    rows_left: u64,
    next_block: usize,
    /// `None` once the walk has ended.
    current: Option<CurrentBlock>,
}

struct CurrentBlock {
    block: Arc<Block>,
    /// The wanted entries that are still to come.
    entries: std::vec::IntoIter<usize>,
}

impl CandidateWalk {
    async fn start(candidate: &Candidate, from: Option<Key<'_>>) -> Result<Self> {
        let run = candidate.index.run(&candidate.file).await?;
        let is_wanted = position_mask(&candidate.rows, run.directory.rows);
        let next_block = from.map_or(0, |key| run.directory.first_block_for(key));
        let rows_left = candidate.rows.len();

        let mut walk = Self { run, is_wanted, rows_left, next_block, current: None };
        walk.load_next_block(from).await?;
        Ok(walk)
    }

    /// The key and the position of the next wanted row.
    async fn next(&mut self) -> Result<Option<(OwnedKey, u32)>> {
        while let Some(CurrentBlock { block, entries }) = &mut self.current {
            if let Some(entry) = entries.next() {
                self.rows_left = self.rows_left.saturating_sub(1);
                let key = block.keys.get(entry);
                let key = OwnedKey { head: key.head, rest: key.rest.to_vec() };
                return Ok(Some((key, block.position(entry))));
            }
            self.load_next_block(None).await?;
        }
        Ok(None)
    }

    /// Moves to the next block that has a wanted row whose key is not below `from`, if any has.
    async fn load_next_block(&mut self, from: Option<Key<'_>>) -> Result<()> {
        self.current = None;
        while self.rows_left > 0 && self.next_block < self.run.directory.blocks() {
            let number = self.next_block;
            self.next_block += 1;

            let known_entries = self.wanted_entries_if_sorted(number);
            if known_entries.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }

            let block = self.run.blocks(vec![number]).await?.remove(0);
            let mut entries = known_entries.unwrap_or_else(|| self.wanted_entries(&block));

            let first_entry = from.map_or(0, |key| block.keys.seek(0, key));
            let in_range = first_entry..block.keys.len();
            entries.retain(|entry| in_range.contains(entry));

            if !entries.is_empty() {
                self.current = Some(CurrentBlock { block, entries: entries.into_iter() });
                break;
            }
        }
        Ok(())
    }

    /// In a file that is sorted by key, the run has the same order as the file. A block's wanted
    /// entries are then known without reading it, so a block that has none is never read.
    fn wanted_entries_if_sorted(&self, block_number: usize) -> Option<Vec<usize>> {
        if !self.run.directory.is_file_sorted {
            return None;
        }
        let first_position = block_number * BLOCK_KEYS;
        let length = BLOCK_KEYS.min(self.is_wanted.len() - first_position);
        let in_block = self.is_wanted.slice(first_position, length);
        Some(in_block.set_indices().collect())
    }

    fn wanted_entries(&self, block: &Block) -> Vec<usize> {
        let is_wanted = |&entry: &usize| {
            let position = block.position(entry) as usize;
            position < self.is_wanted.len() && self.is_wanted.value(position)
        };
        (0..block.keys.len()).filter(is_wanted).collect()
    }
}

/// One bit for each row of a file, set at `positions`. Positions past the file's end are ignored.
fn position_mask(positions: &RoaringBitmap, file_rows: usize) -> BooleanBuffer {
    let mut mask = BooleanBufferBuilder::new(file_rows);
    mask.append_n(file_rows, false);
    for position in positions.range(0..file_rows as u32) {
        mask.set_bit(position as usize, true);
    }
    mask.finish()
}
