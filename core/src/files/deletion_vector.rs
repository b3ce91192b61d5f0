//! Deletion vectors: the positions of a file's rows that are no longer in the table.

use std::sync::Arc;

use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::base::bytes_reader::BytesReader;
use crate::base::cache::Cached;
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::table::Lake;
use crate::table::log::action::DvDescriptor;
use crate::table::log::dv_path::{file_name, file_of, from_z85};

const FILE_FORMAT: u8 = 1;
const MAGIC: u32 = 1_681_511_377;

impl Cached for RoaringBitmap {
    fn bytes(&self) -> usize {
        self.serialized_size()
    }
}

/// The positions of a vector; none if there is no vector.
pub async fn load(lake: &Lake, dv: Option<&DvDescriptor>) -> Result<Arc<RoaringBitmap>> {
    let Some(dv) = dv else { return Ok(Arc::default()) };
    let size = dv.size_in_bytes as usize;
    let Some(path) = file_of(dv)?.map(Arc::<str>::from) else {
        let positions =
            from_z85(&dv.path_or_inline_dv).and_then(|bytes| decode(bytes.get(..size)?));
        return checked(positions, dv, "an inline deletion vector");
    };
    let start = u64::from(dv.offset.unwrap_or(1));
    let read = async {
        let framed = lake
            .storage()
            .get_ranges(&path, std::slice::from_ref(&(start..start + size as u64 + 8)))
            .await?
            .concat();
        checked(tasks::cpu(size, move || Ok(unframe(&framed).and_then(decode))).await?, dv, &path)
    };
    lake.metadata_cache().get_or_load(&path, start, read).await
}

fn checked(
    positions: Option<RoaringBitmap>,
    dv: &DvDescriptor,
    place: &str,
) -> Result<Arc<RoaringBitmap>> {
    let positions = positions.filter(|positions| positions.len() == dv.cardinality);
    positions.map(Arc::new).ok_or_else(|| {
        corrupt(place, "a deletion vector fails its checksum, or is not what the log describes")
    })
}

fn unframe(framed: &[u8]) -> Option<&[u8]> {
    let mut reader = BytesReader::new(framed);
    let size = u32::from_be_bytes(reader.array()?);
    let data = reader.take(size as usize)?;
    (u32::from_be_bytes(reader.array()?) == crc32fast::hash(data)).then_some(data)
}

/// A portable 64-bit roaring bitmap. No file has 2^32 rows, so only its first part may be there.
pub fn decode(data: &[u8]) -> Option<RoaringBitmap> {
    let mut reader = BytesReader::new(data);
    match (reader.u32()?, reader.u64()?) {
        (MAGIC, 0) => Some(RoaringBitmap::new()),
        (MAGIC, 1) if reader.u32()? == 0 => RoaringBitmap::deserialize_from(&data[16..]).ok(),
        _ => None,
    }
}

/// The vectors of one commit, gathered into one file.
pub struct DvFile {
    id: Uuid,
    bytes: Vec<u8>,
    vectors: Vec<(u32, Arc<RoaringBitmap>)>,
}

impl DvFile {
    pub fn new(id: Uuid) -> Self {
        Self { id, bytes: vec![FILE_FORMAT], vectors: Vec::new() }
    }

    pub fn push(&mut self, positions: RoaringBitmap) -> DvDescriptor {
        let (offset, cardinality) = (self.bytes.len(), positions.len());
        let size = 16 + positions.serialized_size() as u32;
        self.bytes.extend(size.to_be_bytes());
        self.bytes.extend(MAGIC.to_le_bytes());
        self.bytes.extend(1u64.to_le_bytes());
        self.bytes.extend(0u32.to_le_bytes());
        positions.serialize_into(&mut self.bytes).expect("writing to memory succeeds");
        self.bytes.extend(crc32fast::hash(&self.bytes[offset + 4..]).to_be_bytes());
        self.vectors.push((offset as u32, Arc::new(positions)));
        DvDescriptor {
            storage_type: "u".into(),
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(offset as u32),
            size_in_bytes: size,
            cardinality,
        }
    }

    /// Writes the file, if it has any vector, and returns its path.
    pub async fn write(self, lake: &Lake) -> Result<Option<String>> {
        if self.vectors.is_empty() {
            return Ok(None);
        }
        crate::base::limits::check(
            "the size of one commit's deletion vectors",
            self.bytes.len(),
            i32::MAX as usize,
        )?;
        let path: Arc<str> = file_name(self.id).into();
        lake.storage().put(&path, self.bytes.into()).await?;
        self.vectors.into_iter().for_each(|(offset, positions)| {
            lake.metadata_cache().insert(&path, offset.into(), positions)
        });
        Ok(Some(path.to_string()))
    }
}
