//! The clock and randomness, injected so that a simulation replays from its seed.

use std::time::{SystemTime, UNIX_EPOCH};

use uuid::Uuid;

pub trait Env: Send + Sync + 'static {
    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;
    fn new_id(&self) -> Uuid;
}

pub struct SystemEnv;

impl Env for SystemEnv {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn new_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}
