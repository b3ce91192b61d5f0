//! The trust boundary: what the engine catches of a broken store, and what only the kit does.

use std::time::Duration;

use freshlake::store::api::conformance::{Rule, Subject};
use freshlake::store::log::{LogOptions, LogReader};
use freshlake::store::{LogStoreFactory, MemoryStoreFactory, StoreError};
use freshlake::{Error, Expr, Mode, Table, WriteBatch, col};

use crate::assert_error;
use crate::support::arrays::longs;
use crate::support::broken_store::{Defect, broken};
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;
use crate::support::stores::StoreKind;

#[test]
fn the_kit_names_the_rule_that_each_broken_store_breaks() {
    let cases = [
        (Defect::DropsRow, "commit_readers_yield_every_row_once"),
        (Defect::RepeatsRow, "commit_readers_yield_every_row_once"),
        (Defect::LosesReader, "commit_readers_yield_every_row_once"),
        (Defect::WrongOffset, "offsets_are_unique_and_in_range"),
        (Defect::WrongValue, "contents_are_unchanged"),
        (Defect::Reverses, "streams_are_ordered"),
        (Defect::DropsColumn, "contents_are_unchanged"),
        (Defect::MiscountsSeal, "seals_report_envelope_and_count"),
        (Defect::FreesEarly, "reclamation_is_idempotent"),
        (Defect::IgnoresRange, "views_keep_to_range_and_projection"),
        (Defect::HidesRowsFromHints, "predicates_never_drop_a_match"),
        (Defect::ReportsNoUsage, "usage_counts_rows"),
        (Defect::ForgetsWatermark, "recovery_starts_at_the_watermark"),
        (Defect::ListsNothing, "unreclaimed_shards_are_listed"),
        (Defect::ChangesTailId, "the_tail_id_lasts"),
    ];
    for (defect, name) in cases {
        let rule = Rule::all().iter().find(|rule| rule.name() == name).unwrap();
        let subject = |defect| {
            Subject::new(move |folder| async move {
                Ok(broken(LogStoreFactory::open(folder).await?, defect))
            })
        };
        rule.check(&subject(Defect::None)).unwrap();
        let violation = rule.check(&subject(defect)).expect_err(name);
        assert!(violation.to_string().contains(name), "{defect:?}: {violation}");
    }

    let forgetful = Subject::new(|_| async { Ok(MemoryStoreFactory::new()) });
    for rule in Rule::all().iter().filter(|rule| rule.is_for_durable_stores()) {
        assert!(rule.check(&forgetful).is_err());
    }
}

#[tokio::test]
async fn a_wrong_row_count_publishes_nothing_and_a_mended_store_commits() {
    // Each defect, and how many of the 42 sealed rows the store then returns.
    let defects = [(Defect::DropsRow, 41), (Defect::RepeatsRow, 43), (Defect::LosesReader, 40)];
    let forty_rows = || upserts((0..40).map(|id| (id, 1)));
    for (defect, returned) in defects {
        check_wrong_row_count(Mode::Append, defect, returned, forty_rows(), 42).await;
        for mode in KEYED {
            check_wrong_row_count(mode, defect, returned, forty_rows(), 40).await;
            let forty_deletes = WriteBatch::deletes(keys(0..40));
            check_wrong_row_count(mode, defect, returned, forty_deletes, 0).await;
        }
    }
}

/// Writes two rows and then `second_write`, which together leave `final_rows` in the table.
async fn check_wrong_row_count(
    mode: Mode,
    defect: Defect,
    returned: u64,
    second_write: WriteBatch,
    final_rows: usize,
) {
    // The files are small, so that some are stored before the count is known.
    let table = table_with(definition(mode).property("freshlake.targetFileBytes", "100")).await;
    let factory = broken(MemoryStoreFactory::new(), defect);
    let shared_defect = factory.defect.clone();
    let writer = table.writer(manual().store(factory)).await.unwrap();

    // In a keyed table the second write replaces the first, so a merge would hide the defect.
    writer.write(rows([(0, 0), (1, 0)])).await.unwrap();
    writer.write(second_write).await.unwrap();
    assert_error!(
        writer.prepare().await,
        Error::RowCountMismatch { sealed: 42, returned: found, .. } if found == returned
    );
    assert_eq!(files(&table, "").await.len(), 2, "only the log and the probe");
    assert_eq!(table.snapshot().await.unwrap().version().get(), 0);

    *shared_defect.lock().unwrap() = Defect::None;
    let expected = visible(&writer).await;
    let value = writer.prepare().await.unwrap().unwrap();
    table.commit(&[value]).await.unwrap();
    assert_eq!(committed(&table).await, expected);
    assert_eq!(expected.len(), final_rows);
}

#[tokio::test]
async fn the_engine_checks_only_the_count_and_the_schema() {
    for mode in MODES {
        for defect in [Defect::WrongOffset, Defect::Reverses, Defect::DropsColumn] {
            let options = manual().store(broken(MemoryStoreFactory::new(), defect));
            let writer = table(mode).await.writer(options).await.unwrap();
            writer.write(rows([(1, 1), (2, 2)])).await.unwrap();

            if defect == Defect::DropsColumn {
                assert_error!(writer.commit().await, Error::StoreSchema { .. });
            } else {
                writer.commit().await.unwrap();
                assert_eq!(committed(writer.table()).await, [(1, 1), (2, 2)]);
            }
        }
    }
}

#[tokio::test]
async fn a_write_that_reached_only_some_shards_is_completed_by_replay() {
    for mode in MODES {
        let folder = tempfile::tempdir().unwrap();
        let table = table_with(definition(mode).buckets(4)).await;
        let open = async |defect| {
            let log = LogStoreFactory::open(folder.path()).await.unwrap();
            let options = manual().skip_replayed().store(broken(log, defect));
            table.writer(options).await.unwrap()
        };
        let batch = || {
            upserts((0..40).map(|id| (id, id)))
                .offsets((0..40).map(|row| 512 * row))
                .source_position("source", 40)
        };

        let writer = open(Defect::FailsOneWrite).await;
        assert_error!(writer.write(batch()).await, Error::Store(_));
        assert_error!(writer.view().await, Error::WriterStopped { .. });
        assert_error!(writer.commit().await, Error::WriterStopped { .. });
        writer.abandon().await.unwrap();

        let writer = open(Defect::None).await;
        writer.commit().await.unwrap();
        assert_eq!(table.snapshot().await.unwrap().source_position("source"), None);
        let receipt = writer.write(batch()).await.unwrap();
        assert!(receipt.rows > 0 && receipt.skipped > 0);
        writer.close().await.unwrap();
        assert_eq!(committed(&table).await, (0..40).map(|id| (id, id)).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_tail_that_another_has_overtaken_is_refused_unless_offsets_identify_rows() {
    for store_kind in StoreKind::DURABLE {
        let folder = tempfile::tempdir().unwrap();
        let table = table(Mode::Append).await;
        let options = async || store_kind.manual_options(folder.path()).await;

        let first = table.writer(options().await).await.unwrap();
        first.write(rows([(1, 1), (2, 2)])).await.unwrap();
        first.abandon().await.unwrap();
        put(&writer(&table).await, [(9, 9)]).await;

        assert_error!(table.writer(options().await).await, Error::StaleTail { .. });
        let replaying = table.writer(options().await.skip_replayed()).await.unwrap();
        replaying.close().await.unwrap();
        assert_eq!(committed(&table).await, [(2, 2), (9, 9)]);
    }
}

#[tokio::test]
async fn spilled_rows_stay_queryable_and_their_files_go_with_the_last_view() {
    for mode in MODES {
        let folder = tempfile::tempdir().unwrap();
        // The index of a deduplicate tail stays in memory.
        let budget = if mode == Mode::Deduplicate { 2_400_000 } else { 1_000_000 };
        let factory = MemoryStoreFactory::new().spill_past(100_000, folder.path());
        let options = manual()
            .memory_budget_bytes(budget)
            .max_wait(Duration::from_secs(20))
            .store(factory.clone());
        let writer = table(mode).await.writer(options).await.unwrap();

        for round in 0..16 {
            writer.write(rows((0..3000).map(|id| (id * 16 + round, round)))).await.unwrap();
        }
        let usage = writer.metrics().tail.total();
        let view = writer.view().await.unwrap();
        assert!(usage.disk_bytes > 0 && usage.memory_bytes <= budget, "{usage:?}");

        writer.close().await.unwrap();
        let before_last_round = col("v").lt(Expr::scalar(&longs(&[15])));
        assert_eq!(view.scan().filter(before_last_round).count().await.unwrap(), 45_000);
        assert_eq!(writer.table().verify().await.unwrap().rows, 48_000);
        assert!(factory.spilled_bytes() > 0);

        drop(view);
        // A spill that is still running holds its file a moment longer.
        while factory.spilled_bytes() > 0 {
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test]
async fn a_reader_of_the_log_is_not_fenced_by_the_commits_of_its_writer() {
    let store = FaultyStore::default();
    let folder = tempfile::tempdir().unwrap();
    let table = Table::create(store.healthy(), definition(Mode::Deduplicate)).await.unwrap();
    let factory = LogStoreFactory::open(folder.path()).await.unwrap();
    let writer = table.writer(manual().store(factory)).await.unwrap();
    let reader = Table::open(store.healthy()).await.unwrap();

    for round in 0..20 {
        writer.write(rows([(0, round)])).await.unwrap();

        let log = LogReader::open(folder.path()).unwrap();
        let reading = reader.view_with_tail(&log);
        let committing = async {
            // In each round the commit comes at a later step of the reader's.
            for _ in 0..round {
                tokio::task::yield_now().await;
            }
            writer.commit().await.unwrap();
            reader.snapshot().await.unwrap()
        };
        let (view, _) = tokio::join!(reading, committing);
        assert_eq!(pairs(&view.unwrap()).await, [(0, round)]);
    }
}

#[tokio::test]
async fn a_store_that_panics_in_a_write_stops_the_writer() {
    let table = table(Mode::Append).await;
    let factory = broken(MemoryStoreFactory::new(), Defect::PanicsInWrite);
    let writer = table.writer(manual().store(factory)).await.unwrap();

    assert_error!(writer.write(rows([(1, 1)])).await, Error::Store(_));
    assert_error!(writer.write(rows([(1, 1)])).await, Error::WriterStopped { .. });
}

#[tokio::test]
async fn a_log_that_has_lost_its_first_segment_is_refused() {
    let table = table(Mode::Append).await;
    let folder = tempfile::tempdir().unwrap();
    let open = async || {
        let options = LogOptions::new().segment_bytes(1);
        let factory = LogStoreFactory::open_with(folder.path(), options).await?;
        table.writer(manual().store(factory)).await
    };

    let writer = open().await.unwrap();
    for id in 0..3 {
        writer.write(rows([(id, 0)])).await.unwrap();
    }
    writer.abandon().await.unwrap();

    std::fs::remove_file(folder.path().join(format!("bucket-0/{:020}.log", 0))).unwrap();
    assert_error!(open().await, Error::Store(StoreError::Corrupt { .. }));
}

#[tokio::test]
async fn a_view_outlasts_the_closing_and_reopening_of_its_idle_shard() {
    for store_kind in StoreKind::ALL {
        let folder = tempfile::tempdir().unwrap();
        let table = table_with(definition(Mode::Append).partition_by(["p"])).await;
        let writer = table.writer(store_kind.manual_options(folder.path()).await).await.unwrap();
        writer.write(rows([(1, 1)])).await.unwrap();
        let view = writer.view().await.unwrap();

        // With this many shards open, a commit closes the idle ones. The next write reopens ours.
        let many: Vec<_> = (0..260).map(|p| Row { p: p.to_string(), ..Row::new(0, 0) }).collect();
        writer.write(batch(&many)).await.unwrap();
        writer.commit().await.unwrap();
        put(&writer, [(2, 2)]).await;

        assert_eq!(pairs(&view).await, [(1, 1)], "{store_kind:?}");
    }
}

#[test]
fn the_kit_fails_a_store_that_changes_edge_values_or_cuts_large_batches() {
    let cases = [
        (Defect::NanBecomesNull, "edge_values_are_unchanged", "NaN"),
        (Defect::LongsPassThroughDouble, "edge_values_are_unchanged", "Int64"),
        (Defect::CutsTextAtNul, "edge_values_are_unchanged", "after"),
        (Defect::CutsLargeBatches, "large_batches_are_whole", "came 0 times"),
    ];
    for (defect, name, evidence) in cases {
        let rule = Rule::all().iter().find(|rule| rule.name() == name).unwrap();
        let subject =
            Subject::new(move |_| async move { Ok(broken(MemoryStoreFactory::new(), defect)) });
        let violation = rule.check(&subject).expect_err(name);
        assert!(violation.evidence.contains(evidence), "{violation}");
        assert!(violation.evidence.contains("`readers`"), "{violation}");
    }
}

#[tokio::test]
async fn a_batch_may_lack_only_columns_that_were_added_after_it() {
    for mode in MODES {
        for (is_recovered, has_gained_column) in [(false, false), (true, false), (false, true)] {
            let folder = tempfile::tempdir().unwrap();
            let table = table(mode).await;
            let open = async || {
                let log = LogStoreFactory::open(folder.path()).await.unwrap();
                table.writer(manual().store(broken(log, Defect::DropsLastColumn))).await.unwrap()
            };

            let mut writer = open().await;
            if has_gained_column {
                let added = freshlake::parse_schema("added long").unwrap();
                table.add_columns(added.fields().clone()).await.unwrap();
            }
            writer.write(rows([(1, 1)])).await.unwrap();
            if is_recovered {
                writer.abandon().await.unwrap();
                writer = open().await;
            }

            assert_error!(writer.commit().await, Error::StoreSchema { .. });
            assert_eq!(committed(&table).await, []);
        }
    }
}
