//! What tombstones cost to keep, when they expire, and what happens if their files are damaged.

use std::sync::Arc;

use fastrand::Rng;
use freshlake::WriteBatch;
use freshlake::arrow::array::{ArrayRef, Int64Array};

use crate::support::arrays::columns;
use crate::support::clock::HOUR;
use crate::support::fixture::files;
use crate::support::rig::*;

const COLUMNS: &str = "id ts v";

async fn retaining_ten_hours() -> Rig {
    Rig::new(sequenced().property("freshlake.tombstoneRetention", "interval 10 hours")).await
}

/// The paths of the runs and the manifests.
async fn tombstone_files(rig: &Rig) -> Vec<String> {
    let mut paths = files(&rig.table, "").await;
    paths.retain(|path| path.starts_with("_freshlake/tombstones/"));
    paths
}

async fn tombstone_bytes(rig: &Rig) -> usize {
    let mut bytes = 0;
    for path in tombstone_files(rig).await {
        bytes += rig.store.read(&path).await.len();
    }
    bytes
}

/// Deletes of new keys. Keys and values are random, so that no encoding can shrink them.
fn random_deletes(rng: &mut Rng) -> WriteBatch {
    let mut random_column =
        || -> ArrayRef { Arc::new(Int64Array::from_iter_values((0..500).map(|_| rng.i64(..)))) };
    WriteBatch::deletes(columns(vec![("id", random_column()), ("ts", random_column())]))
}

#[tokio::test]
async fn a_tombstone_holds_for_the_retention_and_is_gone_after_twice_that() {
    let rig = retaining_ten_hours().await;
    // One tombstone is made in each hour, so that they fall at every point of any cycle.
    for hour in 0..36 {
        rig.put(rig.deletes("id ts", &[format!("{hour} 10").as_str()])).await;
        rig.clock.advance(HOUR);
    }
    rig.put(rig.upserts(COLUMNS, &["99 1 other"])).await;

    let late: Vec<String> = (0..36).map(|hour| format!("{hour} 5 late")).collect();
    let late: Vec<&str> = late.iter().map(String::as_str).collect();
    rig.put(rig.upserts(COLUMNS, &late)).await;

    let view = rig.table.view().await.unwrap();
    let younger_than_ten_hours = ids_where(&view, "id BETWEEN 27 AND 35").await;
    assert_eq!(younger_than_ten_hours, NO_ROWS);
    let older_than_twenty_two_hours = ids_where(&view, "id < 14").await;
    assert_eq!(older_than_twenty_two_hours.len(), 14);
}

#[tokio::test]
async fn expiry_bounds_the_bytes_that_steady_deletes_keep() {
    let rig = retaining_ten_hours().await;
    let writer = rig.writer().await;
    let mut rng = Rng::with_seed(0);

    // A round takes three hours, so ten are more than any tombstone lives.
    let mut bytes_by_round = Vec::new();
    for _ in 0..30 {
        writer.write(random_deletes(&mut rng)).await.unwrap();
        writer.commit().await.unwrap();
        rig.vacuum().await;
        bytes_by_round.push(tombstone_bytes(&rig).await);
    }
    let early_peak = *bytes_by_round[..10].iter().max().unwrap();
    let late_peak = *bytes_by_round[20..].iter().max().unwrap();
    assert!(early_peak > 0 && 2 * late_peak < 3 * early_peak, "{bytes_by_round:?}");

    // Once the deletes stop, a commit of any rows drops all that they left.
    rig.clock.advance(30 * HOUR);
    rig.put(rig.upserts(COLUMNS, &["1 1 other"])).await;
    rig.vacuum().await;
    let left = tombstone_files(&rig).await;
    assert!(left.len() <= 1 && left.iter().all(|path| path.ends_with(".manifest")), "{left:?}");
}

#[tokio::test]
async fn many_commits_of_deletes_keep_few_files_and_every_tombstone() {
    let rig = Rig::new(sequenced()).await;
    let writer = rig.writer().await;
    for id in 0..100 {
        writer.write(rig.deletes("id ts", &[format!("{id} 10").as_str()])).await.unwrap();
        writer.commit().await.unwrap();
    }

    let written = tombstone_files(&rig).await.len();
    let report = rig.vacuum().await;
    let kept = tombstone_files(&rig).await;
    assert!(kept.len() <= 20, "{kept:?}");
    assert!(report.sidecars >= (written - kept.len()) as u64, "{report:?}");
    assert_eq!(report.data_files, 0);

    let late: Vec<String> = (0..=100).map(|id| format!("{id} 5 late")).collect();
    let late: Vec<&str> = late.iter().map(String::as_str).collect();
    rig.put(rig.upserts(COLUMNS, &late)).await;
    assert_eq!(rig.committed().await, ["100 5 late"]);
}

/// A table with a tombstone for key 1, and the paths of its run and its manifest.
async fn with_one_run() -> (Rig, Vec<String>) {
    let rig = Rig::new(sequenced()).await;
    rig.put(rig.deletes("id ts", &["1 10"])).await;

    let paths = tombstone_files(&rig).await;
    assert_eq!(paths.len(), 2, "{paths:?}");
    assert_eq!(paths.iter().filter(|path| path.ends_with(".manifest")).count(), 1);
    (rig, paths)
}

async fn assert_reported(rig: &Rig, path: &str) {
    let problems = rig.table.verify().await.unwrap().problems;
    assert!(problems.iter().any(|problem| problem.contains(path)), "{path}: {problems:?}");
}

#[tokio::test]
async fn verify_names_a_run_or_a_manifest_that_is_damaged_or_missing() {
    let (rig, paths) = with_one_run().await;
    for path in &paths {
        let sound = rig.store.read(path).await;
        for position in (0..sound.len()).step_by(7) {
            let mut flipped = sound.clone();
            flipped[position] ^= 1;
            rig.store.write(path, flipped).await;
            assert_reported(&rig, path).await;
        }

        rig.store.write(path, &sound[..sound.len() - 1]).await;
        assert_reported(&rig, path).await;
        rig.store.remove(path).await;
        assert_reported(&rig, path).await;

        rig.store.write(path, sound).await;
        assert!(rig.table.verify().await.unwrap().problems.is_empty());
    }
}

#[tokio::test]
async fn a_missing_run_or_manifest_fails_the_commit_and_lets_no_late_write_in() {
    for index in 0..2 {
        let (rig, paths) = with_one_run().await;
        let path = &paths[index];
        let sound = rig.store.read(path).await;
        rig.store.remove(path).await;

        let writer = rig.writer().await;
        writer.write(rig.upserts(COLUMNS, &["1 5 late", "2 5 new"])).await.unwrap();
        let error = writer.commit().await.unwrap_err();
        assert!(error.to_string().contains(path.as_str()), "{error}");
        assert_eq!(rig.committed().await, NO_ROWS);

        rig.store.write(path, sound).await;
        rig.assert_commits(&writer, &["2 5 new"]).await;
    }
}
