//! Searching sorted lists.

use std::hint::select_unpredictable;
use std::ops::Range;

/// When one list is this many times as long as the other, skipping beats a pass over it.
const MAX_SIFTED_RATIO: usize = 128;
/// It stays in the processor's nearest cache.
const MAX_SIEVE_WORDS: usize = 4096;

/// The first row from `from` on that is not below. The cost follows the distance moved.
#[inline]
pub fn gallop(from: usize, end: usize, is_below: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut step) = (from, 4);
    while low + step <= end && is_below(low + step - 1) {
        (low, step) = (low + step, step * 4);
    }
    let mut size = (low + step - 1).min(end).saturating_sub(low);
    while size > 0 {
        let half = size / 2;
        low = select_unpredictable(is_below(low + half), low + size - half, low);
        size = half;
    }
    low
}

/// Calls `found` with each of our `count` rows whose key is among their `rows`.
pub fn leapfrog<K: Ord>(
    count: usize,
    rows: Range<usize>,
    ours: impl Fn(usize) -> K,
    theirs: impl Fn(usize) -> K,
    mut found: impl FnMut(usize),
) {
    let (mut row, mut other) = (0, rows.start);
    while row < count && other < rows.end {
        let (have, want) = (ours(row), theirs(other));
        match have.cmp(&want) {
            std::cmp::Ordering::Less => row = gallop(row + 1, count, |row| ours(row) < want),
            std::cmp::Ordering::Greater => {
                other = gallop(other + 1, rows.end, |other| theirs(other) < have)
            }
            std::cmp::Ordering::Equal => {
                found(row);
                row += 1;
            }
        }
    }
}

/// Like [`leapfrog`], and several times faster unless one list is far the longer.
///
/// A merge or a search waits for each comparison before it can load the next key. Here a small
/// bitmap of their hashes sifts our keys in one straight pass, and only the few left are searched.
pub fn intersect_numbers(ours: &[u64], theirs: &[u64], mut found: impl FnMut(usize)) {
    let (all, lengths) = (0..theirs.len(), [ours.len(), theirs.len()]);
    if lengths[0].max(lengths[1]) >= MAX_SIFTED_RATIO * lengths[0].min(lengths[1]) {
        return leapfrog(ours.len(), all, |row| ours[row], |row| theirs[row], found);
    }
    let mut sieve = vec![0u64; (2 * theirs.len()).next_power_of_two().min(MAX_SIEVE_WORDS)];
    let last_word = sieve.len() - 1;
    let place = |key: u64| {
        let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((hash >> 44) as usize & last_word, hash >> 58)
    };
    for &key in theirs {
        let (word, bit) = place(key);
        sieve[word] |= 1 << bit;
    }
    let (mut passed, mut count) = (vec![0; ours.len() + 1], 0);
    for (&key, row) in ours.iter().zip(0u32..) {
        let (word, bit) = place(key);
        passed[count] = row;
        count += (sieve[word] >> bit & 1) as usize;
    }
    let row_of = |index: usize| passed[index] as usize;
    leapfrog(
        count,
        all,
        |index| ours[row_of(index)],
        |row| theirs[row],
        |index| found(row_of(index)),
    );
}
