//! Values as Debezium's schemas say that they are written.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::DateTime;
use freshlake::arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field};
use freshlake::internal::limits::MAX_NESTING;
use freshlake::internal::schema::{list_of, map_of, timestamp};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::input::cells::{Cell, JsonObject};

pub enum Encoding {
    Plain(DataType),
    /// Two's complement bytes in base64.
    Decimal {
        precision: u8,
        scale: i8,
    },
    /// The same, with a scale in each value.
    ScaledDecimal,
    Days,
    Timestamp {
        per_second: i64,
    },
    Array(Box<Encoding>),
    Struct(IndexMap<String, Encoding>),
    /// An object, or an array of pairs if the keys are not strings.
    Map {
        key: Box<Encoding>,
        value: Box<Encoding>,
    },
}

impl Encoding {
    /// From a field of a Kafka Connect schema. `None` if it names no type that we know.
    pub fn of(field: &Value) -> Option<Self> {
        Self::at_depth(field, 0)
    }

    fn at_depth(field: &Value, depth: usize) -> Option<Self> {
        let inner =
            |field: &Value| Self::at_depth(field, depth + 1).filter(|_| depth < MAX_NESTING);
        let parameter = |name: &str| field["parameters"][name].as_str()?.parse::<i8>().ok();
        let logical = field["name"].as_str().and_then(|name| name.rsplit('.').next());
        Some(match (logical, field["type"].as_str()?) {
            (Some("Decimal"), "bytes") => {
                let precision = parameter("connect.decimal.precision")
                    .filter(|digits| (1..=38).contains(digits));
                Self::Decimal {
                    precision: precision.unwrap_or(38) as u8,
                    scale: parameter("scale")?,
                }
            }
            (Some("VariableScaleDecimal"), _) => Self::ScaledDecimal,
            (Some("Date"), "int32") => Self::Days,
            (Some("Timestamp"), "int64") => Self::Timestamp { per_second: 1_000 },
            (Some("MicroTimestamp"), _) => Self::Timestamp { per_second: 1_000_000 },
            (Some("NanoTimestamp"), _) => Self::Timestamp { per_second: 1_000_000_000 },
            (Some("ZonedTimestamp"), _) => Self::Plain(timestamp(true)),
            (_, "int8") => Self::Plain(DataType::Int8),
            (_, "int16") => Self::Plain(DataType::Int16),
            (_, "int32") => Self::Plain(DataType::Int32),
            (_, "int64") => Self::Plain(DataType::Int64),
            (_, "float" | "float32") => Self::Plain(DataType::Float32),
            (_, "double" | "float64") => Self::Plain(DataType::Float64),
            (_, "boolean") => Self::Plain(DataType::Boolean),
            (_, "string") => Self::Plain(DataType::Utf8),
            (_, "bytes") => Self::Plain(DataType::Binary),
            (_, "array") => Self::Array(inner(&field["items"])?.into()),
            (_, "map") => Self::Map {
                key: inner(&field["keys"])?.into(),
                value: inner(&field["values"])?.into(),
            },
            (_, "struct") => {
                let members = field["fields"].as_array().filter(|members| !members.is_empty())?;
                let member =
                    |member: &Value| Some((member["field"].as_str()?.into(), inner(member)?));
                Self::Struct(members.iter().map(member).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub fn data_type(&self) -> DataType {
        let field = |name: &str, encoding: &Self| Field::new(name, encoding.data_type(), true);
        match self {
            Self::Plain(data_type) => data_type.clone(),
            &Self::Decimal { precision, scale } if (0..=precision as i8).contains(&scale) => {
                DataType::Decimal128(precision, scale)
            }
            Self::Decimal { .. } | Self::ScaledDecimal => DataType::Decimal128(38, 18),
            Self::Days => DataType::Date32,
            Self::Timestamp { .. } => timestamp(false),
            Self::Array(element) => list_of(field("", element)),
            Self::Map { key, value } => map_of(field("", key), field("", value)),
            Self::Struct(members) => {
                DataType::Struct(members.iter().map(|(name, member)| field(name, member)).collect())
            }
        }
    }

    /// The value as any other input would spell it. `None` if it is not encoded in this way.
    pub fn decode<'a>(&self, value: &'a RawValue) -> Option<Cell<'a>> {
        let number = || value.get().parse::<i64>().ok();
        let text = match self {
            _ if value.get() == "null" => return Some(Cell::Null),
            Self::Decimal { scale, .. } if value.get().starts_with('"') => {
                decimal(&parse::<String>(value)?, *scale)?
            }
            Self::Plain(_) | Self::Decimal { .. } => return Some(Cell::Json(value)),
            Self::ScaledDecimal => {
                let ScaledDecimal { scale, value } = parse(value)?;
                decimal(&value, scale)?
            }
            Self::Days => DateTime::from_timestamp(number()?.checked_mul(86_400)?, 0)?
                .date_naive()
                .to_string(),
            &Self::Timestamp { per_second } => {
                let seconds = number()?.div_euclid(per_second);
                let nanos = number()?.rem_euclid(per_second) * (1_000_000_000 / per_second);
                DateTime::from_timestamp(seconds, nanos as u32)?.naive_utc().to_string()
            }
            Self::Array(element) => {
                let elements = parse::<Vec<&RawValue>>(value)?;
                let elements = elements.into_iter().map(|value| element.decode_to_json(value));
                format!("[{}]", elements.collect::<Option<Vec<_>>>()?.join(","))
            }
            Self::Struct(encodings) => {
                let JsonObject(members) = parse(value)?;
                object(members.into_iter().map(|(name, value)| {
                    let json = encodings.get(&name)?.decode_to_json(value)?;
                    Some((name, json))
                }))?
            }
            Self::Map { value: values, .. } if value.get().starts_with('{') => {
                let JsonObject(entries) = parse(value)?;
                object(
                    entries
                        .into_iter()
                        .map(|(key, value)| Some((key, values.decode_to_json(value)?))),
                )?
            }
            Self::Map { key: keys, value: values } => {
                let entries = parse::<Vec<(&RawValue, &RawValue)>>(value)?;
                object(entries.into_iter().map(|(key, value)| {
                    let key = keys.decode(key)?.text().ok()??.into_owned();
                    Some((key, values.decode_to_json(value)?))
                }))?
            }
        };
        Some(Cell::Text(text.into()))
    }

    /// The same, as a part of a nested value.
    fn decode_to_json(&self, value: &RawValue) -> Option<String> {
        Some(match self.decode(value)? {
            Cell::Null | Cell::Json(_) => value.get().into(),
            Cell::Text(text) if matches!(self, Self::Days | Self::Timestamp { .. }) => {
                Value::from(text).to_string()
            }
            Cell::Text(json) => json.into_owned(),
        })
    }
}

#[derive(Deserialize)]
struct ScaledDecimal {
    scale: i8,
    value: String,
}

fn parse<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

/// A JSON object from its keys and the JSON of their values.
fn object(members: impl Iterator<Item = Option<(String, String)>>) -> Option<String> {
    let members =
        members.map(|member| member.map(|(key, json)| format!("{}:{json}", Value::from(key))));
    Some(format!("{{{}}}", members.collect::<Option<Vec<_>>>()?.join(",")))
}

/// The digits of a decimal, whatever its scale.
pub fn unscaled(base64: &str) -> Option<i128> {
    let bytes = BASE64_STANDARD.decode(base64).ok()?;
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xFF }; 16];
    wide.get_mut(16usize.checked_sub(bytes.len())?..)?.copy_from_slice(&bytes);
    Some(i128::from_be_bytes(wide))
}

/// Such as `1999e-2`, which has no decimal mark for a flag to disagree with.
fn decimal(base64: &str, scale: i8) -> Option<String> {
    let digits = unscaled(base64)?;
    Decimal128Type::is_valid_decimal_precision(digits, 38)
        .then(|| format!("{digits}e{}", -i32::from(scale)))
}
