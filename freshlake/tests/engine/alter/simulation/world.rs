//! The state of a run, the choice of its steps, and the record of its versions.

use std::collections::BTreeSet;

use fastrand::Rng;
use freshlake::FeedOptions;

use super::cases::Case;
use super::readers::{Follower, HeldView};
use super::writers::{Role, Source, Stream};
use crate::support::any_store::AnyStore;
use crate::support::evolving::columns::Identity;
use crate::support::evolving::model::State;
use crate::support::evolving::setup::{FIRST_FREE_IDENTITY, Kind, Setup};
use crate::support::random::pick;
use crate::support::rig::Rig;

/// What made a version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Alteration,
    Restore,
    Other,
}

pub struct Recorded {
    pub state: State,
    pub cause: Cause,
    /// The table's own word for it. It says only when writers must convert their tails.
    generation: Option<String>,
}

pub struct World {
    /// Every choice of the run comes from here.
    pub rng: Rng,
    pub setup: Setup,
    /// Its handle makes the restores, deletes, compactions and vacuums.
    pub rig: Rig,
    pub cases: BTreeSet<Case>,
    seed: u64,
    pub steps_begun: i64,
    pub next_identity: Identity,
    /// What the table should hold, indexed by version.
    pub versions: Vec<Recorded>,
    /// The version that was the latest at the last vacuum.
    pub oldest_readable: usize,
    pub held_views: Vec<HeldView>,
    pub follower: Follower,
    pub owner: Stream,
    pub shared: Stream,
    pub source: Source,
    pub store: AnyStore,
    /// Where the owner's store keeps its tail.
    pub folder: tempfile::TempDir,
}

impl World {
    pub async fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::of_seed(seed, &Kind::BASIC);
        let state = setup.first_state(&mut rng);
        let rig = Rig::new(setup.definition(&state, &mut rng)).await;
        let (_, cursor) = rig.table.baseline(FeedOptions::new()).await.unwrap();

        // Only a durable store has rows to recover, so three seeds in four have one.
        let mut stores = AnyStore::all();
        stores.retain(|store| store.is_durable() == (seed % 4 != 3));
        let store = pick(&mut rng, &stores);

        let mut world = Self {
            rng,
            setup,
            rig,
            cases: BTreeSet::new(),
            seed,
            steps_begun: 0,
            next_identity: FIRST_FREE_IDENTITY,
            versions: vec![Recorded { state, cause: Cause::Other, generation: None }],
            oldest_readable: 0,
            held_views: Vec::new(),
            follower: Follower { cursor, rows: Vec::new() },
            owner: Stream::default(),
            shared: Stream::default(),
            source: Source::default(),
            store,
            folder: tempfile::tempdir().unwrap(),
        };
        for role in Role::ALL {
            Box::pin(world.open(role)).await;
        }
        world
    }

    /// Takes a random step, and checks a writer's view after it.
    pub async fn step(&mut self) {
        self.steps_begun += 1;
        if !self.owner.is_running() && self.rng.u8(..4) == 0 {
            Box::pin(self.open(Role::Owner)).await;
        }
        let role = self.running_role();
        // Most steps should find rows in a tail.
        if self.rng.u8(..3) > 0 {
            Box::pin(self.write(role)).await;
        }

        match self.rng.u8(..40) {
            0..7 => Box::pin(self.alter()).await,
            7 => Box::pin(self.alter_by_writer(role)).await,
            8..12 => Box::pin(self.restore()).await,
            12..17 => Box::pin(self.catch_up(role)).await,
            17..20 => Box::pin(self.commit_in_any_way(role)).await,
            20..22 => Box::pin(self.prepare(role)).await,
            22..27 => Box::pin(self.kill(role)).await,
            27..29 => Box::pin(self.alteration_loses_race(role)).await,
            29 => Box::pin(self.commit_loses_race(role)).await,
            30..32 => Box::pin(self.commit_loses_reply(role)).await,
            32 => Box::pin(self.alteration_loses_reply()).await,
            33 => Box::pin(self.delete()).await,
            34 => Box::pin(self.compact()).await,
            35..37 => Box::pin(self.vacuum()).await,
            _ => Box::pin(self.read_some_changes()).await,
        }

        if self.owner.is_running() && self.rng.u8(..3) == 0 {
            Box::pin(self.replay()).await;
        }
        let role = self.running_role();
        Box::pin(self.check_writer(role)).await;
    }

    /// Commits both tails, and checks the readers and the table's files.
    pub async fn finish(&mut self) {
        if !self.owner.is_running() {
            Box::pin(self.open(Role::Owner)).await;
        }
        for role in Role::ALL {
            Box::pin(self.commit(role)).await;
        }
        Box::pin(self.replay()).await;
        Box::pin(self.release_views(0)).await;
        Box::pin(self.read_all_changes()).await;

        let report = self.rig.open().await.verify().await.unwrap();
        assert!(report.problems.is_empty(), "{}: {report:?}", self.context());
        assert_eq!(report.rows, self.latest().rows.len() as u64, "{}", self.context());
    }

    pub fn context(&self) -> String {
        format!("seed {}, step {}, {:?}, {:?}", self.seed, self.steps_begun, self.setup, self.store)
    }

    /// The shared writer is never left dead.
    fn running_role(&mut self) -> Role {
        if self.owner.is_running() && self.rng.u8(..3) > 0 { Role::Owner } else { Role::Shared }
    }

    pub fn latest_version(&self) -> usize {
        self.versions.len() - 1
    }

    pub fn latest(&self) -> &State {
        &self.versions[self.latest_version()].state
    }

    /// How many generations have started after a version.
    pub fn generations_since(&self, version: usize) -> usize {
        let pairs = self.versions[version..].windows(2);
        pairs.filter(|pair| pair[0].generation != pair[1].generation).count()
    }

    pub async fn version_in_storage(&self) -> usize {
        self.rig.table.snapshot().await.unwrap().version().get() as usize
    }

    /// Says what the table must hold now, and checks each version that is new.
    pub async fn record(&mut self, state: State, cause: Cause) {
        let newest = self.version_in_storage().await;
        self.record_up_to(newest, state, cause).await;
    }

    pub async fn record_no_change(&mut self) {
        let state = self.latest().clone();
        self.record(state, Cause::Other).await;
    }

    /// Only the last of the new versions may have changed the state.
    pub async fn record_up_to(&mut self, last: usize, state: State, cause: Cause) {
        for version in self.versions.len()..=last {
            let expected = if version == last { state.clone() } else { self.latest().clone() };
            let view = self.rig.table.view_at(version as u64).await.unwrap();
            Box::pin(self.check_view(&view, &expected, &format!("version {version}"))).await;

            let properties = view.snapshot().config().properties();
            let generation = properties.get("freshlake.generation").cloned();
            self.versions.push(Recorded { state: expected, cause, generation });
        }
        assert_eq!(*self.latest(), state, "{}: no version was made", self.context());
    }
}
