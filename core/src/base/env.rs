//! The clock and randomness, injected so that a simulation replays from its seed.

use std::time::{SystemTime, UNIX_EPOCH};

use uuid::Uuid;

/// The time and the randomness that the engine uses.
pub trait Env: Send + Sync + 'static {
    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;

    /// An identifier that no other call returns.
    fn new_id(&self) -> Uuid;
}

/// The machine's clock, and random identifiers.
pub struct SystemEnv;

impl Env for SystemEnv {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn new_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}
