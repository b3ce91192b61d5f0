//! Splitting CSV text into records.

use std::io::BufRead;

use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::decode::csv::is_blank;
use crate::decode::record::Record;
use crate::input::check_length;
use crate::message::Message;

/// Yields the records that are not blank.
pub struct Splitter<R> {
    text: R,
    parser: csv_core::Reader,
    delimiter: u8,
    line: u64,
    is_after_cr: bool,
    /// The parser's output buffers, which are used again for each record.
    fields: Vec<u8>,
    ends: Vec<usize>,
}

/// How much of the output buffers the current record has filled.
#[derive(Clone, Copy, Default)]
struct Filled {
    bytes: usize,
    ends: usize,
}

impl<R: BufRead> Splitter<R> {
    /// `line` is the number of the text's first line.
    pub fn new(text: R, delimiter: u8, line: u64) -> Self {
        Self {
            text,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            delimiter,
            line,
            is_after_cr: false,
            fields: vec![0; 1024],
            ends: vec![0; 64],
        }
    }

    fn read(&mut self) -> Result<Option<Record>, Message> {
        let mut record = Record { line: self.line, ..Record::default() };
        let mut filled = Filled::default();
        loop {
            let arrived = self.text.fill_buf()?;
            let is_end = arrived.is_empty();
            // A last line without an ending gets one, so only an open quote leaves a record unfinished.
            let input = if is_end { b"\n" } else { arrived };
            let (result, read, new_bytes, new_ends) = self.parser.read_record(
                input,
                &mut self.fields[filled.bytes..],
                &mut self.ends[filled.ends..],
            );
            filled.bytes += new_bytes;
            filled.ends += new_ends;

            let read = read.min(arrived.len());
            record.raw.extend_from_slice(&arrived[..read]);
            self.text.consume(read);
            record.lacks_ending = is_end;
            check_length(&record)?;

            match result {
                ReadRecordResult::OutputFull => self.fields.resize(2 * self.fields.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::InputEmpty if !is_end => {}
                ReadRecordResult::Record => return Ok(Some(self.finish(record, filled))),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {
                    if is_blank(&record.raw) {
                        return Ok(None);
                    }
                    self.parser.reset();
                    record.has_open_quote = true;
                    return Ok(Some(self.finish(record, filled)));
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

    /// Gives a record its line and its fields, and strips the line endings around it.
    fn finish(&mut self, mut record: Record, filled: Filled) -> Record {
        let is_ending = |byte: &u8| b"\r\n".contains(byte);
        let start = record.raw.iter().take_while(|byte| is_ending(byte)).count();
        self.count_lines(&record.raw[..start]);
        record.line = self.line;
        self.count_lines(&record.raw[start..]);

        record.raw.drain(..start);
        while record.raw.last().is_some_and(is_ending) {
            record.raw.pop();
        }

        record.field_bytes = self.fields[..filled.bytes].to_vec();
        record.field_ends = self.ends[..filled.ends].to_vec();
        if record.fields().any(<[u8]>::is_empty) && record.raw.contains(&b'"') {
            for (index, field) in raw_fields(&record.raw, self.delimiter).enumerate() {
                if field == b"\"\"" {
                    record.quoted_empty_fields.push(index);
                }
            }
        }
        record
    }
}

/// A record's fields as they are written. The parser gives them without their quotes.
pub fn raw_fields(raw: &[u8], delimiter: u8) -> impl Iterator<Item = &[u8]> {
    let mut first_byte = None;
    let mut is_in_quotes = false;
    raw.split(move |&byte| {
        // A quote counts only in a field that starts with one.
        let is_quoted_field = *first_byte.get_or_insert(byte) == b'"';
        if is_quoted_field && byte == b'"' {
            is_in_quotes = !is_in_quotes;
        }
        let ends_field = byte == delimiter && !is_in_quotes;
        if ends_field {
            first_byte = None;
        }
        ends_field
    })
}

/// Whether a record has nothing but unquoted blank fields.
fn is_blank_line(record: &Record) -> bool {
    is_blank(&record.field_bytes) && !record.raw.contains(&b'"')
}

impl<R: BufRead> Iterator for Splitter<R> {
    type Item = Result<Record, Message>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.read() {
                Ok(Some(record)) if is_blank_line(&record) => {}
                read => return read.transpose(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Vec<Record> {
        Splitter::new(text.as_bytes(), b',', 1).map(Result::unwrap).collect()
    }

    #[test]
    fn records_have_their_line_and_their_unquoted_fields() {
        let cases: [(&str, &[&str]); 6] = [
            ("a,b\nc,d\n", &["1 a|b", "2 c|d"]),
            ("a\r\n\r\nb\rc", &["1 a", "3 b", "4 c"]),
            ("\"a,\"\"\n\",b\nc\n", &["1 a,\"\n|b", "3 c"]),
            (", ,\na\n", &["2 a"]),
            ("\"\",\n", &["1 |"]),
            ("\" \"\n \n", &["1  "]),
        ];
        let describe = |record: &Record| {
            let fields: Vec<_> = record.fields().map(String::from_utf8_lossy).collect();
            format!("{} {}", record.line, fields.join("|"))
        };
        for (text, expected) in cases {
            let found: Vec<_> = split(text).iter().map(describe).collect();
            assert_eq!(found, expected, "{text:?}");
        }
    }

    #[test]
    fn a_record_tells_how_it_was_written() {
        assert_eq!(split("a,\"\",,\"\"\n")[0].quoted_empty_fields, [1, 3]);
        assert!(!split("a\n")[0].lacks_ending);
        assert!(split("a")[0].lacks_ending);
        assert!(split("a,\"b\n")[0].has_open_quote);
    }
}
