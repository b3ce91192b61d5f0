//! The contract between Freshlake and the stores that hold its *tail*: the rows that are
//! written, and queryable, but not yet committed.
//!
//! A store plugin implements three traits. A [`StoreFactory`] opens one [`RealtimeStore`] per
//! shard, and a store hands out immutable [`StoreView`]s. For a durable store, the [`framed`] module
//! implements the last two.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | Shard | One bucket of one partition. It has one writer, one store and one watermark |
//! | Offset | A row's place in its shard's stream. Offsets rise, and may have gaps |
//! | Envelope | The range from the least offset of some rows to one past their greatest |
//! | Watermark | One past the shard's last committed offset |
//! | Building segment | The rows that a store has been given since it last sealed |
//! | Sealed segment | Rows that were frozen together so that they can be committed |
//! | Reclaim | To free rows that are committed |
//!
//! # The life of a row in a store
//!
//! 1. [`RealtimeStore::write`] adds it to the building segment. Every view that is acquired from
//!    then on has it.
//! 2. [`RealtimeStore::seal_for_commit`] freezes that segment.
//! 3. [`RealtimeStore::create_commit_readers`] streams the segment to the engine, which commits it
//!    to the table.
//! 4. [`RealtimeStore::advance_committed_offset`] reports the new watermark. The store may reclaim
//!    the row once no view holds it.
//!
//! # Reading
//!
//! A store need not filter or project rows itself. [`ReadRequest::apply`] does both:
//!
//! ```
//! use std::sync::Arc;
//! use freshlake_store_api::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
//! use freshlake_store_api::{KIND_COLUMN, OFFSET_COLUMN, Offset, OffsetRange, ReadRequest};
//!
//! let stored = RecordBatch::try_from_iter([
//!     (KIND_COLUMN, Arc::new(Int8Array::from(vec![0, 0, 3])) as ArrayRef),
//!     (OFFSET_COLUMN, Arc::new(Int64Array::from(vec![10, 20, 30]))),
//!     ("id", Arc::new(Int64Array::from(vec![7, 8, 7]))),
//! ])?;
//! let from_20 = OffsetRange::starting_at(Offset::new(20).unwrap());
//! assert_eq!(ReadRequest::new(from_20).apply(&stored)?.num_rows(), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod blocking;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
pub mod framed;
mod gather;
mod ids;
mod keys;
mod offset;
mod order;
mod predicate;
mod request;
mod search;
mod statistics;
mod store;
mod value;

pub use arrow;
pub use async_trait::async_trait;
pub use futures;

pub use batch::{KIND_COLUMN, OFFSET_COLUMN, RowKind, StoredBatch};
pub use blocking::blocking;
pub use error::{StoreError, StoreResult};
pub use ids::{Bucket, SegmentId, ShardId, TableId, TailId};
pub use offset::{Offset, OffsetRange};
pub use order::RowOrder;
pub use predicate::{Comparison, Predicate};
pub use request::ReadRequest;
pub use statistics::{BatchStatistics, ColumnStatistics, Statistics};
pub use store::{
    BatchStream, Durability, Footprint, RealtimeStore, SealedSegment, ShardSpec, StoreFactory,
    StoreView, StoredShard, Usage,
};
pub use value::Value;

/// What only Freshlake's own crates need. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::batch::{SYSTEM_COLUMNS, batch_bytes, kinds, offsets};
    pub use crate::error::absolute;
    pub use crate::gather::Gather;
    pub use crate::keys::{Key, Keys, is_key_type};
    pub use crate::order::sort_by_key;
}
