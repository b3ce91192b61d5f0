//! Reading the headers and messages of a segment file, and telling a torn write from damage.

use std::fs::File;
use std::path::Path;

use freshlake_store_api::{StoreError, StoreResult};

use crate::disk::read_at;
use crate::format::{ALIGNMENT, FrameHeader, HEADER_BYTES, SegmentHeader};
use crate::select::LocatedFrame;

/// Reads a file through a buffer, so that small frames cost few system calls.
pub struct Window<'a> {
    path: &'a Path,
    file: &'a File,
    /// Where the file is taken to end. A writer may already have appended more.
    file_bytes: u64,
    /// The least that one system call reads, unless the file ends first.
    read_bytes: u64,
    /// The position of the buffer's first byte in the file.
    buffer_start: u64,
    buffer: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn new(path: &'a Path, file: &'a File, file_bytes: u64, read_bytes: u64) -> Self {
        Self { path, file, file_bytes, read_bytes, buffer_start: 0, buffer: Vec::new() }
    }

    /// Returns the header at the start of the file, if it is valid.
    pub fn segment_header(&mut self) -> StoreResult<Option<SegmentHeader>> {
        let bytes = self.read(0, HEADER_BYTES as u64)?;
        Ok(bytes.and_then(SegmentHeader::decode))
    }

    /// Returns the frame at a position, if its header is valid and the file holds all of it.
    /// Its message is not checked.
    pub fn frame(&mut self, position: u64) -> StoreResult<Option<LocatedFrame>> {
        let Some(header) = self.frame_header(position)? else { return Ok(None) };
        let frame = LocatedFrame { position, header };
        Ok((frame.end_position() <= self.file_bytes).then_some(frame))
    }

    /// Returns the message after the header at `position`, if it is whole and has this checksum.
    pub fn checked_message(
        &mut self,
        position: u64,
        length: u32,
        checksum: u32,
    ) -> StoreResult<Option<&[u8]>> {
        let message = self.read(position + HEADER_BYTES as u64, length.into())?;
        Ok(message.filter(|message| crc32fast::hash(message) == checksum))
    }

    /// Whether a valid frame header comes anywhere after the bad bytes at `position`. If one does,
    /// those bytes were not the last write, so a crash cannot explain them.
    pub fn has_frame_after(&mut self, position: u64) -> StoreResult<bool> {
        // A valid frame header says where its frame ends, and what lies inside that is only data,
        // even if it looks like a header. Position 0 holds the segment's header, never a frame's.
        let skipped_bytes = match self.frame_header(position)? {
            Some(header) if position > 0 => header.frame_bytes(),
            _ => ALIGNMENT as u64,
        };

        let search_start = position + skipped_bytes;
        for candidate in (search_start..self.file_bytes).step_by(ALIGNMENT) {
            if self.frame_header(candidate)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn frame_header(&mut self, position: u64) -> StoreResult<Option<FrameHeader>> {
        let bytes = self.read(position, HEADER_BYTES as u64)?;
        Ok(bytes.and_then(FrameHeader::decode))
    }

    /// Returns `length` bytes from a position, or `None` if the file ends first.
    fn read(&mut self, position: u64, length: u64) -> StoreResult<Option<&[u8]>> {
        let end = position + length;
        if end > self.file_bytes {
            return Ok(None);
        }

        let buffer_end = self.buffer_start + self.buffer.len() as u64;
        if position < self.buffer_start || end > buffer_end {
            let remaining_bytes = self.file_bytes - position;
            let fill_bytes = length.max(self.read_bytes).min(remaining_bytes) as usize;
            self.buffer =
                read_at(self.file, position, fill_bytes).map_err(StoreError::io(self.path))?;
            self.buffer_start = position;
        }

        let start = (position - self.buffer_start) as usize;
        Ok(Some(&self.buffer[start..start + length as usize]))
    }
}
