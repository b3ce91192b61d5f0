//! A chunk of text records, split into cells by column but not yet typed.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use freshlake::arrow::datatypes::DataType;
use freshlake::limits::MAX_COLUMNS;
use freshlake::{RowKind, RowProblem};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::message::{Message, Remedy};

/// One value, as the input has it.
#[derive(Clone, Debug, Default)]
pub enum Cell<'a> {
    #[default]
    Null,
    /// Text whose type is for its column to say.
    Text(Cow<'a, str>),
    /// JSON that is not parsed yet, so that numbers keep every digit.
    Json(&'a RawValue),
}

impl<'a> Cell<'a> {
    pub fn json(value: &'a RawValue) -> Self {
        if value.get() == "null" { Self::Null } else { Self::Json(value) }
    }

    /// The text, a JSON string's contents, or any other JSON as it is written.
    pub fn text(&self) -> Result<Option<Cow<'_, str>>, Message> {
        let json = match self {
            Self::Null => return Ok(None),
            Self::Text(text) => return Ok(Some(Cow::Borrowed(text))),
            Self::Json(value) => value.get(),
        };
        let contents = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let text = match contents {
            None => Cow::Borrowed(json),
            Some(plain) if !plain.contains('\\') => Cow::Borrowed(plain),
            Some(_) => match serde_json::from_str(json) {
                Ok(unescaped) => Cow::Owned(unescaped),
                Err(error) => {
                    return Err(Message::new(format!("the string is not valid: {error}")));
                }
            },
        };
        Ok(Some(text))
    }

    /// The JSON of a nested value, which in CSV is the cell's text. A blank cell has none.
    pub fn as_json(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Text(text) => Some(text.trim()).filter(|text| !text.is_empty()),
            Self::Json(value) => Some(value.get()),
        }
    }
}

/// Where a row comes from, and what it does.
#[derive(Clone, Copy)]
pub struct Row {
    /// Its record's place in the chunk.
    pub record: usize,
    pub kind: RowKind,
    /// It is one of the two images that Delta's change data feed gives of an update.
    pub is_update_image: bool,
    /// Which group of such a feed it came in. The numbers rise, and 0 stands for none.
    pub group: u64,
}

impl Row {
    pub fn new(record: usize, kind: RowKind) -> Self {
        Self { record, kind, is_update_image: false, group: 0 }
    }
}

/// Why a record cannot be stored.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The record's place in the chunk.
    pub record: usize,
    pub column: Option<String>,
    pub message: Message,
    /// Going on without the record would leave the table wrong, so it cannot be set aside.
    pub is_fatal: bool,
}

impl Problem {
    pub fn new(record: usize, column: Option<&str>, message: Message) -> Self {
        Self { record, column: column.map(Into::into), message, is_fatal: false }
    }

    /// A record whose row the table does not take.
    pub fn refused(record: usize, problem: &RowProblem) -> Self {
        if matches!(problem, RowProblem::UpdateBeforeWithSum) {
            // If the old row were set aside, the new one would be added on top of its amount.
            let text = format!(
                "{problem}; send each update as one row with the difference, or use a table without a sum"
            );
            return Self::new(record, None, Message::new(text)).fatal();
        }
        Self::new(record, None, Message::new(problem.to_string()))
    }

    #[must_use]
    pub fn fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }
}

#[derive(Default)]
pub struct Column<'a> {
    /// One cell for each row.
    pub cells: Vec<Cell<'a>>,
    /// The type that the input itself gives it, for a new column to have.
    pub declared: Option<DataType>,
    pub gaps: Gaps,
}

impl Column<'_> {
    /// Gives the column so many cells, and notes that those which it lacked are absent.
    fn fill_to(&mut self, rows: usize) {
        if self.cells.len() < rows {
            self.gaps.absent.push(self.cells.len()..rows);
            self.cells.resize(rows, Cell::Null);
        }
    }
}

/// The rows of a column whose cells are null though the input gave no null there.
#[derive(Default)]
pub struct Gaps {
    /// The stretches of rows whose JSON objects lack the key, in order.
    pub absent: Vec<Range<usize>>,
    /// The rows that have Debezium's placeholder for an unchanged value.
    pub unchanged: Vec<usize>,
}

/// The schema of Debezium's events from one row on.
pub struct SchemaChange {
    pub first_row: usize,
    /// The type of each column. Events without a schema give none.
    pub types: HashMap<String, DataType>,
}

/// Consecutive rows whose events give a column the same type, or none.
pub struct Stretch<'a> {
    pub rows: Range<usize>,
    pub declared: Option<&'a DataType>,
}

/// Splits a column's rows where its declared type changes. There is always at least one stretch.
pub fn stretches<'a>(changes: &'a [SchemaChange], column: &str, rows: usize) -> Vec<Stretch<'a>> {
    let mut stretches = Vec::new();
    let mut start = 0;
    let mut declared = None;
    for change in changes {
        let next = change.types.get(column);
        if next != declared && change.first_row > start {
            stretches.push(Stretch { rows: start..change.first_row, declared });
            start = change.first_row;
        }
        declared = next;
    }
    if start < rows || stretches.is_empty() {
        stretches.push(Stretch { rows: start..rows, declared });
    }
    stretches
}

/// What a decoder makes of a chunk. A record gives some rows, or a problem, or is passed over.
#[derive(Default)]
pub struct Cells<'a> {
    pub columns: IndexMap<String, Column<'a>>,
    pub rows: Vec<Row>,
    pub problems: Vec<Problem>,
    /// The records that are of another source table than the chosen one.
    pub passed_over: Vec<usize>,
    /// Some Debezium event has no schema to say how its values are encoded.
    pub lacks_schema: bool,
    /// The columns of Debezium's new rows, each time that they differ from the row before.
    pub column_sets: Vec<Vec<String>>,
    /// Each change of the schema of Debezium's events, in order.
    pub schema_changes: Vec<SchemaChange>,
}

impl<'a> Cells<'a> {
    /// Adds a row of named cells. Call [`finish`](Self::finish) after the last.
    pub fn push(&mut self, row: Row, cells: impl IntoIterator<Item = (String, Cell<'a>)>) {
        for (name, cell) in cells {
            if self.columns.len() > MAX_COLUMNS {
                break;
            }
            let column = self.columns.entry(name).or_default();
            column.fill_to(self.rows.len());
            column.cells.push(cell);
        }
        self.rows.push(row);
    }

    /// Notes that the last row's cell in this column stands for the value that the table has.
    pub fn mark_unchanged(&mut self, name: &str) {
        if let Some(column) = self.columns.get_mut(name) {
            column.gaps.unchanged.push(self.rows.len() - 1);
        }
    }

    /// Whether so many names have come that the chunk must not grow. If so, the record gets a fatal
    /// problem.
    pub fn refuse_if_too_wide(&mut self, record: usize) -> bool {
        let Err(message) = check_width(self.columns.len()) else { return false };
        self.problems.push(Problem::new(record, None, message).fatal());
        true
    }

    /// Fills up the columns that the last rows left out.
    pub fn finish(mut self) -> Self {
        for column in self.columns.values_mut() {
            column.fill_to(self.rows.len());
        }
        self
    }

    /// Each row as its kind and its cells that are not null, and then each problem's text.
    #[cfg(test)]
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            let mut line = format!("{:?}", row.kind);
            for (name, column) in &self.columns {
                if let Some(text) = column.cells[index].text().unwrap() {
                    line.push_str(&format!(" {name}={text}"));
                }
            }
            lines.push(line);
        }
        lines.extend(self.problems.iter().map(|problem| problem.message.text().to_owned()));
        lines
    }
}

pub fn check_width(columns: usize) -> Result<(), Message> {
    if columns > MAX_COLUMNS {
        let text = format!("the number of columns is over the limit of {MAX_COLUMNS}");
        return Err(Message::new(text));
    }
    Ok(())
}

pub fn not_utf8() -> Message {
    Message::with_remedy("the text is not UTF-8", Remedy::NameEncoding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_split_where_its_declared_type_changes() {
        let change = |first_row: usize, name: &str, data_type: DataType| SchemaChange {
            first_row,
            types: HashMap::from([(name.to_owned(), data_type)]),
        };
        let changes = [
            change(0, "v", DataType::Float32),
            change(1, "v", DataType::Float32),
            change(2, "v", DataType::Int64),
            change(3, "w", DataType::Utf8),
        ];
        let float = Some(&DataType::Float32);
        let cases = [
            ("v", vec![(0..2, float), (2..3, Some(&DataType::Int64)), (3..5, None)]),
            ("w", vec![(0..3, None), (3..5, Some(&DataType::Utf8))]),
            ("x", vec![(0..5, None)]),
        ];
        for (column, expected) in cases {
            let found = stretches(&changes, column, 5).into_iter();
            let found: Vec<_> = found.map(|stretch| (stretch.rows, stretch.declared)).collect();
            assert_eq!(found, expected, "{column}");
        }
    }

    #[test]
    fn the_text_of_json_is_a_strings_contents_or_the_value_as_written() {
        let cases = [
            ("null", None),
            ("1.50", Some("1.50")),
            (r#""null""#, Some("null")),
            (r#""a\n\u00e9""#, Some("a\né")),
            (r#"["a", 1]"#, Some(r#"["a", 1]"#)),
        ];
        for (json, expected) in cases {
            let cell = Cell::json(serde_json::from_str(json).unwrap());
            assert_eq!(cell.text().unwrap().as_deref(), expected, "{json}");
        }
    }
}
