//! What a table should hold, worked out with a list and nothing of the engine's.

use fastrand::Rng;
use freshlake::{Mode, ReadView, RowKind, WriteBatch};

use crate::support::filter::Filter;
use crate::support::fixture::{Row, batch, sorted, to_rows};
use crate::support::random::random_row;

/// One row of a write.
#[derive(Clone, Debug)]
pub struct Change {
    pub kind: RowKind,
    pub row: Row,
}

/// The changes as one write to the engine.
pub fn write_batch(changes: &[Change]) -> WriteBatch {
    let rows: Vec<Row> = changes.iter().map(|change| change.row.clone()).collect();
    let kinds = changes.iter().map(|change| change.kind);
    WriteBatch::new(batch(&rows)).kinds(kinds)
}

/// A view that a test keeps open, and what it must go on showing.
pub struct HeldView {
    pub view: ReadView,
    pub expected: Model,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub is_keyed: bool,
    /// Sorted.
    pub rows: Vec<Row>,
}

impl Model {
    pub fn new(mode: Mode) -> Self {
        Self { is_keyed: mode != Mode::Append, rows: Vec::new() }
    }

    pub fn apply(&mut self, changes: &[Change]) {
        for Change { kind, row } in changes {
            if self.is_keyed {
                self.rows.retain(|old| (old.id, &old.p) != (row.id, &row.p));
            }
            if matches!(kind, RowKind::Insert | RowKind::UpdateAfter) {
                self.rows.push(row.clone());
            }
        }
        self.rows.sort();
    }

    /// A copy to which the changes are applied.
    pub fn with(&self, changes: &[Change]) -> Self {
        let mut model = self.clone();
        model.apply(changes);
        model
    }

    pub fn rows_matching(&self, filter: &Filter) -> Vec<Row> {
        self.rows.iter().filter(|row| filter.holds(row) == Some(true)).cloned().collect()
    }

    /// Asserts that a view agrees in a full scan, a filtered scan, their counts and a lookup.
    pub async fn check(&self, view: &ReadView, rng: &mut Rng, context: &str) {
        assert_eq!(sorted(view.scan()).await, self.rows, "{context}");
        assert_eq!(view.scan().count().await.unwrap(), self.rows.len() as u64, "{context}");

        self.check_filtered_scan(view, rng, context).await;
        if self.is_keyed {
            self.check_lookup(view, rng, context).await;
        }
    }

    async fn check_filtered_scan(&self, view: &ReadView, rng: &mut Rng, context: &str) {
        let filter = Filter::random(rng, 2);
        let sql = filter.sql();
        let expected = self.rows_matching(&filter);

        let scan = view.scan().filter(filter.expr());
        assert_eq!(scan.count().await.unwrap(), expected.len() as u64, "{context}: {sql}");
        assert_eq!(sorted(scan).await, expected, "{context}: {sql}");
    }

    async fn check_lookup(&self, view: &ReadView, rng: &mut Rng, context: &str) {
        let count = rng.usize(1..5);
        let wanted: Vec<Row> = (0..count).map(|_| random_row(rng)).collect();
        let expected: Vec<Row> = wanted
            .iter()
            .filter_map(|key| self.rows.iter().find(|row| row.key() == key.key()).cloned())
            .collect();

        let found = view.get(&batch(&wanted)).await.unwrap();
        assert_eq!(to_rows(&found), expected, "{context}: get {wanted:?}");
    }
}
