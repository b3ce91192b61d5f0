//! SQL over a table with a tail agrees with DataFusion's own table of the same rows.

use std::sync::Arc;

use fastrand::Rng;
use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use freshlake::arrow::util::pretty::pretty_format_batches;
use freshlake::{Mode, Table, TableDefinition, WriteBatch, WriterOptions, parse_schema};
use freshlake_sql::FreshlakeProvider;
use freshlake_sql::datafusion::catalog::TableProvider;
use freshlake_sql::datafusion::prelude::SessionContext;

use crate::random::{COLUMNS, Row, batch, random_condition, write_random_rows};

fn random_query(rng: &mut Rng) -> String {
    let filter = random_condition(rng, 2);
    match rng.u8(..5) {
        0 => format!("SELECT * FROM t WHERE {filter} ORDER BY id"),
        1 => format!("SELECT count(*) FROM t WHERE {filter}"),
        2 => format!("SELECT s, sum(v), max(id) FROM t WHERE {filter} GROUP BY s ORDER BY s"),
        3 => {
            let limit = rng.u8(1..9);
            format!("SELECT count(*) FROM (SELECT s FROM t WHERE {filter} LIMIT {limit})")
        }
        _ => format!(
            "SELECT a.id, b.s FROM (SELECT * FROM t WHERE {filter}) a JOIN t b ON a.v = b.id ORDER BY a.id"
        ),
    }
}

/// Runs a statement, and returns its result as text.
async fn answer(session: &SessionContext, sql: &str) -> String {
    let mut batches = session.sql(sql).await.unwrap().collect().await.unwrap();
    batches.retain(|batch| batch.num_rows() > 0);
    pretty_format_batches(&batches).unwrap().to_string()
}

async fn create(folder: &tempfile::TempDir, mode: Mode) -> Table {
    let schema = parse_schema(COLUMNS).unwrap();
    let definition = TableDefinition::new(schema).key(["id"]).mode(mode);
    Table::create(folder.path(), definition).await.unwrap()
}

#[tokio::test]
async fn random_queries_agree_with_a_table_in_memory() {
    for (seed, mode) in [Mode::PrimaryKey, Mode::Deduplicate].into_iter().enumerate() {
        let mut rng = Rng::with_seed(seed as u64);
        let folder = tempfile::tempdir().unwrap();
        let table = create(&folder, mode).await;
        let writer = table.writer(WriterOptions::new().manual_commits()).await.unwrap();
        let expected_rows = write_random_rows(&writer, &mut rng).await;

        let ours = SessionContext::new();
        let provider = FreshlakeProvider::from_writer(Arc::new(writer));
        ours.register_table("t", Arc::new(provider)).unwrap();

        let theirs = SessionContext::new();
        theirs.register_batch("t", batch(&expected_rows)).unwrap();

        for _ in 0..60 {
            let sql = random_query(&mut rng);
            assert_eq!(answer(&ours, &sql).await, answer(&theirs, &sql).await, "{sql}");
        }
    }
}

#[tokio::test]
async fn an_insert_is_one_commit_and_scans_are_pushed_down() {
    let folder = tempfile::tempdir().unwrap();
    let table = create(&folder, Mode::PrimaryKey).await;
    let provider = Arc::new(FreshlakeProvider::from_table(table.clone()));
    let session = SessionContext::new();
    session.register_table("t", provider.clone()).unwrap();

    answer(&session, "INSERT INTO t (id, v) VALUES (1, 1), (2, 2), (1, 3)").await;
    assert_eq!(table.snapshot().await.unwrap().version().get(), 1);
    assert!(answer(&session, "SELECT sum(v) FROM t").await.contains("| 5 "));

    let statistics = TableProvider::statistics(&*provider).unwrap();
    assert_eq!(statistics.num_rows.get_value(), Some(&2));

    let plan = answer(&session, "EXPLAIN SELECT s FROM t WHERE v > 1 LIMIT 3").await;
    assert!(
        plan.contains("columns=[s], filters=1, limit=3") && !plan.contains("FilterExec"),
        "{plan}"
    );
}

/// A session in which `t` is the table, with no writer.
fn session_over(table: &Table) -> SessionContext {
    let session = SessionContext::new();
    session.register_table("t", Arc::new(FreshlakeProvider::from_table(table.clone()))).unwrap();
    session
}

#[tokio::test]
async fn an_insert_leaves_no_mark_of_a_writer_and_fences_none() {
    for mode in [Mode::PrimaryKey, Mode::Deduplicate] {
        let folder = tempfile::tempdir().unwrap();
        let table = create(&folder, mode).await;
        let session = session_over(&table);
        let writer = table.writer(WriterOptions::new().manual_commits()).await.unwrap();
        let row = |id, v| WriteBatch::new(batch(&[Row { id, v: Some(v), s: "a".into(), x: 0.0 }]));
        writer.write(row(1, 100).offsets([0])).await.unwrap();

        answer(&session, "INSERT INTO t (id, v) VALUES (1, 1), (2, 2), (3, 3)").await;
        let entry = folder.path().join("_delta_log/00000000000000000001.json");
        let entry = std::fs::read_to_string(entry).unwrap();
        for mark in ["freshlake/writer/", "freshlake/watermark/", "freshlake/tail/"] {
            assert!(!entry.contains(mark), "{entry}");
        }

        // The insert has used up none of the writer's offsets, and the writer's later commit wins.
        writer.write(row(2, 20).offsets([1])).await.unwrap();
        writer.close().await.unwrap();
        assert!(answer(&session, "SELECT sum(v) FROM t").await.contains("| 123 "));
    }
}

#[tokio::test]
async fn an_insert_that_fails_partway_or_has_no_rows_makes_no_version() {
    let folder = tempfile::tempdir().unwrap();
    let table = create(&folder, Mode::PrimaryKey).await;
    let session = session_over(&table);

    // The first batch is large enough to be passed on by itself. The second has a null key.
    let ids = |ids: Int64Array| {
        let ids: ArrayRef = Arc::new(ids);
        RecordBatch::try_from_iter_with_nullable([("id", ids, true)]).unwrap()
    };
    let batches = [ids(Int64Array::from_iter_values(0..20_000)), ids(Int64Array::new_null(1))];
    let source = session.read_batches(batches).unwrap();
    session.register_table("input_rows", source.into_view()).unwrap();

    let insert = session.sql("INSERT INTO t (id) SELECT id FROM input_rows").await.unwrap();
    assert!(insert.collect().await.is_err());
    answer(&session, "INSERT INTO t (id) SELECT id FROM input_rows WHERE id < 0").await;
    assert_eq!(table.snapshot().await.unwrap().version().get(), 0);
}
