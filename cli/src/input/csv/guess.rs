//! How well a delimiter explains the start of a file, and where its header then is.

use super::is_blank;
use super::split::Splitter;
use crate::input::{Input, Record, names};

const SAMPLE_RECORDS: usize = 50;

pub struct Guess {
    pub delimiter: u8,
    pub titles: usize,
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
        Self {
            delimiter,
            titles,
            has_first_field,
            score: (header.map_or(0, known), fits, width * usize::from(fits > 0)),
        }
    }
}
