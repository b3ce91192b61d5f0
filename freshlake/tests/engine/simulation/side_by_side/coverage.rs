//! Counts the cases that this world exists for, so that a change of the steps cannot lose one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    /// In an append table, a writer's commit was refused because a rival had taken its rows.
    CommitLostToRival,
    /// In an append table, a view stayed below a version that has the rows of its tail.
    ViewBelowItsRows,
    /// A view stayed below a commit of its rows that only its own writer can have made.
    ViewBelowOwnCommit,
    ReplayableRowsDropped,
    NotesRecovered,
    LateCommitLanded,
    CallCancelled,
    SeveralRangesStaged,
    /// A staged commit was repeated after an unknown outcome, and had landed.
    LandedEpochRepeated,
    /// A staged commit was repeated after an unknown outcome, and its position had moved.
    MovedPositionRepeated,
    OverwriteByTable,
    OverwriteDroppedTail,
    Truncate,
}

impl Case {
    const ALL: [Self; 13] = [
        Self::CommitLostToRival,
        Self::ViewBelowItsRows,
        Self::ViewBelowOwnCommit,
        Self::ReplayableRowsDropped,
        Self::NotesRecovered,
        Self::LateCommitLanded,
        Self::CallCancelled,
        Self::SeveralRangesStaged,
        Self::LandedEpochRepeated,
        Self::MovedPositionRepeated,
        Self::OverwriteByTable,
        Self::OverwriteDroppedTail,
        Self::Truncate,
    ];
}

/// How often each case was met. Clones share the counts.
#[derive(Clone, Default)]
pub struct Coverage {
    counts: Arc<Mutex<BTreeMap<Case, u64>>>,
}

impl Coverage {
    pub fn count_if(&self, is_met: bool, case: Case) {
        if is_met {
            *self.counts.lock().unwrap().entry(case).or_default() += 1;
        }
    }

    pub fn assert_complete(&self) {
        let counts = self.counts.lock().unwrap();
        println!("cases met: {counts:?}");
        let missed: Vec<&Case> =
            Case::ALL.iter().filter(|&case| !counts.contains_key(case)).collect();
        assert!(missed.is_empty(), "no seed has met {missed:?}");
    }
}
