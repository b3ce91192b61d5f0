//! Nested reads, variants, shredding and added columns.

use std::path::PathBuf;
use std::sync::Arc;

use freshlake::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use freshlake::arrow::json::ReaderBuilder;
use freshlake::arrow::util::display::array_value_to_string;
use freshlake::store::MemoryStoreFactory;
use freshlake::types::variant_to_json;
use freshlake::{
    CompactOptions, Error, FeedOptions, Mode, ReadView, Table, TableDefinition, col, parse_schema,
};
use parquet::variant::Variant;

use crate::assert_error;
use crate::histories::Store;
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;

/// One column's values by id, as text with `-` for null.
async fn column(view: &ReadView, sql: &str) -> freshlake::Result<String> {
    let mut cells = Vec::new();
    for batch in view.scan().select(&format!("id, {sql}"))?.collect().await? {
        let values = if freshlake::types::type_name(batch.schema().field(1)) == "variant" {
            Arc::new(variant_to_json(batch.column(1))?)
        } else {
            batch.column(1).clone()
        };
        cells.extend((0..batch.num_rows()).map(|row| {
            (
                array_value_to_string(batch.column(0), row).unwrap(),
                if values.is_null(row) {
                    "-".into()
                } else {
                    array_value_to_string(&values, row).unwrap()
                },
            )
        }));
    }
    cells.sort();
    Ok(cells.into_iter().map(|(_, cell)| cell).collect::<Vec<_>>().join(" | "))
}

#[tokio::test]
async fn nested_reads_agree_wherever_the_rows_are() {
    const JSON: &str = r#"
        {"id": 1, "a": {"b": 1, "c": {"d": "x"}}, "m": {"k": 1, "j": 2}, "v": "{\"n\": 7, \"o\": {\"s\": \"x\", \"t\": 1}, \"l\": [4, 5]}"}
        {"id": 2, "a": {"c": null}, "m": {"j": 3}, "v": "{\"n\": \"seven\", \"o\": {\"s\": 5}, \"l\": []}"}
        {"id": 3, "m": {"k": null}, "v": "{\"n\": null, \"o\": 3, \"big\": 123456789012345678901234567890}"}
        {"id": 4, "a": {"b": 4}, "v": "[1]"}
        {"id": 5, "v": "{\"n\": 2.5, \"o\": {\"s\": true}}"}
        {"id": 6}"#;
    let expected = [
        ("a.b", "1 | - | - | 4 | - | -"),
        ("a.c.d", "x | - | - | - | - | -"),
        ("m['k']", "1 | - | - | - | - | -"),
        ("map_pick(m, 'k', 'z')", "{k: 1} | {} | {k: } | - | - | -"),
        ("try_variant_get(v, '$.n', 'double')", "7.0 | - | - | - | 2.5 | -"),
        ("variant_get(v, '$.n')", r#"7 | "seven" | null | - | 2.5 | -"#),
        ("variant_get(v, '$.o.s')", r#""x" | 5 | - | - | true | -"#),
        ("variant_get(v, '$.o.t', 'long')", "1 | - | - | - | - | -"),
        ("variant_get(v, '$.l[1]', 'long')", "5 | - | - | - | - | -"),
        ("variant_get(v, '$[0]', 'long')", "- | - | - | 1 | - | -"),
        ("variant_get(v, '$.o')", r#"{"s":"x","t":1} | {"s":5} | 3 | - | {"s":true} | -"#),
        (
            "v",
            r#"{"l":[4,5],"n":7,"o":{"s":"x","t":1}} | {"l":[],"n":"seven","o":{"s":5}} | {"big":123456789012345678901234567890,"n":null,"o":3} | [1] | {"n":2.5,"o":{"s":true}} | -"#,
        ),
    ];
    let columns = |v: &str| {
        Arc::new(
            parse_schema(&format!(
                "id long, a struct<b long, c struct<d string>>, m map<string, long>, v {v}"
            ))
            .unwrap(),
        )
    };
    let rows = ReaderBuilder::new(columns("string"))
        .build(JSON.as_bytes())
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    for (mode, place) in MODES.into_iter().flat_map(|mode| {
        ["building", "sealed", "spilled", "unshredded", "shredded"].map(|place| (mode, place))
    }) {
        let (mut definition, folder) = (
            TableDefinition::new(columns("variant")).mode(mode).buckets(1),
            tempfile::tempdir().unwrap(),
        );
        if mode != Mode::Append {
            definition = definition.key(["id"]);
        }
        if place == "shredded" {
            definition = definition.property("freshlake.shredding", "v.n long; v.o.s string");
        }
        let store = MemoryStoreFactory::new()
            .spill_past(if place == "spilled" { 0 } else { u64::MAX }, folder.path());
        let writer = Table::create(in_memory(), definition)
            .await
            .unwrap()
            .writer(manual().store(store))
            .await
            .unwrap();
        writer.write(rows.clone()).await.unwrap();
        if place != "building" {
            drop(writer.prepare().await.unwrap());
        }
        while place == "spilled" && writer.metrics().tail.sealed.disk_bytes == 0 {
            tokio::task::yield_now().await;
        }
        if place.ends_with("shredded") {
            writer.commit().await.unwrap();
        }
        let view = writer.view().await.unwrap();
        for (sql, values) in expected {
            assert_eq!(
                column(&view, sql).await.unwrap(),
                values,
                "{sql} of {place} rows in a {mode} table"
            );
        }
        assert_error!(
            column(&view, "variant_get(v, '$.n', 'long')").await,
            Error::InvalidExpression { .. }
        );
        if place.ends_with("shredded") {
            assert_eq!(
                writer
                    .table()
                    .changes(FeedOptions::new())
                    .await
                    .unwrap()
                    .next_page()
                    .await
                    .unwrap()
                    .unwrap()
                    .changes
                    .num_rows(),
                6
            );
        }
    }
}

#[tokio::test]
async fn one_shredded_path_reads_only_its_leaves() {
    let (mut rng, names) =
        (fastrand::Rng::with_seed(1), (0..50).map(|field| format!("f{field}")).collect::<Vec<_>>());
    let shredding = names.iter().map(|name| format!("v.{name} long")).collect::<Vec<_>>().join(";");
    let writer = writer(
        &Table::create(
            in_memory(),
            TableDefinition::new(parse_schema("v variant").unwrap())
                .property("freshlake.shredding", shredding),
        )
        .await
        .unwrap(),
    )
    .await;
    let object = |_| {
        format!(
            "{{{}}}",
            names
                .iter()
                .map(|name| format!("\"{name}\": {}", rng.u32(..)))
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    writer
        .write(
            RecordBatch::try_from_iter([(
                "v",
                Arc::new(StringArray::from_iter_values((0..300).map(object))) as ArrayRef,
            )])
            .unwrap(),
        )
        .await
        .unwrap();
    writer.commit().await.unwrap();
    let view = writer.view().await.unwrap();
    let (whole, part) =
        (view.scan(), view.scan().project([("x", col("v").variant_get("$.f7", "long").unwrap())]));
    assert_eq!(
        (
            whole.collect().await.unwrap()[0].num_rows(),
            part.collect().await.unwrap()[0]["x"].null_count()
        ),
        (300, 0)
    );
    assert!(
        5 * part.stats().bytes_read < whole.stats().bytes_read,
        "{:?} of {:?}",
        part.stats(),
        whole.stats()
    );
}

#[tokio::test]
async fn the_parquet_variant_cases_read_as_expected() {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/variant");
    let Ok(cases) = std::fs::read(folder.join("cases.json")) else {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        return eprintln!("skipped: {} is absent", folder.display());
    };
    let (mut wrong, mut tried) = (Vec::new(), 0);
    for case in serde_json::from_slice::<Vec<serde_json::Value>>(&cases).unwrap() {
        let Some(name) = case["parquet_file"].as_str() else { continue };
        let (store, bytes) = (FaultyStore::default(), std::fs::read(folder.join(name)).unwrap());
        let table = Table::create(
            store.location(),
            TableDefinition::new(parse_schema("id integer, var variant").unwrap()),
        )
        .await
        .unwrap();
        store
            .write(
                "_delta_log/00000000000000000001.json",
                serde_json::json!({"add": {"path": name, "size": bytes.len()}}).to_string(),
            )
            .await;
        store.write(name, bytes).await;
        let expected = case["variant_files"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![case["variant_file"].clone()]);
        let is_right = match table.view().await.unwrap().scan().collect().await {
            // Files that break the specification may be read or refused.
            Err(_) => case["error_message"].is_string() || name.contains("INVALID"),
            Ok(_) if case["error_message"].is_string() => false,
            Ok(batches) => {
                let variants = batches[0]["var"].as_struct();
                let part = |part: usize, row| variants.column(part).as_binary::<i32>().value(row);
                variants.len() == expected.len()
                    && expected.iter().enumerate().all(|(row, file)| {
                        let Some(bytes) =
                            file.as_str().map(|file| std::fs::read(folder.join(file)).unwrap())
                        else {
                            return variants.is_null(row);
                        };
                        let (metadata, value) =
                            bytes.split_at(parquet::variant::VariantMetadata::new(&bytes).size());
                        variants.is_valid(row)
                            && Variant::new(part(0, row), part(1, row))
                                == Variant::new(metadata, value)
                    })
            }
        };
        wrong.extend((!is_right).then(|| name.to_owned()));
        tried += 1;
    }
    assert_eq!((tried, wrong), (137, Vec::new()));
}

#[tokio::test]
async fn a_column_added_over_a_durable_tail_survives_a_restart_a_compaction_and_the_feed() {
    for (mode, store) in
        MODES.into_iter().flat_map(|mode| Store::DURABLE.iter().map(move |&store| (mode, store)))
    {
        let (folder, location) = (tempfile::tempdir().unwrap(), in_memory());
        let table = Table::create(location.clone(), definition(mode)).await.unwrap();
        let writer =
            table.writer(manual().shared_store(store.open(folder.path()).await)).await.unwrap();
        put(&writer, [(1, 1)]).await;
        writer.write(rows([(2, 2)])).await.unwrap();
        table
            .add_columns(parse_schema("n long, at timestamp_ntz").unwrap().fields().clone())
            .await
            .unwrap();
        let longs = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
        writer
            .write(
                RecordBatch::try_from_iter([
                    ("p", Arc::new(StringArray::from(vec!["a"])) as ArrayRef),
                    ("id", longs(3)),
                    ("n", longs(9)),
                ])
                .unwrap(),
            )
            .await
            .unwrap();
        assert_eq!(column(&writer.view().await.unwrap(), "n").await.unwrap(), "- | - | 9");
        writer.abandon().await.unwrap();

        let table = Table::open(location).await.unwrap();
        table
            .writer(manual().shared_store(store.open(folder.path()).await))
            .await
            .unwrap()
            .close()
            .await
            .unwrap();
        table.compact(CompactOptions::new()).await.unwrap();
        assert_eq!(column(&table.view().await.unwrap(), "n").await.unwrap(), "- | - | 9");
        let page =
            table.changes(FeedOptions::new()).await.unwrap().next_page().await.unwrap().unwrap();
        assert_eq!(
            page.changes["after"].as_struct()["n"].as_ref(),
            &Int64Array::from(vec![None, None, Some(9)])
        );
        for (refused, at_fault) in
            [("v string", "v"), ("V long", "V"), ("v long not null", "v"), ("w long not null", "w")]
        {
            assert_error!(table.add_columns(parse_schema(refused).unwrap().fields().clone()).await, Error::InvalidDefinition { name, .. } if name == at_fault);
        }
    }
}
