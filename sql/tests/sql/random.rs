//! Random rows and conditions, for one keyed table.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use freshlake::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use freshlake::{RowKind, WriteBatch, Writer};

pub const COLUMNS: &str = "id long, v long, s string, x double";

pub struct Row {
    pub id: i64,
    pub v: Option<i64>,
    pub s: String,
    pub x: f64,
}

pub fn batch(rows: &[Row]) -> RecordBatch {
    let id: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.id)));
    let v: ArrayRef = Arc::new(rows.iter().map(|row| row.v).collect::<Int64Array>());
    let s: ArrayRef = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.s)));
    let x: ArrayRef = Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.x)));

    let columns = [("id", id, false), ("v", v, true), ("s", s, true), ("x", x, true)];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub fn random_row(rng: &mut Rng) -> Row {
    Row {
        id: rng.i64(0..40),
        v: (rng.u8(..5) > 0).then(|| rng.i64(0..9)),
        s: rng.char('a'..='e').to_string(),
        x: [-0.0, 0.0, 1.5, f64::NAN][rng.usize(..4)],
    }
}

/// A condition nested at most `depth` deep. Those on `x` and those with `%` are not pushed down.
pub fn random_condition(rng: &mut Rng, depth: u8) -> String {
    let operator = ["=", "<>", "<", ">="][rng.usize(..4)];
    let form_count = if depth == 0 { 7 } else { 11 };
    match rng.u8(..form_count) {
        0 => format!("id {operator} {}", rng.u8(..40)),
        1 => format!("v {operator} {}", rng.u8(..9)),
        2 => format!("s {operator} '{}'", rng.char('a'..='e')),
        3 => format!("x {operator} 0.0"),
        4 => "v IS NULL".into(),
        5 => format!("v IN (1, 2, 3, {}, NULL)", rng.u8(..9)),
        6 => format!("id % 3 {operator} v"),
        7 => format!("NOT ({})", random_condition(rng, depth - 1)),
        form => {
            let connective = if form == 8 { "OR" } else { "AND" };
            let left = random_condition(rng, depth - 1);
            let right = random_condition(rng, depth - 1);
            format!("({left}) {connective} ({right})")
        }
    }
}

/// Writes and deletes random rows, and leaves the last few uncommitted. Returns the rows that the
/// table should now hold.
pub async fn write_random_rows(writer: &Writer, rng: &mut Rng) -> Vec<Row> {
    let mut model = BTreeMap::new();
    for round in 0..40 {
        let rows: Vec<Row> = (0..3).map(|_| random_row(rng)).collect();
        let kind = if round % 5 == 4 { RowKind::Delete } else { RowKind::Insert };
        writer.write(WriteBatch::new(batch(&rows)).kinds([kind; 3])).await.unwrap();

        for row in rows {
            if kind == RowKind::Delete {
                model.remove(&row.id);
            } else {
                model.insert(row.id, row);
            }
        }

        if round % 12 == 6 {
            writer.commit().await.unwrap();
        }
    }
    model.into_values().collect()
}
