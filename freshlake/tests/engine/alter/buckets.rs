//! Raising the bucket count: each new bucket takes its parent's watermark.

use freshlake::{Alteration, Bucket, Mode, ShardId, Table, WriteBatch};

use crate::support::fixture::*;

async fn watermarks(table: &Table) -> Vec<i64> {
    let snapshot = table.snapshot().await.unwrap();
    let shards =
        (0..snapshot.config().buckets()).map(|bucket| ShardId::new("", Bucket::new(bucket)));
    shards.map(|shard| snapshot.watermark(&shard).get()).collect()
}

/// Commits a batch with a new writer, and returns how many rows it has skipped as replays.
async fn replay(table: &Table, batch: WriteBatch) -> u64 {
    let writer = table.writer(manual().skip_replayed()).await.unwrap();
    let receipt = writer.write(batch).await.unwrap();
    Box::pin(writer.close()).await.unwrap();
    receipt.skipped
}

/// Rows whose offsets are their ids.
fn numbered(ids: impl IntoIterator<Item = i64> + Clone, v: i64) -> WriteBatch {
    upserts(ids.clone().into_iter().map(|id| (id, v))).offsets(ids)
}

#[tokio::test]
async fn the_buckets_of_a_keyed_table_split_into_neighbours() {
    for mode in KEYED {
        let table = table_with(definition(mode).buckets(2)).await;
        replay(&table, numbered(0..40, 0)).await;
        let [first, second] = watermarks(&table).await[..] else { panic!("there are two buckets") };
        assert!(first > 0 && second > 0 && first != second);

        let report = table.alter(Alteration::new().buckets(6)).await.unwrap();
        assert_eq!(report.rows_rewritten, 40);
        assert_eq!(watermarks(&table).await, [first, first, first, second, second, second]);
        assert_eq!(table.config().former_buckets(), [2]);
        assert_eq!(table.last_snapshot().watermarks().count(), 6);
        assert_eq!(replay(&table, numbered(0..40, 1)).await, 40);

        // Each key must be found in its new bucket, or it would be in the table twice.
        assert_eq!(replay(&table, upserts((0..40).map(|id| (id, 2))).offsets(40..80)).await, 0);
        let expected: Vec<(i64, i64)> = (0..40).map(|id| (id, 2)).collect();
        assert_eq!(committed(&table).await, expected);
    }
}

#[tokio::test]
async fn the_buckets_of_an_append_table_take_turns_and_its_files_stay() {
    let table = table_with(definition(Mode::Append).buckets(2)).await;
    // These are in buckets 0, 1, 0 and 1 of two, and in a bucket each of four.
    let offsets = [5, 1030, 2050, 3080];
    replay(&table, numbered(offsets, 0)).await;
    let files_before = files(&table, ".parquet").await;

    let report = table.alter(Alteration::new().buckets(4)).await.unwrap();
    assert_eq!(report.files_rewritten, 0);
    assert_eq!(files(&table, ".parquet").await, files_before);
    assert_eq!(watermarks(&table).await, [2051, 3081, 2051, 3081]);

    assert_eq!(replay(&table, numbered([5, 1030, 2050, 2051, 3080], 1)).await, 4);
    assert_eq!(committed(&table).await, [(5, 0), (1030, 0), (2050, 0), (2051, 1), (3080, 0)]);
}

#[tokio::test]
async fn a_parent_without_a_watermark_gives_none_in_a_keyed_table() {
    for mode in KEYED {
        let table = table_with(definition(mode).buckets(2)).await;
        replay(&table, numbered([100], 0)).await;
        let [first, second] = watermarks(&table).await[..] else { panic!("there are two buckets") };
        assert_eq!((first.min(second), first.max(second)), (0, 101));

        table.alter(Alteration::new().buckets(4)).await.unwrap();
        assert_eq!(watermarks(&table).await, [first, first, second, second]);
    }
}

#[tokio::test]
async fn a_parent_without_a_watermark_gives_none_in_an_append_table() {
    let table = table_with(definition(Mode::Append).buckets(2)).await;
    replay(&table, numbered([1030], 0)).await;

    table.alter(Alteration::new().buckets(4)).await.unwrap();
    assert_eq!(watermarks(&table).await, [0, 1031, 0, 1031]);
    table.alter(Alteration::new().buckets(8)).await.unwrap();
    assert_eq!(watermarks(&table).await, [0, 1031, 0, 1031, 0, 1031, 0, 1031]);
    assert_eq!(table.config().former_buckets(), [2, 4]);

    assert_eq!(replay(&table, numbered([5, 1030], 1)).await, 1);
    assert_eq!(committed(&table).await, [(5, 1), (1030, 0)]);
}
