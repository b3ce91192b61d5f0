//! A store whose shards a run has looked at before its writer opens it.
//!
//! A factory lists its shards only once, for the writer that will use it. So the run's listing is kept,
//! and given to the writer in its turn.

use std::sync::Arc;

use freshlake::TableId;
use freshlake::store::api::{RealtimeStore, ShardSpec, StoredShard, async_trait};
use freshlake::store::{Durability, StoreFactory, StoreResult, TailId};

pub struct ListedStore {
    store: Arc<dyn StoreFactory>,
    pub shards: Vec<StoredShard>,
}

impl ListedStore {
    pub async fn list(store: &Arc<dyn StoreFactory>, table: &TableId) -> StoreResult<Self> {
        Ok(Self { store: store.clone(), shards: store.list_shards(table).await? })
    }
}

#[async_trait]
impl StoreFactory for ListedStore {
    fn tail_id(&self) -> TailId {
        self.store.tail_id()
    }

    fn serves_many_writers(&self) -> bool {
        self.store.serves_many_writers()
    }

    fn durability(&self) -> Durability {
        self.store.durability()
    }

    async fn list_shards(&self, _: &TableId) -> StoreResult<Vec<StoredShard>> {
        Ok(self.shards.clone())
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        self.store.open_shard(spec).await
    }

    async fn close(&self) -> StoreResult<()> {
        self.store.close().await
    }
}
