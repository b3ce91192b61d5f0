//! The fixed headers of segments and frames. `docs/formats/log.md` specifies them.
//!
//! Both are 28 bytes of little-endian fields, followed by the CRC-32 of those bytes. A header has
//! its own checksum so that its length field can be trusted before the message is read.

use bytes::Buf;
use freshlake_store_api::{Offset, OffsetRange};

pub const FORMAT_VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 32;
/// Arrow pads its messages to this, so every header starts at a multiple of it.
pub const ALIGNMENT: usize = 8;
/// The part of a header that comes before its checksum.
const FIELD_BYTES: usize = 28;
const MAGIC: [u8; 4] = *b"FLLG";

/// Joins the fields of a header and appends their checksum.
fn encode_header(fields: &[&[u8]]) -> [u8; HEADER_BYTES] {
    let fields = fields.concat();
    let checksum = crc32fast::hash(&fields);

    let mut header = [0; HEADER_BYTES];
    header[..FIELD_BYTES].copy_from_slice(&fields);
    header[FIELD_BYTES..].copy_from_slice(&checksum.to_le_bytes());
    header
}

/// Returns all the field bytes of the header that starts `bytes`, or `None` if it is cut short or
/// fails its checksum.
fn checked_fields(bytes: &[u8]) -> Option<&[u8]> {
    let header = bytes.get(..HEADER_BYTES)?;
    let (fields, checksum) = header.split_at(FIELD_BYTES);
    let expected = crc32fast::hash(fields).to_le_bytes();
    (checksum == expected).then_some(fields)
}

/// What comes before the record batch message of each write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameHeader {
    pub envelope: OffsetRange,
    pub rows: u32,
    /// The length of the message.
    pub length: u32,
    /// The CRC-32 of the message.
    pub checksum: u32,
}

impl FrameHeader {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let least = self.envelope.begin().get();
        let greatest = self.envelope.end().get() - 1;
        encode_header(&[
            &least.to_le_bytes(),
            &greatest.to_le_bytes(),
            &self.rows.to_le_bytes(),
            &self.length.to_le_bytes(),
            &self.checksum.to_le_bytes(),
        ])
    }

    /// Returns `None` unless `bytes` starts with a valid frame header.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = checked_fields(bytes)?;
        let least = fields.get_i64_le();
        let greatest = fields.get_i64_le();
        Some(Self {
            envelope: OffsetRange::covering(least, greatest)?,
            rows: fields.get_u32_le(),
            length: fields.get_u32_le(),
            checksum: fields.get_u32_le(),
        })
    }

    /// The size of the header and the message together.
    pub fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.length)
    }
}

/// What comes before the schema message at the start of a segment.
#[derive(Debug, PartialEq)]
pub struct SegmentHeader {
    pub version: u32,
    pub base: Offset,
    pub columns: u32,
    pub schema_length: u32,
    pub schema_checksum: u32,
}

impl SegmentHeader {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        encode_header(&[
            &MAGIC,
            &self.version.to_le_bytes(),
            &self.base.get().to_le_bytes(),
            &self.columns.to_le_bytes(),
            &self.schema_length.to_le_bytes(),
            &self.schema_checksum.to_le_bytes(),
        ])
    }

    /// Returns `None` unless `bytes` starts with a valid segment header, of any version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = checked_fields(bytes)?.strip_prefix(MAGIC.as_slice())?;
        Some(Self {
            version: fields.get_u32_le(),
            base: Offset::new(fields.get_i64_le())?,
            columns: fields.get_u32_le(),
            schema_length: fields.get_u32_le(),
            schema_checksum: fields.get_u32_le(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame_header() -> FrameHeader {
        let envelope = OffsetRange::covering(5, 9).unwrap();
        FrameHeader { envelope, rows: 3, length: 256, checksum: 0x0403_0201 }
    }

    #[test]
    fn a_frame_header_has_the_specified_layout() {
        let bytes = frame_header().encode();

        assert_eq!(bytes[..16], [5, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(bytes[16..28], [3, 0, 0, 0, 0, 1, 0, 0, 1, 2, 3, 4]);
        assert_eq!(bytes[28..], crc32fast::hash(&bytes[..28]).to_le_bytes());
        assert_eq!(FrameHeader::decode(&bytes), Some(frame_header()));
    }

    #[test]
    fn a_segment_header_has_the_specified_layout() {
        let base = Offset::new(7).unwrap();
        let header =
            SegmentHeader { version: 1, base, columns: 4, schema_length: 8, schema_checksum: 9 };
        let bytes = header.encode();

        assert_eq!(bytes[..4], *b"FLLG");
        assert_eq!(bytes[4..16], [1, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(bytes[16..28], [4, 0, 0, 0, 8, 0, 0, 0, 9, 0, 0, 0]);
        assert_eq!(SegmentHeader::decode(&bytes), Some(header));
        assert_eq!(SegmentHeader::decode(&frame_header().encode()), None, "no magic");
    }

    #[test]
    fn a_header_that_is_cut_or_changed_anywhere_is_refused() {
        for position in 0..HEADER_BYTES {
            let mut bytes = frame_header().encode();
            assert_eq!(FrameHeader::decode(&bytes[..position]), None, "cut at {position}");

            bytes[position] ^= 1;
            assert_eq!(FrameHeader::decode(&bytes), None, "changed at {position}");
        }
    }

    #[test]
    fn a_frame_needs_offsets_that_rows_can_have() {
        let cases: [(i64, i64, bool); 4] =
            [(0, 0, true), (-1, 0, false), (5, 4, false), (0, i64::MAX, false)];
        for (least, greatest, is_valid) in cases {
            let bytes = encode_header(&[&least.to_le_bytes(), &greatest.to_le_bytes(), &[0; 12]]);
            assert_eq!(FrameHeader::decode(&bytes).is_some(), is_valid, "{least} to {greatest}");
        }
    }
}
