//! Finding the large values of rows whose key has changed. No I/O.
//!
//! A cell that an update leaves out keeps its value, but a new key has none to keep. The value is the last
//! that an earlier row of the batch gave its old key, perhaps under yet another key. If none did, it is the
//! one that the table had before the batch.

use std::collections::HashMap;

use freshlake::RowKind;
use freshlake::arrow::array::{RecordBatch, UInt32Array};
use freshlake::arrow::compute::{interleave, take_record_batch};
use freshlake::arrow::error::ArrowError;
use freshlake::arrow::row::{RowConverter, Rows, SortField};

use crate::decode::changes::Changes;

/// Where a key's value in one column is.
#[derive(Clone, Copy)]
enum Origin {
    /// In this row of the batch.
    Given(usize),
    /// In the table, under the key of this row of the batch.
    Stored(usize),
}

struct Fill {
    row: usize,
    origin: Origin,
}

pub struct MovedCells {
    /// For each column, the cells to fill.
    fills: Vec<Vec<Fill>>,
    /// The rows whose keys must be fetched from the table, in order.
    fetched_rows: Vec<usize>,
    keys_to_fetch: RecordBatch,
}

impl MovedCells {
    pub fn trace(changes: &Changes, key: &[usize]) -> Result<Self, ArrowError> {
        let key_columns = changes.rows.project(key)?;
        let sort_fields =
            key_columns.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let keys =
            RowConverter::new(sort_fields.collect())?.convert_columns(key_columns.columns())?;

        let fills: Vec<_> = (0..changes.left_out.len())
            .map(|column| trace_column(changes, &keys, column))
            .collect();
        let mut fetched_rows = Vec::new();
        for fill in fills.iter().flatten() {
            if let Origin::Stored(row) = fill.origin {
                fetched_rows.push(row);
            }
        }
        fetched_rows.sort_unstable();
        fetched_rows.dedup();

        let indexes = UInt32Array::from_iter_values(fetched_rows.iter().map(|&row| row as u32));
        Ok(Self { fills, fetched_rows, keys_to_fetch: take_record_batch(&key_columns, &indexes)? })
    }

    pub fn keys_to_fetch(&self) -> &RecordBatch {
        &self.keys_to_fetch
    }

    /// `stored` has the table's row for each key to fetch, if there are any.
    pub fn fill(
        &self,
        changes: &mut Changes,
        stored: Option<&RecordBatch>,
    ) -> Result<(), ArrowError> {
        const BATCH: usize = 0;
        const TABLE: usize = 1;

        let mut columns = changes.rows.columns().to_vec();
        for (position, fills) in
            self.fills.iter().enumerate().filter(|(_, fills)| !fills.is_empty())
        {
            let mut picks: Vec<_> = (0..changes.kinds.len()).map(|row| (BATCH, row)).collect();
            for fill in fills {
                picks[fill.row] = match fill.origin {
                    Origin::Given(row) => (BATCH, row),
                    Origin::Stored(row) => {
                        (TABLE, self.fetched_rows.partition_point(|&other| other < row))
                    }
                };
            }

            let name = changes.rows.schema_ref().field(position).name();
            let mut sources = vec![columns[position].as_ref()];
            if let Some(stored) = stored {
                sources.push(stored.column(stored.schema_ref().index_of(name)?).as_ref());
            }
            columns[position] = interleave(&sources, &picks)?;
            changes.left_out[position].retain(|row| changes.moved.binary_search(row).is_err());
        }
        changes.rows = RecordBatch::try_new(changes.rows.schema(), columns)?;
        changes.moved.clear();
        Ok(())
    }
}

fn trace_column(changes: &Changes, keys: &Rows, column: usize) -> Vec<Fill> {
    if changes.left_out[column].is_empty() {
        return Vec::new();
    }
    let mut fills = Vec::new();
    let mut origins = HashMap::new();
    for (row, is_left_out) in changes.left_out_flags(column).into_iter().enumerate() {
        if changes.kinds[row] == RowKind::Delete {
            continue;
        }
        if !is_left_out {
            origins.insert(keys.row(row), Origin::Given(row));
        } else if changes.moved.binary_search(&row).is_ok() {
            let old_row = row - 1;
            let origin = origins.remove(&keys.row(old_row)).unwrap_or(Origin::Stored(old_row));
            origins.insert(keys.row(row), origin);
            fills.push(Fill { row, origin });
        }
    }
    fills
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use freshlake::arrow::array::{ArrayRef, AsArray, StringArray};

    use super::*;
    use crate::decode::changes::ChangeDecoder;
    use crate::decode::pgoutput::{Cell, Change};
    use crate::decode::types::{Mapping, test_columns};

    type Model = BTreeMap<String, String>;

    fn row<'a>(key: &'a str, value: Cell<'a>) -> Vec<Cell<'a>> {
        vec![Cell::Text(key.as_bytes()), value]
    }

    /// Makes random changes to the model, and returns them as the stream would have them.
    fn random_changes(model: &mut Model, seed: u64) -> Changes {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut decoder = ChangeDecoder::new(&test_columns(&[Mapping::PRINTED; 2]), vec![0]);
        for step in 0..30 {
            let [key, other] = [(); 2].map(|()| rng.u8(0..6).to_string());
            let value = format!("value {step}");
            let change = match (model.contains_key(&key), rng.u8(0..8)) {
                (false, _) | (true, 0) => {
                    model.insert(key.clone(), value.clone());
                    Change::Insert { new: row(&key, Cell::Text(value.as_bytes())) }
                }
                (true, 1) => {
                    model.remove(&key);
                    Change::Delete { old: row(&key, Cell::Null) }
                }
                _ if model.contains_key(&other) => {
                    Change::Update { old: None, new: row(&key, Cell::Unchanged) }
                }
                _ => {
                    let moved = model.remove(&key).unwrap();
                    model.insert(other.clone(), moved);
                    Change::Update {
                        old: Some(row(&key, Cell::Null)),
                        new: row(&other, Cell::Unchanged),
                    }
                }
            };
            decoder.push(change).unwrap();
        }
        decoder.take().unwrap()
    }

    #[test]
    fn rows_keep_their_values_through_any_changes_of_key() {
        for seed in 0..300 {
            let mut table: Model =
                (0..3).map(|key| (key.to_string(), format!("stored {key}"))).collect();
            let mut model = table.clone();
            let mut changes = random_changes(&mut model, seed);

            let cells = MovedCells::trace(&changes, &[0]).unwrap();
            let wanted = cells.keys_to_fetch().column(0).as_string::<i32>();
            let values: ArrayRef = Arc::new(StringArray::from_iter_values(
                wanted.iter().map(|key| &table[key.unwrap()]),
            ));
            cells
                .fill(&mut changes, Some(&RecordBatch::try_from_iter([("c2", values)]).unwrap()))
                .unwrap();

            let text = |column: usize, row| {
                changes.rows.column(column).as_string::<i32>().value(row).to_owned()
            };
            for (row, is_left_out) in changes.left_out_flags(1).into_iter().enumerate() {
                if changes.kinds[row] == RowKind::Delete {
                    table.remove(&text(0, row));
                } else if !is_left_out {
                    table.insert(text(0, row), text(1, row));
                }
            }
            assert_eq!(table, model, "seed {seed}");
        }
    }
}
