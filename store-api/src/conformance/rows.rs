//! Rows as plain values, so that what a store returns can be compared with what it was given.

use std::iter::zip;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int8Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;

use super::verdict::Verdict;
use crate::batch::offsets;
use crate::{BatchStream, Offset, OffsetRange, ReadRequest, StoreView};

/// A cell can hold megabytes, so a failure quotes only this many characters of it.
const MAX_QUOTED_CHARS: usize = 120;

/// A row as it is read back. Rows sort by offset, since that is the first field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub offset: i64,
    /// The `id` and the `name`, or `None` if either was not read.
    pub key: Option<(i64, String)>,
    /// The `value`, or `None` if it is null or was not read.
    pub value: Option<i64>,
    /// Each column's name, type and value as text, starting with the kind and the offset.
    pub cells: Vec<String>,
}

/// The rows of a batch in the stored layout, in the batch's order.
pub fn rows_of(batch: &RecordBatch) -> Verdict<Vec<Row>> {
    let offsets = offsets(batch)?;
    if batch.column(0).as_primitive_opt::<Int8Type>().is_none() {
        return Err("the first column is not the kind".into());
    }

    let options = FormatOptions::new().with_null("<null>");
    let mut labels = Vec::new();
    let mut formatters = Vec::new();
    for (field, column) in zip(batch.schema_ref().fields(), batch.columns()) {
        labels.push(format!("{} {}", field.name(), field.data_type()));
        formatters.push(ArrayFormatter::try_new(column, &options)?);
    }

    let mut rows = Vec::new();
    for (row, &offset) in offsets.iter().enumerate() {
        let key = long_at(batch, "id", row).zip(string_at(batch, "name", row));
        let value = long_at(batch, "value", row);
        let cells = zip(&labels, &formatters)
            .map(|(label, formatter)| format!("{label} = {}", formatter.value(row)))
            .collect();
        rows.push(Row { offset, key, value, cells });
    }
    Ok(rows)
}

/// `None` if the value is null, or if the batch has no such column of this type.
fn long_at(batch: &RecordBatch, column: &str, row: usize) -> Option<i64> {
    let longs = batch.column_by_name(column)?.as_primitive_opt::<Int64Type>()?;
    longs.iter().nth(row)?
}

/// `None` if the batch has no such column of this type.
fn string_at(batch: &RecordBatch, column: &str, row: usize) -> Option<String> {
    let strings = batch.column_by_name(column)?.as_string_opt::<i32>()?;
    Some(strings.value(row).to_owned())
}

/// Reads the streams one after another, and returns the rows of each.
pub async fn read_each(streams: Vec<BatchStream>) -> Verdict<Vec<Vec<Row>>> {
    let mut rows_of_streams = Vec::new();
    for stream in streams {
        let batches: Vec<RecordBatch> = stream.try_collect().await?;

        let mut rows = Vec::new();
        for batch in &batches {
            rows.extend(rows_of(batch)?);
        }
        rows_of_streams.push(rows);
    }
    Ok(rows_of_streams)
}

/// Reads the streams one after another, and returns all of their rows.
pub async fn read_streams(streams: Vec<BatchStream>) -> Verdict<Vec<Row>> {
    let rows_of_streams = read_each(streams).await?;
    Ok(rows_of_streams.concat())
}

/// The rows that a view returns for a request.
pub async fn read(view: &dyn StoreView, request: &ReadRequest) -> Verdict<Vec<Row>> {
    let streams = view.readers(request)?;
    read_streams(streams).await
}

/// Every row of a view.
pub async fn read_all(view: &dyn StoreView) -> Verdict<Vec<Row>> {
    read(view, &ReadRequest::new(OffsetRange::ALL)).await
}

/// The envelope that a store should report for these rows.
pub fn envelope_of(rows: &[Row]) -> Option<OffsetRange> {
    let least = rows.iter().map(|row| row.offset).min()?;
    let greatest = rows.iter().map(|row| row.offset).max()?;
    OffsetRange::covering(least, greatest)
}

pub fn rows_in_range(rows: &[Row], range: OffsetRange) -> Vec<Row> {
    rows.iter().filter(|row| range.contains(row.offset)).cloned().collect()
}

/// The `n`-th least offset of the rows, counting from 0.
pub fn nth_offset(rows: &[Row], n: usize) -> Offset {
    let mut offsets: Vec<i64> = rows.iter().map(|row| row.offset).collect();
    offsets.sort_unstable();
    Offset::new(offsets[n]).unwrap_or_default()
}

/// Requires the rows that were read to be those expected, in any order.
///
/// The failure tells of one difference. Lost or doubled rows are reported before changed ones.
pub fn require_same_rows(mut found: Vec<Row>, expected: &[Row]) -> Verdict {
    let mut expected = expected.to_vec();
    found.sort();
    expected.sort();

    for row in expected.iter().chain(&found) {
        let offset = row.offset;
        let times_found = count_offset(&found, offset);
        let times_expected = count_offset(&expected, offset);
        if times_found != times_expected {
            let evidence =
                format!("offset {offset} came {times_found} times instead of {times_expected}");
            return Err(evidence.into());
        }
    }

    // Both lists now have the same offsets in the same order.
    for (found, expected) in zip(&found, &expected) {
        if found != expected {
            return Err(describe_difference(found, expected).into());
        }
    }
    Ok(())
}

/// How many of some sorted rows have this offset.
fn count_offset(rows: &[Row], offset: i64) -> usize {
    let start = rows.partition_point(|row| row.offset < offset);
    let end = rows.partition_point(|row| row.offset <= offset);
    end - start
}

fn describe_difference(found: &Row, expected: &Row) -> String {
    let shorten = |cell: &str| cell.chars().take(MAX_QUOTED_CHARS).collect::<String>();
    for (found, expected) in zip(&found.cells, &expected.cells) {
        if found != expected {
            return format!("{:?} came back as {:?}", shorten(expected), shorten(found));
        }
    }
    format!("a row of {} columns came back with {}", expected.cells.len(), found.cells.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(offset: i64, cells: &[&str]) -> Row {
        let cells = cells.iter().map(|&cell| cell.to_owned()).collect();
        Row { offset, key: None, value: None, cells }
    }

    #[test]
    fn a_comparison_ignores_order_and_names_one_difference() {
        let first = || row(1, &["a"]);
        let second = || row(2, &["b"]);
        let cases = [
            (vec![second(), first()], None),
            (vec![first()], Some("offset 2 came 0 times instead of 1")),
            (vec![first(), first(), second()], Some("offset 1 came 2 times instead of 1")),
            (vec![first(), second(), row(3, &[])], Some("offset 3 came 1 times instead of 0")),
            (vec![first(), row(2, &["c"])], Some(r#""b" came back as "c""#)),
            (vec![first(), row(2, &["b", "c"])], Some("a row of 1 columns came back with 2")),
        ];
        for (found, expected) in cases {
            let verdict = require_same_rows(found, &[first(), second()]);
            let evidence = verdict.err().map(|failure| failure.evidence);
            assert_eq!(evidence.as_deref(), expected);
        }
    }
}
