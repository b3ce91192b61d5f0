//! Keeping rows that bring their own offsets apart from rows that are assigned one.
//!
//! A row without an offset takes the table's next one. A source that later sent a row of its own
//! with that offset would have it skipped as a repeat. So the table records both whether an offset
//! column feeds it, and how far offsets have been assigned.

use freshlake::{Snapshot, WriteBatch};

use super::position::NEXT_OFFSET;
use super::stored;

const OFFSET_COLUMN: &str = "offset-column";

/// Marks the table as fed by this offset column.
pub fn mark_offset_column(batch: WriteBatch, column: &str) -> WriteBatch {
    batch.source_position(stored::name(OFFSET_COLUMN, column), 1)
}

/// The offset column that feeds the table, if one does.
pub fn offset_column(snapshot: &Snapshot) -> Option<&str> {
    stored::subjects(snapshot, OFFSET_COLUMN).first().map(|&(column, _)| column)
}

/// Records how far offsets have been assigned to rows from pipes. A file's position does the same
/// for its rows.
pub fn mark_assigned(batch: WriteBatch, next_offset: i64) -> WriteBatch {
    batch.source_position(stored::name(NEXT_OFFSET, "-"), next_offset)
}

/// One past the last offset that a row was assigned because it came without one.
pub fn assigned_end(snapshot: &Snapshot) -> i64 {
    stored::subjects(snapshot, NEXT_OFFSET).into_iter().map(|(_, end)| end).max().unwrap_or(0)
}
