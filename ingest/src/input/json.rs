//! Splitting JSON text into records: one value a line, an array of values, or values spread over
//! lines. Whether a record is valid JSON shows only when it is decoded.

use std::io::{BufRead, Read};

use freshlake::limits::MAX_ROW_BYTES;

use super::bytes::Bytes;
use super::{Records, check_length};
use crate::decode::record::Record;
use crate::message::Message;

/// Whether a text's first bytes look like JSON.
pub fn sniff(start: &[u8]) -> bool {
    matches!(start.trim_ascii_start(), [b'{' | b'[', ..])
}

pub fn records(text: Bytes) -> Records {
    let mut splitter = Splitter { text, line: 1, layout: None };
    Box::new(std::iter::from_fn(move || splitter.read().transpose()))
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// Each line is a record, so a bad line spoils no other.
    Lines,
    /// The records are the elements of an array that is still open.
    InArray,
    /// Values follow one another, and each may take several lines.
    Spread,
}

impl Layout {
    /// The layout of text that starts with a value, and not with an array.
    fn of(start: &[u8]) -> Self {
        let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if first_line.trim_ascii() == b"{" { Self::Spread } else { Self::Lines }
    }
}

struct Splitter {
    text: Bytes,
    line: u64,
    /// Unknown until the first value or array starts.
    layout: Option<Layout>,
}

impl Splitter {
    /// Passes over what stands between records, and reads the next.
    fn read(&mut self) -> Result<Option<Record>, Message> {
        loop {
            let arrived = self.text.fill_buf()?;
            let Some(&next) = arrived.first() else {
                if self.layout.take() == Some(Layout::InArray) {
                    let line = self.line;
                    let text = format!("line {line}: the JSON array is never closed");
                    return Err(Message::new(text));
                }
                return Ok(None);
            };
            match (next, self.layout) {
                (b'\n', _) => self.line += 1,
                (b' ' | b'\t' | b'\r', _) | (b',', Some(Layout::InArray)) => {}
                (b'[', None | Some(Layout::Spread)) => self.layout = Some(Layout::InArray),
                (b']', Some(Layout::InArray)) => self.layout = Some(Layout::Spread),
                (_, None) => {
                    self.layout = Some(Layout::of(arrived));
                    continue;
                }
                (_, Some(Layout::Lines)) => return self.read_line().map(Some),
                (_, Some(Layout::InArray | Layout::Spread)) => return self.read_value().map(Some),
            }
            self.text.consume(1);
        }
    }

    fn read_line(&mut self) -> Result<Record, Message> {
        let mut record = Record { line: self.line, ..Record::default() };
        self.text.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut record.raw)?;
        check_length(&record)?;

        self.line += 1;
        record.lacks_ending = !record.raw.ends_with(b"\n");
        record.raw.truncate(record.raw.trim_ascii_end().len());
        Ok(record)
    }

    /// Reads to the end of a value by counting its brackets.
    fn read_value(&mut self) -> Result<Record, Message> {
        let mut record = Record { line: self.line, ..Record::default() };
        let mut depth = 0usize;
        let mut is_in_string = false;
        let mut is_escaped = false;
        while let Some(&byte) = self.text.fill_buf()?.first() {
            // A value without brackets ends at the separator that follows it.
            let is_bare = depth == 0 && !is_in_string && !record.raw.is_empty();
            if is_bare && b",] \t\r\n".contains(&byte) {
                break;
            }
            self.text.consume(1);
            record.raw.push(byte);
            check_length(&record)?;
            self.line += u64::from(byte == b'\n');

            match byte {
                _ if is_escaped => is_escaped = false,
                b'"' => is_in_string = !is_in_string,
                _ if is_in_string => is_escaped = byte == b'\\',
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth <= 1 => break,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record as its line and its text, or the error that stands in its place.
    fn split(text: &'static str) -> Vec<String> {
        let describe = |record: Result<Record, Message>| match record {
            Ok(record) => format!("{} {}", record.line, String::from_utf8_lossy(&record.raw)),
            Err(message) => message.to_string(),
        };
        records(Box::new(text.as_bytes())).map(describe).collect()
    }

    #[test]
    fn every_layout_gives_one_record_for_each_value() {
        let cases: [(&str, &[&str]); 6] = [
            ("{\"a\":1}\r\n\n{\"a\":2}", &["1 {\"a\":1}", "3 {\"a\":2}"]),
            ("{\"a\":\n{}\n", &["1 {\"a\":", "2 {}"]),
            ("{\n\"a\":[1]}\n{\n}", &["1 {\n\"a\":[1]}", "3 {\n}"]),
            ("[{},\n7, null]", &["1 {}", "2 7", "2 null"]),
            (r#"[{"a":"}\""}]"#, &[r#"1 {"a":"}\""}"#]),
            ("[{}", &["1 {}", "line 1: the JSON array is never closed"]),
        ];
        for (text, expected) in cases {
            assert_eq!(split(text), expected, "{text}");
        }
    }
}
