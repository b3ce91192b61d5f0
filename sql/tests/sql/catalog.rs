//! What a catalog names, which moment a statement sees, and what it may not reach.

use std::sync::Arc;

use freshlake::Alteration;
use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use freshlake_sql::{Error, Statement};
use futures::TryStreamExt;

use crate::lake::{Lake, lines};

#[tokio::test]
async fn folders_are_tables_and_schemas() {
    let lake = Lake::new();
    assert!(lake.catalog.names().await.unwrap().is_empty());

    for path in ["t", "sales/Orders", "too/deep/down"] {
        lake.create(path, "id long").await;
    }
    let names = lake.catalog.names().await.unwrap();
    let names: Vec<String> = names.iter().map(ToString::to_string).collect();
    assert_eq!(names, ["t", "sales.\"Orders\""]);

    let shown = lake.rows("SHOW TABLES").await;
    assert!(shown.iter().any(|line| line.starts_with("freshlake,sales,Orders,")), "{shown:?}");

    lake.rows("INSERT INTO sales.\"Orders\" VALUES (7)").await;
    assert_eq!(lake.rows("SELECT * FROM freshlake.sales.\"Orders\"").await, ["7"]);

    let error = lake.try_rows("SELECT * FROM sales.orders").await.unwrap_err();
    assert!(matches!(error, Error::NoTable { .. }));
    assert!(error.to_string().contains("sales.\"Orders\""), "{error}");
}

#[tokio::test]
async fn a_statement_keeps_its_moment_and_the_next_sees_the_change() {
    let lake = Lake::new();
    let writer = lake.create_with_writer("id long, v long").await;
    lake.rows("INSERT INTO t VALUES (1, 10), (2, 20)").await;
    assert_eq!(writer.table().snapshot().await.unwrap().version().get(), 0);

    let twice =
        "SELECT a.id, a.v, b.v FROM t a FULL JOIN freshlake.\"\".t b ON a.id = b.id ORDER BY 1";
    let pinned = lake.session.query(&Statement::parse(twice).unwrap()).await.unwrap();
    lake.rows("INSERT INTO t VALUES (1, 11), (3, 30)").await;
    lake.rows("DELETE FROM t WHERE id = 2").await;

    let batches: Vec<RecordBatch> = pinned.try_collect().await.unwrap();
    assert_eq!(lines(&batches), ["1,10,10", "2,20,20"]);
    assert_eq!(lake.rows(twice).await, ["1,11,11", "3,30,30"]);
}

#[tokio::test]
async fn a_statement_follows_new_columns_and_a_new_table_of_the_same_name() {
    let lake = Lake::new();
    let table = lake.create("t", "id long, v long").await;
    let all = Statement::parse("SELECT * FROM t").unwrap();
    lake.rows("INSERT INTO t VALUES (1, 10)").await;
    assert_eq!(lake.run(&all).await.unwrap(), ["1,10"]);

    table.alter(Alteration::new().rename_column("v", "w")).await.unwrap();
    assert_eq!(lake.rows("SELECT w FROM t").await, ["10"]);

    std::fs::remove_dir_all(lake.outer.path().join("lake/t")).unwrap();
    assert!(matches!(lake.run(&all).await, Err(Error::NoTable { .. })));
    lake.create("t", "id string").await;
    lake.rows("INSERT INTO t VALUES ('new')").await;
    assert_eq!(lake.run(&all).await.unwrap(), ["new"]);
}

#[tokio::test]
async fn a_query_runs_for_each_row_of_its_parameters() {
    let lake = Lake::new();
    lake.create("t", "id long, v long").await;
    lake.rows("INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)").await;

    let lookup = Statement::parse("SELECT v FROM t WHERE id = ?").unwrap();
    assert!(matches!(lake.run(&lookup).await, Err(Error::Invalid { .. })));

    let ids: ArrayRef = Arc::new(Int64Array::from(vec![3, 9, 1]));
    let bound = lookup.bind(RecordBatch::try_from_iter([("id", ids)]).unwrap()).unwrap();
    assert_eq!(lake.run(&bound).await.unwrap(), ["30", "10"]);
}

#[tokio::test]
async fn nothing_outside_the_lake_is_reached() {
    let lake = Lake::new();
    lake.create("t", "id long").await;
    lake.create("../secret", "id long").await;
    let outer = lake.outer.path().display();

    let not_allowed = [
        format!("COPY t TO '{outer}/out.csv'"),
        format!("EXPLAIN ANALYZE COPY t TO '{outer}/out.csv'"),
        format!("CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{outer}'"),
        "SET datafusion.execution.batch_size = 1".into(),
        "SELECT * INTO u FROM t".into(),
        "EXPLAIN INSERT INTO t VALUES (1)".into(),
        "DROP TABLE t".into(),
    ];
    for sql in not_allowed {
        assert!(matches!(lake.try_rows(&sql).await, Err(Error::NotAllowed)), "{sql}");
    }

    let names = ["\"..\".secret".into(), "\"../secret\"".into(), format!("'{outer}/secret'")];
    for name in names {
        for sql in [format!("SELECT * FROM {name}"), format!("DELETE FROM {name}")] {
            assert!(matches!(lake.try_rows(&sql).await, Err(Error::NoTable { .. })), "{sql}");
        }
    }
    assert_eq!(lake.outer.path().read_dir().unwrap().count(), 2);
}
