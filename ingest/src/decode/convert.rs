//! From cells to an array of a column's type.

use std::iter::repeat_n;
use std::sync::Arc;

use freshlake::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringArray,
    StructArray,
};
use freshlake::arrow::buffer::{NullBuffer, OffsetBuffer};
use freshlake::arrow::compute::{concat, filter};
use freshlake::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Field, Fields, Float32Type,
    Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use freshlake::types::{children, is_variant, type_name, variant_from_json};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::cells::{Cell, SchemaChange, stretches};
use super::conventions::{Conventions, InputConventions};
use super::debezium::schemaless::{self, Forms};
use super::json_object::JsonObject;
use super::names::find_column;
use super::scalars;
use super::text::{self, Reading, Unreadable};
use crate::message::{Message, Remedy, quoted};

/// Reads texts as values of a column, as ingest reads the fields of CSV. Use it for values that
/// people type, such as the keys to look up.
///
/// A blank text is null, unless the column holds strings or binaries. Nested values are JSON.
///
/// # Errors
///
/// The message for the first text that is no value of the type, has two readings, or would have to
/// be rounded.
pub fn parse_column<'a>(
    field: &Field,
    texts: impl IntoIterator<Item = &'a str>,
) -> Result<ArrayRef, Message> {
    let cells: Vec<_> = texts.into_iter().map(|text| Cell::Text(text.into())).collect();
    let mut first_problem = None;
    let mut report = |_: usize, message: Message| {
        first_problem.get_or_insert(message.without_remedy(Remedy::WidenColumn));
    };
    let array = Converter::new(&Conventions::default()).column(field, &cells, &mut report);
    first_problem.map_or(array, Err)
}

/// Is told each row that cannot be converted, and why.
type Report<'a> = &'a mut dyn FnMut(usize, Message);

/// Converts the input's column `name`, and judges each value by the schema of its own event.
pub fn input_column(
    field: &Field,
    name: &str,
    cells: &[Cell<'_>],
    schema_changes: &[SchemaChange],
    conventions: &InputConventions,
    report: Report<'_>,
) -> Result<ArrayRef, Message> {
    let mut arrays = Vec::new();
    for stretch in stretches(schema_changes, name, cells.len()) {
        let conventions = conventions.of_column(name, stretch.declared);
        let first_row = stretch.rows.start;
        let mut refuse = |row: usize, message: Message| report(first_row + row, message);
        let array =
            Converter::new(&conventions).column(field, &cells[stretch.rows], &mut refuse)?;
        arrays.push(array);
    }
    if arrays.len() == 1 {
        return Ok(arrays.remove(0));
    }
    let parts: Vec<_> = arrays.iter().map(|array| array.as_ref()).collect();
    Ok(concat(&parts)?)
}

pub struct Converter<'a> {
    conventions: &'a Conventions,
    /// Only the values of Debezium events without a schema have these.
    forms: Option<Arc<Forms>>,
}

impl<'a> Converter<'a> {
    pub fn new(conventions: &'a Conventions) -> Self {
        Self { conventions, forms: conventions.event_forms() }
    }

    /// An array with one value for each cell. The value of a reported row means nothing.
    pub fn column(
        &self,
        field: &Field,
        cells: &[Cell<'_>],
        report: Report<'_>,
    ) -> Result<ArrayRef, Message> {
        match field.data_type() {
            _ if is_variant(field) => variants(cells, report),
            DataType::Utf8 => Ok(Arc::new(strings(cells, report))),
            DataType::Struct(fields) => self.structs(field, fields, cells, report),
            DataType::List(_) | DataType::Map(..) => self.collections(field, cells, report),
            _ => {
                let forms = self.forms.as_deref();
                ScalarColumn { field, cells, conventions: self.conventions, forms }.convert(report)
            }
        }
    }

    /// Converts one child of nested values: a struct's field, a list's elements, or a map's keys or
    /// values. `owners` has the row of each cell, and a bad cell makes its row invalid.
    fn child(
        &self,
        field: &Field,
        cells: &[Cell<'_>],
        owners: &[usize],
        is_valid: &mut [bool],
        report: Report<'_>,
    ) -> Result<ArrayRef, Message> {
        let mut refuse = |index: usize, message: Message| {
            let row = owners[index];
            // A row that is invalid already is null, or has been reported.
            if is_valid[row] {
                is_valid[row] = false;
                report(row, message.prefixed(format_args!("in `{}`, ", field.name())));
            }
        };
        let forms = self.forms.as_ref().map(|forms| forms.child(field.name()));
        let converter = Self { conventions: self.conventions, forms };
        let array = converter.column(field, cells, &mut refuse)?;
        if !field.is_nullable() {
            for index in (0..array.len()).filter(|&index| array.is_null(index)) {
                refuse(index, Message::new("a null is not allowed"));
            }
        }
        Ok(array)
    }

    fn structs(
        &self,
        field: &Field,
        fields: &Fields,
        cells: &[Cell<'_>],
        report: Report<'_>,
    ) -> Result<ArrayRef, Message> {
        let mut child_cells = vec![vec![Cell::Null; cells.len()]; fields.len()];
        let mut is_valid = vec![false; cells.len()];
        for (row, JsonObject { members }) in parse_nested(field, cells, report) {
            is_valid[row] = true;
            for (name, value) in members {
                let Some(index) = find_column(fields, &name) else {
                    let text = format!("the struct has no field {}", quoted(&name));
                    report(row, Message::with_remedy(text, Remedy::AddField));
                    continue;
                };
                let cell = &mut child_cells[index][row];
                if matches!(cell, Cell::Null) {
                    *cell = Cell::json(value);
                } else if value.get() != "null" {
                    let text = format!(
                        "two keys of the object match the field `{}`, since case and spacing do not count; declare the column as a map or a variant",
                        fields[index].name()
                    );
                    report(row, Message::new(text));
                }
            }
        }

        let owners: Vec<_> = (0..cells.len()).collect();
        let mut columns = Vec::with_capacity(fields.len());
        for (field, cells) in fields.iter().zip(&child_cells) {
            columns.push(self.child(field, cells, &owners, &mut is_valid, report)?);
        }
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, Some(is_valid.into()))?))
    }

    /// Lists from arrays, and maps from objects.
    fn collections(
        &self,
        field: &Field,
        cells: &[Cell<'_>],
        report: Report<'_>,
    ) -> Result<ArrayRef, Message> {
        // A list has one child, its elements, and a map has two, its keys and its values.
        let fields = children(field.data_type());
        let mut child_cells = vec![Vec::new(); fields.len()];
        let mut owners = Vec::new();
        let mut is_valid = vec![false; cells.len()];
        if let [keys, values] = &mut child_cells[..] {
            for (row, JsonObject { members }) in parse_nested(field, cells, report) {
                is_valid[row] = true;
                owners.extend(repeat_n(row, members.len()));
                values.extend(members.values().map(|value| Cell::json(value)));
                keys.extend(members.into_keys().map(|key| Cell::Text(key.into())));
            }
        } else {
            for (row, elements) in parse_nested::<Vec<&RawValue>>(field, cells, report) {
                is_valid[row] = true;
                owners.extend(repeat_n(row, elements.len()));
                child_cells[0].extend(elements.into_iter().map(Cell::json));
            }
        }

        let mut columns = Vec::with_capacity(fields.len());
        for (field, cells) in fields.iter().zip(&child_cells) {
            columns.push(self.child(field, cells, &owners, &mut is_valid, report)?);
        }

        // The entries of invalid rows must go, since they may hold nulls that the type forbids.
        let is_kept: BooleanArray = owners.iter().map(|&row| Some(is_valid[row])).collect();
        for column in &mut columns {
            *column = filter(column.as_ref(), &is_kept)?;
        }
        let mut lengths = vec![0; cells.len()];
        for &row in &owners {
            lengths[row] += usize::from(is_valid[row]);
        }

        let offsets = OffsetBuffer::from_lengths(lengths);
        let nulls = Some(NullBuffer::from(is_valid));
        if let DataType::Map(entry, _) = field.data_type() {
            let entries = StructArray::try_new(fields.into(), columns, None)?;
            return Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?));
        }
        Ok(Arc::new(ListArray::try_new(fields[0].clone(), offsets, columns.remove(0), nulls)?))
    }
}

fn invalid(text: &str, field: &Field) -> String {
    format!("{} is not a valid {}", quoted(text), type_name(field))
}

/// The rows whose JSON is a `T`, with that value. Any other row that is not null is reported.
fn parse_nested<'a, T: Deserialize<'a>>(
    field: &Field,
    cells: &'a [Cell<'_>],
    report: Report<'_>,
) -> Vec<(usize, T)> {
    let mut parsed = Vec::new();
    for (row, cell) in cells.iter().enumerate() {
        let Some(json) = cell.as_json() else { continue };
        match serde_json::from_str(json) {
            Ok(value) => parsed.push((row, value)),
            Err(error) => report(row, Message::new(format!("{}: {error}", invalid(json, field)))),
        }
    }
    parsed
}

fn strings(cells: &[Cell<'_>], report: Report<'_>) -> StringArray {
    let texts = cells.iter().enumerate().map(|(row, cell)| match cell.text() {
        Ok(text) => text,
        Err(message) => {
            report(row, message);
            None
        }
    });
    texts.collect()
}

/// In CSV too, a variant is written as JSON.
fn variants(cells: &[Cell<'_>], report: Report<'_>) -> Result<ArrayRef, Message> {
    let array = variant_from_json(cells.iter().map(Cell::as_json), |row, cause| {
        report(row, Message::new(cause.to_string()));
        Ok(())
    })?;
    Ok(array)
}

/// The cells of a column whose values are parsed from text, one by one.
struct ScalarColumn<'a> {
    field: &'a Field,
    cells: &'a [Cell<'a>],
    conventions: &'a Conventions,
    forms: Option<&'a Forms>,
}

impl ScalarColumn<'_> {
    fn convert(&self, report: Report<'_>) -> Result<ArrayRef, Message> {
        let data_type = self.field.data_type();
        let is_declared = self.conventions.declared.as_ref() == Some(data_type);
        let is_base64 = self.conventions.is_debezium;
        if let Some(forms) = self.forms
            && matches!(data_type, DataType::Decimal128(..))
        {
            forms.look_ahead(self.cells);
        }
        Ok(match data_type {
            DataType::Boolean => Arc::new(self.parse::<_, BooleanArray>(report, |text, _| {
                text::boolean(text).ok_or(Unreadable::Invalid)
            })),
            DataType::Binary => Arc::new(
                self.parse::<_, BinaryArray>(report, |text, _| scalars::binary(text, is_base64)),
            ),
            DataType::Int8 => self.primitive::<Int8Type>(report, scalars::integer),
            DataType::Int16 => self.primitive::<Int16Type>(report, scalars::integer),
            DataType::Int32 => self.primitive::<Int32Type>(report, scalars::integer),
            DataType::Int64 => self.primitive::<Int64Type>(report, scalars::integer),
            DataType::Float32 => self.primitive::<Float32Type>(report, |text, conventions| {
                scalars::float(text, conventions, is_declared)
            }),
            DataType::Float64 => self.primitive::<Float64Type>(report, |text, conventions| {
                scalars::float(text, conventions, is_declared)
            }),
            &DataType::Decimal128(precision, scale) => self
                .primitive::<Decimal128Type>(report, |text, conventions| {
                    scalars::decimal(text, conventions, precision, scale)
                }),
            DataType::Date32 => self.primitive::<Date32Type>(report, scalars::date),
            DataType::Timestamp(_, zone) => self
                .primitive::<TimestampMicrosecondType>(report, |text, conventions| {
                    scalars::timestamp(text, conventions, zone.is_some())
                }),
            other => return Err(Message::new(format!("text cannot be read as {other}"))),
        })
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        report: Report<'_>,
        parse: impl Fn(&str, &Conventions) -> Reading<T::Native>,
    ) -> ArrayRef {
        let array = self.parse::<_, PrimitiveArray<T>>(report, parse);
        Arc::new(array.with_data_type(self.field.data_type().clone()))
    }

    fn parse<T, A: FromIterator<Option<T>>>(
        &self,
        report: Report<'_>,
        parse: impl Fn(&str, &Conventions) -> Reading<T>,
    ) -> A {
        let for_bare_json = self.conventions.for_bare_json();
        let values = self.cells.iter().enumerate().map(|(row, cell)| {
            self.parse_cell(cell, &for_bare_json, &parse).unwrap_or_else(|message| {
                report(row, message);
                None
            })
        });
        values.collect()
    }

    fn parse_cell<T>(
        &self,
        cell: &Cell<'_>,
        for_bare_json: &Conventions,
        parse: impl Fn(&str, &Conventions) -> Reading<T>,
    ) -> Result<Option<T>, Message> {
        let decoded = match self.forms {
            Some(forms) => schemaless::decode(cell, self.field.data_type(), forms)?,
            None => None,
        };
        let cell = decoded.as_ref().unwrap_or(cell);
        let Some(text) = cell.text()? else { return Ok(None) };
        let text = text.trim();
        if text.is_empty() && *self.field.data_type() != DataType::Binary {
            return Ok(None);
        }

        let is_bare_json = matches!(cell, Cell::Json(value) if !value.get().starts_with('"'));
        let conventions = if is_bare_json { for_bare_json } else { self.conventions };
        match parse(text, conventions) {
            Ok(value) => Ok(Some(value)),
            Err(unreadable) => Err(self.explain(unreadable, cell, text)),
        }
    }

    fn explain(&self, unreadable: Unreadable, cell: &Cell<'_>, text: &str) -> Message {
        // CSV writers have many words for null, such as `NA`, and none of them has a digit.
        let may_mean_null = matches!(cell, Cell::Text(_)) && !text.contains(char::is_numeric);
        match unreadable {
            Unreadable::Invalid if may_mean_null => {
                Message::with_remedy(invalid(text, self.field), Remedy::NameNull)
            }
            Unreadable::Invalid => Message::new(invalid(text, self.field)),
            Unreadable::Ambiguous(message) => message,
            Unreadable::Lossy(why) => {
                let finding = format!("{} {why} ({})", quoted(text), type_name(self.field));
                let data_type = self.field.data_type();
                if data_type.is_numeric() && *data_type != DataType::Float64 {
                    Message::with_remedy(finding, Remedy::WidenColumn)
                } else {
                    Message::new(finding)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use freshlake::arrow::util::display::array_value_to_string;

    use super::*;

    fn parse(type_name: &str, text: &str) -> Result<String, Message> {
        let schema = freshlake::parse_schema(&format!("c {type_name}")).unwrap();
        let array = parse_column(schema.field(0), [text])?;
        Ok(array_value_to_string(&array, 0).unwrap())
    }

    #[test]
    fn text_becomes_the_value_that_it_means() {
        let cases = [
            ("long", " 12.0 ", "12"),
            ("long", "1,234,567", "1234567"),
            ("string", " a ", " a "),
            ("boolean", "Yes", "true"),
            ("decimal(9,2)", "1.5", "1.50"),
            ("date", "31.01.2026", "2026-01-31"),
            ("timestamp_ntz", "2026-01-31 10:00", "2026-01-31T10:00:00"),
            ("array<long>", "[1, 2]", "[1, 2]"),
            ("struct<a long>", r#"{"A": 1}"#, "{a: 1}"),
            ("map<string,long>", r#"{"k": 1}"#, "{k: 1}"),
        ];
        for (type_name, text, expected) in cases {
            assert_eq!(parse(type_name, text).unwrap(), expected);
        }
    }

    #[test]
    fn a_value_that_would_change_is_refused() {
        let cases = [
            ("long", "NA", "`NA` is not a valid long; if it stands for null"),
            ("long", "1,234", "`1,234` may be 1234 or 1.234"),
            ("long", "1e19", "`1e19` is outside the column's range"),
            ("decimal(9,2)", "1.234", "`1.234` has more decimal places than the column"),
            ("date", "2026-01-31 10:00", "`2026-01-31 10:00` has a time of day"),
            ("timestamp_ntz", "2026-01-31 10:00+01", "`2026-01-31 10:00+01` has a time zone"),
            ("struct<a long>", r#"{"a": 1.5}"#, "in `a`, `1.5` has more decimal places"),
            ("struct<a long>", r#"{"b": 1}"#, "the struct has no field `b`"),
            ("struct<a long>", r#"{"a": 1, "A": 2}"#, "two keys of the object match the field `a`"),
        ];
        for (type_name, text, expected) in cases {
            let message = parse(type_name, text).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
