//! Reading the small files that flags name: tokens, certificates, settings and cursors.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_BYTES: u64 = 16 << 20;

/// The file's text, without a byte order mark. Bytes that are no text are replaced, so use it only where
/// the text is then checked.
pub fn read(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path)?).0.into_owned())
}

/// The file's text, which must be UTF-8.
#[cfg(feature = "kafka")]
pub fn read_exactly(path: &Path) -> io::Result<String> {
    String::from_utf8(read_bytes(path)?).map_err(io::Error::other)
}

/// A data file that is named by mistake is not read whole.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(
            "it is larger than 16 MiB, so it cannot be the file that is meant",
        ));
    }
    Ok(bytes)
}
