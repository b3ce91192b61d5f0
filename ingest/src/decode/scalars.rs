//! From text to one value of a column's type. A value that the type would change is refused.

use std::fmt::LowerExp;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::NaiveTime;
use freshlake::arrow::datatypes::{Date32Type, Decimal128Type, DecimalType};

use super::conventions::{Conventions, Timestamp};
use super::text::{self, Exact, OUT_OF_RANGE, Reading, Unreadable};

pub fn integer<T: TryFrom<i128> + FromStr>(text: &str, conventions: &Conventions) -> Reading<T> {
    if let Ok(plain) = text.parse() {
        return Ok(plain);
    }
    // It may still be whole, as `1.0` and `1,000` are.
    let whole = Exact::new(&conventions.number(text)?).scaled(0)?;
    T::try_from(whole).map_err(|_| OUT_OF_RANGE)
}

/// `is_declared` says that the input gives the value this very type, so parsing it loses nothing.
pub fn float<T>(text: &str, conventions: &Conventions, is_declared: bool) -> Reading<T>
where
    T: FromStr + LowerExp + Into<f64> + Copy,
{
    if text::is_non_finite(text) {
        return text.parse().map_err(|_| Unreadable::Invalid);
    }
    let written = conventions.number(text)?;
    let number: T = written.parse().map_err(|_| OUT_OF_RANGE)?;
    let double: f64 = number.into();

    if !double.is_finite() {
        Err(OUT_OF_RANGE)
    } else if is_declared || has_digits_of(number, &written) {
        Ok(number)
    } else if written.contains(['.', 'e', 'E']) {
        Err(Unreadable::Lossy("has more digits than the column keeps, and would be rounded"))
    } else {
        Err(Unreadable::Lossy("is an integer that the column would round"))
    }
}

/// Whether a float, printed in one of the usual ways, gives back the number that it was read from.
fn has_digits_of<T: LowerExp + Into<f64> + Copy>(number: T, written: &str) -> bool {
    let safe_digits = if size_of::<T>() == size_of::<f32>() { f32::DIGITS } else { f64::DIGITS };
    if written.len() <= safe_digits as usize && !written.contains(['e', 'E']) {
        return true;
    }
    let exact = Exact::new(written);
    let double: f64 = number.into();
    if !written.contains(['.', 'e', 'E']) {
        return Exact::new(&format!("{double:.0}")) == exact;
    }

    // The usual ways are the shortest digits of the type, the shortest digits of a double, and a
    // fixed number of digits. No double has more than 767 significant ones.
    let places = exact.significant_digits().clamp(1, 800) - 1;
    Exact::new(&format!("{number:e}")) == exact
        || Exact::new(&format!("{double:e}")) == exact
        || Exact::new(&format!("{double:.places$e}")) == exact
}

pub fn decimal(text: &str, conventions: &Conventions, precision: u8, scale: i8) -> Reading<i128> {
    let digits = Exact::new(&conventions.number(text)?).scaled(scale)?;
    if !Decimal128Type::is_valid_decimal_precision(digits, precision) {
        return Err(OUT_OF_RANGE);
    }
    Ok(digits)
}

/// Days since 1970.
pub fn date(text: &str, conventions: &Conventions) -> Reading<i32> {
    let local = conventions.timestamp(text)?.local;
    if local.time() != NaiveTime::MIN {
        return Err(Unreadable::Lossy("has a time of day, which a date column would drop"));
    }
    Ok(Date32Type::from_naive_date(local.date()))
}

/// Microseconds since 1970. `is_instant` says that the column has a zone, and so can take any.
pub fn timestamp(text: &str, conventions: &Conventions, is_instant: bool) -> Reading<i64> {
    let Timestamp { local, offset } = conventions.timestamp(text)?;
    let seconds_east = offset.map_or(0, |offset| offset.local_minus_utc());
    if seconds_east != 0 && !is_instant {
        return Err(Unreadable::Lossy("has a time zone, which a timestamp_ntz column would drop"));
    }
    Ok(local.and_utc().timestamp_micros() - i64::from(seconds_east) * 1_000_000)
}

/// Debezium's base64, or else hexadecimal.
pub fn binary(text: &str, is_base64: bool) -> Reading<Vec<u8>> {
    if is_base64 {
        return BASE64_STANDARD.decode(text).map_err(|_| Unreadable::Invalid);
    }
    let digits = text.strip_prefix("\\x").or_else(|| text.strip_prefix("0x")).unwrap_or(text);
    hex::decode(digits).map_err(|_| Unreadable::Invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_must_print_with_the_digits_that_it_was_given() {
        // The text, and whether it fits a float and a double.
        let cases = [
            ("0.1", true, true),
            ("-inf", true, true),
            ("0.1234567891", false, true),
            ("16777217", false, true),
            ("9007199254740993", false, false),
            ("0.10000000000000001", false, true),
            ("1e39", false, true),
            ("1e999", false, false),
        ];
        let plain = Conventions::default();
        for (text, fits_float, fits_double) in cases {
            assert_eq!(float::<f32>(text, &plain, false).is_ok(), fits_float, "{text}");
            assert_eq!(float::<f64>(text, &plain, false).is_ok(), fits_double, "{text}");
        }
    }

    #[test]
    fn binary_is_hexadecimal_with_or_without_a_prefix() {
        let cases = [
            ("00fF", Some(vec![0, 255])),
            ("\\x01", Some(vec![1])),
            ("0x", Some(vec![])),
            ("abc", None),
            ("+1", None),
        ];
        for (text, expected) in cases {
            assert_eq!(binary(text, false).ok(), expected, "{text}");
        }
    }
}
