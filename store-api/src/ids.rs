//! The names of tables, tails, shards and segments.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// A table's identity. A table that is deleted and created again at one path gets a new one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableId(Arc<str>);

impl TableId {
    /// Wraps the text of an id, such as one that a store saved from [`as_str`](Self::as_str).
    pub fn new(id: impl Into<Arc<str>>) -> Self {
        Self(id.into())
    }

    /// The id as text. A durable store saves this, to recognise its table when it is reopened.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The identity of the data that a store factory holds.
///
/// The table records which tail last moved each watermark. That lets it tell rows that it has
/// committed from other rows that only have the same offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TailId(i64);

impl TailId {
    /// A new, random id. A durable store makes one when it creates its folder, and saves it there.
    pub fn random() -> Self {
        // `RandomState` is seeded by the operating system, so its hashes serve as random numbers.
        let random = RandomState::new().hash_one(std::process::id());

        // Dropping one bit keeps the id from being negative.
        Self((random >> 1) as i64)
    }

    /// Restores an id from the value that [`TailId::get`] gave.
    pub const fn new(value: i64) -> Self {
        Self(value)
    }

    /// The value to save, from which [`TailId::new`] restores the id.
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

    /// The bucket's number within its partition.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// No column's name is escaped to this, so no partition can be taken for a generation.
const GENERATION_PREFIX: &str = "@generation=";

/// A partition and a bucket: the unit that has one store, one writer and one watermark.
///
/// It displays as a relative path, such as `region=eu/bucket-3`, that is safe as a folder name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId {
    partition: Arc<str>,
    bucket: Bucket,
}

impl ShardId {
    /// The shard of a partition and a bucket. The partition is given as its escaped folder, just
    /// as [`partition`](Self::partition) returns it.
    pub fn new(partition: impl Into<Arc<str>>, bucket: Bucket) -> Self {
        Self { partition: partition.into(), bucket }
    }

    /// Reads a shard back from the text that it displays as.
    ///
    /// Returns `None` unless the last part of the path is `bucket-` and a number.
    pub fn parse(text: &str) -> Option<Self> {
        let (partition, bucket) = text.rsplit_once('/').unwrap_or(("", text));
        let digits = bucket.strip_prefix("bucket-")?;
        let number = digits.parse().ok()?;
        Some(Self::new(partition, Bucket(number)))
    }

    /// The partition's escaped folder, such as `region=eu/day=2026-01-01`. Empty if the table
    /// has no partition columns.
    pub fn partition(&self) -> &str {
        &self.partition
    }

    /// The same shard under the name that stores know it by in one generation of its table, such as
    /// `@generation=2/bucket-3`. In generation 0 that is its plain name.
    ///
    /// A table starts a new generation when it is altered in a way that a store could not follow. A
    /// store need not know this: to it, the generation is one more partition folder.
    #[must_use]
    #[doc(hidden)]
    pub fn in_generation(&self, number: u32) -> Self {
        let (_, plain) = self.split_generation();
        match plain.partition() {
            _ if number == 0 => plain,
            "" => Self::new(format!("{GENERATION_PREFIX}{number}"), self.bucket),
            partition => Self::new(format!("{GENERATION_PREFIX}{number}/{partition}"), self.bucket),
        }
    }

    /// The generation in a store's name for a shard, and the plain name that its watermark has.
    #[doc(hidden)]
    pub fn split_generation(&self) -> (u32, Self) {
        let split = self.partition.strip_prefix(GENERATION_PREFIX).and_then(|rest| {
            let (number, partition) = rest.split_once('/').unwrap_or((rest, ""));
            Some((number.parse().ok()?, Self::new(partition, self.bucket)))
        });
        split.unwrap_or_else(|| (0, self.clone()))
    }

    /// The bucket within the partition.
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
    /// The id with this number. A store may number its segments in any way that never repeats.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The number that the store chose.
    pub const fn get(self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_parses_from_what_it_displays() {
        let cases = [
            ("", 0, "bucket-0"),
            ("region=eu", 3, "region=eu/bucket-3"),
            ("region=eu/place=a%2Fb", 10, "region=eu/place=a%2Fb/bucket-10"),
        ];
        for (partition, bucket, text) in cases {
            let shard = ShardId::new(partition, Bucket::new(bucket));
            assert_eq!(shard.to_string(), text);
            assert_eq!(ShardId::parse(text), Some(shard));
        }
    }

    #[test]
    fn a_shard_survives_its_name_in_a_generation() {
        let cases = [
            (0, "day=1/bucket-2", "day=1/bucket-2"),
            (1, "bucket-0", "@generation=1/bucket-0"),
            (12, "generation=3/bucket-2", "@generation=12/generation=3/bucket-2"),
        ];
        for (number, shard, name) in cases {
            let shard = ShardId::parse(shard).unwrap();
            assert_eq!(shard.in_generation(number).to_string(), name);
            assert_eq!(shard.in_generation(number).split_generation(), (number, shard));
        }
    }

    #[test]
    fn a_path_that_does_not_end_in_a_bucket_is_no_shard() {
        for text in ["", "region=eu", "bucket-", "bucket--1", "bucket-1/", "bucket-4294967296"] {
            assert_eq!(ShardId::parse(text), None, "{text:?}");
        }
    }
}
