//! Splitting CSV text into records.

use std::io::BufRead;

use anyhow::Result;
use csv_core::{ReadRecordResult, ReaderBuilder};

use super::is_blank;
use crate::input::{Record, check_length};

/// Yields the records that are not blank.
pub struct Splitter<R> {
    text: R,
    parser: csv_core::Reader,
    delimiter: u8,
    line: u64,
    is_after_cr: bool,
    fields: Vec<u8>,
    ends: Vec<usize>,
}

impl<R: BufRead> Splitter<R> {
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
            record.lacks_ending = is_end;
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
        record.fields = self.fields[..written].to_vec();
        record.ends = self.ends[..ended].to_vec();
        if record.fields().any(<[u8]>::is_empty) && record.raw.contains(&b'"') {
            let fields = raw_fields(&record.raw, self.delimiter).enumerate();
            record.quoted_empty_fields =
                fields.filter(|(_, field)| *field == b"\"\"").map(|(number, _)| number).collect();
        }
        record
    }
}

/// A record's fields as they are written. The parser gives them without their quotes.
pub fn raw_fields(raw: &[u8], delimiter: u8) -> impl Iterator<Item = &[u8]> {
    let mut first_byte = None;
    let mut is_in_quotes = false;
    raw.split(move |&byte| {
        is_in_quotes ^= *first_byte.get_or_insert(byte) == b'"' && byte == b'"';
        let ends_field = byte == delimiter && !is_in_quotes;
        if ends_field {
            first_byte = None;
        }
        ends_field
    })
}

impl<R: BufRead> Iterator for Splitter<R> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        let is_row = |record: &Record| {
            !is_blank(&record.fields) || !record.quoted_empty_fields.is_empty() || record.is_cut
        };
        std::iter::from_fn(|| self.read().transpose())
            .find(|record| record.as_ref().map_or(true, is_row))
    }
}
