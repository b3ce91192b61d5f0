//! Merge rules: sequence columns, partial writes, aggregates, and keys that cross partitions.

mod aggregates;
mod candidates;
mod definitions;
mod format_versions;
mod partial;
mod partitions;
mod plugins;
mod sequence;
mod simulation;
mod tombstones;
