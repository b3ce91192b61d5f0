//! Where a feed starts, what it shows, and how large its pages are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use freshlake_core::internal::error::invalid_argument;
use freshlake_core::{Error, Result, Version};
use xxhash_rust::xxh3::xxh3_64;

use crate::Cursor;

const DEFAULT_MAX_CHANGES: usize = 1000;
const DEFAULT_MAX_PAGE_BYTES: usize = 4 << 20;

/// What happened to a row between two versions.
///
/// It is displayed as its [`name`](Self::name), and parses from exactly that text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ChangeKind {
    /// The row is new. The change has only an `after` image.
    Insert,
    /// The row's key stayed and its values changed. The change has both images.
    ///
    /// Only keyed tables have updates. In an append table, an updated row is a delete and an insert.
    Update,
    /// The row is gone. The change has only a `before` image.
    Delete,
}

impl ChangeKind {
    /// The kind as it appears in a page's `op` column: `insert`, `update` or `delete`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for ChangeKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Insert, Self::Update, Self::Delete]
            .into_iter()
            .find(|kind| kind.name() == text)
            .ok_or_else(|| invalid_argument("the operations are insert, update and delete"))
    }
}

/// Where a feed starts.
#[derive(Clone, Debug)]
pub enum Start {
    /// After the version that is the latest when the feed is opened.
    Now,
    Version(Version),
    Cursor(Cursor),
}

/// Where a [`ChangeFeed`](crate::ChangeFeed) starts and ends, which changes it shows, and how large
/// its pages are.
///
/// Of [`start_now`](Self::start_now), [`start_at`](Self::start_at) and [`resume`](Self::resume),
/// the last one called applies. The options are checked against the table when the feed is opened.
#[derive(Clone, Debug)]
#[must_use]
pub struct FeedOptions {
    pub(crate) start: Start,
    pub(crate) last: Option<Version>,
    pub(crate) is_net: bool,
    pub(crate) columns: Option<Vec<String>>,
    kinds: Option<BTreeSet<ChangeKind>>,
    /// The values that pass, for each filtered partition column.
    pub(crate) partitions: BTreeMap<String, BTreeSet<String>>,
    pub(crate) max_changes: usize,
    pub(crate) max_page_bytes: usize,
    pub(crate) is_exact: bool,
}

impl FeedOptions {
    /// Options for every change of every commit, from the table's creation on.
    pub fn new() -> Self {
        Self {
            start: Start::Version(Version::new(0)),
            last: None,
            is_net: false,
            columns: None,
            kinds: None,
            partitions: BTreeMap::new(),
            max_changes: DEFAULT_MAX_CHANGES,
            max_page_bytes: DEFAULT_MAX_PAGE_BYTES,
            is_exact: false,
        }
    }

    /// Shows only the commits that are made after the feed is opened.
    pub fn start_now(self) -> Self {
        Self { start: Start::Now, ..self }
    }

    /// Starts with the changes that this version made.
    ///
    /// It may be the next version to be committed. With a later one, opening the feed fails with
    /// [`Error::VersionUnavailable`].
    pub fn start_at(self, version: impl Into<Version>) -> Self {
        Self { start: Start::Version(version.into()), ..self }
    }

    /// Continues from the cursor of an earlier page or baseline.
    ///
    /// The columns, kinds, partitions and [`net`](Self::net) must be set as they were then, or
    /// opening the feed fails with [`Error::CursorOfAnotherFilter`]. The page sizes may differ.
    /// With another table's cursor it fails with [`Error::CursorOfAnotherTable`].
    pub fn resume(self, cursor: Cursor) -> Self {
        Self { start: Start::Cursor(cursor), ..self }
    }

    /// Ends with the changes that this version made. It need not be committed yet.
    pub fn end_at(self, version: impl Into<Version>) -> Self {
        Self { last: Some(version.into()), ..self }
    }

    /// Shows one difference for the whole range, instead of one for each commit.
    ///
    /// The range ends at the version given to [`end_at`](Self::end_at) or at the latest, whichever
    /// is earlier, and all its changes are labelled with that version. A row that is inserted and
    /// deleted again within the range does not appear.
    pub fn net(self) -> Self {
        Self { is_net: true, ..self }
    }

    /// Narrows the `before` and `after` images to these columns, in this order.
    ///
    /// A change to another column still appears. Opening the feed fails if a name is not a column.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        Self { columns: Some(names), ..self }
    }

    /// Shows only the changes of these kinds.
    pub fn kinds(self, kinds: impl IntoIterator<Item = ChangeKind>) -> Self {
        Self { kinds: Some(kinds.into_iter().collect()), ..self }
    }

    /// Shows only the partitions in which `column` has this value. The empty string stands for null.
    ///
    /// Call it again to allow another value of the same column, or to filter by another column as
    /// well. Opening the feed fails with [`Error::InvalidArgument`] if the column is not a partition
    /// column, or the value does not fit its type.
    pub fn partition(mut self, column: impl Into<String>, value: impl Into<String>) -> Self {
        let values = self.partitions.entry(column.into()).or_default();
        values.insert(value.into());
        self
    }

    /// Limits a page to this many changes. The default is 1,000, and zero counts as one.
    pub fn max_changes(self, changes: usize) -> Self {
        Self { max_changes: changes.max(1), ..self }
    }

    /// Limits the rows of a page to about this many bytes. The default is 4 MiB.
    ///
    /// A change that is larger than the limit gets a page to itself.
    pub fn max_page_bytes(self, bytes: u64) -> Self {
        let max_page_bytes = usize::try_from(bytes.max(1)).unwrap_or(usize::MAX);
        Self { max_page_bytes, ..self }
    }

    /// Takes the exact path for every commit. The changes are the same, which tests check with this.
    #[doc(hidden)]
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    pub(crate) fn keeps_kind(&self, kind: ChangeKind) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }

    /// A hash of the options that a cursor is tied to. Stored cursors hold it, so it must stay as
    /// `docs/formats/cursor.md` specifies it.
    pub(crate) fn filter_hash(&self) -> u64 {
        let kind_names: Option<Vec<&str>> =
            self.kinds.as_ref().map(|kinds| kinds.iter().map(|kind| kind.name()).collect());
        let filter = serde_json::json!([self.is_net, self.columns, kind_names, self.partitions]);
        xxh3_64(filter.to_string().as_bytes())
    }
}

impl Default for FeedOptions {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_parses_only_from_its_exact_name() {
        let cases = [
            ("insert", Some(ChangeKind::Insert)),
            ("update", Some(ChangeKind::Update)),
            ("delete", Some(ChangeKind::Delete)),
            ("Insert", None),
            ("upsert", None),
            ("", None),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse::<ChangeKind>().ok(), expected, "{text}");
        }
    }

    #[test]
    fn the_filter_hash_is_that_of_the_specified_json() {
        let new = FeedOptions::new;
        let cases = [
            (new(), "[false,null,null,{}]"),
            (new().start_now().max_changes(5).max_page_bytes(9).exact(), "[false,null,null,{}]"),
            (new().net(), "[true,null,null,{}]"),
            (new().columns(["b", "a"]), r#"[false,["b","a"],null,{}]"#),
            (
                new().kinds([ChangeKind::Delete, ChangeKind::Update, ChangeKind::Insert]),
                r#"[false,null,["insert","update","delete"],{}]"#,
            ),
            (
                new().partition("y", "2").partition("x", "").partition("y", "1"),
                r#"[false,null,null,{"x":[""],"y":["1","2"]}]"#,
            ),
        ];
        for (options, json) in cases {
            assert_eq!(options.filter_hash(), xxh3_64(json.as_bytes()), "{json}");
        }
    }
}
