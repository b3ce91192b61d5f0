//! Log entries that only another writer would make.

use std::sync::Arc;

use freshlake::futures::FutureExt;
use freshlake::{CompactOptions, Error, FeedOptions, Mode, Table, VacuumOptions};
use serde_json::{Value, json};

use crate::assert_error;
use crate::support::clock::{Clock, HOUR};
use crate::support::delta_log::{read_entry, replace_in_entry, write_entry};
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;
use crate::support::stores::StoreKind;

/// Writes a log entry, as another engine would.
async fn commit_actions(store: &FaultyStore, version: u64, actions: &[Value]) {
    let lines: Vec<_> = actions.iter().map(Value::to_string).collect();
    write_entry(store, version, &lines.join("\n")).await;
}

/// Replaces text that the entry must have.
async fn rewrite(store: &FaultyStore, version: u64, from: &str, to: &str) {
    let text = read_entry(store, version).await;
    assert!(text.contains(from), "{text}");
    replace_in_entry(store, version, from, to).await;
}

/// The first action of this name in a version.
async fn action(store: &FaultyStore, version: u64, name: &str) -> Value {
    let text = read_entry(store, version).await;
    let mut lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.find_map(|line| line.get(name).cloned()).unwrap()
}

#[tokio::test]
async fn rows_routed_before_a_repartition_are_not_committed_after_it() {
    let store = FaultyStore::default();
    let folder = tempfile::tempdir().unwrap();
    let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
    let open = async || table.writer(StoreKind::Log.manual_options(folder.path()).await).await;
    let writer = open().await.unwrap();
    put(&writer, [(1, 1)]).await;
    writer.write(rows([(2, 2)])).await.unwrap();

    // Another engine overwrites the table with an empty one that is partitioned.
    let mut metadata = action(&store, 0, "metaData").await;
    metadata["partitionColumns"] = json!(["p"]);
    let add = action(&store, 1, "add").await;
    let overwrite = [json!({"metaData": metadata}), json!({"remove": {"path": add["path"]}})];
    commit_actions(&store, 2, &overwrite).await;
    table.snapshot().await.unwrap();

    assert_error!(writer.commit().await, Error::WriterStopped { .. });
    writer.abandon().await.unwrap();
    assert_error!(open().await, Error::Unsupported { .. });
    let mut feed = table.changes(FeedOptions::new().end_at(1)).await.unwrap();
    assert_error!(feed.next_page().await, Error::Unsupported { .. });
}

#[tokio::test]
async fn a_table_with_a_reserved_column_name_takes_no_writer() {
    let store = FaultyStore::default();
    Table::create(store.location(), definition(Mode::Append)).await.unwrap();
    rewrite(&store, 0, r#"\"v\""#, r#"\"_REALTIME_OFFSET\""#).await;
    let table = Table::open(store.location()).await.unwrap();
    assert_error!(
        table.writer(manual()).await,
        Error::Unsupported { feature, .. } if feature == "_REALTIME_OFFSET"
    );
}

#[tokio::test]
async fn a_remove_without_a_time_is_as_old_as_its_commit() {
    let store = FaultyStore::default();
    let clock = Clock::install(&store, 0);
    let location = store.location().with_env(clock.clone());
    let table = Table::create(location, definition(Mode::Append)).await.unwrap();
    put(&writer(&table).await, [(1, 1)]).await;

    // The remove is committed three hours from now, so only the second vacuum finds it old enough.
    let add = action(&store, 1, "add").await;
    let made_ms = add["modificationTime"].as_i64().unwrap() + 3 * 3_600_000;
    let actions =
        [json!({"commitInfo": {"timestamp": made_ms}}), json!({"remove": {"path": add["path"]}})];
    commit_actions(&store, 2, &actions).await;

    for removed in [0, 1] {
        clock.advance(3 * HOUR);
        let report = table.vacuum(VacuumOptions::new().retain(2 * HOUR)).await.unwrap();
        assert_eq!(report.data_files, removed);
    }
}

#[tokio::test]
async fn a_row_count_that_is_too_low_drops_no_file() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap();
    put(&writer(&table).await, (0..6000).map(|id| (id, 0))).await;
    rewrite(&store, 1, r#"numRecords\":6000"#, r#"numRecords\":5000"#).await;

    let writer = writer(&Table::open(store.location()).await.unwrap()).await;
    writer.write(rows((0..5000).map(|id| (id, 1)))).await.unwrap();
    assert_error!(writer.commit().await, Error::Corrupt { .. });
}

#[tokio::test]
async fn routing_that_keeps_losing_does_not_hold_up_other_compaction() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap();
    put(&writer(&table).await, (0..100).map(|id| (id, 0))).await;
    // Without its bucket tag, the file must be routed to buckets by a compaction.
    rewrite(&store, 1, r#""freshlake.bucket":"0""#, r#""other":"0""#).await;

    let stream = Arc::new(writer(&Table::open(store.healthy()).await.unwrap()).await);
    for id in 100..105 {
        put(&stream, [(id, 0)]).await;
    }

    // Whenever the compaction stores a file, the stream replaces a row of the unrouted one.
    let mut ids = 0..;
    store.pause(move |verb, path| {
        if verb != "put" || !path.ends_with(".parquet") {
            return None;
        }
        let stream = stream.clone();
        let id = ids.next()?;
        Some(async move { put(&stream, [(id, 1)]).await }.boxed())
    });

    let table = Table::open(store.location()).await.unwrap();
    drop(table.compact(CompactOptions::new().min_files(5)).await);
    let history = table.history(100).await.unwrap();
    assert!(history.iter().any(|commit| commit.files_removed >= 5), "{history:?}");
    assert_eq!(committed(&table).await.len(), 105);
}
