//! How a store fails.

use std::any::Any;
use std::path::PathBuf;

use arrow::error::ArrowError;

use crate::{Offset, SegmentId, TableId};

/// The result of a store's call.
pub type StoreResult<T> = Result<T, StoreError>;

/// Why a store's call failed.
///
/// A store wraps any failure that has no variant here with [`StoreError::other`].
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
    /// A later release wrote the store, in a format that this one does not know.
    #[error("{location} has format version {found}, which this release cannot read; upgrade it")]
    NewerFormat { location: String, found: u32 },
    /// A read of a log starts below the first offset that the log still holds.
    #[error(
        "offset {requested} is no longer in the log, which starts at {first}; read the earlier rows from the table"
    )]
    BelowRetention { requested: Offset, first: Offset },
    /// The segment was never sealed, or has been reclaimed.
    #[error("the store holds no sealed segment {}", .0.get())]
    UnknownSegment(SegmentId),
    /// A call of the store panicked. The engine makes this error; a store has no need to.
    #[error("the store panicked in `{call}`: {message}")]
    #[non_exhaustive]
    Panicked { call: &'static str, message: String },
    /// An Arrow kernel failed, or a batch is not laid out as a stored batch.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// Any other failure, such as an error of the database that the store is built on.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl StoreError {
    /// Wraps any error or message as [`StoreError::Other`], which displays it unchanged.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// The error for a panic that `catch_unwind` caught in the named call.
    #[doc(hidden)]
    pub fn panicked(call: &'static str, panic: &(dyn Any + Send)) -> Self {
        // The payload of `panic!` is a `&str` for a literal, and a `String` if it was formatted.
        let message = if let Some(&literal) = panic.downcast_ref::<&str>() {
            literal
        } else if let Some(formatted) = panic.downcast_ref::<String>() {
            formatted.as_str()
        } else {
            "it gave no message"
        };
        Self::Panicked { call, message: message.into() }
    }

    /// Returns a function, for `map_err`, that makes a [`StoreError::Io`] about this file.
    ///
    /// ```
    /// use std::path::Path;
    /// use freshlake_store_api::{StoreError, StoreResult};
    ///
    /// fn load(path: &Path) -> StoreResult<Vec<u8>> {
    ///     std::fs::read(path).map_err(StoreError::io(path))
    /// }
    /// ```
    pub fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

/// A store opens files for as long as it lives, and the program may change its working folder meanwhile.
pub fn absolute(folder: impl Into<PathBuf>) -> Result<PathBuf, StoreError> {
    let folder = folder.into();
    std::path::absolute(&folder).map_err(StoreError::io(folder))
}
