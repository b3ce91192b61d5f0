//! Runs a table with merge rules from a seed, and holds all that can be read of it to a plain fold.
//!
//! A seed chooses the rules, the layout and the owner's store. An owner, a shared writer, a
//! coordinator, staged commits and maintenance then take turns, each on a handle of its own. The
//! model keeps one fold for each version, and a writer's view must be the fold of that writer's
//! tail over the version that the view has.
//!
//! A race is no matter of chance here: a commit is held just before it puts its log entry, until
//! another has taken the version.
//!
//! `cargo xtask simulate --seeds N TEST` runs more seeds, given the test's name.
//!
//! | File | Holds |
//! |---|---|
//! | `setup.rs` | The columns, and the combinations of rules and layouts |
//! | `writes.rs` | Random batches and conditions, and their forms for the engine |
//! | `fold.rs` | The model |
//! | `checks.rs` | Comparing views and the change feed with folds |
//! | `world.rs` | The state of a run, its steps, and those that write and maintain |
//! | `commits.rs` | The ways to commit, to lose a reply and to lose a race |

mod checks;
mod commits;
mod fold;
mod setup;
mod world;
mod writes;

use std::collections::BTreeSet;

use self::commits::Winner;
use self::setup::COMBINATIONS;
use self::world::World;
use crate::support::seeds::run_seeds_meeting;

const DEFAULT_SEEDS: u64 = 3 * COMBINATIONS as u64;
const STEPS: usize = 24;

/// What the seeds together must meet, so that a change of the steps cannot lose it.
///
/// A lost race counts only if its winner changed a key that the loser writes, or was a compaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    RaceLostTo(Winner),
    RaceLostToTombstone,
    RaceLostInCombination(usize),
    SumOverflowed,
    TailRecovered,
    SeveralValuesPrepared,
}

impl Case {
    fn all() -> Vec<Self> {
        let mut cases = vec![
            Self::RaceLostToTombstone,
            Self::SumOverflowed,
            Self::TailRecovered,
            Self::SeveralValuesPrepared,
        ];
        cases.extend(Winner::ALL.map(Self::RaceLostTo));
        cases.extend((0..COMBINATIONS).map(Self::RaceLostInCombination));
        cases
    }
}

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
fn with_faults_kills_and_lost_races() {
    run_seeds_meeting(Case::all(), DEFAULT_SEEDS, run_seed);
}
