//! Durable stores whose writer was killed before the table changed.

use std::path::Path;

use freshlake::store::log::LogReader;
use freshlake::{Alteration, Mode, Writer};

use super::tables::*;
use crate::support::any_store::AnyStore;
use crate::support::fixture::{MODES, manual};
use crate::support::rig::{Rig, scan_lines};
use crate::support::stores::StoreKind;

const COLUMNS: &str = "id v c";

async fn open_owner(rig: &Rig, store: AnyStore, folder: &Path) -> Writer {
    let options = store.add_to(manual().skip_replayed(), folder).await;
    Box::pin(rig.open().await.writer(options)).await.unwrap()
}

/// A table with row 1, and a store that has that row as well as the uncommitted rows 2 and 3.
async fn with_killed_owner(mode: Mode, store: AnyStore, folder: &Path) -> Rig {
    let definition = defined(mode, "id long, v int, c string")
        .property("delta.checkpointInterval", "2")
        .property("delta.logRetentionDuration", "interval 1 hour");
    let rig = Rig::new(definition).await;

    let owner = open_owner(&rig, store, folder).await;
    owner.write(rig.upserts(COLUMNS, &["1 10 old"]).offsets([0])).await.unwrap();
    let value = owner.prepare().await.unwrap().unwrap();
    owner.write(rig.upserts(COLUMNS, &["2 20 old", "3 30 old"]).offsets([1, 2000])).await.unwrap();
    owner.abandon().await.unwrap();
    rig.table.commit(&[value]).await.unwrap();
    rig
}

fn durable_stores() -> Vec<AnyStore> {
    AnyStore::all().into_iter().filter(|store| store.is_durable()).collect()
}

#[tokio::test]
async fn vacuum_keeps_what_recovery_needs_after_several_changes() {
    for mode in MODES {
        for store in durable_stores() {
            let folder = tempfile::tempdir().unwrap();
            let rig = with_killed_owner(mode, store, folder.path()).await;
            alter(&rig, Alteration::new().drop_column("c")).await;
            alter(&rig, Alteration::new().add_column(field("c string"))).await;
            alter(&rig, widening("v").rename_column("v", "w")).await;
            alter(&rig, Alteration::new().buckets(4)).await;
            rig.put(rig.upserts("id w c", &["4 40 new"])).await;

            rig.vacuum().await;
            assert!(rig.open().await.view_at(1_u64).await.is_err(), "the old log is cleaned up");

            // The second writer finds what the first has left, and must commit nothing again.
            for _ in 0..2 {
                let owner = open_owner(&rig, store, folder.path()).await;
                let expected = ["1 10 -", "2 20 -", "3 30 -", "4 40 new"];
                assert_eq!(rig.committed().await, expected, "{mode}, {store:?}");

                let replay = rig.upserts("id w c", &["1 0 x", "2 0 x", "3 0 x"]);
                assert_eq!(owner.write(replay.offsets([0, 1, 2000])).await.unwrap().skipped, 3);
                rig.assert_commits(&owner, &expected).await;
                owner.abandon().await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn a_value_follows_its_column_and_not_its_name() {
    let new = Alteration::new;
    let replaced = new().drop_column("c").add_column(field("c string"));
    let shifted = new().drop_column("c").rename_column("v", "c").add_column(field("v int"));
    let cases =
        [(replaced, ["1 10 -", "2 20 -", "3 30 -"]), (shifted, ["1 - 10", "2 - 20", "3 - 30"])];
    for (alteration, expected) in cases {
        for store in durable_stores() {
            let folder = tempfile::tempdir().unwrap();
            let rig = with_killed_owner(Mode::PrimaryKey, store, folder.path()).await;
            alter(&rig, alteration.clone()).await;

            let owner = open_owner(&rig, store, folder.path()).await;
            let scan = owner.view().await.unwrap().scan().columns(["id", "v", "c"]);
            assert_eq!(scan_lines(scan).await, expected, "{store:?}");
        }
    }
}

#[tokio::test]
async fn another_process_cannot_view_an_old_tail_until_it_is_recovered() {
    let folder = tempfile::tempdir().unwrap();
    let store = AnyStore::Usual(StoreKind::Log);
    let rig = with_killed_owner(Mode::PrimaryKey, store, folder.path()).await;
    alter(&rig, Alteration::new().drop_column("c").add_column(field("c string"))).await;

    let log = LogReader::open(folder.path()).unwrap();
    assert!(rig.table.view_with_tail(&log).await.is_err());

    let owner = open_owner(&rig, store, folder.path()).await;
    owner.write(rig.upserts(COLUMNS, &["4 40 new"]).offsets([3000])).await.unwrap();
    let log = LogReader::open(folder.path()).unwrap();
    let view = rig.table.view_with_tail(&log).await.unwrap();
    assert_eq!(scan_lines(view.scan()).await, ["1 10 -", "2 20 -", "3 30 -", "4 40 new"]);
}
