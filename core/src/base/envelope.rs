//! The wrapping of our small formats: four magic bytes, a version, a CRC-32, then the body.

use crate::base::bytes_reader::BytesReader;
use crate::base::error::corrupt;
use crate::base::{Error, Result};

pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 4],
    pub version: u32,
}

impl Format {
    pub fn seal(&self, body: &[u8]) -> Vec<u8> {
        [
            &self.magic[..],
            &self.version.to_le_bytes(),
            &checksum(self.version, body).to_le_bytes(),
            body,
        ]
        .concat()
    }

    /// The body. `place` says in errors where the bytes are from.
    pub fn open<'a>(&self, bytes: &'a [u8], place: &str) -> Result<&'a [u8]> {
        let mut reader = BytesReader::new(bytes);
        match (reader.array(), reader.u32(), reader.u32()) {
            (Some(magic), Some(found), Some(sum)) if magic == self.magic => match &bytes[12..] {
                body if sum != checksum(found, body) => {
                    Err(corrupt(place, "it fails its checksum"))
                }
                _ if found > self.version => Err(Error::NewerFormat { what: place.into(), found }),
                body => Ok(body),
            },
            _ => Err(corrupt(place, format!("it does not start as {} does", self.name))),
        }
    }
}

fn checksum(version: u32, body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&version.to_le_bytes());
    hasher.update(body);
    hasher.finalize()
}
