//! Shared writers, which own no shard and leave no record of themselves.

use std::time::Duration;

use freshlake::{CommitOutcome, Error, Mode, Table, VacuumOptions, Version, WriteBatch, Writer};

use crate::assert_error;
use crate::support::clock::{Clock, HOUR};
use crate::support::delta_log::{fail_entry_puts, txn_ids};
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;
use crate::support::stores::StoreKind;

async fn shared_writer(table: &Table) -> Writer {
    table.writer(manual().shared()).await.unwrap()
}

/// Writes the row `(1, 1)`, and tries to commit it without ever getting a reply.
async fn commit_without_reply(store: &FaultyStore, writer: &Writer, fault: Fault) {
    writer.write(rows([(1, 1)])).await.unwrap();
    fail_entry_puts(store, fault);
    assert_error!(writer.commit().await, Error::CommitUnknown { .. });
    store.heal();
}

async fn version_in_view(writer: &Writer) -> u64 {
    writer.view().await.unwrap().snapshot().version().get()
}

#[tokio::test]
async fn they_write_the_shard_of_an_owner_and_the_later_commit_wins() {
    for mode in MODES {
        let table = table(mode).await;
        let owner = writer(&table).await;
        let first = shared_writer(&table).await;
        let second = shared_writer(&table).await;

        // They commit in the opposite order to that of their writes.
        second.write(rows([(0, 3), (3, 3)])).await.unwrap();
        owner.write(rows([(0, 2), (2, 2)])).await.unwrap();
        first.write(rows([(0, 1), (1, 1)])).await.unwrap();
        for writer in [&first, &owner, &second] {
            writer.commit().await.unwrap();
        }

        let expected = if mode == Mode::Append {
            vec![(0, 1), (0, 2), (0, 3), (1, 1), (2, 2), (3, 3)]
        } else {
            vec![(0, 3), (1, 1), (2, 2), (3, 3)]
        };
        assert_eq!(committed(&table).await, expected);
        for writer in [&first, &owner, &second] {
            assert_eq!(visible(writer).await, expected);
        }
        assert!(table.verify().await.unwrap().problems.is_empty());
    }
}

#[tokio::test]
async fn a_tail_lies_over_whatever_others_have_committed_since() {
    for mode in KEYED {
        let table = table(mode).await;
        let shared = shared_writer(&table).await;
        shared.write(rows([(1, 1)])).await.unwrap();
        shared.write(WriteBatch::deletes(keys([2]))).await.unwrap();

        // These offsets are far above those of the shared writer's rows.
        let owner = writer(&table).await;
        owner.write(upserts([(1, 9), (2, 9), (3, 9)]).offsets([100, 101, 102])).await.unwrap();
        owner.commit().await.unwrap();

        assert_eq!(visible(&shared).await, [(1, 1), (3, 9)]);
        shared.commit().await.unwrap();
        assert_eq!(committed(&table).await, [(1, 1), (3, 9)]);
    }
}

#[tokio::test]
async fn they_use_up_none_of_an_owners_offsets() {
    for mode in MODES {
        let table = table(mode).await;
        put(&shared_writer(&table).await, [(1, 1), (2, 2)]).await;
        assert_eq!(table.snapshot().await.unwrap().watermarks().count(), 0);

        let owner = table.writer(manual().skip_replayed()).await.unwrap();
        let receipt = owner.write(upserts([(3, 3)]).offsets([0])).await.unwrap();
        assert_eq!(receipt.skipped, 0);
        owner.close().await.unwrap();
        assert_eq!(committed(&table).await, [(1, 1), (2, 2), (3, 3)]);
    }
}

#[tokio::test]
async fn an_owner_still_fences_another() {
    for mode in MODES {
        for options in [manual(), manual().anonymous()] {
            let table = table(mode).await;
            let loser = table.writer(options.clone()).await.unwrap();
            loser.write(rows([(1, 1)])).await.unwrap();
            put(&table.writer(options).await.unwrap(), [(2, 2)]).await;

            assert_error!(loser.commit().await, Error::Fenced { .. });
            assert_error!(loser.write(rows([(3, 3)])).await, Error::Fenced { .. });
            assert_eq!(committed(&table).await, [(2, 2)]);
        }
    }
}

#[tokio::test]
async fn many_runs_leave_no_more_txns_than_one() {
    for options in [manual().shared(), manual().anonymous()] {
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
        for id in 0..20 {
            put(&table.writer(options.clone()).await.unwrap(), [(id, 0)]).await;
        }

        let after_all = txn_ids(&store, 20).await;
        assert_eq!(after_all, txn_ids(&store, 1).await);
        assert!(!after_all.iter().any(|id| id.starts_with("freshlake/writer/")), "{after_all:?}");
    }
}

#[tokio::test]
async fn it_refuses_to_prepare_or_to_take_offsets_and_goes_on() {
    let table = table(Mode::Append).await;
    let writer = shared_writer(&table).await;
    writer.write(rows([(1, 1)])).await.unwrap();

    assert_error!(writer.prepare().await, Error::InvalidArgument { .. });
    assert_error!(writer.prepare_again().await, Error::InvalidArgument { .. });
    assert_error!(
        writer.write(upserts([(2, 2)]).offsets([7])).await,
        Error::InvalidArgument { .. }
    );

    writer.close().await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1)]);
}

#[tokio::test]
async fn it_refuses_a_durable_store_and_leaves_its_rows_alone() {
    for store_kind in StoreKind::DURABLE {
        let folder = tempfile::tempdir().unwrap();
        let table = table(Mode::Append).await;

        // The store is empty in the first round, and has a row in the second.
        for id in 1..=2 {
            let options = store_kind.manual_options(folder.path()).await;
            assert_error!(table.writer(options.shared()).await, Error::InvalidDefinition { .. });

            let options = store_kind.manual_options(folder.path()).await;
            let owner = table.writer(options).await.unwrap();
            owner.write(rows([(id, id)])).await.unwrap();
            assert_eq!(visible(&owner).await, Vec::from_iter((1..=id).map(|id| (id, id))));
            owner.abandon().await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_reply_was_lost_is_not_made_again() {
    for mode in MODES {
        for fault in [Fault::After, Fault::Late] {
            let store = FaultyStore::default();
            let table = Table::create(store.location(), definition(mode)).await.unwrap();
            let writer = shared_writer(&table).await;
            commit_without_reply(&store, &writer, fault).await;
            store.land_late_calls().await;

            // In a keyed table, a second commit of the row would undo this one.
            let elsewhere = Table::open(store.healthy()).await.unwrap();
            put(&shared_writer(&elsewhere).await, [(1, 2)]).await;

            assert_eq!(writer.commit().await.unwrap(), CommitOutcome::AlreadyIn(Version::new(2)));
            let expected = if mode == Mode::Append { vec![(1, 1), (1, 2)] } else { vec![(1, 2)] };
            assert_eq!(committed(&table).await, expected);
            assert_eq!(visible(&writer).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_version_went_to_another_is_made_again() {
    for mode in MODES {
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(mode)).await.unwrap();
        let writer = shared_writer(&table).await;
        commit_without_reply(&store, &writer, Fault::Late).await;
        put(&shared_writer(&table).await, [(2, 2)]).await;
        store.land_late_calls().await;

        assert_eq!(writer.commit().await.unwrap(), CommitOutcome::Committed(Version::new(2)));
        assert_eq!(committed(&table).await, [(1, 1), (2, 2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn its_views_stay_below_a_version_that_it_has_not_read() {
    for mode in MODES {
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(mode)).await.unwrap();
        let writer = shared_writer(&table).await;
        commit_without_reply(&store, &writer, Fault::After).await;

        // The handle that the writer uses is now at version 2, which has the row in its tail.
        put(&shared_writer(&table).await, [(2, 2)]).await;
        writer.write(rows([(3, 3)])).await.unwrap();
        assert_eq!(version_in_view(&writer).await, 0);
        assert_eq!(visible(&writer).await, [(1, 1), (3, 3)]);

        writer.refresh().await.unwrap();
        assert_eq!(version_in_view(&writer).await, 2);
        assert_eq!(visible(&writer).await, [(1, 1), (2, 2), (3, 3)]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_stops_if_the_entry_is_cleaned_up_before_it_is_read() {
    let store = FaultyStore::default();
    let clock = Clock::install(&store, 0);
    let location = store.location().with_env(clock.clone());
    let definition = definition(Mode::Append)
        .property("delta.checkpointInterval", "2")
        .property("delta.logRetentionDuration", "interval 1 second");
    let table = Table::create(location.clone(), definition).await.unwrap();
    let writer = shared_writer(&table).await;
    commit_without_reply(&store, &writer, Fault::After).await;

    let elsewhere = Table::open(location).await.unwrap();
    let other = shared_writer(&elsewhere).await;
    for id in 2..=6 {
        put(&other, [(id, id)]).await;
    }
    clock.advance(HOUR);
    let no_retention = VacuumOptions::new().retain(Duration::ZERO).force();
    assert!(elsewhere.vacuum(no_retention).await.unwrap().log_files > 1);

    assert_error!(
        writer.commit().await,
        Error::CommitUnknown { version, .. } if version.get() == 1
    );
    assert_error!(writer.write(rows([(7, 7)])).await, Error::CommitUnknown { .. });
    assert_error!(writer.view().await, Error::CommitUnknown { .. });
    assert!(!writer.status().is_open);
    assert_eq!(committed(&table).await, [1, 2, 3, 4, 5, 6].map(|id| (id, id)));
}
