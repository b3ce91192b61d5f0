//! The part of a condition that statistics can decide.

use freshlake_store_api::{Comparison, Predicate, Value};

use super::Op;
use super::bind::Bound;

impl Bound {
    /// A predicate that rules out only rows for which the condition is not true. Whatever it
    /// says of a column that `is_usable` refuses becomes unknown.
    pub fn hint(&self, is_usable: &dyn Fn(&str) -> bool) -> Predicate {
        self.try_hint(is_usable).unwrap_or(Predicate::Unknown)
    }

    fn try_hint(&self, is_usable: &dyn Fn(&str) -> bool) -> Option<Predicate> {
        let column = |arg: &Self| arg.as_column().filter(|name| is_usable(name)).map(str::to_owned);
        let value = |arg: &Self| Value::from_array(arg.as_literal()?, 0);
        let each = |terms: &[Self]| terms.iter().map(|term| term.hint(is_usable)).collect();
        Some(match (&self.op, &self.args[..]) {
            (Op::And, terms) => Predicate::And(each(terms)),
            (Op::Or, terms) => Predicate::Or(each(terms)),
            (Op::Not, [inner]) => Predicate::Not(Box::new(inner.hint(is_usable))),
            (Op::IsNull, [arg]) => Predicate::IsNull(column(arg)?),
            (Op::Compare(comparison), [a, b]) if a.as_literal().is_some() => {
                Predicate::Compare(column(b)?, mirrored(*comparison), value(a)?)
            }
            (Op::Compare(comparison), [a, b]) => {
                Predicate::Compare(column(a)?, *comparison, value(b)?)
            }
            (Op::In, [arg, list @ ..]) => {
                Predicate::In(column(arg)?, list.iter().map(value).collect::<Option<_>>()?)
            }
            (Op::Column(_), _) => {
                Predicate::Compare(column(self)?, Comparison::Equal, Value::Boolean(true))
            }
            (Op::Literal(_), _) => {
                if value(self)? == Value::Boolean(true) {
                    Predicate::And(Vec::new())
                } else {
                    Predicate::Or(Vec::new())
                }
            }
            _ => return None,
        })
    }
}

fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::LessOrEqual => Comparison::GreaterOrEqual,
        Comparison::Greater => Comparison::Less,
        Comparison::GreaterOrEqual => Comparison::LessOrEqual,
        symmetric => symmetric,
    }
}
