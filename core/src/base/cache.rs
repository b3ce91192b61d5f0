//! A cache of immutable things read from files, held to a budget of bytes.

use std::any::Any;
use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use crate::base::Result;

/// What an entry costs beyond its value: its key, and its place in the cache.
const ENTRY_BYTES: u64 = 192;

pub trait Cached: Any + Send + Sync {
    fn bytes(&self) -> usize;

    /// For the entry at [`HEAD`]: how many numbered parts of the same file may be cached beside it.
    fn parts(&self) -> u64 {
        0
    }
}

/// The part that describes a whole file, such as a footer or a directory of blocks.
pub const HEAD: u64 = u64::MAX;

/// A file's path, and a number that tells its parts apart.
type Key = (Arc<str>, u64);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Arc<dyn Cached>> for ByBytes {
    fn weight(&self, _: &Key, value: &Arc<dyn Cached>) -> u64 {
        value.bytes() as u64 + ENTRY_BYTES
    }
}

/// Its eviction resists scans: a pass over more than the budget leaves most entries in place.
pub struct Cache(quick_cache::sync::Cache<Key, Arc<dyn Cached>, ByBytes>);

impl Cache {
    pub fn new(budget_bytes: u64) -> Self {
        let items = (budget_bytes >> 15).clamp(64, 1 << 16) as usize;
        // One shard, so that a single large entry may take most of the budget.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(items)
            .weight_capacity(budget_bytes)
            .build();
        let options = options.expect("both capacities are set");
        Self(quick_cache::sync::Cache::with_options(
            options,
            ByBytes,
            DefaultHashBuilder::default(),
            DefaultLifecycle::default(),
        ))
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }

    pub fn get<T: Cached>(&self, path: &Arc<str>, part: u64) -> Option<Arc<T>> {
        downcast(self.0.get(&(path.clone(), part))?)
    }

    pub fn insert(&self, path: &Arc<str>, part: u64, value: Arc<impl Cached>) {
        self.0.insert((path.clone(), part), value);
    }

    pub fn remove(&self, path: &Arc<str>, part: u64) {
        self.0.remove(&(path.clone(), part));
    }

    /// Frees a file's head, and the parts that it names.
    pub fn forget(&self, path: &Arc<str>) {
        let Some((_, head)) = self.0.remove(&(path.clone(), HEAD)) else { return };
        for part in 0..head.parts() {
            self.remove(path, part);
        }
    }

    /// Concurrent callers share one load.
    pub async fn get_or_load<T: Cached>(
        &self,
        path: &Arc<str>,
        part: u64,
        load: impl Future<Output = Result<Arc<T>>>,
    ) -> Result<Arc<T>> {
        match self.0.get_value_or_guard_async(&(path.clone(), part)).await {
            Ok(found) => downcast(found).ok_or_else(|| {
                crate::base::error::corrupt(path, "the log names it as two kinds of file")
            }),
            Err(guard) => {
                let value = load.await?;
                // It fails only if the entry was removed meanwhile.
                let _ = guard.insert(value.clone());
                Ok(value)
            }
        }
    }
}

fn downcast<T: Cached>(value: Arc<dyn Cached>) -> Option<Arc<T>> {
    (value as Arc<dyn Any + Send + Sync>).downcast().ok()
}
