//! Reads: views, scans and lookups over a snapshot and the tail.

pub mod counters;
mod file_split;
pub mod get;
mod lookup;
mod needs;
pub mod plan;
pub mod scan;
pub mod shard_tail;
pub mod view;

pub use file_split::matching_rows;
