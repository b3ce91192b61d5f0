//! Seeded histories of writes, prepares, commits, restarts and reads, against the model.

use std::mem::take;

use fastrand::Rng;
use freshlake::{Mode, Prepared, Table};

use crate::support::fixture::{MODES, in_memory};
use crate::support::model::{Change, HeldView, Model, write_batch};
use crate::support::random::{random_changes, random_definition};
use crate::support::stores::StoreKind;

/// Where the rows written so far should be.
struct Expected {
    /// What the table holds, indexed by version.
    versions: Vec<Model>,
    /// The changes that are prepared but not committed.
    prepared: Vec<Change>,
    /// The changes that are not yet prepared.
    unprepared: Vec<Change>,
}

impl Expected {
    fn committed(&self) -> &Model {
        self.versions.last().unwrap()
    }

    /// What the writer's view shows.
    fn visible(&self) -> Model {
        self.committed().with(&self.prepared).with(&self.unprepared)
    }

    fn has_tail(&self) -> bool {
        !self.prepared.is_empty() || !self.unprepared.is_empty()
    }

    fn prepare(&mut self) {
        self.prepared.append(&mut self.unprepared);
    }

    fn commit_prepared(&mut self) {
        let changes = take(&mut self.prepared);
        let version = self.committed().with(&changes);
        self.versions.push(version);
    }

    /// A durable store gives the whole tail back as unprepared rows, and any other loses it.
    fn restart(&mut self, store_kind: StoreKind) {
        self.prepare();
        let tail = take(&mut self.prepared);
        if StoreKind::DURABLE.contains(&store_kind) {
            self.unprepared = tail;
        }
    }
}

async fn run(seed: u64, mode: Mode, store_kind: StoreKind) {
    let mut rng = Rng::with_seed(seed);
    let folder = tempfile::tempdir().unwrap();
    let mut location = in_memory();
    if rng.bool() {
        location = location.index_budget_bytes(600).metadata_budget_bytes(0);
    }

    let definition = random_definition(&mut rng, mode);
    let mut table = Table::create(location.clone(), definition).await.unwrap();
    let mut writer = table.writer(store_kind.manual_options(folder.path()).await).await.unwrap();

    let mut expected =
        Expected { versions: vec![Model::new(mode)], prepared: Vec::new(), unprepared: Vec::new() };
    let mut held_views: Vec<HeldView> = Vec::new();
    let mut values: Vec<Prepared> = Vec::new();
    let has_own_offsets = rng.bool();
    let mut last_offset = 0;

    for step in 0..40 {
        let context = format!("seed {seed}, {mode}, {store_kind:?}, step {step}");
        match rng.u8(..16) {
            // Write.
            0..=7 => {
                let changes = random_changes(&mut rng, expected.committed().is_keyed);
                let mut offsets = Vec::new();
                for _ in &changes {
                    last_offset += rng.i64(1..700);
                    offsets.push(last_offset);
                }

                let mut batch = write_batch(&changes);
                if has_own_offsets {
                    batch = batch.offsets(offsets);
                }
                writer.write(batch).await.unwrap();
                expected.unprepared.extend(changes);
            }
            // Prepare, and pass the value through its bytes.
            8 | 9 => {
                if let Some(value) = writer.prepare().await.unwrap() {
                    values.push(Prepared::from_bytes(&value.to_bytes()).unwrap());
                }
                expected.prepare();
            }
            // Commit the prepared values through another handle.
            10 if !values.is_empty() => {
                let coordinator = Table::open(location.clone()).await.unwrap();
                coordinator.commit(&take(&mut values)).await.unwrap();
                expected.commit_prepared();
            }
            // Commit the whole tail through the writer.
            11 | 12 if expected.has_tail() => {
                let version = writer.commit().await.unwrap().version().get();
                assert_eq!(version, expected.versions.len() as u64, "{context}");
                expected.prepare();
                expected.commit_prepared();
                values.clear();
            }
            // Restart without a commit.
            13 => {
                writer.abandon().await.unwrap();
                drop(writer);
                held_views.clear();

                table = Table::open(location.clone()).await.unwrap();
                let options = store_kind.manual_options(folder.path()).await;
                writer = table.writer(options).await.unwrap();
                expected.restart(store_kind);
                values.clear();
            }
            // Hold a view, to check it in later steps.
            14 => {
                let view = writer.view().await.unwrap();
                held_views.push(HeldView { view, expected: expected.visible() });
            }
            // Read any version.
            _ => {
                let version = rng.usize(..expected.versions.len());
                let view = table.view_at(version as u64).await.unwrap();
                expected.versions[version].check(&view, &mut rng, &context).await;
            }
        }

        expected.visible().check(&writer.view().await.unwrap(), &mut rng, &context).await;
        if let Some(held) = rng.choice(&held_views)
            && step % 4 == 0
        {
            held.expected.check(&held.view, &mut rng, &context).await;
        }
    }

    writer.close().await.unwrap();
    let reopened = Table::open(location).await.unwrap().view().await.unwrap();
    let context = format!("seed {seed}, {mode}, {store_kind:?}, at the end");
    expected.visible().check(&reopened, &mut rng, &context).await;
}

async fn run_all(store_kind: StoreKind, seeds: u64) {
    for seed in 0..seeds {
        for mode in MODES {
            run(seed, mode, store_kind).await;
        }
    }
}

#[tokio::test]
async fn in_memory_store() {
    run_all(StoreKind::Memory, 12).await;
}

#[tokio::test]
async fn in_every_other_store() {
    for &store_kind in StoreKind::ALL {
        if store_kind != StoreKind::Memory {
            run_all(store_kind, 3).await;
        }
    }
}
