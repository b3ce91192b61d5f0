//! The two orders in which a store holds rows.

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::{filter_record_batch, interleave_record_batch};
use arrow::error::ArrowError;

use crate::batch::{SYSTEM_COLUMNS, batch_bytes};
use crate::keys::Keys;

/// The order of the rows in each batch that a store is given, and in each stream that it returns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowOrder {
    /// By offset, which is write order.
    ByOffset,
    /// By key, then offset. Holds the key's positions among the table's columns.
    ByKey(Vec<usize>),
}

impl RowOrder {
    /// Whether batches can follow each other in one stream just as they were written. If not,
    /// give each its own stream, or [`merge`](Self::merge) them.
    pub fn follows_writes(&self) -> bool {
        *self == Self::ByOffset
    }

    /// Merges stored batches of one schema, given in write order, into one run in this order.
    /// Every row is kept. The run comes lazily, in batches of about `max_batch_bytes`.
    ///
    /// # Errors
    /// If the batches differ in schema or lack a key column.
    pub fn merge(
        &self,
        batches: Vec<RecordBatch>,
        max_batch_bytes: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + use<>, ArrowError>
    {
        if batches.windows(2).any(|pair| pair[0].schema_ref() != pair[1].schema_ref()) {
            return Err(ArrowError::SchemaError(
                "cannot merge batches of different schemas".into(),
            ));
        }
        let rows = batches
            .iter()
            .zip(0..)
            .flat_map(|(batch, index)| (0..batch.num_rows() as u32).map(move |row| (index, row)));
        let mut picks: Vec<(u32, u32)> = rows.collect();
        if let Self::ByKey(columns) = self {
            let mut keys = Keys::with_capacity(picks.len());
            for batch in &batches {
                let key = batch
                    .project(&columns.iter().map(|c| c + SYSTEM_COLUMNS).collect::<Vec<_>>())?;
                keys.extend_from(&Keys::encode(key.columns())?, 0..batch.num_rows());
            }
            picks = sort_by_key(&keys, &picks);
        }
        Ok(Gather::new(batches, picks, usize::MAX, max_batch_bytes))
    }
}

/// Puts `items` in the order of their `keys`. Items with equal keys keep their order.
pub fn sort_by_key<T: Copy>(keys: &Keys, items: &[T]) -> Vec<T> {
    keys.sorted_rows().into_iter().map(|row| items[row as usize]).collect()
}

/// Copies chosen rows out of batches of one schema, a bounded batch at a time.
pub struct Gather {
    batches: Vec<RecordBatch>,
    /// The mean size of a row in each batch.
    row_bytes: Vec<usize>,
    picks: Vec<(u32, u32)>,
    done: usize,
    max_rows: usize,
    max_bytes: usize,
}

impl Gather {
    /// `picks` holds a batch's index and a row of it.
    pub fn new(
        batches: Vec<RecordBatch>,
        picks: Vec<(u32, u32)>,
        max_rows: usize,
        max_bytes: usize,
    ) -> Self {
        let row_bytes = batches.iter().map(|b| batch_bytes(b) / b.num_rows().max(1) + 1).collect();
        Self { batches, row_bytes, picks, done: 0, max_rows, max_bytes }
    }

    /// How many rows are still to come.
    pub fn remaining(&self) -> usize {
        self.picks.len() - self.done
    }
}

impl Iterator for Gather {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let rest = &self.picks[self.done..];
        let &(first_batch, first_row) = rest.first()?;
        let mut bytes = 0;
        let fits = |&&(batch, _): &&(u32, u32)| {
            bytes += self.row_bytes[batch as usize];
            bytes <= self.max_bytes
        };
        let picks = &rest[..rest.iter().take(self.max_rows).take_while(fits).count().max(1)];
        self.done += picks.len();
        if picks.iter().zip(first_row..).all(|(&pick, row)| pick == (first_batch, row)) {
            return Some(Ok(
                self.batches[first_batch as usize].slice(first_row as usize, picks.len())
            ));
        }
        if let Some(mask) = as_mask(picks) {
            let rows = self.batches[first_batch as usize].slice(first_row as usize, mask.len());
            return Some(filter_record_batch(&rows, &mask));
        }
        let picks: Vec<_> =
            picks.iter().map(|&(batch, row)| (batch as usize, row as usize)).collect();
        Some(interleave_record_batch(&self.batches.iter().collect::<Vec<_>>(), &picks))
    }
}

/// Picks that are most of a stretch of one batch, in its order. A filter copies those in runs.
fn as_mask(picks: &[(u32, u32)]) -> Option<BooleanArray> {
    let (&(batch, first), &(last_batch, last)) = picks.first().zip(picks.last())?;
    let span = last.checked_sub(first)? as usize + 1;
    (batch == last_batch && span <= 2 * picks.len() && picks.is_sorted_by(|a, b| a < b)).then(
        || {
            let mut mask = BooleanBufferBuilder::new(span);
            mask.append_n(span, false);
            picks.iter().for_each(|(_, row)| mask.set_bit((row - first) as usize, true));
            mask.finish().into()
        },
    )
}
