//! Every type round-trips, and its edge values are never pruned away.

use std::sync::Arc;

use fastrand::Rng;
use freshlake::arrow::array::*;
use freshlake::arrow::compute::{concat_batches, take};
use freshlake::arrow::json::ReaderBuilder;
use freshlake::{Expr, Mode, Table, TableDefinition, col, parse_schema};

use crate::support::fixture::{MODES, in_memory, writer};

/// Ascending in SQL's order. Only the two zeros are equal.
fn edge_values() -> Vec<(&'static str, ArrayRef)> {
    let (long, top) = ("z".repeat(300), char::MAX.to_string().repeat(40));
    let micros = vec![
        i64::MIN,
        -62_135_596_800_000_001,
        -1,
        0,
        1,
        999,
        1001,
        253_402_300_800_000_000,
        i64::MAX,
    ];
    let widest = 10i128.pow(38) - 1;
    vec![
        ("boolean", Arc::new(BooleanArray::from(vec![false, true]))),
        ("byte", Arc::new(Int8Array::from(vec![i8::MIN, -1, 0, 1, i8::MAX]))),
        ("short", Arc::new(Int16Array::from(vec![i16::MIN, -1, 0, 256, i16::MAX]))),
        ("integer", Arc::new(Int32Array::from(vec![i32::MIN, -1, 0, 1, i32::MAX]))),
        (
            "long",
            Arc::new(Int64Array::from(vec![i64::MIN, -1, 0, 1 << 53, (1 << 53) + 1, i64::MAX])),
        ),
        (
            "float",
            Arc::new(Float32Array::from(vec![
                f32::NEG_INFINITY,
                f32::MIN,
                -0.0,
                0.0,
                0.1,
                f32::MAX,
                f32::INFINITY,
                -f32::NAN,
            ])),
        ),
        (
            "double",
            Arc::new(Float64Array::from(vec![
                f64::NEG_INFINITY,
                f64::MIN,
                -0.0,
                0.0,
                5e-324,
                1.0,
                f64::INFINITY,
                f64::NAN,
            ])),
        ),
        (
            "decimal(38,5)",
            Arc::new(
                Decimal128Array::from(vec![-widest, -1, 0, 1, widest - 1, widest])
                    .with_precision_and_scale(38, 5)
                    .unwrap(),
            ),
        ),
        (
            "decimal(5,2)",
            Arc::new(
                Decimal128Array::from(vec![-99_999, -1, 0, 99_999])
                    .with_precision_and_scale(5, 2)
                    .unwrap(),
            ),
        ),
        (
            "string",
            Arc::new(StringArray::from(vec![
                "",
                "\0",
                "\0\0",
                "\"q",
                "a",
                "a\0",
                &long,
                &(long.clone() + "a"),
                "é",
                &top,
            ])),
        ),
        (
            "binary",
            Arc::new(BinaryArray::from(vec![
                &[][..],
                &[0],
                &[0, 255],
                &[1],
                &[255; 100],
                &[255; 101],
            ])),
        ),
        ("date", Arc::new(Date32Array::from(vec![i32::MIN, -719_163, -1, 0, 2_932_897, i32::MAX]))),
        (
            "timestamp",
            Arc::new(TimestampMicrosecondArray::from(micros.clone()).with_timezone("UTC")),
        ),
        ("timestamp_ntz", Arc::new(TimestampMicrosecondArray::from(micros))),
    ]
}

#[tokio::test]
async fn pruned_scans_find_every_edge_value() {
    for (seed, (name, values)) in edge_values().into_iter().enumerate() {
        let mut rng = Rng::with_seed(seed as u64);
        let rank =
            |index: u32| if matches!(name, "float" | "double") && index == 3 { 2 } else { index };
        let mut definition = TableDefinition::new(parse_schema(&format!("x {name}")).unwrap())
            .property("freshlake.rowGroupRows", "4")
            .property("freshlake.pageRows", "2");
        if matches!(name, "byte" | "integer" | "long" | "string" | "binary" | "date" | "timestamp")
        {
            definition = definition.property("freshlake.bloomFilterColumns", "x");
        }
        let (location, mut written) = (in_memory(), Vec::new());
        let writer = writer(&Table::create(location.clone(), definition).await.unwrap()).await;
        for round in 0..12 {
            let near = rng.u32(..values.len() as u32);
            let picks: Vec<_> = (0..rng.usize(1..9))
                .map(|_| {
                    (rng.u8(..8) > 0)
                        .then(|| (near + rng.u32(..2) * rng.u32(..3)) % values.len() as u32)
                })
                .collect();
            writer
                .write(
                    RecordBatch::try_from_iter([(
                        "x",
                        take(&values, &UInt32Array::from(picks.clone()), None).unwrap(),
                    )])
                    .unwrap(),
                )
                .await
                .unwrap();
            written.extend(picks);
            if round < 9 {
                writer.commit().await.unwrap();
            }
        }
        let (view, mut pruned) = (writer.view().await.unwrap(), 0);
        let all = concat_batches(view.schema(), &view.scan().collect().await.unwrap()).unwrap();
        assert_eq!(
            all.column(0),
            &take(&values, &UInt32Array::from(written.clone()), None).unwrap(),
            "{name}"
        );
        for index in 0..values.len() as u32 {
            let (x, value) = (|| col("x"), || Expr::scalar(&values.slice(index as usize, 1)));
            let cases = [
                (x().eq(value()), "="),
                (x().not_eq(value()), "<>"),
                (x().lt(value()), "<"),
                (x().gt_eq(value()), ">="),
                (!x().lt_eq(value()), ">"),
                (!x().is_in([value()]), "<>"),
            ];
            for (filter, signs) in cases {
                let expected = written
                    .iter()
                    .flatten()
                    .filter(|&&row| {
                        signs.contains(
                            ["<", "=", ">"][(rank(row).cmp(&rank(index)) as i8 + 1) as usize],
                        )
                    })
                    .count();
                let scan = view.scan().filter(filter);
                assert_eq!(
                    scan.count().await.unwrap(),
                    expected as u64,
                    "{name}: x {signs} value {index}"
                );
                pruned += scan.stats().files_pruned
                    + scan.stats().row_groups_pruned
                    + scan.stats().pages_pruned;
            }
        }
        assert_eq!(
            view.scan().filter(col("x").is_null()).count().await.unwrap(),
            written.iter().filter(|pick| pick.is_none()).count() as u64
        );
        assert!(pruned > 0, "{name} pruned nothing");
    }
}

#[tokio::test]
async fn every_key_type_tells_its_edge_values_apart() {
    for (name, values) in
        edge_values().into_iter().filter(|(name, _)| !matches!(*name, "float" | "double"))
    {
        for mode in [Mode::PrimaryKey, Mode::Deduplicate] {
            let definition =
                TableDefinition::new(parse_schema(&format!("round integer, x {name}")).unwrap())
                    .key(["x"])
                    .mode(mode)
                    .buckets(1);
            let writer = writer(&Table::create(in_memory(), definition).await.unwrap()).await;
            let rows = |round| {
                RecordBatch::try_from_iter([
                    ("round", Arc::new(Int32Array::from(vec![round; values.len()])) as ArrayRef),
                    ("x", values.clone()),
                ])
                .unwrap()
            };
            for round in 0..3 {
                writer.commit().await.unwrap();
                writer.write(rows(round)).await.unwrap();
                let view = writer.view().await.unwrap();
                assert_eq!(
                    concat_batches(view.schema(), &view.scan().collect().await.unwrap())
                        .unwrap()
                        .columns(),
                    rows(round).columns(),
                    "{name}"
                );
                assert_eq!(
                    view.get(&rows(0)).await.unwrap().columns(),
                    rows(round).columns(),
                    "{name}"
                );
            }
        }
    }
}

#[tokio::test]
async fn nested_columns_and_odd_partitions_survive_a_checkpoint_on_disk() {
    let schema = Arc::new(parse_schema("id long, p string, d date, a struct<b array<struct<c double>>, m map<string, array<int>>>").unwrap());
    let partitions = ["a/", "a?", "aé", "B B", "R&D", "..", "%2F", "__HIVE_DEFAULT_PARTITION__"]
        .map(|p| format!("\"{p}\""));
    let values = [
        r#"{"b": [{"c": 1.5}, null, {}], "m": {"k": [1, null], "n": null}}"#,
        "null",
        r#"{"b": [], "m": {}}"#,
        "{}",
    ];
    for mode in MODES {
        let partitions =
            partitions.iter().map(String::as_str).chain((mode == Mode::Append).then_some("null"));
        let json: String = partitions
            .enumerate()
            .map(|(id, p)| {
                format!(r#"{{"id": {id}, "p": {p}, "d": "2026-01-02", "a": {}}}"#, values[id % 4])
            })
            .collect();
        let rows = ReaderBuilder::new(schema.clone())
            .build(json.as_bytes())
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        let definition = TableDefinition::new(schema.clone())
            .mode(mode)
            .partition_by(["p", "d"])
            .property("delta.checkpointInterval", "1");
        let folder = tempfile::tempdir().unwrap();
        let table = Table::create(
            folder.path().join("t"),
            if mode == Mode::Append { definition } else { definition.key(["id", "p", "d"]) },
        )
        .await
        .unwrap();
        let writer = writer(&table).await;
        writer.write(rows.clone()).await.unwrap();
        let fresh = writer.view().await.unwrap();
        writer.close().await.unwrap();
        std::fs::remove_file(folder.path().join("t/_delta_log/00000000000000000001.json")).unwrap();
        for view in
            [fresh, Table::open(folder.path().join("t")).await.unwrap().view().await.unwrap()]
        {
            for id in 0..rows.num_rows() {
                assert_eq!(
                    view.scan().filter(col("id").eq(id as i64)).collect().await.unwrap()[0]
                        .columns(),
                    rows.slice(id, 1).columns()
                );
            }
        }
        assert_eq!(
            std::fs::read_dir(folder.path()).unwrap().count(),
            1,
            "a file lies outside the table"
        );
    }
}
