//! Integers packed into as few bits as they need.
//!
//! A packed list is a `u8` *width*, a `u8` *shift*, and then little-endian `u64` words. The shift is
//! the number of low bits that are zero in every value, and which are left out. What remains of each
//! value takes `width` bits, starting from the lowest bit of the first word. The number of values is
//! not stored.

use crate::base::bytes_reader::BytesReader;

const WORD_BITS: u32 = u64::BITS;
const WORD_BYTES: usize = size_of::<u64>();

/// Appends `values` as a packed list.
pub fn pack(out: &mut Vec<u8>, values: impl Iterator<Item = u64> + Clone) {
    let used_bits = values.clone().fold(0u64, |used, value| used | value);
    let shift = if used_bits == 0 { 0 } else { used_bits.trailing_zeros() };
    let width = WORD_BITS - (used_bits >> shift).leading_zeros();
    out.extend([width as u8, shift as u8]);

    // The buffer is two words wide, since a value may straddle two.
    let mut buffer = 0u128;
    let mut buffered_bits = 0u32;
    for value in values {
        buffer |= u128::from(value >> shift) << buffered_bits;
        buffered_bits += width;
        if buffered_bits >= WORD_BITS {
            out.extend((buffer as u64).to_le_bytes());
            buffer >>= WORD_BITS;
            buffered_bits -= WORD_BITS;
        }
    }
    if buffered_bits > 0 {
        out.extend((buffer as u64).to_le_bytes());
    }
}

/// Reads a packed list of `count` values. `None` if it is cut short, or if its values would not
/// fit 64 bits.
pub fn unpack(reader: &mut BytesReader<'_>, count: usize) -> Option<Vec<u64>> {
    let width = u32::from(reader.u8()?);
    let shift = u32::from(reader.u8()?);
    if width + shift > WORD_BITS || shift == WORD_BITS {
        return None;
    }

    let word_count = (count * width as usize).div_ceil(WORD_BITS as usize);
    let (words, _) = reader.take(word_count * WORD_BYTES)?.as_chunks::<WORD_BYTES>();
    let mut words = words.iter();

    let mask = ((1u128 << width) - 1) as u64;
    let mut buffer = 0u128;
    let mut buffered_bits = 0u32;
    let next_value = |_| {
        if buffered_bits < width {
            let word = words.next().map_or(0, |word| u64::from_le_bytes(*word));
            buffer |= u128::from(word) << buffered_bits;
            buffered_bits += WORD_BITS;
        }
        let value = (buffer as u64 & mask) << shift;
        buffer >>= width;
        buffered_bits -= width;
        value
    };
    Some((0..count).map(next_value).collect())
}

/// The bytes of a packed list, for tests to compare with.
#[cfg(test)]
pub fn packed(width: u8, shift: u8, words: &[u64]) -> Vec<u8> {
    let mut bytes = vec![width, shift];
    for word in words {
        bytes.extend(word.to_le_bytes());
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_packed_as_the_format_specifies() {
        let cases: [(Vec<u64>, Vec<u8>); 7] = [
            (vec![], packed(0, 0, &[])),
            (vec![0, 0, 0], packed(0, 0, &[])),
            (vec![1, 2, 3], packed(2, 0, &[0b11_10_01])),
            (vec![8, 24], packed(2, 3, &[0b11_01])),
            (vec![1 << 63], packed(1, 63, &[1])),
            (vec![u64::MAX, 5], packed(64, 0, &[u64::MAX, 5])),
            // The second value straddles two words.
            (vec![1, (1 << 39) + 1], packed(40, 0, &[(1 << 40) + 1, 1 << 15])),
        ];
        for (values, expected) in cases {
            let mut bytes = Vec::new();
            pack(&mut bytes, values.iter().copied());
            assert_eq!(bytes, expected, "{values:?}");

            let mut reader = BytesReader::new(&bytes);
            assert_eq!(unpack(&mut reader, values.len()), Some(values));
            assert!(reader.is_empty());
        }
    }

    #[test]
    fn malformed_lists_are_refused() {
        let cases = [
            ("no header", Vec::new()),
            ("no words", packed(8, 0, &[])),
            ("too wide", packed(65, 0, &[0, 0])),
            ("too wide once shifted", packed(60, 5, &[0])),
            ("shifted by a whole word", packed(0, 64, &[])),
        ];
        for (name, bytes) in cases {
            assert!(unpack(&mut BytesReader::new(&bytes), 1).is_none(), "{name}");
        }
    }
}
