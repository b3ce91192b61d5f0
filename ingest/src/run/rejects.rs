//! Handing bad rows to the caller.

use crate::decode::cells::Problem;
use crate::decode::record::Chunk;
use crate::error::{BadRow, Error, PlaceInTopic, RawRecord, Result};
use crate::source::SourceChunk;

type HandlerResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;
type Handler = Box<dyn FnMut(&[BadRow]) -> HandlerResult + Send + Sync>;

/// The caller's handler of the bad rows that a run sets aside.
pub struct Rejects {
    handler: Handler,
}

impl Rejects {
    pub fn new(handler: Handler) -> Self {
        Self { handler }
    }

    pub fn set_aside(&mut self, rows: &[BadRow]) -> Result<()> {
        (self.handler)(rows).map_err(Error::Rejects)
    }
}

/// A problem with its place in the input, and a copy of its record.
pub fn bad_row(input: &str, read: &SourceChunk, problem: Problem) -> BadRow {
    let (line, record) = match &read.chunk {
        Chunk::Text(_, records) => {
            let record = records.get(problem.record);
            (record.line, RawRecord::Text(record.raw.into()))
        }
        Chunk::Columnar(batch) => {
            let row = read.records_before + problem.record as u64 + 1;
            (row, RawRecord::Columnar(batch.slice(problem.record, 1)))
        }
    };
    let place_in_topic = read.messages.as_ref().map(|messages| PlaceInTopic {
        partition: messages.partition,
        offset: messages.envelopes[problem.record].offset,
    });
    BadRow {
        place_in_topic,
        input: input.into(),
        line,
        column: problem.column,
        message: problem.message,
        record,
        is_fatal: problem.is_fatal,
    }
}
