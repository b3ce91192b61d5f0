//! Arithmetic and casts that give the exact result or fail, for values that an update stores.
//!
//! A query may divide longs as doubles, since it changes nothing. A value that is stored must not
//! be rounded unless the user has asked for that with `CAST`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::{cmp, numeric};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use crate::base::kernels::exact_cast;
use crate::schema::data_type_name;

/// Past this, a double has no digit for every whole number.
const MAX_EXACT_DOUBLE: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Casts, and fails on a value that the cast changes.
///
/// A fraction may become the nearest float, as it does wherever floats are used.
pub fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let from = values.data_type();
    let cast = exact_cast(values, to)?;
    let is_changed = if to.is_floating() && !from.is_integer() {
        let before = doubles(values)?;
        let after = doubles(&cast)?;
        let overflows = |(before, after): (Option<f64>, Option<f64>)| {
            Some(before?.is_finite() && !after?.is_finite())
        };
        std::iter::zip(before.as_primitive::<Float64Type>(), after.as_primitive::<Float64Type>())
            .map(overflows)
            .collect()
    } else if from.is_floating() {
        let before = doubles(values)?;
        let after = doubles(&exact_cast(&cast, from)?)?;
        let differs = |(before, after): (Option<f64>, Option<f64>)| {
            Some(before? != after? || before?.abs() >= MAX_EXACT_DOUBLE)
        };
        std::iter::zip(before.as_primitive::<Float64Type>(), after.as_primitive::<Float64Type>())
            .map(differs)
            .collect()
    } else {
        cmp::neq(values, &exact_cast(&cast, from)?)?
    };
    match first_true(&is_changed) {
        None => Ok(cast),
        Some(row) => Err(ArrowError::CastError(format!(
            "{} would be rounded as a {}; use CAST if that is meant",
            array_value_to_string(values, row)?,
            data_type_name(to)
        ))),
    }
}

/// Fails if a quotient of decimals has lost digits.
pub fn check_quotient(
    quotient: &ArrayRef,
    dividend: &ArrayRef,
    divisor: &ArrayRef,
) -> Result<(), ArrowError> {
    let wide = |decimals: &ArrayRef| match decimals.data_type() {
        &DataType::Decimal128(digits, scale) => {
            exact_cast(decimals, &DataType::Decimal256(digits, scale))
        }
        _ => Ok(Arc::clone(decimals)),
    };
    let product = numeric::mul(&wide(quotient)?, &wide(divisor)?)?;
    let is_cut = cmp::neq(&product, &exact_cast(dividend, product.data_type())?)?;
    match first_true(&is_cut) {
        None => Ok(()),
        Some(row) => Err(ArrowError::CastError(format!(
            "{} / {} would be rounded; use CAST if that is meant",
            array_value_to_string(dividend, row)?,
            array_value_to_string(divisor, row)?
        ))),
    }
}

fn doubles(numbers: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    exact_cast(numbers, &DataType::Float64)
}

fn first_true(flags: &BooleanArray) -> Option<usize> {
    flags.iter().position(|flag| flag == Some(true))
}
