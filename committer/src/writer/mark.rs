//! Committing a durable tail's *replayable* mark, which [`recover`](super::recover) acts on.
//!
//! The mark must be true of every row in the tail. So it changes only while the tail is empty, and
//! no row goes in while a change may still be on its way to the log. A writer knows that of its own
//! puts. For those of a writer that has died, each attempt first leaves an empty *intent* file, named
//! for the tail and the version. The next writer looks for one at the table's next version. If it
//! finds one, it commits the mark itself before its first row, and so takes that version.

use freshlake_core::Result;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::state::State;
use freshlake_store_api::TailId;

use crate::CommitOutcome;
use crate::folds::Folds;
use crate::publish::Races;
use crate::sequence::{Proposal, ReplayableMark};
use crate::stream::attempt;

pub async fn commit(lake: &Lake, mark: ReplayableMark) -> Result<CommitOutcome> {
    let proposal = Proposal { replayable: Some(mark), ..Proposal::default() };
    let mut races = Races::default();
    loop {
        let base = lake.refresh().await?;
        let intent = intent_path(mark.tail, &base);
        lake.storage().put(&intent, Default::default()).await?;

        let outcome = attempt(lake, &base, &proposal, None, &mut Folds::default()).await?;
        // Someone has the version now, so no put can land there any more.
        lake.storage().discard(vec![intent]).await;
        match outcome {
            Some(outcome) => return Ok(outcome),
            None => races.lost(lake, &base).await?,
        }
    }
}

/// Whether an earlier writer's change of the mark may still land.
pub async fn may_change(lake: &Lake, tail: TailId) -> Result<bool> {
    let intent = intent_path(tail, &lake.current());
    Ok(lake.storage().stamp(&intent).await?.is_some())
}

fn intent_path(tail: TailId, base: &State) -> String {
    format!("_freshlake/intents/{}-{}", tail.get(), base.version().next())
}
