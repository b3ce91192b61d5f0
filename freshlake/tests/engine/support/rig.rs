//! A table of any columns, whose rows are written and read as lines of text.
//!
//! A line has one word for each cell, as in `1 10 new`. The word `-` is a null, and in a write `?`
//! is a cell that is left out.

use std::sync::Arc;

use freshlake::arrow::array::{Array, RecordBatch, StringArray};
use freshlake::arrow::compute::{CastOptions, cast_with_options};
use freshlake::arrow::util::display::array_value_to_string;
use freshlake::futures::FutureExt;
use freshlake::{
    CompactOptions, Expr, ReadView, Scan, Table, TableDefinition, VacuumOptions, VacuumReport,
    WriteBatch, Writer, parse_schema,
};

use crate::support::arrays::from_json;
use crate::support::clock::{Clock, HOUR};
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::manual;
use crate::support::held_commit::HeldCommit;

pub const NO_ROWS: [&str; 0] = [];

const NULL: &str = "-";
const LEFT_OUT: &str = "?";

/// A primary-key table with these columns, keyed by `id`, in one bucket.
pub fn keyed(columns: &str) -> TableDefinition {
    TableDefinition::new(parse_schema(columns).unwrap()).key(["id"]).buckets(1)
}

/// The table `(id, ts, v)`, with `ts` as its sequence column.
pub fn sequenced() -> TableDefinition {
    keyed("id long, ts long, v string").sequence_column("ts")
}

/// How several writes are divided among batches and commits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Batching {
    OneBatch,
    BatchEach,
    /// Each write finds the one before it committed.
    CommitEach,
}

impl Batching {
    pub const ALL: [Self; 3] = [Self::OneBatch, Self::BatchEach, Self::CommitEach];
}

pub struct Rig {
    pub store: FaultyStore,
    pub clock: Arc<Clock>,
    /// No writer of the rig uses this handle, so to them it is another process.
    pub table: Table,
}

impl Rig {
    pub async fn new(definition: TableDefinition) -> Self {
        let store = FaultyStore::default();
        let clock = Clock::install(&store, 0);
        let location = store.location().with_env(clock.clone());
        let table = Table::create(location, definition).await.unwrap();
        Self { store, clock, table }
    }

    /// A new handle, which has cached nothing.
    pub async fn open(&self) -> Table {
        Table::open(self.store.location().with_env(self.clock.clone())).await.unwrap()
    }

    /// An owner on a new handle, which commits only when it is told to.
    pub async fn writer(&self) -> Writer {
        self.open().await.writer(manual()).await.unwrap()
    }

    /// Rows with the named columns, as in `id ts v`, each of its type in the table.
    pub fn rows(&self, columns: &str, lines: &[&str]) -> RecordBatch {
        let config = self.table.config();
        let exact = CastOptions { safe: false, ..CastOptions::default() };

        let mut arrays = Vec::new();
        for (index, name) in columns.split(' ').enumerate() {
            let cells = words_at(lines, index).into_iter();
            let texts: StringArray =
                cells.map(|word| (word != NULL && word != LEFT_OUT).then_some(word)).collect();
            let field = config.schema().field_with_name(name).unwrap();
            arrays.push((name, cast_with_options(&texts, field.data_type(), &exact).unwrap()));
        }
        RecordBatch::try_from_iter(arrays).unwrap()
    }

    pub fn upserts(&self, columns: &str, lines: &[&str]) -> WriteBatch {
        let mut batch = WriteBatch::new(self.rows(columns, lines));
        for (index, name) in columns.split(' ').enumerate() {
            let words = words_at(lines, index);
            if words.contains(&LEFT_OUT) {
                batch = batch.leave_out(name, words.into_iter().map(|word| word == LEFT_OUT));
            }
        }
        batch
    }

    pub fn deletes(&self, columns: &str, lines: &[&str]) -> WriteBatch {
        WriteBatch::deletes(self.rows(columns, lines))
    }

    /// Writes upserts. At least the last of them stays in the tail.
    pub async fn write(&self, writer: &Writer, batching: Batching, columns: &str, lines: &[&str]) {
        let batch_rows = if batching == Batching::OneBatch { lines.len() } else { 1 };
        for batch in lines.chunks(batch_rows) {
            if batching == Batching::CommitEach {
                writer.commit().await.unwrap();
            }
            writer.write(self.upserts(columns, batch)).await.unwrap();
        }
    }

    /// Commits a batch as another process would, without fencing any writer.
    pub async fn put(&self, batch: WriteBatch) {
        let writer = self.open().await.writer(manual().shared()).await.unwrap();
        writer.write(batch).await.unwrap();
        Box::pin(writer.close()).await.unwrap();
    }

    pub async fn update(&self, assignments: &str, filter: &str) {
        let assignments = Expr::parse_assignments(assignments).unwrap();
        Box::pin(self.table.update(assignments, Expr::parse(filter).unwrap())).await.unwrap();
    }

    pub async fn delete(&self, filter: &str) {
        Box::pin(self.table.delete(Expr::parse(filter).unwrap())).await.unwrap();
    }

    pub async fn compact(&self) {
        let report = Box::pin(self.table.compact(CompactOptions::new().rewrite_all())).await;
        assert!(report.unwrap().files_removed > 0);
    }

    /// Lets three hours pass, and removes every file that the latest version does not need.
    pub async fn vacuum(&self) -> VacuumReport {
        self.clock.advance(3 * HOUR);
        Box::pin(self.table.vacuum(VacuumOptions::new().retain(2 * HOUR))).await.unwrap()
    }

    /// Commits a writer's rows, and has `winner` take the version of its first attempt.
    pub async fn lose_race(&self, writer: &Writer, winner: impl Future<Output = ()>) {
        let commit = HeldCommit::start(&self.store, writer.commit().boxed_local()).await;
        Box::pin(winner).await;
        assert!(commit.has_lost().await);
        commit.finish().await.unwrap();
    }

    /// The rows of the latest version, as a new process reads them.
    pub async fn committed(&self) -> Vec<String> {
        scan_lines(self.open().await.view().await.unwrap().scan()).await
    }

    /// Asserts that a writer shows these rows, and that its commit gives the table the same.
    pub async fn assert_commits(&self, writer: &Writer, expected: &[&str]) {
        writer.refresh().await.unwrap();
        assert_eq!(visible(writer).await, expected, "before the commit");
        Box::pin(writer.commit()).await.unwrap();
        assert_eq!(visible(writer).await, expected, "after the commit");
        assert_eq!(self.committed().await, expected, "in the table");

        let report = Box::pin(self.table.verify()).await.unwrap();
        assert!(report.problems.is_empty(), "{report:?}");
    }
}

fn words_at<'a>(lines: &[&'a str], index: usize) -> Vec<&'a str> {
    lines.iter().copied().map(|line| line.split(' ').nth(index).unwrap()).collect()
}

/// Rows with nested columns, from one JSON object each.
pub fn json_rows(columns: &str, json: &str) -> RecordBatch {
    from_json(Arc::new(parse_schema(columns).unwrap()), json)
}

/// One line for each row, in the batch's order.
pub fn lines_of(batch: &RecordBatch) -> Vec<String> {
    let mut lines = Vec::new();
    for row in 0..batch.num_rows() {
        let words: Vec<String> =
            batch.columns().iter().map(|column| word_of(column.as_ref(), row)).collect();
        lines.push(words.join(" "));
    }
    lines
}

fn word_of(column: &dyn Array, row: usize) -> String {
    if column.is_null(row) { NULL.to_owned() } else { array_value_to_string(column, row).unwrap() }
}

/// The rows of a scan, sorted as text.
pub async fn scan_lines(scan: Scan) -> Vec<String> {
    let batches = scan.collect().await.unwrap();
    let mut lines: Vec<String> = batches.iter().flat_map(lines_of).collect();
    lines.sort();
    lines
}

pub async fn visible(writer: &Writer) -> Vec<String> {
    scan_lines(writer.view().await.unwrap().scan()).await
}

/// The ids of the rows that pass a filter. It also checks that a count agrees.
pub async fn ids_where(view: &ReadView, filter: &str) -> Vec<String> {
    let scan = view.scan().filter(Expr::parse(filter).unwrap());
    let count = scan.count().await.unwrap();
    let ids = scan_lines(scan.columns(["id"])).await;
    assert_eq!(count, ids.len() as u64, "{filter}");
    ids
}
