//! What files and pipes share: one pass over an input, which counts the records that it yields.

use std::error::Error as _;
use std::sync::Arc;

use super::SourceChunk;
use crate::decode::record::Syntax;
use crate::error::{Error, Result};
use crate::files::{self, FoundFile};
use crate::input::{Input, Reader, UnendedLine};
use crate::message::Message;

pub struct Stream {
    pub input: Input,
    /// It is opened on first use, so that a run of many files has few of them open.
    reader: Option<Reader>,
    records_read: u64,
}

impl Stream {
    pub fn new(input: Input) -> Self {
        Self { input, reader: None, records_read: 0 }
    }

    pub fn reader(&mut self) -> Result<&mut Reader, Message> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => self.input.open()?,
        };
        Ok(self.reader.insert(reader))
    }

    pub fn records_read(&self) -> u64 {
        self.records_read
    }

    /// Goes on past the file's end, to the one that it has `now`. False if it must be read anew.
    pub fn read_on(&mut self, now: &Arc<FoundFile>) -> bool {
        let Some(reader) = &mut self.reader else { return false };
        self.input.read_on(reader, now).unwrap_or(false)
    }

    pub fn is_ready(&mut self) -> bool {
        self.reader().is_ok_and(Reader::is_ready)
    }

    pub fn unended_line(&self) -> Option<UnendedLine> {
        self.reader.as_ref()?.unended_line()
    }

    /// Closes the input, so that the next use starts from its first record.
    pub fn rewind(&mut self) {
        self.reader = None;
        self.records_read = 0;
    }

    pub fn syntax(&mut self) -> Result<Option<Arc<Syntax>>> {
        let syntax = self.reader().map(|reader| reader.syntax().cloned());
        syntax.map_err(|cause| self.unreadable(cause))
    }

    pub fn next_chunk(&mut self, most: usize) -> Result<Option<SourceChunk>> {
        self.read(most).map_err(|cause| self.unreadable(cause))
    }

    fn read(&mut self, most: usize) -> Result<Option<SourceChunk>, Message> {
        let reader = self.reader()?;
        let Some(chunk) = reader.next(most)? else { return Ok(None) };
        let bytes_read = reader.bytes_read();

        let records_before = self.records_read;
        self.records_read += chunk.len() as u64;
        Ok(Some(SourceChunk { chunk, records_before, bytes_read, messages: None }))
    }

    pub fn unreadable(&self, cause: impl Into<Message>) -> Error {
        let cause = cause.into();
        let failure = cause.source().and_then(|source| source.downcast_ref());
        let may_pass = failure.is_some_and(files::may_pass);
        Error::unreadable(&self.input.name(), cause.passing_if(may_pass))
    }
}
