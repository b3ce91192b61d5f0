//! Sorting errors by what the caller does next.

use std::io;

use freshlake_store_api::StoreError;

use super::Error;

/// What a caller does about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Correct the input. The call changed nothing.
    Input,
    /// Make the call again.
    Retry,
    /// The call may have taken effect. A commit of rows can be made again, but an update cannot.
    Unknown,
    /// Open the table or the writer again, and replay from the last committed position.
    Reopen,
    /// Stored data, or a store plugin, needs repair.
    Corrupt,
    /// This release cannot do it.
    Unsupported,
}

impl Error {
    /// What the caller should do about this error.
    ///
    /// Later releases may add variants, so match on the kind to handle every error.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NotATable { .. }
            | Self::AlreadyExists { .. }
            | Self::InvalidLocation { .. }
            | Self::InvalidDefinition { .. }
            | Self::SchemaMismatch { .. }
            | Self::InvalidRow { .. }
            | Self::InvalidArgument { .. }
            | Self::InvalidExpression { .. }
            | Self::LimitExceeded { .. }
            | Self::VersionUnavailable { .. }
            | Self::MissingPrepared { .. }
            | Self::InvalidCursor
            | Self::CursorOfAnotherTable
            | Self::CursorOfAnotherFilter
            | Self::HistoryGone { .. }
            | Self::StaleTail { .. }
            | Self::Arrow(_) => ErrorKind::Input,

            Self::BudgetFull { .. } | Self::Conflict { .. } | Self::Aborted { .. } => {
                ErrorKind::Retry
            }

            Self::CommitUnknown { .. } => ErrorKind::Unknown,

            Self::TableReplaced { .. }
            | Self::Fenced { .. }
            | Self::PositionMoved { .. }
            | Self::WriterStopped { .. } => ErrorKind::Reopen,

            Self::MissingFile { .. }
            | Self::RowCountMismatch { .. }
            | Self::StoreSchema { .. }
            | Self::Corrupt { .. } => ErrorKind::Corrupt,

            Self::Unsupported { .. } | Self::NewerFormat { .. } => ErrorKind::Unsupported,

            Self::ObjectStore(error) => kind_of_object_store_error(error),
            Self::Store(error) => kind_of_store_error(error),
            Self::Background(cause) => cause.kind(),
        }
    }
}

fn kind_of_object_store_error(error: &object_store::Error) -> ErrorKind {
    let is_denied = matches!(
        error,
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. }
    );
    if is_denied || is_lasting_io_failure(error) { ErrorKind::Input } else { ErrorKind::Retry }
}

fn kind_of_store_error(error: &StoreError) -> ErrorKind {
    match error {
        StoreError::Io { cause, .. } if is_lasting_io_failure(cause) => ErrorKind::Input,
        StoreError::WrongTable { .. } | StoreError::BelowRetention { .. } => ErrorKind::Input,
        StoreError::Corrupt { .. } => ErrorKind::Corrupt,
        StoreError::NewerFormat { .. } => ErrorKind::Unsupported,
        _ => ErrorKind::Reopen,
    }
}

/// Whether a failure comes from a path or a permission, which trying again does not change.
fn is_lasting_io_failure(error: &(dyn std::error::Error + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let mut io_errors = causes.filter_map(|cause| cause.downcast_ref::<io::Error>());
    io_errors.any(|io_error| {
        matches!(
            io_error.kind(),
            io::ErrorKind::NotADirectory
                | io::ErrorKind::IsADirectory
                | io::ErrorKind::PermissionDenied
                | io::ErrorKind::ReadOnlyFilesystem
                | io::ErrorKind::InvalidFilename
        )
    })
}
