//! The library's errors as the exceptions of `freshlake.errors`.

use std::ffi::CString;

use freshlake::ErrorKind;
use freshlake::arrow::error::ArrowError;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(freshlake.errors, CommitUnknownError);
import_exception!(freshlake.errors, CorruptError);
import_exception!(freshlake.errors, ForkError);
import_exception!(freshlake.errors, FreshlakeError);
import_exception!(freshlake.errors, FreshlakeWarning);
import_exception!(freshlake.errors, InputError);
import_exception!(freshlake.errors, PositionMovedError);
import_exception!(freshlake.errors, ReopenError);
import_exception!(freshlake.errors, RetryableError);
import_exception!(freshlake.errors, TableExistsError);
import_exception!(freshlake.errors, TableNotFoundError);
import_exception!(freshlake.errors, UnsupportedError);

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An exception. It is a type of this crate's, so that `?` can make one from the library's errors.
#[derive(Debug)]
pub struct Error(pub PyErr);

pub fn invalid(reason: impl Into<String>) -> Error {
    InputError::new_err(reason.into()).into()
}

/// Gives a `FreshlakeWarning` from any thread. Where nothing could be raised or shown, it is printed.
pub fn warn(message: &str) {
    let text = CString::new(message.replace('\0', "")).unwrap_or_default();
    let warned =
        Python::try_attach(|py| PyErr::warn(py, &py.get_type::<FreshlakeWarning>(), &text, 1));
    if !matches!(warned, Some(Ok(()))) {
        eprintln!("FreshlakeWarning: {message}");
    }
}

impl From<Error> for PyErr {
    fn from(Error(exception): Error) -> Self {
        exception
    }
}

impl From<PyErr> for Error {
    fn from(exception: PyErr) -> Self {
        Self(exception)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        invalid(error.to_string())
    }
}

impl From<freshlake::store::StoreError> for Error {
    fn from(error: freshlake::store::StoreError) -> Self {
        freshlake::Error::from(error).into()
    }
}

impl From<freshlake::Error> for Error {
    fn from(error: freshlake::Error) -> Self {
        use freshlake::Error::{AlreadyExists, CommitUnknown, NotATable, PositionMoved};

        let message = error.to_string();
        Self(match (&error, error.kind()) {
            (AlreadyExists { .. }, _) => TableExistsError::new_err(message),
            (CommitUnknown { .. }, _) => CommitUnknownError::new_err(message),
            (NotATable { .. }, _) => TableNotFoundError::new_err(message),
            (PositionMoved { .. }, _) => PositionMovedError::new_err(message),
            (_, ErrorKind::Corrupt) => CorruptError::new_err(message),
            (_, ErrorKind::Input) => InputError::new_err(message),
            (_, ErrorKind::Reopen) => ReopenError::new_err(message),
            (_, ErrorKind::Retry) => RetryableError::new_err(message),
            (_, ErrorKind::Unsupported) => UnsupportedError::new_err(message),
            _ => FreshlakeError::new_err(message),
        })
    }
}

impl From<freshlake_ingest::Error> for Error {
    fn from(error: freshlake_ingest::Error) -> Self {
        use freshlake_ingest::Error::{Rejects, Table};

        match error {
            Table(error) => error.into(),
            Rejects(cause) => match cause.downcast::<PyErr>() {
                Ok(exception) => Self(*exception),
                Err(cause) => Self(FreshlakeError::new_err(cause.to_string())),
            },
            other => invalid(other.to_string()),
        }
    }
}
