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
    next_block: usize,
    /// The block at hand, and its candidates that are still to come.
    held: Option<(Arc<Block>, std::vec::IntoIter<usize>)>,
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
        let next_block = from.map_or(0, |key| run.directory.first_block_for(key));
        let (is_wanted, left) = (is_wanted.finish(), candidate.rows.len());
        let mut walk = Self { run, is_wanted, left, next_block, held: None };
        walk.load(from).await?;
        Ok(walk)
    }

    /// Goes on to the next block that has a candidate at or after `from`, if there is one.
    async fn load(&mut self, from: Option<Key<'_>>) -> Result<()> {
        self.held = None;
        while self.left > 0 && self.next_block < self.run.directory.blocks() {
            let (number, is_wanted) = (self.next_block, &self.is_wanted);
            let (first, rows) = (number * BLOCK_KEYS, is_wanted.len());
            self.next_block += 1;
            // In a sorted file a rank is a position, so blocks without a candidate are never read.
            let known = self.run.directory.is_file_sorted.then(|| {
                Vec::from_iter(is_wanted.slice(first, BLOCK_KEYS.min(rows - first)).set_indices())
            });
            if known.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            let block = self.run.blocks(vec![number]).await?.remove(0);
            let is_candidate = |&row: &usize| {
                Some(block.position(row) as usize)
                    .is_some_and(|at| at < rows && is_wanted.value(at))
            };
            let mut found =
                known.unwrap_or_else(|| (0..block.keys.len()).filter(is_candidate).collect());
            let within = from.map_or(0, |key| block.keys.seek(0, key))..block.keys.len();
            found.retain(|row| within.contains(row));
            if !found.is_empty() {
                self.held = Some((block, found.into_iter()));
                break;
            }
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<(OwnedKey, u32)>> {
        while let Some((block, rows)) = &mut self.held {
            if let Some(row) = rows.next() {
                let key = block.keys.get(row);
                self.left = self.left.saturating_sub(1);
                return Ok(Some(((key.head, key.rest.into()), block.position(row))));
            }
            self.load(None).await?;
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
