//! A table has format version 2 as soon as the first release would miswrite it, and no sooner.

use std::path::Path;

use freshlake::store::log::LogReader;
use freshlake::{Aggregate, CommitOptions, Error, Mode, StageOptions, Writer, parse_schema};

use crate::assert_error;
use crate::support::any_store::AnyStore;
use crate::support::fixture::manual;
use crate::support::rig::*;
use crate::support::staging::stage_with;
use crate::support::stores::StoreKind;

const TYPED_COLUMNS: &str = "id long, a string, b string";
const COLUMNS: &str = "id a b";

async fn format_version(rig: &Rig) -> String {
    rig.open().await.config().properties()["freshlake.formatVersion"].clone()
}

async fn has_marker(rig: &Rig) -> bool {
    rig.open().await.config().properties().contains_key("freshlake.partialMarker")
}

async fn latest_version(rig: &Rig) -> u64 {
    rig.table.snapshot().await.unwrap().version().get()
}

#[tokio::test]
async fn only_a_rule_or_a_key_that_crosses_partitions_needs_version_2() {
    let plain = || keyed(TYPED_COLUMNS);
    let cases = [
        (plain(), "1"),
        (plain().mode(Mode::Deduplicate), "1"),
        (plain().key(["id", "a"]).partition_by(["a"]), "1"),
        (plain().sequence_column("a"), "2"),
        (plain().aggregate("a", Aggregate::First), "2"),
        (plain().partition_by(["a"]), "2"),
        (plain().partition_by(["a"]).mode(Mode::Deduplicate), "2"),
        (plain().key(["id", "a"]).partition_by(["a", "b"]), "2"),
    ];
    for (definition, expected) in cases {
        let rig = Rig::new(definition.clone()).await;
        assert_eq!(format_version(&rig).await, expected, "{definition:?}");

        rig.put(rig.upserts(COLUMNS, &["1 x y"])).await;
        rig.compact().await;
        assert_eq!(format_version(&rig).await, expected, "{definition:?}");
    }
}

#[tokio::test]
async fn the_first_partial_write_raises_it_with_one_commit_of_no_rows() {
    let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
    let writer = rig.writer().await;
    let unaware = rig.open().await.writer(manual().shared()).await.unwrap();
    writer.write(rig.upserts(COLUMNS, &["1 x y"])).await.unwrap();
    assert!(!has_marker(&rig).await);

    writer.write(rig.upserts(COLUMNS, &["1 ? z"])).await.unwrap();
    assert_eq!(format_version(&rig).await, "2");
    assert!(has_marker(&rig).await);
    assert_eq!(rig.committed().await, NO_ROWS);

    // Neither a second write nor a writer that was open before commits the marker again.
    writer.write(rig.upserts("id", &["1"]).partial()).await.unwrap();
    unaware.write(rig.upserts("id", &["1"]).partial()).await.unwrap();
    assert_eq!(latest_version(&rig).await, 1);

    rig.assert_commits(&writer, &["1 x z"]).await;
    assert_eq!(rig.open().await.config().schema().fields().len(), 3);
}

#[tokio::test]
async fn a_refused_partial_write_commits_nothing() {
    let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
    let writer = rig.writer().await;
    let one_row = || rig.upserts(COLUMNS, &["1 x y"]);

    for batch in [rig.upserts(COLUMNS, &["? x y"]), rig.upserts("id", &["-"]).partial()] {
        assert_error!(writer.write(batch).await, Error::InvalidRow { .. });
    }
    for batch in [one_row().leave_out("a", [true, true]), one_row().partial().offsets([1, 2])] {
        assert_error!(writer.write(batch).await, Error::InvalidArgument { .. });
    }
    let error = writer.write(one_row().leave_out("nope", [true])).await.unwrap_err();
    assert!(error.to_string().contains("`nope`"), "{error}");

    assert_eq!(writer.close().await.unwrap().get(), 0);
    assert_eq!(format_version(&rig).await, "1");
}

#[tokio::test]
async fn a_staged_partial_write_makes_no_commit_but_its_own() {
    let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
    let batches = [rig.upserts("id b", &["1 z"]).partial()];
    let values = [stage_with(&rig.table, StageOptions::new(), batches).await];
    assert_eq!(latest_version(&rig).await, 0);

    rig.put(rig.upserts(COLUMNS, &["1 x y"])).await;
    rig.table.commit_staged(&values, CommitOptions::new()).await.unwrap();
    assert_eq!(latest_version(&rig).await, 2);
    assert_eq!(rig.committed().await, ["1 x z"]);
}

async fn open_writer(rig: &Rig, store: AnyStore, folder: &Path) -> Writer {
    rig.open().await.writer(store.manual_options(folder).await).await.unwrap()
}

async fn add_column(rig: &Rig, column: &str) {
    rig.table.add_columns(parse_schema(column).unwrap().fields().clone()).await.unwrap();
}

/// Leaves rows of each width in the tail: without the marker, with it, and with a column after it.
async fn write_around_the_marker(rig: &Rig, writer: &Writer) {
    writer.write(rig.upserts("id a", &["1 one", "2 two"])).await.unwrap();

    add_column(rig, "earlier binary").await;
    writer.refresh().await.unwrap();
    writer.write(rig.upserts("id a earlier", &["3 three A"])).await.unwrap();
    writer.write(rig.upserts("id earlier", &["1 B"]).partial()).await.unwrap();

    // This column has the marker's type, so that only its place tells the two apart.
    add_column(rig, "later binary").await;
    writer.refresh().await.unwrap();
    writer.write(rig.upserts("id later", &["3 C"]).partial()).await.unwrap();
    writer.write(rig.upserts("id later", &["4 D"])).await.unwrap();
}

/// What [`write_around_the_marker`] leaves. Binary values show as hexadecimal digits.
const AROUND_THE_MARKER: [&str; 4] = ["1 one 42 -", "2 two - -", "3 three 41 43", "4 - - 44"];

#[tokio::test]
async fn a_durable_tail_reopens_with_rows_from_before_and_after_the_marker() {
    for store in AnyStore::all().into_iter().filter(|store| store.is_durable()) {
        let folder = tempfile::tempdir().unwrap();
        let rig = Rig::new(keyed("id long, a string")).await;
        let writer = open_writer(&rig, store, folder.path()).await;
        write_around_the_marker(&rig, &writer).await;
        assert_eq!(visible(&writer).await, AROUND_THE_MARKER, "{store:?}");
        writer.abandon().await.unwrap();
        drop(writer);

        let writer = open_writer(&rig, store, folder.path()).await;
        rig.assert_commits(&writer, &AROUND_THE_MARKER).await;
    }
}

#[tokio::test]
async fn another_process_reads_such_a_tail_from_its_log() {
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::new(keyed("id long, a string")).await;
    let writer = open_writer(&rig, AnyStore::Usual(StoreKind::Log), folder.path()).await;
    write_around_the_marker(&rig, &writer).await;

    let log = LogReader::open(folder.path()).unwrap();
    let view = rig.open().await.view_with_tail(&log).await.unwrap();
    assert_eq!(scan_lines(view.scan()).await, AROUND_THE_MARKER);
}

#[tokio::test]
async fn a_durable_tail_reopens_after_another_writer_has_set_the_marker() {
    for store in AnyStore::all().into_iter().filter(|store| store.is_durable()) {
        let folder = tempfile::tempdir().unwrap();
        let rig = Rig::new(keyed("id long, a string")).await;
        let writer = open_writer(&rig, store, folder.path()).await;
        writer.write(rig.upserts("id a", &["1 whole"])).await.unwrap();
        writer.abandon().await.unwrap();
        drop(writer);

        rig.put(rig.upserts("id", &["2"]).partial()).await;
        add_column(&rig, "later string").await;
        rig.put(rig.upserts("id later", &["1 theirs", "2 theirs"]).partial()).await;

        // The recovered write is not partial, so it also replaces the column that it never had.
        let writer = open_writer(&rig, store, folder.path()).await;
        rig.assert_commits(&writer, &["1 whole -", "2 - theirs"]).await;
    }
}

#[tokio::test]
async fn a_partial_write_leaves_out_a_column_that_is_added_after_it() {
    let rig = Rig::new(keyed("id long, a string")).await;
    let writer = rig.writer().await;
    writer.write(rig.upserts("id a", &["1 ?", "2 ours"]).partial()).await.unwrap();

    add_column(&rig, "later string").await;
    rig.put(rig.upserts("id a later", &["1 theirs theirs", "2 theirs theirs"])).await;
    rig.assert_commits(&writer, &["1 theirs theirs", "2 ours theirs"]).await;
}
