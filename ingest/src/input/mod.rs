//! Reading files and pipes as people and programs write them.
//!
//! Text goes from bytes to *records*, from a chunk of records to *cells* by column, and from cells
//! to arrays. Inference reads the same cells with the same parsers.

mod bytes;
pub mod cells;
mod columnar;
pub mod conventions;
pub mod convert;
mod csv;
mod debezium;
mod gzip;
pub mod infer;
mod json;
pub mod names;
mod odd_values;
mod reader;
mod record;
pub mod text;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

pub use self::bytes::fingerprint;
use self::debezium::SourceTables;
pub use self::reader::Reader;
use self::reader::Source;
pub use self::record::{Chunk, Record, Syntax};
use self::record::{Records, check_length};
use self::text::{DateOrder, DecimalMark};
use crate::args::misuse;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Csv,
    Jsonl,
    Debezium,
    Parquet,
    Arrow,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// The input's format [default: by the file's ending, or else by its first bytes]
    #[arg(long)]
    pub format: Option<Format>,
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
    pub no_header: bool,
    /// The decimal mark, for numbers such as 1,234 [default: as the column's other numbers show]
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// The order in dates such as 01/02/2026 [default: as the column's other dates show]
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// The text encoding, such as windows-1252 [default: UTF-8 or UTF-16]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static encoding_rs::Encoding>,
    /// Leave out a last line that has no line ending, since it may be cut short
    #[arg(long)]
    pub whole_lines: bool,
    /// Debezium: take only the events of the tables that match, as in orders or 'public.orders_*'
    #[arg(long, value_name = "PATTERN", value_parser = SourceTables::matching)]
    pub source_table: Option<SourceTables>,
    /// Stands in where no pattern is given.
    #[arg(skip)]
    one_source_table: SourceTables,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character, or `tab`"),
    }
}

fn encoding(label: &str) -> Result<&'static encoding_rs::Encoding, &'static str> {
    encoding_rs::Encoding::for_label(label.as_bytes()).ok_or("no such encoding")
}

/// A file, or a pipe that can be read only once.
#[derive(Clone)]
pub struct Input {
    pub path: PathBuf,
    /// A regular file's size when the run began. Bytes that come later are for the next run.
    pub bytes: Option<u64>,
    pub flags: InputFlags,
    /// The table's columns, or the key's: they help to find a header.
    pub known_columns: Vec<String>,
    /// The number of the last line, once it is found to have no ending; otherwise 0.
    unended_line: Arc<AtomicU64>,
    has_sound_checksum: Arc<AtomicBool>,
}

impl Input {
    pub fn new(path: &Path, flags: &InputFlags) -> Result<Self> {
        let metadata = (path != "-")
            .then(|| std::fs::metadata(path))
            .transpose()
            .with_context(|| format!("cannot read {}", path.display()))?;
        if metadata.as_ref().is_some_and(std::fs::Metadata::is_dir) {
            return Err(misuse(format!("{} is a folder; name the files in it", path.display())));
        }
        Ok(Self {
            path: path.into(),
            bytes: metadata.filter(std::fs::Metadata::is_file).map(|file| file.len()),
            flags: flags.clone(),
            known_columns: Vec::new(),
            unended_line: Arc::default(),
            has_sound_checksum: Arc::default(),
        })
    }

    /// The last line, if the input was read to its end and that line has no ending.
    pub fn unended_line(&self) -> Option<u64> {
        Some(self.unended_line.load(Ordering::Relaxed)).filter(|&line| line > 0)
    }

    /// Notes a last line that has no ending, and with `--whole-lines` leaves it out.
    fn watch_last_line(&self, records: Records) -> Records {
        let unended_line = self.unended_line.clone();
        let wants_whole_lines = self.flags.whole_lines;
        Box::new(records.filter(move |record| match record {
            Ok(record) if record.lacks_ending => {
                unended_line.store(record.line, Ordering::Relaxed);
                !wants_whole_lines
            }
            _ => true,
        }))
    }

    pub fn name(&self) -> String {
        if self.path.as_os_str() == "-" { "stdin".into() } else { self.path.display().to_string() }
    }

    fn format_by_name(&self) -> Option<Format> {
        match self.name().to_lowercase().trim_end_matches(".gz").rsplit_once('.')?.1 {
            "csv" | "tsv" | "tab" | "psv" => Some(Format::Csv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            "parquet" | "parq" | "pq" => Some(Format::Parquet),
            "arrow" | "arrows" | "ipc" | "feather" => Some(Format::Arrow),
            _ => None,
        }
    }

    pub fn open(&self) -> Result<Reader> {
        let bytes_read = Arc::default();
        let source =
            self.source(&bytes_read).with_context(|| format!("cannot read {}", self.name()))?;
        Ok(Reader::new(source, bytes_read))
    }

    fn source(&self, bytes_read: &Arc<AtomicU64>) -> Result<Source> {
        let (mut stream, is_gzip) = bytes::open(self, bytes_read.clone())?;
        let named = self.flags.format.or(self.format_by_name());
        if let Some(format @ (Format::Parquet | Format::Arrow)) =
            named.map_or_else(|| columnar::sniff(&mut stream), |named| Ok(Some(named)))?
        {
            let file = self.bytes.filter(|_| !is_gzip).map(|_| self.path.as_path());
            return columnar::open(format, stream, file).map(Source::Columnar);
        }
        let mut text = bytes::decode(stream, self.flags.encoding)?;
        let (syntax, records) = match named.map_or_else(
            || {
                json::sniff(&mut text)
                    .map(|is_json| if is_json { Format::Jsonl } else { Format::Csv })
            },
            Ok,
        )? {
            Format::Csv => {
                csv::open(text, self).map(|(dialect, records)| (Syntax::Csv(dialect), records))?
            }
            Format::Debezium => {
                let tables =
                    self.flags.source_table.as_ref().unwrap_or(&self.flags.one_source_table);
                (Syntax::Debezium(tables.clone()), json::records(text))
            }
            _ => (Syntax::Json, json::records(text)),
        };
        let records = self.watch_last_line(records);
        if self.bytes.is_some() {
            return Ok(Source::File(Arc::new(syntax), records));
        }
        let (sender, receiver) = sync_channel(1024);
        std::thread::spawn(move || {
            records.map(|record| sender.send(record)).all(|sent| sent.is_ok())
        });
        Ok(Source::Pipe(Arc::new(syntax), receiver))
    }
}
