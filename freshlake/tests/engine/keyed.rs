//! Replaced rows, the key index, lookups and pruning.

use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use freshlake::arrow::datatypes::Int64Type;
use freshlake::{
    Error, Expr, Mode, OFFSET_COLUMN, ScanStats, Table, TableDefinition, WriteBatch, col,
    parse_schema,
};

use crate::assert_error;
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;

#[tokio::test]
async fn a_filter_never_brings_back_a_replaced_row() {
    // After each version: 0 leaves it building, 1 seals it, 2 commits it.
    for (mode, places) in KEYED
        .into_iter()
        .flat_map(|mode| (0..9).map(move |places| (mode, [places / 3, places % 3])))
    {
        let writer = writer(&table(mode).await).await;
        for (value, place) in [10, 20].into_iter().zip(places) {
            writer.write(rows([(1, value)])).await.unwrap();
            if place == 1 {
                drop(writer.prepare().await.unwrap())
            } else if place == 2 {
                writer.commit().await.unwrap();
            }
        }
        let view = writer.view().await.unwrap();
        for (filter, rows) in [
            ("v = 10", 0),
            ("v < 15 AND id = 1", 0),
            ("v = 10 AND id = 1 AND p = 'a'", 0),
            ("NOT (v = 20 OR id = 2)", 0),
            ("v = 20", 1),
        ] {
            assert_eq!(
                view.scan().filter(Expr::parse(filter).unwrap()).count().await.unwrap(),
                rows,
                "{mode}, {places:?}: {filter}"
            );
        }
    }
}

#[tokio::test]
async fn a_prepare_knows_nothing_of_writes_after_its_seal() {
    for mode in KEYED {
        let table = table(mode).await;
        let writer = writer(&table).await;
        writer.write(rows([(1, 1)])).await.unwrap();
        drop(writer.prepare().await.unwrap());
        writer.write(rows([(1, 2)])).await.unwrap();
        table.commit(&writer.prepare_again().await.unwrap()).await.unwrap();
        assert_eq!((committed(&table).await, visible(&writer).await), (vec![(1, 1)], vec![(1, 2)]));
    }
}

#[tokio::test]
async fn a_deduplicate_table_shows_offsets_only_by_name() {
    let writer = writer(&table(Mode::Deduplicate).await).await;
    writer.write(upserts([(1, 1), (1, 2)]).offsets([5, 9])).await.unwrap();
    for _ in 0..2 {
        let view = writer.view().await.unwrap();
        assert_eq!(view.scan().collect().await.unwrap()[0].num_columns(), 4);
        assert_eq!(
            view.scan().columns([OFFSET_COLUMN]).collect().await.unwrap()[0]
                .column(0)
                .as_primitive::<Int64Type>()
                .values(),
            &[9]
        );
        writer.commit().await.unwrap();
    }
}

/// The index compares the first eight bytes of keys before the rest, and routing hashes them. Here
/// both are the same for every key, and the sidecars are lost or damaged in each way in turn.
#[tokio::test]
async fn colliding_keys_and_bad_sidecars_change_no_result() {
    let batch = |ids: Vec<usize>, value: &str| {
        let keys: ArrayRef = Arc::new(StringArray::from_iter_values(
            ids.iter().map(|id| format!("all keys start alike {id}")),
        ));
        RecordBatch::try_from_iter([
            ("k", keys),
            ("v", Arc::new(StringArray::from(vec![value; ids.len()]))),
        ])
        .unwrap()
    };
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let damages: [Damage; 5] = [
        Some,
        |_| None,
        |_| Some(Vec::new()),
        |bytes| Some(bytes[..bytes.len() / 2].into()),
        |mut bytes| {
            *bytes.last_mut()? ^= 1;
            Some(bytes)
        },
    ];
    for (mode, damage) in KEYED.into_iter().flat_map(|mode| damages.map(|damage| (mode, damage))) {
        let store = FaultyStore::default();
        let table = Table::create(
            store.location(),
            TableDefinition::new(parse_schema("k string, v string").unwrap())
                .key(["k"])
                .mode(mode)
                .buckets(1),
        )
        .await
        .unwrap();
        let first = writer(&table).await;
        first.write(batch((0..9000).rev().collect(), "old")).await.unwrap();
        first.close().await.unwrap();
        let sidecar = files(&table, ".keys").await.remove(0);
        let sound = store.read(&sidecar).await;
        match damage(sound.clone()) {
            Some(bytes) => store.write(&sidecar, bytes).await,
            None => store.remove(&sidecar).await,
        }

        let table = Table::open(store.location().index_budget_bytes(1000)).await.unwrap();
        let writer = writer(&table).await;
        writer.write(batch((0..9003).step_by(3).collect(), "new")).await.unwrap();
        for _ in 0..2 {
            let view = writer.view().await.unwrap();
            assert_eq!(
                (
                    view.scan().count().await.unwrap(),
                    view.scan().filter(col("v").eq("old")).count().await.unwrap()
                ),
                (9001, 6000)
            );
            assert_eq!(
                view.get(&batch(vec![998, 9001, 999], "")).await.unwrap()["v"].as_string::<i32>(),
                &StringArray::from(vec!["old", "new"])
            );
            writer.commit().await.unwrap();
        }
        assert!(writer.metrics().index_bytes <= 1000);
        assert_eq!(store.read(&sidecar).await, sound, "a commit mends the sidecar");
    }
}

#[tokio::test]
async fn each_level_prunes_and_is_counted() {
    let definition = definition(Mode::Deduplicate)
        .partition_by(["p"])
        .property("freshlake.rowGroupRows", "100")
        .property("freshlake.pageRows", "10")
        .property("freshlake.bloomFilterColumns", "v");
    let writer = writer(&Table::create(in_memory(), definition).await.unwrap()).await;
    put(&writer, (0..300).map(|id| (id, 2 * id))).await;
    put(&writer, (300..600).map(|id| (id, 2 * id))).await;
    writer.write(rows([(600, 1200)])).await.unwrap();
    let view = writer.view().await.unwrap();
    let run = async |filter: &str| -> ScanStats {
        let scan = view.scan().filter(Expr::parse(filter).unwrap());
        scan.collect().await.map(|_| scan.stats()).unwrap()
    };
    let found = run("v = 10").await;
    assert_eq!(
        (
            found.files_pruned,
            found.row_groups_pruned,
            found.pages_pruned,
            found.tail_batches_pruned,
            found.rows_decoded,
            found.rows_matched
        ),
        (1, 2, 9, 1, 10, 1)
    );
    let absent = run("v = 11").await;
    assert_eq!((absent.row_groups_pruned_by_bloom, absent.rows_decoded), (1, 0));
    let elsewhere = run("p = 'b'").await;
    assert_eq!(
        (elsewhere.partitions_pruned, elsewhere.files_read, elsewhere.tail_batches_read),
        (1, 0, 0)
    );
    assert_eq!(run("p = 'a' AND id = 77").await.rows_decoded, 1);
    let count = view.scan();
    assert_eq!((count.count().await.unwrap(), count.stats().bytes_read), (601, 0));
}

#[tokio::test]
async fn deletion_vectors_hold_whatever_is_pruned() {
    let writer = writer(
        &Table::create(
            in_memory(),
            definition(Mode::PrimaryKey).property("freshlake.rowGroupRows", "2"),
        )
        .await
        .unwrap(),
    )
    .await;
    put(&writer, (0..6).map(|id| (id, id))).await;
    writer.write(WriteBatch::deletes(keys([0, 1]))).await.unwrap();
    writer.commit().await.unwrap();
    assert_eq!(
        sorted(writer.view().await.unwrap().scan().filter(col("v").gt_eq(4))).await,
        [Row::new(4, 4), Row::new(5, 5)]
    );
}

#[tokio::test]
async fn a_tiny_upsert_reads_one_block_of_keys_and_an_empty_one_reads_nothing() {
    let store = FaultyStore::default();
    put(
        &writer(&Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap())
            .await,
        (0..50_000).map(|id| (id, 0)),
    )
    .await;
    let writer = writer(&Table::open(store.location()).await.unwrap()).await;
    let reads = || {
        store
            .take_calls()
            .into_iter()
            .filter(|call| call.starts_with("get") && !call.contains("_delta_log"))
            .collect::<Vec<_>>()
    };
    put(&writer, []).await;
    assert_eq!(reads(), [""; 0]);
    put(&writer, [(25_000, 1)]).await;
    assert!(
        matches!(&reads()[..], [directory, block] if directory.ends_with(".keys") && block == directory)
    );
    assert!(writer.metrics().index_bytes < 150_000);
}

#[tokio::test]
async fn small_writes_do_not_leave_many_batches_to_read() {
    for mode in KEYED {
        let writer = writer(&table(mode).await).await;
        for id in 0..1000 {
            writer.write(rows([(id * 7 % 1000, id)])).await.unwrap();
        }
        let scan = writer.view().await.unwrap().scan();
        assert_eq!(sorted(scan.clone()).await.len(), 1000);
        assert!(scan.stats().tail_batches_read < 20, "{:?}", scan.stats());
    }
}

#[tokio::test]
async fn a_lookup_needs_a_whole_key() {
    assert_error!(
        table(Mode::Append).await.view().await.unwrap().get(&keys([1])).await,
        Error::InvalidArgument { .. }
    );
    assert_error!(
        table(Mode::PrimaryKey)
            .await
            .view()
            .await
            .unwrap()
            .get(&keys([1]).project(&[1]).unwrap())
            .await,
        Error::SchemaMismatch { .. }
    );
}
