//! The statistics of a file, as JSON in its `add` action.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{StringArray, temporal_conversions};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field, Schema};
use freshlake_store_api::{ColumnStatistics, Statistics, Value};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::base::kernels::exact_cast;
use crate::table::data_file::DataFile;
use crate::table::partition::{MICROS_PER_DAY, PORTABLE_DAYS};

/// Numbers stay text, so that decimals keep every digit.
type Columns = BTreeMap<String, Box<RawValue>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StatsJson {
    num_records: Option<u64>,
    min_values: Columns,
    max_values: Columns,
    null_count: Columns,
    tight_bounds: Option<bool>,
}

impl StatsJson {
    pub fn new(rows: u64) -> Self {
        Self { num_records: Some(rows), tight_bounds: Some(true), ..Self::default() }
    }

    /// Notes a column. It gets both bounds or neither.
    pub fn insert(&mut self, field: &Field, bounds: Option<(Value, Value)>, nulls: Option<u64>) {
        // Readers that order -0.0 before 0.0 would otherwise skip a file that holds only the other zero.
        let zero = |bound, zero| {
            if matches!(bound, Value::Float(x) if x == 0.0) { Value::Float(zero) } else { bound }
        };
        let bounds = bounds.map(|(min, max)| (zero(min, -0.0), zero(max, 0.0)));
        let raw = |text: String| RawValue::from_string(text).ok();
        let json = |bound| raw(bound_to_json(bound, field.data_type())?);
        if let Some((min, max)) = bounds.and_then(|(min, max)| json(min).zip(json(max))) {
            self.min_values.insert(field.name().clone(), min);
            self.max_values.insert(field.name().clone(), max);
        }
        self.null_count
            .extend(nulls.and_then(|nulls| Some((field.name().clone(), raw(nulls.to_string())?))));
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("statistics have only string keys")
    }

    fn parse(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// A file's statistics once it has a deletion vector, which needs the row count and wide bounds.
pub fn widened(stats: Option<&str>, rows: u64) -> String {
    StatsJson { num_records: Some(rows), tight_bounds: Some(false), ..StatsJson::parse(stats) }
        .to_json()
}

pub fn rows(stats: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Count {
        #[serde(rename = "numRecords")]
        rows: Option<u64>,
    }
    serde_json::from_str::<Count>(stats).ok()?.rows
}

fn bound_to_json(bound: Value, data_type: &DataType) -> Option<String> {
    Some(match (bound, data_type) {
        (Value::Integer(days), DataType::Date32) if PORTABLE_DAYS.contains(&days) => {
            format!("\"{}\"", temporal_conversions::date32_to_datetime(days as i32)?.date())
        }
        (Value::Integer(micros), DataType::Timestamp(_, zone))
            if PORTABLE_DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)) =>
        {
            let time = temporal_conversions::timestamp_us_to_datetime(micros)?
                .format("%Y-%m-%dT%H:%M:%S%.6f");
            format!("\"{time}{}\"", if zone.is_some() { "Z" } else { "" })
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

#[derive(Debug, Default)]
pub struct FileStats(HashMap<String, ColumnStatistics>);

impl FileStats {
    /// What cannot be read is unknown.
    pub fn parse(file: &DataFile, schema: &Schema) -> Self {
        let json = StatsJson::parse(file.add.stats.as_deref());
        let column = |field: &Field| {
            let bound =
                |bounds: &Columns| parse_bound(bounds.get(field.name())?, field.data_type());
            let (min, max) =
                widen(bound(&json.min_values), bound(&json.max_values), field.data_type());
            let nulls =
                json.null_count.get(field.name()).and_then(|count| count.get().parse().ok());
            (field.name().clone(), ColumnStatistics::new(min, max, nulls, json.num_records))
        };
        let is_noted = |field: &&Field| {
            json.null_count.contains_key(field.name()) || json.min_values.contains_key(field.name())
        };
        Self(
            schema
                .fields()
                .iter()
                .map(AsRef::as_ref)
                .filter(|field: &&Field| !field.data_type().is_nested())
                .filter(is_noted)
                .map(column)
                .collect(),
        )
    }
}

impl Statistics for FileStats {
    fn column(&self, name: &str) -> ColumnStatistics {
        self.0.get(name).cloned().unwrap_or_default()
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
        _ => Value::from_array(&exact_cast(&StringArray::from(vec![text]), data_type).ok()?, 0),
    }
}

/// Other writers cut strings and timestamps short, may leave NaN out, and round long decimals.
///
/// Our own files' bounds are widened too. An engine that adds such a file again, or checkpoints it,
/// keeps its tags and may spell its statistics anew.
fn widen(
    min: Option<Value>,
    max: Option<Value>,
    data_type: &DataType,
) -> (Option<Value>, Option<Value>) {
    match (max, data_type) {
        (_, DataType::Decimal128(16.., _)) => (None, None),
        (_, DataType::Float32 | DataType::Float64) => {
            (min.filter(|min| !matches!(min, Value::Float(min) if min.is_nan())), None)
        }
        (Some(Value::Integer(micros)), DataType::Timestamp(..)) => {
            (min, Some(Value::Integer(micros.saturating_add(999))))
        }
        (Some(Value::String(text)), _) => (
            min,
            Some(Value::String(format!(
                "{}{}",
                text.trim_end_matches(['\u{fffd}', '\u{7f}']),
                char::MAX
            ))),
        ),
        (max, _) => (min, max),
    }
}
