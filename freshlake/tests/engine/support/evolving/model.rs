//! What a table should hold: each write applied by itself, in order, with nothing of the engine's.
//!
//! No tombstone expires here, since a run lasts less than their retention.

use std::collections::BTreeMap;

use fastrand::Rng;
use freshlake::{Aggregate, RowKind, WriteBatch};

use super::columns::{
    Column, ID, Identity, PARTITION, Row, SEQUENCE, Shape, identities_of, project, to_batch,
};
use super::setup::Setup;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub columns: Vec<Column>,
    pub buckets: u32,
    /// Sorted.
    pub rows: Vec<Row>,
    /// The sequence value at which each key was deleted.
    pub tombstones: BTreeMap<Vec<i64>, i64>,
}

impl State {
    pub fn column(&self, identity: Identity) -> &Column {
        self.columns.iter().find(|column| column.identity == identity).unwrap()
    }

    /// The columns and fields that it has, and the other lacks.
    pub fn columns_beyond(&self, other: &Self) -> Vec<Identity> {
        let common = identities_of(&other.columns);
        let mut beyond = identities_of(&self.columns);
        beyond.retain(|identity| !common.contains(identity));
        beyond
    }

    /// A copy to which the batches are applied. They may have been written for other columns.
    pub fn with<'a>(&self, setup: Setup, batches: impl IntoIterator<Item = &'a Batch>) -> Self {
        let mut state = self.clone();
        for batch in batches {
            for write in &batch.writes {
                if setup.is_keyed() {
                    state.apply_to_key(setup, batch, write);
                } else {
                    state.rows.push(write.cells.clone());
                }
            }
        }
        project(&mut state.rows, &state.columns);
        state
    }

    fn apply_to_key(&mut self, setup: Setup, batch: &Batch, write: &Write) {
        let key = setup.key_of(&write.cells);
        let place = self.rows.iter().position(|row| setup.key_of(row) == key);
        let sequence = write.cells.get(&SEQUENCE);
        let stored_sequence = place.and_then(|place| self.rows[place].get(&SEQUENCE));
        if sequence < stored_sequence.max(self.tombstones.get(&key)) {
            return;
        }

        let mut row = place.map(|place| self.rows.remove(place)).unwrap_or_default();
        if write.kind == RowKind::Delete {
            self.tombstones.extend(sequence.map(|&sequence| (key, sequence)));
            return;
        }
        for column in self.columns.iter().filter(|column| !batch.leaves_out(column)) {
            for identity in column.identities() {
                let old = row.remove(&identity);
                let given = write.cells.get(&identity).copied();
                let value = match setup.aggregate_of(identity) {
                    Some(function) => combine(function, column, old, given),
                    None => given,
                };
                row.extend(value.map(|value| (identity, value)));
            }
        }
        self.tombstones.remove(&key);
        self.rows.push(row);
    }
}

fn combine(
    function: Aggregate,
    column: &Column,
    old: Option<i64>,
    new: Option<i64>,
) -> Option<i64> {
    let Some(old) = old else { return new };
    let Some(new) = new else { return Some(old) };
    Some(match (function, &column.shape) {
        (Aggregate::Sum, Shape::Number(width)) => old.saturating_add(new).min(width.largest()),
        (Aggregate::Min, _) => old.min(new),
        (Aggregate::Max, _) => old.max(new),
        (Aggregate::First, _) => old,
        other => panic!("the model lacks {other:?}"),
    })
}

/// One row of a batch.
#[derive(Clone, Debug)]
pub struct Write {
    kind: RowKind,
    cells: Row,
}

#[derive(Clone, Debug)]
pub struct Batch {
    /// The columns as its writer knew them.
    pub columns: Vec<Column>,
    pub writes: Vec<Write>,
    /// Whether the columns that it lacks are left out. Otherwise they are null.
    pub is_partial: bool,
}

impl Batch {
    /// Its sequence values are `earliest` or a little more.
    pub fn random(
        rng: &mut Rng,
        setup: Setup,
        columns: &[Column],
        is_partial: bool,
        earliest: i64,
    ) -> Self {
        let lacking_percent = if is_partial { 40 } else { 10 };
        let mut columns = columns.to_vec();
        columns.retain(|column| column.is_required() || rng.u8(..100) >= lacking_percent);

        let mut writes = Vec::new();
        for _ in 0..rng.usize(1..7) {
            let is_delete = setup.is_keyed() && rng.u8(..5) == 0;
            let kind = if is_delete { RowKind::Delete } else { RowKind::Insert };
            writes.push(Write { kind, cells: random_cells(rng, &columns, earliest) });
        }
        Self { columns, writes, is_partial }
    }

    fn leaves_out(&self, column: &Column) -> bool {
        self.is_partial && self.columns.iter().all(|given| given.identity != column.identity)
    }

    /// Whether the model can say what becomes of it if the table changes while it waits.
    ///
    /// A restore may forbid one of its values, and its commit is then refused. A restore may also
    /// bring back one of its columns, and nothing says whether its values come back too.
    pub fn survives(&self, before: &State, after: &State) -> bool {
        let fits = |write: &Write| after.columns.iter().all(|column| column.accepts(&write.cells));
        let gained = after.columns_beyond(before);
        let own = identities_of(&self.columns);
        self.writes.iter().all(fits) && own.iter().all(|identity| !gained.contains(identity))
    }

    pub fn for_engine(&self) -> WriteBatch {
        let rows: Vec<Row> = self.writes.iter().map(|write| write.cells.clone()).collect();
        let kinds = self.writes.iter().map(|write| write.kind);
        let batch = WriteBatch::new(to_batch(&self.columns, &rows)).kinds(kinds);
        if self.is_partial { batch.partial() } else { batch }
    }

    /// Upserts for the same shards with other values, so that a replay shows if it is taken.
    pub fn disguised(&self, rng: &mut Rng, columns: &[Column], earliest: i64) -> Self {
        let mut writes = Vec::new();
        for original in &self.writes {
            let mut cells = random_cells(rng, columns, earliest);
            for identity in [ID, PARTITION] {
                cells.insert(identity, original.cells[&identity]);
            }
            writes.push(Write { kind: RowKind::Insert, cells });
        }
        Self { columns: columns.to_vec(), writes, is_partial: false }
    }
}

/// There are few keys, so that writes, deletes and races often meet in one.
pub fn random_key(rng: &mut Rng) -> Row {
    Row::from([(ID, rng.i64(0..9)), (PARTITION, rng.i64(0..2))])
}

fn random_cells(rng: &mut Rng, columns: &[Column], earliest: i64) -> Row {
    let mut cells = random_key(rng);
    for column in columns {
        if column.identity == SEQUENCE {
            cells.insert(SEQUENCE, earliest + rng.i64(0..5));
        } else if column.is_plain() && (column.is_required() || rng.u8(..6) > 0) {
            column.set_random_value(&mut cells, rng);
        }
    }
    cells
}
