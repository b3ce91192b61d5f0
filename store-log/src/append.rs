//! A shard's log as a store's backing: appending, rolling and retention.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::datatypes::SchemaRef;
use freshlake_store_api::arrow::ipc::MetadataVersion;
use freshlake_store_api::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use freshlake_store_api::internal::{Backing, Frame};
use freshlake_store_api::{Offset, StoreError, StoreResult, StoredBatch};
use parking_lot::Mutex;

use crate::format::{FORMAT_VERSION, FrameHeader, HEADER_BYTES, SegmentHeader};
use crate::raw::FileRun;
use crate::segment::{Segment, SegmentFile, file_name};
use crate::shard::Place;
use crate::{LogOptions, ShardLog, disk, folder};

/// Decoding this much takes about as long as a hop to another thread.
const MAX_INLINE_BYTES: u64 = 128 << 10;

pub struct Appender {
    log: ShardLog,
    options: LogOptions,
    /// The base of the first segment, if the log has none yet.
    watermark: Offset,
    encoder: Mutex<Option<Encoder>>,
    committed: Mutex<Offset>,
}

struct Encoder {
    of: SchemaRef,
    schema: Bytes,
    writer: StreamWriter<Vec<u8>>,
}

impl Encoder {
    fn new(schema: &SchemaRef) -> StoreResult<Self> {
        let mut writer = StreamWriter::try_new_with_options(
            Vec::new(),
            schema,
            IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?,
        )?;
        Ok(Self { of: schema.clone(), schema: std::mem::take(writer.get_mut()).into(), writer })
    }

    fn frame(&mut self, batch: &StoredBatch) -> StoreResult<(FrameHeader, Bytes)> {
        let rows = batch.rows();
        *self.writer.get_mut() = Vec::with_capacity(
            batch.bytes() as usize + (128 + rows.num_rows() / 8) * (rows.num_columns() + 2),
        );
        self.writer.get_mut().resize(HEADER_BYTES, 0);
        self.writer.write(rows)?;
        let mut frame = std::mem::take(self.writer.get_mut());
        let length = u32::try_from(frame.len() - HEADER_BYTES).map_err(|_| {
            StoreError::other("one shard's share of a write is over 4 GiB; write smaller batches")
        })?;
        let header = FrameHeader {
            envelope: batch.envelope(),
            rows: rows.num_rows() as u32,
            length,
            checksum: crc32fast::hash(&frame[HEADER_BYTES..]),
        };
        frame[..HEADER_BYTES].copy_from_slice(&header.encode());
        Ok((header, frame.into()))
    }
}

impl Appender {
    pub fn new(log: ShardLog, options: LogOptions, watermark: Offset) -> Self {
        Self { log, options, watermark, encoder: Mutex::default(), committed: Mutex::default() }
    }

    /// The segment for the next frame, and where that goes in it.
    fn segment_for(&self, schema: &Bytes, columns: usize) -> StoreResult<(Arc<SegmentFile>, u64)> {
        let last = self.log.0.state.lock().segments.back().cloned();
        if let Some(last) = &last {
            if last.file.schema == schema
                && (last.bytes < self.options.segment_bytes || last.index.is_empty())
            {
                return Ok((last.file.clone(), last.bytes));
            }
            // Only the last segment may end in a torn frame, even with fsync off.
            if !self.options.syncs {
                self.options
                    .disk
                    .sync(&last.file.path, &last.file.file)
                    .map_err(StoreError::io(&last.file.path))?;
            }
        }
        let segment =
            self.create(last.as_ref().map_or(self.watermark, |last| last.end), schema, columns)?;
        let mut state = self.log.0.state.lock();
        state.segments.pop_back_if(|empty| empty.file.base == segment.file.base);
        state.segments.push_back(segment.clone());
        state.cache.clear();
        Ok((segment.file, segment.bytes))
    }

    fn create(&self, base: Offset, schema: &Bytes, columns: usize) -> StoreResult<Segment> {
        let (folder, path) = (&self.log.0.folder, self.log.0.folder.join(file_name(base)));
        let header = SegmentHeader {
            version: FORMAT_VERSION,
            base,
            columns: columns as u32,
            schema_length: schema.len() as u32,
            schema_checksum: crc32fast::hash(schema),
        };
        let create = || {
            disk::create_folder(folder)?;
            let file =
                File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
            self.options.disk.write(&path, &file, 0, &[&header.encode()[..], schema].concat())?;
            disk::sync_folder(folder).map(|()| file)
        };
        let file = Arc::new(create().map_err(StoreError::io(&path))?);
        Ok(Segment::empty(SegmentFile { path, file, base, schema: schema.clone(), columns }))
    }

    /// The oldest segment, if retention lets it go. The last always stays, to say where the log ends.
    fn expired(&self, committed: Offset) -> Option<Arc<SegmentFile>> {
        let state = self.log.0.state.lock();
        let oldest = state
            .segments
            .front()
            .filter(|oldest| state.segments.len() > 1 && oldest.end <= committed)?
            .file
            .clone();
        let is_too_large = state.segments.iter().map(|segment| segment.bytes).sum::<u64>()
            > self.options.retain_bytes;
        drop(state);
        let age = || oldest.file.metadata().ok()?.modified().ok()?.elapsed().ok();
        (is_too_large || age().is_some_and(|age| age >= self.options.retain_for)).then_some(oldest)
    }
}

/// Neighbouring frames of one segment.
fn runs(frames: &[Frame<Place>]) -> impl Iterator<Item = FileRun> {
    frames.chunk_by(|a, b| Arc::ptr_eq(&a.place.segment, &b.place.segment)).map(|run| {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        FileRun {
            segment: first.place.segment.clone(),
            range: first.place.position..last.place.position + last.bytes,
            envelope: first.envelope.union(last.envelope),
        }
    })
}

impl Backing for Appender {
    type Place = Place;

    fn append(&self, batch: &StoredBatch) -> StoreResult<Frame<Place>> {
        let refuse = |reason: &str| {
            StoreError::other(format!("the log in {} {reason}", self.log.0.folder.display()))
        };
        if !self.log.0.is_written_here {
            return Err(refuse("is open only for reading"));
        }
        if batch.envelope().begin() < self.log.end_offset() {
            return Err(refuse(
                "already has later offsets than the table; remove it, and replay its source",
            ));
        }
        let (mut held, schema) = (self.encoder.lock(), batch.rows().schema_ref());
        let encoder = held
            .take()
            .filter(|encoder| encoder.of == *schema)
            .map_or_else(|| Encoder::new(schema), Ok)?;
        let encoder = held.insert(encoder);
        let (header, bytes) = encoder.frame(batch)?;
        let (segment, position) = self.segment_for(&encoder.schema, schema.fields().len())?;

        let (disk, path, file) = (&self.options.disk, &segment.path, &segment.file);
        if let Err(error) = disk
            .write(path, file, position, &bytes)
            .and_then(|()| if self.options.syncs { disk.sync(path, file) } else { Ok(()) })
        {
            // If this fails too, the next open cuts the torn frame off.
            drop(file.set_len(position));
            return Err(StoreError::io(path)(error));
        }
        self.log
            .publish(header, bytes, self.options.cache_bytes)
            .ok_or_else(|| refuse("has no segment"))
    }

    fn read(&self, frames: &[Frame<Place>]) -> StoreResult<Vec<RecordBatch>> {
        Ok(runs(frames)
            .map(|run| self.log.load(run)?.decode())
            .collect::<StoreResult<Vec<_>>>()?
            .concat())
    }

    fn is_at_hand(&self, frames: &[Frame<Place>]) -> bool {
        frames.iter().map(|frame| frame.bytes).sum::<u64>() <= MAX_INLINE_BYTES
            && runs(frames).all(|run| {
                self.log.cached(&run.segment, &(run.range.start..run.range.start)).is_some()
            })
    }

    fn release(&self, watermark: Offset) -> StoreResult<()> {
        let mut committed = self.committed.lock();
        if !self.log.0.is_written_here
            || watermark <= *committed
            || self.log.0.state.lock().segments.is_empty()
        {
            return Ok(());
        }
        folder::note_committed(&self.log.0.folder, watermark)?;
        *committed = watermark;
        while let Some(expired) = self.expired(watermark) {
            std::fs::remove_file(&expired.path).map_err(StoreError::io(&expired.path))?;
            self.log.0.state.lock().segments.pop_front();
        }
        Ok(())
    }
}
