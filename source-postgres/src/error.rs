//! What can go wrong, sorted by what to do about it.

use freshlake::ErrorKind;

use crate::decode::Undecodable;

/// The result of a mirror's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a mirror stopped. No error loses or doubles a row, and none holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server's URL cannot be used.
    #[error("the PostgreSQL URL cannot be used: {reason}")]
    #[non_exhaustive]
    InvalidUrl {
        /// What is wrong with it.
        reason: String,
    },
    /// An option has a value that is not allowed.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidOption {
        /// Which, and what it must be.
        reason: String,
    },
    /// The server cannot be reached, or the connection was lost.
    #[error("no connection to PostgreSQL: {cause}")]
    #[non_exhaustive]
    Connection {
        /// What happened.
        cause: String,
    },
    /// The server, the user's rights or the credentials must be changed first.
    #[error("{problem}; {remedy}")]
    #[non_exhaustive]
    NotReady {
        /// What stands in the way.
        problem: String,
        /// What to change.
        remedy: String,
    },
    /// The server refused a statement.
    #[error("PostgreSQL says: {message} (SQLSTATE {code})")]
    #[non_exhaustive]
    Server {
        /// The error's five characters.
        code: String,
        /// The server's words.
        message: String,
    },
    /// The server sent what its protocol does not allow.
    #[error("a message from PostgreSQL cannot be understood: {reason}")]
    #[non_exhaustive]
    Protocol {
        /// What is wrong with it.
        reason: String,
    },
    /// The options choose no table that can be mirrored.
    #[error(
        "no table of the database can be mirrored; choose some that have a key, or name them as append-only"
    )]
    NoTables,
    /// Another process is using the slot, or writing the lake's record.
    #[error("another mirror is running with the slot `{slot}` or on this lake; stop it first")]
    #[non_exhaustive]
    AlreadyRunning {
        /// The slot's name.
        slot: String,
    },
    /// The server has a slot or a publication of this name that is not this lake's.
    #[error(
        "the server already has a slot or publication `{slot}`, which is not this lake's; choose another name, or remove the mirror that made it if its lake is gone"
    )]
    #[non_exhaustive]
    SlotTaken {
        /// The slot's name.
        slot: String,
    },
    /// The lake has a mirror with another slot than the options name.
    #[error(
        "this lake already has a mirror, with the slot `{slot}`; use that slot, or another lake"
    )]
    #[non_exhaustive]
    OtherSlot {
        /// The slot that the lake has.
        slot: String,
    },
    /// Changes that the lake lacks can no longer be read, or the lake is of another server.
    #[error(
        "the mirror cannot go on, because {reason}; remove it and start it again, which copies every table anew"
    )]
    #[non_exhaustive]
    CannotResume {
        /// What has happened to the server or the slot.
        reason: String,
    },
    /// A table's place in the lake has rows that no mirror put there.
    #[error(
        "the lake has a table for {table} that no mirror wrote; move it away, or use another lake"
    )]
    #[non_exhaustive]
    Occupied {
        /// The source table, as `schema.table`.
        table: String,
    },
    /// A value has no equal in its column's Delta type.
    #[error("a value of {table}.{column} {reason}; change the value, or mirror the column as text")]
    #[non_exhaustive]
    Value {
        /// The source table, as `schema.table`.
        table: String,
        /// The column's name.
        column: String,
        /// Why it is refused.
        reason: String,
    },
    /// The mirror's record in the lake is damaged, or is in a later release's format.
    #[error("the mirror's record {path} cannot be read: {reason}")]
    #[non_exhaustive]
    Record {
        /// Where it is.
        path: String,
        /// What is wrong with it, and the way out.
        reason: String,
    },
    /// Reading or writing one of the lake's tables failed.
    #[error("{table}: {source}")]
    #[non_exhaustive]
    InTable {
        /// The source table, as `schema.table`.
        table: String,
        /// The failure.
        source: Box<freshlake::Error>,
    },
    /// The lake's storage failed.
    #[error(transparent)]
    Table(#[from] freshlake::Error),
    /// A run that does not follow was asked to stop before its end.
    #[error("the mirror was stopped before it had caught up; run it again, and it goes on")]
    Stopped,
}

impl Error {
    /// Whether connecting again in a while may mend it.
    pub(crate) fn may_pass(&self) -> bool {
        let may_pass = |error: &freshlake::Error| {
            matches!(error.kind(), ErrorKind::Retry | ErrorKind::Unknown | ErrorKind::Reopen)
        };
        match self {
            Self::Connection { .. } | Self::AlreadyRunning { .. } => true,
            Self::Server { code, .. } => {
                // Lost connections, deadlocks, a lack of resources, objects in use, shutdowns and restarts.
                let passing = ["08", "40", "531", "532", "533", "55006", "55P03", "57"];
                passing.iter().any(|start| code.starts_with(start))
            }
            Self::InTable { source, .. } => may_pass(source),
            Self::Table(source) => may_pass(source),
            _ => false,
        }
    }

    /// Whether the server has text that it cannot convert to UTF-8.
    pub(crate) fn is_of_encoding(&self) -> bool {
        matches!(self, Self::Server { code, .. } if code == "22021" || code == "22P05")
    }

    pub(crate) fn not_ready(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::NotReady { problem: problem.into(), remedy: remedy.into() }
    }

    pub(crate) fn connection(cause: impl ToString) -> Self {
        Self::Connection { cause: cause.to_string() }
    }

    pub(crate) fn protocol(reason: impl ToString) -> Self {
        Self::Protocol { reason: reason.to_string() }
    }

    pub(crate) fn cannot_resume(reason: impl Into<String>) -> Self {
        Self::CannotResume { reason: reason.into() }
    }

    pub(crate) fn in_table(table: impl ToString, source: freshlake::Error) -> Self {
        Self::InTable { table: table.to_string(), source: Box::new(source) }
    }

    pub(crate) fn undecodable(table: impl ToString, problem: Undecodable) -> Self {
        match problem {
            Undecodable::Malformed(reason) => Self::protocol(reason),
            Undecodable::Refused { column, reason } => {
                Self::Value { table: table.to_string(), column, reason: reason.into() }
            }
        }
    }
}
