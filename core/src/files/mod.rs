//! The files that a table's log names: Parquet data, deletion vectors, and the key index over them.
//!
//! None of these files changes once it is written, so whatever is decoded from one may be cached
//! under its path.
//!
//! A row's *position* is its number in its data file, counted from zero. Deleted rows are counted
//! too, so a position never changes. Deletion vectors and the key index both name rows by position.

pub mod checksum;
pub mod deletion_vector;
pub mod index;
pub mod parquet;
pub mod tombstones;
pub mod written;
