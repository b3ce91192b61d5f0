//! Every type round-trips, and its edge values are never pruned away.

use std::sync::Arc;

use fastrand::Rng;
use freshlake::arrow::array::*;
use freshlake::arrow::compute::take;
use freshlake::{Expr, Mode, Table, TableDefinition, Writer, col, parse_schema};

use crate::support::arrays::{columns, from_json, scan_to_batch};
use crate::support::delta_log::entry_path;
use crate::support::filter::operator_accepts;
use crate::support::fixture::{KEYED, MODES, table_with, writer};

/// Each type's name, and its edge values in SQL's ascending order. No two are equal, but for the
/// two zeros of a floating-point type.
fn edge_values() -> Vec<(&'static str, ArrayRef)> {
    let long = "z".repeat(300);
    let top = char::MAX.to_string().repeat(40);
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

/// Writes 12 short runs of neighbouring values and nulls to the column `x`, and commits the first
/// 9. Returns each row as its index in `values`.
async fn write_random_runs(writer: &Writer, values: &ArrayRef, rng: &mut Rng) -> Vec<Option<u32>> {
    let value_count = values.len() as u32;
    let mut written = Vec::new();
    for round in 0..12 {
        // Values that lie close together give narrow statistics, by which a scan can prune.
        let near = rng.u32(..value_count);
        let mut picks = Vec::new();
        for _ in 0..rng.usize(1..9) {
            if rng.u8(..8) == 0 {
                picks.push(None);
            } else {
                let distance = rng.u32(..2) * rng.u32(..3);
                picks.push(Some((near + distance) % value_count));
            }
        }

        writer.write(columns(vec![("x", values_at(values, &picks))])).await.unwrap();
        written.extend(picks);
        if round < 9 {
            writer.commit().await.unwrap();
        }
    }
    written
}

fn values_at(values: &ArrayRef, indices: &[Option<u32>]) -> ArrayRef {
    take(values, &UInt32Array::from(indices.to_vec()), None).unwrap()
}

#[tokio::test]
async fn pruned_scans_find_every_edge_value() {
    for (seed, (name, values)) in edge_values().into_iter().enumerate() {
        let mut definition = TableDefinition::new(parse_schema(&format!("x {name}")).unwrap())
            .property("freshlake.rowGroupRows", "4")
            .property("freshlake.pageRows", "2");
        if matches!(name, "byte" | "integer" | "long" | "string" | "binary" | "date" | "timestamp")
        {
            definition = definition.property("freshlake.bloomFilterColumns", "x");
        }
        let writer = writer(&table_with(definition).await).await;
        let written = write_random_runs(&writer, &values, &mut Rng::with_seed(seed as u64)).await;

        let view = writer.view().await.unwrap();
        assert_eq!(scan_to_batch(&view).await.column(0), &values_at(&values, &written), "{name}");

        // Values compare as their indices do, except that 0.0 equals the -0.0 before it.
        let rank =
            |index: u32| if matches!(name, "float" | "double") && index == 3 { 2 } else { index };
        let mut pruned = 0;
        for index in 0..values.len() as u32 {
            let value = || Expr::scalar(&values.slice(index as usize, 1));
            let cases = [
                (col("x").eq(value()), "="),
                (col("x").not_eq(value()), "<>"),
                (col("x").lt(value()), "<"),
                (col("x").gt_eq(value()), ">="),
                (!col("x").lt_eq(value()), ">"),
                (!col("x").is_in([value()]), "<>"),
            ];
            for (filter, operator) in cases {
                let is_match = |row: u32| operator_accepts(operator, rank(row).cmp(&rank(index)));
                let expected = written.iter().flatten().filter(|&&row| is_match(row)).count();

                let scan = view.scan().filter(filter);
                let count = scan.count().await.unwrap();
                assert_eq!(count, expected as u64, "{name}: x {operator} value {index}");

                let stats = scan.stats();
                pruned += stats.files_pruned + stats.row_groups_pruned + stats.pages_pruned;
            }
        }

        let nulls = written.iter().filter(|pick| pick.is_none()).count() as u64;
        assert_eq!(view.scan().filter(col("x").is_null()).count().await.unwrap(), nulls);
        assert!(pruned > 0, "{name} pruned nothing");
    }
}

#[tokio::test]
async fn every_key_type_tells_its_edge_values_apart() {
    for (name, values) in edge_values() {
        // A key cannot be of a floating-point type.
        if matches!(name, "float" | "double") {
            continue;
        }

        let rows = |round: i32| {
            let rounds: ArrayRef = Arc::new(Int32Array::from(vec![round; values.len()]));
            columns(vec![("round", rounds), ("x", values.clone())])
        };
        for mode in KEYED {
            let schema = parse_schema(&format!("round integer, x {name}")).unwrap();
            let definition = TableDefinition::new(schema).key(["x"]).mode(mode).buckets(1);
            let writer = writer(&table_with(definition).await).await;

            // Each round's rows are in the tail, and replace the committed ones of the last.
            for round in 0..3 {
                writer.commit().await.unwrap();
                writer.write(rows(round)).await.unwrap();

                let view = writer.view().await.unwrap();
                let scanned = scan_to_batch(&view).await;
                assert_eq!(scanned.columns(), rows(round).columns(), "{name}");
                let found = view.get(&rows(0)).await.unwrap();
                assert_eq!(found.columns(), rows(round).columns(), "{name}");
            }
        }
    }
}

#[tokio::test]
async fn nested_columns_and_odd_partitions_survive_a_checkpoint_on_disk() {
    let schema = "id long, p string, d date, \
        a struct<b array<struct<c double>>, m map<string, array<int>>>";
    let schema = Arc::new(parse_schema(schema).unwrap());
    let names = ["a/", "a?", "aé", "B B", "R&D", "..", "%2F", "__HIVE_DEFAULT_PARTITION__"];
    let values = [
        r#"{"b": [{"c": 1.5}, null, {}], "m": {"k": [1, null], "n": null}}"#,
        "null",
        r#"{"b": [], "m": {}}"#,
        "{}",
    ];

    for mode in MODES {
        let mut definition = TableDefinition::new(schema.clone())
            .mode(mode)
            .partition_by(["p", "d"])
            .property("delta.checkpointInterval", "1");
        let mut partitions: Vec<_> = names.iter().map(|name| format!("\"{name}\"")).collect();
        // In a keyed table the partition columns are part of the key, so they cannot be null.
        if mode == Mode::Append {
            partitions.push("null".into());
        } else {
            definition = definition.key(["id", "p", "d"]);
        }

        let mut json = String::new();
        for (id, p) in partitions.iter().enumerate() {
            let a = values[id % values.len()];
            json += &format!(r#"{{"id": {id}, "p": {p}, "d": "2026-01-02", "a": {a}}}"#);
        }
        let rows = from_json(schema.clone(), &json);

        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("t");
        let table = Table::create(&root, definition).await.unwrap();
        let writer = writer(&table).await;
        writer.write(rows.clone()).await.unwrap();
        let from_tail = writer.view().await.unwrap();
        writer.close().await.unwrap();

        std::fs::remove_file(root.join(entry_path(1))).unwrap();
        let from_checkpoint = Table::open(&root).await.unwrap().view().await.unwrap();
        for view in [from_tail, from_checkpoint] {
            for id in 0..rows.num_rows() {
                let found = view.scan().filter(col("id").eq(id as i64)).collect().await.unwrap();
                assert_eq!(found[0].columns(), rows.slice(id, 1).columns());
            }
        }

        let entries = std::fs::read_dir(folder.path()).unwrap().count();
        assert_eq!(entries, 1, "a file lies outside the table");
    }
}
