//! Values of events that have no schema. The column's type says how they are encoded.
//!
//! The type leaves two things open: whether a decimal's text is digits or base64, and which unit a
//! timestamp counts. Both are settled once for each column of an input:
//!
//! 1. A value with only one plausible reading settles the column's form.
//! 2. A value with two is read in the settled form, and is refused if there is none.
//! 3. A value of another form than the settled one is refused.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use freshlake::arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::encoding::{Encoding, is_infinity, unscaled};
use crate::decode::cells::Cell;
use crate::decode::conventions::Conventions;
use crate::decode::text::Unreadable;
use crate::message::{Message, quoted};

const MILLIS: i64 = 1_000;
const MICROS: i64 = 1_000_000;
const NANOS: i64 = 1_000_000_000;

/// The years 1 to 9999 in seconds since 1970, with a day at each end for time zones.
const POSSIBLE_TIMES: Range<i64> = -62_135_683_200..253_402_387_200;
/// The years 1900 to 2099.
const USUAL_TIMES: Range<i64> = -2_208_988_800..4_102_444_800;
/// The years 2000 to 2099.
const RECENT_TIMES: Range<i64> = 946_684_800..4_102_444_800;

/// What the values of a column, or of one part of a nested column, have settled.
#[derive(Default)]
pub struct Forms {
    has_base64_decimals: OnceLock<bool>,
    ticks_per_second: OnceLock<i64>,
    children: Mutex<HashMap<String, Arc<Forms>>>,
}

impl Forms {
    /// The forms of a part of nested values. Two fields of a struct may count in different units.
    pub fn child(&self, name: &str) -> Arc<Self> {
        let mut children = self.children.lock().unwrap_or_else(PoisonError::into_inner);
        children.entry(name.into()).or_default().clone()
    }

    /// Settles the form of decimals from values that are about to be read. Much true base64 could
    /// be a word, so without this a column would often be refused for its first value.
    pub fn look_ahead(&self, cells: &[Cell<'_>]) {
        if self.has_base64_decimals.get().is_some() {
            return;
        }
        let mut shown = None;
        for cell in cells {
            let &Cell::Json(value) = cell else { continue };
            let Ok(text) = serde_json::from_str::<String>(value.get()) else { continue };
            let kind = DecimalText::of(&text);
            shown = kind.shows_base64().or(shown);
            // Base64 without padding may be a slip such as `12ab`, so a later value overrules it.
            if matches!(kind, DecimalText::Digits | DecimalText::PaddedBase64) {
                break;
            }
        }
        if let Some(is_base64) = shown {
            self.has_base64_decimals.get_or_init(|| is_base64);
        }
    }
}

/// The value as any other input would write it, or `None` if it is written so already.
pub fn decode<'a>(
    cell: &Cell<'a>,
    column: &DataType,
    forms: &Forms,
) -> Result<Option<Cell<'a>>, Message> {
    let &Cell::Json(value) = cell else { return Ok(None) };
    let encoding = match (column, value.get().parse::<i64>()) {
        (DataType::Date32, Ok(_)) => Encoding::Days,
        (DataType::Timestamp(..), Ok(count)) => {
            Encoding::Timestamp { per_second: ticks_per_second(count, forms)? }
        }
        (DataType::Decimal128(..), _) if value.get().starts_with('{') => Encoding::ScaledDecimal,
        (&DataType::Decimal128(precision, scale), _) if is_base64(value, forms)? => {
            Encoding::Decimal { precision, scale }
        }
        _ => return Ok(None),
    };
    let decoded = encoding.decode(value).ok_or_else(|| {
        Message::new(format!("{} is not a valid value of the column's type", quoted(value.get())))
    })?;
    Ok(Some(decoded))
}

/// Debezium counts milliseconds, microseconds or nanoseconds, as the source column's precision asks.
fn ticks_per_second(count: i64, forms: &Forms) -> Result<i64, Message> {
    if count == 0 {
        return Ok(MICROS);
    }
    if is_infinity(count) {
        let text = format!("`{count}` stands for an infinity, which a timestamp cannot hold");
        return Err(Message::new(text));
    }
    let is_among = |times: Range<i64>, unit: i64| times.contains(&count.div_euclid(unit));
    let may_be_millis = is_among(POSSIBLE_TIMES, MILLIS);
    let may_be_micros = is_among(POSSIBLE_TIMES, MICROS);

    let settled = &forms.ticks_per_second;
    if !may_be_micros {
        settled.get_or_init(|| NANOS);
    } else if !may_be_millis && is_among(USUAL_TIMES, MICROS) {
        // As nanoseconds, it would lie within seven weeks of the start of 1970.
        settled.get_or_init(|| MICROS);
    }
    let Some(&unit) = settled.get() else {
        let other = if may_be_millis { "milliseconds" } else { "nanoseconds" };
        return Err(in_doubt(&format!("`{count}` may be {other} or microseconds")));
    };

    // If the source's precision is lowered, recent times would pass for the first weeks of 1970.
    let is_of_other_unit = is_among(RECENT_TIMES, MILLIS)
        || (unit == NANOS && is_among(RECENT_TIMES, MICROS))
        || (unit == MICROS && !may_be_micros);
    if is_of_other_unit {
        let name = if unit == NANOS { "nanoseconds" } else { "microseconds" };
        return Err(Message::new(format!(
            "`{count}` does not look like {name}, which the column's earlier values are; {SEND_SCHEMAS}"
        )));
    }
    Ok(unit)
}

/// How a string in a decimal column can be read.
#[derive(Clone, Copy)]
enum DecimalText {
    Digits,
    PaddedBase64,
    /// Base64 that has a digit, which no word has.
    UnpaddedBase64,
    /// Such as `1234`.
    DigitsOrBase64,
    /// Such as `Infinity` or `NULL`.
    WordOrBase64,
    Invalid,
}

impl DecimalText {
    fn of(text: &str) -> Self {
        let number = Conventions::default().number(text.trim());
        let is_number = !matches!(number, Err(Unreadable::Invalid));
        if unscaled(text).is_none() {
            if is_number { Self::Digits } else { Self::Invalid }
        } else if is_number {
            Self::DigitsOrBase64
        } else if text.ends_with('=') {
            Self::PaddedBase64
        } else if text.contains(|c: char| c.is_ascii_digit()) {
            Self::UnpaddedBase64
        } else {
            Self::WordOrBase64
        }
    }

    /// Whether its column is in base64, if such a value shows that.
    fn shows_base64(self) -> Option<bool> {
        match self {
            Self::Digits => Some(false),
            Self::PaddedBase64 | Self::UnpaddedBase64 => Some(true),
            Self::DigitsOrBase64 | Self::WordOrBase64 | Self::Invalid => None,
        }
    }
}

/// Decimals come in base64, or as digits under `decimal.handling.mode=string`. Some text is both.
fn is_base64(value: &RawValue, forms: &Forms) -> Result<bool, Message> {
    let Ok(text) = serde_json::from_str::<String>(value.get()) else { return Ok(false) };
    let kind = DecimalText::of(&text);
    let settled = &forms.has_base64_decimals;
    if let Some(is_base64) = kind.shows_base64() {
        settled.get_or_init(|| is_base64);
    }

    let differs = |form: &str| {
        let shown = quoted(&text);
        Message::new(format!(
            "{shown} is not a decimal in {form}, as the column's other values are"
        ))
    };
    let may_be = |other: &str| in_doubt(&format!("{} may be {other} or base64", quoted(&text)));
    match (kind, settled.get().copied()) {
        (DecimalText::Invalid, _) => Ok(false),
        (DecimalText::WordOrBase64, None) => Err(may_be("a word")),
        (_, None) => Err(may_be("digits")),
        (DecimalText::Digits, Some(true)) => Err(differs("base64")),
        (_, Some(true)) => Ok(true),
        (DecimalText::Digits | DecimalText::DigitsOrBase64, Some(false)) => Ok(false),
        (_, Some(false)) => Err(differs("digits")),
    }
}

const SEND_SCHEMAS: &str = "set schemas.enable=true on the connector's converter";

fn in_doubt(finding: &str) -> Message {
    Message::new(format!("{finding}, and the event has no schema to say which; {SEND_SCHEMAS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_of_a_count_tells_its_unit() {
        let cases = [
            (0, Some(MICROS)),
            (1_769_853_600_000, None),
            (1_769_853_600_000_000, Some(MICROS)),
            (-1_769_853_600_000_000, Some(MICROS)),
            (1_769_853_600_000_000_000, Some(NANOS)),
            (157_766_400_000_000_000, None),
            (253_402_300_799_000_000, None),
            (-86_400_000_000_000_000, Some(NANOS)),
            (9_223_372_036_825_200_000, None),
            (-9_223_372_036_832_400_000, None),
        ];
        for (count, expected) in cases {
            assert_eq!(ticks_per_second(count, &Forms::default()).ok(), expected, "{count}");
        }
    }

    #[test]
    fn a_column_keeps_the_unit_that_it_has_settled() {
        let in_micros = 1_769_853_600_000_000;
        let in_nanos = 1_769_853_600_000_000_000;
        let cases = [
            (in_nanos, 157_766_400_000_000_000, Some(NANOS)),
            (in_nanos, in_micros, None),
            (in_nanos, 9_223_372_036_825_200_000, None),
            (in_micros, 253_402_300_799_000_000, Some(MICROS)),
            (in_micros, 157_766_400_000_000, Some(MICROS)),
            (in_micros, 1_769_853_600_000, None),
            (in_micros, in_nanos, None),
            (in_micros, -86_400_000_000_000_000, None),
            (0, in_nanos, Some(NANOS)),
        ];
        for (first, count, expected) in cases {
            let column = Forms::default();
            ticks_per_second(first, &column).unwrap();
            assert_eq!(ticks_per_second(count, &column).ok(), expected, "{count} after {first}");
        }
    }

    #[test]
    fn a_decimal_with_two_readings_follows_the_first_that_has_one() {
        let column = Forms::default();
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

    #[test]
    fn a_column_has_its_decimals_in_one_form() {
        // The values of a column, and whether each is read as base64. `None` is a refusal.
        let cases = [
            (r#"["19.99", "Infinity"]"#, [Some(false), None]),
            (r#"["19.99", "B88="]"#, [Some(false), None]),
            (r#"["B88=", "19.99"]"#, [Some(true), None]),
            (r#"["NULL", "19.99"]"#, [None, Some(false)]),
            (r#"["12ab", "19.99"]"#, [None, Some(false)]),
            (r#"["none", "1234"]"#, [None, None]),
            (r#"[19.99, "Infinity"]"#, [Some(false), None]),
            (r#"["AYag", "B88="]"#, [Some(true), Some(true)]),
            (r#"["AYag", "Aw1A"]"#, [Some(true), Some(true)]),
        ];
        for (json, expected) in cases {
            let values: [&RawValue; 2] = serde_json::from_str(json).unwrap();
            let column = Forms::default();
            column.look_ahead(&values.map(Cell::json));
            assert_eq!(values.map(|value| is_base64(value, &column).ok()), expected, "{json}");
        }
    }
}
