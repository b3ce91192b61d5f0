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
//! A kill loses the uncommitted rows together with their positions, so the next run reads those
//! records again. To read a whole file [`again`], a run first sets its position back.
//!
//! A file that was found in a folder also gets a *stamp* once all its records are written: a hash of
//! its size and its time or ETag. While the stamp stays the same, the file is not opened again.
//!
//! # Two runs at once
//!
//! Each write *moves* the position from where the last one left it, and the table refuses the commit
//! if the position is somewhere else by then. So of two runs that read the same records, only one
//! commits them. The other starts that file again from the new position.
//!
//! # Durable stores
//!
//! A durable store brings rows back after a kill, but not their positions. The writer knows that rows
//! which came with a moved position can be read again, and drops them when it reopens the store. So
//! a file resumes in the same way with any store, or with none.
//!
//! Release 0.1.0 committed such rows instead, and kept a [`journal`] to find them again. That is now
//! only read, to finish what that release left.
//!
//! # Inputs that have no position
//!
//! With an offset column, rows are known by their own offsets and each shard skips those below its
//! watermark, so no position is kept. A pipe without one cannot be resumed, and is added whole.
//! The [`marks`] keep rows with their own offsets apart from rows that were assigned one.
//!
//! Positions and marks are all stored as the table's source positions, named
//! `ingest/1/<part>/<subject>`. Existing tables rely on those names and on the hashes.

pub mod again;
pub mod journal;
pub mod marks;
pub mod offsets;
mod position;
pub mod stored;

pub use self::marks::{has_offset_column, open_writer};
pub use self::position::{Position, Recorded, ingested_files};
pub use self::stored::is_ingest_position;
