//! The frames of one building or sealed segment.

use std::cmp::Ordering;

use imbl::Vector;

use super::Frame;
use crate::{Footprint, OffsetRange};

/// Frames in write order. A clone shares the list's structure, so it is cheap.
#[derive(Clone)]
pub struct Segment<H: Clone> {
    frames: Vector<Frame<H>>,
    /// The sum over the frames. It is kept up to date because every write asks for it.
    footprint: Footprint,
}

impl<H: Clone> Default for Segment<H> {
    fn default() -> Self {
        Self { frames: Vector::new(), footprint: Footprint::default() }
    }
}

impl<H: Clone> Segment<H> {
    /// Adds a frame whose offsets are above those of all earlier frames.
    pub fn push(&mut self, frame: Frame<H>) {
        let Frame { rows, memory_bytes, disk_bytes, .. } = frame;
        self.footprint = self.footprint + Footprint { rows, memory_bytes, disk_bytes };
        self.frames.push_back(frame);
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    /// The envelope of the rows, or `None` if the segment is empty.
    pub fn envelope(&self) -> Option<OffsetRange> {
        let first = self.frames.front()?;
        let last = self.frames.back()?;
        Some(first.envelope.union(last.envelope))
    }

    /// The frames that end after `range` begins and begin before it ends, in write order.
    pub fn overlapping(&self, range: OffsetRange) -> impl Iterator<Item = Frame<H>> {
        // No frame compares as equal, so the search ends at the first that is not before the range.
        let compare_with_range = |frame: &Frame<H>| {
            let is_before = frame.envelope.end() <= range.begin();
            if is_before { Ordering::Less } else { Ordering::Greater }
        };
        let first = self.frames.binary_search_by(compare_with_range).unwrap_or_else(|index| index);

        (first..self.frames.len())
            .map(|index| self.frames[index].clone())
            .take_while(move |frame| frame.envelope.begin() < range.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::offset::tests::range;

    #[test]
    fn a_range_selects_the_frames_that_it_overlaps() {
        let mut segment = Segment::default();
        for (name, envelope) in [('a', range(10, 20)), ('b', range(20, 30)), ('c', range(40, 50))] {
            segment.push(Frame::new(envelope, 2, 3, 100, name));
        }
        assert_eq!(segment.envelope(), Some(range(10, 50)));
        assert_eq!(segment.footprint(), Footprint::on_disk(6, 300));

        let cases = [
            (OffsetRange::ALL, "abc"),
            (range(0, 10), ""),
            (range(0, 11), "a"),
            (range(19, 21), "ab"),
            (range(20, 40), "b"),
            (range(30, 40), ""),
            (range(49, 99), "c"),
            (range(50, 99), ""),
        ];
        for (wanted, expected) in cases {
            let names: String = segment.overlapping(wanted).map(|frame| frame.handle).collect();
            assert_eq!(names, expected, "in {wanted}");
        }
    }
}
