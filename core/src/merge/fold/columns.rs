//! Building the rows that a fold leaves. This is the partial rule, and the aggregates.
//!
//! Most cells are not computed but chosen: each is some entry's cell, so a column is one copy.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, RecordBatch, UInt32Array, make_comparator,
    new_empty_array, new_null_array,
};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::{Field, Float32Type, Float64Type, SchemaRef};

use super::base::Found;
use super::decide::{Decider, Entry, RowParts};
use super::sum::sum;
use super::writes::Piece;
use crate::base::Result;
use crate::base::kernels::batch_of;
use crate::files::tombstones::SEQUENCE_COLUMN;
use crate::merge::window::Pick;
use crate::schema::conform::{Provenance, conform};
use crate::table::rules::Aggregate;
use crate::table::{TableConfig, marker};

/// A chunk's writes, committed rows and tombstones, under one numbering.
pub struct Entries<'a> {
    write_batches: &'a [RecordBatch],
    row_batches: &'a [RecordBatch],
    tombstone_batches: &'a [RecordBatch],
    /// Where each entry is. The batches are numbered in the order above.
    picks: Vec<Pick>,
    /// How many entries are writes or committed rows.
    row_count: usize,
    markers: Vec<Option<&'a BinaryArray>>,
}

impl<'a> Entries<'a> {
    pub fn new(
        piece: &'a Piece,
        writes: Range<usize>,
        rows: &'a Found,
        tombstones: &'a Found,
    ) -> Self {
        let mut picks = piece.picks[writes].to_vec();
        let row_count = picks.len() + rows.rows.len();
        let mut first_batch = piece.batches.len() as u32;
        for found in [rows, tombstones] {
            let picks_there = found.rows.iter().map(|row| row.pick);
            picks.extend(picks_there.map(|(batch, row)| (first_batch + batch, row)));
            first_batch += found.batches.len() as u32;
        }
        Self {
            write_batches: &piece.batches,
            row_batches: &rows.batches,
            tombstone_batches: &tombstones.batches,
            picks,
            row_count,
            markers: piece.markers(),
        }
    }

    /// The cells of some writes and committed rows in one column, with a null for each `None`.
    pub fn cells(
        &self,
        field: &Field,
        entries: impl Iterator<Item = Option<Entry>>,
    ) -> Result<ArrayRef> {
        let mut arrays = self.arrays(field)?;
        let null = (arrays.len(), 0);
        let indices: Vec<_> =
            entries.map(|entry| entry.map_or(null, |entry| self.index(entry))).collect();
        // A null among the arrays costs the result a validity mask, so it is there only if needed.
        if indices.contains(&null) {
            arrays.push(new_null_array(field.data_type(), 1));
        }
        copy_cells(&arrays, &indices)
    }

    /// The sequence value of every entry.
    pub fn sequence_values(&self, field: &Field) -> Result<ArrayRef> {
        let mut arrays = self.arrays(field)?;
        for batch in self.tombstone_batches {
            arrays.push(batch.column(batch.schema_ref().index_of(SEQUENCE_COLUMN)?).clone());
        }
        let indices: Vec<_> =
            (0..self.picks.len() as Entry).map(|entry| self.index(entry)).collect();
        copy_cells(&arrays, &indices)
    }

    #[inline]
    fn index(&self, entry: Entry) -> (usize, usize) {
        let (batch, row) = self.picks[entry as usize];
        (batch as usize, row as usize)
    }

    /// A column of each batch of writes, and then of each batch of committed rows.
    fn arrays(&self, field: &Field) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::with_capacity(self.write_batches.len() + self.row_batches.len());
        for batch in self.write_batches {
            arrays.push(match batch.column_by_name(field.name()) {
                Some(column) => conform(column, field, Provenance::Stored)?,
                None => new_null_array(field.data_type(), batch.num_rows()),
            });
        }
        // A column of the committed rows is read only if some cell may be taken from it.
        for batch in self.row_batches {
            let column = batch.column_by_name(field.name()).cloned();
            arrays.push(column.unwrap_or_else(|| new_empty_array(field.data_type())));
        }
        Ok(arrays)
    }

    /// Whether a write gives the table's column at this position.
    #[inline]
    fn gives(&self, write: Entry, column: usize) -> bool {
        let (batch, row) = self.index(write);
        let markers = self.markers[batch].filter(|markers| markers.is_valid(row));
        marker::gives(markers.map(|markers| markers.value(row)), column)
    }
}

fn copy_cells(arrays: &[ArrayRef], indices: &[(usize, usize)]) -> Result<ArrayRef> {
    let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    Ok(interleave(&arrays, indices)?)
}

/// The rows that the writes leave.
pub struct NewRows<'a> {
    pub entries: &'a Entries<'a>,
    pub rows: &'a [RowParts],
    pub decider: &'a Decider<'a>,
}

impl NewRows<'_> {
    /// Returns the rows, and the write of each addition that overflowed.
    pub fn build(
        &self,
        schema: &SchemaRef,
        config: &TableConfig,
    ) -> Result<(RecordBatch, Vec<Entry>)> {
        let mut overflows = Vec::new();
        let mut columns = Vec::with_capacity(schema.fields().len());
        for field in schema.fields() {
            columns.push(match config.internal.rules.aggregate_of(field.name()) {
                Some(aggregate) => self.aggregated(field, aggregate, &mut overflows)?,
                None => self.last_given(field, config.schema().index_of(field.name())?)?,
            });
        }
        Ok((batch_of(schema.clone(), columns, self.rows.len())?, overflows))
    }

    fn last_given(&self, field: &Field, column: usize) -> Result<ArrayRef> {
        if self.entries.markers.iter().all(Option::is_none) {
            let last = |row: &RowParts| self.upserts_of(row).next_back().or(row.committed);
            return self.entries.cells(field, self.rows.iter().map(last));
        }
        let choose = |row: &RowParts| {
            self.upserts_of(row).rfind(|&write| self.entries.gives(write, column)).or(row.committed)
        };
        self.entries.cells(field, self.rows.iter().map(choose))
    }

    fn upserts_of(&self, row: &RowParts) -> impl DoubleEndedIterator<Item = Entry> + use<'_> {
        self.decider.upserts[row.upserts.clone()].iter().copied()
    }

    fn aggregated(
        &self,
        field: &Field,
        aggregate: Aggregate,
        overflows: &mut Vec<Entry>,
    ) -> Result<ArrayRef> {
        let values = self.entries.cells(field, (0..self.entries.row_count as Entry).map(Some))?;
        // A cell that is left out is stored as null, so the markers need not be asked.
        let operands_of = |row: &RowParts| {
            let entries = row.committed.into_iter().chain(self.upserts_of(row));
            entries.filter(|&entry| values.is_valid(entry as usize))
        };
        let operands = self.rows.iter().map(operands_of);

        let chosen: UInt32Array = match aggregate {
            Aggregate::Sum => {
                // The count of overflows must not depend on whether a commit came before the delete.
                sum(&values, self.decider.deleted_rows.iter().map(operands_of), overflows)?;
                return sum(&values, operands, overflows);
            }
            Aggregate::First => operands.map(|mut entries| entries.next()).collect(),
            Aggregate::Min => extremes(&values, operands, Ordering::Less)?,
            Aggregate::Max => extremes(&values, operands, Ordering::Greater)?,
        };
        Ok(take(&values, &chosen, None)?)
    }
}

/// For each row, the first of its operands that no other is beyond in this direction.
fn extremes(
    values: &ArrayRef,
    operands: impl Iterator<Item = impl Iterator<Item = Entry>>,
    direction: Ordering,
) -> Result<UInt32Array> {
    let values = with_positive_nans(values);
    let compare = make_comparator(&values, &values, SortOptions::default())?;
    let further = |best: Entry, next: Entry| {
        if compare(next as usize, best as usize) == direction { next } else { best }
    };
    Ok(operands.map(|entries| entries.reduce(further)).collect())
}

/// Arrow orders a NaN by its sign bit, which depends on the processor that made it.
fn with_positive_nans(values: &ArrayRef) -> ArrayRef {
    if let Some(floats) = values.as_primitive_opt::<Float32Type>() {
        return Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { x.abs() } else { x }));
    }
    if let Some(floats) = values.as_primitive_opt::<Float64Type>() {
        return Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { x.abs() } else { x }));
    }
    values.clone()
}
