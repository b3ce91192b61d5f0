//! One segment file: reading its frames, and finding where its whole frames end.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::{Offset, StoreError, StoreResult};
use imbl::Vector;

use crate::disk::read_at;
use crate::format::{ALIGNMENT, FORMAT_VERSION, FrameHeader, HEADER_BYTES, SegmentHeader};
use crate::select::Located;

const SCAN_BYTES: u64 = 256 << 10;

/// What never changes of a segment. The file stays readable while this is held, even if it is removed.
#[derive(Debug)]
pub struct SegmentFile {
    pub path: PathBuf,
    pub file: Arc<File>,
    /// No frame has a lower offset, and every frame of earlier segments has.
    pub base: Offset,
    /// The Arrow IPC schema message.
    pub schema: Bytes,
    pub columns: usize,
}

pub fn file_name(base: Offset) -> String {
    format!("{:020}.log", base.get())
}

pub fn damage(path: &Path, position: u64, reason: &str) -> StoreError {
    StoreError::Corrupt {
        location: format!("{} at byte {position}", path.display()),
        reason: reason.into(),
    }
}

impl SegmentFile {
    pub fn read(&self, bytes: Range<u64>) -> StoreResult<Bytes> {
        read_at(&self.file, bytes.start, (bytes.end - bytes.start) as usize)
            .map(Bytes::from)
            .map_err(StoreError::io(&self.path))
    }
}

/// A segment's whole frames as of some moment. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Segment {
    pub file: Arc<SegmentFile>,
    pub bytes: u64,
    /// One past its greatest offset.
    pub end: Offset,
    pub index: Vector<Located>,
}

/// Reads a file through a window, so that small frames cost few calls.
pub struct Window<'a> {
    path: &'a Path,
    file: &'a File,
    file_bytes: u64,
    read_bytes: u64,
    start: u64,
    held: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn new(path: &'a Path, file: &'a File, file_bytes: u64, read_bytes: u64) -> Self {
        Self { path, file, file_bytes, read_bytes, start: 0, held: Vec::new() }
    }

    /// `None` if the file ends first.
    fn get(&mut self, position: u64, length: u64) -> StoreResult<Option<&[u8]>> {
        if position + length > self.file_bytes {
            return Ok(None);
        }
        if position < self.start || position + length > self.start + self.held.len() as u64 {
            self.held = read_at(
                self.file,
                position,
                length.max(self.read_bytes).min(self.file_bytes - position) as usize,
            )
            .map_err(StoreError::io(self.path))?;
            self.start = position;
        }
        Ok(Some(&self.held[(position - self.start) as usize..][..length as usize]))
    }

    /// The frame at a position, if its header is sound and the file holds all of it.
    pub fn frame(&mut self, position: u64) -> StoreResult<Option<Located>> {
        let header = self.get(position, HEADER_BYTES as u64)?.and_then(FrameHeader::decode);
        Ok(header
            .map(|header| Located { position, header })
            .filter(|frame| frame.end() <= self.file_bytes))
    }

    fn checked(&mut self, position: u64, length: u32, checksum: u32) -> StoreResult<Option<&[u8]>> {
        Ok(self
            .get(position + HEADER_BYTES as u64, length.into())?
            .filter(|body| crc32fast::hash(body) == checksum))
    }

    /// Bad bytes are a torn last write only at the end of the last segment, with no frame after them.
    fn check_torn(&mut self, position: u64, is_last: bool, reason: &str) -> StoreResult<()> {
        // A sound header says where its frame ends, and what lies inside that is only data.
        let header = self
            .get(position, HEADER_BYTES as u64)?
            .and_then(FrameHeader::decode)
            .filter(|_| position > 0);
        let mut later = (position + header.map_or(ALIGNMENT as u64, |header| header.frame_bytes())
            ..self.file_bytes)
            .step_by(ALIGNMENT);
        let mut is_followed = !is_last;
        while !is_followed && let Some(at) = later.next() {
            is_followed =
                self.get(at, HEADER_BYTES as u64)?.and_then(FrameHeader::decode).is_some();
        }
        if is_followed { Err(damage(self.path, position, reason)) } else { Ok(()) }
    }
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

    /// Reads a segment's header. `None` if it is the last and its creation was cut short.
    pub fn open(path: PathBuf, file: File, is_last: bool) -> StoreResult<Option<Self>> {
        let mut window =
            Window::new(&path, &file, file.metadata().map_err(StoreError::io(&path))?.len(), 4096);
        let header = window.get(0, HEADER_BYTES as u64)?.and_then(SegmentHeader::decode);
        if let Some(found) =
            header.as_ref().map(|header| header.version).filter(|&version| version > FORMAT_VERSION)
        {
            return Err(StoreError::NewerFormat { location: path.display().to_string(), found });
        }
        let schema = header
            .as_ref()
            .map(|header| window.checked(0, header.schema_length, header.schema_checksum))
            .transpose()?
            .flatten()
            .map(Bytes::copy_from_slice);
        let Some((header, schema)) = header.zip(schema) else {
            return window
                .check_torn(0, is_last, "the segment's header fails its checksum")
                .map(|()| None);
        };
        Ok(Some(Self::empty(SegmentFile {
            path,
            file: Arc::new(file),
            base: header.base,
            schema,
            columns: header.columns as usize,
        })))
    }

    pub fn push(&mut self, header: FrameHeader, index_interval_bytes: u64) -> Located {
        let frame = Located { position: self.bytes, header };
        if self
            .index
            .back()
            .is_none_or(|entry| frame.position - entry.position >= index_interval_bytes)
        {
            self.index.push_back(frame);
        }
        (self.bytes, self.end) = (frame.end(), header.envelope.end());
        frame
    }

    /// Takes in the whole frames that the file has gained, checking each. Returns whether a torn
    /// one follows them.
    pub fn scan(&mut self, is_last: bool, index_interval_bytes: u64) -> StoreResult<bool> {
        let segment = self.file.clone();
        let file_bytes = segment.file.metadata().map_err(StoreError::io(&segment.path))?.len();
        let mut window = Window::new(&segment.path, &segment.file, file_bytes, SCAN_BYTES);
        while self.bytes < file_bytes {
            match window.frame(self.bytes)?.map(|frame| frame.header) {
                Some(header) if header.envelope.begin() < self.end => {
                    return Err(damage(
                        &segment.path,
                        self.bytes,
                        "a frame's offsets go backwards",
                    ));
                }
                Some(header)
                    if window.checked(self.bytes, header.length, header.checksum)?.is_some() =>
                {
                    _ = self.push(header, index_interval_bytes)
                }
                _ => {
                    return window
                        .check_torn(
                            self.bytes,
                            is_last,
                            "a frame is cut short or fails its checksum",
                        )
                        .map(|()| true);
                }
            }
        }
        Ok(false)
    }

    /// Gives the frame at a position, or `None` at the end.
    pub fn walker(&self, read_bytes: u64) -> impl FnMut(u64) -> StoreResult<Option<Located>> {
        let mut window = Window::new(&self.file.path, &self.file.file, self.bytes, read_bytes);
        move |position| match window.frame(position)? {
            None if position < self.bytes => {
                Err(damage(&self.file.path, position, "a frame's header fails its checksum"))
            }
            frame => Ok(frame),
        }
    }
}
