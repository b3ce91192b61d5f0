//! The RocksDB store passes the conformance kit, and frees the disk space of committed rows.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use freshlake_store_api::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use freshlake_store_api::{
    Bucket, KIND_COLUMN, OFFSET_COLUMN, Offset, RowOrder, ShardId, ShardSpec, StoreFactory,
    StoredBatch, TableId,
};
use freshlake_store_rocks::RocksStoreFactory;

freshlake_store_api::conformance_tests!(durable, RocksStoreFactory::open);

const BATCH_ROWS: i64 = 200_000;

/// Skips any file that RocksDB removes while the folder is being listed.
fn disk_bytes(folder: &Path) -> u64 {
    let entries = folder.read_dir().unwrap();
    entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

/// Makes rows with random values, which keep their size whether or not RocksDB compresses them.
fn incompressible_batch(first_offset: i64, rng: &mut Rng) -> StoredBatch {
    let kinds: ArrayRef = Arc::new(Int8Array::from(vec![0; BATCH_ROWS as usize]));
    let offsets = Arc::new(Int64Array::from_iter_values(first_offset..first_offset + BATCH_ROWS));
    let noise = Arc::new(Int64Array::from_iter_values((0..BATCH_ROWS).map(|_| rng.i64(..))));

    let columns = [(KIND_COLUMN, kinds), (OFFSET_COLUMN, offsets), ("noise", noise)];
    StoredBatch::try_new(RecordBatch::try_from_iter(columns).unwrap()).unwrap()
}

#[tokio::test]
async fn reclamation_frees_disk() {
    let folder = tempfile::tempdir().unwrap();
    let factory = RocksStoreFactory::open(folder.path()).await.unwrap();
    let shard = ShardId::new("", Bucket::new(0));
    let spec = ShardSpec::new(TableId::new("t"), shard, RowOrder::ByOffset, Offset::ZERO);
    let store = factory.open_shard(spec).await.unwrap();

    let mut rng = Rng::with_seed(1);
    for round in 0..30 {
        store.write(incompressible_batch(round * BATCH_ROWS, &mut rng)).await.unwrap();
    }
    let sealed = store.seal_for_commit().await.unwrap().unwrap();
    assert!(disk_bytes(folder.path()) > 40 << 20);

    store.advance_committed_offset(sealed.envelope.end()).await.unwrap();
    store.close().await.unwrap();
    factory.close().await.unwrap();

    let bytes_left = disk_bytes(folder.path());
    assert!(bytes_left < 1 << 20, "{bytes_left} bytes are left");
}
