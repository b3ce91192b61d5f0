//! One memory budget for several tables.
//!
//! The caches simply share their entries. Uncommitted rows are counted in a [`Pool`], where each
//! writer has an [`Account`] that it keeps up to date. A write reserves its bytes first. If they
//! do not fit, it asks whoever holds the most to commit, and waits.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::cache::Cache;

/// Memory that several tables share, with all their writers. Clones are the same budget.
///
/// Give it to each table's [`Location`](crate::Location::memory_budget). Half of it is for
/// uncommitted rows, three eighths for the key index, and an eighth for Parquet footers and
/// deletion vectors. Scans, compactions and the encoding of files use memory besides.
///
/// A write that finds no room makes the writer that holds the most commit, and waits for that. A
/// writer with manual commits cannot be made to, so its rows stay counted until its caller commits.
#[derive(Clone)]
pub struct MemoryBudget {
    bytes: u64,
    pub(crate) rows: Arc<Pool>,
    pub(crate) index_cache: Arc<Cache>,
    pub(crate) metadata_cache: Arc<Cache>,
}

impl MemoryBudget {
    /// A budget of this many bytes in all.
    pub fn new(bytes: u64) -> Self {
        let eighth = bytes / 8;
        let rows = Pool { limit: 4 * eighth, used: AtomicU64::new(0), holders: Mutex::default() };
        Self {
            bytes,
            rows: Arc::new(rows),
            index_cache: Arc::new(Cache::new(3 * eighth)),
            metadata_cache: Arc::new(Cache::new(eighth)),
        }
    }

    /// How much of it is in use now.
    pub fn used_bytes(&self) -> u64 {
        self.rows.used() + self.index_cache.bytes() + self.metadata_cache.bytes()
    }
}

impl std::fmt::Debug for MemoryBudget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryBudget")
            .field("bytes", &self.bytes)
            .field("used_bytes", &self.used_bytes())
            .finish()
    }
}

/// The share of a budget that uncommitted rows draw on.
pub struct Pool {
    limit: u64,
    /// The sum of all accounts.
    used: AtomicU64,
    holders: Mutex<Vec<Weak<dyn Holder>>>,
}

/// Something that holds rows, and can be asked to let go of them.
pub trait Holder: Send + Sync {
    /// Brings its account up to date, and returns how many of those bytes it could free.
    fn recount(&self) -> u64;

    /// Starts to free them.
    fn release_soon(&self);
}

impl Pool {
    pub fn limit(&self) -> u64 {
        self.limit
    }

    fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.limit
    }

    pub fn register(&self, holder: Weak<dyn Holder>) {
        let mut holders = self.holders.lock();
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push(holder);
    }

    /// An account with nothing in it.
    pub fn open_account(self: &Arc<Self>) -> Account {
        Account { pool: self.clone(), bytes: Mutex::new(0) }
    }

    /// An account with these bytes in it, if they fit. More than the limit fits an empty pool.
    pub fn try_reserve(self: &Arc<Self>, bytes: u64) -> Option<Account> {
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| used == 0 || sum <= self.limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Account { pool: self.clone(), bytes: Mutex::new(bytes) })
    }

    /// Asks only the largest holder, so that the others are not driven to many tiny commits.
    pub fn ask_for_room(&self) {
        let holders: Vec<_> = self.holders.lock().iter().filter_map(Weak::upgrade).collect();
        if let Some(largest) = holders.iter().max_by_key(|holder| holder.recount()) {
            largest.release_soon();
        }
    }
}

/// Some bytes that count against a pool, until this is dropped.
pub struct Account {
    pool: Arc<Pool>,
    bytes: Mutex<u64>,
}

impl Account {
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub fn set(&self, bytes: u64) {
        let mut counted = self.bytes.lock();
        // A store's word on its size may be absurd, and must not wrap the sum around.
        let bytes = bytes.min(1 << 48);
        self.pool.used.fetch_add(bytes.wrapping_sub(*counted), Ordering::Relaxed);
        *counted = bytes;
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_fits_beside_the_accounts_or_alone() {
        // What is held of 400 bytes, what is asked for, and whether it fits.
        let cases = [(0, 400, true), (0, 9000, true), (1, 400, false), (300, 100, true)];
        for (held, asked, fits) in cases {
            let pool = MemoryBudget::new(800).rows;
            let account = pool.open_account();
            account.set(held);
            let reserved = pool.try_reserve(asked);
            assert_eq!(reserved.is_some(), fits, "{held} and {asked}");

            drop(reserved);
            assert_eq!(pool.used(), held);
        }
    }
}
