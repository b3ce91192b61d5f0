//! One table's changes, as the rows that a writer takes.
//!
//! An insert or an update becomes an upsert, and a delete a row with only its key. An update that
//! changes the key becomes both. A large value that an update did not touch is not sent, and is
//! marked as *left out*, so that the row keeps it.

use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::SchemaRef;
use freshlake::{RowKind, WriteBatch};

use super::Undecodable;
use super::column::ColumnBuilder;
use super::pgoutput::{Cell, Change};
use super::types::{Column, schema_of};

pub struct ChangeDecoder {
    schema: SchemaRef,
    columns: Vec<ColumnBuilder>,
    /// The positions of the key's columns.
    key: Vec<usize>,
    kinds: Vec<RowKind>,
    left_out: Vec<Vec<usize>>,
    moved: Vec<usize>,
}

/// Consecutive changes of one table.
pub struct Changes {
    pub rows: RecordBatch,
    pub kinds: Vec<RowKind>,
    /// For each column, the rows that leave it out, in order.
    pub left_out: Vec<Vec<usize>>,
    /// The rows that have a new key and leave out a cell, in order. Each follows the delete of its old
    /// key, whose row has that cell.
    pub moved: Vec<usize>,
}

impl ChangeDecoder {
    pub fn new(columns: &[Column], key: Vec<usize>) -> Self {
        Self {
            schema: schema_of(columns),
            columns: columns.iter().map(ColumnBuilder::new).collect(),
            key,
            kinds: Vec::new(),
            left_out: vec![Vec::new(); columns.len()],
            moved: Vec::new(),
        }
    }

    pub fn rows(&self) -> usize {
        self.kinds.len()
    }

    /// How many of the rows are in `Changes::moved`.
    pub fn moved_rows(&self) -> usize {
        self.moved.len()
    }

    /// Adds a change. Its rows may lack the last columns, if those were added after it.
    ///
    /// After an error, only the rows of earlier calls can be taken.
    pub fn push(&mut self, change: Change<'_>) -> Result<(), Undecodable> {
        match change {
            Change::Insert { new } | Change::Update { old: None, new } => self.push_upsert(&new),
            Change::Delete { old } => self.push_delete(&old),
            Change::Update { old: Some(old), mut new } => {
                // The old row has a large value if that is in the replica identity.
                for (cell, &before) in new.iter_mut().zip(&old) {
                    if *cell == Cell::Unchanged && before != Cell::Null {
                        *cell = before;
                    }
                }
                if self.key.iter().all(|&column| old.get(column) == new.get(column)) {
                    return self.push_upsert(&new);
                }

                self.push_delete(&old)?;
                self.push_upsert(&new)?;
                if new.contains(&Cell::Unchanged) {
                    self.moved.push(self.rows() - 1);
                }
                Ok(())
            }
        }
    }

    fn check_key(&self, cells: &[Cell<'_>]) -> Result<(), Undecodable> {
        if cells.len() > self.columns.len() {
            return Err(Undecodable::Malformed("a row has more cells than its table has columns"));
        }
        if !self.key.iter().all(|&column| matches!(cells.get(column), Some(Cell::Text(_)))) {
            return Err(Undecodable::Malformed("a row lacks its key"));
        }
        Ok(())
    }

    fn push_upsert(&mut self, cells: &[Cell<'_>]) -> Result<(), Undecodable> {
        self.check_key(cells)?;
        for (position, column) in self.columns.iter_mut().enumerate() {
            match cells.get(position) {
                Some(Cell::Text(text)) => column.push_text(text)?,
                Some(Cell::Null) | None => column.push_null(),
                Some(Cell::Unchanged) => {
                    column.push_null();
                    self.left_out[position].push(self.kinds.len());
                }
            }
        }
        self.kinds.push(RowKind::Insert);
        Ok(())
    }

    fn push_delete(&mut self, cells: &[Cell<'_>]) -> Result<(), Undecodable> {
        self.check_key(cells)?;
        for (position, column) in self.columns.iter_mut().enumerate() {
            match cells.get(position) {
                Some(Cell::Text(text)) if self.key.contains(&position) => column.push_text(text)?,
                _ => column.push_null(),
            }
        }
        self.kinds.push(RowKind::Delete);
        Ok(())
    }

    /// All rows so far. The decoder starts anew.
    pub fn take(&mut self) -> Result<Changes, Undecodable> {
        let kinds = std::mem::take(&mut self.kinds);
        let columns = self.columns.iter_mut().map(|column| column.finish(kinds.len()));
        let rows = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;

        let mut left_out: Vec<_> = self.left_out.iter_mut().map(std::mem::take).collect();
        for marked_rows in &mut left_out {
            // A row that was refused may have left a mark.
            marked_rows.pop_if(|row| *row == kinds.len());
        }
        Ok(Changes { rows, kinds, left_out, moved: std::mem::take(&mut self.moved) })
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    /// Keeps the first `rows`, and returns the others.
    pub fn split_off(&mut self, rows: usize) -> Self {
        let split_marks = |marks: &mut Vec<usize>| {
            let later = marks.split_off(marks.partition_point(|&row| row < rows));
            later.into_iter().map(|row| row - rows).collect()
        };
        let later = Self {
            rows: self.rows.slice(rows, self.kinds.len() - rows),
            kinds: self.kinds.split_off(rows),
            left_out: self.left_out.iter_mut().map(split_marks).collect(),
            moved: split_marks(&mut self.moved),
        };
        self.rows = self.rows.slice(0, rows);
        later
    }

    /// A column's marks, as a flag for each row.
    pub fn left_out_flags(&self, column: usize) -> Vec<bool> {
        let mut flags = vec![false; self.kinds.len()];
        for &row in &self.left_out[column] {
            flags[row] = true;
        }
        flags
    }

    pub fn into_batch(self) -> WriteBatch {
        let mut batch = WriteBatch::new(self.rows.clone());
        for (column, field) in self.rows.schema_ref().fields().iter().enumerate() {
            if !self.left_out[column].is_empty() {
                batch = batch.leave_out(field.name(), self.left_out_flags(column));
            }
        }
        batch.kinds(self.kinds)
    }
}

#[cfg(test)]
mod tests {
    use freshlake::RowKind::{Delete, Insert};
    use freshlake::arrow::array::AsArray;

    use super::super::types::{Mapping, Scalar, test_columns};
    use super::*;

    fn decoder() -> ChangeDecoder {
        let mappings = [Scalar::Text, Scalar::Text, Scalar::Integer].map(Mapping::Scalar);
        ChangeDecoder::new(&test_columns(&mappings), vec![0])
    }

    /// `-` is null and `?` is unchanged.
    fn cells(text: &str) -> Vec<Cell<'_>> {
        let cell = |word| match word {
            "-" => Cell::Null,
            "?" => Cell::Unchanged,
            _ => Cell::Text(str::as_bytes(word)),
        };
        text.split(' ').map(cell).collect()
    }

    #[test]
    fn an_update_takes_what_it_can_from_its_old_row() {
        // The old row, the new one, the kinds, the last row's second cell, and the moved rows.
        let cases = [
            (None, "a ? 1", vec![Insert], None, vec![]),
            (Some("a - -"), "? x 1", vec![Insert], Some("x"), vec![]),
            (Some("a big 0"), "a ? 1", vec![Insert], Some("big"), vec![]),
            (Some("a big 0"), "b ? 1", vec![Delete, Insert], Some("big"), vec![]),
            (Some("a - -"), "b ? 1", vec![Delete, Insert], None, vec![1]),
        ];
        for (old, new, kinds, value, moved) in cases {
            let mut decoder = decoder();
            decoder.push(Change::Update { old: old.map(cells), new: cells(new) }).unwrap();
            let changes = decoder.take().unwrap();

            let last_value = changes.rows.column(1).as_string::<i32>().iter().next_back().unwrap();
            assert_eq!(
                (&changes.kinds, last_value, &changes.moved),
                (&kinds, value, &moved),
                "{new}"
            );
            assert_eq!(changes.left_out[1].len(), usize::from(value.is_none()), "{new}");
        }
    }

    #[test]
    fn the_rows_before_a_refused_one_are_whole() {
        let mut decoder = decoder();
        decoder.push(Change::Insert { new: cells("a x") }).unwrap();
        decoder.push(Change::Update { old: None, new: cells("a ? 2") }).unwrap();
        assert!(decoder.push(Change::Update { old: None, new: cells("a ? two") }).is_err());

        let mut first = decoder.take().unwrap();
        let second = first.split_off(1);
        assert_eq!((first.rows.num_rows(), first.left_out_flags(1)), (1, vec![false]));
        assert_eq!((second.rows.num_rows(), second.left_out_flags(1)), (1, vec![true]));
    }
}
