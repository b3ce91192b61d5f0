//! A writer's status, and waiting for a write's commit. Time is paused, so ages are exact.

use std::time::Duration;

use freshlake::futures::{FutureExt, StreamExt};
use freshlake::{Error, ErrorKind, Mode, Table, WriterOptions};
use tokio::time::{advance, sleep, timeout};

use crate::assert_error;
use crate::support::clock::HOUR;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn the_status_has_the_last_commit_and_the_age_of_the_oldest_write() {
    for options in [manual(), manual().shared()] {
        let writer = table(Mode::Append).await.writer(options).await.unwrap();
        let status = writer.status();
        assert!(status.is_open && status.failure.is_none());
        assert_eq!(status.last_commit, None);
        assert_eq!(status.oldest_uncommitted, None);

        for id in 0..2 {
            writer.write(rows([(id, 0)])).await.unwrap();
            advance(3 * SECOND).await;
        }
        assert_eq!(writer.status().oldest_uncommitted, Some(6 * SECOND));

        writer.commit().await.unwrap();
        advance(SECOND).await;
        let status = writer.status();
        assert_eq!(status.oldest_uncommitted, None);
        let last_commit = status.last_commit.unwrap();
        assert_eq!(last_commit.version.get(), 1);
        assert_eq!(last_commit.age, SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_of_the_older_writes_leaves_the_age_of_the_newer() {
    let table = table(Mode::Append).await;
    let writer = writer(&table).await;
    let older = writer.write(rows([(1, 1)])).await.unwrap();
    let value = writer.prepare().await.unwrap().unwrap();
    advance(5 * SECOND).await;
    let newer = writer.write(rows([(2, 2)])).await.unwrap();
    advance(SECOND).await;

    table.commit(&[value]).await.unwrap();
    writer.refresh().await.unwrap();
    assert_eq!(writer.status().oldest_uncommitted, Some(SECOND));
    assert_eq!(writer.committed(&older).await.unwrap().get(), 1);
    assert!(writer.committed(&newer).now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_failure_shows_until_a_commit_succeeds_and_a_waiter_outlasts_it() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
    let writer = table.writer(WriterOptions::new()).await.unwrap();
    store.fail(|verb, _| (verb == "put").then_some(Fault::Before));
    let receipt = writer.write(rows([(1, 1)])).await.unwrap();
    let mut waiting = Box::pin(writer.committed(&receipt));
    assert!(timeout(30 * SECOND, waiting.as_mut()).await.is_err());

    // A call is told of the failure once, which does not take it out of the status.
    assert_error!(writer.view().await, Error::Background(_));
    let status = writer.status();
    assert!(status.is_open);
    let failure = status.failure.unwrap();
    assert_eq!(failure.kind, ErrorKind::Retry);
    assert!(failure.message.contains("timed out"), "{failure:?}");

    store.heal();
    assert_eq!(timeout(HOUR, waiting).await.unwrap().unwrap().get(), 1);
    sleep(SECOND).await;
    assert_eq!(writer.status().failure, None);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_hears_of_changes_and_its_stream_ends_with_the_writer() {
    let writer = writer(&table(Mode::Append).await).await;
    let mut statuses = writer.watch();
    assert_eq!(statuses.next().await.unwrap().oldest_uncommitted, None);

    writer.write(rows([(1, 1)])).await.unwrap();
    assert!(statuses.next().await.unwrap().oldest_uncommitted.is_some());
    writer.write(rows([(2, 2)])).await.unwrap();
    assert!(statuses.next().now_or_never().is_none(), "a second write is no news");

    // A slow watcher gets only the latest.
    writer.commit().await.unwrap();
    put(&writer, [(3, 3)]).await;
    assert_eq!(statuses.next().await.unwrap().last_commit.unwrap().version.get(), 2);

    writer.close().await.unwrap();
    let last = statuses.next().await.unwrap();
    assert!(!last.is_open && last.failure.is_none());
    assert_eq!(statuses.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_does_not_keep_a_dropped_writer_alive() {
    let writer = table(Mode::Append).await.writer(WriterOptions::new()).await.unwrap();
    let statuses = writer.watch();
    drop(writer);
    timeout(HOUR, statuses.count()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_write_starts_no_commit() {
    for options in [WriterOptions::new(), WriterOptions::new().shared()] {
        let table = table(Mode::PrimaryKey).await;
        let writer = table.writer(options.commit_interval(HOUR)).await.unwrap();
        let receipt = writer.write(rows([(1, 1)])).await.unwrap();
        assert!(timeout(HOUR / 2, writer.committed(&receipt)).await.is_err());
        assert_eq!(committed(&table).await, []);

        let version = timeout(HOUR, writer.committed(&receipt)).await.unwrap().unwrap();
        assert_eq!(pairs(&table.view_at(version).await.unwrap()).await, [(1, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fence_ends_the_status_and_fails_only_the_writes_that_it_cost() {
    let table = table(Mode::Append).await;
    let fenced = table.writer(WriterOptions::new()).await.unwrap();
    let kept = fenced.write(rows([(1, 1)])).await.unwrap();
    fenced.commit().await.unwrap();
    let lost = fenced.write(rows([(2, 2)])).await.unwrap();
    let mut waiting = Box::pin(fenced.committed(&lost));
    assert!(waiting.as_mut().now_or_never().is_none());

    put(&writer(&table).await, [(3, 3)]).await;
    assert_error!(timeout(HOUR, waiting).await.unwrap(), Error::Fenced { .. });
    fenced.committed(&kept).await.unwrap();

    let status = fenced.status();
    assert!(!status.is_open);
    assert_eq!(status.failure.unwrap().kind, ErrorKind::Reopen);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_abandoned_is_never_committed() {
    let writer = writer(&table(Mode::Append).await).await;
    let receipt = writer.write(rows([(1, 1)])).await.unwrap();
    let mut waiting = Box::pin(writer.committed(&receipt));
    assert!(waiting.as_mut().now_or_never().is_none());

    writer.abandon().await.unwrap();
    assert_error!(timeout(HOUR, waiting).await.unwrap(), Error::WriterStopped { .. });
}
