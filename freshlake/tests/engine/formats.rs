//! What format version 1 wrote still opens whole. `tests/fixtures/README.md` says what is stored.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::Schema;
use freshlake::internal::index::{sidecar, sidecar_path};
use freshlake::internal::{Composition, lake_of};
use freshlake::store::LogStoreFactory;
use freshlake::{
    CompactOptions, Cursor, Expr, FeedOptions, Mode, Prepared, RowKind, Table, TableDefinition,
    parse_schema,
};

use crate::support::arrays::{from_json, scan_to_batch};
use crate::support::changes::{changes_of, first_page};
use crate::support::clock::Clock;
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;
use crate::support::folders::{count_and_checksum, files_under, open_copy};
use crate::support::model::{Change, Model, write_batch};
use crate::support::stores::StoreKind;

fn fixtures_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/1")
}

/// A copy of one fixture's folder, and its table.
async fn open(name: impl ToString) -> (tempfile::TempDir, Table) {
    open_copy(&fixtures_folder().join(name.to_string())).await
}

/// Rows of one partition in no order. In a keyed table, every seventh is a delete.
fn changes(mode: Mode, p: &str, ids: Range<i64>, v: i64) -> Vec<Change> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_by_key(|id| id * 31 % 101);
    let change = |id: i64| {
        let is_delete = mode != Mode::Append && id % 7 == 3;
        let row = Row { p: p.into(), id, v: Some(v), s: (id % 2 == 0).then(|| "é".into()) };
        let kind = if is_delete { RowKind::Delete } else { RowKind::Insert };
        Change { kind, row }
    };
    ids.into_iter().map(change).collect()
}

/// The writes of versions 1 to 3. Version 4 deletes, 5 compacts and 6 adds a column.
fn commits(mode: Mode) -> [Vec<Change>; 3] {
    [
        changes(mode, "a", 0..5000, 1),
        changes(mode, "b/c", 0..20, 2),
        changes(mode, "b/c", 10..30, 3),
    ]
}

fn model_at(mode: Mode, version: usize) -> Model {
    let [first, rest @ ..] = commits(mode);
    let mut model = Model::new(mode);

    // Applying these one by one would take long, and their keys are distinct.
    for change in first {
        if change.kind.is_upsert() {
            model.rows.push(change.row);
        }
    }

    model.apply(&rest[..version.min(3) - 1].concat());
    if version >= 4 {
        model.rows.retain(|row| row.id != 5);
    }
    model
}

/// What the log store, RocksDB and the prepared value hold, each in a partition of its own.
fn pending(mode: Mode, place: &str) -> Vec<Change> {
    changes(mode, if place == "prepared" { "b/c" } else { place }, 0..12, 4)
}

const KEY_TYPES: &str = "ok boolean, b byte, h short, i integer, l long, day date, at timestamp, \
    ntz timestamp_ntz, d decimal(20,2), s string, bin binary";

fn typed_rows() -> RecordBatch {
    let line = |n: i64| {
        let ok = n % 2 == 0;
        let day = n + 10;
        format!(
            r#"{{"ok": {ok}, "b": {n}, "h": {n}00, "i": {n}000, "l": {n}0000000000,
            "day": "1969-12-{day}", "at": "2026-01-{day}T00:00:00.000001Z",
            "ntz": "2026-01-{day}T12:00:00", "d": "{n}.25", "s": "a\u0000{n}", "bin": "00{day}",
            "f": {n}.5, "list": [{n}, null], "m": {{"k": {n}}}, "v": "{{\"n\": {n}}}"}}"#
        )
    };
    let json = (1..=9).map(line).collect::<String>();
    from_json(Arc::new(typed_schema("string")), &json)
}

/// The column `v` is a variant in the table, and JSON text in the rows that are written to it.
fn typed_schema(v_type: &str) -> Schema {
    let other_types = format!("f double, list array<long>, m map<string, long>, v {v_type}");
    parse_schema(&format!("{KEY_TYPES}, {other_types}")).unwrap()
}

async fn write_history(table: &Table, mode: Mode) {
    let writer = writer(table).await;
    for (position, changes) in (1..).zip(commits(mode)) {
        writer.write(write_batch(&changes).source_position("source", position)).await.unwrap();
        writer.commit().await.unwrap();
    }
    table.delete(Expr::parse("id = 5").unwrap()).await.unwrap();
    table.compact(CompactOptions::new()).await.unwrap();
    table.add_columns(parse_schema("added long").unwrap().fields().clone()).await.unwrap();
}

fn partitioned(mode: Mode) -> TableDefinition {
    definition(mode).partition_by(["p"]).property("delta.checkpointInterval", "4")
}

#[tokio::test]
#[ignore = "fixtures are written once"]
async fn write_the_fixtures() {
    std::fs::create_dir(fixtures_folder()).expect("fixtures are never written again");
    for mode in MODES {
        let folder = fixtures_folder().join(mode.to_string());
        let table = Table::create(folder.join("table"), partitioned(mode)).await.unwrap();
        write_history(&table, mode).await;

        let page = first_page(&table, FeedOptions::new().start_at(3).max_changes(4)).await;
        std::fs::write(folder.join("cursor"), page.cursor.to_string()).unwrap();

        let worker = writer(&table).await;
        worker.write(write_batch(&pending(mode, "prepared"))).await.unwrap();
        let value = worker.prepare().await.unwrap().unwrap();
        std::fs::write(folder.join("prepared"), value.to_bytes()).unwrap();

        for (store_kind, name) in StoreKind::DURABLE.iter().zip(["log", "rocks"]) {
            let options = store_kind.manual_options(&folder.join(name)).await;
            let writer = table.writer(options).await.unwrap();
            for write in pending(mode, name).chunks(5) {
                writer.write(write_batch(write)).await.unwrap();
            }
            writer.abandon().await.unwrap();
        }
        // RocksDB's diagnostic log names folders of the machine that wrote it.
        std::fs::remove_file(folder.join("rocks/LOG")).unwrap();
    }

    let key = parse_schema(KEY_TYPES).unwrap();
    let definition = TableDefinition::new(typed_schema("variant"))
        .key(key.fields().iter().map(|field| field.name()))
        .buckets(3)
        .property("freshlake.shredding", "v.n long");
    let table = Table::create(fixtures_folder().join("types/table"), definition).await.unwrap();
    let writer = writer(&table).await;
    writer.write(typed_rows()).await.unwrap();
    writer.close().await.unwrap();
}

#[test]
fn the_fixtures_are_as_they_were_written() {
    assert_eq!(count_and_checksum(&fixtures_folder()), (92, 2040961767));
}

#[tokio::test]
async fn tables_give_every_version_and_take_writes() {
    for mode in MODES {
        let (_copy, table) = open(mode).await;
        for version in 1..=6 {
            let view = table.view_at(version as u64).await.unwrap();
            assert_eq!(sorted(view.scan()).await, model_at(mode, version).rows);
        }

        let snapshot = table.snapshot().await.unwrap();
        assert_eq!(snapshot.version().get(), 6);
        assert_eq!(snapshot.source_position("source"), Some(3));
        assert_eq!(table.verify().await.unwrap().problems, Vec::<String>::new());

        let writer = writer(&table).await;
        let more = changes(mode, "a", 4990..5010, 9);
        assert_eq!(writer.next_offset().get(), 5040);
        writer.write(write_batch(&more)).await.unwrap();
        writer.close().await.unwrap();
        let view = table.view().await.unwrap();
        assert_eq!(sorted(view.scan()).await, model_at(mode, 6).with(&more).rows);
    }
}

#[tokio::test]
async fn keys_of_every_type_are_still_routed_to_their_buckets() {
    let (_copy, table) = open("types").await;
    let view = table.view().await.unwrap();
    let rows = typed_rows();

    // The last column is text in these rows and a variant in the table, so it is checked apart.
    let plain = Vec::from_iter(0..rows.num_columns() - 1);
    let found = view.get(&rows).await.unwrap();
    assert_eq!(found.project(&plain).unwrap().columns(), rows.project(&plain).unwrap().columns());

    let same = Expr::parse("variant_get(v, '$.n', 'long') = b").unwrap();
    assert_eq!(view.scan().filter(same).count().await.unwrap(), 9);
}

/// The engine would rebuild a sidecar that it cannot read, so this test decodes them itself.
#[tokio::test]
async fn sidecars_list_their_files_keys() {
    for mode in KEYED {
        let (copy, table) = open(mode).await;
        let view = table.view_at(1).await.unwrap();
        let path = view.snapshot().files().next().unwrap().path;
        let bytes = std::fs::read(copy.path().join("table").join(sidecar_path(&path))).unwrap();
        let rows = scan_to_batch(&view).await;
        let keys = table.config().internal.keys_of(&rows).unwrap();

        let directory = sidecar::Directory::decode(&bytes, "it", &path).unwrap();
        assert_eq!((directory.rows, directory.blocks()), (keys.len(), 2));
        for index in 0..2 {
            let place = directory.place(index);
            let block = &bytes[place.start as usize..place.end as usize];
            let block = directory.decode_block(index, block, "it").unwrap();
            for (row, key) in block.keys.iter().enumerate() {
                assert_eq!(key, keys.get(block.position(row) as usize));
            }
        }
    }
}

/// A commit stores what it rebuilds, and it would store format 2.
#[tokio::test]
async fn sidecars_of_format_1_are_searched_without_a_rebuild() {
    for mode in KEYED {
        let (copy, table) = open(mode).await;
        let path = copy.path().join("table").join(files(&table, ".keys").await.pop().unwrap());
        let before = std::fs::read(&path).unwrap();
        assert!(path.parent().unwrap().ends_with("keys"));

        let writer = writer(&table).await;
        let more = [changes(mode, "a", 0..10, 9), changes(mode, "a", 4990..5010, 9)].concat();
        writer.write(write_batch(&more)).await.unwrap();
        writer.close().await.unwrap();

        let view = table.view().await.unwrap();
        assert_eq!(sorted(view.scan()).await, model_at(mode, 6).with(&more).rows);
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}

/// Release 0.1.0 must be able to commit a value that deletes keys.
#[test]
fn deleted_keys_are_written_as_they_were() {
    for mode in KEYED {
        let folder = fixtures_folder().join(mode.to_string()).join("table/_freshlake/deletes");
        let file = files_under(&folder).remove(0);
        let owner = format!("_freshlake/deletes/{}", file.file_name().unwrap().display());
        let bytes = std::fs::read(&file).unwrap();

        let keys = sidecar::decode_keys(&bytes, &owner, &owner).unwrap();
        assert_eq!(sidecar::SortedKeys::sort(keys).into_list(&owner), bytes);
    }
}

#[tokio::test]
async fn a_composition_says_where_rows_went() {
    let (_copy, table) = open(Mode::Append).await;
    let mut paths = files(&table, ".bin").await;
    paths.retain(|path| path.contains("compositions"));
    let [path] = &paths[..] else { panic!("there is one composition") };

    let bytes = lake_of(&table).storage().get(path).await.unwrap();
    let composition = Composition::from_bytes(&bytes, path).unwrap();
    let [group] = &composition.groups[..] else { panic!("it has one group") };

    // For each source file: the rows that were left out, and where in the output the others went.
    let [_, second_commit, _] = commits(Mode::Append);
    let deleted = second_commit.iter().position(|change| change.row.id == 5).unwrap() as u32;
    let sources = group.sources.iter();
    let sources = sources.map(|source| [&source.skipped, &source.taken].map(Vec::<u32>::from_iter));
    let expected = [[vec![deleted], (0..19).collect()], [vec![], (19..39).collect()]];
    assert_eq!(Vec::from_iter(sources), expected);
    assert_eq!(Vec::from_iter(group.outputs.iter().map(|(_, rows)| *rows)), [39]);
}

#[tokio::test]
async fn prepared_values_commit_once() {
    for mode in MODES {
        let (copy, table) = open(mode).await;
        let bytes = std::fs::read(copy.path().join("prepared")).unwrap();
        let values = [Prepared::from_bytes(&bytes).unwrap()];
        for _ in 0..2 {
            assert_eq!(table.commit(&values).await.unwrap().version().get(), 7);
        }
        let view = table.view().await.unwrap();
        let expected = model_at(mode, 6).with(&pending(mode, "prepared"));
        assert_eq!(sorted(view.scan()).await, expected.rows);
    }
}

#[tokio::test]
async fn cursors_go_on_inside_their_commit() {
    for mode in MODES {
        let (copy, table) = open(mode).await;
        let text = std::fs::read_to_string(copy.path().join("cursor")).unwrap();
        let cursor: Cursor = text.parse().unwrap();

        let all = first_page(&table, FeedOptions::new().start_at(3)).await;
        let resumed = first_page(&table, FeedOptions::new().resume(cursor)).await;
        assert_eq!(changes_of(&resumed.changes), changes_of(&all.changes)[4..]);
    }
}

#[tokio::test]
async fn durable_stores_give_back_their_rows() {
    for mode in MODES {
        for (store_kind, name) in StoreKind::DURABLE.iter().zip(["log", "rocks"]) {
            let (copy, table) = open(mode).await;
            let options = store_kind.manual_options(&copy.path().join(name)).await;
            let writer = table.writer(options).await.unwrap();

            let expected = model_at(mode, 6).with(&pending(mode, name)).rows;
            assert_eq!(sorted(writer.view().await.unwrap().scan()).await, expected);
            writer.close().await.unwrap();
            assert_eq!(sorted(table.view().await.unwrap().scan()).await, expected);
        }
    }
}

/// A change to these snapshots is a change of format, unless the page in `docs/formats` still holds.
#[tokio::test]
async fn what_is_written_today_is_pinned() {
    let store = FaultyStore::default();
    let location = store.location().with_env(Clock::install(&store, 1));
    let table = Table::create(location, partitioned(Mode::Deduplicate)).await.unwrap();
    write_history(&table, Mode::Deduplicate).await;

    let mut log = String::new();
    for path in files(&table, ".json").await {
        log += &format!("{path}\n{}", String::from_utf8(store.read(&path).await).unwrap());
    }
    // Parquet's bytes are its library's to choose, and a tail's id is random.
    let varying =
        r#"("size":|"freshlake.crc32":"|"Freshlake/|"freshlake/tail/[^"]*","version":)[-.\w]+"#;
    insta::with_settings!({filters => vec![(varying, "${1}_")]}, {
        insta::assert_snapshot!("log_entries", log);
    });

    let folder = tempfile::tempdir().unwrap();
    let log = LogStoreFactory::open(folder.path()).await.unwrap();
    let writer = table.writer(manual().store(log)).await.unwrap();
    writer.write(write_batch(&pending(Mode::Deduplicate, "log"))).await.unwrap();

    let names = files_under(folder.path());
    let names =
        names.iter().map(|name| name.strip_prefix(folder.path()).unwrap().display().to_string());
    let all = files(&table, "").await.into_iter().chain(names);
    insta::assert_snapshot!("file_names", all.collect::<Vec<_>>().join("\n"));
}
