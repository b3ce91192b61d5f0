//! One store under test, driven as the engine would drive it.

use std::sync::Arc;

use fastrand::Rng;

use super::Subject;
use super::random::random_batch;
use super::rows::{Row, read_all, read_streams, require_same_rows, rows_of};
use super::verdict::{Verdict, require};
use crate::{
    Bucket, Offset, RealtimeStore, RowOrder, SealedSegment, ShardId, ShardSpec, StoreFactory,
    StoreResult, StoredBatch, StoredShard, TableId, TailId,
};

/// Offsets start past 32 bits and past what a double holds exactly, to catch a lossy conversion.
const FIRST_OFFSET: i64 = 1 << 54;
/// This is enough batches for a store that merges small ones to do so.
const BATCHES_PER_SEGMENT: usize = 11;
const SEED: u64 = 7;

/// The table that every session writes to.
pub fn table() -> TableId {
    TableId::new("conformance")
}

/// The shard that a session opens. Its partition has two levels and an escaped slash.
pub fn shard() -> ShardId {
    ShardId::new("day=2026-01-01/place=a%2Fb", Bucket::new(1))
}

/// A factory in a temporary folder, with the store of one shard.
pub struct Session {
    pub store: Arc<dyn RealtimeStore>,
    pub factory: Arc<dyn StoreFactory>,
    pub order: RowOrder,
    /// How many columns the next random batches have beyond the table's first four.
    pub added_columns: usize,
    next_offset: i64,
    rng: Rng,
    subject: Subject,
    /// This is the last field, so that the folder is removed after the store has been dropped.
    folder: tempfile::TempDir,
}

/// A sealed segment, with the rows that [`Session::write_segment`] wrote to it.
pub struct WrittenSegment {
    pub sealed: SealedSegment,
    pub rows: Vec<Row>,
}

impl Session {
    /// Opens a factory in a new folder, and an empty store in it.
    pub async fn open(subject: &Subject, order: RowOrder) -> Verdict<Self> {
        let folder = tempfile::tempdir()?;
        let factory = subject.open(folder.path()).await?;
        let listed = factory.list_shards(&table()).await?;
        require(listed.is_empty(), "a new factory lists shards")?;

        let spec = ShardSpec::new(table(), shard(), order.clone(), Offset::ZERO);
        let store = factory.open_shard(spec).await?;
        Ok(Self {
            store,
            factory,
            order,
            added_columns: 0,
            next_offset: FIRST_OFFSET,
            rng: Rng::with_seed(SEED),
            subject: subject.clone(),
            folder,
        })
    }

    /// Opens one more factory in this session's folder.
    pub async fn open_another_factory(&self) -> StoreResult<Arc<dyn StoreFactory>> {
        self.subject.open(self.folder.path()).await
    }

    /// The tail id of a factory in a new folder.
    pub async fn tail_id_of_new_folder(&self) -> Verdict<TailId> {
        let other = Self::open(&self.subject, self.order.clone()).await?;
        Ok(other.factory.tail_id())
    }

    /// Closes the store and then the factory, as a writer does.
    pub async fn close(&self) -> Verdict {
        self.store.close().await?;
        self.factory.close().await?;
        Ok(())
    }

    /// Closes the session and opens it again at a watermark. Returns what the new factory lists.
    pub async fn reopen(&mut self, watermark: Offset) -> Verdict<Vec<StoredShard>> {
        self.close().await?;

        self.factory = self.open_another_factory().await?;
        let listed = self.factory.list_shards(&table()).await?;

        let spec = ShardSpec::new(table(), shard(), self.order.clone(), watermark);
        self.store = self.factory.open_shard(spec).await?;
        Ok(listed)
    }

    /// Writes this many random batches, and returns their rows.
    pub async fn write(&mut self, batches: usize) -> Verdict<Vec<Row>> {
        let mut written = Vec::new();
        for _ in 0..batches {
            let batch = random_batch(
                &mut self.rng,
                &mut self.next_offset,
                &self.order,
                self.added_columns,
            )?;
            written.extend(rows_of(batch.rows())?);
            self.store.write(batch).await?;
        }
        Ok(written)
    }

    /// Writes the batch that `make` gives for the next offsets, and returns its rows.
    pub async fn write_made_by(
        &mut self,
        make: fn(&mut i64) -> Verdict<StoredBatch>,
    ) -> Verdict<Vec<Row>> {
        let batch = make(&mut self.next_offset)?;
        let rows = rows_of(batch.rows())?;
        self.store.write(batch).await?;
        Ok(rows)
    }

    /// Writes some random batches and seals them, along with any rows that were written before.
    pub async fn write_segment(&mut self) -> Verdict<WrittenSegment> {
        let rows = self.write(BATCHES_PER_SEGMENT).await?;
        let sealed = self.seal().await?;
        Ok(WrittenSegment { sealed, rows })
    }

    /// Leaves rows in both a sealed segment and the building one, and returns them all.
    pub async fn write_sealed_and_building(&mut self) -> Verdict<Vec<Row>> {
        let mut rows = self.write_segment().await?.rows;
        rows.extend(self.write(3).await?);
        Ok(rows)
    }

    /// Seals the building segment, which must have rows.
    pub async fn seal(&self) -> Verdict<SealedSegment> {
        let sealed = self.store.seal_for_commit().await?;
        Ok(sealed.ok_or("a segment with rows was not sealed")?)
    }

    /// The rows that a segment's commit readers yield.
    pub async fn read_segment(&self, segment: SealedSegment) -> Verdict<Vec<Row>> {
        let streams = self.store.create_commit_readers(segment.id).await?;
        read_streams(streams).await
    }

    /// The rows of a view that is acquired now.
    pub async fn read_new_view(&self) -> Verdict<Vec<Row>> {
        let view = self.store.acquire_read_view().await?;
        read_all(view.as_ref()).await
    }

    /// Requires a view to give exactly these rows. Then seals them, and requires the same of the
    /// commit readers.
    pub async fn check_every_read(&self, rows: &[Row]) -> Verdict {
        let viewed = self.read_new_view().await?;
        require_same_rows(viewed, rows)
            .map_err(|failure| failure.context("after `write`, in `readers`"))?;

        let sealed = self.seal().await?;
        require(
            sealed.rows == rows.len() as u64,
            format!("`seal_for_commit` counts {} rows of {}", sealed.rows, rows.len()),
        )?;

        let streamed = self.read_segment(sealed).await?;
        require_same_rows(streamed, rows)
            .map_err(|failure| failure.context("after `write`, in `create_commit_readers`"))
    }
}
