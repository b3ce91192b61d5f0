//! Predicates, and pruning by statistics.
//!
//! Pruning asks whether a predicate can be true for any of some rows, knowing only their
//! statistics. One answer for each node is not enough: `NOT p` can be true only where `p` can be
//! false, and in SQL a node that is not true may be null instead of false. So each node gets two
//! answers, whether it may be true and whether it may be false. Both err towards "yes", so a
//! matching row is never pruned.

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
    /// Whether the comparison is true when its left side has this ordering to its right side.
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
    /// The named column compares in this way with a value of its type.
    Compare(String, Comparison, Value),
    /// The named column equals one of the values.
    In(String, Vec<Value>),
    /// The named column is null.
    IsNull(String),
    /// The inner predicate is false. If that is null, so is this.
    Not(Box<Predicate>),
    /// Every term is true. With no terms, this is true.
    And(Vec<Predicate>),
    /// At least one term is true. With no terms, this is false.
    Or(Vec<Predicate>),
    /// A condition that statistics cannot decide.
    Unknown,
}

/// Which results a predicate may have over some rows. If it is always null, it has neither.
#[derive(Clone, Copy)]
struct Outcomes {
    may_be_true: bool,
    may_be_false: bool,
}

impl Outcomes {
    const UNKNOWN: Self = Self { may_be_true: true, may_be_false: true };
    const TRUE: Self = Self { may_be_true: true, may_be_false: false };
    const NULL: Self = Self { may_be_true: false, may_be_false: false };

    fn not(self) -> Self {
        Self { may_be_true: self.may_be_false, may_be_false: self.may_be_true }
    }

    fn and(self, other: Self) -> Self {
        Self {
            may_be_true: self.may_be_true && other.may_be_true,
            may_be_false: self.may_be_false || other.may_be_false,
        }
    }

    fn all(terms: impl Iterator<Item = Self>) -> Self {
        terms.fold(Self::TRUE, Self::and)
    }

    fn any(terms: impl Iterator<Item = Self>) -> Self {
        // De Morgan's law also holds in three-valued logic.
        Self::all(terms.map(Self::not)).not()
    }
}

impl Predicate {
    /// Whether some row with these statistics may satisfy the predicate.
    ///
    /// `false` is certain, so the rows can be skipped. `true` only means that the statistics do
    /// not rule a match out.
    pub fn may_match(&self, statistics: &dyn Statistics) -> bool {
        self.outcomes(statistics).may_be_true
    }

    /// The names of the columns that the predicate uses, sorted and each once.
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
        match self {
            Self::Compare(name, comparison, value) => {
                let column = statistics.column(name);
                let may_contain = || statistics.may_contain(name, value);
                comparison_outcomes(&column, *comparison, value, may_contain)
            }
            Self::In(name, values) => {
                let column = statistics.column(name);
                let equalities = values.iter().map(|value| {
                    let may_contain = || statistics.may_contain(name, value);
                    comparison_outcomes(&column, Comparison::Equal, value, may_contain)
                });
                Outcomes::any(equalities)
            }
            Self::IsNull(name) => {
                let column = statistics.column(name);
                Outcomes {
                    may_be_true: column.may_have_nulls,
                    may_be_false: column.may_have_values,
                }
            }
            Self::Not(inner) => inner.outcomes(statistics).not(),
            Self::And(terms) => Outcomes::all(terms.iter().map(|term| term.outcomes(statistics))),
            Self::Or(terms) => Outcomes::any(terms.iter().map(|term| term.outcomes(statistics))),
            Self::Unknown => Outcomes::UNKNOWN,
        }
    }
}

/// The results that comparing a column with `value` may have.
///
/// `may_contain` can be costly, so it is called only if the bounds allow a row to equal the value.
fn comparison_outcomes(
    column: &ColumnStatistics,
    comparison: Comparison,
    value: &Value,
    may_contain: impl Fn() -> bool,
) -> Outcomes {
    if !column.may_have_values {
        return Outcomes::NULL;
    }

    // A row's ordering to the value lies between those of the two bounds. A bound that is missing,
    // or is of another type, rules nothing out.
    let compare_bound = |bound: &Option<Value>| bound.as_ref()?.compare(value);
    let lowest = compare_bound(&column.min).unwrap_or(Ordering::Less);
    let highest = compare_bound(&column.max).unwrap_or(Ordering::Greater);

    let mut outcomes = Outcomes::NULL;
    for ordering in [Ordering::Less, Ordering::Equal, Ordering::Greater] {
        let is_within_bounds = (lowest..=highest).contains(&ordering);
        let is_possible = is_within_bounds && (ordering.is_ne() || may_contain());
        if !is_possible {
            continue;
        }

        if comparison.accepts(ordering) {
            outcomes.may_be_true = true;
        } else {
            outcomes.may_be_false = true;
        }
    }
    outcomes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `ranged` has values from 10 to 20, but not 15, and no null. `nulls` has only nulls.
    struct Known;

    impl Statistics for Known {
        fn column(&self, name: &str) -> ColumnStatistics {
            match name {
                "ranged" => {
                    let min = Some(Value::Integer(10));
                    let max = Some(Value::Integer(20));
                    ColumnStatistics::new(min, max, Some(0), Some(5))
                }
                "nulls" => ColumnStatistics::new(None, None, Some(5), Some(5)),
                _ => ColumnStatistics::default(),
            }
        }

        fn may_contain(&self, _name: &str, value: &Value) -> bool {
            *value != Value::Integer(15)
        }
    }

    fn compare(column: &str, comparison: Comparison, value: i64) -> Predicate {
        Predicate::Compare(column.into(), comparison, Value::Integer(value))
    }

    fn not(inner: Predicate) -> Predicate {
        Predicate::Not(Box::new(inner))
    }

    #[test]
    fn a_comparison_is_ruled_out_by_bounds_or_by_a_missing_value() {
        let cases = [
            (Comparison::Equal, 9, false),
            (Comparison::Equal, 10, true),
            (Comparison::Equal, 15, false),
            (Comparison::NotEqual, 10, true),
            (Comparison::Less, 10, false),
            (Comparison::LessOrEqual, 10, true),
            (Comparison::Greater, 20, false),
            (Comparison::GreaterOrEqual, 20, true),
        ];
        for (comparison, value, expected) in cases {
            let predicate = compare("ranged", comparison, value);
            assert_eq!(predicate.may_match(&Known), expected, "{predicate:?}");
        }
    }

    #[test]
    fn pruning_follows_three_valued_logic() {
        let always = || compare("ranged", Comparison::Less, 99);
        let never = || compare("ranged", Comparison::Greater, 99);
        let null = || compare("nulls", Comparison::Equal, 1);
        let among =
            |values: [i64; 2]| Predicate::In("ranged".into(), values.map(Value::Integer).to_vec());

        let cases = [
            (not(always()), false),
            (not(never()), true),
            (null(), false),
            (not(null()), false),
            (not(Predicate::Unknown), true),
            (compare("unlisted", Comparison::Equal, 1), true),
            (Predicate::IsNull("ranged".into()), false),
            (Predicate::IsNull("nulls".into()), true),
            (not(Predicate::IsNull("nulls".into())), false),
            (among([9, 15]), false),
            (among([9, 12]), true),
            (Predicate::And(Vec::new()), true),
            (Predicate::Or(Vec::new()), false),
            (Predicate::And(vec![never(), Predicate::Unknown]), false),
            (Predicate::Or(vec![never(), Predicate::Unknown]), true),
            (not(Predicate::And(vec![always(), Predicate::Unknown])), true),
            (not(Predicate::Or(vec![never(), null()])), false),
        ];
        for (predicate, expected) in cases {
            assert_eq!(predicate.may_match(&Known), expected, "{predicate:?}");
        }
    }
}
