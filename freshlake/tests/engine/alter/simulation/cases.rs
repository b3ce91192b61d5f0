//! What the seeds together must meet, so that a change of the steps cannot lose it.

use super::faults::Winner;
use crate::support::evolving::plans::Step;
use crate::support::evolving::setup::Kind;

/// How rows that were written before a change came into the table after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// A writer that commits by itself has noticed the change.
    WentOn,
    Commit,
    Coordinator,
    /// A new writer has opened the store of a killed one.
    Recovery,
}

impl Way {
    const ALL: [Self; 4] = [Self::WentOn, Self::Commit, Self::Coordinator, Self::Recovery];
}

/// What happened to the table while such rows waited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    OneGeneration,
    SeveralGenerations,
    /// The name of one of their columns went to another column.
    NameReused,
    BucketsRaised,
    Restore,
}

impl Gap {
    const ALL: [Self; 5] = [
        Self::OneGeneration,
        Self::SeveralGenerations,
        Self::NameReused,
        Self::BucketsRaised,
        Self::Restore,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    Altered(Step),
    AlteredByWriter,
    RestoredOtherColumns,
    RestoredDroppedColumn,
    Converted(Way),
    ConvertedInTable(Kind),
    ConvertedWhileRunning(Gap),
    Recovered(Gap),
    RecoveredInTable(Kind),
    RecoveredAfterVacuum,
    ReplayedAfterChange,
    OldValueRefused,
    ViewHeldAcrossChange,
    FeedResumedAcrossChange,
    RewriteLostTo(Winner),
    CommitLostToChange,
    ChangeFollowedUnknownCommit,
    AlterationLandedWithoutReply,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let mut cases = vec![
            Self::AlteredByWriter,
            Self::RestoredOtherColumns,
            Self::RestoredDroppedColumn,
            Self::RecoveredAfterVacuum,
            Self::ReplayedAfterChange,
            Self::OldValueRefused,
            Self::ViewHeldAcrossChange,
            Self::FeedResumedAcrossChange,
            Self::CommitLostToChange,
            Self::ChangeFollowedUnknownCommit,
            Self::AlterationLandedWithoutReply,
        ];
        cases.extend(Step::ALL.map(Self::Altered));
        cases.extend(Way::ALL.map(Self::Converted));
        cases.extend(Kind::BASIC.map(Self::ConvertedInTable));
        cases.extend(Gap::ALL.map(Self::ConvertedWhileRunning));
        cases.extend(Gap::ALL.map(Self::Recovered));
        cases.extend(Kind::BASIC.map(Self::RecoveredInTable));
        cases.extend(Winner::ALL.map(Self::RewriteLostTo));
        cases
    }
}
