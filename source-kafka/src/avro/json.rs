//! Decoded Avro values as JSON.
//!
//! Arrow's own writer would not do: it gives null for NaN, and has no base64, which Kafka Connect uses.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshlake::arrow::array::{Array, AsArray};
use freshlake::arrow::compute::cast;
use freshlake::arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type};
use freshlake::arrow::util::display::array_value_to_string;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Dates and times are text, and bytes are hexadecimal.
    Plain,
    /// As Kafka Connect writes it: in an envelope with its schema, and with dates and times as counts.
    Connect,
}

pub struct Json<'a> {
    pub out: &'a mut Vec<u8>,
    pub dialect: Dialect,
}

impl Json<'_> {
    /// Appends one row, and returns where it is.
    pub fn datum(
        mut self,
        array: &dyn Array,
        row: usize,
        connect_schema: &str,
    ) -> Result<Range<usize>, String> {
        let start = self.out.len();
        if self.dialect == Dialect::Connect {
            for part in [r#"{"schema":"#, connect_schema, r#","payload":"#] {
                self.raw(part);
            }
        }
        self.value(array, row)?;
        if self.dialect == Dialect::Connect {
            self.raw("}");
        }
        Ok(start..self.out.len())
    }

    fn raw(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn scalar(&mut self, value: impl Serialize) -> Result<(), String> {
        serde_json::to_writer(&mut *self.out, &value).map_err(|error| error.to_string())
    }

    fn float(&mut self, value: impl Serialize + Into<f64> + Copy) -> Result<(), String> {
        match value.into() {
            f64::INFINITY => self.scalar("Infinity"),
            f64::NEG_INFINITY => self.scalar("-Infinity"),
            number if number.is_nan() => self.scalar("NaN"),
            _ => self.scalar(value),
        }
    }

    fn value(&mut self, array: &dyn Array, row: usize) -> Result<(), String> {
        let text = || array_value_to_string(array, row).map_err(|error| error.to_string());
        match array.data_type() {
            data_type if array.is_null(row) || data_type.is_null() => self.scalar(()),
            DataType::Boolean => self.scalar(array.as_boolean().value(row)),
            DataType::Int32 => self.scalar(array.as_primitive::<Int32Type>().value(row)),
            DataType::Int64 => self.scalar(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float32 => self.float(array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => self.float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => self.scalar(array.as_string::<i32>().value(row)),
            DataType::Binary | DataType::FixedSizeBinary(_) if self.dialect == Dialect::Plain => {
                self.scalar(text()?)
            }
            DataType::Binary => {
                self.scalar(BASE64_STANDARD.encode(array.as_binary::<i32>().value(row)))
            }
            DataType::FixedSizeBinary(_) => {
                self.scalar(BASE64_STANDARD.encode(array.as_fixed_size_binary().value(row)))
            }
            DataType::Decimal128(..) | DataType::Decimal256(..) => {
                text().map(|digits| self.raw(&digits))
            }
            data_type if data_type.is_temporal() && self.dialect == Dialect::Connect => {
                let is_short = data_type.primitive_width() == Some(size_of::<i32>());
                let count = cast(
                    &array.slice(row, 1),
                    if is_short { &DataType::Int32 } else { &DataType::Int64 },
                );
                self.value(&count.map_err(|error| error.to_string())?, 0)
            }
            DataType::Struct(fields) => self.members(["{", "}"], fields.len(), |json, index| {
                json.scalar(fields[index].name())?;
                json.raw(":");
                json.value(array.as_struct().column(index), row)
            }),
            DataType::List(_) => {
                let elements = array.as_list::<i32>().value(row);
                self.members(["[", "]"], elements.len(), |json, index| json.value(&elements, index))
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(row);
                self.members(["{", "}"], entries.len(), |json, index| {
                    json.value(entries.column(0), index)?;
                    json.raw(":");
                    json.value(entries.column(1), index)
                })
            }
            DataType::Union(..) => self.value(&array.as_union().value(row), 0),
            _ => self.scalar(text()?),
        }
    }

    fn members(
        &mut self,
        [opening, closing]: [&str; 2],
        count: usize,
        write: impl Fn(&mut Self, usize) -> Result<(), String>,
    ) -> Result<(), String> {
        self.raw(opening);
        for index in 0..count {
            if index > 0 {
                self.raw(",");
            }
            write(self, index)?;
        }
        self.raw(closing);
        Ok(())
    }
}
