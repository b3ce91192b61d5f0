//! Single values, as predicates and statistics hold them.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimeUnit, TimestampMicrosecondType,
};

/// One non-null value of a scalar column, in that column's own unit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A boolean. `false` is less than `true`.
    Boolean(bool),
    /// An integer, a date in days, or a timestamp in microseconds.
    Integer(i64),
    /// A float of either width.
    Float(f64),
    /// A decimal's unscaled value: 1.50 in a column of scale 2 is 150.
    Decimal(i128),
    /// A string, which is ordered by its UTF-8 bytes.
    String(String),
    /// A string of bytes.
    Binary(Vec<u8>),
}

impl Value {
    /// The value in one row of an array.
    ///
    /// Returns `None` if the row is null or out of bounds, or if no variant holds the array's type.
    pub fn from_array(array: &dyn Array, row: usize) -> Option<Self> {
        if row >= array.len() || array.is_null(row) {
            return None;
        }

        let value = match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Int8 => Self::Integer(array.as_primitive::<Int8Type>().value(row).into()),
            DataType::Int16 => Self::Integer(array.as_primitive::<Int16Type>().value(row).into()),
            DataType::Int32 => Self::Integer(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Self::Integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::Date32 => Self::Integer(array.as_primitive::<Date32Type>().value(row).into()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Integer(array.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().value(row))
            }
            DataType::Utf8 => Self::String(array.as_string::<i32>().value(row).to_owned()),
            DataType::Binary => Self::Binary(array.as_binary::<i32>().value(row).to_owned()),
            _ => return None,
        };
        Some(value)
    }

    /// Orders two values of one type as SQL does: `-0.0` equals `0.0`, and NaN equals itself and
    /// is greater than every number. Values of different types have no order.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Boolean(left), Self::Boolean(right)) => Some(left.cmp(right)),
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(right)),
            (Self::Float(left), Self::Float(right)) => Some(compare_floats(*left, *right)),
            (Self::Decimal(left), Self::Decimal(right)) => Some(left.cmp(right)),
            (Self::String(left), Self::String(right)) => Some(left.cmp(right)),
            (Self::Binary(left), Self::Binary(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }
}

fn compare_floats(left: f64, right: f64) -> Ordering {
    match left.partial_cmp(&right) {
        Some(ordering) => ordering,
        // At least one is NaN. That one is the greater, and two of them are equal.
        None => left.is_nan().cmp(&right.is_nan()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_ordered_as_in_sql() {
        let cases = [
            (Value::Boolean(false), Value::Boolean(true), Some(Ordering::Less)),
            (Value::Integer(-1), Value::Integer(0), Some(Ordering::Less)),
            (Value::Float(-0.0), Value::Float(0.0), Some(Ordering::Equal)),
            (Value::Float(f64::NAN), Value::Float(-f64::NAN), Some(Ordering::Equal)),
            (Value::Float(f64::INFINITY), Value::Float(-f64::NAN), Some(Ordering::Less)),
            (Value::String("Z".into()), Value::String("a".into()), Some(Ordering::Less)),
            (Value::Integer(1), Value::Decimal(1), None),
        ];
        for (left, right, expected) in cases {
            assert_eq!(left.compare(&right), expected, "{left:?} and {right:?}");
            assert_eq!(right.compare(&left), expected.map(Ordering::reverse));
        }
    }
}
