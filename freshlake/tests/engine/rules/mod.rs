//! Merge rules: sequence columns, partial writes, aggregates, and keys that cross partitions.
//!
//! `rig.rs` and `stores.rs` hold what the other files share.

mod aggregates;
mod definitions;
mod format_versions;
mod partial;
mod partitions;
mod plugins;
mod rig;
mod sequence;
mod simulation;
mod stores;
mod tombstones;
