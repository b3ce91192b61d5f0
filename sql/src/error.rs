//! Why a statement fails.

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

use crate::TableName;

/// The most tables that an error lists.
const MAX_LISTED: usize = 10;

/// The result of a call of a [`Catalog`](crate::Catalog) or a [`Session`](crate::Session).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a statement fails.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The catalog has no table of this name.
    #[error("there is no table `{name}`; {}", list(.known))]
    #[non_exhaustive]
    NoTable {
        /// The name, as the statement has it.
        name: String,
        /// The tables that there are.
        known: Vec<TableName>,
    },
    /// The statement, its parameters or a name must be corrected. Nothing is changed.
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong, and what to do.
        reason: String,
    },
    /// The statement could reach outside the lake or change a setting, and was not run.
    #[error(
        "this statement is not allowed; only queries, INSERT, UPDATE and DELETE are, and each is a transaction of its own"
    )]
    NotAllowed,
    /// An `UPDATE` or `DELETE` failed for one row of its parameters, after it was committed for those before.
    #[error("{source} (at row {} of the parameters; the statement is committed for those before)", .done + 1)]
    #[non_exhaustive]
    Partway {
        /// For how many rows it is committed.
        done: usize,
        /// Why the next one failed.
        source: Box<Error>,
    },
    /// A table could not be read or written.
    #[error(transparent)]
    Table(#[from] freshlake::Error),
    /// DataFusion could not parse, plan or run the statement.
    #[error(transparent)]
    DataFusion(#[from] DataFusionError),
}

impl Error {
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into() }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::DataFusion(error.into())
    }
}

fn list(tables: &[TableName]) -> String {
    let names: Vec<String> = tables.iter().take(MAX_LISTED).map(ToString::to_string).collect();
    match tables.len() {
        0 => "there are no tables yet, or the lake's folder is misspelled".into(),
        1..=MAX_LISTED => format!("the tables are {}", names.join(", ")),
        _ => format!("SHOW TABLES lists them all, among them {}", names.join(", ")),
    }
}
