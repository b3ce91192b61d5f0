//! A wrapper that gives a sound store one chosen defect.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use freshlake::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array};
use freshlake::arrow::compute::take_record_batch;
use freshlake::arrow::datatypes::{DataType, Float64Type, Int64Type};
use freshlake::futures::{StreamExt, TryStreamExt, stream};
use freshlake::store::api::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    None,
    DropsRow,
    RepeatsRow,
    LosesReader,
    WrongOffset,
    WrongValue,
    Reverses,
    DropsColumn,
    MiscountsSeal,
    FreesEarly,
    IgnoresRange,
    HidesRowsFromHints,
    ReportsNoUsage,
    FailsOneWrite,
    PanicsInWrite,
    ForgetsWatermark,
    ListsNothing,
    ChangesTailId,
    DropsLastColumn,
    NanBecomesNull,
    LongsPassThroughDouble,
    CutsTextAtNul,
    CutsLargeBatches,
}

/// A sound factory, store or view, with a defect.
pub struct Broken<T: ?Sized> {
    inner: Arc<T>,
    /// A factory shares this with all that it opens, so a test can remove the defect from them all.
    pub defect: Arc<Mutex<Defect>>,
}

impl<T: ?Sized> Broken<T> {
    fn defect(&self) -> Defect {
        *self.defect.lock().unwrap()
    }

    fn wrap<U: ?Sized>(&self, inner: Arc<U>) -> Broken<U> {
        Broken { inner, defect: self.defect.clone() }
    }

    /// Whether this write must fail. Only one does, since the failure removes the defect.
    fn take_write_failure(&self) -> bool {
        let mut defect = self.defect.lock().unwrap();
        let must_fail = *defect == Defect::FailsOneWrite;
        if must_fail {
            *defect = Defect::None;
        }
        must_fail
    }
}

pub fn broken(factory: impl StoreFactory, defect: Defect) -> Broken<dyn StoreFactory> {
    let inner: Arc<dyn StoreFactory> = Arc::new(factory);
    Broken { inner, defect: Arc::new(Mutex::new(defect)) }
}

fn map_longs(batch: RecordBatch, column: usize, change: impl Fn(i64) -> i64) -> RecordBatch {
    let changed = batch.column(column).as_primitive::<Int64Type>().unary::<_, Int64Type>(change);
    let mut columns = batch.columns().to_vec();
    columns[column] = Arc::new(changed);
    RecordBatch::try_new(batch.schema(), columns).unwrap()
}

fn take_rows(batch: &RecordBatch, rows: Vec<u32>) -> RecordBatch {
    take_record_batch(batch, &UInt32Array::from(rows)).unwrap()
}

/// The rows as a store that converts them to a format of its own would keep them.
fn converted(batch: &RecordBatch, defect: Defect) -> RecordBatch {
    let convert = |column: &ArrayRef| -> ArrayRef {
        match (defect, column.data_type()) {
            (Defect::NanBecomesNull, DataType::Float64) => Arc::new(
                column
                    .as_primitive::<Float64Type>()
                    .unary_opt::<_, Float64Type>(|x| (!x.is_nan()).then_some(x)),
            ),
            (Defect::LongsPassThroughDouble, DataType::Int64) => Arc::new(
                column.as_primitive::<Int64Type>().unary::<_, Int64Type>(|x| x as f64 as i64),
            ),
            (Defect::CutsTextAtNul, DataType::Utf8) => {
                let texts = column.as_string::<i32>().iter();
                Arc::new(texts.map(|text| text?.split('\0').next()).collect::<StringArray>())
            }
            _ => column.clone(),
        }
    };

    // The first two columns are the engine's own, and stay as they are.
    let (system, table) = batch.columns().split_at(2);
    let columns = system.iter().cloned().chain(table.iter().map(convert)).collect();
    let batch = RecordBatch::try_new(batch.schema(), columns).unwrap();
    if defect == Defect::CutsLargeBatches {
        batch.slice(0, batch.num_rows().min(1 << 16))
    } else {
        batch
    }
}

#[async_trait]
impl StoreFactory for Broken<dyn StoreFactory> {
    fn tail_id(&self) -> TailId {
        if self.defect() == Defect::ChangesTailId { TailId::random() } else { self.inner.tail_id() }
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        let shards = self.inner.list_shards(table).await?;
        if self.defect() == Defect::ListsNothing {
            return Ok(Vec::new());
        }
        Ok(shards)
    }

    async fn open_shard(&self, mut spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        if self.defect() == Defect::ForgetsWatermark {
            spec.watermark = Offset::ZERO;
        }
        let store = self.inner.open_shard(spec).await?;
        Ok(Arc::new(self.wrap(store)))
    }

    async fn close(&self) -> StoreResult<()> {
        self.inner.close().await
    }
}

#[async_trait]
impl RealtimeStore for Broken<dyn RealtimeStore> {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        if self.take_write_failure() {
            return Err(StoreError::other("the disk is full"));
        }
        assert_ne!(self.defect(), Defect::PanicsInWrite);

        let rows = converted(batch.rows(), self.defect());
        self.inner.write(StoredBatch::try_new(rows)?).await
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let extra = u64::from(self.defect() == Defect::MiscountsSeal);
        let Some(sealed) = self.inner.seal_for_commit().await? else { return Ok(None) };
        Ok(Some(SealedSegment::new(sealed.id, sealed.envelope, sealed.rows + extra)))
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let readers = self.inner.create_commit_readers(segment).await?;
        let mut batches: Vec<RecordBatch> = stream::iter(readers).flatten().try_collect().await?;

        // Only the first batch is damaged.
        let first = batches.remove(0);
        let all = 0..first.num_rows() as u32;
        let damaged = match self.defect() {
            Defect::DropsRow => take_rows(&first, all.skip(1).collect()),
            Defect::RepeatsRow => take_rows(&first, [0].into_iter().chain(all).collect()),
            Defect::LosesReader => first.slice(0, 0),
            Defect::WrongOffset => map_longs(first, 1, |offset| offset - 1000),
            Defect::WrongValue => map_longs(first, 2, |value| value + 1),
            Defect::Reverses => take_rows(&first, all.rev().collect()),
            Defect::DropsColumn => first.project(&[0, 1, 3])?,
            Defect::DropsLastColumn => {
                first.project(&Vec::from_iter(0..first.num_columns() - 1))?
            }
            _ => first,
        };
        batches.insert(0, damaged);

        batches.retain(|batch| batch.num_rows() > 0);
        Ok(batches.into_iter().map(|batch| stream::iter([Ok(batch)]).boxed()).collect())
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let view = self.inner.acquire_read_view().await?;
        Ok(Arc::new(self.wrap(view)))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        let watermark = if self.defect() == Defect::FreesEarly { Offset::MAX } else { watermark };
        self.inner.advance_committed_offset(watermark).await
    }

    fn usage(&self) -> Usage {
        if self.defect() == Defect::ReportsNoUsage { Usage::default() } else { self.inner.usage() }
    }

    async fn close(&self) -> StoreResult<()> {
        self.inner.close().await
    }
}

impl StoreView for Broken<dyn StoreView> {
    fn envelope(&self) -> Option<OffsetRange> {
        self.inner.envelope()
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        match (self.defect(), request.predicate()) {
            (Defect::IgnoresRange, _) => self.inner.readers(&request.within(request.range())),
            (Defect::HidesRowsFromHints, Some(Predicate::Not(inner)))
                if **inner == Predicate::Unknown =>
            {
                Ok(Vec::new())
            }
            _ => self.inner.readers(request),
        }
    }
}
