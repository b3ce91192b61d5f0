//! Deciding when sealed segments move to disk.
//!
//! The stores of one factory share a `Spiller`, and queue each segment with it as they seal it.
//! While their memory is over the budget, one background task spills the queued segments, oldest
//! first. It writes a segment's files without holding a lock, and then swaps them for the rows in
//! memory. That memory is freed once no view holds the old rows.
//!
//! The queue holds weak references, so a segment that is committed first is never written.
//!
//! A store may take the `queue` lock while it holds its own. No lock is taken while `queue` is held.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use freshlake_store_api::StoreResult;
use parking_lot::Mutex;

use crate::meter::Meter;
use crate::segment::{Rows, Segment};
use crate::spill_file::SpillFile;

/// Spills the oldest sealed segments of a factory's stores while they hold too much.
#[derive(Debug)]
pub struct Spiller {
    budget_bytes: u64,
    folder: PathBuf,
    /// The bytes of all runs, building or sealed.
    pub memory: Meter,
    /// The bytes of all spill files.
    pub disk: Meter,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    segments: VecDeque<Weak<Segment>>,
    /// Whether the background task is running.
    is_draining: bool,
}

impl Spiller {
    pub fn new(budget_bytes: u64, folder: PathBuf) -> Self {
        Self {
            budget_bytes,
            folder,
            memory: Meter::default(),
            disk: Meter::default(),
            queue: Mutex::default(),
        }
    }

    /// Makes a newly sealed segment a candidate for spilling.
    pub fn enqueue(self: &Arc<Self>, segment: &Arc<Segment>) {
        let mut queue = self.queue.lock();
        // Forget reclaimed segments, or the queue of a factory that never spills would only grow.
        while queue.segments.front().is_some_and(|oldest| oldest.strong_count() == 0) {
            queue.segments.pop_front();
        }
        queue.segments.push_back(Arc::downgrade(segment));
        drop(queue);

        self.start_if_over_budget();
    }

    /// Starts the background task if there is work for it and it is not running.
    pub fn start_if_over_budget(self: &Arc<Self>) {
        if !self.is_over_budget() {
            return;
        }

        let mut queue = self.queue.lock();
        if queue.segments.is_empty() || queue.is_draining {
            return;
        }
        queue.is_draining = true;
        let spiller = self.clone();
        tokio::task::spawn_blocking(move || spiller.drain());
    }

    fn is_over_budget(&self) -> bool {
        self.memory.bytes() > self.budget_bytes
    }

    fn drain(&self) {
        while let Some(queued) = self.next_to_spill() {
            let Some(segment) = queued.upgrade() else { continue };
            if let Err(error) = self.spill(&segment) {
                // The rows stay in memory, where the writer's own budget holds back new ones.
                tracing::warn!(%error, "a sealed segment could not be spilled");
            }
        }
    }

    /// Takes the oldest segment if memory is over the budget. Otherwise it marks the task as ended,
    /// under the same lock, so that a segment that is queued later starts a new task.
    fn next_to_spill(&self) -> Option<Weak<Segment>> {
        let mut queue = self.queue.lock();
        let next = queue.segments.pop_front_if(|_| self.is_over_budget());
        queue.is_draining = next.is_some();
        next
    }

    #[tracing::instrument(skip_all, fields(rows = segment.sealed.rows))]
    fn spill(&self, segment: &Segment) -> StoreResult<()> {
        let rows = segment.rows.lock().clone();
        let Rows::Memory(runs) = rows else { return Ok(()) };

        let mut files = Vec::new();
        for same_schema in runs.chunk_by(|a, b| a.schema() == b.schema()) {
            let file = SpillFile::write(same_schema, &segment.order, &self.folder, &self.disk)?;
            files.push(Arc::new(file));
        }

        *segment.rows.lock() = Rows::Spilled(files.into());
        Ok(())
    }
}
