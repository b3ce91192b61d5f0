//! How a repeated or killed ingest resumes, with no row lost and none doubled.
//!
//! # Positions
//!
//! The table knows a file by its absolute path, and keeps a [`Position`] for it: how many records
//! are ingested, and a *fingerprint* of them. Every write carries the position after its last
//! record, and a writer commits a write's rows and positions in one log entry. So at every version,
//! the table has the rows of exactly those records that the position counts, less the rejected ones.
//!
//! A run therefore starts a file like this:
//!
//! 1. It reads the position from a snapshot. A file that the table has never seen is at 0.
//! 2. It reads past that many records, and compares their fingerprint. For text that is a running
//!    hash of the header and the records, so the file may have grown. For Parquet and Arrow it is
//!    a hash of the file's bytes. If the fingerprint differs, the file has been replaced: the run
//!    stops, or starts again from 0 if its options say so.
//! 3. It writes the remaining records.
//!
//! With the tail in memory, that is all. A kill loses the uncommitted rows together with their
//! positions, so the next run reads those records again.
//!
//! # Two runs at once
//!
//! Before its first write, a run takes the writer's next offset as that of the file's next record,
//! and then checks that the file's position has not moved. A rival that has committed by then is
//! caught by that check. A rival that commits later has moved the watermarks of the shards that
//! the same records go to, so whichever of the two commits second is fenced.
//!
//! # Durable stores
//!
//! A durable store brings rows back after a kill, but not their positions, and it may bring back
//! only some shards' share of the last write. The table can then gain rows *past* the position.
//! The [`journal`] covers that gap:
//!
//! 1. Before a file's first row goes to the store, a commit marks the file as *open* on the store's
//!    tail. The position also holds the next record's offset, and a hash of the whole file.
//! 2. Each row's offset follows from that offset and its record's number.
//! 3. A run that finds a file open, with rows past its position, *replays* it before any other
//!    input: the same bytes give the same rows the same offsets, and each shard skips the offsets
//!    that it already has. Any other input would take those offsets, so it is refused until then.
//! 4. Once no row lies past the position, a commit closes the file.
//!
//! # Inputs that have no position
//!
//! With an offset column, rows are known by their own offsets and each shard skips those below its
//! watermark, so no position is kept. A pipe without one cannot be resumed, and is added whole.
//! The [`marks`] keep rows with their own offsets apart from rows that were assigned one.
//!
//! Positions and marks are all stored as the table's source positions, named
//! `ingest/1/<part>/<subject>`. Existing tables rely on those names and on the hashes.

pub mod journal;
pub mod marks;
mod position;
mod stored;

pub use self::position::{Position, ingested_files};
pub use self::stored::is_ingest_position;

/// Where a run takes up a source.
#[derive(Default)]
pub struct Start {
    pub position: Position,
    /// Rows past the position may be in the table or the tail, so they must get the same offsets.
    pub is_replay: bool,
}
