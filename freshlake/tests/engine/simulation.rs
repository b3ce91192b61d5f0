//! The whole engine from a seed, against a serial model: two writers, edits and compactions that
//! commit late, crashes, storage faults, vacuum, added columns, held views and a feed consumer.
//!
//! Time is paused, so a writer's background tasks run only while a step waits. An error is accepted
//! only while something that explains it is at work: see [`Excuses`].
//!
//! `FRESHLAKE_SEEDS=a..b` chooses the seeds; `cargo xtask simulate` sets it.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use freshlake::internal::env::Env;
use freshlake::{
    CompactOptions, ConflictRules, Cursor, Error, Expr, FeedOptions, Location, PendingCompaction,
    PendingEdit, ReadView, Table, VacuumOptions, Writer, WriterOptions, parse_schema,
};

use crate::feed::{changes_of, replay};
use crate::histories::Store;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::{MODES, Row, manual, sorted};
use crate::support::model::{
    Change, Filter, Model, random_changes, random_definition, write_batch,
};

pub const HOUR: Duration = Duration::from_secs(3600);

/// Long enough for a writer's tasks to retry, commit and compact, and far below their interval.
const SETTLING_TIME: Duration = Duration::from_secs(5);

pub struct Clock {
    now_ms: AtomicI64,
    ids: Mutex<Rng>,
}

impl Clock {
    /// A clock that also dates the store's files.
    pub fn dating(store: &FaultyStore, seed: u64) -> Arc<Self> {
        let clock = Arc::new(Self {
            now_ms: AtomicI64::new(1_800_000_000_000),
            ids: Mutex::new(Rng::with_seed(seed)),
        });
        let shared = clock.clone();
        store.use_clock(move || shared.now_ms());
        clock
    }

    pub fn advance(&self, time: Duration) {
        self.now_ms.fetch_add(time.as_millis() as i64, Ordering::Relaxed);
    }
}

impl Env for Clock {
    fn now_ms(&self) -> i64 {
        self.now_ms.load(Ordering::Relaxed)
    }

    fn new_id(&self) -> uuid::Uuid {
        uuid::Uuid::from_u128(self.ids.lock().unwrap().u128(..))
    }
}

/// A replayable source, and the writer that owns its partitions.
struct Source {
    name: String,
    writes: Vec<Vec<Change>>,
    writer: Option<Writer>,
    store: Store,
    folder: tempfile::TempDir,
    has_background_tasks: bool,
    excuses: Excuses,
    /// The writer has issued a value that it never handed out, so it refuses to prepare another.
    has_failed_commit: bool,
}

/// What has happened to a writer, an edit or a compaction that may rightly make it fail.
/// A storage fault excuses only the step in which it strikes.
#[derive(Clone, Copy, Default)]
struct Excuses {
    /// A predecessor's commit was still on its way when this writer opened.
    has_rival: bool,
    /// A vacuum has run since it wrote its files or read the table.
    has_slept_through_vacuum: bool,
}

/// Work that is done but for its commit.
struct Pending<T> {
    work: T,
    excuses: Excuses,
}

impl<T> Pending<T> {
    fn new(work: T) -> Self {
        Self { work, excuses: Excuses::default() }
    }
}

/// The rows that an edit found, and what it makes of them. Every row ever written is distinct.
#[derive(Clone, Default)]
struct Effect {
    removed: Vec<Row>,
    added: Vec<Row>,
}

struct World {
    rng: Rng,
    context: String,
    store: FaultyStore,
    clock: Arc<Clock>,
    /// A handle that no fault reaches.
    observer: Table,
    /// The handle of edits, compactions and vacuums.
    maintainer: Table,
    versions: Vec<Model>,
    sources: Vec<Source>,
    edits: Vec<Pending<(PendingEdit, Effect)>>,
    last_edit: Option<Effect>,
    compactions: Vec<Pending<PendingCompaction>>,
    views: Vec<(ReadView, Model)>,
    consumer: (Vec<Row>, Option<Cursor>),
    /// A storage call has failed in this step.
    has_fault_struck: Arc<AtomicBool>,
    has_vacuumed: bool,
}

impl World {
    async fn new(seed: u64, stores: &[Store]) -> Self {
        let (mut rng, store, mode) =
            (Rng::with_seed(seed), FaultyStore::default(), MODES[seed as usize % 3]);
        let clock = Clock::dating(&store, seed);
        let definition = random_definition(&mut rng, mode)
            .partition_by(["p"])
            .property("delta.logRetentionDuration", "interval 1 hour");
        let observer =
            Table::create(store.healthy().with_env(clock.clone()), definition).await.unwrap();
        store.backdate_unknown_files().await;
        let maintainer = Table::open(store.location().with_env(clock.clone())).await.unwrap();
        let sources = (0..2)
            .map(|number| Source {
                name: format!("source {number}"),
                writes: Vec::new(),
                writer: None,
                store: stores[rng.usize(..stores.len())],
                folder: tempfile::tempdir().unwrap(),
                has_background_tasks: rng.bool(),
                excuses: Excuses::default(),
                has_failed_commit: false,
            })
            .collect();
        let (edits, compactions, views) = Default::default();
        Self {
            rng,
            context: format!("seed {seed}"),
            store,
            clock,
            observer,
            maintainer,
            versions: vec![Model::new(mode)],
            sources,
            edits,
            last_edit: None,
            compactions,
            views,
            consumer: Default::default(),
            has_fault_struck: Arc::default(),
            has_vacuumed: false,
        }
    }

    fn location(&self) -> Location {
        self.store.location().with_env(self.clock.clone())
    }

    fn model(&self) -> &Model {
        self.versions.last().unwrap()
    }

    /// Advances the model by whatever has landed. The log only says which operation that was.
    async fn observe(&mut self) {
        for version in
            self.versions.len() as u64..=self.observer.snapshot().await.unwrap().version().get()
        {
            let (before, after) = (
                self.observer.view_at(version - 1).await.unwrap(),
                self.observer.view_at(version).await.unwrap(),
            );
            let mut model = self.model().clone();
            for source in &self.sources {
                let [from, to] = [&before, &after].map(|view| {
                    view.snapshot().source_position(&source.name).unwrap_or(0) as usize
                });
                model.apply(&source.writes[from..to].concat());
            }
            let entry =
                String::from_utf8(self.store.read(&format!("_delta_log/{version:020}.json")).await)
                    .unwrap();
            if entry.contains("\"DELETE\"") || entry.contains("\"UPDATE\"") {
                let Effect { removed, added } = self.last_edit.take().expect("an edit lands once");
                replay(
                    &mut model.rows,
                    removed
                        .into_iter()
                        .map(|row| (version, Some(row), None))
                        .chain(added.into_iter().map(|row| (version, None, Some(row))))
                        .collect(),
                );
            }
            assert_eq!(
                sorted(after.scan()).await,
                model.rows,
                "{}, version {version}",
                self.context
            );
            self.versions.push(model);
        }
    }

    /// Starts a new writer if there is none, and replays from the committed position.
    async fn revive(&mut self, number: usize) {
        if self.sources[number].writer.is_some() {
            return;
        }
        let table = Table::open(self.location()).await.unwrap();
        let source = &mut self.sources[number];
        source.excuses = Excuses { has_rival: self.store.has_late_calls(), ..Excuses::default() };
        source.has_failed_commit = false;
        let options = if source.has_background_tasks {
            WriterOptions::new().commit_interval(HOUR).compaction(Some(CompactOptions::new()))
        } else {
            manual()
        };
        source.writer = Some(
            table
                .writer(
                    options
                        .skip_replayed()
                        .shared_store(source.store.open(source.folder.path()).await),
                )
                .await
                .unwrap(),
        );
        for write in table.snapshot().await.unwrap().source_position(&source.name).unwrap_or(0)
            as usize..source.writes.len()
        {
            self.send(number, write).await;
        }
    }

    async fn send(&mut self, number: usize, write: usize) {
        let source = &self.sources[number];
        let offsets =
            (0..source.writes[write].len()).map(|row| (write * 10_000 + row * 300) as i64);
        let sent = source
            .writer
            .as_ref()
            .unwrap()
            .write(
                write_batch(&source.writes[write])
                    .offsets(offsets)
                    .source_position(&source.name, write as i64 + 1),
            )
            .await;
        self.settle(number, sent).await;
    }

    /// A late commit of its predecessor fences a writer, which is then replaced.
    async fn settle<T>(&mut self, number: usize, result: freshlake::Result<T>) -> Option<T> {
        let is_fenced = matches!(result, Err(Error::Fenced { .. }));
        let value = self.allow(result, self.sources[number].excuses);
        if is_fenced {
            self.crash(number).await;
        }
        value
    }

    fn allow<T>(&self, result: freshlake::Result<T>, excuses: Excuses) -> Option<T> {
        result
            .inspect_err(|error| {
                assert!(self.is_explained(error, excuses), "{}: {error}", self.context)
            })
            .ok()
    }

    fn is_explained(&self, error: &Error, excuses: Excuses) -> bool {
        match error {
            Error::ObjectStore(_) | Error::CommitUnknown { .. } => {
                self.has_fault_struck.load(Ordering::Relaxed)
            }
            Error::Fenced { .. } => excuses.has_rival,
            Error::MissingFile { .. } | Error::Conflict { .. } => excuses.has_slept_through_vacuum,
            Error::Background(cause) => self.is_explained(cause, excuses),
            _ => false,
        }
    }

    async fn crash(&mut self, number: usize) {
        self.views.clear();
        if let Some(writer) = self.sources[number].writer.take() {
            writer.abandon().await.unwrap();
        }
    }

    /// From now until the step ends, some kind of call fails, once or for good.
    fn inject_fault(&mut self) {
        let (verb, ending) = [
            ("put", ".json"),
            ("put", ".json"),
            ("put", ".parquet"),
            ("put", ".bin"),
            ("get", ""),
            ("head", ""),
            ("delete", ""),
        ][self.rng.usize(..7)];
        let (fault, mut spared, mut left) = (
            [Fault::Before, Fault::After, Fault::Late][self.rng.usize(..3)],
            self.rng.u8(..4).saturating_sub(2),
            [1, 99][self.rng.usize(..2)],
        );
        let has_struck = self.has_fault_struck.clone();
        self.store.fail(move |called, path| {
            if called != verb || !path.ends_with(ending) || left == 0 {
                return None;
            }
            if spared > 0 {
                spared -= 1;
                return None;
            }
            left -= 1;
            has_struck.store(true, Ordering::Relaxed);
            Some(fault)
        });
    }

    async fn step(&mut self, has_faults: bool) {
        let (number, choice) =
            (self.rng.usize(..2), self.rng.u8(..if has_faults { 24 } else { 16 }));
        self.revive(number).await;
        if (9..=12).contains(&choice) {
            self.land().await;
        }
        if has_faults && (4..16).contains(&choice) && self.rng.u8(..4) == 0 {
            self.inject_fault();
        }
        match choice {
            0..=3 => self.write(number).await,
            4..=6 => {
                self.write(number).await;
                self.commit(number).await;
            }
            7 | 8 => self.plan_edit().await,
            9..=11 => self.commit_edit().await,
            12 | 13 => {
                let run = async {
                    self.maintainer.plan_compaction(CompactOptions::new()).await?.run().await
                }
                .await;
                self.compactions.extend(self.allow(run, Excuses::default()).map(Pending::new));
            }
            14 | 15 if let Some(Pending { work, excuses }) = self.compactions.pop() => {
                match work.commit(ConflictRules::new()).await {
                    Err(Error::Conflict { reason, .. })
                        if reason.contains("compacted one of the same") => {}
                    committed => _ = self.allow(committed, excuses),
                }
            }
            16 => self.crash(number).await,
            17 => self.land().await,
            18 => self.vacuum().await,
            19 => {
                _ = self
                    .maintainer
                    .add_columns(
                        parse_schema(&format!("added_{} long", self.rng.u8(..3)))
                            .unwrap()
                            .fields()
                            .clone(),
                    )
                    .await
                    .unwrap()
            }
            20 => self.consume().await,
            21.. => self.check_views(number).await,
            _ => {}
        }
        self.store.heal();
        tokio::time::sleep(SETTLING_TIME).await;
        self.has_fault_struck.store(false, Ordering::Relaxed);
        self.observe().await;
    }

    async fn write(&mut self, number: usize) {
        if self.sources[number].writer.is_none() {
            return;
        }
        let (mut changes, write) = (
            random_changes(&mut self.rng, self.versions[0].is_keyed),
            self.sources[number].writes.len(),
        );
        changes.truncate(6);
        for (index, (_, row)) in changes.iter_mut().enumerate() {
            (row.p, row.id, row.s) = (
                ["a", "b/c"][number].into(),
                row.id % 6,
                Some(format!("{}{write}.{index}", self.rng.alphabetic())),
            );
        }
        self.sources[number].writes.push(changes);
        self.send(number, write).await;
    }

    async fn commit(&mut self, number: usize) {
        let Some(writer) = &self.sources[number].writer else { return };
        let has_failed_commit = self.sources[number].has_failed_commit;
        let has_background_tasks = self.sources[number].has_background_tasks;
        // Each gives whether every write must now be in the table.
        let committed = match self.rng.u8(..4) {
            0..=2 if has_background_tasks => {
                tokio::time::sleep(HOUR + SETTLING_TIME).await;
                writer.view().await.map(|_| true)
            }
            0 => match writer.prepare().await {
                Err(Error::InvalidArgument { .. }) if has_failed_commit => Ok(false),
                prepared => prepared.map(|_| false),
            },
            1 => match writer.prepare_again().await {
                Ok(values) => {
                    self.sources[number].has_failed_commit = false;
                    self.maintainer.commit(&values).await.map(|_| false)
                }
                Err(error) => Err(error),
            },
            _ => {
                let committed = writer.commit().await;
                self.sources[number].has_failed_commit = committed.is_err();
                committed.map(|_| true)
            }
        };
        if self.settle(number, committed).await == Some(true) {
            self.sources[number].excuses.has_slept_through_vacuum = false;
            let source = &self.sources[number];
            assert_eq!(
                self.observer.snapshot().await.unwrap().source_position(&source.name),
                Some(source.writes.len() as i64),
                "{}",
                self.context
            );
        }
    }

    async fn land(&mut self) {
        self.store.land_late_calls().await;
        self.observe().await;
    }

    async fn plan_edit(&mut self) {
        let (filter, is_update) = (Filter::random(&mut self.rng, 0), self.rng.bool());
        let removed: Vec<_> = self
            .model()
            .rows
            .iter()
            .filter(|row| filter.holds(row) == Some(true))
            .cloned()
            .collect();
        let added = removed
            .iter()
            .filter(|_| is_update)
            .map(|row| Row { v: Some(row.v.unwrap_or(0) + 100), ..row.clone() })
            .collect();
        let planned = match is_update {
            true => {
                self.maintainer
                    .plan_update(
                        [("v", Expr::parse("coalesce(v, 0) + 100").unwrap())],
                        filter.expr(),
                    )
                    .await
            }
            false => self.maintainer.plan_delete(filter.expr()).await,
        };
        let edit = self.allow(planned, Excuses::default());
        self.edits.extend(edit.map(|edit| Pending::new((edit, Effect { removed, added }))));
    }

    /// It conflicts if and only if one of its rows is gone: never because of a compaction.
    async fn commit_edit(&mut self) {
        if self.edits.is_empty() {
            return;
        }
        let Pending { work: (edit, effect), excuses } =
            self.edits.swap_remove(self.rng.usize(..self.edits.len()));
        let (is_intact, rows) = (
            effect.removed.iter().all(|row| self.model().rows.contains(row)),
            effect.removed.len() as u64,
        );
        self.last_edit = Some(effect);
        match edit.commit(ConflictRules::new()).await {
            Ok(report) => assert!(is_intact && report.rows == rows, "{}", self.context),
            Err(Error::Conflict { reason, .. }) => {
                assert!(
                    !is_intact || excuses.has_slept_through_vacuum,
                    "{}: {reason}",
                    self.context
                )
            }
            failed => _ = self.allow(failed, excuses),
        }
    }

    /// Nothing in flight outlasts the retention, but writers, edits and compactions sleep through it.
    async fn vacuum(&mut self) {
        self.land().await;
        self.views.clear();
        self.clock.advance(3 * HOUR);
        self.maintainer.vacuum(VacuumOptions::new().retain(2 * HOUR)).await.unwrap();
        self.has_vacuumed = true;
        let writers = self.sources.iter_mut().map(|source| &mut source.excuses);
        let edits = self.edits.iter_mut().map(|edit| &mut edit.excuses);
        let compactions = self.compactions.iter_mut().map(|compaction| &mut compaction.excuses);
        for excuses in writers.chain(edits).chain(compactions) {
            excuses.has_slept_through_vacuum = true;
        }
    }

    async fn consume(&mut self) {
        let options = FeedOptions::new().max_changes(self.rng.usize(1..20));
        let mut feed = self
            .observer
            .changes(self.consumer.1.clone().into_iter().fold(options.clone(), FeedOptions::resume))
            .await
            .unwrap();
        loop {
            match feed.next_page().await {
                Ok(Some(page)) => replay(&mut self.consumer.0, changes_of(&page.changes)),
                Ok(None) => break self.consumer.1 = Some(feed.cursor().clone()),
                Err(Error::HistoryGone { .. }) if self.has_vacuumed => {
                    let (view, cursor) = self.observer.baseline(options.clone()).await.unwrap();
                    break self.consumer = (sorted(view.scan()).await, Some(cursor));
                }
                Err(error) => panic!("{}: {error}", self.context),
            }
        }
        assert_eq!(self.consumer.0, self.model().rows, "{}", self.context);
    }

    async fn check_views(&mut self, number: usize) {
        let Some(writer) = &self.sources[number].writer else { return };
        let view = async {
            if self.has_vacuumed {
                writer.refresh().await?;
            }
            writer.view().await
        };
        let view = view.await;
        let Some(view) = self.settle(number, view).await else { return };
        let (source, snapshot) = (&self.sources[number], view.snapshot());
        let model = self.versions[snapshot.version().get() as usize].with(
            &source.writes[snapshot.source_position(&source.name).unwrap_or(0) as usize..].concat(),
        );
        self.views.push((view, model));
        for (view, model) in [self.views.last().unwrap(), &self.views[0]] {
            model.check(view, &mut self.rng, &self.context).await;
        }
    }

    /// In the end every write is in once.
    async fn finish(&mut self) {
        self.land().await;
        for number in 0..2 {
            for attempt in 0.. {
                assert!(attempt < 4, "{}: the writer cannot close", self.context);
                self.revive(number).await;
                let Some(writer) = &self.sources[number].writer else { continue };
                let closed = writer.close().await;
                if self.settle(number, closed).await.is_some() {
                    break;
                }
            }
        }
        self.observe().await;
        let view = Table::open(self.store.healthy()).await.unwrap().view().await.unwrap();
        for source in &self.sources {
            assert_eq!(
                view.snapshot().source_position(&source.name).unwrap_or(0),
                source.writes.len() as i64,
                "{}",
                self.context
            );
        }
        assert_eq!(sorted(view.scan()).await, self.model().rows, "{}", self.context);
    }
}

/// Runs the seeds on all cores, and names those that fail.
fn run(seeds: std::ops::Range<u64>, steps: usize, has_faults: bool) {
    let one = |seed: u64| {
        // Opening a database for every seed would take most of the time.
        let stores = if !has_faults {
            &[Store::Memory]
        } else if seed.is_multiple_of(8) {
            Store::ALL
        } else {
            &Store::ALL[..4]
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(async {
                let mut world = World::new(seed, stores).await;
                for _ in 0..steps {
                    world.step(has_faults).await;
                }
                world.finish().await;
                if has_faults {
                    world.consume().await;
                }
            });
    };
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < 3);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    if std::panic::catch_unwind(|| one(seed)).is_err() {
                        failed.lock().unwrap().push(seed);
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(
        failed.is_empty(),
        "seeds {failed:?} fail; with faults, replay one by `cargo xtask simulate --seed N`"
    );
}

#[test]
fn with_faults() {
    let chosen = std::env::var("FRESHLAKE_SEEDS").ok().and_then(|seeds| {
        seeds.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?))
    });
    run(chosen.unwrap_or(0..60), 60, true);
}

#[test]
fn a_thousand_races_of_streams_edits_and_compactions() {
    run(0..1000, 20, false);
}
