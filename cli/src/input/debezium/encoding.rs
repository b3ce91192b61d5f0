//! Values as Debezium's schemas say that they are written.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::DateTime;
use freshlake::arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use freshlake::internal::schema::timestamp;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::input::cells::Cell;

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
}

impl Encoding {
    pub fn of(field: &Value) -> Option<Self> {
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
            _ => return None,
        })
    }

    pub fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Plain(data_type) => data_type.clone(),
            &Self::Decimal { precision, scale } if (0..=precision as i8).contains(&scale) => {
                DataType::Decimal128(precision, scale)
            }
            Self::Decimal { .. } | Self::ScaledDecimal => DataType::Decimal128(38, 18),
            Self::Days => DataType::Date32,
            Self::Timestamp { .. } => timestamp(false),
        })
    }

    pub fn decode<'a>(&self, value: &'a RawValue) -> Option<Cell<'a>> {
        let number = || value.get().parse::<i64>().ok();
        let text = match *self {
            Self::Decimal { scale, .. } if value.get().starts_with('"') => {
                decimal(&serde_json::from_str(value.get()).ok()?, scale)?
            }
            Self::Plain(_) | Self::Decimal { .. } => return Some(Cell::Json(value)),
            Self::ScaledDecimal => {
                serde_json::from_str::<Value>(value.get()).ok().and_then(|parts| {
                    decimal(&parts["value"], parts["scale"].as_i64()?.try_into().ok()?)
                })?
            }
            Self::Days => DateTime::from_timestamp(number()?.checked_mul(86_400)?, 0)?
                .date_naive()
                .to_string(),
            Self::Timestamp { per_second } => {
                let nanos = number()?.rem_euclid(per_second) * (1_000_000_000 / per_second);
                DateTime::from_timestamp(number()?.div_euclid(per_second), nanos as u32)?
                    .naive_utc()
                    .to_string()
            }
        };
        Some(Cell::Text(text.into()))
    }
}

fn decimal(base64: &Value, scale: i8) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(base64.as_str()?).ok()?;
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xFF }; 16];
    wide.get_mut(16usize.checked_sub(bytes.len())?..)?.copy_from_slice(&bytes);
    let digits = i128::from_be_bytes(wide);
    Decimal128Type::is_valid_decimal_precision(digits, 38)
        .then(|| format!("{digits}e{}", -i32::from(scale)))
}
