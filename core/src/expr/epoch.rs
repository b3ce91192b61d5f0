//! `timestamp_seconds`, `timestamp_millis` and `timestamp_micros`: instants from counts since 1970.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow::error::ArrowError;

use crate::schema::{exact, timestamp};

/// What a count since 1970 counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Seconds,
    Millis,
    Micros,
}

impl Unit {
    /// The name of the SQL function that takes such counts.
    pub fn function(self) -> &'static str {
        match self {
            Self::Seconds => "timestamp_seconds",
            Self::Millis => "timestamp_millis",
            Self::Micros => "timestamp_micros",
        }
    }

    /// How many decimal places of the unit a timestamp keeps.
    fn places(self) -> i8 {
        match self {
            Self::Seconds => 6,
            Self::Millis => 3,
            Self::Micros => 0,
        }
    }

    fn out_of_range(self, count: impl Display) -> ArrowError {
        let function = self.function();
        ArrowError::CastError(format!("{function}({count}) is outside the range of a timestamp"))
    }
}

/// The instants of longs, doubles or decimals. A double gives the nearest microsecond, and a
/// decimal must have no finer digits.
pub fn instants(counts: &ArrayRef, unit: Unit) -> Result<ArrayRef, ArrowError> {
    let micros_per_count = 10i64.pow(unit.places() as u32);
    let micros: TimestampMicrosecondArray = match counts.data_type() {
        DataType::Int64 => counts.as_primitive::<Int64Type>().try_unary(|count| {
            count.checked_mul(micros_per_count).ok_or_else(|| unit.out_of_range(count))
        })?,
        DataType::Float64 => counts.as_primitive::<Float64Type>().try_unary(|count| {
            let micros = (count * micros_per_count as f64).round();
            let is_in_range = micros.abs() < i64::MAX as f64;
            is_in_range.then_some(micros as i64).ok_or_else(|| unit.out_of_range(count))
        })?,
        _ => {
            // With this scale, a decimal's digits count microseconds.
            let scaled = exact::cast(counts, &DataType::Decimal128(38, unit.places()))?;
            scaled.as_primitive::<Decimal128Type>().try_unary(|micros| {
                let count = micros / i128::from(micros_per_count);
                i64::try_from(micros).map_err(|_| unit.out_of_range(count))
            })?
        }
    };
    Ok(Arc::new(micros.with_data_type(timestamp(true))))
}
