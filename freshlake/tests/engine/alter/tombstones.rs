//! Tombstones hold late writes out across every change, and a restore puts back its version's.

use freshlake::Alteration;
use freshlake::futures::FutureExt;

use super::tables::*;
use crate::support::held_commit::HeldCommit;
use crate::support::rig::{NO_ROWS, Rig, keyed};

/// Enough keys for each of six buckets to get some.
const KEYS: usize = 40;

async fn with_int_sequence() -> Rig {
    Rig::new(keyed("id long, ts int").sequence_column("ts").buckets(2)).await
}

/// A line for each key, with this sequence value, sorted as text.
fn lines_at(sequence: i64) -> Vec<String> {
    let mut lines: Vec<String> = (0..KEYS).map(|id| format!("{id} {sequence}")).collect();
    lines.sort();
    lines
}

async fn delete_all(rig: &Rig, sequence: i64) {
    let lines = lines_at(sequence);
    let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
    rig.put(rig.deletes("id ts", &lines)).await;
}

async fn upsert_all(rig: &Rig, columns: &str, sequence: i64) {
    let lines = lines_at(sequence);
    let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
    rig.put(rig.upserts(columns, &lines)).await;
}

/// Asserts that every key has a tombstone at just this value.
async fn assert_deleted_at(rig: &Rig, columns: &str, sequence: i64) {
    assert_sound(rig).await;
    upsert_all(rig, columns, sequence - 1).await;
    assert_eq!(rig.committed().await, NO_ROWS);
    upsert_all(rig, columns, sequence).await;
    assert_eq!(rig.committed().await, lines_at(sequence));
}

#[tokio::test]
async fn they_hold_across_an_alteration_and_a_vacuum() {
    let cases = [
        (Alteration::new().buckets(6), "id ts"),
        (widening("ts"), "id ts"),
        (widening("ts").buckets(4).rename_column("ts", "at").rename_column("id", "k"), "k at"),
    ];
    for (alteration, columns) in cases {
        let rig = with_int_sequence().await;
        delete_all(&rig, -10).await;
        alter(&rig, alteration).await;
        rig.vacuum().await;
        assert_deleted_at(&rig, columns, -10).await;
    }
}

#[tokio::test]
async fn those_that_are_made_during_an_alteration_hold_too() {
    let rig = with_int_sequence().await;
    upsert_all(&rig, "id ts", 1).await;

    let call = rig.table.alter(widening("ts").buckets(6)).boxed_local();
    let held = HeldCommit::start(&rig.store, call).await;
    delete_all(&rig, 10).await;
    assert!(held.has_lost().await);
    held.finish().await.unwrap();

    assert_deleted_at(&rig, "id ts", 10).await;
}

#[tokio::test]
async fn a_restore_puts_back_those_of_its_version_in_their_old_type() {
    let rig = with_int_sequence().await;
    delete_all(&rig, 10).await;
    alter(&rig, widening("ts")).await;
    delete_all(&rig, 5_000_000_000).await;

    restore(&rig, 1).await;
    rig.vacuum().await;
    assert_deleted_at(&rig, "id ts", 10).await;
}

#[tokio::test]
async fn a_restore_to_before_the_first_leaves_none() {
    let rig = with_int_sequence().await;
    delete_all(&rig, 10).await;

    restore(&rig, 0).await;
    upsert_all(&rig, "id ts", 1).await;
    assert_eq!(rig.committed().await, lines_at(1));
}
