//! The state of a run, the kinds of step, and the faults around them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use freshlake::{
    CompactOptions, ConflictRules, Error, FeedOptions, Location, Mode, PendingCompaction, Table,
};
use tokio::sync::Notify;

use super::coverage::{Case, Coverage};
use super::history::{History, Marks};
use super::staged::StagedCommit;
use super::writers::{OWNER, OpenWriter, PRIVATE_WRITER, WRITER_COUNT, source_of};
use crate::support::changes::{changes_of, replay};
use crate::support::clock::Clock;
use crate::support::fault_plans::{fail_entry_puts, fail_random_calls, stall_near_put};
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::sorted;
use crate::support::model::Change;
use crate::support::random::{pick, random_changes, random_definition};

/// Half of the runs append, because a key would hide most rows that are written twice.
const MODES: [Mode; 4] = [Mode::Append, Mode::PrimaryKey, Mode::Append, Mode::Deduplicate];

/// A writer that is listed twice is drawn twice as often.
const DRAWN_WRITERS: [usize; 6] = [OWNER, OWNER, 1, 2, PRIVATE_WRITER, PRIVATE_WRITER];

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Write,
    WriteAndCommit,
    WriteNote,
    CommitAllAtOnce,
    Crash,
    LandLateCalls,
    StageSource,
    StageLoad,
    RepeatStagedCommit,
    Compact,
}

/// Each step, and how often it is drawn relative to the others.
const STEPS: [(Step, usize); 10] = [
    (Step::Write, 4),
    (Step::WriteAndCommit, 7),
    (Step::WriteNote, 2),
    (Step::CommitAllAtOnce, 1),
    (Step::Crash, 3),
    (Step::LandLateCalls, 2),
    (Step::StageSource, 1),
    (Step::StageLoad, 3),
    (Step::RepeatStagedCommit, 2),
    (Step::Compact, 2),
];

impl Step {
    fn draw(rng: &mut Rng) -> Self {
        let tickets: Vec<Self> =
            STEPS.iter().flat_map(|&(step, weight)| std::iter::repeat_n(step, weight)).collect();
        pick(rng, &tickets)
    }
}

pub struct World {
    /// Every choice of the run comes from here.
    pub rng: Rng,
    /// Names the seed in the message of a failed check.
    pub context: String,
    pub coverage: Coverage,
    pub store: FaultyStore,
    /// The table's location for a handle that faults reach.
    pub location: Location,
    /// A handle that no fault reaches.
    observer: Table,
    /// The handle of staged writes and compactions.
    pub maintainer: Table,
    pub history: History,
    /// Each is `None` from a crash until it is next drawn.
    pub writers: [Option<OpenWriter>; WRITER_COUNT],
    /// Where the owner keeps its tail. It outlasts the writers.
    pub owner_folder: tempfile::TempDir,
    pub is_owner_anonymous: bool,
    /// All that were ever tried, oldest first.
    pub staged_commits: Vec<StagedCommit>,
    compaction: Option<PendingCompaction>,
    /// A storage call has failed since the store was last healed.
    has_fault_struck: Arc<AtomicBool>,
    rows_made: u64,
}

impl World {
    /// Creates an empty table with a random layout. No writer is open yet.
    pub async fn new(seed: u64, coverage: Coverage) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mode = MODES[seed as usize % MODES.len()];
        let store = FaultyStore::default();
        let clock = Clock::install(&store, seed);

        let definition = random_definition(&mut rng, mode);
        let healthy_location = store.healthy().with_env(clock.clone());
        let observer = Table::create(healthy_location, definition).await.unwrap();
        let location = store.location().with_env(clock);
        let maintainer = Table::open(location.clone()).await.unwrap();
        let is_owner_anonymous = rng.bool();

        Self {
            rng,
            context: format!("seed {seed}"),
            coverage,
            store,
            location,
            observer,
            maintainer,
            history: History::new(mode),
            writers: Default::default(),
            owner_folder: tempfile::tempdir().unwrap(),
            is_owner_anonymous,
            staged_commits: Vec::new(),
            compaction: None,
            has_fault_struck: Arc::default(),
            rows_made: 0,
        }
    }

    /// Takes one random step, and checks the versions that it made.
    pub async fn step(&mut self) {
        let step = Step::draw(&mut self.rng);
        let drawn = pick(&mut self.rng, &DRAWN_WRITERS);
        let index = if step == Step::WriteNote { OWNER } else { drawn };

        if self.writers[index].is_none() {
            // An owner that drops recovered rows commits while it opens.
            if self.rng.u8(..6) == 0 {
                let fault = pick(&mut self.rng, &[Fault::After, Fault::Late]);
                fail_entry_puts(fault, &self.store, &self.has_fault_struck);
            }
            Box::pin(self.open_writer(index)).await;
            self.heal();
        }

        let has_stalled = Arc::new(Notify::new());
        self.maybe_inject_fault(&has_stalled);
        let is_cancelled = tokio::select! {
            biased;
            () = Box::pin(self.act(step, index)) => false,
            () = has_stalled.notified() => true,
        };
        self.coverage.count_if(is_cancelled, Case::CallCancelled);
        let has_failed = is_cancelled || self.has_fault_struck.load(Ordering::Relaxed);
        self.heal();

        self.check_new_versions().await;
        if has_failed || self.rng.u8(..5) == 0 {
            Box::pin(self.check_view(index)).await;
        }
    }

    /// Any storage call may cancel this, so a step leaves the world whole before each.
    async fn act(&mut self, step: Step, index: usize) {
        match step {
            Step::Write => self.write(index).await,
            Step::WriteAndCommit => {
                self.write(index).await;
                self.commit(index).await;
            }
            Step::WriteNote => self.write_note().await,
            Step::CommitAllAtOnce => self.commit_all_at_once().await,
            Step::Crash => self.crash(index).await,
            Step::LandLateCalls => self.land_late_calls().await,
            Step::StageSource => self.stage_source().await,
            Step::StageLoad => self.stage_load(index).await,
            Step::RepeatStagedCommit => self.repeat_staged_commit().await,
            Step::Compact => self.compact().await,
        }
    }

    /// Half of the steps get a fault. Most of those leave the outcome of a commit unknown.
    fn maybe_inject_fault(&mut self, has_stalled: &Arc<Notify>) {
        match self.rng.u8(..10) {
            0 | 1 => fail_entry_puts(Fault::After, &self.store, &self.has_fault_struck),
            2 => fail_entry_puts(Fault::Late, &self.store, &self.has_fault_struck),
            3 => fail_random_calls(&mut self.rng, &self.store, &self.has_fault_struck),
            4 => stall_near_put(&mut self.rng, &self.store, has_stalled),
            _ => {}
        }
    }

    /// Ends all faults. From now on they explain no error.
    fn heal(&self) {
        self.store.heal();
        self.store.pause(|_, _| None);
        self.has_fault_struck.store(false, Ordering::Relaxed);
    }

    /// Gives the value, or `None` for an error that a fault explains. Any other fails the run.
    pub fn accept<T>(&self, result: freshlake::Result<T>) -> Option<T> {
        if let Err(error) = &result {
            let is_of_storage =
                matches!(error, Error::ObjectStore(_) | Error::CommitUnknown { .. });
            let has_struck = self.has_fault_struck.load(Ordering::Relaxed);
            assert!(is_of_storage && has_struck, "{}: {error}", self.context);
        }
        result.ok()
    }

    pub fn is_keyed(&self) -> bool {
        self.history.latest().model.is_keyed
    }

    /// Makes up the rows of one write.
    pub fn new_changes(&mut self) -> Vec<Change> {
        let is_keyed = self.is_keyed();
        let mut changes = random_changes(&mut self.rng, is_keyed);
        changes.truncate(3);
        for change in &mut changes {
            // With few keys, the writes of different writers often meet in a row.
            change.row.id %= 3;
            // No two rows are ever equal, so none can stand in for another.
            self.rows_made += 1;
            change.row.s = Some(self.rows_made.to_string());
        }
        changes
    }

    /// Makes up writes until the source has at least this many.
    pub fn grow_source(&mut self, source: usize, writes: usize) {
        while self.history.sources[source].len() < writes {
            let changes = self.new_changes();
            self.history.sources[source].push(changes);
        }
    }

    /// Advances the model through each version that is new, and compares the table with it. Returns
    /// whether there was any.
    pub async fn check_new_versions(&mut self) -> bool {
        let first_new = self.history.versions.len() as u64;
        let newest = self.observer.snapshot().await.unwrap().version().get();
        for version in first_new..=newest {
            let context = format!("{}, version {version}", self.context);
            let view = self.observer.view_at(version).await.unwrap();
            self.history.add_version(Marks::of(view.snapshot()), &context);
            assert_eq!(sorted(view.scan()).await, self.history.latest().model.rows, "{context}");
        }
        first_new <= newest
    }

    async fn land_late_calls(&mut self) {
        self.store.land_late_calls().await;
        let has_landed = self.check_new_versions().await;
        self.coverage.count_if(has_landed, Case::LateCommitLanded);
    }

    /// Runs a compaction, or commits the one that an earlier step ran. It must not bring back the
    /// rows that an overwrite has removed since.
    async fn compact(&mut self) {
        if let Some(compaction) = self.compaction.take() {
            let result = compaction.commit(ConflictRules::new()).await;
            // An overwrite, or a late compaction, may have taken its files.
            if !matches!(result, Err(Error::Conflict { .. })) {
                self.accept(result);
            }
            return;
        }

        let result = match self.maintainer.plan_compaction(CompactOptions::new()).await {
            Ok(plan) => plan.run().await,
            Err(error) => Err(error),
        };
        self.compaction = self.accept(result);
    }

    /// Crashes all writers, and checks that new ones bring in every write that is left.
    pub async fn finish(&mut self) {
        self.land_late_calls().await;
        for index in 0..WRITER_COUNT {
            self.crash(index).await;
        }

        for index in [OWNER, PRIVATE_WRITER] {
            self.open_writer(index).await;
            let source = source_of(index);
            let total = self.history.sources[source].len();
            for _ in self.history.position(source)..total {
                self.write(index).await;
            }
            self.commit(index).await;
            self.crash(index).await;
            assert_eq!(self.history.position(source), total, "{}", self.context);
        }
        assert!(!self.history.has_uncommitted_notes(), "{}: a note is lost", self.context);
        self.check_feed().await;
    }

    /// The changes of all versions must add up to the table's rows.
    async fn check_feed(&self) {
        let mut rows = Vec::new();
        let mut feed = self.observer.changes(FeedOptions::new()).await.unwrap();
        while let Some(page) = feed.next_page().await.unwrap() {
            replay(&mut rows, changes_of(&page.changes));
        }
        assert_eq!(rows, self.history.latest().model.rows, "{}: the feed", self.context);
    }
}
