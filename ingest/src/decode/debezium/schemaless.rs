//! Values of events that have no schema. The column's type says how they are encoded.

use freshlake::arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::encoding::{Encoding, unscaled};
use crate::input::cells::{Cell, quoted};
use crate::input::conventions::Conventions;

/// 10000-01-01. A count that lies past it in one unit must be in a finer one.
const END_OF_TIME_SECONDS: u64 = 253_402_300_800;

/// The value as any other input would spell it, or `None` if it is spelled so already.
pub fn decode<'a>(
    cell: &Cell<'a>,
    column: &DataType,
    conventions: &Conventions,
) -> Result<Option<Cell<'a>>, String> {
    let &Cell::Json(value) = cell else { return Ok(None) };
    if !conventions.is_debezium || conventions.declared.is_some() {
        return Ok(None);
    }
    let encoding = match (column, value.get().parse::<i64>()) {
        (DataType::Date32, Ok(_)) => Encoding::Days,
        (DataType::Timestamp(..), Ok(count)) => {
            Encoding::Timestamp { per_second: ticks_per_second(count)? }
        }
        (DataType::Decimal128(..), _) if value.get().starts_with('{') => Encoding::ScaledDecimal,
        (&DataType::Decimal128(precision, scale), _) if is_base64(value, conventions)? => {
            Encoding::Decimal { precision, scale }
        }
        _ => return Ok(None),
    };
    Ok(encoding.decode(value))
}

/// Debezium counts milliseconds, microseconds or nanoseconds, as the source column's precision asks.
fn ticks_per_second(count: i64) -> Result<i64, String> {
    match count.unsigned_abs() / END_OF_TIME_SECONDS {
        1_000_000.. => Ok(1_000_000_000),
        1_000.. => Ok(1_000_000),
        _ if count == 0 => Ok(1_000_000),
        _ => Err(format!(
            "`{count}` may be milliseconds or microseconds, and the event has no schema to say which; set schemas.enable=true on the connector's converter, or declare the column as long"
        )),
    }
}

/// Decimals come in base64, or as digits under `decimal.handling.mode=string`. Some text is both.
fn is_base64(value: &RawValue, conventions: &Conventions) -> Result<bool, String> {
    let Ok(text) = serde_json::from_str::<String>(value.get()) else { return Ok(false) };
    let is_base64 = unscaled(&text).is_some();
    let is_number = Conventions::default().number(&text).is_ok();
    let settled = &conventions.settled.has_base64_decimals;
    if is_base64 != is_number {
        settled.get_or_init(|| is_base64);
    }
    if !(is_base64 && is_number) {
        return Ok(is_base64);
    }
    settled.get().copied().ok_or_else(|| {
        format!(
            "{} may be digits or base64, and the event has no schema to say which; set schemas.enable=true on the connector's converter",
            quoted(&text)
        )
    })
}
