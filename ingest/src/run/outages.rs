//! Outlasting an object store that is away for a while.
//!
//! The writer keeps its rows through a failed commit, and every call that a run makes of it can be
//! made again. So the run says what is wrong, waits, and goes on.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use freshlake::{ErrorKind, Result, Writer};

use crate::event::{NoticeKind, Observer};
use crate::message::Message;

/// How long one call is tried before the run ends.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// A commit that takes longer gets a warning, even if it has not failed.
const SLOW_COMMIT: Duration = Duration::from_secs(15);

pub struct Outages {
    /// Only remote storage is waited for, since a local disk that fails does not come back by itself.
    is_remote: bool,
    last_warning: Mutex<Option<Instant>>,
    observer: Observer,
}

impl Outages {
    pub fn new(is_remote: bool, observer: Observer) -> Self {
        Self { is_remote, last_warning: Mutex::default(), observer }
    }

    /// Makes the call until it succeeds, or fails in a way that waiting does not help.
    pub async fn outlast<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        loop {
            match call().await {
                Err(error) if self.may_pass(error.kind()) && started.elapsed() < PATIENCE => {
                    self.warn(error);
                }
                result => return result,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Reports on the writer's background commits, also while no rows arrive. It never returns.
    pub async fn watch(&self, writer: &Writer) -> Infallible {
        let mut earlier = writer.metrics();
        let mut last_progress = Instant::now();
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            let metrics = writer.metrics();
            if metrics.commits > earlier.commits || metrics.tail.sealed.rows == 0 {
                last_progress = Instant::now();
            }

            let failure = writer.status().failure.filter(|failure| self.may_pass(failure.kind));
            if let Some(failure) = failure {
                self.warn(failure.message);
            } else if self.is_remote && last_progress.elapsed() > SLOW_COMMIT {
                let seconds = last_progress.elapsed().as_secs();
                self.warn(format_args!("a commit has waited {seconds} s for storage"));
            }
            earlier = metrics;
        }
    }

    fn may_pass(&self, kind: ErrorKind) -> bool {
        self.is_remote && matches!(kind, ErrorKind::Retry | ErrorKind::Unknown)
    }

    fn warn(&self, cause: impl Display) {
        let mut last = self.last_warning.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_some_and(|last| last.elapsed() < WARNING_INTERVAL) {
            return;
        }
        *last = Some(Instant::now());
        drop(last);

        let text =
            format!("storage is not answering, so keeping the rows and trying again: {cause}");
        self.observer.notice(NoticeKind::StorageOutage, Message::new(text));
    }
}
