//! The state of a run, and the checks of the table against the model.
//!
//! After a fault nobody knows whether a commit took effect, so the steps do not change the model.
//! Instead, the log says which operation each new version was, and the model works out for itself
//! what that operation should have done.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fastrand::Rng;
use freshlake::{Location, PendingCompaction, Table};

use super::maintenance::{EditEffect, Pending, PlannedEdit};
use super::readers::FeedConsumer;
use super::writers::{PARTITIONS, Source};
use crate::support::clock::Clock;
use crate::support::delta_log::read_entry;
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::{MODES, sorted};
use crate::support::model::{HeldView, Model};
use crate::support::random::random_definition;
use crate::support::stores::StoreKind;

pub struct World {
    /// Every choice of the run comes from here.
    pub rng: Rng,
    /// Names the seed in the message of a failed check.
    pub context: String,
    pub store: FaultyStore,
    pub clock: Arc<Clock>,
    /// A handle that no fault reaches.
    pub observer: Table,
    /// The handle of edits, compactions and vacuums.
    pub maintainer: Table,
    /// What the table should hold, indexed by version.
    pub versions: Vec<Model>,
    pub sources: Vec<Source>,
    pub edits: Vec<Pending<PlannedEdit>>,
    /// The effect of the last edit that tried to commit, until its version is seen.
    pub last_edit: Option<EditEffect>,
    pub compactions: Vec<Pending<PendingCompaction>>,
    /// Oldest first.
    pub views: Vec<HeldView>,
    pub consumer: FeedConsumer,
    /// A storage call has failed in this step.
    pub has_fault_struck: Arc<AtomicBool>,
    pub has_vacuumed: bool,
}

impl World {
    /// Creates an empty table with a random layout. No source has a writer yet.
    pub async fn new(seed: u64, store_kinds: &[StoreKind]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mode = MODES[seed as usize % MODES.len()];
        let store = FaultyStore::default();
        let clock = Clock::install(&store, seed);

        let definition = random_definition(&mut rng, mode)
            .partition_by(["p"])
            .property("delta.logRetentionDuration", "interval 1 hour");
        let healthy_location = store.healthy().with_env(clock.clone());
        let observer = Table::create(healthy_location, definition).await.unwrap();
        store.backdate_unknown_files().await;
        let maintainer = Table::open(store.location().with_env(clock.clone())).await.unwrap();

        let mut sources = Vec::new();
        for index in 0..PARTITIONS.len() {
            sources.push(Source::new(index, &mut rng, store_kinds));
        }

        Self {
            rng,
            context: format!("seed {seed}"),
            store,
            clock,
            observer,
            maintainer,
            versions: vec![Model::new(mode)],
            sources,
            edits: Vec::new(),
            last_edit: None,
            compactions: Vec::new(),
            views: Vec::new(),
            consumer: FeedConsumer::default(),
            has_fault_struck: Arc::default(),
            has_vacuumed: false,
        }
    }

    /// The table's location for a handle that faults reach.
    pub fn location(&self) -> Location {
        self.store.location().with_env(self.clock.clone())
    }

    /// What the newest version that has been checked holds.
    pub fn model(&self) -> &Model {
        self.versions.last().unwrap()
    }

    /// Advances the model through each version that is new, and compares the table with it.
    pub async fn check_new_versions(&mut self) {
        let first_new = self.versions.len() as u64;
        let newest = self.observer.snapshot().await.unwrap().version().get();
        for version in first_new..=newest {
            self.check_version(version).await;
        }
    }

    async fn check_version(&mut self, version: u64) {
        let before = self.observer.view_at(version - 1).await.unwrap();
        let after = self.observer.view_at(version).await.unwrap();
        let mut model = self.model().clone();

        // A source's position moves past exactly those writes that the version commits.
        for source in &self.sources {
            let from = source.committed_writes(&before);
            let to = source.committed_writes(&after);
            model.apply(&source.writes[from..to].concat());
        }

        let entry = read_entry(&self.store, version).await;
        if entry.contains("\"DELETE\"") || entry.contains("\"UPDATE\"") {
            let effect = self.last_edit.take().expect("an edit lands once");
            effect.apply_to(&mut model, version);
        }

        assert_eq!(sorted(after.scan()).await, model.rows, "{}, version {version}", self.context);
        self.versions.push(model);
    }

    /// Closes all writers, and checks that every write is then in the table once.
    pub async fn finish(&mut self) {
        self.land_late_calls().await;
        for source_index in 0..self.sources.len() {
            self.close_writer(source_index).await;
        }
        self.check_new_versions().await;

        let view = Table::open(self.store.healthy()).await.unwrap().view().await.unwrap();
        for source in &self.sources {
            assert_eq!(source.committed_writes(&view), source.writes.len(), "{}", self.context);
        }
        assert_eq!(sorted(view.scan()).await, self.model().rows, "{}", self.context);
    }
}
