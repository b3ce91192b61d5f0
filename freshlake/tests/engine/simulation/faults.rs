//! Storage faults, and which errors the simulation accepts.
//!
//! To accept any error in a run with faults would hide bugs, so each error needs its own cause. A
//! storage fault explains an error only in the step in which it strikes. Causes that last longer
//! are kept as [`Excuses`] with the writer, edit or compaction that they affect.

use std::sync::atomic::Ordering;

use freshlake::Error;

use super::world::World;
use crate::support::fault_plans::fail_random_calls;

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
