//! Giving a key to an append table.

use freshlake::futures::FutureExt;
use freshlake::{AlterReport, Alteration, Error, Mode, Result};

use super::tables::*;
use crate::assert_error;
use crate::support::fixture::{KEYED, manual};
use crate::support::held_commit::HeldCommit;
use crate::support::rig::Rig;

const COLUMNS: &str = "id v";

/// It has no watermark, since only shared writers have written it.
async fn without_key(buckets: u32) -> Rig {
    let rig = Rig::new(defined(Mode::Append, "id long, v string").buckets(buckets)).await;
    rig.put(rig.upserts(COLUMNS, &["4242 a", "1 b"])).await;
    rig.put(rig.upserts(COLUMNS, &["3 c", "2 d"])).await;
    rig
}

fn keying() -> Alteration {
    Alteration::new().key(["id"])
}

async fn commit_as_owner(rig: &Rig) {
    let owner = rig.writer().await;
    owner.write(rig.upserts(COLUMNS, &["9 z"])).await.unwrap();
    Box::pin(owner.close()).await.unwrap();
}

/// Gives the key, and has `winner` take the version of the first attempt.
async fn key_after_losing(rig: &Rig, winner: impl Future<Output = ()>) -> Result<AlterReport> {
    let held = HeldCommit::start(&rig.store, rig.table.alter(keying()).boxed_local()).await;
    Box::pin(winner).await;
    assert!(held.has_lost().await);
    held.finish().await
}

async fn assert_has_no_key(rig: &Rig) {
    assert_eq!(rig.open().await.config().mode(), Mode::Append);
}

fn assert_names_repeated_key(result: Result<AlterReport>) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::InvalidDefinition { .. }), "{error}");
    assert!(error.to_string().contains("4242"), "{error}");
}

#[tokio::test]
async fn the_files_stay_and_later_writes_replace_their_rows() {
    for mode in KEYED {
        for buckets in [1, 4] {
            let rig = without_key(buckets).await;
            let files_before = live_files(&rig).await;
            assert_eq!(alter(&rig, keying().mode(mode)).await.files_rewritten, 0);
            assert_eq!(live_files(&rig).await, files_before);
            assert_eq!(rig.open().await.config().mode(), mode);

            let writer = rig.writer().await;
            writer.write(rig.upserts(COLUMNS, &["1 x", "3 y", "5 z"])).await.unwrap();
            writer.write(rig.deletes("id", &["4242"])).await.unwrap();
            rig.assert_commits(&writer, &["1 x", "2 d", "3 y", "5 z"]).await;
        }
    }
}

#[tokio::test]
async fn a_repeated_key_is_named_by_its_value_until_it_is_deleted() {
    let in_two_files: &[&[&str]] = &[&["4242 x", "1 b"], &["2 c", "4242 y"]];
    let in_one_file: &[&[&str]] = &[&["4242 x", "1 b", "2 c", "4242 y"]];
    for files in [in_two_files, in_one_file] {
        let rig = Rig::new(defined(Mode::Append, "id long, v string")).await;
        for lines in files {
            rig.put(rig.upserts(COLUMNS, lines)).await;
        }
        assert_names_repeated_key(rig.table.alter(keying()).await);
        assert_has_no_key(&rig).await;

        rig.delete("v = 'x'").await;
        alter(&rig, keying()).await;
        rig.put(rig.upserts(COLUMNS, &["4242 z"])).await;
        assert_eq!(rig.committed().await, ["1 b", "2 c", "4242 z"]);
    }
}

#[tokio::test]
async fn a_null_key_is_named_by_its_column() {
    let rig = without_key(1).await;
    rig.put(rig.upserts(COLUMNS, &["- x"])).await;

    assert_error!(
        rig.table.alter(keying()).await,
        Error::InvalidDefinition { name, reason, .. } if name == "id" && reason.contains("null")
    );
    assert_has_no_key(&rig).await;
}

#[tokio::test]
async fn a_table_with_watermarks_is_refused_even_if_it_gets_them_meanwhile() {
    let rig = without_key(1).await;
    assert_error!(key_after_losing(&rig, commit_as_owner(&rig)).await, Error::Unsupported { .. });
    assert_error!(rig.table.alter(keying()).await, Error::Unsupported { .. });
    assert_has_no_key(&rig).await;
}

#[tokio::test]
async fn rows_that_are_added_meanwhile_are_checked_too() {
    let rig = without_key(1).await;
    let repeat = rig.put(rig.upserts(COLUMNS, &["4242 x"]));
    assert_names_repeated_key(key_after_losing(&rig, repeat).await);
    assert_has_no_key(&rig).await;

    let rig = without_key(1).await;
    key_after_losing(&rig, rig.put(rig.upserts(COLUMNS, &["5 x"]))).await.unwrap();
    rig.put(rig.upserts(COLUMNS, &["5 y"])).await;
    assert_eq!(rig.committed().await, ["1 b", "2 d", "3 c", "4242 a", "5 y"]);
}

#[tokio::test]
async fn a_writer_from_before_the_key_is_stopped_and_repeats_none() {
    let rig = without_key(1).await;
    let writer = rig.open().await.writer(manual().shared()).await.unwrap();
    writer.write(rig.upserts(COLUMNS, &["1 x"])).await.unwrap();
    alter(&rig, keying()).await;

    assert!(writer.commit().await.is_err());
    assert!(!writer.status().is_open);
    assert_eq!(rig.committed().await, ["1 b", "2 d", "3 c", "4242 a"]);
}
