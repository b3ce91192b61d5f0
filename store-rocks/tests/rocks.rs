//! The RocksDB store passes the conformance kit, and gives disk back.

use std::sync::Arc;

use freshlake_store_api::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use freshlake_store_api::{
    Bucket, KIND_COLUMN, OFFSET_COLUMN, Offset, RowOrder, ShardId, ShardSpec, StoreFactory,
    StoredBatch, TableId,
};
use freshlake_store_rocks::RocksStoreFactory;

freshlake_store_api::conformance_tests!(durable, RocksStoreFactory::open);

#[tokio::test]
async fn reclamation_frees_disk() {
    const ROWS: i64 = 200_000;
    let folder = tempfile::tempdir().unwrap();
    let disk_bytes = || {
        folder
            .path()
            .read_dir()
            .unwrap()
            .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
            .sum::<u64>()
    };
    let factory = RocksStoreFactory::open(folder.path()).await.unwrap();
    let store = factory
        .open_shard(ShardSpec::new(
            TableId::new("t"),
            ShardId::new("", Bucket::new(0)),
            RowOrder::ByOffset,
            Offset::ZERO,
        ))
        .await
        .unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..30 {
        let kinds: ArrayRef = Arc::new(Int8Array::from(vec![0; ROWS as usize]));
        let offsets = Arc::new(Int64Array::from_iter_values(round * ROWS..(round + 1) * ROWS));
        // Random values keep their size whenever RocksDB gets round to compressing them.
        let noise = Arc::new(Int64Array::from_iter_values((0..ROWS).map(|_| random.i64(..))));
        let columns = [(KIND_COLUMN, kinds), (OFFSET_COLUMN, offsets), ("noise", noise)];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        store.write(StoredBatch::try_new(batch).unwrap()).await.unwrap();
    }
    let sealed = store.seal_for_commit().await.unwrap().unwrap();
    assert!(disk_bytes() > 40 << 20);
    store.advance_committed_offset(sealed.envelope.end()).await.unwrap();
    store.close().await.unwrap();
    factory.close().await.unwrap();
    assert!(disk_bytes() < 1 << 20, "{} bytes are left", disk_bytes());
}
