//! Vacuum, log clean-up, and damaged files.

use std::sync::Arc;
use std::time::Duration;

use freshlake::{CompactOptions, Error, Mode, Table, VacuumOptions, WriteBatch, col};

use crate::assert_error;
use crate::support::clock::{Clock, HOUR};
use crate::support::delta_log::{entry_path, read_entry, write_entry};
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;

/// A table whose time the test controls, and whose log entries expire at once.
async fn timed_table(store: &FaultyStore) -> (Table, Arc<Clock>) {
    let clock = Clock::install(store, 0);
    let definition = definition(Mode::PrimaryKey)
        .property("delta.checkpointInterval", "2")
        .property("delta.logRetentionDuration", "interval 1 second");
    let table = Table::create(store.location().with_env(clock.clone()), definition).await.unwrap();
    (table, clock)
}

fn no_retention() -> VacuumOptions {
    VacuumOptions::new().retain(Duration::ZERO).force()
}

#[tokio::test]
async fn it_removes_what_no_retained_version_needs_and_counts_it() {
    let store = FaultyStore::default();
    let (table, clock) = timed_table(&store).await;
    let writer = writer(&table).await;
    put(&writer, (0..5000).map(|id| (id, 0))).await;
    put(&writer, [(0, 1)]).await;
    table.compact(CompactOptions::new()).await.unwrap();
    put(&writer, [(1, 1)]).await;
    for orphan in [
        "orphan.parquet",
        "notes.txt",
        "_hidden/a.parquet",
        "inner/_delta_log/0.json",
        "inner/a.parquet",
    ] {
        store.write(orphan, "x").await;
    }
    store.backdate_unknown_files().await;

    clock.advance(10 * HOUR);
    put(&writer, [(2, 1)]).await;
    table.compact(CompactOptions::new()).await.unwrap();
    writer.write(WriteBatch::deletes(keys([3]))).await.unwrap();
    let waiting = writer.prepare().await.unwrap().unwrap();

    assert_error!(
        table.vacuum(VacuumOptions::new().retain(HOUR / 2)).await,
        Error::InvalidArgument { .. }
    );
    assert_eq!(table.vacuum(VacuumOptions::new()).await.unwrap(), Default::default());

    let before = files(&table, "").await;
    let options = VacuumOptions::new().retain(2 * HOUR);
    let planned = table.vacuum(options.dry_run()).await.unwrap();
    assert_eq!(files(&table, "").await, before);

    let report = table.vacuum(options).await.unwrap();
    assert_eq!(report, planned);
    assert_eq!(report.data_files, 3, "the first two files and the orphan");
    assert_eq!(report.deletion_vector_files, 1, "the first file's vector");
    assert_eq!(report.sidecars, 2, "a key sidecar and a composition");
    assert_eq!(report.log_files, 5, "versions 0 to 3 and a checkpoint");
    assert_eq!(before.len() - files(&table, "").await.len(), 11);

    let fresh = Table::open(store.healthy()).await.unwrap();
    for version in 4..=6 {
        assert_eq!(pairs(&fresh.view_at(version).await.unwrap()).await.len(), 5000);
    }
    assert_error!(fresh.view_at(3).await, Error::VersionUnavailable { .. });
    fresh.commit(&[waiting]).await.unwrap();
    assert_eq!(fresh.verify().await.unwrap().rows, 4999);
}

#[tokio::test]
async fn a_handle_that_slept_through_a_clean_up_does_not_commit_into_the_hole() {
    let store = FaultyStore::default();
    let (table, clock) = timed_table(&store).await;
    put(&writer(&table).await, (0..9).map(|id| (id, 0))).await;

    let sleeper = Table::open(store.location()).await.unwrap();
    let sleeping_writer = writer(&sleeper).await;
    let edit = sleeper.plan_delete(col("id").eq(8)).await.unwrap();
    sleeping_writer.write(rows([(9, 0)])).await.unwrap();

    // The entry after the sleeper's version is written and cleaned up, so its name is free again.
    for id in 0..5 {
        table.delete(col("id").eq(id)).await.unwrap();
    }
    clock.advance(HOUR);
    table.vacuum(no_retention()).await.unwrap();

    assert_error!(edit.commit(Default::default()).await, Error::Conflict { .. });
    assert_eq!(sleeping_writer.commit().await.unwrap().version().get(), 7);
    assert_eq!(files(&table, ".json").await.len(), 2);
    assert_eq!(
        committed(&Table::open(store.healthy()).await.unwrap()).await,
        (5..10).map(|id| (id, 0)).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_handle_does_not_commit_into_a_table_that_replaced_its_own() {
    for commits in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let old_table = Table::create(folder.path(), definition(Mode::Append)).await.unwrap();
        let old = writer(&old_table).await;
        put(&old, [(1, 1)]).await;
        old.write(rows([(2, 2)])).await.unwrap();

        std::fs::remove_dir_all(folder.path()).unwrap();
        let new_table = Table::create(folder.path(), definition(Mode::Append)).await.unwrap();
        let new = writer(&new_table).await;
        for _ in 0..commits {
            put(&new, [(9, 9)]).await;
        }

        assert_error!(old.commit().await, Error::TableReplaced { .. });
        assert_eq!(files(&new_table, ".json").await.len(), commits + 1);
    }
}

#[tokio::test]
async fn a_file_is_its_path_and_its_vector_whatever_the_order_of_actions() {
    let store = FaultyStore::default();
    let (table, _) = timed_table(&store).await;
    put(&writer(&table).await, (0..4).map(|id| (id, 0))).await;
    for id in 0..2 {
        table.delete(col("id").eq(id)).await.unwrap();
    }

    let entry = read_entry(&store, 3).await;
    let reversed: Vec<_> = entry.lines().rev().collect();
    write_entry(&store, 3, &reversed.join("\n")).await;

    // Version 4 has a checkpoint, which is made from the reversed entry and then replaces it.
    let reopened = Table::open(store.location()).await.unwrap();
    put(&writer(&reopened).await, [(9, 0)]).await;
    store.remove(&entry_path(3)).await;

    let from_checkpoint = Table::open(store.location()).await.unwrap();
    assert_eq!(committed(&from_checkpoint).await, [(2, 0), (3, 0), (9, 0)]);
}

#[cfg(unix)]
#[tokio::test]
async fn neither_the_log_nor_a_link_leads_vacuum_outside() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("t");
    let table = Table::create(root.clone(), definition(Mode::Append)).await.unwrap();

    let outside = folder.path().join("outside");
    std::fs::create_dir(&outside).unwrap();
    std::fs::write(outside.join("a.parquet"), "x").unwrap();
    std::os::unix::fs::symlink(&outside, root.join("link")).unwrap();

    let paths = [
        "../outside/a.parquet".into(),
        "link/a.parquet".into(),
        format!("file://{}/a.parquet", outside.display()),
    ];
    let removes = paths.map(|path| {
        let remove = serde_json::json!({"path": path, "deletionTimestamp": 1, "dataChange": true});
        serde_json::json!({"remove": remove}).to_string()
    });
    std::fs::write(root.join(entry_path(1)), removes.join("\n")).unwrap();

    assert_eq!(table.vacuum(no_retention()).await.unwrap().data_files, 0);
    assert!(outside.join("a.parquet").exists());
}

/// Asserts that the table either has the expected rows, or fails in a way that names the file.
async fn expect_rows_or_name(store: &FaultyStore, expected: &[(i64, i64)], path: &str, case: &str) {
    let read = async {
        let table = Table::open(store.healthy()).await?;
        let problems = table.verify().await?.problems;
        let scanned = table.view().await?.scan().collect().await;
        Ok::<_, Error>((problems, scanned))
    };

    match read.await {
        Ok((_, Ok(_))) => {
            let table = Table::open(store.healthy()).await.unwrap();
            assert_eq!(committed(&table).await, expected, "{case}");
        }
        Ok((problems, Err(error))) => {
            assert!(error.to_string().contains(path), "{case}: {error}");
            assert!(problems[0].contains(path), "{case}: {error}");
        }
        Err(error) => assert!(error.to_string().contains(path), "{case}: {error}"),
    }
}

#[tokio::test]
async fn a_file_cut_short_or_missing_gives_the_right_rows_or_its_name() {
    let store = FaultyStore::default();
    let definition = definition(Mode::Deduplicate).property("delta.checkpointInterval", "2");
    let table = Table::create(store.location(), definition).await.unwrap();
    let writer = writer(&table).await;
    for round in 0..5 {
        put(&writer, (round..round + 3).map(|id| (id, round))).await;
    }
    let expected = committed(&table).await;

    for path in files(&table, "").await {
        let bytes = store.read(&path).await;

        // Without its newest entry, a Delta table is simply at the version before.
        if !path.ends_with("5.json") {
            store.remove(&path).await;
            expect_rows_or_name(&store, &expected, &path, &format!("{path} is missing")).await;
        }

        let first_newline = bytes.iter().position(|&byte| byte == b'\n');
        let first_line = first_newline.map_or(1, |end| end + 1).min(bytes.len());
        for length in [0, first_line, bytes.len() / 2, bytes.len().saturating_sub(2)] {
            store.write(&path, &bytes[..length]).await;
            expect_rows_or_name(&store, &expected, &path, &format!("{path} at {length}")).await;
        }

        store.write(&path, bytes).await;
    }

    let path = table.snapshot().await.unwrap().files().next().unwrap().path;
    let mut bytes = store.read(&path).await;
    bytes[30] ^= 1;
    store.write(&path, bytes).await;
    assert_eq!(
        table.verify().await.unwrap().problems,
        [format!("{path} is damaged: it fails its checksum")]
    );
}

#[tokio::test]
async fn a_live_file_that_the_log_spells_another_way_is_kept() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
    store.write("p=A/live.parquet", "x").await;
    let add = r#"{"add": {"path": "file:///mount/t/p=a/live.parquet", "size": 1}}"#;
    write_entry(&store, 1, add).await;

    assert_eq!(table.vacuum(no_retention()).await.unwrap().data_files, 0);
}

#[tokio::test]
async fn old_puts_that_a_crash_cut_off_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let table = Table::create(folder.path(), definition(Mode::Append)).await.unwrap();
    // Each file's name, its age in days, and whether it must be kept.
    let files = [("a.parquet#1", 30, false), ("b.parquet#1", 0, true), ("notes#1", 30, true)];
    for (name, days, _) in files {
        let file = std::fs::File::create(folder.path().join(name)).unwrap();
        file.set_modified(std::time::SystemTime::now() - days * 24 * HOUR).unwrap();
    }

    assert_eq!(table.vacuum(VacuumOptions::new()).await.unwrap().data_files, 1);
    for (name, _, is_kept) in files {
        assert_eq!(folder.path().join(name).exists(), is_kept, "{name}");
    }
}
