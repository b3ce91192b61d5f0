//! The tasks that commit and compact for a writer.
//!
//! Neither gives up. A failed commit is tried again soon, and the writer's next call reports it
//! unless a later attempt has succeeded by then. A failed compaction only costs speed, so it is
//! counted and fails no call. If the tasks' runtime ends, the next call starts them on its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use freshlake_committer::internal::compact;
use freshlake_core::internal::error::{aborted, invalid_argument};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::WriterOptions;
use super::pipeline::Pipeline;
use crate::{CompactOptions, Error, Result};

/// The pause after a failed commit doubles from the first of these to the second.
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What the tasks and the writer's calls tell each other.
#[derive(Default)]
pub struct Signals {
    /// A commit is due before the interval is up.
    pub due: Notify,
    /// Held while a compaction runs.
    pub compacting: tokio::sync::Mutex<()>,
    pub commit_failure: Failure,
}

/// Why the last attempt to commit failed, until a call reports it or another attempt succeeds.
#[derive(Default)]
pub struct Failure(Mutex<Option<Arc<Error>>>);

impl Failure {
    pub fn report(&self) -> Result<()> {
        self.0.lock().take().map_or(Ok(()), |cause| Err(Error::Background(cause)))
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    fn set(&self, error: Error) {
        tracing::warn!(%error, "a background commit failed, and will be tried again");
        *self.0.lock() = Some(Arc::new(error));
    }
}

/// Dropping it ends the tasks where they stand, which the table survives as it would a crash.
pub struct Background(Vec<JoinHandle<()>>);

impl Background {
    /// Starts the tasks on the caller's runtime.
    pub fn start(
        pipeline: &Arc<Pipeline>,
        signals: &Arc<Signals>,
        options: &WriterOptions,
    ) -> Result<Self> {
        require_timers()?;
        let commits = keep_committing(pipeline.clone(), signals.clone(), options.commit_interval);
        let mut tasks = vec![tokio::spawn(commits)];
        if let Some(options) = options.compaction {
            tasks.push(tokio::spawn(keep_compacting(pipeline.clone(), signals.clone(), options)));
        }
        Ok(Self(tasks))
    }

    /// While the writer is open, only the end of their runtime ends the tasks.
    pub fn has_ended(&self) -> bool {
        self.0.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        for task in &self.0 {
            task.abort();
        }
    }
}

/// Tokio has no way to ask for this but to try.
pub fn require_timers() -> Result<()> {
    catch_unwind(|| drop(tokio::time::sleep(Duration::ZERO))).map_err(|_| {
        invalid_argument(
            "a writer needs a Tokio runtime with timers; build the runtime with `enable_time`",
        )
    })
}

async fn keep_committing(pipeline: Arc<Pipeline>, signals: Arc<Signals>, interval: Duration) {
    while pipeline.tail.checked_state().is_ok() {
        // Commit when signalled or when the interval ends, whichever is first.
        let _ = tokio::time::timeout(interval, signals.due.notified()).await;

        let mut pause = FIRST_RETRY_PAUSE;
        while let Err(error) = unless_panicked(commit_or_refresh(&pipeline)).await {
            signals.commit_failure.set(error);
            pipeline.freed.notify_waiters();
            if pipeline.tail.checked_state().is_err() {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY_PAUSE.min(2 * pause);
        }
        signals.commit_failure.clear();
    }
}

async fn commit_or_refresh(pipeline: &Pipeline) -> Result<()> {
    if pipeline.tail.has_uncommitted() {
        pipeline.commit().await.map(drop)
    } else {
        pipeline.refresh().await.map(drop)
    }
}

/// It looks only at the shards that this writer has added to, so writers do not compete.
async fn keep_compacting(pipeline: Arc<Pipeline>, signals: Arc<Signals>, options: CompactOptions) {
    loop {
        pipeline.grown.1.notified().await;
        let _compacting = signals.compacting.lock().await;
        let shards = Vec::from_iter(std::mem::take(&mut *pipeline.grown.0.lock()));
        match unless_panicked(compact(pipeline.tail.lake(), &options, Some(&shards))).await {
            Ok(report) => pipeline.metrics.lock().files_compacted += report.files_removed,
            Err(Error::Conflict { .. }) => {}
            Err(error) => {
                tracing::warn!(%error, "a background compaction failed, and will be tried after the next commit");
                pipeline.grown.0.lock().extend(shards);
                pipeline.metrics.lock().failed_compactions += 1;
            }
        }
    }
}

/// A caller's object store or tracing subscriber can panic too, and must not end a task.
async fn unless_panicked<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(aborted("it panicked")))
}
