//! Committing an operation that was planned on an older version.

use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::conflict;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::state::State;
use freshlake_core::internal::written::Written;
use freshlake_core::{Error, Result, Version};

use crate::edits::Edits;
use crate::prepared::LayoutMark;
use crate::publish::Races;
use crate::winner::{Winner, versions_between};

/// How often a one-call operation plans again before it gives the conflict to its caller.
pub const MAX_REPLANS: u32 = 10;

pub trait Loser: Send {
    /// Takes in a commit that came first, or fails with a conflict.
    fn yield_to(&mut self, lake: &Lake, winner: &Winner)
    -> impl Future<Output = Result<()>> + Send;

    /// The edits on top of the last winner.
    fn edits(&self, base: &State) -> Result<Edits>;
}

pub struct Attempt<'a> {
    pub lake: &'a Lake,
    pub read: &'a Arc<State>,
    pub operation: Operation,
    pub tags: Tags,
    pub written: &'a Written,
}

impl Attempt<'_> {
    /// Walks the winners in order, then publishes. Unless the outcome is unknown, a failure
    /// removes the operation's files.
    pub async fn commit(self, loser: impl Loser) -> Result<Version> {
        let committed = self.race(loser).await;
        if matches!(
            committed,
            Err(Error::Conflict { .. } | Error::Unsupported { .. } | Error::MissingFile { .. })
        ) {
            self.written.discard(self.lake).await;
        }
        committed
    }

    async fn race(&self, mut loser: impl Loser) -> Result<Version> {
        let (lake, mut seen, mut races) = (self.lake, self.read.version(), Races::default());
        loop {
            let base = lake.refresh().await?;
            for version in versions_between(seen, base.version()) {
                loser.yield_to(lake, &Winner::read(lake, version).await?).await?;
            }
            seen = base.version();
            if !LayoutMark::of(self.read.config()).fits(base.config()) {
                return Err(conflict(seen, "the table's columns or settings changed"));
            }
            let edits = loser.edits(&base)?;
            edits.check_added(lake).await?;
            if let Some(state) = edits
                .publish(lake, &base, Actions::default(), self.operation, self.tags.clone())
                .await?
            {
                return Ok(state.version());
            }
            races.lost(lake, &base).await?;
        }
    }
}

/// A file that no winner has removed.
pub fn live_file<'a>(base: &'a State, path: &str) -> Result<&'a Arc<DataFile>> {
    base.file(path).ok_or_else(|| conflict(base.version(), format!("{path} has left the table")))
}
