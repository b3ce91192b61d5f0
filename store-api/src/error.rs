//! How a store fails.

use std::any::Any;
use std::path::PathBuf;

use arrow::error::ArrowError;

use crate::{Offset, SegmentId, TableId};

/// The result of a store's call.
pub type StoreResult<T> = Result<T, StoreError>;

/// Why a store's call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields hold")]
pub enum StoreError {
    /// A file could not be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    /// Stored bytes are not what was written.
    #[error(
        "{location} is damaged: {reason}; restore it, or remove the store and replay the source"
    )]
    Corrupt { location: String, reason: String },
    /// Another writer has the store open.
    #[error(
        "{location} is in use by another writer; close that one, or give this one its own store"
    )]
    InUse { location: String },
    /// The store holds another table's tail.
    #[error(
        "{location} holds the tail of table {found}, not {expected}; give each table its own store"
    )]
    WrongTable { location: String, expected: TableId, found: TableId },
    /// A later release wrote the store.
    #[error("{location} has format version {found}, which this release cannot read; upgrade it")]
    NewerFormat { location: String, found: u32 },
    /// A read of a log starts below what it still holds.
    #[error(
        "offset {requested} is no longer in the log, which starts at {first}; read the earlier rows from the table"
    )]
    BelowRetention { requested: Offset, first: Offset },
    /// The segment was never sealed, or is reclaimed.
    #[error("the store holds no sealed segment {}", .0.get())]
    UnknownSegment(SegmentId),
    /// A call of the store panicked. The engine makes this error; a store has no need to.
    #[error("the store panicked in `{call}`: {message}")]
    #[non_exhaustive]
    Panicked { call: &'static str, message: String },
    /// An Arrow kernel failed, or a batch is not laid out as a stored batch.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// A failure of the store's own kind.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl StoreError {
    /// Wraps a failure of the store's own kind.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// From what `catch_unwind` caught in a call.
    #[doc(hidden)]
    pub fn panicked(call: &'static str, panic: &(dyn Any + Send)) -> Self {
        let message = match (panic.downcast_ref::<&str>(), panic.downcast_ref::<String>()) {
            (Some(message), _) => message,
            (_, Some(message)) => message.as_str(),
            (None, None) => "it gave no message",
        };
        Self::Panicked { call, message: message.into() }
    }

    /// For `map_err`: names the file that an I/O error is about.
    pub fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}
