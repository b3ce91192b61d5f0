//! Writing a stream of rows as data files of a bounded size.
//!
//! Rows pass through three stages:
//!
//! 1. They are *pending* until there are enough to be worth handing to a blocking thread.
//! 2. They are encoded into the current file, which is in memory.
//! 3. The file is stored, together with its key sidecar, when it is full and more rows follow, or
//!    when the writer finishes.
//!
//! Nothing here changes the table. The caller commits the `add` actions that it gets back, and
//! removes the files through its [`Written`] if it fails before that.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_store_api::internal::batch_bytes;
use freshlake_store_api::{Bucket, ShardId};
use object_store::PutPayload;

use super::write::FileEncoder;
use crate::base::cache::HEAD;
use crate::base::limits::{BATCH_BYTES, BATCH_ROWS};
use crate::base::{Result, tasks};
use crate::files::index::sidecar::Sidecar;
use crate::files::written::Written;
use crate::files::{checksum, index};
use crate::table::data_file::{
    BUCKET_TAG, CHECKSUM_TAG, DataFile, KEYING_TAG, Keying, SORTED_TAG, encode_path,
    first_offset_in_name,
};
use crate::table::log::action::{Add, Tags};
use crate::table::{Lake, TableConfig, partition};

/// A batch is cut into slices of at most this many rows, however narrow they are.
const MAX_SLICE_ROWS: usize = 8 * BATCH_ROWS;

/// Where in a table some rows go.
#[derive(Clone)]
pub struct Destination {
    /// The partition's folder. It is empty if the table has no partitions.
    pub partition: Arc<str>,
    /// `None` if the rows may belong to any bucket.
    pub bucket: Option<Bucket>,
    /// Leads the files' names, so that a shard's files sort in the order of their rows.
    pub first_offset: i64,
}

impl Destination {
    /// The destination of a shard's rows, from the one with this offset on.
    pub fn of_shard(shard: &ShardId, first_offset: i64) -> Self {
        Self { partition: shard.partition().into(), bucket: Some(shard.bucket()), first_offset }
    }

    /// The destination of files that are not the table's data.
    pub fn side_folder(folder: &str) -> Self {
        Self { partition: folder.into(), bucket: None, first_offset: 0 }
    }

    /// The destination for a new copy of rows that are now in `file`.
    pub fn like(file: &DataFile) -> Self {
        Self {
            partition: file.partition.clone(),
            bucket: file.bucket,
            first_offset: first_offset_in_name(&file.path).unwrap_or(0),
        }
    }
}

/// Writes rows for one destination, and starts a new file whenever one is full.
///
/// After an error, some rows may be lost, so the writer must not be used again.
pub struct RollingWriter {
    lake: Lake,
    config: Arc<TableConfig>,
    destination: Destination,
    written: Written,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
    /// The current file, once it has rows.
    encoder: Option<FileEncoder>,
    /// The files that have been stored.
    files: Vec<Add>,
}

impl RollingWriter {
    /// A writer that notes each path in `written` before it stores a file there.
    pub fn new(
        lake: &Lake,
        config: &Arc<TableConfig>,
        destination: Destination,
        written: &Written,
    ) -> Self {
        Self {
            lake: lake.clone(),
            config: config.clone(),
            destination,
            written: written.clone(),
            pending: Vec::new(),
            pending_bytes: 0,
            encoder: None,
            files: Vec::new(),
        }
    }

    /// Adds rows that have the table's columns by name. A full file is stored only when more rows
    /// come, so the last one always waits for [`finish`](Self::finish).
    ///
    /// # Errors
    /// As [`encode`](Self::encode), possibly for rows of an earlier call.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        // A file can end only between two calls of `encode`. So a large batch is sliced, or the
        // file could grow far past its target.
        let max_pending_bytes = BATCH_BYTES.min(self.config.internal.target_file_bytes as usize);
        let row_bytes = batch_bytes(&batch) / batch.num_rows().max(1) + 1;
        let slice_rows = (max_pending_bytes / row_bytes).clamp(1, MAX_SLICE_ROWS);

        for start in (0..batch.num_rows()).step_by(slice_rows) {
            if self.pending_bytes >= max_pending_bytes {
                self.encode().await?;
            }
            let slice = batch.slice(start, slice_rows.min(batch.num_rows() - start));
            self.pending_bytes += batch_bytes(&slice);
            self.pending.push(slice);
        }
        Ok(())
    }

    /// Stores the last file, and returns the `add` actions of all files in the order of their rows.
    /// With no rows, there are no files.
    ///
    /// # Errors
    /// If the rows cannot be encoded, or a file cannot be stored.
    pub async fn finish(mut self) -> Result<Vec<Add>> {
        self.encode().await?;
        if let Some(encoder) = self.encoder.take() {
            self.store(encoder).await?;
        }
        Ok(self.files)
    }

    /// Encodes the pending rows now, so that finishing is mostly waiting for storage.
    ///
    /// # Errors
    /// If the rows cannot be encoded, or if the current file is full and cannot be stored.
    pub async fn encode(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.pending);
        // If these rows start a file, the longest batch says most about which encodings suit it.
        let Some(sample) = batches.iter().max_by_key(|batch| batch.num_rows()).cloned() else {
            return Ok(());
        };

        if let Some(full) = self.encoder.take_if(|encoder| encoder.is_full()) {
            self.store(full).await?;
        }

        let current = self.encoder.take();
        let config = self.config.clone();
        let work_bytes = std::mem::take(&mut self.pending_bytes);
        let encoder = tasks::cpu(work_bytes, move || {
            let mut encoder = match current {
                Some(encoder) => encoder,
                None => FileEncoder::new(config, &sample)?,
            };
            encoder.write(&batches)?;
            Ok(encoder)
        })
        .await?;
        self.encoder = Some(encoder);
        Ok(())
    }

    /// Ends a file, stores it with its sidecar, and records its `add` action.
    async fn store(&mut self, encoder: FileEncoder) -> Result<()> {
        let path: Arc<str> = self.next_path().into();
        let owner = path.clone();
        let (file, sidecar, checksum) = tasks::cpu(encoder.pending_bytes(), move || {
            let mut file = encoder.finish()?;
            let sidecar = file.keys.take().map(|keys| keys.finish(&owner));
            let checksum = checksum::of(&file.bytes);
            Ok((file, sidecar, checksum))
        })
        .await?;
        let tags = self.tags(checksum, sidecar.as_ref());
        let size = file.bytes.content_length() as u64;

        let lake = self.lake.clone();
        let bytes = file.bytes;
        self.written.put(|written| put_file(lake, path.clone(), bytes, sidecar, written)).await?;

        // The next read of the file then need not fetch its footer.
        self.lake.metadata_cache().insert(&path, HEAD, Arc::new(file.footer));

        let partition_values = partition::log_values_of_folder(
            &self.config.internal.partition_fields,
            &self.destination.partition,
        );
        self.files.push(Add {
            path: encode_path(&path),
            partition_values,
            size,
            modification_time: self.lake.env().now_ms(),
            data_change: true,
            stats: Some(file.stats),
            tags,
            deletion_vector: None,
        });
        Ok(())
    }

    fn tags(&self, checksum: u32, sidecar: Option<&Sidecar>) -> Tags {
        let bucket = match self.destination.bucket {
            Some(bucket) => bucket.to_string(),
            None => "*".to_string(),
        };
        let mut tags = Tags::from([
            (BUCKET_TAG.into(), bucket),
            (CHECKSUM_TAG.into(), format!("{checksum:08x}")),
            (KEYING_TAG.into(), Keying::of(&self.config).to_tag()),
        ]);
        if sidecar.is_some_and(|sidecar| sidecar.directory.is_file_sorted) {
            tags.insert(SORTED_TAG.into(), "true".into());
        }
        tags
    }

    /// `[<partition>/][bucket-<bucket>/]part-<first offset>-<file number>-<unique id>.parquet`
    fn next_path(&self) -> String {
        let Destination { partition, bucket, first_offset } = &self.destination;
        let bucket_folder = match bucket {
            Some(bucket) if self.config.buckets() > 1 => format!("bucket-{bucket}"),
            _ => String::new(),
        };

        let number = self.files.len();
        let id = self.lake.env().new_id().simple();
        let name = format!("part-{first_offset:019}-{number:05}-{id}.parquet");

        let mut parts = vec![&**partition, bucket_folder.as_str(), name.as_str()];
        parts.retain(|part| !part.is_empty());
        parts.join("/")
    }
}

async fn put_file(
    lake: Lake,
    path: Arc<str>,
    bytes: PutPayload,
    sidecar: Option<Sidecar>,
    written: Written,
) -> Result<()> {
    written.note(&*path);
    let store_file = lake.storage().put_pieces(&path, bytes);
    let store_sidecar = async {
        if let Some(sidecar) = sidecar {
            index::store(&lake, &path, sidecar, &written).await;
        }
    };
    let (stored, ()) = futures::join!(store_file, store_sidecar);
    stored
}
