//! A keyed partition's candidates in key order, with one prepared row for each file.
//!
//! The order comes from the key index, which sorts a file's keys itself where no sidecar does.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use freshlake_core::Result;
use freshlake_core::internal::index::sidecar::{BLOCK_KEYS, Block};
use freshlake_core::internal::index::{KeyIndex, KeyRun};
use freshlake_core::internal::tasks;
use freshlake_store_api::internal::Key;

use crate::candidates::{Candidate, RowId};

/// A key, as its head and its rest.
pub type OwnedKey = (u64, Vec<u8>);

/// Walks one file's keys, stopping at its candidates.
struct Walk {
    run: KeyRun,
    /// By position.
    is_wanted: BooleanBuffer,
    left: u64,
    /// The next rank in key order to look at.
    rank: usize,
    block: Option<(usize, Arc<Block>)>,
}

impl Walk {
    async fn start(index: &KeyIndex, candidate: &Candidate, from: Option<Key<'_>>) -> Result<Self> {
        let run = index.run(&candidate.file).await?;
        let (rows, mut is_wanted) =
            (run.directory.rows, BooleanBufferBuilder::new(run.directory.rows));
        is_wanted.append_n(rows, false);
        candidate
            .rows
            .range(0..rows as u32)
            .for_each(|position| is_wanted.set_bit(position as usize, true));
        let rank = from.map_or(0, |key| run.directory.first_block_for(key) * BLOCK_KEYS);
        let mut walk = Self {
            run,
            is_wanted: is_wanted.finish(),
            left: candidate.rows.len(),
            rank,
            block: None,
        };
        if let Some(key) = from.filter(|_| rank < rows) {
            walk.rank += walk.load().await?.keys.seek(0, key);
        }
        Ok(walk)
    }

    async fn load(&mut self) -> Result<&Block> {
        let number = self.rank / BLOCK_KEYS;
        let block = match self.block.take().filter(|(held, _)| *held == number) {
            Some((_, block)) => block,
            None => self.run.blocks(vec![number]).await?.remove(0),
        };
        Ok(&self.block.insert((number, block)).1)
    }

    async fn next(&mut self) -> Result<Option<(OwnedKey, u32)>> {
        let rows = self.is_wanted.len();
        while self.left > 0 && self.rank < rows {
            // In a sorted file a rank is a position, so blocks without a candidate are never read.
            if self.run.directory.is_file_sorted && !self.is_wanted.value(self.rank) {
                let Some(gap) =
                    self.is_wanted.slice(self.rank, rows - self.rank).set_indices().next()
                else {
                    break;
                };
                self.rank += gap;
            }
            self.load().await?;
            let (Some((number, block)), is_wanted) = (&self.block, &self.is_wanted) else { break };
            let found = (self.rank % BLOCK_KEYS..block.keys.len()).find(|&row| {
                Some(block.position(row) as usize)
                    .is_some_and(|at| at < rows && is_wanted.value(at))
            });
            self.rank = number * BLOCK_KEYS + found.map_or(BLOCK_KEYS, |row| row + 1);
            if let Some(row) = found {
                self.left -= 1;
                return Ok(Some((
                    (block.keys.get(row).head, block.keys.get(row).rest.into()),
                    block.position(row),
                )));
            }
        }
        Ok(None)
    }
}

pub struct KeyOrder {
    walks: Vec<Walk>,
    prepared: BinaryHeap<Reverse<(OwnedKey, RowId)>>,
}

impl KeyOrder {
    /// Starts at the key `from`.
    pub async fn new(
        index: &KeyIndex,
        candidates: &[Candidate],
        from: Option<Key<'_>>,
        examined: &mut u64,
    ) -> Result<Self> {
        let walks = tasks::try_all(
            candidates.iter().map(|candidate| Walk::start(index, candidate, from)).collect(),
        )
        .await?;
        let mut order = Self { walks, prepared: BinaryHeap::new() };
        for candidate in 0..candidates.len() {
            order.prepare(candidate, examined).await?;
        }
        Ok(order)
    }

    async fn prepare(&mut self, candidate: usize, examined: &mut u64) -> Result<()> {
        if let Some((key, position)) = self.walks[candidate].next().await? {
            *examined += 1;
            self.prepared.push(Reverse((key, (candidate, position))));
        }
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.prepared.is_empty()
    }

    /// The next key. Its rows are added to `rows`, removed ones first.
    pub async fn next(
        &mut self,
        rows: &mut Vec<RowId>,
        examined: &mut u64,
    ) -> Result<Option<OwnedKey>> {
        let Some(key) = self.prepared.peek().map(|Reverse((key, _))| key.clone()) else {
            return Ok(None);
        };
        while let Some(Reverse((_, row))) =
            self.prepared.peek().filter(|Reverse((next, _))| *next == key)
        {
            let row = *row;
            self.prepared.pop();
            rows.push(row);
            self.prepare(row.0, examined).await?;
        }
        Ok(Some(key))
    }
}
