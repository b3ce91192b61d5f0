//! A prepared value that stays in this process.

use std::sync::Arc;

use freshlake_core::internal::index::HidingKeys;
use freshlake_store_api::ShardId;
use freshlake_store_api::internal::Keys;

use crate::positions::Positions;
use crate::prepared::{Contents, LayoutMark, Prepared, Range};

/// A prepared value whose deleted keys may be in memory alone.
///
/// It cannot be serialised or turned into a [`Prepared`]: another process would commit its files
/// without its deletes.
pub struct LocalValue {
    contents: Arc<Contents>,
    /// One for each range.
    keys: Vec<HeldKeys>,
}

/// The keys of a range that are in memory.
pub enum HeldKeys {
    /// Its deleted keys, if it has any, are in its side file.
    Nothing,
    Deleted(Keys),
    /// Those that it deletes and those that it upserts. They remember where they were found.
    All(Vec<Arc<HidingKeys>>),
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
    pub fn new(contents: Contents, keys: Vec<HeldKeys>) -> Self {
        Self { contents: Arc::new(contents), keys }
    }

    pub fn header(&self) -> Header<'_> {
        let Contents { table, writer, tail, layout, positions, .. } = &*self.contents;
        Header { table, writer, tail: *tail, layout, positions }
    }

    pub fn number(&self) -> u64 {
        self.contents.number
    }

    /// Oldest first.
    pub fn ranges(&self) -> impl Iterator<Item = (&Range, &HeldKeys)> {
        self.contents.ranges.iter().zip(&self.keys)
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        self.contents.ranges.iter().filter_map(|range| ShardId::parse(&range.shard))
    }
}

impl From<&Prepared> for LocalValue {
    fn from(value: &Prepared) -> Self {
        let contents = value.contents().clone();
        let keys = contents.ranges.iter().map(|_| HeldKeys::Nothing).collect();
        Self { contents, keys }
    }
}
