//! CSV: finding the delimiter and the header, and splitting rows.

use std::io::{BufRead, Cursor, Read};

use anyhow::{Result, bail, ensure};
use csv_core::{ReadRecordResult, ReaderBuilder};
use freshlake::RowKind;

use super::bytes::Bytes;
use super::cells::{Cell, Cells, Column, NOT_UTF8, Problem, Row, quoted};
use super::{Input, Record, Records, check_length, names};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_RECORDS: usize = 50;

pub struct Dialect {
    pub delimiter: u8,
    /// Empty for a field whose header is.
    pub names: Vec<String>,
    null: String,
    /// The header's line, if a title was found above it.
    pub guessed_header: Option<u64>,
}

pub fn open(mut text: Bytes, input: &Input) -> Result<(Dialect, Records)> {
    let (flags, skipped) = (&input.flags, input.flags.skip_lines.unwrap_or(0));
    for _ in 0..skipped {
        if text.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let sample = sample(&mut text)?;
    let candidates = flags.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let guesses = candidates.iter().rev().map(|&delimiter| Guess::new(&sample, delimiter, input));
    let Some(Guess { delimiter, titles, has_first_field, .. }) =
        guesses.max_by_key(|guess| guess.score)
    else {
        bail!("no delimiter")
    };
    let mut records =
        Splitter::new(Box::new(Cursor::new(sample).chain(text)), delimiter, skipped + 1);
    let header = if flags.no_header { None } else { records.nth(titles).transpose()? };
    let guessed_header = header.as_ref().filter(|_| titles > 0).map(|header| header.line);
    let mut names: Vec<String> = match flags.no_header {
        true if input.known_columns.is_empty() => {
            bail!("--no-header needs a table that exists, or --schema")
        }
        true => input.known_columns.clone(),
        false => header.map(|header| header_names(&header, input)).transpose()?.unwrap_or_default(),
    };
    if has_first_field
        && names.first().is_some_and(String::is_empty)
        && !names.contains(&"index".into())
    {
        names[0] = "index".into();
    }
    Ok((
        Dialect { delimiter, names, guessed_header, null: flags.null.clone().unwrap_or_default() },
        Box::new(records),
    ))
}

/// What has arrived, and at least two lines of it, up to the end of a line.
fn sample(text: &mut Bytes) -> Result<Vec<u8>> {
    let mut sample = Vec::new();
    while sample.iter().filter(|&&byte| byte == b'\n').count() < 2 && sample.len() < 1 << 20 {
        let read = text.fill_buf().inspect(|part| sample.extend_from_slice(part))?.len();
        if read == 0 {
            break;
        }
        text.consume(read);
    }
    Ok(sample)
}

struct Guess {
    delimiter: u8,
    titles: usize,
    has_first_field: bool,
    score: (usize, usize, usize),
}

impl Guess {
    fn new(sample: &[u8], delimiter: u8, input: &Input) -> Self {
        let records: Vec<_> = Splitter::new(sample, delimiter, 1)
            .map_while(Result::ok)
            .take(SAMPLE_RECORDS)
            .collect();
        let known_names: std::collections::HashSet<_> =
            input.known_columns.iter().map(|name| names::folded(name)).collect();
        let known = |record: &Record| {
            record
                .fields()
                .filter(|field| {
                    known_names.contains(&names::folded(&String::from_utf8_lossy(field)))
                })
                .count()
        };
        let with_width =
            |width: usize| records.iter().filter(|record| record.ends.len() == width).count();
        let width = records
            .iter()
            .map(|record| record.ends.len())
            .max_by_key(|&width| (with_width(width), width))
            .unwrap_or(0);
        // pandas and R write their row index first, without a name.
        let lacks_only_first = |record: &Record| {
            record.ends.len() == width && record.fields().skip(1).all(|field| !is_blank(field))
        };
        // A title fills few of the cells that the rows have.
        let is_title = |record: &&Record| {
            known(record) == 0
                && !lacks_only_first(record)
                && 2 * record.fields().filter(|field| !is_blank(field)).count() <= width.max(2)
                && width > 1
        };
        let is_given = input.flags.skip_lines.is_some() || input.flags.no_header;
        let titles = Some(records.iter().take_while(is_title).count())
            .filter(|&titles| !is_given && titles < records.len().min(SAMPLE_RECORDS / 2))
            .unwrap_or(0);
        let header = records.get(titles);
        let has_first_field = records
            .get(titles + 1)
            .and_then(|row| row.fields().next())
            .is_some_and(|field| !is_blank(field));
        let fits = header
            .filter(|header| header.ends.len() > 1)
            .map_or(0, |header| with_width(header.ends.len()));
        Self {
            delimiter,
            titles,
            has_first_field,
            score: (header.map_or(0, known), fits, width * usize::from(fits > 0)),
        }
    }
}

fn header_names(header: &Record, input: &Input) -> Result<Vec<String>> {
    let (line, mut found) = (header.line, Vec::<String>::new());
    let limit = freshlake::internal::limits::MAX_COLUMNS;
    ensure!(
        header.ends.len() <= limit,
        "line {line}: the number of columns is over the limit of {limit}"
    );
    let mut seen = std::collections::HashSet::new();
    for field in header.fields() {
        let Ok(name) =
            str::from_utf8(field).map(|name| names::plain(name.trim().trim_matches('"')))
        else {
            bail!("line {line}: {NOT_UTF8}")
        };
        ensure!(
            name.is_empty() || seen.insert(name.clone()),
            "line {line}: the header names {} twice; rename one",
            quoted(&name)
        );
        found.push(name);
    }
    let is_number = |name: &&String| {
        name.parse::<f64>().is_ok_and(f64::is_finite) && !input.known_columns.contains(name)
    };
    if let Some(number) = found.iter().find(is_number).filter(|_| input.flags.skip_lines.is_none())
    {
        bail!(
            "line {line} looks like data, not a header, since it has {}; give --no-header with --schema, or --delimiter, or --skip-lines to say where the header is",
            quoted(number)
        );
    }
    Ok(found)
}

fn is_blank(field: &[u8]) -> bool {
    field.trim_ascii().is_empty()
}

impl Record {
    fn fields(&self) -> impl Iterator<Item = &[u8]> {
        [0].iter().chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.fields[start..end])
    }
}

impl Dialect {
    pub fn cells<'a>(&'a self, records: &'a [Record]) -> Cells<'a> {
        let (mut cells, mut columns) =
            (Cells::default(), vec![Vec::with_capacity(records.len()); self.names.len()]);
        for (index, record) in records.iter().enumerate() {
            match self.check(record) {
                Err((column, cause)) => cells.problems.push(Problem::new(index, column, cause)),
                Ok(()) => {
                    let cell = |field| {
                        Some(String::from_utf8_lossy(field))
                            .filter(|text| *text != self.null)
                            .map_or(Cell::Null, Cell::Text)
                    };
                    columns
                        .iter_mut()
                        .zip(record.fields().chain(std::iter::repeat(&[][..])))
                        .for_each(|(column, field)| column.push(cell(field)));
                    cells.rows.push(Row { record: index, kind: RowKind::Insert });
                }
            }
        }
        cells.columns = self
            .names
            .iter()
            .zip(columns)
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, cells)| (name.clone(), Column { cells, declared: None }))
            .collect();
        cells
    }

    fn check(&self, record: &Record) -> Result<(), (Option<&str>, String)> {
        if record.is_cut {
            return Err((None, "a quote is opened here and never closed".into()));
        }
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if record.ends.len() < named || record.fields().skip(named).any(|field| !is_blank(field)) {
            let cause = format!(
                "the row has {} fields, but the header has {named}; quote fields that hold the delimiter, or give --delimiter or --skip-lines",
                record.ends.len()
            );
            return Err((None, cause));
        }
        self.names.iter().zip(record.fields()).zip(1..).try_for_each(|((name, field), number)| {
            match name.as_str() {
                "" if !is_blank(field) => Err((
                    None,
                    format!("field {number} has a value, but no name in the header; name it"),
                )),
                name if !field.is_ascii() && str::from_utf8(field).is_err() => {
                    Err((Some(name), NOT_UTF8.into()))
                }
                _ => Ok(()),
            }
        })
    }
}

/// Yields the records that are not blank.
struct Splitter<R> {
    text: R,
    parser: csv_core::Reader,
    line: u64,
    is_after_cr: bool,
    fields: Vec<u8>,
    ends: Vec<usize>,
}

impl<R: BufRead> Splitter<R> {
    fn new(text: R, delimiter: u8, line: u64) -> Self {
        Self {
            text,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            line,
            is_after_cr: false,
            fields: vec![0; 1024],
            ends: vec![0; 64],
        }
    }

    fn read(&mut self) -> Result<Option<Record>> {
        let (mut record, mut written, mut ended) =
            (Record { line: self.line, ..Record::default() }, 0, 0);
        loop {
            let arrived = self.text.fill_buf()?;
            // A last line without an ending gets one, so only an open quote leaves a record unfinished.
            let input = if arrived.is_empty() { b"\n" } else { arrived };
            let (result, read, bytes, fields) = self.parser.read_record(
                input,
                &mut self.fields[written..],
                &mut self.ends[ended..],
            );
            (written, ended) = (written + bytes, ended + fields);
            let (is_end, read) = (arrived.is_empty(), read.min(arrived.len()));
            record.raw.extend_from_slice(&arrived[..read]);
            self.text.consume(read);
            check_length(&record)?;
            match result {
                ReadRecordResult::OutputFull => self.fields.resize(2 * self.fields.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::InputEmpty if !is_end => {}
                ReadRecordResult::Record => return Ok(Some(self.finish(record, written, ended))),
                _ if is_blank(&record.raw) => return Ok(None),
                _ => {
                    self.parser.reset();
                    return Ok(Some(Record {
                        is_cut: true,
                        ..self.finish(record, written, ended)
                    }));
                }
            }
        }
    }

    /// A line ends in CR, LF or both, and a record may end between the two.
    fn count_lines(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.is_after_cr));
            self.is_after_cr = byte == b'\r';
        }
    }

    fn finish(&mut self, mut record: Record, written: usize, ended: usize) -> Record {
        let is_ending = |byte: &u8| b"\r\n".contains(byte);
        let start = record.raw.iter().take_while(|byte| is_ending(byte)).count();
        self.count_lines(&record.raw[..start]);
        record.line = self.line;
        self.count_lines(&record.raw[start..]);
        record.raw.drain(..start);
        while record.raw.pop_if(|byte| is_ending(byte)).is_some() {}
        Record {
            fields: self.fields[..written].to_vec(),
            ends: self.ends[..ended].to_vec(),
            ..record
        }
    }
}

impl<R: BufRead> Iterator for Splitter<R> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        // A lone `""` is how a row of one empty field is written.
        let is_row =
            |record: &Record| !is_blank(&record.fields) || record.raw == b"\"\"" || record.is_cut;
        std::iter::from_fn(|| self.read().transpose())
            .find(|record| record.as_ref().map_or(true, is_row))
    }
}
