//! What a table should hold, worked out with a list and nothing of the engine's.

use fastrand::Rng;
use freshlake::{Expr, Mode, ReadView, RowKind, WriteBatch};

use crate::support::fixture::{Row, batch, sorted, to_rows};

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub is_keyed: bool,
    pub rows: Vec<Row>,
}

pub type Change = (RowKind, Row);

impl Model {
    pub fn new(mode: Mode) -> Self {
        Self { is_keyed: mode != Mode::Append, rows: Vec::new() }
    }

    pub fn apply(&mut self, changes: &[Change]) {
        for (kind, row) in changes {
            self.rows.retain(|old| !self.is_keyed || (old.id, &old.p) != (row.id, &row.p));
            if matches!(kind, RowKind::Insert | RowKind::UpdateAfter) {
                self.rows.push(row.clone());
            }
        }
        self.rows.sort();
    }

    pub fn with(&self, changes: &[Change]) -> Self {
        let mut model = self.clone();
        model.apply(changes);
        model
    }

    /// Compares a full scan, a filtered scan, their counts and a lookup.
    pub async fn check(&self, view: &ReadView, rng: &mut Rng, context: &str) {
        assert_eq!(sorted(view.scan()).await, self.rows, "{context}");
        assert_eq!(view.scan().count().await.unwrap(), self.rows.len() as u64, "{context}");
        let filter = Filter::random(rng, 2);
        let expected: Vec<_> =
            self.rows.iter().filter(|row| filter.holds(row) == Some(true)).cloned().collect();
        let scan = view.scan().filter(filter.expr());
        assert_eq!(
            scan.count().await.unwrap(),
            expected.len() as u64,
            "{context}: {}",
            filter.sql()
        );
        assert_eq!(sorted(scan).await, expected, "{context}: {}", filter.sql());
        if self.is_keyed {
            let wanted: Vec<_> = (0..rng.usize(1..5)).map(|_| random_row(rng)).collect();
            let expected: Vec<_> = wanted
                .iter()
                .filter_map(|key| self.rows.iter().find(|row| row.key() == key.key()).cloned())
                .collect();
            assert_eq!(
                to_rows(&view.get(&batch(&wanted)).await.unwrap()),
                expected,
                "{context}: get {wanted:?}"
            );
        }
    }
}

const PARTITIONS: [&str; 3] = ["a", "b/c", "é ="];

pub fn random_row(rng: &mut Rng) -> Row {
    let s = (rng.u8(..4) > 0).then(|| rng.alphabetic().to_string());
    Row {
        p: PARTITIONS[rng.usize(..3)].into(),
        id: rng.i64(-3..12),
        v: (rng.u8(..6) > 0).then(|| rng.i64(0..20)),
        s,
    }
}

pub fn random_changes(rng: &mut Rng, is_keyed: bool) -> Vec<Change> {
    const KINDS: [RowKind; 6] = [
        RowKind::Insert,
        RowKind::Insert,
        RowKind::UpdateAfter,
        RowKind::UpdateAfter,
        RowKind::UpdateBefore,
        RowKind::Delete,
    ];
    (0..rng.usize(1..14))
        .map(|_| (if is_keyed { KINDS[rng.usize(..6)] } else { RowKind::Insert }, random_row(rng)))
        .collect()
}

pub fn write_batch(changes: &[Change]) -> WriteBatch {
    WriteBatch::new(batch(&changes.iter().map(|(_, row)| row.clone()).collect::<Vec<_>>()))
        .kinds(changes.iter().map(|(kind, _)| *kind))
}

/// A condition, as SQL and as three-valued logic.
#[derive(Clone, Debug)]
pub enum Filter {
    Number(&'static str, &'static str, i64),
    Key(String, i64),
    Partition(String),
    SAbove(char),
    VIsNull,
    VIn(Vec<Option<i64>>),
    Not(Box<Filter>),
    And(Box<[Filter; 2]>),
    Or(Box<[Filter; 2]>),
}

impl Filter {
    pub fn random(rng: &mut Rng, depth: u8) -> Self {
        let (row, operator) = (random_row(rng), ["=", "<>", "<", "<=", ">", ">="][rng.usize(..6)]);
        match rng.u8(..if depth == 0 { 8 } else { 14 }) {
            0 | 1 => Self::Number("v", operator, rng.i64(0..20)),
            2 => Self::Number("id", operator, row.id),
            3 => Self::Key(row.p, row.id),
            4 => Self::Partition(row.p),
            5 => Self::SAbove(rng.alphabetic()),
            6 => Self::VIsNull,
            7 => Self::VIn((0..rng.usize(1..4)).map(|_| random_row(rng).v).collect()),
            8 | 9 => Self::Not(Box::new(Self::random(rng, depth - 1))),
            10 | 11 => {
                Self::And(Box::new([Self::random(rng, depth - 1), Self::random(rng, depth - 1)]))
            }
            _ => Self::Or(Box::new([Self::random(rng, depth - 1), Self::random(rng, depth - 1)])),
        }
    }

    pub fn expr(&self) -> Expr {
        Expr::parse(&self.sql()).unwrap()
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Number(column, operator, value) => format!("{column} {operator} {value}"),
            Self::Key(p, id) => format!("p = '{p}' AND id = {id}"),
            Self::Partition(p) => format!("p = '{p}'"),
            Self::SAbove(letter) => format!("'{letter}' < s"),
            Self::VIsNull => "v IS NULL".into(),
            Self::VIn(values) => format!(
                "v IN ({})",
                values
                    .iter()
                    .map(|v| v.map_or("NULL".into(), |v| v.to_string()))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            Self::Not(inner) => format!("NOT ({})", inner.sql()),
            Self::And(terms) => format!("({}) AND ({})", terms[0].sql(), terms[1].sql()),
            Self::Or(terms) => format!("({}) OR ({})", terms[0].sql(), terms[1].sql()),
        }
    }

    pub fn holds(&self, row: &Row) -> Option<bool> {
        // Kleene's logic: one `decisive` term settles it, and otherwise one null makes it null.
        let join = |terms: Vec<Option<bool>>, decisive: bool| {
            if terms.contains(&Some(decisive)) {
                Some(decisive)
            } else {
                (!terms.contains(&None)).then_some(!decisive)
            }
        };
        match self {
            Self::Number(column, operator, value) => {
                let sign = ["<", "=", ">"]
                    [(if *column == "id" { row.id } else { row.v? }.cmp(value) as i8 + 1) as usize];
                Some(operator.contains(sign))
            }
            Self::Key(p, id) => Some(row.p == *p && row.id == *id),
            Self::Partition(p) => Some(row.p == *p),
            Self::SAbove(letter) => Some(*row.s.as_ref()? > letter.to_string()),
            Self::VIsNull => Some(row.v.is_none()),
            Self::VIn(values) => join(values.iter().map(|v| Some((*v)? == row.v?)).collect(), true),
            Self::Not(inner) => inner.holds(row).map(|holds| !holds),
            Self::And(terms) => join(terms.iter().map(|term| term.holds(row)).collect(), false),
            Self::Or(terms) => join(terms.iter().map(|term| term.holds(row)).collect(), true),
        }
    }
}

/// A table of any layout, with files, row groups and pages of a few rows.
pub fn random_definition(rng: &mut Rng, mode: Mode) -> freshlake::TableDefinition {
    let definition = crate::support::fixture::definition(mode)
        .buckets(rng.u32(1..4))
        .property("freshlake.rowGroupRows", rng.u8(3..9).to_string())
        .property("freshlake.pageRows", "2")
        .property("freshlake.targetFileBytes", ["300", "1000000"][rng.usize(..2)])
        .property("delta.checkpointInterval", rng.u8(2..7).to_string());
    let definition = if rng.bool() {
        definition.property("freshlake.bloomFilterColumns", "v")
    } else {
        definition
    };
    if rng.bool() { definition.partition_by(["p"]) } else { definition }
}
