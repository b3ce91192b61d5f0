//! Staged writes: rows that become files with no writer, and are committed as one version.

use std::collections::{BTreeMap, BTreeSet};

use freshlake::internal::envelope::Format;
use freshlake::{
    CommitOptions, CommitOutcome, CompactOptions, Error, Mode, StageOptions, Staged, Table,
    VacuumOptions, Version, WriteBatch, col,
};

use crate::assert_error;
use crate::support::clock::{Clock, HOUR};
use crate::support::delta_log::fail_entry_puts;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;
use crate::support::staging::{stage, stage_with};

/// With no memory to wait in, each batch is written to files of its own.
fn unbuffered() -> StageOptions {
    StageOptions::new().memory_budget_bytes(1)
}

async fn commit(table: &Table, values: &[Staged]) -> freshlake::Result<CommitOutcome> {
    table.commit_staged(values, CommitOptions::new()).await
}

#[tokio::test]
async fn many_files_appear_as_one_version() {
    for mode in MODES {
        let table = table(mode).await;
        let batches = (0..3).map(|id| upserts([(id, id)]));
        let values = [stage_with(&table, unbuffered(), batches).await];
        assert_eq!(values[0].rows(), 3);
        assert_eq!(files(&table, ".parquet").await.len(), 3);
        assert_eq!(committed(&table).await, []);

        let outcome = commit(&table, &values).await.unwrap();
        assert_eq!(outcome, CommitOutcome::Committed(Version::new(1)));
        assert_eq!(committed(&table).await, [(0, 0), (1, 1), (2, 2)]);
        assert_eq!(table.snapshot().await.unwrap().watermarks().count(), 0);
    }
}

#[tokio::test]
async fn upserts_and_deletes_apply_in_their_order_however_they_fall_into_files() {
    for mode in KEYED {
        for options in [StageOptions::new(), unbuffered()] {
            let table = table_with(definition(mode).buckets(3)).await;
            put(&writer(&table).await, [(1, 0), (2, 0), (3, 0), (4, 0)]).await;
            let batches = [
                upserts([(5, 1), (1, 1), (6, 1), (1, 2)]),
                WriteBatch::deletes(keys([2, 3, 5, 9])),
                upserts([(3, 3), (6, 3)]),
            ];
            commit(&table, &[stage_with(&table, options, batches).await]).await.unwrap();

            assert_eq!(committed(&table).await, [(1, 2), (3, 3), (4, 0), (6, 3)]);
            assert!(table.verify().await.unwrap().problems.is_empty());
        }
    }
}

#[tokio::test]
async fn values_apply_in_the_order_given_and_not_that_of_staging() {
    for mode in KEYED {
        let table = table(mode).await;
        let last = stage(&table, [(1, 3)]).await;
        let deletes = [WriteBatch::deletes(keys([1, 2]))];
        let middle = stage_with(&table, StageOptions::new(), deletes).await;
        let first = stage(&table, [(1, 1), (2, 1), (3, 1)]).await;

        commit(&table, &[first, middle, last]).await.unwrap();
        assert_eq!(committed(&table).await, [(1, 3), (3, 1)]);
    }
}

#[tokio::test]
async fn no_rows_make_no_version() {
    for mode in MODES {
        for buckets in [1, 4] {
            let table = table_with(definition(mode).buckets(buckets)).await;
            let values = [stage_with(&table, unbuffered(), []).await, stage(&table, []).await];
            let outcome = commit(&table, &values).await.unwrap();
            assert_eq!(outcome, CommitOutcome::AlreadyIn(Version::new(0)));
        }
    }
}

#[tokio::test]
async fn a_refused_batch_changes_nothing() {
    let table = table(Mode::Append).await;
    let mut staging = table.stage(StageOptions::new()).await.unwrap();
    staging.write(rows([(1, 1)])).await.unwrap();

    for batch in [upserts([(2, 2)]).offsets([7]), upserts([(2, 2)]).source_position("file", 1)] {
        assert_error!(staging.write(batch).await, Error::InvalidArgument { .. });
    }
    assert_error!(staging.write(WriteBatch::deletes(keys([1]))).await, Error::InvalidRow { .. });

    commit(&table, &[staging.finish().await.unwrap()]).await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1)]);
}

#[tokio::test]
async fn a_staging_that_has_lost_rows_gives_no_value_and_leaves_no_file() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
    let mut staging = table.stage(unbuffered()).await.unwrap();
    staging.write(rows([(1, 1)])).await.unwrap();

    store.fail(|verb, _| (verb == "put").then_some(Fault::Before));
    assert_error!(staging.write(rows([(2, 2)])).await, Error::ObjectStore(_));
    store.heal();

    assert_error!(staging.write(rows([(3, 3)])).await, Error::Aborted { .. });
    assert_error!(staging.finish().await, Error::Aborted { .. });
    assert!(files(&table, ".parquet").await.is_empty());
}

#[tokio::test]
async fn abandoning_removes_the_files() {
    let table = table(Mode::PrimaryKey).await;
    let before = files(&table, "").await;
    let mut staging = table.stage(unbuffered()).await.unwrap();
    staging.write(rows([(1, 1)])).await.unwrap();
    staging.write(WriteBatch::deletes(keys([2]))).await.unwrap();

    staging.abandon().await;
    assert_eq!(files(&table, "").await, before);
}

#[tokio::test]
async fn damaged_bytes_are_told_from_those_of_a_later_release() {
    let table = table(Mode::PrimaryKey).await;
    let bytes = stage(&table, [(1, 1)]).await.to_bytes();
    for position in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[position] ^= 1;
        assert_error!(Staged::from_bytes(&flipped), Error::Corrupt { .. });
        assert_error!(Staged::from_bytes(&bytes[..position]), Error::Corrupt { .. });
    }

    let later = Format { name: "a staged write", magic: *b"FLSW", version: 2 }.seal(b"{}");
    assert_error!(Staged::from_bytes(&later), Error::NewerFormat { found: 2, .. });
}

#[tokio::test]
async fn a_value_is_refused_twice_or_for_another_table() {
    for mode in MODES {
        let other_table = table(mode).await;
        let table = table(mode).await;
        let value = stage(&table, [(1, 1)]).await;
        let twice = [value.clone(), value];
        assert_error!(commit(&table, &twice).await, Error::InvalidArgument { .. });
        assert_error!(commit(&other_table, &twice[..1]).await, Error::InvalidArgument { .. });
        assert_eq!(committed(&table).await, []);

        commit(&table, &twice[..1]).await.unwrap();
        assert_error!(commit(&table, &twice[1..]).await, Error::InvalidArgument { .. });
        assert_eq!(committed(&table).await, [(1, 1)]);
    }
}

#[tokio::test]
async fn an_epoch_that_the_table_has_reached_does_nothing() {
    let table = table(Mode::Append).await;
    // The application, its epoch, and whether the commit takes effect.
    let cases = [("a", 5, true), ("a", 5, false), ("a", 4, false), ("b", 0, true), ("a", 7, true)];
    for (id, (application, epoch, takes_effect)) in (0_i64..).zip(cases) {
        let values = [stage(&table, [(id, epoch)]).await];
        let options = CommitOptions::new().epoch(application, epoch);
        let outcome = table.commit_staged(&values, options).await.unwrap();
        assert_eq!(matches!(outcome, CommitOutcome::Committed(_)), takes_effect, "{id}");
    }

    assert_eq!(committed(&table).await, [(0, 5), (3, 0), (4, 7)]);
    let snapshot = table.snapshot().await.unwrap();
    assert_eq!(["a", "b", "c"].map(|name| snapshot.epoch(name)), [Some(7), Some(0), None]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_with_an_epoch_can_be_repeated_after_any_fault() {
    for fault in [Fault::Before, Fault::After, Fault::Late] {
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
        let values = [stage(&table, [(1, 1)]).await];
        let options = CommitOptions::new().epoch("job", 1);

        fail_entry_puts(&store, fault);
        assert_error!(
            table.commit_staged(&values, options.clone()).await,
            Error::CommitUnknown { .. }
        );
        store.heal();

        assert_eq!(table.commit_staged(&values, options).await.unwrap().version().get(), 1);
        store.land_late_calls().await;
        assert_eq!(committed(&table).await, [(1, 1)]);
    }
}

#[tokio::test]
async fn its_positions_are_checked_against_those_of_writers_and_the_reverse() {
    let table = table(Mode::Append).await;
    let rival = table.writer(manual().shared()).await.unwrap();
    rival.write(upserts([(9, 9)]).move_position("file", None, 3)).await.unwrap();

    let options = CommitOptions::new().move_position("file", None, 5);
    table.commit_staged(&[stage(&table, [(1, 1)]).await], options.clone()).await.unwrap();
    assert_error!(rival.commit().await, Error::PositionMoved { found: Some(5), .. });

    let values = [stage(&table, [(2, 2)]).await];
    assert_error!(
        table.commit_staged(&values, options).await,
        Error::PositionMoved { expected: None, found: Some(5), .. }
    );
    let options = CommitOptions::new().move_position("file", Some(5), 8);
    table.commit_staged(&values, options).await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1), (2, 2)]);
    assert_eq!(table.snapshot().await.unwrap().source_position("file"), Some(8));
}

#[tokio::test]
async fn it_fences_no_writer_and_a_writers_own_comes_after_its_tail() {
    for mode in KEYED {
        let table = table(mode).await;
        let writer = writer(&table).await;
        writer.write(rows([(1, 1), (2, 1)])).await.unwrap();
        commit(&table, &[stage(&table, [(1, 2), (3, 2)]).await]).await.unwrap();
        assert_eq!(visible(&writer).await, [(1, 1), (2, 1), (3, 2)]);

        let values = [stage(&table, [(2, 3)]).await];
        writer.commit_staged(&values, CommitOptions::new()).await.unwrap();
        assert_eq!(committed(&table).await, [(1, 1), (2, 3), (3, 2)]);
        assert_eq!(visible(&writer).await, [(1, 1), (2, 3), (3, 2)]);
    }
}

#[tokio::test]
async fn maintenance_between_staging_and_the_commit_does_no_harm() {
    for mode in KEYED {
        let table = table(mode).await;
        let writer = writer(&table).await;
        put(&writer, [(1, 0), (2, 0)]).await;
        let batches = [upserts([(1, 1), (3, 1)]), WriteBatch::deletes(keys([2]))];
        let values = [stage_with(&table, unbuffered(), batches).await];

        put(&writer, [(3, 0), (4, 0), (5, 0)]).await;
        table.delete(col("id").eq(4)).await.unwrap();
        assert_eq!(table.compact(CompactOptions::new()).await.unwrap().files_removed, 2);
        table.vacuum(VacuumOptions::new()).await.unwrap();

        commit(&table, &values).await.unwrap();
        assert_eq!(committed(&table).await, [(1, 1), (3, 1), (5, 0)]);
        assert!(table.verify().await.unwrap().problems.is_empty());
    }
}

#[tokio::test]
async fn a_value_that_has_outlived_the_retention_is_refused() {
    for batch in [upserts([(2, 2)]), WriteBatch::deletes(keys([1]))] {
        let store = FaultyStore::default();
        let clock = Clock::install(&store, 0);
        let location = store.location().with_env(clock.clone());
        let table = Table::create(location, definition(Mode::PrimaryKey)).await.unwrap();
        put(&writer(&table).await, [(1, 1)]).await;
        let values = [stage_with(&table, StageOptions::new(), [batch]).await];

        clock.advance(3 * HOUR);
        table.vacuum(VacuumOptions::new().retain(2 * HOUR)).await.unwrap();
        assert_error!(commit(&table, &values).await, Error::MissingFile { .. });
        assert_eq!(committed(&table).await, [(1, 1)]);
    }
}

#[tokio::test]
async fn split_keys_are_those_that_several_values_write_or_delete() {
    for (seed, mode) in (0..12).zip(KEYED.into_iter().cycle()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let table = table_with(definition(mode).buckets(3)).await;
        let mut values = Vec::new();
        let mut values_with_key = BTreeMap::<i64, BTreeSet<usize>>::new();

        for number in 0..rng.usize(1..5) {
            let mut batches = Vec::new();
            for _ in 0..3 {
                let ids = [(); 4].map(|()| rng.i64(0..30));
                for id in ids {
                    values_with_key.entry(id).or_default().insert(number);
                }
                batches.push(match rng.u8(..4) {
                    0 => WriteBatch::deletes(keys(ids)),
                    1 if mode == Mode::PrimaryKey => upserts(ids.map(|id| (id, 1))).partial(),
                    _ => upserts(ids.map(|id| (id, 0))),
                });
            }
            values.push(stage_with(&table, unbuffered(), batches).await);
        }

        let expected = values_with_key.values().filter(|values| values.len() > 1).count();
        assert_eq!(table.count_split_keys(&values).await.unwrap(), expected as u64, "seed {seed}");

        let other = table_with(definition(mode)).await;
        assert_error!(other.count_split_keys(&values).await, Error::InvalidArgument { .. });
    }
}
