//! Seeded histories of writes, prepares, commits, reopens and reads, against the model.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use freshlake::store::log::LogOptions;
use freshlake::store::{LogStoreFactory, MemoryStoreFactory, StoreFactory};
use freshlake::{Mode, Prepared, Table};

use crate::support::fixture::{MODES, in_memory, manual};
use crate::support::model::{Change, Model, random_changes, random_definition, write_batch};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Memory,
    Spilling,
    Example,
    Log,
    #[cfg(feature = "rocks")]
    Rocks,
}

impl Store {
    pub const ALL: &[Self] = &[
        Self::Memory,
        Self::Spilling,
        Self::Example,
        Self::Log,
        #[cfg(feature = "rocks")]
        Self::Rocks,
    ];
    pub const DURABLE: &[Self] = Self::ALL.split_at(3).1;

    pub async fn open(self, folder: &Path) -> Arc<dyn StoreFactory> {
        match self {
            Self::Memory => Arc::new(MemoryStoreFactory::new()),
            Self::Spilling => Arc::new(MemoryStoreFactory::new().spill_past(0, folder)),
            Self::Example => Arc::new(freshlake_example_store::ListStoreFactory::new()),
            Self::Log => Arc::new(
                LogStoreFactory::open_with(
                    folder,
                    LogOptions::new()
                        .fsync(false)
                        .segment_bytes(3000)
                        .retain_bytes(0)
                        .cache_bytes(2000),
                )
                .await
                .unwrap(),
            ),
            #[cfg(feature = "rocks")]
            Self::Rocks => {
                Arc::new(freshlake::store::RocksStoreFactory::open(folder).await.unwrap())
            }
        }
    }
}

async fn run(seed: u64, mode: Mode, store: Store) {
    let (mut rng, location, folder) =
        (Rng::with_seed(seed), in_memory(), tempfile::tempdir().unwrap());
    let location = if rng.bool() {
        location.index_budget_bytes(600).metadata_budget_bytes(0)
    } else {
        location
    };
    let mut table =
        Table::create(location.clone(), random_definition(&mut rng, mode)).await.unwrap();
    let mut writer =
        table.writer(manual().shared_store(store.open(folder.path()).await)).await.unwrap();
    let (mut versions, mut held) = (vec![Model::new(mode)], Vec::new());
    // What is prepared but not committed, and what is not even prepared.
    let (mut values, mut prepared, mut fresh) =
        (Vec::<Prepared>::new(), Vec::<Change>::new(), Vec::<Change>::new());
    let (has_own_offsets, mut offset) = (rng.bool(), 0);

    for step in 0..40 {
        let context = format!("seed {seed}, {mode}, {store:?}, step {step}");
        let committed = versions.last().unwrap().clone();
        match rng.u8(..16) {
            0..=7 => {
                let changes = random_changes(&mut rng, committed.is_keyed);
                let offsets: Vec<_> = changes
                    .iter()
                    .map(|_| {
                        offset += rng.i64(1..700);
                        offset
                    })
                    .collect();
                writer
                    .write(if has_own_offsets {
                        write_batch(&changes).offsets(offsets)
                    } else {
                        write_batch(&changes)
                    })
                    .await
                    .unwrap();
                fresh.extend(changes);
            }
            8 | 9 => {
                values.extend(
                    writer
                        .prepare()
                        .await
                        .unwrap()
                        .map(|value| Prepared::from_bytes(&value.to_bytes()).unwrap()),
                );
                prepared.append(&mut fresh);
            }
            10 if !values.is_empty() => {
                Table::open(location.clone())
                    .await
                    .unwrap()
                    .commit(&std::mem::take(&mut values))
                    .await
                    .unwrap();
                versions.push(committed.with(&std::mem::take(&mut prepared)));
            }
            11 | 12 if prepared.len() + fresh.len() > 0 => {
                assert_eq!(
                    writer.commit().await.unwrap().version().get(),
                    versions.len() as u64,
                    "{context}"
                );
                versions.push(
                    committed
                        .with(&std::mem::take(&mut prepared))
                        .with(&std::mem::take(&mut fresh)),
                );
                values.clear();
            }
            13 => {
                writer.abandon().await.unwrap();
                drop((writer, std::mem::take(&mut held)));
                table = Table::open(location.clone()).await.unwrap();
                writer = table
                    .writer(manual().shared_store(store.open(folder.path()).await))
                    .await
                    .unwrap();
                fresh = if Store::DURABLE.contains(&store) {
                    [prepared, fresh].concat()
                } else {
                    Vec::new()
                };
                (values, prepared) = (Vec::new(), Vec::new());
            }
            14 => held.push((writer.view().await.unwrap(), committed.with(&prepared).with(&fresh))),
            _ => {
                let version = rng.usize(..versions.len());
                versions[version]
                    .check(&table.view_at(version as u64).await.unwrap(), &mut rng, &context)
                    .await;
            }
        }
        versions
            .last()
            .unwrap()
            .with(&prepared)
            .with(&fresh)
            .check(&writer.view().await.unwrap(), &mut rng, &context)
            .await;
        if let Some((view, model)) = rng.choice(&held).filter(|_| step % 4 == 0) {
            model.check(view, &mut rng, &context).await;
        }
    }
    writer.close().await.unwrap();
    let reopened = Table::open(location).await.unwrap().view().await.unwrap();
    versions
        .last()
        .unwrap()
        .with(&prepared)
        .with(&fresh)
        .check(&reopened, &mut rng, &format!("seed {seed}, {mode}, {store:?}, at the end"))
        .await;
}

async fn run_all(store: Store, seeds: u64) {
    for seed in 0..seeds {
        for mode in MODES {
            run(seed, mode, store).await;
        }
    }
}

#[tokio::test]
async fn in_memory_store() {
    run_all(Store::Memory, 12).await;
}

#[tokio::test]
async fn in_every_other_store() {
    for &store in &Store::ALL[1..] {
        run_all(store, 3).await;
    }
}
