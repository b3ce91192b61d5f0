//! The tasks that commit and compact for a writer.

use std::sync::Arc;
use std::time::Duration;

use freshlake_committer::internal::compact;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::WriterOptions;
use super::pipeline::Pipeline;
use crate::{CompactOptions, Error, Result};

/// After a failure, so that a writer pressed for memory does not spin on a broken store.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// What the task and the writer's calls tell each other.
#[derive(Default)]
pub struct Signals {
    /// A commit is due before the interval is up.
    pub due: Notify,
    /// Held while a compaction runs.
    pub compacting: tokio::sync::Mutex<()>,
    pub commit_failure: Failure,
    pub compaction_failure: Failure,
}

/// A task's last failure.
#[derive(Default)]
pub struct Failure(Mutex<Option<Arc<Error>>>);

impl Failure {
    /// Each failure is reported once.
    pub fn take(&self) -> Result<()> {
        self.0.lock().take().map_or(Ok(()), |cause| Err(Error::Background(cause)))
    }

    fn set(&self, error: Error) {
        tracing::warn!(%error, "background work failed");
        *self.0.lock() = Some(Arc::new(error));
    }
}

/// Dropping it ends the tasks where they stand, which the table survives as it would a crash.
pub struct Background(Vec<JoinHandle<()>>);

impl Background {
    pub fn start(
        pipeline: &Arc<Pipeline>,
        signals: &Arc<Signals>,
        options: &WriterOptions,
    ) -> Self {
        let commits = tokio::spawn(keep_committing(
            pipeline.clone(),
            signals.clone(),
            options.commit_interval,
        ));
        let compactions = options.compaction.map(|options| {
            tokio::spawn(keep_compacting(pipeline.clone(), signals.clone(), options))
        });
        Self([commits].into_iter().chain(compactions).collect())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

async fn keep_committing(pipeline: Arc<Pipeline>, signals: Arc<Signals>, interval: Duration) {
    while pipeline.tail.checked_state().is_ok() {
        // Either way, it is time.
        let _ = tokio::time::timeout(interval, signals.due.notified()).await;
        let done = if pipeline.tail.has_uncommitted() {
            pipeline.commit().await.map(drop)
        } else {
            pipeline.refresh().await.map(drop)
        };
        if let Err(error) = done {
            signals.commit_failure.set(error);
            pipeline.freed.notify_waiters();
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// It looks only at the shards that this writer has added to, so writers do not compete.
async fn keep_compacting(pipeline: Arc<Pipeline>, signals: Arc<Signals>, options: CompactOptions) {
    loop {
        pipeline.grown.1.notified().await;
        let _compacting = signals.compacting.lock().await;
        let shards = Vec::from_iter(std::mem::take(&mut *pipeline.grown.0.lock()));
        match compact(pipeline.tail.lake(), &options, Some(&shards)).await {
            Ok(report) => pipeline.metrics.lock().files_compacted += report.files_removed,
            Err(Error::Conflict { .. }) => {}
            Err(error) => {
                // They are looked at again after the next commit.
                pipeline.grown.0.lock().extend(shards);
                signals.compaction_failure.set(error);
            }
        }
    }
}
