//! The offsets of a stored record batch.

/// Where a record batch's header has its first offset, and the distance from that to its last.
const BASE_OFFSET_AT: usize = 0;
const LAST_OFFSET_DELTA_AT: usize = 23;

pub fn base_offset(batch: &[u8]) -> i64 {
    i64::from_be_bytes(header_field(batch, BASE_OFFSET_AT))
}

pub fn last_offset(batch: &[u8]) -> i64 {
    let delta = i32::from_be_bytes(header_field(batch, LAST_OFFSET_DELTA_AT));
    base_offset(batch) + i64::from(delta)
}

fn header_field<const N: usize>(batch: &[u8], at: usize) -> [u8; N] {
    *batch[at..].first_chunk::<N>().expect("a stored batch has a whole header")
}
