//! The three traits of a store plugin, and the values that pass through them.

use std::ops::Add;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::{
    Offset, OffsetRange, ReadRequest, RowOrder, SegmentId, ShardId, StoreResult, StoredBatch,
    TableId, TailId,
};

/// A stream of batches in the stored layout.
///
/// Polling it must not block the async runtime, so do file work in [`blocking`](crate::blocking()).
pub type BatchStream = BoxStream<'static, StoreResult<RecordBatch>>;

/// The holder of one table's tail, which opens a store for each shard.
///
/// A *durable* factory keeps rows across restarts. It refuses a place that belongs to another
/// table ([`WrongTable`](crate::StoreError::WrongTable)) or that another writer has open
/// ([`InUse`](crate::StoreError::InUse)).
#[async_trait]
pub trait StoreFactory: Send + Sync + 'static {
    /// The tail's id, which must last exactly as long as its data does.
    ///
    /// Make it with [`TailId::random`]. A durable factory saves it with the data.
    fn tail_id(&self) -> TailId;

    /// Whether several writers may have this factory open at once. By default the engine refuses
    /// the second, since two writers that share a shard's store would commit each other's rows.
    ///
    /// Return true only if no two calls of [`open_shard`](Self::open_shard) ever share rows.
    fn serves_many_writers(&self) -> bool {
        false
    }

    /// Whether rows outlast the process. Saying so lets the engine refuse a durable store to a
    /// shared writer, and spares a volatile one the precautions that durable rows need.
    fn durability(&self) -> Durability {
        Durability::Unstated
    }

    /// Lists the shards that hold unreclaimed rows.
    ///
    /// A writer calls this once, before it opens any shard. A factory that keeps nothing across
    /// restarts returns none.
    ///
    /// # Errors
    /// [`WrongTable`](crate::StoreError::WrongTable) if the data belongs to another table,
    /// [`InUse`](crate::StoreError::InUse) if another writer has it, or any failure to read it.
    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>>;

    /// Opens a shard's store. The engine may close an idle shard and open it again later.
    ///
    /// A durable store then holds, in its building segment, every acknowledged row at or above the
    /// watermark and no row below it.
    ///
    /// # Errors
    /// If the shard's storage cannot be opened, or its rows cannot be recovered.
    async fn open_shard(&self, spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>>;

    /// Releases the factory's own files and locks. A writer calls this last, after it has closed
    /// its stores.
    ///
    /// # Errors
    /// If they cannot be released. The default does nothing and succeeds.
    async fn close(&self) -> StoreResult<()> {
        Ok(())
    }
}

/// Whether a factory keeps its rows across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Its rows end with the process, or sooner.
    Volatile,
    /// It brings back every acknowledged row.
    Durable,
    /// It does not say. The engine takes the precautions for a durable store, and takes the word of
    /// a caller who gives it to a shared writer.
    Unstated,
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
    /// may have more columns, at its end, than earlier batches. Each row must be returned with the
    /// columns that it was written with.
    ///
    /// # Errors
    /// If the batch could not be stored. The writer then makes no further write to this store.
    async fn write(&self, batch: StoredBatch) -> StoreResult<()>;

    /// Freezes the building segment and starts another. Returns `None` if it is empty.
    ///
    /// A durable store need not save the seal, since it recovers all rows as building ones.
    ///
    /// # Errors
    /// If the segment could not be frozen. That stops the writer.
    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>>;

    /// Returns streams that together yield every row of a sealed segment **exactly once**.
    /// Deletes and replaced rows are rows like any other, and must not be merged away.
    ///
    /// For [`RowOrder::ByOffset`], the streams give write order when they are read one after
    /// another. For [`RowOrder::ByKey`], each stream is sorted, and the engine merges them.
    ///
    /// They run beside later writes, and may be asked for again until the segment is reclaimed.
    /// The engine refuses to commit if their rows do not add up to the segment's count.
    ///
    /// # Errors
    /// [`UnknownSegment`](crate::StoreError::UnknownSegment) if the segment was never sealed or
    /// has been reclaimed.
    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>>;

    /// Captures the sealed and building rows as they are now.
    ///
    /// Every query calls this, so it must be cheap: share the rows, and do not copy them.
    ///
    /// # Errors
    /// If the rows cannot be captured. The query that asked for the view then fails.
    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>>;

    /// Tells the store that the rows below `watermark` are committed. It may drop them once no
    /// view holds them.
    ///
    /// A watermark at or below an earlier one must do nothing.
    ///
    /// # Errors
    /// If the store cannot record the watermark or free the rows.
    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()>;

    /// What the store holds now. Every write calls this, so it must be cheap and never block.
    fn usage(&self) -> Usage;

    /// Releases files and locks. Views that are still held must stay readable.
    ///
    /// # Errors
    /// If the files or locks cannot be released.
    async fn close(&self) -> StoreResult<()>;
}

/// A store's rows at one moment, untouched by later writes, seals, spills and reclamation.
pub trait StoreView: Send + Sync + 'static {
    /// The envelope of the rows, or `None` if there are none.
    fn envelope(&self) -> Option<OffsetRange>;

    /// Returns streams that together yield each requested row exactly once, ordered like
    /// [commit readers](RealtimeStore::create_commit_readers).
    ///
    /// This call must not block, so any I/O belongs in the streams. Pass each batch through
    /// [`ReadRequest::apply`] to keep to the request.
    ///
    /// # Errors
    /// If the streams cannot be set up. A failure to read rows is an item of its stream.
    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>>;
}

/// What a store is opened with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardSpec {
    /// The table that the shard belongs to.
    pub table: TableId,
    /// The shard to open.
    pub shard: ShardId,
    /// The order of the batches that the store is given, and of the streams that it must return.
    pub order: RowOrder,
    /// One past the shard's last committed offset. It may fall inside a stored batch.
    pub watermark: Offset,
}

impl ShardSpec {
    /// Describes a shard to open. The engine makes these, so a store needs this only in its tests.
    pub fn new(table: TableId, shard: ShardId, order: RowOrder, watermark: Offset) -> Self {
        Self { table, shard, order, watermark }
    }
}

/// A shard in which a durable factory holds rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredShard {
    /// The shard that has the rows.
    pub shard: ShardId,
    /// The envelope of the rows that no `advance_committed_offset` has covered.
    pub unreclaimed: OffsetRange,
}

impl StoredShard {
    /// An entry for the result of [`StoreFactory::list_shards`].
    pub fn new(shard: ShardId, unreclaimed: OffsetRange) -> Self {
        Self { shard, unreclaimed }
    }
}

/// What a store reports about a segment that it has sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SealedSegment {
    /// The id by which the engine asks for its commit readers.
    pub id: SegmentId,
    /// The range from its least offset to one past its greatest.
    pub envelope: OffsetRange,
    /// How many rows it has, deletes and replaced rows included.
    pub rows: u64,
}

impl SealedSegment {
    /// The result of [`RealtimeStore::seal_for_commit`]. The envelope and the count must be exact.
    pub fn new(id: SegmentId, envelope: OffsetRange, rows: u64) -> Self {
        Self { id, envelope, rows }
    }
}

/// A number of rows, and the space that they take. Adding footprints saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// How many rows there are, deletes and replaced rows included.
    pub rows: u64,
    /// Bytes in memory. These count against the writer's memory budget.
    pub memory_bytes: u64,
    /// Bytes on disk. These do not count against the memory budget.
    pub disk_bytes: u64,
}

impl Footprint {
    /// The footprint of rows that take `bytes` of memory and no disk.
    pub fn in_memory(rows: u64, bytes: u64) -> Self {
        Self { rows, memory_bytes: bytes, disk_bytes: 0 }
    }

    /// The footprint of rows that take `bytes` of disk and no memory.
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

/// How much a store holds, as [`RealtimeStore::usage`] reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The building segment.
    pub building: Footprint,
    /// The sealed segments that are not reclaimed.
    pub sealed: Footprint,
}

impl Usage {
    /// The usage of a store, from its building segment and the sum of its sealed ones.
    pub fn new(building: Footprint, sealed: Footprint) -> Self {
        Self { building, sealed }
    }

    /// The building and the sealed segments together.
    pub fn total(&self) -> Footprint {
        self.building + self.sealed
    }
}
