//! Writing a stream of rows as data files of a bounded size.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_store_api::Bucket;
use freshlake_store_api::internal::batch_bytes;

use super::write::FileEncoder;
use crate::base::cache::HEAD;
use crate::base::limits::{BATCH_BYTES, BATCH_ROWS};
use crate::base::{Result, tasks};
use crate::files::index;
use crate::files::written::Written;
use crate::table::data_file::{
    BUCKET_TAG, CHECKSUM_TAG, KEYING_TAG, Keying, SORTED_TAG, encode_path, first_offset_in_name,
};
use crate::table::log::action::{Add, Tags};
use crate::table::{Lake, TableConfig, partition};

/// Where some rows go.
#[derive(Clone)]
pub struct Destination {
    pub partition: Arc<str>,
    /// `None` if the rows may belong to any bucket.
    pub bucket: Option<Bucket>,
    /// Leads the files' names, so that a shard's files sort in the order of their rows.
    pub first_offset: i64,
}

impl Destination {
    /// The place of the rows that are now in `file`.
    pub fn like(file: &crate::table::data_file::DataFile) -> Self {
        Self {
            partition: file.partition.clone(),
            bucket: file.bucket,
            first_offset: first_offset_in_name(&file.path).unwrap_or(0),
        }
    }
}

pub struct RollingWriter {
    lake: Lake,
    config: Arc<TableConfig>,
    destination: Destination,
    written: Written,
    /// Small batches wait here, to be encoded in one hop.
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
    encoder: Option<FileEncoder>,
    files: Vec<Add>,
}

impl RollingWriter {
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
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let hop_bytes = BATCH_BYTES.min(self.config.internal.target_file_bytes as usize);
        let step = (hop_bytes / (batch_bytes(&batch) / batch.num_rows().max(1) + 1))
            .clamp(1, 8 * BATCH_ROWS);
        for start in (0..batch.num_rows()).step_by(step) {
            if self.pending_bytes >= hop_bytes {
                self.encode().await?;
            }
            let rows = batch.slice(start, step.min(batch.num_rows() - start));
            self.pending_bytes += batch_bytes(&rows);
            self.pending.push(rows);
        }
        Ok(())
    }

    /// Stores the last file, and returns all in the order of their rows.
    pub async fn finish(mut self) -> Result<Vec<Add>> {
        self.encode().await?;
        if let Some(encoder) = self.encoder.take() {
            self.store(encoder).await?;
        }
        Ok(self.files)
    }

    /// Encodes the rows so far, so that finishing is mostly waiting for storage.
    pub async fn encode(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.pending);
        let Some(sample) = batches.iter().max_by_key(|batch| batch.num_rows()).cloned() else {
            return Ok(());
        };
        if let Some(full) = self.encoder.take_if(|encoder| encoder.is_full()) {
            self.store(full).await?;
        }
        let (encoder, config) = (self.encoder.take(), self.config.clone());
        let encode = move || {
            let mut encoder = encoder.map_or_else(|| FileEncoder::new(config, &sample), Ok)?;
            batches.iter().try_for_each(|batch| encoder.write(batch)).map(|()| encoder)
        };
        self.encoder = Some(tasks::cpu(std::mem::take(&mut self.pending_bytes), encode).await?);
        Ok(())
    }

    async fn store(&mut self, encoder: FileEncoder) -> Result<()> {
        let path: Arc<str> = self.next_path().into();
        let name = path.clone();
        let (checksum, file, sidecar) = tasks::cpu(encoder.pending_bytes(), move || {
            let mut file = encoder.finish()?;
            let sidecar = file.keys.take().map(|keys| keys.into_sidecar(&name));
            Ok((crc32fast::hash(&file.bytes), file, sidecar))
        })
        .await?;
        let bucket =
            self.destination.bucket.map_or_else(|| "*".into(), |bucket| bucket.to_string());
        let mut tags = Tags::from([
            (BUCKET_TAG.into(), bucket),
            (CHECKSUM_TAG.into(), format!("{checksum:08x}")),
            (KEYING_TAG.into(), Keying::of(&self.config).to_tag()),
        ]);
        tags.extend(
            sidecar
                .as_ref()
                .filter(|sidecar| sidecar.directory.is_file_sorted)
                .map(|_| (SORTED_TAG.into(), "true".into())),
        );
        let size = file.bytes.len() as u64;
        self.written.note(&*path);
        let indexed = async {
            if let Some(sidecar) = sidecar {
                index::store(&self.lake, &path, sidecar, &self.written).await
            }
        };
        futures::join!(self.lake.storage().put(&path, file.bytes), indexed).0?;
        self.lake.metadata_cache().insert(&path, HEAD, Arc::new(file.footer));
        self.files.push(Add {
            path: encode_path(&path),
            partition_values: partition::log_values_of_folder(
                &self.config.internal.partition_fields,
                &self.destination.partition,
            ),
            size,
            modification_time: self.lake.env().now_ms(),
            data_change: true,
            stats: Some(file.stats),
            tags,
            deletion_vector: None,
        });
        Ok(())
    }

    fn next_path(&self) -> String {
        let Destination { partition, bucket, first_offset } = &self.destination;
        let bucket = bucket
            .filter(|_| self.config.buckets() > 1)
            .map(|bucket| format!("bucket-{bucket}"))
            .unwrap_or_default();
        let name = format!(
            "part-{first_offset:019}-{:05}-{}.parquet",
            self.files.len(),
            self.lake.env().new_id().simple()
        );
        [partition, bucket.as_str(), &name]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("/")
    }
}
