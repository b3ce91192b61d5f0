//! Bad input gets a typed error, and changes nothing.

use std::sync::Arc;

use freshlake::arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use freshlake::{
    Bucket, Error, Expr, Mode, RowKind, RowProblem, Table, TableDefinition, WriteBatch, col,
    parse_schema,
};

use crate::assert_error;
use crate::support::fixture::*;

fn columns(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn texts(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn longs(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

#[tokio::test]
async fn a_refused_write_changes_nothing() {
    for mode in MODES {
        let table = Table::create(in_memory(), definition(mode).buckets(3).partition_by(["p"]))
            .await
            .unwrap();
        let writer = writer(&table).await;
        writer.write(upserts((0..9).map(|id| (id, 1))).offsets(100..109)).await.unwrap();
        let before = (visible(&writer).await, writer.next_offset(), writer.metrics());

        assert_error!(writer.write(columns(vec![("id", texts(&[Some("1")]))])).await, Error::SchemaMismatch { column, .. } if column == "id");
        assert_error!(writer.write(columns(vec![("id", longs(&[1])), ("w", longs(&[1]))])).await, Error::SchemaMismatch { column, .. } if column == "w");
        assert_error!(
            writer.write(upserts([(1, 2), (1, 3), (1, 4)]).offsets([200, 201, 201])).await,
            Error::InvalidRow {
                row: 2,
                problem: RowProblem::BackwardOffset { offset: 201, .. },
                ..
            }
        );
        assert_error!(
            writer.write(upserts([(1, 2)]).offsets([100])).await,
            Error::InvalidRow { problem: RowProblem::BackwardOffset { .. }, .. }
        );
        for offset in [-1, i64::MAX] {
            assert_error!(
                writer.write(upserts([(1, 2)]).offsets([offset])).await,
                Error::InvalidRow { problem: RowProblem::InvalidOffset { .. }, .. }
            );
        }
        assert_error!(
            writer.write(upserts([(1, 2)]).offsets([300, 301])).await,
            Error::InvalidArgument { .. }
        );
        assert_error!(
            writer.write(upserts([(1, 2)]).skip_replayed()).await,
            Error::InvalidArgument { .. }
        );
        assert_error!(
            writer.write(upserts([(1, 2)]).bucket(Bucket::new(0))).await,
            Error::InvalidArgument { .. }
        );
        for unnameable in [String::new(), "x".repeat(300)] {
            let rows = columns(vec![
                ("id", longs(&[1, 2])),
                ("p", texts(&[Some("a"), Some(&unnameable)])),
            ]);
            assert_error!(
                writer.write(rows).await,
                Error::InvalidRow { row: 1, problem: RowProblem::Partition { .. }, .. }
            );
        }
        if mode == Mode::Append {
            assert_error!(
                writer
                    .write(upserts([(1, 2), (2, 2)]).kinds([RowKind::Insert, RowKind::Delete]))
                    .await,
                Error::InvalidRow { row: 1, problem: RowProblem::NotAnInsert, .. }
            );
        } else {
            let rows = columns(vec![("id", longs(&[1, 2])), ("p", texts(&[Some("a"), None]))]);
            assert_error!(writer.write(rows).await, Error::InvalidRow { row: 1, problem: RowProblem::NullKey { column, .. }, .. } if column == "p");
        }

        assert_eq!((visible(&writer).await, writer.next_offset(), writer.metrics()), before);
        writer.close().await.unwrap();
        assert_eq!(committed(&table).await, before.0);
    }
}

#[tokio::test]
async fn values_widen_but_never_change() {
    let table = Table::create(
        in_memory(),
        TableDefinition::new(parse_schema("n long, at timestamp_ntz").unwrap()),
    )
    .await
    .unwrap();
    let writer = writer(&table).await;
    let at = |nanos: i64| Arc::new(TimestampNanosecondArray::from(vec![nanos])) as ArrayRef;
    writer
        .write(columns(vec![("at", at(5000)), ("n", Arc::new(Int32Array::from(vec![7])))]))
        .await
        .unwrap();
    assert_error!(
        writer.write(columns(vec![("at", at(5001))])).await,
        Error::SchemaMismatch { .. }
    );
    let encoded =
        freshlake::arrow::array::DictionaryArray::new(Int32Array::from(vec![0]), at(5001));
    assert_error!(
        writer.write(columns(vec![("at", Arc::new(encoded))])).await,
        Error::SchemaMismatch { .. }
    );
    let filter = Expr::parse("n = 7 AND at = '1970-01-01 00:00:00.000005'").unwrap();
    assert_eq!(writer.view().await.unwrap().scan().filter(filter).count().await.unwrap(), 1);
}

#[tokio::test]
async fn a_delete_needs_only_its_key_even_where_columns_are_not_null() {
    for mode in KEYED {
        let definition = TableDefinition::new(parse_schema("id long, v long not null").unwrap())
            .key(["id"])
            .mode(mode);
        let writer = writer(&Table::create(in_memory(), definition).await.unwrap()).await;
        writer.write(columns(vec![("id", longs(&[1, 2])), ("v", longs(&[5, 6]))])).await.unwrap();
        assert_error!(writer.write(columns(vec![("id", longs(&[1]))])).await, Error::InvalidRow { problem: RowProblem::Null { column, .. }, .. } if column == "v");
        writer.write(WriteBatch::deletes(columns(vec![("id", longs(&[1]))]))).await.unwrap();
        assert_eq!(
            &writer.view().await.unwrap().scan().collect().await.unwrap()[0]["v"],
            &longs(&[6])
        );
        writer.close().await.unwrap();
        assert_eq!(writer.table().view().await.unwrap().scan().count().await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_bad_definition_is_refused_by_name() {
    let base = || {
        TableDefinition::new(
            parse_schema("id long, region string, x double, tags array<string>").unwrap(),
        )
    };
    let cases = [
        (base().key(["x"]), "x"),
        (base().key(["tags"]), "tags"),
        (base().key(["nope"]), "nope"),
        (base().key(["id", "id"]), "id"),
        (base().key(["id"]).partition_by(["region"]), "region"),
        (base().key(["id"]).mode(Mode::Append), "key"),
        (base().mode(Mode::Deduplicate), "key"),
        (base().partition_by(["tags"]), "tags"),
        (base().buckets(0), "freshlake.buckets"),
        (base().property("freshlake.bukets", "2"), "freshlake.bukets"),
        (base().property("delta.enableChangeDataFeed", "true"), "delta.enableChangeDataFeed"),
        (base().property("delta.logRetentionDuration", "soon"), "delta.logRetentionDuration"),
        (base().property("freshlake.bloomFilterColumns", "x"), "x"),
        (
            base().key(["id"]).property("delta.enableDeletionVectors", "false"),
            "delta.enableDeletionVectors",
        ),
        (base().key(["id"]).property("delta.appendOnly", "true"), "delta.appendOnly"),
        (TableDefinition::new(parse_schema("_realtime_offset long").unwrap()), "_realtime_offset"),
    ];
    for (definition, at_fault) in cases {
        let location = in_memory();
        assert_error!(Table::create(location.clone(), definition).await, Error::InvalidDefinition { name, .. } if name == at_fault);
        assert_error!(Table::open(location).await, Error::NotATable { .. });
    }
    let error =
        Table::create(in_memory(), base().key(["id"]).partition_by(["region"])).await.unwrap_err();
    assert!(error.to_string().contains("add `region` to the key"), "{error}");
    assert_error!(
        Table::create(in_memory(), base().property("freshlake.formatVersion", "2")).await,
        Error::NewerFormat { found: 2, .. }
    );
}

#[tokio::test]
async fn a_bad_expression_is_refused_before_any_row_is_read() {
    let view = table(Mode::Append).await.view().await.unwrap();
    for sql in [
        "nope = 1",
        "id",
        "id = 'x'",
        "s > 1",
        "id = 1 id",
        "id.x = 1",
        "f(id)",
        "id IN (SELECT 1)",
        "s + 1 = 2",
        "",
    ] {
        assert_error!(
            Expr::parse(sql).and_then(|filter| view.scan().filter(filter).schema()),
            Error::InvalidExpression { .. }
        );
    }
    let doubling =
        (0..25).fold("true".to_owned(), |inner, _| format!("({inner} BETWEEN false AND true)"));
    assert_error!(
        Expr::parse(&doubling).and_then(|filter| view.scan().filter(filter).schema()),
        Error::LimitExceeded { .. }
    );
    for sql in [
        "(".repeat(500) + "id = 1" + &")".repeat(500),
        vec!["id"; 2000].join(" + ") + " = 1",
        vec!["id"; 100_000].join(" + "),
    ] {
        assert_error!(Expr::parse(&sql), Error::LimitExceeded { .. });
    }
    assert_error!(
        view.scan().filter((0..100_000).fold(col("id").eq(1), |deep, _| !deep)).schema(),
        Error::LimitExceeded { .. }
    );
}
