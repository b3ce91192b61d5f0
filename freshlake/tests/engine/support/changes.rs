//! The change feed's pages as plain values, and what they do to a list of rows.

use freshlake::arrow::array::{Array, AsArray, RecordBatch};
use freshlake::arrow::datatypes::UInt64Type;
use freshlake::{FeedOptions, Page, Table};

use crate::support::fixture::{Row, to_rows};

/// One change of the feed. An insert has no image before, and a delete has none after.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowChange {
    pub version: u64,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl RowChange {
    pub fn insert(version: u64, row: Row) -> Self {
        Self { version, before: None, after: Some(row) }
    }

    pub fn update(version: u64, before: Row, after: Row) -> Self {
        Self { version, before: Some(before), after: Some(after) }
    }

    pub fn delete(version: u64, row: Row) -> Self {
        Self { version, before: Some(row), after: None }
    }
}

/// The first page of a new feed, which must have one.
pub async fn first_page(table: &Table, options: FeedOptions) -> Page {
    let mut feed = table.changes(options).await.unwrap();
    feed.next_page().await.unwrap().unwrap()
}

/// Decodes a page, and checks that each change's `op` agrees with its images.
pub fn changes_of(page: &RecordBatch) -> Vec<RowChange> {
    let versions = page["version"].as_primitive::<UInt64Type>();
    let operations = page["op"].as_string::<i32>();

    let mut changes = Vec::new();
    for index in 0..page.num_rows() {
        let before = image(page, "before", index);
        let after = image(page, "after", index);
        let expected_operation = match (&before, &after) {
            (None, _) => "insert",
            (_, None) => "delete",
            _ => "update",
        };
        assert_eq!(operations.value(index), expected_operation);

        changes.push(RowChange { version: versions.value(index), before, after });
    }
    changes
}

fn image(page: &RecordBatch, column: &str, index: usize) -> Option<Row> {
    let images = page[column].as_struct();
    if images.is_null(index) {
        return None;
    }
    let one_row = RecordBatch::from(images.slice(index, 1));
    to_rows(&one_row).pop()
}

/// Applies changes to the rows, and sorts them.
pub fn replay(rows: &mut Vec<Row>, changes: Vec<RowChange>) {
    for change in changes {
        if let Some(before) = change.before {
            let index = rows.iter().position(|row| *row == before);
            rows.remove(index.expect("a before image is a row of the table"));
        }
        if let Some(after) = change.after {
            rows.push(after);
        }
    }
    rows.sort();
}
