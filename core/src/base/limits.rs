//! The limits on input. `docs/limits.md` states them.

use super::{Error, Result};

/// The most bytes in one row. A writer refuses a batch with a larger one.
pub const MAX_ROW_BYTES: usize = 128 << 20;
/// The most columns in a table.
pub const MAX_COLUMNS: usize = 10_000;
/// How deep structs, arrays and maps may lie inside each other.
pub const MAX_NESTING: usize = 24;

/// How deep the operations of an expression may lie inside each other.
pub const MAX_EXPRESSION_DEPTH: usize = 64;
/// The most operators, names and brackets in the SQL text of an expression.
pub const MAX_EXPRESSION_OPERATORS: usize = 4096;
/// The most nodes in an expression, the values of its lists included.
pub const MAX_EXPRESSION_TERMS: usize = 1 << 20;

/// The most buckets in a partition.
pub const MAX_BUCKETS: u32 = 4096;
/// The most shards in which one writer holds uncommitted rows.
pub const MAX_OPEN_SHARDS: usize = 65_536;
/// The most bytes in an escaped `column=value`, which is what file systems allow in a folder name.
pub const MAX_PARTITION_FOLDER_BYTES: usize = 255;

/// How many rows reads and merges aim to put in a batch.
pub const BATCH_ROWS: usize = 8192;
/// How many bytes reads and merges aim to put in a batch, if its rows are wide.
pub const BATCH_BYTES: usize = 4 << 20;

/// Fails if `found` is over `limit`. The message starts with `what`.
pub fn check(what: &'static str, found: usize, limit: usize) -> Result<()> {
    if found > limit {
        return Err(Error::LimitExceeded { what, limit: limit as u64 });
    }
    Ok(())
}
