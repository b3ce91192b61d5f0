//! A plugin that panics or blocks in one call, for each call that it has.

use std::time::Duration;

use freshlake::store::StoreError;
use freshlake::store::api::conformance::{Rule, Subject};
use freshlake::{Error, ErrorKind, Mode, Table, WriterOptions};

use crate::assert_error;
use crate::support::fixture::*;
use crate::support::trapped_store::{CALLS, Trap};

/// Makes every call of a plugin, and stops at the first error.
async fn use_once(table: &Table, options: WriterOptions) -> freshlake::Result<()> {
    let writer = table.writer(options).await?;
    for id in 0..2 {
        writer.write(rows([(id, 0)])).await?;
        writer.view().await?.scan().collect().await?;
    }
    writer.close().await.map(drop)
}

#[tokio::test]
async fn a_panic_in_any_call_is_an_error_that_names_the_call() {
    for mode in MODES {
        for call in CALLS {
            let options = manual().store(Trap::panicking(call).factory());
            let error = use_once(&table(mode).await, options).await.expect_err(call);
            assert_ne!(error.kind(), ErrorKind::Retry);
            assert_error!(
                Err::<(), _>(error),
                Error::Store(StoreError::Panicked { call: named, message, .. })
                    if call.starts_with(named) && message == "a bug"
            );
        }

        // A panic in `drop` has no caller to be reported to, and fails nothing.
        let trap = Trap::panicking("drop");
        use_once(&table(mode).await, manual().store(trap.factory())).await.unwrap();
        assert!(!trap.is_armed());
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_panic_in_the_background_commits_go_on_or_the_next_call_says_why() {
    let calls = [
        "seal_for_commit",
        "create_commit_readers",
        "create_commit_readers, in a stream",
        "advance_committed_offset",
        "usage",
    ];
    for call in calls {
        let table = table(Mode::PrimaryKey).await;
        let trap = Trap::panicking(call);
        trap.set_armed(false);
        let writer = table.writer(WriterOptions::new().store(trap.factory())).await.unwrap();
        writer.write(rows([(1, 1)])).await.unwrap();

        trap.set_armed(true);
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert!(!trap.is_armed(), "{call}");

        let written = writer.write(rows([(2, 2)])).await;
        if call == "seal_for_commit" {
            assert_error!(written, Error::WriterStopped { cause, .. } if cause.contains(call));
        } else {
            written.unwrap();
            tokio::time::sleep(Duration::from_secs(20)).await;
            assert_eq!(committed(&table).await, [(1, 1), (2, 2)], "{call}");
        }
    }
}

#[tokio::test]
async fn one_factory_serves_one_writer_at_a_time() {
    let table = table(Mode::Append).await;
    let factory = Trap::panicking("no call").factory();
    let twin = factory.twin();
    let options = manual().store(factory);
    let first = table.writer(options.clone()).await.unwrap();
    first.write(rows([(1, 1)])).await.unwrap();

    let other_table = crate::support::fixture::table(Mode::Append).await;
    let seconds = [
        table.writer(options.clone()).await,
        table.writer(manual().store(twin)).await,
        other_table.writer(options.clone()).await,
    ];
    for second in seconds {
        assert_error!(second, Error::Store(StoreError::InUse { .. }));
    }

    first.close().await.unwrap();
    drop(table.writer(options.clone()).await.unwrap());
    table.writer(options).await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1)]);
}

#[test]
fn the_kit_names_the_call_that_panics_or_blocks_its_thread() {
    let rule = Rule::all().iter().find(|rule| rule.name() == "views_are_stable").unwrap();
    let actions: [(&str, fn()); 2] =
        [("panicked", || panic!("a bug")), ("hangs", || std::thread::sleep(Duration::MAX))];
    for (outcome, action) in actions {
        for call in ["write", "readers"] {
            let trap = Trap::new(call, action);
            let subject = Subject::new(move |_| std::future::ready(Ok(trap.factory())));

            let violation = rule.check(&subject.timeout(Duration::from_secs(3))).unwrap_err();
            assert!(violation.evidence.contains(&format!("{outcome} in `{call}`")), "{violation}");
        }
    }
}
