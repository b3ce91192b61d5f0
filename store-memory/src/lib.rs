//! Freshlake's default store: Arrow batches in memory.
//!
//! It keeps nothing across a restart, so a writer that uses it replays its source after a crash.
//! Past a budget it spills sealed segments to Arrow IPC files, off the write path.
//!
//! ```
//! use freshlake_store_memory::MemoryStoreFactory;
//!
//! let factory = MemoryStoreFactory::new().spill_past(64 << 20, std::env::temp_dir());
//! ```

mod run;
mod segment;
mod spill;
mod store;

use std::path::PathBuf;
use std::sync::Arc;

use freshlake_store_api::{
    RealtimeStore, ShardSpec, StoreFactory, StoreResult, StoredShard, TableId, TailId, async_trait,
};

use crate::spill::Spiller;
use crate::store::MemoryStore;

/// Opens stores that hold their rows in memory.
#[derive(Clone, Debug)]
pub struct MemoryStoreFactory {
    tail_id: TailId,
    spiller: Arc<Spiller>,
}

impl MemoryStoreFactory {
    /// A factory that never spills.
    pub fn new() -> Self {
        Self {
            tail_id: TailId::random(),
            spiller: Arc::new(Spiller::new(u64::MAX, PathBuf::new())),
        }
    }

    /// Spills sealed segments to files in `folder` while this factory's stores together hold more
    /// than `budget_bytes`. The files have no name, so not even a crash leaves one behind.
    #[must_use]
    pub fn spill_past(self, budget_bytes: u64, folder: impl Into<PathBuf>) -> Self {
        Self { spiller: Arc::new(Spiller::new(budget_bytes, folder.into())), ..self }
    }

    /// The bytes in spill files now, including those that only a view still holds.
    pub fn spilled_bytes(&self) -> u64 {
        self.spiller.disk.bytes()
    }
}

impl Default for MemoryStoreFactory {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl StoreFactory for MemoryStoreFactory {
    fn tail_id(&self) -> TailId {
        self.tail_id
    }

    fn serves_many_writers(&self) -> bool {
        true
    }

    async fn list_shards(&self, _table: &TableId) -> StoreResult<Vec<StoredShard>> {
        Ok(Vec::new())
    }

    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        Ok(Arc::new(MemoryStore::new(spec.order, self.spiller.clone())))
    }
}
