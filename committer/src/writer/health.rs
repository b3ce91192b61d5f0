//! How a writer is, for those who watch it or wait for it.

use std::sync::Arc;
use std::time::Duration;

use freshlake_core::{Error, ErrorKind, Version};
use futures::Stream;
use tokio::sync::watch;
use tokio::time::Instant;

/// How a writer is at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriterStatus {
    /// The last time that some of its writes were seen to be committed.
    pub last_commit: Option<LastCommit>,
    /// How long its oldest uncommitted write has waited, or `None` if all are committed.
    pub oldest_uncommitted: Option<Duration>,
    /// Why its last attempt to commit failed, until one succeeds; or why it is fenced or stopped.
    pub failure: Option<WriterFailure>,
    /// False once it is closed, fenced or stopped, which is final.
    pub is_open: bool,
}

/// A writer's latest commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LastCommit {
    /// A version that has the rows. If a coordinator committed them, it may not be the first.
    pub version: Version,
    /// How long ago the writer learned of it.
    pub age: Duration,
}

/// An error that a writer has met.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriterFailure {
    /// What to do about it.
    pub kind: ErrorKind,
    /// Its message.
    pub message: String,
}

/// The facts behind a status. Clones share them.
#[derive(Clone, Default)]
pub struct Health {
    facts: Arc<watch::Sender<Facts>>,
}

#[derive(Default)]
pub struct Facts {
    /// Every write up to this number is committed.
    pub committed_write: u64,
    pub last_commit: Option<Seen>,
    oldest_uncommitted: Option<Instant>,
    failure: Option<WriterFailure>,
    pub has_ended: bool,
}

#[derive(Clone, Copy)]
pub struct Seen {
    pub version: Version,
    at: Instant,
}

impl Facts {
    fn status(&self) -> WriterStatus {
        let last_commit = self
            .last_commit
            .map(|seen| LastCommit { version: seen.version, age: seen.at.elapsed() });
        WriterStatus {
            last_commit,
            oldest_uncommitted: self.oldest_uncommitted.map(|since| since.elapsed()),
            failure: self.failure.clone(),
            is_open: !self.has_ended,
        }
    }
}

impl Health {
    pub fn status(&self) -> WriterStatus {
        self.facts.borrow().status()
    }

    pub fn subscribe(&self) -> watch::Receiver<Facts> {
        self.facts.subscribe()
    }

    /// The status now and after each change, until the writer has ended or is dropped.
    pub fn watch(&self) -> impl Stream<Item = WriterStatus> + Send + use<> {
        let mut receiver = self.subscribe();
        receiver.mark_changed();
        futures::stream::unfold(Some(receiver), |receiver| async move {
            let mut receiver = receiver?;
            receiver.changed().await.ok()?;
            let status = receiver.borrow_and_update().status();
            let next = status.is_open.then_some(receiver);
            Some((status, next))
        })
    }

    pub fn note_uncommitted(&self, since: Instant) {
        self.facts.send_if_modified(|facts| {
            let was_all_committed = facts.oldest_uncommitted.is_none();
            facts.oldest_uncommitted.get_or_insert(since);
            was_all_committed
        });
    }

    pub fn note_commit(&self, write: u64, version: Version, oldest_left: Option<Instant>) {
        self.facts.send_modify(|facts| {
            facts.committed_write = write;
            facts.last_commit = Some(Seen { version, at: Instant::now() });
            facts.oldest_uncommitted = oldest_left;
        });
    }

    /// `None` says that an attempt has succeeded.
    pub fn note_failure(&self, error: Option<&Error>) {
        let failure = error.map(describe);
        self.facts.send_if_modified(|facts| {
            let is_news = !facts.has_ended && facts.failure != failure;
            if is_news {
                facts.failure = failure;
            }
            is_news
        });
    }

    /// `None` says that it was closed.
    pub fn note_ending(&self, error: Option<&Error>) {
        self.facts.send_modify(|facts| {
            facts.has_ended = true;
            facts.failure = error.map(describe);
        });
    }
}

fn describe(error: &Error) -> WriterFailure {
    WriterFailure { kind: error.kind(), message: error.to_string() }
}
