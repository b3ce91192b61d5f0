//! Cutting an open input into chunks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use freshlake::arrow::array::RecordBatch;

use super::Records;
use super::columnar::Batches;
use crate::decode::record::{Chunk, Record, Syntax};
use crate::message::Message;

/// How long inference waits for more of a pipe, so that its result does not depend on a race.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 4 << 20;
const CSV_CHUNK_RECORDS: usize = 16 << 10;
/// Lower than for CSV, since a chunk has a cell for every name in every row, even where a short
/// JSON row leaves most names out.
const JSON_CHUNK_RECORDS: usize = 2 << 10;
/// How many records of a pipe may wait to be taken.
const PIPE_RECORDS_AHEAD: usize = 1024;

/// One pass over an input.
pub struct Reader {
    supply: Supply,
    /// A chunk that was looked at and put back, or the rest of one that was too long.
    held: Option<Chunk>,
    /// The first error. It waits until the records before it are taken, and then every read gives
    /// it, since a splitter or a decoder that has failed cannot go on.
    failure: Option<Message>,
    bytes_read: Arc<AtomicU64>,
}

/// Where a reader's records come from.
pub enum Supply {
    File(Arc<Syntax>, Records),
    /// Another thread reads, so that a chunk can end with whatever has arrived.
    Pipe(Arc<Syntax>, Receiver<Result<Record, Message>>),
    Columnar(Batches),
}

impl Supply {
    /// Starts the thread that reads a pipe.
    pub fn pipe(syntax: Arc<Syntax>, records: Records) -> Self {
        let (sender, receiver) = sync_channel(PIPE_RECORDS_AHEAD);
        std::thread::spawn(move || {
            // A panic must not pass for the end of the input.
            if catch_unwind(AssertUnwindSafe(|| forward(records, &sender))).is_err() {
                drop(sender.send(Err(Message::new("its reader failed"))));
            }
        });
        Self::Pipe(syntax, receiver)
    }
}

/// Sends a pipe's records, up to the first error or until nobody takes them.
fn forward(records: Records, sender: &SyncSender<Result<Record, Message>>) {
    for record in records {
        let has_failed = record.is_err();
        if sender.send(record).is_err() || has_failed {
            break;
        }
    }
}

impl Reader {
    pub fn new(supply: Supply, bytes_read: Arc<AtomicU64>) -> Self {
        Self { supply, held: None, failure: None, bytes_read }
    }

    /// How the records become cells, if they are text.
    pub fn syntax(&self) -> Option<&Arc<Syntax>> {
        match &self.supply {
            Supply::File(syntax, _) | Supply::Pipe(syntax, _) => Some(syntax),
            Supply::Columnar(_) => None,
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// A chunk with no rows, which still tells the input's columns if it has a header or a schema.
    pub fn empty_chunk(&self) -> Chunk {
        match &self.supply {
            Supply::File(syntax, _) | Supply::Pipe(syntax, _) => {
                Chunk::Text(syntax.clone(), Vec::new())
            }
            Supply::Columnar(batches) => Chunk::Columnar(RecordBatch::new_empty(batches.schema())),
        }
    }

    /// The next chunk, which stays in place.
    pub fn peek(&mut self) -> Option<&Chunk> {
        if self.held.is_none() {
            // An error is kept for whoever takes the chunk.
            self.held = self.read(FIRST_LOOK).unwrap_or_default();
        }
        self.held.as_ref()
    }

    /// Fails with the error that kept [`peek`](Self::peek) from seeing any record, if one did.
    pub fn check_peeked(&self) -> Result<(), Message> {
        if self.held.is_none()
            && let Some(failure) = &self.failure
        {
            return Err(failure.clone());
        }
        Ok(())
    }

    /// Up to `most` records. From a pipe it waits only for the first.
    pub fn next(&mut self, most: usize) -> Result<Option<Chunk>, Message> {
        let chunk = match self.held.take() {
            Some(held) => Some(held),
            None => self.read(Duration::ZERO)?,
        };
        let Some(chunk) = chunk else { return Ok(None) };
        if chunk.len() <= most {
            return Ok(Some(chunk));
        }
        let (first, rest) = chunk.split_at(most);
        self.held = Some(rest);
        Ok(Some(first))
    }

    /// Reads one chunk. A pipe gets `grace` after its first record to send more.
    fn read(&mut self, grace: Duration) -> Result<Option<Chunk>, Message> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let (syntax, gathered) = match &mut self.supply {
            Supply::Columnar(batches) => {
                let batch = batches.next_batch();
                self.failure = batch.as_ref().err().cloned();
                return Ok(batch?.map(Chunk::Columnar));
            }
            Supply::File(syntax, records) => (syntax.clone(), gather(syntax, records)),
            Supply::Pipe(syntax, receiver) => {
                let first = receiver.recv().ok();
                let deadline = Instant::now() + grace;
                let later = std::iter::from_fn(|| {
                    receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
                });
                (syntax.clone(), gather(syntax, first.into_iter().chain(later)))
            }
        };

        self.failure = gathered.failure;
        if gathered.records.is_empty() {
            return self.failure.clone().map_or(Ok(None), Err);
        }
        Ok(Some(Chunk::Text(syntax, gathered.records)))
    }
}

/// The records of one chunk, and the error that ended it, if one did.
struct Gathered {
    records: Vec<Record>,
    failure: Option<Message>,
}

fn gather(syntax: &Syntax, arriving: impl Iterator<Item = Result<Record, Message>>) -> Gathered {
    let most = match syntax {
        Syntax::Csv(_) => CSV_CHUNK_RECORDS,
        Syntax::Json | Syntax::Debezium(_) => JSON_CHUNK_RECORDS,
    };
    let mut records = Vec::new();
    let mut bytes = 0;
    for record in arriving {
        let record = match record {
            Ok(record) => record,
            Err(failure) => return Gathered { records, failure: Some(failure) },
        };
        bytes += record.raw.len();
        records.push(record);
        if records.len() >= most || bytes >= CHUNK_BYTES {
            break;
        }
    }
    Gathered { records, failure: None }
}
