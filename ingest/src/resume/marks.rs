//! Keeping rows that bring their own offsets apart from rows that are assigned one.
//!
//! With a durable store, a row without an offset takes the table's next one, and moves a watermark
//! past it. A source that later sent a row of its own
//! with that offset would have it skipped as a repeat. So the table records both whether an offset
//! column feeds it, and how far offsets have been assigned.
//!
//! A watermark means something only for the column and the buckets that it was reached with, so the
//! mark records both of those as well.

use freshlake::{Snapshot, WriteBatch};

use super::position::NEXT_OFFSET;
use super::stored;
use crate::decode::names::{are_alike, find_column};
use crate::error::{Error, OptionsError, Result};
use crate::message::Message;

const OFFSET_COLUMN: &str = "offset-column";

/// Marks the table as fed by this offset column, while it has this many buckets.
pub fn mark_offset_column(batch: WriteBatch, column: &str, buckets: u32) -> WriteBatch {
    batch.source_position(stored::name(OFFSET_COLUMN, column), i64::from(buckets))
}

/// Whether the table is marked as fed by this offset column.
pub fn is_marked(snapshot: &Snapshot, column: &str) -> bool {
    stored::subjects(snapshot, OFFSET_COLUMN).iter().any(|&(marked, _)| are_alike(marked, column))
}

/// For a run that moves watermarks: refuses it if its offsets cannot be compared with the table's watermarks.
pub fn check(snapshot: &Snapshot, offset_column: Option<&str>) -> Result<()> {
    let config = snapshot.config();
    let buckets = i64::from(config.buckets());
    for (marked, marked_buckets) in stored::subjects(snapshot, OFFSET_COLUMN) {
        let Some(given) = offset_column else {
            return Err(OptionsError::OffsetColumnRequired { column: marked.into() }.into());
        };

        // If the marked column is gone, another engine has renamed it, and the new name is taken.
        let has_marked_column = find_column(config.schema().fields(), marked).is_some();
        if has_marked_column && !is_marked(snapshot, given) {
            let error =
                OptionsError::OtherOffsetColumn { column: marked.into(), given: given.into() };
            return Err(error.into());
        }
        if marked_buckets != buckets {
            return Err(Error::CannotResume(Message::new(format!(
                "`freshlake.buckets` has changed from {marked_buckets} to {buckets} since the table was fed by the offset column `{marked}`, so old rows could replace newer ones; set it back to {marked_buckets}, or use a new table"
            ))));
        }
    }
    Ok(())
}

/// Records how far offsets have been assigned. Release 0.1.0 did the same in a file's position.
pub fn mark_assigned(batch: WriteBatch, next_offset: i64) -> WriteBatch {
    batch.source_position(stored::name(NEXT_OFFSET, "-"), next_offset)
}

/// One past the last offset that a row was assigned because it came without one.
pub fn assigned_end(snapshot: &Snapshot) -> i64 {
    stored::subjects(snapshot, NEXT_OFFSET).into_iter().map(|(_, end)| end).max().unwrap_or(0)
}
