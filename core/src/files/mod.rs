//! The files that a table's log names: Parquet data, deletion vectors, and the key index over them.

pub mod checksum;
pub mod deletion_vector;
pub mod index;
pub mod parquet;
pub mod written;
