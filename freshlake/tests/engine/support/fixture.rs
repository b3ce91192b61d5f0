//! One small table that most tests use: `(p, id, v, s)`, keyed by `(id, p)`.

use std::sync::Arc;

use freshlake::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use freshlake::arrow::datatypes::Int64Type;
use freshlake::futures::TryStreamExt;
use freshlake::object_store::memory::InMemory;
use freshlake::{
    Location, Mode, ReadView, Scan, Table, TableDefinition, WriteBatch, Writer, WriterOptions,
    parse_schema,
};

pub const MODES: [Mode; 3] = [Mode::Append, Mode::PrimaryKey, Mode::Deduplicate];
pub const KEYED: [Mode; 2] = [Mode::PrimaryKey, Mode::Deduplicate];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub p: String,
    pub id: i64,
    pub v: Option<i64>,
    pub s: Option<String>,
}

impl Row {
    pub fn new(id: i64, v: i64) -> Self {
        Self { p: "a".into(), id, v: Some(v), s: None }
    }

    pub fn key(&self) -> (String, i64) {
        (self.p.clone(), self.id)
    }
}

/// The fixture's table in one bucket, with a key unless the mode is append.
pub fn definition(mode: Mode) -> TableDefinition {
    let schema = parse_schema("p string, id long, v long, s string").unwrap();
    let definition = TableDefinition::new(schema).mode(mode).buckets(1);
    if mode == Mode::Append { definition } else { definition.key(["id", "p"]) }
}

pub fn in_memory() -> Location {
    Location::in_store(Arc::new(InMemory::new()), "t")
}

/// A new, empty table in memory.
pub async fn table(mode: Mode) -> Table {
    table_with(definition(mode)).await
}

pub async fn table_with(definition: TableDefinition) -> Table {
    Table::create(in_memory(), definition).await.unwrap()
}

/// The options of a writer that commits only when it is told to.
pub fn manual() -> WriterOptions {
    WriterOptions::new().manual_commits()
}

pub async fn writer(table: &Table) -> Writer {
    table.writer(manual()).await.unwrap()
}

pub fn batch(rows: &[Row]) -> RecordBatch {
    let p = StringArray::from_iter_values(rows.iter().map(|row| &row.p));
    let id = Int64Array::from_iter_values(rows.iter().map(|row| row.id));
    let v: Int64Array = rows.iter().map(|row| row.v).collect();
    let s: StringArray = rows.iter().map(|row| row.s.as_deref()).collect();

    let columns: [(&str, ArrayRef); 4] =
        [("p", Arc::new(p)), ("id", Arc::new(id)), ("v", Arc::new(v)), ("s", Arc::new(s))];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Rows from `(id, v)`.
pub fn rows(pairs: impl IntoIterator<Item = (i64, i64)>) -> RecordBatch {
    let rows: Vec<Row> = pairs.into_iter().map(|(id, v)| Row::new(id, v)).collect();
    batch(&rows)
}

/// Like [`rows`], as a write that can be given offsets or other options.
pub fn upserts(pairs: impl IntoIterator<Item = (i64, i64)>) -> WriteBatch {
    rows(pairs).into()
}

/// Only the key columns of the rows with these ids.
pub fn keys(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    rows(ids.into_iter().map(|id| (id, 0))).project(&[0, 1]).unwrap()
}

/// Writes and commits.
pub async fn put(writer: &Writer, pairs: impl IntoIterator<Item = (i64, i64)>) {
    writer.write(rows(pairs)).await.unwrap();
    writer.commit().await.unwrap();
}

pub fn to_rows(batch: &RecordBatch) -> Vec<Row> {
    let p = batch["p"].as_string::<i32>();
    let id = batch["id"].as_primitive::<Int64Type>();
    let v = batch["v"].as_primitive::<Int64Type>();
    let s = batch["s"].as_string::<i32>();

    let row_at = |index: usize| Row {
        p: p.value(index).into(),
        id: id.value(index),
        v: v.is_valid(index).then(|| v.value(index)),
        s: s.is_valid(index).then(|| s.value(index).into()),
    };
    (0..batch.num_rows()).map(row_at).collect()
}

/// The rows of a scan, sorted.
pub async fn sorted(scan: Scan) -> Vec<Row> {
    let batches = scan.collect().await.unwrap();
    let mut rows: Vec<_> = batches.iter().flat_map(to_rows).collect();
    rows.sort();
    rows
}

/// The `(id, v)` of each row, sorted.
pub async fn pairs(view: &ReadView) -> Vec<(i64, i64)> {
    sorted(view.scan()).await.iter().map(|row| (row.id, row.v.unwrap())).collect()
}

/// The [`pairs`] of the table's newest version.
pub async fn committed(table: &Table) -> Vec<(i64, i64)> {
    pairs(&table.view().await.unwrap()).await
}

/// The [`pairs`] that a writer sees, which include those that it has not committed.
pub async fn visible(writer: &Writer) -> Vec<(i64, i64)> {
    pairs(&writer.view().await.unwrap()).await
}

/// The paths of a table's files that have this ending, sorted.
pub async fn files(table: &Table, ending: &str) -> Vec<String> {
    let listed: Vec<_> = freshlake::internal::lake_of(table)
        .storage()
        .list("", None)
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    let mut paths: Vec<_> =
        listed.into_iter().map(|file| file.path).filter(|path| path.ends_with(ending)).collect();
    paths.sort();
    paths
}

/// Asserts that a result is an error of this shape.
#[macro_export]
macro_rules! assert_error {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result.map(drop) {
            Err($pattern) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
