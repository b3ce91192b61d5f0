//! What is known of some rows without reading them.

use std::sync::OnceLock;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::kernels::aggregate;
use arrow::datatypes::{
    ArrowNumericType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};

use crate::Value;

/// Longer values give no bound, so that statistics stay small beside their rows.
const MAX_BOUND_BYTES: usize = 256;

/// Statistics of some rows, for [`Predicate::may_match`](crate::Predicate::may_match).
pub trait Statistics {
    /// What is known of a column. The default value says that nothing is.
    fn column(&self, name: &str) -> ColumnStatistics;

    /// False only if the column surely lacks the value, as a bloom filter can tell.
    fn may_contain(&self, _name: &str, _value: &Value) -> bool {
        true
    }
}

/// Bounds on one column, in the order of [`Value::compare`]. They need not be tight.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// No value is less.
    pub min: Option<Value>,
    /// No value is greater. NaN is greater than every number.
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
    /// Statistics from whatever is known.
    pub fn new(
        min: Option<Value>,
        max: Option<Value>,
        nulls: Option<u64>,
        rows: Option<u64>,
    ) -> Self {
        let may_have_values = nulls.zip(rows).is_none_or(|(nulls, rows)| nulls != rows);
        Self { min, max, may_have_nulls: nulls != Some(0), may_have_values }
    }

    /// The statistics of an array.
    pub fn of(array: &dyn Array) -> Self {
        let (min, max) = bounds(array);
        Self::new(min, max, Some(array.null_count() as u64), Some(array.len() as u64))
    }
}

type Bounds = (Option<Value>, Option<Value>);

fn bounds(array: &dyn Array) -> Bounds {
    match array.data_type() {
        DataType::Boolean => {
            let array = array.as_boolean();
            (
                aggregate::min_boolean(array).map(Value::Boolean),
                aggregate::max_boolean(array).map(Value::Boolean),
            )
        }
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
        DataType::Utf8 => {
            let array = array.as_string::<i32>();
            let bound = |text: Option<&str>| {
                text.filter(|t| t.len() <= MAX_BOUND_BYTES).map(|t| Value::String(t.into()))
            };
            (bound(aggregate::min_string(array)), bound(aggregate::max_string(array)))
        }
        DataType::Binary => {
            let array = array.as_binary::<i32>();
            let bound = |bytes: Option<&[u8]>| {
                bytes.filter(|b| b.len() <= MAX_BOUND_BYTES).map(|b| Value::Binary(b.into()))
            };
            (bound(aggregate::min_binary(array)), bound(aggregate::max_binary(array)))
        }
        _ => (None, None),
    }
}

fn number_bounds<T: ArrowNumericType>(
    array: &dyn Array,
    value: impl Fn(T::Native) -> Value,
) -> Bounds
where
    T::Native: PartialOrd,
{
    let array = array.as_primitive::<T>();
    (aggregate::min(array).map(&value), aggregate::max(array).map(&value))
}

fn integer_bounds<T: ArrowNumericType<Native: Into<i64> + PartialOrd>>(
    array: &dyn Array,
) -> Bounds {
    number_bounds::<T>(array, |value| Value::Integer(value.into()))
}

fn float_bounds<T: ArrowNumericType<Native: Into<f64> + PartialOrd>>(array: &dyn Array) -> Bounds {
    // Arrow puts a NaN with its sign bit set below every number, where SQL puts it above.
    match number_bounds::<T>(array, |value| Value::Float(value.into())) {
        (Some(Value::Float(min)), _) if min.is_nan() => (None, None),
        bounds => bounds,
    }
}

/// The statistics of a batch. Each column's are computed when a predicate first needs them.
#[derive(Debug)]
pub struct BatchStatistics {
    batch: RecordBatch,
    columns: Vec<OnceLock<ColumnStatistics>>,
}

impl BatchStatistics {
    /// Shares the batch's buffers, and computes nothing yet.
    pub fn new(batch: RecordBatch) -> Self {
        Self { columns: vec![OnceLock::new(); batch.num_columns()], batch }
    }
}

impl Statistics for BatchStatistics {
    fn column(&self, name: &str) -> ColumnStatistics {
        match self.batch.schema_ref().fields().find(name) {
            Some((index, _)) => self.columns[index]
                .get_or_init(|| ColumnStatistics::of(self.batch.column(index)))
                .clone(),
            None => ColumnStatistics::default(),
        }
    }
}
