//! The change feed against a naive difference of two scans.

use std::time::Duration;

use fastrand::Rng;
use freshlake::futures::{FutureExt, TryStreamExt};
use freshlake::{
    ChangeKind, CompactOptions, Cursor, Error, Expr, FeedOptions, FeedPath, FeedStats, Location,
    Mode, Table, VacuumOptions, col, lit,
};

use crate::assert_error;
use crate::support::changes::{RowChange, changes_of, first_page, replay};
use crate::support::delta_log::replace_in_entry;
use crate::support::faulty_store::FaultyStore;
use crate::support::filter::Filter;
use crate::support::fixture::*;
use crate::support::model::write_batch;
use crate::support::random::{random_changes, random_definition};

/// All that a feed gave, and what that cost.
struct Drained {
    changes: Vec<RowChange>,
    stats: FeedStats,
}

async fn drain(table: &Table, options: FeedOptions) -> Drained {
    let mut feed = table.changes(options).await.unwrap();
    let mut changes = Vec::new();
    while let Some(page) = feed.next_page().await.unwrap() {
        changes.extend(changes_of(&page.changes));
    }
    Drained { changes, stats: feed.stats() }
}

/// Opens a new feed for every page, from the text of the last cursor.
async fn drain_by_cursor(table: &Table, options: FeedOptions, page_size: usize) -> Vec<RowChange> {
    let mut options = options.max_changes(page_size);
    let mut changes = Vec::new();
    loop {
        let mut feed = table.changes(options.clone()).await.unwrap();
        let Some(page) = feed.next_page().await.unwrap() else { return changes };

        assert!(page.changes.num_rows() <= page_size);
        changes.extend(changes_of(&page.changes));
        options = options.resume(page.cursor.to_string().parse().unwrap());
    }
}

/// The changes between two scans, sorted.
fn naive_difference(version: u64, before: &[Row], after: &[Row], is_keyed: bool) -> Vec<RowChange> {
    // Equal rows cancel each other, one for one.
    let mut added = after.to_vec();
    let mut removed = Vec::new();
    for old in before {
        if let Some(index) = added.iter().position(|new| new == old) {
            added.remove(index);
        } else {
            removed.push(old.clone());
        }
    }

    // Of the rest, a removed and an added row with the same key are an update.
    let mut changes = Vec::new();
    for old in removed {
        let successor = added.iter().position(|new| is_keyed && new.key() == old.key());
        changes.push(match successor {
            Some(index) => RowChange::update(version, old, added.remove(index)),
            None => RowChange::delete(version, old),
        });
    }
    changes.extend(added.into_iter().map(|new| RowChange::insert(version, new)));
    in_order(changes)
}

fn in_order(mut changes: Vec<RowChange>) -> Vec<RowChange> {
    changes.sort();
    changes
}

/// A table of a random layout, after some random writes, deletes, updates and a compaction.
async fn random_history(seed: u64, mode: Mode) -> Table {
    let mut rng = Rng::with_seed(seed);
    let store = FaultyStore::default();
    let definition = random_definition(&mut rng, mode).property("delta.checkpointInterval", "1000");
    let table = Table::create(store.location(), definition).await.unwrap();
    let writer = writer(&table).await;

    for step in 0..9 {
        match step % 5 {
            2 => {
                table.delete(Filter::random(&mut rng, 0).expr()).await.unwrap();
            }
            3 => {
                let new_value = Expr::parse("v % 7").unwrap();
                let filter = Filter::random(&mut rng, 0).expr();
                table.update([("v", new_value)], filter).await.unwrap();
            }
            4 => {
                table.compact(CompactOptions::new()).await.unwrap();
            }
            _ => {
                let changes = random_changes(&mut rng, mode != Mode::Append);
                writer.write(write_batch(&changes)).await.unwrap();
                let version = writer.commit().await.unwrap().version().get();
                // One commit loses Freshlake's tags, as if another engine had made it.
                if step == 1 {
                    replace_in_entry(&store, version, "freshlake.", "other.").await;
                }
            }
        }
    }
    table
}

/// Whether the changes come by version, then by partition folder, and then by key.
fn is_in_feed_order(changes: &[RowChange], is_partitioned: bool) -> bool {
    changes.iter().is_sorted_by_key(|change| {
        let row = change.before.as_ref().or(change.after.as_ref()).unwrap();
        // In a folder's name `é` is escaped, so it sorts as `%` does.
        let folder = is_partitioned.then(|| row.p.replace('é', "%"));
        (change.version, folder, row.id, row.p.clone())
    })
}

#[tokio::test]
async fn both_paths_and_every_page_size_agree_with_a_naive_difference() {
    for seed in 0..3 {
        for mode in MODES {
            check_feed_of_random_history(seed, mode).await;
        }
    }
}

async fn check_feed_of_random_history(seed: u64, mode: Mode) {
    let context = format!("seed {seed}, {mode}");
    let is_keyed = mode != Mode::Append;
    let table = random_history(seed, mode).await;

    let mut scans = Vec::new();
    for version in 0..=table.snapshot().await.unwrap().version().get() {
        scans.push(sorted(table.view_at(version).await.unwrap().scan()).await);
    }
    let last = scans.len() - 1;

    // The whole feed.
    let changes = drain(&table, FeedOptions::new()).await.changes;
    let mut expected = Vec::new();
    for (version, pair) in (1..).zip(scans.windows(2)) {
        expected.extend(naive_difference(version, &pair[0], &pair[1], is_keyed));
    }
    assert_eq!(in_order(changes.clone()), expected, "{context}");
    if is_keyed {
        let is_partitioned = !table.config().partition_by().is_empty();
        assert!(is_in_feed_order(&changes, is_partitioned), "{context}");
    }

    // The same in pages, on the two paths in turn.
    for page_size in 1..=14 {
        let options =
            if page_size % 2 == 0 { FeedOptions::new().exact() } else { FeedOptions::new() };
        let paged = drain(&table, options.clone().max_changes(page_size)).await.changes;
        assert_eq!(paged, changes, "{context}, pages of {page_size}");
        if page_size < 4 {
            let resumed = drain_by_cursor(&table, options, page_size).await;
            assert_eq!(resumed, changes, "{context}, pages of {page_size}");
        }
    }

    let net = drain_by_cursor(&table, FeedOptions::new().start_at(3).net(), 5).await;
    let expected_net = naive_difference(last as u64, &scans[2], &scans[last], is_keyed);
    assert_eq!(in_order(net), expected_net, "{context}");

    let deletes = drain(&table, FeedOptions::new().kinds([ChangeKind::Delete])).await.changes;
    let expected_deletes: Vec<_> =
        changes.iter().filter(|change| change.after.is_none()).cloned().collect();
    assert_eq!(deletes, expected_deletes);

    let mut replayed = Vec::new();
    replay(&mut replayed, changes);
    assert_eq!(replayed, scans[last], "{context}");
}

/// A table of `files` files of 20 rows, whose last commit updates 10 rows of the first, and the
/// options of a feed that has only that commit.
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
        let (small, small_options) = with_last_commit(mode, 1).await;
        let (large, large_options) = with_last_commit(mode, 100).await;

        let stats = drain(&large, large_options.clone()).await.stats;
        assert_eq!(stats, drain(&small, small_options.clone()).await.stats);
        assert_eq!(stats.path, FeedPath::Footprint);
        assert_eq!(stats.log_entries_read, 1);
        assert_eq!(stats.file_entries_compared, 3);
        assert_eq!(stats.images_built, 10);

        // The exact path's cost grows with the table.
        let small_exact = drain(&small, small_options.exact()).await.stats;
        let large_exact = drain(&large, large_options.clone().exact()).await.stats;
        assert_eq!(large_exact.path, FeedPath::Exact);
        assert!(large_exact.file_entries_compared > 30 * small_exact.file_entries_compared);

        // A page of one change looks at only a few rows.
        let mut feed = large.changes(large_options.clone().max_changes(1)).await.unwrap();
        assert!(feed.next_page().await.unwrap().unwrap().has_more);
        let one_page = feed.stats();
        assert_eq!(one_page.log_entries_read, 1);
        assert_eq!(one_page.images_built, 1);
        assert_eq!(one_page.candidate_rows_examined, 4);
        assert_eq!(one_page.peak_scan_target_rows, 2);

        let all_pages = drain(&large, large_options.max_changes(1)).await.stats;
        assert_eq!(all_pages.log_entries_read, 1);
        assert_eq!(all_pages.candidate_rows_examined, 20);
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
        let table = Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap();
        let writer = writer(&table).await;
        for value in 0..2 {
            put(&writer, [(1, value)]).await;
        }
        replace_in_entry(&store, 2, from, to).await;

        let reopened = Table::open(store.location()).await.unwrap();
        let feed = drain(&reopened, FeedOptions::new().start_at(2)).await;
        assert_eq!(feed.changes, [RowChange::update(2, Row::new(1, 0), Row::new(1, 1))], "{from}");
        assert_eq!(feed.stats.path, FeedPath::Exact, "{from}");
    }
}

#[tokio::test]
async fn each_bad_cursor_has_its_own_error() {
    let (table, options) = with_last_commit(Mode::PrimaryKey, 1).await;
    let cursor = first_page(&table, options.max_changes(1)).await.cursor;
    let resume = || FeedOptions::new().resume(cursor.clone());

    let text = cursor.to_string();
    for at in 0..text.len() {
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        let damaged = [&text[..at], other, &text[at + 1..]].concat();
        assert_error!(damaged.parse::<Cursor>(), Error::InvalidCursor);
    }

    let (other_table, _) = with_last_commit(Mode::PrimaryKey, 1).await;
    assert_error!(other_table.changes(resume()).await, Error::CursorOfAnotherTable);
    assert_error!(table.changes(resume().columns(["id"])).await, Error::CursorOfAnotherFilter);

    table.compact(CompactOptions::new()).await.unwrap();
    table.vacuum(VacuumOptions::new().retain(Duration::ZERO).force()).await.unwrap();
    let mut feed = table.changes(resume()).await.unwrap();
    assert_error!(feed.next_page().await, Error::HistoryGone { version, .. } if version.get() == 2);
}

#[tokio::test]
async fn a_poll_never_mixes_two_tables() {
    async fn create_with_two_commits(location: Location, value: i64) {
        let table = Table::create(location, definition(Mode::PrimaryKey)).await.unwrap();
        let writer = writer(&table).await;
        for id in 0..2 {
            put(&writer, [(id, value)]).await;
        }
    }

    async fn replace_table(store: FaultyStore, old_paths: Vec<String>) {
        for path in old_paths {
            store.remove(&path).await;
        }
        create_with_two_commits(store.healthy(), 2).await;
    }

    // The table is replaced just before each of the poll's storage calls in turn.
    for paused_at in 0..14 {
        let store = FaultyStore::default();
        create_with_two_commits(store.healthy(), 1).await;
        let table = Table::open(store.location()).await.unwrap();
        let mut feed = table.changes(FeedOptions::new()).await.unwrap();

        let paths = files(&table, "").await;
        let same_store = store.clone();
        let mut calls = 0..;
        store.pause(move |_, _| {
            let is_due = calls.next() == Some(paused_at);
            is_due.then(|| replace_table(same_store.clone(), paths.clone()).boxed())
        });

        match feed.next_page().await {
            Ok(page) => assert_eq!(
                changes_of(&page.unwrap().changes),
                [RowChange::insert(1, Row::new(0, 1)), RowChange::insert(2, Row::new(1, 1))]
            ),
            Err(error) => assert!(matches!(error, Error::TableReplaced { .. }), "{error}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_baseline_and_its_cursor_miss_nothing() {
    let table = table_with(definition(Mode::Deduplicate).partition_by(["p"])).await;
    let writer = writer(&table).await;
    put(&writer, [(0, 0), (1, 0)]).await;

    let options = FeedOptions::new().partition("p", "a").end_at(6);
    let (view, cursor) = table.baseline(options.clone()).await.unwrap();
    let feed = table.changes(options.resume(cursor)).await.unwrap();
    let following = tokio::spawn(feed.follow(Duration::from_secs(1)).try_collect::<Vec<_>>());

    for round in 1..=5 {
        writer.write(batch(&[Row { p: "b".into(), ..Row::new(0, round) }])).await.unwrap();
        put(&writer, [(round, round), (0, round)]).await;
        tokio::time::sleep(Duration::from_millis(700)).await;
    }

    let mut rows = sorted(view.scan()).await;
    for page in following.await.unwrap().unwrap() {
        replay(&mut rows, changes_of(&page.changes));
    }
    assert_eq!(rows, sorted(table.view().await.unwrap().scan().filter(col("p").eq("a"))).await);
}

#[tokio::test]
async fn pages_and_reads_follow_the_byte_budget() {
    let writer = writer(&table(Mode::PrimaryKey).await).await;
    // The sixth row alone is larger than a page.
    let row = |id: i64| {
        let width = if id == 5 { 50_000 } else { 500 };
        Row { s: Some(format!("{id:0width$}")), ..Row::new(id, 0) }
    };
    let rows: Vec<_> = (0..3000).map(row).collect();
    writer.write(batch(&rows)).await.unwrap();
    writer.commit().await.unwrap();

    let mut feed = writer.table().changes(FeedOptions::new().max_page_bytes(10_000)).await.unwrap();
    let mut sizes = Vec::new();
    while let Some(page) = feed.next_page().await.unwrap() {
        sizes.push(page.changes.num_rows());
    }

    let stats = feed.stats();
    assert_eq!(sizes[..2], [5, 1]);
    assert_eq!(sizes.iter().sum::<usize>(), 3000);
    assert!(sizes.iter().all(|&size| size <= 20), "{stats:?}");
    assert!(stats.peak_scan_target_rows <= 160, "{stats:?}");
}

#[tokio::test]
async fn equal_rows_cancel_even_when_they_must_be_spilled() {
    let writer = writer(&table(Mode::Append).await).await;
    // Each row is there twice.
    let rows: Vec<_> = (0..4000)
        .map(|id| Row { s: Some(format!("{:0500}", id / 2)), ..Row::new(id / 2, 0) })
        .collect();
    writer.write(batch(&rows)).await.unwrap();

    // The update writes every row again, and changes only two.
    let new_value = Expr::parse("CASE WHEN id = 7 THEN 1 ELSE v END").unwrap();
    writer.update([("v", new_value)], lit(true)).await.unwrap();

    let old = RowChange::delete(2, rows[14].clone());
    let new = RowChange::insert(2, Row { v: Some(1), ..rows[14].clone() });
    let feed = drain(writer.table(), FeedOptions::new().start_at(2).max_page_bytes(1000)).await;
    assert_eq!(feed.changes, [old.clone(), old, new.clone(), new]);
}

#[tokio::test]
async fn a_feed_from_now_has_only_later_commits() {
    let table = table(Mode::PrimaryKey).await;
    let writer = writer(&table).await;
    put(&writer, [(1, 1)]).await;

    let mut feed = table.changes(FeedOptions::new().start_now()).await.unwrap();
    put(&writer, [(2, 2)]).await;
    let page = feed.next_page().await.unwrap().unwrap();
    assert_eq!(changes_of(&page.changes), [RowChange::insert(2, Row::new(2, 2))]);

    assert_error!(
        table.baseline(FeedOptions::new().columns(["absent"])).await,
        Error::InvalidExpression { .. }
    );
}
