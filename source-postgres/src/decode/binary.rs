//! Values in PostgreSQL's binary form.
//!
//! Delta has no infinite dates and times. They become the greatest number of their type and its
//! negative, which is how DuckDB stores its own.

use super::types::Decimal;
use super::{MALFORMED_VALUE, Refusal};

pub const INFINITE_DATE: i32 = i32::MAX;
pub const INFINITE_TIMESTAMP: i64 = i64::MAX;
pub const MICROS_PER_DAY: i64 = 86_400_000_000;

pub const NOT_A_NUMBER: Refusal = "is NaN, which a decimal cannot hold";
pub const TOO_MANY_DIGITS: Refusal = "has more digits than its type declares";
pub const TOO_LATE: Refusal = "is later than 10 January 294247, where Delta's timestamps end";

/// PostgreSQL counts from 1 January 2000, which is this many days after Unix's start.
const EPOCH_DAYS: i32 = 10_957;

/// The signs of a `numeric`.
const POSITIVE: u16 = 0x0000;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;

pub fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Refusal> {
    bytes.try_into().map_err(|_| MALFORMED_VALUE)
}

/// Days since 1970.
pub fn date(bytes: &[u8]) -> Result<i32, Refusal> {
    match i32::from_be_bytes(exactly(bytes)?) {
        i32::MAX => Ok(INFINITE_DATE),
        i32::MIN => Ok(-INFINITE_DATE),
        days => days.checked_add(EPOCH_DAYS).ok_or(MALFORMED_VALUE),
    }
}

/// Microseconds since 1970.
pub fn timestamp(bytes: &[u8]) -> Result<i64, Refusal> {
    match i64::from_be_bytes(exactly(bytes)?) {
        i64::MAX => Ok(INFINITE_TIMESTAMP),
        i64::MIN => Ok(-INFINITE_TIMESTAMP),
        micros => {
            finite_timestamp(i128::from(micros) + i128::from(EPOCH_DAYS as i64 * MICROS_PER_DAY))
        }
    }
}

pub fn finite_timestamp(micros: i128) -> Result<i64, Refusal> {
    let is_finite = micros.abs() < i128::from(INFINITE_TIMESTAMP);
    if is_finite { Ok(micros as i64) } else { Err(TOO_LATE) }
}

/// A `numeric`, in units of the type's last place.
///
/// It is a row of 16-bit numbers: how many digits there are, the power of 10,000 that the first stands
/// for, the sign, the scale to print with, and then the digits, each below 10,000.
pub fn decimal(bytes: &[u8], decimal: Decimal) -> Result<i128, Refusal> {
    let ([count, weight, sign, _, digits @ ..], []) = bytes.as_chunks::<2>() else {
        return Err(MALFORMED_VALUE);
    };
    if usize::from(u16::from_be_bytes(*count)) != digits.len() {
        return Err(MALFORMED_VALUE);
    }

    let mut units: i128 = 0;
    let mut exponent = 4 * i32::from(i16::from_be_bytes(*weight)) + i32::from(decimal.scale);
    for &digit in digits {
        let term = times_power_of_ten(u16::from_be_bytes(digit).into(), exponent);
        units = term.and_then(|term| units.checked_add(term)).ok_or(TOO_MANY_DIGITS)?;
        exponent -= 4;
    }

    match u16::from_be_bytes(*sign) {
        NAN => Err(NOT_A_NUMBER),
        _ if !decimal.holds(units) => Err(TOO_MANY_DIGITS),
        POSITIVE => Ok(units),
        NEGATIVE => Ok(-units),
        _ => Err(MALFORMED_VALUE),
    }
}

/// `None` unless the result is a whole number that fits.
fn times_power_of_ten(digit: i128, exponent: i32) -> Option<i128> {
    let power = 10i128.checked_pow(exponent.unsigned_abs())?;
    if exponent >= 0 {
        digit.checked_mul(power)
    } else {
        (digit % power == 0).then(|| digit / power)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numeric_is_exact_or_refused() {
        let cases = [
            ("0", vec![0, 0, POSITIVE, 2], Ok(0)),
            ("12345.60", vec![3, 1, POSITIVE, 2, 1, 2345, 6000], Ok(1_234_560)),
            ("-0.05", vec![1, u16::MAX, NEGATIVE, 2, 500], Ok(-5)),
            ("20000", vec![1, 1, POSITIVE, 2, 2], Ok(2_000_000)),
            ("0.001", vec![1, u16::MAX, POSITIVE, 3, 10], Err(TOO_MANY_DIGITS)),
            ("100000", vec![1, 1, POSITIVE, 2, 10], Err(TOO_MANY_DIGITS)),
            ("1e400", vec![1, 100, POSITIVE, 2, 1], Err(TOO_MANY_DIGITS)),
            ("NaN", vec![0, 0, NAN, 0], Err(NOT_A_NUMBER)),
            ("a digit is missing", vec![1, 0, POSITIVE, 0], Err(MALFORMED_VALUE)),
        ];
        for (name, words, expected) in cases {
            let bytes: Vec<u8> = words.into_iter().flat_map(u16::to_be_bytes).collect();
            assert_eq!(decimal(&bytes, Decimal { precision: 7, scale: 2 }), expected, "{name}");
        }
    }

    #[test]
    fn times_move_to_the_unix_epoch_and_keep_their_infinities() {
        assert_eq!(date(&0i32.to_be_bytes()), Ok(10_957));
        assert_eq!(date(&i32::MIN.to_be_bytes()), Ok(-i32::MAX));
        assert_eq!(timestamp(&1i64.to_be_bytes()), Ok(946_684_800_000_001));
        assert_eq!(timestamp(&i64::MAX.to_be_bytes()), Ok(i64::MAX));
        assert_eq!(timestamp(&(i64::MAX - 946_684_800_000_000).to_be_bytes()), Err(TOO_LATE));
    }
}
