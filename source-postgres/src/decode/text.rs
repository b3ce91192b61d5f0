//! Values as PostgreSQL prints them under the mirror's session settings: ISO dates, the zone UTC,
//! floats in full, and bytes in hexadecimal.
//!
//! Its dates reach millions of years further than those of the usual date libraries.

use std::str::FromStr;

use super::binary::{
    INFINITE_DATE, INFINITE_TIMESTAMP, MICROS_PER_DAY, NOT_A_NUMBER, TOO_MANY_DIGITS,
    finite_timestamp,
};
use super::types::Decimal;
use super::{MALFORMED_VALUE, Refusal};

const MICROS_DIGITS: usize = 6;

pub fn utf8(bytes: &[u8]) -> Result<&str, Refusal> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| "is not UTF-8")
}

pub fn number<T: FromStr>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| MALFORMED_VALUE)
}

pub fn boolean(text: &str) -> Result<bool, Refusal> {
    match text {
        "t" => Ok(true),
        "f" => Ok(false),
        _ => Err(MALFORMED_VALUE),
    }
}

pub fn bytes(text: &str) -> Result<Vec<u8>, Refusal> {
    let digits = text.strip_prefix("\\x").ok_or(MALFORMED_VALUE)?;
    hex::decode(digits).map_err(|_| MALFORMED_VALUE)
}

/// A `numeric`, in units of the type's last place.
pub fn decimal(text: &str, decimal: Decimal) -> Result<i128, Refusal> {
    if text == "NaN" {
        return Err(NOT_A_NUMBER);
    }
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let units = fixed_point(digits, decimal.scale.into())?;
    if decimal.holds(units) { Ok(sign * units) } else { Err(TOO_MANY_DIGITS) }
}

/// A number without a sign, in units of the place that is `scale` digits behind the point.
fn fixed_point(text: &str, scale: usize) -> Result<i128, Refusal> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let missing_places = scale.checked_sub(fraction.len()).ok_or(TOO_MANY_DIGITS)?;
    if whole.is_empty() {
        return Err(MALFORMED_VALUE);
    }

    let mut units: i128 = 0;
    for digit in
        whole.bytes().chain(fraction.bytes()).chain(std::iter::repeat_n(b'0', missing_places))
    {
        if !digit.is_ascii_digit() {
            return Err(MALFORMED_VALUE);
        }
        let next = units.checked_mul(10).and_then(|tens| tens.checked_add((digit - b'0').into()));
        units = next.ok_or(TOO_MANY_DIGITS)?;
    }
    Ok(units)
}

/// Days since 1970, from text such as `0044-03-15 BC`.
pub fn date(text: &str) -> Result<i32, Refusal> {
    match text {
        "infinity" => Ok(INFINITE_DATE),
        "-infinity" => Ok(-INFINITE_DATE),
        _ => {
            let (date, era) = Era::split(text);
            i32::try_from(days(date, era)?).map_err(|_| MALFORMED_VALUE)
        }
    }
}

/// Microseconds since 1970, from text such as `2026-03-01 09:00:05.25+00`.
pub fn timestamp(text: &str) -> Result<i64, Refusal> {
    match text {
        "infinity" => Ok(INFINITE_TIMESTAMP),
        "-infinity" => Ok(-INFINITE_TIMESTAMP),
        _ => {
            let (text, era) = Era::split(text);
            let text = text.strip_suffix("+00").unwrap_or(text);
            let (date, time) = text.split_once(' ').ok_or(MALFORMED_VALUE)?;
            let midnight = i128::from(days(date, era)?) * i128::from(MICROS_PER_DAY);
            finite_timestamp(midnight + micros_of_day(time)?)
        }
    }
}

#[derive(Clone, Copy)]
enum Era {
    Common,
    BeforeChrist,
}

impl Era {
    fn split(text: &str) -> (&str, Self) {
        text.strip_suffix(" BC").map_or((text, Self::Common), |rest| (rest, Self::BeforeChrist))
    }
}

fn three_parts(text: &str, separator: char) -> Result<[&str; 3], Refusal> {
    let (first, rest) = text.split_once(separator).ok_or(MALFORMED_VALUE)?;
    let (second, third) = rest.split_once(separator).ok_or(MALFORMED_VALUE)?;
    Ok([first, second, third])
}

fn micros_of_day(time: &str) -> Result<i128, Refusal> {
    let [hours, minutes, seconds] = three_parts(time, ':')?;
    let minutes = 60 * i128::from(number::<u8>(hours)?) + i128::from(number::<u8>(minutes)?);
    let micros =
        u32::try_from(fixed_point(seconds, MICROS_DIGITS)?).map_err(|_| MALFORMED_VALUE)?;
    Ok(minutes * 60_000_000 + i128::from(micros))
}

/// Days since 1970 in the Gregorian calendar, which PostgreSQL and Delta both extend backwards.
fn days(date: &str, era: Era) -> Result<i64, Refusal> {
    /// From 1 March of the year 0 to 1 January 1970.
    const DAYS_TO_1970: i64 = 719_468;

    let [year, month, day] = three_parts(date, '-')?;
    let year = match era {
        Era::Common => i64::from(number::<u32>(year)?),
        Era::BeforeChrist => 1 - i64::from(number::<u32>(year)?),
    };
    let month = i64::from(number::<u8>(month)?);
    let day = i64::from(number::<u8>(day)?);

    // In a year that starts with March, the leap day comes last, and every five months have 153 days.
    let years = if month <= 2 { year - 1 } else { year };
    let months = (month + 9) % 12;
    let leap_days = years.div_euclid(4) - years.div_euclid(100) + years.div_euclid(400);
    Ok(365 * years + leap_days + (153 * months + 2) / 5 + day - 1 - DAYS_TO_1970)
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::super::binary::TOO_LATE;
    use super::*;

    #[test]
    fn dates_agree_with_a_calendar_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let days = rng.i32(-2_440_588..3_000_000);
            let day = NaiveDate::from_epoch_days(days).unwrap();
            let (is_common_era, year) = day.year_ce();
            let era = if is_common_era { "" } else { " BC" };
            let text = format!("{year:04}-{:02}-{:02}{era}", day.month(), day.day());
            assert_eq!(date(&text), Ok(days), "{text}");
        }
        assert_eq!(date("5874897-12-31"), Ok(2_145_042_905));
    }

    #[test]
    fn a_timestamp_is_exact_or_refused() {
        let cases = [
            ("1970-01-01 00:00:00", Ok(0)),
            ("1969-12-31 23:59:59.999999+00", Ok(-1)),
            ("1970-01-02 01:01:01.5", Ok(90_061_500_000)),
            ("0001-12-31 00:00:00+00 BC", Ok(-719_163 * MICROS_PER_DAY)),
            ("-infinity", Ok(-i64::MAX)),
            ("294247-01-10 04:00:54.775806", Ok(i64::MAX - 1)),
            ("294247-01-10 04:00:54.775807", Err(TOO_LATE)),
            ("1970-01-01 00:00:00+01", Err(MALFORMED_VALUE)),
            ("01/02/1970 00:00:00", Err(MALFORMED_VALUE)),
        ];
        for (text, expected) in cases {
            assert_eq!(timestamp(text), expected, "{text}");
        }
    }

    #[test]
    fn a_numeric_is_exact_or_refused() {
        let cases = [
            ("0.00", Ok(0)),
            ("-12345.60", Ok(-1_234_560)),
            ("7", Ok(700)),
            ("0.001", Err(TOO_MANY_DIGITS)),
            ("100000.00", Err(TOO_MANY_DIGITS)),
            ("NaN", Err(NOT_A_NUMBER)),
            ("Infinity", Err(MALFORMED_VALUE)),
            ("", Err(MALFORMED_VALUE)),
        ];
        for (text, expected) in cases {
            assert_eq!(decimal(text, Decimal { precision: 7, scale: 2 }), expected, "{text}");
        }
    }
}
