//! From a file or a pipe to UTF-8: gzip, byte-order marks and encodings.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use xxhash_rust::xxh3::Xxh3;

use super::Input;
use super::gzip::{self, CheckedMembers};

const BUFFER_BYTES: usize = 256 << 10;

pub type Bytes = Box<dyn BufRead + Send>;

struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|&bytes| _ = self.1.fetch_add(bytes as u64, Ordering::Relaxed))
    }
}

fn buffered(read: impl Read + Send + 'static) -> Bytes {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, read))
}

/// The input's bytes, and whether they were unpacked from gzip.
pub fn open(input: &Input, bytes_read: Arc<AtomicU64>) -> Result<(Bytes, bool)> {
    let read: Box<dyn Read + Send> = match input.path.as_os_str() == "-" {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(&input.path)?.take(input.bytes.unwrap_or(u64::MAX))),
    };
    let mut bytes = buffered(Counted(read, bytes_read));
    let is_gzip = bytes.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let unpacked = match input.bytes {
        _ if !is_gzip => bytes,
        None => buffered(CheckedMembers::new(bytes)?),
        Some(size) => {
            if !input.has_sound_checksum.load(Ordering::Relaxed) {
                gzip::check(buffered(File::open(&input.path)?.take(size)))?;
                input.has_sound_checksum.store(true, Ordering::Relaxed);
            }
            buffered(MultiGzDecoder::new(bytes))
        }
    };
    Ok((unpacked, is_gzip))
}

/// UTF-8 passes through unchecked, so that a bad byte is reported with its row and never replaced.
pub fn decode(mut bytes: Bytes, encoding: Option<&'static Encoding>) -> Result<Bytes> {
    let encoding = match bytes.fill_buf()? {
        [0xEF, 0xBB, 0xBF, ..] => {
            bytes.consume(3);
            None
        }
        [0xFF, 0xFE, ..] | [1..=255, 0, ..] => Some(UTF_16LE),
        [0xFE, 0xFF, ..] | [0, 1..=255, ..] => Some(UTF_16BE),
        _ => encoding.filter(|encoding| *encoding != encoding_rs::UTF_8),
    };
    Ok(if encoding.is_none() {
        bytes
    } else {
        buffered(DecodeReaderBytesBuilder::new().encoding(encoding).strip_bom(true).build(bytes))
    })
}

/// A hash of a file's first `bytes` bytes.
pub fn fingerprint(path: &Path, bytes: u64) -> std::io::Result<i64> {
    let (mut file, mut hasher) = (buffered(File::open(path)?.take(bytes)), Xxh3::new());
    loop {
        let read = file.fill_buf().inspect(|part| hasher.update(part))?.len();
        if read == 0 {
            return Ok(hasher.digest() as i64);
        }
        file.consume(read);
    }
}
