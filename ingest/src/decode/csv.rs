//! The cells of CSV rows.

use freshlake::RowKind;

use super::cells::{Cell, Cells, Column, Problem, Row, not_utf8};
use super::record::Record;
use crate::message::{Message, Remedy};

/// How one CSV input is written.
pub struct Dialect {
    pub delimiter: u8,
    /// The name of each field, which is empty where the header's is.
    pub names: Vec<String>,
    /// The header as it was written, if there is one.
    pub header: Vec<u8>,
    /// The header's line, if a title was found above it.
    pub guessed_header: Option<u64>,
    /// The text that stands for null. With none, an empty field is null unless it is quoted.
    pub null: Option<String>,
}

pub fn is_blank(field: &[u8]) -> bool {
    field.trim_ascii().is_empty()
}

impl Dialect {
    pub fn cells<'a>(&'a self, records: &'a [Record]) -> Cells<'a> {
        let mut cells = Cells::default();
        let mut columns: Vec<_> =
            self.names.iter().map(|_| Vec::with_capacity(records.len())).collect();
        for (index, record) in records.iter().enumerate() {
            if let Err(problem) = self.check(index, record) {
                cells.problems.push(problem);
                continue;
            }
            let mut fields = record.fields();
            for (place, column) in columns.iter_mut().enumerate() {
                let text = String::from_utf8_lossy(fields.next().unwrap_or_default());
                let is_null = match &self.null {
                    Some(null) => text == *null,
                    None => text.is_empty() && !record.quoted_empty_fields.contains(&place),
                };
                column.push(if is_null { Cell::Null } else { Cell::Text(text) });
            }
            cells.rows.push(Row::new(index, RowKind::Insert));
        }

        for (name, column) in self.names.iter().zip(columns) {
            if !name.is_empty() {
                cells.columns.insert(name.clone(), Column { cells: column, ..Column::default() });
            }
        }
        cells
    }

    /// Checks that a record has a field for every name, and a name for every value.
    fn check(&self, index: usize, record: &Record) -> Result<(), Problem> {
        let refuse = |message| Err(Problem::new(index, None, message));
        if record.has_open_quote {
            return refuse(Message::new("a quote is opened here and never closed"));
        }

        // Blank fields after the last name do not count, since spreadsheets write such fields.
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let width = record.width();
        if width < named || record.fields().skip(named).any(|field| !is_blank(field)) {
            let text = format!("the row has {width} fields, but the header has {named}");
            return refuse(Message::with_remedy(text, Remedy::QuoteFields));
        }

        for (place, (name, field)) in self.names.iter().zip(record.fields()).enumerate() {
            if name.is_empty() && !is_blank(field) {
                let number = place + 1;
                let text =
                    format!("field {number} has a value, but no name in the header; name it");
                return refuse(Message::new(text));
            }
            if !field.is_ascii() && str::from_utf8(field).is_err() {
                return Err(Problem::new(index, Some(name), not_utf8()));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row whose fields are parted by commas, with no quotes but in `""`.
    fn record(row: &str) -> Record {
        let mut record = Record::of(row);
        for (place, field) in row.split(',').enumerate() {
            if field == "\"\"" {
                record.quoted_empty_fields.push(place);
            } else {
                record.field_bytes.extend(field.bytes());
            }
            record.field_ends.push(record.field_bytes.len());
        }
        record
    }

    #[test]
    fn fields_become_the_cells_of_their_names() {
        let cases = [
            ("a,b", None, "1, x", "Insert a=1 b= x"),
            ("a,b", None, ",\"\"", "Insert b="),
            ("a,b", Some(""), ",\"\"", "Insert"),
            ("a,b", Some("NA"), "NA,", "Insert b="),
            ("a,b", None, "1,2, ,", "Insert a=1 b=2"),
            ("a,b,", None, "1,2", "Insert a=1 b=2"),
            ("a,b", None, "1", "the row has 1 fields, but the header has 2"),
            ("a,b", None, "1,2,3", "the row has 3 fields, but the header has 2"),
            ("a,,b", None, "1,2,3", "field 2 has a value, but no name in the header; name it"),
        ];
        for (header, null, row, expected) in cases {
            let dialect = Dialect {
                delimiter: b',',
                names: header.split(',').map(String::from).collect(),
                header: header.into(),
                guessed_header: None,
                null: null.map(String::from),
            };
            assert_eq!(dialect.cells(&[record(row)]).describe(), [expected], "{row}");
        }
    }
}
