//! A durable Freshlake store in pure Rust: for each shard, a log of Arrow IPC messages.
//!
//! A [`LogStoreFactory`] writes the log. Any process can open it with a [`LogReader`], to query the
//! table with its tail or to follow it. [`ShardLog::read_raw`] returns frames as they were written,
//! without decoding them.
//!
//! A *frame* is one write: a checksummed header and an Arrow IPC record batch message. A *segment*
//! is one file of frames that share a schema. An *envelope* is the range from the least offset of
//! some rows to one past their greatest.
//!
//! ```
//! use freshlake_store_api::Offset;
//! use freshlake_store_log::LogReader;
//!
//! fn print_sizes(folder: &str) -> Result<(), Box<dyn std::error::Error>> {
//!     let reader = LogReader::open(folder)?;
//!     for shard in reader.shards()? {
//!         let log = reader.shard(&shard)?;
//!         let mut next = log.first_offset();
//!         while let Some(run) = log.read_raw(next, Offset::MAX, 1 << 20)? {
//!             println!("{shard} {}: {} bytes", run.envelope(), run.size_bytes());
//!             next = run.envelope().end();
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod append;
mod cache;
mod disk;
mod encoder;
mod factory;
mod folder;
mod format;
mod identity;
mod options;
mod raw;
mod reader;
mod recovery;
mod segment;
mod select;
mod shard;
mod window;

pub use bytes;

pub use factory::LogStoreFactory;
pub use options::LogOptions;
pub use raw::{FileRun, RawFrame, RawRun};
pub use reader::LogReader;
pub use shard::ShardLog;

/// What only Freshlake's own crates need. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::disk::Disk;
    pub use crate::reader::ReadOnlyTail;
}
