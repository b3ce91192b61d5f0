//! A second world, in which several writers and staged commits write the same shards.
//!
//! | Who | Writes |
//! |---|---|
//! | An owner with a durable store, which is anonymous in half of the runs | The *contested* source, and *notes*: rows with no position, of which its store has the only copy |
//! | Two shared writers | The contested source |
//! | A third shared writer | The *private* source |
//! | Staged commits with a position | The contested source |
//! | Staged commits with an epoch | *Loads*, which may overwrite the table |
//!
//! Both sources can be read again, and are written with checked positions. A writer that finds its
//! position moved is dropped, and its successor resumes from the table's.
//!
//! As in the first world, no step changes what the model expects. A version's positions, epoch and
//! watermarks say which writes it must have taken, and its rows are compared with those. A write
//! that goes in twice moves no mark the second time, and so shows as rows that nothing explains.
//!
//! | File | Holds |
//! |---|---|
//! | `history.rs` | The model: all that was written, and what each version must hold |
//! | `world.rs` | The state of a run, the kinds of step, and the faults around them |
//! | `writers.rs` | The steps that open writers, write, commit, crash and check views |
//! | `staged.rs` | The steps that stage rows, and commit them once or several times |
//! | `coverage.rs` | The cases that the seeds together must meet |

mod coverage;
mod history;
mod staged;
mod world;
mod writers;

pub use self::coverage::Coverage;
use self::world::World;

/// Panics if the engine and the model ever differ.
pub async fn run_seed(seed: u64, steps: usize, coverage: Coverage) {
    let mut world = World::new(seed, coverage).await;
    for _ in 0..steps {
        world.step().await;
    }
    Box::pin(world.finish()).await;
}
