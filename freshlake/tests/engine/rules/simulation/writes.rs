//! Random batches and conditions, in a form that the model reads and the engine can be given.

use std::collections::BTreeSet;

use fastrand::Rng;
use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use freshlake::arrow::compute::cast;
use freshlake::arrow::datatypes::{DataType, Schema};
use freshlake::{Expr, RowKind, WriteBatch};

use super::fold::Row;
use super::setup::{ADDED, COLUMNS, Rule, Setup, TEXT_COLUMNS};
use crate::support::filter::operator_accepts;
use crate::support::random::pick;

/// There are few keys, so that writes, edits and races often meet in one.
pub fn random_value(rng: &mut Rng, column: &str) -> i64 {
    match column {
        "id" => rng.i64(0..7),
        "p" => rng.i64(0..3),
        "total" => rng.i64(-120..121),
        _ => rng.i64(0..10),
    }
}

/// Those of [`COLUMNS`] that a schema has.
pub fn columns_of(schema: &Schema) -> Vec<&'static str> {
    COLUMNS.into_iter().filter(|column| schema.index_of(column).is_ok()).collect()
}

pub fn literal(column: &'static str, value: Option<i64>) -> String {
    match value {
        None => "NULL".to_owned(),
        Some(value) if TEXT_COLUMNS.contains(&column) => format!("'{value}'"),
        Some(value) => value.to_string(),
    }
}

pub fn record_batch(columns: &[&'static str], rows: &[Row]) -> RecordBatch {
    let mut arrays: Vec<(&str, ArrayRef)> = Vec::new();
    for &column in columns {
        let data_type = match column {
            "total" => DataType::Int8,
            _ if TEXT_COLUMNS.contains(&column) => DataType::Utf8,
            _ => DataType::Int64,
        };
        let numbers: Int64Array = rows.iter().map(|row| row.get(column).copied()).collect();
        arrays.push((column, cast(&numbers, &data_type).unwrap()));
    }
    RecordBatch::try_from_iter(arrays).unwrap()
}

/// One row of a batch.
#[derive(Clone, Debug)]
pub struct Write {
    pub kind: RowKind,
    /// A cell that is left out may have a value here too, which must be ignored.
    pub values: Row,
    left_out: BTreeSet<&'static str>,
}

impl Write {
    pub fn is_upsert(&self) -> bool {
        matches!(self.kind, RowKind::Insert | RowKind::UpdateAfter)
    }
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub writes: Vec<Write>,
    columns: Vec<&'static str>,
    /// Whether the columns that it lacks are left out. Otherwise they are null.
    is_partial: bool,
}

impl Batch {
    /// A batch for a table with these columns, whose sequence values are `earliest` or a little more.
    pub fn random(rng: &mut Rng, setup: Setup, columns: &[&'static str], earliest: i64) -> Self {
        let is_partial = setup.has_partial_writes && rng.bool();
        // Only `partial` says what a write that leaves out cells does to a column that comes later.
        let may_leave_out = is_partial || (setup.has_partial_writes && columns.contains(&ADDED));
        let leaves_out_cells = may_leave_out && rng.bool();

        let mut columns = columns.to_vec();
        let lacking_percent = if is_partial { 40 } else { 10 };
        columns.retain(|&column| setup.requires(column) || rng.u8(..100) >= lacking_percent);

        let mut writes = Vec::new();
        for _ in 0..rng.usize(1..9) {
            let mut write = random_write(rng, setup, &columns, earliest);
            if leaves_out_cells && write.is_upsert() {
                let optional = columns.iter().copied().filter(|&column| !setup.requires(column));
                write.left_out = optional.filter(|_| rng.u8(..3) == 0).collect();
            }
            writes.push(write);
        }
        Self { writes, columns, is_partial }
    }

    pub fn leaves_out(&self, write: &Write, column: &'static str) -> bool {
        if self.columns.contains(&column) {
            write.left_out.contains(column)
        } else {
            self.is_partial
        }
    }

    pub fn for_engine(&self) -> WriteBatch {
        let rows: Vec<Row> = self.writes.iter().map(|write| write.values.clone()).collect();
        let kinds = self.writes.iter().map(|write| write.kind);
        let mut batch = WriteBatch::new(record_batch(&self.columns, &rows)).kinds(kinds);

        for &column in &self.columns {
            let cells: Vec<bool> =
                self.writes.iter().map(|write| write.left_out.contains(column)).collect();
            if cells.contains(&true) {
                batch = batch.leave_out(column, cells);
            }
        }
        if self.is_partial { batch.partial() } else { batch }
    }
}

fn random_write(rng: &mut Rng, setup: Setup, columns: &[&'static str], earliest: i64) -> Write {
    let kind = match rng.u8(..8) {
        // A table with a sum refuses this kind.
        0 if setup.rule != Rule::Aggregate => RowKind::UpdateBefore,
        0 | 1 => RowKind::Delete,
        2 | 3 => RowKind::UpdateAfter,
        _ => RowKind::Insert,
    };

    let mut write = Write { kind, values: Row::new(), left_out: BTreeSet::new() };
    for &column in columns {
        let is_needed = setup.is_key(column) || (write.is_upsert() && setup.requires(column));
        if is_needed || rng.u8(..5) > 0 {
            let value =
                if column == "ts" { earliest + rng.i64(0..4) } else { random_value(rng, column) };
            write.values.insert(column, value);
        }
    }
    write
}

/// One or two conditions, of which a row must pass all.
pub struct Filter {
    conditions: Vec<Condition>,
}

struct Condition {
    column: &'static str,
    operator: &'static str,
    /// `None` makes it a test for null, whatever the operator.
    value: Option<i64>,
}

impl Filter {
    pub fn random(rng: &mut Rng, columns: &[&'static str]) -> Self {
        let mut conditions = Vec::new();
        for _ in 0..pick(rng, &[1_u8, 1, 2]) {
            // Keys, partitions and sequence values each have ways of their own to be pruned by.
            let column =
                if rng.bool() { pick(rng, &["id", "p", "ts"]) } else { pick(rng, columns) };
            let operator = pick(rng, &["=", "=", "<>", "<", "<=", ">", ">="]);
            let value = (rng.u8(..8) > 0).then(|| random_value(rng, column));
            conditions.push(Condition { column, operator, value });
        }
        Self { conditions }
    }

    pub fn sql(&self) -> String {
        let conditions: Vec<String> = self.conditions.iter().map(Condition::sql).collect();
        conditions.join(" AND ")
    }

    pub fn expr(&self) -> Expr {
        Expr::parse(&self.sql()).unwrap()
    }

    pub fn holds(&self, row: &Row) -> bool {
        self.conditions.iter().all(|condition| condition.holds(row))
    }
}

impl Condition {
    fn sql(&self) -> String {
        if self.value.is_none() {
            return format!("{} IS NULL", self.column);
        }
        format!("{} {} {}", self.column, self.operator, literal(self.column, self.value))
    }

    fn holds(&self, row: &Row) -> bool {
        let cell = row.get(self.column).copied();
        let Some(value) = self.value else { return cell.is_none() };
        cell.is_some_and(|cell| operator_accepts(self.operator, cell.cmp(&value)))
    }
}
