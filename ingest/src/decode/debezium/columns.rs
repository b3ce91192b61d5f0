//! What is known of the columns of events that share a schema, and the cells that their values give.
//!
//! Each fact is worked out once. A value finds its column by its position in the row, since nearly
//! all rows have the same names in the same order.

use std::collections::HashMap;
use std::mem::take;

use freshlake::RowKind;
use freshlake::arrow::datatypes::DataType;

use super::encoding::Encoding;
use super::old_rows::OldColumns;
use super::time_units::TimeUnits;
use super::toast::{self, refused_placeholder};
use crate::decode::cells::{Cell, Cells, Problem, Row};
use crate::decode::json_object::{Members, member};
use crate::decode::json_value::Json;
use crate::decode::names::are_alike;
use crate::decode::turn::Turn;
use crate::message::{Message, quoted};

/// One row of an event, and what it does.
pub struct Image<'a> {
    pub kind: RowKind,
    pub values: Members<'a>,
    /// It updates the row that has its key, so a placeholder can stand for that row's value.
    pub is_in_place: bool,
}

impl<'a> Image<'a> {
    pub fn new(kind: RowKind, values: Members<'a>) -> Self {
        Self { kind, values, is_in_place: false }
    }
}

/// A value that has become a cell, and is not yet in a row.
pub struct Decoded<'a> {
    /// An index into [`Columns::known`].
    column: usize,
    cell: Cell<'a>,
    /// It was the placeholder, and the cell is null.
    is_unchanged: bool,
}

/// What holds for all the events of a chunk.
#[derive(Clone, Copy)]
pub struct Context<'r> {
    pub old_columns: &'r OldColumns,
    pub time_units: &'r TimeUnits,
    pub turn: &'r Turn,
}

pub struct Columns<'r> {
    context: Context<'r>,
    /// The encodings of the schema's columns that no row has had yet.
    unseen: HashMap<String, Encoding>,
    known: Vec<KnownColumn>,
    by_name: HashMap<String, usize>,
    /// The column that each position of a row had last.
    by_position: Vec<usize>,
}

struct KnownColumn {
    name: String,
    encoding: Option<Encoding>,
    /// It is in the key, or the key is computed from it.
    is_key: bool,
    /// It is the sequence column, or that is computed from it.
    is_sequence: bool,
    /// It counts times in the run's unit for this column, or counts none.
    is_unit_checked: bool,
    /// The chunk's column has been told its type.
    is_declared: bool,
}

impl<'r> Columns<'r> {
    pub fn new(context: Context<'r>, encodings: HashMap<String, Encoding>) -> Self {
        Self {
            context,
            unseen: encodings,
            known: Vec::new(),
            by_name: HashMap::new(),
            by_position: Vec::new(),
        }
    }

    /// Whether an update's old row has all of a key, and its new row has another.
    pub fn has_other_key(&mut self, before: &Members<'_>, after: &Members<'_>) -> bool {
        let mut given = 0;
        let mut is_changed = false;
        for (position, (name, old)) in before.iter().enumerate() {
            let column = self.find(position, name);
            if self.known[column].is_key && old.get() != "null" {
                given += 1;
                is_changed |= member(after, name).map(Json::get) != Some(old.get());
            }
        }
        is_changed && given == self.context.old_columns.key.inputs.len()
    }

    /// Whether an update changes a column that the key is computed from. A null counts as a value,
    /// since an expression may make a key of it, unless the old row has nothing but nulls.
    pub fn has_other_key_inputs(&mut self, before: &Members<'_>, after: &Members<'_>) -> bool {
        let mut is_changed = false;
        for (position, (name, new)) in after.iter().enumerate() {
            let column = self.find(position, name);
            if self.known[column].is_key {
                let Some(old) = member(before, name) else { return false };
                is_changed |= old.get() != new.get();
            }
        }
        is_changed && before.iter().any(|(_, old)| old.get() != "null")
    }

    /// The first column in which [`decode`](Self::decode) has found the placeholder.
    pub fn first_unchanged(&self, decoded: &[Decoded<'_>]) -> Option<&str> {
        let value = decoded.iter().find(|value| value.is_unchanged)?;
        Some(&self.known[value.column].name)
    }

    /// Replaces `decoded` with the cells of an image of this record.
    pub fn decode<'a>(
        &mut self,
        record: usize,
        image: &Image<'a>,
        decoded: &mut Vec<Decoded<'a>>,
    ) -> Result<(), Problem> {
        decoded.clear();
        let is_old_row = !image.kind.is_upsert();
        for (position, (name, value)) in image.values.iter().enumerate() {
            let value: Json<'a> = *value;
            let column = self.find(position, name);
            let known = &mut self.known[column];
            // Only the key and the sequence value of an old row count, since connectors fill the
            // rest with nulls or defaults.
            if is_old_row && !known.is_key && !known.is_sequence {
                continue;
            }
            match known.decode(value, &self.context) {
                Ok(cell) => decoded.push(Decoded { column, cell, is_unchanged: false }),
                // Asking only now spares every good value a second search.
                Err(_) if image.is_in_place && toast::is_placeholder(value) => {
                    decoded.push(Decoded { column, cell: Cell::Null, is_unchanged: true });
                }
                Err(message) => return Err(Problem::new(record, Some(&known.name), message)),
            }
        }
        Ok(())
    }

    /// Moves what [`decode`](Self::decode) gave into a new row.
    pub fn add_row<'a>(&mut self, row: Row, decoded: &mut [Decoded<'a>], cells: &mut Cells<'a>) {
        for value in decoded.iter_mut() {
            cells.put(&self.known[value.column].name, take(&mut value.cell));
        }
        cells.end_row(row);

        for value in decoded.iter() {
            let known = &mut self.known[value.column];
            if value.is_unchanged {
                cells.mark_unchanged(&known.name);
            }
            if !known.is_declared {
                known.declare(cells);
            }
        }
    }

    fn find(&mut self, position: usize, name: &str) -> usize {
        if let Some(&column) = self.by_position.get(position)
            && self.known[column].name == name
        {
            return column;
        }
        let column = self.by_name.get(name).copied().unwrap_or_else(|| self.learn(name));
        if self.by_position.len() <= position {
            self.by_position.resize(position + 1, column);
        }
        self.by_position[position] = column;
        column
    }

    fn learn(&mut self, name: &str) -> usize {
        let column = self.known.len();
        let OldColumns { key, sequence } = self.context.old_columns;
        self.known.push(KnownColumn {
            name: name.to_owned(),
            encoding: self.unseen.remove(name),
            is_key: key.inputs.iter().any(|input| are_alike(input, name)),
            is_sequence: sequence.inputs.iter().any(|input| are_alike(input, name)),
            is_unit_checked: false,
            is_declared: false,
        });
        self.by_name.insert(name.to_owned(), column);
        column
    }
}

impl KnownColumn {
    fn decode<'a>(&mut self, value: Json<'a>, context: &Context<'_>) -> Result<Cell<'a>, Message> {
        if toast::has_placeholder(value) {
            return Err(refused_placeholder());
        }
        let Some(encoding) = &self.encoding else { return Ok(Cell::json(value)) };
        if !self.is_unit_checked && value.get() != "null" {
            context.time_units.check(&self.name, encoding, context.turn)?;
            self.is_unit_checked = true;
        }
        encoding.decode(value).ok_or_else(|| {
            let shown = quoted(value.get());
            let limit = match encoding {
                Encoding::Decimal { .. } | Encoding::ScaledDecimal => {
                    ", or is past the limits of a decimal: 64 KiB, and 1,000 zeros from its scale"
                }
                _ => "",
            };
            Message::new(format!("{shown} is not encoded as the event's schema says{limit}"))
        })
    }

    fn declare(&mut self, cells: &mut Cells<'_>) {
        self.is_declared = true;
        let Some(encoding) = &self.encoding else { return };
        let Some(column) = cells.column_mut(&self.name) else { return };
        // Where the source has widened a float, a new column must hold its doubles.
        let is_double = matches!(encoding, Encoding::Plain(DataType::Float64));
        if column.declared.is_none() || is_double {
            column.declared = Some(encoding.data_type());
            column.is_unbounded_numeric = matches!(encoding, Encoding::ScaledDecimal);
        }
    }
}
