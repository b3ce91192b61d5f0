//! Which numbers and times a type holds exactly. Each error is the reason for a refusal.

/// The digits of a second's fraction that a timestamp keeps.
const MICROSECOND_DIGITS: usize = 6;

/// The `f32` that has the same value, or prints with the same digits. Ingest has the same rule.
pub fn float_from_double(value: f64) -> Result<f32, String> {
    let float = value as f32;
    if f64::from(float) == value || float.to_string() == value.to_string() {
        return Ok(float);
    }
    Err(format!("a 32-bit float would round {value}"))
}

pub fn float_from_integer(value: i128) -> Result<f32, String> {
    if significant_bits(value) > f32::MANTISSA_DIGITS {
        return Err(format!("a 32-bit float would round {value}"));
    }
    Ok(value as f32)
}

pub fn double_from_integer(value: i128) -> Result<f64, String> {
    if significant_bits(value) > f64::MANTISSA_DIGITS {
        return Err(format!("a 64-bit float would round {value}"));
    }
    Ok(value as f64)
}

/// How many bits there are from the highest one that is set to the lowest.
fn significant_bits(value: i128) -> u32 {
    let magnitude = value.unsigned_abs();
    u128::BITS.saturating_sub(magnitude.leading_zeros() + magnitude.trailing_zeros())
}

/// Checks the form and the scale of a decimal. `serde_arrow` checks its precision.
pub fn check_decimal(text: &str, scale: i8) -> Result<(), String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    if !is_digits || (whole.is_empty() && fraction.is_empty()) {
        return Err(format!("`{text}` is not a decimal number such as 19.99"));
    }
    if fraction.trim_end_matches('0').len() > usize::from(scale.unsigned_abs()) {
        return Err(format!("{text} has more than {scale} digits after the point; round it first"));
    }
    Ok(())
}

/// Checks that a count of microseconds can hold a time. `serde_arrow` checks its form.
pub fn check_timestamp(text: &str) -> Result<(), String> {
    if text.contains(":60") {
        return Err(format!("{text} is a leap second, which a timestamp cannot hold"));
    }
    let (_, fraction) = text.split_once('.').unwrap_or_default();
    let digits = fraction.bytes().take_while(u8::is_ascii_digit);
    if digits.skip(MICROSECOND_DIGITS).any(|digit| digit != b'0') {
        return Err(format!("Delta keeps microseconds, so round {text} first"));
    }
    Ok(())
}
