//! From cells to an array of a column's type.

use std::sync::Arc;

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshlake::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringArray,
    StructArray,
};
use freshlake::arrow::buffer::{NullBuffer, OffsetBuffer};
use freshlake::arrow::compute::filter;
use freshlake::arrow::datatypes::*;
use freshlake::internal::schema::type_name;
use freshlake::internal::schema::{children, is_variant};
use serde_json::value::RawValue;

use super::cells::{Cell, JsonObject, quoted};
use super::conventions::Conventions;
use super::debezium::schemaless;
use super::names;
use super::text::{self, Exact, OUT_OF_RANGE, Reading, Unreadable};

/// Is told each row that cannot be converted, and why. Such a row comes out null.
pub type Report<'a> = &'a mut dyn FnMut(usize, String);

pub struct Converter<'a> {
    conventions: &'a Conventions,
}

impl<'a> Converter<'a> {
    pub fn new(conventions: &'a Conventions) -> Self {
        Self { conventions }
    }

    pub fn column(
        &self,
        field: &Field,
        cells: &[Cell<'_>],
        report: Report<'_>,
    ) -> Result<ArrayRef> {
        let declared = self.conventions.declared.as_ref();
        let scalars = Scalars { field, cells, conventions: self.conventions, report };
        Ok(match field.data_type() {
            _ if is_variant(field) => variants(cells, scalars.report)?,
            DataType::Utf8 => Arc::new(strings(cells, scalars.report)),
            DataType::Boolean => Arc::new(scalars.parse::<_, BooleanArray>(|text, _| {
                text::boolean(text).ok_or(Unreadable::Invalid)
            })),
            DataType::Int8 => scalars.primitive::<Int8Type>(integer),
            DataType::Int16 => scalars.primitive::<Int16Type>(integer),
            DataType::Int32 => scalars.primitive::<Int32Type>(integer),
            DataType::Int64 => scalars.primitive::<Int64Type>(integer),
            DataType::Float32 => scalars.primitive::<Float32Type>(|text, how| {
                float(text, how, declared, &DataType::Float32)
            }),
            DataType::Float64 => scalars.primitive::<Float64Type>(|text, how| {
                float(text, how, declared, &DataType::Float64)
            }),
            &DataType::Decimal128(precision, scale) => {
                scalars.primitive::<Decimal128Type>(|text, how| {
                    Some(Exact::new(&how.number(text)?).scaled(scale)?)
                        .filter(|&digits| {
                            Decimal128Type::is_valid_decimal_precision(digits, precision)
                        })
                        .ok_or(OUT_OF_RANGE)
                })
            }
            DataType::Date32 => {
                scalars.primitive::<Date32Type>(|text, how| match how.timestamp(text)? {
                    (time, _) if time.time() == chrono::NaiveTime::MIN => {
                        Ok(Date32Type::from_naive_date(time.date()))
                    }
                    _ => {
                        Err(Unreadable::Lossy("has a time of day, which a date column would drop"))
                    }
                })
            }
            DataType::Timestamp(_, zone) => {
                scalars.primitive::<TimestampMicrosecondType>(|text, how| {
                    match how.timestamp(text)? {
                        (_, Some(offset)) if zone.is_none() && offset.local_minus_utc() != 0 => {
                            Err(Unreadable::Lossy(
                                "has a time zone, which a timestamp_ntz column would drop",
                            ))
                        }
                        (time, offset) => Ok(time.and_utc().timestamp_micros()
                            - offset.map_or(0, |offset| {
                                i64::from(offset.local_minus_utc()) * 1_000_000
                            })),
                    }
                })
            }
            DataType::Binary => Arc::new(scalars.parse::<_, BinaryArray>(|text, _| {
                binary(text, self.conventions.is_debezium).ok_or(Unreadable::Invalid)
            })),
            DataType::Struct(fields) => self.structs(field, fields, cells, scalars.report)?,
            DataType::List(_) | DataType::Map(..) => {
                self.collections(field, cells, scalars.report)?
            }
            other => bail!("text cannot be read as {other}"),
        })
    }

    /// Converts the parts of nested values; `owners` has the row of each.
    fn parts(
        &self,
        field: &Field,
        cells: &[Cell<'_>],
        owners: &[usize],
        is_valid: &mut [bool],
        report: Report<'_>,
    ) -> Result<ArrayRef> {
        let mut refuse = |part: usize, cause: String| {
            if std::mem::take(&mut is_valid[owners[part]]) {
                report(owners[part], format!("in `{}`, {cause}", field.name()));
            }
        };
        let array = self.column(field, cells, &mut refuse)?;
        (0..array.len())
            .filter(|&part| !field.is_nullable() && array.is_null(part))
            .for_each(|part| refuse(part, "a null is not allowed".into()));
        Ok(array)
    }

    fn structs(
        &self,
        field: &Field,
        fields: &Fields,
        cells: &[Cell<'_>],
        report: Report<'_>,
    ) -> Result<ArrayRef> {
        let (mut members, mut is_valid) =
            (vec![vec![Cell::Null; cells.len()]; fields.len()], vec![false; cells.len()]);
        for (row, JsonObject(object)) in nested(field, cells, report) {
            is_valid[row] = true;
            for (name, value) in object {
                match names::find(fields, &name) {
                    Some(index) if matches!(members[index][row], Cell::Null) => {
                        members[index][row] = Cell::json(value)
                    }
                    Some(_) if value.get() == "null" => {}
                    Some(index) => report(
                        row,
                        format!(
                            "two keys of the object match the field `{}`, since case and spacing do not count; declare the column as a map or a variant",
                            fields[index].name()
                        ),
                    ),
                    None => report(
                        row,
                        format!(
                            "the struct has no field {}, and a struct's fields cannot change",
                            quoted(&name)
                        ),
                    ),
                }
            }
        }
        let owners: Vec<_> = (0..cells.len()).collect();
        let columns = fields
            .iter()
            .zip(&members)
            .map(|(field, cells)| self.parts(field, cells, &owners, &mut is_valid, report))
            .collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, Some(is_valid.into()))?))
    }

    /// Lists, and maps from objects.
    fn collections(
        &self,
        field: &Field,
        cells: &[Cell<'_>],
        report: Report<'_>,
    ) -> Result<ArrayRef> {
        let fields = children(field.data_type());
        let (mut parts, mut owners, mut is_valid) =
            (vec![Vec::new(); fields.len()], Vec::new(), vec![false; cells.len()]);
        if let [keys, values] = &mut parts[..] {
            for (row, JsonObject(object)) in nested(field, cells, report) {
                is_valid[row] = true;
                owners.extend(std::iter::repeat_n(row, object.len()));
                values.extend(object.values().map(|value| Cell::json(value)));
                keys.extend(object.into_keys().map(|key| Cell::Text(key.into())));
            }
        } else {
            for (row, elements) in nested::<Vec<&RawValue>>(field, cells, report) {
                is_valid[row] = true;
                owners.extend(std::iter::repeat_n(row, elements.len()));
                parts[0].extend(elements.into_iter().map(Cell::json));
            }
        }
        let columns = fields
            .iter()
            .zip(&parts)
            .map(|(field, cells)| self.parts(field, cells, &owners, &mut is_valid, report))
            .collect::<Result<Vec<_>>>()?;
        let (is_kept, mut lengths) = (
            owners.iter().map(|&row| Some(is_valid[row])).collect::<BooleanArray>(),
            vec![0; cells.len()],
        );
        owners.iter().for_each(|&row| lengths[row] += usize::from(is_valid[row]));
        let mut columns =
            columns.iter().map(|column| filter(column, &is_kept)).collect::<Result<Vec<_>, _>>()?;
        let (offsets, nulls) =
            (OffsetBuffer::from_lengths(lengths), Some(NullBuffer::from(is_valid)));
        Ok(match field.data_type() {
            DataType::Map(entry, _) => Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                StructArray::try_new(fields.into(), columns, None)?,
                nulls,
                false,
            )?),
            _ => {
                Arc::new(ListArray::try_new(fields[0].clone(), offsets, columns.remove(0), nulls)?)
            }
        })
    }
}

fn invalid(text: &str, field: &Field) -> String {
    format!("{} is not a valid {}", quoted(text), type_name(field))
}

/// The rows that hold a `T`.
fn nested<'a, T: serde::Deserialize<'a>>(
    field: &Field,
    cells: &'a [Cell<'_>],
    report: Report<'_>,
) -> Vec<(usize, T)> {
    let sources = cells.iter().enumerate().filter_map(|(row, cell)| Some((row, cell.source()?)));
    sources
        .filter_map(|(row, source)| {
            Some((
                row,
                serde_json::from_str(source)
                    .inspect_err(|error| {
                        report(row, format!("{}: {error}", invalid(source, field)))
                    })
                    .ok()?,
            ))
        })
        .collect()
}

fn strings(cells: &[Cell<'_>], report: Report<'_>) -> StringArray {
    cells
        .iter()
        .enumerate()
        .map(|(row, cell)| cell.text().map_err(|cause| report(row, cause)).unwrap_or_default())
        .collect()
}

/// In CSV a variant is written as JSON.
fn variants(cells: &[Cell<'_>], report: Report<'_>) -> Result<ArrayRef> {
    let texts = cells.iter().map(Cell::source);
    Ok(freshlake::internal::variant::json::parse_all(texts, |row, cause| {
        report(row, cause.to_string());
        Ok(())
    })?)
}

struct Scalars<'a, 'r> {
    field: &'a Field,
    cells: &'a [Cell<'a>],
    conventions: &'a Conventions,
    report: Report<'r>,
}

impl Scalars<'_, '_> {
    fn parse<T, A: FromIterator<Option<T>>>(
        self,
        parse: impl Fn(&str, &Conventions) -> Reading<T>,
    ) -> A {
        let json =
            Conventions { date_order: self.conventions.date_order, ..Conventions::default() };
        let read = |cell: &Cell<'_>| {
            let decoded = schemaless::decode(cell, self.field.data_type(), self.conventions)?;
            let cell = decoded.as_ref().unwrap_or(cell);
            let Some(text) = cell.text()? else { return Ok(None) };
            let text = text.trim();
            if text.is_empty() && *self.field.data_type() != DataType::Binary {
                return Ok(None);
            }
            // A JSON number has a decimal point, whatever the flags say of text.
            let is_bare = matches!(cell, Cell::Json(value) if !value.get().starts_with('"'));
            parse(text, if is_bare { &json } else { self.conventions }).map(Some).map_err(
                |unreadable| match unreadable {
                    Unreadable::Invalid
                        if matches!(cell, Cell::Text(_)) && !text.contains(char::is_numeric) =>
                    {
                        format!("{}; if it stands for null, give --null", invalid(text, self.field))
                    }
                    Unreadable::Invalid => invalid(text, self.field),
                    Unreadable::Ambiguous(message) => message,
                    Unreadable::Lossy(why) => {
                        format!("{} {why} ({})", quoted(text), type_name(self.field))
                    }
                },
            )
        };
        self.cells
            .iter()
            .enumerate()
            .map(|(row, cell)| {
                read(cell).map_err(|cause| (self.report)(row, cause)).unwrap_or_default()
            })
            .collect()
    }

    fn primitive<T: ArrowPrimitiveType>(
        self,
        parse: impl Fn(&str, &Conventions) -> Reading<T::Native>,
    ) -> ArrayRef {
        let data_type = self.field.data_type().clone();
        Arc::new(self.parse::<_, PrimitiveArray<T>>(parse).with_data_type(data_type))
    }
}

fn integer<T: TryFrom<i128> + std::str::FromStr>(
    text: &str,
    conventions: &Conventions,
) -> Reading<T> {
    text.parse().or_else(|_| {
        T::try_from(Exact::new(&conventions.number(text)?).scaled(0)?).map_err(|_| OUT_OF_RANGE)
    })
}

/// `declared` is the type that the input gives the value, and `column` the one that `T` stands for.
fn float<T: std::str::FromStr + std::fmt::LowerExp + Into<f64> + Copy>(
    text: &str,
    conventions: &Conventions,
    declared: Option<&DataType>,
    column: &DataType,
) -> Reading<T> {
    if text::non_finite(text).is_some() {
        return text.parse().map_err(|_| Unreadable::Invalid);
    }
    let written = conventions.number(text)?;
    let number: T =
        written.parse().ok().filter(|&number: &T| number.into().is_finite()).ok_or(OUT_OF_RANGE)?;
    let is_kept = match declared {
        Some(declared) if declared == column => true,

        _ => has_digits_of(number, &written),
    };
    if is_kept {
        Ok(number)
    } else if written.contains(['.', 'e', 'E']) {
        Err(Unreadable::Lossy("has more digits than the column keeps, and would be rounded"))
    } else {
        Err(Unreadable::Lossy("is an integer that the column would round"))
    }
}

/// Whether a float, printed in one of the usual ways, gives back the number that it was read from.
fn has_digits_of<T: std::fmt::LowerExp + Into<f64> + Copy>(number: T, written: &str) -> bool {
    let safe_digits = if size_of::<T>() == size_of::<f32>() { f32::DIGITS } else { f64::DIGITS };
    if written.len() <= safe_digits as usize && !written.contains(['e', 'E']) {
        return true;
    }
    let exact = Exact::new(written);
    let double: f64 = number.into();
    if !written.contains(['.', 'e', 'E']) {
        return Exact::new(&format!("{double:.0}")) == exact;
    }
    // No double has more than 767 significant digits.
    let places = exact.significant_digits().clamp(1, 800) - 1;
    Exact::new(&format!("{number:e}")) == exact
        || Exact::new(&format!("{double:e}")) == exact
        || Exact::new(&format!("{double:.places$e}")) == exact
}

/// Hexadecimal, as `scan` prints it, or Debezium's base64.
fn binary(text: &str, is_base64: bool) -> Option<Vec<u8>> {
    if is_base64 {
        return BASE64_STANDARD.decode(text).ok();
    }
    let hex = text.strip_prefix("\\x").or_else(|| text.strip_prefix("0x")).unwrap_or(text);
    (0..hex.len())
        .step_by(2)
        .map(|at| {
            u8::from_str_radix(hex.get(at..at + 2).filter(|pair| !pair.starts_with('+'))?, 16).ok()
        })
        .collect()
}
