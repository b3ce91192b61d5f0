//! Committing an operation that was planned on an older version.
//!
//! A delete, an update or a compaction reads one version and writes its files, while other commits
//! go on. Those commits are the *winners*. To commit after them, the operation is *rebased*:
//!
//! 1. Read the latest version.
//! 2. Show the operation each winner that it has not seen, oldest first. It adjusts its plan to
//!    what that winner did to its files, or fails with a conflict.
//! 3. Check that the table's layout still fits the operation's new files, and that they exist.
//! 4. Publish the edits as the next version. If another commit takes that, go back to step 1.
//!
//! Each winner is seen exactly once, so the plan always refers to the files as the last winner left
//! them.

use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::conflict;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks;
use freshlake_core::internal::written::Written;
use freshlake_core::{Error, Result, Version};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use crate::checkpoints::DeferredCheckpoint;
use crate::edits::Edits;
use crate::prepared::LayoutMark;
use crate::publish::{Entry, Races};
use crate::winner::Winner;

/// How often a delete, an update or a compaction plans again before it reports the conflict.
pub const MAX_REPLANS: u32 = 10;

/// A planned operation that can be moved on top of later commits.
pub trait Rebase: Send {
    /// Adjusts the plan to a commit that came first, or fails with a conflict.
    fn rebase_over(
        &mut self,
        lake: &Lake,
        winner: &Winner,
    ) -> impl Future<Output = Result<()>> + Send;

    /// The edits to make on top of `base`, which is the version of the last winner.
    fn edits(&mut self, lake: &Lake, base: &State) -> impl Future<Output = Result<Edits>> + Send;
}

/// What committing a plan needs, whichever operation it is of.
pub struct Transaction<'a> {
    pub lake: &'a Lake,
    /// The state that the operation was planned on.
    pub read: &'a Arc<State>,
    pub operation: Operation,
    pub tags: Tags,
    /// The files that the operation has written.
    pub written: &'a Written,
    /// The writer in whose background it runs, if any.
    pub writer: Option<OwnWriter<'a>>,
}

#[derive(Clone, Copy)]
pub struct OwnWriter<'a> {
    /// While it is held, the writer makes no version. It is taken after a lost race, since a writer
    /// that commits without a pause would win every one.
    pub publishing: &'a Mutex<()>,
    pub checkpoint: &'a DeferredCheckpoint,
}

impl Transaction<'_> {
    /// Rebases and publishes the plan, and returns the version that it made.
    pub async fn commit(self, plan: impl Rebase) -> Result<Version> {
        let outcome = self.rebase_and_publish(plan).await;

        // After any other error the entry may be in the log, so its files must stay.
        let is_surely_uncommitted = matches!(
            outcome,
            Err(Error::Conflict { .. } | Error::Unsupported { .. } | Error::MissingFile { .. })
        );
        if is_surely_uncommitted {
            self.written.discard(self.lake).await;
        }
        outcome
    }

    async fn rebase_and_publish(&self, mut plan: impl Rebase) -> Result<Version> {
        let lake = self.lake;
        let mut last_seen = self.read.version();
        let mut races = Races::default();
        let mut turn = None;
        loop {
            let base = lake.refresh().await?;
            let mut winners = stream::iter(versions_between(last_seen, base.version()))
                .map(|version| Winner::read(lake, version))
                .buffered(tasks::parallelism());
            while let Some(winner) = winners.try_next().await? {
                plan.rebase_over(lake, &winner).await?;
            }
            last_seen = base.version();

            if !LayoutMark::of(self.read.config()).fits(base.config()) {
                return Err(conflict(last_seen, "the table's columns or settings changed"));
            }
            let edits = plan.edits(lake, &base).await?;
            edits.check_added(lake).await?;

            let entry = Entry {
                tags: self.tags.clone(),
                checkpoint: self.writer.map(|writer| writer.checkpoint),
                ..Entry::new(self.operation, Actions::default())
            };
            let published = edits.publish(lake, &base, entry).await?;
            if let Some(state) = published {
                return Ok(state.version());
            }
            races.lost(lake, &base).await?;
            if turn.is_none()
                && let Some(writer) = self.writer
            {
                turn = Some(writer.publishing.lock().await);
            }
        }
    }
}

/// The file at `path` in `base`. It is a conflict if a winner has removed it.
pub fn live_file<'a>(base: &'a State, path: &str) -> Result<&'a Arc<DataFile>> {
    base.file(path).ok_or_else(|| conflict(base.version(), format!("{path} has left the table")))
}

/// The versions after `read`, up to and including `latest`.
fn versions_between(read: Version, latest: Version) -> impl Iterator<Item = Version> {
    (read.get() + 1..=latest.get()).map(Version::new)
}
