//! The steps in which an alteration or a commit loses its race, or the reply to its put.
//!
//! A race is no matter of chance here: the loser is held just before it puts its log entry.

use freshlake::Error;
use freshlake::futures::FutureExt;

use super::cases::{Case, Way};
use super::world::World;
use super::writers::Role;
use crate::assert_error;
use crate::support::delta_log::fail_entry_puts;
use crate::support::faulty_store::Fault;
use crate::support::held_commit::HeldCommit;
use crate::support::random::pick;

/// What commits while an alteration is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Winner {
    Stream,
    Delete,
    Compaction,
}

impl Winner {
    pub const ALL: [Self; 3] = [Self::Stream, Self::Delete, Self::Compaction];
}

impl World {
    pub async fn alteration_loses_race(&mut self, role: Role) {
        Box::pin(self.write(role)).await;
        let plan = self.plan();
        let table = self.rig.open().await;
        let call = table.alter(plan.alteration.clone()).boxed_local();
        let held = HeldCommit::start(&self.rig.store, call).await;

        let mut winners = Vec::new();
        for _ in 0..self.rng.u8(1..4) {
            let winner = pick(&mut self.rng, &Winner::ALL);
            let before = self.latest_version();
            match winner {
                Winner::Stream => Box::pin(self.commit(role)).await,
                Winner::Delete => Box::pin(self.delete()).await,
                Winner::Compaction => Box::pin(self.compact()).await,
            }
            if self.latest_version() > before {
                winners.push(winner);
            }
        }

        let report = held.finish().await.unwrap();
        self.record_alteration(&plan).await;
        if report.files_rewritten > 0 {
            self.cases.extend(winners.into_iter().map(Case::RewriteLostTo));
        }
    }

    pub async fn commit_loses_race(&mut self, role: Role) {
        Box::pin(self.write(role)).await;
        let writer = self.stream(role).writer();
        let held = HeldCommit::start(&self.rig.store, writer.commit().boxed_local()).await;

        let before = self.latest_version();
        Box::pin(self.alter_or_restore()).await;
        if self.generations_since(before) > 0 {
            self.cases.insert(Case::CommitLostToChange);
        }

        held.finish().await.unwrap();
        self.record_tail(role, Way::Commit).await;
        self.refresh(role).await;
    }

    /// The table may change before the writer learns the outcome, or the writer may die.
    pub async fn commit_loses_reply(&mut self, role: Role) {
        Box::pin(self.write(role)).await;
        fail_entry_puts(&self.rig.store, pick(&mut self.rng, &[Fault::Before, Fault::After]));
        assert_error!(self.stream(role).writer().commit().await, Error::CommitUnknown { .. });
        self.rig.store.heal();
        if self.version_in_storage().await > self.latest_version() {
            self.record_tail(role, Way::Commit).await;
        }

        let before = self.latest_version();
        Box::pin(self.alter_or_restore()).await;
        if self.generations_since(before) > 0 {
            self.cases.insert(Case::ChangeFollowedUnknownCommit);
        }

        if self.rng.u8(..3) == 0 {
            Box::pin(self.stop(role)).await;
        } else {
            Box::pin(self.commit(role)).await;
        }
    }

    /// An alteration that does not land leaves its files, which must confuse no later one.
    pub async fn alteration_loses_reply(&mut self) {
        let plan = self.plan();
        let table = self.rig.open().await;
        let fault = pick(&mut self.rng, &[Fault::Before, Fault::After]);

        fail_entry_puts(&self.rig.store, fault);
        assert_error!(table.alter(plan.alteration.clone()).await, Error::CommitUnknown { .. });
        self.rig.store.heal();

        if fault == Fault::After {
            self.record_alteration(&plan).await;
            self.cases.insert(Case::AlterationLandedWithoutReply);
        } else {
            assert_eq!(
                self.version_in_storage().await,
                self.latest_version(),
                "{}",
                self.context()
            );
        }
    }
}
