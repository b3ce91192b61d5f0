//! Staged rows: files that belong to no writer, and the terms on which they are committed.

use std::sync::Arc;

use freshlake_core::internal::envelope::Format;
use freshlake_core::internal::error::corrupt;
use freshlake_core::internal::write_batch::{Expected, PositionChange};
use freshlake_core::{Result, TableDefinition};
use freshlake_store_api::TailId;
use serde::{Deserialize, Serialize};

use crate::prepared::{LayoutMark, Range};

const FORMAT: Format = Format { name: "a staged write", magic: *b"FLSW", version: 1 };

/// Rows that are written to files, but not yet part of the table.
///
/// It is small, and can be stored or sent to another process as [bytes](Self::to_bytes). If it is
/// never committed, vacuum removes its files once they are older than the table's retention.
#[derive(Clone, Debug)]
#[must_use = "its rows are not in the table until it is committed"]
pub struct Staged {
    pub(crate) contents: Arc<StagedContents>,
}

/// What a staged value holds. Its JSON is the stored format, so no field can be renamed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StagedContents {
    /// The id of the table.
    pub table: String,
    pub layout: LayoutMark,
    /// Whether the caller chose the buckets, which the layout does not tell.
    pub caller_routing: bool,
    pub rows: u64,
    /// Oldest first. Their offsets only order the files, and bind no watermark.
    pub ranges: Vec<Range>,
}

impl Staged {
    /// How many rows were staged, counting deletes and rows that later ones replace.
    pub fn rows(&self) -> u64 {
        self.contents.rows
    }

    /// Encodes the value, with a format version and a checksum. Every later release reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let json = serde_json::to_vec(&self.contents).expect("it has only string keys");
        FORMAT.seal(&json)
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
        Ok(Self { contents })
    }
}

/// What a commit of [`Staged`] values checks and records, and whether it replaces the table's rows.
///
/// With an [epoch](Self::epoch) or a [checked position](Self::move_position), the commit can be
/// repeated after any error without doubling a row. With neither, it cannot.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CommitOptions {
    pub(crate) positions: Vec<PositionChange>,
    pub(crate) epoch: Option<ApplicationEpoch>,
    pub(crate) overwrites: bool,
    pub(crate) definition: Option<TableDefinition>,
    pub(crate) discarded_tail: Option<TailId>,
}

#[derive(Clone, Debug)]
pub struct ApplicationEpoch {
    pub application: String,
    pub epoch: i64,
}

impl CommitOptions {
    /// Adds the rows, and checks nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records that an application has committed this epoch, such as a job's id and the number of
    /// its batch. If the table has that epoch or a later one, the commit does nothing.
    pub fn epoch(self, application: impl Into<String>, epoch: i64) -> Self {
        Self { epoch: Some(ApplicationEpoch { application: application.into(), epoch }), ..self }
    }

    /// Moves a source's position, which must stand at `from`: `None` if it has none yet. Otherwise
    /// the commit fails with [`PositionMoved`](freshlake_core::Error::PositionMoved), as it does
    /// when it is repeated after it has landed.
    pub fn move_position(mut self, source: impl Into<String>, from: Option<i64>, to: i64) -> Self {
        let from = Expected::Exactly(from);
        self.positions.push(PositionChange { source: source.into(), from, to });
        self
    }

    /// Also removes every row that the table had. With no values, that is a truncate. Watermarks,
    /// positions and epochs stay, so no source is read again by itself.
    pub fn overwrite(self) -> Self {
        Self { overwrites: true, ..self }
    }

    /// [Overwrites](Self::overwrite), and replaces the table's columns, key and properties too. The
    /// values must have been staged [for this definition](crate::StageOptions::definition). Open
    /// writers whose rows no longer fit are stopped.
    ///
    /// A table that has watermarks keeps its key, mode, partition columns, buckets and routing,
    /// since those give the watermarks their meaning.
    pub fn redefine(self, definition: TableDefinition) -> Self {
        Self { definition: Some(definition), ..self.overwrite() }
    }

    /// Records that the uncommitted rows in a durable store are not wanted, because their source
    /// will be read again. The next writer to open that store drops them. No writer may have it
    /// open now.
    #[doc(hidden)]
    pub fn discard_tail(self, tail: TailId) -> Self {
        Self { discarded_tail: Some(tail), ..self }
    }
}
