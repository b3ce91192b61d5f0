//! Comparing what a view or the change feed shows with folds.

use std::collections::BTreeSet;

use fastrand::Rng;
use freshlake::arrow::array::{Array, AsArray, RecordBatch};
use freshlake::arrow::compute::cast;
use freshlake::arrow::datatypes::{DataType, Int64Type};
use freshlake::{FeedOptions, ReadView, Scan, Table};

use super::fold::{Fold, Key, Row, key_of, set_cell};
use super::setup::{Layout, Setup};
use super::writes::{Filter, columns_of, random_value, record_batch};

pub struct Checker<'a> {
    pub setup: Setup,
    pub rng: &'a mut Rng,
    /// Names the seed and the step in the message of a failed check.
    pub context: &'a str,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    before: Option<Row>,
    after: Option<Row>,
}

impl Checker<'_> {
    /// Asserts that a view agrees in a full scan, filtered ones, their counts and a lookup.
    pub async fn check_view(&mut self, view: &ReadView, fold: &Fold) {
        let mut expected: Vec<Row> = fold.rows.values().cloned().collect();
        expected.sort();
        assert_eq!(sorted_rows(view.scan()).await, expected, "{}", self.context);
        assert_eq!(view.scan().count().await.unwrap(), expected.len() as u64, "{}", self.context);

        for _ in 0..2 {
            self.check_filtered_scan(view, fold).await;
        }
        self.check_lookup(view, fold).await;
    }

    async fn check_filtered_scan(&mut self, view: &ReadView, fold: &Fold) {
        let mut columns = columns_of(view.schema());
        let filter = Filter::random(self.rng, &columns);
        self.rng.shuffle(&mut columns);
        let kept_columns = self.rng.usize(1..=columns.len());
        columns.truncate(kept_columns);

        let mut expected: Vec<Row> =
            fold.rows.values().filter(|row| filter.holds(row)).cloned().collect();
        for row in &mut expected {
            row.retain(|column, _| columns.contains(column));
        }
        expected.sort();

        let context = format!("{}: {columns:?} where {}", self.context, filter.sql());
        let scan = view.scan().filter(filter.expr()).columns(columns);
        assert_eq!(scan.count().await.unwrap(), expected.len() as u64, "{context}");
        assert_eq!(sorted_rows(scan).await, expected, "{context}");
    }

    async fn check_lookup(&mut self, view: &ReadView, fold: &Fold) {
        let mut wanted: Vec<Row> = Vec::new();
        for _ in 0..self.rng.usize(1..5) {
            let id = random_value(self.rng, "id");
            let p = random_value(self.rng, "p");
            wanted.push(Row::from([("id", id), ("p", p)]));
        }
        let stored = wanted.iter().filter_map(|row| fold.rows.get(&key_of(self.setup, row)));
        let expected: Vec<Row> = stored.cloned().collect();

        let found = view.get(&record_batch(self.setup.key_columns(), &wanted)).await.unwrap();
        assert_eq!(rows_of(&found), expected, "{}: get {wanted:?}", self.context);
    }

    /// Asserts that the feed over a range of versions is the difference of two folds, for the whole
    /// table or for one partition.
    pub async fn check_feed(&mut self, table: &Table, range: FeedOptions, from: &Fold, to: &Fold) {
        let mut options = range.max_changes(self.rng.usize(2..12));
        if self.rng.u8(..4) == 0 {
            options = options.exact();
        }

        let mut from = from.clone();
        let mut to = to.clone();
        if self.setup.layout != Layout::Unpartitioned && self.rng.u8(..3) == 0 {
            let partition = (self.rng.u8(..4) > 0).then(|| random_value(self.rng, "p"));
            options = options.partition("p", partition.map(|p| p.to_string()).unwrap_or_default());
            for fold in [&mut from, &mut to] {
                fold.rows.retain(|_, row| row.get("p").copied() == partition);
            }
        }

        let changes = read_feed(table, &options).await;
        assert_eq!(changes, difference(&from, &to), "{}: {options:?}", self.context);
    }
}

/// All changes, sorted. Each page after the first comes from a feed that resumes from a cursor.
async fn read_feed(table: &Table, options: &FeedOptions) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut feed = table.changes(options.clone()).await.unwrap();
    while let Some(page) = feed.next_page().await.unwrap() {
        for index in 0..page.changes.num_rows() {
            let before = image(&page.changes, "before", index);
            let after = image(&page.changes, "after", index);
            changes.push(Change { before, after });
        }
        if page.has_more {
            feed = table.changes(options.clone().resume(page.cursor)).await.unwrap();
        }
    }
    changes.sort();
    changes
}

fn image(page: &RecordBatch, column: &str, index: usize) -> Option<Row> {
    let images = page[column].as_struct();
    if images.is_null(index) {
        return None;
    }
    rows_of(&RecordBatch::from(images.slice(index, 1))).pop()
}

/// One change for each key whose row differs, sorted.
fn difference(from: &Fold, to: &Fold) -> Vec<Change> {
    let keys: BTreeSet<&Key> = from.rows.keys().chain(to.rows.keys()).collect();
    let mut changes = Vec::new();
    for key in keys {
        let before = from.rows.get(key).cloned();
        let after = to.rows.get(key).cloned();
        if before != after {
            changes.push(Change { before, after });
        }
    }
    changes.sort();
    changes
}

async fn sorted_rows(scan: Scan) -> Vec<Row> {
    let batches = scan.collect().await.unwrap();
    let mut rows: Vec<Row> = batches.iter().flat_map(rows_of).collect();
    rows.sort();
    rows
}

fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let columns = columns_of(batch.schema_ref());
    assert_eq!(columns.len(), batch.num_columns(), "a column of the engine's own shows");

    let mut rows = vec![Row::new(); batch.num_rows()];
    for column in columns {
        let numbers = cast(&batch[column], &DataType::Int64).unwrap();
        for (row, value) in rows.iter_mut().zip(numbers.as_primitive::<Int64Type>().iter()) {
            set_cell(row, column, value);
        }
    }
    rows
}
