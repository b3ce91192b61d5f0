//! Copying chosen rows out of several batches.
//!
//! A *pick* is a pair of a batch's index and a row of that batch. Each output batch is made in the
//! cheapest of three ways:
//!
//! 1. Consecutive rows of one batch are a slice of it, which copies nothing.
//! 2. Rows of one batch that ascend with few gaps are filtered, which copies whole runs at a time.
//! 3. Any other rows are interleaved, which copies them one by one.

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::{filter_record_batch, interleave_record_batch};
use arrow::error::ArrowError;

use crate::batch::batch_bytes;

/// An iterator over chosen rows of some batches, in output batches of bounded size.
pub struct Gather {
    batches: Vec<RecordBatch>,
    /// An estimate of a row's size in each batch: the mean, plus one so that it is never zero.
    row_bytes: Vec<usize>,
    picks: Vec<(u32, u32)>,
    /// The first pick that has not been returned yet.
    next_pick: usize,
    max_rows: usize,
    max_bytes: usize,
}

impl Gather {
    /// Yields the rows that `picks` names, in that order. Each pick is a batch's index and a row
    /// of that batch, and the batches must have one schema.
    ///
    /// An output batch has at most `max_rows` rows and about `max_bytes`, but at least one row.
    pub fn new(
        batches: Vec<RecordBatch>,
        picks: Vec<(u32, u32)>,
        max_rows: usize,
        max_bytes: usize,
    ) -> Self {
        let estimate = |batch: &RecordBatch| batch_bytes(batch) / batch.num_rows().max(1) + 1;
        let row_bytes = batches.iter().map(estimate).collect();
        Self { batches, row_bytes, picks, next_pick: 0, max_rows, max_bytes }
    }

    /// How many rows are still to come.
    pub fn remaining(&self) -> usize {
        self.picks.len() - self.next_pick
    }

    /// How many of the remaining picks fit in one output batch.
    fn picks_that_fit(&self) -> usize {
        let mut count = 0;
        let mut bytes = 0;
        for &(batch, _) in self.picks[self.next_pick..].iter().take(self.max_rows) {
            bytes += self.row_bytes[batch as usize];
            if bytes > self.max_bytes {
                break;
            }
            count += 1;
        }
        count
    }

    /// Makes one batch of the picked rows. There must be at least one.
    fn batch_of(&self, picks: &[(u32, u32)]) -> Result<RecordBatch, ArrowError> {
        let (first_batch, first_row) = picks[0];
        let batch = &self.batches[first_batch as usize];

        let are_consecutive =
            picks.iter().zip(first_row..).all(|(&pick, row)| pick == (first_batch, row));
        if are_consecutive {
            return Ok(batch.slice(first_row as usize, picks.len()));
        }

        if let Some(mask) = dense_mask(picks) {
            let span = batch.slice(first_row as usize, mask.len());
            return filter_record_batch(&span, &mask);
        }

        let batches: Vec<&RecordBatch> = self.batches.iter().collect();
        let indices: Vec<(usize, usize)> =
            picks.iter().map(|&(batch, row)| (batch as usize, row as usize)).collect();
        interleave_record_batch(&batches, &indices)
    }
}

impl Iterator for Gather {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining() == 0 {
            return None;
        }

        // A row that is over the limit by itself still has to be returned.
        let start = self.next_pick;
        let end = start + self.picks_that_fit().max(1);
        self.next_pick = end;
        Some(self.batch_of(&self.picks[start..end]))
    }
}

/// The picks as a mask over the rows from the first pick to the last.
///
/// Returns `None` unless they ascend within one batch and are at least half of those rows.
fn dense_mask(picks: &[(u32, u32)]) -> Option<BooleanArray> {
    let &(first_batch, first_row) = picks.first()?;
    let &(last_batch, last_row) = picks.last()?;
    let span = last_row.checked_sub(first_row)? as usize + 1;

    let is_dense = first_batch == last_batch && span <= 2 * picks.len();
    if !is_dense || !picks.is_sorted_by(|earlier, later| earlier < later) {
        return None;
    }

    let mut mask = BooleanBufferBuilder::new(span);
    mask.append_n(span, false);
    for &(_, row) in picks {
        mask.set_bit((row - first_row) as usize, true);
    }
    Some(mask.finish().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::offsets;
    use crate::batch::tests::stored_rows;

    /// The offsets in each output batch. A row's offset is ten times its batch plus its row.
    fn gathered(picks: Vec<(u32, u32)>, max_rows: usize, max_bytes: usize) -> Vec<Vec<i64>> {
        let batches = vec![stored_rows(&[0, 1, 2, 3, 4], &[0; 5]), stored_rows(&[10, 11], &[0; 2])];
        let gather = Gather::new(batches, picks, max_rows, max_bytes);
        gather.map(|batch| offsets(&batch.unwrap()).unwrap().to_vec()).collect()
    }

    #[test]
    fn rows_come_in_the_order_of_the_picks() {
        let cases = [
            // A slice.
            (vec![(0, 1), (0, 2), (0, 3)], vec![1, 2, 3]),
            // A filter.
            (vec![(0, 1), (0, 2), (0, 4)], vec![1, 2, 4]),
            // Too sparse, repeated, descending, and from two batches.
            (vec![(0, 0), (0, 4)], vec![0, 4]),
            (vec![(0, 1), (0, 1)], vec![1, 1]),
            (vec![(1, 1), (1, 0)], vec![11, 10]),
            (vec![(0, 0), (1, 1), (0, 2)], vec![0, 11, 2]),
        ];
        for (picks, expected) in cases {
            assert_eq!(gathered(picks, usize::MAX, usize::MAX), vec![expected]);
        }
    }

    #[test]
    fn batches_keep_to_the_limits_but_are_never_empty() {
        // A row has 17 bytes, and is estimated at 18.
        let cases = [
            (2, usize::MAX, vec![vec![0, 1], vec![2]]),
            (usize::MAX, 36, vec![vec![0, 1], vec![2]]),
            (usize::MAX, 35, vec![vec![0], vec![1], vec![2]]),
            (usize::MAX, 0, vec![vec![0], vec![1], vec![2]]),
        ];
        for (max_rows, max_bytes, expected) in cases {
            let picks = vec![(0, 0), (0, 1), (0, 2)];
            assert_eq!(gathered(picks, max_rows, max_bytes), expected);
        }
    }
}
