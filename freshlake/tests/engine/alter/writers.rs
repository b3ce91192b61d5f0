//! Writers and loads that are under way when another process changes the table.

use std::time::Duration;

use freshlake::{Alteration, CommitOptions, Error, StageOptions, WriterOptions};

use super::tables::*;
use crate::assert_error;
use crate::support::faulty_store::Fault;
use crate::support::fixture::{MODES, manual};
use crate::support::rig::{Rig, keyed};
use crate::support::staging::stage_with;

const TYPED_COLUMNS: &str = "id long, v int";
const COLUMNS: &str = "id v";

#[tokio::test(start_paused = true)]
async fn a_background_commit_goes_on_and_narrow_batches_still_fit() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, TYPED_COLUMNS)).await;
        let options = WriterOptions::new().commit_interval(Duration::from_secs(60));
        let writer = rig.open().await.writer(options).await.unwrap();
        let narrow = rig.upserts(COLUMNS, &["2 20"]);
        let receipt = writer.write(rig.upserts(COLUMNS, &["1 10"])).await.unwrap();

        let report = alter(&rig, widening("v")).await;
        assert!(writer.committed(&receipt).await.unwrap() > report.version);

        writer.write(narrow).await.unwrap();
        writer.write(rig.upserts(COLUMNS, &["3 5000000000"])).await.unwrap();
        rig.assert_commits(&writer, &["1 10", "2 20", "3 5000000000"]).await;
        assert_eq!(writer.metrics().failed_commits, 0);
    }
}

#[tokio::test]
async fn a_manual_writer_takes_no_rows_until_it_has_committed_its_tail() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, TYPED_COLUMNS)).await;
        let writer = rig.writer().await;
        writer.write(rig.upserts(COLUMNS, &["1 10"])).await.unwrap();
        alter(&rig, widening("v")).await;
        writer.refresh().await.unwrap();

        let wide = rig.upserts(COLUMNS, &["2 5000000000"]);
        assert_error!(writer.write(wide.clone()).await, Error::Conflict { .. });
        assert_eq!(latest_version(&rig).await, 1);

        writer.commit().await.unwrap();
        writer.write(wide).await.unwrap();
        rig.assert_commits(&writer, &["1 10", "2 5000000000"]).await;
    }
}

#[tokio::test]
async fn a_value_that_a_restore_has_no_room_for_is_refused_and_kept() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, TYPED_COLUMNS)).await;
        alter(&rig, widening("v")).await;
        let writer = rig.writer().await;
        writer.write(rig.upserts(COLUMNS, &["1 10", "2 5000000000"])).await.unwrap();

        restore(&rig, 0).await;
        assert_error!(writer.commit().await, Error::SchemaMismatch { column, .. } if column == "v");
        assert_eq!(latest_version(&rig).await, 2);

        alter(&rig, widening("v")).await;
        writer.commit().await.unwrap();
        assert_eq!(rig.committed().await, ["1 10", "2 5000000000"]);
    }
}

#[tokio::test]
async fn a_value_that_was_staged_before_the_change_is_refused() {
    let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
    let batches = [rig.upserts(COLUMNS, &["1 10"])];
    let value = stage_with(&rig.table, StageOptions::new(), batches).await;

    // The schema is the same afterwards, but `v` is another column.
    let alteration = Alteration::new().drop_column("v").add_column(field("v int"));
    alter(&rig, alteration).await;
    assert_error!(
        rig.table.commit_staged(&[value], CommitOptions::new()).await,
        Error::Unsupported { .. }
    );
}

#[tokio::test]
async fn a_restored_last_column_is_the_same_column() {
    let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
    let writer = rig.writer().await;
    writer.write(rig.upserts(COLUMNS, &["1 10"])).await.unwrap();

    alter(&rig, Alteration::new().drop_column("v")).await;
    restore(&rig, 0).await;
    restore(&rig, 0).await;
    assert_eq!(latest_version(&rig).await, 2);
    writer.commit().await.unwrap();
    assert_eq!(rig.committed().await, ["1 10"]);
}

#[tokio::test]
async fn a_field_that_a_restore_took_away_is_not_added_again() {
    let rig = Rig::new(keyed("id long, s struct<a int>")).await;
    let adding = || Alteration::new().add_field(["s"], field("z int"));
    alter(&rig, adding()).await;
    restore(&rig, 0).await;
    assert_error!(rig.table.alter(adding()).await, Error::InvalidDefinition { name, .. } if name == "z");

    restore(&rig, 1).await;
    assert_eq!(latest_version(&rig).await, 3);
}

#[tokio::test]
async fn an_overwrite_drops_a_tail_from_before_a_change_that_its_writer_has_not_seen() {
    for options in [manual(), manual().shared()] {
        let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
        let writer = rig.open().await.writer(options).await.unwrap();
        writer.write(rig.upserts(COLUMNS, &["1 10"])).await.unwrap();
        alter(&rig, widening("v")).await;

        let staged =
            stage_with(&rig.table, StageOptions::new(), [rig.upserts(COLUMNS, &["2 20"])]).await;
        writer.commit_staged(&[staged], CommitOptions::new().overwrite()).await.unwrap();
        rig.assert_commits(&writer, &["2 20"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_that_fails_beside_an_unseen_change_is_reported_as_what_it_is() {
    let rig = Rig::new(keyed(TYPED_COLUMNS)).await;
    let writer = rig.open().await.writer(WriterOptions::new()).await.unwrap();
    writer.write(rig.upserts(COLUMNS, &["1 10"])).await.unwrap();
    alter(&rig, widening("v")).await;

    rig.store
        .fail(|verb, path| (verb == "put" && path.ends_with(".parquet")).then_some(Fault::Before));
    assert_error!(writer.commit().await, Error::ObjectStore(_));
    rig.store.heal();
    writer.commit().await.unwrap();
    assert_eq!(rig.committed().await, ["1 10"]);
}
