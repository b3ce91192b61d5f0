//! Reading the frames of some segments as streams.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryFutureExt, stream};

use super::segment::Segment;
use super::{Backing, Frame, read_frames};
use crate::{
    BatchStream, OffsetRange, ReadRequest, RowOrder, StoreError, StoreResult, StoreView, blocking,
};

/// Neighbouring frames are read together up to this size, so that small writes make few streams.
const MAX_GROUP_BYTES: u64 = 1 << 20;

/// Some segments as they were at one moment. Holding their frames keeps those readable.
pub struct FramedView<S: Backing> {
    pub storage: Arc<S>,
    pub order: RowOrder,
    /// Oldest first.
    pub segments: Vec<Segment<S::Handle>>,
}

impl<S: Backing> StoreView for FramedView<S> {
    fn envelope(&self) -> Option<OffsetRange> {
        self.segments.iter().filter_map(Segment::envelope).reduce(OffsetRange::union)
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        let frames = self.segments.iter().flat_map(|segment| segment.overlapping(request.range()));
        let groups = group_frames(frames);
        Ok(groups.into_iter().map(|group| self.reader(group, request)).collect())
    }
}

impl<S: Backing> FramedView<S> {
    /// A stream of one group of frames. Nothing is read until it is first polled.
    fn reader(&self, frames: Vec<Frame<S::Handle>>, request: &ReadRequest) -> BatchStream {
        let storage = self.storage.clone();
        let order = self.order.clone();
        let request = request.clone();

        let batches = async move {
            let can_read_inline = storage.can_read_without_blocking(&frames);
            let read = move || read_group(&*storage, &frames, &order, &request);
            if can_read_inline { read() } else { blocking(read).await }
        };
        batches.map_ok(stream::iter).try_flatten_stream().boxed()
    }
}

/// Cuts frames into groups of neighbours that have one schema and fit in [`MAX_GROUP_BYTES`].
///
/// A frame that is larger than that is a group of its own.
fn group_frames<H>(frames: impl Iterator<Item = Frame<H>>) -> Vec<Vec<Frame<H>>> {
    let mut groups: Vec<Vec<Frame<H>>> = Vec::new();
    let mut group_bytes = 0;

    for frame in frames {
        let bytes = frame.disk_bytes.max(frame.memory_bytes);
        let fits = group_bytes + bytes <= MAX_GROUP_BYTES;
        match groups.last_mut() {
            Some(group) if fits && group[0].columns == frame.columns => {
                group_bytes += bytes;
                group.push(frame);
            }
            _ => {
                group_bytes = bytes;
                groups.push(vec![frame]);
            }
        }
    }
    groups
}

/// Reads a group of frames and merges them into the shard's row order. It may block.
fn read_group<S: Backing>(
    storage: &S,
    frames: &[Frame<S::Handle>],
    order: &RowOrder,
    request: &ReadRequest,
) -> StoreResult<Vec<StoreResult<RecordBatch>>> {
    // The merge needs the key, which the projection may leave out. So the range is applied before
    // the merge, and the projection after it.
    let range_only = ReadRequest::new(request.range());
    let projection_only = request.within(request.range());

    let batches = read_frames(storage, frames, &range_only)?;
    let merged = order.merge(batches, usize::MAX)?;

    let mut projected = Vec::new();
    for batch in merged {
        let batch = batch.and_then(|batch| projection_only.apply(&batch));
        projected.push(batch.map_err(StoreError::from));
    }
    Ok(projected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(bytes: u64, columns: usize) -> Frame<()> {
        Frame::new(OffsetRange::ALL, 1, columns, bytes, ())
    }

    #[test]
    fn a_group_ends_at_the_size_limit_or_a_new_schema() {
        let half = MAX_GROUP_BYTES / 2;
        let cases = [
            (vec![frame(1, 3), frame(1, 3), frame(1, 3)], vec![3]),
            (vec![frame(half, 3), frame(half, 3), frame(1, 3)], vec![2, 1]),
            (vec![frame(1, 3), frame(3 * half, 3), frame(1, 3)], vec![1, 1, 1]),
            (vec![frame(1, 3), frame(1, 4), frame(1, 4)], vec![1, 2]),
        ];
        for (frames, expected) in cases {
            let groups = group_frames(frames.into_iter());
            let lengths: Vec<usize> = groups.iter().map(Vec::len).collect();
            assert_eq!(lengths, expected);
        }
    }
}
