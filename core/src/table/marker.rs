//! The *marker*: the stored column that says which cells a partial write gives.
//!
//! It is null for a write that gives them all. Otherwise it has one bit for each of the table's
//! columns, least significant first, which is set if the cell is given. A column that was added
//! after the write has no bit, and so is left out. A cell that is left out is stored as null.
//!
//! To a store it is one more column that was added to the table. A store's columns only grow at the
//! end, so the marker keeps the place that it first had, and the table records that place.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use arrow::util::bit_util;

use crate::base::Result;
use crate::base::limits;

pub const MARKER_COLUMN: &str = "_FRESHLAKE_GIVEN";

pub fn field() -> Field {
    Field::new(MARKER_COLUMN, DataType::Binary, true)
}

/// Whether a stored batch has any partial write.
pub fn has_partial_rows(batch: &RecordBatch) -> bool {
    of(batch).is_some_and(|markers| markers.null_count() < markers.len())
}

pub fn of(batch: &RecordBatch) -> Option<&BinaryArray> {
    batch.column_by_name(MARKER_COLUMN)?.as_binary_opt()
}

/// Whether a write with this marker gives the table's column at this position.
#[inline]
pub fn gives(marker: Option<&[u8]>, column: usize) -> bool {
    marker.is_none_or(|bits| column / 8 < bits.len() && bit_util::get_bit(bits, column))
}

/// The cells of one column that a batch leaves out.
#[derive(Clone)]
pub enum LeftOut {
    None,
    All,
    Some(BooleanBuffer),
}

impl LeftOut {
    pub fn contains(&self, row: usize) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Some(cells) => row < cells.len() && cells.value(row),
        }
    }
}

/// The markers of a batch whose `partial_rows` leave out these cells of the table's columns.
pub fn encode(columns: &[LeftOut], partial_rows: BooleanBuffer) -> Result<ArrayRef> {
    let rows = partial_rows.len();
    let width = columns.len().div_ceil(8);
    limits::check(
        "the number of bytes that mark a write's cells",
        rows * width,
        i32::MAX as usize,
    )?;

    let mut usual = vec![0u8; width];
    for (column, left_out) in columns.iter().enumerate() {
        if !matches!(left_out, LeftOut::All) {
            bit_util::set_bit(&mut usual, column);
        }
    }
    let mut bits = usual.repeat(rows);
    for (column, left_out) in columns.iter().enumerate() {
        let LeftOut::Some(cells) = left_out else { continue };
        for row in cells.set_indices() {
            bit_util::unset_bit(&mut bits[row * width..], column);
        }
    }

    let offsets = OffsetBuffer::from_repeated_length(width, rows);
    Ok(Arc::new(BinaryArray::try_new(offsets, bits.into(), Some(NullBuffer::new(partial_rows)))?))
}

/// The same markers for other columns. `sources` has the position that each had before, if any.
pub fn remap(markers: &BinaryArray, sources: &[Option<usize>]) -> Result<ArrayRef> {
    let left_out = |source: &Option<usize>| match *source {
        None => LeftOut::All,
        Some(column) => {
            LeftOut::Some(markers.iter().map(|marker| !gives(marker, column)).collect())
        }
    };
    let columns: Vec<LeftOut> = sources.iter().map(left_out).collect();
    encode(&columns, markers.iter().map(|marker| marker.is_some()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_has_a_bit_for_each_given_cell() {
        let mut columns = vec![LeftOut::None; 9];
        columns[1] = LeftOut::All;
        columns[8] = LeftOut::Some(vec![true, false, false].into());
        let markers = encode(&columns, vec![true, true, false].into()).unwrap();
        let markers: Vec<_> = markers.as_binary::<i32>().iter().collect();
        assert_eq!(markers, [Some(&[0xFD, 0][..]), Some(&[0xFD, 1][..]), None]);

        let given = |row: usize| [0, 1, 8, 9, 99].map(|column| gives(markers[row], column));
        assert_eq!(given(0), [true, false, false, false, false]);
        assert_eq!(given(1), [true, false, true, false, false]);
        assert_eq!(given(2), [true; 5]);
    }
}
