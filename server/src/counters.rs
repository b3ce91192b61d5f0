//! What a server has done, and is doing.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

/// What a server has done since it started, and what it is doing. The action `Counters` gives them as JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// The calls that are planning or running a statement now. Only those hold views.
    pub statements_running: u64,
    /// The clients that are following a log now.
    pub followers: u64,
    /// The rows that acknowledged statements have inserted, updated or deleted.
    pub rows_written: u64,
    /// The Arrow messages that it has decoded.
    pub messages_decoded: u64,
    /// The Arrow messages that it has encoded.
    pub messages_encoded: u64,
    /// The stored batches that it has sent to followers as they are.
    pub messages_forwarded: u64,
}

/// Clones share one set of counters.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    counters: Arc<Mutex<Counters>>,
}

impl Tally {
    pub fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.counters.lock());
    }

    pub fn read(&self) -> Counters {
        *self.counters.lock()
    }
}
