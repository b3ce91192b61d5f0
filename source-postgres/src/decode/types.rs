//! Which Delta type holds each PostgreSQL type.

use std::sync::Arc;

use freshlake::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use freshlake::types::{list_of, timestamp};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

const MAX_DECIMAL_PRECISION: i32 = 38;

/// A column of a source table, as the mirror stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    pub name: String,
    /// PostgreSQL's number for it, which a column that is dropped and added again does not keep.
    pub number: i16,
    pub type_oid: u32,
    pub type_modifier: i32,
    pub mapping: Mapping,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mapping {
    Scalar(Scalar),
    /// An array of one dimension. `delimiter` stands between the elements of its text.
    List {
        element: Scalar,
        delimiter: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scalar {
    Boolean,
    Short,
    Integer,
    Long,
    /// An unsigned number of 32 bits, which takes a `long`.
    Oid,
    Float,
    Double,
    Decimal(Decimal),
    Date,
    Timestamp,
    TimestampWithZone,
    Binary,
    /// A type that is text at the source too.
    Text,
    /// Any other type, as the server prints it.
    Printed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decimal {
    pub precision: u8,
    pub scale: u8,
}

impl Mapping {
    pub const PRINTED: Self = Self::Scalar(Scalar::Printed);

    /// A key holds neither lists nor floats, so those become text there.
    pub fn in_key(self) -> Self {
        match self {
            Self::List { .. } | Self::Scalar(Scalar::Float | Scalar::Double) => Self::PRINTED,
            Self::Scalar(_) => self,
        }
    }

    /// Whether a copy must ask the server for the value's text.
    pub fn is_printed(self) -> bool {
        matches!(self, Self::List { .. } | Self::Scalar(Scalar::Printed))
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Scalar(scalar) => scalar.data_type(),
            Self::List { element, .. } => list_of(element.element_field()),
        }
    }
}

impl Scalar {
    /// For a type that is neither a domain nor an array.
    pub fn of(oid: u32, modifier: i32) -> Self {
        match Type::from_oid(oid) {
            Some(Type::BOOL) => Self::Boolean,
            Some(Type::INT2) => Self::Short,
            Some(Type::INT4) => Self::Integer,
            Some(Type::INT8) => Self::Long,
            Some(Type::OID) => Self::Oid,
            Some(Type::FLOAT4) => Self::Float,
            Some(Type::FLOAT8) => Self::Double,
            Some(Type::NUMERIC) => Decimal::of(modifier).map_or(Self::Printed, Self::Decimal),
            Some(Type::DATE) => Self::Date,
            Some(Type::TIMESTAMP) => Self::Timestamp,
            Some(Type::TIMESTAMPTZ) => Self::TimestampWithZone,
            Some(Type::BYTEA) => Self::Binary,
            Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON) => Self::Text,
            _ => Self::Printed,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Short => DataType::Int16,
            Self::Integer => DataType::Int32,
            Self::Long | Self::Oid => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(Decimal { precision, scale }) => {
                DataType::Decimal128(precision, scale as i8)
            }
            Self::Date => DataType::Date32,
            Self::Timestamp => timestamp(false),
            Self::TimestampWithZone => timestamp(true),
            Self::Binary => DataType::Binary,
            Self::Text | Self::Printed => DataType::Utf8,
        }
    }

    pub fn element_field(self) -> Field {
        Field::new("element", self.data_type(), true)
    }
}

impl Decimal {
    /// `None` if a `numeric` has no declared scale, or more digits or another scale than Delta allows.
    ///
    /// The modifier is 4 more than a number whose high half is the precision, and whose low 11 bits
    /// are the scale. A negative scale therefore reads as one above 1,000.
    fn of(modifier: i32) -> Option<Self> {
        let packed = modifier.checked_sub(4)?;
        let precision = packed >> 16;
        let scale = packed & 0x7FF;
        let fits = (1..=MAX_DECIMAL_PRECISION).contains(&precision) && scale <= precision;
        fits.then_some(Self { precision: precision as u8, scale: scale as u8 })
    }

    /// Whether a number of units of the last place has no more digits than the type.
    pub fn holds(self, units: i128) -> bool {
        units.unsigned_abs() < 10u128.saturating_pow(self.precision.into())
    }
}

/// The columns as a batch has them. All allow nulls, since a delete gives only its key.
pub fn schema_of(columns: &[Column]) -> SchemaRef {
    let field = |column: &Column| Field::new(&column.name, column.mapping.data_type(), true);
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

#[cfg(test)]
pub fn test_columns(mappings: &[Mapping]) -> Vec<Column> {
    let column = |(&mapping, number)| Column {
        name: format!("c{number}"),
        number,
        type_oid: 0,
        type_modifier: -1,
        mapping,
    };
    mappings.iter().zip(1..).map(column).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numeric_is_a_decimal_only_if_delta_has_its_precision_and_scale() {
        let modifier = |precision: i32, scale: i32| ((precision << 16) | (scale & 0x7FF)) + 4;
        let decimal = |precision, scale| Scalar::Decimal(Decimal { precision, scale });
        let cases = [
            (modifier(10, 2), decimal(10, 2)),
            (modifier(38, 38), decimal(38, 38)),
            (modifier(1, 0), decimal(1, 0)),
            (modifier(39, 0), Scalar::Printed),
            (modifier(3, 5), Scalar::Printed),
            (modifier(5, -2), Scalar::Printed),
            (-1, Scalar::Printed),
        ];
        for (modifier, expected) in cases {
            assert_eq!(Scalar::of(Type::NUMERIC.oid(), modifier), expected, "{modifier:#x}");
        }
    }
}
