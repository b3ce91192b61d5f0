//! Small operations on Arrow arrays that every layer needs.

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{CastOptions, cast_with_options, filter_record_batch, take};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;

use super::Result;

/// A batch that keeps its row count even with no columns.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// A cast that fails on a value which does not fit, where Arrow's default gives null.
///
/// It may still round a value or cut its fraction.
pub fn checked_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The first value of `array`, `rows` times.
pub fn repeat(array: &dyn Array, rows: usize) -> Result<ArrayRef, ArrowError> {
    take(array, &UInt32Array::from_value(0, rows), None)
}

/// The rows of a batch whose bit is set, or all of them for `None`.
pub fn keep(batch: &RecordBatch, rows: Option<BooleanBuffer>) -> Result<RecordBatch> {
    match rows {
        Some(rows) => Ok(filter_record_batch(batch, &BooleanArray::new(rows, None))?),
        None => Ok(batch.clone()),
    }
}
