//! The model: all that was offered to the table, and what each version must hold. No I/O.

use std::ops::Range;

use freshlake::Snapshot;

use crate::support::evolving::columns::{Row, project};
use crate::support::evolving::model::{Batch, State};
use crate::support::evolving::plans::Plan;
use crate::support::evolving::setup::Setup;

/// The checked position: how many of the source's messages are committed.
pub const SOURCE: &str = "source";
/// The application whose epochs number the loads, from 1.
pub const LOADER: &str = "loader";

/// Numbers the writers in the order in which they were opened.
pub type WriterId = usize;

/// The name of the position in which a writer counts its writes.
pub fn counter_of(writer: WriterId) -> String {
    format!("writer/{writer}")
}

/// How a version shows that it has an offer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// The writer's counter has reached this number.
    Count { writer: WriterId, number: i64 },
    /// Some watermark has reached this offset. It marks the notes, since a store keeps no positions.
    Watermark(i64),
    /// The loader is at just this epoch.
    Epoch(i64),
}

impl Mark {
    fn is_in(self, snapshot: &Snapshot) -> bool {
        match self {
            Self::Count { writer, number } => {
                snapshot.source_position(&counter_of(writer)) >= Some(number)
            }
            Self::Watermark(end) => snapshot.watermarks().any(|(_, offset)| offset.get() >= end),
            Self::Epoch(epoch) => snapshot.epoch(LOADER) == Some(epoch),
        }
    }
}

/// A write that a writer has acknowledged, or a load that has been staged.
pub struct Offer {
    pub mark: Mark,
    pub batches: Vec<Batch>,
    /// The source's messages that it stands for.
    pub messages: Range<i64>,
    pub overwrites: bool,
    /// The version that was the latest when it was made.
    pub made_at: usize,
    pub committed_at: Option<usize>,
}

impl Offer {
    pub fn is_missing_from(&self, version: usize) -> bool {
        self.committed_at.is_none_or(|committed_at| committed_at > version)
    }
}

/// A change of rows or columns that has been started, and may become a version.
pub enum Intent {
    Alter(Plan),
    Restore { version: usize },
    Edit { removed: Vec<Row>, added: Vec<Row> },
}

pub struct Expected {
    pub state: State,
    /// How many messages it has.
    pub position: i64,
    /// Whether an alteration or a restore made it.
    pub is_redefined: bool,
}

pub struct History {
    setup: Setup,
    /// Oldest first.
    pub offers: Vec<Offer>,
    /// Those that may still land. There is at most one of each kind.
    pub intents: Vec<Intent>,
    /// Those that have been checked, indexed by version.
    pub versions: Vec<Expected>,
}

impl History {
    pub fn new(setup: Setup, state: State) -> Self {
        let first = Expected { state, position: 0, is_redefined: false };
        Self { setup, offers: Vec::new(), intents: Vec::new(), versions: vec![first] }
    }

    pub fn latest_version(&self) -> usize {
        self.versions.len() - 1
    }

    pub fn latest(&self) -> &Expected {
        &self.versions[self.latest_version()]
    }

    pub fn is_redefined_since(&self, version: usize) -> bool {
        self.versions[version + 1..].iter().any(|version| version.is_redefined)
    }

    pub fn offer(&mut self, mark: Mark, batches: Vec<Batch>, messages: Range<i64>) -> &mut Offer {
        let made_at = self.latest_version();
        self.offers.push_mut(Offer {
            mark,
            batches,
            messages,
            overwrites: false,
            made_at,
            committed_at: None,
        })
    }

    /// Works out the next version from its marks and its operation.
    pub fn add_version(&mut self, snapshot: &Snapshot, operation: &str, context: &str) {
        let redefined = self.redefinition(snapshot, operation, context);
        let is_redefined = redefined.is_some();
        let mut state = redefined.unwrap_or_else(|| self.latest().state.clone());
        if operation == "DELETE" || operation == "UPDATE" {
            self.apply_edit(&mut state, context);
        }

        let version = self.versions.len();
        let mut position = self.latest().position;
        let mut taken: Vec<&mut Offer> = self.offers.iter_mut().collect();
        taken.retain(|offer| offer.committed_at.is_none() && offer.mark.is_in(snapshot));
        // A writer's overwrite passes the writes that it drops, so a load comes last.
        taken.sort_by_key(|offer| matches!(offer.mark, Mark::Epoch(_)));

        for offer in taken {
            offer.committed_at = Some(version);
            if !offer.messages.is_empty() {
                assert_eq!(
                    offer.messages.start, position,
                    "{context}: a message is lost or doubled"
                );
                position = offer.messages.end;
            }
            if offer.overwrites {
                state.rows.clear();
                state.tombstones.clear();
            }
            state = state.with(self.setup, &offer.batches);
        }
        assert_eq!(snapshot.source_position(SOURCE).unwrap_or(0), position, "{context}");
        self.versions.push(Expected { state, position, is_redefined });
    }

    /// The state that an alteration or a restore gives, if the version is one.
    fn redefinition(
        &mut self,
        snapshot: &Snapshot,
        operation: &str,
        context: &str,
    ) -> Option<State> {
        let plan_id = snapshot.config().properties().get("plan");
        let has_landed = |intent: &Intent| match intent {
            Intent::Alter(plan) => plan_id == Some(&plan.id),
            Intent::Restore { .. } => operation == "RESTORE",
            Intent::Edit { .. } => false,
        };
        let Some(place) = self.intents.iter().position(has_landed) else {
            assert_ne!(operation, "RESTORE", "{context}: nobody has asked for it");
            return None;
        };
        match self.intents.remove(place) {
            Intent::Alter(plan) => Some(plan.applied_to(&self.latest().state)),
            Intent::Restore { version } => Some(self.versions[version].state.clone()),
            Intent::Edit { .. } => None,
        }
    }

    /// An edit changes the rows that it found when it was planned, and all of them must still stand.
    fn apply_edit(&mut self, state: &mut State, context: &str) {
        let place = self.intents.iter().position(|intent| matches!(intent, Intent::Edit { .. }));
        let Some(Intent::Edit { mut removed, added }) =
            place.map(|place| self.intents.remove(place))
        else {
            panic!("{context}: nobody has asked for an edit");
        };
        project(&mut removed, &state.columns);
        for row in removed {
            let place = state.rows.iter().position(|standing| *standing == row);
            state.rows.remove(
                place.unwrap_or_else(|| panic!("{context}: an edit took {row:?}, which was gone")),
            );
        }
        state.rows.extend(added);
        project(&mut state.rows, &state.columns);
    }
}
