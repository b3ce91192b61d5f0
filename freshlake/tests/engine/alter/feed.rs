//! The change feed across alterations and restores.

use freshlake::arrow::array::{Array, AsArray, RecordBatch};
use freshlake::arrow::datatypes::{DataType, UInt64Type};
use freshlake::{Alteration, ChangeFeed, ErrorKind, FeedOptions};

use super::tables::*;
use crate::support::fixture::MODES;
use crate::support::rig::{Rig, keyed, lines_of};

/// Each remaining change as `version: before > after`.
async fn read_changes(feed: &mut ChangeFeed) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some(page) = feed.next_page().await.unwrap() {
        let versions = page.changes["version"].as_primitive::<UInt64Type>();
        for (index, version) in versions.values().iter().enumerate() {
            let before = image(&page.changes, "before", index);
            let after = image(&page.changes, "after", index);
            lines.push(format!("{version}: {before} > {after}"));
        }
    }
    lines
}

fn image(changes: &RecordBatch, name: &str, index: usize) -> String {
    let images = changes[name].as_struct();
    if images.is_null(index) {
        return "none".to_owned();
    }
    lines_of(&RecordBatch::from(images.slice(index, 1))).remove(0)
}

fn type_in_images(feed: &ChangeFeed, column: &str) -> DataType {
    let DataType::Struct(fields) = feed.schema().field_with_name("after").unwrap().data_type()
    else {
        panic!("an image is a struct");
    };
    let (_, field) = fields.find(column).unwrap();
    field.data_type().clone()
}

#[tokio::test]
async fn a_value_that_needs_the_wide_type_survives_a_restore_to_the_narrow_one() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, "id long, v int")).await;
        let mut opened_before = rig.open().await.changes(FeedOptions::new()).await.unwrap();
        rig.put(rig.upserts("id v", &["1 10"])).await;
        alter(&rig, widening("v")).await;
        rig.put(rig.upserts("id v", &["2 5000000000"])).await;
        restore(&rig, 1).await;

        let expected = ["1: none > 1 10", "3: none > 2 5000000000", "4: 2 5000000000 > none"];
        assert_eq!(read_changes(&mut opened_before).await, expected, "{mode}");

        // The restore's own changes have images from the version before it.
        let mut of_restore = rig.table.changes(FeedOptions::new().start_at(4_u64)).await.unwrap();
        assert_eq!(type_in_images(&of_restore, "v"), DataType::Int64);
        assert_eq!(read_changes(&mut of_restore).await, &expected[2..], "{mode}");

        let later = rig.table.changes(FeedOptions::new().start_now()).await.unwrap();
        assert_eq!(type_in_images(&later, "v"), DataType::Int32);
    }
}

#[tokio::test]
async fn older_changes_have_the_latest_names_and_nothing_under_a_reused_one() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, "id long, a string, c string")).await;
        rig.put(rig.upserts("id a c", &["1 x old"])).await;
        let alteration = Alteration::new()
            .rename_column("a", "b")
            .drop_column("c")
            .add_column(field("c string"));
        alter(&rig, alteration).await;
        rig.put(rig.upserts("id b c", &["2 y new"])).await;

        let mut whole = rig.table.changes(FeedOptions::new()).await.unwrap();
        assert_eq!(read_changes(&mut whole).await, ["1: none > 1 x -", "3: none > 2 y new"]);
        let mut net = rig.table.changes(FeedOptions::new().start_at(2_u64).net()).await.unwrap();
        assert_eq!(read_changes(&mut net).await, ["3: none > 2 y new"]);

        let mut narrow = rig.table.changes(FeedOptions::new().columns(["b"])).await.unwrap();
        assert_eq!(read_changes(&mut narrow).await, ["1: none > x", "3: none > y"]);
        let error = rig.table.changes(FeedOptions::new().columns(["a"])).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    }
}

#[tokio::test]
async fn a_cursor_inside_a_version_resumes_after_the_key_is_renamed_and_rebucketed() {
    let rig = Rig::new(keyed("id long, v int")).await;
    rig.put(rig.upserts("id v", &["1 10", "2 20", "3 30"])).await;
    let mut feed = rig.table.changes(FeedOptions::new().max_changes(1)).await.unwrap();
    let cursor = feed.next_page().await.unwrap().unwrap().cursor;

    alter(&rig, Alteration::new().rename_column("id", "k").buckets(4)).await;
    rig.put(rig.upserts("k v", &["1 11"])).await;

    let mut feed = rig.table.changes(FeedOptions::new().resume(cursor)).await.unwrap();
    assert_eq!(
        read_changes(&mut feed).await,
        ["1: none > 2 20", "1: none > 3 30", "3: 1 10 > 1 11"]
    );
}
