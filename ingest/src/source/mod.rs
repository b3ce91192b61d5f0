//! Sources: where the run loop gets its records.
//!
//! A source is used in this order:
//!
//! 1. If a table is still to be made, it is [surveyed](Source::survey) for a schema.
//! 2. It [resumes](Source::resume) from a snapshot, and [recalls](Source::recall) what it passed.
//! 3. It yields [chunks](Source::next_chunk) until it ends.
//! 4. It is told what has been [committed](Source::committed).
//!
//! Its calls may block, so the run loop makes them on a thread of their own.

mod file;
mod pipe;
mod stream;
pub mod survey;

use std::sync::Arc;

use freshlake::Snapshot;

use self::file::FileSource;
use self::pipe::PipeSource;
use crate::decode::conventions::InputConventions;
use crate::decode::record::{Chunk, Syntax};
use crate::error::Result;
use crate::input::Input;
use crate::message::Message;
use crate::resume::Start;

/// Is shown one chunk after another, and answers whether it wants to see more.
pub type Visitor<'a> = &'a mut dyn FnMut(&Chunk) -> Result<bool, Message>;

/// Some records, and their position in their source.
pub struct SourceChunk {
    pub chunk: Chunk,
    /// How many records of the source come before these, including those of earlier runs.
    pub records_before: u64,
    /// How far the source has been read, for reports of progress.
    pub bytes_read: u64,
}

/// How a run wants a source to resume.
pub struct Resume {
    /// The name under which the table keeps the source's position. With none, it is read whole.
    pub identity: Option<String>,
    /// A killed run left rows past the position, so the source must give the same records again.
    pub is_replay: bool,
    /// A source that no longer has the recorded records starts again, instead of failing.
    pub takes_replaced: bool,
    /// Any of its records may bear on a later source, so it recalls them all even if it has no more.
    pub recalls_all: bool,
}

pub trait Source: Send {
    /// The source's name in messages.
    fn name(&self) -> String;

    /// How many bytes it has. A source without a size can be read only once, and need never end.
    fn size(&self) -> Option<u64>;

    /// The name under which a table can keep its position, if it can be resumed.
    fn identity(&self) -> Result<Option<String>>;

    /// The same source, not yet opened, if it can be read again.
    fn reopen(&self) -> Option<Box<dyn Source>> {
        None
    }

    /// Names the columns to expect. It has no effect on a source that is already open.
    fn expect_columns(&mut self, names: Vec<String>);

    /// How its records become cells, if they are text.
    fn syntax(&mut self) -> Result<Option<Arc<Syntax>>>;

    /// How it writes the values that can be read in two ways.
    fn conventions(&mut self) -> Result<InputConventions>;

    /// Shows `visit` a chunk with no records, and then as many others as can be seen without
    /// taking them away from the run.
    fn survey(&mut self, visit: Visitor<'_>) -> Result<(), Message>;

    /// Ends the survey for a schema. It fails if an error kept the survey from seeing any record.
    fn end_survey(&mut self) -> Result<()>;

    /// Gets the first chunk ready, if that needs no waiting. The run meets any error again.
    fn read_ahead(&mut self) {}

    /// Moves past the records that the snapshot has, and returns where the source then is.
    fn resume(&mut self, snapshot: &Snapshot, how: &Resume) -> Result<Start>;

    /// Shows `visit` the records that [`resume`](Self::resume) moved past, as far as they can
    /// have a bearing on later ones.
    fn recall(&mut self, _visit: Visitor<'_>) -> Result<(), Message> {
        Ok(())
    }

    /// The next records, up to `most` of them, or `None` at the end.
    fn next_chunk(&mut self, most: usize) -> Result<Option<SourceChunk>>;

    /// The number of the last line, once the source has ended and that line has no line ending.
    fn unended_line(&self) -> Option<u64>;

    /// Is told, once it has ended, that its first `records` records are committed. Files and pipes
    /// have nobody to pass that on to.
    fn committed(&mut self, _records: u64) {}
}

/// The source that reads a file or a pipe.
pub fn of(input: Input) -> Box<dyn Source> {
    match input.size {
        Some(_) => Box::new(FileSource::new(input)),
        None => Box::new(PipeSource::new(input)),
    }
}
