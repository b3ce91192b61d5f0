//! A prepared value that stays in this process.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::index::HidingKeys;
use freshlake_store_api::ShardId;
use freshlake_store_api::internal::Keys;

use crate::positions::Positions;
use crate::prepared::{Contents, LayoutMark, Prepared, Range};

/// A prepared value whose deleted keys or unfolded writes may be in memory alone.
///
/// It cannot be serialised or turned into a [`Prepared`]: another process would commit its files
/// without them.
pub struct LocalValue {
    contents: Arc<Contents>,
    /// One for each range.
    held: Vec<Held>,
}

/// What of a range is in memory.
#[derive(Clone)]
pub enum Held {
    /// Its deleted keys or its unfolded writes, if it has any, are in side files.
    Nothing,
    DeletedKeys(Keys),
    /// Those that it deletes and those that it upserts. They remember where they were found.
    AllKeys(Vec<Arc<HidingKeys>>),
    /// Its unfolded writes, as lists of stored batches that are each in key order.
    Writes(Vec<Vec<RecordBatch>>),
}

/// Whose value it is, and what a commit records for it.
pub struct Header<'a> {
    pub table: &'a str,
    pub writer: &'a str,
    pub tail: i64,
    pub layout: &'a LayoutMark,
    pub positions: &'a Positions,
}

impl LocalValue {
    pub fn new(contents: Contents, held: Vec<Held>) -> Self {
        Self { contents: Arc::new(contents), held }
    }

    pub fn header(&self) -> Header<'_> {
        let Contents { table, writer, tail, layout, positions, .. } = &*self.contents;
        Header { table, writer, tail: *tail, layout, positions }
    }

    pub fn number(&self) -> u64 {
        self.contents.number
    }

    /// Oldest first.
    pub fn ranges(&self) -> impl Iterator<Item = (&Range, &Held)> {
        self.contents.ranges.iter().zip(&self.held)
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        self.contents.ranges.iter().filter_map(|range| ShardId::parse(&range.shard))
    }
}

impl From<&Prepared> for LocalValue {
    fn from(value: &Prepared) -> Self {
        let contents = value.contents().clone();
        let held = contents.ranges.iter().map(|_| Held::Nothing).collect();
        Self { contents, held }
    }
}
