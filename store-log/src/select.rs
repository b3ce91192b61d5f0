//! Which frames a read returns. Every form of read decides here.

use freshlake_store_api::{Offset, OffsetRange, StoreResult};
use imbl::Vector;

use crate::format::FrameHeader;

/// A frame, and where it starts in its segment.
#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub position: u64,
    pub header: FrameHeader,
}

impl Located {
    pub fn end(&self) -> u64 {
        self.position + self.header.frame_bytes()
    }
}

#[derive(Clone, Copy)]
pub struct Fetch {
    pub from: Offset,
    pub limit: Offset,
    pub max_bytes: u64,
}

pub struct Selected {
    pub bytes: std::ops::Range<u64>,
    pub envelope: OffsetRange,
}

/// The last entry that passes a test which entries fail from some point on.
fn last_passing(index: &Vector<Located>, test: impl Fn(&Located) -> bool) -> Option<Located> {
    let passing = index
        .binary_search_by(|entry| {
            if test(entry) { std::cmp::Ordering::Less } else { std::cmp::Ordering::Greater }
        })
        .unwrap_or_else(|count| count);
    index.get(passing.checked_sub(1)?).copied()
}

/// `index` holds a segment's first frame and any of its others; `frame_at` gives the frame at a
/// position, or `None` at the end. Only the frames between two entries at either end are walked.
pub fn select(
    index: &Vector<Located>,
    fetch: Fetch,
    mut frame_at: impl FnMut(u64) -> StoreResult<Option<Located>>,
) -> StoreResult<Option<Selected>> {
    let mut first = last_passing(index, |entry| entry.header.envelope.begin() <= fetch.from)
        .or(index.front().copied());
    while let Some(passed) = first.filter(|frame| frame.header.envelope.end() <= fetch.from) {
        first = frame_at(passed.end())?;
    }
    let Some(first) =
        first.filter(|frame| fetch.from.max(frame.header.envelope.begin()) < fetch.limit)
    else {
        return Ok(None);
    };

    // The first frame comes whole whatever its size, so that no reader stalls.
    let is_taken = |frame: &Located| {
        frame.position <= first.position
            || (frame.end() - first.position <= fetch.max_bytes
                && frame.header.envelope.begin() < fetch.limit)
    };
    let mut last = last_passing(index, is_taken)
        .filter(|entry| entry.position > first.position)
        .unwrap_or(first);
    while last.end() - first.position < fetch.max_bytes
        && let Some(next) = frame_at(last.end())?.filter(is_taken)
    {
        last = next;
    }
    Ok(Some(Selected {
        bytes: first.position..last.end(),
        envelope: first.header.envelope.union(last.header.envelope),
    }))
}
