//! The two fixed headers. `docs/formats/log.md` specifies them.

use freshlake_store_api::{Offset, OffsetRange};

pub const FORMAT_VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 32;
/// Arrow pads its messages to this, so every header starts at a multiple of it.
pub const ALIGNMENT: usize = 8;
const MAGIC: [u8; 4] = *b"FLLG";

/// Ends 28 bytes with their checksum.
fn sealed(parts: &[&[u8]]) -> [u8; HEADER_BYTES] {
    let (mut header, fields) = ([0; HEADER_BYTES], parts.concat());
    header[..28].copy_from_slice(&fields);
    header[28..].copy_from_slice(&crc32fast::hash(&fields).to_le_bytes());
    header
}

struct Fields<'a>(&'a [u8; HEADER_BYTES]);

impl<'a> Fields<'a> {
    fn checked(bytes: &'a [u8]) -> Option<Self> {
        Some(Self(bytes.first_chunk()?))
            .filter(|fields| crc32fast::hash(&fields.0[..28]) == fields.u32(28))
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.0[at + byte]))
    }

    fn i64(&self, at: usize) -> i64 {
        i64::from_le_bytes(std::array::from_fn(|byte| self.0[at + byte]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameHeader {
    pub envelope: OffsetRange,
    pub rows: u32,
    pub length: u32,
    pub checksum: u32,
}

impl FrameHeader {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let (least, greatest) = (self.envelope.begin().get(), self.envelope.end().get() - 1);
        sealed(&[
            &least.to_le_bytes(),
            &greatest.to_le_bytes(),
            &self.rows.to_le_bytes(),
            &self.length.to_le_bytes(),
            &self.checksum.to_le_bytes(),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let fields = Fields::checked(bytes)?;
        Some(Self {
            envelope: OffsetRange::covering(fields.i64(0), fields.i64(8))?,
            rows: fields.u32(16),
            length: fields.u32(20),
            checksum: fields.u32(24),
        })
    }

    pub fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.length)
    }
}

pub struct SegmentHeader {
    pub version: u32,
    pub base: Offset,
    pub columns: u32,
    pub schema_length: u32,
    pub schema_checksum: u32,
}

impl SegmentHeader {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        sealed(&[
            &MAGIC,
            &self.version.to_le_bytes(),
            &self.base.get().to_le_bytes(),
            &self.columns.to_le_bytes(),
            &self.schema_length.to_le_bytes(),
            &self.schema_checksum.to_le_bytes(),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let fields = Fields::checked(bytes).filter(|fields| fields.0.starts_with(&MAGIC))?;
        Some(Self {
            version: fields.u32(4),
            base: Offset::new(fields.i64(8))?,
            columns: fields.u32(16),
            schema_length: fields.u32(20),
            schema_checksum: fields.u32(24),
        })
    }
}
