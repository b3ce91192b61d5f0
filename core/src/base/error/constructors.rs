//! A function for each variant that Freshlake's other crates make.
//!
//! The variants are non-exhaustive, so that they may gain fields, and only this crate can write
//! them out. Each function is named after its variant, whose documentation says when it applies.

use std::fmt::Display;

use freshlake_store_api::{Offset, ShardId};

use super::{Error, RowProblem};
use crate::base::Version;

pub fn corrupt(path: impl Display, reason: impl Display) -> Error {
    Error::Corrupt { path: path.to_string(), reason: reason.to_string() }
}

pub fn invalid_argument(reason: impl Display) -> Error {
    Error::InvalidArgument { reason: reason.to_string() }
}

pub fn schema_mismatch(column: impl Display, reason: impl Display) -> Error {
    Error::SchemaMismatch { column: column.to_string(), reason: reason.to_string() }
}

pub fn invalid_definition(name: impl Display, reason: impl Display) -> Error {
    Error::InvalidDefinition { name: name.to_string(), reason: reason.to_string() }
}

pub fn invalid_expression(reason: impl Display) -> Error {
    Error::InvalidExpression { reason: reason.to_string() }
}

pub fn already_exists(location: impl Display) -> Error {
    Error::AlreadyExists { location: location.to_string() }
}

pub fn unsupported(action: &'static str, feature: impl Display, reason: &'static str) -> Error {
    Error::Unsupported { action, feature: feature.to_string(), reason }
}

pub fn version_unavailable(version: Version, reason: impl Display) -> Error {
    Error::VersionUnavailable { version, reason: reason.to_string() }
}

pub fn history_gone(version: Version) -> Error {
    Error::HistoryGone { version }
}

pub fn fenced(shard: ShardId, expected: Offset, found: Offset) -> Error {
    Error::Fenced { shard, expected, found }
}

pub fn position_moved(name: impl Display, expected: Option<i64>, found: Option<i64>) -> Error {
    Error::PositionMoved { name: name.to_string(), expected, found }
}

pub fn budget_full(budget_bytes: u64) -> Error {
    Error::BudgetFull { budget_bytes }
}

pub fn missing_prepared(writer: impl Display, number: u64) -> Error {
    Error::MissingPrepared { writer: writer.to_string(), number }
}

pub fn missing_file(path: impl Display) -> Error {
    Error::MissingFile { path: path.to_string() }
}

pub fn commit_unknown(version: Version, cause: impl Display) -> Error {
    Error::CommitUnknown { version, cause: cause.to_string() }
}

pub fn conflict(winner: Version, reason: impl Display) -> Error {
    Error::Conflict { winner, reason: reason.to_string() }
}

pub fn aborted(reason: impl Display) -> Error {
    Error::Aborted { reason: reason.to_string() }
}

pub fn stale_tail(shard: ShardId, first: Offset, watermark: Offset) -> Error {
    Error::StaleTail { shard, first, watermark }
}

pub fn writer_stopped(cause: impl Display) -> Error {
    Error::WriterStopped { cause: cause.to_string() }
}

pub fn invalid_row(row: usize, problem: RowProblem) -> Error {
    Error::InvalidRow { row, problem }
}

pub fn invalid_offset(offset: i64) -> RowProblem {
    RowProblem::InvalidOffset { offset }
}

pub fn backward_offset(shard: ShardId, offset: i64, next: Offset) -> RowProblem {
    RowProblem::BackwardOffset { shard, offset, next }
}

pub fn no_such_bucket(bucket: u32, buckets: u32) -> RowProblem {
    RowProblem::NoSuchBucket { bucket, buckets }
}

pub fn too_large(limit_bytes: usize) -> RowProblem {
    RowProblem::TooLarge { limit_bytes }
}
