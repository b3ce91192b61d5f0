//! From a file or a pipe to chunks of records, which [`crate::decode`] turns into columns.
//!
//! [`bytes`] unpacks gzip and converts text to UTF-8. [`csv`] and [`json`] split text into records,
//! and [`columnar`] reads Parquet and Arrow. A [`Reader`] gathers the records into chunks.

mod bytes;
mod columnar;
mod csv;
mod gzip;
mod json;
mod reader;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use encoding_rs::Encoding;
use freshlake::limits::MAX_ROW_BYTES;

use self::bytes::Bytes;
pub use self::reader::Reader;
use self::reader::Supply;
use crate::decode::debezium::SourceTables;
use crate::decode::record::{Record, Syntax};
use crate::error::{Error, OptionsError, Result};
use crate::message::Message;
use crate::options::{Format, InputOptions};

/// The path that stands for stdin.
const STDIN: &str = "-";

type Records = Box<dyn Iterator<Item = Result<Record, Message>> + Send>;

/// Input options that have been checked. All inputs of a run have clones of the same value.
#[derive(Clone)]
pub struct Settings {
    options: InputOptions,
    encoding: Option<&'static Encoding>,
    source_tables: SourceTables,
}

impl Settings {
    pub fn new(options: &InputOptions) -> Result<Self, OptionsError> {
        let invalid = |option, reason| OptionsError::InvalidValue { option, reason };
        if let Some(b'"' | b'\r' | b'\n') = options.delimiter {
            return Err(invalid("delimiter", "it cannot be a quote or a line ending".into()));
        }

        let mut encoding = None;
        if let Some(label) = &options.encoding {
            encoding = Encoding::for_label(label.as_bytes());
            if encoding.is_none() {
                return Err(invalid("encoding", format!("there is no encoding `{label}`")));
            }
        }

        let source_tables = match &options.source_table {
            Some(pattern) => SourceTables::matching(pattern)
                .map_err(|error| invalid("source_table", error.to_string()))?,
            None => SourceTables::default(),
        };
        Ok(Self { options: options.clone(), encoding, source_tables })
    }
}

/// A file, or a pipe that can be read only once. Clones share what has been learned of it.
#[derive(Clone)]
pub struct Input {
    pub path: PathBuf,
    /// A regular file's size when the run began. Bytes that come later are for the next run.
    pub size: Option<u64>,
    /// The table's columns, or the key's. They help to find a header.
    pub known_columns: Vec<String>,
    settings: Settings,
    /// The number of the last line, once it is found to have no ending; otherwise 0.
    unended_line: Arc<AtomicU64>,
    /// A gzipped file has passed its checksums, so it need not be checked when it is read again.
    has_sound_checksum: Arc<AtomicBool>,
}

impl Input {
    pub fn new(path: &Path, settings: &Settings) -> Result<Self> {
        let mut size = None;
        if path != STDIN {
            let metadata = std::fs::metadata(path)
                .map_err(|error| Error::unreadable(&path.display().to_string(), error))?;
            if metadata.is_dir() {
                return Err(OptionsError::Folder { path: path.into() }.into());
            }
            size = metadata.is_file().then_some(metadata.len());
        }
        Ok(Self {
            path: path.into(),
            size,
            known_columns: Vec::new(),
            settings: settings.clone(),
            unended_line: Arc::default(),
            has_sound_checksum: Arc::default(),
        })
    }

    /// Takes in the bytes that a file has gained since its size was read. False if there are none.
    pub fn grow(&mut self) -> bool {
        let size = std::fs::metadata(&self.path).ok().map(|metadata| metadata.len());
        let has_grown = self.size.is_some() && size > self.size;
        if has_grown {
            self.size = size;
            self.unended_line = Arc::default();
            self.has_sound_checksum = Arc::default();
        }
        has_grown
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "stdin".into() } else { self.path.display().to_string() }
    }

    fn is_stdin(&self) -> bool {
        self.path.as_os_str() == STDIN
    }

    pub fn options(&self) -> &InputOptions {
        &self.settings.options
    }

    /// The last line, if the input was read to its end and that line has no ending.
    pub fn unended_line(&self) -> Option<u64> {
        let line = self.unended_line.load(Ordering::Relaxed);
        (line > 0).then_some(line)
    }

    /// A hash of the file's first `bytes` bytes, as they are on disk. Tables store it.
    pub fn hash_start(&self, bytes: u64) -> std::io::Result<i64> {
        bytes::hash(File::open(&self.path)?.take(bytes))
    }

    /// Starts a pass over the input, from its first byte if it is a file.
    pub fn open(&self) -> Result<Reader, Message> {
        let bytes_read = Arc::<AtomicU64>::default();
        let bytes::Opened { mut bytes, is_gzip } = bytes::open(self, bytes_read.clone())?;

        let mut format = self.options().format.or_else(|| format_by_name(&self.name()));
        if format.is_none() {
            format = columnar::sniff(bytes.fill_buf()?);
        }
        let seekable = (self.size.is_some() && !is_gzip).then_some(self.path.as_path());
        let supply = match format {
            Some(Format::Parquet) => Supply::Columnar(columnar::open_parquet(bytes, seekable)?),
            Some(Format::Arrow) => Supply::Columnar(columnar::open_arrow(bytes, seekable)?),
            Some(Format::Csv | Format::Jsonl | Format::Debezium) | None => {
                self.open_text(bytes, format)?
            }
        };
        Ok(Reader::new(supply, bytes_read))
    }

    fn open_text(&self, bytes: Bytes, format: Option<Format>) -> Result<Supply, Message> {
        let mut text = bytes::decode(bytes, self.settings.encoding)?;
        let is_csv = match format {
            Some(format) => format == Format::Csv,
            None => !json::sniff(text.fill_buf()?),
        };
        let (syntax, records) = if is_csv {
            let (dialect, records) = csv::open(text, self.options(), &self.known_columns)?;
            (Syntax::Csv(dialect), records)
        } else if format == Some(Format::Debezium) {
            (Syntax::Debezium(self.settings.source_tables.clone()), json::records(text))
        } else {
            (Syntax::Json, json::records(text))
        };

        let records = self.watch_last_line(records);
        Ok(match self.size {
            Some(_) => Supply::File(Arc::new(syntax), records),
            None => Supply::pipe(Arc::new(syntax), records),
        })
    }

    /// Notes a last line that has no ending, and leaves it out if only whole lines are wanted.
    fn watch_last_line(&self, records: Records) -> Records {
        let unended_line = self.unended_line.clone();
        let wants_whole_lines = self.options().wants_whole_lines;
        Box::new(records.filter(move |record| match record {
            Ok(record) if record.lacks_ending => {
                unended_line.store(record.line, Ordering::Relaxed);
                !wants_whole_lines
            }
            _ => true,
        }))
    }
}

fn format_by_name(name: &str) -> Option<Format> {
    let name = name.to_lowercase();
    let (_, ending) = name.trim_end_matches(".gz").rsplit_once('.')?;
    match ending {
        "csv" | "tsv" | "tab" | "psv" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
        "parquet" | "parq" | "pq" => Some(Format::Parquet),
        "arrow" | "arrows" | "ipc" | "feather" => Some(Format::Arrow),
        _ => None,
    }
}

/// Stops a record from growing without end, as one with an open quote would.
fn check_length(record: &Record) -> Result<(), Message> {
    if record.raw.len() > MAX_ROW_BYTES {
        return Err(too_long(record.line));
    }
    Ok(())
}

#[cold]
fn too_long(line: u64) -> Message {
    Message::new(format!(
        "the row at line {line} is over the limit of {MAX_ROW_BYTES} bytes; a quote or a bracket may be left open"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ending_names_the_format() {
        let cases = [
            ("a.csv", Some(Format::Csv)),
            ("A.TSV.GZ", Some(Format::Csv)),
            ("a.b.ndjson", Some(Format::Jsonl)),
            ("a.pq", Some(Format::Parquet)),
            ("a.feather", Some(Format::Arrow)),
            ("a.txt", None),
            ("a.gz", None),
            ("stdin", None),
        ];
        for (name, expected) in cases {
            assert_eq!(format_by_name(name), expected, "{name}");
        }
    }
}
