//! Prepared values, fencing, replay and lost replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use freshlake::internal::envelope::Format;
use freshlake::{
    Bucket, CommitOutcome, Error, Mode, Prepared, Routing, RowProblem, ShardId, Table, Version,
    WriteBatch, Writer,
};

use crate::assert_error;
use crate::support::delta_log::is_entry_put;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;

/// Writes and prepares. The value passes through its bytes, as it would between processes.
async fn prepared(writer: &Writer, batch: WriteBatch) -> Prepared {
    writer.write(batch).await.unwrap();
    let value = writer.prepare().await.unwrap().unwrap();
    Prepared::from_bytes(&value.to_bytes()).unwrap()
}

async fn watermark(table: &Table, bucket: u32) -> i64 {
    table.snapshot().await.unwrap().watermark(&ShardId::new("", Bucket::new(bucket))).get()
}

/// A table with a checkpoint at every second version, and its writer.
async fn table_and_writer(store: &FaultyStore, mode: Mode) -> (Table, Writer) {
    let definition = definition(mode).property("delta.checkpointInterval", "2");
    let table = Table::create(store.location(), definition).await.unwrap();
    let writer = writer(&table).await;
    (table, writer)
}

#[tokio::test]
async fn an_omitted_earlier_value_is_named_and_nothing_moves() {
    for second_bucket in [0, 1] {
        let table = table_with(definition(Mode::Append).buckets(2).routing(Routing::Caller)).await;
        let writer = writer(&table).await;
        let first_write = upserts([(1, 1)]).offsets([10]).bucket(Bucket::new(0));
        let first = prepared(&writer, first_write).await;
        let second_write = upserts([(2, 2)]).offsets([30]).bucket(Bucket::new(second_bucket));
        let second = prepared(&writer, second_write).await;

        assert_error!(
            table.commit(std::slice::from_ref(&second)).await,
            Error::MissingPrepared { number: 1, .. }
        );
        assert_error!(
            table.commit(&[second.clone(), first.clone()]).await,
            Error::MissingPrepared { number: 1, .. }
        );
        assert_eq!(writer.refresh().await.unwrap().get(), 0);
        assert_eq!(writer.metrics().tail.sealed.rows, 2);

        let outcome = table.commit(&[first, second]).await.unwrap();
        assert_eq!(outcome, CommitOutcome::Committed(Version::new(1)));
        assert_eq!(watermark(&table, second_bucket).await, 31);
        writer.refresh().await.unwrap();
        assert_eq!(writer.metrics().tail.sealed.rows, 0);
        assert_eq!(visible(&writer).await, [(1, 1), (2, 2)]);
    }
}

#[tokio::test]
async fn a_value_that_is_in_is_passed_over_even_after_a_checkpoint() {
    let store = FaultyStore::default();
    let (table, writer) = table_and_writer(&store, Mode::Append).await;
    let mut values = Vec::new();
    for id in 1..=3 {
        values.push(prepared(&writer, upserts([(id, id)])).await);

        let version = Version::new(id as u64);
        let reopened = Table::open(store.location()).await.unwrap();
        assert_eq!(reopened.commit(&values).await.unwrap(), CommitOutcome::Committed(version));
        assert_eq!(table.commit(&values).await.unwrap(), CommitOutcome::AlreadyIn(version));
    }
    assert_eq!(committed(&table).await, [(1, 1), (2, 2), (3, 3)]);
}

#[tokio::test]
async fn a_value_whose_file_is_gone_is_refused_and_can_be_prepared_again() {
    for ending in [".parquet", ".keys"] {
        let store = FaultyStore::default();
        let (table, writer) = table_and_writer(&store, Mode::PrimaryKey).await;
        writer.write(WriteBatch::deletes(keys([9]))).await.unwrap();
        let lost = prepared(&writer, upserts([(1, 1)])).await;
        store.remove(&files(&table, ending).await[0]).await;
        assert_error!(
            table.commit(std::slice::from_ref(&lost)).await,
            Error::MissingFile { path, .. } if path.ends_with(ending)
        );

        writer.write(rows([(2, 2)])).await.unwrap();
        table.commit(&writer.prepare_again().await.unwrap()).await.unwrap();
        assert!(matches!(table.commit(&[lost]).await.unwrap(), CommitOutcome::AlreadyIn(_)));
        assert_eq!(committed(&table).await, [(1, 1)]);
        assert_eq!(visible(&writer).await, [(1, 1), (2, 2)]);
    }
}

#[tokio::test]
async fn a_commit_with_no_output_row_moves_the_watermark() {
    for mode in KEYED {
        let table = table(mode).await;
        let delete = WriteBatch::deletes(keys([7])).offsets([41]).source_position("topic", 42);
        let value = prepared(&writer(&table).await, delete).await;
        table.commit(&[value]).await.unwrap();

        let snapshot = table.snapshot().await.unwrap();
        assert_eq!(watermark(&table, 0).await, 42);
        assert_eq!(snapshot.source_position("topic"), Some(42));
        assert_eq!(snapshot.files().count(), 0);
    }
}

#[tokio::test]
async fn values_committed_together_apply_in_order() {
    for mode in KEYED {
        let table = table(mode).await;
        let writer = writer(&table).await;
        put(&writer, [(1, 0), (2, 0), (3, 0)]).await;

        let first = prepared(&writer, upserts([(1, 1), (2, 1), (4, 1)])).await;
        writer.write(rows([(1, 2)])).await.unwrap();
        let second = prepared(&writer, WriteBatch::deletes(keys([2, 3]))).await;
        let third = prepared(&writer, upserts([(3, 3)])).await;

        assert_eq!(table.commit(&[first, second, third]).await.unwrap().version().get(), 2);
        assert_eq!(committed(&table).await, [(1, 2), (3, 3), (4, 1)]);
    }
}

#[tokio::test]
async fn of_two_writers_on_a_shard_the_loser_is_fenced_and_keeps_its_rows() {
    for mode in MODES {
        let location = in_memory();
        let table = Table::create(location.clone(), definition(mode)).await.unwrap();
        let winner = writer(&table).await;
        let loser = writer(&Table::open(location).await.unwrap()).await;

        // Both use the same offsets, so the watermark ends just where the loser would have put it.
        let value = prepared(&loser, upserts([(2, 2)])).await;
        put(&winner, [(1, 1)]).await;

        assert_error!(table.commit(&[value]).await, Error::Fenced { .. });
        assert_error!(loser.commit().await, Error::Fenced { .. });
        assert_error!(loser.write(rows([(3, 3)])).await, Error::Fenced { .. });
        assert_error!(loser.prepare().await, Error::Fenced { .. });
        assert_error!(loser.view().await, Error::Fenced { .. });
        assert_error!(loser.close().await, Error::Fenced { .. });
        assert_eq!(loser.metrics().tail.total().rows, 1);
        assert_eq!(committed(&table).await, [(1, 1)]);
    }
}

#[tokio::test]
async fn a_stale_replay_is_refused_or_skipped() {
    let table = table(Mode::PrimaryKey).await;
    let first = writer(&table).await;
    first.write(upserts([(1, 1), (1, 2)]).offsets([300, 500])).await.unwrap();
    first.commit().await.unwrap();

    for writer in [&first, &writer(&table).await] {
        assert_error!(
            writer.write(upserts([(1, 1)]).offsets([300])).await,
            Error::InvalidRow { problem: RowProblem::BackwardOffset { .. }, .. }
        );
        let receipt = writer.write(upserts([(1, 1)]).offsets([300]).skip_replayed()).await.unwrap();
        assert_eq!((receipt.rows, receipt.skipped), (0, 1));
        writer.commit().await.unwrap();
    }

    assert_eq!(watermark(&table, 0).await, 501);
    assert_eq!(committed(&table).await, [(1, 2)]);
}

#[tokio::test]
async fn foreign_damaged_or_newer_values_are_refused() {
    let value = prepared(&writer(&table(Mode::Append).await).await, upserts([(1, 1)])).await;
    assert_error!(
        table(Mode::Append).await.commit(std::slice::from_ref(&value)).await,
        Error::InvalidArgument { .. }
    );

    let bytes = value.to_bytes();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        assert_error!(Prepared::from_bytes(&damaged), Error::Corrupt { .. });
        assert_error!(Prepared::from_bytes(&bytes[..at]), Error::Corrupt { .. });
    }

    let newer = Format { name: "", magic: *b"FLPC", version: 3 }.seal(b"{}");
    assert_error!(Prepared::from_bytes(&newer), Error::NewerFormat { found: 3, .. });
}

/// How a commit fails, and what is done about it.
#[derive(Clone, Copy, Debug)]
struct FailedCommit {
    mode: Mode,
    fault: Fault,
    /// Every call after the failing one fails too.
    is_lasting: bool,
    /// A new writer replays the write, where otherwise the same writer would commit again.
    replays: bool,
    /// Late calls take effect before the second attempt, where otherwise they would after it.
    lands_first: bool,
}

impl FailedCommit {
    /// Fails the commit's call with this index, and checks that the write ends up in the table
    /// once. Returns how many calls the commit made.
    async fn check(self, failing: usize) -> usize {
        let context = format!("{self:?} at call {failing}");
        let write = || upserts([(2, 2), (3, 2)]).offsets([20, 30]).source_position("source", 2);
        let old = vec![(1, 1), (2, 1)];
        let new = if self.mode == Mode::Append {
            vec![(1, 1), (2, 1), (2, 2), (3, 2)]
        } else {
            vec![(1, 1), (2, 2), (3, 2)]
        };

        let store = FaultyStore::default();
        let (table, writer) = table_and_writer(&store, self.mode).await;
        put(&writer, old.clone()).await;
        writer.write(write()).await.unwrap();

        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        store.fail(move |_, _| {
            let call = counter.fetch_add(1, Ordering::Relaxed);
            let must_fail = call == failing || (self.is_lasting && call > failing);
            must_fail.then_some(self.fault)
        });
        let outcome = writer.commit().await;
        store.heal();

        // The write is wholly in or wholly out, and is out only if the commit reported an error.
        if self.lands_first {
            store.land_late_calls().await;
        }
        let outside = Table::open(store.healthy()).await.unwrap();
        let seen = committed(&outside).await;
        assert!(
            seen == new || (seen == old && outcome.is_err()),
            "{context}: {seen:?} after {outcome:?}"
        );

        if self.replays {
            let successor = outside.writer(manual().skip_replayed()).await.unwrap();
            if outside.snapshot().await.unwrap().source_position("source").is_none() {
                successor.write(write()).await.unwrap();
            }
            successor.close().await.unwrap();
        } else {
            writer.commit().await.unwrap();
        }
        store.land_late_calls().await;

        let reopened = Table::open(store.healthy()).await.unwrap();
        assert_eq!(committed(&reopened).await, new, "{context}");
        assert_eq!(table.snapshot().await.unwrap().version().get(), 2, "{context}");
        calls.load(Ordering::Relaxed)
    }

    /// Fails each call in turn, until the commit ends before the call that is to fail.
    async fn check_every_call(self) {
        let mut failing = 0;
        while self.check(failing).await > failing {
            failing += 1;
        }
        assert!(failing > 8, "{self:?}: too few calls were tried");
    }
}

/// Fails each call of a commit in turn, once or from then on, then retries or replays.
#[tokio::test(start_paused = true)]
async fn any_storage_call_of_a_commit_may_fail() {
    for mode in MODES {
        for fault in [Fault::Before, Fault::After, Fault::Late] {
            // Every combination of the three flags.
            for bits in 0..8 {
                let case = FailedCommit {
                    mode,
                    fault,
                    is_lasting: bits & 1 > 0,
                    replays: bits & 2 > 0,
                    lands_first: bits & 4 > 0,
                };
                case.check_every_call().await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_a_success() {
    let store = FaultyStore::default();
    let (table, writer) = table_and_writer(&store, Mode::Append).await;
    let mut lost = Some(Fault::After);
    store.fail(move |verb, path| lost.take_if(|_| is_entry_put(verb, path)));

    writer.write(rows([(1, 1)])).await.unwrap();
    assert_eq!(writer.commit().await.unwrap(), CommitOutcome::Committed(Version::new(1)));
    assert_eq!(committed(&table).await, [(1, 1)]);
}

#[tokio::test(start_paused = true)]
async fn while_the_outcome_is_unknown_nothing_is_deleted() {
    let store = FaultyStore::default();
    let (table, writer) = table_and_writer(&store, Mode::PrimaryKey).await;
    put(&writer, [(1, 1), (2, 1)]).await;

    store.fail(|verb, path| is_entry_put(verb, path).then_some(Fault::Late));
    writer.write(rows([(1, 2)])).await.unwrap();
    assert_error!(
        writer.commit().await,
        Error::CommitUnknown { version, .. } if version.get() == 2
    );
    assert!(!store.take_calls().iter().any(|call| call.starts_with("delete")));

    store.heal();
    store.land_late_calls().await;
    assert_eq!(writer.commit().await.unwrap(), CommitOutcome::AlreadyIn(Version::new(2)));
    assert_eq!(committed(&table).await, [(1, 2), (2, 1)]);
}

#[tokio::test]
async fn a_store_that_ignores_put_if_absent_is_refused() {
    let store = FaultyStore::default();
    store.fail(|_, _| Some(Fault::Overwrite));
    assert_error!(
        Table::create(store.location(), definition(Mode::Append)).await,
        Error::Unsupported { feature, .. } if feature == "put-if-absent"
    );

    Table::create(store.healthy(), definition(Mode::Append)).await.unwrap();
    let writer = writer(&Table::open(store.location()).await.unwrap()).await;
    writer.write(rows([(1, 1)])).await.unwrap();
    assert_error!(writer.commit().await, Error::Unsupported { .. });
}

#[tokio::test]
async fn a_writer_makes_a_lost_value_again_even_under_later_ones() {
    let store = FaultyStore::default();
    let (table, writer) = table_and_writer(&store, Mode::Append).await;
    drop(prepared(&writer, upserts([(1, 1)])).await);
    store.remove(&files(&table, ".parquet").await[0]).await;
    assert_error!(writer.commit().await, Error::MissingFile { .. });

    drop(prepared(&writer, upserts([(2, 2)])).await);
    writer.close().await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1), (2, 2)]);
}

#[tokio::test]
async fn rows_of_a_failed_commit_are_not_passed_over_by_the_next_prepare() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap();
    let writer = writer(&table).await;
    writer.write(rows([(1, 1)])).await.unwrap();

    store.fail(|verb, path| (verb == "get" && path.ends_with(".json")).then_some(Fault::Before));
    assert_error!(writer.commit().await, Error::ObjectStore(_));
    store.heal();

    assert_error!(writer.prepare().await, Error::InvalidArgument { .. });
    let values = writer.prepare_again().await.unwrap();
    assert!(writer.prepare().await.unwrap().is_none());
    table.commit(&values).await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1)]);
}
