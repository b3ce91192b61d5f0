//! The state of a run, the choice of its steps, and the comparison of the table with the model.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use freshlake::{Location, ReadView, Table};

use super::calls::Call;
use super::cases::Case;
use super::faults::Faults;
use super::history::{History, Mark};
use super::loads::Load;
use super::writers::{OWNER, OpenWriter, Owner, SEATS};
use crate::support::clock::Clock;
use crate::support::delta_log::read_entry;
use crate::support::evolving::columns::{Column, Identity, Row, from_batch, sorted_rows, to_batch};
use crate::support::evolving::model::{Batch, State, random_key};
use crate::support::evolving::setup::{FIRST_FREE_IDENTITY, Kind, Setup};
use crate::support::faulty_store::FaultyStore;
use crate::support::random::pick;
use crate::support::seeds::is_replay;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Commit,
    Coordinate,
    /// Time passes, so that background tasks run.
    Wait,
    Crash,
    Replay,
    Load,
    RepeatLoad,
    Alter,
    Restore,
    Edit,
    Compact,
    Vacuum,
    LandLateCalls,
}

/// Each step, and how often it is drawn relative to the others.
const STEPS: [(Step, usize); 13] = [
    (Step::Commit, 4),
    (Step::Coordinate, 2),
    (Step::Wait, 3),
    (Step::Crash, 3),
    (Step::Replay, 1),
    (Step::Load, 4),
    (Step::RepeatLoad, 2),
    (Step::Alter, 4),
    (Step::Restore, 2),
    (Step::Edit, 2),
    (Step::Compact, 1),
    (Step::Vacuum, 1),
    (Step::LandLateCalls, 2),
];

pub struct World {
    /// Every choice of the run comes from here.
    pub rng: Rng,
    pub setup: Setup,
    pub cases: BTreeSet<Case>,
    pub history: History,
    pub storage: FaultyStore,
    pub clock: Arc<Clock>,
    pub faults: Faults,
    /// The handle of loads, the coordinator and maintenance.
    pub maintainer: Table,
    /// A handle that no fault reaches.
    observer: Table,
    /// Each is `None` from a crash until it is next drawn.
    pub writers: [Option<OpenWriter>; SEATS],
    pub writers_opened: usize,
    pub owner: Owner,
    /// The one at index `n` has the epoch `n + 1`.
    pub loads: Vec<Load>,
    pub next_identity: Identity,
    /// The version that was the latest at the last vacuum.
    pub oldest_readable: usize,
    pub vacuums: usize,
    seed: u64,
    steps_begun: i64,
}

impl World {
    pub async fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::of_seed(seed, &Kind::ALL);
        let state = setup.first_state(&mut rng);

        let storage = FaultyStore::default();
        let clock = Clock::install(&storage, seed);
        let mut definition = setup.definition(&state, &mut rng);
        // Files, row groups and pages of a few rows take most of a run's time, so few runs have them.
        if rng.u8(..10) > 0 {
            for name in ["targetFileBytes", "rowGroupRows", "pageRows"] {
                definition = definition.property(format!("freshlake.{name}"), "100000");
            }
        }
        let maintainer =
            Table::create(storage.location().with_env(clock.clone()), definition).await.unwrap();
        let observer = Table::open(storage.healthy().with_env(clock.clone())).await.unwrap();

        Self {
            owner: Owner::random(&mut rng),
            rng,
            setup,
            cases: BTreeSet::new(),
            history: History::new(setup, state),
            storage,
            clock,
            faults: Faults::default(),
            maintainer,
            observer,
            writers: Default::default(),
            writers_opened: 0,
            loads: Vec::new(),
            next_identity: FIRST_FREE_IDENTITY,
            oldest_readable: 0,
            vacuums: 0,
            seed,
            steps_begun: 0,
        }
    }

    pub async fn step(&mut self) {
        self.steps_begun += 1;
        let tickets: Vec<Step> =
            STEPS.iter().flat_map(|&(step, weight)| std::iter::repeat_n(step, weight)).collect();
        let step = pick(&mut self.rng, &tickets);
        let is_owners = matches!(step, Step::Coordinate | Step::Replay) || self.rng.u8(..4) == 0;
        let seat = if is_owners { OWNER } else { self.rng.usize(..SEATS) };
        self.trace(format_args!("step {}: {step:?}, seat {seat}", self.steps_begun));

        // Most faults should strike the step's own call, and some the opening and the write.
        let is_early = self.rng.u8(..4) == 0;
        if is_early {
            self.maybe_inject_fault();
        }
        if self.writers[seat].is_none() {
            Box::pin(self.open_writer(seat)).await;
        }
        Box::pin(self.write(seat)).await;
        if !is_early {
            self.maybe_inject_fault();
        }

        if let Some(call) = Box::pin(self.start(step, seat)).await {
            Box::pin(self.run_beside_commits(call, seat)).await;
        }
        Box::pin(self.settle()).await;
        if self.rng.bool() {
            Box::pin(self.check_writers_view(seat)).await;
        }
    }

    /// Takes a step that is over at once, or returns the call that it consists of.
    async fn start(&mut self, step: Step, seat: usize) -> Option<Call> {
        match step {
            Step::Commit => return self.commit(seat),
            Step::Coordinate => return self.coordinate(),
            Step::Wait => return Some(Call::wait()),
            Step::Load => return Box::pin(self.load(seat)).await,
            Step::RepeatLoad => return self.repeat_load(seat),
            Step::Alter => return self.alter(seat),
            Step::Restore => return self.restore(),
            Step::Edit => return Box::pin(self.edit()).await,
            Step::Compact => return Some(self.compact()),
            Step::Crash => self.crash(seat).await,
            Step::Replay => Box::pin(self.replay()).await,
            Step::Vacuum => Box::pin(self.vacuum()).await,
            Step::LandLateCalls => self.land_late_calls().await,
        }
        None
    }

    /// Ends the faults, lets the tasks that are ready run, and checks what they have done.
    pub async fn settle(&mut self) {
        self.heal();
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.check_new_versions().await;
        if !self.storage.has_late_calls() {
            self.history.intents.clear();
        }
    }

    /// Crashes all writers, and checks that a new owner brings in every note.
    pub async fn finish(&mut self) {
        self.land_late_calls().await;
        for seat in 0..SEATS {
            self.crash(seat).await;
        }
        Box::pin(self.open_writer(OWNER)).await;
        let owner = self.writers[OWNER].take().expect("no fault keeps it from opening");
        Box::pin(owner.writer.close()).await.unwrap();
        self.check_new_versions().await;

        let mut notes =
            self.history.offers.iter().filter(|offer| matches!(offer.mark, Mark::Watermark(_)));
        assert!(
            notes.all(|note| note.committed_at.is_some()),
            "{}: a note is lost",
            self.context()
        );

        // A new handle has cached nothing, and so reads the checkpoints and the sidecars.
        let table = Table::open(self.location()).await.unwrap();
        let report = Box::pin(table.verify()).await.unwrap();
        assert!(report.problems.is_empty(), "{}: {report:?}", self.context());
        let expected = self.history.latest().state.clone();
        self.check_view(&table.view().await.unwrap(), &expected, "a new handle").await;
    }

    pub fn context(&self) -> String {
        format!("seed {}, step {}, {:?}", self.seed, self.steps_begun, self.setup)
    }

    pub fn trace(&self, event: std::fmt::Arguments<'_>) {
        if is_replay() {
            println!("{event}");
        }
    }

    pub fn meet_if(&mut self, is_met: bool, case: Case) {
        if is_met {
            self.cases.insert(case);
        }
    }

    /// For a handle that faults reach.
    pub fn location(&self) -> Location {
        self.storage.location().with_env(self.clock.clone())
    }

    /// Sequence values rise with the steps, so that late writes and new ones both stay common.
    pub fn earliest_sequence(&self) -> i64 {
        self.steps_begun / 3
    }

    /// Rows for the latest columns.
    pub fn random_batch(&mut self) -> Batch {
        let is_partial = self.setup.kind.has_partial_writes() && self.rng.u8(..3) == 0;
        let earliest = self.earliest_sequence();
        let columns = &self.history.latest().state.columns;
        Batch::random(&mut self.rng, self.setup, columns, is_partial, earliest)
    }

    /// Advances the model through each version that is new, and compares the table with it. Returns
    /// whether there was any.
    pub async fn check_new_versions(&mut self) -> bool {
        let first_new = self.history.versions.len();
        // Background tasks may commit while a version is being checked.
        while self.observer.snapshot().await.unwrap().version().get() as usize
            > self.history.latest_version()
        {
            Box::pin(self.check_next_version()).await;
        }
        self.history.versions.len() > first_new
    }

    async fn check_next_version(&mut self) {
        let version = self.history.versions.len();
        let context = format!("{}, version {version}", self.context());
        let view = self.observer.view_at(version as u64).await.unwrap();
        let operation = operation_of(&self.storage, version).await;
        self.trace(format_args!("  version {version}: {operation}"));
        self.history.add_version(view.snapshot(), &operation, &context);

        let expected = &self.history.latest().state;
        assert_eq!(view.snapshot().config().buckets(), expected.buckets, "{context}");
        assert_eq!(sorted_rows(view.scan(), &expected.columns).await, expected.rows, "{context}");

        let history = &self.history;
        let mut taken = history.offers.iter().filter(|offer| offer.committed_at == Some(version));
        let is_converted =
            taken.any(|offer| history.versions[offer.made_at].state.columns != expected.columns);
        self.meet_if(is_converted, Case::Converted(self.setup.kind));
        self.meet_if(operation == "RESTORE", Case::Restored);
        self.meet_if(operation == "UPDATE", Case::Edited);
    }

    /// Asserts that a view agrees in a scan and in a lookup.
    pub async fn check_view(&mut self, view: &ReadView, expected: &State, what: &str) {
        let context = format!("{}, {what}", self.context());
        assert_eq!(sorted_rows(view.scan(), &expected.columns).await, expected.rows, "{context}");
        let setup = self.setup;
        if !setup.is_keyed() {
            return;
        }

        let wanted = [random_key(&mut self.rng), random_key(&mut self.rng)];
        let stored =
            |key: &Row| expected.rows.iter().find(|row| setup.key_of(row) == setup.key_of(key));
        let expected_rows: Vec<Row> = wanted.iter().filter_map(stored).cloned().collect();
        let key: Vec<Column> =
            setup.key().iter().map(|&identity| expected.column(identity).clone()).collect();
        let found = view.get(&to_batch(&key, &wanted)).await.unwrap();
        assert_eq!(
            from_batch(&expected.columns, &found),
            expected_rows,
            "{context}: get {wanted:?}"
        );
    }
}

async fn operation_of(storage: &FaultyStore, version: usize) -> String {
    let entry = read_entry(storage, version as u64).await;
    let line = entry.lines().find(|line| line.contains("commitInfo")).unwrap();
    let action: serde_json::Value = serde_json::from_str(line).unwrap();
    action["commitInfo"]["operation"].as_str().unwrap().into()
}
