//! A cache of values that are read from immutable files, held to a budget of bytes.
//!
//! A value is found by its file's path and a part number. The part [`HEAD`] describes the whole
//! file, and parts from 0 up are pieces of it. Files never change, so no entry is ever stale.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::Result;
use super::error::corrupt;

/// The part that describes a whole file, such as a footer or a directory of blocks.
pub const HEAD: u64 = u64::MAX;

/// What an entry costs beyond its value: its key, and its place in the cache.
const ENTRY_OVERHEAD_BYTES: u64 = 192;

/// A guess at the size of an entry, from which the number of entries is estimated.
const TYPICAL_ENTRY_BYTES: u64 = 32 << 10;

/// A value that can be cached.
pub trait Cached: Any + Send + Sync {
    /// The memory that the value holds.
    fn bytes(&self) -> usize;

    /// For the entry at [`HEAD`]: how many numbered parts of the same file may be cached beside it.
    fn parts(&self) -> u64 {
        0
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    scope: u64,
    path: Arc<str>,
    part: u64,
}

#[derive(Clone)]
struct WeighByBytes;

impl Weighter<Key, Arc<dyn Cached>> for WeighByBytes {
    fn weight(&self, _: &Key, value: &Arc<dyn Cached>) -> u64 {
        value.bytes() as u64 + ENTRY_OVERHEAD_BYTES
    }
}

/// The cache. Its eviction resists scans: a pass over more than the budget leaves most entries in
/// place.
pub struct Cache {
    entries: Arc<quick_cache::sync::Cache<Key, Arc<dyn Cached>, WeighByBytes>>,
    /// Tells apart the tables that share the entries, since their files may have the same paths.
    scope: u64,
}

impl Cache {
    pub fn new(budget_bytes: u64) -> Self {
        let expected_entries = (budget_bytes / TYPICAL_ENTRY_BYTES).clamp(64, 1 << 16);
        // Shards would divide the budget. With one, a single large entry may take most of it.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(expected_entries as usize)
            .weight_capacity(budget_bytes)
            .build()
            .expect("both capacities are set");

        let entries = quick_cache::sync::Cache::with_options(
            options,
            WeighByBytes,
            DefaultHashBuilder::default(),
            DefaultLifecycle::default(),
        );
        Self { entries: Arc::new(entries), scope: 0 }
    }

    /// A cache for another table, within the same budget.
    #[must_use]
    pub fn new_scope(&self) -> Self {
        static NEXT_SCOPE: AtomicU64 = AtomicU64::new(1);
        Self { entries: self.entries.clone(), scope: NEXT_SCOPE.fetch_add(1, Ordering::Relaxed) }
    }

    fn key(&self, path: &Arc<str>, part: u64) -> Key {
        Key { scope: self.scope, path: path.clone(), part }
    }

    /// How much of the budget is in use.
    pub fn bytes(&self) -> u64 {
        self.entries.weight()
    }

    /// The cached value, unless it is absent or of another type.
    pub fn get<T: Cached>(&self, path: &Arc<str>, part: u64) -> Option<Arc<T>> {
        let value = self.entries.get(&self.key(path, part))?;
        downcast(value)
    }

    pub fn insert(&self, path: &Arc<str>, part: u64, value: Arc<impl Cached>) {
        self.entries.insert(self.key(path, part), value);
    }

    pub fn remove(&self, path: &Arc<str>, part: u64) {
        self.entries.remove(&self.key(path, part));
    }

    /// Frees a file's head, and the parts that it names. Without a head, they are left to eviction.
    pub fn forget(&self, path: &Arc<str>) {
        let Some((_, head)) = self.entries.remove(&self.key(path, HEAD)) else { return };
        for part in 0..head.parts() {
            self.remove(path, part);
        }
    }

    /// The cached value, or else the result of `load`, which is then cached. Concurrent callers
    /// share one load.
    pub async fn get_or_load<T: Cached>(
        &self,
        path: &Arc<str>,
        part: u64,
        load: impl Future<Output = Result<Arc<T>>>,
    ) -> Result<Arc<T>> {
        let key = self.key(path, part);
        match self.entries.get_value_or_guard_async(&key).await {
            Ok(found) => downcast(found)
                .ok_or_else(|| corrupt(path, "the log names it as two kinds of file")),
            // Other callers wait on this guard. If it is dropped unfilled, one of them loads.
            Err(guard) => {
                let value = load.await?;
                // This fails only if the entry was removed meanwhile, and then it is not wanted.
                let _ = guard.insert(value.clone());
                Ok(value)
            }
        }
    }
}

fn downcast<T: Cached>(value: Arc<dyn Cached>) -> Option<Arc<T>> {
    (value as Arc<dyn Any + Send + Sync>).downcast().ok()
}
