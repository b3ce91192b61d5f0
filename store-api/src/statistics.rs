//! What is known of some rows without reading them.

use std::sync::OnceLock;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::kernels::aggregate;
use arrow::datatypes::{
    ArrowNumericType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};

use crate::Value;

/// A string or binary that is longer than this gives no bound, so that statistics stay small.
const MAX_BOUND_BYTES: usize = 256;

/// Statistics of some rows, for [`Predicate::may_match`](crate::Predicate::may_match).
pub trait Statistics {
    /// What is known of the named column. Return [`ColumnStatistics::default`] if nothing is.
    fn column(&self, name: &str) -> ColumnStatistics;

    /// Whether the named column may have this value.
    ///
    /// Return `false` only if it certainly does not, as a Bloom filter can tell.
    fn may_contain(&self, _name: &str, _value: &Value) -> bool {
        true
    }
}

/// Bounds on one column, in the order of [`Value::compare`]. They need not be tight.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// No value in the column is less than this. `None` if no such bound is known.
    pub min: Option<Value>,
    /// No value in the column is greater than this, where NaN is greater than every number. `None`
    /// if no such bound is known.
    pub max: Option<Value>,
    /// False only if no row is null.
    pub may_have_nulls: bool,
    /// False only if every row is null.
    pub may_have_values: bool,
}

impl Default for ColumnStatistics {
    fn default() -> Self {
        Self::new(None, None, None, None)
    }
}

impl ColumnStatistics {
    /// Statistics from a column's bounds, its count of nulls and its count of rows.
    ///
    /// Pass `None` for whatever is not known.
    pub fn new(
        min: Option<Value>,
        max: Option<Value>,
        nulls: Option<u64>,
        rows: Option<u64>,
    ) -> Self {
        let may_have_nulls = nulls != Some(0);
        let is_all_null = nulls.is_some() && nulls == rows;
        Self { min, max, may_have_nulls, may_have_values: !is_all_null }
    }

    /// Computes the statistics of an array.
    ///
    /// A nested type gets no bounds, and a string or binary of over 256 bytes is not used as one.
    pub fn of(array: &dyn Array) -> Self {
        let Bounds { min, max } = bounds(array);
        let nulls = array.null_count() as u64;
        let rows = array.len() as u64;
        Self::new(min, max, Some(nulls), Some(rows))
    }
}

struct Bounds {
    min: Option<Value>,
    max: Option<Value>,
}

impl Bounds {
    const UNKNOWN: Self = Self { min: None, max: None };
}

fn bounds(array: &dyn Array) -> Bounds {
    match array.data_type() {
        DataType::Boolean => boolean_bounds(array),
        DataType::Int8 => integer_bounds::<Int8Type>(array),
        DataType::Int16 => integer_bounds::<Int16Type>(array),
        DataType::Int32 => integer_bounds::<Int32Type>(array),
        DataType::Int64 => integer_bounds::<Int64Type>(array),
        DataType::Date32 => integer_bounds::<Date32Type>(array),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            integer_bounds::<TimestampMicrosecondType>(array)
        }
        DataType::Float32 => float_bounds::<Float32Type>(array),
        DataType::Float64 => float_bounds::<Float64Type>(array),
        DataType::Decimal128(..) => number_bounds::<Decimal128Type>(array, Value::Decimal),
        DataType::Utf8 => string_bounds(array),
        DataType::Binary => binary_bounds(array),
        _ => Bounds::UNKNOWN,
    }
}

fn boolean_bounds(array: &dyn Array) -> Bounds {
    let booleans = array.as_boolean();
    Bounds {
        min: aggregate::min_boolean(booleans).map(Value::Boolean),
        max: aggregate::max_boolean(booleans).map(Value::Boolean),
    }
}

fn string_bounds(array: &dyn Array) -> Bounds {
    let strings = array.as_string::<i32>();
    let bound = |text: &str| (text.len() <= MAX_BOUND_BYTES).then(|| Value::String(text.into()));
    Bounds {
        min: aggregate::min_string(strings).and_then(bound),
        max: aggregate::max_string(strings).and_then(bound),
    }
}

fn binary_bounds(array: &dyn Array) -> Bounds {
    let binaries = array.as_binary::<i32>();
    let bound =
        |bytes: &[u8]| (bytes.len() <= MAX_BOUND_BYTES).then(|| Value::Binary(bytes.into()));
    Bounds {
        min: aggregate::min_binary(binaries).and_then(bound),
        max: aggregate::max_binary(binaries).and_then(bound),
    }
}

fn number_bounds<T: ArrowNumericType>(
    array: &dyn Array,
    to_value: impl Fn(T::Native) -> Value,
) -> Bounds
where
    T::Native: PartialOrd,
{
    let numbers = array.as_primitive::<T>();
    let min = aggregate::min(numbers).map(&to_value);
    let max = aggregate::max(numbers).map(&to_value);
    Bounds { min, max }
}

fn integer_bounds<T: ArrowNumericType<Native: Into<i64> + PartialOrd>>(
    array: &dyn Array,
) -> Bounds {
    number_bounds::<T>(array, |value| Value::Integer(value.into()))
}

fn float_bounds<T: ArrowNumericType<Native: Into<f64> + PartialOrd>>(array: &dyn Array) -> Bounds {
    let bounds = number_bounds::<T>(array, |value| Value::Float(value.into()));

    // Arrow puts a NaN with its sign bit set below every number, where SQL puts it above. If the
    // array has one, then neither of Arrow's bounds is right.
    match bounds.min {
        Some(Value::Float(min)) if min.is_nan() => Bounds::UNKNOWN,
        _ => bounds,
    }
}

/// The statistics of a batch, for a store to keep beside it.
///
/// A column's statistics are computed when a predicate first needs them, and then remembered.
#[derive(Debug)]
pub struct BatchStatistics {
    batch: RecordBatch,
    columns: Vec<OnceLock<ColumnStatistics>>,
}

impl BatchStatistics {
    /// Shares the batch's buffers, and computes nothing yet.
    pub fn new(batch: RecordBatch) -> Self {
        let columns = vec![OnceLock::new(); batch.num_columns()];
        Self { batch, columns }
    }
}

impl Statistics for BatchStatistics {
    fn column(&self, name: &str) -> ColumnStatistics {
        let Some((index, _)) = self.batch.schema_ref().fields().find(name) else {
            return ColumnStatistics::default();
        };

        let compute = || ColumnStatistics::of(self.batch.column(index));
        self.columns[index].get_or_init(compute).clone()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int32Array, StringArray};

    use super::*;

    #[test]
    fn only_known_counts_rule_out_nulls_or_values() {
        // Nulls, rows, and whether there may be nulls and may be values.
        let cases = [
            (None, None, true, true),
            (None, Some(3), true, true),
            (Some(3), None, true, true),
            (Some(0), Some(3), false, true),
            (Some(1), Some(3), true, true),
            (Some(3), Some(3), true, false),
            (Some(0), Some(0), false, false),
        ];
        for (nulls, rows, may_have_nulls, may_have_values) in cases {
            let expected =
                ColumnStatistics { min: None, max: None, may_have_nulls, may_have_values };
            assert_eq!(ColumnStatistics::new(None, None, nulls, rows), expected);
        }
    }

    #[test]
    fn bounds_leave_out_nulls_long_strings_and_negative_nan() {
        let integers = Int32Array::from(vec![Some(3), None, Some(-1)]);
        let long_text = "z".repeat(MAX_BOUND_BYTES + 1);
        let strings = StringArray::from(vec!["a", long_text.as_str()]);
        let floats = Float64Array::from(vec![1.0, f64::NAN.copysign(-1.0)]);

        let cases = [
            (bounds(&integers), Some(Value::Integer(-1)), Some(Value::Integer(3))),
            (bounds(&strings), Some(Value::String("a".into())), None),
            (bounds(&floats), None, None),
        ];
        for (found, min, max) in cases {
            assert_eq!(found.min, min);
            assert_eq!(found.max, max);
        }
    }
}
