//! Which definition of the table a writer's rows were routed and stored under.

use std::sync::Arc;

use freshlake_core::TableConfig;
use freshlake_core::internal::generation::routes_alike;
use freshlake_core::internal::state::State;

use crate::prepared::LayoutMark;
use crate::writer::convert::{Conversion, is_convertible};

#[derive(Default)]
pub enum Layout {
    /// It will be that of the next state.
    #[default]
    Unknown,
    /// That of this state, the newest seen, or one with fewer columns.
    Current(Arc<State>),
    /// The table has been altered. The rows are converted as they are committed.
    Outdated { conversion: Conversion, last_fitting: Option<Arc<State>> },
}

impl Layout {
    pub fn of_recovered_rows(config: &Arc<TableConfig>, state: &Arc<State>) -> Self {
        if Arc::ptr_eq(config, state.config()) {
            return Self::Current(state.clone());
        }
        let conversion = Conversion {
            from: config.clone(),
            to: state.config().clone(),
            recovered_at: Some(state.clone()),
        };
        Self::Outdated { conversion, last_fitting: None }
    }

    pub fn fitting_state(&self) -> Option<&Arc<State>> {
        match self {
            Self::Unknown => None,
            Self::Current(state) => Some(state),
            Self::Outdated { last_fitting, .. } => last_fitting.as_ref(),
        }
    }

    pub fn conversion(&self) -> Option<&Conversion> {
        match self {
            Self::Unknown | Self::Current(_) => None,
            Self::Outdated { conversion, .. } => Some(conversion),
        }
    }

    /// Takes in a newer state. Fails with the reason if no row could be committed to it.
    pub fn take_in(&mut self, state: &Arc<State>) -> Result<(), &'static str> {
        let now = state.config();
        match self {
            Self::Current(earlier) if !stores_go_on(earlier.config(), now) => {
                let conversion = Conversion {
                    from: earlier.config().clone(),
                    to: now.clone(),
                    recovered_at: None,
                };
                *self = Self::Outdated { conversion, last_fitting: Some(earlier.clone()) };
            }
            Self::Unknown | Self::Current(_) => *self = Self::Current(state.clone()),
            Self::Outdated { conversion, .. } => conversion.to = now.clone(),
        }

        match self.conversion() {
            Some(Conversion { from, .. }) if !is_convertible(from, now) => {
                Err(if routes_alike(from, now) {
                    "another writer has changed the table's columns or merge rules"
                } else {
                    "another writer has changed the table's partitions, key or buckets"
                })
            }
            _ => Ok(()),
        }
    }
}

fn stores_go_on(then: &Arc<TableConfig>, now: &Arc<TableConfig>) -> bool {
    let marker_place = then.internal.rules.marker_place;
    Arc::ptr_eq(then, now)
        || (routes_alike(then, now)
            && LayoutMark::of(then).fits(now)
            && (marker_place.is_none() || marker_place == now.internal.rules.marker_place))
}
