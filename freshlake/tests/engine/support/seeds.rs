//! Running a simulation on many seeds.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, Mutex};

use tokio::runtime::Runtime;

/// No further seed is started once this many have failed.
const MAX_FAILED_SEEDS: usize = 3;

/// One thread, on which time passes only when every task waits.
pub fn paused_runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Runs the seeds on all cores, and names those that fail.
pub fn run_seeds(seeds: Range<u64>, run: impl Fn(u64) + Sync) {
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
                    let outcome = catch_unwind(AssertUnwindSafe(|| run(seed)));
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
        "seeds {failed:?} fail; replay one by `cargo xtask simulate --seed N`, with this test's name after it"
    );
}

/// Runs the chosen seeds, or else the default number. Each returns the cases that it has met, and
/// together they must meet all.
pub fn run_seeds_meeting<Case: Ord + Debug + Send>(
    all_cases: impl IntoIterator<Item = Case>,
    default_seeds: u64,
    run: impl AsyncFn(u64) -> BTreeSet<Case> + Sync,
) {
    let seeds = seeds_from_environment().unwrap_or(0..default_seeds);
    let seed_count = seeds.end.saturating_sub(seeds.start);

    let met = Mutex::new(BTreeSet::new());
    run_seeds(seeds, |seed| {
        let cases = paused_runtime().block_on(run(seed));
        met.lock().unwrap().extend(cases);
    });

    // A few seeds, as in a replay, need not meet every case.
    if seed_count >= default_seeds {
        let met = met.into_inner().unwrap();
        let missed: Vec<Case> = all_cases.into_iter().filter(|case| !met.contains(case)).collect();
        assert!(missed.is_empty(), "no seed has met {missed:?}");
    }
}

/// Whether just one seed is chosen, so that its steps are worth printing.
pub fn is_replay() -> bool {
    static IS_REPLAY: LazyLock<bool> = LazyLock::new(|| {
        seeds_from_environment().is_some_and(|seeds| seeds.end == seeds.start + 1)
    });
    *IS_REPLAY
}

/// The seeds that `FRESHLAKE_SEEDS=a..b` chooses, if it is set.
pub fn seeds_from_environment() -> Option<Range<u64>> {
    let text = std::env::var("FRESHLAKE_SEEDS").ok()?;
    let (first, end) = text.split_once("..")?;
    Some(first.parse().ok()?..end.parse().ok()?)
}
