//! One segment file: reading its frames, and finding where its whole frames end.
//!
//! A crash can tear only the last write. Bad bytes are therefore tolerated only in a shard's last
//! segment, and only if no frame follows them. Anywhere else they are reported as corruption.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::{Offset, StoreError, StoreResult};
use imbl::Vector;

use crate::disk::read_at;
use crate::format::{FORMAT_VERSION, FrameHeader, HEADER_BYTES};
use crate::select::LocatedFrame;
use crate::window::Window;

/// Opening reads this much at a time, which is usually the header and the whole schema.
const OPEN_READ_BYTES: u64 = 4096;
/// A scan checks every byte, so it reads in large pieces.
const SCAN_READ_BYTES: u64 = 256 << 10;
/// A walk needs only headers. This is enough for several small frames, and little of a large one.
const WALK_READ_BYTES: u64 = 1024;

/// Names a segment by its base, padded so that names sort in the order of offsets.
pub fn file_name(base: Offset) -> String {
    format!("{:020}.log", base.get())
}

/// Makes the error for bad bytes at a position of a segment file.
pub fn corrupt_at(path: &Path, position: u64, reason: &str) -> StoreError {
    StoreError::Corrupt {
        location: format!("{} at byte {position}", path.display()),
        reason: reason.into(),
    }
}

/// The parts of a segment that never change. The file stays readable while this is held, even if
/// retention removes it.
#[derive(Debug)]
pub struct SegmentFile {
    pub path: PathBuf,
    pub handle: Arc<File>,
    /// This segment's offsets are at or above it, and those of earlier segments are below.
    pub base: Offset,
    /// The Arrow IPC schema message.
    pub schema: Bytes,
    pub columns: usize,
}

impl SegmentFile {
    pub fn read(&self, range: Range<u64>) -> StoreResult<Bytes> {
        let length = (range.end - range.start) as usize;
        let bytes =
            read_at(&self.handle, range.start, length).map_err(StoreError::io(&self.path))?;
        Ok(Bytes::from(bytes))
    }
}

/// A segment's whole frames as of some moment. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Segment {
    pub file: Arc<SegmentFile>,
    /// The byte position where its whole frames end, and the next one goes.
    pub bytes: u64,
    /// One past its greatest offset, or its base if it has no frame.
    pub end: Offset,
    /// A sparse index: the first frame, and then one for each interval of bytes.
    pub index: Vector<LocatedFrame>,
}

/// What a scan found after the last whole frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanEnd {
    EndOfFile,
    /// Part of a frame, which a crash cut short or a writer is still writing.
    TornFrame,
}

impl Segment {
    pub fn empty(file: SegmentFile) -> Self {
        Self {
            bytes: (HEADER_BYTES + file.schema.len()) as u64,
            end: file.base,
            index: Vector::new(),
            file: Arc::new(file),
        }
    }

    /// Reads a segment's header and schema, but none of its frames. Returns `None` if it is the
    /// last segment and its creation was cut short.
    pub fn open(path: PathBuf, file: File, is_last: bool) -> StoreResult<Option<Self>> {
        let file_bytes = file.metadata().map_err(StoreError::io(&path))?.len();
        let mut window = Window::new(&path, &file, file_bytes, OPEN_READ_BYTES);

        if let Some(header) = window.segment_header()? {
            if header.version > FORMAT_VERSION {
                let location = path.display().to_string();
                return Err(StoreError::NewerFormat { location, found: header.version });
            }

            let schema = window.checked_message(0, header.schema_length, header.schema_checksum)?;
            if let Some(schema) = schema.map(Bytes::copy_from_slice) {
                return Ok(Some(Self::empty(SegmentFile {
                    path,
                    handle: Arc::new(file),
                    base: header.base,
                    schema,
                    columns: header.columns as usize,
                })));
            }
        }

        if !is_last || window.has_frame_after(0)? {
            return Err(corrupt_at(&path, 0, "the segment's header fails its checksum"));
        }
        Ok(None)
    }

    pub fn has_frames(&self) -> bool {
        !self.index.is_empty()
    }

    /// Records that the file has another whole frame at its end.
    pub fn push(&mut self, header: FrameHeader, index_interval_bytes: u64) -> LocatedFrame {
        let frame = LocatedFrame { position: self.bytes, header };

        let last_entry = self.index.back();
        if last_entry.is_none_or(|entry| frame.position - entry.position >= index_interval_bytes) {
            self.index.push_back(frame);
        }

        self.bytes = frame.end_position();
        self.end = header.envelope.end();
        frame
    }

    /// Checks and records the whole frames that the file has gained since the last scan.
    pub fn scan(&mut self, is_last: bool, index_interval_bytes: u64) -> StoreResult<ScanEnd> {
        let file = self.file.clone();
        let file_bytes = file.handle.metadata().map_err(StoreError::io(&file.path))?.len();
        let mut window = Window::new(&file.path, &file.handle, file_bytes, SCAN_READ_BYTES);

        while self.bytes < file_bytes {
            let Some(LocatedFrame { position, header }) = window.frame(self.bytes)? else { break };
            if header.envelope.begin() < self.end {
                return Err(corrupt_at(&file.path, position, "a frame's offsets go backwards"));
            }
            if window.checked_message(position, header.length, header.checksum)?.is_none() {
                break;
            }
            self.push(header, index_interval_bytes);
        }

        if self.bytes >= file_bytes {
            return Ok(ScanEnd::EndOfFile);
        }
        if !is_last || window.has_frame_after(self.bytes)? {
            let reason = "a frame is cut short or fails its checksum";
            return Err(corrupt_at(&file.path, self.bytes, reason));
        }
        Ok(ScanEnd::TornFrame)
    }

    /// Returns a function that reads the frame at a byte position, or gives `None` at the end.
    pub fn walker(&self) -> impl FnMut(u64) -> StoreResult<Option<LocatedFrame>> {
        let path = &self.file.path;
        let mut window = Window::new(path, &self.file.handle, self.bytes, WALK_READ_BYTES);
        move |position| {
            let frame = window.frame(position)?;
            if frame.is_none() && position < self.bytes {
                return Err(corrupt_at(path, position, "a frame's header fails its checksum"));
            }
            Ok(frame)
        }
    }
}
