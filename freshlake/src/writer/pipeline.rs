//! From sealed rows to a version, one prepare or commit at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshlake_committer::internal::{Audience, commit, prepare, shards_of};
use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::tail::Tail;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::WriterMetrics;
use crate::{CommitOutcome, Error, Prepared, Result, ShardId, Version};

pub struct Pipeline {
    pub tail: Arc<Tail>,
    /// The issued values that may be uncommitted. Its lock keeps prepares in order.
    prepared: tokio::sync::Mutex<Vec<Prepared>>,
    /// The number of the last value that the caller was given.
    handed_out: Mutex<u64>,
    /// Rows and bytes written since the last seal.
    pub waiting: Mutex<(u64, u64)>,
    pub metrics: Mutex<WriterMetrics>,
    /// Signalled when rows may have been freed.
    pub freed: Notify,
    /// The shards committed to since compaction last looked, and a signal that there are some.
    pub grown: (Mutex<BTreeSet<ShardId>>, Notify),
}

impl Pipeline {
    pub fn new(tail: Arc<Tail>) -> Self {
        Self {
            tail,
            prepared: Default::default(),
            handed_out: Mutex::default(),
            waiting: Mutex::default(),
            metrics: Mutex::default(),
            freed: Notify::new(),
            grown: Default::default(),
        }
    }

    /// Takes in the latest version, and frees what it covers.
    pub async fn refresh(&self) -> Result<Version> {
        let version = self.tail.lake().refresh().await?.version();
        self.reclaim().await.map(|()| version)
    }

    async fn reclaim(&self) -> Result<()> {
        let reclaimed = self.tail.reclaim().await;
        self.freed.notify_waiters();
        reclaimed
    }

    pub async fn prepare(&self) -> Result<Option<Prepared>> {
        let mut prepared = self.prepared.lock().await;
        self.refresh().await?;
        self.forget_committed(&mut prepared);
        if self.tail.issued().last().is_some_and(|epoch| epoch.number > *self.handed_out.lock()) {
            return Err(invalid_argument(
                "a failed commit has left rows that no prepared value covers; call `prepare_again`",
            ));
        }
        let value = self.prepare_next(Audience::Anyone).await?;
        prepared.extend(value.clone());
        self.hand_out(value.as_ref());
        Ok(value)
    }

    pub async fn prepare_again(&self) -> Result<Vec<Prepared>> {
        let mut prepared = self.prepared.lock().await;
        self.refresh().await?;
        prepared.clear();
        self.restore(&mut prepared, Audience::Anyone).await?;
        self.hand_out(prepared.last());
        Ok(prepared.clone())
    }

    fn hand_out(&self, last: Option<&Prepared>) {
        last.into_iter().for_each(|value| *self.handed_out.lock() = value.number());
    }

    async fn prepare_next(&self, audience: Audience) -> Result<Option<Prepared>> {
        *self.waiting.lock() = (0, 0);
        let epoch = self.tail.seal().await?;
        if epoch.is_empty() {
            return Ok(None);
        }
        let value = prepare(&self.tail, &epoch, audience).await?;
        self.tail.issue(&epoch);
        Ok(Some(value))
    }

    fn forget_committed(&self, prepared: &mut Vec<Prepared>) {
        let committed = self.tail.lake().current().committed_number(self.tail.writer_id());
        prepared.retain(|value| value.number() > committed);
    }

    /// Prepares each issued epoch whose value is not at hand.
    async fn restore(&self, prepared: &mut Vec<Prepared>, audience: Audience) -> Result<()> {
        for epoch in self.tail.issued() {
            if let Err(place) = prepared.binary_search_by_key(&epoch.number, Prepared::number) {
                let value = prepare(&self.tail, &epoch, audience).await?;
                prepared.insert(place, value);
            }
        }
        Ok(())
    }

    #[tracing::instrument(name = "writer_commit", skip_all, fields(writer = self.tail.writer_id()))]
    pub async fn commit(&self) -> Result<CommitOutcome> {
        let mut prepared = self.prepared.lock().await;
        let started = Instant::now();
        let outcome = self.publish(&mut prepared).await;
        self.note(&outcome, started);
        // Only their files can be gone: the segments are kept until they are committed.
        if matches!(outcome, Err(Error::MissingFile { .. })) {
            prepared.clear();
        }
        let outcome = outcome?;
        self.grown.0.lock().extend(prepared.iter().flat_map(shards_of));
        self.grown.1.notify_one();
        prepared.clear();
        // The rows are in whatever follows; a fence or a failure to free shows on the next call.
        if let Err(error) = self.reclaim().await {
            tracing::warn!(%error, "committed rows were not freed");
        }
        Ok(outcome)
    }

    async fn publish(&self, prepared: &mut Vec<Prepared>) -> Result<CommitOutcome> {
        self.tail.checked_state()?;
        self.forget_committed(prepared);
        self.restore(prepared, Audience::Writer).await?;
        prepared.extend(self.prepare_next(Audience::Writer).await?);
        commit(self.tail.lake(), prepared).await
    }

    fn note(&self, outcome: &Result<CommitOutcome>, started: Instant) {
        let mut metrics = self.metrics.lock();
        metrics.commit_time += started.elapsed();
        match outcome {
            Ok(CommitOutcome::Committed(_)) => {
                (metrics.commits, metrics.last_commit_time) =
                    (metrics.commits + 1, started.elapsed())
            }
            Ok(_) => {}
            Err(_) => metrics.failed_commits += 1,
        }
    }
}
