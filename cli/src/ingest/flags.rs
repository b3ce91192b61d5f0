//! The flags of `freshlake ingest`, and the library's options that they stand for.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use freshlake_ingest::{DateOrder, DecimalMark, Format, IngestOptions, InputOptions};

use crate::args::TableArg;
use crate::create::TableFlags;
use crate::stores::Store;

#[derive(Args)]
pub struct IngestArgs {
    #[command(flatten)]
    pub table: TableArg,
    /// The files to add, in order; `-` is stdin
    #[arg(value_name = "FILE", required = true, value_hint = clap::ValueHint::FilePath)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// Write bad rows to this file, as JSON lines, and go on
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Where a known file now has other contents, add it as a new one
    #[arg(long)]
    replaced: bool,
    /// Read the files from their start, even if the table has had their rows
    #[arg(long)]
    again: bool,
    /// Give up on a file that release 0.1.0 was killed in, and keep the rows that it left
    #[arg(long)]
    abandon_interrupted: bool,
    /// Commit after about this many rows [default: 1000000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    commit_rows: Option<u64>,
    /// Commit at least this often
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    commit_interval: Duration,
    /// Do not compact in the background
    #[arg(long)]
    no_compact: bool,
    /// Where rows wait for their commit: memory, or durably in log:DIR or rocks:DIR
    #[arg(long, default_value = "memory")]
    pub store: Store,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    pub flags: TableFlags,
}

/// What the input's columns mean.
#[derive(Args)]
struct ColumnFlags {
    /// A column of rising integers; rows that the table already has by it are skipped
    #[arg(long, value_name = "COLUMN")]
    offset_column: Option<String>,
    /// A column that holds I, U or D for each row; it is not stored
    #[arg(long, value_name = "COLUMN")]
    op_column: Option<String>,
    /// Keep the stored values of the columns and JSON keys that a row lacks
    #[arg(long)]
    partial: bool,
    /// Add the input's new columns to the table
    #[arg(long)]
    evolve: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
struct InputFlags {
    /// The input's format [default: by the file's ending, or else by its first bytes]
    #[arg(long)]
    format: Option<FormatFlag>,
    /// CSV: the text that stands for null [default: an empty field without quotes]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// CSV: the character between fields, or `tab` [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// CSV: how many lines stand above the header [default: detected]
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,
    /// CSV: there is no header, and the fields are the table's columns in order
    #[arg(long)]
    no_header: bool,
    /// The decimal mark, for numbers such as 1,234 [default: as the column's other numbers show]
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalFlag>,
    /// The order in dates such as 01/02/2026 [default: as the column's other dates show]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrderFlag>,
    /// The text encoding, such as windows-1252 [default: UTF-8 or UTF-16]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<String>,
    /// Leave out a last line that has no line ending, since it may be cut short
    #[arg(long)]
    whole_lines: bool,
    /// Debezium: take only the events of the tables that match, as in orders or 'public.orders_*'
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    source_table: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatFlag {
    Csv,
    Jsonl,
    Debezium,
    Parquet,
    Arrow,
}

#[derive(Clone, Copy, ValueEnum)]
enum DecimalFlag {
    Point,
    Comma,
}

#[derive(Clone, Copy, ValueEnum)]
enum DateOrderFlag {
    Dmy,
    Mdy,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character, or `tab`"),
    }
}

// The library checks the next two as well. Checking them here lets the error name the flag.

fn encoding(label: &str) -> Result<String, &'static str> {
    match encoding_rs::Encoding::for_label(label.as_bytes()) {
        Some(_) => Ok(label.into()),
        None => Err("no such encoding"),
    }
}

fn pattern(text: &str) -> Result<String, glob::PatternError> {
    glob::Pattern::new(text)?;
    Ok(text.into())
}

impl IngestArgs {
    pub fn has_offset_column(&self) -> bool {
        self.columns.offset_column.is_some()
    }

    pub fn options(&self) -> IngestOptions {
        let mut input = self.input.options();
        // Without a header, the fields come in the order of --schema, which may not be the table's.
        if let Some(schema) = &self.flags.schema {
            input = input.columns(schema.fields().iter().map(|field| field.name()));
        }

        let mut options = IngestOptions::new()
            .input(input)
            .partial(self.columns.partial)
            .evolve(self.columns.evolve)
            .take_replaced(self.replaced)
            .again(self.again)
            .abandon_interrupted(self.abandon_interrupted)
            .commit_interval(self.commit_interval)
            .compact(!self.no_compact);
        if let Some(column) = &self.columns.offset_column {
            options = options.offset_column(column);
        }
        if let Some(column) = &self.columns.op_column {
            options = options.op_column(column);
        }
        if let Some(rows) = self.commit_rows {
            options = options.commit_rows(rows);
        }
        options
    }
}

impl InputFlags {
    fn options(&self) -> InputOptions {
        let mut options =
            InputOptions::new().no_header(self.no_header).whole_lines(self.whole_lines);
        if let Some(format) = self.format {
            options = options.format(match format {
                FormatFlag::Csv => Format::Csv,
                FormatFlag::Jsonl => Format::Jsonl,
                FormatFlag::Debezium => Format::Debezium,
                FormatFlag::Parquet => Format::Parquet,
                FormatFlag::Arrow => Format::Arrow,
            });
        }
        if let Some(text) = &self.null {
            options = options.null(text);
        }
        if let Some(delimiter) = self.delimiter {
            options = options.delimiter(delimiter);
        }
        if let Some(lines) = self.skip_lines {
            options = options.skip_lines(lines);
        }
        if let Some(mark) = self.decimal {
            options = options.decimal_mark(match mark {
                DecimalFlag::Point => DecimalMark::Point,
                DecimalFlag::Comma => DecimalMark::Comma,
            });
        }
        if let Some(order) = self.date_order {
            options = options.date_order(match order {
                DateOrderFlag::Dmy => DateOrder::Dmy,
                DateOrderFlag::Mdy => DateOrder::Mdy,
            });
        }
        if let Some(label) = &self.encoding {
            options = options.encoding(label);
        }
        if let Some(pattern) = &self.source_table {
            options = options.source_table(pattern);
        }
        options
    }
}
