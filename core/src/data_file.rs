//! A data file, as the log describes it.

use std::sync::{Arc, OnceLock};

use freshlake_store_api::Bucket;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::file_stats::{self, FileStats};
use crate::log::action::{Add, DvDescriptor, Remove};
use crate::{Result, TableConfig, partition};

/// Every file that we write has this tag: its bucket, or `*` if it may hold rows of any.
pub const BUCKET_TAG: &str = "freshlake.bucket";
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
    rows: OnceLock<Option<u64>>,
    stats: OnceLock<FileStats>,
}

impl DataFile {
    pub fn new(add: Add, config: &TableConfig) -> Result<Self> {
        let bucket = add
            .tags
            .get(BUCKET_TAG)
            .and_then(|tag| tag.parse().ok())
            .filter(|&bucket| bucket < config.buckets());
        Ok(Self {
            path: decode_path(&add.path).into(),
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
            rows: self.rows.clone(),
            stats: OnceLock::new(),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.add.tags.contains_key(BUCKET_TAG)
    }

    pub fn is_sorted(&self) -> bool {
        self.add.tags.get(SORTED_TAG).is_some_and(|tag| tag == "true")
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

pub fn decode_path(encoded: &str) -> String {
    percent_decode_str(encoded).decode_utf8_lossy().into_owned()
}

pub fn encode_path(path: &str) -> String {
    const ENCODED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'=');
    utf8_percent_encode(path, ENCODED).to_string()
}
