//! Data files: writing them, and reading just the rows and columns that are wanted.
//!
//! A Parquet file is cut into *row groups*. Each has one *column chunk* for each *leaf*, which is a
//! scalar column or a scalar inside a nested one, and each chunk is cut into *pages*.
//!
//! To read, [`footer`] loads a file's metadata, [`prune`] rules out rows that a predicate cannot
//! match, and [`read`] decodes the [`rows`] that are left. To write, [`rolling`] cuts a stream of
//! rows into files, each of which is encoded in memory and then stored whole.

mod bloom;
mod dictionary;
pub mod footer;
pub mod import;
pub mod legacy;
mod log_stats;
mod projection;
mod properties;
pub mod prune;
pub mod read;
pub mod rolling;
mod row_groups;
pub mod rows;
pub mod shard_writer;
mod statistics;
mod write;
