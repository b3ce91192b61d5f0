//! The value that a prepare returns, and its bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::envelope::Format;
use freshlake_core::internal::error::corrupt;
use freshlake_core::internal::log::action::Add;
use freshlake_core::internal::schema::delta;
use freshlake_core::{Result, TableConfig};
use serde::{Deserialize, Serialize};

/// Where the side files of deleted keys lie, under the table.
pub const DELETES_FOLDER: &str = "_freshlake/deletes";

const FORMAT: Format = Format { name: "a prepared commit", magic: *b"FLPC", version: 1 };

/// A writer's sealed rows, written to files but not yet part of the table.
///
/// It is small, and can be stored or sent to another process as [bytes](Self::to_bytes). Commit a
/// writer's values in the order of their numbers; committing one twice does no harm.
#[derive(Clone, Debug)]
#[must_use = "its rows are not in the table until it is committed"]
pub struct Prepared(Arc<Contents>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub table: String,
    pub writer: String,
    pub number: u64,
    /// The id of the tail that the rows came from.
    pub tail: i64,
    pub layout: LayoutMark,
    /// Oldest first. A shard has one for each of its segments.
    pub ranges: Vec<Range>,
    pub positions: BTreeMap<String, i64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Range {
    pub shard: String,
    /// The shard's watermark before and after.
    pub follows: i64,
    pub end: i64,
    pub files: Vec<Add>,
    /// The side file of the keys that it deletes.
    pub deleted_keys: Option<String>,
}

/// Identifies the layout that files were written for, allowing for columns added since.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LayoutMark {
    columns: usize,
    checksum: u32,
}

impl LayoutMark {
    pub fn of(config: &TableConfig) -> Self {
        Self::of_first(config.schema().fields().len(), config)
    }

    fn of_first(columns: usize, config: &TableConfig) -> Self {
        let fields =
            delta::to_json(&config.schema().fields().iter().take(columns).cloned().collect());
        let layout = serde_json::json!([
            fields,
            config.partition_by(),
            config.key(),
            config.mode().to_string(),
            config.buckets()
        ]);
        Self { columns, checksum: crc32fast::hash(layout.to_string().as_bytes()) }
    }

    pub fn fits(&self, config: &TableConfig) -> bool {
        *self == Self::of_first(self.columns, config)
            && config.schema().fields().iter().skip(self.columns).all(|added| added.is_nullable())
    }
}

impl Prepared {
    pub(crate) fn new(contents: Contents) -> Self {
        Self(Arc::new(contents))
    }

    pub(crate) fn contents(&self) -> &Arc<Contents> {
        &self.0
    }
    /// The id of the writer instance that made it.
    pub fn writer(&self) -> &str {
        &self.contents().writer
    }

    /// Its place among that writer's values, from 1.
    pub fn number(&self) -> u64 {
        self.contents().number
    }

    /// Its bytes, with a format version and a checksum. Every later release reads them.
    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.seal(&serde_json::to_vec(self.contents()).expect("it has only string keys"))
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    ///
    /// # Errors
    /// If the bytes are damaged, or a later release wrote them in a newer format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(FORMAT.open(bytes, FORMAT.name)?)
            .map(Self)
            .map_err(|error| corrupt(FORMAT.name, error))
    }
}
