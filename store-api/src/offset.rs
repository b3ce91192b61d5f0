//! Offsets and their envelopes.

use std::fmt;

/// A position in a shard's stream of rows. Never negative.
///
/// A row's offset is below [`Offset::MAX`], so that one past it is an offset too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(i64);

impl Offset {
    /// The least offset, and the watermark of a shard with no commit.
    pub const ZERO: Self = Self(0);
    /// The end of every range. No row has it.
    pub const MAX: Self = Self(i64::MAX);

    /// The offset with this value, or `None` if it is negative.
    pub const fn new(value: i64) -> Option<Self> {
        if value < 0 { None } else { Some(Self(value)) }
    }

    /// The offset as it appears in the offset column of a stored batch.
    pub const fn get(self) -> i64 {
        self.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The offsets from `begin` up to, but not including, `end`.
///
/// Offsets have gaps, so the length of a range does not tell how many rows it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OffsetRange {
    begin: Offset,
    end: Offset,
}

impl OffsetRange {
    /// Every offset.
    pub const ALL: Self = Self { begin: Offset::ZERO, end: Offset::MAX };

    /// The range `[begin, end)`. If `end` is not past `begin`, it is the empty range at `begin`.
    pub fn new(begin: Offset, end: Offset) -> Self {
        Self { begin, end: end.max(begin) }
    }

    /// Every offset at or above `begin`.
    pub fn starting_at(begin: Offset) -> Self {
        Self::new(begin, Offset::MAX)
    }

    /// The envelope of rows whose least and greatest offsets are these.
    ///
    /// Returns `None` if `least` is negative or above `greatest`, or if `greatest` is `i64::MAX`.
    pub fn covering(least: i64, greatest: i64) -> Option<Self> {
        let begin = Offset::new(least)?;
        let end = Offset::new(greatest.checked_add(1)?)?;
        (begin < end).then_some(Self { begin, end })
    }

    /// The start of the range, which is inside it unless the range is empty.
    pub fn begin(self) -> Offset {
        self.begin
    }

    /// The end of the range, which is one past the greatest offset inside it.
    pub fn end(self) -> Offset {
        self.end
    }

    /// Whether a row with this offset lies inside.
    pub fn contains(self, offset: i64) -> bool {
        self.begin.get() <= offset && offset < self.end.get()
    }

    /// Whether some offset lies in both ranges. An empty range overlaps nothing.
    pub fn overlaps(self, other: Self) -> bool {
        self.begin.max(other.begin) < self.end.min(other.end)
    }

    /// The smallest range that spans both, including any gap between them.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self { begin: self.begin.min(other.begin), end: self.end.max(other.end) }
    }
}

impl fmt::Display for OffsetRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {})", self.begin, self.end)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn offset(value: i64) -> Offset {
        Offset::new(value).unwrap()
    }

    pub(crate) fn range(begin: i64, end: i64) -> OffsetRange {
        OffsetRange::new(offset(begin), offset(end))
    }

    #[test]
    fn an_envelope_ends_one_past_its_greatest_offset() {
        let cases = [
            (0, 0, Some(range(0, 1))),
            (3, 7, Some(range(3, 8))),
            (0, i64::MAX - 1, Some(OffsetRange::ALL)),
            (0, i64::MAX, None),
            (-1, 7, None),
            (4, 3, None),
        ];
        for (least, greatest, expected) in cases {
            assert_eq!(OffsetRange::covering(least, greatest), expected, "{least} to {greatest}");
        }
    }

    #[test]
    fn ranges_overlap_only_if_they_share_an_offset() {
        let cases = [
            (range(0, 10), false),
            (range(0, 11), true),
            (range(12, 13), true),
            (range(15, 15), false),
            (range(19, 30), true),
            (range(20, 30), false),
        ];
        for (other, expected) in cases {
            assert_eq!(range(10, 20).overlaps(other), expected, "{other}");
            assert_eq!(other.overlaps(range(10, 20)), expected, "{other}");
        }
    }
}
