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
//! `cargo xtask simulate --seeds N TEST` runs more seeds, given the test's name.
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
//! | `side_by_side/` | A second, smaller world, whose writers and staged commits share shards |

mod faults;
mod maintenance;
mod readers;
mod side_by_side;
mod steps;
mod world;
mod writers;

use self::side_by_side::Coverage;
use self::world::World;
use crate::support::seeds::{paused_runtime, run_seeds, seeds_from_environment};
use crate::support::stores::StoreKind;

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
    paused_runtime().block_on(async {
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

#[test]
fn with_faults() {
    let seeds = seeds_from_environment().unwrap_or(0..60);
    run_seeds(seeds, |seed| run_seed(Scenario::Faults, seed, 60));
}

#[test]
fn with_faults_side_by_side() {
    const DEFAULT_SEEDS: u64 = 32;
    let seeds = seeds_from_environment().unwrap_or(0..DEFAULT_SEEDS);
    let seed_count = seeds.end.saturating_sub(seeds.start);

    let coverage = Coverage::default();
    run_seeds(seeds, |seed| {
        paused_runtime().block_on(side_by_side::run_seed(seed, 60, coverage.clone()));
    });
    // A few seeds, as in a replay, need not meet every case.
    if seed_count >= DEFAULT_SEEDS {
        coverage.assert_complete();
    }
}

#[test]
fn a_thousand_races_of_streams_edits_and_compactions() {
    run_seeds(0..1000, |seed| run_seed(Scenario::Races, seed, 20));
}
