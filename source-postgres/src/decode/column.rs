//! Building one Arrow column from values in either form.

use std::sync::Arc;

use freshlake::arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder,
    Float32Builder, Float64Builder, Int16Builder, Int32Builder, Int64Builder, ListArray,
    NullBufferBuilder, StringBuilder, TimestampMicrosecondBuilder,
};
use freshlake::arrow::buffer::OffsetBuffer;
use freshlake::arrow::datatypes::FieldRef;

use super::binary::exactly;
use super::types::{Column, Decimal, Mapping, Scalar};
use super::{Refusal, Undecodable, array, binary, text};

/// After a value is refused, the rows before it can still be [finished](Self::finish).
pub struct ColumnBuilder {
    name: String,
    /// The column's values, or the elements of all its lists.
    values: Values,
    lists: Option<Lists>,
}

struct Lists {
    element: FieldRef,
    delimiter: u8,
    /// Zero, and then where in the values each list ends.
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl ColumnBuilder {
    pub fn new(column: &Column) -> Self {
        let (scalar, lists) = match column.mapping {
            Mapping::Scalar(scalar) => (scalar, None),
            Mapping::List { element, delimiter } => {
                let lists = Lists {
                    element: Arc::new(element.element_field()),
                    delimiter,
                    offsets: vec![0],
                    nulls: NullBufferBuilder::new(0),
                };
                (element, Some(lists))
            }
        };
        Self { name: column.name.clone(), values: Values::new(scalar), lists }
    }

    pub fn push_null(&mut self) {
        match &mut self.lists {
            Some(lists) => lists.end_list(&mut self.values, false),
            None => self.values.push_null(),
        }
    }

    /// Adds a value as the stream sends it.
    pub fn push_text(&mut self, bytes: &[u8]) -> Result<(), Undecodable> {
        let pushed = match &mut self.lists {
            Some(lists) => lists.push(&mut self.values, bytes),
            None => self.values.push_text(bytes),
        };
        pushed.map_err(|reason| self.refused(reason))
    }

    /// Adds a value as a copy sends it.
    pub fn push_copied(&mut self, bytes: &[u8]) -> Result<(), Undecodable> {
        if self.lists.is_some() {
            return self.push_text(bytes);
        }
        self.values.push_binary(bytes).map_err(|reason| self.refused(reason))
    }

    #[cold]
    fn refused(&self, reason: Refusal) -> Undecodable {
        Undecodable::Refused { column: self.name.clone(), reason }
    }

    /// Returns the first `rows` values, and starts anew.
    pub fn finish(&mut self, rows: usize) -> Result<ArrayRef, Undecodable> {
        let mut column = self.values.builder().finish();
        if let Some(lists) = &mut self.lists {
            let offsets = OffsetBuffer::new(std::mem::replace(&mut lists.offsets, vec![0]).into());
            let nulls = lists.nulls.finish();
            column = Arc::new(ListArray::try_new(lists.element.clone(), offsets, column, nulls)?);
        }
        Ok(column.slice(0, rows))
    }
}

impl Lists {
    fn push(&mut self, values: &mut Values, text: &[u8]) -> Result<(), Refusal> {
        array::for_each_element(text, self.delimiter, |element| {
            match element {
                Some(text) => values.push_text(text)?,
                None => values.push_null(),
            }
            Ok(())
        })?;
        self.end_list(values, true);
        Ok(())
    }

    fn end_list(&mut self, values: &mut Values, is_valid: bool) {
        self.offsets.push(values.builder().len() as i32);
        self.nulls.append(is_valid);
    }
}

enum Values {
    Boolean(BooleanBuilder),
    Short(Int16Builder),
    Integer(Int32Builder),
    Long(Int64Builder),
    Oid(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder, Decimal),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Binary(BinaryBuilder),
    Text(StringBuilder),
}

impl Values {
    /// It reserves no memory, since most tables of a database are idle.
    fn new(scalar: Scalar) -> Self {
        let data_type = scalar.data_type();
        match scalar {
            Scalar::Boolean => Self::Boolean(BooleanBuilder::with_capacity(0)),
            Scalar::Short => Self::Short(Int16Builder::with_capacity(0)),
            Scalar::Integer => Self::Integer(Int32Builder::with_capacity(0)),
            Scalar::Long => Self::Long(Int64Builder::with_capacity(0)),
            Scalar::Oid => Self::Oid(Int64Builder::with_capacity(0)),
            Scalar::Float => Self::Float(Float32Builder::with_capacity(0)),
            Scalar::Double => Self::Double(Float64Builder::with_capacity(0)),
            Scalar::Decimal(decimal) => Self::Decimal(
                Decimal128Builder::with_capacity(0).with_data_type(data_type),
                decimal,
            ),
            Scalar::Date => Self::Date(Date32Builder::with_capacity(0)),
            Scalar::Timestamp | Scalar::TimestampWithZone => Self::Timestamp(
                TimestampMicrosecondBuilder::with_capacity(0).with_data_type(data_type),
            ),
            Scalar::Binary => Self::Binary(BinaryBuilder::with_capacity(0, 0)),
            Scalar::Text | Scalar::Printed => Self::Text(StringBuilder::with_capacity(0, 0)),
        }
    }

    fn builder(&mut self) -> &mut dyn ArrayBuilder {
        match self {
            Self::Boolean(values) => values,
            Self::Short(values) => values,
            Self::Integer(values) => values,
            Self::Long(values) | Self::Oid(values) => values,
            Self::Float(values) => values,
            Self::Double(values) => values,
            Self::Decimal(values, _) => values,
            Self::Date(values) => values,
            Self::Timestamp(values) => values,
            Self::Binary(values) => values,
            Self::Text(values) => values,
        }
    }

    fn push_null(&mut self) {
        match self {
            Self::Boolean(values) => values.append_null(),
            Self::Short(values) => values.append_null(),
            Self::Integer(values) => values.append_null(),
            Self::Long(values) | Self::Oid(values) => values.append_null(),
            Self::Float(values) => values.append_null(),
            Self::Double(values) => values.append_null(),
            Self::Decimal(values, _) => values.append_null(),
            Self::Date(values) => values.append_null(),
            Self::Timestamp(values) => values.append_null(),
            Self::Binary(values) => values.append_null(),
            Self::Text(values) => values.append_null(),
        }
    }

    fn push_text(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let value = text::utf8(bytes)?;
        match self {
            Self::Boolean(values) => values.append_value(text::boolean(value)?),
            Self::Short(values) => values.append_value(text::number(value)?),
            Self::Integer(values) => values.append_value(text::number(value)?),
            Self::Long(values) | Self::Oid(values) => values.append_value(text::number(value)?),
            Self::Float(values) => values.append_value(text::number(value)?),
            Self::Double(values) => values.append_value(text::number(value)?),
            Self::Decimal(values, decimal) => values.append_value(text::decimal(value, *decimal)?),
            Self::Date(values) => values.append_value(text::date(value)?),
            Self::Timestamp(values) => values.append_value(text::timestamp(value)?),
            Self::Binary(values) => values.append_value(text::bytes(value)?),
            Self::Text(values) => values.append_value(value),
        }
        Ok(())
    }

    fn push_binary(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        match self {
            Self::Boolean(values) => values.append_value(exactly(bytes)? != [0]),
            Self::Short(values) => values.append_value(i16::from_be_bytes(exactly(bytes)?)),
            Self::Integer(values) => values.append_value(i32::from_be_bytes(exactly(bytes)?)),
            Self::Long(values) => values.append_value(i64::from_be_bytes(exactly(bytes)?)),
            Self::Oid(values) => values.append_value(u32::from_be_bytes(exactly(bytes)?).into()),
            Self::Float(values) => values.append_value(f32::from_be_bytes(exactly(bytes)?)),
            Self::Double(values) => values.append_value(f64::from_be_bytes(exactly(bytes)?)),
            Self::Decimal(values, decimal) => {
                values.append_value(binary::decimal(bytes, *decimal)?)
            }
            Self::Date(values) => values.append_value(binary::date(bytes)?),
            Self::Timestamp(values) => values.append_value(binary::timestamp(bytes)?),
            Self::Binary(values) => values.append_value(bytes),
            Self::Text(values) => values.append_value(text::utf8(bytes)?),
        }
        Ok(())
    }
}
