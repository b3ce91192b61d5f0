//! One store under test, driven as the engine would drive it.

use std::sync::Arc;

use fastrand::Rng;
use futures::TryStreamExt;

use super::Subject;
use super::rows::{Row, random_batch, rows_of, same};
use crate::{
    BatchStream, Bucket, Offset, OffsetRange, ReadRequest, RealtimeStore, RowOrder, SealedSegment,
    ShardId, ShardSpec, StoreFactory, StoreView, StoredBatch, StoredShard, TableId,
};

/// What a store did wrong, or the error that it gave.
pub struct Failure(pub String);

impl<E: std::fmt::Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

pub type Verdict<T = ()> = Result<T, Failure>;

pub fn require(holds: bool, evidence: impl std::fmt::Display) -> Verdict {
    if holds { Ok(()) } else { Err(evidence.into()) }
}

pub fn table() -> TableId {
    TableId::new("conformance")
}

pub fn shard() -> ShardId {
    ShardId::new("day=2026-01-01/place=a%2Fb", Bucket::new(1))
}

pub struct Session {
    pub store: Arc<dyn RealtimeStore>,
    pub factory: Arc<dyn StoreFactory>,
    pub order: RowOrder,
    pub added_columns: usize,
    next_offset: i64,
    rng: Rng,
    subject: Subject,
    folder: tempfile::TempDir,
}

impl Session {
    pub async fn open(subject: &Subject, order: RowOrder) -> Verdict<Self> {
        let folder = tempfile::tempdir()?;
        let factory = subject.open(folder.path()).await?;
        require(factory.list_shards(&table()).await?.is_empty(), "a new factory lists shards")?;
        let store = factory
            .open_shard(ShardSpec::new(table(), shard(), order.clone(), Offset::ZERO))
            .await?;
        // Past 32 bits, and past what a double holds exactly.
        Ok(Self {
            store,
            factory,
            order,
            added_columns: 0,
            next_offset: 1 << 54,
            rng: Rng::with_seed(7),
            subject: subject.clone(),
            folder,
        })
    }

    pub async fn another_factory(&self) -> crate::StoreResult<Arc<dyn StoreFactory>> {
        self.subject.open(self.folder.path()).await
    }

    pub async fn fresh_tail_id(&self) -> Verdict<crate::TailId> {
        Ok(Self::open(&self.subject, self.order.clone()).await?.factory.tail_id())
    }

    pub async fn close(&self) -> Verdict {
        self.store.close().await?;
        Ok(self.factory.close().await?)
    }

    /// Closes and opens again at a watermark. Returns what the new factory lists.
    pub async fn reopen(&mut self, watermark: Offset) -> Verdict<Vec<StoredShard>> {
        self.close().await?;
        self.factory = self.another_factory().await?;
        let listed = self.factory.list_shards(&table()).await?;
        self.store = self
            .factory
            .open_shard(ShardSpec::new(table(), shard(), self.order.clone(), watermark))
            .await?;
        Ok(listed)
    }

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

    /// Writes the batch that `make` gives for the next offsets.
    pub async fn write_made_by(
        &mut self,
        make: fn(&mut i64) -> Verdict<StoredBatch>,
    ) -> Verdict<Vec<Row>> {
        let batch = make(&mut self.next_offset)?;
        let rows = rows_of(batch.rows())?;
        self.store.write(batch).await?;
        Ok(rows)
    }

    /// Requires that a view, and then the commit readers, give just the rows of the building segment.
    pub async fn check_every_read(&self, rows: &[Row]) -> Verdict {
        let from = |call: &'static str| {
            move |failure: Failure| format!("after `write`, in `{call}`, {}", failure.0)
        };
        same(self.visible().await?, rows).map_err(from("readers"))?;
        let sealed = self.seal().await?;
        require(
            sealed.rows == rows.len() as u64,
            format!("`seal_for_commit` counts {} rows of {}", sealed.rows, rows.len()),
        )?;
        Ok(same(self.committed(sealed).await?, rows).map_err(from("create_commit_readers"))?)
    }

    pub async fn seal(&self) -> Verdict<SealedSegment> {
        Ok(self.store.seal_for_commit().await?.ok_or("a segment with rows was not sealed")?)
    }

    /// Writes and seals a segment. It has enough batches for a store that merges small ones to do so.
    pub async fn segment(&mut self) -> Verdict<(SealedSegment, Vec<Row>)> {
        let rows = self.write(11).await?;
        Ok((self.seal().await?, rows))
    }

    pub async fn committed(&self, segment: SealedSegment) -> Verdict<Vec<Row>> {
        Ok(drain(self.store.create_commit_readers(segment.id).await?).await?.concat())
    }

    pub async fn visible(&self) -> Verdict<Vec<Row>> {
        everything(self.store.acquire_read_view().await?.as_ref()).await
    }
}

/// Each stream's rows.
pub async fn drain(streams: Vec<BatchStream>) -> Verdict<Vec<Vec<Row>>> {
    let mut drained = Vec::new();
    for stream in streams {
        drained.push(
            stream
                .try_collect::<Vec<_>>()
                .await?
                .iter()
                .map(rows_of)
                .collect::<Verdict<Vec<_>>>()?
                .concat(),
        );
    }
    Ok(drained)
}

pub async fn read(view: &dyn StoreView, request: &ReadRequest) -> Verdict<Vec<Row>> {
    Ok(drain(view.readers(request)?).await?.concat())
}

pub async fn everything(view: &dyn StoreView) -> Verdict<Vec<Row>> {
    read(view, &ReadRequest::new(OffsetRange::ALL)).await
}

pub fn envelope(rows: &[Row]) -> Option<OffsetRange> {
    OffsetRange::covering(
        rows.iter().map(|row| row.offset).min()?,
        rows.iter().map(|row| row.offset).max()?,
    )
}

pub fn within(rows: &[Row], range: OffsetRange) -> Vec<Row> {
    rows.iter().filter(|row| range.contains(row.offset)).cloned().collect()
}

/// The offset of the row that is `rank`-th by offset.
pub fn offset_of(rows: &[Row], rank: usize) -> Offset {
    let mut offsets: Vec<_> = rows.iter().map(|row| row.offset).collect();
    offsets.sort_unstable();
    Offset::new(offsets[rank]).unwrap_or_default()
}
