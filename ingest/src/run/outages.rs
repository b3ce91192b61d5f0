//! Outlasting an object store that is away for a while.
//!
//! The writer keeps its rows through a failed commit, and every call that a run makes of it can be
//! made again. So the run says what is wrong, waits, and goes on.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use freshlake::{Error, ErrorKind, Writer};

use crate::output;

/// How long one call is tried before the run ends.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// A commit that takes longer is worth a word, even if it has not failed.
const SLOW_COMMIT: Duration = Duration::from_secs(15);

pub struct Outages {
    /// A local disk that fails does not come back by itself.
    is_remote: bool,
    last_warning: Mutex<Option<Instant>>,
}

impl Outages {
    pub fn new(location: &str) -> Self {
        let is_remote = location.contains("://") && !location.starts_with("file:");
        Self { is_remote, last_warning: Mutex::default() }
    }

    /// Makes the call until it succeeds, or fails in a way that waiting does not mend.
    pub async fn outlast<T>(&self, mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match call().await {
                Err(error) if self.may_pass(&error) && started.elapsed() < PATIENCE => {
                    self.warn(error);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                result => return result,
            }
        }
    }

    /// Reports on the writer's background commits, also while no rows arrive. It never returns.
    pub async fn watch(&self, writer: &Writer) -> std::convert::Infallible {
        let mut known = writer.metrics();
        let mut last_progress = Instant::now();
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            let metrics = writer.metrics();
            if metrics.commits > known.commits || metrics.tail.sealed.rows == 0 {
                last_progress = Instant::now();
            }
            if metrics.failed_commits > known.failed_commits && self.is_remote {
                // A view is the cheapest call that reports why.
                if let Err(error) = writer.view().await.map_err(anyhow::Error::from)
                    && self.may_pass(&error)
                {
                    self.warn(error);
                }
            } else if last_progress.elapsed() > SLOW_COMMIT && self.is_remote {
                self.warn(format_args!(
                    "a commit has waited {} s for storage",
                    last_progress.elapsed().as_secs()
                ));
            }
            known = metrics;
        }
    }

    fn may_pass(&self, error: &anyhow::Error) -> bool {
        let kind = error.downcast_ref::<Error>().map(Error::kind);
        self.is_remote && matches!(kind, Some(ErrorKind::Retry | ErrorKind::Unknown))
    }

    fn warn(&self, cause: impl std::fmt::Display) {
        let mut last = self.last_warning.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            output::note(format_args!(
                "warning: storage is not answering, so keeping the rows and trying again: {cause}"
            ));
        }
    }
}
