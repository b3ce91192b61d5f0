//! The names of tables, tails, shards and segments.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// A table's identity. A table that is deleted and created again at one path gets a new one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableId(Arc<str>);

impl TableId {
    /// The id with this text.
    pub fn new(id: impl Into<Arc<str>>) -> Self {
        Self(id.into())
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The identity of a factory's data. The table records which tail last moved each watermark, to
/// tell rows that it has committed from other rows with the same offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TailId(i64);

impl TailId {
    /// A new id. A durable store makes one with its folder, and keeps it there.
    pub fn random() -> Self {
        // `RandomState` is keyed by the operating system, so two processes do not agree.
        Self((RandomState::new().hash_one(std::process::id()) >> 1) as i64)
    }

    /// The id that [`TailId::get`] gave.
    pub const fn new(value: i64) -> Self {
        Self(value)
    }

    /// The value to persist.
    pub const fn get(self) -> i64 {
        self.0
    }
}

/// One of a partition's buckets, numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(u32);

impl Bucket {
    /// The bucket with this number.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A partition and a bucket: the unit that has one store, one writer and one watermark.
///
/// It displays as a relative path, such as `region=eu/bucket-3`, that is safe as a folder name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId {
    partition: Arc<str>,
    bucket: Bucket,
}

impl ShardId {
    /// The shard of this partition and bucket.
    pub fn new(partition: impl Into<Arc<str>>, bucket: Bucket) -> Self {
        Self { partition: partition.into(), bucket }
    }

    /// The shard that displays as `text`.
    pub fn parse(text: &str) -> Option<Self> {
        let (partition, bucket) = text.rsplit_once('/').unwrap_or(("", text));
        Some(Self::new(partition, Bucket(bucket.strip_prefix("bucket-")?.parse().ok()?)))
    }

    /// The partition's escaped folder, such as `region=eu/day=2026-01-01`. Empty if the table
    /// has no partition columns.
    pub fn partition(&self) -> &str {
        &self.partition
    }

    /// The bucket.
    pub fn bucket(&self) -> Bucket {
        self.bucket
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.partition.is_empty() { "" } else { "/" };
        write!(f, "{}{separator}bucket-{}", self.partition, self.bucket)
    }
}

/// A sealed segment's name, chosen by its store and unique until that store closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId(u64);

impl SegmentId {
    /// The id with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }
}
