//! Staged upserts under a sequence column, whose commit only chooses among rows that are in files.

use std::collections::BTreeMap;

use fastrand::Rng;
use freshlake::futures::FutureExt;
use freshlake::{CommitOptions, StageOptions, Staged};

use crate::support::held_commit::HeldCommit;
use crate::support::rig::*;
use crate::support::staging::stage_with;

const COLUMNS: &str = "id ts v";

async fn stage(rig: &Rig, lines: &[&str]) -> Staged {
    stage_with(&rig.table, StageOptions::new(), [rig.upserts(COLUMNS, lines)]).await
}

async fn commit(rig: &Rig, values: &[Staged]) {
    let table = rig.open().await;
    Box::pin(table.commit_staged(values, CommitOptions::new())).await.unwrap();
    let report = Box::pin(table.verify()).await.unwrap();
    assert!(report.problems.is_empty(), "{report:?}");
}

#[tokio::test]
async fn they_obey_rows_tombstones_and_each_other() {
    let rig = Rig::new(sequenced()).await;
    rig.put(rig.upserts(COLUMNS, &["1 5 stored", "2 5 stored"])).await;
    rig.put(rig.deletes("id ts", &["3 5", "4 5"])).await;

    let values = [
        stage(&rig, &["1 4 late", "2 5 equal", "3 4 late", "4 5 equal", "5 9 high", "6 1 first"])
            .await,
        stage(&rig, &["5 8 low", "6 1 second", "7 2 a", "7 2 b", "7 1 c"]).await,
    ];
    commit(&rig, &values).await;
    let rows = ["1 5 stored", "2 5 equal", "4 5 equal", "5 9 high", "6 1 second", "7 2 b"];
    assert_eq!(rig.committed().await, rows);

    // Key 4's tombstone went when its row applied, and key 3's stayed.
    rig.delete("id > 0").await;
    commit(&rig, &[stage(&rig, &["3 1 late", "4 1 new"]).await]).await;
    assert_eq!(rig.committed().await, ["4 1 new"]);
}

#[tokio::test]
async fn the_commit_neither_reads_nor_writes_the_other_columns() {
    let rig = Rig::new(sequenced()).await;
    let mut rng = Rng::with_seed(1);
    let mut values = Vec::new();
    for ts in [2, 1, 3] {
        let mut text =
            || std::iter::repeat_with(|| rng.alphanumeric()).take(400).collect::<String>();
        let ids = 1000 * ts..1000 * ts + 5000;
        let lines: Vec<String> = ids.map(|id| format!("{id} {ts} {}", text())).collect();
        values.push(stage(&rig, &lines.iter().map(String::as_str).collect::<Vec<_>>()).await);
    }
    commit(&rig, &values[..1]).await;

    let table = rig.open().await;
    rig.store.take_calls();
    rig.store.take_bytes_read("");
    Box::pin(table.commit_staged(&values[1..], CommitOptions::new())).await.unwrap();

    let bytes_read = rig.store.take_bytes_read(".parquet");
    let text_bytes = 3 * 5000 * 400;
    assert!(bytes_read < text_bytes / 10, "{bytes_read}");
    let mut calls = rig.store.take_calls();
    calls.retain(|call| call.starts_with("put") && call.ends_with(".parquet"));
    assert_eq!(calls, NO_ROWS);
    assert_eq!(table.view().await.unwrap().scan().count().await.unwrap(), 7000);
}

#[tokio::test]
async fn a_lost_race_is_decided_again() {
    let rig = Rig::new(sequenced()).await;
    rig.put(rig.upserts(COLUMNS, &["1 9 stored", "2 1 stored"])).await;
    let values = [stage(&rig, &["1 5 staged", "2 5 staged", "3 5 staged", "4 5 staged"]).await];

    let table = rig.open().await;
    let call = table.commit_staged(&values, CommitOptions::new()).boxed_local();
    let held = HeldCommit::start(&rig.store, call).await;
    rig.delete("id = 1").await;
    rig.put(rig.upserts(COLUMNS, &["2 7 newer"])).await;
    rig.put(rig.deletes("id ts", &["3 7"])).await;
    held.finish().await.unwrap();

    assert_eq!(rig.committed().await, ["1 5 staged", "2 7 newer", "4 5 staged"]);
}

/// There are more values than one fold takes, and a few have a delete, and so no candidates.
#[tokio::test]
async fn hundreds_of_values_give_each_key_its_last_highest_write() {
    let rig = Rig::new(sequenced().buckets(1)).await;
    let mut rng = Rng::with_seed(2);
    let mut model = BTreeMap::<u8, (u8, Option<String>)>::new();
    let mut values = Vec::new();
    for number in 0..400 {
        let id = rng.u8(10..99);
        let ts = rng.u8(..4);
        let row = (number % 300 != 7).then(|| format!("{id} {ts} value{number}"));
        let batch = match &row {
            Some(line) => rig.upserts(COLUMNS, &[line]),
            None => rig.deletes("id ts", &[&format!("{id} {ts}")]),
        };
        values.push(stage_with(&rig.table, StageOptions::new(), [batch]).await);
        if model.get(&id).is_none_or(|(highest, _)| ts >= *highest) {
            model.insert(id, (ts, row));
        }
    }

    commit(&rig, &values).await;
    let expected: Vec<String> = model.into_values().filter_map(|(_, row)| row).collect();
    assert_eq!(rig.committed().await, expected);
}
