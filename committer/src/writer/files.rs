//! Writing one shard's stored rows as data files.
//!
//! The files get the rows that stand. Their commit must also hide the older rows of every key that
//! is upserted or deleted. The upserted keys can be read back from the files, but the deleted ones
//! need a place of their own: a side file if any process may commit them, and otherwise memory.
//!
//! Writes that may depend on the committed row get no data file yet. They go to the same two places
//! as they are, and the commit [folds](crate::folds) them. The exception is whole upserts under a
//! sequence column that another process may commit, which become [candidates].

use std::sync::Arc;

use arrow::array::RecordBatch;

use freshlake_core::internal::index::HidingKeys;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::marker::has_partial_rows;
use freshlake_core::internal::merge::{Masks, Sorted, Strategy, Winners, gathered, merge};
use freshlake_core::internal::parquet::rolling::Destination;
use freshlake_core::internal::parquet::shard_writer::ShardWriter;
use freshlake_core::internal::stored::{self, RawCount};
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::written::Written;
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::internal::{Keys, batch_bytes};
use freshlake_store_api::{OffsetRange, ShardId};
use futures::TryStreamExt;

use crate::folds::candidates;
use crate::local_value::Held;
use crate::prepared::Range;
use crate::replace::search_ahead;
use crate::side_files::{store_deleted_keys, store_writes};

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

impl ShardRows {
    /// Call it once the readers have ended.
    fn check_count(&mut self) -> Result<()> {
        self.raw_count.take().map_or(Ok(()), RawCount::check)
    }
}

pub struct Job<'a> {
    pub lake: &'a Lake,
    pub config: &'a Arc<TableConfig>,
    pub written: &'a Written,
    pub audience: Audience,
    /// Whether all the rows may be in memory at once.
    pub is_small: bool,
}

impl Job<'_> {
    pub async fn write(&self, mut rows: ShardRows) -> Result<(Range, Held)> {
        if Strategy::of(self.config) != Strategy::Fold {
            return self.write_standing(rows).await;
        }
        if !self.is_small {
            return self.write_unfolded(rows).await;
        }

        let mut lists: Vec<Vec<RecordBatch>> = Vec::with_capacity(rows.readers.len());
        for reader in std::mem::take(&mut rows.readers) {
            lists.push(reader.try_collect().await?);
        }
        let needs_fold = self.config.internal.rules.has_sequence_or_aggregate()
            || lists.iter().flatten().any(has_partial_rows);
        if needs_fold && self.audience == Audience::Writer {
            rows.check_count()?;
            return Ok((Range::empty(&rows.shard, rows.offsets), Held::Writes(lists)));
        }

        let are_candidates = candidates::can_hold(self.config, lists.iter().flatten())?;
        rows.readers = lists.into_iter().map(tasks::stream_of).collect();
        if are_candidates {
            self.write_candidates(rows).await
        } else if needs_fold {
            self.write_unfolded(rows).await
        } else {
            self.write_standing(rows).await
        }
    }

    async fn write_candidates(&self, mut rows: ShardRows) -> Result<(Range, Held)> {
        let mut range = Range::empty(&rows.shard, rows.offsets);
        let destination = Destination::of_shard(&rows.shard, range.follows);
        let mut files = ShardWriter::new(self.lake, self.config, destination, self.written);

        let mut batches =
            candidates::among(self.lake, self.config, std::mem::take(&mut rows.readers));
        while let Some(batch) = batches.try_next().await? {
            files.write(batch).await?;
        }
        rows.check_count()?;

        range.candidates = files.finish().await?;
        Ok((range, Held::Nothing))
    }

    async fn write_unfolded(&self, mut rows: ShardRows) -> Result<(Range, Held)> {
        let readers = std::mem::take(&mut rows.readers);
        let writes =
            store_writes(self.lake, self.config, readers, &self.written.in_foreground()).await?;
        rows.check_count()?;
        Ok((Range { writes, ..Range::empty(&rows.shard, rows.offsets) }, Held::Nothing))
    }

    async fn write_standing(&self, mut rows: ShardRows) -> Result<(Range, Held)> {
        let mut range = Range::empty(&rows.shard, rows.offsets);
        let destination = Destination::of_shard(&rows.shard, range.follows);
        // Files that wait for their turn are in memory.
        let written = if self.is_small { self.written } else { &self.written.in_foreground() };
        let mut files = ShardWriter::new(self.lake, self.config, destination, written);

        let readers = std::mem::take(&mut rows.readers);
        let held = match Strategy::of(self.config) {
            Strategy::KeepAll => {
                write_unmasked(readers, &rows.masks, &mut files).await?;
                Held::Nothing
            }
            Strategy::MergeOnRead | Strategy::Fold => {
                self.write_merged(readers, &mut files).await?
            }
            Strategy::Mask => {
                write_unmasked(readers, &rows.masks, &mut files).await?;
                self.keys_of_masks(&rows.masks).await?
            }
        };
        rows.check_count()?;

        files.encode().await?;
        let committed = || self.lake.current().files_of(&rows.shard);
        let search = search_ahead(self.lake, self.config, &held, committed);
        let (files, ()) = futures::join!(files.finish(), search);
        range.files = files?;

        match held {
            Held::DeletedKeys(keys) if self.audience == Audience::Anyone => {
                range.deleted_keys = store_deleted_keys(self.lake, keys, self.written).await?;
                Ok((range, Held::Nothing))
            }
            held => Ok((range, held)),
        }
    }

    /// Writes the rows that stand once the readers are merged by key.
    async fn write_merged(
        &self,
        readers: Vec<Stream<RecordBatch>>,
        files: &mut ShardWriter,
    ) -> Result<Held> {
        // Keeping the upserted keys too saves the commit reading them back.
        let holds_all_keys = self.is_small && self.audience == Audience::Writer;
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
            Held::AllKeys(vec![Arc::new(HidingKeys::new(held))])
        } else {
            Held::DeletedKeys(held)
        })
    }

    async fn keys_of_masks(&self, masks: &Masks) -> Result<Held> {
        match self.audience {
            Audience::Writer => {
                // Queries have searched for these keys already. The commit searches again, because
                // only its search writes a damaged sidecar anew.
                let runs = masks.hiding_keys().map(|keys| Arc::new(keys.without_positions()));
                Ok(Held::AllKeys(runs.collect()))
            }
            Audience::Anyone => {
                let masks = masks.clone();
                tasks::cpu(masks.key_count(), move || Ok(Held::DeletedKeys(masks.deleted_keys())))
                    .await
            }
        }
    }
}

/// Writes the rows in order, but for those that the segment's own later rows replace.
async fn write_unmasked(
    readers: Vec<Stream<RecordBatch>>,
    masks: &Masks,
    files: &mut ShardWriter,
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
