//! The value that a prepare returns, and its bytes.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use freshlake_core::internal::envelope::Format;
use freshlake_core::internal::error::corrupt;
use freshlake_core::internal::log::action::Add;
use freshlake_core::internal::schema::delta;
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::{OffsetRange, ShardId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::positions::Positions;

/// Version 2 adds checked positions and unfolded writes, which a reader of version 1 would pass over.
const FORMAT: Format = Format { name: "a prepared commit", magic: *b"FLPC", version: 2 };
const FIRST_FORMAT: Format = Format { version: 1, ..FORMAT };

/// A writer's sealed rows, written to files but not yet part of the table.
///
/// It is small, and can be stored or sent to another process as [bytes](Self::to_bytes). Commit a
/// writer's values in the order of their numbers; committing one twice does no harm.
#[derive(Clone, Debug)]
#[must_use = "its rows are not in the table until it is committed"]
pub struct Prepared(Arc<Contents>);

/// What a prepared value holds. Its JSON is the stored format, so no field can be renamed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    /// The id of the table.
    pub table: String,
    /// The id of the writer instance.
    pub writer: String,
    pub number: u64,
    /// The id of the tail that the rows came from.
    pub tail: i64,
    pub layout: LayoutMark,
    /// Oldest first. A shard has one for each of its segments.
    pub ranges: Vec<Range>,
    #[serde(flatten)]
    pub positions: Positions,
}

/// The files that one sealed segment of a shard became.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Range {
    pub shard: String,
    /// The watermark that the shard must have before the commit.
    pub follows: i64,
    /// The watermark that it has afterwards.
    pub end: i64,
    pub files: Vec<Add>,
    /// The side file of the keys that it deletes.
    pub deleted_keys: Option<String>,
    /// The side files of its writes, if those are [folded](crate::folds) at the commit. It then has
    /// no other files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Add>,
    /// Data files whose rows may yet [lose to the sequence rule](crate::folds::candidates). It then
    /// has no other files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Add>,
}

impl Range {
    /// A range that changes no row.
    pub fn empty(shard: &ShardId, offsets: OffsetRange) -> Self {
        Self {
            shard: shard.to_string(),
            follows: offsets.begin().get(),
            end: offsets.end().get(),
            files: Vec::new(),
            deleted_keys: None,
            writes: Vec::new(),
            candidates: Vec::new(),
        }
    }

    /// Its data files, or the side files of its writes.
    pub fn parquet_files(&self) -> impl Iterator<Item = &Add> {
        self.files.iter().chain(&self.candidates).chain(&self.writes)
    }

    /// Whether it has files whose effect depends on the committed rows.
    pub fn is_unfolded(&self) -> bool {
        !self.writes.is_empty() || !self.candidates.is_empty()
    }
}

/// Identifies the layout that files were written for, allowing for columns added and nulls allowed since.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LayoutMark {
    /// How many columns the table had.
    columns: usize,
    /// Covers those columns, the partition columns, the key, the mode, the number of buckets, and any
    /// sequence column, aggregates or generation.
    checksum: u32,
    /// The positions of the columns outside the key that were not null.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    not_null: Vec<usize>,
}

impl LayoutMark {
    pub fn of(config: &TableConfig) -> Self {
        let fields = config.schema().fields();
        let is_not_null = |column: &usize| {
            !fields[*column].is_nullable() && !config.internal.key_columns.contains(column)
        };
        let not_null = (0..fields.len()).filter(is_not_null).collect();
        Self { columns: fields.len(), checksum: Self::checksum(fields, config), not_null }
    }

    /// The checksum that the table would have with these columns.
    fn checksum(columns: &Fields, config: &TableConfig) -> u32 {
        let fields = delta::to_json(columns);
        let mut layout = vec![
            json!(fields),
            json!(config.partition_by()),
            json!(config.key()),
            json!(config.mode().to_string()),
            json!(config.buckets()),
        ];
        let rules = &config.internal.rules;
        if rules.has_sequence_or_aggregate() {
            layout.push(json!(rules.describe()));
        }
        let generation = config.internal.generation.number;
        if generation > 0 {
            layout.push(json!(generation));
        }
        crc32fast::hash(json!(layout).to_string().as_bytes())
    }

    /// Whether files written for this layout can join the table. They can if it has at most gained
    /// nullable columns since, or allows nulls in more.
    pub fn fits(&self, config: &TableConfig) -> bool {
        let Some((first, added)) = config.schema().fields().split_at_checked(self.columns) else {
            return false;
        };
        let as_written = |(column, field): (usize, &FieldRef)| {
            let was_nullable = field.is_nullable() && !self.not_null.contains(&column);
            field.as_ref().clone().with_nullable(was_nullable)
        };
        let first: Fields = first.iter().enumerate().map(as_written).collect();
        self.checksum == Self::checksum(&first, config)
            && added.iter().all(|field| field.is_nullable())
    }
}

impl Prepared {
    pub(crate) fn new(contents: Contents) -> Self {
        Self(Arc::new(contents))
    }

    pub(crate) fn contents(&self) -> &Arc<Contents> {
        &self.0
    }

    /// The id of the writer that made the value. A writer gets a new id each time it is opened.
    pub fn writer(&self) -> &str {
        &self.contents().writer
    }

    /// The value's place among that writer's values, counted from 1 and without gaps.
    pub fn number(&self) -> u64 {
        self.contents().number
    }

    /// Encodes the value, with a format version and a checksum. Every later release reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self.contents()).expect("it has only string keys");
        let Contents { positions, ranges, .. } = &**self.contents();
        let needs_version_2 =
            !positions.expected.is_empty() || ranges.iter().any(Range::is_unfolded);
        let format = if needs_version_2 { FORMAT } else { FIRST_FORMAT };
        format.seal(&json)
    }

    /// Decodes what [`to_bytes`](Self::to_bytes) gave.
    ///
    /// # Errors
    /// - [`Corrupt`](freshlake_core::Error::Corrupt) if the bytes are damaged.
    /// - [`NewerFormat`](freshlake_core::Error::NewerFormat) if they are in a later release's
    ///   format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let json = FORMAT.open(bytes, FORMAT.name)?;
        let contents = serde_json::from_slice(json).map_err(|error| corrupt(FORMAT.name, error))?;
        Ok(Self(contents))
    }
}
