//! Stores know nothing of rules, so each serves all of them as it is.

use freshlake::{Aggregate, TableDefinition};

use crate::support::any_store::AnyStore;
use crate::support::rig::{Batching, Rig, keyed};

const COLUMNS: &str = "id day ts n";

/// Commits some rows, and leaves more in the tail, to be folded over them.
async fn check_store(store: AnyStore, definition: TableDefinition, expected: &[&str]) {
    println!("{store:?}");
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::new(definition).await;
    let options = store.manual_options(folder.path()).await;
    let writer = rig.open().await.writer(options).await.unwrap();

    rig.write(&writer, Batching::OneBatch, COLUMNS, &["1 mon 5 1", "2 mon 5 1"]).await;
    writer.commit().await.unwrap();
    writer.write(rig.deletes("id ts", &["2 7"])).await.unwrap();
    let later = ["1 tue 6 ?", "1 ? 4 10", "2 ? 6 10", "3 wed 1 ?"];
    rig.write(&writer, Batching::BatchEach, COLUMNS, &later).await;

    rig.assert_commits(&writer, expected).await;
    writer.close().await.unwrap();
}

#[tokio::test]
async fn every_store_serves_every_rule() {
    let plain = keyed("id long, day string, ts long, n long");
    let cases: [(TableDefinition, &[&str]); 3] = [
        (plain.clone(), &["1 tue 4 10", "2 - 6 10", "3 wed 1 -"]),
        (plain.clone().sequence_column("ts"), &["1 tue 6 1", "3 wed 1 -"]),
        (plain.aggregate("n", Aggregate::Sum), &["1 tue 4 11", "2 - 6 10", "3 wed 1 -"]),
    ];
    for store in AnyStore::all() {
        for (definition, expected) in &cases {
            check_store(store, definition.clone(), expected).await;
            check_store(store, definition.clone().partition_by(["day"]), expected).await;
        }
    }
}
