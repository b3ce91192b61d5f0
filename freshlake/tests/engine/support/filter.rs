//! Random conditions on the fixture's rows, which can be both given to the engine and evaluated
//! without it.

use std::cmp::Ordering;

use fastrand::Rng;
use freshlake::Expr;

use crate::support::fixture::Row;
use crate::support::random::{pick, random_row};

const OPERATORS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];

#[derive(Clone, Debug)]
pub enum Filter {
    /// Compares `id` or `v` with a number.
    Compare {
        column: &'static str,
        operator: &'static str,
        value: i64,
    },
    Key {
        p: String,
        id: i64,
    },
    Partition(String),
    SAbove(char),
    VIsNull,
    VIn(Vec<Option<i64>>),
    Not(Box<Filter>),
    And(Box<Filter>, Box<Filter>),
    Or(Box<Filter>, Box<Filter>),
}

impl Filter {
    /// A filter with at most `depth` levels of `NOT`, `AND` and `OR`.
    pub fn random(rng: &mut Rng, depth: u8) -> Self {
        let row = random_row(rng);
        let operator = pick(rng, &OPERATORS);
        let operand = |rng: &mut Rng| Box::new(Self::random(rng, depth - 1));

        let choices = if depth == 0 { 8 } else { 14 };
        match rng.u8(..choices) {
            0 | 1 => Self::Compare { column: "v", operator, value: rng.i64(0..20) },
            2 => Self::Compare { column: "id", operator, value: row.id },
            3 => Self::Key { p: row.p, id: row.id },
            4 => Self::Partition(row.p),
            5 => Self::SAbove(rng.alphabetic()),
            6 => Self::VIsNull,
            7 => {
                let count = rng.usize(1..4);
                Self::VIn((0..count).map(|_| random_row(rng).v).collect())
            }
            8 | 9 => Self::Not(operand(rng)),
            10 | 11 => Self::And(operand(rng), operand(rng)),
            _ => Self::Or(operand(rng), operand(rng)),
        }
    }

    pub fn expr(&self) -> Expr {
        Expr::parse(&self.sql()).unwrap()
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Compare { column, operator, value } => format!("{column} {operator} {value}"),
            Self::Key { p, id } => format!("p = '{p}' AND id = {id}"),
            Self::Partition(p) => format!("p = '{p}'"),
            Self::SAbove(letter) => format!("'{letter}' < s"),
            Self::VIsNull => "v IS NULL".into(),
            Self::VIn(values) => {
                let literals: Vec<String> =
                    values.iter().map(|v| v.map_or("NULL".into(), |v| v.to_string())).collect();
                format!("v IN ({})", literals.join(", "))
            }
            Self::Not(inner) => format!("NOT ({})", inner.sql()),
            Self::And(left, right) => format!("({}) AND ({})", left.sql(), right.sql()),
            Self::Or(left, right) => format!("({}) OR ({})", left.sql(), right.sql()),
        }
    }

    /// Evaluates the filter in SQL's three-valued logic, with `None` for null.
    pub fn holds(&self, row: &Row) -> Option<bool> {
        match self {
            Self::Compare { column, operator, value } => {
                let cell = if *column == "id" { row.id } else { row.v? };
                Some(operator_accepts(operator, cell.cmp(value)))
            }
            Self::Key { p, id } => Some(row.p == *p && row.id == *id),
            Self::Partition(p) => Some(row.p == *p),
            Self::SAbove(letter) => Some(*row.s.as_ref()? > letter.to_string()),
            Self::VIsNull => Some(row.v.is_none()),
            Self::VIn(values) => {
                let cell = row.v?;
                let mut is_in = Some(false);
                for value in values {
                    is_in = sql_or(is_in, value.map(|value| value == cell));
                }
                is_in
            }
            Self::Not(inner) => inner.holds(row).map(|holds| !holds),
            Self::And(left, right) => sql_and(left.holds(row), right.holds(row)),
            Self::Or(left, right) => sql_or(left.holds(row), right.holds(row)),
        }
    }
}

/// Whether a SQL comparison is true of two values that are ordered so.
pub fn operator_accepts(operator: &str, ordering: Ordering) -> bool {
    match ordering {
        Ordering::Less => matches!(operator, "<" | "<=" | "<>"),
        Ordering::Equal => matches!(operator, "=" | "<=" | ">="),
        Ordering::Greater => matches!(operator, ">" | ">=" | "<>"),
    }
}

fn sql_and(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    match (left, right) {
        (Some(false), _) | (_, Some(false)) => Some(false),
        (Some(true), Some(true)) => Some(true),
        _ => None,
    }
}

fn sql_or(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    match (left, right) {
        (Some(true), _) | (_, Some(true)) => Some(true),
        (Some(false), Some(false)) => Some(false),
        _ => None,
    }
}
