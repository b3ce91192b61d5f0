//! The header that our small formats share.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0 to 3 | The format's magic bytes |
//! | 4 to 7 | The format version, little-endian |
//! | 8 to 11 | The CRC-32 of the version and the body, little-endian |
//! | The rest | The body |

use bytes::BufMut;

use super::bytes_reader::BytesReader;
use super::error::corrupt;
use super::{Error, Result};

const HEADER_BYTES: usize = 12;

/// One of the formats that have this header.
pub struct Format {
    /// What errors call it, with its article.
    pub name: &'static str,
    pub magic: [u8; 4],
    /// The version that this release writes, which is also the newest that it reads.
    pub version: u32,
}

impl Format {
    /// The header, followed by `body`.
    pub fn seal(&self, body: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(HEADER_BYTES + body.len());
        sealed.put_slice(&self.magic);
        sealed.put_u32_le(self.version);
        sealed.put_u32_le(checksum(self.version, body));
        sealed.put_slice(body);
        sealed
    }

    /// Checks the header, and returns the body. `place` says in errors where the bytes are from.
    ///
    /// # Errors
    /// [`Error::Corrupt`] if the magic bytes or the checksum are wrong, and [`Error::NewerFormat`]
    /// if a later release wrote the bytes.
    pub fn open<'a>(&self, bytes: &'a [u8], place: &str) -> Result<&'a [u8]> {
        let Some(header) = Header::read(bytes).filter(|header| header.magic == self.magic) else {
            return Err(corrupt(place, format!("it does not start as {} does", self.name)));
        };
        let body = &bytes[HEADER_BYTES..];

        // The checksum comes first, so that a damaged version is not taken for a newer one.
        if header.checksum != checksum(header.version, body) {
            return Err(corrupt(place, "it fails its checksum"));
        }
        if header.version > self.version {
            return Err(Error::NewerFormat { what: place.into(), found: header.version });
        }
        Ok(body)
    }
}

struct Header {
    magic: [u8; 4],
    version: u32,
    checksum: u32,
}

impl Header {
    fn read(bytes: &[u8]) -> Option<Self> {
        let mut reader = BytesReader::new(bytes);
        let magic = reader.array()?;
        let version = reader.u32()?;
        let checksum = reader.u32()?;
        Some(Self { magic, version, checksum })
    }
}

fn checksum(version: u32, body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&version.to_le_bytes());
    hasher.update(body);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { name: "a sample", magic: *b"TEST", version: 2 };

    fn sealed_as(version: u32) -> Vec<u8> {
        Format { version, ..FORMAT }.seal(b"body")
    }

    fn with_flipped_byte(position: usize) -> Vec<u8> {
        let mut bytes = sealed_as(2);
        bytes[position] ^= 0xff;
        bytes
    }

    #[test]
    fn this_version_and_older_ones_open() {
        for version in [1, 2] {
            assert_eq!(FORMAT.open(&sealed_as(version), "here").unwrap(), b"body");
        }
    }

    #[test]
    fn damage_is_told_from_a_newer_version() {
        let cases = [
            (sealed_as(3), "here has format version 3"),
            (sealed_as(2)[..HEADER_BYTES - 1].to_vec(), "it does not start as a sample does"),
            (with_flipped_byte(0), "it does not start as a sample does"),
            (with_flipped_byte(4), "it fails its checksum"),
            (with_flipped_byte(8), "it fails its checksum"),
            (with_flipped_byte(HEADER_BYTES), "it fails its checksum"),
        ];
        for (bytes, expected) in cases {
            let message = FORMAT.open(&bytes, "here").unwrap_err().to_string();
            assert!(message.contains(expected), "{bytes:?}: {message}");
        }
    }
}
