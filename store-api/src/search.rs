//! Searching and intersecting sorted lists.
//!
//! - [`gallop`] finds one place in a list, at a cost that grows with the distance moved.
//! - [`leapfrog`] intersects two lists by galloping in whichever is behind.
//! - [`intersect_numbers`] first discards most of one list with a Bloom filter of the other, and
//!   runs `leapfrog` on what is left.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::ops::Range;

/// The length of a gallop's first step, and the factor by which each later step grows.
const GALLOP_FACTOR: usize = 4;
/// When one list is this many times as long as the other, galloping beats a pass over all of it.
const MAX_FILTERED_RATIO: usize = 128;
/// A filter of this size, 32 KiB, stays in the processor's first-level cache.
const MAX_FILTER_WORDS: usize = 4096;

/// The first row in `from..end` for which `is_below` is false, or `end` if there is none.
///
/// The rows that are below must all come before those that are not.
#[inline]
pub fn gallop(from: usize, end: usize, is_below: impl Fn(usize) -> bool) -> usize {
    // Take ever longer steps while the last row of the step is below. Every row that `low` has
    // passed is then below.
    let mut low = from;
    let mut step = GALLOP_FACTOR;
    while low + step <= end && is_below(low + step - 1) {
        low += step;
        step *= GALLOP_FACTOR;
    }

    // The answer is now in `low..=high`. A binary search's comparisons cannot be predicted, so it
    // uses a conditional move in place of a branch.
    let high = (low + step - 1).min(end);
    let mut size = high.saturating_sub(low);
    while size > 0 {
        let half = size / 2;
        low = select_unpredictable(is_below(low + half), low + size - half, low);
        size = half;
    }
    low
}

/// Calls `found` with each of our rows, in order, whose key is among the keys of `their_rows`.
///
/// `ours` and `theirs` give the key of a row in each list. Both lists must be sorted.
pub fn leapfrog<K: Ord>(
    our_count: usize,
    their_rows: Range<usize>,
    ours: impl Fn(usize) -> K,
    theirs: impl Fn(usize) -> K,
    mut found: impl FnMut(usize),
) {
    let mut our_row = 0;
    let mut their_row = their_rows.start;

    while our_row < our_count && their_row < their_rows.end {
        let our_key = ours(our_row);
        let their_key = theirs(their_row);
        match our_key.cmp(&their_key) {
            Ordering::Less => {
                our_row = gallop(our_row + 1, our_count, |row| ours(row) < their_key);
            }
            Ordering::Greater => {
                their_row = gallop(their_row + 1, their_rows.end, |row| theirs(row) < our_key);
            }
            Ordering::Equal => {
                // Only our side moves on, since our next row may have the same key.
                found(our_row);
                our_row += 1;
            }
        }
    }
}

/// Like [`leapfrog`], and several times faster unless one list is far longer than the other.
///
/// A merge or a search waits for each comparison before it can load the next key. Testing our keys
/// against a filter of theirs is one straight pass, and only the few that pass are searched.
pub fn intersect_numbers(ours: &[u64], theirs: &[u64], mut found: impl FnMut(usize)) {
    let their_rows = 0..theirs.len();
    let longer = ours.len().max(theirs.len());
    let shorter = ours.len().min(theirs.len());
    if longer >= MAX_FILTERED_RATIO * shorter {
        leapfrog(ours.len(), their_rows, |row| ours[row], |row| theirs[row], found);
        return;
    }

    // To avoid a branch, every row is written to the next free slot, and the count moves on only
    // if the row passed the filter.
    let filter = BloomFilter::of(theirs);
    let mut candidates = vec![0; ours.len() + 1];
    let mut candidate_count = 0;
    for (&key, row) in ours.iter().zip(0u32..) {
        candidates[candidate_count] = row;
        candidate_count += usize::from(filter.may_contain(key));
    }

    let row_of = |candidate: usize| candidates[candidate] as usize;
    leapfrog(
        candidate_count,
        their_rows,
        |candidate| ours[row_of(candidate)],
        |row| theirs[row],
        |candidate| found(row_of(candidate)),
    );
}

/// A Bloom filter that sets one bit for each key.
struct BloomFilter {
    /// Their number is a power of two, so that a mask can choose one.
    words: Vec<u64>,
}

impl BloomFilter {
    #[inline]
    fn of(keys: &[u64]) -> Self {
        let word_count = (2 * keys.len()).next_power_of_two().min(MAX_FILTER_WORDS);
        let mut filter = Self { words: vec![0; word_count] };
        for &key in keys {
            let (word, bit) = filter.word_and_bit(key);
            filter.words[word] |= 1 << bit;
        }
        filter
    }

    #[inline]
    fn may_contain(&self, key: u64) -> bool {
        let (word, bit) = self.word_and_bit(key);
        (self.words[word] >> bit) & 1 == 1
    }

    /// Fibonacci hashing mixes the high bits best, so both numbers are taken from those.
    #[inline]
    fn word_and_bit(&self, key: u64) -> (usize, u64) {
        let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let word = (hash >> 44) as usize & (self.words.len() - 1);
        let bit = hash >> 58;
        (word, bit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gallop_stops_at_the_first_row_that_is_not_below() {
        // From, end, the first row that is not below, and the expected answer.
        let cases = [
            (0, 0, 0, 0),
            (0, 100, 0, 0),
            (0, 100, 3, 3),
            (0, 100, 4, 4),
            (0, 100, 19, 19),
            (0, 100, 20, 20),
            (0, 100, 500, 100),
            (50, 100, 10, 50),
        ];
        for (from, end, boundary, expected) in cases {
            assert_eq!(gallop(from, end, |row| row < boundary), expected);
        }
    }

    #[test]
    fn an_intersection_reports_each_of_our_matching_rows_once() {
        let cases = [
            (vec![], vec![1], vec![]),
            (vec![1], vec![], vec![]),
            (vec![1, 3, 5], vec![2, 4], vec![]),
            (vec![1, 3, 3, 5], vec![3, 5, 7], vec![1, 2, 3]),
            (vec![0, u64::MAX], vec![u64::MAX, u64::MAX], vec![1]),
            // These differ so much in length that no filter is built.
            ((0..1000).collect(), vec![7, 999], vec![7, 999]),
        ];
        for (ours, theirs, expected) in cases {
            let mut found = Vec::new();
            intersect_numbers(&ours, &theirs, |row| found.push(row));
            assert_eq!(found, expected, "among {theirs:?}");
        }
    }
}
