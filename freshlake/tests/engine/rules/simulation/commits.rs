//! The ways in which rows are committed, and in which a commit loses its reply or its race.

use freshlake::futures::FutureExt;
use freshlake::futures::future::LocalBoxFuture;
use freshlake::{CommitOptions, CommitOutcome, Error, Result, StageOptions};

use super::Case;
use super::fold::{Fold, Key, key_of};
use super::world::{Role, World};
use super::writes::Batch;
use crate::assert_error;
use crate::support::delta_log::fail_entry_puts;
use crate::support::faulty_store::Fault;
use crate::support::held_commit::HeldCommit;
use crate::support::random::pick;
use crate::support::staging::stage_with;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Committer {
    Writer(Role),
    /// A new handle commits the owner's prepared values.
    Coordinator,
    Staged,
    Overwrite,
}

impl Committer {
    /// One that is listed twice is drawn twice as often.
    pub const USUAL: [Self; 9] = [
        Self::Writer(Role::Owner),
        Self::Writer(Role::Owner),
        Self::Writer(Role::Owner),
        Self::Writer(Role::Shared),
        Self::Coordinator,
        Self::Coordinator,
        Self::Staged,
        Self::Staged,
        Self::Overwrite,
    ];
}

/// What takes the version that a held commit tries for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Winner {
    Compaction,
    Delete,
    Update,
    Stream,
    Overwrite,
}

impl Winner {
    pub const ALL: [Self; 5] =
        [Self::Compaction, Self::Delete, Self::Update, Self::Stream, Self::Overwrite];
}

/// A call that has not started, and the batches that it will commit. They are in no tail of the
/// model any more.
struct Commit {
    call: LocalBoxFuture<'static, Result<CommitOutcome>>,
    batches: Vec<Batch>,
}

impl World {
    pub async fn commit(&mut self, committer: Committer) {
        let Commit { call, batches } = Box::pin(self.plan(committer)).await;
        call.await.unwrap();
        Box::pin(self.after_commit(committer, &batches)).await;
    }

    /// Commits with an unknown outcome, and then again. Each write must apply once.
    pub async fn commit_with_fault(&mut self, role: Role) {
        let committer = Committer::Writer(role);
        let Commit { call, batches } = Box::pin(self.plan(committer)).await;

        fail_entry_puts(&self.rig.store, pick(&mut self.rng, &[Fault::Before, Fault::After]));
        assert_error!(call.await, Error::CommitUnknown { .. });
        self.rig.store.heal();

        self.stream(role).writer.commit().await.unwrap();
        Box::pin(self.after_commit(committer, &batches)).await;
    }

    /// Holds a commit while one or two others go first.
    pub async fn race(&mut self) {
        let loser = pick(&mut self.rng, &Committer::USUAL);
        let Commit { call, batches } = Box::pin(self.plan(loser)).await;
        let writes = batches.iter().flat_map(|batch| &batch.writes);
        let keys: Vec<Key> = writes.map(|write| key_of(self.setup, &write.values)).collect();
        let held = HeldCommit::start(&self.rig.store, call).await;

        for _ in 0..self.rng.u8(1..3) {
            let winner = pick(&mut self.rng, &Winner::ALL);
            let before = self.latest().clone();
            let had_lost = held.has_lost().await;
            Box::pin(self.win(winner, loser)).await;

            let has_lost = held.has_lost().await;
            assert!(has_lost || *self.latest() == before, "{}", self.context());
            if has_lost && !had_lost {
                self.count_lost_race(winner, &before, &keys);
            }
        }

        held.finish().await.unwrap();
        Box::pin(self.after_commit(loser, &batches)).await;
    }

    async fn win(&mut self, winner: Winner, loser: Committer) {
        let other_role =
            if loser == Committer::Writer(Role::Shared) { Role::Owner } else { Role::Shared };
        match winner {
            Winner::Compaction => Box::pin(self.compact()).await,
            Winner::Delete => Box::pin(self.delete()).await,
            Winner::Update => Box::pin(self.update()).await,
            Winner::Stream => Box::pin(self.commit(Committer::Writer(other_role))).await,
            Winner::Overwrite => Box::pin(self.commit(Committer::Overwrite)).await,
        }
    }

    fn count_lost_race(&mut self, winner: Winner, before: &Fold, keys: &[Key]) {
        let after = self.latest();
        let has_changed_row = keys.iter().any(|key| before.rows.get(key) != after.rows.get(key));
        let has_set_tombstone =
            keys.iter().any(|key| before.tombstones.get(key) < after.tombstones.get(key));

        if has_changed_row || winner == Winner::Compaction {
            self.cases.insert(Case::RaceLostTo(winner));
            self.cases.insert(Case::RaceLostInCombination(self.setup.combination));
        }
        if has_set_tombstone {
            self.cases.insert(Case::RaceLostToTombstone);
        }
    }

    /// Makes up new rows, so that the commit surely puts a log entry.
    async fn plan(&mut self, committer: Committer) -> Commit {
        match committer {
            Committer::Writer(role) => Box::pin(self.plan_own_commit(role)).await,
            Committer::Coordinator => Box::pin(self.plan_coordinated()).await,
            Committer::Staged => Box::pin(self.plan_staged(CommitOptions::new())).await,
            Committer::Overwrite => {
                Box::pin(self.plan_staged(CommitOptions::new().overwrite())).await
            }
        }
    }

    async fn plan_own_commit(&mut self, role: Role) -> Commit {
        self.write(role).await;
        let stream = self.stream(role);
        stream.prepared.clear();
        stream.prepared_batches = 0;

        let writer = stream.writer.clone();
        let call = async move { writer.commit().await };
        Commit { call: call.boxed_local(), batches: std::mem::take(&mut stream.tail) }
    }

    async fn plan_coordinated(&mut self) -> Commit {
        for _ in 0..self.rng.u8(1..3) {
            self.prepare().await;
        }
        // A batch that no value covers stays in the tail, to be folded over the committed ones.
        if self.rng.bool() {
            self.write(Role::Owner).await;
        }

        let owner = self.stream(Role::Owner);
        let values = std::mem::take(&mut owner.prepared);
        let prepared_batches = std::mem::take(&mut owner.prepared_batches);
        let batches: Vec<Batch> = owner.tail.drain(..prepared_batches).collect();
        if values.len() > 1 {
            self.cases.insert(Case::SeveralValuesPrepared);
        }

        let table = self.rig.open().await;
        let call = async move {
            let outcome = table.commit(&values).await?;
            // A coordinator that is unsure repeats itself, which must not apply any write twice.
            assert_eq!(table.commit(&values).await?, CommitOutcome::AlreadyIn(outcome.version()));
            Ok::<_, Error>(outcome)
        };
        Commit { call: call.boxed_local(), batches }
    }

    async fn plan_staged(&mut self, options: CommitOptions) -> Commit {
        let table = self.rig.open().await;
        let mut values = Vec::new();
        let mut batches = Vec::new();
        for _ in 0..self.rng.u8(1..3) {
            let count = self.rng.u8(1..3);
            let own: Vec<Batch> = (0..count).map(|_| self.random_batch()).collect();
            // With no memory to wait in, each batch becomes a range of its own.
            let budget_bytes = pick(&mut self.rng, &[1_u64, 1 << 20]);
            let staging = StageOptions::new().memory_budget_bytes(budget_bytes);
            values.push(stage_with(&table, staging, own.iter().map(Batch::for_engine)).await);
            batches.extend(own);
        }

        let call = async move { table.commit_staged(&values, options).await };
        Commit { call: call.boxed_local(), batches }
    }

    async fn after_commit(&mut self, committer: Committer, batches: &[Batch]) {
        let base = match committer {
            Committer::Overwrite => self.latest().emptied(),
            Committer::Writer(_) | Committer::Coordinator | Committer::Staged => {
                self.latest().clone()
            }
        };
        let fold = base.with(self.setup, batches);
        self.record(fold).await;

        if committer != Committer::Coordinator {
            return;
        }
        // An owner that dies now leaves committed rows in its store, which must not apply again.
        if self.rng.u8(..3) == 0 {
            Box::pin(self.kill(Role::Owner)).await;
        } else {
            self.stream(Role::Owner).writer.refresh().await.unwrap();
        }
    }
}
