//! Bad input gets a typed error, and changes nothing.

use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, DictionaryArray, Int32Array, TimestampNanosecondArray};
use freshlake::{
    Bucket, Error, Expr, Mode, RowKind, RowProblem, Table, TableDefinition, WriteBatch, col,
    parse_schema,
};

use crate::assert_error;
use crate::support::arrays::{columns, longs, texts};
use crate::support::fixture::*;

#[tokio::test]
async fn a_refused_write_changes_nothing() {
    for mode in MODES {
        let table = table_with(definition(mode).buckets(3).partition_by(["p"])).await;
        let writer = writer(&table).await;
        writer.write(upserts((0..9).map(|id| (id, 1))).offsets(100..109)).await.unwrap();
        let rows_before = visible(&writer).await;
        let offset_before = writer.next_offset();
        let metrics_before = writer.metrics();

        // Columns that do not fit the table.
        assert_error!(
            writer.write(columns(vec![("id", texts(&[Some("1")]))])).await,
            Error::SchemaMismatch { column, .. } if column == "id"
        );
        assert_error!(
            writer.write(columns(vec![("id", longs(&[1])), ("w", longs(&[1]))])).await,
            Error::SchemaMismatch { column, .. } if column == "w"
        );

        // Offsets that do not rise, or are out of range.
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

        // Options that do not fit the batch or the table.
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

        // Partition values that cannot be a folder's name.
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

        // Rows that the table's mode does not allow.
        if mode == Mode::Append {
            assert_error!(
                writer
                    .write(upserts([(1, 2), (2, 2)]).kinds([RowKind::Insert, RowKind::Delete]))
                    .await,
                Error::InvalidRow { row: 1, problem: RowProblem::NotAnInsert, .. }
            );
        } else {
            let rows = columns(vec![("id", longs(&[1, 2])), ("p", texts(&[Some("a"), None]))]);
            assert_error!(
                writer.write(rows).await,
                Error::InvalidRow { row: 1, problem: RowProblem::NullKey { column, .. }, .. }
                    if column == "p"
            );
        }

        assert_eq!(visible(&writer).await, rows_before);
        assert_eq!(writer.next_offset(), offset_before);
        assert_eq!(writer.metrics(), metrics_before);
        writer.close().await.unwrap();
        assert_eq!(committed(&table).await, rows_before);
    }
}

#[tokio::test]
async fn values_widen_but_never_change() {
    let schema = parse_schema("n long, at timestamp_ntz").unwrap();
    let table = table_with(TableDefinition::new(schema)).await;
    let writer = writer(&table).await;
    let at = |nanos: i64| Arc::new(TimestampNanosecondArray::from(vec![nanos])) as ArrayRef;

    let narrow: ArrayRef = Arc::new(Int32Array::from(vec![7]));
    writer.write(columns(vec![("at", at(5000)), ("n", narrow)])).await.unwrap();

    // The table keeps microseconds, so it cannot hold 5,001 nanoseconds in any encoding.
    assert_error!(
        writer.write(columns(vec![("at", at(5001))])).await,
        Error::SchemaMismatch { .. }
    );
    let encoded = DictionaryArray::new(Int32Array::from(vec![0]), at(5001));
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
        let schema = parse_schema("id long, v long not null").unwrap();
        let table = table_with(TableDefinition::new(schema).key(["id"]).mode(mode)).await;
        let writer = writer(&table).await;
        writer.write(columns(vec![("id", longs(&[1, 2])), ("v", longs(&[5, 6]))])).await.unwrap();

        let only_key = columns(vec![("id", longs(&[1]))]);
        assert_error!(
            writer.write(only_key.clone()).await,
            Error::InvalidRow { problem: RowProblem::Null { column, .. }, .. } if column == "v"
        );
        writer.write(WriteBatch::deletes(only_key)).await.unwrap();

        let batches = writer.view().await.unwrap().scan().collect().await.unwrap();
        assert_eq!(&batches[0]["v"], &longs(&[6]));
        writer.close().await.unwrap();
        assert_eq!(table.view().await.unwrap().scan().count().await.unwrap(), 1);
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
        assert_error!(
            Table::create(location.clone(), definition).await,
            Error::InvalidDefinition { name, .. } if name == at_fault
        );
        assert_error!(Table::open(location).await, Error::NotATable { .. });
    }

    assert_error!(
        Table::create(in_memory(), base().property("freshlake.formatVersion", "3")).await,
        Error::NewerFormat { found: 3, .. }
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

    // `BETWEEN` uses its operand twice, so each level doubles the size of the expression.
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

    let deeply_negated = (0..100_000).fold(col("id").eq(1), |inner, _| !inner);
    assert_error!(view.scan().filter(deeply_negated).schema(), Error::LimitExceeded { .. });
}
