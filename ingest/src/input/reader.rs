//! Cutting an open input into chunks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use freshlake::arrow::array::RecordBatch;

use super::{Chunk, Record, Records, Syntax, columnar};

/// How long inference waits for more of a pipe, so that its result does not hang on a race.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_RECORDS: usize = 16 << 10;
/// A chunk has a cell for every name in every row, and a JSON row need not spell them out.
const JSON_CHUNK_RECORDS: usize = 2 << 10;

pub struct Reader {
    source: Source,
    /// A chunk that was looked at and put back, or the rest of one that was too long.
    held: Option<Chunk>,
    /// An error that waits until the records before it are taken.
    failure: Option<anyhow::Error>,
    pub bytes_read: Arc<AtomicU64>,
}

pub enum Source {
    File(Arc<Syntax>, Records),
    /// Another thread reads, so that a chunk can end with whatever has arrived.
    Pipe(Arc<Syntax>, Receiver<Result<Record>>),
    Columnar(columnar::Batches),
}

impl Reader {
    pub fn new(source: Source, bytes_read: Arc<AtomicU64>) -> Self {
        Self { source, held: None, failure: None, bytes_read }
    }

    pub fn syntax(&self) -> Option<&Syntax> {
        match &self.source {
            Source::File(syntax, _) | Source::Pipe(syntax, _) => Some(syntax),
            Source::Columnar(_) => None,
        }
    }

    /// A chunk with no rows, which still tells the input's columns if it has a header or a schema.
    pub fn empty_chunk(&self) -> Chunk {
        match &self.source {
            Source::File(syntax, _) | Source::Pipe(syntax, _) => {
                Chunk::Text(syntax.clone(), Vec::new())
            }
            Source::Columnar(batches) => Chunk::Columnar(RecordBatch::new_empty(batches.schema())),
        }
    }

    /// The next chunk, which stays in place.
    pub fn peek(&mut self) -> Option<&Chunk> {
        if self.held.is_none() {
            // A pipe cannot be read again, so its error waits for the ingest.
            self.held = self.read(FIRST_LOOK).unwrap_or_else(|error| {
                self.failure = Some(error);
                None
            });
        }
        self.held.as_ref()
    }

    /// The error that ended a look at a pipe before its first chunk.
    pub fn take_early_failure(&mut self) -> Option<anyhow::Error> {
        self.failure.take_if(|_| self.held.is_none())
    }

    /// Up to `most` records. From a pipe it waits only for the first.
    pub fn next(&mut self, most: usize) -> Result<Option<Chunk>> {
        let Some(chunk) =
            self.held.take().map_or_else(|| self.read(Duration::ZERO), |held| Ok(Some(held)))?
        else {
            return Ok(None);
        };
        Ok(Some(match chunk {
            chunk if chunk.len() <= most => chunk,
            Chunk::Text(syntax, mut records) => {
                let first = records.drain(..most).collect();
                self.held = Some(Chunk::Text(syntax.clone(), records));
                Chunk::Text(syntax, first)
            }
            Chunk::Columnar(batch) => {
                self.held = Some(Chunk::Columnar(batch.slice(most, batch.num_rows() - most)));
                Chunk::Columnar(batch.slice(0, most))
            }
        }))
    }

    /// A pipe gets `grace` after its first record to send more.
    fn read(&mut self, grace: Duration) -> Result<Option<Chunk>> {
        let mut deadline = None;
        let mut time_left = || {
            deadline
                .get_or_insert_with(|| Instant::now() + grace)
                .saturating_duration_since(Instant::now())
        };
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let (syntax, arriving): (_, &mut dyn Iterator<Item = _>) = match &mut self.source {
            Source::Columnar(batches) => return Ok(columnar::next(batches)?.map(Chunk::Columnar)),
            Source::File(syntax, records) => (syntax.clone(), records),
            Source::Pipe(syntax, receiver) => (
                syntax.clone(),
                &mut receiver
                    .recv()
                    .ok()
                    .into_iter()
                    .chain(std::iter::from_fn(|| receiver.recv_timeout(time_left()).ok())),
            ),
        };
        let (mut records, mut bytes) = (Vec::new(), 0);
        let most =
            if matches!(*syntax, Syntax::Csv(_)) { CHUNK_RECORDS } else { JSON_CHUNK_RECORDS };
        while records.len() < most
            && bytes < CHUNK_BYTES
            && self.failure.is_none()
            && let Some(record) = arriving.next()
        {
            match record {
                Ok(record) => {
                    bytes += record.raw.len();
                    records.push(record);
                }
                Err(error) => self.failure = Some(error),
            }
        }
        if records.is_empty() {
            self.failure.take().map_or(Ok(None), Err)
        } else {
            Ok(Some(Chunk::Text(syntax, records)))
        }
    }
}
