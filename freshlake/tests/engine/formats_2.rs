//! What format version 2 wrote still opens whole. `tests/fixtures/README.md` says what is stored.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use freshlake::arrow::datatypes::DataType;
use freshlake::internal::index::{sidecar, sidecar_path};
use freshlake::store::LogStoreFactory;
use freshlake::{
    Aggregate, Alteration, CommitOptions, CommitOutcome, Error, Prepared, StageOptions, Staged,
    Table, TableDefinition, WriteBatch, Writer, parse_schema,
};
use tempfile::TempDir;

use crate::assert_error;
use crate::support::fixture::manual;
use crate::support::folders::{count_and_checksum, open_copy};
use crate::support::rig::{json_rows, scan_lines};
use crate::support::staging::stage_with;

const SEQUENCE_COLUMNS: &str = "id long, p string, ts long, v string";
const SUM_COLUMNS: &str = "id long, total byte, low long";
const PLAIN_COLUMNS: &str = "id long, n integer";

/// So many rows make a file that has a sidecar.
const MANY: i64 = 5000;

fn fixtures_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/2")
}

async fn open(name: &str) -> (TempDir, Table) {
    open_copy(&fixtures_folder().join(name)).await
}

fn upserts(columns: &str, json: &str) -> WriteBatch {
    WriteBatch::new(json_rows(columns, json))
}

fn many_rows() -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..MANY));
    let zeros: ArrayRef = Arc::new(Int32Array::from_value(0, MANY as usize));
    RecordBatch::try_from_iter([("id", ids), ("n", zeros)]).unwrap()
}

fn delete_at(id: i64, ts: i64) -> WriteBatch {
    WriteBatch::deletes(json_rows("id long, ts long", &format!(r#"{{"id": {id}, "ts": {ts}}}"#)))
}

fn sequenced(id: i64, p: &str, ts: i64, v: &str) -> WriteBatch {
    upserts(SEQUENCE_COLUMNS, &format!(r#"{{"id": {id}, "p": "{p}", "ts": {ts}, "v": "{v}"}}"#))
}

async fn create(name: &str, definition: TableDefinition) -> (PathBuf, Table) {
    let folder = fixtures_folder().join(name);
    let definition = definition.key(["id"]).buckets(1).property("delta.checkpointInterval", "3");
    let table = Table::create(folder.join("table"), definition).await.unwrap();
    (folder, table)
}

async fn commit(table: &Table, batches: impl IntoIterator<Item = WriteBatch>) {
    let writer = table.writer(manual().shared()).await.unwrap();
    for batch in batches {
        writer.write(batch).await.unwrap();
    }
    writer.close().await.unwrap();
}

async fn save_staged(table: &Table, path: PathBuf, batches: Vec<WriteBatch>) {
    std::fs::write(path, stage_with(table, StageOptions::new(), batches).await.to_bytes()).unwrap();
}

async fn log_writer(table: &Table, folder: PathBuf) -> Writer {
    table.writer(manual().store(LogStoreFactory::open(folder).await.unwrap())).await.unwrap()
}

async fn committed(table: &Table) -> Vec<String> {
    assert_eq!(table.verify().await.unwrap().problems, Vec::<String>::new());
    scan_lines(table.view().await.unwrap().scan()).await
}

async fn write_sequence_fixture() {
    let definition = TableDefinition::new(parse_schema(SEQUENCE_COLUMNS).unwrap())
        .partition_by(["p"])
        .sequence_column("ts")
        // The tombstones must last as long as the fixture.
        .property("freshlake.tombstoneRetention", "interval 36500 days");
    let (folder, table) = create("sequence", definition).await;
    commit(&table, [sequenced(1, "a", 5, "one"), sequenced(2, "a", 5, "two"), delete_at(3, 5)])
        .await;
    let moved = upserts("id long, p string, ts long", r#"{"id": 2, "p": "b", "ts": 6}"#);
    commit(&table, [moved.partial(), delete_at(4, 5)]).await;

    let candidates = vec![sequenced(1, "b", 4, "late"), sequenced(3, "b", 5, "back")];
    save_staged(&table, folder.join("staged-candidates"), candidates).await;
    let writes = vec![delete_at(1, 9), sequenced(4, "a", 4, "late")];
    save_staged(&table, folder.join("staged-writes"), writes).await;

    let worker = table.writer(manual()).await.unwrap();
    worker.write(sequenced(5, "a", 1, "five").move_position("source", None, 7)).await.unwrap();
    worker.write(delete_at(2, 6)).await.unwrap();
    let value = worker.prepare().await.unwrap().unwrap();
    std::fs::write(folder.join("prepared"), value.to_bytes()).unwrap();
}

async fn write_aggregates_fixture() {
    let definition = TableDefinition::new(parse_schema(SUM_COLUMNS).unwrap())
        .aggregate("total", Aggregate::Sum)
        .aggregate("low", Aggregate::Min);
    let (_, table) = create("aggregates", definition).await;
    let rows = r#"{"id": 1, "total": 100, "low": 3} {"id": 1, "total": 100, "low": 2} {"id": 2, "total": 1, "low": 9}"#;
    commit(&table, [upserts(SUM_COLUMNS, rows)]).await;
}

async fn write_plain_fixture() {
    let (folder, table) =
        create("plain", TableDefinition::new(parse_schema(PLAIN_COLUMNS).unwrap())).await;

    let load = stage_with(&table, StageOptions::new(), [WriteBatch::new(many_rows())]).await;
    table.commit_staged(&[load], CommitOptions::new().epoch("loader", 4)).await.unwrap();

    let delete = WriteBatch::deletes(json_rows("id long", r#"{"id": 0}"#));
    let batches = vec![delete, upserts(PLAIN_COLUMNS, r#"{"id": 1, "n": 1}"#)];
    save_staged(&table, folder.join("staged"), batches).await;

    let writer = log_writer(&table, folder.join("log-replayable")).await;
    let from_source = upserts(PLAIN_COLUMNS, r#"{"id": -1, "n": 1}"#);
    writer.write(from_source.move_position("source", None, 1)).await.unwrap();
    writer.abandon().await.unwrap();
}

async fn write_altered_fixture() {
    let (folder, table) =
        create("altered", TableDefinition::new(parse_schema(PLAIN_COLUMNS).unwrap())).await;
    let writer = log_writer(&table, folder.join("log")).await;
    writer.write(upserts(PLAIN_COLUMNS, r#"{"id": 1, "n": 1} {"id": 2, "n": 2}"#)).await.unwrap();
    writer.commit().await.unwrap();
    writer.write(upserts(PLAIN_COLUMNS, r#"{"id": 2, "n": 20} {"id": 3, "n": 30}"#)).await.unwrap();
    writer.abandon().await.unwrap();

    table.alter(Alteration::new().rename_column("n", "m").buckets(2)).await.unwrap();
    let new_column = parse_schema("n string").unwrap().fields()[0].clone();
    table
        .alter(Alteration::new().widen_column("m", DataType::Int64).add_column(new_column))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "fixtures are written once"]
async fn write_the_fixtures() {
    std::fs::create_dir(fixtures_folder()).expect("fixtures are never written again");
    Box::pin(write_sequence_fixture()).await;
    Box::pin(write_aggregates_fixture()).await;
    Box::pin(write_plain_fixture()).await;
    Box::pin(write_altered_fixture()).await;
}

#[test]
fn the_fixtures_are_as_they_were_written() {
    assert_eq!(count_and_checksum(&fixtures_folder()), (48, 1970481885));
}

#[tokio::test]
async fn sequence_values_and_tombstones_keep_late_writes_out() {
    let (_copy, table) = open("sequence").await;
    assert_eq!(committed(&table).await, ["1 a 5 one", "2 b 6 two"]);

    commit(&table, (1..=4).map(|id| sequenced(id, "c", 4, "late"))).await;
    let partial =
        upserts("id long, p string, ts long", r#"{"id": 1, "p": "c", "ts": 7}"#).partial();
    commit(&table, [partial, sequenced(4, "c", 5, "back")]).await;
    assert_eq!(committed(&table).await, ["1 c 7 one", "2 b 6 two", "4 c 5 back"]);
}

#[tokio::test]
async fn staged_values_under_a_sequence_column_commit() {
    let cases = [
        ("staged-candidates", &["1 a 5 one", "2 b 6 two", "3 b 5 back"][..]),
        ("staged-writes", &["2 b 6 two"]),
    ];
    for (name, expected) in cases {
        let (copy, table) = open("sequence").await;
        let value = Staged::from_bytes(&std::fs::read(copy.path().join(name)).unwrap()).unwrap();
        table.commit_staged(&[value], CommitOptions::new()).await.unwrap();
        assert_eq!(committed(&table).await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_prepared_value_folds_its_writes_and_checks_its_position() {
    let (copy, table) = open("sequence").await;
    let values =
        [Prepared::from_bytes(&std::fs::read(copy.path().join("prepared")).unwrap()).unwrap()];
    table.commit(&values).await.unwrap();
    assert_eq!(committed(&table).await, ["1 a 5 one", "5 a 1 five"]);
    assert_eq!(table.snapshot().await.unwrap().source_position("source"), Some(7));

    let (_copy, table) = open("sequence").await;
    table.commit_staged(&[], CommitOptions::new().move_position("source", None, 1)).await.unwrap();
    assert_error!(table.commit(&values).await, Error::PositionMoved { .. });
}

#[tokio::test]
async fn aggregates_go_on_from_their_stored_values() {
    let (_copy, table) = open("aggregates").await;
    commit(&table, [upserts(SUM_COLUMNS, r#"{"id": 2, "total": 4, "low": 10}"#)]).await;
    assert_eq!(committed(&table).await, ["1 127 2", "2 5 9"]);
    assert_eq!(table.snapshot().await.unwrap().sum_overflows(), 1);
}

#[tokio::test]
async fn a_staged_value_commits_after_the_stored_epoch() {
    let (copy, table) = open("plain").await;
    let values = [Staged::from_bytes(&std::fs::read(copy.path().join("staged")).unwrap()).unwrap()];
    let at_epoch =
        |epoch| table.commit_staged(&values, CommitOptions::new().epoch("loader", epoch));
    assert!(matches!(at_epoch(4).await.unwrap(), CommitOutcome::AlreadyIn(_)));
    assert!(matches!(at_epoch(5).await.unwrap(), CommitOutcome::Committed(_)));

    let mut expected: Vec<String> =
        (1..MANY).map(|id| format!("{id} {}", u8::from(id == 1))).collect();
    expected.sort();
    assert_eq!(committed(&table).await, expected);
}

/// The engine would rebuild a sidecar that it cannot read, so this test decodes it itself.
#[tokio::test]
async fn a_sidecar_lists_its_files_keys() {
    let (copy, table) = open("plain").await;
    let view = table.view().await.unwrap();
    let path = view.snapshot().files().next().unwrap().path;
    let bytes = std::fs::read(copy.path().join("table").join(sidecar_path(&path))).unwrap();

    let stored = sidecar::decode_keys(&bytes, "it", &path).unwrap();
    let expected = table.config().internal.keys_of(&many_rows()).unwrap();
    assert!(stored.iter().eq(expected.iter()));
}

#[tokio::test]
async fn a_log_that_is_marked_as_replayable_drops_its_rows() {
    let (copy, table) = open("plain").await;
    log_writer(&table, copy.path().join("log-replayable")).await.close().await.unwrap();
    assert_eq!(committed(&table).await.len(), MANY as usize);
    assert_eq!(table.snapshot().await.unwrap().source_position("source"), None);
}

#[tokio::test]
async fn a_log_from_two_generations_ago_is_converted() {
    let (copy, table) = open("altered").await;
    assert_eq!(scan_lines(table.view_at(1).await.unwrap().scan()).await, ["1 1", "2 2"]);
    assert_eq!(committed(&table).await, ["1 1 -", "2 2 -"]);

    log_writer(&table, copy.path().join("log")).await.close().await.unwrap();
    assert_eq!(committed(&table).await, ["1 1 -", "2 20 -", "3 30 -"]);
}
