//! What a restore puts back, what it leaves, and which versions it refuses.

use freshlake::{Alteration, Error, Mode};

use super::tables::*;
use crate::assert_error;
use crate::support::fixture::{MODES, manual};
use crate::support::rig::{Rig, keyed};

const TYPED_COLUMNS: &str = "id long, v int";
const COLUMNS: &str = "id v";
const BLOOM_FILTERS: &str = "freshlake.bloomFilterColumns";

#[tokio::test]
async fn watermarks_and_positions_stay_so_nothing_replays() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, TYPED_COLUMNS)).await;
        let options = manual().skip_replayed();
        let writer = rig.open().await.writer(options.clone()).await.unwrap();
        let good = rig.upserts(COLUMNS, &["1 10"]).offsets([0]).source_position("topic", 1);
        let bad =
            rig.upserts(COLUMNS, &["1 -1", "2 -1"]).offsets([1, 2]).source_position("topic", 3);
        for batch in [good, bad.clone()] {
            writer.write(batch).await.unwrap();
            writer.commit().await.unwrap();
        }

        assert_eq!(rig.table.restore(1_u64).await.unwrap().get(), 3);
        assert_eq!(rig.table.snapshot().await.unwrap().source_position("topic"), Some(3));
        assert_eq!(rig.table.history(1).await.unwrap()[0].operation.as_deref(), Some("RESTORE"));
        assert_eq!(property(&rig, "freshlake.formatVersion").await.as_deref(), Some("1"));

        let successor = rig.open().await.writer(options).await.unwrap();
        assert_eq!(successor.write(bad).await.unwrap().skipped, 2);
        rig.assert_commits(&successor, &["1 10"]).await;
    }
}

#[tokio::test]
async fn only_the_properties_that_name_columns_go_back() {
    let rig = Rig::new(keyed(TYPED_COLUMNS).property(BLOOM_FILTERS, "v")).await;
    rig.put(rig.upserts(COLUMNS, &["1 10"])).await;
    let renames = Alteration::new().rename_column("id", "k").rename_column("v", "w");
    alter(&rig, renames.set_property("freshlake.pageRows", "7")).await;

    restore(&rig, 1).await;
    assert_eq!(rig.open().await.config().key(), ["id"]);
    assert_eq!(property(&rig, BLOOM_FILTERS).await.as_deref(), Some("v"));
    assert_eq!(property(&rig, "freshlake.pageRows").await.as_deref(), Some("7"));

    rig.put(rig.upserts(COLUMNS, &["1 11"])).await;
    assert_eq!(rig.committed().await, ["1 11"]);
}

#[tokio::test]
async fn a_version_is_refused_once_vacuum_has_removed_one_of_its_files() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, TYPED_COLUMNS)).await;
        rig.put(rig.upserts(COLUMNS, &["1 10"])).await;
        alter(&rig, widening("v")).await;
        rig.put(rig.upserts(COLUMNS, &["2 20"])).await;
        assert_eq!(rig.vacuum().await.data_files, 1);

        for version in [1_u64, 4] {
            assert_error!(rig.table.restore(version).await, Error::VersionUnavailable { .. });
        }
        assert_eq!(latest_version(&rig).await, 3);

        // This one is past the retention too, but has all its files.
        restore(&rig, 2).await;
        assert_eq!(rig.committed().await, ["1 10"]);
    }
}

#[tokio::test]
async fn a_version_is_refused_once_vacuum_has_removed_its_deletion_vector() {
    let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
    rig.put(rig.upserts(COLUMNS, &["1 10", "2 20", "3 30"])).await;
    rig.delete("id = 1").await;
    rig.delete("id = 2").await;

    let report = rig.vacuum().await;
    assert_eq!((report.data_files, report.deletion_vector_files), (0, 1));
    assert_error!(rig.table.restore(2_u64).await, Error::VersionUnavailable { .. });
}

#[tokio::test]
async fn vacuum_keeps_the_files_that_a_restore_has_put_back() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, TYPED_COLUMNS)).await;
        rig.put(rig.upserts(COLUMNS, &["1 10", "2 20", "3 30"])).await;
        rig.delete("id = 2").await;
        alter(&rig, Alteration::new().drop_column("v")).await;

        restore(&rig, 2).await;
        assert_eq!(rig.vacuum().await.data_files, 1);
        assert_eq!(rig.committed().await, ["1 10", "3 30"]);
        assert_sound(&rig).await;
    }
}

#[tokio::test]
async fn a_version_with_another_key_or_bucket_count_is_refused() {
    let cases = [
        (Mode::Append, Alteration::new().key(["id"])),
        (Mode::Append, Alteration::new().buckets(2)),
        (Mode::PrimaryKey, Alteration::new().buckets(2)),
    ];
    for (mode, alteration) in cases {
        let rig = Rig::new(defined(mode, TYPED_COLUMNS)).await;
        rig.put(rig.upserts(COLUMNS, &["1 10"])).await;
        alter(&rig, alteration).await;

        assert_error!(rig.table.restore(1_u64).await, Error::Unsupported { .. });
        assert_eq!(latest_version(&rig).await, 2);
    }
}
