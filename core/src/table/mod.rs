//! A table as its Delta log describes it: settings, features, routing, and the state at a version.
//!
//! A [`Lake`] is an open table. It replays the [`log`] into a [`state::State`], which holds one
//! version's [`TableConfig`] and data files. Callers see a state as a [`snapshot::Snapshot`].

pub mod alteration;
pub mod config;
pub mod data_file;
pub mod definition;
pub mod features;
pub mod file_stats;
pub mod generation;
pub mod history;
pub mod lake;
mod layout;
pub mod log;
pub mod marker;
pub mod partition;
pub mod properties;
pub mod routing;
pub mod row_check;
pub mod rules;
pub mod shredding;
pub mod snapshot;
pub mod state;
pub mod write_batch;

pub use self::config::TableConfig;
pub use self::definition::{Mode, Routing};
pub use self::lake::Lake;
