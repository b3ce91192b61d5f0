//! How well a delimiter explains the start of a file, and where its header then is.

use super::is_blank;
use super::split::{Splitter, raw_fields};
use crate::input::{Input, Record, names};

const SAMPLE_RECORDS: usize = 50;

pub struct Guess {
    pub delimiter: u8,
    pub titles: usize,
    /// The lines taken for titles may as well be a header and rows that are narrower than the rest.
    pub titles_may_be_rows: bool,
    /// Even numbers are in quotes, so the writer has no way but `""` to spell null.
    pub quotes_everything: bool,
    pub has_first_field: bool,
    pub score: (usize, usize, usize),
}

impl Guess {
    pub fn new(sample: &[u8], delimiter: u8, input: &Input) -> Self {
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
        let titles_may_be_rows = header.is_some_and(|header| {
            known(header) == 0 && may_be_rows(&records[..titles], header, &records[titles + 1..])
        });
        let whole_rows = || records.iter().skip(titles).filter(|record| !record.lacks_ending);
        let is_number =
            |field: &[u8]| str::from_utf8(field).is_ok_and(|text| text.parse::<f64>().is_ok());
        let quotes_everything = whole_rows().flat_map(Record::fields).any(is_number)
            && whole_rows()
                .flat_map(|record| raw_fields(&record.raw, delimiter))
                .all(|field| field.starts_with(b"\""));
        Self {
            delimiter,
            titles,
            quotes_everything,
            titles_may_be_rows,
            has_first_field,
            score: (header.map_or(0, known), fits, width * usize::from(fits > 0)),
        }
    }
}

/// Whether the lines above a supposed header could be the start of the table themselves.
fn may_be_rows(titles: &[Record], header: &Record, rows: &[Record]) -> bool {
    let has_digit = |field: &[u8]| field.iter().any(u8::is_ascii_digit);
    let below = |column: usize| rows.iter().filter_map(move |row| row.fields().nth(column));
    let names = || header.fields().enumerate().filter(|(_, name)| !is_blank(name));

    // A name does not come again among its column's values, but a value often does.
    let looks_like_row = names().any(|(column, name)| below(column).any(|value| value == name));
    let looks_like_header = names().any(|(column, name)| {
        let mut values = below(column).filter(|value| !is_blank(value)).peekable();
        !has_digit(name) && values.peek().is_some() && values.all(has_digit)
    });
    let has_several_fields =
        |title: &Record| title.fields().filter(|field| !is_blank(field)).count() > 1;

    !titles.is_empty()
        && !looks_like_header
        && (looks_like_row || titles.iter().any(has_several_fields))
}
