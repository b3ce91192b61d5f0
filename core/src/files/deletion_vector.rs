//! Deletion vectors: the positions of a file's rows that are no longer in the table.
//!
//! Delta's protocol specifies the bytes. A vector is either inline in the log, as Z85 text, or in a
//! file that may hold several:
//!
//! ```text
//! file     u8 format (1), then one frame for each vector
//! frame    u32 size of the vector, the vector, u32 CRC-32 of the vector      big-endian
//! vector   u32 magic, u64 number of bitmaps, then for each bitmap:           little-endian
//!              u32 high half of its positions, a roaring bitmap of their low halves
//! ```
//!
//! No data file has 2^32 rows, so a vector has at most one bitmap, and its high half is zero.

use std::slice;
use std::sync::Arc;

use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::base::bytes_reader::BytesReader;
use crate::base::cache::Cached;
use crate::base::error::corrupt;
use crate::base::{Result, limits, tasks};
use crate::table::Lake;
use crate::table::log::action::DvDescriptor;
use crate::table::log::dv_path::{file_name, file_of, from_z85};

const FILE_FORMAT: u8 = 1;
const MAGIC: u32 = 1_681_511_377;

/// The first frame follows the format byte.
const FIRST_FRAME_OFFSET: u32 = 1;
/// What a frame adds to its vector: the size and the checksum.
const FRAMING_BYTES: u64 = 4 + 4;
/// What comes before a vector's only bitmap: the magic, the number of bitmaps and the high half.
const VECTOR_HEADER_BYTES: usize = 4 + 8 + 4;

impl Cached for RoaringBitmap {
    fn bytes(&self) -> usize {
        self.serialized_size()
    }
}

/// The positions that a vector deletes. With no vector, the set is empty.
///
/// # Errors
/// If the vector cannot be read, is damaged, or does not have as many positions as `dv` says.
pub async fn load(lake: &Lake, dv: Option<&DvDescriptor>) -> Result<Arc<RoaringBitmap>> {
    let Some(dv) = dv else { return Ok(Arc::default()) };
    let Some(path) = file_of(dv)?.map(Arc::<str>::from) else {
        return require_described(decode_inline(dv), dv, "an inline deletion vector");
    };

    let offset = u64::from(dv.offset.unwrap_or(FIRST_FRAME_OFFSET));
    let read = async {
        let range = offset..offset + u64::from(dv.size_in_bytes) + FRAMING_BYTES;
        let frame = lake.storage().get_ranges(&path, slice::from_ref(&range)).await?.concat();
        let work_bytes = dv.size_in_bytes as usize;
        let decoded = tasks::cpu(work_bytes, move || Ok(unframe(&frame).and_then(decode))).await?;
        require_described(decoded, dv, &path)
    };
    lake.metadata_cache().get_or_load(&path, offset, read).await
}

fn decode_inline(dv: &DvDescriptor) -> Option<RoaringBitmap> {
    // Z85 encodes four bytes at a time, so padding may follow the vector.
    let padded = from_z85(&dv.path_or_inline_dv)?;
    decode(padded.get(..dv.size_in_bytes as usize)?)
}

/// Fails unless a vector was decoded, and has as many positions as the log says.
fn require_described(
    decoded: Option<RoaringBitmap>,
    dv: &DvDescriptor,
    path: &str,
) -> Result<Arc<RoaringBitmap>> {
    match decoded {
        Some(positions) if positions.len() == dv.cardinality => Ok(Arc::new(positions)),
        _ => Err(corrupt(
            path,
            "a deletion vector fails its checksum, or is not what the log describes",
        )),
    }
}

/// The vector in a frame, or `None` if the frame is cut short or fails its checksum.
fn unframe(frame: &[u8]) -> Option<&[u8]> {
    let mut reader = BytesReader::new(frame);
    let size = u32::from_be_bytes(reader.array()?);
    let vector = reader.take(size as usize)?;
    let checksum = u32::from_be_bytes(reader.array()?);
    (checksum == crc32fast::hash(vector)).then_some(vector)
}

/// The positions in a vector without its frame. `None` if it is malformed, or if it has a bitmap
/// for positions of 2^32 or more.
pub fn decode(vector: &[u8]) -> Option<RoaringBitmap> {
    let mut reader = BytesReader::new(vector);
    if reader.u32()? != MAGIC {
        return None;
    }

    let bitmaps = reader.u64()?;
    if bitmaps == 0 {
        return Some(RoaringBitmap::new());
    }

    let high_half = reader.u32()?;
    if bitmaps > 1 || high_half != 0 {
        return None;
    }
    RoaringBitmap::deserialize_from(&vector[VECTOR_HEADER_BYTES..]).ok()
}

/// The vectors of one commit, gathered into one file.
pub struct DvFile {
    id: Uuid,
    bytes: Vec<u8>,
    /// Kept so that they can be cached once the file is written.
    vectors: Vec<PlacedVector>,
}

struct PlacedVector {
    /// Where its frame starts in the file.
    offset: u32,
    positions: Arc<RoaringBitmap>,
}

impl DvFile {
    /// A file with no vectors yet, which takes its name from `id`.
    pub fn new(id: Uuid) -> Self {
        Self { id, bytes: vec![FILE_FORMAT], vectors: Vec::new() }
    }

    /// Adds a vector, and returns how the log is to name it once the file is written.
    pub fn push(&mut self, positions: RoaringBitmap) -> DvDescriptor {
        let offset = self.bytes.len() as u32;
        let size = (VECTOR_HEADER_BYTES + positions.serialized_size()) as u32;
        self.bytes.extend(size.to_be_bytes());

        let vector_start = self.bytes.len();
        encode(&positions, &mut self.bytes);
        let checksum = crc32fast::hash(&self.bytes[vector_start..]);
        self.bytes.extend(checksum.to_be_bytes());

        let cardinality = positions.len();
        self.vectors.push(PlacedVector { offset, positions: Arc::new(positions) });
        DvDescriptor {
            // This type says that the file is in the table's folder, and is named by a UUID.
            storage_type: "u".into(),
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(offset),
            size_in_bytes: size,
            cardinality,
        }
    }

    /// Writes the file and returns its path. A file with no vectors is not written.
    ///
    /// # Errors
    /// If the file is too large for the log's signed 32-bit offsets, or cannot be stored.
    pub async fn write(self, lake: &Lake) -> Result<Option<String>> {
        if self.vectors.is_empty() {
            return Ok(None);
        }
        limits::check(
            "the size of one commit's deletion vectors",
            self.bytes.len(),
            i32::MAX as usize,
        )?;

        let path: Arc<str> = file_name(self.id).into();
        lake.storage().put(&path, self.bytes.into()).await?;

        for vector in self.vectors {
            lake.metadata_cache().insert(&path, vector.offset.into(), vector.positions);
        }
        Ok(Some(path.to_string()))
    }
}

fn encode(positions: &RoaringBitmap, out: &mut Vec<u8>) {
    let bitmaps = 1u64;
    let high_half = 0u32;
    out.extend(MAGIC.to_le_bytes());
    out.extend(bitmaps.to_le_bytes());
    out.extend(high_half.to_le_bytes());
    positions.serialize_into(out).expect("writing to memory succeeds");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions() -> RoaringBitmap {
        [3u32, 4, 70_000].into_iter().collect()
    }

    /// A vector with this header, and then the bitmap of `positions`.
    fn vector(magic: u32, bitmaps: u64, high_half: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.extend(magic.to_le_bytes());
        bytes.extend(bitmaps.to_le_bytes());
        bytes.extend(high_half.to_le_bytes());
        positions().serialize_into(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn only_vectors_of_32_bit_positions_are_decoded() {
        let cases = [
            ("one bitmap", vector(MAGIC, 1, 0), Some(positions())),
            ("no bitmap", vector(MAGIC, 0, 0)[..12].to_vec(), Some(RoaringBitmap::new())),
            ("another magic", vector(MAGIC + 1, 1, 0), None),
            ("two bitmaps", vector(MAGIC, 2, 0), None),
            ("a high half", vector(MAGIC, 1, 1), None),
            ("cut short", vector(MAGIC, 1, 0)[..20].to_vec(), None),
            ("no bytes", Vec::new(), None),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!(decode(&bytes), expected, "{name}");
        }
    }

    #[test]
    fn a_descriptor_names_a_frame_with_a_checksum() {
        let mut file = DvFile::new(Uuid::nil());
        let first = file.push(positions());
        let second = file.push(positions());
        assert_eq!(first.offset, Some(1));
        assert_eq!(second.offset, Some(1 + first.size_in_bytes + 8));
        assert_eq!(second.cardinality, 3);

        let frame = &mut file.bytes[1..];
        assert_eq!(unframe(frame).unwrap().to_vec(), vector(MAGIC, 1, 0));
        frame[10] ^= 1;
        assert!(unframe(frame).is_none());
    }
}
