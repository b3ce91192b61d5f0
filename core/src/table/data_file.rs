//! A data file, as the log describes it.

use std::sync::{Arc, OnceLock};

use freshlake_store_api::Bucket;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::base::Result;
use crate::table::file_stats::{self, FileStats};
use crate::table::log::action::{Add, DvDescriptor, Remove};
use crate::table::{Routing, TableConfig, partition};

/// Every file that we write has this tag: its bucket, or `*` if it may hold rows of any.
pub const BUCKET_TAG: &str = "freshlake.bucket";
/// The [`Keying`] that the bucket, the order and the key sidecar hold for.
pub const KEYING_TAG: &str = "freshlake.keying";
/// `true` if the rows are in key order.
pub const SORTED_TAG: &str = "freshlake.sorted";

/// The CRC-32 of the whole file, in hexadecimal.
pub const CHECKSUM_TAG: &str = "freshlake.crc32";

#[derive(Debug)]
pub struct DataFile {
    pub add: Add,
    /// Not URI-encoded.
    pub path: Arc<str>,
    /// Its partition's folder as we spell it, wherever the file lies.
    pub partition: Arc<str>,
    /// `None` if it may hold rows of every bucket, as other writers' files do.
    pub bucket: Option<Bucket>,
    /// What the key index knows it by: its path, unless its sidecar is of another key.
    pub index_name: Arc<str>,
    is_ours: bool,
    is_sorted: bool,
    rows: OnceLock<Option<u64>>,
    stats: OnceLock<FileStats>,
}

/// How a table finds a key's rows: its key, and the buckets that keys are routed to.
///
/// Another engine can change the properties that say so. A file written before that is treated as
/// one from another writer, which may hold any key in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keying {
    key_checksum: u32,
    buckets: u32,
    is_hashed: bool,
}

impl Keying {
    pub fn of(config: &TableConfig) -> Self {
        Self {
            key_checksum: crc32fast::hash(config.key().join("\0").as_bytes()),
            buckets: config.buckets(),
            is_hashed: config.routing() == Routing::Hash,
        }
    }

    /// Such as `1c291ca3/4/hash`.
    pub fn to_tag(self) -> String {
        let routing = if self.is_hashed { "hash" } else { "caller" };
        format!("{:08x}/{}/{routing}", self.key_checksum, self.buckets)
    }

    fn from_tag(tag: &str) -> Option<Self> {
        let mut parts = tag.split('/');
        Some(Self {
            key_checksum: u32::from_str_radix(parts.next()?, 16).ok()?,
            buckets: parts.next()?.parse().ok()?,
            is_hashed: parts.next()? == "hash",
        })
    }
}

impl DataFile {
    pub fn new(add: Add, config: &TableConfig) -> Result<Self> {
        let path: Arc<str> = decode_path(&add.path).into();
        // Tags describe the bytes that we wrote, so they say nothing of a file that they were copied to.
        let is_ours = add.tags.contains_key(BUCKET_TAG) && first_offset_in_name(&path).is_some();
        let tag = |name: &str| add.tags.get(name).filter(|_| is_ours);

        let now = Keying::of(config);
        let then = add.tags.get(KEYING_TAG).and_then(|tag| Keying::from_tag(tag)).unwrap_or(now);
        let has_same_key = then.key_checksum == now.key_checksum;
        let bucket = tag(BUCKET_TAG)
            .and_then(|tag| tag.parse().ok())
            .filter(|&bucket| then == now && bucket < config.buckets());
        let index_name = if has_same_key {
            path.clone()
        } else {
            format!("{path}#{:08x}", now.key_checksum).into()
        };
        Ok(Self {
            path,
            index_name,
            is_ours,
            is_sorted: has_same_key && tag(SORTED_TAG).is_some_and(|tag| tag == "true"),
            partition: partition::folder_of_values(
                &config.internal.partition_fields,
                &add.partition_values,
            )?
            .into(),
            bucket: bucket.map(Bucket::new),
            rows: OnceLock::new(),
            stats: OnceLock::new(),
            add,
        })
    }

    #[must_use]
    pub fn with_dv(&self, deletion_vector: Option<DvDescriptor>) -> Self {
        Self {
            add: Add { deletion_vector, ..self.add.clone() },
            path: self.path.clone(),
            partition: self.partition.clone(),
            bucket: self.bucket,
            index_name: self.index_name.clone(),
            is_ours: self.is_ours,
            is_sorted: self.is_sorted,
            rows: self.rows.clone(),
            stats: OnceLock::new(),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    pub fn is_sorted(&self) -> bool {
        self.is_sorted
    }

    /// The CRC-32 that the file was written with, if we wrote it.
    pub fn checksum(&self) -> Option<u32> {
        let tag = self.add.tags.get(CHECKSUM_TAG).filter(|_| self.is_ours)?;
        u32::from_str_radix(tag, 16).ok()
    }

    /// Physical rows, deleted ones included.
    pub fn rows(&self) -> Option<u64> {
        *self.rows.get_or_init(|| file_stats::rows(self.add.stats.as_deref()?))
    }

    pub fn deleted_rows(&self) -> u64 {
        self.add.deletion_vector.as_ref().map_or(0, |dv| dv.cardinality)
    }

    pub fn stats(&self, config: &TableConfig) -> &FileStats {
        self.stats.get_or_init(|| FileStats::parse(self, &config.internal.full_schema))
    }

    pub fn has_dv(&self, dv: Option<&DvDescriptor>) -> bool {
        fn identity(dv: &DvDescriptor) -> (&str, &str, Option<u32>) {
            (&dv.storage_type, &dv.path_or_inline_dv, dv.offset)
        }
        self.add.deletion_vector.as_ref().map(identity) == dv.map(identity)
    }

    /// The action that removes the file as it stands, deletion vector included.
    pub fn to_remove(&self, now_ms: i64, data_change: bool) -> Remove {
        Remove {
            path: self.add.path.clone(),
            deletion_timestamp: Some(now_ms),
            data_change,
            extended_file_metadata: Some(true),
            partition_values: Some(self.add.partition_values.clone()),
            size: Some(self.add.size),
            tags: self.add.tags.clone(),
            deletion_vector: self.add.deletion_vector.clone(),
        }
    }
}

/// The offset that leads the name of a file of ours; `None` for any other name.
pub fn first_offset_in_name(path: &str) -> Option<i64> {
    let name = path.rsplit('/').next()?;
    name.strip_prefix("part-")?.get(..19)?.parse().ok()
}

pub fn decode_path(encoded: &str) -> String {
    percent_decode_str(encoded).decode_utf8_lossy().into_owned()
}

pub fn encode_path(path: &str) -> String {
    const ENCODED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'=');
    utf8_percent_encode(path, ENCODED).to_string()
}
