//! Data files: writing them, and reading just the rows and columns that are wanted.

pub mod bloom;
pub mod dictionary;
pub mod footer;
pub mod import;
pub mod legacy;
pub mod prune;
pub mod read;
pub mod rolling;
mod row_groups;
pub mod rows;
mod write;
