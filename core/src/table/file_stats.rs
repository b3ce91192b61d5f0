//! The statistics of a file, as JSON in its `add` action.
//!
//! [`StatsJson`] is their stored form. [`FileStats`] is what a scan skips files by: the same bounds
//! as typed values, widened so that they hold whichever engine wrote them.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{StringArray, temporal_conversions};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field};
use freshlake_store_api::{ColumnStatistics, Statistics, Value};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::TableConfig;
use super::data_file::DataFile;
use super::partition::{MICROS_PER_DAY, PORTABLE_DAYS};
use crate::base::kernels::checked_cast;

/// One JSON value for each column, by name. Numbers stay text, so that decimals keep every digit.
type ByColumn = BTreeMap<String, Box<RawValue>>;

/// The `stats` of an `add` action.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StatsJson {
    num_records: Option<u64>,
    min_values: ByColumn,
    max_values: ByColumn,
    null_count: ByColumn,
    /// False if the rows that have the bounds may since have been deleted.
    tight_bounds: Option<bool>,
}

impl StatsJson {
    pub fn new(rows: u64) -> Self {
        Self { num_records: Some(rows), tight_bounds: Some(true), ..Self::default() }
    }

    /// Records a column's least and greatest value, and its count of nulls. If one bound has no
    /// JSON form, neither is recorded.
    pub fn insert(&mut self, field: &Field, bounds: Option<(Value, Value)>, nulls: Option<u64>) {
        let to_raw = |text: String| RawValue::from_string(text).ok();
        let to_json = |bound: Value| to_raw(bound_to_json(bound, field.data_type())?);

        // The bounds must cover both zeros. A reader that orders -0.0 before 0.0 would otherwise
        // skip a file that holds only the other one.
        if let Some((min, max)) = bounds
            && let Some(min) = to_json(with_zero_as(min, -0.0))
            && let Some(max) = to_json(with_zero_as(max, 0.0))
        {
            self.min_values.insert(field.name().clone(), min);
            self.max_values.insert(field.name().clone(), max);
        }

        if let Some(nulls) = nulls
            && let Some(nulls) = to_raw(nulls.to_string())
        {
            self.null_count.insert(field.name().clone(), nulls);
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("statistics have only string keys")
    }

    /// Statistics are optional, so text that does not parse is treated as none.
    fn parse(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// A file's statistics once it has a deletion vector. Delta then requires the row count, and that
/// the bounds are not marked as tight.
pub fn widened(stats: Option<&str>, rows: u64) -> String {
    let mut stats = StatsJson::parse(stats);
    stats.num_records = Some(rows);
    stats.tight_bounds = Some(false);
    stats.to_json()
}

/// The row count alone, which is cheaper to read than all the statistics.
pub fn rows(stats: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Count {
        #[serde(rename = "numRecords")]
        rows: Option<u64>,
    }
    serde_json::from_str::<Count>(stats).ok()?.rows
}

/// `zero` if the bound is a float zero of either sign, and otherwise the bound.
fn with_zero_as(bound: Value, zero: f64) -> Value {
    if bound == Value::Float(0.0) { Value::Float(zero) } else { bound }
}

/// `None` for a bound that has no JSON form that every reader parses.
fn bound_to_json(bound: Value, data_type: &DataType) -> Option<String> {
    Some(match (bound, data_type) {
        (Value::Integer(days), DataType::Date32) if PORTABLE_DAYS.contains(&days) => {
            let date = temporal_conversions::date32_to_datetime(days as i32)?.date();
            format!("\"{date}\"")
        }
        (Value::Integer(micros), DataType::Timestamp(_, zone))
            if PORTABLE_DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)) =>
        {
            let time = temporal_conversions::timestamp_us_to_datetime(micros)?;
            let time = time.format("%Y-%m-%dT%H:%M:%S%.6f");
            let zone = if zone.is_some() { "Z" } else { "" };
            format!("\"{time}{zone}\"")
        }
        (Value::Integer(number), _) if data_type.is_integer() => number.to_string(),
        (Value::Float(number), _) => serde_json::Number::from_f64(number)?.to_string(),
        (Value::Decimal(digits), &DataType::Decimal128(precision, scale)) => {
            Decimal128Type::format_decimal(digits, precision, scale)
        }
        (Value::String(text), _) => serde_json::Value::from(text).to_string(),
        _ => return None,
    })
}

/// What is known of a file's scalar columns.
#[derive(Debug, Default)]
pub struct FileStats {
    columns: HashMap<String, ColumnStatistics>,
}

impl FileStats {
    /// It never fails: a bound or a count that cannot be read is unknown.
    pub fn parse(file: &DataFile, config: &TableConfig) -> Self {
        let layout = &config.internal;
        let json = StatsJson::parse(file.add.stats.as_deref());

        let mut columns = HashMap::new();
        for field in layout.full_schema.fields() {
            let mapping = layout.column_mapping.as_ref();
            let physical_name = mapping.and_then(|mapping| mapping.physical_name(field.name()));
            let name = physical_name.unwrap_or(field.name().as_str());
            let data_type = field.data_type();
            let has_stats =
                json.null_count.contains_key(name) || json.min_values.contains_key(name);
            if data_type.is_nested() || !has_stats {
                continue;
            }

            let bound = |bounds: &ByColumn| parse_bound(bounds.get(name)?, data_type);
            let mut min = bound(&json.min_values).and_then(|min| safe_min(min, data_type));
            if layout.has_type_changes {
                min = min.map(below_any_float);
            }
            let max = bound(&json.max_values).and_then(|max| safe_max(max, data_type));
            let nulls = json.null_count.get(name).and_then(|count| count.get().parse().ok());
            let statistics = ColumnStatistics::new(min, max, nulls, json.num_records);
            columns.insert(field.name().clone(), statistics);
        }
        Self { columns }
    }
}

impl Statistics for FileStats {
    fn column(&self, name: &str) -> ColumnStatistics {
        self.columns.get(name).cloned().unwrap_or_default()
    }
}

fn parse_bound(raw: &RawValue, data_type: &DataType) -> Option<Value> {
    let text = match raw.get() {
        "null" => return None,
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).ok()?,
        bare => bare.to_owned(),
    };
    match data_type {
        DataType::Binary => None,
        DataType::Utf8 => Some(Value::String(text)),
        _ if data_type.is_integer() => text.parse().ok().map(Value::Integer),
        _ => {
            let array = checked_cast(&StringArray::from(vec![text]), data_type).ok()?;
            Value::from_array(&array, 0)
        }
    }
}

/// A true lower bound, given the minimum in the log, or `None` if that proves nothing.
///
/// Our own files' bounds are doubted too. An engine that adds such a file again, or checkpoints it,
/// keeps its tags but may rewrite its statistics.
fn safe_min(min: Value, data_type: &DataType) -> Option<Value> {
    match (min, data_type) {
        // Other writers round long decimals.
        (_, DataType::Decimal128(16.., _)) => None,
        (Value::Float(number), DataType::Float32 | DataType::Float64) if number.is_nan() => None,
        (min, _) => Some(min),
    }
}

/// A lower bound that holds even if the file is from before its `float` column became a `double`.
///
/// The log has a float in its shortest form, such as `0.7`, but its value as a double is
/// 0.699999988. The text of every other narrower type means the same in the wider one.
fn below_any_float(min: Value) -> Value {
    match min {
        Value::Float(number) => Value::Float((number as f32).next_down().into()),
        other => other,
    }
}

/// Like [`safe_min`], for the maximum.
fn safe_max(max: Value, data_type: &DataType) -> Option<Value> {
    match (max, data_type) {
        // Other writers round long decimals, and may leave out NaN, which is the greatest float.
        (_, DataType::Decimal128(16.., _) | DataType::Float32 | DataType::Float64) => None,
        // They cut timestamps to milliseconds.
        (Value::Integer(micros), DataType::Timestamp(..)) => {
            Some(Value::Integer(micros.saturating_add(999)))
        }
        // They cut strings to a prefix, and may mark the cut with one of these characters.
        (Value::String(text), _) => {
            let prefix = text.trim_end_matches(['\u{fffd}', '\u{7f}']);
            Some(Value::String(format!("{prefix}{}", char::MAX)))
        }
        (max, _) => Some(max),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::timestamp;

    #[test]
    fn writes_only_bounds_that_every_reader_parses() {
        let cases = [
            (Value::Integer(-5), DataType::Int32, Some("-5")),
            (Value::Integer(1), DataType::Date32, Some(r#""1970-01-02""#)),
            (Value::Integer(PORTABLE_DAYS.end), DataType::Date32, None),
            (Value::Integer(1), timestamp(true), Some(r#""1970-01-01T00:00:00.000001Z""#)),
            (Value::Integer(1), timestamp(false), Some(r#""1970-01-01T00:00:00.000001""#)),
            (Value::Decimal(150), DataType::Decimal128(9, 2), Some("1.50")),
            (Value::Float(f64::INFINITY), DataType::Float64, None),
            (Value::Binary(vec![1]), DataType::Binary, None),
        ];
        for (bound, data_type, json) in cases {
            assert_eq!(bound_to_json(bound, &data_type).as_deref(), json, "{data_type}");
        }
    }

    #[test]
    fn a_floats_minimum_holds_once_it_is_a_double() {
        for float in [0.7f32, 3.4, -0.1, 0.0, f32::MAX, f32::MIN] {
            let logged = Value::Float(float.to_string().parse().unwrap());
            let min = below_any_float(logged);
            assert!(matches!(min, Value::Float(min) if min <= f64::from(float)), "{float}");
        }
    }

    #[test]
    fn widens_the_bounds_that_writers_make_too_tight() {
        let integer = |number| Some(Value::Integer(number));
        let decimal = |digits| Some(Value::Decimal(digits));
        let string = |text: &str| Some(Value::String(text.into()));
        // A bound in the log, its type, and what it proves as a minimum and as a maximum.
        let cases = [
            (Value::Integer(7), DataType::Int64, integer(7), integer(7)),
            (Value::Integer(1000), timestamp(true), integer(1000), integer(1999)),
            (Value::Decimal(7), DataType::Decimal128(15, 0), decimal(7), decimal(7)),
            (Value::Decimal(7), DataType::Decimal128(16, 0), None, None),
            (Value::Float(1.5), DataType::Float64, Some(Value::Float(1.5)), None),
            (Value::Float(f64::NAN), DataType::Float64, None, None),
            (Value::String("a".into()), DataType::Utf8, string("a"), string("a\u{10ffff}")),
        ];
        for (bound, data_type, min, max) in cases {
            assert_eq!(safe_min(bound.clone(), &data_type), min, "{data_type}");
            assert_eq!(safe_max(bound, &data_type), max, "{data_type}");
        }
    }
}
