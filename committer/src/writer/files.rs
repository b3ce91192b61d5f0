//! Writing one shard's stored rows as data files.
//!
//! The files get the rows that stand. Their commit must also hide the older rows of every key that
//! is upserted or deleted. The upserted keys can be read back from the files, but the deleted ones
//! need a place of their own: a side file if any process may commit them, and otherwise memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::index::sidecar::SortedKeys;
use freshlake_core::internal::index::{HidingKeys, KeyIndex};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::{Masks, Sorted, Strategy, Winners, gathered, merge};
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter};
use freshlake_core::internal::stored::{self, RawCount};
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::written::Written;
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::internal::{Keys, batch_bytes};
use freshlake_store_api::{OffsetRange, ShardId};
use futures::TryStreamExt;

use crate::local_value::HeldKeys;
use crate::prepared::{DELETES_FOLDER, Range};
use crate::replace::locate;

/// Who will commit the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Writer,
    Anyone,
}

/// Consecutive rows of one shard, in the stored layout and order.
pub struct ShardRows {
    pub shard: ShardId,
    pub offsets: OffsetRange,
    pub readers: Vec<Stream<RecordBatch>>,
    pub masks: Masks,
    /// For readers that a store has made.
    pub raw_count: Option<RawCount>,
}

pub struct Job<'a> {
    pub lake: &'a Lake,
    pub config: &'a Arc<TableConfig>,
    pub written: &'a Written,
    pub audience: Audience,
    /// Whether a merge keeps the upserted keys too, which saves the commit reading them back.
    pub holds_all_keys: bool,
}

impl Job<'_> {
    pub async fn write(&self, rows: ShardRows) -> Result<(Range, HeldKeys)> {
        let ShardRows { shard, offsets, readers, masks, raw_count } = rows;
        let follows = offsets.begin().get();
        let destination = Destination {
            partition: shard.partition().into(),
            bucket: Some(shard.bucket()),
            first_offset: follows,
        };
        let mut files = RollingWriter::new(self.lake, self.config, destination, self.written);

        let keys = match Strategy::of(self.config) {
            Strategy::KeepAll => {
                write_unmasked(readers, &masks, &mut files).await?;
                HeldKeys::Nothing
            }
            Strategy::MergeOnRead => self.write_merged(readers, &mut files).await?,
            Strategy::Mask => {
                write_unmasked(readers, &masks, &mut files).await?;
                self.keys_of_masks(&masks).await?
            }
        };
        if let Some(raw_count) = raw_count {
            raw_count.check()?;
        }

        files.encode().await?;
        let (files, ()) = futures::join!(files.finish(), self.search_ahead(&shard, &keys));
        let mut range = Range {
            shard: shard.to_string(),
            follows,
            end: offsets.end().get(),
            files: files?,
            deleted_keys: None,
        };
        match keys {
            HeldKeys::Deleted(keys) if self.audience == Audience::Anyone => {
                range.deleted_keys = self.write_side_file(keys).await?;
                Ok((range, HeldKeys::Nothing))
            }
            keys => Ok((range, keys)),
        }
    }

    /// Does the commit's search of the key index while the last file is being synced. The keys
    /// remember what it finds. If it fails, so will the commit's own, which reports it.
    async fn search_ahead(&self, shard: &ShardId, keys: &HeldKeys) {
        if let HeldKeys::All(runs) = keys {
            let index = KeyIndex::for_commits(self.lake, self.config);
            let _ = locate(runs, &self.lake.current().files_of(shard), &index).await;
        }
    }

    /// Writes the rows that stand once the readers are merged by key.
    async fn write_merged(
        &self,
        readers: Vec<Stream<RecordBatch>>,
        files: &mut RollingWriter,
    ) -> Result<HeldKeys> {
        let holds_all_keys = self.holds_all_keys;
        let resolve = move |window: Sorted| {
            let all_keys = holds_all_keys.then(|| window.keys.distinct());
            let winners = Winners::of(window)?;
            Ok((winners.upserts, all_keys.unwrap_or(winners.deleted)))
        };

        let mut windows = merge(readers, self.config, resolve);
        let mut held = Keys::default();
        while let Some((upserts, keys)) = windows.try_next().await? {
            held.extend_from(&keys, 0..keys.len());
            let mut batches = gathered(upserts);
            while let Some(batch) = batches.try_next().await? {
                files.write(batch).await?;
            }
        }
        Ok(if holds_all_keys {
            HeldKeys::All(vec![Arc::new(HidingKeys::new(held))])
        } else {
            HeldKeys::Deleted(held)
        })
    }

    async fn keys_of_masks(&self, masks: &Masks) -> Result<HeldKeys> {
        match self.audience {
            Audience::Writer => {
                // Queries have searched for these keys already. The commit searches again, because
                // only its search writes a damaged sidecar anew.
                let runs = masks.hiding_keys().map(|keys| Arc::new(keys.without_positions()));
                Ok(HeldKeys::All(runs.collect()))
            }
            Audience::Anyone => {
                let masks = masks.clone();
                tasks::cpu(masks.key_count(), move || Ok(HeldKeys::Deleted(masks.deleted_keys())))
                    .await
            }
        }
    }

    async fn write_side_file(&self, keys: Keys) -> Result<Option<String>> {
        if keys.is_empty() {
            return Ok(None);
        }
        let path = format!("{DELETES_FOLDER}/{}.keys", self.lake.env().new_id().simple());
        let owner = path.clone();
        let work_bytes = keys.bytes();
        let encode = move || Ok(SortedKeys::sort(keys).into_sidecar(&owner).bytes);
        let bytes = tasks::cpu(work_bytes, encode).await?;

        self.written.note(&path);
        self.lake.storage().put(&path, bytes).await?;
        Ok(Some(path))
    }
}

/// Writes the rows in order, but for those that the segment's own later rows replace.
async fn write_unmasked(
    readers: Vec<Stream<RecordBatch>>,
    masks: &Masks,
    files: &mut RollingWriter,
) -> Result<()> {
    let masked = Arc::new(masks.masked());
    let mut batches = stored::concat(readers);
    while let Some(batch) = batches.try_next().await? {
        let work_bytes = if masked.is_empty() { 0 } else { batch_bytes(&batch) };
        let masked = masked.clone();
        let standing = tasks::cpu(work_bytes, move || masked.standing_rows(&batch)).await?;
        files.write(standing).await?;
    }
    Ok(())
}
