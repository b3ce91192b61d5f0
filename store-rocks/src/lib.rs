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
mod format;
mod shard;

use std::path::PathBuf;
use std::sync::Arc;

use freshlake_store_api::framed::{Claim, FramedStore, open_when_free};
use freshlake_store_api::internal::absolute;
use freshlake_store_api::{
    Durability, RealtimeStore, ShardSpec, StoreFactory, StoreResult, StoredShard, TableId, TailId,
    async_trait, blocking,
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
    /// Opens and locks the database in `folder`, creating it if need be.
    ///
    /// # Errors
    /// - [`InUse`](freshlake_store_api::StoreError::InUse) if another writer still has it open after
    ///   two seconds.
    /// - [`Corrupt`](freshlake_store_api::StoreError::Corrupt) if it is damaged, or is a database of
    ///   some other program.
    /// - [`NewerFormat`](freshlake_store_api::StoreError::NewerFormat) if a later release wrote it.
    /// - Another error if the folder cannot be created, or RocksDB cannot use it.
    pub async fn open(folder: impl Into<PathBuf>) -> StoreResult<Self> {
        let folder = absolute(folder)?;
        let database = open_when_free(move || Database::open(folder.clone())).await?;

        let tail_id = database.tail_id;
        let location = database.location();
        Ok(Self { tail_id, database: Claim::new(location, database) })
    }
}

#[async_trait]
impl StoreFactory for RocksStoreFactory {
    fn durability(&self) -> Durability {
        Durability::Durable
    }

    fn tail_id(&self) -> TailId {
        self.tail_id
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let database = self.database.take_first()?;
        let table = table.clone();
        blocking(move || {
            database.bind(&table)?;
            database.list_shards()
        })
        .await
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        let database = self.database.get()?;
        blocking(move || {
            database.bind(&spec.table)?;
            let (shard, frames) = Shard::open(database, &spec.shard)?;
            let store: Arc<dyn RealtimeStore> = Arc::new(FramedStore::new(shard, spec, frames)?);
            Ok(store)
        })
        .await
    }

    async fn close(&self) -> StoreResult<()> {
        self.database.release().await
    }
}
