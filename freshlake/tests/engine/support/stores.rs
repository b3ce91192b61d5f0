//! The stores in which a writer can keep its tail, for tests that run on several of them.

use std::path::Path;
use std::sync::Arc;

use freshlake::WriterOptions;
use freshlake::store::log::LogOptions;
use freshlake::store::{LogStoreFactory, MemoryStoreFactory, StoreFactory};

use crate::support::fixture::manual;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreKind {
    Memory,
    /// The memory store, set to spill to disk at once.
    Spilling,
    /// The store of the plugin guide.
    Example,
    Log,
    #[cfg(feature = "rocks")]
    Rocks,
}

impl StoreKind {
    pub const ALL: &[Self] = &[
        Self::Memory,
        Self::Spilling,
        Self::Example,
        Self::Log,
        #[cfg(feature = "rocks")]
        Self::Rocks,
    ];

    pub const WITHOUT_ROCKS: &[Self] = &[Self::Memory, Self::Spilling, Self::Example, Self::Log];

    /// Those that still have their rows when they are opened again.
    pub const DURABLE: &[Self] = &[
        Self::Log,
        #[cfg(feature = "rocks")]
        Self::Rocks,
    ];

    pub async fn open(self, folder: &Path) -> Arc<dyn StoreFactory> {
        match self {
            Self::Memory => Arc::new(MemoryStoreFactory::new()),
            Self::Spilling => Arc::new(MemoryStoreFactory::new().spill_past(0, folder)),
            Self::Example => Arc::new(freshlake_example_store::ListStoreFactory::new()),
            Self::Log => {
                // The limits are tiny, so that a few rows fill several segments and the cache.
                let options = LogOptions::new()
                    .fsync(false)
                    .segment_bytes(3000)
                    .retain_bytes(0)
                    .cache_bytes(2000);
                Arc::new(LogStoreFactory::open_with(folder, options).await.unwrap())
            }
            #[cfg(feature = "rocks")]
            Self::Rocks => {
                Arc::new(freshlake::store::RocksStoreFactory::open(folder).await.unwrap())
            }
        }
    }

    /// Opens the store, and gives the options of a writer that uses it and commits only when told.
    pub async fn manual_options(self, folder: &Path) -> WriterOptions {
        manual().shared_store(self.open(folder).await)
    }
}
