//! Records, and the chunks that they travel in.

use std::sync::Arc;

use freshlake::arrow::array::RecordBatch;

use super::cells::Cells;
use super::{csv, debezium, json};

/// One CSV row or JSON value.
#[derive(Default)]
pub struct Record {
    /// The line that it starts on, counted from 1.
    pub line: u64,
    /// As it was written, without its line ending.
    pub raw: Vec<u8>,
    /// The input ended before the record's line did.
    pub lacks_ending: bool,
    /// A CSV row's fields, without their quotes or anything between them.
    pub field_bytes: Vec<u8>,
    /// Where each field ends in `field_bytes`.
    pub field_ends: Vec<usize>,
    /// Which of a CSV row's fields are written as `""`.
    pub quoted_empty_fields: Vec<usize>,
    /// The input ended inside a CSV row's quotes.
    pub has_open_quote: bool,
}

impl Record {
    /// How many fields a CSV row has.
    pub fn width(&self) -> usize {
        self.field_ends.len()
    }

    /// A CSV row's fields, without their quotes.
    pub fn fields(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].iter().chain(&self.field_ends);
        starts.zip(&self.field_ends).map(|(&start, &end)| &self.field_bytes[start..end])
    }

    #[cfg(test)]
    pub fn of(text: &str) -> Self {
        Self { raw: text.into(), ..Self::default() }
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
        records: &'a [Record],
        key: &[String],
        sequence_column: Option<&str>,
    ) -> Cells<'a> {
        match self {
            Self::Csv(dialect) => dialect.cells(records),
            Self::Json => json::cells(records),
            Self::Debezium(tables) => debezium::cells(records, key, sequence_column, tables),
        }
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
pub enum Chunk {
    Text(Arc<Syntax>, Vec<Record>),
    Columnar(RecordBatch),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Text(_, records) => records.len(),
            Self::Columnar(batch) => batch.num_rows(),
        }
    }

    /// The first `count` records, and the rest.
    pub fn split_at(self, count: usize) -> (Self, Self) {
        match self {
            Self::Text(syntax, mut rest) => {
                let first = rest.drain(..count).collect();
                (Self::Text(syntax.clone(), first), Self::Text(syntax, rest))
            }
            Self::Columnar(batch) => {
                let rest = batch.slice(count, batch.num_rows() - count);
                (Self::Columnar(batch.slice(0, count)), Self::Columnar(rest))
            }
        }
    }

    /// The columns of its last row, in a format whose rows have all the columns of their source.
    pub fn last_columns(&self) -> Option<Vec<String>> {
        match self {
            Self::Columnar(batch) => {
                Some(batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect())
            }
            Self::Text(syntax, records) => match syntax.as_ref() {
                Syntax::Csv(dialect) => Some(dialect.names.clone()),
                Syntax::Debezium(_) => syntax.cells(records, &[], None).column_sets.pop(),
                Syntax::Json => None,
            },
        }
    }
}
