//! The three traits of a store plugin.

use std::ops::Add;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::{
    Offset, OffsetRange, ReadRequest, RowOrder, SegmentId, ShardId, StoreResult, StoredBatch,
    TableId, TailId,
};

/// Stored batches, read once. Reading must not block the async runtime.
pub type BatchStream = BoxStream<'static, StoreResult<RecordBatch>>;

/// One table's tail: it opens a store per shard.
///
/// A *durable* factory keeps rows across restarts. It refuses a place that belongs to another
/// table ([`WrongTable`](crate::StoreError::WrongTable)) or that another writer has open
/// ([`InUse`](crate::StoreError::InUse)).
#[async_trait]
pub trait StoreFactory: Send + Sync + 'static {
    /// The tail's id, which lasts exactly as long as its data does.
    fn tail_id(&self) -> TailId;

    /// Whether several writers may have this factory open at once. By default the engine refuses
    /// the second, since two writers that share a shard's store would commit each other's rows.
    ///
    /// Return true only if no two calls of [`open_shard`](Self::open_shard) ever share rows.
    fn serves_many_writers(&self) -> bool {
        false
    }

    /// The shards that hold unreclaimed rows. A writer calls this once, before it opens any.
    /// A factory that keeps nothing across restarts returns none.
    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>>;

    /// Opens a shard's store. A durable one then holds, in its building segment, every
    /// acknowledged row at or above the watermark and no row below it.
    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>>;

    /// Releases the factory's own files and locks. A writer calls it last, after closing its stores.
    async fn close(&self) -> StoreResult<()> {
        Ok(())
    }
}

/// One shard's uncommitted rows: a *building* segment, and the *sealed* ones before it.
///
/// Calls to [`write`](Self::write) and [`seal_for_commit`](Self::seal_for_commit) never overlap.
/// Every other call may come at any time, from any thread.
#[async_trait]
pub trait RealtimeStore: Send + Sync + 'static {
    /// Adds a batch to the building segment: all or nothing, also across a crash. A durable
    /// store returns once the batch is durable.
    ///
    /// The batch is in the shard's [`RowOrder`], and its offsets are above all earlier ones. It
    /// may have more columns, at its end, than earlier batches; each is returned with its own.
    /// After an error the writer makes no further write to this store.
    async fn write(&self, batch: StoredBatch) -> StoreResult<()>;

    /// Freezes the building segment and starts another. Returns `None` if it is empty.
    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>>;

    /// Streams that together yield every row of a sealed segment **exactly once**, unmerged. By
    /// offset they yield write order, one after another; by key each is sorted.
    ///
    /// They run beside later writes, and may be asked for again until the segment is reclaimed.
    /// The engine refuses to commit if their rows do not add up to the segment's count.
    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>>;

    /// The sealed and building rows as of now. Every query calls this, so it must be cheap.
    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>>;

    /// Says that the rows below `watermark` are committed. The store may drop them once no view
    /// holds them. Monotonic and idempotent: a watermark at or below an earlier one does nothing.
    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()>;

    /// What the store holds now. Every write calls this, so it must be cheap and never block.
    fn usage(&self) -> Usage;

    /// Releases files and locks. Views that are still held stay readable.
    async fn close(&self) -> StoreResult<()>;
}

/// A store's rows at one moment, untouched by later writes, seals, spills and reclamation.
pub trait StoreView: Send + Sync + 'static {
    /// The envelope of the rows, or `None` if there are none.
    fn envelope(&self) -> Option<OffsetRange>;

    /// Streams that together yield each requested row exactly once, ordered like
    /// [commit readers](RealtimeStore::create_commit_readers). Any I/O belongs in the streams.
    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>>;
}

/// What a store is opened with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardSpec {
    /// The table.
    pub table: TableId,
    /// The shard.
    pub shard: ShardId,
    /// The order of batches and streams.
    pub order: RowOrder,
    /// One past the shard's last committed offset. It may fall inside a stored batch.
    pub watermark: Offset,
}

impl ShardSpec {
    /// A spec with these fields.
    pub fn new(table: TableId, shard: ShardId, order: RowOrder, watermark: Offset) -> Self {
        Self { table, shard, order, watermark }
    }
}

/// A shard in which a durable factory holds rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredShard {
    /// The shard.
    pub shard: ShardId,
    /// The envelope of the rows that no `advance_committed_offset` has covered.
    pub unreclaimed: OffsetRange,
}

impl StoredShard {
    /// A listing with these fields.
    pub fn new(shard: ShardId, unreclaimed: OffsetRange) -> Self {
        Self { shard, unreclaimed }
    }
}

/// A frozen segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SealedSegment {
    /// Its name in this store.
    pub id: SegmentId,
    /// From its least offset to one past its greatest.
    pub envelope: OffsetRange,
    /// How many rows it has, deletes and replaced rows included.
    pub rows: u64,
}

impl SealedSegment {
    /// A segment with these fields.
    pub fn new(id: SegmentId, envelope: OffsetRange, rows: u64) -> Self {
        Self { id, envelope, rows }
    }
}

/// How much some rows take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// Rows.
    pub rows: u64,
    /// Bytes in memory. These count against the writer's memory budget.
    pub memory_bytes: u64,
    /// Bytes on disk.
    pub disk_bytes: u64,
}

impl Footprint {
    /// Rows that are held in memory.
    pub fn in_memory(rows: u64, bytes: u64) -> Self {
        Self { rows, memory_bytes: bytes, disk_bytes: 0 }
    }

    /// Rows that are held on disk.
    pub fn on_disk(rows: u64, bytes: u64) -> Self {
        Self { rows, memory_bytes: 0, disk_bytes: bytes }
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            rows: self.rows.saturating_add(other.rows),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            disk_bytes: self.disk_bytes.saturating_add(other.disk_bytes),
        }
    }
}

impl std::iter::Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// What a store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The building segment.
    pub building: Footprint,
    /// The sealed segments that are not reclaimed.
    pub sealed: Footprint,
}

impl Usage {
    /// A usage with these fields.
    pub fn new(building: Footprint, sealed: Footprint) -> Self {
        Self { building, sealed }
    }

    /// Both together.
    pub fn total(&self) -> Footprint {
        self.building + self.sealed
    }
}
