//! The kit's rows, as plain values that it can compare.

use std::iter::zip;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int8Array, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::{Field, Int8Type, Int64Type, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use fastrand::Rng;

use super::session::{Failure, Verdict};
use crate::{KIND_COLUMN, OFFSET_COLUMN, RowOrder, StoredBatch};

/// The table is `(value, name, id, list)`, with the key `(id, name)`: not first, and not in table order.
pub const KEY: [usize; 2] = [2, 1];

/// A row as it is read back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub offset: i64,
    pub key: Option<(i64, String)>,
    pub value: Option<i64>,
    /// Each column's name, type and value.
    pub cells: Vec<String>,
}

/// Rows with sparse offsets from `next` on, repeated keys, deletes and nulls.
pub fn random_batch(
    rng: &mut Rng,
    next: &mut i64,
    order: &RowOrder,
    added_columns: usize,
) -> Result<StoredBatch, Failure> {
    let count = rng.usize(2..24);
    let row = |_| {
        *next += rng.i64(1..9);
        (
            (rng.i64(-4..8), ["", "a", "ab", "é"][rng.usize(..4)]),
            *next - 1,
            rng.i8(0..4),
            (rng.u8(..5) > 0).then(|| rng.i64(0..100)),
        )
    };
    let mut rows: Vec<_> = (0..count).map(row).collect();
    if !order.follows_writes() {
        rows.sort_unstable();
    }
    let values = || Arc::new(rows.iter().map(|row| row.3).collect::<Int64Array>()) as ArrayRef;
    let mut columns: Vec<(String, ArrayRef)> = vec![
        (KIND_COLUMN.into(), Arc::new(Int8Array::from_iter_values(rows.iter().map(|row| row.2)))),
        (
            OFFSET_COLUMN.into(),
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1))),
        ),
        ("value".into(), values()),
        ("name".into(), Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0.1)))),
        ("id".into(), Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0.0)))),
        (
            "list".into(),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
                rows.iter().map(|row| row.3.map(|v| vec![Some(v), None])),
            )),
        ),
    ];
    columns.extend((0..added_columns).map(|number| (format!("added_{number}"), values())));
    let fields: Vec<_> = columns
        .iter()
        .enumerate()
        .map(|(index, (name, column))| Field::new(name, column.data_type().clone(), index >= 2))
        .collect();
    Ok(StoredBatch::try_new(RecordBatch::try_new(
        Arc::new(Schema::new(fields)),
        columns.into_iter().map(|(_, column)| column).collect(),
    )?)?)
}

pub fn rows_of(batch: &RecordBatch) -> Verdict<Vec<Row>> {
    let (offsets, options) =
        (crate::batch::offsets(batch)?, FormatOptions::new().with_null("<null>"));
    batch.column(0).as_primitive_opt::<Int8Type>().ok_or("the first column is not the kind")?;
    let formatters = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options))
        .collect::<Result<Vec<_>, _>>()?;
    let number = |name: &str, row| {
        batch.column_by_name(name)?.as_primitive_opt::<Int64Type>()?.iter().nth(row)?
    };
    let name =
        |row| Some(batch.column_by_name("name")?.as_string_opt::<i32>()?.value(row).to_owned());
    let labels: Vec<_> = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| format!("{} {}", field.name(), field.data_type()))
        .collect();
    let cells = |row| {
        zip(&labels, &formatters)
            .map(|(label, cell)| format!("{label} = {}", cell.value(row)))
            .collect()
    };
    Ok((0..batch.num_rows())
        .map(|row| Row {
            offset: offsets[row],
            key: number("id", row).zip(name(row)),
            value: number("value", row),
            cells: cells(row),
        })
        .collect())
}

/// Says what first differs between the rows that were read and those expected, in any order.
pub fn same(mut found: Vec<Row>, expected: &[Row]) -> Verdict {
    let mut expected = expected.to_vec();
    found.sort();
    expected.sort();
    let times = |rows: &[Row], offset| {
        rows.partition_point(|row| row.offset <= offset)
            - rows.partition_point(|row| row.offset < offset)
    };
    if let Some(row) = expected
        .iter()
        .chain(&found)
        .find(|row| times(&found, row.offset) != times(&expected, row.offset))
    {
        return Err(format!(
            "offset {} came {} times instead of {}",
            row.offset,
            times(&found, row.offset),
            times(&expected, row.offset)
        )
        .into());
    }
    let Some((found, expected)) =
        zip(&found, &expected).find(|(found, expected)| found != expected)
    else {
        return Ok(());
    };
    let start = |cell: &str| cell.chars().take(120).collect::<String>();
    Err(match zip(&found.cells, &expected.cells).find(|(found, expected)| found != expected) {
        Some((found, expected)) => format!("{:?} came back as {:?}", start(expected), start(found)),
        None => format!(
            "a row of {} columns came back with {}",
            expected.cells.len(),
            found.cells.len()
        ),
    }
    .into())
}
