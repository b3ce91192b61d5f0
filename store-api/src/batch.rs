//! The layout of a stored batch: `[_VALUE_KIND, _REALTIME_OFFSET, table columns]`.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int8Type, Int64Type};
use arrow::error::ArrowError;

use crate::OffsetRange;

/// The first column of a stored batch: each row's [`RowKind`], as a non-null `Int8`.
pub const KIND_COLUMN: &str = "_VALUE_KIND";
/// The second column of a stored batch: each row's offset, as a non-null `Int64`.
pub const OFFSET_COLUMN: &str = "_REALTIME_OFFSET";
/// How many columns come before the table's.
pub const SYSTEM_COLUMNS: usize = 2;

/// What a row does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i8)]
pub enum RowKind {
    /// Upserts the row.
    Insert = 0,
    /// The old image of an update. Deletes the key.
    UpdateBefore = 1,
    /// The new image of an update. Upserts the row.
    UpdateAfter = 2,
    /// Deletes the key.
    Delete = 3,
}

impl RowKind {
    /// Whether the row stands in the table afterwards.
    pub fn is_upsert(self) -> bool {
        matches!(self, Self::Insert | Self::UpdateAfter)
    }
}

/// One or more rows in the stored layout, with their envelope.
#[derive(Clone, Debug)]
pub struct StoredBatch {
    rows: RecordBatch,
    envelope: OffsetRange,
}

impl StoredBatch {
    /// Checks the two leading columns and finds the envelope.
    ///
    /// # Errors
    /// If the batch is empty, is laid out otherwise, or has an offset that no row may have.
    pub fn try_new(rows: RecordBatch) -> Result<Self, ArrowError> {
        kinds(&rows)?;
        let bounds = |(least, greatest): (i64, i64), &o: &i64| (least.min(o), greatest.max(o));
        let (least, greatest) = offsets(&rows)?.iter().fold((i64::MAX, i64::MIN), bounds);
        let envelope = OffsetRange::covering(least, greatest).ok_or_else(|| {
            ArrowError::InvalidArgumentError("a stored batch needs rows with valid offsets".into())
        })?;
        Ok(Self { rows, envelope })
    }

    /// The rows.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// From the least offset to one past the greatest.
    pub fn envelope(&self) -> OffsetRange {
        self.envelope
    }

    /// The bytes that the rows take in memory.
    pub fn bytes(&self) -> u64 {
        batch_bytes(&self.rows) as u64
    }
}

/// The kind codes of a stored batch.
pub fn kinds(batch: &RecordBatch) -> Result<&[i8], ArrowError> {
    system_column::<Int8Type>(batch, 0, KIND_COLUMN)
}

/// The offsets of a stored batch.
pub fn offsets(batch: &RecordBatch) -> Result<&[i64], ArrowError> {
    system_column::<Int64Type>(batch, 1, OFFSET_COLUMN)
}

fn system_column<'a, T: ArrowPrimitiveType>(
    batch: &'a RecordBatch,
    index: usize,
    name: &str,
) -> Result<&'a [T::Native], ArrowError> {
    match batch.columns().get(index).and_then(|column| column.as_primitive_opt::<T>()) {
        Some(column) if column.null_count() == 0 => Ok(column.values()),
        _ => Err(ArrowError::SchemaError(format!(
            "column {index} of a stored batch must be {name}, a non-null {}",
            T::DATA_TYPE
        ))),
    }
}

/// The bytes of these rows alone: a slice does not count the buffers that it shares.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
}

fn array_bytes(array: &ArrayRef) -> usize {
    fn span(offsets: &OffsetBuffer<i32>) -> (usize, usize) {
        (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    }
    let offsets_bytes = 4 * array.len();
    let listed = |offsets, values: &dyn Array| {
        let (start, length) = span(offsets);
        offsets_bytes + array_bytes(&values.slice(start, length))
    };
    match array.data_type() {
        DataType::Utf8 => offsets_bytes + span(array.as_string::<i32>().offsets()).1,
        DataType::Binary => offsets_bytes + span(array.as_binary::<i32>().offsets()).1,
        DataType::List(_) => {
            listed(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())
        }
        DataType::Map(..) => listed(array.as_map().offsets(), array.as_map().entries()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(array_bytes).sum(),
        DataType::Boolean => array.len().div_ceil(8),
        other => other
            .primitive_width()
            .map_or_else(|| array.get_buffer_memory_size(), |width| width * array.len()),
    }
}
