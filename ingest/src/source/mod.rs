//! Sources: where the run loop gets its records.
//!
//! The [`Inputs`] of a run are listed, which gives one source for each file or pipe. A [`topic`] is a run's only input. A source is used
//! in this order:
//!
//! 1. If a table is still to be made, it is [surveyed](Source::survey) for a schema.
//! 2. It [resumes](Source::resume) from a position, and [recalls](Source::recall) what it passed.
//! 3. It yields [chunks](Source::next_chunk) until it ends.
//! 4. A followed file may be [kept](Source::keep), and then goes on at step 2 when it has grown.
//!
//! Its calls may block, so the run loop makes them on a thread of their own.

mod file;
mod inputs;
mod messages;
mod pipe;
mod stream;
pub mod survey;
pub mod topic;

use std::sync::Arc;

pub use self::inputs::{Entry, Inputs, ListedFile};
use crate::decode::conventions::InputConventions;
use crate::decode::messages::Messages;
use crate::decode::record::{Chunk, Syntax};
use crate::decode::shape::FolderColumn;
use crate::error::Result;
use crate::files::FoundFile;
use crate::input::UnendedLine;
use crate::message::{Message, Remedy};
use crate::resume::Position;

/// Is shown one chunk after another, and answers whether it wants to see more.
pub type Visitor<'a> = &'a mut dyn FnMut(&Chunk) -> Result<bool, Message>;

/// Some records, and their position in their source.
pub struct SourceChunk {
    pub chunk: Chunk,
    /// How many records of the source come before these, including those of earlier runs.
    pub records_before: u64,
    /// How far the source has been read, for reports of progress.
    pub bytes_read: u64,
    /// If the source is a topic.
    pub messages: Option<Arc<Messages>>,
}

/// How a run wants a file to resume. The default reads it whole.
#[derive(Default)]
pub struct Resume {
    pub from: Position,
    /// The file as it was last listed.
    pub file: Option<Arc<FoundFile>>,
    /// The table keeps its position.
    pub is_recorded: bool,
    /// A killed run left rows past the position, so the source must give the same records again.
    pub is_replay: bool,
    /// What to advise if the file no longer has the recorded records. With none, it starts again.
    pub if_replaced: Option<Remedy>,
    /// Any of its records may bear on a later source, so it recalls them all even if it has no more.
    pub recalls_all: bool,
}

pub trait Source: Send {
    /// The source's name in messages.
    fn name(&self) -> String;

    /// How many bytes it has. A source without a size can be read only once, and need never end.
    fn size(&self) -> Option<u64>;

    /// Names the columns to expect. It has no effect on a source that is already open.
    fn expect_columns(&mut self, names: Arc<[String]>);

    /// The columns that all its records have, though they do not hold them.
    fn folder_columns(&self) -> Vec<FolderColumn> {
        Vec::new()
    }

    /// How its records become cells, if they are text.
    fn syntax(&mut self) -> Result<Option<Arc<Syntax>>>;

    /// How it writes the values that can be read in two ways.
    fn conventions(&mut self) -> Result<Arc<InputConventions>>;

    /// Shows `visit` a chunk with no records, and then as many others as can be seen without
    /// taking them away from the run.
    fn survey(&mut self, visit: Visitor<'_>) -> Result<(), Message>;

    /// Fails if an error kept the survey from seeing any record.
    fn check_surveyed(&mut self) -> Result<()> {
        Ok(())
    }

    /// Moves past the records that the table has, and returns where the source then is.
    fn resume(&mut self, _how: &Resume) -> Result<Position> {
        Ok(Position::default())
    }

    /// Shows `visit` the records that [`resume`](Self::resume) moved past, as far as they can
    /// have a bearing on later ones.
    fn recall(&mut self, _visit: Visitor<'_>) -> Result<(), Message> {
        Ok(())
    }

    /// Whether [`next_chunk`](Self::next_chunk) would give records without waiting for more input.
    fn is_ready(&mut self) -> bool;

    /// The next records, up to `most` of them, or `None` at the end.
    fn next_chunk(&mut self, most: usize) -> Result<Option<SourceChunk>>;

    /// The last line, once the source has ended and that line has no line ending.
    fn unended_line(&self) -> Option<UnendedLine>;

    /// Readies a source that has ended to resume there, and tells whether that saves enough work.
    fn keep(&mut self) -> bool {
        false
    }
}
