//! Source positions on their way to a commit. No I/O.
//!
//! A write either *sets* a position, or *moves* it from one value to another. Many writes become
//! one commit, so their changes are folded: the last value of each source is what the commit
//! records, and if a source's first change was a move, its `from` is what the table must still have.

use std::collections::BTreeMap;

use freshlake_core::Result;
use freshlake_core::internal::error::position_moved;
use freshlake_core::internal::write_batch::{Expected, PositionChange};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    /// What each source's position becomes.
    #[serde(rename = "positions")]
    pub values: BTreeMap<String, i64>,
    /// What some of them must be before. `None` is a source with no position yet.
    #[serde(rename = "expectedPositions", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expected: BTreeMap<String, Option<i64>>,
}

impl Positions {
    /// Fails if one move does not start where the change before it ended.
    pub fn fold(changes: &[PositionChange]) -> Result<Self> {
        let mut folded = Self::default();
        for PositionChange { source, from, to } in changes {
            match (from, folded.values.insert(source.clone(), *to)) {
                (Expected::Anything, _) => {}
                (Expected::Exactly(from), None) => {
                    folded.expected.insert(source.clone(), *from);
                }
                (Expected::Exactly(from), before) => check(source, *from, before)?,
            }
        }
        Ok(folded)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Fails unless every source that these move stands where they expect it.
    pub fn check(&self, position_of: impl Fn(&str) -> Option<i64>) -> Result<()> {
        for (source, &expected) in &self.expected {
            check(source, expected, position_of(source))?;
        }
        Ok(())
    }

    /// Adds changes that have been [checked](Self::check) to follow these.
    pub fn extend(&mut self, later: &Self) {
        for (source, &expected) in &later.expected {
            if !self.values.contains_key(source) {
                self.expected.insert(source.clone(), expected);
            }
        }
        self.values.extend(later.values.clone());
    }
}

fn check(source: &str, expected: Option<i64>, found: Option<i64>) -> Result<()> {
    if expected == found { Ok(()) } else { Err(position_moved(source, expected, found)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(to: i64) -> PositionChange {
        PositionChange { source: "s".into(), from: Expected::Anything, to }
    }

    fn moved(from: Option<i64>, to: i64) -> PositionChange {
        PositionChange { source: "s".into(), from: Expected::Exactly(from), to }
    }

    #[test]
    fn only_a_first_change_that_is_a_move_binds_the_table() {
        // The changes, then what the table must have if anything, and what it gets.
        let cases = [
            (vec![set(5)], None, 5),
            (vec![moved(None, 5)], Some(None), 5),
            (vec![moved(Some(2), 5), moved(Some(5), 9)], Some(Some(2)), 9),
            (vec![moved(Some(2), 5), set(1)], Some(Some(2)), 1),
            (vec![set(5), moved(Some(5), 9)], None, 9),
        ];
        for (changes, expected, value) in cases {
            let whole = Positions::fold(&changes).unwrap();
            assert_eq!(whole.expected.get("s").copied(), expected, "{changes:?}");
            assert_eq!(whole.values["s"], value, "{changes:?}");

            let mut one_by_one = Positions::default();
            for change in changes.chunks(1) {
                one_by_one.extend(&Positions::fold(change).unwrap());
            }
            assert_eq!(one_by_one, whole, "{changes:?}");
        }
    }

    #[test]
    fn a_move_must_start_where_the_last_change_ended() {
        assert!(Positions::fold(&[set(5), moved(Some(4), 9)]).is_err());
        assert!(Positions::fold(&[moved(None, 5), moved(None, 9)]).is_err());
    }
}
