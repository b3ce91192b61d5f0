//! What a writer's calls and its background tasks tell each other. No row depends on any of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use freshlake_core::{Error, Result, WriteReceipt};
use freshlake_store_api::ShardId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Settings;
use crate::CommitOutcome;

/// What a writer has done since it was opened. `freshlake::WriterMetrics` documents each field.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub rows_written: u64,
    pub rows_skipped: u64,
    pub writes_delayed: u64,
    pub commits: u64,
    pub failed_commits: u64,
    pub files_compacted: u64,
    pub failed_compactions: u64,
    pub commit_time: Duration,
    pub last_commit_time: Duration,
}

#[derive(Default)]
pub struct Progress {
    state: Mutex<State>,
    /// Wakes the committing task before its interval is up.
    pub commit_due: Notify,
    /// Wakes the compacting task.
    pub compaction_due: Notify,
    /// Wakes the writes that wait for memory, to look again.
    pub memory_freed: Notify,
}

#[derive(Default)]
struct State {
    totals: Totals,
    /// What has been written since the last prepare began.
    waiting_rows: u64,
    waiting_bytes: u64,
    /// The shards that have been committed to since compaction last looked.
    shards_to_compact: BTreeSet<ShardId>,
    /// Why the last background commit failed, until a call reports it or a commit succeeds.
    unreported_failure: Option<Arc<Error>>,
}

impl Progress {
    pub fn totals(&self) -> Totals {
        self.state.lock().totals
    }

    /// `bytes` is the size of the whole batch, with any rows that were skipped.
    pub fn note_write(&self, receipt: WriteReceipt, bytes: u64, settings: &Settings) {
        let given_rows = receipt.rows + receipt.skipped;
        let mut state = self.state.lock();
        state.totals.rows_written += receipt.rows;
        state.totals.rows_skipped += receipt.skipped;
        state.waiting_rows += receipt.rows;
        state.waiting_bytes += bytes * receipt.rows / given_rows.max(1);
        if state.waiting_rows >= settings.commit_rows
            || state.waiting_bytes >= settings.commit_bytes
        {
            self.commit_due.notify_one();
        }
    }

    pub fn note_delayed_write(&self) {
        self.state.lock().totals.writes_delayed += 1;
    }

    pub fn note_prepare(&self) {
        let mut state = self.state.lock();
        state.waiting_rows = 0;
        state.waiting_bytes = 0;
    }

    pub fn note_commit(&self, outcome: &Result<CommitOutcome>, took: Duration) {
        let totals = &mut self.state.lock().totals;
        totals.commit_time += took;
        match outcome {
            Ok(CommitOutcome::Committed(_)) => {
                totals.commits += 1;
                totals.last_commit_time = took;
            }
            Ok(CommitOutcome::AlreadyIn(_)) => {}
            Err(_) => totals.failed_commits += 1,
        }
    }

    pub fn request_compaction(&self, shards: impl Iterator<Item = ShardId>) {
        self.state.lock().shards_to_compact.extend(shards);
        self.compaction_due.notify_one();
    }

    pub fn take_shards_to_compact(&self) -> Vec<ShardId> {
        std::mem::take(&mut self.state.lock().shards_to_compact).into_iter().collect()
    }

    pub fn note_compaction(&self, files_removed: u64) {
        self.state.lock().totals.files_compacted += files_removed;
    }

    /// The shards are looked at again after the next commit.
    pub fn note_failed_compaction(&self, shards: Vec<ShardId>) {
        let mut state = self.state.lock();
        state.shards_to_compact.extend(shards);
        state.totals.failed_compactions += 1;
    }

    pub fn note_failure(&self, error: Error) {
        self.state.lock().unreported_failure = Some(Arc::new(error));
        // A write that waits for this commit to free memory should hear why it has not.
        self.memory_freed.notify_waiters();
    }

    pub fn clear_failure(&self) {
        self.state.lock().unreported_failure = None;
    }

    /// Gives a background failure to one caller.
    pub fn report_failure(&self) -> Result<()> {
        match self.state.lock().unreported_failure.take() {
            Some(cause) => Err(Error::Background(cause)),
            None => Ok(()),
        }
    }
}
