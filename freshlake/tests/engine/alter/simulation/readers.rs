//! Comparing what views and the change feed show with the model.

use freshlake::arrow::array::{Array, AsArray, RecordBatch};
use freshlake::arrow::datatypes::UInt64Type;
use freshlake::types::type_name;
use freshlake::{Cursor, FeedOptions, ReadView, col};

use super::cases::Case;
use super::world::{Cause, World};
use super::writers::Role;
use crate::support::evolving::columns::{
    Column, Row, Shape, from_batch, project, sorted_rows, to_batch,
};
use crate::support::evolving::model::{State, random_key};

const MAX_HELD_VIEWS: usize = 2;

/// A view that is kept open, and what it must go on showing.
pub struct HeldView {
    view: ReadView,
    expected: State,
}

/// A copy of the table that is kept up by the change feed alone.
pub struct Follower {
    pub cursor: Cursor,
    pub rows: Vec<Row>,
}

impl World {
    /// Asserts that a view agrees in its definition, a full scan, a filtered one and a lookup.
    pub async fn check_view(&mut self, view: &ReadView, expected: &State, what: &str) {
        let context = format!("{}, {what}", self.context());
        let types: Vec<String> =
            view.schema().fields().iter().map(|field| type_name(field)).collect();
        let expected_types: Vec<String> =
            expected.columns.iter().map(|column| type_name(&column.field())).collect();
        assert_eq!(types, expected_types, "{context}");
        assert_eq!(view.snapshot().config().buckets(), expected.buckets, "{context}");

        assert_eq!(sorted_rows(view.scan(), &expected.columns).await, expected.rows, "{context}");
        self.check_filtered_scan(view, expected, &context).await;
        if self.setup.is_keyed() {
            self.check_lookup(view, expected, &context).await;
        }
    }

    /// Statistics or a bloom filter that were left under an old name would prune the wrong rows.
    async fn check_filtered_scan(&mut self, view: &ReadView, state: &State, context: &str) {
        let mut numbers: Vec<&Column> = state.columns.iter().collect();
        numbers.retain(|column| matches!(column.shape, Shape::Number(_)));
        let column = self.rng.choice(numbers).unwrap();
        let Some(sample) = self.rng.choice(&state.rows) else { return };

        let value = sample.get(&column.identity);
        let filter = match value {
            Some(&value) => col(column.name).eq(value),
            None => col(column.name).is_null(),
        };
        let mut expected = state.rows.clone();
        expected.retain(|row| row.get(&column.identity) == value);

        let found = sorted_rows(view.scan().filter(filter), &state.columns).await;
        assert_eq!(found, expected, "{context}: where {} is {value:?}", column.name);
    }

    async fn check_lookup(&mut self, view: &ReadView, state: &State, context: &str) {
        let setup = self.setup;
        let wanted: Vec<Row> = (0..3).map(|_| random_key(&mut self.rng)).collect();
        let stored = |key: &Row| {
            state.rows.iter().find(|row| setup.key_of(row) == setup.key_of(key)).cloned()
        };
        let expected: Vec<Row> = wanted.iter().filter_map(stored).collect();

        let key: Vec<Column> =
            setup.key().iter().map(|&identity| state.column(identity).clone()).collect();
        let found = view.get(&to_batch(&key, &wanted)).await.unwrap();
        assert_eq!(from_batch(&state.columns, &found), expected, "{context}: get {wanted:?}");
    }

    /// Checks a new view of a writer, which may not have seen the latest version, and may hold it.
    pub async fn check_writer(&mut self, role: Role) {
        let view = self.stream(role).writer().view().await.unwrap();
        let version = view.snapshot().version().get() as usize;
        let expected = self.versions[version].state.with(self.setup, &self.stream(role).tail);
        self.check_view(&view, &expected, &format!("a view of {role:?}")).await;

        if self.rng.u8(..3) == 0 {
            self.held_views.push(HeldView { view, expected });
            self.release_views(MAX_HELD_VIEWS).await;
        }
    }

    /// Checks the oldest held views once more and drops them, until only `kept` are left.
    pub async fn release_views(&mut self, kept: usize) {
        while self.held_views.len() > kept {
            let HeldView { view, expected } = self.held_views.remove(0);
            self.check_view(&view, &expected, "a held view").await;
            if self.generations_since(view.snapshot().version().get() as usize) > 0 {
                self.cases.insert(Case::ViewHeldAcrossChange);
            }
        }
    }

    /// Reads a few short pages, so that the cursor often stays inside a version.
    pub async fn read_some_changes(&mut self) {
        for _ in 0..self.rng.u8(1..4) {
            let max_changes = self.rng.usize(1..8);
            self.read_page(max_changes).await;
        }
    }

    pub async fn read_all_changes(&mut self) {
        while self.read_page(25).await {}
        self.follower.rows.sort();
        assert_eq!(self.follower.rows, self.latest().rows, "{}: the feed", self.context());
    }

    /// Resumes from the cursor's text, and applies one page. Returns false if there is none.
    async fn read_page(&mut self, max_changes: usize) -> bool {
        let cursor: Cursor = self.follower.cursor.to_string().parse().unwrap();
        let start = (cursor.next_version().get() as usize).min(self.latest_version());
        let options = FeedOptions::new().resume(cursor).max_changes(max_changes);
        let mut feed = self.rig.table.changes(options).await.unwrap();
        let page = Box::pin(feed.next_page()).await.unwrap();
        self.follower.cursor = feed.cursor().clone();

        let columns = self.latest().columns.clone();
        project(&mut self.follower.rows, &columns);
        let Some(page) = page else { return false };
        for index in 0..page.changes.num_rows() {
            self.apply_change(&page.changes, index, &columns);
        }
        if self.generations_since(start) > 0 {
            self.cases.insert(Case::FeedResumedAcrossChange);
        }
        true
    }

    fn apply_change(&mut self, changes: &RecordBatch, index: usize, columns: &[Column]) {
        let version = changes["version"].as_primitive::<UInt64Type>().value(index) as usize;
        let context = format!("{}, a change of version {version}", self.context());
        assert_ne!(self.versions[version].cause, Cause::Alteration, "{context}");

        let rows = &mut self.follower.rows;
        if let Some(before) = image(changes, "before", index, columns) {
            let Some(place) = rows.iter().position(|row| *row == before) else {
                panic!("{context}: {before:?} is not among {rows:?}");
            };
            rows.remove(place);
        }
        rows.extend(image(changes, "after", index, columns));
    }
}

fn image(changes: &RecordBatch, name: &str, index: usize, columns: &[Column]) -> Option<Row> {
    let images = changes[name].as_struct();
    if images.is_null(index) {
        return None;
    }
    from_batch(columns, &RecordBatch::from(images.slice(index, 1))).pop()
}
