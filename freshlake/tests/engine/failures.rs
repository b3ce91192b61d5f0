//! Failures around a writer: which ones it recovers from, how the others are reported, and what
//! their kinds tell the caller to do.

use std::time::Duration;

use freshlake::store::{LogStoreFactory, MemoryStoreFactory, StoreError};
use freshlake::{CompactOptions, Error, ErrorKind, Mode, Table, WriterOptions};
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::assert_error;
use crate::support::clock::HOUR;
use crate::support::delta_log::is_entry_put;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;
use crate::support::stores::StoreKind;

const A_WHILE: Duration = Duration::from_secs(2);

/// It commits after every row. Its interval is too long to cause any commit in these tests.
fn eager() -> WriterOptions {
    WriterOptions::new().commit_interval(HOUR).commit_rows(1)
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_has_healed_fails_no_call() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap();
    let writer = table.writer(eager()).await.unwrap();
    store.fail(|_, _| Some(Fault::Before));
    writer.write(rows([(1, 1)])).await.unwrap();
    sleep(Duration::from_secs(30)).await;

    store.heal();
    sleep(A_WHILE).await;
    assert_eq!(committed(&table).await, [(1, 1)]);
    assert_eq!(visible(&writer).await, [(1, 1)]);
    writer.write(rows([(2, 2)])).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failed_compaction_fails_no_write() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
    let writer = table.writer(eager().compaction(Some(CompactOptions::new()))).await.unwrap();
    store.fail(|_, path| path.contains("compositions").then_some(Fault::Before));
    for id in 0..4 {
        writer.write(rows([(id, 0)])).await.unwrap();
        sleep(A_WHILE).await;
    }
    assert_eq!(writer.metrics().failed_compactions, 3);
    assert_eq!(committed(&table).await.len(), 4);
}

#[test]
fn background_commits_outlive_the_runtime_that_opened_the_writer() {
    let runtime =
        || Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let writer = runtime().block_on(async { table(Mode::Append).await.writer(eager()).await });
    let writer = writer.unwrap();
    runtime().block_on(async {
        writer.write(rows([(1, 1)])).await.unwrap();
        sleep(A_WHILE).await;
        assert_eq!(committed(writer.table()).await, [(1, 1)]);
    });
}

#[test]
fn a_runtime_without_timers_is_named() {
    Builder::new_current_thread().build().unwrap().block_on(async {
        let opened = table(Mode::Append).await.writer(eager()).await;
        assert_error!(
            opened,
            Error::InvalidArgument { reason, .. } if reason.contains("enable_time")
        );
    });
}

#[tokio::test]
async fn a_durable_store_reopens_just_after_its_writer_is_dropped() {
    for store_kind in StoreKind::DURABLE {
        for starts_closing in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let table = table(Mode::Append).await;
            let open = async || {
                let factory = store_kind.open(folder.path()).await;
                table.writer(WriterOptions::new().shared_store(factory)).await.unwrap()
            };

            for id in 0..5 {
                let writer = open().await;
                writer.write(rows([(id, 0)])).await.unwrap();
                if starts_closing {
                    drop(freshlake::futures::poll!(Box::pin(writer.close())));
                }
            }

            open().await.close().await.unwrap();
            assert_eq!(committed(&table).await, [0, 1, 2, 3, 4].map(|id| (id, 0)));
        }
    }
}

#[tokio::test]
async fn a_memory_store_serves_any_number_of_writers() {
    let options = manual().store(MemoryStoreFactory::new());
    let first = table(Mode::Append).await.writer(options.clone()).await.unwrap();
    let second = table(Mode::Append).await.writer(options).await.unwrap();
    put(&first, [(1, 1)]).await;
    put(&second, [(2, 2)]).await;
    assert_eq!(committed(first.table()).await, [(1, 1)]);
    assert_eq!(committed(second.table()).await, [(2, 2)]);
}

#[tokio::test]
async fn a_path_through_a_file_is_for_the_caller_to_correct() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().join("t");
    let errors = [
        Table::open(&path).await.unwrap_err(),
        Table::create(&path, definition(Mode::Append)).await.unwrap_err(),
        LogStoreFactory::open(&path).await.unwrap_err().into(),
    ];
    for error in errors {
        assert!(!matches!(error, Error::Store(StoreError::InUse { .. })));
        assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    }

    let folder = tempfile::tempdir().unwrap();
    let table = Table::create(folder.path(), definition(Mode::Append).buckets(2)).await.unwrap();
    std::fs::write(folder.path().join("bucket-0"), "").unwrap();
    let writer = writer(&table).await;
    writer.write(rows([(1, 1)])).await.unwrap();
    let error = writer.commit().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_denied_commit_is_unknown_only_after_a_put_that_may_land() {
    for (first_fault, kind) in
        [(Fault::Denied, ErrorKind::Input), (Fault::Late, ErrorKind::Unknown)]
    {
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
        let writer = writer(&table).await;
        writer.write(rows([(1, 1)])).await.unwrap();

        // Every attempt to commit after the first is denied.
        let mut faults = [first_fault].into_iter();
        store.fail(move |verb, path| {
            is_entry_put(verb, path).then(|| faults.next().unwrap_or(Fault::Denied))
        });
        assert_eq!(writer.commit().await.unwrap_err().kind(), kind);
    }
}
