//! Nested reads, variants, shredding and added columns.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshlake::arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray, StructArray};
use freshlake::arrow::util::display::array_value_to_string;
use freshlake::store::MemoryStoreFactory;
use freshlake::types::{type_name, variant_to_json};
use freshlake::{
    CompactOptions, Error, FeedOptions, Mode, ReadView, Table, TableDefinition, col, parse_schema,
};
use parquet::variant::{Variant, VariantMetadata};
use serde_json::{Value, json};

use crate::assert_error;
use crate::support::arrays::{columns, from_json, longs, texts};
use crate::support::changes::first_page;
use crate::support::delta_log::write_entry;
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;
use crate::support::stores::StoreKind;

/// One column's values by id, as text with `-` for null.
async fn column(view: &ReadView, sql: &str) -> freshlake::Result<String> {
    let mut cells = Vec::new();
    for batch in view.scan().select(&format!("id, {sql}"))?.collect().await? {
        let is_variant = type_name(batch.schema().field(1)) == "variant";
        let values: ArrayRef = if is_variant {
            Arc::new(variant_to_json(batch.column(1))?)
        } else {
            batch.column(1).clone()
        };

        for row in 0..batch.num_rows() {
            let id = array_value_to_string(batch.column(0), row).unwrap();
            let cell = if values.is_null(row) {
                "-".to_owned()
            } else {
                array_value_to_string(&values, row).unwrap()
            };
            cells.push((id, cell));
        }
    }

    cells.sort();
    let cells: Vec<_> = cells.into_iter().map(|(_, cell)| cell).collect();
    Ok(cells.join(" | "))
}

/// Where a table's rows are kept when they are read.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Building,
    Sealed,
    Spilled,
    UnshreddedFile,
    ShreddedFile,
}

impl Place {
    const ALL: [Self; 5] =
        [Self::Building, Self::Sealed, Self::Spilled, Self::UnshreddedFile, Self::ShreddedFile];

    fn is_committed(self) -> bool {
        matches!(self, Self::UnshreddedFile | Self::ShreddedFile)
    }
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

    // The column `v` is written as JSON text, and the table stores it as a variant.
    let schema = |v_type: &str| {
        let nested = "a struct<b long, c struct<d string>>, m map<string, long>";
        Arc::new(parse_schema(&format!("id long, {nested}, v {v_type}")).unwrap())
    };
    let rows = from_json(schema("string"), JSON);

    for mode in MODES {
        for place in Place::ALL {
            let folder = tempfile::tempdir().unwrap();
            let mut definition = TableDefinition::new(schema("variant")).mode(mode).buckets(1);
            if mode != Mode::Append {
                definition = definition.key(["id"]);
            }
            if place == Place::ShreddedFile {
                definition = definition.property("freshlake.shredding", "v.n long; v.o.s string");
            }
            let table = table_with(definition).await;
            let spill_past = if place == Place::Spilled { 0 } else { u64::MAX };
            let store = MemoryStoreFactory::new().spill_past(spill_past, folder.path());
            let writer = table.writer(manual().store(store)).await.unwrap();

            // Move the rows on until they are in their place.
            writer.write(rows.clone()).await.unwrap();
            if place != Place::Building {
                drop(writer.prepare().await.unwrap());
            }
            while place == Place::Spilled && writer.metrics().tail.sealed.disk_bytes == 0 {
                tokio::task::yield_now().await;
            }
            if place.is_committed() {
                writer.commit().await.unwrap();
            }

            let view = writer.view().await.unwrap();
            for (sql, values) in expected {
                let found = column(&view, sql).await.unwrap();
                assert_eq!(found, values, "{sql} of {place:?} rows in a {mode} table");
            }
            assert_error!(
                column(&view, "variant_get(v, '$.n', 'long')").await,
                Error::InvalidExpression { .. }
            );
            if place.is_committed() {
                assert_eq!(first_page(&table, FeedOptions::new()).await.changes.num_rows(), 6);
            }
        }
    }
}

#[tokio::test]
async fn one_shredded_path_reads_only_its_leaves() {
    let names: Vec<_> = (0..50).map(|field| format!("f{field}")).collect();
    let shredded: Vec<_> = names.iter().map(|name| format!("v.{name} long")).collect();
    let definition = TableDefinition::new(parse_schema("v variant").unwrap())
        .property("freshlake.shredding", shredded.join(";"));
    let writer = writer(&table_with(definition).await).await;

    let mut rng = fastrand::Rng::with_seed(1);
    let mut objects = Vec::new();
    for _ in 0..300 {
        let fields: Vec<_> =
            names.iter().map(|name| format!("\"{name}\": {}", rng.u32(..))).collect();
        objects.push(format!("{{{}}}", fields.join(",")));
    }
    let objects: ArrayRef = Arc::new(StringArray::from_iter_values(objects));
    writer.write(columns(vec![("v", objects)])).await.unwrap();
    writer.commit().await.unwrap();

    let view = writer.view().await.unwrap();
    let whole = view.scan();
    let part = view.scan().project([("x", col("v").variant_get("$.f7", "long").unwrap())]);
    assert_eq!(whole.collect().await.unwrap()[0].num_rows(), 300);
    assert_eq!(part.collect().await.unwrap()[0]["x"].null_count(), 0);

    let whole = whole.stats();
    let part = part.stats();
    assert!(5 * part.bytes_read < whole.bytes_read, "{part:?} of {whole:?}");
}

/// Whether the engine reads a Parquet file as its entry in `cases.json` says.
async fn reads_as_expected(folder: &Path, name: &str, case: &Value) -> bool {
    let store = FaultyStore::default();
    let definition = TableDefinition::new(parse_schema("id integer, var variant").unwrap());
    let table = Table::create(store.location(), definition).await.unwrap();

    let bytes = std::fs::read(folder.join(name)).unwrap();
    let add = json!({"add": {"path": name, "size": bytes.len()}});
    write_entry(&store, 1, &add.to_string()).await;
    store.write(name, bytes).await;

    let must_fail = case["error_message"].is_string();
    let Ok(batches) = table.view().await.unwrap().scan().collect().await else {
        // Files that break the specification may be read or refused.
        return must_fail || name.contains("INVALID");
    };
    if must_fail {
        return false;
    }

    // A case names one file for each row, with the row's variant. A null row has no file.
    let expected_files = match case["variant_files"].as_array() {
        Some(files) => files.clone(),
        None => vec![case["variant_file"].clone()],
    };
    let variants = batches[0]["var"].as_struct();
    if variants.len() != expected_files.len() {
        return false;
    }
    expected_files.iter().enumerate().all(|(row, file)| match file.as_str() {
        Some(file) => holds_variant(variants, row, &std::fs::read(folder.join(file)).unwrap()),
        None => variants.is_null(row),
    })
}

/// `expected` is a variant's metadata followed by its value.
fn holds_variant(variants: &StructArray, row: usize, expected: &[u8]) -> bool {
    if variants.is_null(row) {
        return false;
    }

    let metadata = variants.column(0).as_binary::<i32>().value(row);
    let value = variants.column(1).as_binary::<i32>().value(row);
    let metadata_size = VariantMetadata::new(expected).size();
    let (expected_metadata, expected_value) = expected.split_at(metadata_size);
    Variant::new(metadata, value) == Variant::new(expected_metadata, expected_value)
}

#[tokio::test]
async fn the_parquet_variant_cases_read_as_expected() {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/variant");
    let Ok(cases) = std::fs::read(folder.join("cases.json")) else {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        eprintln!("skipped: {} is absent", folder.display());
        return;
    };

    let mut wrong = Vec::new();
    let mut tried = 0;
    for case in serde_json::from_slice::<Vec<Value>>(&cases).unwrap() {
        let Some(name) = case["parquet_file"].as_str() else { continue };
        if !reads_as_expected(&folder, name, &case).await {
            wrong.push(name.to_owned());
        }
        tried += 1;
    }
    assert_eq!((tried, wrong), (137, Vec::new()));
}

#[tokio::test]
async fn a_column_added_over_a_durable_tail_survives_a_restart_a_compaction_and_the_feed() {
    for mode in MODES {
        for &store_kind in StoreKind::DURABLE {
            check_added_column(mode, store_kind).await;
        }
    }
}

async fn check_added_column(mode: Mode, store_kind: StoreKind) {
    let folder = tempfile::tempdir().unwrap();
    let location = in_memory();
    let table = Table::create(location.clone(), definition(mode)).await.unwrap();
    let writer = table.writer(store_kind.manual_options(folder.path()).await).await.unwrap();
    put(&writer, [(1, 1)]).await;
    writer.write(rows([(2, 2)])).await.unwrap();

    // The tail now gets a row with the new column, after one without it.
    let added = parse_schema("n long, at timestamp_ntz").unwrap();
    table.add_columns(added.fields().clone()).await.unwrap();
    let wider = columns(vec![("p", texts(&[Some("a")])), ("id", longs(&[3])), ("n", longs(&[9]))]);
    writer.write(wider).await.unwrap();
    assert_eq!(column(&writer.view().await.unwrap(), "n").await.unwrap(), "- | - | 9");
    writer.abandon().await.unwrap();

    let table = Table::open(location).await.unwrap();
    let successor = table.writer(store_kind.manual_options(folder.path()).await).await.unwrap();
    successor.close().await.unwrap();
    table.compact(CompactOptions::new()).await.unwrap();
    assert_eq!(column(&table.view().await.unwrap(), "n").await.unwrap(), "- | - | 9");

    let page = first_page(&table, FeedOptions::new()).await;
    assert_eq!(
        page.changes["after"].as_struct()["n"].as_ref(),
        &Int64Array::from(vec![None, None, Some(9)])
    );

    let refusals =
        [("v string", "v"), ("V long", "V"), ("v long not null", "v"), ("w long not null", "w")];
    for (refused, at_fault) in refusals {
        let fields = parse_schema(refused).unwrap().fields().clone();
        assert_error!(
            table.add_columns(fields).await,
            Error::InvalidDefinition { name, .. } if name == at_fault
        );
    }
}
