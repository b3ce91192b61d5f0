//! Predicates, and pruning by statistics.

use std::cmp::Ordering;

use crate::{ColumnStatistics, Statistics, Value};

/// How a column is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<>`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// Whether it holds for a left side that is ordered so against the right.
    #[doc(hidden)]
    pub fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }
}

/// A condition on rows, in SQL's three-valued logic.
///
/// To a store it is only a hint. A node that a store does not know may be true, false or null,
/// also under [`Predicate::Not`]; [`Predicate::may_match`] gets that right.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Predicate {
    /// A column, named, against a value of its type.
    Compare(String, Comparison, Value),
    /// A column, named, equals one of the values.
    In(String, Vec<Value>),
    /// A column, named, is null.
    IsNull(String),
    /// The opposite; null stays null.
    Not(Box<Predicate>),
    /// All hold. True if there are none.
    And(Vec<Predicate>),
    /// Any holds. False if there are none.
    Or(Vec<Predicate>),
    /// A condition that statistics cannot decide.
    Unknown,
}

/// Which results a predicate may have over some rows. Null is neither.
#[derive(Clone, Copy)]
struct Outcomes {
    may_hold: bool,
    may_fail: bool,
}

impl Outcomes {
    const ANY: Self = Self { may_hold: true, may_fail: true };
    const TRUE: Self = Self { may_hold: true, may_fail: false };

    fn not(self) -> Self {
        Self { may_hold: self.may_fail, may_fail: self.may_hold }
    }

    fn and(self, other: Self) -> Self {
        Self {
            may_hold: self.may_hold && other.may_hold,
            may_fail: self.may_fail || other.may_fail,
        }
    }

    fn all(each: impl Iterator<Item = Self>) -> Self {
        each.fold(Self::TRUE, Self::and)
    }

    fn any(each: impl Iterator<Item = Self>) -> Self {
        Self::all(each.map(Self::not)).not()
    }
}

impl Predicate {
    /// False only if no row with these statistics can satisfy the predicate.
    pub fn may_match(&self, statistics: &dyn Statistics) -> bool {
        self.outcomes(statistics).may_hold
    }

    /// The columns that the predicate names, each once.
    pub fn columns(&self) -> Vec<&str> {
        let mut names = match self {
            Self::Compare(column, ..) | Self::In(column, _) | Self::IsNull(column) => {
                vec![column.as_str()]
            }
            Self::Not(inner) => inner.columns(),
            Self::And(terms) | Self::Or(terms) => terms.iter().flat_map(Self::columns).collect(),
            Self::Unknown => Vec::new(),
        };
        names.sort_unstable();
        names.dedup();
        names
    }

    fn outcomes(&self, statistics: &dyn Statistics) -> Outcomes {
        let compared = |name: &str, column: &ColumnStatistics, comparison, value| {
            compare(column, comparison, value, || statistics.may_contain(name, value))
        };
        match self {
            Self::Compare(name, comparison, value) => {
                compared(name, &statistics.column(name), *comparison, value)
            }
            Self::In(name, values) => {
                let column = statistics.column(name);
                Outcomes::any(
                    values.iter().map(|value| compared(name, &column, Comparison::Equal, value)),
                )
            }
            Self::IsNull(name) => {
                let column = statistics.column(name);
                Outcomes { may_hold: column.may_have_nulls, may_fail: column.may_have_values }
            }
            Self::Not(inner) => inner.outcomes(statistics).not(),
            Self::And(terms) => Outcomes::all(terms.iter().map(|term| term.outcomes(statistics))),
            Self::Or(terms) => Outcomes::any(terms.iter().map(|term| term.outcomes(statistics))),
            Self::Unknown => Outcomes::ANY,
        }
    }
}

fn compare(
    column: &ColumnStatistics,
    comparison: Comparison,
    value: &Value,
    may_contain: impl Fn() -> bool,
) -> Outcomes {
    let bound = |bound: &Option<Value>| bound.as_ref().and_then(|bound| bound.compare(value));
    let lowest = bound(&column.min).unwrap_or(Ordering::Less);
    let highest = bound(&column.max).unwrap_or(Ordering::Greater);
    let mut outcomes = Outcomes { may_hold: false, may_fail: false };
    for ordering in [Ordering::Less, Ordering::Equal, Ordering::Greater] {
        if column.may_have_values
            && (lowest..=highest).contains(&ordering)
            && (ordering.is_ne() || may_contain())
        {
            outcomes.may_hold |= comparison.accepts(ordering);
            outcomes.may_fail |= !comparison.accepts(ordering);
        }
    }
    outcomes
}
