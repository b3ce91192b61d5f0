//! How an anonymous writer learns whether its commit landed. No I/O.
//!
//! An ordinary writer finds its last committed number in the table. An anonymous one leaves nothing
//! there, so it recognises its own log entry instead:
//!
//! 1. Before each put it *notes* the entry's version and `txnId`, and the last epoch in it.
//! 2. Until it has learned what that version holds, the attempt is *unsettled*. No snapshot of that
//!    version or a later one can then be used: it may or may not have the rows that are in the tail.
//! 3. A reply *settles* it. Without one, the writer reads the entry once the version exists. If the
//!    `txnId` is its own, the epochs are committed; if not, they are surely not.
//!
//! A put that got no reply may land at any later time, so the next attempt is for the same version,
//! and at most one of them can win. That is why all unsettled attempts have one base.

use std::sync::Arc;

use freshlake_core::Version;
use freshlake_core::internal::state::State;

#[derive(Default)]
pub struct Attempts {
    /// The number of the last epoch that is known to be in the table.
    committed_number: u64,
    unsettled: Option<Unsettled>,
}

struct Unsettled {
    /// The state that every attempt would follow.
    base: Arc<State>,
    attempts: Vec<Attempt>,
}

struct Attempt {
    txn_id: String,
    last_number: u64,
}

impl Attempts {
    pub fn committed_number(&self) -> u64 {
        self.committed_number
    }

    /// The base of the unsettled attempts, if `latest` is past it.
    pub fn overtaken_base(&self, latest: &State) -> Option<&Arc<State>> {
        let base = &self.unsettled.as_ref()?.base;
        (base.version() < latest.version()).then_some(base)
    }

    pub fn is_unsettled(&self, version: Version) -> bool {
        self.unsettled.as_ref().is_some_and(|unsettled| unsettled.base.version().next() == version)
    }

    /// Call it only when no attempt on an older base is unsettled.
    pub fn note(&mut self, base: &Arc<State>, txn_id: &str, last_number: u64) {
        let unsettled = self
            .unsettled
            .get_or_insert_with(|| Unsettled { base: base.clone(), attempts: Vec::new() });
        unsettled.attempts.push(Attempt { txn_id: txn_id.into(), last_number });
    }

    /// Takes in that this attempt is surely not in the log. An earlier one still may be.
    pub fn withdraw(&mut self, txn_id: &str) {
        let Some(unsettled) = &mut self.unsettled else { return };
        unsettled.attempts.retain(|attempt| attempt.txn_id != txn_id);
        if unsettled.attempts.is_empty() {
            self.unsettled = None;
        }
    }

    /// Takes in the `txnId` of the log's entry for `version`.
    pub fn settle(&mut self, version: Version, txn_id: Option<&str>) {
        let is_unsettled = self.is_unsettled(version);
        let Some(unsettled) = self.unsettled.take_if(|_| is_unsettled) else { return };
        for attempt in unsettled.attempts {
            if txn_id == Some(&attempt.txn_id) {
                self.committed_number = self.committed_number.max(attempt.last_number);
            }
        }
    }
}
