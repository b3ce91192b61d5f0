//! The part of a condition that statistics can decide.

use freshlake_store_api::{Comparison, Predicate, Value};

use super::Op;
use super::bind::Bound;

impl Bound {
    /// A predicate that rules out only rows for which the condition is not true.
    ///
    /// A term is [`Predicate::Unknown`] if statistics cannot decide it, or if it tests a column for
    /// which `is_usable` is false.
    pub fn hint(&self, is_usable: &dyn Fn(&str) -> bool) -> Predicate {
        self.try_hint(is_usable).unwrap_or(Predicate::Unknown)
    }

    fn try_hint(&self, is_usable: &dyn Fn(&str) -> bool) -> Option<Predicate> {
        let column = |arg: &Self| arg.as_column().filter(|name| is_usable(name)).map(str::to_owned);
        let value = |arg: &Self| Value::from_array(arg.as_literal()?, 0);
        let hints = |terms: &[Self]| terms.iter().map(|term| term.hint(is_usable)).collect();

        let predicate = match (&self.op, &self.args[..]) {
            (Op::And, terms) => Predicate::And(hints(terms)),
            (Op::Or, terms) => Predicate::Or(hints(terms)),
            (Op::Not, [inner]) => Predicate::Not(Box::new(inner.hint(is_usable))),
            (Op::IsNull, [arg]) => Predicate::IsNull(column(arg)?),
            (Op::Compare(comparison), [left, right]) if left.is_literal() => {
                Predicate::Compare(column(right)?, with_sides_swapped(*comparison), value(left)?)
            }
            (Op::Compare(comparison), [left, right]) => {
                Predicate::Compare(column(left)?, *comparison, value(right)?)
            }
            (Op::In, [arg, list @ ..]) => {
                let name = column(arg)?;
                let values = list.iter().map(value).collect::<Option<_>>()?;
                Predicate::In(name, values)
            }
            // A boolean column is a condition by itself.
            (Op::Column(_), _) => {
                Predicate::Compare(column(self)?, Comparison::Equal, Value::Boolean(true))
            }
            // With no terms, `And` is always true and `Or` is always false.
            (Op::Literal(_), _) => match value(self)? {
                Value::Boolean(true) => Predicate::And(Vec::new()),
                _ => Predicate::Or(Vec::new()),
            },
            _ => return None,
        };
        Some(predicate)
    }
}

/// The comparison that means the same once its sides are swapped: `1 < n` is `n > 1`.
fn with_sides_swapped(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::LessOrEqual => Comparison::GreaterOrEqual,
        Comparison::Greater => Comparison::Less,
        Comparison::GreaterOrEqual => Comparison::LessOrEqual,
        symmetric => symmetric,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::Expr;
    use crate::schema::ddl::parse_schema;

    #[test]
    fn only_tests_of_a_usable_column_against_constants_are_kept() {
        let schema = parse_schema("n long, hidden long, flag boolean").unwrap();
        let n_above_1 = Predicate::Compare("n".into(), Comparison::Greater, Value::Integer(1));
        let cases = [
            ("n > 1", n_above_1.clone()),
            ("1 < n", n_above_1.clone()),
            ("n > 1 AND hidden = 2", Predicate::And(vec![n_above_1, Predicate::Unknown])),
            ("n IN (7)", Predicate::In("n".into(), vec![Value::Integer(7)])),
            ("n IS NULL", Predicate::IsNull("n".into())),
            ("flag", Predicate::Compare("flag".into(), Comparison::Equal, Value::Boolean(true))),
            ("1 = 1", Predicate::And(Vec::new())),
            ("1 = 2", Predicate::Or(Vec::new())),
            ("n + 1 > 2", Predicate::Unknown),
            ("n = NULL", Predicate::Unknown),
        ];
        for (sql, expected) in cases {
            let condition = Bound::condition(&Expr::parse(sql).unwrap(), &schema).unwrap();
            assert_eq!(condition.hint(&|name| name != "hidden"), expected, "{sql}");
        }
    }
}
