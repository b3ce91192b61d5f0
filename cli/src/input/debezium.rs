//! Debezium change events in JSON, with or without their schema.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::DateTime;
use freshlake::RowKind;
use freshlake::arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use freshlake::internal::schema::timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::cells::{Cell, Cells, Object, Problem, Row, quoted};
use super::{Record, json, names};

/// What PostgreSQL's connector sends for a large value that an update left alone: as text, and in base64.
const PLACEHOLDERS: [&str; 2] =
    ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    payload: Option<Option<Box<Event<'a>>>>,
    op: Option<String>,
    #[serde(borrow)]
    before: Option<Object<'a>>,
    #[serde(borrow)]
    after: Option<Object<'a>>,
}

/// Tells a null payload, which is a tombstone, from none.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

pub fn cells<'a>(records: &'a [Record], key: &[String]) -> Cells<'a> {
    let mut reader = Reader { cells: Cells::default(), key, schema: "", encodings: HashMap::new() };
    for (index, record) in records.iter().enumerate() {
        if let Err(problem) = reader.read(index, record) {
            reader.cells.problems.push(problem);
        }
        if reader.cells.is_too_wide(index) {
            break;
        }
    }
    reader.cells.finish()
}

struct Reader<'a, 'k> {
    cells: Cells<'a>,
    key: &'k [String],
    /// The last schema seen, which nearly every event repeats.
    schema: &'a str,
    encodings: HashMap<String, Encoding>,
}

impl<'a> Reader<'a, '_> {
    fn read(&mut self, index: usize, record: &'a Record) -> Result<(), Problem> {
        let refuse = |cause: String| Problem::new(index, None, cause);
        let Some(mut event) = json::parse::<Option<Event<'a>>>(record).map_err(refuse)? else {
            return Ok(());
        };
        self.use_schema(event.schema.map_or("", RawValue::get));
        let Some(event) =
            event.payload.take().map_or(Some(event), |payload| payload.map(|event| *event))
        else {
            return Ok(());
        };
        let images = match (event.op.as_deref(), event.before, event.after) {
            (Some("c" | "r"), _, Some(after)) => vec![(RowKind::Insert, after)],
            (Some("u"), before, Some(after)) => {
                let moved = before.map(|before| self.key_of(before)).filter(|old| self.is_whole(old) && old.iter().any(|(name, value)| after.get(name).map(|new| new.get()) != Some(value.get())));
                moved.map(|old| (RowKind::UpdateBefore, old)).into_iter().chain([(RowKind::UpdateAfter, after)]).collect()
            }
            (Some("d"), Some(before), _) => vec![(RowKind::Delete, self.key_of(before))],
            (Some(op @ ("c" | "r" | "u" | "d")), ..) => return Err(refuse(format!("the `{op}` event has no `{}` row", if op == "d" { "before" } else { "after" }))),
            (Some("t"), ..) => {
                let cause = "the event is a truncate (`t`), which ingest does not apply; empty the table with `freshlake delete --where true`, and ingest the events after it";
                return Err(Problem { is_fatal: true, ..refuse(cause.into()) });
            }
            (Some(op), ..) => return Err(refuse(format!("the operation {} is unknown; Debezium's are c, r, u and d", quoted(op)))),
            (None, ..) => return Err(refuse("it has no `op`, so it is no Debezium change event; for plain rows use --format jsonl".into())),
        };
        let rows = images
            .into_iter()
            .map(|(kind, image)| Ok((kind, self.decode(index, image)?)))
            .collect::<Result<Vec<_>, _>>()?;
        for (kind, cells) in rows {
            self.cells.push(Row { record: index, kind }, cells);
        }
        for (name, encoding) in &self.encodings {
            if let Some(column) =
                self.cells.columns.get_mut(name).filter(|column| column.declared.is_none())
            {
                column.declared = encoding.data_type();
            }
        }
        Ok(())
    }

    /// Only the key of an old row counts: connectors fill the rest with nulls or defaults.
    fn key_of(&self, mut image: Object<'a>) -> Object<'a> {
        image.retain(|name, _| self.key.iter().any(|key| names::are_alike(key, name)));
        image
    }

    fn is_whole(&self, key: &Object<'_>) -> bool {
        key.len() == self.key.len() && key.values().all(|value| value.get() != "null")
    }

    fn decode(&self, index: usize, image: Object<'a>) -> Result<Vec<(String, Cell<'a>)>, Problem> {
        let decode = |(name, value): (String, &'a RawValue)| {
            let cell = match self.encodings.get(&name) {
                _ if PLACEHOLDERS.iter().any(|placeholder| value.get().contains(placeholder)) => {
                    Err("Debezium left out this unchanged TOAST value; set REPLICA IDENTITY FULL on the source table".into())
                }
                Some(encoding) if value.get() != "null" => encoding.decode(value).ok_or_else(|| format!("{} is not encoded as the event's schema says", quoted(value.get()))),
                _ => Ok(Cell::json(value)),
            };
            cell.map_err(|cause: String| Problem::new(index, Some(&name), cause))
                .map(|cell| (name, cell))
        };
        image.into_iter().map(decode).collect()
    }

    fn use_schema(&mut self, text: &'a str) {
        if std::mem::replace(&mut self.schema, text) == text {
            return;
        }
        let schema: Value = serde_json::from_str(text).unwrap_or_default();
        let members = |of: &Value| of["fields"].as_array().cloned().unwrap_or_default();
        let row = members(&schema)
            .into_iter()
            .find(|member| member["field"] == "after" || member["field"] == "before")
            .unwrap_or_default();
        self.encodings = members(&row)
            .iter()
            .filter_map(|field| Some((field["field"].as_str()?.into(), Encoding::of(field)?)))
            .collect();
    }
}

/// How a schema says that a column's values are written.
enum Encoding {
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
    fn of(field: &Value) -> Option<Self> {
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

    fn data_type(&self) -> Option<DataType> {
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

    fn decode<'a>(&self, value: &'a RawValue) -> Option<Cell<'a>> {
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
