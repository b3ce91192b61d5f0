//! What a table should hold: each write applied by itself, in order, with nothing of the engine's.
//!
//! No tombstone expires here, since a run lasts less than their retention.

use std::collections::BTreeMap;

use freshlake::Aggregate;

use super::setup::{COLUMNS, Rule, Setup};
use super::writes::{Batch, Write};

/// The cells that are not null, by column.
pub type Row = BTreeMap<&'static str, i64>;

pub type Key = Vec<i64>;

pub fn key_of(setup: Setup, row: &Row) -> Key {
    setup.key_columns().iter().map(|&column| row[column]).collect()
}

pub fn set_cell(row: &mut Row, column: &'static str, value: Option<i64>) {
    match value {
        Some(value) => row.insert(column, value),
        None => row.remove(column),
    };
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fold {
    pub rows: BTreeMap<Key, Row>,
    pub tombstones: BTreeMap<Key, i64>,
    pub overflows: u64,
}

impl Fold {
    /// A copy to which the batches are applied.
    pub fn with(&self, setup: Setup, batches: &[Batch]) -> Self {
        let mut fold = self.clone();
        for batch in batches {
            for write in &batch.writes {
                fold.apply(setup, batch, write);
            }
        }
        fold
    }

    /// What an overwrite starts from.
    pub fn emptied(&self) -> Self {
        Self { overflows: self.overflows, ..Self::default() }
    }

    fn apply(&mut self, setup: Setup, batch: &Batch, write: &Write) {
        let key = key_of(setup, &write.values);
        let sequence = write.values.get("ts").copied().filter(|_| setup.rule == Rule::Sequence);
        if sequence.is_some_and(|sequence| self.is_late(&key, sequence)) {
            return;
        }

        let mut row = self.rows.remove(&key).unwrap_or_default();
        if !write.is_upsert() {
            if let Some(sequence) = sequence {
                self.tombstones.insert(key, sequence);
            }
            return;
        }

        for column in COLUMNS {
            if batch.leaves_out(write, column) {
                continue;
            }
            let given = write.values.get(column).copied();
            let value = match setup.aggregate_of(column) {
                Some(function) => self.combine(function, row.get(column).copied(), given),
                None => given,
            };
            set_cell(&mut row, column, value);
        }
        self.tombstones.remove(&key);
        self.rows.insert(key, row);
    }

    fn is_late(&self, key: &Key, sequence: i64) -> bool {
        let stored = self.rows.get(key).and_then(|row| row.get("ts"));
        stored.into_iter().chain(self.tombstones.get(key)).any(|&newer| newer > sequence)
    }

    fn combine(&mut self, function: Aggregate, old: Option<i64>, new: Option<i64>) -> Option<i64> {
        let Some(old) = old else { return new };
        let Some(new) = new else { return Some(old) };
        Some(match function {
            Aggregate::Sum => self.add_bytes(old, new),
            Aggregate::Min => old.min(new),
            Aggregate::Max => old.max(new),
            Aggregate::First => old,
            other => panic!("the model lacks {other}"),
        })
    }

    fn add_bytes(&mut self, old: i64, new: i64) -> i64 {
        let held = (old + new).clamp(i64::from(i8::MIN), i64::from(i8::MAX));
        if held != old + new {
            self.overflows += 1;
        }
        held
    }
}
