//! Stored batches as pieces: the writes of some consecutive keys, each key's in offset order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BinaryArray, RecordBatch};
use freshlake_store_api::internal::{Keys, batch_bytes};
use futures::{StreamExt, TryStreamExt, stream};

use crate::base::Result;
use crate::base::tasks::Stream;
use crate::merge::window::{Pick, Sorted, merge};
use crate::table::{TableConfig, marker};

/// Each piece costs a search of every file, so small windows are joined up to this size.
const MIN_PIECE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Piece {
    pub batches: Vec<RecordBatch>,
    /// The writes, by key and then by offset.
    pub picks: Vec<Pick>,
    /// Sorted and distinct.
    pub keys: Arc<Keys>,
    /// Where each key's writes end in `picks`.
    ends: Vec<u32>,
}

pub fn pieces(writes: Vec<Stream<RecordBatch>>, config: &Arc<TableConfig>) -> Stream<Piece> {
    let windows = merge(writes, config, Piece::of).fuse();
    let next = |mut windows: stream::Fuse<Stream<Piece>>| async move {
        let Some(mut piece) = windows.try_next().await? else { return Ok(None) };
        while piece.bytes() < MIN_PIECE_BYTES
            && let Some(later) = windows.try_next().await?
        {
            piece.append(later);
        }
        Ok(Some((piece, windows)))
    };
    stream::try_unfold(windows, next).boxed()
}

impl Piece {
    fn of(mut window: Sorted) -> Result<Self> {
        let ends = window.order_by_offset()?;
        let last_rows: Vec<u32> = ends.iter().map(|end| end - 1).collect();
        let keys = Arc::new(window.keys.take(&last_rows));
        Ok(Self { batches: window.batches, picks: window.picks, keys, ends })
    }

    fn append(&mut self, later: Self) {
        let first_batch = self.batches.len() as u32;
        let first_pick = self.picks.len() as u32;
        self.batches.extend(later.batches);
        self.picks.extend(later.picks.iter().map(|&(batch, row)| (first_batch + batch, row)));
        self.ends.extend(later.ends.iter().map(|end| first_pick + end));
        Arc::make_mut(&mut self.keys).extend_from(&later.keys, 0..later.keys.len());
    }

    fn bytes(&self) -> usize {
        self.batches.iter().map(batch_bytes).sum()
    }

    /// Where the writes of some keys are in `picks`. There must be at least one key.
    #[inline]
    pub fn writes_of(&self, keys: Range<usize>) -> Range<usize> {
        let start = keys.start.checked_sub(1).map_or(0, |before| self.ends[before]);
        start as usize..self.ends[keys.end - 1] as usize
    }

    /// The index of the key of the write at this place in `picks`.
    pub fn key_of_write(&self, write: usize) -> u32 {
        self.ends.partition_point(|&end| end as usize <= write) as u32
    }

    fn picks_by_key(&self) -> impl Iterator<Item = &[Pick]> {
        (0..self.keys.len()).map(|key| &self.picks[self.writes_of(key..key + 1)])
    }

    /// About how many bytes each key's writes have.
    pub fn bytes_by_key(&self) -> Vec<usize> {
        let row_bytes: Vec<usize> =
            self.batches.iter().map(|batch| batch_bytes(batch) / batch.num_rows().max(1)).collect();
        let bytes_of =
            |picks: &[Pick]| picks.iter().map(|&(batch, _)| row_bytes[batch as usize]).sum();
        self.picks_by_key().map(bytes_of).collect()
    }

    /// The markers of each batch that has partial writes.
    pub fn markers(&self) -> Vec<Option<&BinaryArray>> {
        let markers = self.batches.iter().map(marker::of);
        markers
            .map(|markers| markers.filter(|markers| markers.null_count() < markers.len()))
            .collect()
    }

    pub fn keys_with_partial_writes(&self) -> Vec<u32> {
        let markers = self.markers();
        let is_partial = |&(batch, row): &Pick| {
            markers[batch as usize].is_some_and(|markers| markers.is_valid(row as usize))
        };
        let numbered = self.picks_by_key().zip(0..);
        numbered.filter(|(picks, _)| picks.iter().any(is_partial)).map(|(_, key)| key).collect()
    }

    /// For each of the table's columns, whether any write leaves it out.
    pub fn columns_left_out(&self, columns: usize) -> Vec<bool> {
        let mut is_left_out = vec![false; columns];
        let mut previous = None;
        let marked_batches = self.markers().into_iter().flatten();
        for bits in marked_batches.flat_map(|markers| markers.iter().flatten()) {
            // Neighbours nearly always leave out the same columns.
            if previous.replace(bits) == Some(bits) {
                continue;
            }
            for (column, is_left_out) in is_left_out.iter_mut().enumerate() {
                *is_left_out |= !marker::gives(Some(bits), column);
            }
        }
        is_left_out
    }
}
