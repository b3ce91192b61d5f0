//! Which alterations rewrite files, what they report, and what a lost race costs them.

use std::sync::{Arc, Mutex};

use freshlake::futures::FutureExt;
use freshlake::{Aggregate, AlterProgress, Alteration, CompactOptions, Mode};

use super::tables::*;
use crate::support::fixture::MODES;
use crate::support::held_commit::HeldCommit;
use crate::support::rig::{Rig, keyed, scan_lines};

const COLUMNS: &str = "id p v";
const ROWS: [&str; 6] = ["1 a 10", "2 a 20", "3 b 30", "4 b 40", "5 c 50", "6 c 60"];

/// [`ROWS`] in three partitions, of which `a` has two files and the others one.
async fn with_four_files(mode: Mode) -> Rig {
    let mut definition = defined(mode, "id long, p string, v int").partition_by(["p"]);
    if mode != Mode::Append {
        definition = definition.key(["id", "p"]);
    }
    let rig = Rig::new(definition).await;
    rig.put(rig.upserts(COLUMNS, &ROWS[..1])).await;
    rig.put(rig.upserts(COLUMNS, &ROWS[1..])).await;
    assert_eq!(live_files(&rig).await.len(), 4);
    rig
}

/// The puts of data files since the calls were last taken.
fn take_data_puts(rig: &Rig) -> Vec<String> {
    let mut calls = rig.store.take_calls();
    calls.retain(|call| {
        call.starts_with("put ") && call.ends_with(".parquet") && !call.contains("_delta_log/")
    });
    calls
}

/// Widens `v`, and has `winner` take the version of the first attempt. Asserts that no more than
/// `most_new_files` are written after that, and that all other files are the first attempt's.
async fn widen_and_lose(rig: &Rig, winner: impl Future<Output = ()>, most_new_files: usize) {
    let table = rig.open().await;
    rig.store.take_calls();
    let held = HeldCommit::start(&rig.store, table.alter(widening("v")).boxed_local()).await;
    let first_puts = take_data_puts(rig);

    Box::pin(winner).await;
    assert!(held.has_lost().await);
    rig.store.take_calls();
    held.finish().await.unwrap();
    let later_puts = take_data_puts(rig);
    assert!(later_puts.len() <= most_new_files, "{later_puts:?}");

    for path in live_files(rig).await {
        let mut puts = first_puts.iter().chain(&later_puts);
        assert!(puts.any(|put| put.ends_with(&path)), "{path} was not rewritten");
    }
    assert_sound(rig).await;
}

#[tokio::test]
async fn a_rewrite_that_loses_to_a_stream_rewrites_only_the_new_file() {
    for mode in MODES {
        let rig = with_four_files(mode).await;
        widen_and_lose(&rig, rig.put(rig.upserts(COLUMNS, &["3 b 31"])), 1).await;

        let mut expected = vec!["1 a 10", "2 a 20", "3 b 31", "4 b 40", "5 c 50", "6 c 60"];
        if mode == Mode::Append {
            expected.insert(2, "3 b 30");
        }
        assert_eq!(rig.committed().await, expected, "{mode}");
    }
}

#[tokio::test]
async fn a_rewrite_that_loses_to_a_delete_carries_it_across() {
    for mode in MODES {
        let rig = with_four_files(mode).await;
        // The first delete shifts row 6 in its rewritten file, and the second empties two files.
        rig.delete("id = 5").await;
        widen_and_lose(&rig, rig.delete("id IN (1, 4, 6)"), 0).await;
        assert_eq!(rig.committed().await, ["2 a 20", "3 b 30"], "{mode}");
    }
}

#[tokio::test]
async fn a_rewrite_that_loses_to_a_compaction_keeps_its_other_files() {
    for mode in MODES {
        let rig = with_four_files(mode).await;
        let compact_and_delete = async {
            let report = rig.table.compact(CompactOptions::new().min_files(2)).await.unwrap();
            assert_eq!((report.files_removed, report.files_added), (2, 1));
            rig.delete("id = 1").await;
        };
        widen_and_lose(&rig, compact_and_delete, 1).await;
        assert_eq!(rig.committed().await, &ROWS[1..], "{mode}");
    }
}

#[tokio::test]
async fn a_rewrite_reports_its_progress_and_its_totals() {
    let rig = with_four_files(Mode::PrimaryKey).await;
    let seen = Arc::new(Mutex::new(Vec::<AlterProgress>::new()));
    let sink = seen.clone();
    let alteration = widening("v").on_progress(move |progress| sink.lock().unwrap().push(progress));
    let report = alter(&rig, alteration).await;

    let snapshot = rig.table.snapshot().await.unwrap();
    assert_eq!(report.version, snapshot.version());
    assert_eq!((report.files_rewritten, report.rows_rewritten), (4, 6));
    assert_eq!(report.bytes_written, snapshot.files().map(|file| file.bytes).sum::<u64>());

    let seen = seen.lock().unwrap();
    let files_done: Vec<u64> = seen.iter().map(|progress| progress.files_done).collect();
    assert_eq!(files_done, [1, 2, 3, 4]);
    assert!(seen.iter().all(|progress| progress.files_total == 4));
    assert!(seen.windows(2).all(|pair| pair[0].rows_done < pair[1].rows_done));
    assert_eq!(seen[3].rows_done, 6);
}

#[tokio::test]
async fn an_old_version_keeps_its_columns() {
    let rig = with_four_files(Mode::PrimaryKey).await;
    alter(&rig, Alteration::new().drop_column("v")).await;

    assert_eq!(scan_lines(rig.table.view_at(2_u64).await.unwrap().scan()).await, ROWS);
    let history = rig.table.history(1).await.unwrap();
    assert_eq!(history[0].operation.as_deref(), Some("ALTER TABLE"));
}

#[tokio::test]
async fn an_alteration_that_changes_nothing_makes_no_version() {
    let rig = with_four_files(Mode::PrimaryKey).await;
    let new = Alteration::new;
    for alteration in [new(), new().allow_nulls("v"), new().buckets(1)] {
        assert_eq!(alter(&rig, alteration).await.version.get(), 2);
    }
    assert_eq!(latest_version(&rig).await, 2);
}

#[tokio::test]
async fn only_a_change_that_starts_a_generation_needs_format_version_2() {
    let new = Alteration::new;
    // Each case has the format version, and whether the file is rewritten.
    let cases = [
        (new().add_column(field("c long")), "1", false),
        (new().allow_nulls("v"), "1", false),
        (new().set_property("freshlake.rowGroupRows", "7"), "1", false),
        (new().unset_property("freshlake.pageRows"), "1", false),
        (new().add_field(["s"], field("y long")), "2", false),
        (widening("v"), "2", true),
        (new().rename_column("v", "w"), "2", true),
        (new().drop_column("v"), "2", true),
        (new().buckets(2), "2", true),
    ];
    for (alteration, format_version, rewrites) in cases {
        let context = format!("{alteration:?}");
        let definition = keyed("id long, v int not null, s struct<x long>");
        let rig = Rig::new(definition.property("freshlake.pageRows", "5")).await;
        rig.put(rig.upserts("id v", &["1 2"])).await;
        let files_before = live_files(&rig).await;

        let report = alter(&rig, alteration).await;
        assert_eq!(report.version.get(), 2, "{context}");
        assert_eq!(report.files_rewritten, u64::from(rewrites), "{context}");
        assert_eq!(live_files(&rig).await != files_before, rewrites, "{context}");

        let found = property(&rig, "freshlake.formatVersion").await;
        assert_eq!(found.as_deref(), Some(format_version), "{context}");
        let generation = property(&rig, "freshlake.generation").await;
        assert_eq!(generation.is_some(), format_version == "2", "{context}");
    }
}

#[tokio::test]
async fn aggregates_and_bloom_filters_follow_a_rename_and_lose_a_dropped_column() {
    let definition = keyed("id long, a long, b long")
        .aggregate("a", Aggregate::Sum)
        .aggregate("b", Aggregate::Sum)
        .property("freshlake.bloomFilterColumns", "a,b");
    let rig = Rig::new(definition).await;
    rig.put(rig.upserts("id a b", &["1 10 20"])).await;

    let alteration =
        Alteration::new().drop_column("b").rename_column("a", "total").add_column(field("b long"));
    alter(&rig, alteration).await;
    rig.put(rig.upserts("id total b", &["1 1 2", "1 1 3"])).await;

    assert_eq!(rig.committed().await, ["1 12 3"]);
    assert_eq!(property(&rig, "freshlake.bloomFilterColumns").await.as_deref(), Some("total"));
}
