//! Changing a table: `alter` and `restore`.
//!
//! `tables.rs` holds what the other files share.

mod buckets;
mod feed;
mod keys;
mod recovery;
mod refusals;
mod restores;
mod rewrites;
mod simulation;
mod tables;
mod tombstones;
mod writers;
