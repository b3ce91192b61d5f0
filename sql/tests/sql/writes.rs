//! `INSERT`, `UPDATE` and `DELETE` through a session.

use std::sync::Arc;

use fastrand::Rng;
use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use freshlake_sql::datafusion::prelude::SessionContext;
use freshlake_sql::{Error, Statement};

use crate::lake::{Lake, lines};
use crate::random::{COLUMNS, batch, random_condition, write_random_rows};

async fn collect(model: &SessionContext, sql: &str) -> Vec<RecordBatch> {
    model.sql(sql).await.unwrap().collect().await.unwrap()
}

/// The model has only queries: it says which rows an edit should leave.
#[tokio::test]
async fn random_edits_leave_the_rows_that_a_query_predicts() {
    for seed in 0..25 {
        let mut rng = Rng::with_seed(seed);
        let lake = Lake::new();
        let writer = lake.create_with_writer(COLUMNS).await;
        let model = SessionContext::new();
        model.register_batch("t", batch(&write_random_rows(&writer, &mut rng).await)).unwrap();

        let condition = random_condition(&mut rng, 2);
        let (edit, remaining) = if rng.bool() {
            (
                format!("DELETE FROM t WHERE {condition}"),
                format!("SELECT * FROM t WHERE ({condition}) IS NOT TRUE ORDER BY id"),
            )
        } else {
            (
                format!("UPDATE t SET v = v * 2 + id, s = s || v WHERE {condition}"),
                format!(
                    "SELECT id, CASE WHEN {condition} THEN v * 2 + id ELSE v END AS v,
                     CASE WHEN {condition} THEN s || v ELSE s END AS s, x FROM t ORDER BY id"
                ),
            )
        };

        let count = collect(&model, &format!("SELECT count(*) FROM t WHERE {condition}")).await;
        assert_eq!(lake.rows(&edit).await, lines(&count), "{edit}");
        let expected = lines(&collect(&model, &remaining).await);
        assert_eq!(lake.rows("SELECT * FROM t ORDER BY id").await, expected, "{edit}");
    }
}

#[tokio::test]
async fn a_value_is_stored_as_written_or_refused() {
    let cases = [
        ("long", "9007199254740993", Some("9007199254740993")),
        ("long", "2.0", Some("2")),
        ("long", "'12'", Some("12")),
        ("long", "CAST(2.5 AS BIGINT)", Some("2")),
        ("long", "2.5", None),
        ("long", "9223372036854775807 + 1", None),
        ("byte", "128", None),
        ("double", "0.1", Some("0.1")),
        ("double", "9007199254740993", None),
        ("decimal(38,20)", "0.12345678901234567891", Some("0.12345678901234567891")),
        ("decimal(38,18)", "CAST(1.1 AS DOUBLE)", Some("1.100000000000000000")),
        ("decimal(38,18)", "sqrt(1e-14)", Some("0.000000100000000000")),
        ("decimal(5,2)", "0.1 + 0.2", Some("0.30")),
        ("decimal(10,2)", "round(10000 * (2 / 3.0), 2)", Some("6666.67")),
        ("integer", "CAST(2 / 3.0 * 1000000 AS INT)", Some("666666")),
        ("string", "CAST(1 / 3.0 AS VARCHAR)", Some("0.3333333333333333")),
        ("double", "0.10000000000000001", Some("0.1")),
        ("array<decimal(38,18)>", "[-1.123456789012345678]", Some("[-1.123456789012345678]")),
        ("array<date>", "['2026-02-28']", Some("[2026-02-28]")),
        ("struct<lat:int,lon:int>", "{lon: 1, lat: 2}", Some("{lat: 2, lon: 1}")),
        ("struct<lat:int,lon:int>", "{lon: 1, latt: 2}", None),
        ("date", "20200101", None),
        ("timestamp", "1600000000", None),
        ("decimal(5,2)", "1.005", None),
        ("decimal(5,2)", "1000", None),
        ("date", "'2026-02-28'", Some("2026-02-28")),
        ("date", "'2026-02-30'", None),
        ("date", "TIMESTAMP '2026-02-28 12:00:00'", None),
        ("timestamp", "'2026-02-28 12:00:00+02:00'", Some("2026-02-28T10:00:00Z")),
        ("timestamp", "'2026-02-28 12:00:00.1234567Z'", None),
        ("string", "'it''s'", Some("it's")),
        ("array<long>", "[1, 2]", Some("[1, 2]")),
        ("array<long>", "[1.5]", None),
        ("boolean", "NULL", Some("null")),
    ];
    for (column_type, value, expected) in cases {
        let lake = Lake::new();
        lake.create("t", &format!("id long, c {column_type}")).await;
        lake.rows("INSERT INTO t (id) VALUES (1)").await;

        let insert = lake.try_rows(&format!("INSERT INTO t VALUES (2, {value})")).await;
        let update = lake.try_rows(&format!("UPDATE t SET c = {value} WHERE id = 1")).await;
        let stored = lake.rows("SELECT c FROM t").await;

        let case = format!("{value} as {column_type}: {insert:?}, {update:?}");
        assert_eq!([insert.is_ok(), update.is_ok()], [expected.is_some(); 2], "{case}");
        assert_eq!(stored, expected.map_or(vec!["null"], |value| vec![value; 2]), "{case}");
    }
}

#[tokio::test]
async fn a_constant_finds_just_the_row_that_has_it() {
    let cases = [
        ("decimal(20,0)", "18446744073709551617", "18446744073709551616"),
        ("decimal(38,18)", "-1.123456789012345678", "-1.123456789012345679"),
        ("decimal(38,18)", "0.1234567890123456", "0.123456789012346"),
        ("long", "9007199254740993.0", "9007199254740992"),
        ("long", "9007199254740992.0", "9007199254740993"),
        ("double", "0.10000000000000001", "0.2"),
    ];
    for (column_type, value, neighbour) in cases {
        let lake = Lake::new();
        lake.create("t", &format!("id long, c {column_type}")).await;
        lake.rows(&format!("INSERT INTO t VALUES (1, {value}), (2, {neighbour})")).await;

        for test in [
            format!("= {value}"),
            format!("IN (7, {value})"),
            format!("BETWEEN {value} AND {value}"),
        ] {
            assert_eq!(
                lake.rows(&format!("SELECT id FROM t WHERE c {test}")).await,
                ["1"],
                "{test}"
            );
        }
        lake.rows(&format!("DELETE FROM t WHERE {value} = c")).await;
        assert_eq!(lake.rows("SELECT id FROM t").await, ["2"], "{value}");
    }
}

fn with_values(sql: &str, values: [Option<i64>; 3]) -> Statement {
    let values: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
    let parameters = RecordBatch::try_from_iter([("value", values)]).unwrap();
    Statement::parse(sql).unwrap().bind(parameters).unwrap()
}

#[tokio::test]
async fn an_insert_takes_all_rows_of_its_parameters_or_none() {
    let lake = Lake::new();
    let table = lake.create("t", "id long, v long").await;
    let sql = "INSERT INTO t VALUES ($1, $1 * 10)";

    lake.session.write(&with_values(sql, [Some(1), Some(2), None])).await.unwrap_err();
    let rows = lake.session.write(&with_values(sql, [Some(4), Some(5), Some(6)])).await.unwrap();

    assert_eq!(rows, 3);
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY id").await, ["4,40", "5,50", "6,60"]);
    assert_eq!(table.snapshot().await.unwrap().version().get(), 1);
}

#[tokio::test]
async fn an_update_that_fails_partway_says_how_far_it_came() {
    let lake = Lake::new();
    lake.create("t", "id long, v byte").await;
    lake.rows("INSERT INTO t VALUES (1, 0)").await;

    let update = with_values("UPDATE t SET v = v + ?", [Some(100), Some(20), Some(10)]);
    let error = lake.session.write(&update).await.unwrap_err();

    assert!(matches!(error, Error::Partway { done: 2, .. }), "{error}");
    assert_eq!(lake.rows("SELECT v FROM t").await, ["120"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn updates_of_one_row_at_once_lose_none() {
    let lake = Lake::new();
    let _writer = lake.create_with_writer("id long, v long").await;
    lake.rows("INSERT INTO t VALUES (1, 0)").await;

    let increments = (0..12).map(|_| lake.rows("UPDATE t SET v = v + 1 WHERE id = 1"));
    futures::future::join_all(increments).await;
    assert_eq!(lake.rows("SELECT v FROM t").await, ["12"]);
}

#[test]
fn a_write_cannot_be_run_around_its_checks() {
    let parsed = Statement::parse("EXPLAIN ANALYZE INSERT INTO t VALUES (19.999)");
    assert!(matches!(parsed, Err(Error::Invalid { .. })));
}
