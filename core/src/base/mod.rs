//! The lowest layer, which knows nothing of tables: errors, limits, tasks, caches, storage, counters
//! and Arrow kernels.

pub mod budget;
pub mod bytes_reader;
pub mod cache;
pub mod counters;
pub mod dictionary;
pub mod env;
pub mod envelope;
pub mod error;
pub mod int96;
pub mod kernels;
pub mod limits;
pub mod location;
pub mod storage;
pub mod tasks;
pub mod version;

pub use self::error::{Error, Result, RowProblem};
pub use self::version::Version;
