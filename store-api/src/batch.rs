//! The layout of a stored batch: `[_VALUE_KIND, _REALTIME_OFFSET, table columns]`.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int8Type, Int64Type};
use arrow::error::ArrowError;

use crate::OffsetRange;

/// The first column of a stored batch: each row's [`RowKind`], as a non-null `Int8`.
pub const KIND_COLUMN: &str = "_VALUE_KIND";
/// The second column of a stored batch: each row's offset, as a non-null `Int64`.
pub const OFFSET_COLUMN: &str = "_REALTIME_OFFSET";
/// How many columns of a stored batch come before the table's.
pub const SYSTEM_COLUMNS: usize = 2;

/// What a row does to its key. The discriminant is the code in the [`KIND_COLUMN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i8)]
pub enum RowKind {
    /// Inserts the row, or replaces the one that has its key.
    Insert = 0,
    /// The old image of an update. Deletes the key.
    UpdateBefore = 1,
    /// The new image of an update. Inserts or replaces, like [`Insert`](Self::Insert).
    UpdateAfter = 2,
    /// Deletes the key.
    Delete = 3,
}

impl RowKind {
    /// Whether the row is put into the table, as opposed to deleting its key.
    pub fn is_upsert(self) -> bool {
        match self {
            Self::Insert | Self::UpdateAfter => true,
            Self::UpdateBefore | Self::Delete => false,
        }
    }
}

/// One or more rows in the stored layout, with their envelope.
///
/// The columns are [`KIND_COLUMN`], [`OFFSET_COLUMN`] and then the table's. A clone shares the
/// rows' buffers.
#[derive(Clone, Debug)]
pub struct StoredBatch {
    rows: RecordBatch,
    envelope: OffsetRange,
}

impl StoredBatch {
    /// Checks the two leading columns and finds the envelope. The rows may be in any order.
    ///
    /// # Errors
    /// If the batch is empty, if it does not start with a non-null `Int8` column and a non-null
    /// `Int64` column, or if an offset is negative or `i64::MAX`.
    pub fn try_new(rows: RecordBatch) -> Result<Self, ArrowError> {
        // Only the layout of the kind column is checked, not its codes.
        kinds(&rows)?;

        let mut least = i64::MAX;
        let mut greatest = i64::MIN;
        for &offset in offsets(&rows)? {
            least = least.min(offset);
            greatest = greatest.max(offset);
        }

        let envelope = OffsetRange::covering(least, greatest).ok_or_else(|| {
            ArrowError::InvalidArgumentError("a stored batch needs rows with valid offsets".into())
        })?;
        Ok(Self { rows, envelope })
    }

    /// The rows, with the kind and the offset as their first two columns.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// The range from the least offset to one past the greatest.
    pub fn envelope(&self) -> OffsetRange {
        self.envelope
    }

    /// About how many bytes the rows take in memory.
    ///
    /// If the batch is a slice of a larger one, only its own part of the buffers is counted.
    pub fn bytes(&self) -> u64 {
        batch_bytes(&self.rows) as u64
    }
}

/// The kind codes of a stored batch.
///
/// # Errors
/// If the first column is not a non-null `Int8`.
pub fn kinds(batch: &RecordBatch) -> Result<&[i8], ArrowError> {
    system_column::<Int8Type>(batch, 0, KIND_COLUMN)
}

/// The offsets of a stored batch.
///
/// # Errors
/// If the second column is not a non-null `Int64`.
pub fn offsets(batch: &RecordBatch) -> Result<&[i64], ArrowError> {
    system_column::<Int64Type>(batch, 1, OFFSET_COLUMN)
}

/// Finds a system column by its position. The name is only for the error.
fn system_column<'a, T: ArrowPrimitiveType>(
    batch: &'a RecordBatch,
    index: usize,
    name: &str,
) -> Result<&'a [T::Native], ArrowError> {
    let column = batch.columns().get(index).and_then(|column| column.as_primitive_opt::<T>());
    match column {
        Some(column) if column.null_count() == 0 => Ok(column.values()),
        _ => Err(ArrowError::SchemaError(format!(
            "column {index} of a stored batch must be {name}, a non-null {}",
            T::DATA_TYPE
        ))),
    }
}

/// About how many bytes these rows take in memory, not counting null bitmaps.
///
/// Arrow's own measure counts whole buffers, so it would charge each slice of a batch for all of
/// that batch. This counts only the part that the rows use.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
}

fn array_bytes(array: &ArrayRef) -> usize {
    let offset_bytes = size_of::<i32>() * array.len();
    match array.data_type() {
        DataType::Utf8 => offset_bytes + used_values(array.as_string::<i32>().offsets()).len(),
        DataType::Binary => offset_bytes + used_values(array.as_binary::<i32>().offsets()).len(),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            offset_bytes + child_bytes(lists.offsets(), lists.values())
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            offset_bytes + child_bytes(maps.offsets(), maps.entries())
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(array_bytes).sum(),
        DataType::Boolean => array.len().div_ceil(8),
        other => match other.primitive_width() {
            Some(width) => width * array.len(),
            None => array.get_buffer_memory_size(),
        },
    }
}

/// The bytes of the elements that a list or map array with these offsets uses.
fn child_bytes(offsets: &OffsetBuffer<i32>, child: &dyn Array) -> usize {
    let used = used_values(offsets);
    array_bytes(&child.slice(used.start, used.len()))
}

/// The part of a variable-length array's values that its offsets point into.
fn used_values(offsets: &OffsetBuffer<i32>) -> Range<usize> {
    let start = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    start..end
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::Arc;

    use arrow::array::{BooleanArray, Int8Array, Int64Array, ListArray, StringArray};

    use super::*;
    use crate::offset::tests::range;

    /// Inserts in the stored layout, for a table whose only column is `id`.
    pub(crate) fn stored_rows(offsets: &[i64], ids: &[i64]) -> RecordBatch {
        let kinds: ArrayRef = Arc::new(Int8Array::from_value(0, offsets.len()));
        let offsets: ArrayRef = Arc::new(Int64Array::from(offsets.to_vec()));
        let ids: ArrayRef = Arc::new(Int64Array::from(ids.to_vec()));
        let columns = [(KIND_COLUMN, kinds), (OFFSET_COLUMN, offsets), ("id", ids)];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    #[test]
    fn a_stored_batch_needs_rows_with_valid_offsets() {
        let cases = [
            (vec![5], Some(range(5, 6))),
            (vec![9, 2, 4], Some(range(2, 10))),
            (vec![], None),
            (vec![-1, 4], None),
            (vec![i64::MAX], None),
        ];
        for (offsets, expected) in cases {
            let batch = StoredBatch::try_new(stored_rows(&offsets, &offsets));
            let envelope = batch.ok().map(|batch| batch.envelope());
            assert_eq!(envelope, expected, "of {offsets:?}");
        }
    }

    #[test]
    fn a_stored_batch_starts_with_the_kind_and_the_offset() {
        for columns in [vec![0], vec![1, 2], vec![1, 0, 2]] {
            let rows = stored_rows(&[1], &[1]).project(&columns).unwrap();
            assert!(StoredBatch::try_new(rows).is_err(), "with columns {columns:?}");
        }
    }

    #[test]
    fn a_slice_counts_only_its_own_bytes() {
        let longs: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
        let booleans: ArrayRef = Arc::new(BooleanArray::from(vec![true; 3]));
        let strings: ArrayRef = Arc::new(StringArray::from(vec!["skipped", "ab", "cde"]));
        let lists = [vec![Some(1)], vec![Some(2), Some(3)], vec![Some(4)]].map(Some);
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));

        let cases = [(longs, 2 * 8), (booleans, 1), (strings, 2 * 4 + 5), (lists, 2 * 4 + 3 * 8)];
        for (array, expected) in cases {
            assert_eq!(array_bytes(&array.slice(1, 2)), expected, "of {}", array.data_type());
        }
    }
}
