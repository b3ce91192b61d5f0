//! A regular file. It can be read several times, and resumes from the table's position for it.

use std::sync::Arc;

use freshlake::Snapshot;

use super::stream::Stream;
use super::{Resume, Source, SourceChunk, Visitor, survey};
use crate::decode::conventions::InputConventions;
use crate::decode::record::Syntax;
use crate::error::{Error, Result};
use crate::input::Input;
use crate::message::{Message, Remedy};
use crate::resume::{Position, Start};

pub struct FileSource {
    stream: Stream,
    /// As in [`Resume::recalls_all`].
    recalls_all: bool,
}

impl FileSource {
    pub fn new(input: Input) -> Self {
        Self { stream: Stream::new(input), recalls_all: false }
    }

    /// Reads past the records that the table has. False if the file no longer starts with them.
    fn pass_known(&mut self, start: &Start, is_text: bool) -> Result<bool> {
        let known = &start.position;

        // Binary records have no running hash, and a replay also relies on the records that come
        // after the position. In both cases only the hash of the bytes can vouch for them.
        if start.is_replay || (!is_text && known.records > 0) {
            let is_same = known.has_same_bytes(&self.stream.input);
            if !is_same.map_err(|error| self.stream.unreadable(error))? {
                return Ok(false);
            }
        }

        let mut passed = Position::default();
        while passed.records < known.records {
            let missing = (known.records - passed.records) as usize;
            let Some(SourceChunk { chunk, .. }) = self.stream.next_chunk(missing)? else {
                return Ok(false);
            };
            passed.advance(&chunk, 0..chunk.len(), 0);
        }
        Ok(known.records == 0 || passed.records_hash == known.records_hash)
    }

    fn replaced(&self, snapshot: &Snapshot) -> Error {
        let text = format!(
            "{} was ingested before, but no longer starts with the same rows; if its last line was half written then, ingest its later rows from another file",
            self.name()
        );
        let has_sum = !crate::run::summed_columns(snapshot.config().aggregates()).is_empty();
        let remedy = if has_sum { Remedy::TakeOnlyNewRows } else { Remedy::TakeReplaced };
        Error::CannotResume(Message::with_remedy(text, remedy))
    }

    fn io_failure(&self, error: std::io::Error) -> Error {
        Error::Unreadable { input: self.name(), message: error.into() }
    }
}

impl Source for FileSource {
    fn name(&self) -> String {
        self.stream.input.name()
    }

    fn size(&self) -> Option<u64> {
        self.stream.input.size
    }

    fn identity(&self) -> Result<Option<String>> {
        let path = self.stream.input.path.canonicalize().map_err(|error| self.io_failure(error))?;
        Ok(Some(path.display().to_string()))
    }

    fn reopen(&self) -> Option<Box<dyn Source>> {
        Some(Box::new(Self::new(self.stream.input.clone())))
    }

    fn expect_columns(&mut self, names: Vec<String>) {
        self.stream.input.known_columns = names;
    }

    fn syntax(&mut self) -> Result<Option<Arc<Syntax>>> {
        self.stream.syntax()
    }

    fn conventions(&mut self) -> Result<InputConventions> {
        let syntax = self.syntax()?;
        let mut second_pass = Self::new(self.stream.input.clone());
        let gather = Box::new(move || survey::evidence(&mut second_pass));
        Ok(InputConventions::new(self.stream.input.options(), syntax.as_deref(), gather))
    }

    fn survey(&mut self, visit: Visitor<'_>) -> Result<(), Message> {
        let mut reader = self.stream.input.open()?;
        let mut wants_more = visit(&reader.empty_chunk())?;
        // What cannot be read is reported when the run gets there, after the rows before it.
        while wants_more && let Ok(Some(chunk)) = reader.next(usize::MAX) {
            wants_more = visit(&chunk)?;
        }
        Ok(())
    }

    fn end_survey(&mut self) -> Result<()> {
        self.stream.rewind();
        Ok(())
    }

    fn read_ahead(&mut self) {
        if let Ok(reader) = self.stream.reader() {
            reader.peek();
        }
    }

    fn resume(&mut self, snapshot: &Snapshot, how: &Resume) -> Result<Start> {
        let Some(file) = &how.identity else { return Ok(Start::default()) };
        let is_text = self.syntax()?.is_some();
        self.recalls_all = how.recalls_all;

        let mut start =
            Start { position: Position::read(snapshot, file), is_replay: how.is_replay };
        let mut is_same_file = self.pass_known(&start, is_text)?;
        // Another run may have seen more of the file than there was when this one began.
        if !is_same_file && self.stream.input.grow() {
            self.stream.rewind();
            is_same_file = self.pass_known(&start, is_text)?;
        }
        if !is_same_file {
            if !how.takes_replaced {
                return Err(self.replaced(snapshot));
            }
            self.stream.rewind();
            let next_offset = start.position.next_offset;
            start = Start::default();
            // It also says how far offsets have been assigned, which a new file does not undo.
            start.position.next_offset = next_offset;
        }

        if start.is_replay || !is_text {
            let noted = start.position.note_bytes(&self.stream.input);
            noted.map_err(|error| self.io_failure(error))?;
        }
        Ok(start)
    }

    fn recall(&mut self, visit: Visitor<'_>) -> Result<(), Message> {
        let mut remaining = self.stream.records_read() as usize;
        if remaining == 0 {
            return Ok(());
        }
        let wants_all = self.recalls_all || self.stream.reader()?.peek().is_some();
        let mut reader = self.stream.input.open()?;
        while remaining > 0
            && let Some(chunk) = reader.next(remaining)?
        {
            remaining -= chunk.len();
            // With no new records, the files after it mostly need only its source table and its
            // columns. The first chunk shows those.
            if !visit(&chunk)? || !wants_all {
                break;
            }
        }
        Ok(())
    }

    fn next_chunk(&mut self, most: usize) -> Result<Option<SourceChunk>> {
        self.stream.next_chunk(most)
    }

    fn unended_line(&self) -> Option<u64> {
        self.stream.input.unended_line()
    }
}
