//! One shard's frames in the database.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::ipc::reader::StreamReader;
use freshlake_store_api::arrow::ipc::writer::StreamWriter;
use freshlake_store_api::internal::{Backing, Frame};
use freshlake_store_api::{Offset, ShardId, StoreResult, StoredBatch};
use parking_lot::Mutex;

use crate::database::{Database, FRAME_HEADER_BYTES, frame_header, frame_key};

/// Held by every segment and view that has the frame. It keeps the frame and the database.
pub struct Pin(Arc<Database>);

/// The frames of a closed shard that views still have, by their ends.
pub type Held = HashMap<Offset, Weak<Pin>>;

pub struct Shard {
    name: String,
    state: Mutex<State>,
}

struct State {
    /// `None` once closed.
    database: Option<Arc<Database>>,
    committed: Offset,
    /// Each stored frame's end and size, oldest first.
    stored: VecDeque<(Offset, u64, Weak<Pin>)>,
}

impl State {
    fn pin(
        &mut self,
        place: Arc<Pin>,
        Frame { envelope, rows, bytes, columns, .. }: Frame<()>,
    ) -> Frame<Arc<Pin>> {
        self.stored.push_back((envelope.end(), bytes, Arc::downgrade(&place)));
        Frame { envelope, rows, bytes, columns, place }
    }
}

impl Shard {
    pub fn open(
        database: Arc<Database>,
        shard: &ShardId,
    ) -> StoreResult<(Self, Vec<Frame<Arc<Pin>>>)> {
        let name = shard.to_string();
        let mut state = State {
            database: Some(database.clone()),
            committed: Offset::ZERO,
            stored: VecDeque::new(),
        };
        let held = database.held.lock().remove(&name).unwrap_or_default();
        let place = |end| {
            held.get(&end)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Arc::new(Pin(database.clone())))
        };
        let frames = database
            .frames(Some(&name))?
            .into_values()
            .flatten()
            .map(|frame| state.pin(place(frame.envelope.end()), frame))
            .collect();
        Ok((Self { name, state: Mutex::new(state) }, frames))
    }
}

impl Backing for Shard {
    type Place = Arc<Pin>;

    fn append(&self, batch: &StoredBatch) -> StoreResult<Frame<Arc<Pin>>> {
        let database = self
            .state
            .lock()
            .database
            .clone()
            .ok_or_else(|| freshlake_store_api::StoreError::other("the store is closed"))?;
        let rows = batch.rows();
        let frame = Frame {
            envelope: batch.envelope(),
            rows: rows.num_rows() as u64,
            bytes: 0,
            columns: rows.num_columns(),
            place: (),
        };
        let mut writer = StreamWriter::try_new(frame_header(&frame), rows.schema_ref())?;
        writer.write(rows)?;
        let value = writer.into_inner()?;
        database.put_durably(&frame_key(&self.name, frame.envelope.end()), &value)?;
        Ok(self
            .state
            .lock()
            .pin(Arc::new(Pin(database)), Frame { bytes: value.len() as u64, ..frame }))
    }

    fn read(&self, frames: &[Frame<Arc<Pin>>]) -> StoreResult<Vec<RecordBatch>> {
        let read = |frame: &Frame<Arc<Pin>>| {
            let database = &frame.place.0;
            let missing = || {
                database
                    .corrupt(format!("the frame {} of {} is missing", frame.envelope, self.name))
            };
            let value =
                database.get(&frame_key(&self.name, frame.envelope.end()))?.ok_or_else(missing)?;
            Ok(StreamReader::try_new(value.get(FRAME_HEADER_BYTES..).unwrap_or_default(), None)?
                .next()
                .ok_or_else(missing)??)
        };
        frames.iter().map(read).collect()
    }

    /// A frame that a view still holds is deleted by a later call.
    fn release(&self, watermark: Offset) -> StoreResult<()> {
        let mut state = self.state.lock();
        let (Some(database), committed) = (state.database.clone(), state.committed.max(watermark))
        else {
            return Ok(());
        };
        state.committed = committed;
        let free = std::iter::from_fn(|| {
            state.stored.pop_front_if(|(end, _, pin)| *end <= committed && pin.strong_count() == 0)
        });
        let free: Vec<_> = free.map(|(end, bytes, _)| (end, bytes)).collect();
        drop(state);
        database.reclaim(&self.name, committed, &free)
    }

    fn close(&self) -> StoreResult<()> {
        let released = if self.state.lock().committed > Offset::ZERO {
            self.release(Offset::ZERO)
        } else {
            Ok(())
        };
        let mut state = self.state.lock();
        let held = state.stored.iter().filter(|(_, _, pin)| pin.strong_count() > 0);
        let held: Held = held.map(|(end, _, pin)| (*end, pin.clone())).collect();
        if let Some(database) = state.database.take().filter(|_| !held.is_empty()) {
            database.held.lock().insert(self.name.clone(), held);
        }
        released
    }
}
