//! Runs the whole engine from a seed, and compares it with a serial model after every step.
//!
//! # How a run works
//!
//! A [`World`] holds one table in an object store that can be made to fail, and everything that
//! uses the table: two sources with a writer each, a handle for maintenance, views that are held
//! open, and a consumer of the change feed. Each step of a run does the following.
//!
//! 1. It draws a source and a kind of step, and opens a writer for the source if it has none.
//! 2. It may make one kind of storage call fail until the step ends.
//! 3. It acts. An error is accepted only if something that explains it has happened.
//! 4. It heals the store and lets the writers' background tasks run.
//! 5. It applies each new version of the table to the model, and compares their rows.
//!
//! Edits (deletes and updates) and compactions are planned in one step and committed in a later
//! one, so they race with the writers and with each other. At the end all writers close, and every
//! write must be in the table exactly once.
//!
//! # Why a seed replays
//!
//! A run has one thread, and Tokio's time is paused, so background tasks run only while a step
//! waits. The engine takes its time and its ids from a seeded clock, and the simulation takes every
//! choice from one generator. To add, remove or reorder a draw changes what each seed does.
//!
//! `FRESHLAKE_SEEDS=a..b` chooses the seeds; `cargo xtask simulate` sets it.
//!
//! # Where things are
//!
//! | File | Holds |
//! |---|---|
//! | `steps.rs` | The kinds of step, how often each is drawn, and how to add one |
//! | `world.rs` | The state of a run, and the checks of the table against the model |
//! | `faults.rs` | Storage faults, and which errors they and other events explain |
//! | `writers.rs` | The sources, the kinds of writer, and the steps that write, commit and crash |
//! | `maintenance.rs` | The steps that edit, compact, vacuum and add columns |
//! | `readers.rs` | The steps that check views and follow the change feed |

mod faults;
mod maintenance;
mod readers;
mod steps;
mod world;
mod writers;

use std::ops::Range;
use std::sync::Mutex;

use self::world::World;
use crate::support::stores::StoreKind;

/// No further seed is started once this many have failed.
const MAX_FAILED_SEEDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    /// Only writes, edits and compactions, on a healthy object store.
    Races,
    /// Every kind of step, with storage faults and crashes.
    Faults,
}

impl Scenario {
    /// The stores in which this seed's writers may keep their tails.
    fn store_kinds(self, seed: u64) -> &'static [StoreKind] {
        match self {
            Self::Races => &[StoreKind::Memory],
            // Opening RocksDB for every seed would take most of the time.
            Self::Faults if seed.is_multiple_of(8) => StoreKind::ALL,
            Self::Faults => StoreKind::WITHOUT_ROCKS,
        }
    }
}

/// Panics if the engine and the model ever differ.
fn run_seed(scenario: Scenario, seed: u64, steps: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();

    runtime.block_on(async {
        let mut world = World::new(seed, scenario.store_kinds(seed)).await;
        for _ in 0..steps {
            world.step(scenario).await;
        }

        world.finish().await;
        if scenario == Scenario::Faults {
            world.consume_feed().await;
        }
    });
}

/// Runs the seeds on all cores, and names those that fail.
fn run_seeds(scenario: Scenario, seeds: Range<u64>, steps: usize) {
    let remaining = Mutex::new(seeds);
    let failed = Mutex::new(Vec::<u64>::new());
    let next_seed = || {
        if failed.lock().unwrap().len() >= MAX_FAILED_SEEDS {
            return None;
        }
        remaining.lock().unwrap().next()
    };

    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let outcome = std::panic::catch_unwind(|| run_seed(scenario, seed, steps));
                    if outcome.is_err() {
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

fn seeds_from_environment() -> Option<Range<u64>> {
    let text = std::env::var("FRESHLAKE_SEEDS").ok()?;
    let (first, end) = text.split_once("..")?;
    Some(first.parse().ok()?..end.parse().ok()?)
}

#[test]
fn with_faults() {
    let seeds = seeds_from_environment().unwrap_or(0..60);
    run_seeds(Scenario::Faults, seeds, 60);
}

#[test]
fn a_thousand_races_of_streams_edits_and_compactions() {
    run_seeds(Scenario::Races, 0..1000, 20);
}
