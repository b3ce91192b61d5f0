//! The two orders in which a store holds rows.

use arrow::array::RecordBatch;
use arrow::error::ArrowError;

use crate::batch::SYSTEM_COLUMNS;
use crate::gather::Gather;
use crate::keys::Keys;

/// The order of the rows in each batch that a store is given, and in each stream that it returns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowOrder {
    /// By offset, which is write order.
    ByOffset,
    /// By key, then offset. It holds the positions of the key's columns among the table's, which
    /// do not count the kind and the offset.
    ByKey(Vec<usize>),
}

impl RowOrder {
    /// Whether batches can follow each other in one stream just as they were written.
    ///
    /// If not, give each batch its own stream, or [`merge`](Self::merge) them.
    pub fn follows_writes(&self) -> bool {
        *self == Self::ByOffset
    }

    /// Merges stored batches of one schema, given in write order, into one run in this order.
    ///
    /// Every row is kept, deletes and replaced rows included. The order is worked out at once, but
    /// the rows are copied as the iterator is read, in batches of about `max_batch_bytes`.
    ///
    /// # Errors
    /// If the batches differ in schema, or a key column is missing or has a type that keys cannot
    /// have. The iterator yields an error if Arrow cannot build a batch.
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

        let mut picks: Vec<(u32, u32)> = Vec::new();
        for (batch, index) in batches.iter().zip(0..) {
            let rows = 0..batch.num_rows() as u32;
            picks.extend(rows.map(|row| (index, row)));
        }

        // Rows with equal keys are already in offset order, and the sort leaves them so.
        if let Self::ByKey(key_columns) = self {
            let keys = keys_of(&batches, key_columns, picks.len())?;
            picks = sort_by_key(&keys, &picks);
        }
        Ok(Gather::new(batches, picks, usize::MAX, max_batch_bytes))
    }
}

/// The keys of all `rows` rows of some stored batches, one batch after another.
fn keys_of(
    batches: &[RecordBatch],
    key_columns: &[usize],
    rows: usize,
) -> Result<Keys, ArrowError> {
    let positions: Vec<usize> = key_columns.iter().map(|column| column + SYSTEM_COLUMNS).collect();

    let mut keys = Keys::with_capacity(rows);
    for batch in batches {
        let projected = batch.project(&positions)?;
        let batch_keys = Keys::encode(projected.columns())?;
        keys.extend_from(&batch_keys, 0..batch.num_rows());
    }
    Ok(keys)
}

/// Puts `items` in the order of their `keys`. Items with equal keys keep their order.
pub fn sort_by_key<T: Copy>(keys: &Keys, items: &[T]) -> Vec<T> {
    keys.sorted_rows().into_iter().map(|row| items[row as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::offsets;
    use crate::batch::tests::stored_rows;

    #[test]
    fn a_merge_keeps_every_row_and_breaks_ties_by_offset() {
        let cases = [(RowOrder::ByOffset, [1, 2, 3, 4]), (RowOrder::ByKey(vec![0]), [3, 1, 2, 4])];
        for (order, expected) in cases {
            let batches = vec![stored_rows(&[1, 2], &[5, 7]), stored_rows(&[3, 4], &[-1, 7])];
            let mut merged = order.merge(batches, usize::MAX).unwrap();

            let batch = merged.next().unwrap().unwrap();
            assert_eq!(offsets(&batch).unwrap(), expected);
            assert!(merged.next().is_none());
        }
    }

    #[test]
    fn a_merge_needs_one_schema_and_the_key_columns() {
        let batch = stored_rows(&[1], &[5]);
        let narrower = batch.project(&[0, 1]).unwrap();

        assert!(RowOrder::ByOffset.merge(vec![narrower, batch.clone()], usize::MAX).is_err());
        assert!(RowOrder::ByKey(vec![1]).merge(vec![batch], usize::MAX).is_err());
    }
}
