//! One shard's frames in the database.
//!
//! A view reads a frame by its key, so a committed frame cannot be deleted while a view holds it.
//! Each frame therefore has a `Pin`. The store's segments and its views hold the pin strongly, and
//! the shard holds it weakly. A reclaim deletes committed frames from the oldest on, and stops at
//! the first that is still pinned. A later reclaim, or closing the shard, continues from there.
//!
//! Views may outlive their store. Closing leaves their pins with the database, where the next open
//! of the same shard finds them.
//!
//! The `state` lock is never held during I/O, and is taken before the lock on those pins.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::ipc::reader::StreamReader;
use freshlake_store_api::arrow::ipc::writer::StreamWriter;
use freshlake_store_api::framed::{Backing, Frame};
use freshlake_store_api::{Offset, ShardId, StoreError, StoreResult, StoredBatch};
use parking_lot::Mutex;

use crate::database::Database;
use crate::format::{FRAME_HEADER_BYTES, encode_frame_header, frame_key};

/// Keeps one frame from being deleted, and the database from being closed.
pub struct Pin {
    database: Arc<Database>,
}

/// The pins of a closed shard that views still hold, by the end offset of their frames.
pub type PinnedFrames = HashMap<Offset, Weak<Pin>>;

/// A frame that is in the database, whether or not it is committed.
pub struct StoredFrame {
    pub end: Offset,
    pub bytes: u64,
    pin: Weak<Pin>,
}

impl StoredFrame {
    fn of(frame: &Frame<Arc<Pin>>) -> Self {
        Self {
            end: frame.envelope.end(),
            bytes: frame.disk_bytes,
            pin: Arc::downgrade(&frame.handle),
        }
    }

    fn is_pinned(&self) -> bool {
        self.pin.strong_count() > 0
    }
}

pub struct Shard {
    name: String,
    state: Mutex<State>,
}

struct State {
    /// `None` once the shard is closed.
    database: Option<Arc<Database>>,
    /// The highest watermark that has been reclaimed since the shard was opened.
    committed: Offset,
    /// Oldest first.
    stored: VecDeque<StoredFrame>,
}

impl Shard {
    /// Opens a shard, and returns it with all of its frames, oldest first.
    pub fn open(
        database: Arc<Database>,
        shard: &ShardId,
    ) -> StoreResult<(Self, Vec<Frame<Arc<Pin>>>)> {
        let name = shard.to_string();
        let earlier_pins = database.pins_of_closed_shards.lock().remove(&name).unwrap_or_default();

        let mut frames = Vec::new();
        let mut stored = VecDeque::new();
        for Frame { envelope, rows, columns, disk_bytes, .. } in database.frames_of(&name)? {
            let earlier_pin = earlier_pins.get(&envelope.end()).and_then(Weak::upgrade);
            let pin = earlier_pin.unwrap_or_else(|| Arc::new(Pin { database: database.clone() }));

            let frame = Frame::new(envelope, rows, columns, disk_bytes, pin);
            stored.push_back(StoredFrame::of(&frame));
            frames.push(frame);
        }

        let state = State { database: Some(database), committed: Offset::ZERO, stored };
        Ok((Self { name, state: Mutex::new(state) }, frames))
    }

    fn read_frame(&self, frame: &Frame<Arc<Pin>>) -> StoreResult<RecordBatch> {
        let database = &frame.handle.database;
        let missing = || {
            database.corrupt(format!("the frame {} of {} is missing", frame.envelope, self.name))
        };

        let key = frame_key(&self.name, frame.envelope.end());
        let value = database.get(&key)?.ok_or_else(missing)?;

        let stream = value.get(FRAME_HEADER_BYTES..).unwrap_or_default();
        let mut reader = StreamReader::try_new(stream, None)?;
        let batch = reader.next().transpose()?;
        batch.ok_or_else(missing)
    }
}

impl Backing for Shard {
    type Handle = Arc<Pin>;

    fn append(&self, batch: &StoredBatch) -> StoreResult<Frame<Arc<Pin>>> {
        let database = self.state.lock().database.clone();
        let database = database.ok_or_else(|| StoreError::other("the store is closed"))?;

        let rows = batch.rows();
        let envelope = batch.envelope();
        let header = encode_frame_header(envelope, rows.num_rows(), rows.num_columns());
        // The writer appends the Arrow stream to the header.
        let mut writer = StreamWriter::try_new(header, rows.schema_ref())?;
        writer.write(rows)?;
        let value = writer.into_inner()?;
        database.put_durably(&frame_key(&self.name, envelope.end()), &value)?;

        let frame = Frame::for_batch(batch, value.len() as u64, Arc::new(Pin { database }));
        self.state.lock().stored.push_back(StoredFrame::of(&frame));
        Ok(frame)
    }

    fn read(&self, frames: &[Frame<Arc<Pin>>]) -> StoreResult<Vec<RecordBatch>> {
        frames.iter().map(|frame| self.read_frame(frame)).collect()
    }

    fn reclaim(&self, watermark: Offset) -> StoreResult<()> {
        let mut state = self.state.lock();
        let Some(database) = state.database.clone() else { return Ok(()) };
        let committed = state.committed.max(watermark);
        state.committed = committed;

        let mut deletable = Vec::new();
        while let Some(frame) =
            state.stored.pop_front_if(|frame| frame.end <= committed && !frame.is_pinned())
        {
            deletable.push(frame);
        }
        drop(state);

        database.reclaim(&self.name, committed, &deletable)
    }

    fn close(&self) -> StoreResult<()> {
        // Delete the committed frames that views have let go of since the last reclaim. The shard
        // closes even if that fails.
        let committed = self.state.lock().committed;
        let reclaimed = if committed > Offset::ZERO { self.reclaim(committed) } else { Ok(()) };

        let mut state = self.state.lock();
        let still_pinned = state.stored.iter().filter(|frame| frame.is_pinned());
        let pins: PinnedFrames = still_pinned.map(|frame| (frame.end, frame.pin.clone())).collect();
        if let Some(database) = state.database.take()
            && !pins.is_empty()
        {
            database.pins_of_closed_shards.lock().insert(self.name.clone(), pins);
        }
        reclaimed
    }
}
