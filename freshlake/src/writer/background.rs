//! The task that commits for a writer.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::pipeline::Pipeline;
use crate::{Error, Result};

/// After a failure, so that a writer pressed for memory does not spin on a broken store.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// What the task and the writer's calls tell each other.
#[derive(Default)]
pub struct Signals {
    /// A commit is due before the interval is up.
    pub due: Notify,
    failure: Mutex<Option<Arc<Error>>>,
}

impl Signals {
    /// Each failure is reported once.
    pub fn take_failure(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), |cause| Err(Error::Background(cause)))
    }

    fn fail(&self, error: Error) {
        tracing::warn!(%error, "background work failed");
        *self.failure.lock() = Some(Arc::new(error));
    }
}

/// Dropping it ends the task where it stands, which the table survives as it would a crash.
pub struct Background(JoinHandle<()>);

impl Background {
    pub fn start(pipeline: Arc<Pipeline>, signals: Arc<Signals>, interval: Duration) -> Self {
        Self(tokio::spawn(async move {
            while pipeline.tail.checked_state().is_ok() {
                // Either way, it is time.
                let _ = tokio::time::timeout(interval, signals.due.notified()).await;
                let done = if pipeline.tail.has_uncommitted() {
                    pipeline.commit().await.map(drop)
                } else {
                    pipeline.refresh().await.map(drop)
                };
                if let Err(error) = done {
                    signals.fail(error);
                    pipeline.freed.notify_waiters();
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}
