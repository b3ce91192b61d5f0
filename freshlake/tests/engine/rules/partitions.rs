//! Keys that cross partitions: a row has one partition at a time, and moves between them.

use freshlake::arrow::array::{Array, AsArray, RecordBatch};
use freshlake::{Error, FeedOptions, Mode, TableDefinition, col, lit, parse_schema};

use crate::assert_error;
use crate::support::fixture::KEYED;
use crate::support::rig::*;

const COLUMNS: &str = "id day v";

/// The table `(id, day, v)`, keyed by `id` and partitioned by `day`, with two rows in `mon`.
async fn by_day(mode: Mode) -> Rig {
    let schema = parse_schema("id long, day string, v string").unwrap();
    let definition = TableDefinition::new(schema).key(["id"]).mode(mode).partition_by(["day"]);
    let rig = Rig::new(definition).await;
    rig.put(rig.upserts(COLUMNS, &["1 mon a", "2 mon a"])).await;
    rig
}

/// The changes after those of [`by_day`], as in `update: 1 mon a > 1 tue b`.
async fn later_changes(rig: &Rig, options: FeedOptions) -> Vec<String> {
    let mut feed = rig.table.changes(options.start_at(2_u64)).await.unwrap();
    let mut changes = Vec::new();
    while let Some(page) = feed.next_page().await.unwrap() {
        for row in 0..page.changes.num_rows() {
            changes.push(describe_change(&page.changes, row));
        }
    }
    changes
}

fn describe_change(page: &RecordBatch, row: usize) -> String {
    let mut images = Vec::new();
    for column in ["before", "after"] {
        let structs = page[column].as_struct();
        if structs.is_valid(row) {
            images.extend(lines_of(&RecordBatch::from(structs.slice(row, 1))));
        }
    }
    format!("{}: {}", page["op"].as_string::<i32>().value(row), images.join(" > "))
}

#[tokio::test]
async fn a_row_moves_and_no_filter_finds_it_where_it_was() {
    for mode in KEYED {
        for batching in Batching::ALL {
            let rig = by_day(mode).await;
            let writer = rig.writer().await;
            rig.write(&writer, batching, COLUMNS, &["1 tue b", "1 - c", "1 wed d"]).await;

            let view = writer.view().await.unwrap();
            assert_eq!(ids_where(&view, "day = 'mon'").await, ["2"]);
            assert_eq!(ids_where(&view, "day = 'wed'").await, ["1"]);
            for filter in ["day = 'tue'", "day IS NULL", "id = 1 AND day = 'mon'"] {
                assert_eq!(ids_where(&view, filter).await, NO_ROWS, "{filter}");
            }
            assert_eq!(lines_of(&view.get(&rig.rows("id", &["1"])).await.unwrap()), ["1 wed d"]);
            rig.assert_commits(&writer, &["1 wed d", "2 mon a"]).await;
        }
    }
}

#[tokio::test]
async fn a_shard_is_a_bucket_of_all_partitions_and_files_go_into_their_folders() {
    for mode in KEYED {
        let rig = by_day(mode).await;
        let writer = rig.writer().await;
        writer.write(rig.upserts(COLUMNS, &["3 tue a", "4 wed a"])).await.unwrap();
        writer.commit().await.unwrap();

        let snapshot = rig.table.snapshot().await.unwrap();
        let shards: Vec<String> = snapshot.watermarks().map(|(id, _)| id.to_string()).collect();
        assert_eq!(shards, ["bucket-0"]);
        assert_eq!(snapshot.config().buckets(), 1);

        let mut folders: Vec<String> =
            snapshot.files().map(|file| file.path.split('/').next().unwrap().to_owned()).collect();
        folders.sort();
        assert_eq!(folders, ["day=mon", "day=tue", "day=wed"]);
    }
}

#[tokio::test]
async fn a_delete_needs_only_the_key_and_its_partition_cell_is_ignored() {
    for mode in KEYED {
        let rig = by_day(mode).await;
        rig.put(rig.upserts(COLUMNS, &["3 mon a"])).await;
        let writer = rig.writer().await;
        writer.write(rig.deletes("id", &["1"])).await.unwrap();
        // The second value could name no folder.
        let too_long = format!("3 {}", "x".repeat(300));
        writer.write(rig.deletes("id day", &["2 fri", too_long.as_str()])).await.unwrap();
        rig.assert_commits(&writer, &NO_ROWS).await;
    }
}

#[tokio::test]
async fn a_partial_write_that_leaves_out_the_partition_follows_its_row() {
    let rig = by_day(Mode::PrimaryKey).await;
    let writer = rig.writer().await;
    writer.write(rig.upserts("id v", &["1 b", "2 b", "3 b"]).partial()).await.unwrap();
    assert_eq!(ids_where(&writer.view().await.unwrap(), "day = 'mon'").await, ["1", "2"]);

    rig.lose_race(&writer, rig.update("day = 'tue'", "id = 2")).await;
    rig.assert_commits(&writer, &["1 mon b", "2 tue b", "3 - b"]).await;
}

#[tokio::test]
async fn the_feed_shows_a_move_as_one_update_and_to_one_partition_as_its_half() {
    for mode in KEYED {
        let rig = by_day(mode).await;
        rig.put(rig.upserts(COLUMNS, &["1 tue b"])).await;

        for all in [FeedOptions::new(), FeedOptions::new().exact(), FeedOptions::new().net()] {
            let of_day = |day: &str| all.clone().partition("day", day);
            let update = ["update: 1 mon a > 1 tue b"];
            assert_eq!(later_changes(&rig, all.clone()).await, update);
            assert_eq!(later_changes(&rig, of_day("mon").partition("day", "tue")).await, update);
            assert_eq!(later_changes(&rig, of_day("mon")).await, ["delete: 1 mon a"]);
            assert_eq!(later_changes(&rig, of_day("tue")).await, ["insert: 1 tue b"]);
            assert_eq!(later_changes(&rig, of_day("wed")).await, NO_ROWS);
        }
    }
}

#[tokio::test]
async fn an_update_of_the_partition_column_moves_rows() {
    for mode in KEYED {
        let rig = by_day(mode).await;
        rig.update("day = CASE WHEN id = 1 THEN 'tue' ELSE NULL END", "day = 'mon'").await;
        assert_eq!(rig.committed().await, ["1 tue a", "2 - a"]);
        let view = rig.table.view().await.unwrap();
        assert_eq!(ids_where(&view, "day = 'tue'").await, ["1"]);
        assert_eq!(ids_where(&view, "day = 'mon'").await, NO_ROWS);

        let mut changes = later_changes(&rig, FeedOptions::new()).await;
        changes.sort();
        assert_eq!(changes, ["update: 1 mon a > 1 tue a", "update: 2 mon a > 2 - a"]);

        // A later write finds the rows in their new partitions.
        let writer = rig.writer().await;
        writer.write(rig.upserts(COLUMNS, &["1 mon b", "2 mon b"])).await.unwrap();
        rig.assert_commits(&writer, &["1 mon b", "2 mon b"]).await;
    }
}

#[tokio::test]
async fn an_update_sets_neither_a_key_column_nor_a_value_that_names_no_folder() {
    let definition = keyed("id long, day string, v string").key(["id", "day"]);
    let rig = Rig::new(definition.partition_by(["day", "v"])).await;
    rig.put(rig.upserts(COLUMNS, &["1 mon a"])).await;

    assert_error!(
        rig.table.update([("day", lit("tue"))], col("id").eq(1)).await,
        Error::InvalidExpression { .. }
    );
    let error = rig.table.update([("v", lit(""))], col("id").eq(1)).await.unwrap_err();
    assert!(error.to_string().contains("`v`"), "{error}");
    assert_eq!(rig.committed().await, ["1 mon a"]);
}
