//! A shard's log as the storage of a `FramedStore`: appending, starting new segments, and retention.
//!
//! An append takes four steps:
//!
//! 1. Encode the batch as a frame.
//! 2. Start a new segment if the last one is full or has another schema.
//! 3. Write the frame at the end of the last segment, and sync it unless fsync is off.
//! 4. Publish it. Reads in this process see the frame only from then on.
//!
//! A reclaim notes the watermark, and then removes the segments that retention no longer keeps,
//! oldest first, so that those that remain are always consecutive.
//!
//! An append holds the `encoder` lock, and a reclaim holds `committed`. They may run at the same
//! time, because a reclaim never removes the last segment. Either takes the log's `state` lock
//! second, and never across I/O.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::framed::{Backing, Frame, FramedStore};
use freshlake_store_api::{Offset, RealtimeStore, ShardSpec, StoreError, StoreResult, StoredBatch};
use parking_lot::Mutex;

use crate::encoder::Encoder;
use crate::format::{FORMAT_VERSION, SegmentHeader};
use crate::raw::FileRun;
use crate::segment::{Segment, SegmentFile, file_name};
use crate::shard::{Place, Role};
use crate::{LogOptions, ShardLog, disk, folder};

/// Decoding this much takes about as long as handing the work to another thread.
const MAX_INLINE_BYTES: u64 = 128 << 10;

/// Opens a store that holds the log's rows at or above the watermark.
pub fn open_store(
    log: ShardLog,
    options: LogOptions,
    spec: ShardSpec,
) -> StoreResult<Arc<dyn RealtimeStore>> {
    let first_offset = log.first_offset();
    if first_offset > spec.watermark {
        return Err(StoreError::Corrupt {
            location: log.folder().display().to_string(),
            reason: format!(
                "its rows from offset {} to {first_offset} are neither there nor committed",
                spec.watermark
            ),
        });
    }

    let frames = log.frames_from(spec.watermark)?;
    let appender = Appender {
        log,
        options,
        first_base: spec.watermark,
        encoder: Mutex::default(),
        committed: Mutex::default(),
    };
    Ok(Arc::new(FramedStore::new(appender, spec, frames)?))
}

struct Appender {
    log: ShardLog,
    options: LogOptions,
    /// The base for the first segment, if the log has none yet: the watermark at opening.
    first_base: Offset,
    /// The encoder of the last batch, which is reused until the schema changes.
    encoder: Mutex<Option<Encoder>>,
    /// The highest watermark that has been noted in the shard's folder.
    committed: Mutex<Offset>,
}

impl Appender {
    /// Returns the place for the next frame, and starts a new segment for it if one is needed.
    fn next_place(&self, schema_message: &Bytes, columns: usize) -> StoreResult<Place> {
        let last = self.log.lock_state().segments.back().cloned();
        if let Some(last) = &last {
            let has_room = last.bytes < self.options.segment_bytes || !last.has_frames();
            if has_room && last.file.schema == schema_message {
                return Ok(Place { segment: last.file.clone(), position: last.bytes });
            }

            // Recovery tolerates a torn frame only in the last segment. Even with fsync off, this
            // segment must therefore be durable before another follows it.
            if !self.options.fsync {
                let path = &last.file.path;
                self.options.disk.sync(path, &last.file.handle).map_err(StoreError::io(path))?;
            }
        }

        let base = last.as_ref().map_or(self.first_base, |last| last.end);
        let segment = self.create_segment(base, schema_message, columns)?;

        // A last segment without frames has the same base, so its file has just been overwritten.
        let mut state = self.log.lock_state();
        state.segments.pop_back_if(|replaced| replaced.file.base == base);
        state.segments.push_back(segment.clone());
        state.cache.clear();
        Ok(Place { segment: segment.file, position: segment.bytes })
    }

    fn create_segment(
        &self,
        base: Offset,
        schema_message: &Bytes,
        columns: usize,
    ) -> StoreResult<Segment> {
        let header = SegmentHeader {
            version: FORMAT_VERSION,
            base,
            columns: columns as u32,
            schema_length: schema_message.len() as u32,
            schema_checksum: crc32fast::hash(schema_message),
        };
        let contents = [&header.encode()[..], &schema_message[..]].concat();

        let path = self.log.folder().join(file_name(base));
        let file = self.create_file(&path, &contents).map_err(StoreError::io(&path))?;
        Ok(Segment::empty(SegmentFile {
            path,
            handle: Arc::new(file),
            base,
            schema: schema_message.clone(),
            columns,
        }))
    }

    /// Creates a file with a durable name. Its contents are synced later, with its first frame.
    fn create_file(&self, path: &Path, contents: &[u8]) -> io::Result<File> {
        disk::create_folder(self.log.folder())?;
        let file = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
        self.options.disk.write(path, &file, 0, contents)?;
        disk::sync_folder(self.log.folder())?;
        Ok(file)
    }

    fn write_frame(&self, place: &Place, bytes: &[u8]) -> io::Result<()> {
        let segment = &place.segment;
        self.options.disk.write(&segment.path, &segment.handle, place.position, bytes)?;
        if self.options.fsync {
            self.options.disk.sync(&segment.path, &segment.handle)?;
        }
        Ok(())
    }

    /// Returns the oldest segment, if it is wholly committed and retention no longer keeps it.
    /// The last segment always stays, because it records where the log ends.
    fn oldest_expired(&self, committed: Offset) -> Option<Arc<SegmentFile>> {
        let state = self.log.lock_state();
        let oldest = state.segments.front()?;
        if state.segments.len() == 1 || oldest.end > committed {
            return None;
        }
        let oldest = oldest.file.clone();
        let log_bytes: u64 = state.segments.iter().map(|segment| segment.bytes).sum();
        drop(state);

        let is_expired = log_bytes > self.options.retain_bytes
            || time_since_modified(&oldest.handle)
                .is_some_and(|age| age >= self.options.retain_for);
        is_expired.then_some(oldest)
    }

    fn refusal(&self, reason: &str) -> StoreError {
        StoreError::other(format!("the log in {} {reason}", self.log.folder().display()))
    }
}

fn time_since_modified(file: &File) -> Option<Duration> {
    let modified = file.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}

/// Groups consecutive frames by segment, so that each group takes one read.
fn file_runs(frames: &[Frame<Place>]) -> impl Iterator<Item = FileRun> {
    let groups = frames.chunk_by(|a, b| Arc::ptr_eq(&a.handle.segment, &b.handle.segment));
    groups.map(|group| {
        let first = &group[0];
        let last = &group[group.len() - 1];
        FileRun {
            segment: first.handle.segment.clone(),
            range: first.handle.position..last.handle.position + last.disk_bytes,
            envelope: first.envelope.union(last.envelope),
        }
    })
}

impl Backing for Appender {
    type Handle = Place;

    fn append(&self, batch: &StoredBatch) -> StoreResult<Frame<Place>> {
        if self.log.role() == Role::Reader {
            return Err(self.refusal("is open only for reading"));
        }
        if batch.envelope().begin() < self.log.end_offset() {
            return Err(self.refusal(
                "already has later offsets than the table; remove it, and replay its source",
            ));
        }

        let schema = batch.rows().schema_ref();
        let mut last_encoder = self.encoder.lock();
        let encoder = match last_encoder.take() {
            Some(encoder) if encoder.schema == *schema => encoder,
            _ => Encoder::new(schema)?,
        };
        let encoder = last_encoder.insert(encoder);
        let frame = encoder.encode(batch)?;

        let place = self.next_place(&encoder.schema_message, schema.fields().len())?;
        if let Err(error) = self.write_frame(&place, &frame.bytes) {
            // Cut off what was written. If that fails too, the next open cuts off the torn frame.
            drop(place.segment.handle.set_len(place.position));
            return Err(StoreError::io(&place.segment.path)(error));
        }

        let published = self.log.publish(frame.header, frame.bytes, self.options.cache_bytes);
        published.ok_or_else(|| self.refusal("has no segment"))
    }

    fn read(&self, frames: &[Frame<Place>]) -> StoreResult<Vec<RecordBatch>> {
        let mut batches = Vec::with_capacity(frames.len());
        for run in file_runs(frames) {
            batches.extend(self.log.load(run)?.decode()?);
        }
        Ok(batches)
    }

    fn can_read_without_blocking(&self, frames: &[Frame<Place>]) -> bool {
        let bytes: u64 = frames.iter().map(|frame| frame.disk_bytes).sum();
        bytes <= MAX_INLINE_BYTES && file_runs(frames).all(|run| self.log.is_cached(&run))
    }

    fn reclaim(&self, watermark: Offset) -> StoreResult<()> {
        let mut committed = self.committed.lock();
        if self.log.role() == Role::Reader || watermark <= *committed {
            return Ok(());
        }
        // A log without segments may not even have a folder, and has no rows to mark as committed.
        if self.log.lock_state().segments.is_empty() {
            return Ok(());
        }

        folder::note_committed(self.log.folder(), watermark)?;
        *committed = watermark;

        while let Some(expired) = self.oldest_expired(watermark) {
            std::fs::remove_file(&expired.path).map_err(StoreError::io(&expired.path))?;
            self.log.lock_state().segments.pop_front();
        }
        Ok(())
    }
}
