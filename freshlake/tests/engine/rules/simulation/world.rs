//! The state of a run, the choice of its steps, and the steps that write, kill and maintain.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use freshlake::{CompactOptions, Expr, FeedOptions, Prepared, ReadView, Writer, parse_schema};

use super::Case;
use super::checks::Checker;
use super::commits::Committer;
use super::fold::{Fold, set_cell};
use super::setup::{ADDED, COMBINATIONS, Setup};
use super::writes::{Batch, Filter, columns_of, literal, random_value};
use crate::support::any_store::AnyStore;
use crate::support::fixture::manual;
use crate::support::random::pick;
use crate::support::rig::Rig;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Owner,
    Shared,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Owner, Self::Shared];
}

/// A writer, and what it has taken but not committed.
pub struct Stream {
    pub writer: Arc<Writer>,
    pub tail: Vec<Batch>,
    /// The values that it has prepared, which cover the first `prepared_batches` of its tail.
    pub prepared: Vec<Prepared>,
    pub prepared_batches: usize,
}

impl Stream {
    fn new(writer: Writer, tail: Vec<Batch>) -> Self {
        Self { writer: Arc::new(writer), tail, prepared: Vec::new(), prepared_batches: 0 }
    }
}

/// A view that is kept open, and what it must go on showing.
struct HeldView {
    view: ReadView,
    expected: Fold,
}

pub struct World {
    /// Every choice of the run comes from here.
    pub rng: Rng,
    pub setup: Setup,
    /// Its handle makes the edits, compactions and vacuums.
    pub rig: Rig,
    pub cases: BTreeSet<Case>,
    seed: u64,
    steps_begun: i64,
    /// What the table should hold, indexed by version.
    versions: Vec<Fold>,
    /// The version that was the latest at the last vacuum.
    oldest_readable: usize,
    held_view: Option<HeldView>,
    owner: Stream,
    shared: Stream,
    store: AnyStore,
    /// Where the owner's store keeps its tail.
    folder: tempfile::TempDir,
}

impl World {
    pub async fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::of_seed(seed, &mut rng);
        let rig = Rig::new(setup.random_definition(&mut rng)).await;

        // Each time that a combination comes round again, it has the next store.
        let stores = AnyStore::all();
        let store = stores[(setup.combination + seed as usize / COMBINATIONS) % stores.len()];
        let folder = tempfile::tempdir().unwrap();
        let options = store.manual_options(folder.path()).await;
        let owner = rig.open().await.writer(options).await.unwrap();
        let shared = rig.open().await.writer(manual().shared()).await.unwrap();

        Self {
            rng,
            setup,
            rig,
            cases: BTreeSet::new(),
            seed,
            steps_begun: 0,
            versions: vec![Fold::default()],
            oldest_readable: 0,
            held_view: None,
            owner: Stream::new(owner, Vec::new()),
            shared: Stream::new(shared, Vec::new()),
            store,
            folder,
        }
    }

    /// Takes a random step, and checks a writer's view after it.
    pub async fn step(&mut self) {
        self.steps_begun += 1;
        let role = pick(&mut self.rng, &[Role::Owner, Role::Owner, Role::Shared]);
        // Most steps should find rows in a tail.
        if self.rng.u8(..3) > 0 {
            Box::pin(self.write(role)).await;
        }

        let committer = pick(&mut self.rng, &Committer::USUAL);
        match self.rng.u8(..24) {
            0..6 => Box::pin(self.race()).await,
            6..10 => Box::pin(self.commit(committer)).await,
            10..13 => Box::pin(self.write(role)).await,
            13..15 => Box::pin(self.prepare()).await,
            15..17 => Box::pin(self.kill(role)).await,
            17 => Box::pin(self.commit_with_fault(role)).await,
            18 => Box::pin(self.delete()).await,
            19 => Box::pin(self.update()).await,
            20 => Box::pin(self.compact()).await,
            21..23 => Box::pin(self.vacuum()).await,
            _ => Box::pin(self.add_column()).await,
        }
        Box::pin(self.check_views(role)).await;
    }

    /// Commits both tails, and checks the net change feed and the table's files.
    pub async fn finish(&mut self) {
        for role in Role::ALL {
            Box::pin(self.commit(Committer::Writer(role))).await;
        }

        let context = self.context();
        let table = self.rig.open().await;
        let range = FeedOptions::new().start_at(self.oldest_readable as u64 + 1).net();
        let oldest = &self.versions[self.oldest_readable];
        let latest = self.versions.last().unwrap();
        let mut checker = Checker { setup: self.setup, rng: &mut self.rng, context: &context };
        checker.check_feed(&table, range, oldest, latest).await;

        let report = table.verify().await.unwrap();
        assert!(report.problems.is_empty(), "{context}: {report:?}");
        assert_eq!(report.rows, latest.rows.len() as u64, "{context}");
        if latest.overflows > 0 {
            self.cases.insert(Case::SumOverflowed);
        }
    }

    pub fn context(&self) -> String {
        format!("seed {}, step {}, {:?}, {:?}", self.seed, self.steps_begun, self.setup, self.store)
    }

    pub fn stream(&mut self, role: Role) -> &mut Stream {
        match role {
            Role::Owner => &mut self.owner,
            Role::Shared => &mut self.shared,
        }
    }

    pub fn latest(&self) -> &Fold {
        self.versions.last().unwrap()
    }

    fn columns(&self) -> Vec<&'static str> {
        columns_of(self.rig.table.config().schema())
    }

    /// Says what the table must hold now, and checks each version that is new. Only the last of
    /// them may have changed any rows.
    pub async fn record(&mut self, fold: Fold) {
        let newest = self.rig.table.snapshot().await.unwrap().version().get() as usize;
        for version in self.versions.len()..=newest {
            let expected = if version == newest { fold.clone() } else { self.latest().clone() };
            self.versions.push(expected);
            Box::pin(self.check_version(version)).await;
        }
        assert_eq!(*self.latest(), fold, "{}: no version was made", self.context());
    }

    async fn record_no_change(&mut self) {
        let fold = self.latest().clone();
        self.record(fold).await;
    }

    async fn check_version(&mut self, version: usize) {
        let context = format!("{}, version {version}", self.context());
        let table = &self.rig.table;
        let before = &self.versions[version - 1];
        let after = &self.versions[version];
        let mut checker = Checker { setup: self.setup, rng: &mut self.rng, context: &context };

        let view = table.view_at(version as u64).await.unwrap();
        assert_eq!(view.snapshot().sum_overflows(), after.overflows, "{context}");
        checker.check_view(&view, after).await;
        let range = FeedOptions::new().start_at(version as u64).end_at(version as u64);
        checker.check_feed(table, range, before, after).await;
    }

    /// Checks a new view of a writer, which may not have seen the latest version. Sometimes it
    /// checks an old view again, and holds the new one in its place.
    async fn check_views(&mut self, role: Role) {
        let writer = self.stream(role).writer.clone();
        if self.rng.u8(..4) > 0 {
            writer.refresh().await.unwrap();
        }
        let view = writer.view().await.unwrap();
        let tail = self.stream(role).tail.clone();
        let version = view.snapshot().version().get() as usize;
        let expected = self.versions[version].with(self.setup, &tail);

        let context = format!("{}, a view of {role:?}", self.context());
        let replaces_held_view = self.rng.u8(..4) == 0;
        let mut checker = Checker { setup: self.setup, rng: &mut self.rng, context: &context };
        checker.check_view(&view, &expected).await;
        if replaces_held_view && let Some(old) = self.held_view.replace(HeldView { view, expected })
        {
            checker.check_view(&old.view, &old.expected).await;
        }
    }

    /// Sequence values rise with the steps, so that late writes and new ones both stay common.
    pub fn random_batch(&mut self) -> Batch {
        let columns = self.columns();
        Batch::random(&mut self.rng, self.setup, &columns, self.steps_begun / 3)
    }

    pub async fn write(&mut self, role: Role) {
        let batch = self.random_batch();
        let stream = self.stream(role);
        stream.writer.write(batch.for_engine()).await.unwrap();
        stream.tail.push(batch);
        // The first partial write makes a version.
        self.record_no_change().await;
    }

    /// Has the owner prepare one more value, which passes through its bytes.
    pub async fn prepare(&mut self) {
        Box::pin(self.write(Role::Owner)).await;
        let owner = &mut self.owner;
        let value = owner.writer.prepare().await.unwrap().expect("a batch is new");
        owner.prepared.push(Prepared::from_bytes(&value.to_bytes()).unwrap());
        owner.prepared_batches = owner.tail.len();
    }

    /// Stops a writer without a commit, and opens another. Its prepared values are lost, and so is
    /// its tail unless the store is durable.
    pub async fn kill(&mut self, role: Role) {
        // A view pins its writer's store, and would not outlast a real crash either.
        self.held_view = None;
        let stream = self.stream(role);
        stream.writer.abandon().await.unwrap();
        let mut tail = std::mem::take(&mut stream.tail);
        if role == Role::Shared || !self.store.is_durable() {
            tail.clear();
        }
        if !tail.is_empty() {
            self.cases.insert(Case::TailRecovered);
        }

        let options = match role {
            Role::Owner => self.store.manual_options(self.folder.path()).await,
            Role::Shared => manual().shared(),
        };
        let writer = self.rig.open().await.writer(options).await.unwrap();
        *self.stream(role) = Stream::new(writer, tail);
        self.record_no_change().await;
    }

    fn random_filter(&mut self) -> Filter {
        let columns = self.columns();
        Filter::random(&mut self.rng, &columns)
    }

    pub async fn delete(&mut self) {
        let filter = self.random_filter();
        self.rig.delete(&filter.sql()).await;

        let mut fold = self.latest().clone();
        fold.rows.retain(|_, row| !filter.holds(row));
        self.record(fold).await;
    }

    /// Sets a plain column, or one that a rule or the layout depends on.
    pub async fn update(&mut self) {
        let mut columns = vec!["v", "ts", "total", "origin", "p"];
        columns.retain(|&column| !self.setup.is_key(column));
        let column = pick(&mut self.rng, &columns);
        let value = (self.rng.u8(..5) > 0).then(|| random_value(&mut self.rng, column));
        let filter = self.random_filter();

        let assignment = (column, Expr::parse(&literal(column, value)).unwrap());
        self.rig.table.update([assignment], filter.expr()).await.unwrap();

        let mut fold = self.latest().clone();
        for row in fold.rows.values_mut() {
            if filter.holds(row) {
                set_cell(row, column, value);
            }
        }
        self.record(fold).await;
    }

    pub async fn compact(&mut self) {
        let options =
            pick(&mut self.rng, &[CompactOptions::new(), CompactOptions::new().rewrite_all()]);
        self.rig.table.compact(options).await.unwrap();
        self.record_no_change().await;
    }

    /// No prepared value and no view may be older than the retention, so it ends those first.
    async fn vacuum(&mut self) {
        if !self.owner.prepared.is_empty() {
            Box::pin(self.commit(Committer::Coordinator)).await;
        }
        self.held_view = None;

        self.rig.vacuum().await;
        self.oldest_readable = self.versions.len() - 1;
        self.refresh_writers().await;
    }

    /// Adds the column, which the table may have already.
    async fn add_column(&mut self) {
        let schema = parse_schema(&format!("{ADDED} long")).unwrap();
        self.rig.table.add_columns(schema.fields().clone()).await.unwrap();
        self.record_no_change().await;
        self.refresh_writers().await;
    }

    async fn refresh_writers(&self) {
        self.owner.writer.refresh().await.unwrap();
        self.shared.writer.refresh().await.unwrap();
    }
}
