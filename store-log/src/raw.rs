//! What a decode-free read returns.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::buffer::Buffer;
use freshlake_store_api::arrow::ipc::reader::StreamDecoder;
use freshlake_store_api::{OffsetRange, StoreResult};

use crate::format::{FrameHeader, HEADER_BYTES};
use crate::segment::{SegmentFile, damage};

/// Whole, neighbouring frames, byte for byte as they were written. They may hold rows outside the
/// range asked for.
#[derive(Clone, Debug)]
pub struct RawRun {
    pub(crate) place: FileRun,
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
    /// From its least offset to one past its greatest.
    pub envelope: OffsetRange,
    /// How many rows it has.
    pub rows: u64,
    /// An Arrow IPC record batch message, which continues a stream that began with the run's schema.
    pub message: Bytes,
}

impl FileRun {
    /// The segment. Read it by position; it stays readable even if the log drops it.
    pub fn file(&self) -> &Arc<File> {
        &self.segment.file
    }

    /// Where the frames lie in it.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// From the first offset to one past the last, where the next read starts.
    pub fn envelope(&self) -> OffsetRange {
        self.envelope
    }

    /// The Arrow IPC schema message of the frames.
    pub fn schema(&self) -> &Bytes {
        &self.segment.schema
    }
}

impl RawRun {
    /// The bytes, in pieces that each hold whole frames.
    pub fn chunks(&self) -> &[Bytes] {
        &self.chunks
    }

    /// How many bytes there are.
    pub fn size_bytes(&self) -> u64 {
        self.place.range.end - self.place.range.start
    }

    /// From the first offset to one past the last, where the next read starts.
    pub fn envelope(&self) -> OffsetRange {
        self.place.envelope
    }

    /// The Arrow IPC schema message of the frames.
    pub fn schema(&self) -> &Bytes {
        self.place.schema()
    }

    /// Splits the run into frames, and checks each one's checksum.
    pub fn frames(&self) -> StoreResult<Vec<RawFrame>> {
        let (mut frames, mut position) = (Vec::new(), self.place.range.start);
        for mut chunk in self.chunks.iter().cloned() {
            while !chunk.is_empty() {
                let is_sound = |header: &FrameHeader| {
                    chunk
                        .get(HEADER_BYTES..header.frame_bytes() as usize)
                        .is_some_and(|body| crc32fast::hash(body) == header.checksum)
                };
                let header = FrameHeader::decode(&chunk).filter(is_sound).ok_or_else(|| {
                    damage(&self.place.segment.path, position, "a frame fails its checksum")
                })?;
                frames.push(RawFrame {
                    envelope: header.envelope,
                    rows: header.rows.into(),
                    message: chunk.split_to(header.frame_bytes() as usize).slice(HEADER_BYTES..),
                });
                position += header.frame_bytes();
            }
        }
        Ok(frames)
    }

    /// Checks and decodes the frames: one stored batch for each.
    pub fn decode(&self) -> StoreResult<Vec<RecordBatch>> {
        let undecodable = || {
            damage(&self.place.segment.path, self.place.range.start, "a frame holds no Arrow batch")
        };
        let (frames, mut decoder) = (self.frames()?, StreamDecoder::new());
        let decode = std::panic::AssertUnwindSafe(|| {
            decoder.decode(&mut Buffer::from(self.schema().clone())).ok()?;
            frames
                .into_iter()
                .map(|frame| decoder.decode(&mut Buffer::from(frame.message)).ok()?)
                .collect()
        });
        std::panic::catch_unwind(decode).ok().flatten().ok_or_else(undecodable)
    }
}
