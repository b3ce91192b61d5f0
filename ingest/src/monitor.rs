//! How a run is doing, for metrics and health checks.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use freshlake::Version;

/// Shows a [run](crate::Ingest::monitor)'s status to any thread. Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    status: Status,
    behind_since: Option<Instant>,
}

/// A run at one moment. Its counts never fall.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rows that it has written, deletes included. The last of them may not be committed yet.
    pub rows: u64,
    /// As in [`Report::skipped`](crate::Report::skipped).
    pub skipped: u64,
    /// The bad rows that it has set aside.
    pub rejected: u64,
    /// How many commits it has made.
    pub commits: u64,
    /// How many attempts to commit have failed.
    pub failed_commits: u64,
    /// The version of its last commit.
    pub version: Option<Version>,
    /// The rows that it has written and not yet committed.
    pub lag_rows: u64,
    /// How long the oldest of those has waited, or how long an input has been out of reach.
    pub lag: Duration,
    /// For a source with a replication slot: how much of the server's log it has yet to confirm.
    pub slot_lag_bytes: Option<u64>,
    /// What keeps it from reading or committing. With none, the run is healthy.
    pub fault: Option<String>,
}

impl Monitor {
    /// A monitor of a run that has done nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The status now. It does no I/O, and waits for none.
    pub fn status(&self) -> Status {
        let state = self.lock();
        let lag = state.behind_since.map_or(Duration::ZERO, |since| since.elapsed());
        Status { lag, ..state.status.clone() }
    }

    /// For the crates of Freshlake's own sources. It is not stable.
    #[doc(hidden)]
    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.lock().status);
    }

    /// `None` says that the run has caught up.
    #[doc(hidden)]
    pub fn behind_since(&self, since: Option<Instant>) {
        self.lock().behind_since = since;
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn log_commit(version: Version, rows: u64, took: Duration) {
    let seconds = took.as_millis() as f64 / 1000.0;
    tracing::info!(target: "freshlake_ingest", version = version.get(), rows, seconds, "committed");
}
