//! Time that moves only when a test says so, and ids that follow from a seed.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use freshlake::internal::env::Env;

use crate::support::faulty_store::FaultyStore;

pub const HOUR: Duration = Duration::from_secs(3600);

/// The engine's clock and source of ids, once it is given to `Location::with_env`.
pub struct Clock {
    now_ms: AtomicI64,
    ids: Mutex<Rng>,
}

impl Clock {
    /// Makes a clock, and has the store take its files' modification times from it.
    pub fn install(store: &FaultyStore, seed: u64) -> Arc<Self> {
        let clock = Arc::new(Self {
            now_ms: AtomicI64::new(1_800_000_000_000),
            ids: Mutex::new(Rng::with_seed(seed)),
        });
        let shared = clock.clone();
        store.use_clock(move || shared.now_ms());
        clock
    }

    pub fn advance(&self, time: Duration) {
        self.now_ms.fetch_add(time.as_millis() as i64, Ordering::Relaxed);
    }
}

impl Env for Clock {
    fn now_ms(&self) -> i64 {
        self.now_ms.load(Ordering::Relaxed)
    }

    fn new_id(&self) -> uuid::Uuid {
        uuid::Uuid::from_u128(self.ids.lock().unwrap().u128(..))
    }
}
