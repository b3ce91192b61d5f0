//! Storage faults, and which errors the simulation accepts.
//!
//! To accept any error in a run with faults would hide bugs, so each error needs its own cause. A
//! storage fault explains an error only in the step in which it strikes. Causes that last longer
//! are kept as [`Excuses`] with the writer, edit or compaction that they affect.

use std::sync::atomic::Ordering;

use freshlake::Error;

use super::world::World;
use crate::support::faulty_store::Fault;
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

impl World {
    /// Makes one kind of call fail, either once or until the step ends.
    pub fn inject_fault(&mut self) {
        let (failing_verb, ending) = pick(&mut self.rng, &FAILING_CALLS);
        let fault = pick(&mut self.rng, &[Fault::Before, Fault::After, Fault::Late]);
        // One time in four, the first such call still succeeds.
        let mut calls_to_spare = self.rng.u8(..4).saturating_sub(2);
        let mut failures_left: u32 = pick(&mut self.rng, &[1, 99]);

        let has_struck = self.has_fault_struck.clone();
        self.store.fail(move |verb, path| {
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
