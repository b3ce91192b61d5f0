//! CSV: the dialect of a file, and the cells of its rows.

mod guess;
mod split;

use std::io::{BufRead, Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use freshlake::RowKind;

use self::guess::Guess;
use self::split::Splitter;
use super::bytes::Bytes;
use super::cells::{Cell, Cells, Column, NOT_UTF8, Problem, Row, check_width, quoted};
use super::{Input, Record, Records, names};

const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Dialect {
    pub delimiter: u8,
    /// Empty for a field whose header is.
    pub names: Vec<String>,
    /// The header as it was written, if there is one.
    pub header: Vec<u8>,
    /// The text that stands for null. With none, an empty field is null unless it is quoted.
    null: Option<String>,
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
    let Some(Guess {
        delimiter,
        titles,
        has_first_field,
        titles_may_be_rows,
        quotes_everything,
        ..
    }) = guesses.max_by_key(|guess| guess.score)
    else {
        bail!("no delimiter")
    };
    let mut records =
        Splitter::new(Box::new(Cursor::new(sample).chain(text)), delimiter, skipped + 1);
    let header = if flags.no_header { None } else { records.nth(titles).transpose()? };
    if let Some(header) = header.as_ref().filter(|_| titles_may_be_rows) {
        bail!(
            "line {0} has more fields than the lines above it, and does not look like a header; if it is one, give --skip-lines {1}, and otherwise give every row as many fields as the header",
            header.line,
            header.line - 1
        );
    }
    let guessed_header = header.as_ref().filter(|_| titles > 0).map(|header| header.line);
    let mut names: Vec<String> = match flags.no_header {
        true if input.known_columns.is_empty() => {
            bail!("--no-header needs a table that exists, or --schema")
        }
        true => input.known_columns.clone(),
        false => header
            .as_ref()
            .map(|header| header_names(header, input))
            .transpose()?
            .unwrap_or_default(),
    };
    if has_first_field
        && names.first().is_some_and(String::is_empty)
        && !names.contains(&"index".into())
    {
        names[0] = "index".into();
    }
    let header = header.map(|header| header.raw).unwrap_or_default();
    let null = flags.null.clone().or_else(|| quotes_everything.then(String::new));
    Ok((Dialect { delimiter, names, header, guessed_header, null }, Box::new(records)))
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

fn header_names(header: &Record, input: &Input) -> Result<Vec<String>> {
    let (line, mut found) = (header.line, Vec::<String>::new());
    check_width(header.ends.len()).with_context(|| format!("line {line}"))?;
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
        let mut cells = Cells::default();
        let mut columns: Vec<_> =
            self.names.iter().map(|_| Vec::with_capacity(records.len())).collect();
        for (index, record) in records.iter().enumerate() {
            match self.check(record) {
                Err((column, cause)) => cells.problems.push(Problem::new(index, column, cause)),
                Ok(()) => {
                    let mut fields = record.fields();
                    for (number, column) in columns.iter_mut().enumerate() {
                        let text = String::from_utf8_lossy(fields.next().unwrap_or_default());
                        let is_null = match &self.null {
                            Some(null) => text == *null,
                            None => {
                                text.is_empty() && !record.quoted_empty_fields.contains(&number)
                            }
                        };
                        column.push(if is_null { Cell::Null } else { Cell::Text(text) });
                    }
                    cells.rows.push(Row::new(index, RowKind::Insert));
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
