//! The database's keys and values. `docs/formats/rocksdb.md` specifies them.
//!
//! A *frame* is one write. Its value is a fixed header and then an Arrow IPC stream of one batch.

use freshlake_store_api::framed::Frame;
use freshlake_store_api::{Offset, OffsetRange, TailId};

pub const FORMAT_VERSION: u32 = 1;
pub const IDENTITY_KEY: &[u8] = b"identity";
pub const TABLE_KEY: &[u8] = b"table";
pub const FRAME_PREFIX: &[u8] = b"frame/";
pub const FRAME_HEADER_BYTES: usize = 32;
/// A frame's key ends with a zero byte and an offset.
const FRAME_KEY_SUFFIX_BYTES: usize = 1 + 8;

/// What the value under [`IDENTITY_KEY`] turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum Identity {
    Tail(TailId),
    NewerFormat(u32),
    Malformed,
}

pub fn encode_identity(tail_id: TailId) -> Vec<u8> {
    [&FORMAT_VERSION.to_le_bytes()[..], &tail_id.get().to_le_bytes()].concat()
}

pub fn decode_identity(value: &[u8]) -> Identity {
    let Some((version, rest)) = value.split_first_chunk::<4>() else { return Identity::Malformed };
    let version = u32::from_le_bytes(*version);
    if version > FORMAT_VERSION {
        return Identity::NewerFormat(version);
    }

    match <[u8; 8]>::try_from(rest) {
        Ok(id) => Identity::Tail(TailId::new(i64::from_le_bytes(id))),
        Err(_) => Identity::Malformed,
    }
}

pub fn committed_key(shard: &str) -> Vec<u8> {
    format!("committed/{shard}").into()
}

pub fn decode_watermark(value: &[u8]) -> Option<Offset> {
    let bytes = <[u8; 8]>::try_from(value).ok()?;
    Offset::new(i64::from_le_bytes(bytes))
}

/// The start of the keys of one shard's frames. The zero byte keeps `bucket-1` from `bucket-10`.
pub fn shard_prefix(shard: &str) -> Vec<u8> {
    [FRAME_PREFIX, shard.as_bytes(), b"\0"].concat()
}

/// The end offset is big-endian, so that a shard's frames sort in write order.
pub fn frame_key(shard: &str, end: Offset) -> Vec<u8> {
    [FRAME_PREFIX, shard.as_bytes(), b"\0", &end.get().to_be_bytes()].concat()
}

pub fn shard_of_frame_key(key: &[u8]) -> Option<&str> {
    let shard_end = key.len().checked_sub(FRAME_KEY_SUFFIX_BYTES)?;
    let shard = key.get(FRAME_PREFIX.len()..shard_end)?;
    str::from_utf8(shard).ok()
}

pub fn encode_frame_header(envelope: OffsetRange, rows: usize, columns: usize) -> Vec<u8> {
    let fields = [envelope.begin().get(), envelope.end().get(), rows as i64, columns as i64];
    fields.map(i64::to_le_bytes).concat()
}

/// Describes a frame from the header of its value, or returns `None` if that is not valid.
pub fn decode_frame(value: &[u8]) -> Option<Frame<()>> {
    let header = value.get(..FRAME_HEADER_BYTES)?;
    let (fields, _) = header.as_chunks::<8>();
    let fields = <[[u8; 8]; 4]>::try_from(fields).ok()?;
    let [begin, end, rows, columns] = fields.map(i64::from_le_bytes);

    let envelope = OffsetRange::covering(begin, end.checked_sub(1)?)?;
    Some(Frame::new(envelope, rows as u64, columns as usize, value.len() as u64, ()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_is_a_version_and_a_tail_id() {
        let cases = [
            (vec![1, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0], Identity::Tail(TailId::new(7))),
            (encode_identity(TailId::new(9)), Identity::Tail(TailId::new(9))),
            (vec![2, 0, 0, 0], Identity::NewerFormat(2)),
            (vec![1, 0, 0], Identity::Malformed),
            (vec![1, 0, 0, 0, 7], Identity::Malformed),
            (vec![1, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0], Identity::Malformed),
        ];
        for (value, expected) in cases {
            assert_eq!(decode_identity(&value), expected, "{value:?}");
        }
    }

    #[test]
    fn a_frame_key_names_its_shard_and_no_other() {
        let key = frame_key("bucket-10", Offset::new(0x0102).unwrap());

        assert_eq!(key, b"frame/bucket-10\0\0\0\0\0\0\0\x01\x02");
        assert_eq!(shard_of_frame_key(&key), Some("bucket-10"));
        assert_eq!(shard_of_frame_key(b"frame/short"), None);
        assert!(key.starts_with(&shard_prefix("bucket-10")));
        assert!(!key.starts_with(&shard_prefix("bucket-1")));
    }

    #[test]
    fn a_frame_header_must_be_whole_and_cover_some_offsets() {
        let envelope = OffsetRange::covering(5, 9).unwrap();
        let header = encode_frame_header(envelope, 3, 4);

        let frame = decode_frame(&header).unwrap();
        assert_eq!(frame.envelope, envelope);
        assert_eq!(frame.rows, 3);
        assert_eq!(frame.columns, 4);

        assert!(decode_frame(&header[..31]).is_none());
        assert!(decode_frame(&[0; 32]).is_none());
    }
}
