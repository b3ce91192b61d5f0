//! The limits on input. `docs/limits.md` states them.

use crate::base::{Error, Result};

/// The most bytes in one row.
pub const MAX_ROW_BYTES: usize = 128 << 20;
/// The most columns in a table.
pub const MAX_COLUMNS: usize = 10_000;
/// How deep structs, arrays and maps may lie inside each other.
pub const MAX_NESTING: usize = 24;
pub const MAX_EXPRESSION_DEPTH: usize = 64;
pub const MAX_EXPRESSION_OPERATORS: usize = 4096;
pub const MAX_EXPRESSION_TERMS: usize = 1 << 20;
pub const MAX_BUCKETS: u32 = 4096;
pub const MAX_OPEN_SHARDS: usize = 65_536;
/// What file systems allow in one folder name.
pub const MAX_PARTITION_FOLDER_BYTES: usize = 255;

/// The size of the batches that reads and merges yield.
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 4 << 20;

pub fn check(what: &'static str, found: usize, limit: usize) -> Result<()> {
    if found > limit { Err(Error::LimitExceeded { what, limit: limit as u64 }) } else { Ok(()) }
}
