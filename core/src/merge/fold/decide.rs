//! Which of a key's writes apply. This is the sequence rule, and what a delete does.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, DynComparator, make_comparator};
use arrow::compute::SortOptions;

use crate::base::Result;

/// The index of a write, a committed row or a tombstone among the rows of a chunk.
pub type Entry = u32;

/// The sequence value of each entry.
pub struct Sequence {
    pub values: ArrayRef,
    compare: DynComparator,
}

impl Sequence {
    pub fn new(values: ArrayRef) -> Result<Self> {
        // A committed row may have no value, and then any write reaches it.
        let options = SortOptions { descending: false, nulls_first: true };
        Ok(Self { compare: make_comparator(&values, &values, options)?, values })
    }

    pub fn has_value(&self, entry: Entry) -> bool {
        self.values.is_valid(entry as usize)
    }

    pub fn reaches(&self, entry: Entry, stored: Option<Entry>) -> bool {
        stored.is_none_or(|stored| (self.compare)(entry as usize, stored as usize).is_ge())
    }
}

/// What a key has before its writes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stored {
    pub row: Option<Entry>,
    pub tombstone: Option<Entry>,
}

/// What a key has after its writes.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// Whether any write has applied.
    pub is_changed: bool,
    /// What the last delete has left, and what came after it.
    pub row: RowParts,
    /// The entry whose sequence value the tombstone has.
    pub tombstone: Option<Entry>,
}

/// The entries that a row is made of.
#[derive(Clone, Debug, PartialEq)]
pub struct RowParts {
    pub committed: Option<Entry>,
    /// A part of the list of applied upserts.
    pub upserts: Range<usize>,
}

impl RowParts {
    pub fn is_empty(&self) -> bool {
        self.committed.is_none() && self.upserts.is_empty()
    }
}

pub struct Decider<'a> {
    /// For each write, whether it is an upsert.
    is_upsert: &'a [bool],
    sequence: Option<&'a Sequence>,
    /// The applied upserts of all keys so far.
    pub upserts: Vec<Entry>,
    /// The rows that were written and then deleted. Their sums may have overflowed.
    pub deleted_rows: Vec<RowParts>,
}

impl<'a> Decider<'a> {
    pub fn new(is_upsert: &'a [bool], sequence: Option<&'a Sequence>) -> Self {
        Self { is_upsert, sequence, upserts: Vec::new(), deleted_rows: Vec::new() }
    }

    pub fn decide(&mut self, stored: Stored, writes: Range<Entry>) -> Outcome {
        let mut row = self.new_row(stored.row);
        let mut now = stored;

        let mut is_changed = false;

        for write in writes {
            // Only a delete can lack a value, and it then always applies.
            let sequence = self.sequence.filter(|sequence| sequence.has_value(write));
            if let Some(sequence) = sequence
                && !(sequence.reaches(write, now.row) && sequence.reaches(write, now.tombstone))
            {
                continue;
            }

            is_changed = true;
            if self.is_upsert[write as usize] {
                self.upserts.push(write);
                row.upserts.end += 1;
                now = Stored { row: Some(write), tombstone: None };
            } else {
                let deleted = std::mem::replace(&mut row, self.new_row(None));
                if !deleted.upserts.is_empty() {
                    self.deleted_rows.push(deleted);
                }
                now = Stored { row: None, tombstone: sequence.map(|_| write).or(now.tombstone) };
            }
        }

        Outcome { is_changed, row, tombstone: now.tombstone }
    }

    fn new_row(&self, committed: Option<Entry>) -> RowParts {
        RowParts { committed, upserts: self.upserts.len()..self.upserts.len() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    /// `+5` is an upsert, `-5` a delete, `r5` the committed row and `t5` its tombstone. Any may lack
    /// its number. Returns what is left: the old row, the upserts over it, and the tombstone.
    fn outcome(stored: &str, writes: &str) -> String {
        let entries: Vec<&str> =
            writes.split_whitespace().chain(stored.split_whitespace()).collect();
        let values: Int64Array = entries.iter().map(|entry| entry[1..].parse().ok()).collect();
        let sequence = Sequence::new(Arc::new(values)).unwrap();
        let is_upsert: Vec<bool> = entries.iter().map(|entry| entry.starts_with('+')).collect();
        let find = |letter| {
            entries.iter().position(|entry| entry.starts_with(letter)).map(|at| at as Entry)
        };

        let mut decider = Decider::new(&is_upsert, Some(&sequence));
        let stored = Stored { row: find('r'), tombstone: find('t') };
        let outcome = decider.decide(stored, 0..writes.split_whitespace().count() as Entry);

        let upserts = decider.upserts[outcome.row.upserts].iter().copied();
        let left = outcome.row.committed.into_iter().chain(upserts).chain(outcome.tombstone);
        left.map(|entry| entries[entry as usize]).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_write_applies_if_it_reaches_the_row_and_the_tombstone() {
        let cases = [
            ("", "+2 +5 +1", "+2 +5"),
            ("r5", "+3", "r5"),
            ("r5", "+5 +05", "r5 +5 +05"),
            ("r", "+1", "r +1"),
            ("r5", "-4", "r5"),
            ("r5", "-5", "-5"),
            ("", "-10 +5", "-10"),
            ("t10", "+5 -7", "t10"),
            ("t10", "+10", "+10"),
            ("r5", "- +1", "+1"),
            ("t10", "- +5", "t10"),
            ("t10", "+11 - +5", "+5"),
        ];
        for (stored, writes, expected) in cases {
            assert_eq!(outcome(stored, writes), expected, "{writes} over {stored}");
        }
    }
}
