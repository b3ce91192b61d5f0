//! Pacing the parts of multipart uploads.
//!
//! Each request has a time limit. On a slow link, parts that are sent at once share the bandwidth,
//! and may all miss the limit where each alone would have met it. So parts go one at a time, across
//! all the uploads of a table, until one has shown that the link is fast, and again after a slow one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};

/// A link that sends a part in this time can send many at once within the default limit of 30 s.
const FAST_PART_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Uplink {
    /// Whether the last part that finished was fast.
    is_fast: AtomicBool,
    /// While the link is not known to be fast, the sender of a part holds this.
    turn: Mutex<()>,
}

impl Uplink {
    /// Waits until a part may be sent. The caller keeps the result until it has sent the part.
    pub async fn wait_for_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let turn = self.turn.lock().await;
        if self.is_fast.load(Ordering::Relaxed) { None } else { Some(turn) }
    }

    /// Notes how long a part took, whether or not it arrived.
    pub fn record_part_time(&self, part_time: Duration) {
        self.is_fast.store(part_time < FAST_PART_TIME, Ordering::Relaxed);
    }
}
