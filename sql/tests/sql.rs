//! SQL over a table with a tail agrees with DataFusion's own table of the model's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use freshlake::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use freshlake::arrow::util::pretty::pretty_format_batches;
use freshlake::{Mode, RowKind, Table, TableDefinition, WriteBatch, WriterOptions, parse_schema};
use freshlake_sql::FreshlakeProvider;
use freshlake_sql::datafusion::prelude::SessionContext;

type Row = (i64, (Option<i64>, String, f64));

fn batch(rows: &[Row]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([
        (
            "id",
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))) as ArrayRef,
            false,
        ),
        ("v", Arc::new(rows.iter().map(|row| row.1.0).collect::<Int64Array>()), true),
        ("s", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1.1))), true),
        ("x", Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.1.2))), true),
    ])
    .unwrap()
}

fn condition(rng: &mut Rng, depth: u8) -> String {
    let operator = ["=", "<>", "<", ">="][rng.usize(..4)];
    match rng.u8(..if depth == 0 { 7 } else { 11 }) {
        0 => format!("id {operator} {}", rng.u8(..40)),
        1 => format!("v {operator} {}", rng.u8(..9)),
        2 => format!("s {operator} '{}'", rng.char('a'..='e')),
        3 => format!("x {operator} 0.0"),
        4 => "v IS NULL".into(),
        5 => format!("v IN (1, 2, 3, {}, NULL)", rng.u8(..9)),
        6 => format!("id % 3 {operator} v"),
        7 => format!("NOT ({})", condition(rng, depth - 1)),
        number => format!(
            "({}) {} ({})",
            condition(rng, depth - 1),
            if number == 8 { "OR" } else { "AND" },
            condition(rng, depth - 1)
        ),
    }
}

async fn answer(session: &SessionContext, sql: &str) -> String {
    let mut batches = session.sql(sql).await.unwrap().collect().await.unwrap();
    batches.retain(|batch| batch.num_rows() > 0);
    pretty_format_batches(&batches).unwrap().to_string()
}

async fn create(folder: &tempfile::TempDir, mode: Mode) -> Table {
    Table::create(
        folder.path(),
        TableDefinition::new(parse_schema("id long, v long, s string, x double").unwrap())
            .key(["id"])
            .mode(mode),
    )
    .await
    .unwrap()
}

#[tokio::test]
async fn random_queries_agree_with_a_table_in_memory() {
    for (seed, mode) in [Mode::PrimaryKey, Mode::Deduplicate].into_iter().enumerate() {
        let (mut rng, folder, mut model) =
            (Rng::with_seed(seed as u64), tempfile::tempdir().unwrap(), BTreeMap::new());
        let writer = Arc::new(
            create(&folder, mode)
                .await
                .writer(WriterOptions::new().manual_commits())
                .await
                .unwrap(),
        );
        for round in 0..40 {
            let row = |_| {
                (
                    rng.i64(0..40),
                    (
                        (rng.u8(..5) > 0).then(|| rng.i64(0..9)),
                        rng.char('a'..='e').to_string(),
                        [-0.0, 0.0, 1.5, f64::NAN][rng.usize(..4)],
                    ),
                )
            };
            let (rows, kind): (Vec<Row>, _) = (
                (0..3).map(row).collect(),
                if round % 5 == 4 { RowKind::Delete } else { RowKind::Insert },
            );
            writer.write(WriteBatch::new(batch(&rows)).kinds([kind; 3])).await.unwrap();
            rows.into_iter().for_each(|(id, values)| {
                drop(if kind == RowKind::Delete {
                    model.remove(&id)
                } else {
                    model.insert(id, values)
                })
            });
            if round % 12 == 6 {
                writer.commit().await.unwrap();
            }
        }
        let (ours, theirs) = (SessionContext::new(), SessionContext::new());
        ours.register_table("t", Arc::new(FreshlakeProvider::from_writer(writer))).unwrap();
        theirs.register_batch("t", batch(&model.into_iter().collect::<Vec<_>>())).unwrap();
        for _ in 0..60 {
            let filter = condition(&mut rng, 2);
            let sql = match rng.u8(..5) {
                0 => format!("SELECT * FROM t WHERE {filter} ORDER BY id"),
                1 => format!("SELECT count(*) FROM t WHERE {filter}"),
                2 => {
                    format!("SELECT s, sum(v), max(id) FROM t WHERE {filter} GROUP BY s ORDER BY s")
                }
                3 => format!(
                    "SELECT count(*) FROM (SELECT s FROM t WHERE {filter} LIMIT {})",
                    rng.u8(1..9)
                ),
                _ => format!(
                    "SELECT a.id, b.s FROM (SELECT * FROM t WHERE {filter}) a JOIN t b ON a.v = b.id ORDER BY a.id"
                ),
            };
            assert_eq!(answer(&ours, &sql).await, answer(&theirs, &sql).await, "{sql}");
        }
    }
}

#[tokio::test]
async fn an_insert_is_one_commit_and_scans_are_pushed_down() {
    let (folder, session) = (tempfile::tempdir().unwrap(), SessionContext::new());
    let table = create(&folder, Mode::PrimaryKey).await;
    let provider = Arc::new(FreshlakeProvider::from_table(table.clone()));
    session.register_table("t", provider.clone()).unwrap();
    answer(&session, "INSERT INTO t (id, v) VALUES (1, 1), (2, 2), (1, 3)").await;
    assert_eq!(table.snapshot().await.unwrap().version().get(), 1);
    assert!(answer(&session, "SELECT sum(v) FROM t").await.contains("| 5 "));
    assert_eq!(
        freshlake_sql::datafusion::catalog::TableProvider::statistics(&*provider)
            .unwrap()
            .num_rows
            .get_value(),
        Some(&2)
    );
    let plan = answer(&session, "EXPLAIN SELECT s FROM t WHERE v > 1 LIMIT 3").await;
    assert!(
        plan.contains("columns=[s], filters=1, limit=3") && !plan.contains("FilterExec"),
        "{plan}"
    );
}
