//! The alterations that are refused. Each names its cause, and leaves the table as it was.

use freshlake::arrow::datatypes::DataType;
use freshlake::{Alteration, Error, Mode, Routing};

use super::tables::*;
use crate::assert_error;
use crate::support::fixture::{MODES, files};
use crate::support::rig::{Rig, keyed, sequenced};

async fn assert_refused(rig: &Rig, alteration: Alteration, expected_name: &str) {
    let files_before = files(&rig.table, "").await;
    match Box::pin(rig.table.alter(alteration.clone())).await {
        Err(Error::InvalidDefinition { name, .. }) if name == expected_name => {}
        other => panic!("{alteration:?} should be refused for `{expected_name}`: {other:?}"),
    }
    assert_eq!(files(&rig.table, "").await, files_before, "{alteration:?}");
}

#[tokio::test]
async fn a_step_must_fit_the_columns() {
    let new = Alteration::new;
    let cases = [
        (new().add_column(field("n long not null")), "n"),
        (new().allow_nulls("nope"), "nope"),
        (new().drop_column("nope"), "nope"),
        (new().drop_column("V"), "V"),
        (new().rename_column("nope", "n"), "nope"),
        (new().rename_column("v", "s"), "s"),
        (new().drop_column("v").drop_column("v"), "v"),
        // The first step is sound, and must not be made alone.
        (widening("v").drop_column("nope"), "nope"),
    ];
    for mode in MODES {
        let rig = Rig::new(defined(mode, "id long, v int, s string")).await;
        rig.put(rig.upserts("id v s", &["1 2 x"])).await;
        for (alteration, name) in cases.clone() {
            assert_refused(&rig, alteration, name).await;
        }
    }
}

#[tokio::test]
async fn a_widening_must_keep_every_value() {
    let rig = Rig::new(keyed("id long, n long, f double, d decimal(10,2), s string")).await;
    let cases = [
        ("n", DataType::Int32),
        ("n", DataType::Float64),
        ("n", DataType::Utf8),
        ("n", DataType::Decimal128(18, 0)),
        ("f", DataType::Float32),
        ("d", DataType::Decimal128(9, 2)),
        ("d", DataType::Decimal128(11, 4)),
        ("d", DataType::Decimal128(20, 1)),
        ("s", DataType::Int64),
    ];
    for (column, data_type) in cases {
        assert_refused(&rig, Alteration::new().widen_column(column, data_type), column).await;
    }
}

#[tokio::test]
async fn a_key_or_sequence_column_stays() {
    let rig = Rig::new(keyed("id int, v int")).await;
    assert_refused(&rig, widening("id"), "id").await;
    assert_refused(&rig, Alteration::new().drop_column("id"), "id").await;
    let renamed_first = Alteration::new().rename_column("id", "k").drop_column("k");
    assert_refused(&rig, renamed_first, "k").await;

    let rig = Rig::new(sequenced()).await;
    assert_refused(&rig, Alteration::new().drop_column("ts"), "ts").await;
}

#[tokio::test]
async fn a_partition_column_stays_and_so_does_one_other() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, "id long, p int").partition_by(["p"])).await;
        assert_refused(&rig, widening("p"), "p").await;
        assert_refused(&rig, Alteration::new().rename_column("p", "q"), "p").await;
        assert_refused(&rig, Alteration::new().drop_column("p"), "p").await;
        assert_refused(&rig, Alteration::new().drop_column("id"), "id").await;
    }
}

#[tokio::test]
async fn a_shredded_column_stays_while_the_property_names_it() {
    let definition = keyed("id long, v variant").property("freshlake.shredding", "v.n long");
    let rig = Rig::new(definition).await;
    assert_refused(&rig, Alteration::new().rename_column("v", "w"), "v").await;
    assert_refused(&rig, Alteration::new().drop_column("v"), "v").await;

    alter(&rig, Alteration::new().unset_property("freshlake.shredding").drop_column("v")).await;
    assert_eq!(rig.table.config().schema().fields().len(), 1);
}

#[tokio::test]
async fn buckets_rise_only_to_a_multiple_and_only_under_hash_routing() {
    for mode in MODES {
        let rig = Rig::new(defined(mode, "id long").buckets(4)).await;
        for count in [0, 2, 5, 6] {
            assert_refused(&rig, Alteration::new().buckets(count), "freshlake.buckets").await;
        }

        let rig = Rig::new(defined(mode, "id long").buckets(4).routing(Routing::Caller)).await;
        assert_error!(
            rig.table.alter(Alteration::new().buckets(8)).await,
            Error::InvalidDefinition { reason, .. } if reason.contains("caller")
        );
    }
}

#[tokio::test]
async fn a_property_that_defines_the_table_is_neither_set_nor_unset() {
    let rig = Rig::new(sequenced()).await;
    let cases = [
        ("freshlake.key", "v"),
        ("freshlake.mode", "append"),
        ("freshlake.buckets", "2"),
        ("freshlake.routing", "caller"),
        ("freshlake.formatVersion", "1"),
        ("freshlake.sequenceColumn", "v"),
        ("freshlake.aggregate", "v:max"),
        ("freshlake.partialMarker", "3"),
        ("freshlake.generation", "1"),
    ];
    for (name, value) in cases {
        assert_refused(&rig, Alteration::new().set_property(name, value), name).await;
        assert_refused(&rig, Alteration::new().unset_property(name), name).await;
    }
}

#[tokio::test]
async fn a_setting_must_be_known_and_its_value_must_parse() {
    let rig = Rig::new(defined(Mode::PrimaryKey, "id long, v long")).await;
    let cases = [
        ("freshlake.pageRow", "2"),
        ("delta.columnMapping.mode", "name"),
        ("freshlake.pageRows", "many"),
        ("freshlake.rowGroupRows", "0"),
        ("delta.checkpointInterval", "-1"),
        ("delta.logRetentionDuration", "soon"),
        ("delta.enableDeletionVectors", "false"),
    ];
    for (name, value) in cases {
        assert_refused(&rig, Alteration::new().set_property(name, value), name).await;
    }

    let name = "delta.enableDeletionVectors";
    assert_refused(&rig, Alteration::new().unset_property(name), name).await;
}
