//! Division that gives the exact result or fails, for values that an update stores.
//!
//! A query may divide longs as doubles, since it changes nothing. A value that is stored must not
//! be rounded unless the user has asked for that with `CAST`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::kernels::{cmp, numeric};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use crate::base::kernels::checked_cast;
use crate::schema::exact::first_true;

/// Fails if a quotient of decimals has lost digits, which multiplying it by the divisor shows.
pub fn check_quotient(
    quotient: &ArrayRef,
    dividend: &ArrayRef,
    divisor: &ArrayRef,
) -> Result<(), ArrowError> {
    let product = numeric::mul(&to_decimal256(quotient)?, &to_decimal256(divisor)?)?;
    let expected = checked_cast(dividend, product.data_type())?;
    let is_cut = cmp::neq(&product, &expected)?;

    match first_true(&is_cut) {
        None => Ok(()),
        Some(row) => Err(ArrowError::CastError(format!(
            "{} / {} would be rounded; use CAST if that is meant",
            array_value_to_string(dividend, row)?,
            array_value_to_string(divisor, row)?
        ))),
    }
}

/// The same decimals with 256 bits, so that a product of two does not overflow.
fn to_decimal256(decimals: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match decimals.data_type() {
        &DataType::Decimal128(precision, scale) => {
            checked_cast(decimals, &DataType::Decimal256(precision, scale))
        }
        _ => Ok(Arc::clone(decimals)),
    }
}
