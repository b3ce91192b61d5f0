//! How the values of key columns become bytes.
//!
//! The encoding decides which bucket a key goes to and is stored in sidecars, so it never changes.
//! A key is the encodings of its columns, one after another:
//!
//! | Type | Bytes |
//! |---|---|
//! | Boolean | One byte, `00` or `01` |
//! | Integer, date, timestamp, decimal | Big-endian, with the sign bit flipped |
//! | String, binary | The bytes, with `00 FF` for each `00`, and then `00 00` |
//!
//! Flipping the sign bit puts negative numbers before the others. Escaping and ending a string
//! makes sure that no key is a prefix of another, so a later column never affects the comparison
//! of an earlier one.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;

/// Follows each zero byte of a string or binary, to tell it from the terminator.
const ESCAPE: u8 = 0xFF;
/// Ends a string or binary.
const TERMINATOR: [u8; 2] = [0, 0];

/// Whether a column of this type can be part of a key.
pub fn is_key_type(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Boolean
            | DataType::Int8
            | DataType::Int16
            | DataType::Int32
            | DataType::Int64
            | DataType::Date32
            | DataType::Utf8
            | DataType::Binary
            | DataType::Decimal128(..)
            | DataType::Timestamp(TimeUnit::Microsecond, _)
    )
}

/// The buffers of a key column, downcast once so that encoding a row needs no downcast.
pub enum KeyColumn<'a> {
    Boolean(&'a BooleanBuffer),
    Int8(&'a [i8]),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Int128(&'a [i128]),
    Bytes { offsets: &'a [i32], data: &'a [u8] },
}

impl<'a> KeyColumn<'a> {
    /// Fails unless the column's type passes [`is_key_type`].
    pub fn new(column: &'a ArrayRef) -> Result<Self, ArrowError> {
        let key_column = match column.data_type() {
            DataType::Boolean => Self::Boolean(column.as_boolean().values()),
            DataType::Int8 => Self::Int8(column.as_primitive::<Int8Type>().values()),
            DataType::Int16 => Self::Int16(column.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Self::Int32(column.as_primitive::<Int32Type>().values()),
            DataType::Date32 => Self::Int32(column.as_primitive::<Date32Type>().values()),
            DataType::Int64 => Self::Int64(column.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Int64(column.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Decimal128(..) => {
                Self::Int128(column.as_primitive::<Decimal128Type>().values())
            }
            DataType::Utf8 => {
                let strings = column.as_string::<i32>();
                Self::Bytes { offsets: strings.value_offsets(), data: strings.value_data() }
            }
            DataType::Binary => {
                let binaries = column.as_binary::<i32>();
                Self::Bytes { offsets: binaries.value_offsets(), data: binaries.value_data() }
            }
            other => {
                return Err(ArrowError::SchemaError(format!("{other} cannot be part of a key")));
            }
        };
        Ok(key_column)
    }

    /// Appends the encoding of one row's value to `out`.
    #[inline]
    pub fn append(&self, row: usize, out: &mut Vec<u8>) {
        // A signed type's `MIN` has only the sign bit set.
        match self {
            Self::Boolean(values) => out.push(values.value(row).into()),
            Self::Int8(values) => out.extend((values[row] ^ i8::MIN).to_be_bytes()),
            Self::Int16(values) => out.extend((values[row] ^ i16::MIN).to_be_bytes()),
            Self::Int32(values) => out.extend((values[row] ^ i32::MIN).to_be_bytes()),
            Self::Int64(values) => out.extend((values[row] ^ i64::MIN).to_be_bytes()),
            Self::Int128(values) => out.extend((values[row] ^ i128::MIN).to_be_bytes()),
            Self::Bytes { offsets, data } => {
                let start = offsets[row] as usize;
                let end = offsets[row + 1] as usize;
                append_escaped(&data[start..end], out);
            }
        }
    }
}

#[inline]
fn append_escaped(value: &[u8], out: &mut Vec<u8>) {
    for piece in value.split_inclusive(|&byte| byte == 0) {
        out.extend_from_slice(piece);
        if piece.ends_with(&[0]) {
            out.push(ESCAPE);
        }
    }
    out.extend(TERMINATOR);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        BooleanArray, Date32Array, Decimal128Array, Float64Array, Int8Array, Int16Array,
        Int32Array, Int64Array, StringArray,
    };

    use super::*;

    /// The encoding of an array's first value, in hexadecimal.
    fn encoded(array: impl Array + 'static) -> String {
        let column: ArrayRef = Arc::new(array);
        assert!(is_key_type(column.data_type()));

        let mut bytes = Vec::new();
        KeyColumn::new(&column).unwrap().append(0, &mut bytes);
        let digits: Vec<String> = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
        digits.concat()
    }

    #[test]
    fn values_are_encoded_as_the_format_specifies() {
        let cases = [
            (encoded(BooleanArray::from(vec![false])), "00"),
            (encoded(BooleanArray::from(vec![true])), "01"),
            (encoded(Int8Array::from(vec![i8::MIN])), "00"),
            (encoded(Int8Array::from(vec![i8::MAX])), "FF"),
            (encoded(Int16Array::from(vec![-1])), "7FFF"),
            (encoded(Int32Array::from(vec![258])), "80000102"),
            (encoded(Date32Array::from(vec![0])), "80000000"),
            (encoded(Int64Array::from(vec![-2])), "7FFFFFFFFFFFFFFE"),
            (encoded(Decimal128Array::from(vec![1])), "80000000000000000000000000000001"),
            (encoded(StringArray::from(vec![""])), "0000"),
            (encoded(StringArray::from(vec!["ab"])), "61620000"),
            (encoded(StringArray::from(vec!["\0a\0"])), "00FF6100FF0000"),
        ];
        for (found, expected) in cases {
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_float_is_not_a_key() {
        let column: ArrayRef = Arc::new(Float64Array::from(vec![1.0]));
        assert!(!is_key_type(column.data_type()));
        assert!(KeyColumn::new(&column).is_err());
    }
}
