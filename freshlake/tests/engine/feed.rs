//! The change feed against a naive difference of two scans.

use fastrand::Rng;
use freshlake::arrow::array::{Array, AsArray, RecordBatch};
use freshlake::arrow::datatypes::UInt64Type;
use freshlake::{
    ChangeKind, CompactOptions, Cursor, Error, Expr, FeedOptions, FeedPath, FeedStats, Mode, Table,
    VacuumOptions, col,
};

use crate::assert_error;
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;
use crate::support::model::{Filter, random_changes, random_definition, write_batch};

/// A version, and the images before and after.
pub type Change = (u64, Option<Row>, Option<Row>);

pub fn changes_of(page: &RecordBatch) -> Vec<Change> {
    let image = |side: &str, row| {
        page[side]
            .is_valid(row)
            .then(|| to_rows(&page[side].as_struct().slice(row, 1).into()).remove(0))
    };
    let change = |row| {
        let (before, after) = (image("before", row), image("after", row));
        assert_eq!(
            page["op"].as_string::<i32>().value(row),
            match (&before, &after) {
                (None, _) => "insert",
                (_, None) => "delete",
                _ => "update",
            }
        );
        (page["version"].as_primitive::<UInt64Type>().value(row), before, after)
    };
    (0..page.num_rows()).map(change).collect()
}

pub fn replay(rows: &mut Vec<Row>, changes: Vec<Change>) {
    for (_, before, after) in changes {
        if let Some(before) = before {
            rows.remove(
                rows.iter()
                    .position(|row| *row == before)
                    .expect("a before image is a row of the table"),
            );
        }
        rows.extend(after);
    }
    rows.sort();
}

async fn drain(table: &Table, options: FeedOptions) -> (Vec<Change>, FeedStats) {
    let (mut feed, mut changes) = (table.changes(options).await.unwrap(), Vec::new());
    while let Some(page) = feed.next_page().await.unwrap() {
        changes.extend(changes_of(&page.changes));
    }
    (changes, feed.stats())
}

/// A new feed for every page, from the text of the last cursor.
async fn drain_by_cursor(table: &Table, options: FeedOptions, page_size: usize) -> Vec<Change> {
    let (mut options, mut changes) = (options.max_changes(page_size), Vec::new());
    while let Some(page) = table.changes(options.clone()).await.unwrap().next_page().await.unwrap()
    {
        assert!(page.changes.num_rows() <= page_size);
        changes.extend(changes_of(&page.changes));
        options = options.resume(page.cursor.to_string().parse().unwrap());
    }
    changes
}

fn naive(version: u64, mut before: Vec<Row>, mut after: Vec<Row>, is_keyed: bool) -> Vec<Change> {
    before.retain(|old| {
        after.iter().position(|new| new == old).map(|same| after.remove(same)).is_none()
    });
    let mut changes: Vec<_> = before
        .into_iter()
        .map(|old| {
            let new = after
                .iter()
                .position(|new| is_keyed && new.key() == old.key())
                .map(|index| after.remove(index));
            (version, Some(old), new)
        })
        .collect();
    changes.extend(after.into_iter().map(|new| (version, None, Some(new))));
    changes.sort();
    changes
}

fn entry_path(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

#[tokio::test]
async fn both_paths_and_every_page_size_agree_with_a_naive_difference() {
    for (seed, mode) in (0..3).flat_map(|seed| MODES.map(|mode| (seed, mode))) {
        let (mut rng, store, is_keyed) =
            (Rng::with_seed(seed), FaultyStore::default(), mode != Mode::Append);
        let table = Table::create(
            store.location(),
            random_definition(&mut rng, mode).property("delta.checkpointInterval", "1000"),
        )
        .await
        .unwrap();
        let writer = writer(&table).await;
        for step in 0..9 {
            match step % 5 {
                2 => _ = table.delete(Filter::random(&mut rng, 0).expr()).await.unwrap(),
                3 => {
                    _ = table
                        .update(
                            [("v", Expr::parse("v % 7").unwrap())],
                            Filter::random(&mut rng, 0).expr(),
                        )
                        .await
                        .unwrap()
                }
                4 => _ = table.compact(CompactOptions::new()).await.unwrap(),
                _ => {
                    writer.write(write_batch(&random_changes(&mut rng, is_keyed))).await.unwrap();
                    let path = entry_path(writer.commit().await.unwrap().version().get());
                    // As another writer would have added them.
                    if step == 1 {
                        store
                            .write(
                                &path,
                                String::from_utf8(store.read(&path).await)
                                    .unwrap()
                                    .replace("freshlake.", "other."),
                            )
                            .await;
                    }
                }
            }
        }
        let (context, mut scans) = (format!("seed {seed}, {mode}"), Vec::new());
        for version in 0..=table.snapshot().await.unwrap().version().get() {
            scans.push(sorted(table.view_at(version).await.unwrap().scan()).await);
        }
        let in_order = |mut changes: Vec<Change>| {
            changes.sort();
            changes
        };
        let (changes, last) = (drain(&table, FeedOptions::new()).await.0, scans.len() - 1);
        let expected: Vec<_> = (1..=last)
            .flat_map(|version| {
                naive(version as u64, scans[version - 1].clone(), scans[version].clone(), is_keyed)
            })
            .collect();
        assert_eq!(in_order(changes.clone()), expected, "{context}");
        if is_keyed {
            let is_partitioned = !table.config().partition_by().is_empty();
            let place = |(version, before, after): &Change| {
                before.as_ref().or(after.as_ref()).map(|row| {
                    (
                        *version,
                        is_partitioned.then(|| row.p.replace('é', "%")),
                        row.id,
                        row.p.clone(),
                    )
                })
            };
            assert!(changes.is_sorted_by_key(place), "{context}");
        }
        for page_size in 1..=14 {
            let options =
                if page_size % 2 == 0 { FeedOptions::new().exact() } else { FeedOptions::new() };
            assert_eq!(
                drain(&table, options.clone().max_changes(page_size)).await.0,
                changes,
                "{context}, pages of {page_size}"
            );
            if page_size < 4 {
                assert_eq!(
                    drain_by_cursor(&table, options, page_size).await,
                    changes,
                    "{context}, pages of {page_size}"
                );
            }
        }
        let net = drain_by_cursor(&table, FeedOptions::new().start_at(3).net(), 5).await;
        assert_eq!(
            in_order(net),
            naive(last as u64, scans[2].clone(), scans[last].clone(), is_keyed),
            "{context}"
        );
        let deletes = drain(&table, FeedOptions::new().kinds([ChangeKind::Delete])).await.0;
        assert_eq!(
            deletes,
            changes.iter().filter(|change| change.2.is_none()).cloned().collect::<Vec<_>>()
        );
        let mut replayed = Vec::new();
        replay(&mut replayed, changes);
        assert_eq!(replayed, scans[last], "{context}");
    }
}

/// A table of `files` files of 20 rows, whose last commit updates 10 rows of the first.
async fn with_last_commit(mode: Mode, files: i64) -> (Table, FeedOptions) {
    let writer = writer(&table(mode).await).await;
    for file in 0..files {
        put(&writer, (0..20).map(|id| (20 * file + id, 0))).await;
    }
    put(&writer, (0..10).map(|id| (id, 1))).await;
    (writer.table().clone(), FeedOptions::new().start_at(files as u64 + 1))
}

#[tokio::test]
async fn the_footprint_path_costs_what_the_commit_does() {
    for mode in KEYED {
        let ((small, of_small), (large, of_large)) =
            (with_last_commit(mode, 1).await, with_last_commit(mode, 100).await);
        let stats = drain(&large, of_large.clone()).await.1;
        assert_eq!(stats, drain(&small, of_small.clone()).await.1);
        assert_eq!(
            (stats.path, stats.log_entries_read, stats.file_entries_compared, stats.images_built),
            (FeedPath::Footprint, 1, 3, 10)
        );
        let exact = [
            drain(&small, of_small.exact()).await.1,
            drain(&large, of_large.clone().exact()).await.1,
        ];
        assert!(
            exact[1].path == FeedPath::Exact
                && exact[1].file_entries_compared > 30 * exact[0].file_entries_compared
        );

        let mut feed = large.changes(of_large.clone().max_changes(1)).await.unwrap();
        assert!(feed.next_page().await.unwrap().unwrap().has_more);
        let one = feed.stats();
        assert_eq!(
            (
                one.log_entries_read,
                one.images_built,
                one.candidate_rows_examined,
                one.peak_scan_target_rows
            ),
            (1, 1, 4, 2)
        );
        let paged = drain(&large, of_large.max_changes(1)).await.1;
        assert_eq!((paged.log_entries_read, paged.candidate_rows_examined), (1, 20));
    }
}

#[tokio::test]
async fn a_commit_with_doubtful_tags_takes_the_exact_path() {
    let edits = [
        ("freshlake.operation", "other"),
        ("\"freshlake.actions\":\"", "\"freshlake.actions\":\"x"),
        ("\"freshlake.operation\":\"STREAMING UPDATE", "\"freshlake.operation\":\"STREAM"),
        ("\"freshlake.operation\":\"STREAMING UPDATE", "\"freshlake.operation\":\"OPTIMIZE"),
        ("freshlake.bucket", "other"),
        ("\"partitionValues\":{},", ""),
    ];
    for (from, to) in edits {
        let store = FaultyStore::default();
        let writer =
            writer(&Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap())
                .await;
        for value in 0..2 {
            put(&writer, [(1, value)]).await;
        }
        store
            .write(
                &entry_path(2),
                String::from_utf8(store.read(&entry_path(2)).await).unwrap().replace(from, to),
            )
            .await;
        let (changes, stats) =
            drain(&Table::open(store.location()).await.unwrap(), FeedOptions::new().start_at(2))
                .await;
        assert_eq!(
            (changes, stats.path),
            (vec![(2, Some(Row::new(1, 0)), Some(Row::new(1, 1)))], FeedPath::Exact),
            "{from}"
        );
    }
}

#[tokio::test]
async fn each_bad_cursor_has_its_own_error() {
    let (table, options) = with_last_commit(Mode::PrimaryKey, 1).await;
    let cursor = table
        .changes(options.max_changes(1))
        .await
        .unwrap()
        .next_page()
        .await
        .unwrap()
        .unwrap()
        .cursor;
    let (text, resume) = (cursor.to_string(), || FeedOptions::new().resume(cursor.clone()));
    for at in 0..text.len() {
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        assert_error!(
            [&text[..at], other, &text[at + 1..]].concat().parse::<Cursor>(),
            Error::InvalidCursor
        );
    }
    assert_error!(
        with_last_commit(Mode::PrimaryKey, 1).await.0.changes(resume()).await,
        Error::CursorOfAnotherTable
    );
    assert_error!(table.changes(resume().columns(["id"])).await, Error::CursorOfAnotherFilter);
    table.compact(CompactOptions::new()).await.unwrap();
    table.vacuum(VacuumOptions::new().retain(std::time::Duration::ZERO).force()).await.unwrap();
    assert_error!(table.changes(resume()).await.unwrap().next_page().await, Error::HistoryGone { version, .. } if version.get() == 2);
}

#[tokio::test]
async fn a_poll_never_mixes_two_tables() {
    async fn fill(location: freshlake::Location, value: i64) {
        let writer =
            writer(&Table::create(location, definition(Mode::PrimaryKey)).await.unwrap()).await;
        for id in 0..2 {
            put(&writer, [(id, value)]).await;
        }
    }
    for paused_at in 0..14 {
        let store = FaultyStore::default();
        fill(store.healthy(), 1).await;
        let table = Table::open(store.location()).await.unwrap();
        let (mut feed, paths, replacer, mut calls) = (
            table.changes(FeedOptions::new()).await.unwrap(),
            files(&table, "").await,
            store.clone(),
            0..,
        );
        store.pause(move |_, _| {
            let (store, paths) = (replacer.clone(), paths.clone());
            (calls.next() == Some(paused_at)).then(|| {
                Box::pin(async move {
                    for path in paths {
                        store.remove(&path).await;
                    }
                    fill(store.healthy(), 2).await;
                }) as _
            })
        });
        match feed.next_page().await {
            Ok(page) => assert_eq!(
                changes_of(&page.unwrap().changes),
                [(1, None, Some(Row::new(0, 1))), (2, None, Some(Row::new(1, 1)))]
            ),
            Err(error) => assert!(matches!(error, Error::TableReplaced { .. }), "{error}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_baseline_and_its_cursor_miss_nothing() {
    use freshlake::futures::TryStreamExt;
    let table = Table::create(in_memory(), definition(Mode::Deduplicate).partition_by(["p"]))
        .await
        .unwrap();
    let (writer, options) =
        (writer(&table).await, FeedOptions::new().partition("p", "a").end_at(6));
    put(&writer, [(0, 0), (1, 0)]).await;
    let (view, cursor) = table.baseline(options.clone()).await.unwrap();
    let following = tokio::spawn(
        table
            .changes(options.resume(cursor))
            .await
            .unwrap()
            .follow(std::time::Duration::from_secs(1))
            .try_collect::<Vec<_>>(),
    );
    for round in 1..=5 {
        writer.write(batch(&[Row { p: "b".into(), ..Row::new(0, round) }])).await.unwrap();
        put(&writer, [(round, round), (0, round)]).await;
        tokio::time::sleep(std::time::Duration::from_millis(700)).await;
    }
    let mut rows = sorted(view.scan()).await;
    following
        .await
        .unwrap()
        .unwrap()
        .iter()
        .for_each(|page| replay(&mut rows, changes_of(&page.changes)));
    assert_eq!(rows, sorted(table.view().await.unwrap().scan().filter(col("p").eq("a"))).await);
}

#[tokio::test]
async fn pages_and_reads_follow_the_byte_budget() {
    let writer = writer(&table(Mode::PrimaryKey).await).await;
    let rows: Vec<_> = (0..3000)
        .map(|id| Row {
            s: Some(format!("{id:0width$}", width = if id == 5 { 50_000 } else { 500 })),
            ..Row::new(id, 0)
        })
        .collect();
    writer.write(batch(&rows)).await.unwrap();
    writer.commit().await.unwrap();
    let (mut feed, mut sizes) = (
        writer.table().changes(FeedOptions::new().max_page_bytes(10_000)).await.unwrap(),
        Vec::new(),
    );
    while let Some(page) = feed.next_page().await.unwrap() {
        sizes.push(page.changes.num_rows());
    }
    assert_eq!((&sizes[..2], sizes.iter().sum::<usize>()), (&[5, 1][..], 3000));
    assert!(
        sizes.iter().all(|&size| size <= 20) && feed.stats().peak_scan_target_rows <= 160,
        "{:?}",
        feed.stats()
    );
}

#[tokio::test]
async fn equal_rows_cancel_even_when_they_must_be_spilled() {
    let writer = writer(&table(Mode::Append).await).await;
    let rows: Vec<_> = (0..4000)
        .map(|id| Row { s: Some(format!("{:0500}", id / 2)), ..Row::new(id / 2, 0) })
        .collect();
    writer.write(batch(&rows)).await.unwrap();
    // Every row is written anew, and all but two as they were.
    writer
        .update(
            [("v", Expr::parse("CASE WHEN id = 7 THEN 1 ELSE v END").unwrap())],
            freshlake::lit(true),
        )
        .await
        .unwrap();
    let (old, new) = (
        (2, Some(rows[14].clone()), None),
        (2, None, Some(Row { v: Some(1), ..rows[14].clone() })),
    );
    assert_eq!(
        drain(writer.table(), FeedOptions::new().start_at(2).max_page_bytes(1000)).await.0,
        [old.clone(), old, new.clone(), new]
    );
}

#[tokio::test]
async fn a_feed_from_now_has_only_later_commits() {
    let table = table(Mode::PrimaryKey).await;
    let writer = writer(&table).await;
    put(&writer, [(1, 1)]).await;
    let mut feed = table.changes(FeedOptions::new().start_now()).await.unwrap();
    put(&writer, [(2, 2)]).await;
    let page = feed.next_page().await.unwrap().unwrap();
    assert_eq!(changes_of(&page.changes), [(2, None, Some(Row::new(2, 2)))]);
    assert_error!(
        table.baseline(FeedOptions::new().columns(["absent"])).await,
        Error::InvalidExpression { .. }
    );
}
