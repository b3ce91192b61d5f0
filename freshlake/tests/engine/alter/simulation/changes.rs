//! The steps that alter, restore, delete, compact and vacuum.

use freshlake::{CompactOptions, col};

use super::cases::{Case, Way};
use super::world::{Cause, World};
use super::writers::Role;
use crate::support::evolving::columns::ID;
use crate::support::evolving::model::{State, random_key};
use crate::support::evolving::plans::Plan;
use crate::support::random::pick;

impl World {
    pub fn plan(&mut self) -> Plan {
        let latest = self.latest().clone();
        Plan::random(&mut self.rng, &latest, &mut self.next_identity)
    }

    pub async fn alter(&mut self) {
        let plan = self.plan();
        let report = self.rig.table.alter(plan.alteration.clone()).await.unwrap();
        assert_eq!(report.version.get() as usize, self.latest_version() + 1, "{}", self.context());
        self.record_alteration(&plan).await;
    }

    pub async fn alter_by_writer(&mut self, role: Role) {
        Box::pin(self.write(role)).await;
        let plan = self.plan();
        let report = self.stream(role).writer().alter(plan.alteration.clone()).await.unwrap();

        self.record_tail_at(report.version.get() as usize - 1, role, Way::Commit).await;
        self.record_alteration(&plan).await;
        self.stream_mut(role).note_version();
        self.cases.insert(Case::AlteredByWriter);
    }

    pub async fn record_alteration(&mut self, plan: &Plan) {
        let state = plan.applied_to(self.latest());
        Box::pin(self.record(state, Cause::Alteration)).await;
        self.cases.extend(plan.steps.iter().copied().map(Case::Altered));
    }

    pub async fn alter_or_restore(&mut self) {
        if self.rng.u8(..4) == 0 {
            Box::pin(self.restore()).await;
        } else {
            Box::pin(self.alter()).await;
        }
    }

    pub async fn restore(&mut self) {
        let mut versions: Vec<usize> = (self.oldest_readable..self.latest_version()).collect();
        versions.retain(|&version| self.can_restore(&self.versions[version].state));
        let Some(version) = self.rng.choice(versions) else { return };
        let target = self.versions[version].state.clone();

        if target.columns != self.latest().columns {
            self.cases.insert(Case::RestoredOtherColumns);
        }
        if !target.columns_beyond(self.latest()).is_empty() {
            // Nothing says what the changes from before a drop show in a column that is back.
            Box::pin(self.read_all_changes()).await;
            self.cases.insert(Case::RestoredDroppedColumn);
        }

        self.rig.table.restore(version as u64).await.unwrap();
        Box::pin(self.record(target, Cause::Restore)).await;
    }

    fn can_restore(&self, target: &State) -> bool {
        let latest = self.latest();
        let mut waiting = self.owner.tail.iter().chain(&self.shared.tail);
        target.buckets == latest.buckets && waiting.all(|batch| batch.survives(latest, target))
    }

    /// Deletes the rows of a few keys. It leaves no tombstone.
    pub async fn delete(&mut self) {
        let mut state = self.latest().clone();
        let ids = [random_key(&mut self.rng)[&ID], random_key(&mut self.rng)[&ID]];
        self.rig.table.delete(col(state.column(ID).name).is_in(ids)).await.unwrap();

        state.rows.retain(|row| !ids.contains(&row[&ID]));
        Box::pin(self.record(state, Cause::Other)).await;
    }

    pub async fn compact(&mut self) {
        let everything = CompactOptions::new().rewrite_all();
        let options = pick(&mut self.rng, &[CompactOptions::new(), everything, everything]);
        self.rig.table.compact(options).await.unwrap();
        self.record_no_change().await;
    }

    /// No prepared value, view or feed may be older than the retention. A dead owner's store may.
    pub async fn vacuum(&mut self) {
        if !self.owner.prepared.is_empty() {
            Box::pin(self.commit(Role::Owner)).await;
        }
        Box::pin(self.catch_up_running_writers()).await;
        Box::pin(self.release_views(0)).await;
        Box::pin(self.read_all_changes()).await;

        self.rig.vacuum().await;
        self.oldest_readable = self.latest_version();
        Box::pin(self.catch_up_running_writers()).await;
    }

    async fn catch_up_running_writers(&mut self) {
        for role in Role::ALL {
            if self.stream(role).is_running() {
                self.catch_up(role).await;
            }
        }
    }
}
