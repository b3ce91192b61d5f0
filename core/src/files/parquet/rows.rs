//! Sets of a file's physical row positions, as ascending ranges.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use roaring::RoaringBitmap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows(VecDeque<Range<u32>>);

impl Rows {
    /// Adds rows that come after all earlier ones.
    pub fn push(&mut self, rows: Range<u32>) {
        match self.0.back_mut() {
            _ if rows.is_empty() => {}
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ => self.0.push_back(rows),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.0.iter().cloned()
    }

    pub fn positions(&self) -> impl Iterator<Item = u32> {
        self.ranges().flatten()
    }

    /// Takes out the first `count` rows, or as many as there are.
    pub fn take_first(&mut self, mut count: usize) -> Self {
        let mut taken = Self::default();
        while count > 0
            && let Some(first) = self.0.front_mut()
        {
            let end = first.start + count.min(first.len()) as u32;
            count -= (first.start..end).len();
            taken.push(first.start..end);
            first.start = end;
            self.0.pop_front_if(|first| first.start == first.end);
        }
        taken
    }

    /// Takes out the rows before `end`.
    pub fn take_before(&mut self, end: u32) -> Self {
        self.take_first(
            self.ranges()
                .take_while(|rows| rows.start < end)
                .map(|rows| (rows.start..rows.end.min(end)).len())
                .sum(),
        )
    }

    /// For each row, whether it is not among `excluded`; `None` if none is.
    pub fn mask_without(&self, excluded: &RoaringBitmap) -> Option<BooleanBuffer> {
        if self.ranges().all(|rows| excluded.range_cardinality(rows) == 0) {
            return None;
        }
        let mut mask = BooleanBufferBuilder::new(self.len());
        for rows in self.ranges() {
            let first = mask.len();
            mask.append_n(rows.len(), true);
            excluded
                .range(rows.clone())
                .for_each(|position| mask.set_bit(first + (position - rows.start) as usize, false));
        }
        Some(mask.finish())
    }
}

impl From<Range<u32>> for Rows {
    fn from(rows: Range<u32>) -> Self {
        Self((!rows.is_empty()).then_some(rows).into_iter().collect())
    }
}

/// From ascending positions.
impl FromIterator<u32> for Rows {
    fn from_iter<I: IntoIterator<Item = u32>>(positions: I) -> Self {
        let mut rows = Self::default();
        positions.into_iter().for_each(|position| rows.push(position..position.saturating_add(1)));
        rows
    }
}
