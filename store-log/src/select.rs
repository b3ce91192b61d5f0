//! Which frames of a segment a read returns. Every form of read decides here.
//!
//! The result is a run of whole, consecutive frames. Each end of it is found in the same way: a
//! binary search of the sparse index gets close, and a walk over frame headers does the rest. The
//! frames in the middle of a long run are never looked at.

use std::cmp::Ordering;
use std::ops::Range;

use freshlake_store_api::{Offset, OffsetRange, StoreResult};
use imbl::Vector;

use crate::format::FrameHeader;

/// A frame's header, and the byte position where the frame starts in its segment.
#[derive(Clone, Copy, Debug)]
pub struct LocatedFrame {
    pub position: u64,
    pub header: FrameHeader,
}

impl LocatedFrame {
    /// The byte position where the next frame starts.
    pub fn end_position(&self) -> u64 {
        self.position + self.header.frame_bytes()
    }
}

/// What a read asks for.
#[derive(Clone, Copy)]
pub struct Fetch {
    /// The run starts with the first frame that has an offset at or past this.
    pub from: Offset,
    /// The run has only frames that start below this.
    pub limit: Offset,
    /// The run is no larger than this, unless it is a single frame.
    pub max_bytes: u64,
}

/// The frames that a read returns.
pub struct Selected {
    pub bytes: Range<u64>,
    pub envelope: OffsetRange,
}

/// Chooses the frames for `fetch`, or returns `None` if the segment has none in its range.
///
/// `index` is in order, and its first entry is not after the first wanted frame. `frame_at` gives
/// the frame at a byte position, or `None` at the end of the segment.
pub fn select(
    index: &Vector<LocatedFrame>,
    fetch: Fetch,
    mut frame_at: impl FnMut(u64) -> StoreResult<Option<LocatedFrame>>,
) -> StoreResult<Option<Selected>> {
    let nearest = last_matching(index, |entry| entry.header.envelope.begin() <= fetch.from);
    let mut candidate = nearest.or(index.front().copied());
    while let Some(frame) = candidate
        && frame.header.envelope.end() <= fetch.from
    {
        candidate = frame_at(frame.end_position())?;
    }
    let Some(first) = candidate else { return Ok(None) };

    let first_wanted_offset = fetch.from.max(first.header.envelope.begin());
    if first_wanted_offset >= fetch.limit {
        return Ok(None);
    }

    // The first frame comes whole whatever its size, so that no reader stalls. Earlier frames pass
    // too, because the binary search needs a test that holds for a prefix of the index.
    let is_within_limits = |frame: &LocatedFrame| {
        if frame.position <= first.position {
            return true;
        }
        let run_bytes = frame.end_position() - first.position;
        run_bytes <= fetch.max_bytes && frame.header.envelope.begin() < fetch.limit
    };
    let mut last = match last_matching(index, is_within_limits) {
        Some(entry) if entry.position > first.position => entry,
        _ => first,
    };
    while last.end_position() - first.position < fetch.max_bytes
        && let Some(next) = frame_at(last.end_position())?
        && is_within_limits(&next)
    {
        last = next;
    }

    Ok(Some(Selected {
        bytes: first.position..last.end_position(),
        envelope: first.header.envelope.union(last.header.envelope),
    }))
}

/// Finds the last entry that satisfies `predicate`, which must hold for a prefix of the index.
fn last_matching(
    index: &Vector<LocatedFrame>,
    predicate: impl Fn(&LocatedFrame) -> bool,
) -> Option<LocatedFrame> {
    // No entry compares as equal, so the search ends where the prefix does.
    let compare =
        |entry: &LocatedFrame| if predicate(entry) { Ordering::Less } else { Ordering::Greater };
    let prefix_length = index.binary_search_by(compare).unwrap_or_else(|length| length);
    index.get(prefix_length.checked_sub(1)?).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a frame of 100 bytes and ten offsets.
    fn frame(position: u64, least: i64) -> LocatedFrame {
        let envelope = OffsetRange::covering(least, least + 9).unwrap();
        let header = FrameHeader { envelope, rows: 10, length: 68, checksum: 0 };
        LocatedFrame { position, header }
    }

    #[test]
    fn the_run_is_the_same_however_sparse_the_index_is() {
        let frames = [frame(100, 0), frame(200, 10), frame(300, 50), frame(400, 60)];
        let cases = [
            // (name, from, limit, max_bytes, the bytes of the run)
            ("everything", 0, 99, 1000, Some(100..500)),
            ("from and to the inside of a frame", 15, 61, 1000, Some(200..500)),
            ("a limit between two frames", 19, 60, 1000, Some(200..400)),
            ("from a gap", 30, 51, 1000, Some(300..400)),
            ("only a gap", 30, 50, 1000, None),
            ("an empty range", 15, 15, 1000, None),
            ("past the end", 70, 99, 1000, None),
            ("no budget", 0, 99, 0, Some(100..200)),
            ("one byte short of two frames", 0, 99, 199, Some(100..200)),
            ("exactly two frames", 0, 99, 200, Some(100..300)),
        ];
        for (name, from, limit, max_bytes, expected) in cases {
            let from = Offset::new(from).unwrap();
            let limit = Offset::new(limit).unwrap();
            for stride in 1..=frames.len() {
                let index: Vector<LocatedFrame> = frames.iter().copied().step_by(stride).collect();
                let selected = select(&index, Fetch { from, limit, max_bytes }, |position| {
                    Ok(frames.iter().copied().find(|frame| frame.position == position))
                });
                let bytes = selected.unwrap().map(|selected| selected.bytes);
                assert_eq!(bytes, expected, "{name}, with a stride of {stride}");
            }
        }
    }
}
