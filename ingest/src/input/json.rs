//! JSON input: one value a line, an array of values, or values spread over lines.

use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use freshlake::RowKind;
use freshlake::internal::limits::MAX_ROW_BYTES;

use super::bytes::Bytes;
use super::cells::{Cell, Cells, JsonObject, NOT_UTF8, Problem, Row};
use super::{Record, Records, check_length};

pub fn sniff(text: &mut Bytes) -> Result<bool> {
    Ok(matches!(text.fill_buf()?.trim_ascii_start(), [b'{' | b'[', ..]))
}

pub fn records(text: Bytes) -> Records {
    let mut splitter = Splitter { text, line: 1, layout: None };
    Box::new(std::iter::from_fn(move || splitter.read().transpose()))
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// A bad line spoils no other.
    Lines,
    InArray,
    Spread,
}

struct Splitter {
    text: Bytes,
    line: u64,
    layout: Option<Layout>,
}

impl Splitter {
    fn read(&mut self) -> Result<Option<Record>> {
        loop {
            let arrived = self.text.fill_buf()?;
            let Some(&next) = arrived.first() else {
                if self.layout.take() == Some(Layout::InArray) {
                    bail!("line {}: the JSON array is never closed", self.line);
                }
                return Ok(None);
            };
            match (next, self.layout) {
                (b'\n', _) => self.line += 1,
                (b' ' | b'\t' | b'\r', _) | (b',', Some(Layout::InArray)) => {}
                (b'[', None | Some(Layout::Spread)) => self.layout = Some(Layout::InArray),
                (b']', Some(Layout::InArray)) => self.layout = Some(Layout::Spread),
                (_, None) => {
                    let first_line =
                        arrived.split(|&byte| byte == b'\n').next().unwrap_or_default();
                    self.layout = Some(if first_line.trim_ascii() == b"{" {
                        Layout::Spread
                    } else {
                        Layout::Lines
                    });
                    continue;
                }
                (_, Some(Layout::Lines)) => return self.read_line().map(Some),
                _ => return self.read_value().map(Some),
            }
            self.text.consume(1);
        }
    }

    fn read_line(&mut self) -> Result<Record> {
        let mut record = Record { line: self.line, ..Record::default() };
        self.text.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut record.raw)?;
        check_length(&record)?;
        self.line += 1;
        record.lacks_ending = !record.raw.ends_with(b"\n");
        record.raw.truncate(record.raw.trim_ascii_end().len());
        Ok(record)
    }

    /// Reads to the end of a value by counting brackets; whether it is valid shows later.
    fn read_value(&mut self) -> Result<Record> {
        let mut record = Record { line: self.line, ..Record::default() };
        let (mut depth, mut in_string, mut is_escaped) = (0usize, false, false);
        while let Some(&byte) = self.text.fill_buf()?.first() {
            if depth == 0 && !in_string && !record.raw.is_empty() && b",] \t\r\n".contains(&byte) {
                break;
            }
            self.text.consume(1);
            record.raw.push(byte);
            check_length(&record)?;
            self.line += u64::from(byte == b'\n');
            match (byte, in_string) {
                _ if std::mem::take(&mut is_escaped) => {}
                (b'\\', true) => is_escaped = true,
                (b'"', _) => in_string = !in_string,
                (b'{' | b'[', false) => depth += 1,
                (b'}' | b']', false) if depth <= 1 => break,
                (b'}' | b']', false) => depth -= 1,
                _ => {}
            }
        }
        Ok(record)
    }
}

pub fn parse<'a, T: serde::Deserialize<'a>>(record: &'a Record) -> Result<T, String> {
    serde_json::from_str(str::from_utf8(&record.raw).map_err(|_| NOT_UTF8)?).map_err(|error| {
        let (place, cause) =
            (format!(" at line {} column {}", error.line(), error.column()), error.to_string());
        format!(
            "the row is not a JSON object: {}",
            cause.replace(&place, &format!(" at character {}", error.column()))
        )
    })
}

pub fn cells(records: &[Record]) -> Cells<'_> {
    let mut cells = Cells::default();
    for (index, record) in records.iter().enumerate() {
        match parse(record) {
            Ok(JsonObject(object)) => cells.push(
                Row::new(index, RowKind::Insert),
                object.into_iter().map(|(name, value)| (name, Cell::json(value))),
            ),
            Err(cause) => cells.problems.push(Problem::new(index, None, cause)),
        }
        if cells.is_too_wide(index) {
            break;
        }
    }
    cells.finish()
}
