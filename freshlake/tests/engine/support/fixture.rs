//! One small table that most tests use: `(p, id, v, s)`, keyed by `(id, p)`.

use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use freshlake::arrow::datatypes::Int64Type;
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

pub fn definition(mode: Mode) -> TableDefinition {
    let definition =
        TableDefinition::new(parse_schema("p string, id long, v long, s string").unwrap())
            .mode(mode)
            .buckets(1);
    if mode == Mode::Append { definition } else { definition.key(["id", "p"]) }
}

pub fn in_memory() -> Location {
    Location::in_store(Arc::new(InMemory::new()), "t")
}

pub async fn table(mode: Mode) -> Table {
    Table::create(in_memory(), definition(mode)).await.unwrap()
}

pub fn manual() -> WriterOptions {
    WriterOptions::new().manual_commits()
}

pub async fn writer(table: &Table) -> Writer {
    table.writer(manual()).await.unwrap()
}

pub fn batch(rows: &[Row]) -> RecordBatch {
    RecordBatch::try_from_iter([
        ("p", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.p))) as ArrayRef),
        ("id", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.id)))),
        ("v", Arc::new(rows.iter().map(|row| row.v).collect::<Int64Array>())),
        ("s", Arc::new(rows.iter().map(|row| row.s.as_deref()).collect::<StringArray>())),
    ])
    .unwrap()
}

/// Rows from `(id, v)`.
pub fn rows(pairs: impl IntoIterator<Item = (i64, i64)>) -> RecordBatch {
    batch(&pairs.into_iter().map(|(id, v)| Row::new(id, v)).collect::<Vec<_>>())
}

pub fn upserts(pairs: impl IntoIterator<Item = (i64, i64)>) -> WriteBatch {
    rows(pairs).into()
}

pub fn keys(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    rows(ids.into_iter().map(|id| (id, 0))).project(&[0, 1]).unwrap()
}

/// Writes and commits.
pub async fn put(writer: &Writer, pairs: impl IntoIterator<Item = (i64, i64)>) {
    writer.write(rows(pairs)).await.unwrap();
    writer.commit().await.unwrap();
}

pub fn to_rows(batch: &RecordBatch) -> Vec<Row> {
    let (p, id) = (batch["p"].as_string::<i32>(), batch["id"].as_primitive::<Int64Type>());
    let values = batch["v"].as_primitive::<Int64Type>().iter().zip(batch["s"].as_string::<i32>());
    values
        .enumerate()
        .map(|(row, (v, s))| Row {
            p: p.value(row).into(),
            id: id.value(row),
            v,
            s: s.map(Into::into),
        })
        .collect()
}

pub async fn sorted(scan: Scan) -> Vec<Row> {
    let mut rows: Vec<_> = scan.collect().await.unwrap().iter().flat_map(to_rows).collect();
    rows.sort();
    rows
}

/// The `(id, v)` of each row, sorted.
pub async fn pairs(view: &ReadView) -> Vec<(i64, i64)> {
    sorted(view.scan()).await.iter().map(|row| (row.id, row.v.unwrap())).collect()
}

pub async fn committed(table: &Table) -> Vec<(i64, i64)> {
    pairs(&table.view().await.unwrap()).await
}

pub async fn visible(writer: &Writer) -> Vec<(i64, i64)> {
    pairs(&writer.view().await.unwrap()).await
}

/// The paths of a table's files that end so, sorted.
pub async fn files(table: &Table, ending: &str) -> Vec<String> {
    use freshlake::futures::TryStreamExt;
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
