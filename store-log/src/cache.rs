//! The newest frames of a shard, kept in memory so that a reader who keeps up needs no I/O.

use std::ops::Range;

use bytes::Bytes;
use imbl::Vector;

use crate::select::LocatedFrame;

/// The last frames of the last segment, in order and without gaps. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct FrameCache {
    entries: Vector<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    frame: LocatedFrame,
    /// The header and the message, as they are in the file.
    bytes: Bytes,
}

impl FrameCache {
    /// Adds the segment's next frame, and evicts the oldest until the rest fit in `capacity_bytes`.
    pub fn push(&mut self, frame: LocatedFrame, bytes: Bytes, capacity_bytes: u64) {
        self.entries.push_back(Entry { frame, bytes });
        while let Some(oldest) = self.oldest()
            && frame.end_position() - oldest.position > capacity_bytes
        {
            self.entries.pop_front();
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn oldest(&self) -> Option<LocatedFrame> {
        self.entries.front().map(|entry| entry.frame)
    }

    /// Returns the frame that starts at a byte position, if it is cached.
    pub fn frame_at(&self, position: u64) -> Option<LocatedFrame> {
        let index = self.index_of(position)?;
        Some(self.entries[index].frame)
    }

    /// Returns the bytes of each frame in `range`, if the first is cached. The rest then are too.
    pub fn chunks(&self, range: Range<u64>) -> Option<Vec<Bytes>> {
        let first = self.index_of(range.start)?;
        let chunks = (first..self.entries.len())
            .map(|index| &self.entries[index])
            .take_while(|entry| entry.frame.position < range.end)
            .map(|entry| entry.bytes.clone());
        Some(chunks.collect())
    }

    fn index_of(&self, position: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&position, |entry| entry.frame.position).ok()
    }
}

#[cfg(test)]
mod tests {
    use freshlake_store_api::OffsetRange;

    use super::*;
    use crate::format::FrameHeader;

    /// Pushes frames of 100 bytes at positions 0, 100 and 200.
    fn filled(capacity_bytes: u64) -> FrameCache {
        let header = FrameHeader { envelope: OffsetRange::ALL, rows: 1, length: 68, checksum: 0 };
        let mut cache = FrameCache::default();
        for position in [0, 100, 200] {
            cache.push(LocatedFrame { position, header }, Bytes::new(), capacity_bytes);
        }
        cache
    }

    #[test]
    fn only_the_newest_frames_that_fit_are_kept() {
        let cases = [(99, None), (100, Some(200)), (299, Some(100)), (300, Some(0))];
        for (capacity_bytes, expected) in cases {
            let oldest = filled(capacity_bytes).oldest().map(|frame| frame.position);
            assert_eq!(oldest, expected, "a capacity of {capacity_bytes}");
        }
    }

    #[test]
    fn a_range_is_served_only_if_it_starts_at_a_cached_frame() {
        let cases = [(100..300, Some(2)), (100..200, Some(1)), (0..300, None), (150..300, None)];
        for (range, expected) in cases {
            let count = filled(200).chunks(range.clone()).map(|chunks| chunks.len());
            assert_eq!(count, expected, "{range:?}");
        }
    }
}
