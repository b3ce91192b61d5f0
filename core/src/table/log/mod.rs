//! The Delta log: its actions, its files, and replaying them.

pub mod action;
pub mod checkpoint;
pub mod commit;
pub mod corrections;
pub mod dv_path;
pub mod listing;
pub mod replay;
pub mod tombstones;
