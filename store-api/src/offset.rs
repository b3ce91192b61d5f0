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

    /// The value.
    pub const fn get(self) -> i64 {
        self.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The offsets `[begin, end)`. Offsets have gaps, so this is an envelope, never a row count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OffsetRange {
    begin: Offset,
    end: Offset,
}

impl OffsetRange {
    /// Every offset.
    pub const ALL: Self = Self { begin: Offset::ZERO, end: Offset::MAX };

    /// `[begin, end)`, which is empty if `end` is not past `begin`.
    pub fn new(begin: Offset, end: Offset) -> Self {
        Self { begin, end: end.max(begin) }
    }

    /// Every offset at or above `begin`.
    pub fn starting_at(begin: Offset) -> Self {
        Self::new(begin, Offset::MAX)
    }

    /// The envelope of rows with offsets `least` to `greatest`, or `None` if no rows can have them.
    pub fn covering(least: i64, greatest: i64) -> Option<Self> {
        let (begin, end) = (Offset::new(least)?, Offset::new(greatest.checked_add(1)?)?);
        (begin < end).then_some(Self { begin, end })
    }

    /// The least offset inside.
    pub fn begin(self) -> Offset {
        self.begin
    }

    /// One past the greatest offset inside.
    pub fn end(self) -> Offset {
        self.end
    }

    /// Whether a row with this offset lies inside.
    pub fn contains(self, offset: i64) -> bool {
        self.begin.0 <= offset && offset < self.end.0
    }

    /// Whether some offset lies in both.
    pub fn overlaps(self, other: Self) -> bool {
        self.begin.max(other.begin) < self.end.min(other.end)
    }

    /// The least envelope around both.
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
