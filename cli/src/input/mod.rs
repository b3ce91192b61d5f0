//! Reading files and pipes as people and programs write them.
//!
//! Text goes from bytes to *records*, from a chunk of records to *cells* by column, and from cells
//! to arrays. Inference reads the same cells with the same parsers.

mod bytes;
pub mod cells;
mod columnar;
pub mod convert;
mod csv;
mod debezium;
pub mod infer;
mod json;
pub mod names;
pub mod text;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{Receiver, sync_channel};

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use freshlake::arrow::array::RecordBatch;

pub use self::bytes::fingerprint;
use self::cells::Cells;
use self::text::{DateOrder, DecimalMark};
use crate::args::misuse;

/// How long inference waits for more of a pipe, so that its result does not hang on a race.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 4 << 20;
pub const CHUNK_RECORDS: usize = 16 << 10;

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
    /// CSV: the text that stands for null [default: an empty field]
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
    /// The decimal mark, for numbers such as 1,234 [default: as the file's other numbers show]
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// The order in dates such as 01/02/2026 [default: as the file's other dates show]
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// The text encoding, such as windows-1252 [default: UTF-8 or UTF-16]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static encoding_rs::Encoding>,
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
}

/// One CSV row or JSON value.
#[derive(Default)]
pub struct Record {
    pub line: u64,
    /// As it was written, without its line ending.
    pub raw: Vec<u8>,
    /// A CSV row's fields without their quotes, and where each ends.
    fields: Vec<u8>,
    ends: Vec<usize>,
    /// The input ended inside it.
    is_cut: bool,
}

type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

/// How records become cells.
pub enum Syntax {
    Csv(csv::Dialect),
    Json,
    Debezium,
}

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
            Self::Debezium => debezium::cells(records, key),
        }
    }

    /// What a record's meaning depends on besides itself.
    pub fn header(&self) -> String {
        if let Self::Csv(dialect) = self { dialect.names.join("\n") } else { String::new() }
    }
}

pub struct Reader {
    source: Source,
    /// A chunk that was looked at and put back, or the rest of one that was too long.
    held: Option<Chunk>,
    /// An error that waits until the records before it are taken.
    failure: Option<anyhow::Error>,
    pub bytes_read: Arc<AtomicU64>,
}

enum Source {
    File(Arc<Syntax>, Records),
    /// Another thread reads, so that a chunk can end with whatever has arrived.
    Pipe(Arc<Syntax>, Receiver<Result<Record>>),
    Columnar(columnar::Batches),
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
        })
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
        Ok(Reader { source, held: None, failure: None, bytes_read })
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
            Format::Debezium => (Syntax::Debezium, json::records(text)),
            _ => (Syntax::Json, json::records(text)),
        };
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

impl Reader {
    pub fn syntax(&self) -> Option<&Syntax> {
        match &self.source {
            Source::File(syntax, _) | Source::Pipe(syntax, _) => Some(syntax),
            Source::Columnar(_) => None,
        }
    }

    /// A chunk with no rows, which still tells the input's columns if it has a header or a schema.
    pub fn empty_chunk(&self) -> Chunk {
        match &self.source {
            Source::File(syntax, _) | Source::Pipe(syntax, _) => {
                Chunk::Text(syntax.clone(), Vec::new())
            }
            Source::Columnar(batches) => Chunk::Columnar(RecordBatch::new_empty(batches.schema())),
        }
    }

    /// The next chunk, which stays in place.
    pub fn peek(&mut self) -> Result<Option<&Chunk>> {
        if self.held.is_none() {
            self.held = self.read(FIRST_LOOK)?;
        }
        Ok(self.held.as_ref())
    }

    /// Up to `most` records. From a pipe it waits only for the first.
    pub fn next(&mut self, most: usize) -> Result<Option<Chunk>> {
        let Some(chunk) =
            self.held.take().map_or_else(|| self.read(Duration::ZERO), |held| Ok(Some(held)))?
        else {
            return Ok(None);
        };
        Ok(Some(match chunk {
            chunk if chunk.len() <= most => chunk,
            Chunk::Text(syntax, mut records) => {
                let first = records.drain(..most).collect();
                self.held = Some(Chunk::Text(syntax.clone(), records));
                Chunk::Text(syntax, first)
            }
            Chunk::Columnar(batch) => {
                self.held = Some(Chunk::Columnar(batch.slice(most, batch.num_rows() - most)));
                Chunk::Columnar(batch.slice(0, most))
            }
        }))
    }

    /// A pipe gets `grace` after its first record to send more.
    fn read(&mut self, grace: Duration) -> Result<Option<Chunk>> {
        let mut deadline = None;
        let mut time_left = || {
            deadline
                .get_or_insert_with(|| Instant::now() + grace)
                .saturating_duration_since(Instant::now())
        };
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let (syntax, arriving): (_, &mut dyn Iterator<Item = _>) = match &mut self.source {
            Source::Columnar(batches) => return Ok(columnar::next(batches)?.map(Chunk::Columnar)),
            Source::File(syntax, records) => (syntax.clone(), records),
            Source::Pipe(syntax, receiver) => (
                syntax.clone(),
                &mut receiver
                    .recv()
                    .ok()
                    .into_iter()
                    .chain(std::iter::from_fn(|| receiver.recv_timeout(time_left()).ok())),
            ),
        };
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < CHUNK_RECORDS
            && bytes < CHUNK_BYTES
            && self.failure.is_none()
            && let Some(record) = arriving.next()
        {
            match record {
                Ok(record) => {
                    bytes += record.raw.len();
                    records.push(record);
                }
                Err(error) => self.failure = Some(error),
            }
        }
        if records.is_empty() {
            self.failure.take().map_or(Ok(None), Err)
        } else {
            Ok(Some(Chunk::Text(syntax, records)))
        }
    }
}

/// Stops a record from growing without end, as one with an open quote would.
fn check_length(record: &Record) -> Result<()> {
    let limit = freshlake::internal::limits::MAX_ROW_BYTES;
    anyhow::ensure!(
        record.raw.len() <= limit,
        "the row at line {} is over the limit of {limit} bytes; a quote or a bracket may be left open",
        record.line
    );
    Ok(())
}
