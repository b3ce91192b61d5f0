//! Reads: views, scans and lookups over a snapshot and the tail.

pub mod counters;
mod file_split;
mod lookup;
pub mod plan;
pub mod scan;
pub mod shard_tail;
pub mod view;

pub use file_split::matching_rows;
