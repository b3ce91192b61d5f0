//! Rows as serde types.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use freshlake::arrow::array::{ArrayRef, AsArray, Date32Array, RecordBatch};
use freshlake::arrow::datatypes::Decimal128Type;
use freshlake::rows::{collect, from_batch, to_batch};
use freshlake::{Error, Result, Table, TableDefinition, WriteBatch, parse_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::arrays::from_json;
use crate::support::fixture::{table_with, writer};

/// A row of one column.
#[derive(Debug, Serialize, Deserialize)]
struct One<T> {
    c: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    New,
    Paid,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Address {
    city: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
    status: Status,
    gift: bool,
    weight: f32,
    price: String,
    note: Option<String>,
    tags: Vec<String>,
    address: Option<Address>,
    counts: BTreeMap<String, i16>,
    day: NaiveDate,
    at: DateTime<Utc>,
    local: NaiveDateTime,
}

const ORDERS: &str = "id long, status string not null, gift boolean, weight float, \
    price decimal(9,2), note string, tags array<string>, address struct<city: string>, \
    counts map<string, integer>, day date, at timestamp, local timestamp_ntz";

fn order(id: u32, status: Status) -> Order {
    Order {
        id,
        status,
        gift: true,
        weight: 0.5,
        price: "-19.99".into(),
        note: None,
        tags: vec!["a".into(), "b".into()],
        address: Some(Address { city: "Oslo".into() }),
        counts: BTreeMap::from([("k".into(), 3)]),
        day: "2026-03-01".parse().unwrap(),
        at: "2026-03-01T10:00:00.000001Z".parse().unwrap(),
        local: "1969-12-31T23:59:59.5".parse().unwrap(),
    }
}

async fn orders() -> Table {
    table_with(TableDefinition::new(parse_schema(ORDERS).unwrap()).key(["id"])).await
}

/// Converts one value to a column `c` of this type.
async fn write_one(column: &str, value: impl Serialize) -> Result<RecordBatch> {
    let schema = parse_schema(&format!("id long, c {column}")).unwrap();
    let table = table_with(TableDefinition::new(schema)).await;
    to_batch(&table.config(), &[One { c: value }])
}

/// Reads one value, given as JSON, from a column `c` of this type.
fn read_one<T: DeserializeOwned>(column: &str, json: &str) -> Result<T> {
    let schema = Arc::new(parse_schema(&format!("c {column}")).unwrap());
    let batch = from_json(schema, &format!(r#"{{"c": {json}}}"#));
    Ok(from_batch::<One<T>>(&batch)?.remove(0).c)
}

#[track_caller]
fn refused_column<T: Debug>(result: Result<T>) -> String {
    match result {
        Err(Error::SchemaMismatch { column, .. }) => column,
        other => panic!("expected a schema mismatch, but got {other:?}"),
    }
}

#[tokio::test]
async fn ordinary_types_convert_to_and_from_what_arrow_reads_from_json() {
    let table = orders().await;
    let json = concat!(
        r#"{"id": 1, "status": "Paid", "gift": true, "weight": 0.5, "price": "-19.99", "#,
        r#""tags": ["a", "b"], "address": {"city": "Oslo"}, "counts": {"k": 3}, "#,
        r#""day": "2026-03-01", "at": "2026-03-01T10:00:00.000001Z", "#,
        r#""local": "1969-12-31T23:59:59.5"}"#,
    );
    let expected = from_json(table.config().schema().clone(), json);

    let rows = [order(1, Status::Paid)];
    assert_eq!(to_batch(&table.config(), &rows).unwrap().columns(), expected.columns());
    assert_eq!(from_batch::<Order>(&expected).unwrap(), rows);
}

#[tokio::test]
async fn a_struct_of_only_the_key_finds_and_deletes_rows() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Key {
        id: i64,
    }

    let table = orders().await;
    let writer = writer(&table).await;
    let rows = [order(1, Status::New), Order { address: None, ..order(2, Status::Paid) }];
    writer.write_rows(&rows).await.unwrap();
    writer.commit().await.unwrap();

    let keys = to_batch(&table.config(), &[Key { id: 2 }]).unwrap();
    let found = writer.view().await.unwrap().get(&keys).await.unwrap();
    assert_eq!(from_batch::<Order>(&found).unwrap(), rows[1..]);

    // As an upsert, the key alone lacks the `not null` column.
    let upsert = writer.write_rows(&[Key { id: 3 }]).await;
    assert!(matches!(upsert, Err(Error::InvalidRow { row: 0, .. })));

    writer.write(WriteBatch::deletes(keys)).await.unwrap();
    let scan = writer.view().await.unwrap().scan();
    assert_eq!(collect::<Key>(&scan).await.unwrap(), [Key { id: 1 }]);
}

#[tokio::test]
async fn a_value_that_its_column_would_change_is_refused() {
    let cases = [
        ("byte", json!(128), "c"),
        ("long", json!(u64::MAX), "c"),
        ("long", json!(1.5), "c"),
        ("boolean", json!(2), "c"),
        ("float", json!(0.1234567891), "c"),
        ("float", json!(1e300), "c"),
        ("float", json!(16_777_217), "c"),
        ("double", json!(9_007_199_254_740_993_i64), "c"),
        ("decimal(4,2)", json!("1.234"), "c"),
        ("decimal(4,2)", json!(1.234), "c"),
        ("decimal(4,2)", json!("100"), "c"),
        ("decimal(4,2)", json!(""), "c"),
        ("timestamp", json!("2026-03-01T10:00:00.000000001Z"), "c"),
        ("timestamp", json!("2016-12-31T23:59:60Z"), "c"),
        ("timestamp", json!("2026-03-01T10:00:00"), "c"),
        ("timestamp", json!(1_772_359_200), "c"),
        ("timestamp_ntz", json!("2026-03-01T10:00:00+02:00"), "c"),
        ("date", json!("2026-03-01T10:00:00"), "c"),
        ("binary", json!([256]), "c"),
        ("variant", json!("{"), "c"),
        ("array<float>", json!([0.1234567891]), "c.element"),
        ("map<string, byte>", json!({"k": 128}), "c.value"),
        ("struct<a: long>", json!({"a": 1, "b": 2}), "c.b"),
        ("struct<a: long>", json!([1, 2]), "c"),
    ];
    for (column, value, expected) in cases {
        let result = write_one(column, &value).await;
        assert!(result.is_err(), "{value} as {column}");
        assert_eq!(refused_column(result), expected, "{value} as {column}");
    }
}

#[tokio::test]
async fn a_field_or_an_enum_tag_is_never_dropped() {
    let table = orders().await;
    assert_eq!(refused_column(to_batch(&table.config(), &[One { c: 1 }])), "c");

    let addresses = [Address { city: "Oslo".into() }];
    let nested = write_one("array<struct<town: string>>", addresses).await;
    assert_eq!(refused_column(nested), "c.element.city");
    assert_eq!(refused_column(write_one("long", Ok::<i64, i64>(1)).await), "c");
}

#[tokio::test]
async fn a_decimal_keeps_the_digits_that_it_was_given() {
    let cases = [(json!(19.99), 1999), (json!("1.2300"), 123), (json!(-7), -700)];
    for (value, hundredths) in cases {
        let batch = write_one("decimal(9,2)", &value).await.unwrap();
        assert_eq!(batch.column(1).as_primitive::<Decimal128Type>().value(0), hundredths);
    }
}

#[tokio::test]
async fn bytes_and_variants_come_back() {
    let batch = write_one("binary", vec![0_u8, 255]).await.unwrap();
    assert_eq!(batch.column(1).as_binary::<i32>().value(0), [0, 255]);
    assert_eq!(from_batch::<One<Vec<u8>>>(&batch).unwrap()[0].c, [0, 255]);
    assert_eq!(refused_column(from_batch::<One<[u8; 1]>>(&batch)), "c");

    let cases = [
        ("variant", json!(r#"{"a":1}"#)),
        ("array<variant>", json!(["true", null])),
        ("map<string, variant>", json!({"k": "[1]"})),
        ("struct<v: variant>", json!({"v": "7"})),
        ("struct<v: variant>", Value::Null),
    ];
    for (column, value) in cases {
        let batch = write_one(column, &value).await.unwrap();
        assert_eq!(from_batch::<One<Value>>(&batch).unwrap()[0].c, value, "{column}");
    }
}

#[test]
fn a_narrower_rust_type_takes_only_the_values_that_it_holds() {
    assert_eq!(read_one::<u8>("long", "255").unwrap(), 255);
    assert_eq!(read_one::<f32>("double", "0.1").unwrap(), 0.1);
    assert_eq!(read_one::<f64>("long", "3").unwrap(), 3.0);

    assert_eq!(refused_column(read_one::<u8>("long", "256")), "c");
    assert_eq!(refused_column(read_one::<bool>("long", "2")), "c");
    assert_eq!(refused_column(read_one::<f32>("double", "0.1234567891")), "c");
    assert_eq!(refused_column(read_one::<f64>("long", "9007199254740993")), "c");
    assert_eq!(refused_column(read_one::<i64>("timestamp", r#""2026-03-01T10:00:00Z""#)), "c");
    assert_eq!(refused_column(read_one::<[i64; 1]>("array<long>", "[1, 2]")), "c");
    assert_eq!(refused_column(read_one::<Vec<i64>>("array<long>", "null")), "c");
    assert_eq!(refused_column(read_one::<Vec<i64>>("array<long>", "[null]")), "c.element");
    assert_eq!(refused_column(read_one::<Address>("struct<city: string>", "null")), "c");
    assert_eq!(refused_column(read_one::<Address>("struct<a: long>", r#"{"a": 1}"#)), "c.city");

    let far_day: ArrayRef = Arc::new(Date32Array::from(vec![i32::MAX]));
    let batch = RecordBatch::try_from_iter([("c", far_day)]).unwrap();
    assert_eq!(refused_column(from_batch::<One<String>>(&batch)), "c");
}
