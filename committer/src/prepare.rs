//! Turning sealed segments into data files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::index::HidingKeys;
use freshlake_core::internal::index::KeyIndex;
use freshlake_core::internal::index::sidecar::SortedKeys;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::{Sorted, gathered, merge};
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter};
use freshlake_core::internal::tail::{Epoch, SealedRange, Tail, masks, stored};
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::written::Written;
use freshlake_core::{Mode, Result, TableConfig};
use freshlake_store_api::ShardId;
use freshlake_store_api::internal::{Keys, batch_bytes};
use futures::TryStreamExt;

use crate::prepared::{Contents, HeldKeys, LayoutMark, Prepared, Range};
use crate::stream::locate;

pub const DELETES_FOLDER: &str = "_freshlake/deletes";

/// The keys of more sealed rows than this are not kept; the commit reads them back file by file.
const MAX_HELD_BYTES: u64 = 128 << 20;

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
    let footprint = tail.usage()?.0.sealed;
    let holds_all_keys = audience == Audience::Writer
        && footprint.memory_bytes.saturating_add(footprint.disk_bytes) <= MAX_HELD_BYTES;
    let job = Job { lake, config: &config, written: &written, audience, holds_all_keys };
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
    holds_all_keys: bool,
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
        let keys = match self.config.mode() {
            Mode::Append => write_unmasked(readers, sealed, &mut files).await.map(|()| None)?,
            Mode::PrimaryKey => Some(self.write_merged(readers, &mut files).await?),
            _ => {
                write_unmasked(readers, sealed, &mut files).await?;
                Some(self.masked_keys(sealed).await?)
            }
        };
        count.settle()?;
        files.encode().await?;
        let files = futures::join!(files.finish(), self.search_ahead(shard, keys.as_ref())).0?;
        let (deleted_keys, held) = match keys {
            Some(HeldKeys::Deleted(keys)) if self.audience == Audience::Anyone => {
                (self.write_side_file(keys).await?, None)
            }
            held => (None, held),
        };
        let end = sealed.offsets.end().get();
        Ok(Range { shard: shard.to_string(), follows, end, files, deleted_keys, held })
    }

    /// Does the commit's search while the last file is being synced. If it fails, the commit's will say so.
    async fn search_ahead(&self, shard: &ShardId, keys: Option<&HeldKeys>) {
        if let Some(HeldKeys::All(runs)) = keys {
            let index = KeyIndex::for_commits(self.lake, self.config);
            drop(locate(runs, &self.lake.current().files_of(shard), &index).await);
        }
    }

    /// Writes the last row of each key, unless it is a delete.
    async fn write_merged(
        &self,
        readers: Vec<Stream<RecordBatch>>,
        files: &mut RollingWriter,
    ) -> Result<HeldKeys> {
        let holds_all = self.holds_all_keys;
        let step = move |window: Sorted| {
            let all = holds_all.then(|| window.keys.distinct());
            window.latest().map(|latest| (latest.upserts, all.unwrap_or(latest.deleted)))
        };
        let (mut windows, mut keys) = (merge(readers, self.config, step), Keys::default());
        while let Some((upserts, more)) = windows.try_next().await? {
            keys.extend_from(&more, 0..more.len());
            let mut batches = gathered(upserts);
            while let Some(batch) = batches.try_next().await? {
                files.write(batch).await?;
            }
        }
        Ok(if holds_all {
            HeldKeys::All(vec![Arc::new(HidingKeys::new(keys))])
        } else {
            HeldKeys::Deleted(keys)
        })
    }

    async fn masked_keys(&self, sealed: &SealedRange) -> Result<HeldKeys> {
        let runs = sealed.masks.clone();
        if self.audience == Audience::Writer {
            // A query's search would not have mended a damaged sidecar.
            return Ok(HeldKeys::All(runs.iter().map(|run| run.hiding.afresh().into()).collect()));
        }
        let work_bytes = runs.iter().map(|run| run.hiding.keys.len()).sum();
        tasks::cpu(work_bytes, move || Ok(HeldKeys::Deleted(masks::deleted_keys(&runs)))).await
    }

    async fn write_side_file(&self, keys: Keys) -> Result<Option<String>> {
        if keys.is_empty() {
            return Ok(None);
        }
        let path = format!("{DELETES_FOLDER}/{}.keys", self.lake.env().new_id().simple());
        let owner = path.clone();
        let bytes =
            tasks::cpu(keys.bytes(), move || Ok(SortedKeys::sort(keys).into_sidecar(&owner).bytes))
                .await?;
        self.written.note(&path);
        self.lake.storage().put(&path, bytes).await.map(|()| Some(path))
    }
}

/// Writes the rows in order, but for those that the segment's own later rows replace.
async fn write_unmasked(
    readers: Vec<Stream<RecordBatch>>,
    sealed: &SealedRange,
    files: &mut RollingWriter,
) -> Result<()> {
    let (mut batches, masked) = (stored::concat(readers), Arc::new(masks::masked(&sealed.masks)));
    while let Some(batch) = batches.try_next().await? {
        let (work_bytes, masked) =
            (if masked.is_empty() { 0 } else { batch_bytes(&batch) }, masked.clone());
        files
            .write(tasks::cpu(work_bytes, move || masks::unmasked(&batch, &masked)).await?)
            .await?;
    }
    Ok(())
}
