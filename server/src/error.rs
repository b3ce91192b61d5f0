//! Why a server does not start or end well, and why a client's call fails.

use std::net::SocketAddr;

use freshlake_sql::TableName;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The result of a call of a [`Server`](crate::Server) or a [`Client`](crate::Client).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a server does not start or end well, or why a client's call fails.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is not on loopback, and there is no token. No socket was opened.
    #[error("other machines could reach {address}, so it needs a token")]
    #[non_exhaustive]
    NeedsToken {
        /// The address that was asked for.
        address: SocketAddr,
    },
    /// The address is not on loopback, and there is no TLS. No socket was opened.
    #[error("other machines could reach {address}, so it needs TLS")]
    #[non_exhaustive]
    NeedsTls {
        /// The address that was asked for.
        address: SocketAddr,
    },
    /// An option has a value that it cannot take.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidOption {
        /// Which one, and what it must be.
        reason: String,
    },
    /// The address is in use or not allowed, or the server's threads could not start.
    #[error("cannot listen on {address}: {source}")]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// What the system said.
        source: Cause,
    },
    /// A table's writer could not be opened on its log, or could not be closed. A log keeps its rows.
    #[error("the writer of {table} failed: {source}")]
    #[non_exhaustive]
    Writer {
        /// The table.
        table: TableName,
        /// Why it failed.
        source: Box<freshlake_sql::Error>,
    },
    /// A client could not connect.
    #[error("cannot connect to {url}")]
    #[non_exhaustive]
    Connect {
        /// The server's URL.
        url: String,
        /// Why it could not.
        source: Cause,
    },
    /// The server refused a client's statement, or the connection failed during it.
    #[error("{reason}")]
    #[non_exhaustive]
    Call {
        /// What the server or the connection said.
        reason: String,
    },
}

impl Error {
    pub(crate) fn invalid_option(reason: impl Into<String>) -> Self {
        Self::InvalidOption { reason: reason.into() }
    }

    pub(crate) fn of_writer(table: &TableName, error: impl Into<freshlake_sql::Error>) -> Self {
        Self::Writer { table: table.clone(), source: Box::new(error.into()) }
    }
}

/// The error and its causes. The transport's own message says no more than that it failed.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {}", with_causes(cause)),
        None => error.to_string(),
    }
}
