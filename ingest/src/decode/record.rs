//! Records, and the chunks that they travel in.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use freshlake::arrow::array::RecordBatch;

use super::cells::Cells;
use super::compute::Computed;
use super::debezium::OldColumns;
use super::turn::Turn;
use super::{csv, debezium, json};

/// One CSV row or JSON value.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The line that it starts on, counted from 1.
    pub line: u64,
    /// As it was written, without its line ending.
    pub raw: &'a [u8],
    /// The input ended inside a CSV row's quotes.
    pub has_open_quote: bool,
}

impl<'a> Record<'a> {
    /// `None` if it is not UTF-8.
    #[inline]
    pub fn text(self) -> Option<&'a str> {
        simdutf8::basic::from_utf8(self.raw).ok()
    }
}

/// Where a [`Record`] is in a stretch of text.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub line: u64,
    pub bytes: Range<usize>,
    pub has_open_quote: bool,
}

impl Span {
    pub fn new(line: u64, bytes: Range<usize>) -> Self {
        Self { line, bytes, has_open_quote: false }
    }

    pub fn record<'a>(&self, text: &'a [u8]) -> Record<'a> {
        let Self { line, has_open_quote, .. } = *self;
        Record { line, raw: &text[self.bytes.clone()], has_open_quote }
    }
}

/// Consecutive records, in the buffer that they were read into. Clones and slices share it.
#[derive(Clone, Default)]
pub struct Records {
    text: Bytes,
    spans: Arc<Vec<Span>>,
    /// Which of the spans are these records.
    range: Range<usize>,
}

impl Records {
    pub fn new(text: Bytes, spans: Vec<Span>) -> Self {
        Self { text, range: 0..spans.len(), spans: Arc::new(spans) }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn get(&self, index: usize) -> Record<'_> {
        self.spans()[index].record(&self.text)
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.spans().iter().map(|span| span.record(&self.text))
    }

    pub fn slice(&self, records: Range<usize>) -> Self {
        let first = self.range.start;
        Self { range: first + records.start..first + records.end, ..self.clone() }
    }

    fn spans(&self) -> &[Span] {
        &self.spans[self.range.clone()]
    }

    fn bytes(&self) -> usize {
        self.spans().iter().map(|span| span.bytes.len()).sum()
    }

    #[cfg(test)]
    pub fn of(records: &[&str]) -> Self {
        let mut spans = Vec::new();
        let mut start = 0;
        for (line, record) in (1..).zip(records) {
            spans.push(Span::new(line, start..start + record.len()));
            start += record.len();
        }
        Self::new(records.concat().into(), spans)
    }
}

/// How text records become cells.
pub enum Syntax {
    Csv(csv::Dialect),
    Json,
    Debezium(debezium::SourceTables),
}

impl Syntax {
    /// The table's key and its sequence column are all that counts in the old row of a change event.
    pub fn cells<'a>(
        &'a self,
        records: &'a Records,
        key: &[String],
        sequence_column: Option<&str>,
        turn: &Turn,
    ) -> Cells<'a> {
        let old_columns = OldColumns::new(key, sequence_column, &Computed::default());
        self.cells_with(records, &old_columns, turn)
    }

    /// Like [`cells`](Self::cells), for a table whose key or sequence column may be computed.
    pub fn cells_with<'a>(
        &'a self,
        records: &'a Records,
        old_columns: &OldColumns,
        turn: &Turn,
    ) -> Cells<'a> {
        let mut cells = match self {
            Self::Csv(dialect) => dialect.cells(records),
            Self::Json => json::cells(records),
            Self::Debezium(tables) => debezium::cells(records, old_columns, tables, turn),
        };
        cells.note_last_gaps();
        cells
    }

    /// What a record's meaning depends on besides itself.
    pub fn header(&self) -> &[u8] {
        match self {
            Self::Csv(dialect) => &dialect.header,
            Self::Json | Self::Debezium(_) => &[],
        }
    }
}

/// Consecutive records of one input. In Parquet and Arrow, each row is a record.
#[derive(Clone)]
pub enum Chunk {
    Text(Arc<Syntax>, Records),
    Columnar(RecordBatch),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Text(_, records) => records.len(),
            Self::Columnar(batch) => batch.num_rows(),
        }
    }

    /// About how much memory its records take.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(_, records) => records.bytes(),
            Self::Columnar(batch) => batch.get_array_memory_size(),
        }
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        match self {
            Self::Text(syntax, records) => Self::Text(syntax.clone(), records.slice(range)),
            Self::Columnar(batch) => Self::Columnar(batch.slice(range.start, range.len())),
        }
    }

    pub fn is_debezium(&self) -> bool {
        matches!(self, Self::Text(syntax, _) if matches!(**syntax, Syntax::Debezium(_)))
    }

    /// The columns of its last row, in a format whose rows have all the columns of their source.
    pub fn last_columns(&self) -> Option<Vec<String>> {
        match self {
            Self::Columnar(batch) => {
                Some(batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect())
            }
            Self::Text(syntax, records) => match syntax.as_ref() {
                Syntax::Csv(dialect) => Some(dialect.names.clone()),
                Syntax::Debezium(_) => {
                    syntax.cells(records, &[], None, &Turn::default()).column_sets.pop()
                }
                Syntax::Json => None,
            },
        }
    }
}
