//! The plain options of an ingest.

use std::time::Duration;

use freshlake::Expr;

/// What an input's rows mean, and when they are committed.
///
/// [`Ingest::new`](crate::Ingest::new) checks that the options fit each other.
#[derive(Clone, Debug)]
#[must_use]
pub struct IngestOptions {
    pub(crate) input: InputOptions,
    pub(crate) offset_column: Option<String>,
    pub(crate) op_column: Option<String>,
    pub(crate) is_partial: bool,
    pub(crate) evolves: bool,
    pub(crate) takes_replaced: bool,
    pub(crate) reads_again: bool,
    pub(crate) abandons_interrupted: bool,
    pub(crate) commit_rows: Option<u64>,
    pub(crate) commit_interval: Option<Duration>,
    pub(crate) skips_compaction: bool,
    pub(crate) follows: bool,
    pub(crate) poll_interval: Duration,
    pub(crate) computed: Vec<(String, Expr)>,
    pub(crate) on_truncate: OnTruncate,
    pub(crate) retry_for: Duration,
    pub(crate) vacuum_every: Option<Duration>,
    pub(crate) memory_budget_bytes: Option<u64>,
    /// The input is a topic. The ingest sets it.
    pub(crate) reads_topic: bool,
}

impl Default for IngestOptions {
    fn default() -> Self {
        Self {
            input: InputOptions::new(),
            offset_column: None,
            op_column: None,
            is_partial: false,
            evolves: false,
            takes_replaced: false,
            reads_again: false,
            abandons_interrupted: false,
            commit_rows: None,
            commit_interval: None,
            skips_compaction: false,
            follows: false,
            poll_interval: Duration::from_secs(1),
            computed: Vec::new(),
            on_truncate: OnTruncate::Stop,
            retry_for: Duration::from_secs(600),
            vacuum_every: None,
            memory_budget_bytes: None,
            reads_topic: false,
        }
    }
}

impl IngestOptions {
    /// Every row is an insert, formats are detected, and commits follow the writer's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the inputs are written.
    pub fn input(self, input: InputOptions) -> Self {
        Self { input, ..self }
    }

    /// Knows rows by this column of rising integers, and not by their place in a file. A row is
    /// skipped if its shard has passed its offset, so pipes and overlapping files can be resumed.
    ///
    /// This marks the table, which from then on refuses another offset column, and an ingest into a
    /// durable store that has none.
    pub fn offset_column(self, column: impl Into<String>) -> Self {
        Self { offset_column: Some(column.into()), ..self }
    }

    /// Takes each row's operation, such as `I`, `U` or `D`, from this column, which is not stored.
    pub fn op_column(self, column: impl Into<String>) -> Self {
        Self { op_column: Some(column.into()), ..self }
    }

    /// Whether a row leaves out the cells that it lacks, so that they keep their values. That is a
    /// key which a JSON object lacks, or a column which a file lacks. A given null still sets null.
    /// By default a row replaces the whole stored row. Only a primary-key table takes such rows.
    pub fn partial(self, is_partial: bool) -> Self {
        Self { is_partial, ..self }
    }

    /// Whether the table gains the input's new columns and struct fields, and has a column widened
    /// for a value that does not fit. By default a new column ends the run, and such a value is a bad row.
    pub fn evolve(self, evolves: bool) -> Self {
        Self { evolves, ..self }
    }

    /// Whether a known file with other contents is added whole, as a new file. Its earlier rows stay.
    /// By default it ends the run.
    pub fn take_replaced(self, takes_replaced: bool) -> Self {
        Self { takes_replaced, ..self }
    }

    /// Whether files are read from their start, even if the table has had their rows, as is needed
    /// after a restore. An append table or a sum then counts any rows that it still has twice.
    ///
    /// If such a run is cut short, the next one goes on where it was, with or without this option.
    /// It cannot go with an [offset column](Self::offset_column).
    pub fn again(self, reads_again: bool) -> Self {
        Self { reads_again, ..self }
    }

    /// Whether to give up on a file that release 0.1.0 was killed in, if it cannot be finished with
    /// this run's store and inputs. The rows that it left stay, and the file is refused from then on.
    pub fn abandon_interrupted(self, abandons_interrupted: bool) -> Self {
        Self { abandons_interrupted, ..self }
    }

    /// Commits after about this many rows, which must be at least 1. The default is 1,000,000.
    pub fn commit_rows(self, rows: u64) -> Self {
        Self { commit_rows: Some(rows), ..self }
    }

    /// Commits at least this often while rows are waiting. The default is 5 seconds.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { commit_interval: Some(interval), ..self }
    }

    /// Whether the writer compacts the table in the background, as it does by default.
    pub fn compact(self, compacts: bool) -> Self {
        Self { skips_compaction: !compacts, ..self }
    }

    /// Whether the run goes on after the end of its inputs, until it is
    /// [stopped](crate::StopHandle). It then takes new files, the rows that files gain, and a source
    /// table's changes. A local file's last line waits until it has a line ending.
    pub fn follow(self, follows: bool) -> Self {
        Self { follows, ..self }
    }

    /// How often a run that [follows](Self::follow) looks for more. The default is every second.
    pub fn poll_interval(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }

    /// Gives a column the value of an expression. That may read the row's columns, those computed
    /// before it, and a Debezium event's `source`, as in `source.lsn`. A row on which it fails is a
    /// bad row.
    pub fn compute(mut self, column: impl Into<String>, value: Expr) -> Self {
        self.computed.push((column.into(), value));
        self
    }

    /// What a Debezium truncate does. By default it ends the run.
    pub fn on_truncate(self, on_truncate: OnTruncate) -> Self {
        Self { on_truncate, ..self }
    }

    /// How long the run waits for object storage that is away, or for a followed file that is half
    /// written and has stopped growing. The default is ten minutes.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Vacuums the table this often, with its own retention. By default the run never does.
    pub fn vacuum_every(self, interval: Duration) -> Self {
        Self { vacuum_every: Some(interval), ..self }
    }

    /// The most memory that uncommitted rows take. The default is 256 MiB.
    pub fn memory_budget_bytes(self, bytes: u64) -> Self {
        Self { memory_budget_bytes: Some(bytes), ..self }
    }

    /// Whether rows that have the markers of flattened Debezium events are taken for such, in a table
    /// with this key that has no column for them.
    pub(crate) fn obeys_markers(&self, key: &[String]) -> bool {
        !key.is_empty() && self.op_column.is_none() && self.input.format.is_none()
    }
}

/// How an input is written. Whatever is not set here is detected.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InputOptions {
    pub(crate) format: Option<Format>,
    pub(crate) encoding: Option<String>,
    pub(crate) wants_whole_lines: bool,
    pub(crate) decimal_mark: Option<DecimalMark>,
    pub(crate) date_order: Option<DateOrder>,
    pub(crate) null: Option<String>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) skip_lines: Option<u64>,
    pub(crate) lacks_header: bool,
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) source_table: Option<String>,
    pub(crate) rounds_times: bool,
    pub(crate) storage_options: StorageOptions,
}

/// Options of `object_store`, which are never shown, since they may hold credentials.
#[derive(Clone, Default)]
pub(crate) struct StorageOptions {
    pub pairs: Vec<(String, String)>,
}

impl std::fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StorageOptions").finish_non_exhaustive()
    }
}

impl InputOptions {
    /// The options that only files of text can use, and whether each is set.
    pub(crate) fn of_text_files(&self) -> [(&'static str, bool); 6] {
        [
            ("encoding", self.encoding.is_some()),
            ("whole_lines", self.wants_whole_lines),
            ("null", self.null.is_some()),
            ("delimiter", self.delimiter.is_some()),
            ("skip_lines", self.skip_lines.is_some()),
            ("no_header", self.lacks_header),
        ]
    }

    /// Detects everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format. By default it follows the file's ending, or else its first bytes.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// The text encoding, by its WHATWG label, such as `windows-1252`. The default is UTF-8, and
    /// UTF-16 is always detected.
    pub fn encoding(self, label: impl Into<String>) -> Self {
        Self { encoding: Some(label.into()), ..self }
    }

    /// Whether a last line that has no line ending is left out, since it may be cut short. By
    /// default it is a row.
    pub fn whole_lines(self, wants_whole_lines: bool) -> Self {
        Self { wants_whole_lines, ..self }
    }

    /// The decimal mark, for numbers such as `1,234`. By default the column's other numbers must
    /// show it.
    pub fn decimal_mark(self, mark: DecimalMark) -> Self {
        Self { decimal_mark: Some(mark), ..self }
    }

    /// The order in dates such as `01/02/2026`. By default the column's other dates must show it.
    pub fn date_order(self, order: DateOrder) -> Self {
        Self { date_order: Some(order), ..self }
    }

    /// The CSV text that stands for null. The default is an empty field without quotes.
    pub fn null(self, text: impl Into<String>) -> Self {
        Self { null: Some(text.into()), ..self }
    }

    /// The byte between CSV fields, which cannot be a quote or a line ending. By default a comma,
    /// a semicolon, a tab and a bar are tried.
    pub fn delimiter(self, delimiter: u8) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// How many lines stand above the CSV header. By default title lines are detected.
    pub fn skip_lines(self, lines: u64) -> Self {
        Self { skip_lines: Some(lines), ..self }
    }

    /// Whether CSV has no header, so that its fields are the [`csv_columns`](Self::csv_columns) in order.
    pub fn no_header(self, lacks_header: bool) -> Self {
        Self { lacks_header, ..self }
    }

    /// The columns to expect in CSV, in order. They name the fields where there is no header, and
    /// otherwise help to find it. The default is the table's columns.
    pub fn csv_columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Takes only the Debezium events of the tables that match this glob pattern, as `table`,
    /// `schema.table` or `db.schema.table`. By default an event of a second table ends the run.
    pub fn source_table(self, pattern: impl Into<String>) -> Self {
        Self { source_table: Some(pattern.into()), ..self }
    }

    /// Whether a time that is finer than microseconds is rounded to the nearest. By default it is
    /// refused. No other value is ever rounded.
    pub fn round(self, rounds_times: bool) -> Self {
        Self { rounds_times, ..self }
    }

    /// Sets an `object_store` option for inputs that are URLs, such as `aws_endpoint`. It overrides
    /// the environment.
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.storage_options.pairs.push((key.into(), value.into()));
        self
    }
}

/// What to do when Debezium says that its source table was truncated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnTruncate {
    /// End the run before the event.
    Stop,
    /// Keep the table's rows, and go on.
    Skip,
    /// Remove all of the table's rows and tombstones, whoever wrote them, and go on.
    Apply,
}

/// The format of an input. Any of them may be compressed with gzip or zstd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Rows of delimited text.
    Csv,
    /// JSON objects: one on each line, spread over lines, or in an array.
    Jsonl,
    /// Debezium change events in JSON, with or without their schema. It is never detected.
    Debezium,
    /// A Parquet file.
    Parquet,
    /// An Arrow IPC file or stream.
    Arrow,
}

/// The character between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

/// The order of day and month in a date that ends in its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DateOrder {
    /// Day first, as in `31/01/2026`.
    Dmy,
    /// Month first, as in `01/31/2026`.
    Mdy,
}
