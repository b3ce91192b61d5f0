//! Sums that stay within their column's type.
//!
//! Each addition is bounded by itself. A total that was bounded only at its end would depend on where
//! commits fall, since a committed sum has to fit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type,
};

use super::decide::Entry;
use crate::base::Result;
use crate::base::error::invalid_argument;

/// The sum of each row's operands, which index `values`. Each operand that takes a sum past a
/// bound is added to `overflows`.
pub fn sum(
    values: &ArrayRef,
    operands: impl Iterator<Item = impl Iterator<Item = Entry>>,
    overflows: &mut Vec<Entry>,
) -> Result<ArrayRef> {
    let sums = Sums { values, overflows };
    Ok(match values.data_type() {
        DataType::Int8 => sums.within::<Int8Type>(i8::MIN, i8::MAX, operands),
        DataType::Int16 => sums.within::<Int16Type>(i16::MIN, i16::MAX, operands),
        DataType::Int32 => sums.within::<Int32Type>(i32::MIN, i32::MAX, operands),
        DataType::Int64 => sums.within::<Int64Type>(i64::MIN, i64::MAX, operands),
        DataType::Float32 => sums.within::<Float32Type>(f32::MIN, f32::MAX, operands),
        DataType::Float64 => sums.within::<Float64Type>(f64::MIN, f64::MAX, operands),
        &DataType::Decimal128(precision, _) => {
            let max = 10i128.pow(precision.into()) - 1;
            sums.within::<Decimal128Type>(-max, max, operands)
        }
        other => return Err(invalid_argument(format!("values of {other} have no sum"))),
    })
}

struct Sums<'a> {
    values: &'a ArrayRef,
    overflows: &'a mut Vec<Entry>,
}

impl Sums<'_> {
    fn within<T: ArrowPrimitiveType>(
        self,
        min: T::Native,
        max: T::Native,
        operands: impl Iterator<Item = impl Iterator<Item = Entry>>,
    ) -> ArrayRef {
        let values = self.values.as_primitive::<T>().values();
        let fits = |value: T::Native| min <= value && value <= max;
        let mut sums = Vec::new();
        let mut add = |total: T::Native, entry: Entry| {
            let value = values[entry as usize];
            match total.add_checked(value) {
                // An infinity or a NaN that was written is a value, and no overflow.
                Ok(sum) if fits(sum) || !fits(total) || !fits(value) => sum,
                _ => {
                    self.overflows.push(entry);
                    if value < T::Native::ZERO { min } else { max }
                }
            }
        };
        for mut entries in operands {
            let first = entries.next().map(|entry| values[entry as usize]);
            sums.push(first.map(|first| entries.fold(first, &mut add)));
        }
        Arc::new(
            PrimitiveArray::<T>::from_iter(sums).with_data_type(self.values.data_type().clone()),
        )
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, Decimal128Array, Float64Array, Int8Array};
    use arrow::util::display::array_value_to_string;

    use super::*;

    fn total(values: impl Array + 'static) -> (String, usize) {
        let values: ArrayRef = Arc::new(values);
        let mut overflows = Vec::new();
        let sums = sum(&values, std::iter::once(0..values.len() as Entry), &mut overflows).unwrap();
        (array_value_to_string(&sums, 0).unwrap(), overflows.len())
    }

    #[test]
    fn each_addition_stops_at_the_bound() {
        let decimals = |values: Vec<i128>| {
            Decimal128Array::from(values).with_precision_and_scale(3, 1).unwrap()
        };
        let cases = [
            (total(Int8Array::from(vec![100, 27])), "127", 0),
            (total(Int8Array::from(vec![100, 28, 1])), "127", 2),
            (total(Int8Array::from(vec![100, 100, -100])), "27", 1),
            (total(Int8Array::from(vec![-100, -100])), "-128", 1),
            (total(decimals(vec![998, 1])), "99.9", 0),
            (total(decimals(vec![-998, -2])), "-99.9", 1),
            (total(Float64Array::from(vec![f64::MAX, f64::MAX, f64::MIN])), "0.0", 1),
            (total(Float64Array::from(vec![1.0, f64::INFINITY, 1.0])), "inf", 0),
        ];
        for ((found, overflows), expected, expected_overflows) in cases {
            assert_eq!((found.as_str(), overflows), (expected, expected_overflows));
        }
    }
}
