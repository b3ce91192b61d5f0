//! Every way in which Freshlake fails, sorted by what the caller does next.

mod constructors;
mod kind;

use std::sync::Arc;

use arrow::error::ArrowError;
use freshlake_store_api::{Offset, ShardId, StoreError};

pub use self::constructors::*;
pub use self::kind::ErrorKind;
use super::Version;

/// The result of a Freshlake call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. [`Error::kind`] says what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields hold")]
pub enum Error {
    /// The location holds no Delta log.
    #[error("there is no table at {location}; check the path, or create the table")]
    #[non_exhaustive]
    NotATable { location: String },
    /// The location already holds a table.
    #[error("there is already a table at {location}; open it, or choose another place")]
    #[non_exhaustive]
    AlreadyExists { location: String },
    /// The path or URL cannot be used.
    #[error("cannot use {location}: {reason}")]
    #[non_exhaustive]
    InvalidLocation { location: String, reason: String },
    /// A column, property or option is not allowed. `name` is the one at fault.
    #[error("invalid `{name}`: {reason}")]
    #[non_exhaustive]
    InvalidDefinition { name: String, reason: String },
    /// A batch does not fit the table's schema.
    #[error("column `{column}` {reason}")]
    #[non_exhaustive]
    SchemaMismatch { column: String, reason: String },
    /// A row, counted from 0 in its batch, cannot be stored.
    #[error("row {row}: {problem}")]
    #[non_exhaustive]
    InvalidRow { row: usize, problem: RowProblem },
    /// The arguments of a call do not fit each other or the table.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidArgument { reason: String },
    /// An expression does not parse, does not fit the schema, or fails on some row.
    #[error("invalid expression: {reason}")]
    #[non_exhaustive]
    InvalidExpression { reason: String },
    /// The input exceeds a documented limit.
    #[error("{what} is over the limit of {limit}")]
    #[non_exhaustive]
    LimitExceeded { what: &'static str, limit: u64 },
    /// The table uses a Delta feature that Freshlake lacks, or forbids the operation.
    #[error("cannot {action} this table because of `{feature}`: {reason}")]
    #[non_exhaustive]
    Unsupported { action: &'static str, feature: String, reason: &'static str },
    /// A later release wrote the data.
    #[error("{what} has format version {found}, which this release cannot read; upgrade Freshlake")]
    #[non_exhaustive]
    NewerFormat { what: String, found: u32 },
    /// The version is not yet committed, or its history is cleaned up.
    #[error("version {version} is not available: {reason}")]
    #[non_exhaustive]
    VersionUnavailable { version: Version, reason: String },
    /// The table was deleted, or deleted and created again, under this handle.
    #[error("the table at {location} was deleted or replaced; open it again")]
    #[non_exhaustive]
    TableReplaced { location: String },
    /// Another writer moved one of this writer's watermarks.
    #[error(
        "this writer is fenced: another moved the watermark of {shard} from {expected} to {found}; its uncommitted rows are not in the table, so open a new writer and replay them"
    )]
    #[non_exhaustive]
    Fenced { shard: ShardId, expected: Offset, found: Offset },

    /// A source's position is not where a write or a commit expected it, because another writer has
    /// taken the same rows. Like [`Fenced`](Self::Fenced), it keeps them from going in twice.
    #[error(
        "this write is fenced: it moves the position of `{name}` from {}, but that is {}; its rows are not in the table, so read the source again from the table's position",
        position_text(*expected),
        position_text(*found)
    )]
    #[non_exhaustive]
    PositionMoved { name: String, expected: Option<i64>, found: Option<i64> },
    /// A reopened store holds rows below a watermark that the writer of another store has moved.
    #[error(
        "the store holds rows of {shard} from offset {first}, but another store moved that watermark to {watermark}, so they may be different rows; if offsets identify rows, set `skip_replayed`, otherwise remove the store and replay its source"
    )]
    #[non_exhaustive]
    StaleTail { shard: ShardId, first: Offset, watermark: Offset },
    /// An earlier failure, or `close`, ended the writer.
    #[error(
        "the writer takes no more calls, because {cause}; open a new one and replay from the last committed position"
    )]
    #[non_exhaustive]
    WriterStopped { cause: String },
    /// The writer's memory budget stayed full.
    #[error(
        "the writer's memory budget of {budget_bytes} bytes stayed full; commit what it holds, then write the batch again"
    )]
    #[non_exhaustive]
    BudgetFull { budget_bytes: u64 },
    /// A commit lacks an earlier prepared value of the same writer.
    #[error(
        "prepared value {number} of writer {writer} is missing; pass every uncommitted value, in order"
    )]
    #[non_exhaustive]
    MissingPrepared { writer: String, number: u64 },
    /// A file that the log or a prepared value names is gone.
    #[error(
        "{path} is missing; if a prepared value names it, prepare again, otherwise it was vacuumed or must be restored"
    )]
    #[non_exhaustive]
    MissingFile { path: String },
    /// A store's commit readers did not yield as many rows as it sealed.
    #[error(
        "the store of {shard} sealed {sealed} rows but returned {returned}; nothing was published, and the store needs mending"
    )]
    #[non_exhaustive]
    RowCountMismatch { shard: ShardId, sealed: u64, returned: u64 },
    /// A store returned a batch in another layout than it was given.
    #[error("the store of {shard} returned a batch of the wrong schema: {reason}")]
    #[non_exhaustive]
    StoreSchema { shard: ShardId, reason: String },
    /// Storage did not say whether a commit landed. It may still land.
    #[error(
        "it is unknown whether version {version} was committed ({cause}); committing the same rows or prepared values again is safe, but look at the history before repeating an update, or a staged commit that has no epoch or position"
    )]
    #[non_exhaustive]
    CommitUnknown { version: Version, cause: String },
    /// A concurrent commit rules this one out. Nothing was changed.
    #[error("conflict with version {winner}: {reason}; plan the operation again")]
    #[non_exhaustive]
    Conflict { winner: Version, reason: String },
    /// The text is not a cursor that a change feed gave.
    #[error("the cursor is damaged or is no cursor; start again from a version or a baseline")]
    InvalidCursor,
    /// A cursor belongs to another table, or to one that was deleted and created again.
    #[error(
        "the cursor is of another table, or this one was created anew; start again from a baseline"
    )]
    CursorOfAnotherTable,
    /// A cursor was made under other filters.
    #[error(
        "the cursor was made with other columns, operations, partitions or net setting; use those, or start again"
    )]
    CursorOfAnotherFilter,
    /// Vacuum has removed the files from which a version's changes are read.
    #[error(
        "the changes of version {version} are gone, since their files were vacuumed; start again from a later version or a baseline"
    )]
    #[non_exhaustive]
    HistoryGone { version: Version },
    /// Stored bytes are not what was written.
    #[error("{path} is damaged: {reason}")]
    #[non_exhaustive]
    Corrupt { path: String, reason: String },
    /// The object store failed.
    #[error(transparent)]
    ObjectStore(#[from] object_store::Error),
    /// The tail's store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A writer's background work failed. Its rows are kept, and the work is tried again.
    #[error("background work failed, and this call did nothing: {0}")]
    Background(Arc<Error>),
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// A task panicked or its runtime shut down.
    #[error("a task ended early: {reason}")]
    #[non_exhaustive]
    Aborted { reason: String },
}

fn position_text(position: Option<i64>) -> String {
    position.map_or("unset".into(), |position| position.to_string())
}

/// Why a row cannot be stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields hold")]
pub enum RowProblem {
    /// A key column is null.
    #[error("key column `{column}` is null; every row needs its whole key")]
    #[non_exhaustive]
    NullKey { column: String },
    /// A column that is declared not null is null.
    #[error("column `{column}` is null, but is declared not null")]
    #[non_exhaustive]
    Null { column: String },
    /// An upsert has no value in the table's sequence column.
    #[error("sequence column `{column}` is null; every upsert needs a value to be ordered by")]
    #[non_exhaustive]
    NullSequence { column: String },
    /// A partial write leaves out a cell that every write needs.
    #[error(
        "column `{column}` is left out, but a partial write must give the key, the sequence column and every column that is not null"
    )]
    #[non_exhaustive]
    LeftOut { column: String },
    /// The old image of an update was sent to a table that has a sum.
    #[error("a table with a sum takes amounts to add, and not the old and new images of an update")]
    UpdateBeforeWithSum,
    /// The value cannot name a partition.
    #[error("the value of partition column `{column}` {reason}")]
    #[non_exhaustive]
    Partition { column: String, reason: &'static str },
    /// An update or a delete was sent to an append table.
    #[error("an append table takes only inserts; updates and deletes need a table with a key")]
    NotAnInsert,
    /// The offset is negative or `i64::MAX`.
    #[error("offset {offset} is not between 0 and 2^63 - 2")]
    #[non_exhaustive]
    InvalidOffset { offset: i64 },
    /// The offset is below its shard's next one.
    #[error(
        "offset {offset} is below {next}, the next one of {shard}; offsets must rise, or set `skip_replayed` to drop such rows"
    )]
    #[non_exhaustive]
    BackwardOffset { shard: ShardId, offset: i64, next: Offset },
    /// The caller's bucket is not one of the table's.
    #[error("bucket {bucket} is not below the table's {buckets} buckets")]
    #[non_exhaustive]
    NoSuchBucket { bucket: u32, buckets: u32 },
    /// The row is over the size limit.
    #[error("the row is larger than the limit of {limit_bytes} bytes")]
    #[non_exhaustive]
    TooLarge { limit_bytes: usize },
}
