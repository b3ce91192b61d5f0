//! What the seeds together must meet, so that a change of the steps cannot lose it.

use crate::support::evolving::setup::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    /// Rows that were written before the columns changed have come into this kind of table after it.
    Converted(Kind),
    CommittedInBackground,
    CompactedInBackground,
    CommittedByCoordinator,
    NotesRecovered,
    SourceRowsDropped,
    OffsetsReplayed,
    SourceLostToRival,
    LoadRepeated,
    LoadRefusedAfterChange,
    OverwriteDroppedTail,
    Restored,
    Edited,
    LateCommitLanded,
    CallCancelled,
    StoreFailed,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let mut cases = vec![
            Self::CommittedInBackground,
            Self::CompactedInBackground,
            Self::CommittedByCoordinator,
            Self::NotesRecovered,
            Self::SourceRowsDropped,
            Self::OffsetsReplayed,
            Self::SourceLostToRival,
            Self::LoadRepeated,
            Self::LoadRefusedAfterChange,
            Self::OverwriteDroppedTail,
            Self::Restored,
            Self::Edited,
            Self::LateCommitLanded,
            Self::CallCancelled,
            Self::StoreFailed,
        ];
        cases.extend(Kind::ALL.map(Self::Converted));
        cases
    }
}
