//! Unpacking gzip so that no byte is handed on before its checksum has passed.
//!
//! The checksum comes at the end of a member, and damaged bytes often unpack into plausible rows.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek};

use flate2::bufread::{GzDecoder, MultiGzDecoder};

/// Reads a whole file for its checksums alone.
pub fn check(packed: impl BufRead) -> io::Result<()> {
    io::copy(&mut MultiGzDecoder::new(packed), &mut io::sink()).map_err(damaged)?;
    Ok(())
}

/// A pipe cannot be read twice, so each of its members waits in a temporary file until it ends.
pub struct CheckedMembers<R> {
    packed: R,
    member: File,
}

impl<R: BufRead> CheckedMembers<R> {
    pub fn new(packed: R) -> io::Result<Self> {
        Ok(Self { packed, member: tempfile::tempfile()? })
    }

    fn unpack_next(&mut self) -> io::Result<()> {
        let mut member = tempfile::tempfile()?;
        io::copy(&mut GzDecoder::new(&mut self.packed), &mut member).map_err(damaged)?;
        member.rewind()?;
        self.member = member;
        Ok(())
    }
}

impl<R: BufRead> Read for CheckedMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.member.read(buffer)?;
            if read > 0 || buffer.is_empty() || self.packed.fill_buf()?.is_empty() {
                return Ok(read);
            }
            self.unpack_next()?;
        }
    }
}

fn damaged(error: io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("the gzip data is damaged or cut short ({error}); get a whole copy"),
    )
}
