//! A data file, as the log describes it.

use std::sync::{Arc, OnceLock};

use freshlake_store_api::Bucket;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::file_stats::{self, FileStats};
use super::log::action::{Add, DvDescriptor, Remove};
use super::{Routing, TableConfig, partition};
use crate::base::Result;
use crate::base::error::corrupt;
use crate::schema::mapping::ColumnMapping;

/// Every file that we write has this tag: its bucket, or `*` if it may hold rows of any.
pub const BUCKET_TAG: &str = "freshlake.bucket";
/// The `Keying` that the bucket, the order and the key sidecar hold for.
pub const KEYING_TAG: &str = "freshlake.keying";
/// `true` if the rows are in key order.
pub const SORTED_TAG: &str = "freshlake.sorted";
/// The CRC-32 of the whole file, in hexadecimal.
pub const CHECKSUM_TAG: &str = "freshlake.crc32";

/// The length of the offset in the name of one of our files.
const OFFSET_DIGITS: usize = 19;

/// An `add` action, with what its path and tags mean under the table's present settings.
#[derive(Debug)]
pub struct DataFile {
    pub add: Add,
    /// The path of `add`, without its URI encoding.
    pub path: Arc<str>,
    /// The folder that we would give its partition, wherever the file really lies.
    pub partition: Arc<str>,
    /// `None` if it may hold rows of every bucket, as other writers' files do.
    pub bucket: Option<Bucket>,
    /// What the key index knows it by: its path, unless its sidecar is of another key.
    pub index_name: Arc<str>,
    /// The column mapping of the version that the file is in.
    pub column_mapping: Option<Arc<ColumnMapping>>,
    is_ours: bool,
    is_sorted: bool,
    /// The row count and the bounds are each parsed from `add.stats` when first needed.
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

    /// The value of the [`KEYING_TAG`], such as `1c291ca3/4/hash`.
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
        if !config.internal.metadata.has_schema() {
            return Err(corrupt("the log", format!("it has the data file {path}, but no schema")));
        }
        let partition = folder_of(&add, config)?;

        // An engine that rewrites a file may copy its tags to the new one, where they are false. So
        // they count only if the file's name is one of ours too.
        let is_ours = add.tags.contains_key(BUCKET_TAG) && first_offset_in_name(&path).is_some();
        let trusted_tag = |name: &str| add.tags.get(name).filter(|_| is_ours);

        let table_keying = Keying::of(config);
        let tagged_keying = add.tags.get(KEYING_TAG).and_then(|tag| Keying::from_tag(tag));
        let file_keying = tagged_keying.unwrap_or(table_keying);
        let has_same_key = file_keying.key_checksum == table_keying.key_checksum;

        let bucket = trusted_tag(BUCKET_TAG)
            .and_then(|tag| tag.parse::<u32>().ok())
            .filter(|&bucket| file_keying == table_keying && bucket < config.buckets());
        let is_sorted = has_same_key && trusted_tag(SORTED_TAG).is_some_and(|tag| tag == "true");
        let index_name = if has_same_key {
            path.clone()
        } else {
            format!("{path}#{:08x}", table_keying.key_checksum).into()
        };

        Ok(Self {
            add,
            path,
            partition: partition.into(),
            bucket: bucket.map(Bucket::new),
            index_name,
            column_mapping: config.internal.column_mapping.clone(),
            is_ours,
            is_sorted,
            rows: OnceLock::new(),
            stats: OnceLock::new(),
        })
    }

    /// The same file with another deletion vector.
    #[must_use]
    pub fn with_dv(&self, deletion_vector: Option<DvDescriptor>) -> Self {
        Self {
            add: Add { deletion_vector, ..self.add.clone() },
            path: self.path.clone(),
            partition: self.partition.clone(),
            bucket: self.bucket,
            index_name: self.index_name.clone(),
            column_mapping: self.column_mapping.clone(),
            is_ours: self.is_ours,
            is_sorted: self.is_sorted,
            rows: self.rows.clone(),
            stats: OnceLock::new(),
        }
    }

    /// Whether Freshlake wrote the file, so that its tags can be trusted.
    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    /// Whether the rows are known to be in the order of the table's present key.
    pub fn is_sorted(&self) -> bool {
        self.is_sorted
    }

    /// The CRC-32 that the file was written with, if we wrote it.
    pub fn checksum(&self) -> Option<u32> {
        let tag = self.add.tags.get(CHECKSUM_TAG).filter(|_| self.is_ours)?;
        u32::from_str_radix(tag, 16).ok()
    }

    /// How many rows the file holds, deleted ones included, if the log says.
    pub fn rows(&self) -> Option<u64> {
        *self.rows.get_or_init(|| file_stats::rows(self.add.stats.as_deref()?))
    }

    pub fn deleted_rows(&self) -> u64 {
        self.add.deletion_vector.as_ref().map_or(0, |dv| dv.cardinality)
    }

    pub fn stats(&self, config: &TableConfig) -> &FileStats {
        self.stats.get_or_init(|| FileStats::parse(self, config))
    }

    /// Whether `dv` names this file's deletion vector, or is `None` and the file has none.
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

/// The folder that we would give a file's partition.
fn folder_of(add: &Add, config: &TableConfig) -> Result<String> {
    let fields = &config.internal.partition_fields;
    match &config.internal.column_mapping {
        Some(mapping) => partition::folder_of_mapped_values(fields, &add.partition_values, mapping),
        None => partition::folder_of_values(fields, &add.partition_values),
    }
}

/// The offset that leads the name of a file of ours; `None` for any other name.
pub fn first_offset_in_name(path: &str) -> Option<i64> {
    let name = path.rsplit('/').next()?;
    let digits = name.strip_prefix("part-")?.get(..OFFSET_DIGITS)?;
    digits.parse().ok()
}

/// Undoes the URI encoding that a path has in the log.
pub fn decode_path(encoded: &str) -> String {
    percent_decode_str(encoded).decode_utf8_lossy().into_owned()
}

/// URI-encodes a path for the log.
pub fn encode_path(path: &str) -> String {
    const ENCODED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'=');
    utf8_percent_encode(path, ENCODED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keying_survives_its_tag() {
        let cases = [
            ("1c291ca3/4/hash", Keying { key_checksum: 0x1c29_1ca3, buckets: 4, is_hashed: true }),
            ("00000000/1/caller", Keying { key_checksum: 0, buckets: 1, is_hashed: false }),
        ];
        for (tag, keying) in cases {
            assert_eq!(keying.to_tag(), tag);
            assert_eq!(Keying::from_tag(tag), Some(keying));
        }
        for malformed in ["", "1c291ca3/4", "key/4/hash", "1c291ca3/many/hash"] {
            assert_eq!(Keying::from_tag(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn only_our_names_have_an_offset() {
        let cases = [
            ("part-0000000000000000042-00000-ab.parquet", Some(42)),
            ("day=1/bucket-3/part-0000000000000000042-00000-ab.parquet", Some(42)),
            ("part-00000-80a083e8-7026-4e79-c000.snappy.parquet", None),
            ("part-42", None),
        ];
        for (path, offset) in cases {
            assert_eq!(first_offset_in_name(path), offset, "{path}");
        }
    }

    #[test]
    fn a_path_survives_its_encoding() {
        let cases = [("a=1/b-c_d.e", "a=1/b-c_d.e"), ("a b", "a%20b"), ("a=x%2Fy", "a=x%252Fy")];
        for (path, encoded) in cases {
            assert_eq!(encode_path(path), encoded);
            assert_eq!(decode_path(encoded), path);
        }
    }
}
