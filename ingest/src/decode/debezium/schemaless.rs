//! Values of events that have no schema. The column's type says how they are encoded.

use freshlake::arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::encoding::{Encoding, unscaled};
use crate::decode::cells::Cell;
use crate::decode::conventions::Conventions;
use crate::message::{Message, quoted};

/// The start of the year 10000. A count that lies past it in one unit must be in a finer one.
const END_OF_TIME_SECONDS: u64 = 253_402_300_800;

/// The value as any other input would write it, or `None` if it is written so already.
pub fn decode<'a>(
    cell: &Cell<'a>,
    column: &DataType,
    conventions: &Conventions,
) -> Result<Option<Cell<'a>>, Message> {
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
fn ticks_per_second(count: i64) -> Result<i64, Message> {
    match count.unsigned_abs() / END_OF_TIME_SECONDS {
        1_000_000.. => Ok(1_000_000_000),
        1_000.. => Ok(1_000_000),
        _ if count == 0 => Ok(1_000_000),
        _ => Err(Message::new(format!(
            "`{count}` may be milliseconds or microseconds, and the event has no schema to say which; set schemas.enable=true on the connector's converter, or declare the column as long"
        ))),
    }
}

/// Decimals come in base64, or as digits under `decimal.handling.mode=string`. Some text is both.
fn is_base64(value: &RawValue, conventions: &Conventions) -> Result<bool, Message> {
    let Ok(text) = serde_json::from_str::<String>(value.get()) else { return Ok(false) };
    let is_base64 = unscaled(&text).is_some();
    let is_number = Conventions::default().number(&text).is_ok();
    let settled = conventions.has_base64_decimals();
    if !is_base64 && !is_number {
        return Ok(false);
    }
    if is_base64 != is_number {
        // A value with one reading shows how the column's later ones are to be read.
        settled.get_or_init(|| is_base64);
        return Ok(is_base64);
    }
    settled.get().copied().ok_or_else(|| {
        Message::new(format!(
            "{} may be digits or base64, and the event has no schema to say which; set schemas.enable=true on the connector's converter",
            quoted(&text)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_of_a_count_tells_its_unit() {
        let cases = [
            (0, Some(1_000_000)),
            (1_769_853_600_000, None),
            (1_769_853_600_000_000, Some(1_000_000)),
            (-1_769_853_600_000_000, Some(1_000_000)),
            (1_769_853_600_000_000_000, Some(1_000_000_000)),
        ];
        for (count, expected) in cases {
            assert_eq!(ticks_per_second(count).ok(), expected, "{count}");
        }
    }

    #[test]
    fn a_decimal_with_two_readings_follows_the_first_that_has_one() {
        let column = Conventions::default();
        let cases = [
            (r#""1234""#, None),
            ("12.5", Some(false)),
            (r#""BOI=""#, Some(true)),
            (r#""1234""#, Some(true)),
        ];
        for (json, expected) in cases {
            let value = serde_json::from_str(json).unwrap();
            assert_eq!(is_base64(value, &column).ok(), expected, "{json}");
        }
    }
}
