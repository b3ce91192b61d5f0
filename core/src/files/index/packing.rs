//! Integers packed into as many bits as the greatest of them needs.

use crate::base::bytes_reader::BytesReader;

/// Appends the width in bits, the number of low bits that are zero in all, then the rest of each.
pub fn pack(out: &mut Vec<u8>, values: impl Iterator<Item = u64> + Clone) {
    let all = values.clone().fold(0, |all, value| all | value);
    let shift = all.trailing_zeros() % 64;
    let width = 64 - (all >> shift).leading_zeros();
    out.extend([width as u8, shift as u8]);
    let (mut buffer, mut bits) = (0u128, 0);
    for value in values {
        buffer |= u128::from(value >> shift) << bits;
        bits += width;
        if bits >= 64 {
            out.extend((buffer as u64).to_le_bytes());
            (buffer, bits) = (buffer >> 64, bits - 64);
        }
    }
    if bits > 0 {
        out.extend((buffer as u64).to_le_bytes());
    }
}

pub fn unpack(reader: &mut BytesReader<'_>, count: usize) -> Option<Vec<u64>> {
    let (width, shift) = (u32::from(reader.u8()?), u32::from(reader.u8()?));
    if width + shift > 64 || shift == 64 {
        return None;
    }
    let mut words = reader.take((count * width as usize).div_ceil(64) * 8)?.as_chunks().0.iter();
    let (mut buffer, mut bits, mask) = (0u128, 0, ((1u128 << width) - 1) as u64);
    let next = |_| {
        if bits < width {
            buffer |= u128::from(words.next().map_or(0, |word| u64::from_le_bytes(*word))) << bits;
            bits += 64;
        }
        let value = (buffer as u64 & mask) << shift;
        (buffer, bits) = (buffer >> width, bits - width);
        value
    };
    Some((0..count).map(next).collect())
}
