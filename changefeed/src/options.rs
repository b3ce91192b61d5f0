//! Where a feed starts, what it shows, and how large its pages are.

use std::collections::{BTreeMap, BTreeSet};

use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::partition::{PartitionValues, folder_of_values};
use freshlake_core::{Result, TableConfig, Version};

use crate::Cursor;

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ChangeKind {
    /// It has only an after image.
    Insert,
    /// It has both images. Only keyed tables have updates.
    Update,
    /// It has only a before image.
    Delete,
}

impl ChangeKind {
    /// How a page's `op` column spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl std::fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl std::str::FromStr for ChangeKind {
    type Err = freshlake_core::Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Insert, Self::Update, Self::Delete]
            .into_iter()
            .find(|kind| kind.name() == text)
            .ok_or_else(|| invalid_argument("the operations are insert, update and delete"))
    }
}

#[derive(Clone, Debug)]
pub enum Start {
    Now,
    Version(Version),
    Cursor(Cursor),
}

/// The settings of a [`ChangeFeed`](crate::ChangeFeed).
#[derive(Clone, Debug)]
#[must_use]
pub struct FeedOptions {
    pub(crate) start: Start,
    pub(crate) last: Option<Version>,
    pub(crate) is_net: bool,
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) kinds: Option<BTreeSet<ChangeKind>>,
    partitions: BTreeMap<String, BTreeSet<String>>,
    pub(crate) max_changes: usize,
    pub(crate) max_page_bytes: usize,
    pub(crate) is_exact: bool,
}

impl FeedOptions {
    /// Every change of every commit, from the table's creation on.
    pub fn new() -> Self {
        Self {
            start: Start::Version(Version::new(0)),
            last: None,
            is_net: false,
            columns: None,
            kinds: None,
            partitions: BTreeMap::new(),
            max_changes: 1000,
            max_page_bytes: 4 << 20,
            is_exact: false,
        }
    }

    /// Starts after the latest version.
    pub fn start_now(self) -> Self {
        Self { start: Start::Now, ..self }
    }

    /// Starts with this version's changes.
    pub fn start_at(self, version: impl Into<Version>) -> Self {
        Self { start: Start::Version(version.into()), ..self }
    }

    /// Goes on after a page. The filters and [`net`](Self::net) must be as they were.
    pub fn resume(self, cursor: Cursor) -> Self {
        Self { start: Start::Cursor(cursor), ..self }
    }

    /// Ends with this version's changes.
    pub fn end_at(self, version: impl Into<Version>) -> Self {
        Self { last: Some(version.into()), ..self }
    }

    /// One difference from the start to the last or latest version, instead of one for each commit.
    pub fn net(self) -> Self {
        Self { is_net: true, ..self }
    }

    /// Images have only these columns. A change to another column still shows.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Only changes of these kinds.
    pub fn kinds(self, kinds: impl IntoIterator<Item = ChangeKind>) -> Self {
        Self { kinds: Some(kinds.into_iter().collect()), ..self }
    }

    /// Only partitions in which a column has this value, or any other that is given for it. The
    /// empty string stands for null.
    pub fn partition(mut self, column: impl Into<String>, value: impl Into<String>) -> Self {
        self.partitions.entry(column.into()).or_default().insert(value.into());
        self
    }

    /// A page has at most this many changes: 1,000 by default. Zero counts as one.
    pub fn max_changes(self, changes: usize) -> Self {
        Self { max_changes: changes.max(1), ..self }
    }

    /// A page's images have about this many bytes at most: 4 MiB by default. A larger change comes alone.
    pub fn max_page_bytes(self, bytes: u64) -> Self {
        Self { max_page_bytes: bytes.max(1).try_into().unwrap_or(usize::MAX), ..self }
    }

    /// Takes the exact path for every commit. The changes are the same.
    #[doc(hidden)]
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    /// Cursors hold it, so it never changes.
    pub(crate) fn filter_hash(&self) -> u64 {
        let kinds = self
            .kinds
            .as_ref()
            .map(|kinds| kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>());
        xxhash_rust::xxh3::xxh3_64(
            serde_json::json!([self.is_net, self.columns, kinds, self.partitions])
                .to_string()
                .as_bytes(),
        )
    }

    /// For each filtered column, the folder names that pass.
    pub(crate) fn partition_folders(&self, config: &TableConfig) -> Result<Vec<Vec<String>>> {
        let folders = |(column, values): (&String, &BTreeSet<String>)| {
            let field = config
                .internal
                .partition_fields
                .iter()
                .find(|field| field.name() == column)
                .ok_or_else(|| invalid_argument(format!("`{column}` is not a partition column")))?;
            let folder = |value: &String| {
                folder_of_values(
                    std::slice::from_ref(field),
                    &PartitionValues::from([(column.clone(), Some(value.clone()))]),
                )
            };
            values
                .iter()
                .map(|value| {
                    folder(value).map_err(|_| {
                        invalid_argument(format!("`{value}` is not a value of `{column}`"))
                    })
                })
                .collect()
        };
        self.partitions.iter().map(folders).collect()
    }
}

impl Default for FeedOptions {
    fn default() -> Self {
        Self::new()
    }
}
