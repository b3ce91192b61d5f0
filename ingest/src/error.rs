//! Every way in which an ingest fails, sorted by what the caller does next.

use std::fmt::{self, Display};

use freshlake::Mode;
use freshlake::arrow::array::RecordBatch;

use crate::message::{Message, counted};

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an ingest did not start, or did not reach the end of its inputs.
///
/// Running the same ingest of files again is safe after any of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options do not fit each other, the input or the table. Change them.
    #[error(transparent)]
    Options(#[from] OptionsError),
    /// An input cannot be opened, is damaged, or cannot be split into records. Get a sound copy, or
    /// follow the message's remedy.
    #[error("{message}")]
    #[non_exhaustive]
    Unreadable {
        /// The input's path, or `stdin`.
        input: String,
        /// What is wrong with it.
        #[source]
        message: Message,
    },
    /// An input's columns cannot be given types, or do not fit the table's. Correct the input, or
    /// follow the message's remedy.
    #[error("{message}")]
    #[non_exhaustive]
    Columns {
        /// The input's path, or `stdin`.
        input: String,
        /// Which column is at fault, and why.
        #[source]
        message: Message,
    },
    /// No fit schema can be inferred, as when the inputs have no good row. Create the table from a
    /// schema.
    #[error(transparent)]
    NoSchema(Message),
    /// The inputs are to be followed, and have no row yet to infer a schema from. Ask again later.
    #[error("the inputs have no row yet to infer a schema from")]
    NothingYet,

    /// A row cannot be stored, and the rows before it are committed. Correct it and run again or,
    /// unless it is [fatal](BadRow::is_fatal), [set it aside](crate::Ingest::on_bad_rows).
    #[error(transparent)]
    BadRow(Box<BadRow>),
    /// Going on could lose or double rows, given what the table or the store has from other runs.
    /// The message says what must happen first.
    #[error(transparent)]
    CannotResume(Message),
    /// A [`StopHandle`](crate::StopHandle) ended the run while input remained. Run it again.
    #[error("interrupted; the rows taken are committed, and the same ingest adds the rest")]
    Stopped,
    /// The run has committed all its rows, but meanwhile a `sum` overflowed and was held at the
    /// bound of its type. The table does not record whose write that was. Correct those sums.
    #[error(
        "a sum overflowed in {} and was held at the bound of its type, so some values in `{}` are wrong. The rows are committed. To find the keys, scan for the rows whose sum is the largest or smallest value of its type, or near it if more was added since. Alter the column to a wider type, and correct those",
        counted(*.additions, "addition"),
        .columns.join("` or `")
    )]
    #[non_exhaustive]
    SumOverflow {
        /// How many additions overflowed.
        additions: u64,
        /// All the columns that the table sums.
        columns: Vec<String>,
    },
    /// The caller's [handler of bad rows](crate::Ingest::on_bad_rows) failed with this error.
    #[error(transparent)]
    Rejects(Box<dyn std::error::Error + Send + Sync>),
    /// The table did not take an input's new or wider columns. The source's kind says what to do.
    #[error("{input}: {source}")]
    #[non_exhaustive]
    Evolve {
        /// The input's path, or `stdin`.
        input: String,
        /// Why the columns were not added.
        source: Box<freshlake::Error>,
    },
    /// The table or its writer failed. The error's [kind](freshlake::Error::kind) says what to do.
    #[error(transparent)]
    Table(#[from] freshlake::Error),
    /// The thread that reads an input panicked. This is a bug, so please report it.
    #[error("the reader of {input} failed")]
    #[non_exhaustive]
    ReaderFailed {
        /// The input's path, or `stdin`.
        input: String,
    },
}

impl Error {
    pub(crate) fn unreadable(input: &str, cause: impl Into<Message>) -> Self {
        let message = cause.into().prefixed(format_args!("cannot read {input}: "));
        Self::Unreadable { input: input.into(), message }
    }

    /// Whether a file that is still being written can cause it.
    pub(crate) fn may_be_half_written(&self) -> bool {
        matches!(self, Self::Unreadable { message, .. } if message.remedy().is_none())
    }

    pub(crate) fn columns(input: &str, cause: Message) -> Self {
        let message = cause.prefixed(format_args!("{input}: "));
        Self::Columns { input: input.into(), message }
    }
}

/// How the options fail to fit each other, the input or the table.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields hold")]
pub enum OptionsError {
    /// An option has a value that it cannot take.
    #[error("invalid `{option}`: {reason}")]
    #[non_exhaustive]
    InvalidValue { option: &'static str, reason: String },
    /// An operation or offset column was named for Debezium events.
    #[error(
        "Debezium events have their own operations and order, so `op_column` and `offset_column` do not apply"
    )]
    ColumnsWithDebezium,
    /// A source table was chosen for another format than Debezium.
    #[error("`source_table` chooses among Debezium events, so it needs that `format`")]
    SourceTableWithoutDebezium,
    /// No format was given, and the input may be change events as well as plain rows.
    #[error(
        "the rows look like Debezium events; set `format` to `Debezium` to apply them, or to `Jsonl` to store them as they are"
    )]
    LooksLikeDebezium,
    /// A schema was to be inferred from CSV that has no header to name its columns.
    #[error("with `no_header`, no schema can be inferred; create the table from a schema")]
    NoHeaderWithoutSchema,
    /// What truncates do was set for another format than Debezium.
    #[error("`on_truncate` is about Debezium events, so it needs that `format`")]
    TruncateWithoutDebezium,

    /// A source table was added beside another input.
    #[error("a source table must be the only input of its run")]
    TableWithFiles,

    /// A topic was added beside another input.
    #[error("a topic must be the only input of its run")]
    TopicWithOthers,
    /// An option that is about files was set for a topic.
    #[error("`{option}` does not apply to a topic")]
    #[non_exhaustive]
    NotWithTopic { option: &'static str },
    /// An option that is about files was set for a source table.
    #[error("`{option}` does not apply to a source table")]
    #[non_exhaustive]
    NotWithTable { option: &'static str },

    /// A computed column's expression does not fit the columns.
    #[error("cannot compute `{column}`: {reason}")]
    #[non_exhaustive]
    Compute { column: String, reason: String },

    /// Partial rows were to go into another table than a primary-key one.
    #[error("`partial` needs a primary-key table, and this table's mode is {mode}")]
    #[non_exhaustive]
    PartialWithoutPrimaryKey { mode: Mode },
    /// Debezium events were to go into a table that has a sum.
    #[error(
        "the table sums `{column}`, and Debezium events hold whole rows, so each update would be counted again; use a table without a sum"
    )]
    #[non_exhaustive]
    DebeziumWithSum { column: String },
    /// The table lacks the offset column.
    #[error("the offset column `{column}` is not a column of the table")]
    #[non_exhaustive]
    UnknownOffsetColumn { column: String },
    /// The offset column has another type than an integer.
    #[error("the offset column `{column}` is a {type_name}, not an integer")]
    #[non_exhaustive]
    OffsetColumnType { column: String, type_name: String },
    /// The table is fed by an offset column, and this ingest names none.
    #[error(
        "the table is fed by the offset column `{column}`; with a durable store, rows without offsets would use up that source's next ones, and its rows would be skipped. Use no store, or set `offset_column` here too"
    )]
    #[non_exhaustive]
    OffsetColumnRequired { column: String },
    /// The table is fed by one offset column, and this ingest names another.
    #[error(
        "the table is fed by the offset column `{column}`, so rows with offsets from `{given}` could be skipped as repeats. Set `offset_column` to `{column}`, or use another table. If the source has renamed the column, rename it in the table too, with `Table::alter`"
    )]
    #[non_exhaustive]
    OtherOffsetColumn { column: String, given: String },
    /// Files were to be read again, but their rows are known by an offset column.
    #[error(
        "`again` cannot go with `offset_column`, since the table skips the offsets that it has passed; to add such rows once more, ingest them with no offset column and no store"
    )]
    AgainWithOffsetColumn,
}

/// A record of an input that cannot be stored. It displays as its place and its message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BadRow {
    /// The input's path, or `stdin`.
    pub input: String,
    /// The record's first line or, in Parquet and Arrow, its row. Both count from 1.
    pub line: u64,
    /// For a message, where it is. Its `line` then only counts the records that the run has read.
    pub place_in_topic: Option<PlaceInTopic>,
    /// The column at fault, where the message does not name it itself.
    pub column: Option<String>,
    /// Why the record cannot be stored.
    pub message: Message,
    /// The record as the input has it.
    pub record: RawRecord,
    /// Going on without the record would leave the table wrong, so it is never set aside.
    pub is_fatal: bool,
}

/// Where a message is in its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlaceInTopic {
    /// Its partition.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
}

/// A record as its input has it, before any value is converted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RawRecord {
    /// A CSV row or a JSON value, without its line ending. It need not be valid UTF-8.
    Text(Vec<u8>),
    /// A batch of one row, from Parquet or Arrow.
    Columnar(RecordBatch),
}

impl BadRow {
    /// Where the record is, in words, such as ``in.csv, line 3, column `id` ``.
    pub fn place(&self) -> String {
        let record = match (self.place_in_topic, &self.record) {
            (Some(PlaceInTopic { partition, offset }), _) => {
                format!("partition {partition}, offset {offset}")
            }
            (None, RawRecord::Text(_)) => format!("line {}", self.line),
            (None, RawRecord::Columnar(_)) => format!("row {}", self.line),
        };
        match &self.column {
            Some(column) => format!("{}, {record}, column `{column}`", self.input),
            None => format!("{}, {record}", self.input),
        }
    }
}

impl Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place(), self.message)
    }
}

impl std::error::Error for BadRow {}
