//! What a read returns when it does not decode: runs of frames, as bytes or as a range of a file.

use std::fs::File;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::buffer::Buffer;
use freshlake_store_api::arrow::ipc::reader::StreamDecoder;
use freshlake_store_api::{OffsetRange, StoreResult};

use crate::format::{FrameHeader, HEADER_BYTES};
use crate::segment::{SegmentFile, corrupt_at};

/// Whole, consecutive frames of one segment, byte for byte as they were written.
///
/// The first and last frames may hold rows outside the range that was asked for.
#[derive(Clone, Debug)]
pub struct RawRun {
    pub(crate) file_run: FileRun,
    pub(crate) chunks: Vec<Bytes>,
}

/// The same frames as a [`RawRun`], as a range of an open file, for `sendfile` and the like.
#[derive(Clone, Debug)]
pub struct FileRun {
    pub(crate) segment: Arc<SegmentFile>,
    pub(crate) range: Range<u64>,
    pub(crate) envelope: OffsetRange,
}

/// One write, with its checksum verified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RawFrame {
    /// The range from its least offset to one past its greatest.
    pub envelope: OffsetRange,
    /// How many rows it has. Offsets may have gaps, so the envelope does not tell.
    pub rows: u64,
    /// An Arrow IPC record batch message, which continues a stream that began with the run's schema.
    pub message: Bytes,
}

impl FileRun {
    /// Returns the open segment file, which stays readable even if retention removes it.
    ///
    /// Others share the file and its cursor, so read it by position.
    pub fn file(&self) -> &Arc<File> {
        &self.segment.handle
    }

    /// Returns the byte range of the frames in the [`file`](Self::file), with their headers.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// Returns the range from the first offset to one past the last, where the next read starts.
    pub fn envelope(&self) -> OffsetRange {
        self.envelope
    }

    /// Returns the Arrow IPC schema message that is needed to decode the frames.
    pub fn schema(&self) -> &Bytes {
        &self.segment.schema
    }
}

impl RawRun {
    /// Returns the bytes, in pieces that each hold whole frames. This verifies no checksum.
    pub fn chunks(&self) -> &[Bytes] {
        &self.chunks
    }

    /// Returns the total length of the [`chunks`](Self::chunks).
    pub fn size_bytes(&self) -> u64 {
        self.file_run.range.end - self.file_run.range.start
    }

    /// Returns the range from the first offset to one past the last, where the next read starts.
    pub fn envelope(&self) -> OffsetRange {
        self.file_run.envelope
    }

    /// Returns the Arrow IPC schema message that is needed to decode the frames.
    pub fn schema(&self) -> &Bytes {
        self.file_run.schema()
    }

    /// Splits the run into frames without copying them, and verifies each one's checksums.
    ///
    /// # Errors
    /// [`Corrupt`](freshlake_store_api::StoreError::Corrupt) if a frame fails a checksum. The error
    /// names the file and the frame's position in it.
    pub fn frames(&self) -> StoreResult<Vec<RawFrame>> {
        let mut frames = Vec::new();
        let mut position = self.file_run.range.start;
        for mut chunk in self.chunks.iter().cloned() {
            while !chunk.is_empty() {
                let Some(header) = verify_first_frame(&chunk) else {
                    let path = &self.file_run.segment.path;
                    return Err(corrupt_at(path, position, "a frame fails its checksum"));
                };

                let frame = chunk.split_to(header.frame_bytes() as usize);
                frames.push(RawFrame {
                    envelope: header.envelope,
                    rows: header.rows.into(),
                    message: frame.slice(HEADER_BYTES..),
                });
                position += header.frame_bytes();
            }
        }
        Ok(frames)
    }

    /// Verifies and decodes the frames, and returns one batch for each.
    ///
    /// A batch has the row kind and offset columns first, and then the table's columns.
    ///
    /// # Errors
    /// [`Corrupt`](freshlake_store_api::StoreError::Corrupt) if a frame fails a checksum, or holds
    /// no Arrow batch.
    pub fn decode(&self) -> StoreResult<Vec<RecordBatch>> {
        let frames = self.frames()?;

        // Arrow panics on some malformed messages, and a checksum does not prove one well formed.
        let decoded = catch_unwind(AssertUnwindSafe(|| decode_messages(self.schema(), frames)));
        let Ok(Some(batches)) = decoded else {
            let run = &self.file_run;
            return Err(corrupt_at(
                &run.segment.path,
                run.range.start,
                "a frame holds no Arrow batch",
            ));
        };
        Ok(batches)
    }
}

/// Returns the header of the frame that starts `bytes`, if it is whole and passes both checksums.
fn verify_first_frame(bytes: &[u8]) -> Option<FrameHeader> {
    let header = FrameHeader::decode(bytes)?;
    let message = bytes.get(HEADER_BYTES..header.frame_bytes() as usize)?;
    (crc32fast::hash(message) == header.checksum).then_some(header)
}

/// Returns `None` unless every frame decodes to a batch.
fn decode_messages(schema: &Bytes, frames: Vec<RawFrame>) -> Option<Vec<RecordBatch>> {
    let mut decoder = StreamDecoder::new();
    decoder.decode(&mut Buffer::from(schema.clone())).ok()?;

    let mut batches = Vec::with_capacity(frames.len());
    for frame in frames {
        let batch = decoder.decode(&mut Buffer::from(frame.message)).ok().flatten()?;
        batches.push(batch);
    }
    Some(batches)
}
