//! Alters and restores a table beside its writers and readers, and holds all of them to a model.
//!
//! The model is that of `support/evolving`.
//!
//! An owner and a shared writer each have a handle of their own, and learn of a change only when
//! they look. The owner gives its own offsets and replays old ones. It either commits by itself or
//! leaves that to a coordinator, and may stay dead through several changes.
//!
//! `cargo xtask simulate --seeds N TEST` runs more seeds, given the test's name.
//!
//! | File | Holds |
//! |---|---|
//! | `cases.rs` | What the seeds must meet |
//! | `world.rs` | The state of a run, and the choice of its steps |
//! | `writers.rs` | The steps that write, commit, kill and reopen |
//! | `changes.rs` | The steps that alter, restore and maintain |
//! | `faults.rs` | The steps that lose a race or a reply |
//! | `readers.rs` | Comparing views and the change feed with the model |

mod cases;
mod changes;
mod faults;
mod readers;
mod world;
mod writers;

use std::collections::BTreeSet;

use self::cases::Case;
use self::world::World;
use crate::support::seeds::run_seeds_meeting;

const DEFAULT_SEEDS: u64 = 45;
const STEPS: usize = 30;

/// Panics if the engine and the model ever differ. Returns the cases that the run has met.
async fn run_seed(seed: u64) -> BTreeSet<Case> {
    let mut world = Box::pin(World::new(seed)).await;
    for _ in 0..STEPS {
        Box::pin(world.step()).await;
    }
    Box::pin(world.finish()).await;
    world.cases
}

#[test]
fn with_faults_kills_alterations_and_restores() {
    run_seeds_meeting(Case::all(), DEFAULT_SEEDS, run_seed);
}
