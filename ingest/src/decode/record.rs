//! Records, and the chunks that they travel in.

use std::sync::Arc;

use anyhow::Result;
use freshlake::arrow::array::RecordBatch;

use super::cells::Cells;
use super::{csv, debezium, json};

/// One CSV row or JSON value.
#[derive(Default)]
pub struct Record {
    pub line: u64,
    /// As it was written, without its line ending.
    pub raw: Vec<u8>,
    /// A CSV row's fields without their quotes, and where each ends.
    pub(super) fields: Vec<u8>,
    pub(super) ends: Vec<usize>,
    /// Which of a CSV row's fields are written as `""`.
    pub(super) quoted_empty_fields: Vec<usize>,
    /// The input ended inside its quotes.
    pub(super) is_cut: bool,
    /// The input ended before its line did.
    pub(super) lacks_ending: bool,
}

pub type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

/// How records become cells.
pub enum Syntax {
    Csv(csv::Dialect),
    Json,
    Debezium(debezium::SourceTables),
}

pub enum Chunk {
    Text(Arc<Syntax>, Vec<Record>),
    Columnar(RecordBatch),
}

impl Chunk {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Text(_, records) => records.len(),
            Self::Columnar(batch) => batch.num_rows(),
        }
    }

    /// The columns of its last row, in a format whose rows have all the columns of their source.
    pub fn last_columns(&self) -> Option<Vec<String>> {
        match self {
            Self::Columnar(batch) => {
                Some(batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect())
            }
            Self::Text(syntax, records) => match &**syntax {
                Syntax::Csv(dialect) => Some(dialect.names.clone()),
                Syntax::Debezium(_) => syntax.cells(records, &[]).column_sets.pop(),
                Syntax::Json => None,
            },
        }
    }

    /// A record's line, or in a format without lines its row, counted from 1.
    pub fn line(&self, record: usize, records_before: u64) -> u64 {
        match self {
            Self::Text(_, records) => records.get(record).map_or(1, |record| record.line),
            Self::Columnar(_) => records_before + record as u64 + 1,
        }
    }
}

impl Syntax {
    pub fn cells<'a>(&'a self, records: &'a [Record], key: &[String]) -> Cells<'a> {
        match self {
            Self::Csv(dialect) => dialect.cells(records),
            Self::Json => json::cells(records),
            Self::Debezium(tables) => debezium::cells(records, key, tables),
        }
    }

    /// What a record's meaning depends on besides itself.
    pub fn header(&self) -> &[u8] {
        if let Self::Csv(dialect) = self { &dialect.header } else { &[] }
    }
}

/// Stops a record from growing without end, as one with an open quote would.
pub fn check_length(record: &Record) -> Result<()> {
    let limit = freshlake::internal::limits::MAX_ROW_BYTES;
    anyhow::ensure!(
        record.raw.len() <= limit,
        "the row at line {} is over the limit of {limit} bytes; a quote or a bracket may be left open",
        record.line
    );
    Ok(())
}
