//! One write of a key, and the rule that chooses between two.

use arrow::array::RecordBatch;
use freshlake_store_api::RowKind;
use freshlake_store_api::internal::{kinds, offsets};

use crate::base::Result;

/// Whether a stored row of this kind leaves its key with a row.
#[inline]
pub fn is_upsert(kind: i8) -> bool {
    kind == RowKind::Insert as i8 || kind == RowKind::UpdateAfter as i8
}

/// An upsert or a delete at some offset.
///
/// Masks hold one for each key of the tail, so it is packed: the offset, then one bit that is set
/// for a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write(u64);

impl Write {
    #[inline]
    pub fn new(kind: i8, offset: i64) -> Self {
        let is_delete = !is_upsert(kind);
        Self((offset as u64) << 1 | u64::from(is_delete))
    }

    #[inline]
    pub fn offset(self) -> u64 {
        self.0 >> 1
    }

    #[inline]
    pub fn is_upsert(self) -> bool {
        self.0 & 1 == 0
    }

    /// The rule: of two writes of one key, the later wins.
    #[inline]
    pub fn wins_over(self, other: Self) -> bool {
        self.offset() >= other.offset()
    }
}

/// The writes of a stored batch, by row.
#[derive(Clone, Copy)]
pub struct Writes<'a> {
    kinds: &'a [i8],
    offsets: &'a [i64],
}

impl<'a> Writes<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Self> {
        Ok(Self { kinds: kinds(batch)?, offsets: offsets(batch)? })
    }

    #[inline]
    pub fn get(self, row: usize) -> Write {
        Write::new(self.kinds[row], self.offsets[row])
    }

    pub fn iter(self) -> impl Iterator<Item = Write> {
        (0..self.kinds.len()).map(move |row| self.get(row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_keeps_its_offset_and_effect() {
        let kinds = [
            (RowKind::Insert, true),
            (RowKind::UpdateBefore, false),
            (RowKind::UpdateAfter, true),
            (RowKind::Delete, false),
        ];
        for (kind, stands) in kinds {
            for offset in [0, 1, i64::MAX - 1] {
                let write = Write::new(kind as i8, offset);
                assert_eq!(write.offset(), offset as u64);
                assert_eq!(write.is_upsert(), stands);
            }
        }
    }

    #[test]
    fn the_later_write_wins_whatever_its_kind() {
        for earlier in [RowKind::Insert, RowKind::Delete] {
            for later in [RowKind::Insert, RowKind::Delete] {
                let earlier = Write::new(earlier as i8, 7);
                let later = Write::new(later as i8, 8);
                assert!(later.wins_over(earlier));
                assert!(!earlier.wins_over(later));
            }
        }
    }
}
