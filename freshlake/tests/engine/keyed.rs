//! Replaced rows, the key index, lookups and pruning.

use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use freshlake::arrow::datatypes::Int64Type;
use freshlake::{
    Error, Expr, Mode, OFFSET_COLUMN, ScanStats, Table, TableDefinition, WriteBatch, Writer, col,
    parse_schema,
};

use crate::assert_error;
use crate::support::arrays::columns;
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;

#[tokio::test]
async fn a_filter_never_brings_back_a_replaced_row() {
    /// How far a row has gone towards the table.
    #[derive(Clone, Copy, Debug)]
    enum Stage {
        Building,
        Sealed,
        Committed,
    }

    async fn write_to_stage(writer: &Writer, value: i64, stage: Stage) {
        writer.write(rows([(1, value)])).await.unwrap();
        match stage {
            Stage::Building => {}
            Stage::Sealed => drop(writer.prepare().await.unwrap()),
            Stage::Committed => {
                writer.commit().await.unwrap();
            }
        }
    }

    let stages = [Stage::Building, Stage::Sealed, Stage::Committed];
    let counts = [
        ("v = 10", 0),
        ("v < 15 AND id = 1", 0),
        ("v = 10 AND id = 1 AND p = 'a'", 0),
        ("NOT (v = 20 OR id = 2)", 0),
        ("v = 20", 1),
    ];
    for mode in KEYED {
        for old_stage in stages {
            for new_stage in stages {
                let writer = writer(&table(mode).await).await;
                write_to_stage(&writer, 10, old_stage).await;
                write_to_stage(&writer, 20, new_stage).await;

                let view = writer.view().await.unwrap();
                for (filter, expected) in counts {
                    let scan = view.scan().filter(Expr::parse(filter).unwrap());
                    let count = scan.count().await.unwrap();
                    assert_eq!(count, expected, "{mode}, {old_stage:?}, {new_stage:?}: {filter}");
                }
            }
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
        assert_eq!(committed(&table).await, [(1, 1)]);
        assert_eq!(visible(&writer).await, [(1, 2)]);
    }
}

#[tokio::test]
async fn a_deduplicate_table_shows_offsets_only_by_name() {
    let writer = writer(&table(Mode::Deduplicate).await).await;
    writer.write(upserts([(1, 1), (1, 2)]).offsets([5, 9])).await.unwrap();

    // First the row is in the tail, and then it is committed.
    for _ in 0..2 {
        let view = writer.view().await.unwrap();
        assert_eq!(view.scan().collect().await.unwrap()[0].num_columns(), 4);

        let offsets = view.scan().columns([OFFSET_COLUMN]).collect().await.unwrap();
        assert_eq!(offsets[0].column(0).as_primitive::<Int64Type>().values(), &[9]);
        writer.commit().await.unwrap();
    }
}

/// Rows `(k, v)` whose keys differ only after a long common prefix.
fn colliding_rows(ids: Vec<usize>, value: &str) -> RecordBatch {
    let keys = ids.iter().map(|id| format!("all keys start alike {id}"));
    let keys: ArrayRef = Arc::new(StringArray::from_iter_values(keys));
    let values: ArrayRef = Arc::new(StringArray::from(vec![value; ids.len()]));
    columns(vec![("k", keys), ("v", values)])
}

/// Gives the bytes that replace a file's, or `None` to remove the file.
type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;

/// The index compares the first eight bytes of keys before the rest, and routing hashes them. Here
/// both are the same for every key, and the sidecars are lost or damaged in each way in turn.
#[tokio::test]
async fn colliding_keys_and_bad_sidecars_change_no_result() {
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
    for mode in KEYED {
        for damage in damages {
            check_upserts_over_a_damaged_sidecar(mode, damage).await;
        }
    }
}

async fn check_upserts_over_a_damaged_sidecar(mode: Mode, damage: Damage) {
    let store = FaultyStore::default();
    let schema = parse_schema("k string, v string").unwrap();
    let definition = TableDefinition::new(schema).key(["k"]).mode(mode).buckets(1);
    let table = Table::create(store.location(), definition).await.unwrap();
    let first = writer(&table).await;
    first.write(colliding_rows((0..9000).rev().collect(), "old")).await.unwrap();
    first.close().await.unwrap();

    let sidecar = files(&table, ".keys").await.remove(0);
    let sound = store.read(&sidecar).await;
    match damage(sound.clone()) {
        Some(bytes) => store.write(&sidecar, bytes).await,
        None => store.remove(&sidecar).await,
    }

    let table = Table::open(store.location().index_budget_bytes(1000)).await.unwrap();
    let writer = writer(&table).await;
    writer.write(colliding_rows((0..9003).step_by(3).collect(), "new")).await.unwrap();

    // First the new rows are in the tail, and then they are committed.
    for _ in 0..2 {
        let view = writer.view().await.unwrap();
        assert_eq!(view.scan().count().await.unwrap(), 9001);
        assert_eq!(view.scan().filter(col("v").eq("old")).count().await.unwrap(), 6000);

        let found = view.get(&colliding_rows(vec![998, 9001, 999], "")).await.unwrap();
        assert_eq!(found["v"].as_string::<i32>(), &StringArray::from(vec!["old", "new"]));
        writer.commit().await.unwrap();
    }

    assert!(writer.metrics().index_bytes <= 1000);
    assert_eq!(store.read(&sidecar).await, sound, "a commit repairs the sidecar");
}

#[tokio::test]
async fn each_level_prunes_and_is_counted() {
    let definition = definition(Mode::Deduplicate)
        .partition_by(["p"])
        .property("freshlake.rowGroupRows", "100")
        .property("freshlake.pageRows", "10")
        .property("freshlake.bloomFilterColumns", "v");
    let writer = writer(&table_with(definition).await).await;
    put(&writer, (0..300).map(|id| (id, 2 * id))).await;
    put(&writer, (300..600).map(|id| (id, 2 * id))).await;
    writer.write(rows([(600, 1200)])).await.unwrap();

    let view = writer.view().await.unwrap();
    let stats_of = async |filter: &str| -> ScanStats {
        let scan = view.scan().filter(Expr::parse(filter).unwrap());
        scan.collect().await.unwrap();
        scan.stats()
    };

    let found = stats_of("v = 10").await;
    assert_eq!(found.files_pruned, 1);
    assert_eq!(found.row_groups_pruned, 2);
    assert_eq!(found.pages_pruned, 9);
    assert_eq!(found.tail_batches_pruned, 1);
    assert_eq!(found.rows_decoded, 10);
    assert_eq!(found.rows_matched, 1);

    let absent = stats_of("v = 11").await;
    assert_eq!(absent.row_groups_pruned_by_bloom, 1);
    assert_eq!(absent.rows_decoded, 0);

    let elsewhere = stats_of("p = 'b'").await;
    assert_eq!(elsewhere.partitions_pruned, 1);
    assert_eq!(elsewhere.files_read, 0);
    assert_eq!(elsewhere.tail_batches_read, 0);

    assert_eq!(stats_of("p = 'a' AND id = 77").await.rows_decoded, 1);

    let unfiltered = view.scan();
    assert_eq!(unfiltered.count().await.unwrap(), 601);
    assert_eq!(unfiltered.stats().bytes_read, 0);
}

#[tokio::test]
async fn deletion_vectors_hold_whatever_is_pruned() {
    let definition = definition(Mode::PrimaryKey).property("freshlake.rowGroupRows", "2");
    let writer = writer(&table_with(definition).await).await;
    put(&writer, (0..6).map(|id| (id, id))).await;
    writer.write(WriteBatch::deletes(keys([0, 1]))).await.unwrap();
    writer.commit().await.unwrap();

    let scan = writer.view().await.unwrap().scan().filter(col("v").gt_eq(4));
    assert_eq!(sorted(scan).await, [Row::new(4, 4), Row::new(5, 5)]);
}

#[tokio::test]
async fn a_tiny_upsert_reads_one_block_of_keys_and_an_empty_one_reads_nothing() {
    let store = FaultyStore::default();
    let table = Table::create(store.location(), definition(Mode::PrimaryKey)).await.unwrap();
    put(&writer(&table).await, (0..50_000).map(|id| (id, 0))).await;

    // A new handle has nothing of the key index in memory.
    let writer = writer(&Table::open(store.location()).await.unwrap()).await;
    let take_reads = || {
        let mut calls = store.take_calls();
        calls.retain(|call| call.starts_with("get") && !call.contains("_delta_log"));
        calls
    };

    put(&writer, []).await;
    assert_eq!(take_reads(), [""; 0]);

    put(&writer, [(25_000, 1)]).await;
    let reads = take_reads();
    let [directory, block] = &reads[..] else { panic!("expected two reads, got {reads:?}") };
    assert!(directory.ends_with(".keys"));
    assert_eq!(block, directory);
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
    let keyless = table(Mode::Append).await.view().await.unwrap();
    assert_error!(keyless.get(&keys([1])).await, Error::InvalidArgument { .. });

    let keyed = table(Mode::PrimaryKey).await.view().await.unwrap();
    let only_id = keys([1]).project(&[1]).unwrap();
    assert_error!(keyed.get(&only_id).await, Error::SchemaMismatch { .. });
}
