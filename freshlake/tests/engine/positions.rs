//! Checked positions: of two writers that read the same rows of a source, only one commits them.

use freshlake::{
    Bucket, CommitOutcome, Error, ErrorKind, Mode, Prepared, Routing, Table, Version, WriteBatch,
    Writer,
};

use crate::assert_error;
use crate::support::delta_log::fail_entry_puts;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;

/// Two handles on a new table, as two processes have. Its writes choose between two buckets.
async fn two_handles(mode: Mode) -> (Table, Table) {
    let location = in_memory();
    let definition = definition(mode).buckets(2).routing(Routing::Caller);
    let first = Table::create(location.clone(), definition).await.unwrap();
    (first, Table::open(location).await.unwrap())
}

fn row_in(bucket: u32, id: i64) -> WriteBatch {
    upserts([(id, id)]).bucket(Bucket::new(bucket))
}

async fn position(table: &Table) -> Option<i64> {
    table.snapshot().await.unwrap().source_position("file")
}

async fn prepared_bytes(writer: &Writer, batch: WriteBatch) -> Vec<u8> {
    writer.write(batch).await.unwrap();
    writer.prepare().await.unwrap().unwrap().to_bytes()
}

#[tokio::test]
async fn a_rival_on_other_shards_is_fenced_for_good() {
    for mode in MODES {
        for options in [manual(), manual().anonymous(), manual().shared()] {
            let (ours, theirs) = two_handles(mode).await;
            let winner = ours.writer(options.clone()).await.unwrap();
            let loser = theirs.writer(options).await.unwrap();
            winner.write(row_in(0, 1).move_position("file", None, 5)).await.unwrap();
            loser.write(row_in(1, 2).move_position("file", None, 7)).await.unwrap();
            winner.commit().await.unwrap();

            assert_error!(
                loser.commit().await,
                Error::PositionMoved { name, expected: None, found: Some(5), .. } if name == "file"
            );
            assert_eq!(loser.write(row_in(1, 3)).await.unwrap_err().kind(), ErrorKind::Reopen);
            assert_error!(loser.view().await, Error::PositionMoved { .. });
            assert_eq!(committed(&ours).await, [(1, 1)]);
            assert_eq!(position(&ours).await, Some(5));
        }
    }
}

#[tokio::test]
async fn writers_of_different_sources_do_not_meet() {
    let (ours, theirs) = two_handles(Mode::Append).await;
    let first = writer(&ours).await;
    let second = writer(&theirs).await;
    first.write(row_in(0, 1).move_position("file", None, 5)).await.unwrap();
    second.write(row_in(1, 2).move_position("other", None, 7)).await.unwrap();
    first.commit().await.unwrap();
    second.commit().await.unwrap();

    let snapshot = ours.snapshot().await.unwrap();
    assert_eq!(Vec::from_iter(snapshot.source_positions()), [("file", 5), ("other", 7)]);
    assert_eq!(committed(&ours).await, [(1, 1), (2, 2)]);
}

#[tokio::test]
async fn a_write_from_the_wrong_position_is_refused_and_the_writer_goes_on() {
    for mode in MODES {
        let table = table(mode).await;
        let writer = writer(&table).await;
        assert_error!(
            writer.write(upserts([(9, 9)]).move_position("file", Some(0), 1)).await,
            Error::PositionMoved { expected: Some(0), found: None, .. }
        );

        // The position that counts is that of the last write, though it is not committed.
        writer.write(upserts([(1, 1)]).move_position("file", None, 5)).await.unwrap();
        assert_error!(
            writer.write(upserts([(9, 9)]).move_position("file", None, 5)).await,
            Error::PositionMoved { expected: None, found: Some(5), .. }
        );
        writer.write(upserts([(2, 2)]).move_position("file", Some(5), 8)).await.unwrap();
        assert_eq!(position(&table).await, None);

        writer.commit().await.unwrap();
        assert_eq!(committed(&table).await, [(1, 1), (2, 2)]);
        assert_eq!(position(&table).await, Some(8));
    }
}

#[tokio::test]
async fn a_writer_takes_over_from_a_position_that_its_handle_has_not_seen() {
    let (ours, theirs) = two_handles(Mode::Append).await;
    let successor = writer(&ours).await;
    let first = writer(&theirs).await;
    first.write(row_in(0, 1).move_position("file", None, 5)).await.unwrap();
    first.close().await.unwrap();

    successor.write(row_in(1, 2).move_position("file", Some(5), 9)).await.unwrap();
    successor.close().await.unwrap();
    assert_eq!(position(&ours).await, Some(9));
}

#[tokio::test]
async fn a_move_with_no_rows_is_checked_too() {
    let (ours, theirs) = two_handles(Mode::Append).await;
    let winner = writer(&ours).await;
    let loser = writer(&theirs).await;
    winner.write(upserts([]).move_position("file", None, 5)).await.unwrap();
    loser.write(upserts([]).move_position("file", None, 7)).await.unwrap();

    winner.commit().await.unwrap();
    assert_error!(loser.commit().await, Error::PositionMoved { .. });
    assert_eq!(position(&ours).await, Some(5));
}

#[tokio::test]
async fn the_check_travels_in_the_bytes_of_a_prepared_value() {
    for mode in MODES {
        let (table, _) = two_handles(mode).await;
        let mut values = Vec::new();
        for (bucket, id) in [(0, 1), (1, 2)] {
            let batch = row_in(bucket, id).move_position("file", None, id);
            let bytes = prepared_bytes(&writer(&table).await, batch).await;
            values.push(Prepared::from_bytes(&bytes).unwrap());
        }

        assert_error!(table.commit(&values).await, Error::PositionMoved { .. });
        assert_eq!(committed(&table).await, []);

        let version = Version::new(1);
        assert_eq!(table.commit(&values[..1]).await.unwrap(), CommitOutcome::Committed(version));
        assert_eq!(table.commit(&values[..1]).await.unwrap(), CommitOutcome::AlreadyIn(version));
        assert_error!(
            table.commit(&values[1..]).await,
            Error::PositionMoved { expected: None, found: Some(1), .. }
        );
        assert_eq!(committed(&table).await, [(1, 1)]);
    }
}

/// The first release reads only version 1, and would commit a value without making its checks.
#[tokio::test]
async fn only_a_prepared_value_with_checks_has_format_version_2() {
    let cases = [
        (upserts([(1, 1)]), 1_u32),
        (upserts([(1, 1)]).source_position("file", 5), 1),
        (upserts([(1, 1)]).move_position("file", None, 5), 2),
    ];
    for (batch, format_version) in cases {
        let writer = writer(&table(Mode::Append).await).await;
        let bytes = prepared_bytes(&writer, batch).await;
        assert_eq!(bytes[4..8], format_version.to_le_bytes());
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_is_not_fenced_by_its_own_commit_whose_reply_was_lost() {
    for options in [manual(), manual().anonymous(), manual().shared()] {
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
        let writer = table.writer(options).await.unwrap();
        writer.write(upserts([(1, 1)]).move_position("file", None, 5)).await.unwrap();
        fail_entry_puts(&store, Fault::After);
        assert_error!(writer.commit().await, Error::CommitUnknown { .. });

        store.heal();
        assert_eq!(position(&table).await, Some(5));
        writer.write(upserts([(2, 2)]).move_position("file", Some(5), 9)).await.unwrap();
        writer.close().await.unwrap();
        assert_eq!(committed(&table).await, [(1, 1), (2, 2)]);
        assert_eq!(position(&table).await, Some(9));
    }
}
