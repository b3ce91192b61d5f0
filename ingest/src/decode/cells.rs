//! A chunk of text records, split into cells by column but not yet typed.

use std::borrow::Cow;

use freshlake::RowKind;
use freshlake::arrow::datatypes::DataType;
use freshlake::internal::limits::{self, MAX_COLUMNS};
pub use freshlake::internal::variant::object::JsonObject;
use indexmap::IndexMap;
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default)]
pub enum Cell<'a> {
    #[default]
    Null,
    /// Text whose type is for its column to say.
    Text(Cow<'a, str>),
    /// Still as it was written, so that numbers keep every digit.
    Json(&'a RawValue),
}

pub type Object<'a> = IndexMap<String, &'a RawValue>;

impl<'a> Cell<'a> {
    pub fn json(value: &'a RawValue) -> Self {
        if value.get() == "null" { Self::Null } else { Self::Json(value) }
    }

    /// The text, a JSON string's contents, or any other JSON as it is written.
    pub fn text(&self) -> Result<Option<Cow<'_, str>>, String> {
        Ok(match self {
            Self::Null => None,
            Self::Text(text) => Some(Cow::Borrowed(text)),
            Self::Json(value) => {
                Some(match value.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
                    Some(escaped) if escaped.contains('\\') => Cow::Owned(
                        serde_json::from_str(value.get())
                            .map_err(|error| format!("the string is not valid: {error}"))?,
                    ),
                    plain => Cow::Borrowed(plain.unwrap_or(value.get())),
                })
            }
        })
    }

    /// The JSON of a nested value, which in CSV is the cell's text.
    pub fn source(&self) -> Option<&str> {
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
}

impl Row {
    pub fn new(record: usize, kind: RowKind) -> Self {
        Self { record, kind, is_update_image: false }
    }
}

/// Why a record cannot be stored.
#[derive(Clone, Debug)]
pub struct Problem {
    pub record: usize,
    pub column: Option<String>,
    pub cause: String,
    /// Going on without the record would leave the table wrong, so `--rejects` does not take it.
    pub is_fatal: bool,
}

impl Problem {
    pub fn new(record: usize, column: Option<&str>, cause: impl Into<String>) -> Self {
        Self { record, column: column.map(Into::into), cause: cause.into(), is_fatal: false }
    }

    #[must_use]
    pub fn fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }
}

#[derive(Default)]
pub struct Column<'a> {
    pub cells: Vec<Cell<'a>>,
    /// The type that the input itself gives it.
    pub declared: Option<DataType>,
}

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
}

impl<'a> Cells<'a> {
    /// Adds a row of named cells. Call [`finish`](Self::finish) after the last.
    pub fn push(&mut self, row: Row, cells: impl IntoIterator<Item = (String, Cell<'a>)>) {
        for (name, cell) in cells {
            if self.columns.len() > MAX_COLUMNS {
                break;
            }
            let column = &mut self.columns.entry(name).or_default().cells;
            column.resize(self.rows.len(), Cell::Null);
            column.push(cell);
        }
        self.rows.push(row);
    }

    /// Whether so many names have come that the chunk must not grow; then it has a fatal problem.
    pub fn is_too_wide(&mut self, record: usize) -> bool {
        let Err(error) = check_width(self.columns.len()) else { return false };
        self.problems.push(Problem::new(record, None, error.to_string()).fatal());
        true
    }

    pub fn finish(mut self) -> Self {
        self.columns
            .values_mut()
            .for_each(|column| column.cells.resize(self.rows.len(), Cell::Null));
        self
    }
}

pub fn check_width(columns: usize) -> freshlake::Result<()> {
    limits::check("the number of columns", columns, MAX_COLUMNS)
}

pub const NOT_UTF8: &str =
    "the text is not UTF-8; name its encoding, as in --encoding windows-1252";

/// Text for a message: quoted, and short.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    format!("`{start}{}`", if start.len() < text.len() { "..." } else { "" })
}
