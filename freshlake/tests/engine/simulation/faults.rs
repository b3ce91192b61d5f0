//! Storage faults, and which errors the simulation accepts.
//!
//! To accept any error in a run with faults would hide bugs, so each error needs its own cause. A
//! storage fault explains an error only in the step in which it strikes. Causes that last longer
//! are kept as [`Excuses`] with the writer, edit or compaction that they affect.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use freshlake::Error;
use freshlake::futures::FutureExt;
use tokio::sync::Notify;

use super::world::World;
use crate::support::delta_log::is_entry_put;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::random::pick;

/// The calls that may fail, as a verb and the ending of a path. The put of a log entry is listed
/// twice, so that it is drawn twice as often.
const FAILING_CALLS: [(&str, &str); 7] = [
    ("put", ".json"),
    ("put", ".json"),
    ("put", ".parquet"),
    ("put", ".bin"),
    ("get", ""),
    ("head", ""),
    ("delete", ""),
];

/// What has happened to a writer, an edit or a compaction that may rightly make it fail.
#[derive(Clone, Copy, Default)]
pub struct Excuses {
    /// A predecessor's commit was still on its way when this writer opened.
    pub has_rival: bool,
    /// A vacuum has run since it wrote its files or read the table.
    pub has_slept_through_vacuum: bool,
}

/// Makes one kind of call fail, either once or until the store is healed.
pub fn fail_random_calls(rng: &mut Rng, store: &FaultyStore, has_struck: &Arc<AtomicBool>) {
    let (failing_verb, ending) = pick(rng, &FAILING_CALLS);
    let fault = pick(rng, &[Fault::Before, Fault::After, Fault::Late]);
    // One time in four, the first such call still succeeds.
    let mut calls_to_spare = rng.u8(..4).saturating_sub(2);
    let mut failures_left: u32 = pick(rng, &[1, 99]);

    let has_struck = has_struck.clone();
    store.fail(move |verb, path| {
        if verb != failing_verb || !path.ends_with(ending) || failures_left == 0 {
            return None;
        }
        if calls_to_spare > 0 {
            calls_to_spare -= 1;
            return None;
        }

        failures_left -= 1;
        has_struck.store(true, Ordering::Relaxed);
        Some(fault)
    });
}

/// Makes every put of a log entry fail until the store is healed, so no commit learns its outcome.
pub fn fail_entry_puts(fault: Fault, store: &FaultyStore, has_struck: &Arc<AtomicBool>) {
    let has_struck = has_struck.clone();
    store.fail(move |verb, path| {
        if !is_entry_put(verb, path) {
            return None;
        }
        has_struck.store(true, Ordering::Relaxed);
        Some(fault)
    });
}

/// Stalls the next put of a data file or of a log entry, or else the call that follows it. It then
/// notifies `has_stalled`, so that the caller can be cancelled at that very point.
pub fn stall_near_put(rng: &mut Rng, store: &FaultyStore, has_stalled: &Arc<Notify>) {
    let ending = pick(rng, &[".json", ".json", ".parquet"]);
    let stalled_call = rng.u32(1..=2);
    // The put itself is the first of these.
    let mut calls_since_put = 0;

    let has_stalled = has_stalled.clone();
    store.pause(move |verb, path| {
        if calls_since_put > 0 || (verb == "put" && path.ends_with(ending)) {
            calls_since_put += 1;
        }
        if calls_since_put != stalled_call {
            return None;
        }
        has_stalled.notify_one();
        Some(tokio::time::sleep(Duration::from_secs(1)).boxed())
    });
}

impl World {
    /// Makes one kind of call fail, either once or until the step ends.
    pub fn inject_fault(&mut self) {
        fail_random_calls(&mut self.rng, &self.store, &self.has_fault_struck);
    }

    /// From now on, this step's fault explains no error.
    pub fn forget_fault(&self) {
        self.has_fault_struck.store(false, Ordering::Relaxed);
    }

    /// Lets the calls that timed out take effect, and checks any version that they make.
    pub async fn land_late_calls(&mut self) {
        self.store.land_late_calls().await;
        self.check_new_versions().await;
    }

    /// Gives the value, or `None` for an error that is explained. Any other error fails the run.
    pub fn accept<T>(&self, result: freshlake::Result<T>, excuses: Excuses) -> Option<T> {
        if let Err(error) = &result {
            assert!(self.is_explained(error, excuses), "{}: {error}", self.context);
        }
        result.ok()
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
}
