//! Casts that give the same value in another type, or fail.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use super::{data_type_name, with_article};
use crate::base::kernels::checked_cast;

/// From here on, a double cannot tell a whole number from the next one.
const MAX_EXACT_DOUBLE: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Casts, and fails on a value that the cast changes.
///
/// A fraction may become the nearest float, as it does wherever floats are used.
pub fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let from = values.data_type();
    let is_float_to_decimal = from.is_floating() && to.is_decimal();
    let cast =
        if is_float_to_decimal { cast_by_digits(values, to)? } else { checked_cast(values, to)? };

    let is_changed = if to.is_floating() && !from.is_integer() {
        // Rounding is expected here, so only a value that is too large or too small for the type counts.
        test_as_doubles(values, &cast, |before, after| {
            (before.is_finite() && !after.is_finite()) || (before != 0.0 && after == 0.0)
        })?
    } else if from.is_floating() {
        // A double this large may have been rounded already, by the arithmetic that gave it.
        let round_trip = if is_float_to_decimal {
            cast_by_digits(&cast, from)?
        } else {
            checked_cast(&cast, from)?
        };
        test_as_doubles(values, &round_trip, |before, after| {
            before != after || before.abs() >= MAX_EXACT_DOUBLE
        })?
    } else {
        let round_trip = checked_cast(&cast, from)?;
        cmp::neq(values, &round_trip)?
    };

    match first_true(&is_changed) {
        None => Ok(cast),
        Some(row) => Err(ArrowError::CastError(format!(
            "{} would be rounded as {}; cast it if that is meant",
            array_value_to_string(values, row)?,
            with_article(data_type_name(to))
        ))),
    }
}

/// Casts by way of the shortest text. Arrow would multiply, and make 1.100000000000000128 of 1.1.
fn cast_by_digits(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    checked_cast(&checked_cast(values, &DataType::Utf8)?, to)
}

/// Tests each pair of numbers as doubles. The result is null where either is null.
fn test_as_doubles(
    before: &ArrayRef,
    after: &ArrayRef,
    test: impl Fn(f64, f64) -> bool,
) -> Result<BooleanArray, ArrowError> {
    let before = checked_cast(before, &DataType::Float64)?;
    let after = checked_cast(after, &DataType::Float64)?;

    let pairs =
        std::iter::zip(before.as_primitive::<Float64Type>(), after.as_primitive::<Float64Type>());
    Ok(pairs.map(|(before, after)| Some(test(before?, after?))).collect())
}

pub fn first_true(flags: &BooleanArray) -> Option<usize> {
    flags.iter().position(|flag| flag == Some(true))
}
