//! The bytes of a key sidecar: a data file's keys in order, with their positions.
//!
//! A sidecar is a header, a [`Directory`], a [`Filter`] for each block if they pay, and then each
//! [`Block`] of keys. The header has the directory's checksum, and the others depend on that, so a
//! search can read and check only what it needs. `docs/formats/key-sidecar.md` specifies the bytes.
//!
//! A sidecar names its *owner*, which is the file that its keys are of. It is refused if it is read
//! for any other.

mod block;
mod directory;
mod encoder;
mod filter;
mod packing;
#[cfg(test)]
mod tests;
mod write;

use freshlake_store_api::internal::Keys;

pub use self::block::{Block, MAX_BLOCK_KEYS, MIN_BLOCK_KEYS};
pub use self::directory::Directory;
pub use self::encoder::Sidecar;
pub use self::filter::Filter;
pub use self::write::{SidecarBuilder, SortedKeys};
use crate::base::bytes_reader::{BytesReader, put_sized};
use crate::base::error::corrupt;
use crate::base::{Error, Result};

const MAGIC: [u8; 4] = *b"FLKX";

/// The header is the magic, the version, the directory's length and the directory's checksum.
const HEADER_BYTES: usize = 16;
const DIRECTORY_CHECKSUM_OFFSET: usize = 12;

/// The version in a header.
#[derive(Clone, Copy)]
enum Format {
    /// Blocks have 4,096 keys and no filters. The directory has each one's first and last key.
    One = 1,
    /// Blocks have about the same size in bytes. The directory has a separator between each two.
    Two = 2,
}

impl Format {
    /// The formats differ in it, so that damage to the version cannot make one pass for the other.
    fn checksum_of(self, directory: &[u8]) -> u32 {
        match self {
            Self::One => crc32fast::hash(directory),
            Self::Two => !crc32fast::hash(directory),
        }
    }
}

struct Header {
    format: Format,
    directory_end: usize,
}

impl Header {
    fn decode(start: &[u8], path: &str) -> Result<Self> {
        let not_a_sidecar = || corrupt(path, "it is not a key file");
        let mut reader = BytesReader::new(start);
        if reader.array::<4>() != Some(MAGIC) {
            return Err(not_a_sidecar());
        }

        let format = match reader.u32() {
            None | Some(0) => return Err(not_a_sidecar()),
            Some(1) => Format::One,
            Some(2) => Format::Two,
            Some(found) => return Err(Error::NewerFormat { what: path.into(), found }),
        };
        let directory_length = reader.u32().ok_or_else(not_a_sidecar)?;
        Ok(Self { format, directory_end: HEADER_BYTES + directory_length as usize })
    }
}

fn with_header(format: Format, directory: &[u8]) -> Vec<u8> {
    let header = [
        MAGIC,
        (format as u32).to_le_bytes(),
        (directory.len() as u32).to_le_bytes(),
        format.checksum_of(directory).to_le_bytes(),
    ];
    [header.as_flattened(), directory].concat()
}

/// The fields with which a directory of either format starts.
fn start_directory(owner: &str, rows: usize, is_file_sorted: bool) -> Vec<u8> {
    let mut directory = Vec::new();
    put_sized(&mut directory, owner.as_bytes());
    directory.extend((rows as u32).to_le_bytes());
    directory.push(u8::from(is_file_sorted));
    directory
}

/// How many bytes hold a sidecar's header and its directory, as the header at `start` says.
///
/// # Errors
/// If the bytes are not the start of a sidecar, or are of a later format.
pub fn directory_end(start: &[u8], path: &str) -> Result<usize> {
    Ok(Header::decode(start, path)?.directory_end)
}

/// Every key of a whole sidecar, in order. `path` names the sidecar in messages.
///
/// # Errors
/// If the bytes are cut short, damaged or of a later format, or if they are not `owner`'s.
pub fn decode_keys(bytes: &[u8], path: &str, owner: &str) -> Result<Keys> {
    let directory = Directory::decode(bytes, path, owner)?;

    let mut keys = Keys::default();
    for number in 0..directory.blocks() {
        let range = directory.place(number);
        // A block that runs past the end is read as empty, and so is refused as damaged.
        let block_bytes = bytes.get(range.start as usize..range.end as usize).unwrap_or_default();
        let block = directory.decode_block(number, block_bytes, path)?;
        keys.extend_from(&block.keys, 0..block.keys.len());
    }
    Ok(keys)
}
