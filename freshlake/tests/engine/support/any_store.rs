//! Every store that must serve every kind of table, among them one that knows only the first release.

use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use freshlake::futures::{StreamExt, stream};
use freshlake::store::api::{
    BatchStream, Footprint, OffsetRange, ReadRequest, RealtimeStore, SealedSegment, SegmentId,
    ShardSpec, StoreError, StoreFactory, StoreResult, StoreView, StoredBatch, StoredShard, TailId,
    Usage,
};
use freshlake::{Offset, TableId, WriterOptions};
use freshlake_example_store::FileStoreFactory;

use crate::support::fixture::manual;
use crate::support::stores::StoreKind;

#[derive(Clone, Copy, Debug)]
pub enum AnyStore {
    Usual(StoreKind),
    /// The durable store of the plugin guide.
    ExampleFiles,
    FirstRelease,
}

impl AnyStore {
    pub fn all() -> Vec<Self> {
        let usual = StoreKind::ALL.iter().copied().map(Self::Usual);
        usual.chain([Self::ExampleFiles, Self::FirstRelease]).collect()
    }

    pub fn is_durable(self) -> bool {
        match self {
            Self::Usual(kind) => StoreKind::DURABLE.contains(&kind),
            Self::ExampleFiles => true,
            Self::FirstRelease => false,
        }
    }

    /// Opens the store, and gives the options of a writer that uses it and commits only when told.
    pub async fn manual_options(self, folder: &Path) -> WriterOptions {
        self.add_to(manual(), folder).await
    }

    /// Opens the store, and has a writer with these options use it.
    pub async fn add_to(self, options: WriterOptions, folder: &Path) -> WriterOptions {
        match self {
            Self::Usual(kind) => options.shared_store(kind.open(folder).await),
            Self::ExampleFiles => options.store(FileStoreFactory::open(folder).await.unwrap()),
            Self::FirstRelease => options.store(MinimalFactory { tail_id: TailId::random() }),
        }
    }
}

/// It implements and calls only what the first release has, and must stay so.
struct MinimalFactory {
    tail_id: TailId,
}

#[async_trait]
impl StoreFactory for MinimalFactory {
    fn tail_id(&self) -> TailId {
        self.tail_id
    }

    async fn list_shards(&self, _table: &TableId) -> StoreResult<Vec<StoredShard>> {
        Ok(Vec::new())
    }

    async fn open_shard(&self, _spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        Ok(Arc::new(MinimalStore::default()))
    }
}

#[derive(Default)]
struct MinimalStore {
    segments: Mutex<Segments>,
}

#[derive(Default)]
struct Segments {
    /// A segment's id is its index here, so one that is committed stays, with no batches.
    sealed: Vec<Batches>,
    building: Batches,
}

#[async_trait]
impl RealtimeStore for MinimalStore {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        self.segments.lock().unwrap().building.batches.push(batch);
        Ok(())
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let mut segments = self.segments.lock().unwrap();
        let building = std::mem::take(&mut segments.building);
        let Some(envelope) = building.envelope() else { return Ok(None) };

        let id = SegmentId::new(segments.sealed.len() as u64);
        let sealed = SealedSegment::new(id, envelope, building.footprint().rows);
        segments.sealed.push(building);
        Ok(Some(sealed))
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let segments = self.segments.lock().unwrap();
        segments.sealed[segment.get() as usize].readers(&ReadRequest::new(OffsetRange::ALL))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let segments = self.segments.lock().unwrap();
        let all = segments.sealed.iter().chain([&segments.building]);
        let batches = all.flat_map(|segment| segment.batches.clone()).collect();
        Ok(Arc::new(Batches { batches }))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        let mut segments = self.segments.lock().unwrap();
        for segment in &mut segments.sealed {
            if segment.envelope().is_some_and(|envelope| envelope.end() <= watermark) {
                segment.batches.clear();
            }
        }
        Ok(())
    }

    fn usage(&self) -> Usage {
        let segments = self.segments.lock().unwrap();
        let sealed = segments.sealed.iter().map(Batches::footprint).sum();
        Usage::new(segments.building.footprint(), sealed)
    }

    async fn close(&self) -> StoreResult<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Batches {
    batches: Vec<StoredBatch>,
}

impl Batches {
    fn footprint(&self) -> Footprint {
        let of_batch = |batch: &StoredBatch| {
            Footprint::in_memory(batch.rows().num_rows() as u64, batch.bytes())
        };
        self.batches.iter().map(of_batch).sum()
    }
}

impl StoreView for Batches {
    fn envelope(&self) -> Option<OffsetRange> {
        self.batches.iter().map(StoredBatch::envelope).reduce(OffsetRange::union)
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let mut readers: Vec<BatchStream> = Vec::new();
        for batch in &self.batches {
            if request.range().overlaps(batch.envelope()) {
                let rows = request.apply(batch.rows()).map_err(StoreError::from);
                readers.push(stream::iter([rows]).boxed());
            }
        }
        Ok(readers)
    }
}
