//! Numbers, booleans, dates and times as people spell them. Nothing is guessed or rounded.

use std::borrow::Cow;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use clap::ValueEnum;

use super::cells::quoted;
use super::conventions::{Conventions, Evidence};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// Why text is not a value.
pub enum Unreadable {
    Invalid,
    /// It has two readings. The message names the flag that chooses.
    Ambiguous(String),
    /// It is one, but not one that the column can hold.
    Lossy(&'static str),
}

pub type Reading<T> = Result<T, Unreadable>;

impl Conventions {
    /// A number as Rust parses it: with a decimal point and no grouping.
    pub fn number<'a>(&self, text: &'a str) -> Reading<Cow<'a, str>> {
        let read = |mark| with_mark(text, mark).ok_or(Unreadable::Invalid);
        if let Some(mark) = self.decimal {
            return read(mark);
        }
        if !text.contains([',', '.']) {
            return read(DecimalMark::Point);
        }
        let mark = self.decimal_mark_of(text)?;
        let number = read(mark)?;
        if !self.agrees_on_mark(mark) {
            return Err(Unreadable::Ambiguous(format!(
                "{} has another decimal mark than the column's earlier values; write them alike, or say which is right with --decimal point or --decimal comma",
                quoted(text)
            )));
        }
        Ok(number)
    }

    fn decimal_mark_of(&self, text: &str) -> Reading<DecimalMark> {
        let has_comma = text.contains(',');
        if self.favours_point && !has_comma {
            return Ok(DecimalMark::Point);
        }
        let Some(with_comma) = with_mark(text, DecimalMark::Comma) else {
            return Ok(DecimalMark::Point);
        };
        let Some(with_point) = with_mark(text, DecimalMark::Point) else {
            return Ok(DecimalMark::Comma);
        };
        match self.evidence() {
            Evidence { point: false, comma: true, .. } => Ok(DecimalMark::Comma),
            Evidence { point: true, comma: false, .. } => Ok(DecimalMark::Point),
            Evidence { comma: false, .. } if !has_comma && !self.suspects_comma => {
                Ok(DecimalMark::Point)
            }
            _ => Err(Unreadable::Ambiguous(format!(
                "{} may be {with_point} or {with_comma}; give --decimal point or --decimal comma",
                quoted(text)
            ))),
        }
    }

    pub fn date(&self, text: &str) -> Reading<NaiveDate> {
        const FORMATS: [&str; 10] = [
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%Y.%m.%d",
            "%d %B %Y",
            "%d-%B-%Y",
            "%d/%B/%Y",
            "%B %d, %Y",
            "%B %d %Y",
            "%d %B, %Y",
            "%A, %B %d, %Y",
        ];
        // chrono reads `%Y` from a single digit, which would turn 1/2/3 into a date.
        if !text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() == 4) {
            return Err(Unreadable::Invalid);
        }
        let Some((dmy, mdy)) = day_and_month(text) else {
            return FORMATS
                .iter()
                .find_map(|format| NaiveDate::parse_from_str(text, format).ok())
                .ok_or(Unreadable::Invalid);
        };
        let order = match (self.date_order, dmy, mdy) {
            (Some(order), ..) => order,
            (None, None, None) => return Err(Unreadable::Invalid),
            (None, Some(dmy), Some(mdy)) if dmy == mdy => return Ok(dmy),
            (None, Some(dmy), Some(mdy)) => match self.evidence() {
                Evidence { dmy: true, mdy: false, .. } => DateOrder::Dmy,
                Evidence { dmy: false, mdy: true, .. } => DateOrder::Mdy,
                // Where dates are written with points, the day comes first.
                Evidence { mdy: false, .. } if text.contains('.') => DateOrder::Dmy,
                _ => {
                    return Err(Unreadable::Ambiguous(format!(
                        "{} may be {dmy} or {mdy}; give --date-order dmy or --date-order mdy",
                        quoted(text)
                    )));
                }
            },
            (None, Some(_), None) => DateOrder::Dmy,
            (None, None, Some(_)) => DateOrder::Mdy,
        };
        if self.date_order.is_none() && !self.agrees_on_order(order) {
            return Err(Unreadable::Ambiguous(format!(
                "{} has its day and month in another order than the column's earlier values; write them alike, or say which is right with --date-order dmy or --date-order mdy",
                quoted(text)
            )));
        }
        match order {
            DateOrder::Dmy => dmy,
            DateOrder::Mdy => mdy,
        }
        .ok_or(Unreadable::Invalid)
    }

    /// A date with or without a time, and its offset from UTC if it has one.
    pub fn timestamp(&self, text: &str) -> Reading<(NaiveDateTime, Option<FixedOffset>)> {
        let (local, offset) = match (DateTime::parse_from_rfc3339(text), text.find(':')) {
            (Ok(instant), _) => (instant.naive_local(), Some(*instant.offset())),
            (_, None) => (self.date(text)?.into(), None),
            (_, Some(colon)) => {
                let (date, clock) = text
                    .split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
                let (time, offset) = time(clock).ok_or(Unreadable::Invalid)?;
                (self.date(date.trim_end_matches([' ', 'T', ',']))?.and_time(time), offset)
            }
        };
        let is_finer = local.and_utc().timestamp_subsec_nanos() % 1000 != 0;
        if is_finer {
            Err(Unreadable::Lossy("is finer than the microseconds that Delta keeps"))
        } else {
            Ok((local, offset))
        }
    }
}

fn time(text: &str) -> Option<(NaiveTime, Option<FixedOffset>)> {
    let (clock, offset) = match (
        ["Z", "UTC", "GMT"].iter().find_map(|zone| text.strip_suffix(zone)),
        text.find(['+', '-']),
    ) {
        (Some(clock), _) => (clock, FixedOffset::east_opt(0)),
        (None, Some(sign)) if text.len() - sign == 3 => {
            (&text[..sign], Some(format!("{}:00", &text[sign..]).parse().ok()?))
        }
        (None, Some(sign)) => (&text[..sign], Some(text[sign..].parse().ok()?)),
        (None, None) => (text, None),
    };
    let clock = clock.trim().replace(',', ".");
    ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"]
        .iter()
        .find_map(|format| NaiveTime::parse_from_str(&clock, format).ok())
        .map(|time| (time, offset))
}

/// The day-first and the month-first reading of a date that ends in its year.
pub fn day_and_month(text: &str) -> Option<(Option<NaiveDate>, Option<NaiveDate>)> {
    let mut parts = text.split(['/', '-', '.']);
    let (a, b) =
        (parts.next().filter(|a| a.len() <= 2)?.parse().ok()?, parts.next()?.parse().ok()?);
    let year =
        parts.next().filter(|year| year.len() == 4 && parts.next().is_none())?.parse().ok()?;
    Some((NaiveDate::from_ymd_opt(year, b, a), NaiveDate::from_ymd_opt(year, a, b)))
}

/// The number, if it is well formed with this decimal mark.
pub fn with_mark(text: &str, mark: DecimalMark) -> Option<Cow<'_, str>> {
    let (mark, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once(mark).unwrap_or((unsigned, ""));
    if !is_digits(fraction)
        || (whole.is_empty() && fraction.is_empty())
        || exponent.parse::<i16>().is_err()
    {
        return None;
    }
    if is_digits(whole) {
        return Some(if mark == ',' && text.contains(',') {
            text.replace(',', ".").into()
        } else {
            text.into()
        });
    }
    let separator = whole.chars().find(|c| [other, '\'', '\u{a0}', '\u{202f}'].contains(c))?;
    let mut groups = whole.split(separator);
    let is_grouped = groups.next().is_some_and(|first| {
        (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0')
    }) && groups.all(|group| group.len() == 3 && is_digits(group));
    is_grouped.then(|| text.replace(separator, "").replace(',', ".").into())
}

/// A number's exact value: `digits` times ten to the `exponent`, with no zero at either end.
#[derive(PartialEq)]
pub struct Exact {
    is_negative: bool,
    digits: String,
    exponent: i32,
}

impl Exact {
    /// From what [`Conventions::number`] gives.
    pub fn new(number: &str) -> Self {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa
            .trim_start_matches(['-', '+'])
            .split_once('.')
            .unwrap_or((mantissa.trim_start_matches(['-', '+']), ""));
        let all = [whole, fraction].concat();
        let (leading, digits) = (all.trim_end_matches('0'), all.trim_matches('0'));
        let exponent = exponent.parse::<i16>().map_or(0, i32::from)
            + (all.len() - leading.len()) as i32
            - fraction.len() as i32;
        Self {
            is_negative: number.starts_with('-') && !digits.is_empty(),
            exponent: if digits.is_empty() { 0 } else { exponent },
            digits: digits.into(),
        }
    }

    pub fn significant_digits(&self) -> usize {
        self.digits.len()
    }

    /// The digits that it needs before and after the point.
    pub fn width(&self) -> (i32, i32) {
        ((self.digits.len() as i32 + self.exponent).max(0), (-self.exponent).max(0))
    }

    /// Its digits at a scale.
    pub fn scaled(&self, scale: i8) -> Reading<i128> {
        let shift = u32::try_from(self.exponent + i32::from(scale))
            .map_err(|_| Unreadable::Lossy("has more decimal places than the column"))?;
        let digits =
            if self.digits.is_empty() { Some(0) } else { self.digits.parse::<i128>().ok() };
        let scaled = digits
            .and_then(|digits| digits.checked_mul(10i128.checked_pow(shift)?))
            .ok_or(OUT_OF_RANGE)?;
        Ok(if self.is_negative { -scaled } else { scaled })
    }
}

pub const OUT_OF_RANGE: Unreadable = Unreadable::Lossy("is outside the column's range");

pub fn boolean(text: &str) -> Option<bool> {
    let is_any =
        |spellings: [&str; 6]| spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(text));
    is_any(["true", "t", "yes", "y", "on", "1"])
        .then_some(true)
        .or_else(|| is_any(["false", "f", "no", "n", "off", "0"]).then_some(false))
}

/// NaN and the infinities.
pub fn non_finite(text: &str) -> Option<f64> {
    text.ends_with(['n', 'N', 'f', 'F', 'y', 'Y']).then(|| text.parse().ok()).flatten()
}
