//! Reads: views, scans and lookups over a snapshot and the tail that is pinned on top of it.

mod file_split;
mod get;
mod lookup;
mod needs;
pub mod plan;
pub mod plugin;
pub mod scan;
pub mod shard_tail;
pub mod stored;
pub mod verify;
pub mod view;

pub use file_split::matching_rows;
