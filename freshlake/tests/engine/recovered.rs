//! What becomes of the rows that a durable store brings back after a crash.
//!
//! Those that were written with a checked position are dropped, since their source gives them
//! again. All others are committed. The table's *replayable mark* says which kind a tail holds.

use freshlake::{Bucket, CommitOptions, Error, Mode, ShardId, Table, WriteBatch, Writer};
use tempfile::TempDir;

use crate::assert_error;
use crate::support::delta_log::fail_entry_puts;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;
use crate::support::stores::StoreKind;

/// A table, and the folder of a durable store for it.
struct Setup {
    objects: FaultyStore,
    table: Table,
    store_kind: StoreKind,
    folder: TempDir,
}

impl Setup {
    async fn new(mode: Mode, store_kind: StoreKind) -> Self {
        let objects = FaultyStore::default();
        let table = Table::create(objects.location(), definition(mode)).await.unwrap();
        Self { objects, table, store_kind, folder: tempfile::tempdir().unwrap() }
    }

    async fn for_each_mode_and_store() -> Vec<Self> {
        let mut setups = Vec::new();
        for mode in MODES {
            for &store_kind in StoreKind::DURABLE {
                setups.push(Self::new(mode, store_kind).await);
            }
        }
        setups
    }

    async fn open(&self) -> Writer {
        let options = self.store_kind.manual_options(self.folder.path()).await;
        self.table.writer(options).await.unwrap()
    }

    async fn crash_and_reopen(&self, writer: Writer) -> Writer {
        drop(writer);
        self.open().await
    }

    async fn position(&self) -> Option<i64> {
        self.table.snapshot().await.unwrap().source_position("file")
    }

    async fn version(&self) -> u64 {
        self.table.snapshot().await.unwrap().version().get()
    }
}

/// A line of a file, counted from 1, as the row `(number, number)` and a move of its position.
fn line(number: i64) -> WriteBatch {
    let from = (number > 1).then_some(number - 1);
    upserts([(number, number)]).move_position("file", from, number)
}

#[tokio::test]
async fn rows_that_their_source_gives_again_are_dropped() {
    for setup in Setup::for_each_mode_and_store().await {
        let writer = setup.open().await;
        writer.write(line(1)).await.unwrap();
        writer.commit().await.unwrap();
        writer.write(line(2)).await.unwrap();
        writer.write(line(3)).await.unwrap();

        let writer = setup.crash_and_reopen(writer).await;
        assert_eq!(visible(&writer).await, [(1, 1)]);
        assert_eq!(setup.position().await, Some(1));
        let shard = ShardId::new("", Bucket::new(0));
        assert_eq!(setup.table.snapshot().await.unwrap().watermark(&shard).get(), 3);

        writer.write(line(2)).await.unwrap();
        writer.write(line(3)).await.unwrap();
        writer.close().await.unwrap();
        assert_eq!(committed(&setup.table).await, [(1, 1), (2, 2), (3, 3)]);
        assert_eq!(setup.position().await, Some(3));
    }
}

#[tokio::test]
async fn they_are_dropped_even_if_another_writer_has_read_the_source_since() {
    for options in [manual(), manual().shared()] {
        let setup = Setup::new(Mode::Append, StoreKind::Log).await;
        let crashed = setup.open().await;
        crashed.write(line(1)).await.unwrap();
        crashed.write(line(2)).await.unwrap();
        drop(crashed);

        let other = setup.table.writer(options).await.unwrap();
        other.write(line(1)).await.unwrap();
        other.close().await.unwrap();

        let writer = setup.open().await;
        writer.write(line(2)).await.unwrap();
        writer.close().await.unwrap();
        assert_eq!(committed(&setup.table).await, [(1, 1), (2, 2)]);
    }
}

#[tokio::test]
async fn all_other_rows_are_committed() {
    for setup in Setup::for_each_mode_and_store().await {
        let writer = setup.open().await;
        writer.write(line(1).offsets([10])).await.unwrap();
        writer.write(rows([(2, 2)])).await.unwrap();
        writer.write(upserts([(3, 3)]).source_position("pipe", 1)).await.unwrap();

        let writer = setup.crash_and_reopen(writer).await;
        assert_eq!(setup.version().await, 0);
        writer.close().await.unwrap();
        assert_eq!(committed(&setup.table).await, [(1, 1), (2, 2), (3, 3)]);
    }
}

#[tokio::test]
async fn the_tail_is_committed_before_its_mark_changes() {
    for setup in Setup::for_each_mode_and_store().await {
        let writer = setup.open().await;
        writer.write(rows([(8, 8)])).await.unwrap();
        writer.write(line(1)).await.unwrap();
        assert_eq!(committed(&setup.table).await, [(8, 8)]);

        let writer = setup.crash_and_reopen(writer).await;
        assert_eq!(visible(&writer).await, [(8, 8)]);
        writer.write(line(1)).await.unwrap();
        writer.write(rows([(9, 9)])).await.unwrap();
        assert_eq!(committed(&setup.table).await, [(1, 1), (8, 8)]);
        assert_eq!(setup.position().await, Some(1));

        let writer = setup.crash_and_reopen(writer).await;
        assert_eq!(visible(&writer).await, [(1, 1), (8, 8), (9, 9)]);
    }
}

#[tokio::test]
async fn the_mark_stays_if_the_tail_cannot_be_committed() {
    let setup = Setup::new(Mode::Append, StoreKind::Log).await;
    let writer = setup.open().await;
    writer.write(rows([(8, 8)])).await.unwrap();

    // Only data files are refused, so a commit of the mark alone would succeed.
    setup.objects.fail(|_, path| path.ends_with(".parquet").then_some(Fault::Denied));
    assert_error!(writer.write(line(1)).await, Error::ObjectStore(_));
    setup.objects.heal();

    let writer = setup.crash_and_reopen(writer).await;
    assert_eq!(visible(&writer).await, [(8, 8)]);
}

#[tokio::test]
async fn a_mark_that_lands_late_costs_no_row() {
    let setup = Setup::new(Mode::Append, StoreKind::Log).await;
    let writer = setup.open().await;
    fail_entry_puts(&setup.objects, Fault::Late);
    assert_error!(writer.write(line(1)).await, Error::CommitUnknown { .. });
    setup.objects.heal();

    writer.write(rows([(8, 8)])).await.unwrap();
    setup.objects.land_late_calls().await;
    let writer = setup.crash_and_reopen(writer).await;
    assert_eq!(visible(&writer).await, [(8, 8)]);
}

#[tokio::test]
async fn the_mark_costs_a_durable_store_one_version_and_a_volatile_one_none() {
    for (store_kind, versions) in [(StoreKind::Log, 1), (StoreKind::Memory, 0)] {
        let setup = Setup::new(Mode::Append, store_kind).await;
        let writer = setup.open().await;
        for number in 1..=3 {
            writer.write(line(number)).await.unwrap();
        }
        assert_eq!(setup.version().await, versions, "{store_kind:?}");
    }
}

#[tokio::test]
async fn a_commit_can_discard_the_rows_of_a_closed_store() {
    for setup in Setup::for_each_mode_and_store().await {
        let factory = setup.store_kind.open(setup.folder.path()).await;
        let tail = factory.tail_id();
        let writer = setup.table.writer(manual().shared_store(factory)).await.unwrap();
        writer.write(rows([(1, 1)])).await.unwrap();
        drop(writer);
        setup.table.commit_staged(&[], CommitOptions::new().discard_tail(tail)).await.unwrap();

        // Rows that are written afterwards are kept as before.
        let writer = setup.open().await;
        writer.write(rows([(2, 2)])).await.unwrap();
        let writer = setup.crash_and_reopen(writer).await;
        assert_eq!(visible(&writer).await, [(2, 2)]);
    }
}

#[tokio::test]
async fn a_dead_writers_mark_that_lands_late_drops_no_row_of_the_next() {
    let setup = Setup::new(Mode::Append, StoreKind::Log).await;
    let first = setup.open().await;
    fail_entry_puts(&setup.objects, Fault::Late);
    assert_error!(first.write(line(1)).await, Error::CommitUnknown { .. });
    setup.objects.heal();

    let second = setup.crash_and_reopen(first).await;
    second.write(rows([(7, 7)])).await.unwrap();
    setup.objects.land_late_calls().await;

    let third = setup.crash_and_reopen(second).await;
    assert_eq!(visible(&third).await, [(7, 7)]);
}
