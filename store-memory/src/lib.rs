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

mod meter;
mod run;
mod segment;
mod spill;
mod spill_file;
mod store;

use std::path::PathBuf;
use std::sync::Arc;

use freshlake_store_api::{
    Durability, RealtimeStore, ShardSpec, StoreFactory, StoreResult, StoredShard, TableId, TailId,
    async_trait,
};

use crate::spill::Spiller;
use crate::store::MemoryStore;

/// Opens stores that hold their rows in memory.
///
/// Every store starts empty and shares no rows, so several writers may use one factory at once.
/// Clones share one spill budget.
#[derive(Clone, Debug)]
pub struct MemoryStoreFactory {
    tail_id: TailId,
    spiller: Arc<Spiller>,
}

impl MemoryStoreFactory {
    /// Creates a factory that never spills. [`spill_past`](Self::spill_past) changes that.
    pub fn new() -> Self {
        let never_spills = Spiller::new(u64::MAX, PathBuf::new());
        Self { tail_id: TailId::random(), spiller: Arc::new(never_spills) }
    }

    /// Spills sealed segments to files in `folder` while this factory's stores together hold more
    /// than `budget_bytes`.
    ///
    /// The folder is created when it is first needed. The files have no name, so not even a crash
    /// leaves one behind. If a spill fails, its rows stay in memory and a warning is logged.
    #[must_use]
    pub fn spill_past(self, budget_bytes: u64, folder: impl Into<PathBuf>) -> Self {
        let spiller = Spiller::new(budget_bytes, folder.into());
        Self { spiller: Arc::new(spiller), ..self }
    }

    /// Returns the bytes in spill files now, including those that only a view still holds.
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
    fn durability(&self) -> Durability {
        Durability::Volatile
    }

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
