//! A durable Freshlake store on RocksDB: one database holds one table's tail.
//!
//! A write returns once RocksDB has synced its log, and a reopened store holds every acknowledged
//! row that is not committed.
//!
//! ```
//! # async fn open() -> Result<(), freshlake_store_api::StoreError> {
//! // Hand this to `WriterOptions::store`.
//! let factory = freshlake_store_rocks::RocksStoreFactory::open("orders-tail").await?;
//! # Ok(()) }
//! ```

mod database;
mod shard;

use std::path::PathBuf;
use std::sync::Arc;

use freshlake_store_api::internal::{Claim, FramedStore, open_when_free};
use freshlake_store_api::{
    RealtimeStore, ShardSpec, StoreFactory, StoreResult, StoredShard, TableId, TailId, async_trait,
    blocking,
};

use crate::database::Database;
use crate::shard::Shard;

/// Opens stores in one RocksDB database. It serves one writer.
///
/// The database stays locked until that writer is closed and its last view is dropped.
#[derive(Debug)]
pub struct RocksStoreFactory {
    tail_id: TailId,
    database: Claim<Database>,
}

impl RocksStoreFactory {
    /// Opens the database in `folder`, creating it if need be.
    ///
    /// # Errors
    /// If another writer has it open, or it is not a Freshlake tail of a known format.
    pub async fn open(folder: impl Into<PathBuf>) -> StoreResult<Self> {
        let folder = folder.into();
        let database = open_when_free(move || Database::open(folder.clone())).await?;
        Ok(Self { tail_id: database.tail_id, database: Claim::new(database.location(), database) })
    }
}

#[async_trait]
impl StoreFactory for RocksStoreFactory {
    fn tail_id(&self) -> TailId {
        self.tail_id
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let (database, table) = (self.database.take_first()?, table.clone());
        blocking(move || database.bind(&table).and_then(|()| database.list_shards())).await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let database = self.database.get()?;
        blocking(move || {
            database.bind(&spec.table)?;
            let (shard, frames) = Shard::open(database, &spec.shard)?;
            Ok(Arc::new(FramedStore::new(shard, spec, frames)?) as Arc<dyn RealtimeStore>)
        })
        .await
    }

    async fn close(&self) -> StoreResult<()> {
        self.database.release().await
    }
}
