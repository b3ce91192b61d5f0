//! Turning sealed segments into data files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::index::sidecar::SortedKeys;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::{Sorted, gathered, merge};
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter, Written};
use freshlake_core::internal::tail::{Epoch, SealedRange, Tail, masks, stored};
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::{Mode, Result, TableConfig};
use freshlake_store_api::internal::{Keys, batch_bytes};
use futures::TryStreamExt;

use crate::prepared::{Contents, LayoutMark, Prepared, Range};

pub const DELETES_FOLDER: &str = "_freshlake/deletes";

/// Who will commit a prepared value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// Only its own writer, so its deleted keys need no side file.
    Writer,
    Anyone,
}

/// Writes an epoch's files. It publishes and frees nothing, and if it fails it leaves no file.
#[tracing::instrument(skip_all, fields(number = epoch.number))]
pub async fn prepare(tail: &Tail, epoch: &Epoch, audience: Audience) -> Result<Prepared> {
    let (lake, written) = (tail.lake(), Written::default());
    let config = lake.current().config().clone();
    let job = Job { lake, config: &config, written: &written, audience };
    let ranges = tasks::try_all(epoch.ranges().map(|range| job.prepare(range)).collect()).await;
    Ok(Prepared(Arc::new(Contents {
        table: config.id().to_string(),
        writer: tail.writer_id().into(),
        number: epoch.number,
        tail: tail.id().get(),
        layout: LayoutMark::of(&config),
        ranges: written.unless_failed(lake, ranges).await?,
        positions: epoch.positions(),
    })))
}

struct Job<'a> {
    lake: &'a Lake,
    config: &'a Arc<TableConfig>,
    written: &'a Written,
    audience: Audience,
}

impl Job<'_> {
    async fn prepare(&self, sealed: &SealedRange) -> Result<Range> {
        let (shard, follows) = (&sealed.shard, sealed.offsets.begin().get());
        let destination = Destination {
            partition: shard.partition().into(),
            bucket: Some(shard.bucket()),
            first_offset: follows,
        };
        let mut files = RollingWriter::new(self.lake, self.config, destination, self.written);
        let (readers, count) = stored::commit_readers(sealed, self.config).await?;
        let deleted = match self.config.mode() {
            Mode::PrimaryKey => self.write_merged(readers, &mut files).await?,
            _ => write_unmasked(readers, sealed, &mut files).await?,
        };
        count.settle()?;
        let mut range = Range {
            shard: shard.to_string(),
            follows,
            end: sealed.offsets.end().get(),
            files: files.finish().await?,
            deleted_keys: None,
            held_keys: None,
        };
        match self.audience {
            _ if deleted.is_empty() => {}
            Audience::Writer => range.held_keys = Some(Arc::new(deleted)),
            Audience::Anyone => range.deleted_keys = Some(self.write_side_file(deleted).await?),
        }
        Ok(range)
    }

    /// Writes the last row of each key, and returns the keys whose last row is a delete.
    async fn write_merged(
        &self,
        readers: Vec<Stream<RecordBatch>>,
        files: &mut RollingWriter,
    ) -> Result<Keys> {
        let (mut windows, mut deleted) =
            (merge(readers, self.config, Sorted::latest), Keys::default());
        while let Some(latest) = windows.try_next().await? {
            deleted.extend_from(&latest.deleted, 0..latest.deleted.len());
            let mut batches = gathered(latest.upserts);
            while let Some(batch) = batches.try_next().await? {
                files.write(batch).await?;
            }
        }
        Ok(deleted)
    }

    async fn write_side_file(&self, keys: Keys) -> Result<String> {
        let path = format!("{DELETES_FOLDER}/{}.keys", self.lake.env().new_id().simple());
        let owner = path.clone();
        let bytes =
            tasks::cpu(keys.bytes(), move || Ok(SortedKeys::sort(keys).into_sidecar(&owner).bytes))
                .await?;
        self.written.note(&path);
        self.lake.storage().put(&path, bytes).await.map(|()| path)
    }
}

/// Writes the rows in order, but for those that the segment's own later rows replace.
async fn write_unmasked(
    readers: Vec<Stream<RecordBatch>>,
    sealed: &SealedRange,
    files: &mut RollingWriter,
) -> Result<Keys> {
    let (mut batches, masked) = (stored::concat(readers), Arc::new(masks::masked(&sealed.masks)));
    while let Some(batch) = batches.try_next().await? {
        let (work_bytes, masked) =
            (if masked.is_empty() { 0 } else { batch_bytes(&batch) }, masked.clone());
        files
            .write(tasks::cpu(work_bytes, move || masks::unmasked(&batch, &masked)).await?)
            .await?;
    }
    let runs = sealed.masks.clone();
    tasks::cpu(runs.iter().map(|run| run.hiding.keys.len()).sum(), move || {
        Ok(masks::deleted_keys(&runs))
    })
    .await
}
