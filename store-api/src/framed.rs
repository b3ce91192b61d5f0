//! The bookkeeping that our durable stores share. Each keeps a write as one *frame*, and says only
//! how frames are appended, read and released.

#![allow(missing_docs, reason = "internal")]

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt, stream};
use imbl::Vector;
use parking_lot::Mutex;

use crate::blocking;
use crate::{
    BatchStream, Footprint, Offset, OffsetRange, ReadRequest, RealtimeStore, RowOrder,
    SealedSegment, SegmentId, ShardSpec, StoreError, StoreResult, StoreView, StoredBatch, Usage,
};

/// Neighbouring frames are read together up to this size, so small writes make few streams.
const READ_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Frame<P> {
    pub envelope: OffsetRange,
    pub rows: u64,
    pub bytes: u64,
    /// A shard's columns only grow, so their number tells its schemas apart.
    pub columns: usize,
    pub place: P,
}

/// One shard's frames. Every method may block.
pub trait Backing: Send + Sync + 'static {
    /// Where a frame is. It stays readable while this is held.
    type Place: Clone + Send + Sync + 'static;

    fn append(&self, batch: &StoredBatch) -> StoreResult<Frame<Self::Place>>;

    fn read(&self, frames: &[Frame<Self::Place>]) -> StoreResult<Vec<RecordBatch>>;

    /// Whether reading these is so quick, and so surely from memory, that it needs no thread.
    fn is_at_hand(&self, _frames: &[Frame<Self::Place>]) -> bool {
        false
    }

    /// Notes that the rows below `watermark` are committed.
    fn release(&self, watermark: Offset) -> StoreResult<()>;

    fn close(&self) -> StoreResult<()> {
        Ok(())
    }
}

/// The envelope of the rows at or above `committed`, in frames with these envelopes.
pub fn unreclaimed(
    envelopes: impl IntoIterator<Item = OffsetRange>,
    committed: Offset,
) -> Option<OffsetRange> {
    let all = envelopes
        .into_iter()
        .filter(|envelope| envelope.end() > committed)
        .reduce(OffsetRange::union)?;
    Some(OffsetRange::new(all.begin().max(committed), all.end()))
}

#[derive(Clone)]
struct Frames<P: Clone> {
    list: Vector<Frame<P>>,
    footprint: Footprint,
}

impl<P: Clone> Default for Frames<P> {
    fn default() -> Self {
        Self { list: Vector::new(), footprint: Footprint::default() }
    }
}

impl<P: Clone> Frames<P> {
    fn push(&mut self, frame: Frame<P>) {
        self.footprint = self.footprint + Footprint::on_disk(frame.rows, frame.bytes);
        self.list.push_back(frame);
    }

    fn envelope(&self) -> Option<OffsetRange> {
        Some(self.list.front()?.envelope.union(self.list.back()?.envelope))
    }

    fn overlapping(&self, range: OffsetRange) -> impl Iterator<Item = Frame<P>> {
        let is_before = |frame: &Frame<P>| {
            if frame.envelope.end() <= range.begin() {
                std::cmp::Ordering::Less
            } else {
                std::cmp::Ordering::Greater
            }
        };
        let first = self.list.binary_search_by(is_before).unwrap_or_else(|first| first);
        (first..self.list.len())
            .map(|index| self.list[index].clone())
            .take_while(move |frame| frame.envelope.begin() < range.end())
    }
}

struct State<P: Clone> {
    sealed: Vec<(SegmentId, Frames<P>)>,
    building: Frames<P>,
    seals: u64,
    committed: Option<Offset>,
}

pub struct FramedStore<B: Backing> {
    backing: Arc<B>,
    order: RowOrder,
    state: Mutex<State<B::Place>>,
}

impl<B: Backing> FramedStore<B> {
    /// Recovers `frames`, oldest first. It may block.
    pub fn new(
        backing: B,
        spec: ShardSpec,
        frames: impl IntoIterator<Item = Frame<B::Place>>,
    ) -> StoreResult<Self> {
        let mut building = Frames::default();
        for mut frame in frames.into_iter().filter(|frame| frame.envelope.end() > spec.watermark) {
            if frame.envelope.begin() < spec.watermark {
                let from_watermark = ReadRequest::new(OffsetRange::starting_at(spec.watermark));
                let Some(kept) =
                    read(&backing, std::slice::from_ref(&frame), &from_watermark)?.pop()
                else {
                    continue;
                };
                let kept = StoredBatch::try_new(kept)?;
                (frame.envelope, frame.rows) = (kept.envelope(), kept.rows().num_rows() as u64);
            }
            building.push(frame);
        }
        Ok(Self {
            backing: Arc::new(backing),
            order: spec.order,
            state: Mutex::new(State { sealed: Vec::new(), building, seals: 0, committed: None }),
        })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&B) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let backing = self.backing.clone();
        blocking(move || work(&backing)).await
    }

    fn view(&self, segments: Vec<Frames<B::Place>>) -> FramedView<B> {
        FramedView { backing: self.backing.clone(), order: self.order.clone(), segments }
    }
}

/// The frames' rows within their envelopes, which recovery may have narrowed, and within the request.
fn read<B: Backing>(
    backing: &B,
    frames: &[Frame<B::Place>],
    request: &ReadRequest,
) -> StoreResult<Vec<RecordBatch>> {
    let trim = |(batch, frame): (&RecordBatch, &Frame<B::Place>)| {
        let is_narrowed = batch.num_rows() as u64 != frame.rows;
        request.within(frame.envelope).apply(&if is_narrowed {
            ReadRequest::new(frame.envelope).apply(batch)?
        } else {
            batch.clone()
        })
    };
    Ok(backing.read(frames)?.iter().zip(frames).map(trim).collect::<Result<_, _>>()?)
}

#[async_trait]
impl<B: Backing> RealtimeStore for FramedStore<B> {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        let frame = self.blocking(move |backing| backing.append(&batch)).await?;
        self.state.lock().building.push(frame);
        Ok(())
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let mut state = self.state.lock();
        let Some(envelope) = state.building.envelope() else { return Ok(None) };
        let (id, frames) = (SegmentId::new(state.seals), std::mem::take(&mut state.building));
        let sealed = SealedSegment::new(id, envelope, frames.footprint.rows);
        state.sealed.push((id, frames));
        state.seals += 1;
        Ok(Some(sealed))
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let frames = self
            .state
            .lock()
            .sealed
            .iter()
            .find(|(id, _)| *id == segment)
            .map(|(_, frames)| frames.clone());
        self.view(vec![frames.ok_or(StoreError::UnknownSegment(segment))?])
            .readers(&ReadRequest::new(OffsetRange::ALL))
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        let state = self.state.lock();
        Ok(Arc::new(
            self.view(
                state
                    .sealed
                    .iter()
                    .map(|(_, frames)| frames)
                    .chain([&state.building])
                    .cloned()
                    .collect(),
            ),
        ))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        if self.state.lock().committed >= Some(watermark) {
            return Ok(());
        }
        self.state.lock().sealed.retain(|(_, frames)| {
            frames.envelope().is_some_and(|envelope| envelope.end() > watermark)
        });
        self.blocking(move |backing| backing.release(watermark)).await?;
        let mut state = self.state.lock();
        state.committed = state.committed.max(Some(watermark));
        Ok(())
    }

    fn usage(&self) -> Usage {
        let state = self.state.lock();
        Usage::new(
            state.building.footprint,
            state.sealed.iter().map(|(_, frames)| frames.footprint).sum(),
        )
    }

    async fn close(&self) -> StoreResult<()> {
        *self.state.lock() = State {
            sealed: Vec::new(),
            building: Frames::default(),
            seals: 0,
            committed: Some(Offset::MAX),
        };
        self.blocking(B::close).await
    }
}

struct FramedView<B: Backing> {
    backing: Arc<B>,
    order: RowOrder,
    segments: Vec<Frames<B::Place>>,
}

impl<B: Backing> FramedView<B> {
    fn reader(&self, frames: Vec<Frame<B::Place>>, request: &ReadRequest) -> BatchStream {
        let (backing, order, request) = (self.backing.clone(), self.order.clone(), request.clone());
        let batches = async move {
            let is_at_hand = backing.is_at_hand(&frames);
            let work = move || {
                // The merge needs the key, which the projection may leave out, so that comes last.
                let whole = read(&*backing, &frames, &ReadRequest::new(request.range()))?;
                let (merged, projection) =
                    (order.merge(whole, usize::MAX)?, request.within(request.range()));
                Ok(merged
                    .map(|batch| Ok(projection.apply(&batch?)?))
                    .collect::<Vec<StoreResult<_>>>())
            };
            if is_at_hand { work() } else { blocking(work).await }
        };
        batches.map_ok(stream::iter).try_flatten_stream().boxed()
    }
}

impl<B: Backing> StoreView for FramedView<B> {
    fn envelope(&self) -> Option<OffsetRange> {
        self.segments.iter().filter_map(Frames::envelope).reduce(OffsetRange::union)
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let (mut groups, mut bytes) = (Vec::<Vec<Frame<B::Place>>>::new(), 0);
        for frame in self.segments.iter().flat_map(|frames| frames.overlapping(request.range())) {
            bytes += frame.bytes;
            match groups.last_mut() {
                Some(group) if bytes <= READ_BYTES && group[0].columns == frame.columns => {
                    group.push(frame)
                }
                _ => {
                    bytes = frame.bytes;
                    groups.push(vec![frame]);
                }
            }
        }
        Ok(groups.into_iter().map(|frames| self.reader(frames, request)).collect())
    }
}
